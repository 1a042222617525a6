"""The `study` stage: write one study's tables and figures."""

from pathlib import Path

from vmmr.core.constants import StudyName
from vmmr.core.errors import VmmrError
from vmmr.core.project import Project
from vmmr.core.utils.console import log_info
from vmmr.core.utils.files import write_atomically, write_json, write_text
from vmmr.evaluation.report.page import render_study_page
from vmmr.workflows.studies.definitions import STUDIES, build_plan
from vmmr.workflows.studies.figures import (
    draw_gallery,
    draw_recall_differences,
    draw_recall_histograms,
)
from vmmr.workflows.studies.plan import StudyPlan
from vmmr.workflows.studies.results import StudyResults
from vmmr.workflows.studies.tables import build_table, format_tables_as_markdown


def run_stage(project: Project, name: StudyName) -> None:
    """Write `study.html`, `tables.json`, `tables.md` and the figures to `reports/studies/NAME`.

    Experiments that the user has removed from `params.yaml` are omitted.
    """
    config = project.params.studies.get(name)
    if not config:
        raise VmmrError(f"params.yaml has no study '{name}'. Add it with `vmmr study use`.")
    study = STUDIES[name]
    plan = build_plan(name, config, project.params)
    results = StudyResults(project)
    is_simulated = study.is_always_simulated or any(
        results.load_scores(experiment)["simulated"]
        for experiment in plan.experiments
        if results.has_experiments(experiment)
    )
    sources_text = ", ".join(config.sources) + (" (simulated)" if is_simulated else "")
    caption = study.caption_template.format(size=config.size, sources=sources_text)
    planned_tables = [build_table(spec, results) for spec in plan.tables]

    study_directory = project.get_study_directory(name)
    with write_atomically(study_directory) as temporary_directory:
        tables = study.write_extra_outputs(project, config, temporary_directory)
        tables += [table for table in planned_tables if table["rows"]]
        write_json(
            temporary_directory / "tables.json", {"simulated": is_simulated, "tables": tables}
        )
        write_text(temporary_directory / "tables.md", format_tables_as_markdown(tables, caption))
        _draw_figures(plan, results, temporary_directory)
        page = render_study_page(
            temporary_directory,
            question=study.question,
            paper=study.paper,
            caption=caption,
            tables=tables,
            simulated=is_simulated,
        )
        write_text(temporary_directory / "study.html", page)
    log_info(f"Wrote the study's tables and figures to {study_directory / 'study.html'}")


def _draw_figures(plan: StudyPlan, results: StudyResults, output_directory: Path) -> None:
    for stem, (baseline, variant) in plan.recall_differences.items():
        if results.has_experiments(baseline, variant):
            draw_recall_differences(results, baseline, variant, output_directory / f"{stem}.png")
    for stem, planned_rows in plan.recall_histograms.items():
        if rows := [row for row in planned_rows if results.has_experiments(row.experiment)]:
            draw_recall_histograms(results, rows, output_directory / f"{stem}.png")
    for stem, experiment in plan.galleries.items():
        if results.has_experiments(experiment):
            draw_gallery(results, experiment, output_directory / f"{stem}.png")
