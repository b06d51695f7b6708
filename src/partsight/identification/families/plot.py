"""Plots the Feature Incidence Matrix, sorted by family, above each family's bit probabilities."""

import colorsys
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from partsight.files.tables.csv_io import escape_controls
from partsight.identification.families.family import (
    Family,
    SignedBits,
    SymbolShape,
    get_discriminative_features,
)
from partsight.identification.families.training import TrainedFamilies

WIDTH, MARGIN = 1000, 20  # The layout, in pixels.
MATRIX_HEIGHT, BAR_HEIGHT, LINE_HEIGHT = 384, 10, 20
TILE_WIDTH, TILE_PITCH = 104, 120
MAX_TILE_COUNT = 48  # For one size; the smaller families appear in the matrix alone.
MAX_PANEL_COUNT = 12  # Bounds the image height.
_COLOUR_BY_SIGN = np.array([(250, 205, 140), (30, 30, 30), (255, 255, 255)], np.uint8)  # Unknown, one, zero.

type Colour = tuple[int, int, int]


def plot_families(trained: TrainedFamilies) -> NDArray[np.uint8]:
    """Return a (height, width, 3) RGB plot of `trained`, with a panel for each symbol size."""
    by_size: dict[SymbolShape, list[tuple[Family, SignedBits]]] = {}
    for family, members in zip(trained.families.families, trained.members, strict=True):
        by_size.setdefault(family.size, []).append((family, members))
    return np.vstack([np.asarray(_draw_panel(pairs)) for pairs in list(by_size.values())[:MAX_PANEL_COUNT]])


def _draw_panel(pairs: Sequence[tuple[Family, SignedBits]]) -> Image.Image:
    """Draw the incidence matrix and probability tiles of the (family, members) `pairs` of one size."""
    families, tiles_per_row = [family for family, _ in pairs], (WIDTH - 2 * MARGIN) // TILE_PITCH
    tiles_top = MARGIN + 3 * LINE_HEIGHT + BAR_HEIGHT + MATRIX_HEIGHT
    tile_rows, row_height = (
        math.ceil(len(families[:MAX_TILE_COUNT]) / tiles_per_row),
        TILE_WIDTH + 3 * LINE_HEIGHT,
    )
    panel = Image.new("RGB", (WIDTH, tiles_top + tile_rows * row_height), "white")
    draw, font = ImageDraw.Draw(panel), ImageFont.load_default(14)
    size, object_count = families[0].size, sum(family.members for family in families)
    subject = f"symbols of {size[0]} x {size[1]}; data modules" if size else "objects; features"
    draw.text((MARGIN, MARGIN), f"{object_count:,} {subject} in rows, sorted by family across", "black", font)
    panel.paste(_draw_matrix(pairs), (MARGIN, MARGIN + LINE_HEIGHT))
    draw.text(
        (MARGIN, tiles_top - LINE_HEIGHT - 4),
        "The probability of each bit, from white to black",
        "black",
        font,
    )
    for index, family in enumerate(families[:MAX_TILE_COUNT]):
        left, top = (
            MARGIN + index % tiles_per_row * TILE_PITCH,
            tiles_top + index // tiles_per_row * row_height,
        )
        tile = _draw_tile(family)
        panel.paste(tile, (left + 3, top + 3))
        draw.rectangle(
            (left, top, left + tile.width + 5, top + tile.height + 5),
            outline=_get_family_colour(index),
            width=2,
        )
        caption = (
            f"{escape_controls(family.name)[-14:]}\n{family.members:,} member{'s' * (family.members > 1)}"
        )
        draw.multiline_text((left, top + tile.height + 9), caption, "black", font)
    return panel


def _draw_matrix(pairs: Sequence[tuple[Family, SignedBits]]) -> Image.Image:
    """Draw the members in `pairs` as columns of discriminative features, under a bar of family colours."""
    signs = np.concatenate([members for _, members in pairs])
    features = get_discriminative_features(pairs[0][0].size, signs.shape[1])
    width = WIDTH - 2 * MARGIN
    columns = np.arange(width) * len(signs) // width
    rows = features[np.arange(MATRIX_HEIGHT) * len(features) // MATRIX_HEIGHT]
    colours = np.repeat(
        [_get_family_colour(index) for index in range(len(pairs))],
        [len(members) for _, members in pairs],
        axis=0,
    )
    bar = np.broadcast_to(colours[columns].astype(np.uint8), (BAR_HEIGHT, width, 3))
    return Image.fromarray(np.vstack([bar, _COLOUR_BY_SIGN[signs[np.ix_(columns, rows)].T]]))


def _draw_tile(family: Family) -> Image.Image:
    """Draw the means of `family` in grey: in the symbol's layout, or a table's features row by row."""
    columns = family.size[1] if family.size else math.ceil(math.sqrt(len(family.means)))
    means = np.pad(family.means, (0, -len(family.means) % columns)).reshape(-1, columns)
    image = Image.fromarray(np.rint(255 * (1 - means)).astype(np.uint8))
    return image.resize((TILE_WIDTH, max(1, TILE_WIDTH * len(means) // columns)), Image.Resampling.NEAREST)


def _get_family_colour(index: int) -> Colour:
    """Return the RGB colour of family `index`. Golden-angle hue steps keep neighbours distinct."""
    red, green, blue = colorsys.hsv_to_rgb((0.58 + index * 0.382) % 1, 0.75, 0.85)
    return round(255 * red), round(255 * green), round(255 * blue)
