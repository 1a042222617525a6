"""Create a project from the templates, with git and DVC configured."""

from pathlib import Path

from vmmr.core.errors import VmmrError
from vmmr.core.utils.console import log_warning
from vmmr.core.utils.files import write_atomically
from vmmr.core.utils.subprocesses import run_git

# Templates have the suffix `.in`, so that DVC does not detect them as a second pipeline.
TEMPLATE_DIRECTORY = Path(__file__).with_name("template")
INLINE_TEMPLATES = {
    ".dvc/config": "[core]\n    analytics = false\n    check_update = false\n",
    ".dvc/.gitignore": "/config.local\n/tmp\n/cache\n",
    ".dvcignore": ".DS_Store\nThumbs.db\n.vmmr-tmp-*\n",
    "mlruns/.gitignore": "*\n!.gitignore\n",
}
GITIGNORE_TEXT = """\
/build/
/data/
/mlflow.db*
/reports/figures
/reports/studies
/reports/*.html
.vmmr-tmp-*
.venv/
"""
# DVC deletes a stage's outputs before it runs, and `dvc checkout` deletes what data.dvc lacks.
OUTPUT_PATHS = (
    "build",
    "data/raw",
    "data/sample",
    "dvc.lock",
    "reports/audit.html",
    "reports/figures",
    "reports/metrics.json",
    "reports/report.html",
    "reports/studies",
)


def load_project_templates() -> dict[str, str]:
    """Return the text of each file of a new project, except `.gitignore`, by relative path."""
    templates = {}
    for template_file in TEMPLATE_DIRECTORY.rglob("*.in"):
        path = template_file.relative_to(TEMPLATE_DIRECTORY).with_suffix("").as_posix()
        templates[path] = template_file.read_text(encoding="utf-8")
    return templates | INLINE_TEMPLATES


def init_project(project_root: Path, overrides: dict[str, bytes] | None = None) -> None:
    """Write a new project to `project_root`, and commit it if the git repository is new too.

    `overrides` maps relative paths to contents that replace or extend the templates. An existing
    `.gitignore` is appended to. Raises `VmmrError`, before any change, if another project file or
    an output of the pipeline already exists, or if git tracks files in `data`.
    """
    texts = load_project_templates()
    for path in sorted(texts):
        if (project_root / path).exists():
            raise VmmrError(
                f"{project_root / path} already exists. Choose a new or empty directory."
            )
    _validate_output_paths(project_root)
    project_root.mkdir(parents=True, exist_ok=True)
    is_new_repository = not (project_root / ".git").exists()
    run_git(project_root, "init", "--quiet")
    gitignore = project_root / ".gitignore"
    existing_rules = gitignore.read_bytes() + b"\n" if gitignore.exists() else b""
    contents = {path: text.encode() for path, text in texts.items()} | (overrides or {})
    contents[gitignore.name] = existing_rules + GITIGNORE_TEXT.encode()
    for path, content in contents.items():
        with write_atomically(project_root / path) as temporary_path:
            temporary_path.write_bytes(content)
    run_git(project_root, "add", "--force", *contents)
    # `dvc exp run` and `dvc metrics diff` need a baseline commit.
    if is_new_repository:
        try:
            run_git(project_root, "commit", "--quiet", "--message", "Start a vmmr project")
        except VmmrError:
            log_warning("`git commit` failed. Set user.name and user.email in git, then commit.")


def _validate_output_paths(project_root: Path) -> None:
    for path in (project_root / name for name in OUTPUT_PATHS):
        if path.is_symlink() or path.is_file() or any(path.glob("*")):
            raise VmmrError(
                f"{path} already exists, and the pipeline would overwrite it. Move it, or choose a "
                "new or empty directory."
            )
    if not project_root.is_dir():
        return
    if tracked_files := run_git(project_root, "ls-files", "data", check=False).splitlines():
        raise VmmrError(
            f"git tracks {project_root / tracked_files[0]}, but a project keeps data/ out of git. "
            "Move that directory, or choose a new or empty one."
        )
