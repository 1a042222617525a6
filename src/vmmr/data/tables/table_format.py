"""A tolerant reader for CSV and Excel tables that were typed or exported from a spreadsheet."""

import csv
import io
import re
import unicodedata
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from vmmr.core.errors import VmmrError
from vmmr.core.utils.files import read_user_text
from vmmr.data.tables.workbook import WORKBOOK_SUFFIXES, read_sheets_as_csv

DELIMITERS = ",;\t|"
HEADER_SEARCH_ROWS = 20
MAX_FILE_MEGABYTES = 500
WEAK_PATH_HEADINGS = ("imagename", "imagefile", "img", "imgpath", "imgname", "fname")
PATH_COLUMNS = dict.fromkeys(
    ("path", "file", "filename", "filepath", "image", "imagepath", *WEAK_PATH_HEADINGS), "path"
)
TABLE_SUFFIXES = (".csv", ".tsv", *WORKBOOK_SUFFIXES)
MAX_LISTED_HEADINGS = 12
# `NA` is not a missing value, because it is a Mazda model.
MISSING_VALUE_PATTERN = re.compile(r"[-–—?`]*|#?n/a|nan|null", re.IGNORECASE)


@dataclass(frozen=True)
class TableFormat:
    """The columns to read from a CSV table. The delimiter and the header row are detected.

    Attributes:
        columns: The column name for each heading, keyed by `normalise_column_name(heading)`.
            Columns with any other heading are ignored.
        required_columns: Groups of alternatives. The header needs at least one column of each.
        weak_headings: Normalised headings that yield to any other heading for the same column.
    """

    columns: Mapping[str, str]
    required_columns: Sequence[Sequence[str]]
    weak_headings: Container[str] = WEAK_PATH_HEADINGS

    def read_rows(self, file: Path) -> Iterator[tuple[int, dict[str, str]]]:
        """Yield the one-based line number and the values, by column, of each row of `file`.

        Blank rows and repeated headers are skipped, and a missing value is "". Raises `VmmrError`
        if `file` has no matching header or is not valid CSV.
        """
        try:
            yield from self._parse_rows(self._read_text(file), file)
        except csv.Error as error:
            raise VmmrError(
                f"{file} is not valid CSV ({error}). Check it for an unclosed quote."
            ) from None

    def has_header(self, file: Path) -> bool:
        """Return whether `file` is a readable table with the required columns."""
        try:
            self._find_header(self._read_text(file), file)
        except VmmrError, csv.Error:
            return False
        return True

    def _read_text(self, file: Path) -> str:
        """Return a CSV file's text, or that of a workbook's only sheet with a matching header."""
        if file.suffix.lower() not in WORKBOOK_SUFFIXES:
            return read_user_text(file, MAX_FILE_MEGABYTES)
        sheets = read_sheets_as_csv(file, MAX_FILE_MEGABYTES)
        matching_sheets = []
        for text in sheets:
            with suppress(VmmrError):
                self._find_header(text, file)
                matching_sheets.append(text)
        if len(matching_sheets) > 1:
            raise VmmrError(
                f"{file} has {len(matching_sheets)} sheets of images. Merge them into one."
            )
        return [*matching_sheets, *sheets, ""][0]

    def _parse_rows(self, text: str, file: Path) -> Iterator[tuple[int, dict[str, str]]]:
        delimiter, header_index, columns = self._find_header(text, file)
        blank_row = dict.fromkeys(filter(None, columns), "")
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        for cells in islice(reader, header_index + 1, None):
            # `line_num` is the last line of a row whose quoted cells span several lines.
            line_number = reader.line_num - "".join(cells).removesuffix("\n").count("\n")
            if extra_cell := next((cell for cell in cells[len(columns) :] if cell.strip()), None):
                raise VmmrError(
                    f"{file}, line {line_number} has more cells than the header: '{extra_cell}' "
                    f"has no column. Put quotes around a value that contains '{delimiter}'."
                )
            raw_row = {column: cell for column, cell in zip(columns, cells, strict=False) if column}
            if any("\n" in cell and delimiter in cell for cell in raw_row.values()):
                raise VmmrError(f"{file}, line {line_number} opens a quote. Close it on that line.")
            row = {column: _normalise_cell(column, cell) for column, cell in raw_row.items()}
            is_header = all(self._get_column(cell) == column for column, cell in raw_row.items())
            if any(row.values()) and not is_header:
                yield line_number, blank_row | row

    def _find_header(self, text: str, file: Path) -> tuple[str, int, list[str]]:
        """Return the delimiter, the header's row index, and its columns ("" for ignored ones)."""
        found_headings: list[str] = []  # of the row that most resembles a header
        for delimiter in DELIMITERS:
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            for row_index, cells in enumerate(islice(reader, HEADER_SEARCH_ROWS)):
                columns = [self._get_column(cell) for cell in cells]
                if len(cells) > len(found_headings):
                    found_headings = cells
                if not all(set(columns) & set(choices) for choices in self.required_columns):
                    continue
                columns = self._drop_shadowed_aliases(cells, columns)
                for column in filter(None, columns):
                    if columns.count(column) > 1:
                        headings = [cell for cell in cells if self._get_column(cell) == column]
                        raise VmmrError(f"{file} has two {column} columns: {headings}. Rename one.")
                return delimiter, row_index, columns
        requirements = "; and ".join(map(_format_requirement, self.required_columns))
        raise VmmrError(
            f"{file} has no header in its first {HEADER_SEARCH_ROWS} rows. It needs "
            f"{requirements}. It has the columns {found_headings[:MAX_LISTED_HEADINGS]!r:.300}."
        )

    def _drop_shadowed_aliases(self, headings: list[str], columns: list[str]) -> list[str]:
        """Ignore a column with one of `weak_headings` if another heading names the same column."""
        is_weak = [normalise_column_name(heading) in self.weak_headings for heading in headings]
        taken_columns = {column for column, weak in zip(columns, is_weak, strict=True) if not weak}
        kept_columns = []
        for column, weak in zip(columns, is_weak, strict=True):
            kept_columns.append("" if weak and column in taken_columns else column)
            taken_columns.add(column)
        return kept_columns

    def _get_column(self, heading: str) -> str:
        return self.columns.get(normalise_column_name(heading), "")


def normalise_column_name(heading: str) -> str:
    """Return `heading` in lower case, without whitespace, underscores, dots or hyphens."""
    return re.sub(r"[\s_.-]", "", heading).lower()


def _normalise_cell(column: str, cell: str) -> str:
    cell = cell.strip()
    if MISSING_VALUE_PATTERN.fullmatch(cell):
        return ""
    if column == "path":
        return cell.replace("\\", "/")
    return unicodedata.normalize("NFC", " ".join(cell.split()))


def _format_requirement(choices: Sequence[str]) -> str:
    if len(choices) == 1:
        return f"a '{choices[0]}' column"
    return f"at least one of: {', '.join(choices)}"
