"""Validation of `params.yaml`."""

from pathlib import Path

import pytest

from vmmr.core.config.params import load_params
from vmmr.core.errors import VmmrError
from vmmr.workflows.workspace.scaffold import load_project_templates

REPOSITORY_ROOT = Path(__file__).parents[2]
TEMPLATES = load_project_templates()


def load_edited_params(directory, old_text, new_text):
    """Load a new project's `params.yaml` with the first `old_text` replaced by `new_text`."""
    template = TEMPLATES["params.yaml"]
    assert old_text in template
    params_file = directory / "params.yaml"
    params_file.write_text(template.replace(old_text, new_text, 1), encoding="utf-8")
    return load_params(params_file)


@pytest.mark.parametrize(
    ("old_text", "new_text", "message"),
    [
        ("epochs: 5", "epoch: 5", "experiments.studio.epoch'. Did you mean 'epochs'"),
        ("epochs: 5", "epochs: five", "experiments.studio.epochs is 'five'"),
        ("epochs: 5", "epochs: 0", "experiments.studio.epochs is 0"),
        ("epochs: 5", "epochs: true", "experiments.studio.epochs is True"),
        ("epochs: 5", "epochs: 5\n    epochs: 6", "duplicate key"),
        ("epochs: 5", "backbone: google/siglip2", "cannot use the backbone"),
        ("epochs: 5", "backbone: timm/resnet50", "prefix 'timm/'. Use 'resnet50'"),
        ("recipe: quick", "recipe: quik", "Did you mean 'quick'"),
        ("recipe: quick", "recipe: robust", "'robust' does not support `epochs`"),
        ("[studio]", "[studo]", "Did you mean 'studio'"),
        ("[studio]", "[dashcam]", "is an external dataset and cannot be used for training"),
        ("  studio:", "  ../x:", "is not a valid name"),
        ("  studio:", "  Fusion:", "same name"),
        ("  studio:", "  zero-shot:", "reserved for the built-in model"),
        ("epochs: 5", "seeds: [1, 1]", "seeds=[1, 1] contains a duplicate"),
        ("epochs: 5", "seeds: [1]\n    seed: 2", "`seed` and `seeds` cannot both be set"),
        ("epochs: 5", "weighting: normalized", "'normalised'"),
        ("epochs: 5", "weights_from: fusion", "Move it to the top-level section `weights_from`"),
        ("epochs: 5", "progressive: 5\n    order: easiest", "requires a reference model"),
        ("order_from: {}", "order_from: {studio: fusion}", "Set `progressive`"),
        ("weights_from: {}", "weights_from: {studio: fuson}", "Did you mean 'fusion'"),
        (
            "weights_from: {}",
            "weights_from: {studio: fusion, fusion: studio}",
            "studio depends on fusion",
        ),
        ("level: make", "level: brand", "fusion.level is 'brand'"),
        ("min_sources: 2", "min_sources: 4", "fusion.min_sources is 4"),
        ("test: 0.2", "test: 0.95", "test=0.95 leave no training images"),
        ("prepare:", "prepar:", "Did you mean 'prepare'"),
        ("  seed: 0", "\tseed: 0", "not valid YAML"),
    ],
)
def test_load_params_error_names_file_and_key(tmp_path, old_text, new_text, message):
    with pytest.raises(VmmrError) as error_info:
        load_edited_params(tmp_path, old_text, new_text)
    assert "params.yaml" in str(error_info.value)
    assert message in str(error_info.value)


def test_level_and_recipe_are_case_insensitive(tmp_path):
    params = load_edited_params(tmp_path, "level: make", "level: Model")
    assert params.fusion.level == "model"
    params = load_edited_params(tmp_path, "recipe: quick", "recipe: QUICK")
    assert params.experiments["studio"].recipe == "quick"


def test_experiment_overrides_only_its_listed_keys(tmp_path):
    config = load_edited_params(tmp_path, "epochs: 5", "learning_rate: 1e-3").experiments["studio"]
    assert config.learning_rate == 0.001
    assert config.image_size == 96


@pytest.mark.parametrize("filename", sorted(TEMPLATES.keys() - {"params.yaml", "data.dvc"}))
def test_project_template_matches_repository_file(filename):
    assert TEMPLATES[filename] == (REPOSITORY_ROOT / filename).read_text(encoding="utf-8")
