"""The plans of the four make and model studies of Corrales Sánchez et al. (2021).

The size `full` uses the paper's hyperparameters, and `quick` is scaled down for a CPU. Table and
figure numbers are the paper's. Experiment names are stored in users' `params.yaml`.
"""

from dataclasses import replace
from typing import Any

from vmmr.core.config.params import FUSION_NAME, OWN_CLASSES
from vmmr.core.config.recipes import RECIPES
from vmmr.workflows.studies.plan import (
    ExperimentValues,
    RowSpec,
    StudyContext,
    StudyPlan,
    TableSpec,
)
from vmmr.workflows.studies.published import get_published_result

RESNET_BACKBONE = RECIPES["paper"]["backbone"]
INCEPTION_BACKBONE = "inception_v3.tv_in1k"
LOW_LEARNING_RATE = 0.001
HIGH_LEARNING_RATE = 0.01
QUICK_VALUES: ExperimentValues = {
    "backbone": "resnet18.tv_in1k",
    "image_size": 128,
    "epochs": 8,
    "head_epochs": 1,
    "step_epochs": 5,
}
PAPER_FORMATS = ("compcars", "vmmrdb", "frontal-103")
FORMATS_WITH_YEARS = ("vmmrdb", "frontal-103", "stanford", "boxcars")  # in their class names
IN_DOMAIN_METRICS = "top-1 / top-5"
PREVENTION_METRICS = "PREVENTION front / rear / all"


def build_curriculum_plan(context: StudyContext) -> StudyPlan:
    """Plan Tables 3 to 5, which compare incremental and progressive with standard training."""
    plan = StudyPlan()
    source = context.config.sources[0]
    is_paper_dataset = context.get_format(source) == "compcars"

    def add_experiment(
        key: str, title: str, baseline: str = "", backbone: str = RESNET_BACKBONE, **overrides: Any
    ) -> RowSpec:
        name = f"curriculum-{key}"
        values = {"level": _get_model_level(context, source), "classes": OWN_CLASSES} | overrides
        quick_values = {"max_classes": 30, "max_images": 450}
        if overrides.get("learning_rate") == LOW_LEARNING_RATE:
            quick_values["batch_size"] = 16  # more steps, to converge on so few images
        plan.experiments[name] = _build_values(context, [source], backbone, quick_values, values)
        published_result = get_published_result("curriculum", key) if is_paper_dataset else ""
        return RowSpec(name, title, published_result, baseline)

    def add_incremental_pair(key_prefix: str, title_prefix: str, backbone: str) -> list[RowSpec]:
        """Add a standard run, and a run that starts from the weights of a make classifier."""
        overrides: ExperimentValues = {
            "backbone": backbone,
            "schedule": "constant",
            "learning_rate": LOW_LEARNING_RATE,
        }
        standard_title = f"{title_prefix}standard, learning rate {LOW_LEARNING_RATE}"
        standard = add_experiment(f"{key_prefix}standard", standard_title, **overrides)
        pretraining = add_experiment(f"{key_prefix}makes", "", level="make", **overrides)
        incremental_title = f"{title_prefix}incremental, learning rate {LOW_LEARNING_RATE}"
        incremental = add_experiment(
            f"{key_prefix}incremental", incremental_title, standard.experiment, **overrides
        )
        plan.weights_from[incremental.experiment] = pretraining.experiment
        return [standard, incremental]

    def add_progressive(
        classes_per_epoch: int, learning_rate: float, standard: RowSpec, order: str = "easiest"
    ) -> RowSpec:
        """Add a run that introduces classes gradually, ordered by their accuracy in `standard`."""
        key = f"by{classes_per_epoch}-{'slow' if learning_rate == LOW_LEARNING_RATE else 'fast'}"
        if order != "easiest":
            key += f"-{order}"
        overrides: ExperimentValues = {
            "progressive": classes_per_epoch,
            "order": order,
            "head_epochs": 0,
            "schedule": "constant",
            "learning_rate": learning_rate,
        }
        if classes_per_epoch == 5 and not context.is_quick:
            overrides["epochs"] = 80
            if is_paper_dataset:
                overrides["start_classes"] = 50  # the last class is then added in epoch 78
        order_text = "random order" if order == "random" else f"{order} first"
        title = (
            f"{classes_per_epoch} classes per epoch, {order_text}, learning rate {learning_rate}"
        )
        row = add_experiment(key, title, standard.experiment, **overrides)
        if order != "random":
            plan.order_from[row.experiment] = standard.experiment
        return row

    resnet_title_prefix = "" if context.is_quick else "ResNet-50, "
    incremental_rows = add_incremental_pair("", resnet_title_prefix, RESNET_BACKBONE)
    standard_low, incremental = incremental_rows
    if not context.is_quick:
        incremental_rows += add_incremental_pair("inception-", "InceptionV3, ", INCEPTION_BACKBONE)
    standard_high = add_experiment(
        "standard-step", f"standard, learning rate {HIGH_LEARNING_RATE} with step decay"
    )
    by10_low = add_progressive(10, LOW_LEARNING_RATE, standard_low)
    by5_low = add_progressive(5, LOW_LEARNING_RATE, standard_low)
    by10_high = add_progressive(10, HIGH_LEARNING_RATE, standard_high)
    by5_high = add_progressive(5, HIGH_LEARNING_RATE, standard_high)
    progressive_rows = [standard_low, standard_high, by10_low, by5_low, by10_high, by5_high]
    order_rows = [standard_high, by10_high]
    for order in ("random", "hardest"):
        row = add_progressive(10, HIGH_LEARNING_RATE, standard_high, order)
        order_rows.append(replace(row, baseline=by10_high.experiment))

    rows_by_title = {
        "Table 3: incremental learning (makes first, then models)": incremental_rows,
        "Table 4: progressive learning": progressive_rows,
        "Table 5: class order in progressive learning": order_rows,
    }
    plan.tables = [
        TableSpec(title, "in-domain", IN_DOMAIN_METRICS, rows)
        for title, rows in rows_by_title.items()
    ]
    plan.recall_differences = {
        "figures-3-4-incremental": (standard_low.experiment, incremental.experiment),
        "figure-5-rate-0.001": (standard_low.experiment, by10_low.experiment),
        "figure-5-rate-0.01": (standard_high.experiment, by10_high.experiment),
    }
    return plan


def build_datasets_plan(context: StudyContext) -> StudyPlan:
    """Plan Table 7, which reports each source's in-domain accuracy at each of its levels."""
    plan = StudyPlan()
    quick_values = {"max_classes": 50, "max_images": 900}
    rows = []
    for source in context.config.sources:
        format_name = context.get_format(source)
        levels_by_task = {"makes": "make", "models": _get_model_level(context, source)}
        if format_name in FORMATS_WITH_YEARS:
            levels_by_task["finest"] = "class"
        for task, level in levels_by_task.items():
            name = f"datasets-{source}-{task}"
            values = {"level": level, "classes": OWN_CLASSES}
            plan.experiments[name] = _build_values(
                context, [source], INCEPTION_BACKBONE, quick_values, values
            )
            published_result = get_published_result("datasets", f"{format_name}-{task}")
            row = RowSpec(name, f"{source}, {task}", published_result)
            rows.append(row)
            plan.recall_histograms[f"figures-6-7-{source}-{task}"] = [row]
    title = "Table 7: in-domain accuracy of each dataset"
    plan.tables = [TableSpec(title, "in-domain", IN_DOMAIN_METRICS, rows)]
    return plan


def build_losses_plan(context: StudyContext) -> StudyPlan:
    """Plan Tables 8 and 9, which compare methods for class imbalance with plain cross-entropy."""
    plan = StudyPlan()
    source = context.config.sources[0]
    is_paper_dataset = context.get_format(source) == "vmmrdb"
    overrides_by_method: dict[str, ExperimentValues] = {
        "plain": {},
        "standard": {"weighting": "standard"},
        "normalised": {"weighting": "normalised"},
        "log": {"weighting": "log"},
        "focal": {"loss": "focal"},
    }
    if not context.is_quick:
        overrides_by_method |= {
            "class-balanced": {"weighting": "class-balanced"},
            "logit-adjusted": {"logit_adjustment": 1.0},
            "balanced-sampling": {"sampling": "balanced"},
        }
    # A few hundred images are too few for all classes, and the shared ones can be tested
    # out-of-domain.
    classes = FUSION_NAME if context.is_quick else OWN_CLASSES
    quick_values = {"max_images": 750, "epochs": 6, "step_epochs": 4}
    published_metrics = f"{IN_DOMAIN_METRICS}; {PREVENTION_METRICS}"
    for task, level, table_number, figure_numbers in (
        ("makes", "make", 8, "6-8-9"),
        ("models", "model", 9, "7-10-11"),
    ):
        rows = []
        for method, overrides in overrides_by_method.items():
            name = f"losses-{task}-{method}"
            values = {"level": level, "classes": classes} | overrides
            plan.experiments[name] = _build_values(
                context, [source], INCEPTION_BACKBONE, quick_values, values
            )
            published_result = (
                get_published_result("losses", f"{task}-{method}") if is_paper_dataset else ""
            )
            baseline = f"losses-{task}-plain" if overrides else ""
            rows.append(RowSpec(name, method, published_result, baseline))
        title = f"Table {table_number}: loss functions, for {task}"
        plan.tables.append(TableSpec(title, "out-of-domain", published_metrics, rows))
        plan.recall_histograms[f"figures-{figure_numbers}-{task}"] = rows
    return plan


def build_cross_dataset_plan(context: StudyContext) -> StudyPlan:
    """Plan Tables 11 and 12, which train on all sources and on each, and test on every set."""
    plan = StudyPlan()
    sources = context.config.sources
    are_paper_datasets = sorted(map(context.get_format, sources)) == sorted(PAPER_FORMATS)
    training_sets = {FUSION_NAME: sources} | {source: [source] for source in sources}
    quick_values = {"max_images": 900}
    published_metrics = f"top-1 on Fusion / CompCars / VMMRdb / Frontal-103; {PREVENTION_METRICS}"
    for task, level, table_number, preset in (
        ("makes", "make", 11, "fusion-makers"),
        ("models", "model", 12, "fusion-models"),
    ):
        values = {"level": level, "classes": preset if are_paper_datasets else FUSION_NAME}
        pooled_experiment = f"cross-{task}-{FUSION_NAME}"
        rows = []
        for training_set, training_sources in training_sets.items():
            name = f"cross-{task}-{training_set}"
            plan.experiments[name] = _build_values(
                context, training_sources, INCEPTION_BACKBONE, quick_values, values
            )
            published_key = f"{task}-{context.get_format(training_set) or FUSION_NAME}"
            published_result = (
                get_published_result("cross-dataset", published_key) if are_paper_datasets else ""
            )
            baseline = "" if name == pooled_experiment else pooled_experiment
            rows.append(RowSpec(name, training_set, published_result, baseline))
        title = f"Table {table_number}: cross-dataset accuracy, for {task}"
        plan.tables.append(TableSpec(title, "per-test-set", published_metrics, rows))
        plan.galleries[f"figure-{table_number + 1}-{task}"] = pooled_experiment
    return plan


def _get_model_level(context: StudyContext, source: str) -> str:
    """Keep the 431 classes of CompCars as the paper does: the taxonomy would merge some of them."""
    return "class" if context.get_format(source) == "compcars" else "model"


def _build_values(
    context: StudyContext,
    sources: list[str],
    backbone: str,
    quick_values: ExperimentValues,
    values: ExperimentValues,
) -> ExperimentValues:
    """Return an experiment with the recipe `paper`.

    `backbone` applies at the full size, `quick_values` at the quick size, and `values` at both.
    """
    size_values = QUICK_VALUES | quick_values if context.is_quick else {"backbone": backbone}
    return {
        "sources": sources,
        "recipe": "paper",
        **size_values,
        **values,
        "seeds": context.config.seeds,
    }
