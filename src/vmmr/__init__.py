"""Train, compare and promote vehicle classifiers that generalise to unseen cameras."""

# Without this, `inspect.signature(load)` would evaluate the names imported for type checking only.
from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from vmmr.core.crop import Crop
from vmmr.core.errors import VmmrError

if TYPE_CHECKING:
    import os

    from vmmr.core.constants import ClassList, Level
    from vmmr.inference.predictor import Predictor
    from vmmr.models.boosting.hog import hog
    from vmmr.training.boosting.gentleboost import GentleBoostClassifier
    from vmmr.training.boosting.samme_r import SammeRClassifier

__all__ = ["Crop", "GentleBoostClassifier", "SammeRClassifier", "VmmrError", "hog", "load"]

# Public names that are imported on first access, and the modules that define them.
_LAZY_EXPORTS = {
    "GentleBoostClassifier": "vmmr.training.boosting.gentleboost",
    "SammeRClassifier": "vmmr.training.boosting.samme_r",
    "hog": "vmmr.models.boosting.hog",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY_EXPORTS:
        raise AttributeError(f"module 'vmmr' has no attribute '{name}'")
    return getattr(import_module(_LAZY_EXPORTS[name]), name)


def load(
    ref: str | os.PathLike[str], *, level: Level | None = None, classes: ClassList | None = None
) -> Predictor:
    """Load a model and return its `Predictor`.

    Args:
        ref: `"zero-shot"` for the built-in model, which downloads its backbone on first use; a
            registry URI such as `"models:/vmmr-make@champion"`; the name of an experiment in the
            project that contains the working directory; the path of a bundle directory; or
            `"champion"` for that project's champion at `level`, with its champions at the other
            levels supplying their attributes.
        level: The label level, such as `"make"`, `"model"` or `"type"`. The built-in model
            defaults to `"make"`, and `"champion"` to the project's level. Any other model accepts
            only the level that it was trained at.
        classes: For the built-in model only: the class names that replace its catalogue, as a
            sequence or as the path of a UTF-8 file with one name per line.

    Raises:
        VmmrError: If `ref` cannot be resolved, its bundle is corrupt or has a newer format, or
            the model does not support `level` or `classes`.
    """
    from vmmr.registry.resolver import load_predictor  # deferred to keep `import vmmr` fast

    return load_predictor(ref, level, classes)
