"""Visibility check of a pose: surface that the scan should contain, and points that it could not."""

from dataclasses import dataclass

import numpy as np

from partsight.geometry.arrays import Bools, Floats, Points, Pose
from partsight.geometry.bvh.surface import Surface
from partsight.geometry.point_cloud.kernels import classify_ray_neighbours
from partsight.geometry.pose import apply_pose, build_frame_along, invert_pose, rotate_vectors
from partsight.geometry.registration.samples import (
    GRAZING_COSINE,
    RAY_OFFSET_FRACTION,
    VIEW_DIRECTIONS,
    ModelSamples,
    ScanSamples,
)

COVERAGE_RADIUS_SPACINGS = 2.5  # A larger hole is rare even among random points on an oblique face.
RELIABLE_INCIDENCE_COSINE = 0.4  # Any scanner returns points at this incidence.
SCANNED_RAY_COUNT, UNCOVERED_RAY_COUNT = 120, 350  # Bound the rays cast for each viewpoint.
# A scanned point's ray starts this far along, clear of its own surface.
RAY_CLEARANCE_MARGINS = 2.5
INITIAL_VIEW_COUNT = 6  # The best of the precomputed views start the search.
INITIAL_INVERSE_DISTANCE = 0.2  # The part's diagonal over the scanner's distance.
MAX_INVERSE_DISTANCE = 0.7  # Keeps the viewpoint outside the part's bounding sphere.
# Of the pattern search, in radians and in inverse distance.
SEARCH_STEPS = (0.3, 0.2, 0.12, 0.07)
VIEWPOINT_UNCERTAINTY = 0.07  # The last search step.
INCIDENCE_WEIGHT = 0.05  # Breaks ties between viewpoints of equal visibility.
TRACED_POINT_COUNT = 20  # Each costs a pass over the scene.

_PATTERN_ANGLES = np.arange(6) * np.pi / 3
_SEARCH_PATTERN = np.vstack(
    [
        np.zeros(3),
        np.column_stack([np.cos(_PATTERN_ANGLES), np.sin(_PATTERN_ANGLES), 0 * _PATTERN_ANGLES]),
        np.eye(3)[2],
    ]
)
_SEARCH_PATTERN = np.vstack([_SEARCH_PATTERN, -_SEARCH_PATTERN[-1]])


@dataclass(frozen=True, slots=True)
class VisibilityScores:
    """Fractions of the visible surface; all but `coverage` are near 0 for the correct part and pose."""

    missing: float  # Visible, but absent from the scan.
    truncated: float  # Missing and outside the scan's bounding box, so not a dropout.
    free_space_violation: float  # Missing, with scanned points behind it.
    occluded: float  # Scanned, although the model would occlude it.
    coverage: float  # The fraction of the model's surface that is in the scan.


def check_visibility(
    scan_samples: ScanSamples, model_samples: ModelSamples, surface: Surface, pose: Pose, margin_mm: float
) -> VisibilityScores:
    """Return the visibility scores of `pose`, under which inliers are within `margin_mm` of `surface`.

    Scans do not record the scanner's position, so a single view is scored from the most favourable viewpoint.
    """
    cad_to_scan = invert_pose(pose)
    sample_positions = apply_pose(cad_to_scan, model_samples.points)
    radius_mm = COVERAGE_RADIUS_SPACINGS * scan_samples.spacing_mm + margin_mm
    is_covered = scan_samples.tree.query(sample_positions, distance_upper_bound=radius_mm)[0] < np.inf
    is_uncovered, is_view_possible = ~is_covered, np.ones(len(VIEW_DIRECTIONS), bool)
    if scan_samples.support_plane:
        is_uncovered &= scan_samples.support_plane.compute_heights(sample_positions) > 2 * margin_mm
        is_view_possible = VIEW_DIRECTIONS @ rotate_vectors(pose, scan_samples.support_plane.up) > 0
    is_visible = (
        model_samples.visible & (model_samples.normals @ VIEW_DIRECTIONS.T > RELIABLE_INCIDENCE_COSINE)
    )[:, is_view_possible]
    visible_counts = np.maximum(is_visible.sum(axis=0), 1)
    missing_fractions = is_visible[is_uncovered].sum(axis=0) / visible_counts
    if not scan_samples.is_single_view:
        # Only the better half of the views counts: the scan may not cover every side.
        best_views = np.argsort(missing_fractions, kind="stable")[: len(missing_fractions) // 2]
        truncated_fractions = (
            is_visible[
                is_uncovered & scan_samples.find_points_outside_bounds(sample_positions, radius_mm)
            ].sum(axis=0)
            / visible_counts
        )
        return VisibilityScores(
            float(missing_fractions[best_views].mean()),
            float(truncated_fractions[best_views].mean()),
            0.0,
            0.0,
            float(is_covered.mean()),
        )
    search = _ViewpointSearch(scan_samples, model_samples, surface, pose, is_uncovered, margin_mm)
    back_facing_fractions = (
        search.scanned_normals @ VIEW_DIRECTIONS[is_view_possible].T < GRAZING_COSINE
    ).mean(axis=0)
    viewpoint = search.find_best_viewpoint(
        VIEW_DIRECTIONS[is_view_possible][
            np.argsort(missing_fractions + back_facing_fractions)[:INITIAL_VIEW_COUNT]
        ]
    )
    return search.compute_scores(viewpoint, float(is_covered.mean()), radius_mm)


class _ViewpointSearch:
    """Scores viewpoints of a posed model: rows of a direction in the CAD frame and an inverse distance."""

    def __init__(
        self,
        scan_samples: ScanSamples,
        model_samples: ModelSamples,
        surface: Surface,
        pose: Pose,
        is_uncovered: Bools,
        margin_mm: float,
    ) -> None:
        self._clearance_mm = RAY_CLEARANCE_MARGINS * margin_mm
        self._scan_samples, self._surface, self._pose, self._size_mm = (
            scan_samples,
            surface,
            pose,
            model_samples.size_mm,
        )
        self._scanned_points = apply_pose(pose, scan_samples.points[:SCANNED_RAY_COUNT])
        self.scanned_normals = rotate_vectors(pose, scan_samples.normals[:SCANNED_RAY_COUNT])
        self._centre = self._scanned_points.mean(axis=0)
        uncovered_indices = np.flatnonzero(is_uncovered)
        self._covered_count = max(len(is_uncovered) - len(uncovered_indices), 1)
        self._uncovered_weight = max(len(uncovered_indices) / UNCOVERED_RAY_COUNT, 1)
        self._uncovered_normals = model_samples.normals[uncovered_indices[:UNCOVERED_RAY_COUNT]]
        self._uncovered_points = (
            model_samples.points[uncovered_indices[:UNCOVERED_RAY_COUNT]]
            + RAY_OFFSET_FRACTION * model_samples.size_mm * self._uncovered_normals
        )

    def find_best_viewpoint(self, directions: Points) -> Floats:
        """Return the (4,) lowest-cost viewpoint, by pattern search from the best of (k, 3) `directions`."""
        viewpoints = np.column_stack([directions, np.full(len(directions), INITIAL_INVERSE_DISTANCE)])
        best = viewpoints[self._compute_costs(viewpoints).argmin()]
        for step in SEARCH_STEPS:
            viewpoints = _create_neighbour_viewpoints(best, step)
            best = viewpoints[self._compute_costs(viewpoints).argmin()]
        return np.asarray(best)

    def compute_scores(self, viewpoint: Floats, coverage: float, radius_mm: float) -> VisibilityScores:
        """Return the scores that hold for every viewpoint within VIEWPOINT_UNCERTAINTY of `viewpoint`."""
        viewpoints = _create_neighbour_viewpoints(viewpoint, VIEWPOINT_UNCERTAINTY)
        missing = self._uncovered_points[
            self._compute_uncovered_cosines(viewpoints).min(axis=0) > RELIABLE_INCIDENCE_COSINE
        ]
        hidden = self._compute_scanned_cosines(viewpoints).max(axis=0) <= 0
        behind, in_front = self._trace_scene(missing[:TRACED_POINT_COUNT], viewpoint)
        missing_fraction = len(missing) / (self._covered_count / self._uncovered_weight + len(missing))
        is_outside = self._scan_samples.find_points_outside_bounds(
            apply_pose(invert_pose(self._pose), missing), radius_mm
        )
        truncated_fraction = (
            missing_fraction * (1 - in_front) * float(is_outside.sum()) / max(len(missing), 1)
        )
        return VisibilityScores(
            missing_fraction * (1 - in_front),
            truncated_fraction,
            missing_fraction * behind,
            float(hidden.mean()),
            coverage,
        )

    def _compute_costs(self, viewpoints: Floats) -> Floats:
        """Return, for each of `viewpoints`, the missing fraction minus the visible fraction of the scan."""

        def estimate_return_probability(cosines: Floats) -> Floats:
            return np.clip(cosines / GRAZING_COSINE - 0.5, 0, 1)

        scanned = self._compute_scanned_cosines(viewpoints)
        missing = (
            estimate_return_probability(self._compute_uncovered_cosines(viewpoints)).sum(axis=1)
            * self._uncovered_weight
            / self._covered_count
        )
        return np.asarray(
            missing - (estimate_return_probability(scanned) + INCIDENCE_WEIGHT * scanned).mean(axis=1)
        )

    def _compute_scanned_cosines(self, viewpoints: Floats) -> Floats:
        """Return the (k, n) incidence cosines of the scanned points from k `viewpoints`; 0 if occluded."""
        rays = self._compute_ray_directions(self._scanned_points, viewpoints)
        cosines = np.abs(np.einsum("kni,ni->kn", rays, self.scanned_normals))
        return self._zero_occluded(cosines, self._scanned_points + self._clearance_mm * rays, rays)

    def _compute_uncovered_cosines(self, viewpoints: Floats) -> Floats:
        """Return the (k, n) incidence cosines of the uncovered model samples; 0 if occluded."""
        rays = self._compute_ray_directions(self._uncovered_points, viewpoints)
        cosines = np.maximum(np.einsum("kni,ni->kn", rays, self._uncovered_normals), 0)
        return self._zero_occluded(cosines, np.broadcast_to(self._uncovered_points, rays.shape), rays)

    def _zero_occluded(self, cosines: Floats, origins: Floats, rays: Floats) -> Floats:
        """Zero in place the `cosines` whose `rays` from `origins` hit the model, and return them."""
        facing = cosines > 0
        cosines[facing] *= self._surface.cast(origins[facing], rays[facing]).triangles < 0
        return cosines

    def _compute_ray_directions(self, points: Points, viewpoints: Floats) -> Floats:
        """Return the (k, n, 3) unit directions from n `points` to k `viewpoints`."""
        rays = viewpoints[:, None, :3] - viewpoints[:, None, 3:] * (points - self._centre) / self._size_mm
        return np.asarray(rays / np.sqrt(np.einsum("kni,kni->kn", rays, rays))[..., None])

    def _trace_scene(self, points: Points, viewpoint: Floats) -> tuple[float, float]:
        """Return the fractions of `points` with a scene point behind them, and in front of them."""
        if len(points) == 0:
            return 0.0, 0.0
        rays, scene = self._compute_ray_directions(points, viewpoint[None])[0], self._scan_samples.scene
        cad_to_scan = invert_pose(self._pose)
        behind, in_front = np.zeros((2, len(points)), bool)
        radius_mm = self._scan_samples.spacing_mm
        classify_ray_neighbours(
            scene,
            apply_pose(cad_to_scan, points),
            rotate_vectors(cad_to_scan, rays),
            radius_mm,
            behind,
            in_front,
        )
        return float(behind.mean()), float(in_front.mean())


def _create_neighbour_viewpoints(viewpoint: Floats, step: float) -> Floats:
    """Return `viewpoint`, followed by its eight neighbours at distance `step`."""
    directions = viewpoint[:3] + step * _SEARCH_PATTERN[:, :2] @ build_frame_along(viewpoint[:3])[:2]
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return np.column_stack(
        [directions, np.clip(viewpoint[3] + step * _SEARCH_PATTERN[:, 2], 0, MAX_INVERSE_DISTANCE)]
    )
