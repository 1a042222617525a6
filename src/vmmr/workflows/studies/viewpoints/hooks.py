"""The hooks of the study `views`.

The `check` stage imports this module, so pandas and the renderer are imported inside functions.
"""

from pathlib import Path

from vmmr.core.config.params import OWN_CLASSES, StudyConfig
from vmmr.core.config.recipes import BOOSTING, DEFAULT_RECIPE, RECIPES
from vmmr.core.constants import BACKGROUND
from vmmr.core.errors import VmmrError
from vmmr.core.project import Project
from vmmr.workflows.studies.plan import RowSpec, StudyContext, StudyPlan, TableSpec
from vmmr.workflows.studies.schemas import StudyTable

CAPTION_TEMPLATE = (
    "Size: {size}. Accuracies are in %. Unless a table mentions photos, it is computed on "
    "simulated images of held-out vehicles, half of them from between the standard views. A view "
    "counts as correct only if the type is correct too. The published results are from other data."
)


def build_photo_plan(context: StudyContext) -> StudyPlan:
    """Plan the part on real photos: the default recipe against boosting, on each source."""
    plan = StudyPlan()
    rows = []
    for source in context.config.sources:
        for recipe, baseline in ((BOOSTING, ""), (DEFAULT_RECIPE, f"views-{source}-{BOOSTING}")):
            name = f"views-{source}-{recipe}"
            plan.experiments[name] = {
                "sources": [source],
                "recipe": recipe,
                "level": "type",
                "classes": OWN_CLASSES,
                "seeds": context.config.seeds,
            }
            if "open_set" in RECIPES[recipe]:
                plan.experiments[name]["open_set"] = False
            rows.append(RowSpec(name, f"{source}, {recipe}", baseline=baseline))
    plan.tables = [TableSpec("Type accuracy after training on photos", "per-test-set", "", rows)]
    return plan


def select_sources_with_types(project: Project) -> list[str]:
    """Return the user's sources with at least two of the simulated types, counting `background`."""
    from vmmr.data.readers.factory import DatasetLocation
    from vmmr.data.viewpoints import SIMULATED_TYPES

    sources = []
    for source in project.params.user_sources:
        location = DatasetLocation.from_config(
            project.dataset_paths[source], project.params.datasets[source]
        )
        annotations = location.read_annotations(project.taxonomy).annotations
        vehicle_types = {annotation.vehicle.type for annotation in annotations}
        if len(vehicle_types & {*SIMULATED_TYPES, BACKGROUND}) >= 2:
            sources.append(source)
    return sources


def compute_mesh_inputs(project: Project, config: StudyConfig) -> dict[str, str]:
    """Return the fingerprint of the files in `config.meshes`, or {} if it is not set."""
    if not config.meshes:
        return {}
    mesh_path = project.checkout_root / config.meshes
    if not mesh_path.exists():
        raise VmmrError(f"{mesh_path} does not exist. Fix studies.views.meshes in params.yaml.")
    from vmmr.data.simulation.vehicles.mesh_loader import compute_mesh_fingerprint, find_meshes

    return {"meshes": compute_mesh_fingerprint(find_meshes(mesh_path))}


def write_simulated_outputs(
    project: Project, config: StudyConfig, output_directory: Path
) -> list[StudyTable]:
    """Import and call `run_simulated_study`."""
    from vmmr.workflows.studies.viewpoints.run import run_simulated_study

    return run_simulated_study(project, config, output_directory)
