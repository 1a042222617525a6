"""The `weights_from` and `order_from` stages: make one experiment depend on another in DVC."""

from vmmr.core.bundle import compute_bundle_hash
from vmmr.core.project import Project
from vmmr.core.utils.files import write_json


def run_stage(project: Project, experiment: str, section: str) -> None:
    """Write the bundle hashes, by seed, of the experiment that `experiment` is linked to.

    `section` is the section of `params.yaml` that holds the link: `weights_from` or `order_from`.
    """
    parent = project.params.get_links(experiment)[section]
    seeds = project.params.get_experiment(parent).all_seeds
    hashes = {
        seed: compute_bundle_hash(project.get_bundle_directory(parent, seed)) for seed in seeds
    }
    write_json(project.get_links_directory(experiment) / f"{section}.json", {"models": hashes})
