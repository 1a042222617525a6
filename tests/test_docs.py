"""The manual matches the source code, and its links resolve."""

import re
from pathlib import Path
from typing import get_args, get_origin

import pytest
from pydantic import BaseModel

from scripts.generate_reference import render_pages
from vmmr.core.config.params import ExperimentConfig, Params, read_yaml
from vmmr.core.config.recipes import RECIPES

REPOSITORY_ROOT = Path(__file__).parents[1]
DOCS_DIRECTORY = REPOSITORY_ROOT / "docs"
PARAMETERS_PAGE = DOCS_DIRECTORY / "reference/parameters.md"
MARKDOWN_FILES = sorted(
    file
    for pattern in ("*.md", "docs/**/*.md", "tests/**/*.md")
    for file in REPOSITORY_ROOT.glob(pattern)
)


def read_prose(markdown_file):
    """Return the text of `markdown_file` without its fenced code blocks."""
    return re.sub(r"(?ms)^ *```.*?^ *```$", "", markdown_file.read_text(encoding="utf-8"))


def list_anchors(markdown_file):
    """Return the anchors that GitHub generates for the headings of `markdown_file`."""
    headings = re.findall(r"(?m)^#+ (.+)$", read_prose(markdown_file))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def list_relative_links(markdown_file):
    """Return the target path and the anchor, or "", of each relative link in `markdown_file`."""
    links = re.findall(r"\]\((?!https?://)([^)#\s]*)#?([^)\s]*)\)", read_prose(markdown_file))
    return [
        ((markdown_file.parent / path).resolve() if path else markdown_file, anchor)
        for path, anchor in links
    ]


def list_parameter_keys(annotation, prefix=""):
    """Return the keys of a config type as the manual writes them, such as `datasets.NAME.gate`."""
    if annotation is ExperimentConfig:
        return [prefix, *ExperimentConfig.model_fields]
    if get_origin(annotation) is dict:
        return list_parameter_keys(get_args(annotation)[1], f"{prefix}.NAME")
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [
            key
            for name, field in annotation.model_fields.items()
            for key in list_parameter_keys(field.annotation, f"{prefix}.{name}".lstrip("."))
        ]
    return [prefix]


def test_generated_reference_is_current():
    for path, expected_text in render_pages().items():
        actual_text = path.read_text(encoding="utf-8")
        assert actual_text == expected_text, "Run `python scripts/generate_reference.py`."


@pytest.mark.parametrize(
    "markdown_file", MARKDOWN_FILES, ids=lambda file: file.relative_to(REPOSITORY_ROOT).as_posix()
)
def test_relative_links_resolve(markdown_file):
    for target, anchor in list_relative_links(markdown_file):
        assert target.exists()
        if anchor:
            assert anchor in list_anchors(target), target


def test_index_links_every_page():
    index_file = DOCS_DIRECTORY / "README.md"
    linked_files = {target for target, _ in list_relative_links(index_file)}
    assert linked_files == {file.resolve() for file in DOCS_DIRECTORY.glob("*/*.md")}


def test_parameters_page_lists_every_key():
    documented_keys = re.findall(r"(?m)^\| `([a-z][\w.]*)` \|", read_prose(PARAMETERS_PAGE))
    assert set(documented_keys) == set(list_parameter_keys(Params))


def test_parameters_page_matches_recipe_defaults():
    table = re.search(r"(?ms)^\| Key \| `robust` \|.*?\n\n", read_prose(PARAMETERS_PAGE))[0]
    header, _, *rows = (
        [cell.strip(" `") for cell in line.strip("|").split("|")]
        for line in table.strip().splitlines()
    )
    for key, *cells in rows:
        documented_defaults = {
            recipe: read_yaml(cell)
            for recipe, cell in zip(header[1:], cells, strict=True)
            if cell != "–"
        }
        expected_defaults = {
            recipe: defaults[key] for recipe, defaults in RECIPES.items() if key in defaults
        }
        assert documented_defaults == expected_defaults, key
