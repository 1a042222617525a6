"""Conventional implementations of the `paper` recipe, without vmmr's data or training code."""

from collections.abc import Iterable
from itertools import batched
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image, ImageEnhance, ImageFilter
from timm.data import create_loader
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from vmmr.core.config.recipes import TrainingConfig
from vmmr.models.network.device import create_autocast, select_device

type Loader = Iterable[tuple[torch.Tensor, torch.Tensor]]  # batches of images and targets

PAPER_CONFIG = TrainingConfig.parse_values({"recipe": "paper"}, "the benchmark")
IMAGE_SIZE = 224
EVALUATION_BATCH_SIZE = 32
NORMALISE = transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)


def resize_image(image: Image.Image) -> Image.Image:
    """Resize `image` to a square of `IMAGE_SIZE` pixels."""
    return image.resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BILINEAR)


def augment_image(image: Image.Image) -> np.ndarray:
    """Resize, flip at random and apply one of six corruptions. Return uint8 of shape (H, W, 3)."""
    rng = np.random.default_rng()
    image = resize_image(image)
    if rng.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    pixels = np.array(image)
    corrupted: np.ndarray
    match rng.integers(6):
        case 0:  # salt-and-pepper noise
            uniform_noise = rng.random((IMAGE_SIZE, IMAGE_SIZE), np.float32)
            pixels[uniform_noise < 0.02] = 0
            pixels[uniform_noise < 0.01] = 255
            return pixels
        case 1:  # Poisson noise
            corrupted = rng.poisson(pixels)
        case 2:  # speckle noise
            normal_noise = rng.standard_normal(pixels.shape, np.float32)
            corrupted = pixels * (1 + PAPER_CONFIG.speckle * normal_noise)
        case 3:  # blur: at sigma 6 the Gaussian kernels are nearly flat, and BoxBlur is fastest
            return np.array(image.filter(ImageFilter.BoxBlur(int(rng.integers(1, 6)))))
        case 4:  # colour cast
            channel_offsets = rng.uniform(-1, 1, 3).astype(np.float32)
            corrupted = pixels + 255 * PAPER_CONFIG.colour_cast * channel_offsets
        case _:  # colour jitter
            for enhancer_class in (ImageEnhance.Color, ImageEnhance.Brightness):
                factor = 1 + PAPER_CONFIG.colour_jitter * rng.uniform(-1, 1)
                image = enhancer_class(image).enhance(factor)
            return np.array(image)
    return corrupted.clip(0, 255).astype(np.uint8)


def create_plain_loader(image_directory: Path, worker_count: int) -> Loader:
    """Create a standard `DataLoader` over an `ImageFolder`, which normalises in its workers."""
    transform = transforms.Compose([augment_image, transforms.ToTensor(), NORMALISE])
    return DataLoader(
        ImageFolder(image_directory, transform),
        PAPER_CONFIG.batch_size,
        shuffle=True,
        num_workers=worker_count,
        persistent_workers=worker_count > 0,
        pin_memory=torch.cuda.is_available(),
    )


def create_timm_loader(image_directory: Path, worker_count: int) -> Loader:
    """Create timm's prefetching loader, which normalises whole batches on the device."""
    dataset = ImageFolder(image_directory)
    loader = create_loader(
        dataset,
        (3, IMAGE_SIZE, IMAGE_SIZE),
        PAPER_CONFIG.batch_size,
        is_training=True,
        num_workers=worker_count,
        persistent_workers=worker_count > 0,
        pin_memory=torch.cuda.is_available(),
        device=select_device(),
    )
    dataset.transform = _augment_channels_first  # replaces the augmentation that timm installed
    return loader


def _augment_channels_first(image: Image.Image) -> np.ndarray:
    return augment_image(image).transpose(2, 0, 1)


class BaselineTrainer:
    """A plain PyTorch training loop.

    `is_tuned` enables mixed precision, the channels-last memory format, cuDNN autotuning and the
    multi-tensor optimiser.
    """

    def __init__(self, classes: list[str], is_tuned: bool) -> None:
        torch.manual_seed(0)
        torch.backends.cudnn.benchmark = is_tuned
        self.classes = classes
        self.is_tuned = is_tuned
        self.device = select_device()
        self.memory_format = torch.channels_last if is_tuned else torch.contiguous_format
        self.model = timm.create_model(
            PAPER_CONFIG.backbone, pretrained=True, num_classes=len(classes)
        )
        self.model.to(self.device, memory_format=self.memory_format)
        self.optimiser = torch.optim.SGD(
            self.model.parameters(),
            PAPER_CONFIG.learning_rate,
            PAPER_CONFIG.momentum,
            weight_decay=PAPER_CONFIG.weight_decay,
            foreach=is_tuned,
        )

    def train_epoch(self, loader: Loader, head_only: bool = False) -> float:
        """Train for one epoch and return the mean loss. `head_only` freezes the backbone."""
        self.model.train()
        self.model.requires_grad_(not head_only)
        self.model.get_classifier().requires_grad_()
        losses = []
        for images, targets in loader:
            loss = torch.nn.functional.cross_entropy(
                self._compute_logits(images), targets.to(self.device)
            )
            loss.backward()
            self.optimiser.step()
            self.optimiser.zero_grad()
            losses.append(loss.detach())
        return torch.stack(losses).mean().item()

    @torch.inference_mode()
    def compute_top1(self, paths: list[str], labels: list[str]) -> float:
        """Return the top-1 accuracy, as a percentage, on the images at `paths`."""
        self.model.eval()
        to_tensor = transforms.ToTensor()
        predicted_indices = []
        for batch_paths in batched(paths, EVALUATION_BATCH_SIZE, strict=False):
            images = (resize_image(Image.open(path).convert("RGB")) for path in batch_paths)
            batch = NORMALISE(torch.stack([to_tensor(image) for image in images]))
            predicted_indices += self._compute_logits(batch).argmax(dim=1).tolist()
        is_correct = np.array(self.classes)[predicted_indices] == labels
        return round(100 * float(np.mean(is_correct)), 1)

    def _compute_logits(self, images: torch.Tensor) -> torch.Tensor:
        images = images.to(self.device, memory_format=self.memory_format, non_blocking=True)
        autocast = (
            create_autocast(self.device) if self.is_tuned else torch.autocast("cpu", enabled=False)
        )
        with autocast:
            return self.model(images).float()
