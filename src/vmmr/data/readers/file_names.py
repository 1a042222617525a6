"""Read datasets whose labels are in the file names, as in `Audi_A3_2015_001.jpg`."""

import re
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from vmmr.core.taxonomy.parser import YEAR_PATTERN, Taxonomy, VehicleLabel
from vmmr.data.readers.base import ReadOptions
from vmmr.data.readers.image_index import ImageIndex
from vmmr.data.readers.label_rows import LabelRow, find_path_split

MAX_NAME_WORDS = 7
MIN_LABELLED_FRACTION = 0.8
# A Roboflow suffix, or the counter that a file manager adds.
SUFFIX_PATTERN = re.compile(r"(_[a-zA-Z]+)?\.rf\.\w+$| \(\d+\)$")


def has_labelled_names(paths: Iterable[str], taxonomy: Taxonomy) -> bool:
    """Return whether most of the file names in `paths` start with a known make or type."""
    names = [parse_file_name(path, taxonomy) for path in paths]
    return sum(map(bool, names)) > MIN_LABELLED_FRACTION * len(names)


def read_rows(options: ReadOptions, image_index: ImageIndex) -> Iterator[LabelRow]:
    """Yield a row for each image whose name has a label."""
    for path in sorted(image_index.paths):
        if name := parse_file_name(path, options.taxonomy):
            yield LabelRow(path, {"class": name, "split": find_path_split(path)})


def parse_file_name(path: str, taxonomy: Taxonomy) -> str:
    """Return the class name at the start of a file's name, or "" if it has none.

    The name ends after the year. Without one, it ends after the longest known model, or else after
    the make or type, so that it never includes a counter or an identifier.
    """
    stem = SUFFIX_PATTERN.sub("", PurePosixPath(path).stem)
    words = re.split(r"[\s_.]+" if re.search(r"[\s_]", stem) else r"[-.]", stem)[:MAX_NAME_WORDS]
    prefixes = [" ".join(words[:length]) for length in range(1, len(words) + 1)]
    for prefix, word in zip(prefixes[1:], words[1:], strict=True):
        vehicle = taxonomy.parse_name(prefix)
        if YEAR_PATTERN.fullmatch(word) and vehicle.make and vehicle.year:
            return prefix
    known_models = [prefix for prefix in prefixes if taxonomy.is_known_model(prefix)]
    if known_models:  # the shortest spelling of the most specific model
        model = taxonomy.parse_name(known_models[-1]).model
        return next(name for name in known_models if taxonomy.parse_name(name).model == model)
    return next((name for name in prefixes if taxonomy.parse_name(name) != VehicleLabel()), "")
