"""The hierarchy of vehicle types: a sedan is a car, and a pickup is a truck."""

from collections.abc import Container

CAR_BODY_STYLES = ("sedan", "hatchback", "wagon", "coupe", "convertible", "suv", "minivan")
SUBTYPES = {"car": ("car", *CAR_BODY_STYLES), "truck": ("truck", "pickup")}
BORDERLINE_TYPES = ("van", "pickup")  # some datasets label these `car`, and others `truck`
BIG_VEHICLE = "big-vehicle"  # the type that `big_vehicles: true` merges `BIG_TYPES` into
BIG_TYPES = ("bus", "truck")


def find_covering_classes(vehicle_type: str, classes: Container[str]) -> list[str]:
    """Return those of `classes` that a dataset may assign to `vehicle_type`, most likely first."""
    if vehicle_type in classes:
        return [vehicle_type]
    candidates = [parent for parent, subtypes in SUBTYPES.items() if vehicle_type in subtypes]
    if any(name in BIG_TYPES for name in (vehicle_type, *candidates)):
        candidates.append(BIG_VEHICLE)
    if vehicle_type in BORDERLINE_TYPES:
        candidates += ["car", "truck", BIG_VEHICLE]
    return [name for name in dict.fromkeys(candidates) if name in classes]
