"""The structure of a study's tables. The keys are stable: they are stored in `tables.json`."""

from typing import TypedDict


class StudyTable(TypedDict):
    """A table of formatted results."""

    title: str
    header: list[str]
    rows: list[list[str]]  # the first cell of a row is its title
