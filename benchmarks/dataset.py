"""The real images that the benchmarks read from the directory in `VMMR_TEST_DATA`."""

import os
import shutil
from pathlib import Path

import pandas as pd
from PIL import Image

from vmmr.core.config.params import FusionConfig, SplitConfig
from vmmr.core.errors import VmmrError
from vmmr.data.fusion import select_shared_classes
from vmmr.data.manifest import build_manifest
from vmmr.data.readers.factory import DatasetLocation
from vmmr.data.splits import EXTERNAL_SPLIT
from vmmr.workflows.standalone import scan_directories

EXTERNAL_SOURCE = "commons"
SOURCES = ("stanford", "vmmrdb", "frontal", EXTERNAL_SOURCE)
MIN_UPSCALED_WIDTH = 600
MIN_UPSCALED_HEIGHT = 450


def load_manifest() -> pd.DataFrame:
    """Return the manifest that the pipeline would build, labelled by make and shuffled by hash.

    The added column `shared` marks the rows of the 13 makes that Fusion selects.
    """
    data_directory = Path(os.environ.get("VMMR_TEST_DATA", "")).resolve()
    source_directories = [data_directory / source for source in SOURCES]
    if not all(directory.is_dir() for directory in source_directories):
        raise VmmrError(
            f"Set VMMR_TEST_DATA to a directory with the subdirectories {', '.join(SOURCES)}."
        )
    scan = scan_directories([DatasetLocation.from_path(path) for path in source_directories])
    scan.loc[scan["source"] == EXTERNAL_SOURCE, "split"] = EXTERNAL_SPLIT
    manifest = build_manifest(scan, Path(), SplitConfig())
    rows, shared_classes = select_shared_classes(manifest[~manifest["leaked"]], FusionConfig())
    rows = rows.assign(shared=rows["label"].isin(shared_classes))
    return rows.sort_values("sha256", ignore_index=True)


def select_splits(manifest: pd.DataFrame, *splits: str) -> pd.DataFrame:
    """Return the rows of `manifest` that belong to a shared class and to one of `splits`."""
    return manifest[manifest["shared"] & manifest["split"].isin(splits)]


def copy_to_class_directories(
    rows: pd.DataFrame, output_directory: Path, upscale: bool = False
) -> pd.DataFrame:
    """Copy the images into the layout of `ImageFolder`, and return `rows` with their new paths.

    With `upscale`, re-encode each image at no less than the minimum upscaled width and height.
    """
    target_paths = [output_directory / row.label / f"{row.Index}.jpg" for row in rows.itertuples()]
    for source_path, target_path in zip(rows["path"], target_paths, strict=True):
        target_path.parent.mkdir(parents=True, exist_ok=True)
        if not upscale:
            shutil.copyfile(source_path, target_path)
            continue
        with Image.open(source_path) as image:
            scale = max(MIN_UPSCALED_WIDTH / image.width, MIN_UPSCALED_HEIGHT / image.height, 1)
            size = (round(scale * image.width), round(scale * image.height))
            upscaled_image = image.convert("RGB").resize(size, Image.Resampling.BICUBIC)
            upscaled_image.save(target_path, quality=90)
    return rows.assign(path=[str(path) for path in target_paths])
