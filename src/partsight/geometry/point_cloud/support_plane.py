"""Detection of the support plane in a scan, as distinct from a planar face of the part."""

from dataclasses import dataclass

import numpy as np

from partsight.geometry.arrays import Bools, Floats, Ints, Points
from partsight.geometry.point_cloud.kd_tree import KdTree
from partsight.geometry.point_cloud.sampling import (
    compute_principal_axes,
    gather_neighbourhoods,
    sample_indices,
)
from partsight.geometry.pose import build_frame_along
from partsight.geometry.rows import take_rows

SEED_COUNT = 80  # A plane with a tenth of the points almost certainly gets a seed.
SEED_NEIGHBOUR_COUNT = 40  # Twice a normal's patch, since a seed's plane is extrapolated.
SCORING_POINT_COUNT = 4000  # Gives inlier fractions a standard error under 0.01.
MAX_PLANE_COUNT = 3  # A cropped support plane can be smaller than the part's faces.
MIN_INLIER_FRACTION = 0.1  # A smaller plane does not disturb registration.
INLIER_BAND_SIGMAS = 4.0  # One plane point in 30,000 lies above the inlier band.
REFIT_COUNT = 5  # Extends a seed's fit over the plane, and its band over slight warp.
# A quantile of the half-normal distribution, and its value.
TAIL_QUANTILE, TAIL_SIGMAS = 0.99, 2.58
MAD_TO_SIGMA = 1.4826  # For a normal distribution.
MIN_NOISE_SPACINGS = 0.02  # Keeps rounding error inside the band of a noiseless scan.
BOUNDARY_DIRECTION_COUNT = 48  # Steps of 7.5 degrees.
BOUNDARY_MARGIN_SPACINGS = 3.0  # A part's walls reach its face's boundary to about one spacing.
# One view shows walls along under half of a face's boundary; a support plane's is nearly all free.
CERTAIN_FREE_BOUNDARY_FRACTION = 0.62
MIN_FREE_BOUNDARY_FRACTION = 0.2  # Below this, the plane is a face of the part.
BASE_HEIGHT_SPACINGS = 4.0  # The lowest few rows of points on a wall.
MAX_WALLED_BOUNDARY_FRACTION = 0.1  # A part may overhang the plane's boundary, but seldom rests on it.
# Of the points below the plane to those above; more makes it uncertain.
MAX_BELOW_RATIO = 0.1
MIN_SHAPE_POINT_COUNT = 30  # Fewer do not constrain a shape.


@dataclass(frozen=True, slots=True, eq=False)
class SupportPlane:
    """The plane on which scanned parts rest."""

    origin: Floats
    up: Floats  # Unit length, towards the parts.
    noise_mm: float  # The robust sigma of its inliers.
    is_certain: bool = True  # False if it could equally be a face of the part.

    def compute_heights(self, points: Points) -> Floats:
        """Return the signed distances of (n, 3) `points` along `up`."""
        return points @ self.up - self.origin @ self.up

    def project_points(self, points: Points) -> Floats:
        """Return the (n, 2) in-plane coordinates of (n, 3) `points`."""
        return (points - self.origin) @ build_frame_along(self.up)[:2].T

    def find_inliers(self, points: Points) -> Bools:
        """Return a mask of the `points` within the plane's noise band."""
        return np.abs(self.compute_heights(points)) <= INLIER_BAND_SIGMAS * self.noise_mm

    def find_points_above(self, points: Points) -> Bools:
        """Return a mask of the `points` above the plane's noise band."""
        return self.compute_heights(points) > INLIER_BAND_SIGMAS * self.noise_mm


def find_support_plane(
    tree: KdTree, neighbours: Ints, spacing_mm: float, noise_mm: float
) -> SupportPlane | None:
    """Return the support plane of the cloud in `tree`, or None.

    Each row of `neighbours` holds the index of a non-outlier point, then those of its nearest neighbours.
    """
    samples = tree.data[neighbours[sample_indices(len(neighbours), SCORING_POINT_COUNT), 0]]
    min_noise_mm = max(noise_mm, MIN_NOISE_SPACINGS * spacing_mm)
    min_inlier_count, candidates = max(MIN_INLIER_FRACTION * len(samples), MIN_SHAPE_POINT_COUNT), []
    for _ in range(MAX_PLANE_COUNT):
        if len(samples) < min_inlier_count:
            break
        plane = fit_dominant_plane(tree, samples, min_noise_mm)
        is_inlier = plane.find_inliers(samples)
        if is_inlier.sum() < min_inlier_count:
            break
        if support_plane := _validate_support_plane(plane, tree.data, neighbours, spacing_mm):
            candidates.append(support_plane)
        samples = samples[~is_inlier]
    return max(candidates, key=lambda support_plane: support_plane.is_certain, default=None)


def fit_dominant_plane(tree: KdTree, points: Points, min_noise_mm: float) -> SupportPlane:
    """Return the plane with the most inliers among `points`, seeded from local patches of `tree`.

    `min_noise_mm` sets the initial inlier band. The sign of the normal is arbitrary.
    """
    patches = gather_neighbourhoods(
        tree, points[sample_indices(len(points), SEED_COUNT)], SEED_NEIGHBOUR_COUNT
    )
    origins, normals = patches.mean(axis=1), compute_principal_axes(patches)[:, 2]
    heights = normals @ points.T
    heights -= np.einsum("ij,ij->i", origins, normals)[:, None]
    best = np.argmax(
        [np.count_nonzero(row) for row in np.abs(heights, out=heights) < INLIER_BAND_SIGMAS * min_noise_mm]
    )
    plane = SupportPlane(origins[best], normals[best], min_noise_mm)
    for _ in range(REFIT_COUNT):
        inliers = points[plane.find_inliers(points)]
        if len(inliers) < MIN_SHAPE_POINT_COUNT:
            break
        origin, normal = inliers.mean(axis=0), compute_principal_axes(inliers)[2]
        robust_sigma = MAD_TO_SIGMA * float(np.median(np.abs((inliers - origin) @ normal)))
        plane = SupportPlane(origin, normal, max(robust_sigma, min_noise_mm / 2))
    return plane


def _validate_support_plane(
    plane: SupportPlane, points: Points, neighbours: Ints, spacing_mm: float
) -> SupportPlane | None:
    """Return `plane` oriented towards the parts, or None if too little of its boundary is free of them."""

    def select_points_above(side: SupportPlane) -> Points:
        """Return the points above `side` whose neighbours are all above it, which excludes outliers."""
        is_above = side.find_points_above(points)
        is_selected = np.logical_and.reduce([is_above.take(column) for column in neighbours.T])
        return take_rows(points, neighbours[is_selected, 0])

    sides = [
        (side, select_points_above(side))
        for side in (plane, SupportPlane(plane.origin, -plane.up, plane.noise_mm))
    ]
    (_, points_below), (oriented_plane, points_above) = sorted(sides, key=lambda side: len(side[1]))
    if len(points_above) < MIN_SHAPE_POINT_COUNT:
        return None
    inliers = neighbours[oriented_plane.find_inliers(points)[neighbours[:, 0]], 0]
    boundary_extents = (
        _compute_directional_extents(
            oriented_plane.project_points(
                take_rows(points, inliers[sample_indices(len(inliers), SCORING_POINT_COUNT)])
            )
        )
        - BOUNDARY_MARGIN_SPACINGS * spacing_mm
    )
    free_boundary_fraction = np.mean(
        boundary_extents > _compute_directional_extents(oriented_plane.project_points(points_above))
    )
    if free_boundary_fraction < MIN_FREE_BOUNDARY_FRACTION:
        return None
    base_points = points_above[
        oriented_plane.compute_heights(points_above)
        < INLIER_BAND_SIGMAS * oriented_plane.noise_mm + BASE_HEIGHT_SPACINGS * spacing_mm
    ]
    walled_boundary_fraction = np.mean(
        boundary_extents < _compute_directional_extents(oriented_plane.project_points(base_points))
    )
    is_certain = (
        free_boundary_fraction >= CERTAIN_FREE_BOUNDARY_FRACTION
        and walled_boundary_fraction <= MAX_WALLED_BOUNDARY_FRACTION
        and len(points_below) <= MAX_BELOW_RATIO * len(points_above)
    )
    return SupportPlane(
        oriented_plane.origin,
        oriented_plane.up,
        _estimate_noise_from_tail(oriented_plane, points),
        bool(is_certain),
    )


def _estimate_noise_from_tail(support_plane: SupportPlane, points: Points) -> float:
    """Return the noise sigma from the tail of the `points` below the plane, where no part contributes.

    Merged scans have heavier tails than their median implies.
    """
    depths = -support_plane.compute_heights(points)
    depths = depths[(depths >= 0) & (depths < 2 * INLIER_BAND_SIGMAS * support_plane.noise_mm)]
    return max(support_plane.noise_mm, float(np.quantile(np.append(depths, 0), TAIL_QUANTILE)) / TAIL_SIGMAS)


def _compute_directional_extents(planar_points: Floats) -> Floats:
    """Return the support function of (n, 2) `planar_points` in evenly spaced directions."""
    angles = np.linspace(0, 2 * np.pi, BOUNDARY_DIRECTION_COUNT, endpoint=False)
    directions = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    return np.asarray(
        (directions @ planar_points[sample_indices(len(planar_points), SCORING_POINT_COUNT)].T).max(
            axis=1, initial=-np.inf
        )
    )
