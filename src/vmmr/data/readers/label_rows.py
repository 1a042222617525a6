"""The rows that every table and annotation format is read into, and their conversion."""

import posixpath
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache, partial

from vmmr.core.errors import VmmrError
from vmmr.core.taxonomy.normalisation import normalise_name
from vmmr.core.taxonomy.parser import VehicleLabel
from vmmr.data.boxes import Box
from vmmr.data.readers.base import SPLIT_NAMES, Annotation, ReadOptions, ReadResult
from vmmr.data.readers.image_index import ImageIndex
from vmmr.data.readers.label_cells import LABEL_COLUMNS, parse_label_cells
from vmmr.data.vehicle_ids import find_plate, parse_file_name_group, parse_identifier


@dataclass(frozen=True, slots=True)
class LabelRow:
    """One labelled image or box, as its file spells it."""

    path: str  # relative to the dataset; as it is listed if there is no such image
    cells: dict[str, str]  # by the canonical names of `CELL_COLUMNS`
    box: Box | None = None
    file: str = ""  # the annotation file, for error messages
    line_number: int = 0  # 0 if that file has no lines

    @property
    def location(self) -> str:
        """The file, and the line if it is known."""
        return f"{self.file}, line {self.line_number}" if self.line_number else self.file


type RowReader = Callable[[ReadOptions, ImageIndex], Iterable[LabelRow]]


def read_annotations(read_rows: RowReader, options: ReadOptions) -> ReadResult:
    """Convert the result of `read_rows` to annotations, sorted by path and box.

    A row without an image and an image without a row each get an `error_message`. Raises VmmrError
    if a row is invalid, or two rows for the same image and box conflict.
    """
    image_index = ImageIndex(options.directory)
    source_name = options.table.name if options.table else "the annotations"
    parse_label = cache(partial(parse_label_cells, options.taxonomy))
    # The line number and the annotation of the first row for each path and box.
    first_rows: dict[tuple[str, Box | None], tuple[int, Annotation]] = {}
    for row in read_rows(options, image_index):
        cells = (row.cells.get(column, "") for column in (*LABEL_COLUMNS, "year"))
        annotation = _build_annotation(row, *parse_label(*cells), image_index, source_name)
        first_line_number, first_annotation = first_rows.setdefault(
            (annotation.path, annotation.box), (row.line_number, annotation)
        )
        if first_annotation is not annotation and not _is_equivalent(first_annotation, annotation):
            lines = (
                f" on line {first_line_number} and line {row.line_number}"
                if row.line_number
                else ""
            )
            raise VmmrError(
                f"{row.file} lists {annotation.path} twice{lines}, with a different label, group "
                "or split. Remove one of the rows."
            )
    annotations = [annotation for _, annotation in first_rows.values()]
    unlisted_paths = image_index.paths - {annotation.path for annotation in annotations}
    annotations += [
        Annotation(path, error_message=f"not in {source_name}", is_unlisted=True)
        for path in unlisted_paths
    ]
    annotations.sort(key=lambda annotation: (annotation.path, annotation.box or ()))
    return ReadResult(annotations)


def find_path_split(path: str) -> str:
    """Return the split that a directory of `path` names, as `train` or `val2017` does, or ""."""
    names = (name.lower().rstrip("0123456789") for name in posixpath.dirname(path).split("/"))
    return next((SPLIT_NAMES[name] for name in names if name in SPLIT_NAMES), "")


def _build_annotation(
    row: LabelRow, name: str, vehicle: VehicleLabel, image_index: ImageIndex, source_name: str
) -> Annotation:
    if row.path not in image_index.paths:
        error_message = f"in {source_name}, but there is no such image"
        if suggestion := image_index.suggest_path(row.path):
            error_message += f". Did you mean {suggestion}?"
        return Annotation(row.path, error_message=error_message)
    split_name = row.cells.get("split", "")
    split = SPLIT_NAMES.get(normalise_name(split_name), "")
    if split_name and not split:
        raise VmmrError(
            f"{row.location}: unknown split '{split_name}'. Use train, validation or test."
        )
    group, track, sequence, plate = (
        parse_identifier(row.cells.get(column, ""))
        for column in ("group", "track", "sequence", "plate")
    )
    identifier = group or (f"{sequence}/{track}" if sequence and track else track) or plate
    name_group = parse_file_name_group(row.path, name)
    return Annotation(
        row.path,
        name,
        vehicle,
        group=identifier or name_group,
        split=split,
        box=row.box,
        error_message="" if name else f"no label in {source_name}",
        group_reason="file name" if name_group and not identifier else "identifier",
        plate=normalise_name(plate) or find_plate(group),
    )


def _is_equivalent(first: Annotation, second: Annotation) -> bool:
    """Return whether the annotations differ at most in the spelling of their names."""

    def normalise_annotation(annotation: Annotation) -> Annotation:
        vehicle = replace(annotation.vehicle, model=normalise_name(annotation.vehicle.model))
        return replace(annotation, name=normalise_name(annotation.name), vehicle=vehicle)

    return normalise_annotation(first) == normalise_annotation(second)
