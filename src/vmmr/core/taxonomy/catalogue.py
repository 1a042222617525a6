"""The built-in catalogue of vehicle makes and models, which is stored in `catalogue.txt`."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path


@dataclass(frozen=True)
class CatalogueEntry:
    """One vehicle model in the catalogue."""

    make: str
    model: str  # includes the make, as in `Ford Focus`
    types: tuple[str, ...]  # the vehicle types in which the model is common
    is_rare: bool


@cache
def load_catalogue() -> dict[str, list[CatalogueEntry]]:
    """Return the catalogue's entries by make. The header of `catalogue.txt` defines its format."""
    types_by_model: dict[tuple[str, str, bool], list[str]] = defaultdict(list)
    for line in Path(__file__).with_suffix(".txt").read_text(encoding="utf-8").splitlines():
        if line.startswith("["):
            make = line.strip("[]")
        elif line and not line.startswith("#"):
            heading, models = line.split(": ")
            is_rare = heading.startswith("rare ")
            vehicle_type = heading.split()[-1]
            for model in models.split(", "):
                types_by_model[make, model, is_rare].append(vehicle_type)

    entries_by_make = defaultdict(list)
    for (make, model, is_rare), vehicle_types in types_by_model.items():
        entry = CatalogueEntry(make, f"{make} {model}", tuple(vehicle_types), is_rare)
        entries_by_make[make].append(entry)
    return dict(entries_by_make)
