"""Parsing boxes from tables, clipping them in a scan, and cropping them from images."""

from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image
from support.datasets import scan_path, write_file
from support.images import write_image

from vmmr import Crop
from vmmr.core.crop import ResizeConfig
from vmmr.core.errors import VmmrError
from vmmr.data.boxes import Box
from vmmr.data.images import load_image, load_pixels, load_pixels_in_parallel
from vmmr.data.scan import filter_skipped_rows, filter_valid_rows
from vmmr.data.tables.box_columns import BOX_COLUMNS, read_boxes
from vmmr.data.tables.table_format import normalise_column_name


def read_box(header, cells, box_format=None):
    """Read one row of a table whose image is 100 × 80."""
    columns = [BOX_COLUMNS[normalise_column_name(heading)] for heading in header.split()]
    rows = [(2, dict(zip(columns, cells.split("|"), strict=True)))]
    return read_boxes(Path("boxes.csv"), rows, lambda _: (100, 80), box_format)[0]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("x1 y1 x2 y2", "10|20|40|60"),
        ("x0 y0 x1 y1", "10.2|19.8|40.4|6e1"),
        ("x1 y1 x2 y2", "10,125|19,8|40,4|60"),
        ("width height xmin ymin xmax ymax", "640|480|10|20|40|60"),
        ("x y w h", "10|20|30|40"),
        ("width height bbox_x bbox_y bbox_w bbox_h", "640|480|10|20|30|40"),
        ("left top width height", "10|20|30|40"),
        ("X_Center Y_Center w h", "25|40|30|40"),
        ("x_min y_min x_max y_max", "0.1|0.25|0.4|0.75"),
        ("box", "[10, 20, 40, 60]"),
    ],
)
def test_read_boxes_accepts_column_conventions(header, cells):
    assert read_box(header, cells) == Box(10, 20, 40, 60)


@pytest.mark.parametrize(
    ("header", "cells", "message"),
    [
        ("x1 y1 x2", "1|1|9", "Add the column y2"),
        ("cx cy", "5|5", "Add the column width and height"),
        ("x1 y1 x2 y2", "1|1|9|", "line 2: .*Give four numbers"),
        ("x1 y1 x2 y2", "1|1|1,234|9", "may separate thousands or decimals"),
        ("box", "1 2 inf 4", "'inf' is not a number"),
        ("x y width height", "40|40|20|20", "--box-format corner or --box-format centre"),
        ("bbox", "[10, 10, 30, 30]", "--box-format edges or --box-format corner"),
    ],
)
def test_read_boxes_rejects_incomplete_or_ambiguous_box(header, cells, message):
    with pytest.raises(VmmrError, match=message):
        read_box(header, cells)


def test_box_format_settles_ambiguous_columns():
    assert read_box("x y width height", "40|40|20|20", "centre") == Box(30, 30, 50, 50)


def test_scan_clips_boxes_and_skips_invalid_ones(tmp_path):
    write_image(tmp_path / "frame.png", size=(100, 50))
    write_file(
        tmp_path / "labels.csv",
        "path,make,x1,y1,x2,y2\n"
        "frame.png,Audi,0,0,40,40\n"
        "frame.png,BMW,70,10,110,50\n"
        "frame.png,Kia,90,0,200,40\n"
        "frame.png,Ford,0.1,0.1,0.5,0.5",
    )
    scan = scan_path(tmp_path)
    assert filter_valid_rows(scan)["box"].tolist() == ["0 0 40 40", "70 10 100 50"]
    empty_error, outside_error = filter_skipped_rows(scan)["problem"]
    assert "is empty" in empty_error
    assert outside_error == "the box 90 0 200 40 is outside the image, which is 100 × 50"


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "heic"])
def test_box_coordinates_apply_after_exif_rotation(tmp_path, suffix):
    pixels = np.zeros((200, 400, 3), np.uint8)
    pixels[:, 200:] = 255
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # the right half becomes the lower half
    file = tmp_path / f"a.{suffix}"
    Image.fromarray(pixels).save(file, exif=exif.tobytes())
    write_file(tmp_path / "labels.csv", f"path,make,box\n{file.name},Audi,0 220 200 400")

    assert filter_valid_rows(scan_path(tmp_path))["box"].tolist() == ["0 220 200 400"]
    assert np.asarray(load_image(Crop(file, (0, 220, 200, 400)), min_size=8)).min() > 240


def test_crops_of_shared_frame_match_individually_loaded_crops(tmp_path):
    frame = write_image(tmp_path / "frame.jpg", size=(400, 300))
    crops = [Crop(frame, (left, 10, left + 200, 250)) for left in (0, 90, 900, 150)]
    resize_config = ResizeConfig(16, 16)
    results = [result for _, result in load_pixels_in_parallel(crops, resize_config)]

    assert len(results) == len(crops)
    assert "outside the image" in str(results[2])
    for index in (0, 1, 3):
        assert np.array_equal(results[index], load_pixels(crops[index], resize_config))
