"""Study plans and their published results, without training."""

from types import SimpleNamespace

import pandas as pd
import pytest

from vmmr.core.config.params import Params, StudyConfig
from vmmr.core.errors import VmmrError
from vmmr.workflows.studies import published
from vmmr.workflows.studies.definitions import STUDIES, build_plan
from vmmr.workflows.studies.make_model import PAPER_FORMATS
from vmmr.workflows.studies.viewpoints.tables import build_paper_tables


@pytest.fixture
def paper_params():
    """Parameters with one source in each format of the paper, named after that format."""
    values = {
        "datasets": {name: {"format": name} for name in PAPER_FORMATS},
        "sample": {},
        "prepare": {},
        "fusion": {},
        "experiments": {"custom": {}},
    }
    return Params.parse_values(values, "params.yaml")


def create_config(sources):
    return StudyConfig(size="full", sources=list(sources), seeds=[0])


@pytest.mark.parametrize(
    ("study", "sources"),
    [
        ("curriculum", []),
        ("datasets", []),
        ("losses", []),
        ("cross-dataset", []),
        ("cross-dataset", ["compcars"]),
    ],
)
def test_build_plan_rejects_too_few_sources(paper_params, study, sources):
    with pytest.raises(VmmrError, match=rf"studies\.{study}\.sources .* needs at least"):
        build_plan(study, create_config(sources), paper_params)


@pytest.mark.parametrize("study", STUDIES)
def test_build_plan_accepts_min_source_count(paper_params, study):
    sources = PAPER_FORMATS[: STUDIES[study].min_source_count]
    plan = build_plan(study, create_config(sources), paper_params)
    assert bool(plan.experiments) == bool(sources)


def test_every_published_result_appears_in_a_table(paper_params, monkeypatch):
    """A row whose title no longer matches its key would silently get an empty cell."""
    # Each value is replaced by its qualified key, so that a cell identifies the entry it shows.
    qualified_keys = {
        section: {key: f"{section}.{key}" for key in results}
        for section, results in published.load_published_results().items()
    }
    monkeypatch.setattr(published, "load_published_results", lambda: qualified_keys)

    sources_by_study = {
        "curriculum": ["compcars"],
        "datasets": PAPER_FORMATS,
        "losses": ["vmmrdb"],
        "cross-dataset": PAPER_FORMATS,
    }
    cells = set()
    for study, sources in sources_by_study.items():
        plan = build_plan(study, create_config(sources), paper_params)
        cells |= {row.published_result for table in plan.tables for row in table.rows}

    prediction = {
        "type": "car",
        "group": "car-1",
        "predicted_label": "car front",
        "is_type_correct": True,
        "is_view_correct": True,
    }
    stub_runner = SimpleNamespace(predict_images=lambda experiment: pd.DataFrame([prediction]))
    cells |= {row[-1] for table in build_paper_tables(stub_runner) for row in table["rows"]}

    assert cells - {""} == {key for keys in qualified_keys.values() for key in keys.values()}
