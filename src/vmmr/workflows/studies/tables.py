"""Fill in a study's tables from the results of its experiments."""

from vmmr.evaluation.formatting import (
    format_difference,
    format_mean_and_std,
    format_metric,
    format_metric_name,
    format_percent,
)
from vmmr.evaluation.metrics import FACINGS
from vmmr.evaluation.report.markdown import format_markdown_table
from vmmr.evaluation.schemas import ExperimentScores
from vmmr.evaluation.significance import compute_accuracy_difference
from vmmr.workflows.studies.plan import RowSpec, TableSpec
from vmmr.workflows.studies.results import StudyResults
from vmmr.workflows.studies.schemas import StudyTable

LOW_RECALL_THRESHOLD = 0.1  # the paper counts the classes below it

type Cells = dict[str, str]  # the text of a row's cells, by column heading


def build_table(spec: TableSpec, results: StudyResults) -> StudyTable:
    """Fill in `spec`, omitting the rows of deleted experiments and any empty columns."""
    rows = [row for row in spec.rows if results.has_experiments(row.experiment)]
    titles = {row.experiment: row.title for row in rows}
    has_several_baselines = len({row.baseline for row in rows if row.baseline}) > 1
    row_cells = []
    for row in rows:
        cells = _build_cells(spec, row, results)
        if has_several_baselines:
            cells["Baseline"] = titles.get(row.baseline, "")
        cells[f"Published (full size): {spec.published_metrics}"] = row.published_result
        row_cells.append(cells)
    columns = row_cells[0] if row_cells else {}
    header = [column for column in columns if any(cells.get(column) for cells in row_cells)]
    return {
        "title": spec.title,
        "header": header,
        "rows": [[cells.get(column) or "–" for column in header] for cells in row_cells],
    }


def format_tables_as_markdown(tables: list[StudyTable], caption: str) -> str:
    """Return a Markdown document with `caption`, followed by each table under its title."""
    blocks = [caption]
    for table in tables:
        blocks.append(f"**{table['title']}**")
        blocks.append(format_markdown_table(table["header"], table["rows"]))
    return "\n\n".join(blocks) + "\n"


def _build_cells(spec: TableSpec, row: RowSpec, results: StudyResults) -> Cells:
    scores = results.load_scores(row.experiment)
    title_column = "Trained on" if spec.layout == "per-test-set" else "Experiment"
    cells = {
        title_column: row.title,
        "Classes": str(scores["classes"]),
        "Training images": str(scores["training_images"]),
    }
    if spec.layout == "per-test-set":
        cells |= _build_test_set_cells(row, results)
    else:
        cells |= _build_in_domain_cells(row, results)
    if spec.layout == "out-of-domain":
        cells |= _build_recall_cells(row, results)
        cells |= _build_out_of_domain_cells(row, results)
    if spec.layout != "in-domain":
        cells |= _build_view_cells(scores, results.project.params.sources)
    cells["Training time"] = _format_duration(results.compute_training_seconds(row.experiment))
    return cells


def _build_test_set_cells(row: RowSpec, results: StudyResults) -> Cells:
    scores = results.load_scores(row.experiment)
    cells = {}
    for test_set, metrics in scores["tests"].items():
        top1 = format_metric(scores, format_metric_name(test_set, "top1"))
        top3 = format_metric(scores, format_metric_name(test_set, "top3"))
        text = f"{top1} / {top3} (n={metrics['n']})"
        cells[f"{test_set}: top-1 / top-3"] = text if metrics["n"] else ""
    cells["Difference on all sets (95% CI)"] = _format_comparison(row, results, in_domain=None)
    return cells


def _build_in_domain_cells(row: RowSpec, results: StudyResults) -> Cells:
    scores = results.load_scores(row.experiment)
    source = scores["sources"][0]
    return {
        "Top-1": format_metric(scores, format_metric_name(source, "top1")),
        "Top-5": format_metric(scores, format_metric_name(source, "top5")),
        "Test images": str(scores["tests"][source]["n"]),
        "Difference (95% CI)": _format_comparison(row, results, in_domain=True),
    }


def _build_recall_cells(row: RowSpec, results: StudyResults) -> Cells:
    """Summarise the in-domain recall of the classes."""
    scores = results.load_scores(row.experiment)
    source = scores["sources"][0]
    recall = results.compute_correctness(row.experiment, in_domain=True).groupby("label").mean()
    low_recall_counts = (recall < LOW_RECALL_THRESHOLD).sum()  # by seed
    return {
        "Balanced accuracy": format_metric(scores, format_metric_name(source, "balanced")),
        f"Classes under {LOW_RECALL_THRESHOLD:.0%} recall": f"{low_recall_counts.mean():.1f}",
    }


def _build_out_of_domain_cells(row: RowSpec, results: StudyResults) -> Cells:
    is_correct = results.compute_correctness(row.experiment, in_domain=False)
    image_count = len(is_correct)
    top1 = format_mean_and_std(is_correct.mean().tolist()) if image_count else ""
    return {
        "Out-of-domain top-1": top1,
        "Out-of-domain images": str(image_count or ""),
        "Out-of-domain difference (95% CI)": _format_comparison(row, results, in_domain=False),
    }


def _build_view_cells(scores: ExperimentScores, sources: list[str]) -> Cells:
    """Report top-1 accuracy by view, for each external set that has view labels."""
    metric_keys = [*(f"top1_{view}" for view in FACINGS), "top1"]
    cells = {}
    for test_set, metrics in scores["tests"].items():
        if test_set not in sources and metrics["role"] != "pooled":
            names = [format_metric_name(test_set, key) for key in metric_keys]
            text = " / ".join(format_percent(scores["metrics"].get(name)) for name in names)
            cells[f"{test_set}: front / rear / all"] = text if metrics["views"] else ""
    return cells


def _format_comparison(row: RowSpec, results: StudyResults, in_domain: bool | None) -> str:
    """Format the row's top-1 accuracy minus its baseline's. Return "" if there is none."""
    if not (row.baseline and results.has_experiments(row.baseline)):
        return ""
    pairs = results.load_paired_predictions(row.experiment, row.baseline, in_domain)
    difference = compute_accuracy_difference(pairs)
    return f"{format_difference(difference)}, {difference['verdict']}" if difference["n"] else ""


def _format_duration(total_seconds: float) -> str:
    total_minutes, seconds = divmod(round(total_seconds), 60)
    hours, minutes = divmod(total_minutes, 60)
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"
