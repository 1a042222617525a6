"""Find the image files in a directory tree."""

import os
from collections.abc import Iterator
from pathlib import Path

from vmmr.core.errors import VmmrError

IMAGE_SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jpe",
    ".jfif",
    ".png",
    ".webp",
    ".bmp",
    ".tif",
    ".tiff",
    ".gif",
    ".ppm",
    ".pgm",
    ".heic",
    ".heif",
    ".hif",
    ".avif",
)
MAX_DIRECTORY_DEPTH = 32
SYSTEM_DIRECTORY_NAMES = {
    "@eadir", "@recycle", "@recently-snapshot", "@__thumb", "@transcode", "#recycle", "#snapshot",
    "$recycle.bin", "recycler", "system volume information", "lost+found",
}  # fmt: skip


def list_images(path: Path) -> list[Path]:
    """Return the images below the directory `path`, or `[path]` if it is a file with any suffix.

    Raises `VmmrError` if `path` does not exist or contains no images.
    """
    if not path.exists():
        raise VmmrError(f"{path} does not exist. Pass an image file or a directory of images.")
    if not path.is_dir():
        return [path]
    images = [path / relative_path for relative_path in find_images(path)]
    if not images:
        raise VmmrError(f"{path} contains no images. Pass an image file or a directory of images.")
    return images


def is_hidden(name: str) -> bool:
    """Return whether `name` is a dotfile, or a directory of an archive, a NAS or the system."""
    return name.startswith((".", "__MACOSX")) or name.lower() in SYSTEM_DIRECTORY_NAMES


def find_images(
    directory: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES, ancestors: tuple[Path, ...] = ()
) -> Iterator[str]:
    """Yield the relative POSIX path of each file below `directory` that has one of `suffixes`.

    The traversal is depth-first and sorted by name. It follows symbolic links and skips hidden
    entries. `ancestors` is for the recursion: it holds the resolved directories being traversed.
    """
    resolved_directory = directory.resolve()
    if resolved_directory in ancestors:  # a cycle of symbolic links
        return
    if len(ancestors) > MAX_DIRECTORY_DEPTH:
        raise VmmrError(
            f"{directory} is nested more than {MAX_DIRECTORY_DEPTH} directories deep. "
            "Move its images to a higher directory."
        )
    with os.scandir(directory) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if is_hidden(entry.name):
            continue
        if entry.is_dir():
            nested_paths = find_images(Path(entry.path), suffixes, (*ancestors, resolved_directory))
            yield from (f"{entry.name}/{path}" for path in nested_paths)
        elif entry.name.lower().endswith(suffixes):
            yield entry.name
