"""Assigning splits, and detecting leakage between them."""

import numpy as np
import pandas as pd
import pytest

from vmmr.core.config.params import SplitConfig
from vmmr.data.splits import assign_splits, draw_split, find_leaked_rows, find_small_classes


def create_images(seed, row_count=3000, split=""):
    """Create rows of one source with no duplicates, and about three images per group."""
    vehicle_ids = np.random.default_rng(seed).integers(row_count // 3, size=row_count)
    groups = [f"car {vehicle_id}" for vehicle_id in vehicle_ids]
    return pd.DataFrame(
        {"group": groups, "split": split, "source": "web", "picture": range(row_count), "plate": ""}
    )


def create_images_with_duplicates(seed):
    """Create rows of two sources, with duplicates within and across them."""
    row_count = 900
    rng = np.random.default_rng(seed)
    return create_images(seed, row_count).assign(
        source=rng.choice(["web", "road"], row_count), picture=rng.integers(3000, size=row_count)
    )


def parse_rows(*rows, columns=("source", "picture", "group", "split")):
    return pd.DataFrame([row.split() for row in rows], columns=columns).assign(plate="")


def compute_split_fractions(images):
    """Return the fraction of the groups that is in each split."""
    return images.drop_duplicates("group")["split"].value_counts(normalize=True).to_dict()


@pytest.mark.parametrize("seed", range(5))
def test_assign_splits_keeps_groups_together(seed):
    images = assign_splits(create_images(seed), SplitConfig(seed=seed))
    assert set(images.groupby("group")["split"].nunique()) == {1}
    assert images["split"].nunique() == 3


@pytest.mark.parametrize("seed", range(5))
def test_assign_splits_is_stable_under_added_and_reordered_rows(seed):
    images = create_images(seed)
    config = SplitConfig(seed=seed)
    subset = assign_splits(images.sample(frac=0.3, random_state=seed), config)
    assert assign_splits(images, config).loc[subset.index].equals(subset)


@pytest.mark.parametrize(("validation", "test"), [(0.1, 0.2), (0, 0.5), (0.3, 0.05), (0.45, 0.45)])
def test_assign_splits_approximates_configured_fractions(validation, test):
    config = SplitConfig(validation=validation, test=test)
    images = assign_splits(create_images(0, row_count=15_000), config)
    fractions = {"train": 1 - validation - test, "validation": validation, "test": test}
    expected_fractions = {split: fraction for split, fraction in fractions.items() if fraction}
    assert compute_split_fractions(images) == pytest.approx(expected_fractions, abs=0.02)


def test_assign_splits_draws_independent_test_split_per_seed():
    images = create_images(0)
    is_first_test = assign_splits(images, SplitConfig(seed=0))["split"] == "test"
    is_second_test = assign_splits(images, SplitConfig(seed=1))["split"] == "test"
    assert is_second_test[is_first_test].mean() == pytest.approx(0.2, abs=0.1)


def test_assign_splits_keeps_test_split_when_validation_fraction_changes():
    images = create_images(0)
    is_first_test = assign_splits(images, SplitConfig(validation=0.05))["split"] == "test"
    is_second_test = assign_splits(images, SplitConfig(validation=0.4))["split"] == "test"
    assert is_first_test.equals(is_second_test)


def test_draw_split_is_reproducible_across_machines_and_releases():
    splits = np.array([draw_split(f"car {index}", "", SplitConfig()) for index in range(30)])
    assert np.flatnonzero(splits == "test").tolist() == [10, 14, 17, 19, 20, 23, 24]
    assert np.flatnonzero(splits == "validation").tolist() == [1, 2, 21, 22]


@pytest.mark.parametrize("split", ["validation", "test", "external"])
def test_assign_splits_keeps_predefined_held_out_split(split):
    images = assign_splits(create_images(0, split=split), SplitConfig())
    assert compute_split_fractions(images) == {split: 1}


def test_assign_splits_takes_only_validation_from_predefined_train_split():
    images = assign_splits(create_images(0, split="train"), SplitConfig())
    expected_fractions = {"train": 0.9, "validation": 0.1}
    assert compute_split_fractions(images) == pytest.approx(expected_fractions, abs=0.03)


@pytest.mark.parametrize("seed", range(5))
def test_assign_splits_keeps_duplicates_and_vehicles_in_one_split(seed):
    original_images = create_images_with_duplicates(seed)
    images = assign_splits(original_images, SplitConfig(seed=seed))
    images["vehicle"] = original_images["group"]
    assert set(images.groupby(["source", "picture"])["split"].nunique()) == {1}

    kept_images = images[~find_leaked_rows(images)]
    for columns in (["picture"], ["source", "vehicle"]):
        assert set(kept_images.groupby(columns)["split"].nunique()) == {1}
    assert kept_images["split"].nunique() == 3


@pytest.mark.parametrize("seed", range(5))
def test_assign_splits_never_moves_rows_to_later_split_for_new_duplicates(seed):
    images = create_images_with_duplicates(seed)
    splits_before = assign_splits(images.iloc[:500], SplitConfig())["split"]
    splits_after = assign_splits(images, SplitConfig())["split"].iloc[:500]
    assert set(splits_after[splits_before == "train"]) == {"train"}
    assert "test" not in set(splits_after[splits_before == "validation"])


@pytest.mark.parametrize(
    ("first_row", "second_row", "is_second_leaked"),
    [
        ("web file1 car1 train", "web file1 car2 test", True),
        ("web file1 car1 train", "web file2 car1 test", True),
        ("web file1 car1 train", "web file1 car2 validation", True),
        ("web file1 car1 validation", "web file1 car2 test", True),
        ("web file1 car1 train", "road file1 car2 external", True),
        ("web file1 car1 train", "road file2 car1 test", False),
        ("web file1 car1 train", "web file1 car1 train", False),
        ("web file1 car1 test", "road file1 car2 external", False),
    ],
)
def test_find_leaked_rows_flags_image_or_vehicle_in_earlier_split(
    first_row, second_row, is_second_leaked
):
    images = parse_rows(first_row, second_row)
    assert find_leaked_rows(images).tolist() == [False, is_second_leaked]


def test_find_leaked_rows_does_not_link_source_rows_through_external_dataset():
    images = parse_rows(
        "web file1 car1 train",
        "web file2 car2 validation",
        "road file1 car3 external",
        "road file2 car3 external",
    )
    assert find_leaked_rows(images).tolist() == [False, False, True, True]


def test_find_small_classes_reports_missing_split():
    images = parse_rows(
        "Audi train", "Audi test", "BMW train", "Kia test", columns=["label", "split"]
    )
    small_classes = find_small_classes(images.assign(source="web", group=range(4)))
    missing_splits = {entry["class"]: entry["missing_from"] for entry in small_classes}
    assert missing_splits == {"BMW": "test", "Kia": "train"}
