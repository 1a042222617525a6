"""Generate small images, datasets and scan tables."""

import zlib

import numpy as np
import pandas as pd
from PIL import Image

from vmmr.core.taxonomy.parser import parse_name
from vmmr.data.scan import SCAN_COLUMNS


def write_image(path, seed=None, size=(32, 24), **options):
    """Write noise in the format of the suffix. Without `seed`, the pixels depend on `path`."""
    rng = np.random.default_rng(zlib.crc32(bytes(path)) if seed is None else seed)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(rng.integers(256, size=(*size[::-1], 3), dtype=np.uint8)).save(path, **options)
    return path


def write_images(directory, *paths):
    for path in paths:
        write_image(directory / path)
    return directory


def create_empty_files(directory, *paths):
    """Create empty files, for code that reads only file names."""
    for path in paths:
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).touch()
    return directory


def build_scan(*names, source="web", **columns):
    """Return a scan table with a distinct image for each class name in `names`."""
    rows = [
        {"source": source, "path": f"{index}.jpg", "class": name, **vars(parse_name(name))}
        | dict.fromkeys(("group", "sha256"), f"{source}-{index}")
        | {"box": "", "split": "train", "simulated": False, "problem": ""}
        | {"group_reason": "", "plate": ""}
        for index, name in enumerate(names)
    ]
    return pd.DataFrame(rows, columns=SCAN_COLUMNS).assign(**columns)


COLOURS = {"Audi": (210, 40, 40), "BMW": (40, 60, 210), "Ford": (40, 180, 60), "Kia": (230, 220, 0)}


def write_colour_dataset(directory, makes=("Audi", "BMW", "Ford"), images_per_class=12, seed=0):
    """Write class directories in which each make is a noisy colour, which any model can learn."""
    rng = np.random.default_rng(seed)
    for make in makes:
        (directory / make).mkdir(parents=True)
        for index in range(images_per_class):
            pixels = rng.normal(COLOURS[make], 25, (32, 32, 3)).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(directory / make / f"{index}.png")
    return directory


def create_scene(seed, size=(240, 180)):
    """Return a smooth image which, like a photo and unlike noise, survives resizing."""
    low_resolution = np.random.default_rng(seed).integers(256, size=(6, 8, 3), dtype=np.uint8)
    return Image.fromarray(low_resolution).resize(size, Image.Resampling.BICUBIC)


def write_scene(path, seed, size=(240, 180), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    create_scene(seed).resize(size).save(path, **options)
    return path
