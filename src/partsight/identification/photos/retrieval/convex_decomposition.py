"""Approximate convex decomposition of a silhouette, by cuts from its concave corners."""

import cv2
import numpy as np

from partsight.imaging.array_types import Floats, Mask
from partsight.imaging.masks import find_outer_contours

MAX_COMPONENT_COUNT = 10  # Bounds the time spent on a noisy outline.
MIN_CONCAVITY_DEPTH = 0.05  # Relative to the square root of the total area. Less is outline noise.
CORNER_RADIUS = 0.08  # In the same unit: the arc length over which a turning angle is measured.
MIN_CORNER_ANGLE = np.radians(35)  # A concavity with a smaller turning angle is the inside of a bend.
CUT_ANGLE_MARGIN = np.radians(17)  # Allows for error in the directions of a corner's sides.
MIN_AREA_FRACTION = 0.015  # Of the total area. A smaller component is a sliver.
CORNER_CUT_FACTOR = 0.45  # Scales the length of a cut that ends at a second corner, to prefer it.


def decompose_silhouette(silhouette: Mask) -> list[Floats]:
    """Return the (n, 2) outlines of the nearly convex components of `silhouette`, largest first."""
    contour = max(find_outer_contours(silhouette), key=cv2.contourArea).astype(np.float32)
    area = cv2.contourArea(contour)
    queue = [_resample_outline(contour)]
    components: list[Floats] = []
    while queue:
        outline = queue.pop(0)
        halves = (
            _split_outline(outline, area) if len(components) + len(queue) + 1 < MAX_COMPONENT_COUNT else None
        )
        if halves is None:
            components.append(outline)
        else:
            queue += map(_resample_outline, halves)
    return sorted(components, key=cv2.contourArea, reverse=True)


def _resample_outline(outline: Floats) -> Floats:
    """Return the closed (n, 2) `outline` resampled at one point per pixel of arc length."""
    closed = np.vstack([outline, outline[:1]])
    arc_lengths = np.append(0, np.cumsum(np.hypot(*np.diff(closed, axis=0).T)))
    sample_positions = np.arange(0, max(arc_lengths[-1], 3))
    return np.column_stack([np.interp(sample_positions, arc_lengths, axis) for axis in closed.T]).astype(
        np.float32
    )


def _split_outline(outline: Floats, total_area: float) -> tuple[Floats, Floats] | None:
    """Split `outline` by the shortest cut from its deepest concave corner; return None if it has none."""
    size = np.sqrt(total_area)
    radius_px = max(3, round(CORNER_RADIUS * size))
    points = outline[:, 0] + 1j * outline[:, 1]
    incoming, outgoing = points - np.roll(points, radius_px), np.roll(points, -radius_px) - points
    winding = np.sign(cv2.contourArea(outline, oriented=True))
    concave_angles = -winding * np.angle(outgoing * incoming.conj())
    corners = np.flatnonzero(
        (concave_angles > MIN_CORNER_ANGLE)
        & (concave_angles >= np.roll(concave_angles, 1))
        & (concave_angles > np.roll(concave_angles, -1))
    )
    hull = cv2.convexHull(outline)
    depths = [cv2.pointPolygonTest(hull, outline[corner].tolist(), True) for corner in corners]
    if not depths or max(depths) < max(MIN_CONCAVITY_DEPTH * size, 2):
        return None
    start = corners[np.argmax(depths)]
    chords = np.roll(points - points[start], -start)
    # A cut must lie between the extensions of the corner's two sides, within `CUT_ANGLE_MARGIN`.
    inwards = (
        np.abs(np.angle(chords * np.conj(incoming[start] - outgoing[start])))
        < np.pi / 2 - concave_angles[start] / 2 + CUT_ANGLE_MARGIN
    )
    lengths = np.abs(chords) * np.where(
        np.roll(concave_angles, -start) > MIN_CORNER_ANGLE, CORNER_CUT_FACTOR, 1
    )
    end = int(np.where(inwards & (lengths > 1), lengths, np.inf).argmin())
    rolled = np.roll(outline, -start, axis=0)
    halves = rolled[: end + 1], np.vstack([rolled[end:], rolled[:1]])
    return halves if min(map(cv2.contourArea, halves)) > MIN_AREA_FRACTION * total_area else None
