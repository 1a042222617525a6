"""The columns that describe a vehicle, in a table or as the attributes of an annotation."""

import re
from collections.abc import Mapping
from dataclasses import replace

from vmmr.core.taxonomy.parser import Taxonomy, VehicleLabel
from vmmr.data.tables.numbers import strip_decimal_zeros
from vmmr.data.tables.table_format import normalise_column_name

LABEL_COLUMNS = ("make", "model", "class", "type", "view", "colour")  # a table needs at least one
# Maps each accepted header to its canonical column name.
LABEL_COLUMN_ALIASES = {
    **{name: name for name in (*LABEL_COLUMNS, "year")},
    "label": "class",
    "brand": "make",
    "color": "colour",
    "generation": "year",
}
# These yield to the headers above.
WEAK_LABEL_ALIASES = {
    **dict.fromkeys(("manufacturer", "maker", "carmake", "vehiclemake", "makename"), "make"),
    **dict.fromkeys(("carmodel", "vehiclemodel", "modelname"), "model"),
    **dict.fromkeys(("choice", "category", "classname", "labelname", "labels"), "category"),
    **dict.fromkeys(("vehicletype", "bodytype", "bodystyle"), "type"),
    **dict.fromkeys(("vehiclecolor", "vehiclecolour"), "colour"),
    **dict.fromkeys(("groupid", "vehicleid", "carid", "vin", "listingid", "advertid"), "group"),
    **dict.fromkeys(("track", "trackid", "trackerid", "tracklet", "objectid"), "track"),
    **dict.fromkeys(("video", "videoid", "videoname", "sequence", "clip"), "sequence"),
    **dict.fromkeys(
        (
            "plate", "platenumber", "platetext", "numberplate", "licenceplate", "licenseplate",
            "registration", "vrm",
        ),
        "plate",
    ),
}  # fmt: skip
CELL_COLUMNS = {**LABEL_COLUMN_ALIASES, **WEAK_LABEL_ALIASES, "group": "group", "split": "split"}
UNKNOWN_PATTERN = re.compile(r"unknown|none|undefined|__undefined__", re.IGNORECASE)
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
DATE_PATTERN = re.compile(rf"(\d\d?)-({'|'.join(MONTHS)})", re.IGNORECASE)


def convert_attributes(attributes: Mapping[str, object]) -> dict[str, str]:
    """Return the cells for those of an annotation's `attributes` that are named like a column."""
    cells = {
        CELL_COLUMNS[key]: str(value).strip()
        for name, value in attributes.items()
        if (key := normalise_column_name(name)) in CELL_COLUMNS and value not in (None, "")
    }
    return resolve_category(cells)


def resolve_category(cells: dict[str, str]) -> dict[str, str]:
    """Use `category` as the class, unless another column names the vehicle. Then ignore it."""
    category = cells.pop("category", None)
    if category is not None and cells.keys().isdisjoint(("make", "model", "class")):
        cells["class"] = category
    return cells


def parse_label_cells(taxonomy: Taxonomy, *cells: str) -> tuple[str, VehicleLabel]:
    """Return the class name of a row as the table spells it, and its parsed label.

    `cells` are the values of `LABEL_COLUMNS` and `year`. Any may be empty.
    """
    make, model, class_name, vehicle_type, view, colour, year = cells
    make, model, vehicle_type, view, colour, year = (
        "" if UNKNOWN_PATTERN.fullmatch(cell) else cell
        for cell in (make, model, vehicle_type, view, colour, year)
    )
    model = _restore_model_name(taxonomy, make, model)
    vehicle = taxonomy.parse_fields(make, model) if make else taxonomy.parse_name(model)
    class_vehicle = taxonomy.parse_name(class_name)
    if not vehicle.make:
        vehicle = class_vehicle if class_name else vehicle
    elif not class_vehicle.make:  # an object of the class `car`, with the make as an attribute
        vehicle = replace(vehicle, type=vehicle.type or class_vehicle.type)
    year = re.sub(r"^([12])[., ](\d{3})$", r"\1\2", year)  # a thousands separator
    vehicle = replace(
        vehicle,
        year=re.sub(r"^0([.,]0+)?$", "", strip_decimal_zeros(year)) or vehicle.year,
        type=taxonomy.parse_type(vehicle_type) or vehicle.type,
        view=taxonomy.parse_view(view) or vehicle.view,
        colour=taxonomy.parse_colour(colour) or vehicle.colour,
    )
    return class_name or f"{make} {model}".strip() or vehicle_type or view or colour, vehicle


def _restore_model_name(taxonomy: Taxonomy, make: str, model: str) -> str:
    """Undo a spreadsheet's conversion of `208` to `208.0`, and of `9-3` to `09-Mar` or `03-Sep`."""
    if date := DATE_PATTERN.fullmatch(model):
        day, month = int(date[1]), MONTHS.index(date[2].lower()) + 1
        candidates = (f"{day}-{month}", f"{month}-{day}")
        known_names = (name for name in candidates if taxonomy.is_known_model(f"{make} {name}"))
        return next(known_names, model)
    return strip_decimal_zeros(model)
