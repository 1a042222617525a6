"""The bundle format: a directory with `bundle.json` and safetensors files, and no pickle."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import Field
from safetensors import SafetensorError

from vmmr.core.config.families import FAMILIES, FamilyName, ModelFamily
from vmmr.core.config.recipes import LabelMergeConfig
from vmmr.core.config.schema import StrictModel, validate_format_version
from vmmr.core.constants import Level
from vmmr.core.crop import ResizeConfig
from vmmr.core.errors import VmmrError
from vmmr.core.utils.files import compute_digest, read_json, write_atomically, write_json

# Version 2 added the boosting family, 3 `held_out.json`, and 4 open-set heads and colours.
FORMAT_VERSION = 4
BASE_FORMAT_VERSION = 3  # written when it suffices, so that the bundle loads in older releases
METADATA_FILENAME = "bundle.json"
WEIGHTS_FILENAME = "weights.safetensors"
HEAD_FILENAME = "head.safetensors"  # separate, so that DVC stores a frozen backbone only once
HELD_OUT_FILENAME = "held_out.json"
SEEN_IMAGES_FILENAME = "seen_images.json"  # optional, and ignored by releases that predate it
BUNDLE_FILENAMES = {
    METADATA_FILENAME,
    WEIGHTS_FILENAME,
    HEAD_FILENAME,
    HELD_OUT_FILENAME,
    SEEN_IMAGES_FILENAME,
}


class VisionTransformerConfig(StrictModel):
    """The architecture of a vision-language model's image encoder."""

    family: Literal["siglip", "clip"]
    activation: Literal["gelu_pytorch_tanh", "gelu", "quick_gelu"]
    patch: int = Field(ge=1)  # patch size in pixels
    width: int = Field(ge=1, le=8192)  # token dimension
    depth: int = Field(ge=1, le=256)  # number of transformer blocks
    heads: int = Field(ge=1)  # number of attention heads
    hidden: int = Field(ge=1, le=65_536)  # hidden dimension of each MLP
    features: int = Field(ge=1, le=8192)  # dimension of the output embedding
    epsilon: float  # of the layer normalisation
    logit_scale: float  # converts an image-text cosine similarity to a logit


class BackboneMetadata(StrictModel):
    """The name, licence and architecture of a model's backbone."""

    name: str
    licence: str
    tower: VisionTransformerConfig | None = None  # None for timm, where `name` defines the model


class Preprocessing(StrictModel):
    """The input transform: resize, scale to [0, 1], subtract `mean` and divide by `std`."""

    size: int = Field(ge=1, le=4096)  # width in pixels
    height: int | None = Field(default=None, ge=1, le=4096)  # None for a square input
    crop: bool = False  # centre-crop to the aspect ratio instead of stretching
    mean: list[float] = Field(default=[0.0] * 3, min_length=3, max_length=3)
    std: list[float] = Field(default=[1.0] * 3, min_length=3, max_length=3)

    @property
    def resize_config(self) -> ResizeConfig:
        """The resizing step of the transform."""
        return ResizeConfig(self.size, self.height or self.size, self.crop)


class TrainingData(StrictModel):
    """A summary of a model's training data. The defaults describe an untrained model."""

    hash: str = ""
    images: int = 0
    sources: list[str] = Field(default=[])
    simulated: bool = False


class AddedClass(StrictModel):
    """A class that `vmmr add-class` added after training."""

    label: str
    photos: int  # number of example images


class BundleMetadata(StrictModel):
    """The content of `bundle.json`: everything about a model except its weights.

    It contains no timestamps or paths, so identical training runs write identical files.
    """

    format_version: int = BASE_FORMAT_VERSION
    family: FamilyName
    level: Level
    classes: list[str] = Field(min_length=1)
    backbone: BackboneMetadata
    preprocessing: Preprocessing
    temperature: float = Field(default=1.0, gt=0)  # divides the logits before the softmax
    data: TrainingData
    added: list[AddedClass] = Field(default=[])
    settings: dict[str, Any]  # from `TrainingConfig.dump_recipe_values`
    best_epoch: int = 1

    @property
    def model_family(self) -> ModelFamily:
        """The capabilities of `family`."""
        return FAMILIES[self.family]

    @property
    def is_open_set(self) -> bool:
        """Whether the model contains the catalogue."""
        return bool(self.settings.get("open_set"))

    @property
    def label_merges(self) -> LabelMergeConfig:
        """The merges of types and viewpoints that the model was trained with."""
        merge_keys = self.settings.keys() & LabelMergeConfig.model_fields
        return LabelMergeConfig(**{key: self.settings[key] for key in merge_keys})


@dataclass(frozen=True)
class TrainingResult:
    """A trained model that is ready for `write_bundle`, and its training history."""

    metadata: BundleMetadata
    tensor_files: dict[str, bytes]  # safetensors content by filename
    history: list[dict[str, float]] = field(default_factory=list)  # metrics per epoch
    # Only for a model that was refitted on its validation images: by image key, the label that
    # it predicted before the refit, or None if it made no prediction.
    held_out: dict[str, str | None] = field(default_factory=dict)


@dataclass(frozen=True)
class WarmStart:
    """The inputs that a network takes from other models, by `weights_from` and `order_from`."""

    parent_bundle: Path | None = None  # provides the initial weights
    class_accuracy: dict[str, float] | None = None  # a reference model's, on validation images


def write_bundle(
    bundle_directory: Path, result: TrainingResult, seen_images: dict[str, list[str]]
) -> None:
    """Write `result` to `bundle_directory` atomically, replacing any bundle that is there.

    `seen_images` is the result of `SeenImages.to_json`.
    """
    validate_bundle_destination(bundle_directory)
    values = result.metadata.model_dump()
    if result.metadata.is_open_set or result.metadata.level == "colour":
        values["format_version"] = FORMAT_VERSION
    with write_atomically(bundle_directory.resolve()) as temporary_directory:
        write_json(temporary_directory / METADATA_FILENAME, values)
        for filename, content in result.tensor_files.items():
            (temporary_directory / filename).write_bytes(content)
        write_json(temporary_directory / SEEN_IMAGES_FILENAME, seen_images)
        if result.held_out:
            write_json(temporary_directory / HELD_OUT_FILENAME, result.held_out)


def validate_bundle_destination(bundle_directory: Path) -> None:
    """Raise `VmmrError` unless `bundle_directory` is absent, empty or exactly a vmmr bundle."""
    if not bundle_directory.exists():
        return
    if bundle_directory.is_dir():
        paths = list(bundle_directory.iterdir())
        if not paths:
            return
        # Other tools use the same filenames, so the metadata must identify the directory.
        with suppress(OSError, ValueError, KeyError, TypeError):
            family = read_json(bundle_directory / METADATA_FILENAME)["family"]
            if family in FAMILIES and all(
                path.name in BUNDLE_FILENAMES and path.is_file() for path in paths
            ):
                return
    raise VmmrError(
        f"{bundle_directory} contains something other than a bundle and will not be "
        "overwritten. Choose a new or empty directory."
    )


def read_metadata(bundle_directory: Path) -> BundleMetadata:
    """Read and validate a bundle's metadata.

    Raises `VmmrError` if the metadata is corrupt or has a newer format, or a file is missing.
    """
    _require_file(bundle_directory, METADATA_FILENAME)
    metadata_file = bundle_directory / METADATA_FILENAME
    try:
        values = read_json(metadata_file)
        validate_format_version(metadata_file, values["format_version"], FORMAT_VERSION)
    except (ValueError, KeyError, TypeError) as error:
        raise VmmrError(
            f"{metadata_file} is corrupt ({error}). Train or copy the model again."
        ) from None
    metadata = BundleMetadata.parse_values(values, metadata_file)
    _require_file(bundle_directory, WEIGHTS_FILENAME)
    if metadata.model_family.has_frozen_backbone:
        _require_file(bundle_directory, HEAD_FILENAME)
    return metadata


def read_held_out(bundle_directory: Path) -> dict[str, str | None]:
    """Return the bundle's stored `TrainingResult.held_out`, or {} if it has none."""
    held_out_file = bundle_directory / HELD_OUT_FILENAME
    with translate_load_errors(held_out_file):
        return read_json(held_out_file) if held_out_file.is_file() else {}


def compute_bundle_hash(bundle_directory: Path) -> str:
    """Return a hash of the bundle's metadata and trained tensors.

    A head is fitted to its backbone and so identifies it: the backbone's file is then not read.
    """
    has_head = (bundle_directory / HEAD_FILENAME).is_file()
    filenames = [METADATA_FILENAME, HEAD_FILENAME if has_head else WEIGHTS_FILENAME]
    return compute_digest((bundle_directory / filename).read_bytes() for filename in filenames)


@contextmanager
def translate_load_errors(file: Path) -> Iterator[None]:
    """Convert the errors of deserialising the bundle file `file` to `VmmrError`."""
    try:
        yield
    except SafetensorError, RuntimeError, KeyError, TypeError, ValueError:
        raise VmmrError(
            f"{file} is corrupt or belongs to a different model. Delete its directory, then train "
            "or copy the model again."
        ) from None


def _require_file(bundle_directory: Path, filename: str) -> None:
    if not (bundle_directory / filename).is_file():
        raise VmmrError(
            f"{bundle_directory} is not a bundle: it has no {filename}. Train or copy the model "
            "again."
        )
