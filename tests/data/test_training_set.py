"""Selecting and hashing an experiment's training rows."""

import pytest
from support.images import build_scan

from vmmr.core.errors import VmmrError
from vmmr.data.training_set import (
    compute_content_hash,
    select_training_set,
    validate_images_not_mixed,
)


def create_labelled_images(*rows):
    """Create one image for each of `rows`, which have the form `label:split`."""
    labels, splits = zip(*(row.split(":") for row in rows), strict=True)
    return build_scan(*labels, label=labels, split=splits)


def select_rows(images):
    return select_training_set(images, subject="The experiment", hint="Add data.")


IMAGES = create_labelled_images("Audi:train", "BMW:train", "Audi:validation", "BMW:train")
RENAMED_IMAGES = IMAGES[::-1].assign(path=["a.jpg", "b.jpg", "c.jpg", "d.jpg"])


def test_training_set_excludes_scored_unlabelled_and_untrainable_rows():
    expected_rows = ["Audi:train", "BMW:train", "Audi:validation"]
    excluded_rows = ["Audi:test", "BMW:external", ":train", "Kia:validation"]
    rows = select_rows(create_labelled_images(*expected_rows, *excluded_rows))
    assert (rows["label"] + ":" + rows["split"]).tolist() == expected_rows


def test_training_set_order_and_hash_ignore_file_names_and_row_order():
    assert select_rows(RENAMED_IMAGES)["sha256"].equals(select_rows(IMAGES)["sha256"])
    assert compute_content_hash(RENAMED_IMAGES) == compute_content_hash(IMAGES)


@pytest.mark.parametrize("column", ["sha256", "label", "split"])
def test_content_hash_depends_on_image_label_and_split(column):
    changed_images = IMAGES.copy()
    changed_images.loc[2, column] = "changed"
    assert compute_content_hash(changed_images) != compute_content_hash(IMAGES)


@pytest.mark.parametrize(
    ("training_row", "class_summary"),
    [("Audi:train", r"only one class \(Audi\)"), (":train", "no class")],
)
def test_training_set_requires_two_classes(training_row, class_summary):
    images = create_labelled_images(training_row, "BMW:validation", "Kia:test")
    message = f"The experiment has training images of {class_summary}.*Add data"
    with pytest.raises(VmmrError, match=message):
        select_rows(images)


def test_validate_images_not_mixed_rejects_only_mixed_rows():
    validate_images_not_mixed(IMAGES)
    validate_images_not_mixed(IMAGES.assign(simulated=True))
    with pytest.raises(VmmrError, match=r"2\.jpg in web is simulated, but 0\.jpg in web is real"):
        validate_images_not_mixed(IMAGES.assign(simulated=[False, False, True, False]))
