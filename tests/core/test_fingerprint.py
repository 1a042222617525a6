"""The code fingerprint that decides which stages rerun."""

import grimp
import pytest

from vmmr.core.utils import fingerprint
from vmmr.workflows.stages.check import STAGES

STAGE_SOURCE = '''"""Module docstring."""
from vmmr.helper import SCALE

class Scaler:
    """Class docstring."""

    def scale(self, value):
        """Function docstring."""
        return SCALE * value  # comment
'''
SOURCE_FILES = {
    "stage.py": STAGE_SOURCE,
    "helper.py": "SCALE = 2\n",
    "helper.txt": "a\n",
    "unused.py": "X = 1\n",
}


@pytest.fixture
def compute_after_edit(tmp_path_factory, monkeypatch):
    """A function that returns the fingerprint of `SOURCE_FILES` after a text replacement."""

    def compute_fingerprint(old_text="", new_text=""):
        package_directory = tmp_path_factory.mktemp("source") / "vmmr"
        package_directory.mkdir()
        assert any(old_text in text for text in SOURCE_FILES.values())
        for name, text in SOURCE_FILES.items():
            (package_directory / name).write_bytes(text.replace(old_text, new_text).encode())
        monkeypatch.setattr(fingerprint, "PACKAGE_DIRECTORY", package_directory)
        return fingerprint.compute_code_fingerprint("vmmr.stage")

    return compute_fingerprint


@pytest.mark.parametrize(
    ("old_text", "new_text"),
    [
        ("docstring.", "description,\n    on two lines."),
        ('"""Function docstring."""', ""),
        ("# comment", "# another comment"),
        ("SCALE * value", "(SCALE*value)"),
        ("\n", "\r\n"),
        ("X = 1", "X = 2"),
    ],
)
def test_fingerprint_ignores_wording_and_unused_modules(compute_after_edit, old_text, new_text):
    assert compute_after_edit(old_text, new_text) == compute_after_edit()


@pytest.mark.parametrize(
    ("old_text", "new_text"), [("* value", "+ value"), ("SCALE = 2", "SCALE = 3"), ("a\n", "b\n")]
)
def test_fingerprint_follows_code_imports_and_data(compute_after_edit, old_text, new_text):
    assert compute_after_edit(old_text, new_text) != compute_after_edit()


def test_source_files_match_the_import_graph():
    """Fails on an import that the fingerprint cannot follow, such as a re-export."""
    graph = grimp.build_graph("vmmr", cache_dir=None)
    source_root = fingerprint.PACKAGE_DIRECTORY.parent
    for module_name in (f"vmmr.workflows.stages.{stage}" for stage in STAGES):
        modules = {
            ".".join(file.relative_to(source_root).with_suffix("").parts)
            for file in fingerprint.list_source_files(module_name)
            if file.suffix == ".py"
        }
        assert modules == graph.find_upstream_modules(module_name) | {module_name}


def test_every_data_file_belongs_to_a_module():
    data_files = [
        file
        for file in fingerprint.PACKAGE_DIRECTORY.rglob("*.*")
        if file.suffix not in (".py", ".pyc", ".in", ".typed")
    ]
    assert data_files
    for file in data_files:
        assert file.with_name(f"{file.name.partition('.')[0]}.py").is_file(), file
