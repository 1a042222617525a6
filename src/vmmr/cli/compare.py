"""`vmmr compare`: the accuracy of all experiments, or a paired comparison of two."""

from typing import Annotated

import typer

from vmmr.cli.options import JsonOption
from vmmr.cli.output import print_json, print_table
from vmmr.core.errors import VmmrError
from vmmr.evaluation.schemas import (
    AccuracyDifference,
    ExperimentComparison,
    ExperimentScores,
    ProjectResults,
)

MAX_LISTED_CLASSES = 10


def compare_results(
    experiments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="EXPERIMENT",
            help="Two experiments to compare with each other.",
            show_default="list all experiments",
        ),
    ] = None,
    test_set: Annotated[
        str | None,
        typer.Option(
            "--on",
            metavar="SET",
            help="With two experiments: the test set for the per-class comparison.",
            show_default="all test sets",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show every experiment's accuracy on every test set, or compare two experiments.

    Two experiments are compared on the same images, with a test of statistical significance.
    """
    from vmmr.core.project import Project
    from vmmr.core.utils.console import log_warning
    from vmmr.evaluation.results import load_results, strip_details
    from vmmr.workflows.workspace.staleness import find_stale_experiments, validate_current

    experiments = experiments or []
    if len(experiments) != 2 and (experiments or test_set):
        raise VmmrError(
            f"Expected two experiments to compare, but got {len(experiments)}. To list all "
            "experiments, omit the names and --on."
        )
    project = Project.require_enclosing()
    try:
        stale_experiments = find_stale_experiments(project)
    except VmmrError as error:  # as when a running `dvc repro` holds DVC's lock
        log_warning(f"Cannot check that the results are up to date. {error}")
        stale_experiments = {}
    if experiments:
        from vmmr.evaluation.comparison import compare_experiments

        validate_current(experiments, stale_experiments)
        comparison = compare_experiments(project, experiments[0], experiments[1], test_set)
        if as_json:
            print_json(comparison)
        else:
            _print_comparison(comparison)
        return

    results = load_results(project, stale_experiments)
    if results["pending"]:
        log_warning(f"No up-to-date scores for {', '.join(results['pending'])}. Run `dvc repro`.")
    if as_json:
        print_json(strip_details(results))
    else:
        _print_accuracy_matrix(results)


def format_difference_row(name: str, difference: AccuracyDifference) -> list[object]:
    """Return the cells `name`, image count, both top-1 values, difference and significance."""
    from vmmr.evaluation.formatting import format_difference, format_percent

    return [
        name,
        difference["n"],
        *map(format_percent, difference["top1"]),
        format_difference(difference),
        difference["verdict"] or "",
    ]


def _print_accuracy_matrix(results: ProjectResults) -> None:
    test_set_headings = [
        f"{name}\n{test_set_type}" for name, test_set_type in results["test_sets"].items()
    ]
    print_table(
        ["Experiment", "Classes", *test_set_headings],
        (_format_matrix_row(scores, results["level"]) for scores in results["experiments"]),
        f"Top-1 % by {results['level']} on all images, with 95% intervals or ± the standard "
        "deviation over seeds; * marks an in-domain test set",
        results["simulated"],
    )


def _format_matrix_row(scores: ExperimentScores, project_level: str) -> list[str]:
    from vmmr.evaluation.formatting import count_all_images, format_interval, format_top1

    class_count_cell = str(scores["classes"])
    if scores["level"] != project_level:
        class_count_cell += f"\nby {scores['level']}"
    cells = [scores["name"], class_count_cell]
    for test_set, metrics in scores["tests"].items():
        in_domain_marker = "*" if metrics["role"] == "home" else ""
        if scores["spreads"]:
            uncertainty = f"{len(scores['seeds'])} seeds"
        else:
            uncertainty = format_interval(metrics["intervals"]["top1_all"])
        top1 = format_top1(scores, test_set)
        cells.append(f"{top1}{in_domain_marker}\n{uncertainty}\nn={count_all_images(metrics)}")
    return cells


def _print_comparison(comparison: ExperimentComparison) -> None:
    first_name, second_name = comparison["experiments"]
    header = ["Images", first_name, second_name, "Difference (95%)", f"{first_name} is"]
    differences = [*comparison["tests"].items(), ("overall", comparison["overall"])]
    rows = [format_difference_row(name, entry) for name, entry in differences if entry["n"]]
    print_table(["Test set", *header], rows, "Top-1 % on the same images", comparison["simulated"])

    for direction, classes in (("higher", comparison["won"]), ("lower", comparison["lost"])):
        if classes:
            rows = [format_difference_row(entry["label"], entry) for entry in classes]
            title = (
                f"Classes in which the recall of {first_name} is over 2.5 points {direction}: "
                f"{len(classes)}"
            )
            print_table(["Class", *header], rows[:MAX_LISTED_CLASSES], title)

    significance = comparison["overall"]["verdict"]
    if significance == "within noise":
        print(
            f"Overall, the difference between {first_name} and {second_name} is not significant "
            "at 95%."
        )
    else:
        print(
            f"Overall, {first_name} is {significance} than {second_name}. The difference is "
            "significant at 95%."
        )
    for warning in comparison["caveats"]:
        print(warning)
