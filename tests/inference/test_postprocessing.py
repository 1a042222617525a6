"""Conversion of logits to predictions."""

import numpy as np
import pytest

from vmmr.core.outputs import CatalogueOutput, ClassifierOutput
from vmmr.inference.aggregation import TrackAggregator
from vmmr.inference.postprocessing import build_prediction
from vmmr.inference.scores import compute_image_scores


def test_top_k_order_survives_float32_underflow():
    output = ClassifierOutput(np.float32([[-300, 0, -200]]))
    (scores,) = compute_image_scores([output], temperatures=[1])
    prediction = build_prediction(scores, ["Audi", "BMW", "Kia"], top=3, unsure_below=0)
    assert [entry["label"] for entry in prediction["top"]] == ["BMW", "Kia", "Audi"]


@pytest.mark.parametrize(
    ("is_vehicle", "is_scene", "expected_reason"),
    [
        ([True], [True], "several vehicles"),
        ([False], [True], "not a vehicle"),
        ([True, True], [True, False], None),
        ([True, True, True, False], [True, True, False, False], "several vehicles"),
    ],
)
def test_track_reason_follows_majority(is_vehicle, is_scene, expected_reason):
    ones = np.ones((len(is_scene), 1), np.float32)
    catalogue = CatalogueOutput(ones, ones, np.array(is_scene))
    aggregator = TrackAggregator()
    for scores in compute_image_scores(
        [ClassifierOutput(ones, np.array(is_vehicle), catalogue)], [1]
    ):
        aggregator.add_result(scores)
    prediction = build_prediction(aggregator.compute_scores(), ["Audi"], top=1, unsure_below=0.6)
    assert (prediction["reason"], prediction["confidence"]) == (expected_reason, 1)
