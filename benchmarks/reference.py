"""`python -m benchmarks.reference`: train the tuned baseline for all its epochs.

This writes the baseline's accuracy to `reference.json`, as the target of `to_accuracy`.
"""

import tempfile
from copy import deepcopy
from pathlib import Path

import pandas as pd

from benchmarks.dataset import copy_to_class_directories, load_manifest, select_splits
from benchmarks.timing import describe_cpu, time_call
from vmmr.core.utils.console import log_info
from vmmr.core.utils.files import write_json
from vmmr.data.training_set import compute_content_hash

EPOCH_COUNT = 13
REFERENCE_FILE = Path(__file__).with_suffix(".json")
SPLITS_BY_TEST_SET = {"home": "test", "commons": "external"}


def compute_dataset_hash(manifest: pd.DataFrame) -> str:
    """Return the content hash of the rows of `manifest` that belong to a shared class."""
    return compute_content_hash(manifest[manifest["shared"]])


def train_baseline(manifest: pd.DataFrame, work_directory: Path) -> dict[str, float]:
    """Train the tuned baseline, and return its best epoch's top-1 percentage on each test set."""
    from benchmarks.baselines import PAPER_CONFIG, BaselineTrainer, create_timm_loader
    from vmmr.core.utils.parallel import get_cpu_count

    training_rows = copy_to_class_directories(select_splits(manifest, "train"), work_directory)
    trainer = BaselineTrainer(sorted(training_rows["label"].unique()), is_tuned=True)
    loader = create_timm_loader(work_directory, get_cpu_count() // 2)

    def evaluate_split(split: str) -> float:
        rows = select_splits(manifest, split)
        return trainer.compute_top1(rows["path"].tolist(), rows["label"].tolist())

    best_top1 = -1.0
    for epoch in range(EPOCH_COUNT):
        decay_count = max(epoch - PAPER_CONFIG.head_epochs, 0) // PAPER_CONFIG.step_epochs
        trainer.optimiser.param_groups[0]["lr"] = PAPER_CONFIG.learning_rate * 0.1**decay_count
        loss = trainer.train_epoch(loader, head_only=epoch < PAPER_CONFIG.head_epochs)
        validation_top1 = evaluate_split("validation")
        log_info(f"Epoch {epoch + 1}: loss {loss:.3f}, validation top-1 {validation_top1}%")
        if validation_top1 >= best_top1:
            best_top1 = validation_top1
            best_weights = deepcopy(trainer.model.state_dict())
    trainer.model.load_state_dict(best_weights)
    return {name: evaluate_split(split) for name, split in SPLITS_BY_TEST_SET.items()}


def main() -> None:
    """Train the baseline and overwrite `REFERENCE_FILE`."""
    manifest = load_manifest()
    with tempfile.TemporaryDirectory() as temporary_directory:
        seconds, top1 = time_call(lambda: train_baseline(manifest, Path(temporary_directory)))
    log_info(f"Training took {seconds / 60:.0f} minutes.")
    reference = {"top1": top1, "photos": compute_dataset_hash(manifest), "hardware": describe_cpu()}
    write_json(REFERENCE_FILE, reference)


if __name__ == "__main__":
    main()
