"""The simulated sample: determinism, labels and class distribution."""

import csv
from collections import Counter, defaultdict

import pytest
from PIL import Image

from vmmr.data.images import is_simulated
from vmmr.data.simulation import render_pool
from vmmr.data.simulation.sample_dataset import plan_sample, write_sample
from vmmr.data.simulation.vehicles.cars import MAKES

TRAINING_SOURCES = ("studio", "adverts", "frontal")
SOURCES = (*TRAINING_SOURCES, "dashcam")


def write_sample_with_workers(directory, worker_count):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(render_pool, "get_cpu_count", lambda: worker_count)
        write_sample(directory, seed=7, image_count=40)
    return directory


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*.*")}


@pytest.fixture(scope="module")
def sample_directory(tmp_path_factory):
    return write_sample_with_workers(tmp_path_factory.mktemp("sample"), worker_count=2)


@pytest.fixture(scope="module")
def rows_by_source(sample_directory):
    texts = {source: (sample_directory / source / "labels.csv").read_text() for source in SOURCES}
    return {source: list(csv.DictReader(text.splitlines())) for source, text in texts.items()}


def test_write_sample_is_independent_of_worker_count(sample_directory, tmp_path):
    write_sample_with_workers(tmp_path, worker_count=1)
    assert read_files(tmp_path) == read_files(sample_directory)


def test_plan_sample_cars_depend_on_seed():
    first_cars = {job.car for job in plan_sample(seed=1, image_count=40)}
    second_cars = {job.car for job in plan_sample(seed=2, image_count=40)}
    assert first_cars.isdisjoint(second_cars)


def test_images_are_distinct_jpegs_marked_as_simulated(sample_directory):
    paths = list(sample_directory.glob("*/images/*"))
    assert len({path.read_bytes() for path in paths}) == 3 * 40 + 20
    for path in paths:
        assert is_simulated(path)
        with Image.open(path) as image:
            assert (image.format, image.mode) == ("JPEG", "RGB")


@pytest.mark.parametrize("source", SOURCES)
def test_labels_match_written_images(sample_directory, rows_by_source, source):
    rows = rows_by_source[source]
    assert list(rows[0]) == ["path", "make", "model", "type", "view", "group"]
    labelled_paths = [sample_directory / source / row["path"] for row in rows]
    assert labelled_paths == sorted((sample_directory / source / "images").iterdir())
    for row in rows:
        assert MAKES[row["make"]].models[row["model"]].style == row["type"]


def test_group_has_one_car_one_source_and_at_most_three_images():
    members_by_group = defaultdict(list)
    for job in plan_sample(seed=0, image_count=40):
        members_by_group[job.group].append((job.source.name, job.car))
    assert {len(members) for members in members_by_group.values()} == {1, 2, 3}
    assert all(len(set(members)) == 1 for members in members_by_group.values())


def test_training_sources_share_five_makes_and_dashcam_has_all(rows_by_source):
    makes_by_source = {
        source: {row["make"] for row in rows} for source, rows in rows_by_source.items()
    }
    source_counts = Counter(make for source in TRAINING_SOURCES for make in makes_by_source[source])
    assert sorted(source_counts.values()) == [1, 2, 3, 3, 3, 3, 3]
    assert makes_by_source["dashcam"] == set(MAKES)


def test_small_training_source_has_at_least_two_cars_per_make(rows_by_source):
    for source in TRAINING_SOURCES:
        make_by_group = {row["group"]: row["make"] for row in rows_by_source[source]}
        car_counts = Counter(make_by_group.values())
        assert min(car_counts.values()) >= 2


def test_only_frontal_source_lacks_rear_views(rows_by_source):
    for source, rows in rows_by_source.items():
        expected_views = {"front"} if source == "frontal" else {"front", "rear"}
        assert {row["view"] for row in rows} == expected_views


def test_sources_are_long_tailed_with_distinct_majority_makes():
    jobs = plan_sample(seed=0, image_count=450)
    majority_makes = set()
    for source in SOURCES:
        image_counts = Counter(job.car.make for job in jobs if job.source.name == source)
        (majority_make, max_count), *_, (_, min_count) = image_counts.most_common()
        assert 4 <= max_count / min_count <= 5
        majority_makes.add(majority_make)
    assert len(majority_makes) == len(SOURCES)
