"""The results that the papers report, read from `published.toml`."""

import tomllib
from functools import cache
from pathlib import Path


def get_published_result(section: str, key: str) -> str:
    """Return the formatted result under `key` in `section`, or "" if the paper reports none."""
    return load_published_results()[section].get(key, "")


@cache
def load_published_results() -> dict[str, dict[str, str]]:
    """Return every published result, by section and then by key."""
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
