"""Training in two CPU processes under torchrun."""

import json

import pandas as pd
import torch
from safetensors.torch import load_file
from support.commands import edit_params, run_command
from support.images import write_colour_dataset

# No batch norm and no augmentation, which differ between processes. The odd batch size gives the
# processes unequal shards.
BASE_OVERRIDES = {
    "backbone": "test_vit",
    "pretrained": "false",
    "image_size": 32,
    "augmentation": "none",
    "epochs": 2,
    "head_epochs": 1,
    "batch_size": 7,
    "learning_rate": 0.002,
}


def test_ddp_update_matches_single_process(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("VMMR_PRECISION", "float32")
    write_colour_dataset(tmp_path / "images")

    def train_weights(name, **overrides):
        command = ["vmmr", "train", "--recipe", "paper", "--data", "images", "--out", name]
        for key, value in (BASE_OVERRIDES | overrides).items():
            command += ["-S", f"{key}={value}"]
        stderr = run_command(tmp_path, *command).stderr
        return load_file(tmp_path / name / "weights.safetensors"), stderr

    single_weights, _ = train_weights("single")
    ddp_weights, ddp_stderr = train_weights("ddp", processes=2)
    initial_weights, _ = train_weights("initial", learning_rate=1e-20)
    assert ddp_stderr.count("Epoch 2/2") == 1
    for key in ("head.weight", "blocks.0.mlp.fc1.weight"):
        update_norm = (single_weights[key] - initial_weights[key]).norm()
        assert update_norm > 0
        assert torch.dist(single_weights[key], ddp_weights[key]) < 1e-3 * update_norm


def test_sharded_pipeline_scores_each_image_once(sample_copy, tiny_backbone, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with edit_params(sample_copy) as params:
        params["experiments"]["single"] = {"backbone": tiny_backbone, "processes": 1}
        params["experiments"]["sharded"] = {"backbone": tiny_backbone, "processes": 2}
    run_command(sample_copy, "dvc", "repro", "evaluate@sharded", "evaluate@single")
    single, sharded = (
        pd.read_parquet(sample_copy / f"build/evaluation/{name}/predictions.parquet")
        for name in ("single", "sharded")
    )
    assert single["path"].equals(sharded["path"])
    assert sharded["path"].is_unique
    assert (single["guesses"].map(tuple) == sharded["guesses"].map(tuple)).mean() > 0.97
    assert json.loads((sample_copy / "build/history/sharded.json").read_bytes())
