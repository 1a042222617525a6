"""Generate the command-line, Python and JSON reference pages from the source code.

Usage: python scripts/generate_reference.py

Each page keeps its text up to `MARKER`. Everything after the marker is replaced.
"""

import ast
import inspect
import io
import re
import tokenize
from annotationlib import Format
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import typer

import vmmr
from vmmr.cli import app
from vmmr.data import schemas as data_schemas
from vmmr.evaluation import schemas as evaluation_schemas
from vmmr.inference import postprocessing
from vmmr.inference.predictor import Predictor

REFERENCE_DIRECTORY = Path(__file__).parents[1] / "docs/reference"
MARKER = "<!-- scripts/generate_reference.py writes everything below this line. -->"
MAX_PARAMETER_LIST_WIDTH = 60  # a longer list has one parameter per line
PREDICTOR_MEMBERS = ("predict", "stream", "predict_groups", "classes")
ESTIMATOR_MEMBERS = ("fit", "predict", "predict_proba", "decision_function")
NUMPY_SECTION_HEADING = re.compile(r"^[\w ]+\n-{3,}$", re.MULTILINE)
GOOGLE_SECTION = re.compile(r"^(Args|Attributes|Raises):((?:\n    .+)+)", re.MULTILINE)


@dataclass(frozen=True)
class Field:
    """A key of a TypedDict."""

    name: str
    annotation: str
    description: str


@dataclass(frozen=True)
class Definition:
    """A TypedDict or type alias, with the documentation in its source code."""

    description: str
    base_names: list[str]
    fields: list[Field]
    aliased_type: str = ""


def format_table(header: list[str], rows: Iterable[list[str]]) -> str:
    """Return a Markdown table, with the pipes and line breaks in its cells made safe."""
    lines = [
        "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in row) + " |"
        for row in (header, *rows)
    ]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def parse_section_items(section_body: str) -> dict[str, str]:
    """Return the `name: description` items of a Google-style docstring section."""
    items = re.split(r"\n    (?=\S)", section_body)[1:]
    return dict(" ".join(item.split()).split(": ", maxsplit=1) for item in items)


def format_section(section: re.Match[str]) -> str:
    """Return a match of `GOOGLE_SECTION` as a Markdown list."""
    items = parse_section_items(section[2])
    lines = [f"- `{name}`: {description}" for name, description in items.items()]
    return "\n".join([f"**{section[1]}**\n", *lines])


def format_docstring(docstring: str | None) -> str:
    """Return `docstring` as Markdown. NumPy-style sections are kept verbatim in a code block."""
    text = inspect.cleandoc(docstring or "")
    if heading := NUMPY_SECTION_HEADING.search(text):
        return f"{text[: heading.start()]}```text\n{text[heading.start() :]}\n```"
    return GOOGLE_SECTION.sub(format_section, text)


def parse_definitions(module: ModuleType) -> dict[str, Definition]:
    """Return the top-level classes, functional TypedDicts and type aliases of `module`, by name."""
    source = inspect.getsource(module)
    lines = source.splitlines()
    comments = {
        token.start[0]: token.string.removeprefix("#").strip()
        for token in tokenize.generate_tokens(io.StringIO(source).readline)
        if token.type == tokenize.COMMENT
    }

    def get_comment(node: ast.stmt | ast.expr) -> str:
        """Return the comments directly above `node` and on its own lines."""
        first_line = node.lineno
        while lines[first_line - 2].lstrip().startswith("#"):
            first_line -= 1
        line_numbers = range(first_line, (node.end_lineno or node.lineno) + 1)
        comment = " ".join(comments[number] for number in line_numbers if number in comments)
        return comment[:1].upper() + comment[1:]

    def parse_class(node: ast.ClassDef) -> Definition:
        """Describe each field by the docstring's `Attributes` section, or else by its comment."""
        docstring = ast.get_docstring(node) or ""
        section = GOOGLE_SECTION.search(docstring)
        descriptions = parse_section_items(section[2]) if section else {}
        fields = []
        for statement in node.body:
            if isinstance(statement, ast.AnnAssign):
                name = ast.unparse(statement.target)
                description = descriptions.get(name) or get_comment(statement)
                fields.append(Field(name, ast.unparse(statement.annotation), description))
        base_names = [ast.unparse(base) for base in node.bases]
        return Definition(GOOGLE_SECTION.sub("", docstring).strip(), base_names, fields)

    definitions = {}
    for node in ast.parse(source).body:
        match node:
            case ast.ClassDef(name=name):
                definitions[name] = parse_class(node)
            case ast.Assign(
                value=ast.Call(ast.Name("TypedDict"), [ast.Constant(name), ast.Dict(keys, values)])
            ):
                fields = [
                    Field(key.value, ast.unparse(annotation), get_comment(key))
                    for key, annotation in zip(keys, values, strict=True)
                ]
                definitions[name] = Definition(get_comment(node.targets[0]), [], fields)
            case ast.TypeAlias(name=ast.Name(name), value=value):
                definitions[name] = Definition(get_comment(node), [], [], ast.unparse(value))
    return definitions


def render_command(context: typer.Context) -> Iterator[str]:
    """Yield the Markdown blocks for the command of `context`, and for its subcommands."""
    command = context.command
    heading_level = max(len(context.command_path.split()), 2)
    yield f"{'#' * heading_level} `{context.command_path}`"
    yield format_docstring(command.help)
    yield f"```text\n{context.command_path} {' '.join(command.collect_usage_pieces(context))}\n```"
    help_records = (parameter.get_help_record(context) for parameter in command.params)
    if rows := [[f"`{usage}`", help_text] for usage, help_text in filter(None, help_records)]:
        yield format_table(["Argument or option", "Description"], rows)
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from render_command(typer.Context(subcommand, parent=context, info_name=name))


def render_python_object(heading_level: int, name: str, value: Any) -> Iterator[str]:
    """Yield the Markdown blocks for a public function, method, property or class."""
    yield f"{'#' * heading_level} `{name}`"
    if callable(value) and value not in (Predictor, vmmr.VmmrError):
        signature = inspect.signature(value, annotation_format=Format.STRING)
        parameters = [item for item in signature.parameters.values() if item.name != "self"]
        signature = signature.replace(parameters=parameters)
        if inspect.isclass(value):
            signature = signature.replace(return_annotation=signature.empty)
        text = signature.format(max_width=MAX_PARAMETER_LIST_WIDTH, quote_annotation_strings=False)
        yield f"```text\n{name}{text}\n```"
    yield format_docstring(value.__doc__)


def render_python_api() -> Iterator[str]:
    """Yield the Markdown blocks for `vmmr.load`, `Predictor` and the rest of `vmmr.__all__`."""
    yield from render_python_object(2, "vmmr.load", vmmr.load)
    yield from render_python_object(2, "Predictor", Predictor)
    for name in PREDICTOR_MEMBERS:
        yield from render_python_object(3, f"Predictor.{name}", getattr(Predictor, name))
    for name in vmmr.__all__:
        if name != "load":
            yield from render_python_object(2, f"vmmr.{name}", getattr(vmmr, name))
    yield "## Methods of both estimators"
    for name in ESTIMATOR_MEMBERS:
        yield from render_python_object(3, name, getattr(vmmr.GentleBoostClassifier, name))


def render_json_schemas() -> Iterator[str]:
    """Yield the Markdown blocks for the TypedDicts and type aliases of the JSON output."""
    prediction_types = parse_definitions(postprocessing)
    sections = {
        "Predictions": {name: prediction_types[name] for name in ("Prediction", "ScoredLabel")},
        "Metrics and comparisons": parse_definitions(evaluation_schemas),
        "Datasets and audits": parse_definitions(data_schemas),
    }
    type_names = {name for definitions in sections.values() for name in definitions}

    def link_types(annotation: str) -> str:
        """Return `annotation` as code, followed by a link to each documented type in it."""
        names = [word for word in re.findall(r"\w+", annotation) if word in type_names]
        links = ", ".join(f"[{name}](#{name.lower()})" for name in names)
        if annotation in type_names:
            return links
        return f"`{annotation}` ({links})" if links else f"`{annotation}`"

    def format_field(field: Field) -> list[str]:
        if optional := re.fullmatch(r"NotRequired\[(.*)\]", field.annotation):
            return [f"`{field.name}` (optional)", link_types(optional[1]), field.description]
        return [f"`{field.name}`", link_types(field.annotation), field.description]

    for title, definitions in sections.items():
        yield f"## {title}"
        for name, definition in definitions.items():
            yield f"### {name}"
            if definition.aliased_type:
                yield link_types(definition.aliased_type)
            yield definition.description
            for base_name in definition.base_names:
                if base_name in type_names:
                    yield f"Also has the keys of {link_types(base_name)}."
            if definition.fields:
                rows = map(format_field, definition.fields)
                yield format_table(["Key", "Type", "Description"], rows)


def render_pages() -> dict[Path, str]:
    """Return the up-to-date text of each generated page, by path."""
    root_context = typer.Context(typer.main.get_command(app), info_name="vmmr")
    blocks_by_filename = {
        "cli.md": render_command(root_context),
        "python.md": render_python_api(),
        "json.md": render_json_schemas(),
    }
    pages = {}
    for filename, blocks in blocks_by_filename.items():
        path = REFERENCE_DIRECTORY / filename
        introduction, _ = path.read_text(encoding="utf-8").split(MARKER)
        pages[path] = "\n\n".join([introduction + MARKER, *filter(None, blocks)]) + "\n"
    return pages


def main() -> None:
    """Rewrite the generated pages."""
    for path, text in render_pages().items():
        path.write_text(text, encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main()
