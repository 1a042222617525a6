"""Build, write and read the manifest: the scanned images with their duplicates and splits."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from vmmr.core.config.params import SplitConfig
from vmmr.core.config.schema import validate_format_version
from vmmr.core.errors import VmmrError
from vmmr.core.utils.files import write_atomically
from vmmr.data.duplicates import cluster_duplicates
from vmmr.data.splits import assign_splits, find_leaked_rows
from vmmr.data.training_set import validate_images_not_mixed

FORMAT_VERSION = 2  # version 2 added `VERSION_2_COLUMNS`
VERSION_2_COLUMNS = ("colour", "group_reason", "plate")
FORMAT_VERSION_KEY = b"format_version"  # in the Parquet metadata; a file without it is version 1


def build_manifest(images: pd.DataFrame, image_root: Path, config: SplitConfig) -> pd.DataFrame:
    """Return the valid scan rows `images` with `split` assigned and linked groups merged.

    Adds the columns `picture`, which is the duplicate cluster id, and `leaked`. Raises `VmmrError`
    if `images` mixes simulated and real data.
    """
    validate_images_not_mixed(images)
    images = assign_splits(images.assign(picture=cluster_duplicates(images, image_root)), config)
    return images.assign(leaked=find_leaked_rows(images))


def write_manifest(file: Path, manifest: pd.DataFrame) -> None:
    """Write `manifest` to `file` atomically, as Parquet with `FORMAT_VERSION` in its metadata."""
    table = pa.Table.from_pandas(manifest, preserve_index=False)
    metadata = table.schema.metadata | {FORMAT_VERSION_KEY: str(FORMAT_VERSION)}
    with write_atomically(file) as temporary_path:
        pq.write_table(table.replace_schema_metadata(metadata), temporary_path)


def read_manifest(file: Path) -> pd.DataFrame:
    """Read a manifest. Raises `VmmrError` if `file` is corrupt or has a newer format version."""
    try:
        metadata = pq.read_schema(file).metadata or {}
        validate_format_version(file, int(metadata.get(FORMAT_VERSION_KEY, 1)), FORMAT_VERSION)
        manifest = pd.read_parquet(file)
    except ValueError:
        raise VmmrError(f"{file} is corrupt. Run `dvc repro` to restore it.") from None
    return manifest.assign(**{name: "" for name in VERSION_2_COLUMNS if name not in manifest})
