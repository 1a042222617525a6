"""Run git and DVC."""

import subprocess
import sys
from pathlib import Path

from vmmr.core.errors import VmmrError


def run_git(directory: Path, *arguments: str, check: bool = True) -> str:
    """Run git in `directory` and return its stdout. With `check`, a failure raises `VmmrError`."""
    return _run_tool("git", ["git", *arguments], directory, check)


def run_dvc(directory: Path, *arguments: str) -> str:
    """Run this environment's DVC in `directory` and return its stdout, or raise `VmmrError`."""
    return _run_tool("DVC", [sys.executable, "-P", "-m", "dvc", *arguments], directory, check=True)


def _run_tool(tool_name: str, command: list[str], directory: Path, check: bool) -> str:
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)
    if check and result.returncode:
        output = (result.stderr or result.stdout).strip()
        raise VmmrError(f"{tool_name} failed in {directory}: {output}")
    return result.stdout
