"""The 25 viewpoints, and how they are merged and mirrored."""

import pytest

from vmmr.core.taxonomy.parser import parse_name
from vmmr.data.viewpoints import VIEWS, merge_viewpoint, mirror_label


@pytest.mark.parametrize(
    ("view_set", "is_big_vehicle", "ground_level_count", "raised_count"),
    [
        ("25", False, 8, 16),
        ("15", False, 4, 10),
        ("13a", False, 4, 8),
        ("13b", False, 4, 8),
        ("11", False, 4, 6),
        ("15", True, 3, 10),
    ],
)
def test_merge_viewpoint_matches_paper_counts_and_commutes_with_mirroring(
    view_set, is_big_vehicle, ground_level_count, raised_count
):
    def merge_view(view):
        return merge_viewpoint(view, view_set, is_big_vehicle)

    def count_merged_views(*inclinations):
        views = [view for view, (_, inclination) in VIEWS.items() if inclination in inclinations]
        return len({merge_view(view) for view in views})

    assert count_merged_views(0) == ground_level_count
    assert count_merged_views(30, 60) == raised_count
    assert count_merged_views(0, 30, 60, 90) == ground_level_count + raised_count + 1
    for view in VIEWS:
        assert mirror_label(merge_view(view)) == merge_view(mirror_label(view))


def test_azimuth_increases_from_rear_towards_left():
    assert VIEWS["rear"] == (0, 0)
    assert VIEWS["left-30"] == (90, 30)
    assert VIEWS["front-right-60"] == (225, 60)


def test_mirror_label_negates_azimuth():
    for view, (azimuth, inclination) in VIEWS.items():
        assert VIEWS[mirror_label(view)] == (-azimuth % 360, inclination)


def test_parse_name_recognises_every_view():
    for view in VIEWS:
        assert parse_name(view.upper().replace("-", " ")).view == view
