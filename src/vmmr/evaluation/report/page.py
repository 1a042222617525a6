"""Render the HTML pages. Each embeds its images and styles, and contains no script.

The templates are named `page.*.html` so that the code fingerprint of this module includes them.
"""

import base64
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from matplotlib.colors import to_hex

from vmmr.core.config.params import FUSION_NAME
from vmmr.evaluation.formatting import (
    count_all_images,
    format_interval,
    format_percent,
    format_role,
    format_top1,
)
from vmmr.evaluation.report.figures import COLOUR_MAP, WHITE_TEXT_THRESHOLD
from vmmr.evaluation.report.gallery import AuditWithThumbnails, Gallery
from vmmr.evaluation.results import HEADLINE_METRICS
from vmmr.evaluation.schemas import ExperimentScores, ProjectResults

MAX_TABLE_ROWS = 100


def render_report_page(results: ProjectResults, *, figures_directory: Path, **context: Any) -> str:
    """Return the project's report.

    `figures_directory` has a subdirectory of PNG files for each experiment. `context` supplies
    `galleries` (by experiment), `audit`, the dataset summary (`datasets`, `waiting`) and the
    Fusion tables (`subsets`, `fusions`, `classes`).
    """

    def load_figure_uri(experiment: str, filename: str) -> str | None:
        figure_file = figures_directory / experiment / filename
        return _to_data_uri(figure_file.read_bytes(), "png") if figure_file.is_file() else None

    # In each section, the Fusion experiment comes first and is the one that starts expanded.
    ordered_experiments = sorted(
        results["experiments"], key=lambda scores: scores["name"] != FUSION_NAME
    )
    return _render_template(
        "page.html",
        **results,
        **context,
        ordered_experiments=ordered_experiments,
        load_figure_uri=load_figure_uri,
        headline_metrics=HEADLINE_METRICS,
    )


def render_audit_page(audit: AuditWithThumbnails) -> str:
    """Return the report's audit section as a standalone page."""
    return _render_template("page.audit-standalone.html", audit=audit, simulated=audit["simulated"])


def render_gallery_page(scores: ExperimentScores, gallery: Gallery) -> str:
    """Return one experiment's example predictions as a standalone page."""
    return _render_template(
        "page.gallery-standalone.html",
        scores=scores,
        gallery=gallery,
        simulated=scores["simulated"],
    )


def render_study_page(figures_directory: Path, **context: Any) -> str:
    """Return a study's page, with every PNG file in `figures_directory`.

    `context` supplies `question`, `paper`, `caption`, `tables` and `simulated`.
    """
    figures = {file.stem: file.read_bytes() for file in sorted(figures_directory.glob("*.png"))}
    return _render_template("page.study.html", figures=figures, **context)


def _render_template(template_name: str, **context: Any) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": format_percent,
        "interval": format_interval,
        "role": format_role,
        "top1": format_top1,
        "image_count": count_all_images,
        "heatmap_style": _format_heatmap_style,
        "data_uri": _to_data_uri,
    }
    return environment.get_template(template_name).render(**context, max_rows=MAX_TABLE_ROWS)


def _to_data_uri(image_bytes: bytes, mime_subtype: str) -> str:
    return f"data:image/{mime_subtype};base64,{base64.b64encode(image_bytes).decode()}"


def _format_heatmap_style(fraction: float | None) -> str:
    """Return the inline CSS that colours a table cell by `fraction`."""
    if fraction is None:
        return ""
    text_colour = "#fff" if fraction > WHITE_TEXT_THRESHOLD else "#111"
    return f"background:{to_hex(COLOUR_MAP(float(fraction)))};color:{text_colour}"
