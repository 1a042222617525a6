"""Atomic writes, validated reads and hashing. A reader never sees a partly written output."""

import csv
import errno
import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from vmmr.core.errors import VmmrError

if TYPE_CHECKING:  # prediction does not import pandas
    import pandas as pd

TEMPORARY_PREFIX = ".vmmr-tmp-"
STALE_AGE_SECONDS = 24 * 3600  # a newer temporary directory may belong to a running command
DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")  # a spreadsheet evaluates such CSV cells


@contextmanager
def write_atomically(destination: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or a directory, and move it to `destination` on success.

    Parent directories are created. If the block raises, `destination` is left unchanged.
    """
    destination.parent.mkdir(parents=True, exist_ok=True)
    temporary_directory = Path(tempfile.mkdtemp(prefix=TEMPORARY_PREFIX, dir=destination.parent))
    backup_path = temporary_directory / f"{destination.name}.old"
    try:
        temporary_path = temporary_directory / destination.name
        yield temporary_path
        if temporary_path.is_dir() and destination.is_dir():
            # A rename cannot replace a non-empty directory, so move the old directory away first.
            destination.rename(backup_path)
        temporary_path.replace(destination)
    except OSError as error:
        if error.errno in DISK_FULL_ERRNOS:  # the original names the temporary path, or no path
            raise OSError(error.errno, os.strerror(error.errno), str(destination)) from None
        raise
    finally:
        if backup_path.exists() and not destination.exists():  # interrupted between the renames
            backup_path.rename(destination)
        shutil.rmtree(temporary_directory, ignore_errors=True)


def remove_stale_temporary_files(directory: Path, depth: int) -> None:
    """Delete what killed commands left from `write_atomically`, up to `depth` levels deep."""
    for level in range(depth):
        pattern = f"{'*/' * level}{TEMPORARY_PREFIX}*"
        for temporary_directory in list(directory.glob(pattern)):
            with suppress(FileNotFoundError):  # a running command has just removed it
                if time.time() - temporary_directory.stat().st_mtime > STALE_AGE_SECONDS:
                    shutil.rmtree(temporary_directory)


def validate_empty_directory(directory: Path) -> None:
    """Raise `VmmrError` unless `directory` is empty or does not exist."""
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise VmmrError(
            f"{directory} already exists and is not an empty directory. Choose a new or empty one."
        )


def write_text(file: Path, text: str) -> None:
    """Write `text` atomically, as UTF-8 with LF line endings."""
    with write_atomically(file) as temporary_file:
        temporary_file.write_text(text, encoding="utf-8", newline="\n")


def write_json(file: Path, value: Any) -> None:
    """Write `value` atomically, as indented JSON. Raises `ValueError` for NaN or infinity."""
    write_text(file, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def write_parquet(file: Path, table: pd.DataFrame) -> None:
    """Write `table` atomically, without its index."""
    with write_atomically(file) as temporary_file:
        table.to_parquet(temporary_file, index=False)


def write_csv(file: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Write a UTF-8 CSV file atomically, escaping formulas as `print_csv` does."""
    with (
        write_atomically(file) as temporary_file,
        temporary_file.open("w", encoding="utf-8", newline="") as stream,
    ):
        print_csv(stream, header, rows)


def print_csv(stream: TextIO, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Write CSV to `stream`. Text such as `=1+1` gets an apostrophe against formula injection."""
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(header)
    for row in rows:
        writer.writerow(f"'{cell}" if _is_formula(cell) else cell for cell in row)


def _is_formula(cell: Any) -> bool:
    return isinstance(cell, str) and cell.startswith(FORMULA_PREFIXES)


def read_json(file: Path) -> Any:
    """Return the parsed content of a JSON file."""
    return json.loads(file.read_bytes())


def read_user_text(file: Path, max_megabytes: int) -> str:
    """Return the text of a UTF-8 file that a user wrote, without any byte-order mark.

    Raises `VmmrError` if `file` is missing, larger than `max_megabytes` or not UTF-8.
    """
    if not file.is_file():
        raise VmmrError(f"{file} is not a file. Check the path.")
    if file.stat().st_size > max_megabytes * 10**6:
        raise VmmrError(f"{file} exceeds the limit of {max_megabytes} MB. Use a smaller file.")
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise VmmrError(
            f"{file} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, as 'CSV UTF-8')."
        ) from None


def compute_digest(parts: Iterable[bytes]) -> str:
    """Return a 32-digit hex hash of `parts` that also depends on their order and boundaries."""
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(hashlib.sha256(part).digest())
    return hasher.hexdigest()[:32]


def compute_file_fingerprint(file: str) -> str:
    """Return a hash of the file's path, size and timestamps, without reading its content."""
    try:
        stat_result = os.stat(file)  # noqa: PTH116 - faster than constructing a Path
        state = f"{stat_result.st_size} {stat_result.st_mtime_ns} {stat_result.st_ctime_ns}"
    except OSError:
        state = "gone"
    return hashlib.sha256(os.fsencode(f"{file} {state}")).hexdigest()[:32]
