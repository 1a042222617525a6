"""Records of the images that a scan has verified, identified by their content hash."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from vmmr.core.crop import Crop, ResizeConfig
from vmmr.core.errors import VmmrError
from vmmr.data.boxes import Box
from vmmr.data.images import ImageLike, Pixels, UnreadableImageError, load_pixels_in_parallel

if TYPE_CHECKING:  # prediction must not import pandas
    import pandas as pd

CROPPING_VERSION = 2  # like `DECODING_VERSION`, but it invalidates only the cached crops


@dataclass(frozen=True, slots=True)
class ImageRecord:
    """A scanned image file, or a box in one."""

    image_root: Path
    path: str  # relative to `image_root`
    sha256: str  # of the file
    box: str = ""  # as `str(Box)`, or empty for the whole image

    @property
    def key(self) -> str:
        """The identifier of the content. Records with equal keys have equal pixels."""
        return f"{self.sha256} {self.box}" if self.box else self.sha256

    @property
    def cache_key(self) -> str:
        """`key` for the caches of pixels and features, with a version for the cropping code."""
        return f"{self.key} v{CROPPING_VERSION}" if self.box else self.key

    @property
    def file(self) -> Path:
        """The full path of the image file."""
        return self.image_root / self.path

    @property
    def image(self) -> ImageLike:
        """The input for `load_image`: a `Crop` if the record has a box, and otherwise the file."""
        box = Box.from_text(self.box)
        return Crop(self.file, box) if box else self.file

    def create_read_error(self, cause: object) -> VmmrError:
        """Create the error to raise if the file has become unreadable since the scan."""
        return VmmrError(f"{self.file} can no longer be read ({cause}). Run the command again.")


def to_image_records(rows: pd.DataFrame, image_root: Path) -> list[ImageRecord]:
    """Convert the columns `path`, `sha256` and `box` of `rows` to records."""
    columns = (rows[column].tolist() for column in ("path", "sha256", "box"))
    return [ImageRecord(image_root, *values) for values in zip(*columns, strict=True)]


def load_record_pixels(
    records: Sequence[ImageRecord], resize_config: ResizeConfig
) -> Iterator[Pixels]:
    """Yield the resized pixels, (H, W, 3), of each of `records` in order.

    Raises `VmmrError` for an unreadable image instead of skipping it, since the scan accepted it.
    """
    results = load_pixels_in_parallel((record.image for record in records), resize_config)
    for record, (_, result) in zip(records, results, strict=True):
        if isinstance(result, UnreadableImageError):
            raise record.create_read_error(result)
        yield result
