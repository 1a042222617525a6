"""Colours, gradients and noise for procedural textures."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from PIL import Image, ImageChops

from vmmr.data.simulation.renderer.vectors import FloatArray

type Rgb = tuple[int, ...]  # three channels, each in [0, 255]


def to_rgb(channels: FloatArray) -> Rgb:
    """Round `channels` to integers of at most 255."""
    return tuple(min(round(value), 255) for value in channels.tolist())


def jitter_colour(rng: Generator, colour: ArrayLike, spread: float) -> Rgb:
    """Scale the brightness of `colour` by a random factor within `spread` of 1."""
    return to_rgb(np.asarray(colour, float) * rng.uniform(1 - spread, 1 + spread))


def create_gradient(colours: Sequence[ArrayLike], size: tuple[int, int]) -> Image.Image:
    """Return an image of `size` (width, height) that interpolates `colours` from top to bottom."""
    stops = Image.fromarray(np.array(colours, np.uint8)[:, None])
    column = stops.resize((1, size[1]), Image.Resampling.BILINEAR)
    return column.resize(size, Image.Resampling.NEAREST)


def apply_noise(
    rng: Generator, texture: Image.Image, amplitude: int, grid_size: tuple[int, int] | None = None
) -> Image.Image:
    """Return `texture` darkened by grey value noise in [0, `amplitude`).

    The noise is sampled on a grid of `grid_size` (width, height) and interpolated bilinearly. By
    default, each texel has an independent value.
    """
    width, height = grid_size or texture.size
    noise = Image.fromarray(rng.integers(0, amplitude, (height, width), np.uint8))
    noise = noise.resize(texture.size, Image.Resampling.BILINEAR)
    return ImageChops.subtract(texture, noise.convert("RGB"))
