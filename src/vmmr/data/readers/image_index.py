"""Match the paths in annotation files with the images in a dataset's directory."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from itertools import takewhile
from operator import eq
from pathlib import Path

from vmmr.core.taxonomy.normalisation import casefold_path
from vmmr.data.discovery import find_images
from vmmr.data.images import UnreadableImageError, read_upright_size

ABSOLUTE_PATH_PATTERN = re.compile(r"/|[A-Za-z]+:/")  # also matches a drive letter or a URL


class ImageIndex:
    """The image paths in a directory, with case- and Unicode-insensitive lookup.

    A table that was written on Windows or macOS may rely on such matching.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.paths = set(find_images(directory))
        self._sizes: dict[str, tuple[int, int]] = {}

    def resolve_path(self, path: str) -> str | None:
        """Return the existing path that `path` refers to, or None if it is missing or ambiguous.

        An absolute path, possibly from another machine, matches the longest path that it ends with.
        """
        if path in self.paths:
            return path
        parts = path.split("/")
        start_count = len(parts) if ABSOLUTE_PATH_PATTERN.match(path) else 1
        for start in range(start_count):
            key = casefold_path("/".join(parts[start:]))
            if matches := self._paths_by_casefolded_path.get(key):
                return matches[0] if len(matches) == 1 else None
        return None

    def resolve_name(self, path: str, annotation_file: Path) -> str | None:
        """Return the image that an export names by a partial `path`, or None if that is ambiguous.

        Among the images with the same stem, it prefers the longest common path suffix, then a
        directory that the annotation file is named after, then the directory closest to that file.
        """
        listed_parts = casefold_path(path.replace("\\", "/")).split("/")
        own_path = casefold_path(annotation_file.relative_to(self.directory).as_posix())
        *own_directories, own_name = own_path.split("/")
        own_words = {*own_directories, *re.split(r"[_.-]", own_name)}

        def compute_score(candidate: str) -> tuple[int, ...]:
            parts = casefold_path(candidate).split("/")
            return (
                _count_common_prefix(parts[:-1][::-1], listed_parts[:-1][::-1]),
                len(own_words.intersection(parts[:-1])),
                _count_common_prefix(parts, own_directories),
                parts[-1] == listed_parts[-1],
            )

        candidates = self._paths_by_stem.get(_get_casefolded_stem(listed_parts[-1]), [])
        scores = list(map(compute_score, candidates))
        is_unique = bool(scores) and scores.count(max(scores)) == 1
        return candidates[scores.index(max(scores))] if is_unique else None

    def suggest_path(self, path: str) -> str | None:
        """Return an existing path with the same stem as `path`, for use in messages only.

        A file of the same name in another directory may show a different vehicle.
        """
        return min(self._paths_by_stem.get(_get_casefolded_stem(path), []), default=None)

    def get_size(self, path: str | None) -> tuple[int, int] | None:
        """Return the upright width and height of an image, or None if it is unreadable."""
        if path is None or path not in self.paths:
            return None
        if path not in self._sizes:
            with suppress(UnreadableImageError):  # the scan reports it
                self._sizes[path] = read_upright_size(self.directory / path)
        return self._sizes.get(path)

    @cached_property
    def _paths_by_casefolded_path(self) -> dict[str, list[str]]:
        return self._group_paths(casefold_path)

    @cached_property
    def _paths_by_stem(self) -> dict[str, list[str]]:
        return self._group_paths(_get_casefolded_stem)

    def _group_paths(self, get_key: Callable[[str], str]) -> dict[str, list[str]]:
        paths = defaultdict(list)
        for path in self.paths:
            paths[get_key(path)].append(path)
        return paths


def _count_common_prefix(first: list[str], second: list[str]) -> int:
    return sum(takewhile(bool, map(eq, first, second, strict=False)))


def _get_casefolded_stem(path: str) -> str:
    return casefold_path(posixpath.splitext(posixpath.basename(path))[0])
