"""Parse the class names of datasets into canonical makes, models, years, types and views."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple

from vmmr.core.constants import COMPOSITE_LEVELS
from vmmr.core.taxonomy.catalogue import load_catalogue
from vmmr.core.taxonomy.index import MakeIndex, TaxonomyFile, TaxonomyIndex
from vmmr.core.taxonomy.normalisation import format_display_name, normalise_name, split_words

MAX_MAKE_LENGTH = 20  # characters
MAX_NAME_WORDS = 3  # of a make, a trim or a body style
YEAR_PATTERN = re.compile(r"(19\d\d|20[0-4]\d)([-–](19|20)?\d\d)?")  # 2012, or 2012-2015
GENERATION_PATTERN = re.compile(r"mk\d\d?", re.IGNORECASE)
UNKNOWN_YEAR = "1900"  # VMMRdb's placeholder
CHINESE_YEAR_PATTERN = re.compile(r"-?((?:19|20)\d\d)(?:年款|款|年)")
# The words of a company's full name that follow its make, and Chinese joint ventures' prefixes.
COMPANY_WORDS = {
    "motor", "motors", "company", "co", "corporation", "corp", "inc", "ltd",
    "limited", "ag", "gmbh", "spa", "sa", "auto", "automobile", "automobiles", "automobili",
    "automotive", "cars", "group", "汽车",
}  # fmt: skip
JOINT_VENTURE_PATTERN = re.compile(r"^(一汽|上汽|上海|广汽|广州|东风|长安|华晨|北京)-?(通用|悦达)?")


@dataclass(frozen=True)
class VehicleLabel:
    """The attributes of a vehicle, in canonical spelling. An empty string means unknown."""

    make: str = ""
    model: str = ""  # includes the make, as in `Ford Focus`
    year: str = ""  # a year, a range of years, or a generation such as `Mk2`
    type: str = ""
    view: str = ""
    colour: str = ""

    def get_label(self, level: str) -> str:
        """Return the label at `level` (any level except `class`), or "" if it is unknown."""
        if level not in COMPOSITE_LEVELS:
            return getattr(self, level)
        field_names, join_fields = COMPOSITE_LEVELS[level]
        return join_fields(*(getattr(self, name) for name in field_names))


class _ModelParts(NamedTuple):
    """The parts of a class name that follow the make."""

    model_words: list[str]
    year: str
    body_style: str


class Taxonomy:
    """A parser of class names, built from the catalogue, `parser.toml` and `extension_files`.

    Later files override earlier files.
    """

    def __init__(self, *extension_files: Path) -> None:
        self.index = TaxonomyIndex()
        for make_name, entries in load_catalogue().items():
            make = self.index.get_or_add_make(make_name)
            for entry in entries:
                make.add_model([entry.model.removeprefix(f"{make_name} ")])
        for file in (Path(__file__).with_suffix(".toml"), *extension_files):
            self.index.add_file(TaxonomyFile.read_toml(file))

    def parse_name(self, name: str) -> VehicleLabel:
        """Parse a class name such as `volkswagen_golf_2012`, `bus`, `rear` or `red`.

        Return an empty label if `name` is no type, view or colour, and starts with no known make.
        """
        key = normalise_name(name)
        vehicle_type = self.index.types.get(key, "")
        view = self.index.views.get(key, "")
        colour = self.index.colours.get(key, "")
        if vehicle_type or view or colour:
            return VehicleLabel(type=vehicle_type, view=view, colour=colour)
        name = CHINESE_YEAR_PATTERN.sub(r" \1 ", name)
        foreign_name = JOINT_VENTURE_PATTERN.sub("", name)
        if foreign_name != name and (foreign_label := self.parse_name(foreign_name)).make:
            return foreign_label
        # Hyphens are separators in `volkswagen-golf-2012` but not in `Ford F-150`, so try both.
        for words in (split_words(name), split_words(name.replace("-", " "))):
            leading_year = words.pop(0) if words and YEAR_PATTERN.fullmatch(words[0]) else ""
            for _, remaining_words in _iterate_prefixes(words):
                make_words = words[: len(words) - len(remaining_words)]
                if label := self._parse_with_known_make(make_words, remaining_words):
                    return replace(label, year=label.year or leading_year)
        return self._parse_unseparated_name(split_words(name))

    def is_known_model(self, name: str) -> bool:
        """Return whether `name` is a make followed by one of its models in the taxonomy."""
        label = self.parse_name(name)
        make = self.index.makes.get(normalise_name(label.make))
        model_words = label.model.removeprefix(label.make).split()
        return bool(make and model_words and make.find_listed_model(model_words))

    def _parse_unseparated_name(self, words: list[str]) -> VehicleLabel:
        """Parse a name such as `AudiA4` or `宝马X3`, whose first word only starts with a make."""
        first_word, *other_words = words or [""]
        for length in range(min(len(first_word) - 1, MAX_MAKE_LENGTH), 1, -1):
            make_name, model_name = first_word[:length], first_word[length:].lstrip("-")
            if model_name and self.is_make(make_name):
                name = " ".join([make_name, model_name, *other_words])
                # In Latin script, many other words start with a make: `Fordson`, `Minibus`.
                if not make_name.isascii() or self.is_known_model(name):
                    return self.parse_name(name)
        return VehicleLabel()

    def parse_fields(self, make: str, model: str) -> VehicleLabel:
        """Parse a make and a model from separate fields. An unknown make is kept."""
        make_key = normalise_name(make)
        if not make_key:
            return VehicleLabel()
        model_words = split_words(model)
        for prefix_key, remaining_words in _iterate_prefixes(model_words):
            if prefix_key == make_key and remaining_words:  # the model field repeats the make
                model_words = remaining_words
        label = self._parse_with_known_make(split_words(make), model_words)
        if label is None and (short_make := self.parse_name(make)).make and not short_make.model:
            label = self._parse_with_known_make([short_make.make], model_words)  # a company name
        if label is None:
            label = self._parse_model(MakeIndex(format_display_name(make)), model_words)
        if model_words and not label.model:  # in the model field, `2000` is not a year
            return VehicleLabel(label.make, " ".join([label.make, *model_words]))
        return label

    def parse_type(self, name: str) -> str:
        """Return the canonical vehicle type for `name`, or its lower-case words if unknown."""
        return self.index.types.get(normalise_name(name), " ".join(split_words(name)).lower())

    def parse_view(self, name: str) -> str:
        """Return the canonical viewpoint for `name`, or its lower-case words if unknown."""
        return self.index.views.get(normalise_name(name), " ".join(split_words(name)).lower())

    def parse_colour(self, name: str) -> str:
        """Return the canonical colour for `name`, or its lower-case words if unknown."""
        return self.index.colours.get(normalise_name(name), " ".join(split_words(name)).lower())

    def is_make(self, name: str) -> bool:
        """Return whether `name` is a known make or an alias of a make."""
        key = normalise_name(name)
        return key in self.index.makes or key in self.index.shared_aliases

    def strip_make(self, make: MakeIndex, words: list[str]) -> list[str]:
        """Remove a leading name of `make` from `words`, as is needed in `VW Volkswagen Golf`."""
        for key, remaining_words in _iterate_prefixes(words):
            is_same_make = self.index.makes.get(key) is make
            if remaining_words and is_same_make and not _is_model_alias(make, key):
                return remaining_words
        return words

    def _parse_with_known_make(
        self, make_words: list[str], remaining_words: list[str]
    ) -> VehicleLabel | None:
        """Parse a name that is split after its make. Return None if the make is unknown."""
        key = normalise_name("".join(make_words))
        for make in self.index.shared_aliases.get(key, []):
            if self._find_model(make, self._split_parts(make, remaining_words).model_words):
                return self._parse_model(make, remaining_words)
        if key not in self.index.makes:
            return None
        make = self.index.makes[key]
        remaining_words = self.strip_make(make, _strip_company_words(make, remaining_words))
        if _is_model_alias(make, key):
            model_words = self._split_parts(make, remaining_words).model_words
            if not make.find_listed_model(model_words):
                remaining_words = [*make_words, *remaining_words]
        return self._parse_model(make, remaining_words)

    def _parse_model(self, make: MakeIndex, words: list[str]) -> VehicleLabel:
        """Parse the `words` that follow `make`. An unknown model is kept."""
        model_words, year, body_style = self._split_parts(make, words)
        model = self._find_model(make, model_words)
        if not model:
            model = " ".join(map(_format_model_word, model_words))
        return VehicleLabel(make.name, f"{make.name} {model}" if model else "", year, body_style)

    def _find_model(self, make: MakeIndex, words: list[str]) -> str | None:
        """Return the known model that `words` name, ignoring any trailing trims, or None."""
        trim_start_indices = {len(words)}  # the indices from which all the words are trims
        for end in range(len(words), 0, -1):
            for key, remaining_words in _iterate_prefixes(words[end:]):
                next_index = len(words) - len(remaining_words)
                if key in self.index.trims and next_index in trim_start_indices:
                    trim_start_indices.add(end)
            if end in trim_start_indices and (model := make.find_listed_model(words[:end])):
                return model
        return make.find_model_by_pattern(words)

    def _split_parts(self, make: MakeIndex, words: list[str]) -> _ModelParts:
        """Extract the year and the body style from `words`, unless they are part of the model."""
        year = ""
        first_year_index = 1 if len(words) > 1 else 0  # in `2000 GTV`, 2000 is part of the model
        for index in reversed(range(first_year_index, len(words))):
            word = words[index]
            is_year = YEAR_PATTERN.fullmatch(word)
            is_generation = index > 0 and GENERATION_PATTERN.fullmatch(word)
            if (is_year or is_generation) and not make.find_listed_model(words[: index + 1]):
                year = "" if word == UNKNOWN_YEAR else word.capitalize()
                words = words[:index] + words[index + 1 :]
                break
        # Skip the first word: in `Mini Convertible`, the body style is the model.
        for index in range(1, len(words)):
            for key, _ in _iterate_prefixes(words[index:]):
                if key in self.index.body_styles and not make.find_listed_model(words[: index + 1]):
                    return _ModelParts(words[:index], year, self.index.body_styles[key])
        return _ModelParts(words, year, "")


@cache
def get_builtin_taxonomy() -> Taxonomy:
    """Return the taxonomy without project extensions. It is built once per process."""
    return Taxonomy()


def parse_name(name: str) -> VehicleLabel:
    """Apply `Taxonomy.parse_name` with the built-in taxonomy."""
    return get_builtin_taxonomy().parse_name(name)


def is_make(name: str) -> bool:
    """Apply `Taxonomy.is_make` with the built-in taxonomy."""
    return get_builtin_taxonomy().is_make(name)


def _strip_company_words(make: MakeIndex, words: list[str]) -> list[str]:
    """Remove the rest of a company's name, as in `Motor Company`, unless it is a model's name."""
    if make.find_listed_model(words):
        return words
    return list(dropwhile(lambda word: normalise_name(word) in COMPANY_WORDS, words))


def _is_model_alias(make: MakeIndex, key: str) -> bool:
    """Return whether an alias of `make` also names one of its models, as `Range Rover` does."""
    return key in make.models and key != normalise_name(make.name)


def _iterate_prefixes(words: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Yield the normalised key of each prefix of `words`, longest first, and the remaining words.

    Prefixes have at most `MAX_NAME_WORDS` words.
    """
    for length in range(min(MAX_NAME_WORDS, len(words)), 0, -1):
        yield normalise_name("".join(words[:length])), words[length:]


def _format_model_word(word: str) -> str:
    """Capitalise a lower-case word such as `golf`, but upper-case a code such as `tt` or `xc90`."""
    if not word.islower():
        return word
    is_code = len(word) <= 3 or re.search(r"\d", word)
    return word.upper() if is_code else word.capitalize()
