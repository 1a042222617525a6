"""The anchored head on synthetic features: five makes with two seen and two unseen models each."""

from dataclasses import replace

import pandas as pd
import pytest
import torch
from torch.nn.functional import normalize

from vmmr.models.anchored.head import AnchoredHead
from vmmr.models.anchored.text_classifier import TextClassifier
from vmmr.training.anchored.feature_dataset import FeatureDataset, select_folds
from vmmr.training.anchored.fit_head import fit_head

MAKE_COUNT = 5
FEATURE_DIMENSION = 64
MODELS = torch.arange(4 * MAKE_COUNT)
MODEL_TO_MAKE = MODELS // 4
SEEN_MODELS = MODELS[MODELS % 4 < 2]
UNSEEN_MODELS = SEEN_MODELS + 2


class SyntheticFeatures:
    """Noisy unit vectors around one centroid per model, which is also the model's text vector."""

    def __init__(self, seed):
        torch.manual_seed(seed)
        self.centroids = normalize(torch.randn(len(MODELS), FEATURE_DIMENSION))
        self.text_vectors = 20 * self.centroids
        # Make the text classifier confuse two seen models of different makes.
        self.text_vectors[[0, 4]] = self.text_vectors[[4, 0]]

    def sample_features(self, models, images_per_model=20):
        """Return the features and the model of each image."""
        models = models.repeat_interleave(images_per_model)
        noise = 0.06 * torch.randn(len(models), FEATURE_DIMENSION)
        return normalize(self.centroids[models] + noise), models

    def create_text_classifier(self):
        return TextClassifier(
            vectors=self.text_vectors,
            bias=torch.zeros(len(MODELS)),
            prompt_to_class=MODEL_TO_MAKE,
            temperature=torch.tensor(1.0),
            vehicle_vectors=torch.zeros(1, FEATURE_DIMENSION),
            non_vehicle_vectors=torch.zeros(1, FEATURE_DIMENSION),
        )

    def train_head(self, images_per_model=20, has_text=True):
        features, models = self.sample_features(SEEN_MODELS, images_per_model)
        rows = pd.DataFrame({"label": MODEL_TO_MAKE[models], "group": range(len(models))})
        dataset = FeatureDataset(
            features=features,
            subclasses=models,
            subclass_to_class=MODEL_TO_MAKE,
            text_vectors=self.text_vectors,
            folds=select_folds(rows.assign(source="web", split="train"), seed=0),
            text_classifier=self.create_text_classifier() if has_text else None,
            has_makes=True,
        )
        return fit_head(dataset).head

    def compute_top1(self, head, models):
        features, models = self.sample_features(models)
        predicted_makes = head.compute_logits(features, MAKE_COUNT).argmax(dim=1)
        return (predicted_makes == MODEL_TO_MAKE[models]).float().mean()


@pytest.fixture(params=range(3))
def synthetic_data(request):
    return SyntheticFeatures(seed=request.param)


def test_head_corrects_text_on_seen_models_and_uses_it_on_unseen(synthetic_data):
    head = synthetic_data.train_head()
    text_only_head = AnchoredHead(text_classifier=head.text_classifier)
    probe_only_head = AnchoredHead(probe=head.probe)
    assert synthetic_data.compute_top1(text_only_head, SEEN_MODELS) < 0.85
    assert synthetic_data.compute_top1(probe_only_head, UNSEEN_MODELS) < 0.6
    assert synthetic_data.compute_top1(head, SEEN_MODELS) > 0.98
    assert synthetic_data.compute_top1(head, UNSEEN_MODELS) > 0.98


@pytest.mark.parametrize("has_text", [True, False])
def test_head_learns_classes_with_uninformative_names(synthetic_data, has_text):
    synthetic_data.text_vectors = 20 * normalize(torch.randn_like(synthetic_data.text_vectors))
    head = synthetic_data.train_head(has_text=has_text)
    assert synthetic_data.compute_top1(head, SEEN_MODELS) > 0.98


@pytest.mark.parametrize("images_per_model", [1, 2, 20])
def test_head_round_trips_and_probabilities_sum_to_one(synthetic_data, images_per_model, tmp_path):
    head = synthetic_data.train_head(images_per_model)
    features = normalize(torch.randn(50, FEATURE_DIMENSION))
    head_file = tmp_path / "head.safetensors"
    head_file.write_bytes(head.to_bytes())
    logits = AnchoredHead.from_file(head_file).compute_logits(features, MAKE_COUNT)
    assert torch.equal(logits, head.compute_logits(features, MAKE_COUNT))
    assert logits.exp().sum(dim=1) == pytest.approx(torch.ones(50), abs=1e-5)


def test_add_subclass_learns_from_three_images_and_keeps_existing_rows(synthetic_data):
    head = synthetic_data.train_head(has_text=False)
    new_model = UNSEEN_MODELS[:1]
    features, _ = synthetic_data.sample_features(new_model, images_per_model=3)
    make_index = int(MODEL_TO_MAKE[new_model])
    probe = head.probe.add_subclass(features, make_index, torch.zeros(FEATURE_DIMENSION))
    assert torch.equal(probe.weight[:-1], head.probe.weight)
    extended_head = replace(head, probe=probe)
    assert synthetic_data.compute_top1(extended_head, new_model) > 0.9
    assert synthetic_data.compute_top1(extended_head, SEEN_MODELS) > 0.98


@pytest.mark.parametrize("seed", range(20))
def test_folds_keep_groups_together_and_every_class_in_training(seed):
    torch.manual_seed(seed)
    groups = torch.randint(25, (80,))
    rows = pd.DataFrame(
        {"group": groups, "label": groups**2 // 60, "source": "web", "split": "train"}
    )
    folds = select_folds(rows, seed)
    assert sum(fold.int() for fold in folds).max() == 1
    for validation_mask in (fold.numpy() for fold in folds):
        assert set(rows["group"][validation_mask]).isdisjoint(rows["group"][~validation_mask])
        assert set(rows["label"][~validation_mask]) == set(rows["label"])
