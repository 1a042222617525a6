"""Convert an Excel workbook to CSV text, so that both kinds of table are read the same way."""

import csv
import io
import warnings
from datetime import datetime
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from vmmr.core.errors import VmmrError

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")


def read_sheets_as_csv(file: Path, max_megabytes: int) -> list[str]:
    """Return each visible sheet of `file` as CSV, with the stored results of its formulas."""
    from openpyxl import load_workbook

    try:
        with ZipFile(file) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > max_megabytes * 10**6:
                raise VmmrError(f"{file} exceeds {max_megabytes} MB unpacked. Use a smaller file.")
        with file.open("rb") as stream, warnings.catch_warnings(action="ignore"):
            sheets = []
            for sheet in load_workbook(stream, read_only=True, data_only=True).worksheets:
                if sheet.sheet_state == "visible":
                    sheet.reset_dimensions()  # some programs store wrong ones
                    text = io.StringIO()
                    rows = sheet.iter_rows(values_only=True)
                    csv.writer(text, lineterminator="\n").writerows(
                        map(_format_cell, row) for row in rows
                    )
                    sheets.append(text.getvalue())
            return sheets
    except (BadZipFile, KeyError, SyntaxError, TypeError, ValueError) as error:
        raise VmmrError(
            f"{file} is not a readable Excel workbook ({error}). Save it again as .xlsx or CSV."
        ) from None


def _format_cell(value: object) -> object:
    # Excel turns a model such as `9-3` into a date, which it shows and exports as `09-Mar`.
    return f"{value:%d-%b}" if isinstance(value, datetime) else value
