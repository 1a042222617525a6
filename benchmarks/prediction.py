"""The `predict` benchmark: the zero-shot model against the same backbone in transformers."""

from collections.abc import Iterator
from functools import partial
from itertools import batched, product
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image

import vmmr
from benchmarks.flops import IS_FLOAT32_CPU
from benchmarks.timing import BenchmarkResult, compute_speedup, run_interleaved, time_call
from benchmarks.workers import start_worker
from vmmr.core.config.recipes import DEFAULT_BACKBONE, ZERO_SHOT
from vmmr.core.utils.parallel import map_in_threads
from vmmr.models.anchored.model import AnchoredModel
from vmmr.models.network.device import select_device, select_dtype

type PredictionRun = tuple[float, list[str | None]]  # seconds, predicted labels

RUN_COUNT = 2
IMAGE_COUNT = 1000
IMAGES_PER_RUN = IMAGE_COUNT // 2 if IS_FLOAT32_CPU else IMAGE_COUNT


def measure_prediction_time(manifest: pd.DataFrame) -> BenchmarkResult:
    """Time the prediction of the first `IMAGE_COUNT` images of `manifest`, including decoding."""
    rows = manifest.iloc[np.arange(RUN_COUNT * IMAGES_PER_RUN) % IMAGE_COUNT]
    paths_by_run = [list(paths) for paths in batched(rows["path"], IMAGES_PER_RUN, strict=True)]
    with (
        start_worker(_time_vmmr_predictions, paths_by_run) as run_vmmr,
        start_worker(_time_transformers_predictions, paths_by_run) as run_baseline,
    ):
        vmmr_runs, baseline_runs = run_interleaved(RUN_COUNT, run_vmmr, run_baseline)

    def compute_top1(runs: list[PredictionRun]) -> float:
        predicted_labels = [label for _, labels in runs for label in labels]
        return round(100 * np.mean(rows["label"] == predicted_labels), 1)

    return compute_speedup(
        [seconds for seconds, _ in vmmr_runs],
        [seconds for seconds, _ in baseline_runs],
        photos=IMAGES_PER_RUN,
        top1=compute_top1(vmmr_runs),
        baseline_top1=compute_top1(baseline_runs),
    )


def _time_vmmr_predictions(paths_by_run: list[list[str]]) -> Iterator[PredictionRun]:
    predictor = vmmr.load(ZERO_SHOT)
    predictor.predict(paths_by_run[0][:8])  # warm-up
    for paths in paths_by_run:
        seconds, predictions = time_call(partial(predictor.predict, paths))
        yield seconds, [prediction["label"] for prediction in predictions]


@torch.inference_mode()
def _time_transformers_predictions(paths_by_run: list[list[str]]) -> Iterator[PredictionRun]:
    """Time transformers at its fastest dtype and batch size, with vmmr's classification head.

    Threads decode the images while the model runs.
    """
    from transformers import AutoImageProcessor, SiglipVisionModel, logging

    logging.set_verbosity_error()  # otherwise it lists the text encoder's weights as unused
    device = select_device()
    predictor = vmmr.load(ZERO_SHOT)
    classifier = predictor.classifier
    assert isinstance(classifier, AnchoredModel)
    processor = AutoImageProcessor.from_pretrained(DEFAULT_BACKBONE)
    load_model = partial(SiglipVisionModel.from_pretrained, DEFAULT_BACKBONE, use_kernels=False)
    distinct_dtypes = dict.fromkeys((select_dtype(device), torch.float32))
    models = [load_model(dtype=dtype).to(device) for dtype in distinct_dtypes]

    def predict_labels(paths: list[str], model: Any, batch_size: int) -> list[str | None]:
        feature_batches = []
        images = map_in_threads(lambda path: Image.open(path).convert("RGB"), paths)
        for batch in batched(images, batch_size, strict=False):
            pixels = processor(list(batch), return_tensors="pt")["pixel_values"]
            output = model(pixel_values=pixels.to(device, model.dtype))
            feature_batches.append(output.pooler_output.float().cpu())
        features = torch.nn.functional.normalize(torch.cat(feature_batches))
        logits = classifier.classify_features(features).logits
        return [predictor.classes[index] for index in logits.argmax(axis=1)]

    batch_sizes = (8, 32) if device.type == "cpu" else (64, 256)
    tuning_paths = paths_by_run[0][: max(batch_sizes)]
    predict_labels(tuning_paths[: min(batch_sizes)], models[0], min(batch_sizes))  # warm-up
    best_model, best_batch_size = min(
        product(models, batch_sizes),
        key=lambda candidate: time_call(partial(predict_labels, tuning_paths, *candidate))[0],
    )
    for paths in paths_by_run:
        yield time_call(partial(predict_labels, paths, best_model, best_batch_size))
