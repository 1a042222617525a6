"""Start-up, exit and help text of the `vmmr` process."""

import subprocess
import sys
from pathlib import Path

import pytest
import typer
from support.commands import run_command

from vmmr.cli import app

# Replaces the command by one that registers an exit handler and then executes `statement`.
EXIT_SCRIPT = """
import atexit, sys, vmmr.cli

def main():
    atexit.register(print, "exit handler ran")
    {statement}

vmmr.cli.main = main
vmmr.cli.run_program()
"""
SLOW_MODULES = ["mlflow", "numpy", "pandas", "PIL", "pydantic", "torch"]


def iterate_commands(command):
    yield command
    for subcommand in getattr(command, "commands", {}).values():
        yield from iterate_commands(subcommand)


def test_help_imports_no_slow_modules(tmp_path):
    result = run_command(tmp_path, sys.executable, "-X", "importtime", "-m", "vmmr", "--help")
    imported_modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported_modules
    assert imported_modules.isdisjoint(SLOW_MODULES)


def test_every_command_and_parameter_has_help():
    for command in iterate_commands(typer.main.get_command(app)):
        assert command.help, command.name
        for parameter in command.params:
            assert parameter.help, f"{command.name} {parameter.name}"


@pytest.mark.parametrize(
    ("statement", "exit_code"), [("sys.exit(0)", 0), ("sys.exit(3)", 3), ("raise RuntimeError", 1)]
)
def test_run_program_runs_exit_handlers_and_keeps_exit_code(statement, exit_code):
    script = EXIT_SCRIPT.format(statement=statement)
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == exit_code
    assert result.stdout == "exit handler ran\n"


def test_loading_a_model_does_not_import_pandas(tmp_path):
    bundle_directory = Path(__file__).parents[1] / "stored/bundle-2"
    script = "import sys, vmmr; vmmr.load(sys.argv[1]); print('pandas' in sys.modules)"
    assert run_command(tmp_path, sys.executable, "-c", script, bundle_directory).stdout == "False\n"
