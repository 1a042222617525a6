"""Load a bundle of any model family."""

from pathlib import Path
from typing import TYPE_CHECKING

from vmmr.core.bundle import BundleMetadata, read_metadata

if TYPE_CHECKING:
    from vmmr.models.anchored.head import AnchoredHead
    from vmmr.models.anchored.model import AnchoredModel
    from vmmr.models.boosting.model import BoostedModel
    from vmmr.models.network.model import Network


def load_model(
    bundle_directory: Path,
) -> tuple[BundleMetadata, AnchoredModel | BoostedModel | Network]:
    """Return the metadata and the classifier in `bundle_directory`: the arguments of `Predictor`.

    Only the bundle's model family is imported, so a boosting model never imports torch.
    """
    metadata = read_metadata(bundle_directory)
    match metadata.family:
        case "anchored":
            from vmmr.models.anchored.model import AnchoredModel

            return metadata, AnchoredModel.from_bundle(bundle_directory, metadata)
        case "boosting":
            from vmmr.models.boosting.model import BoostedModel

            return metadata, BoostedModel.from_bundle(bundle_directory, metadata)
        case "network":
            from vmmr.models.network.model import Network

            return metadata, Network.from_bundle(bundle_directory, metadata)


def get_torch_components(classifier: object) -> tuple[Network, AnchoredHead | None] | None:
    """Return the network of `classifier` and the head on its features, if it has one.

    Return None for a classifier that does not use torch.
    """
    from vmmr.models.anchored.model import AnchoredModel
    from vmmr.models.network.model import Network

    if isinstance(classifier, AnchoredModel):
        return classifier.backbone.network, classifier.head
    return (classifier, None) if isinstance(classifier, Network) else None
