"""Validation of the estimators' arguments, with the same rules as scikit-learn.

Each function raises a ValueError that names the parameter and its value.
"""

import math
from collections.abc import Sequence
from numbers import Integral, Number, Real

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from vmmr.models.boosting.ensemble import Array

MAX_SEED = 2**32 - 1


def validate_positive_integer(name: str, value: object, maximum: float = math.inf) -> None:
    """Require an integer from 1 to `maximum`, inclusive."""
    if not (isinstance(value, Integral) and 1 <= int(value) <= maximum):
        limits = "of at least 1" if maximum == math.inf else f"from 1 to {maximum}"
        raise ValueError(f"{name} must be an integer {limits}. Got {value!r}.")


def validate_positive_number(name: str, value: object, upper_bound: float = math.inf) -> None:
    """Require a real number strictly between 0 and `upper_bound`."""
    if not (isinstance(value, Real) and 0 < float(value) < upper_bound):
        raise ValueError(
            f"{name} must be a number in the open interval (0, {upper_bound}). Got {value!r}."
        )


def validate_boolean(name: str, value: object) -> None:
    """Require a Python or NumPy boolean."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False. Got {value!r}.")


def validate_choice(name: str, value: object, choices: Sequence[str]) -> None:
    """Require one of the strings in `choices`."""
    if not (isinstance(value, str) and value in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}. Got {value!r}.")


def validate_random_state(value: object) -> None:
    """Require None, a 32-bit seed or a `RandomState`."""
    is_seed = isinstance(value, Integral) and 0 <= int(value) <= MAX_SEED
    if not (value is None or is_seed or isinstance(value, np.random.RandomState)):
        raise ValueError(
            f"random_state must be None, an integer from 0 to {MAX_SEED} or a "
            f"numpy.random.RandomState. Got {value!r}."
        )


def validate_sample_weight(sample_weight: ArrayLike | None, features: Array) -> Array:
    """Return one weight per row of `features`, in its dtype.

    None means a weight of 1, and a scalar applies to every row. The weights must be non-negative
    and not all zero.
    """
    sample_count = len(features)
    if sample_weight is None:
        return np.ones(sample_count, features.dtype)
    if isinstance(sample_weight, Number):
        weights = np.full(sample_count, sample_weight, features.dtype)
    else:
        weights = check_array(
            sample_weight,
            ensure_2d=False,
            dtype=features.dtype,
            order="C",
            input_name="sample_weight",
        )
    if weights.shape != (sample_count,):
        raise ValueError(
            f"sample_weight must be a scalar or have shape ({sample_count},). "
            f"Got shape {weights.shape}."
        )
    if weights.min() < 0:
        raise ValueError(f"sample_weight must be non-negative. Got {weights.min()}.")
    if not weights.any():
        raise ValueError("sample_weight must contain a positive value. Got only zeros.")
    return weights
