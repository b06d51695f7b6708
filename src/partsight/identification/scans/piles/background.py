"""Detection of the floor and the bin walls around a pile."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from partsight.geometry.arrays import Bools, Points
from partsight.geometry.point_cloud.sampling import build_kd_tree, compute_principal_axes, sample_indices
from partsight.geometry.point_cloud.support_plane import (
    MIN_SHAPE_POINT_COUNT,
    SCORING_POINT_COUNT,
    SupportPlane,
    fit_dominant_plane,
)
from partsight.geometry.pose import sample_sphere_directions

SAMPLE_COUNT = 20_000  # Leaves a thousand points on a wall that is seen at a grazing angle.
MAX_PLANE_COUNT = 8  # A floor, four walls, a rim, and two large faces of parts.
MIN_EXTENT_FRACTION = 0.6  # Of the remaining points' extent; a wall or floor spans the pile.
MAX_BEHIND_FRACTION = 0.03  # Of the points off a background plane; only outliers lie well behind it.
WALL_DEPTH_FRACTION = 0.08  # Of a wall's length: its thickness and rim lie within this behind it.
MAX_WALL_COSINE = 0.6  # Between the normals of the floor and of a wall, which may flare by 35 degrees.
MIN_WALL_LENGTH_FRACTION = 0.45  # Of the floor, which may include the table around the bin.
MIN_WALL_COUNT = 2  # One steep plane beside a pile is more likely a leaning plate.
RIM_DIRECTION_COUNT = 40  # In each, the outermost point is examined.
MIN_RIM_FRACTION = 0.7  # Of the outermost points, on a rim; and of its points, near its outline.
MAX_RIM_POINT_FRACTION = 0.6  # Of the points above the floor; more make it a flat part.
EXTENT_QUANTILES = (0.01, 0.99)  # Excludes outliers from an extent.


@dataclass(frozen=True, slots=True)
class Background:
    """The planes that enclose a pile, each oriented towards it."""

    floor: SupportPlane | None
    walls: tuple[SupportPlane, ...] = ()
    rim: SupportPlane | None = None  # The top of the walls, including those that are seen edge-on.

    def find_foreground(self, points: Points) -> Bools:
        """Return a mask of the (n, 3) `points` in front of every plane."""
        is_foreground = np.ones(len(points), bool)
        for plane in filter(None, (self.floor, *self.walls)):
            is_foreground &= plane.find_points_above(points)
        return is_foreground & ~self.rim.find_inliers(points) if self.rim else is_foreground


def find_background(points: Points, noise_mm: float) -> Background:
    """Return the floor, walls and rim among the (n, 3) `points`, whose noise sigma is `noise_mm`."""
    points = points[sample_indices(len(points), SAMPLE_COUNT)]
    planes = _find_enclosing_planes(points, noise_mm)
    if not planes:
        return Background(None)
    floor, *others = planes
    walls = tuple(plane for plane in others if _is_wall(plane, floor, points))
    if len(walls) < MIN_WALL_COUNT:
        rim = _find_rim(points[floor.find_points_above(points)], floor)
        return Background(floor, walls if rim else (), rim)
    is_on_wall = np.any([wall.find_inliers(points) for wall in walls], axis=0)
    rim_height_mm = np.quantile(floor.compute_heights(points[is_on_wall]), EXTENT_QUANTILES[1])
    return Background(floor, walls, replace(floor, origin=floor.origin + rim_height_mm * floor.up))


def _is_wall(plane: SupportPlane, floor: SupportPlane, points: Points) -> bool:
    """Return whether `plane` is steep to `floor`, with its inliers among `points` along one side of it."""
    if abs(plane.up @ floor.up) > MAX_WALL_COSINE:
        return False
    is_on_plane = plane.find_inliers(points) & floor.find_points_above(points)
    if not is_on_plane.any():
        return False
    positions = points @ np.cross(plane.up, floor.up)
    wall_length, floor_length = (
        np.ptp(np.quantile(positions[mask], EXTENT_QUANTILES))
        for mask in (is_on_plane, floor.find_inliers(points))
    )
    return bool(wall_length > MIN_WALL_LENGTH_FRACTION * floor_length)


def _find_rim(points: Points, floor: SupportPlane) -> SupportPlane | None:
    """Return the plane of a level frame around the rest of the (n, 3) `points` above `floor`, or None.

    It is all that a sensor above a bin sees of steep walls.
    """
    if len(points) < 2 * MIN_SHAPE_POINT_COUNT:
        return None
    positions, heights = floor.project_points(points), floor.compute_heights(points)
    outermost = (positions @ sample_sphere_directions(RIM_DIRECTION_COUNT)[:, :2].T).argmax(axis=0)
    rim = replace(floor, origin=floor.origin + np.median(heights[outermost]) * floor.up)
    is_on_rim = rim.find_inliers(points)
    if is_on_rim[outermost].mean() < MIN_RIM_FRACTION or is_on_rim.mean() > MAX_RIM_POINT_FRACTION:
        return None
    # Plates of equal thickness around a pile are level too, but fill their outline.
    hull = cv2.convexHull(positions[is_on_rim].astype(np.float32))
    insets = [cv2.pointPolygonTest(hull, position, True) for position in positions[is_on_rim].tolist()]
    is_thin = np.quantile(insets, MIN_RIM_FRACTION) < WALL_DEPTH_FRACTION * np.sqrt(cv2.contourArea(hull))
    return rim if is_thin else None


def _find_enclosing_planes(points: Points, noise_mm: float) -> list[SupportPlane]:
    """Return the dominant planes of the (n, 3) `points` that enclose the rest, largest first."""
    tree, planes = build_kd_tree(points), []
    is_untried, is_enclosed = np.ones((2, len(points)), bool)
    for _ in range(MAX_PLANE_COUNT):
        untried = points[is_untried]
        if len(untried) < MIN_SHAPE_POINT_COUNT:
            break
        plane = fit_dominant_plane(tree, untried[sample_indices(len(untried), SCORING_POINT_COUNT)], noise_mm)
        is_inlier = plane.find_inliers(points)
        if enclosing := _orient_enclosing_plane(
            plane, points[is_inlier & is_untried], points[is_enclosed & ~is_inlier]
        ):
            planes.append(enclosing)
            is_enclosed &= ~is_inlier
        is_untried &= ~is_inlier
    return planes


def _orient_enclosing_plane(plane: SupportPlane, inliers: Points, others: Points) -> SupportPlane | None:
    """Return `plane` facing the points `others`, or None unless its `inliers` span and bound them."""
    if min(len(inliers), len(others)) < MIN_SHAPE_POINT_COUNT:
        return None
    length_mm = _measure_length(inliers)
    if length_mm < MIN_EXTENT_FRACTION * _measure_length(others):
        return None
    heights = plane.compute_heights(others)
    if np.median(heights) < 0:
        plane, heights = replace(plane, up=-plane.up), -heights
    return plane if np.mean(heights < -WALL_DEPTH_FRACTION * length_mm) < MAX_BEHIND_FRACTION else None


def _measure_length(points: Points) -> float:
    """Return the extent of the (n, 3) `points` along their first principal axis."""
    return float(np.ptp(np.quantile(points @ compute_principal_axes(points)[0], EXTENT_QUANTILES)))
