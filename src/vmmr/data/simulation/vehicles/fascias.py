"""The fascias of the fictional makes: the lamps, grille and badge at the front and the rear.

A fascia is defined on the right half of a 180 × 60 panel, which is mirrored and scaled to fit the
end of any body. Makes differ only in shape, as real makes do: a make-specific colour would be a
shortcut feature that is visible to every camera.
"""

from dataclasses import dataclass

from vmmr.data.simulation.vehicles.decal_shapes import (
    Patch,
    create_ellipse,
    create_polygon,
    create_rectangle,
)
from vmmr.data.simulation.vehicles.palette import MaterialId

HALF_PANEL_BOUNDS = (0, 0, 90, 60)

BLACK = MaterialId.BLACK
CHROME = MaterialId.CHROME
PLASTIC = MaterialId.PLASTIC
WHITE = MaterialId.WHITE_LAMP
AMBER = MaterialId.AMBER_LAMP
RED = MaterialId.RED_LAMP


@dataclass(frozen=True, eq=False)
class Fascia:
    """The patches of a make's front and rear panels, in drawing order."""

    badge: list[Patch]  # drawn last, on both panels
    front: list[Patch]
    rear: list[Patch]


# Twin round lamps and a ring badge, above a chrome bumper.
_CHROME_BUMPER = create_rectangle(CHROME, -9, 9, 90, 19, outline=BLACK)
ROUNDEL = Fascia(
    badge=[create_ellipse(CHROME, 0, 42, 10, 9, outline=BLACK), create_ellipse(BLACK, 0, 42, 5)],
    front=[
        create_rectangle(BLACK, -20, 26, 87, 57, rounding_steps=2),
        *(create_ellipse(WHITE, x, 42, 10.5) for x in (46, 71)),
        _CHROME_BUMPER,
    ],
    rear=[
        *(create_ellipse(RED, x, 42, 13, 11, outline=BLACK) for x in (42, 70)),
        *(create_ellipse(WHITE, x, 42, 4) for x in (42, 70)),
        _CHROME_BUMPER,
    ],
)

# A tall grille of vertical bars, vertical lamps and a diamond badge.
VERTICAL_BARS = Fascia(
    badge=[create_polygon(CHROME, (0, 30), (12, 41), (0, 52), (-12, 41), outline=BLACK)],
    front=[
        create_rectangle(BLACK, -9, 6, 47, 57, outline=CHROME),
        *(create_rectangle(CHROME, x, 6, x + 4, 57) for x in range(3, 44, 11)),
        create_rectangle(WHITE, 64, 14, 79, 57, outline=BLACK),
    ],
    rear=[
        create_rectangle(CHROME, -9, 37, 62, 45, outline=BLACK),
        create_rectangle(PLASTIC, 0, 0, 90, 8),
        create_rectangle(RED, 62, 10, 80, 59, outline=BLACK),
        create_rectangle(WHITE, 64, 20, 78, 26),
    ],
)

# A full-width light bar and a triangular badge, above dark trim.
_LOWER_TRIM = create_polygon(
    PLASTIC, (0, 1), (80, 1), (84, 24), (72, 24), (64, 9), (0, 9), outline=BLACK
)
LIGHT_BAR = Fascia(
    badge=[create_polygon(CHROME, (0, 26), (11, 38), (-11, 38), outline=BLACK)],
    front=[
        create_rectangle(BLACK, 0, 40, 90, 59),
        create_rectangle(WHITE, 0, 44, 89, 55),
        _LOWER_TRIM,
    ],
    rear=[
        create_rectangle(BLACK, 0, 40, 90, 59),
        create_rectangle(RED, 0, 44, 89, 55),
        _LOWER_TRIM,
    ],
)

# Square lamps, horizontal slats and a rectangular badge, above dark cladding.
_CLADDING = create_rectangle(PLASTIC, 0, 0, 90, 24)
SLATS = Fascia(
    badge=[create_rectangle(CHROME, -13, 36, 13, 47, outline=BLACK)],
    front=[
        _CLADDING,
        create_rectangle(BLACK, 0, 24, 86, 59),
        *(create_rectangle(CHROME, 0, y, 52, y + 5) for y in (28, 39, 50)),
        create_rectangle(WHITE, 57, 33, 82, 55),
        create_rectangle(AMBER, 57, 28, 82, 32),
    ],
    rear=[
        _CLADDING,
        create_rectangle(BLACK, 0, 37, 56, 46),
        create_rectangle(AMBER, 56, 28, 83, 34, outline=BLACK),
        create_rectangle(RED, 56, 34, 83, 57, outline=BLACK),
    ],
)

# Slanted lamps, a V-shaped grille with a chrome outline, and a chevron badge.
_SLANTED_LAMP_VERTICES = [(36, 36), (80, 42), (88, 59), (54, 54)]
CHEVRON = Fascia(
    badge=[
        create_polygon(
            CHROME, (0, 30), (19, 48), (8, 48), (0, 41), (-8, 48), (-19, 48), outline=BLACK
        )
    ],
    front=[
        create_polygon(BLACK, (-22, 4), (22, 4), (48, 52), (-48, 52), outline=CHROME),
        create_polygon(WHITE, *_SLANTED_LAMP_VERTICES, outline=BLACK),
        create_polygon(BLACK, (46, 6), (80, 6), (80, 30), outline=CHROME),
    ],
    rear=[
        create_rectangle(PLASTIC, 0, 0, 90, 18),
        create_polygon(RED, *_SLANTED_LAMP_VERTICES, outline=BLACK),
        create_rectangle(RED, 56, 9, 82, 13),
    ],
)

# A wide oval grille between large round lamps, and an oval badge.
OVAL = Fascia(
    badge=[create_ellipse(CHROME, 0, 37, 14, 7, outline=BLACK), create_ellipse(BLACK, 0, 37, 8, 2)],
    front=[
        create_ellipse(BLACK, 0, 29, 50, 24, outline=CHROME),
        create_ellipse(WHITE, 67, 42, 15, 16, outline=BLACK),
        create_ellipse(WHITE, 66, 42, 7, outline=PLASTIC),
        create_ellipse(BLACK, 68, 13, 11, 5),
    ],
    rear=[
        create_rectangle(PLASTIC, 0, 0, 90, 6),
        create_ellipse(RED, 66, 41, 17, 16, outline=BLACK),
        create_ellipse(WHITE, 66, 41, 7),
        create_ellipse(BLACK, 66, 13, 13, 5),
    ],
)

# Bracket-shaped lamps, a studded grille and a shield badge.
_BRACKET_VERTICES = [(50, 57), (85, 57), (85, 16), (50, 16), (50, 26), (72, 26), (72, 47), (50, 47)]
_STUD_CENTRES = [(27, 25), (39, 31), (27, 37), (39, 43), (27, 49)]
_CHROME_STRIP = create_rectangle(CHROME, -9, 1, 84, 8, outline=BLACK)
BRACKETS = Fascia(
    badge=[
        create_polygon(CHROME, (0, 29), (10, 36), (10, 51), (-10, 51), (-10, 36), outline=BLACK),
        create_rectangle(BLACK, 0, 42, 10, 45),
    ],
    front=[
        create_rectangle(BLACK, 0, 16, 85, 57),
        *(create_ellipse(CHROME, x, y, 3.5) for x, y in _STUD_CENTRES),
        create_polygon(WHITE, *_BRACKET_VERTICES, outline=BLACK),
        _CHROME_STRIP,
    ],
    rear=[
        create_rectangle(WHITE, 50, 18, 80, 55),
        create_polygon(RED, *_BRACKET_VERTICES, outline=BLACK),
        _CHROME_STRIP,
    ],
)
