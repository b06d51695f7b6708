"""Pictures of the geons that were found in a photo or a scan."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from partsight.geometry.arrays import Floats, Ints, Points
from partsight.geometry.principal_components import compute_principal_components
from partsight.geons.geon import Geon
from partsight.geons.rendering import VIEW_SIZE_PX, WHITE, make_geon_colours, render_legend
from partsight.imaging.array_types import RgbImage

PICTURE_WIDTH_PX = 2 * VIEW_SIZE_PX
FONT_SIZE_PX = 16
POINT_RADIUS_PX = 2  # Closes the gaps between 12,000 points in a view.
FILL_FRACTION = 0.9  # Of a view, for the scan's diameter.
UNASSIGNED_COLOUR = (190, 190, 190)


def render_photo_geons(rgb: RgbImage, geons: Sequence[Geon], outlines: Sequence[Floats]) -> RgbImage:
    """Return the (h, w, 3) `rgb` with the indexed (n, 2) `outlines` of `geons`, above a legend."""
    zoom, colours = PICTURE_WIDTH_PX / max(rgb.shape[:2]), make_geon_colours(len(geons))
    image = Image.new("RGB", (PICTURE_WIDTH_PX, max(1, round(zoom * rgb.shape[0]))), WHITE)
    image.paste(Image.fromarray(rgb).resize((max(1, round(zoom * rgb.shape[1])), image.height)))
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(FONT_SIZE_PX)
    for index, (outline, colour) in enumerate(zip(outlines, map(tuple, colours.tolist()), strict=True)):
        points = (outline + 0.5) * zoom - 0.5
        draw.line([*points.ravel().tolist(), *points[0].tolist()], colour, 3, "curve")
        x, y = points.mean(axis=0).tolist()
        draw.text((x, y), str(index), colour, font, "mm", stroke_width=2, stroke_fill="black")
    return np.vstack([np.asarray(image), render_legend(geons, colours, PICTURE_WIDTH_PX)])


def render_scan_geons(points: Points, geons: Sequence[Geon], geon_indices: Ints) -> RgbImage:
    """Render (n, 3) `points` from two opposite sides, coloured by `geon_indices` (-1: none), and a legend."""
    colours, offsets = make_geon_colours(len(geons)), points - points.mean(axis=0)
    local = offsets @ compute_principal_components(points).axes.T
    local *= FILL_FRACTION * VIEW_SIZE_PX / 2 / max(np.linalg.norm(local, axis=1).max(), 1e-9)
    point_colours = np.vstack([colours, UNASSIGNED_COLOUR])[geon_indices]
    image = Image.new("RGB", (PICTURE_WIDTH_PX, VIEW_SIZE_PX), WHITE)
    draw = ImageDraw.Draw(image)
    for view_index, side in enumerate((1, -1)):
        x, y, heights = (local * (side, 1, side)).T
        brightness = np.interp(heights, (heights.min(), heights.max()), (0.55, 1))
        shaded = (point_colours * brightness[:, None]).astype(int).tolist()
        centres = np.column_stack([x + view_index * VIEW_SIZE_PX, y]) + VIEW_SIZE_PX / 2
        for index in np.argsort(heights):
            draw.circle(centres[index].tolist(), POINT_RADIUS_PX, tuple(shaded[index]))
    return np.vstack([np.asarray(image), render_legend(geons, colours, PICTURE_WIDTH_PX)])
