"""vmmr installs and runs on other platforms and in other environments."""

import sys
import tomllib
from pathlib import Path

import pytest
import transformers
from packaging.requirements import Requirement
from support.commands import run_command

from vmmr.core.config.recipes import DEFAULT_BACKBONE
from vmmr.core.errors import VmmrError
from vmmr.models.network.huggingface import validate_backbone

REPOSITORY_ROOT = Path(__file__).parents[1]
RENDER_WITHOUT_EMBREE = """
import pkgutil, sys
from pathlib import Path
sys.modules["embreex"] = None  # makes the import fail
import vmmr.data.simulation, vmmr.workflows
for package in (vmmr.data.simulation, vmmr.workflows):
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        __import__(module.name)
from vmmr.data.simulation.renderer.mesh import Mesh
try:
    Mesh._embree_scene.func(None)
except vmmr.VmmrError as error:
    print(error)
"""


def test_every_dependency_for_arm_linux_has_a_wheel():
    project = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]
    environment = {"sys_platform": "linux", "platform_machine": "aarch64"}
    excluded_names = {
        requirement.name
        for requirement in map(Requirement, project["dependencies"])
        if requirement.marker and not requirement.marker.evaluate(environment)
    }
    names_without_wheel = set()
    for package in tomllib.loads((REPOSITORY_ROOT / "uv.lock").read_text())["package"]:
        urls = " ".join(wheel["url"] for wheel in package.get("wheels", []))
        if "linux" in urls and "aarch64" not in urls and "none-any" not in urls:
            names_without_wheel.add(package["name"])
    assert names_without_wheel == excluded_names == {"embreex"}


def test_only_rendering_needs_embree(tmp_path):
    result = run_command(tmp_path, sys.executable, "-c", RENDER_WITHOUT_EMBREE)
    assert "no build for ARM Linux" in result.stdout


@pytest.mark.parametrize("under_torchrun", [False, True])
def test_empty_rank_variable_is_ignored(tmp_path, monkeypatch, under_torchrun):
    monkeypatch.setenv("RANK", "")
    if under_torchrun:
        monkeypatch.setenv("TORCHELASTIC_RUN_ID", "1")
    script = "from vmmr.core.utils.distributed import RANK; print(RANK)"
    assert run_command(tmp_path, sys.executable, "-c", script).stdout == "0\n"


def test_siglip_1_tokeniser_is_available():
    assert not hasattr(transformers.SiglipTokenizer, "_backends")  # marks a missing dependency


def test_default_backbone_revision_is_pinned(monkeypatch):
    def reject_revision(name, revision, **options):
        raise OSError(revision)

    monkeypatch.setattr(transformers.AutoConfig, "from_pretrained", reject_revision)
    with pytest.raises(VmmrError, match=r"Cause: [0-9a-f]{40}$"):
        validate_backbone(DEFAULT_BACKBONE)
