"""Parse the numbers in a table, whose decimal and thousands separators depend on its locale."""

import math
import re
from collections.abc import Iterable

# Either separator followed by exactly three digits may mark decimals or thousands.
AMBIGUOUS_PATTERN = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")


def find_decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the decimal separator of the first of `cells` that reveals it, or None."""
    for cell in cells:
        if (mark := re.search(r"[.,](?=\d+$)", cell)) and not AMBIGUOUS_PATTERN.fullmatch(cell):
            return mark[0]
    return None


def parse_number(cell: str, decimal_mark: str | None) -> float:
    """Return the finite value of `cell`. Raises `ValueError` with the cause."""
    text = re.sub(r"[\s']", "", cell)
    if AMBIGUOUS_PATTERN.fullmatch(text) or ("." in text and "," in text):
        if decimal_mark is None and "," in text:
            raise ValueError(f"the comma in '{cell}' may separate thousands or decimals")
        text = text.replace("." if decimal_mark == "," else ",", "")
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"'{cell}' is not a number")
    return value


def strip_decimal_zeros(cell: str) -> str:
    """Undo the formatting of an integer as a float, as in `208.0` and `2012,00`."""
    return re.sub(r"^(\d{2,}|[1-9](?=[.,]0$))[.,]0+$", r"\1", cell)
