"""The supported dataset formats, and the location of a dataset with its reading options."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from vmmr.core.config.params import DatasetConfig
from vmmr.core.constants import SUBSETS, BoxFormat, FormatName
from vmmr.core.errors import VmmrError, suggest_alternative
from vmmr.core.project import find_dataset_directory
from vmmr.core.taxonomy.parser import Taxonomy
from vmmr.data.readers import (
    boxcars,
    class_folders,
    compcars,
    file_names,
    label_table,
    prevention,
    stanford,
)
from vmmr.data.readers.base import BoxPolicy, ReadOptions, ReadResult
from vmmr.data.readers.detection import ANNOTATION_SUFFIXES, detect_format, find_other_table
from vmmr.data.readers.exports import coco, label_studio, mot, split_tables, xml_formats, yolo
from vmmr.data.readers.image_index import ImageIndex
from vmmr.data.readers.label_rows import LabelRow, RowReader, read_annotations


@dataclass(frozen=True)
class DatasetFormat:
    """The reader and the properties of one dataset format."""

    title: str  # used in messages, and as `layout` in JSON output
    reader: Callable[[ReadOptions], ReadResult]
    box_policy: BoxPolicy = BoxPolicy.REQUIRED
    is_external: bool = False  # whether it is added as an external test set by default
    row_reader: RowReader | None = None  # for a format that can be rewritten as a label table

    @classmethod
    def from_row_reader(cls, title: str, row_reader: RowReader) -> DatasetFormat:
        """Describe a format whose annotations are exactly the rows of `row_reader`."""
        return cls(title, partial(read_annotations, row_reader), row_reader=row_reader)


def _read_frontal_103(options: ReadOptions) -> ReadResult:
    """Read a label table or class directories, and label every image as a front view."""
    reader = label_table.read_label_table if options.table else class_folders.read_class_folders
    result = reader(options)
    annotations = [
        replace(annotation, vehicle=replace(annotation.vehicle, view="front"))
        for annotation in result.annotations
    ]
    return replace(result, annotations=annotations)


DATASET_FORMATS = {
    "folders": DatasetFormat("class folders", class_folders.read_class_folders),
    "table": DatasetFormat.from_row_reader("a label table", label_table.read_table_rows),
    "compcars": DatasetFormat("CompCars web", compcars.read_web, BoxPolicy.OPTIONAL),
    "compcars-surveillance": DatasetFormat("CompCars surveillance", compcars.read_surveillance),
    "vmmrdb": DatasetFormat("VMMRdb", class_folders.read_vmmrdb),
    "frontal-103": DatasetFormat("Frontal-103", _read_frontal_103),
    "stanford": DatasetFormat("Stanford Cars", stanford.read_stanford, BoxPolicy.VALIDATED),
    "boxcars": DatasetFormat("BoxCars116k", boxcars.read_boxcars),
    "prevention": DatasetFormat("PREVENTION", prevention.read_prevention, is_external=True),
    "yolo": DatasetFormat.from_row_reader("YOLO", yolo.read_rows),
    "coco": DatasetFormat.from_row_reader("COCO", coco.read_rows),
    "voc": DatasetFormat.from_row_reader("Pascal VOC", xml_formats.read_voc_rows),
    "cvat": DatasetFormat.from_row_reader("CVAT", xml_formats.read_cvat_rows),
    "mot": DatasetFormat.from_row_reader("MOT", mot.read_rows),
    "label-studio": DatasetFormat.from_row_reader("Label Studio", label_studio.read_rows),
    "roboflow": DatasetFormat.from_row_reader(
        "a table per split, as from Roboflow", split_tables.read_rows
    ),
    "filenames": DatasetFormat.from_row_reader("labels in file names", file_names.read_rows),
}


@dataclass(frozen=True)
class DatasetLocation:
    """A dataset on disk, with the options for reading it."""

    directory: Path
    table: Path | None  # the label table or annotation file, if there is one
    format: FormatName
    subset: str
    boxes: bool  # whether to use the dataset's bounding boxes
    box_format: BoxFormat | None = None  # for ambiguous box columns

    @classmethod
    def from_path(
        cls,
        path: Path,
        format: FormatName | None = None,
        subset: str | None = None,
        boxes: bool = True,
        box_format: BoxFormat | None = None,
    ) -> DatasetLocation:
        """Locate the dataset at `path`, which is its directory, table or annotation file.

        By default, `format` is detected and `subset` is the format's first. Raises VmmrError if
        `path` is not a dataset, or the format has no such subset.
        """
        if path.is_dir():
            directory = path
            table = label_table.find_label_table(path)
        elif path.is_file() and path.suffix.lower() in ANNOTATION_SUFFIXES:
            directory = find_dataset_directory(path)
            table = path
        else:
            raise VmmrError(
                f"{path} is not a directory or an annotation file. Pass an extracted dataset, a "
                "directory with one subdirectory per class, or a CSV or Excel table."
            )
        if format is None:
            format, table = detect_format(directory, table)
        elif format == "table":
            table = table or find_other_table(directory)
        subsets = SUBSETS[format]
        if subset is not None and subset not in subsets:
            raise VmmrError(
                f"{path} is read as {DATASET_FORMATS[format].title}, which has no subset "
                f"'{subset}'. {suggest_alternative(subset, subsets)}"
            )
        return cls(directory, table, format, subset or subsets[0], boxes, box_format)

    @classmethod
    def from_config(cls, path: Path, config: DatasetConfig | None) -> DatasetLocation:
        """Locate the dataset at `path` with the options in `config`, or the defaults if None."""
        config = config or DatasetConfig()
        location = cls.from_path(
            path, config.format, config.subset, config.boxes, config.box_format
        )
        is_table = location.row_reader is label_table.read_table_rows
        if (
            not config.box_format
            and is_table
            and location.table
            and label_table.has_xy_columns(location.table)
        ):
            return replace(location, box_format="corner")  # the default of `box_format`
        return location

    @property
    def dataset_format(self) -> DatasetFormat:
        """The reader and the properties of `format`."""
        return DATASET_FORMATS[self.format]

    def read_annotations(self, taxonomy: Taxonomy) -> ReadResult:
        """Read the dataset's annotations, parsing class names with `taxonomy`."""
        result = self.dataset_format.reader(self._build_options(taxonomy))
        if self.boxes:
            return result
        annotations = [replace(annotation, box=None) for annotation in result.annotations]
        return replace(result, annotations=annotations)

    @property
    def row_reader(self) -> RowReader | None:
        """The reader of the dataset's label rows, or None if its format has none."""
        has_table = self.table and self.format in ("prevention", "frontal-103")
        return label_table.read_table_rows if has_table else self.dataset_format.row_reader

    def read_rows(self, taxonomy: Taxonomy) -> list[LabelRow]:
        """Read the rows of a format with a `row_reader`, without parsing their labels."""
        assert self.row_reader
        return list(self.row_reader(self._build_options(taxonomy), ImageIndex(self.directory)))

    def find_box_format(self, taxonomy: Taxonomy) -> BoxFormat | None:
        """Return `box_format`, or else the inferred one if it differs from a project's default."""
        if self.box_format or not self.row_reader or not self.boxes:
            return self.box_format
        boxes = [row.box for row in self.read_rows(taxonomy)]
        if not any(boxes):
            return None
        formats: tuple[BoxFormat, ...] = ("corner", "centre", "edges")
        box_format = next(
            name
            for name in formats
            if boxes == [row.box for row in replace(self, box_format=name).read_rows(taxonomy)]
        )
        return None if box_format == "corner" else box_format

    def _build_options(self, taxonomy: Taxonomy) -> ReadOptions:
        return ReadOptions(
            self.directory, taxonomy, self.subset, self.table, self.boxes, self.box_format
        )
