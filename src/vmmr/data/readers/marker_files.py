"""Locate and load the files that identify a published dataset, wherever it was extracted."""

import os
from collections import defaultdict
from itertools import chain, islice
from pathlib import Path
from typing import Any

from vmmr.core.errors import VmmrError
from vmmr.data.discovery import is_hidden

MAX_SEARCH_DEPTH = 4
MAX_DIRECTORY_ENTRIES = 40  # a larger directory contains images or classes, not marker files
MAX_DIRECTORIES_PER_LEVEL = MAX_DIRECTORY_ENTRIES**2


class MarkerFileIndex:
    """An index, by lower-case name, of the files and directories near the top of `directory`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._paths_by_name: dict[str, list[Path]] = defaultdict(list)
        parents = [directory]
        for _ in range(MAX_SEARCH_DEPTH):
            listings = [_list_entries(parent, is_top=parent == directory) for parent in parents]
            for path in chain.from_iterable(listings):
                self._paths_by_name[path.name.lower()].append(path)
            parents = [
                path
                for listing in listings
                if len(listing) <= MAX_DIRECTORY_ENTRIES
                for path in listing
                if path.is_dir()
            ][:MAX_DIRECTORIES_PER_LEVEL]

    def find_all(self, name: str) -> list[Path]:
        """Return every path with the lower-case `name`, shallowest first."""
        return self._paths_by_name.get(name, [])

    def find_first(self, *names: str) -> Path | None:
        """Return the shallowest path of the first of `names` that exists, or None."""
        return next((path for name in names for path in self.find_all(name)), None)


def read_matlab(file: Path, *variables: str) -> list[Any]:
    """Return the values of `variables` in a MATLAB file, without executing any of its content.

    Structs become dictionaries, and cell arrays become lists or arrays. Raises VmmrError if the
    file is corrupt or lacks a variable.
    """
    from scipy.io import loadmat

    try:
        content = loadmat(file, simplify_cells=True)
        return [content[name] for name in variables]
    except Exception as error:  # SciPy raises many different exception types for a corrupt file
        raise create_corrupt_file_error(file, error) from None


def create_corrupt_file_error(file: Path, cause: object) -> VmmrError:
    """Create the error for an annotation file that does not have its published format."""
    return VmmrError(
        f"{file} is corrupt or has been modified ({cause!r:.100}). "
        "Extract it again from the dataset's archive."
    )


def _list_entries(directory: Path, *, is_top: bool) -> list[Path]:
    """Return the visible entries of `directory`, or none for a large one below the top level."""
    with os.scandir(directory) as entries:
        limit = None if is_top else MAX_DIRECTORY_ENTRIES + 1
        names = [entry.name for entry in islice(entries, limit)]
    if len(names) > MAX_DIRECTORY_ENTRIES and not is_top:
        return []
    return [directory / name for name in sorted(names) if not is_hidden(name)]
