"""Hash the code that a module runs, since DVC cannot depend on an installed package."""

import ast
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from vmmr.core.utils.files import compute_digest

PACKAGE_DIRECTORY = Path(__file__).parents[2]
STATEMENT_LIST_FIELDS = ("body", "orelse", "finalbody", "handlers", "cases")


class ParsedModule(NamedTuple):
    """What the fingerprint needs from one source file."""

    code: bytes  # regenerated from the syntax tree, without comments and docstrings
    imported_files: list[Path]


def compute_code_fingerprint(module_name: str) -> str:
    """Return a hash of `list_source_files(module_name)`.

    Comments, docstrings, formatting and line endings do not change it.
    """
    return compute_digest(
        _parse_module(file).code
        if file.suffix == ".py"
        else file.read_bytes().replace(b"\r\n", b"\n")
        for file in list_source_files(module_name)
    )


def list_source_files(module_name: str) -> list[Path]:
    """Return the module's file, the vmmr modules that it imports at any depth, and their data.

    A data file belongs to the module with the same stem, as `catalogue.txt` to `catalogue.py`.
    Only `from vmmr... import` statements are followed, and `__init__.py` files are excluded.
    """
    module_files: set[Path] = set()
    pending_files = [_get_module_file(module_name)]
    while pending_files:
        module_file = pending_files.pop()
        if module_file not in module_files:
            module_files.add(module_file)
            pending_files += _parse_module(module_file).imported_files
    files = (file for module in module_files for file in module.parent.glob(f"{module.stem}.*"))
    return sorted(files, key=Path.as_posix)


@cache
def _parse_module(file: Path) -> ParsedModule:
    tree = ast.parse(file.read_bytes())
    module_names = []
    for node in _walk_statements(tree):
        if isinstance(node, ast.ImportFrom) and node.module and node.module.startswith("vmmr"):
            module_names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
        elif (
            isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef)
            and ast.get_docstring(node, clean=False) is not None
        ):
            del node.body[0]
    imported_files = [file for file in map(_get_module_file, module_names) if file.is_file()]
    # Unlike ast.dump, the text does not depend on the node fields of one Python version.
    return ParsedModule(ast.unparse(tree).encode(), imported_files)


def _walk_statements(node: ast.AST) -> Iterator[ast.AST]:
    """Like `ast.walk`, but skip expressions, which are most of a tree and contain no import."""
    yield node
    for field_name in STATEMENT_LIST_FIELDS:
        for child in getattr(node, field_name, ()):
            yield from _walk_statements(child)


def _get_module_file(module_name: str) -> Path:
    return PACKAGE_DIRECTORY.parent / f"{module_name.replace('.', '/')}.py"
