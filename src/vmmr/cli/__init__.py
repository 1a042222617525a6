"""The `vmmr` command. Each subcommand parses its arguments, calls a workflow and prints the result.

Subcommands import their dependencies when they run, which keeps `vmmr --help` fast. Every command,
option and argument is named explicitly, so renaming a function or a parameter does not change the
command line. Docstrings of commands are their help text.
"""

import atexit
import gc
import os
import signal
import sys
from typing import Annotated

import typer

from vmmr.cli import (
    compare,
    curation,
    data,
    export,
    inference,
    project,
    registry,
    render,
    stages,
    studies,
    training,
)
from vmmr.core.errors import VmmrError

# torch and MLflow create about a million long-lived objects. At the default threshold, the garbage
# collector spends about a second scanning them.
GC_THRESHOLD_ALLOCATIONS = 200_000

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command("init")(project.create_project)
app.command("compare")(compare.compare_results)
app.command("ui")(project.serve_mlflow_ui)
app.command("promote")(registry.promote_model)
app.command("rollback")(registry.roll_back_model)
app.command("card")(registry.print_model_card)
app.command("reproduce")(registry.restore_version)
app.command("train")(training.train_standalone_model)
app.command("evaluate")(inference.evaluate_model)
app.command("predict")(inference.predict_images)
app.command("serve")(inference.serve_model)
app.command("add-class")(training.add_model_class)
app.command("export")(export.export_onnx_model)
app.command("render")(render.render_dataset)
data.app.command("audit")(curation.audit_datasets)
data.app.command("prevention")(curation.extract_prevention_crops)
data.app.command("import-fusion")(curation.import_fusion_presets)
app.add_typer(data.app, name="data")
app.add_typer(studies.app, name="study")
app.add_typer(stages.app, name="stage")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"vmmr {version('vmmr')}")
        raise typer.Exit


@app.callback()
def _handle_global_options(
    show_version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    """Train, compare and promote vehicle classifiers that generalise to unseen cameras."""


def main() -> None:
    """Run the command in `sys.argv`. `VmmrError` and `OSError` exit without a traceback."""
    gc.set_threshold(GC_THRESHOLD_ALLOCATIONS)
    try:
        app(prog_name="vmmr")
    except VmmrError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        from vmmr.core.utils.files import DISK_FULL_ERRNOS

        message = f"Error: {error}."
        if error.errno in DISK_FULL_ERRNOS:
            message += " Free some space and run the command again: completed work is kept."
        sys.exit(message)


def run_program() -> None:
    """Run `main` as the whole process, with its own handling of SIGTERM and of exit."""
    # Unwind the stack as Ctrl-C does, which saves completed work and ends any MLflow run.
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    # Exit handlers run in reverse order, so those that libraries register later still run.
    atexit.register(_exit_without_teardown)
    try:
        main()
    except BaseException as error:
        is_success = isinstance(error, SystemExit) and not error.code
        if not is_success:
            atexit.unregister(_exit_without_teardown)
        raise


def _exit_without_teardown() -> None:
    """Exit with status 0 before the interpreter unloads its modules: about 0.8 s with torch."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)
