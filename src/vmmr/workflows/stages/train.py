"""The `train` stage: train one experiment, once for each of its seeds."""

from vmmr.core.project import Project
from vmmr.core.training_record import TrainingRecord
from vmmr.core.utils.distributed import IS_MAIN_PROCESS, relaunch_with_torchrun
from vmmr.core.utils.files import write_json
from vmmr.data.training_set import read_training_set
from vmmr.training.train import train_model


def run_stage(project: Project, experiment: str) -> None:
    """Write a bundle and a training history for each seed of `experiment`."""
    config = project.get_training_config(experiment)
    if relaunch_with_torchrun(config.processes):
        return
    record = TrainingRecord.from_project(project)  # the user may edit the files during training
    rows = read_training_set(project.get_training_set_file(experiment))
    links = project.params.get_links(experiment)
    for seed in config.all_seeds:
        # The keys, `weights_from` and `order_from`, are also parameters of `train_model`.
        parent_bundles = {
            section: project.get_bundle_directory(parent, seed) for section, parent in links.items()
        }
        history = train_model(
            rows,
            project.get_level(experiment),
            config.model_copy(update={"seed": seed}),
            image_root=project.root,
            output_directory=project.get_bundle_directory(experiment, seed),
            checkpoint_file=project.get_checkpoint_directory(experiment) / f"seed-{seed}",
            **parent_bundles,
        )
        if IS_MAIN_PROCESS:
            write_json(project.get_history_file(experiment, seed), history)
    if IS_MAIN_PROCESS:
        write_json(project.get_extra_seeds_directory(experiment) / "seeds.json", config.all_seeds)
        record.write_json(project.get_training_record_file(experiment))
