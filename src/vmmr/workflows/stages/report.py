"""The `report` stage: write the HTML report, its figures, and the metrics that DVC compares."""

import shutil

import pandas as pd

from vmmr.core.project import Project
from vmmr.core.utils.console import iterate_with_progress, log_info
from vmmr.core.utils.files import read_json, write_atomically, write_json, write_text
from vmmr.evaluation.report.figures import draw_matrix
from vmmr.evaluation.report.gallery import add_thumbnails, build_gallery
from vmmr.evaluation.report.page import render_report_page
from vmmr.evaluation.results import load_results


def run_stage(project: Project) -> None:
    """Write `report.html`, `figures` and `metrics.json` to `reports`.

    Metrics from simulated data are nested under the key `simulated`.
    """
    results = load_results(project)
    galleries = {}
    with write_atomically(project.report_figures_directory) as figures_directory:
        draw_matrix(results, figures_directory)
        for scores in iterate_with_progress(results["experiments"], "Collecting results"):
            experiment = scores["name"]
            shutil.copytree(
                project.get_figures_directory(experiment), figures_directory / experiment
            )
            predictions = pd.read_parquet(project.get_predictions_file(experiment))
            galleries[experiment] = build_gallery(predictions, project.root)
    page = render_report_page(
        results,
        galleries=galleries,
        figures_directory=project.report_figures_directory,
        audit=add_thumbnails(read_json(project.audit_file), project.root),
        **read_json(project.fusion_tables_file),
        **read_json(project.datasets_summary_file),
    )
    write_text(project.report_file, page)
    metrics = {
        scores["name"]: {name: round(value, 4) for name, value in scores["metrics"].items()}
        for scores in results["experiments"]
    }
    write_json(project.metrics_file, {"simulated": metrics} if results["simulated"] else metrics)
    log_info(f"Wrote the report to {project.report_file}")
