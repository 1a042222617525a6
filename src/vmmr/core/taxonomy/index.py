"""The schema of taxonomy files, and lookup tables from normalised names to canonical names."""

import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from vmmr.core.config.schema import StrictModel, to_list
from vmmr.core.taxonomy.normalisation import normalise_model_name, normalise_name

WILDCARD_PATTERN = re.compile(r"([?*])")
WILDCARD_TO_GLOB = {"?": "[0-9]", "*": "*"}  # in a model alias: one digit, and any text


def _validate_name(name: str) -> str:
    if not normalise_name(name):
        raise ValueError(f"the name '{name}' contains no letter or digit. Correct or remove it.")
    return name.strip()


Name = Annotated[str, AfterValidator(_validate_name)]
NameList = Annotated[list[Name], BeforeValidator(to_list)]


class MakeEntry(StrictModel):
    """A `[makes.NAME]` table of a taxonomy file."""

    aliases: NameList = Field(default=[])
    shared_aliases: NameList = Field(default=[])  # apply only before one of this make's models
    # For each model: its canonical name, then its aliases.
    models: list[Annotated[NameList, Field(min_length=1)]] = Field(default=[])


class TaxonomyFile(StrictModel):
    """The content of `parser.toml`, or of a project's `taxonomy/names.toml`."""

    plain_makes: NameList = Field(default=[])  # makes without aliases or models
    makes: dict[Name, MakeEntry] = Field(default={})
    trims: NameList = Field(default=[])
    # These four tables map a canonical name to its aliases.
    body_styles: dict[Name, NameList] = Field(default={})
    other_types: dict[Name, NameList] = Field(default={})
    views: dict[Name, NameList] = Field(default={})
    colours: dict[Name, NameList] = Field(default={})


@dataclass
class MakeIndex:
    """The models of one make. Model names here do not include the make."""

    name: str
    models: dict[str, str] = field(default_factory=dict)  # canonical names by normalised name
    patterns: dict[str, str] = field(default_factory=dict)  # canonical names by glob pattern

    def add_model(self, names: list[str]) -> None:
        """Add a model. `names` has its canonical name, then aliases, which may have wildcards."""
        model, *aliases = names
        self.models[normalise_model_name(model)] = model
        for alias in aliases:
            if WILDCARD_PATTERN.search(alias):
                parts = WILDCARD_PATTERN.split(alias)
                glob_parts = (WILDCARD_TO_GLOB.get(part) or normalise_name(part) for part in parts)
                self.patterns["".join(glob_parts)] = model
            else:
                self.models[normalise_model_name(alias)] = model

    def find_listed_model(self, words: list[str]) -> str | None:
        """Return the model that has `words` as its name or as a literal alias, or None."""
        model = self.models.get(normalise_model_name("".join(words)))
        # Resolve twice, because a later file may have redefined `model` as an alias.
        return model and self.models[normalise_model_name(model)]

    def find_model_by_pattern(self, words: list[str]) -> str | None:
        """Return the model with a wildcard alias that matches `words`, or None."""
        key = normalise_name("".join(words))
        # The user's patterns are added last and take precedence.
        for pattern, model in reversed(self.patterns.items()):
            if fnmatchcase(key, pattern):
                return self.find_listed_model([model])
        return None


@dataclass
class TaxonomyIndex:
    """The merged content of the taxonomy files. Every key is a result of `normalise_name`."""

    makes: dict[str, MakeIndex] = field(default_factory=dict)
    shared_aliases: dict[str, list[MakeIndex]] = field(default_factory=dict)
    trims: set[str] = field(default_factory=set)
    body_styles: dict[str, str] = field(default_factory=dict)
    types: dict[str, str] = field(default_factory=dict)  # includes the body styles
    views: dict[str, str] = field(default_factory=dict)
    colours: dict[str, str] = field(default_factory=dict)

    def get_or_add_make(self, name: str) -> MakeIndex:
        """Return the make with the name or alias `name`, adding it if it is new."""
        return self.makes.setdefault(normalise_name(name), MakeIndex(name))

    def add_file(self, taxonomy_file: TaxonomyFile) -> None:
        """Merge `taxonomy_file` into the index. Its entries override earlier entries."""
        for name in taxonomy_file.plain_makes:
            self.get_or_add_make(name)
        for name, entry in taxonomy_file.makes.items():
            make = self.get_or_add_make(name)
            self.makes |= dict.fromkeys(map(normalise_name, entry.aliases), make)
            for alias in entry.shared_aliases:
                self.shared_aliases.setdefault(normalise_name(alias), []).append(make)
            for model_names in entry.models:
                make.add_model(model_names)
        body_styles = _index_aliases(taxonomy_file.body_styles)
        self.trims |= set(map(normalise_name, taxonomy_file.trims))
        self.body_styles |= body_styles
        self.types |= body_styles | _index_aliases(taxonomy_file.other_types)
        self.views |= _index_aliases(taxonomy_file.views)
        self.colours |= _index_aliases(taxonomy_file.colours)


def _index_aliases(aliases_by_name: dict[str, list[str]]) -> dict[str, str]:
    """Map the normalised form of each name and alias to the canonical name."""
    return {
        normalise_name(alias): name
        for name, aliases in aliases_by_name.items()
        for alias in (name, *aliases)
    }
