"""Find class names that are not in the taxonomy, and suggest close matches.

Suggestions are only reported to the user. They are never applied automatically.
"""

from difflib import get_close_matches
from functools import cache, partial
from typing import Literal

import pandas as pd

from vmmr.core.taxonomy.index import MakeIndex
from vmmr.core.taxonomy.normalisation import normalise_model_name, normalise_name, split_words
from vmmr.core.taxonomy.parser import MAX_NAME_WORDS, Taxonomy
from vmmr.data.labels import find_unrecognised_rows
from vmmr.data.schemas import UnmatchedName

MAX_SUGGESTIONS = 3
MIN_SIMILARITY_RATIO = 0.72  # as difflib computes it


def find_unmatched_names(images: pd.DataFrame, taxonomy: Taxonomy) -> list[UnmatchedName]:
    """Return each source's class names whose make or model is not in `taxonomy`.

    Unknown makes come first. Simulated images, and names of only a type or a view, are ignored.
    """
    may_name_make = find_unrecognised_rows(images) | (images["make"] != "")
    rows = images[may_name_make & ~images["simulated"]]
    counts = rows.groupby(["source", "class", "make", "model"]).size()
    get_suggestions = cache(partial(suggest_names, taxonomy))
    unmatched_names: list[UnmatchedName] = [
        {
            "source": source,
            "name": name,
            "images": int(count),
            "unknown": unknown_field,
            # `name` is unused if there is a make, and omitting it gives more cache hits.
            "suggestions": get_suggestions("" if make else name, make, model),
        }
        for (source, name, make, model), count in counts.items()
        if (unknown_field := find_unknown_field(taxonomy, make, model))
    ]
    return sorted(unmatched_names, key=lambda entry: entry["unknown"] != "make")


def find_unknown_field(
    taxonomy: Taxonomy, make: str, model: str
) -> Literal["make", "model"] | None:
    """Return the first field that is not in `taxonomy`, or None. An empty `model` is accepted."""
    make_index = taxonomy.index.makes.get(normalise_name(make))
    if make_index is None:
        return "make"
    if model and not make_index.find_listed_model([model.removeprefix(make)]):
        return "model"
    return None


def suggest_names(taxonomy: Taxonomy, name: str, make: str, model: str) -> list[str]:
    """Return up to `MAX_SUGGESTIONS` names in `taxonomy` that resemble an unmatched class.

    `make` and `model` are the parsed fields of the class, and `name` is used if both are empty.
    """
    makes = taxonomy.index.makes
    if make_index := makes.get(normalise_name(make)):
        return _suggest_models(make_index, split_words(model.removeprefix(make)))

    words = split_words(model or make or name)
    suggestions = set()
    for word_count in range(1, min(MAX_NAME_WORDS, len(words)) + 1):
        prefix_words = words[:word_count]
        prefix = "".join(prefix_words)
        # The prefix may be a misspelt make, as in `Toyta Corolla`.
        for key in get_close_matches(normalise_name(prefix), makes, 1, MIN_SIMILARITY_RATIO):
            vehicle = taxonomy.parse_name(" ".join([makes[key].name, *words[word_count:]]))
            is_known = not find_unknown_field(taxonomy, vehicle.make, vehicle.model)
            suggestions.add(vehicle.model if is_known and vehicle.model else vehicle.make)
        # It may also be a model without its make, as in `Golf 2012`.
        if not prefix.isdigit():
            for candidate_make in makes.values():
                if listed_model := candidate_make.find_listed_model(prefix_words):
                    suggestions.add(f"{candidate_make.name} {listed_model}")
    return sorted(suggestions, key=lambda text: (-len(text), text))[:MAX_SUGGESTIONS]


def _suggest_models(make_index: MakeIndex, words: list[str]) -> list[str]:
    """Suggest the models that a prefix of `words` names, then those with a similar spelling."""
    model_key = normalise_model_name("".join(words))
    similar_keys = get_close_matches(
        model_key, make_index.models, MAX_SUGGESTIONS, MIN_SIMILARITY_RATIO
    )
    prefixes = ["".join(words[:end]) for end in range(len(words) - 1, 0, -1)]
    models = filter(None, (make_index.find_listed_model([key]) for key in prefixes + similar_keys))
    return [f"{make_index.name} {model}" for model in dict.fromkeys(models)][:MAX_SUGGESTIONS]
