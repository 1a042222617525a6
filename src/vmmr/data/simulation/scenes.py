"""Procedural environments with randomised textures and lighting.

The sample uses the studio, the driveway and the road. The viewpoint dataset uses the city and the
desert, whose larger ground textures also cover views from above.
"""

from dataclasses import replace

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw

from vmmr.data.simulation.renderer.environment import (
    BACKDROP_HEIGHT_RATIO,
    GROUND_WIDTH_METRES,
    Environment,
)
from vmmr.data.simulation.renderer.vectors import compute_direction
from vmmr.data.simulation.textures import Rgb, apply_noise, create_gradient, jitter_colour, to_rgb

LANE_WIDTH_METRES = 3.3

# The textures of the studio, the driveway and the road, as (width, height) in texels.
SMALL_BACKDROP_SIZE = (384, 144)
GROUND_STRIP_SIZE = (64, 640)

# The textures of the city and the desert. Their ground is a square tile.
LARGE_BACKDROP_SIZE = (768, 288)
TILE_METRES = 80.0
TILE_TEXELS = 640
TILE_TEXELS_PER_METRE = TILE_TEXELS / TILE_METRES

SKY_COLOURS = ((80, 135, 215), (125, 170, 225), (185, 193, 205))
WALL_COLOURS = ((158, 92, 72), (214, 202, 178), (150, 150, 148), (228, 226, 220), (128, 100, 74))
PAVING_COLOURS = ((160, 157, 150), (100, 100, 103), (160, 128, 108), (180, 168, 142))
HORIZON_COLOUR = (218, 226, 235)
FOLIAGE_COLOUR = (66, 100, 50)
GRASS_COLOUR = (98, 120, 68)
SCRUB_COLOUR = (96, 104, 66)
SAND_COLOUR = (205, 175, 128)
ROCK_COLOUR = (140, 108, 84)
ASPHALT_COLOUR = (98, 98, 102)
ROAD_MARKING_COLOUR = (225, 225, 215)


def create_studio(rng: Generator, camera_azimuth: float) -> Environment:
    """Create a seamless grey backdrop, with soft light from near `camera_azimuth`."""
    floor_colour = rng.uniform(205, 245) + rng.uniform(-2, 2, 3)
    softbox_colour = (255, 255, 255)  # above the frame, so visible only in reflections
    stops = (softbox_colour, floor_colour * 0.3, floor_colour * 0.8, floor_colour, floor_colour)
    return Environment(
        ground_texture=Image.new("RGB", (1, 1), to_rgb(floor_colour)),
        backdrop_texture=create_gradient(stops, SMALL_BACKDROP_SIZE),
        backdrop_radius=14,
        sun_direction=compute_direction(camera_azimuth + rng.uniform(-40, 40), 50),
        sun_intensity=0.28,
        sky_intensity=0.88,
        shadow_strength=0,
    )


def create_driveway(rng: Generator) -> Environment:
    """Create paving between lawns, with houses, trees and a hedge or a wall behind it."""
    radius = 12
    backdrop = _create_skyline(rng, radius, house_count=2, tree_count=5)
    canvas = ImageDraw.Draw(backdrop)
    top = backdrop.height - rng.uniform(0.8, 2) * _compute_texels_per_metre(backdrop, radius)
    has_hedge = rng.random() < 0.5
    if has_hedge:
        for x in range(0, backdrop.width, 12):
            canvas.circle((x, top + 8), rng.uniform(8, 12), jitter_colour(rng, FOLIAGE_COLOUR, 0.2))
        canvas.rectangle((0, top + 8, *backdrop.size), jitter_colour(rng, FOLIAGE_COLOUR, 0.2))
    else:
        wall_colour = rng.choice(WALL_COLOURS)
        for x in range(0, backdrop.width, 16):
            panel_colour = jitter_colour(rng, wall_colour, 0.06)
            canvas.rectangle((x, top, x + 16, backdrop.height), panel_colour)
    paving_colour = jitter_colour(rng, rng.choice(PAVING_COLOURS), 0.12)
    ground = _create_paved_strip(paving_colour, half_width=rng.uniform(2, 7))
    return _create_outdoor_environment(rng, ground, backdrop, radius)


def create_road(rng: Generator) -> Environment:
    """Create a three-lane road with a distant skyline. The origin is in the middle lane."""
    radius = 60
    asphalt_colour = jitter_colour(rng, ASPHALT_COLOUR, 0.25)
    ground = _create_paved_strip(asphalt_colour, half_width=1.5 * LANE_WIDTH_METRES + 0.6)
    canvas = ImageDraw.Draw(ground)
    lateral_offset = rng.uniform(-0.35, 0.35)
    for lane_offset, dash_fraction in ((-1.5, 1), (-0.5, 0.6), (0.5, 0.6), (1.5, 1)):
        row = _to_strip_row(lane_offset * LANE_WIDTH_METRES + lateral_offset)
        canvas.line((0, row, dash_fraction * ground.width, row), ROAD_MARKING_COLOUR, width=3)
    backdrop = _create_skyline(rng, radius, house_count=5, tree_count=16)
    return _create_outdoor_environment(rng, ground, backdrop, radius)


def create_city(rng: Generator, radius: float) -> Environment:
    """Create a street with zebra crossings, and blocks of flats at `radius` metres."""
    ground = _create_city_ground(rng)
    backdrop = _create_city_backdrop(rng, radius)
    return _create_tiled_environment(rng, ground, backdrop, radius)


def create_desert(rng: Generator, radius: float) -> Environment:
    """Create sand with rocks, scrub and usually a road, and ridges at `radius` metres."""
    ground = _create_desert_ground(rng)
    backdrop = _create_desert_backdrop(rng, radius)
    return _create_tiled_environment(rng, ground, backdrop, radius)


ENVIRONMENT_FACTORIES = {"city": create_city, "desert": create_desert}


def _create_outdoor_environment(
    rng: Generator, ground: Image.Image, backdrop: Image.Image, radius: float
) -> Environment:
    """Add fine noise to both textures, and sample the weather and the sun's direction."""
    sunniness = rng.random()
    return Environment(
        ground_texture=apply_noise(rng, ground, amplitude=10),
        backdrop_texture=apply_noise(rng, backdrop, amplitude=10),
        backdrop_radius=radius,
        sun_direction=compute_direction(rng.uniform(0, 360), rng.uniform(30, 65)),
        sun_intensity=0.15 + 0.35 * sunniness,
        sky_intensity=0.92 - 0.14 * sunniness,
        shadow_strength=0.5 * sunniness,
    )


def _create_tiled_environment(
    rng: Generator, ground: Image.Image, backdrop: Image.Image, radius: float
) -> Environment:
    """Create an outdoor environment whose `ground` is a square tile centred on the origin."""
    # If vehicles were always aligned with the road, its markings would leak the view label.
    rotation = 0 if rng.random() < 0.5 else rng.uniform(0, 360)
    return replace(
        _create_outdoor_environment(rng, ground, backdrop, radius),
        ground_size=(TILE_METRES, TILE_METRES),
        ground_offset=0.5,
        ground_rotation=rotation,
    )


def _create_sky(rng: Generator, size: tuple[int, int]) -> Image.Image:
    return create_gradient([rng.choice(SKY_COLOURS), HORIZON_COLOUR], size)


def _compute_texels_per_metre(backdrop: Image.Image, radius: float) -> float:
    return backdrop.height / (BACKDROP_HEIGHT_RATIO * radius)


def _create_skyline(
    rng: Generator, radius: float, *, house_count: int, tree_count: int
) -> Image.Image:
    backdrop = _create_sky(rng, SMALL_BACKDROP_SIZE)
    canvas = ImageDraw.Draw(backdrop)
    scale = _compute_texels_per_metre(backdrop, radius)
    bottom = backdrop.height
    for left in rng.uniform(0, backdrop.width, house_count):
        right = left + rng.uniform(4, 7) * scale
        top = bottom - rng.uniform(2.8, 5) * scale
        wall_colour = jitter_colour(rng, rng.choice(WALL_COLOURS), 0.1)
        canvas.rectangle((left, top, right, bottom), wall_colour)
        roof_apex = ((left + right) / 2, top - 1.4 * scale)
        canvas.polygon([(left - 2, top), (right + 2, top), roof_apex], (84, 72, 70))
        for x in np.arange(left + 0.5 * scale, right - scale, 1.6 * scale):
            window = (x, bottom - 2.3 * scale, x + 0.8 * scale, bottom - scale)
            canvas.rectangle(window, (60, 72, 86))
    for x in rng.uniform(0, backdrop.width, tree_count):
        treetop = np.array([x, bottom - rng.uniform(2, 3.6) * scale])
        canvas.line((*treetop, x, bottom), (70, 56, 44), width=round(0.25 * scale))
        for offset in rng.normal(0, 0.55 * scale, (6, 2)):
            foliage_colour = jitter_colour(rng, FOLIAGE_COLOUR, 0.3)
            canvas.circle(list(treetop + offset), 0.7 * scale, foliage_colour)
    return backdrop


def _create_paved_strip(colour: Rgb, half_width: float) -> Image.Image:
    """Create a grass texture, paved to `half_width` metres on each side of the x axis."""
    ground = Image.new("RGB", GROUND_STRIP_SIZE, GRASS_COLOUR)
    ground.paste(colour, (0, _to_strip_row(-half_width), ground.width, _to_strip_row(half_width)))
    return ground


def _to_strip_row(y: float) -> int:
    """Convert `y`, in metres, to a row of a ground strip texture."""
    return round((y / GROUND_WIDTH_METRES + 0.5) * GROUND_STRIP_SIZE[1])


def _create_city_ground(rng: Generator) -> Image.Image:
    paving_colour = jitter_colour(rng, rng.choice(PAVING_COLOURS), 0.15)
    ground = Image.new("RGB", (TILE_TEXELS, TILE_TEXELS), paving_colour)
    canvas = ImageDraw.Draw(ground)
    plot_colours = (*WALL_COLOURS, *PAVING_COLOURS, FOLIAGE_COLOUR)  # roofs, pavements and parks
    plots = rng.uniform((0, 0, 10, 10), (TILE_TEXELS, TILE_TEXELS, 90, 60), (90, 4))
    for x, y, width, height in plots:
        colour = jitter_colour(rng, rng.choice(plot_colours), 0.25)
        canvas.rectangle((x, y, x + width, y + height), colour, outline=(70, 70, 70))

    road_top, road_bottom = _draw_road(canvas, rng, lane_count=int(rng.integers(2, 6)))
    scale = TILE_TEXELS_PER_METRE
    for x in rng.uniform(0, TILE_TEXELS, 3):  # zebra crossings
        for y in np.arange(road_top + 3, road_bottom - 3, scale):
            canvas.rectangle((x, y, x + 3 * scale, y + scale / 2 - 1), ROAD_MARKING_COLOUR)
    return ground


def _create_city_backdrop(rng: Generator, radius: float) -> Image.Image:
    backdrop = _create_sky(rng, LARGE_BACKDROP_SIZE)
    canvas = ImageDraw.Draw(backdrop)
    scale = _compute_texels_per_metre(backdrop, radius)
    bottom = backdrop.height
    left = 0.0
    while left < backdrop.width:  # buildings
        right = left + rng.uniform(6, 16) * scale
        top = bottom - rng.uniform(4, 22) * scale
        wall_colour = jitter_colour(rng, rng.choice(WALL_COLOURS), 0.2)
        canvas.rectangle((left, top, right, bottom), wall_colour)
        window_spacing = rng.uniform(1.6, 3) * scale
        window_colour = jitter_colour(rng, (70, 84, 100), 0.5)
        for x in np.arange(left + 0.6 * scale, right - 0.7 * window_spacing, window_spacing):
            for y in np.arange(bottom - 2.6 * scale, top + scale, -3 * scale):
                canvas.rectangle((x, y, x + 0.65 * window_spacing, y + 1.6 * scale), window_colour)
        left = right + rng.uniform(0, 3) * scale
    for x in rng.uniform(0, backdrop.width, 5):  # trees
        treetop = (x, bottom - 5 * scale)
        canvas.line((x, bottom, *treetop), (66, 58, 50), width=round(0.3 * scale))
        for centre in rng.normal(treetop, scale, (5, 2)):
            canvas.circle(centre.tolist(), 1.2 * scale, jitter_colour(rng, FOLIAGE_COLOUR, 0.3))
    return backdrop


def _create_desert_ground(rng: Generator) -> Image.Image:
    ground = Image.new("RGB", (TILE_TEXELS, TILE_TEXELS), jitter_colour(rng, SAND_COLOUR, 0.15))
    for grid_size in ((20, 20), (110, 110)):
        ground = apply_noise(rng, ground, amplitude=30, grid_size=grid_size)
    canvas = ImageDraw.Draw(ground)
    for x, y, radius in rng.uniform((0, 0, 1), (TILE_TEXELS, TILE_TEXELS, 5), (350, 3)).tolist():
        canvas.circle((x, y), radius, SCRUB_COLOUR if radius > 4 else ROCK_COLOUR)
    if rng.random() < 0.6:
        _draw_road(canvas, rng, lane_count=2)
    return ground


def _create_desert_backdrop(rng: Generator, radius: float) -> Image.Image:
    backdrop = _create_sky(rng, LARGE_BACKDROP_SIZE)
    canvas = ImageDraw.Draw(backdrop)
    scale = _compute_texels_per_metre(backdrop, radius)
    bottom = backdrop.height
    for max_height, base_colour in ((16, ROCK_COLOUR), (9, ROCK_COLOUR), (3, SAND_COLOUR)):
        heights = rng.uniform(0.25, 1, rng.integers(6, 30)) * max_height * scale
        heights[-1] = heights[0]  # the texture must repeat without a seam
        ridge = zip(np.linspace(0, backdrop.width, len(heights)), bottom - heights, strict=True)
        colour = jitter_colour(rng, base_colour, 0.25)
        canvas.polygon([(0, bottom), *ridge, (backdrop.width, bottom)], colour)
    return apply_noise(rng, backdrop, amplitude=30, grid_size=(40, 40))


def _draw_road(canvas: ImageDraw.ImageDraw, rng: Generator, lane_count: int) -> tuple[float, float]:
    """Draw a road with one lane over the tile's centre, and return its top and bottom rows."""
    scale = TILE_TEXELS_PER_METRE
    lane_width = LANE_WIDTH_METRES * scale
    top = TILE_TEXELS / 2 - (rng.integers(lane_count) + rng.uniform(0.35, 0.65)) * lane_width
    bottom = top + lane_count * lane_width
    canvas.rectangle((0, top - 3, TILE_TEXELS, bottom + 3), jitter_colour(rng, ASPHALT_COLOUR, 0.3))
    dash_period = 8 * scale
    for line_index in range(lane_count + 1):
        y = top + line_index * lane_width
        is_edge_line = line_index in (0, lane_count)
        dash_length = dash_period if is_edge_line else 3 * scale
        for x in np.arange(0, TILE_TEXELS, dash_period):
            canvas.line((x, y, x + dash_length, y), ROAD_MARKING_COLOUR)
    return top, bottom
