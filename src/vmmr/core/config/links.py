"""Validation of the dependencies between experiments: `weights_from` and `order_from`."""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter

from vmmr.core.config.recipes import TrainingConfig
from vmmr.core.errors import suggest_alternative


def validate_links(
    experiments: Mapping[str, TrainingConfig],
    weights_from: Mapping[str, str],
    order_from: Mapping[str, str],
) -> None:
    """Raise `ValueError` unless the links form an acyclic graph of compatible `experiments`.

    `weights_from` and `order_from` map an experiment's name to the name of its dependency.
    """
    dependencies: dict[str, set[str]] = {name: set() for name in experiments}
    for section, links in (("weights_from", weights_from), ("order_from", order_from)):
        for name, dependency in links.items():
            for linked_name in (name, dependency):
                if linked_name not in experiments:
                    hint = suggest_alternative(linked_name, experiments)
                    raise ValueError(f"{section}: '{linked_name}' is not an experiment. {hint}")
            dependencies[name].add(dependency)

    try:
        TopologicalSorter(dependencies).prepare()
    except CycleError as error:
        cycle = " depends on ".join(reversed(error.args[1]))
        raise ValueError(
            f"dependency cycle: {cycle}. Remove a link from `weights_from` or `order_from`."
        ) from None

    for name, config in experiments.items():
        if error_message := config.find_link_error(name in weights_from, name in order_from):
            raise ValueError(f"experiments.{name} {error_message}")
        parent_config = experiments[weights_from.get(name, name)]
        if (parent_config.backbone, parent_config.family) != (config.backbone, config.family):
            raise ValueError(
                f"weights_from.{name}: '{weights_from[name]}' is not a fine-tuned "
                f"{config.backbone}. Give both experiments the same `backbone` and `recipe`."
            )
