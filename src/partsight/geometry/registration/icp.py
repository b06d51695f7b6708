"""Robust ICP against a model's triangles."""

from collections.abc import Sequence

import numpy as np

from partsight.geometry.arrays import Floats, Points, Pose
from partsight.geometry.bvh.surface import Surface
from partsight.geometry.pose import apply_pose
from partsight.geometry.registration.robust_step import (
    compute_rigid_jacobian,
    convert_step_to_pose,
    solve_robust_step,
)

DAMPING = 1e-3  # Relative to one point's weight; fixes the unconstrained directions.
MEDIAN_TO_SCALE = 4.5  # Three standard deviations, from the median distance.


def refine_pose(surface: Surface, points: Points, poses: Pose, scales_mm: Sequence[float]) -> Pose:
    """Return (..., 4, 4) `poses` after one ICP step of the (n, 3) `points` at each of `scales_mm`.

    Weights are Geman-McClure. The scale is raised while the median distance is large.
    """
    centre = points.mean(axis=0)
    radius_mm = float(np.linalg.norm(points - centre, axis=1).max())
    for min_scale_mm in scales_mm:
        transformed = apply_pose(poses, points)
        offsets = transformed - surface.find_closest_points(transformed.reshape(-1, 3)).points.reshape(
            transformed.shape
        )
        distances = np.sqrt(np.einsum("...i,...i->...", offsets, offsets))
        scale_mm = np.maximum(min_scale_mm, MEDIAN_TO_SCALE * np.median(distances, axis=-1, keepdims=True))
        weights = np.square(1 / (1 + np.square(distances / scale_mm)))
        normals = offsets / np.maximum(distances, 1e-12 * radius_mm)[..., None]
        pivots = apply_pose(poses, centre)
        jacobian = compute_rigid_jacobian(transformed, normals, pivots, radius_mm)
        steps = solve_robust_step(jacobian, distances, weights, DAMPING)
        poses = convert_step_to_pose(steps, pivots, radius_mm) @ poses
    return poses


def compute_surface_distances_mm(
    surface: Surface, points: Points, poses: Pose, max_distance_mm: float
) -> Floats:
    """Return the (..., n) distances of `points` from `surface` under `poses`, at most `max_distance_mm`."""
    transformed = apply_pose(poses, points)
    distances = surface.find_closest_points(
        transformed.reshape(-1, 3), max_distance_mm=max_distance_mm
    ).distances
    return np.asarray(np.minimum(distances, max_distance_mm).reshape(transformed.shape[:-1]))
