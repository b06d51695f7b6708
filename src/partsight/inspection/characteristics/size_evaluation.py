"""One evaluator for each kind of size, from the fitted faces and the scan points."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from partsight.geometry.arrays import Floats, Ints
from partsight.geometry.fitting.least_squares import compute_distances_and_normals, refit_face
from partsight.geometry.fitting.linear import (
    TRIM_ITERATION_COUNT,
    compute_median,
    estimate_robust_sigma,
    select_inliers,
)
from partsight.geometry.fitting.linear_kernels import TRIM_SIGMAS
from partsight.geometry.mesh.face_adjacency import group_indices_by_label
from partsight.geometry.model import Face, FaceKind
from partsight.geometry.point_cloud.sampling import build_kd_tree, sample_indices
from partsight.geometry.pose import build_frame_along
from partsight.inspection.features.derived_sizes import project_to_section
from partsight.inspection.features.feature_fitting import (
    COVERAGE_FACTOR,
    MAX_INDEPENDENT_POINT_COUNT,
    MAX_REFIT_POINT_COUNT,
    FittedCylinder,
    FittedFeature,
    FittedPlane,
    compute_point_variance,
)
from partsight.inspection.features.local_sizes import measure_diameter_range, measure_distance_range
from partsight.inspection.features.nominal import NominalFeature, NominalModel
from partsight.inspection.measurement.deviation_field import DeviationField
from partsight.inspection.result import FeatureKind, SizeRange

MIN_POINT_COUNT = 12  # On a fillet, a chamfer or the bottom of a hole.
MIN_RADIUS_SPACINGS = 1.5  # A scanner's spot rounds a smaller radius off.
MIN_RADIUS_SIGMAS = 15.0  # The sagitta of a quarter-round is then 4 standard deviations of the noise.
MIN_SIDE_SPACINGS = 5.0  # A shorter side of an angle has too few rows of points clear of its edges.
FILLET_GAIN = 1 / (math.sqrt(2) - 1)  # Change of a quarter-round's radius per unit deviation at its middle.
CHAMFER_STEP_COUNT = 301  # Candidate sizes, from none to MAX_CHAMFER_RATIO times nominal.
MAX_CHAMFER_RATIO = 3.0
NEIGHBOUR_POINT_COUNT = 5000  # Bounds the points that locate each face beside a chamfer.
# The locations along a chamfer at which those faces are located; their neighbourhoods overlap.
MAX_ANCHOR_COUNT = 64


@dataclass(frozen=True, slots=True)
class SizeEstimate:
    """A measured size, its uncertainty and, if available, its two-point range."""

    value_mm: float
    uncertainty_mm: float
    size_range: SizeRange | None = None


class SizeEvaluator:
    """Estimates diameters, distances, pitches, angles, radii and chamfers from one scan."""

    def __init__(
        self, nominal: NominalModel, field: DeviationField, fits: Mapping[int, FittedFeature]
    ) -> None:
        self._nominal, self._field, self._fits = nominal, field, fits
        self._face_indices = group_indices_by_label(
            np.where(field.is_outlier, -1, field.correspondences.faces), nominal.face_count
        )
        self._rounding_mm = float(np.abs(field.edges.rounding_allowances).max(initial=0.0))

    @cached_property
    def _all_face_indices(self) -> list[Ints]:
        """The points of each face, with its outliers."""
        return group_indices_by_label(self._field.correspondences.faces, self._nominal.face_count)

    def evaluate_size(self, feature: NominalFeature) -> SizeEstimate | None:
        """Return the size of `feature`, or None if it has none or the scan does not determine it."""
        evaluators: dict[FeatureKind, Callable[[NominalFeature], SizeEstimate | None]] = {
            "hole": self._evaluate_diameter,
            "boss": self._evaluate_diameter,
            "arc": self._evaluate_diameter,
            "distance": self._evaluate_distance,
            "step": self._evaluate_distance,
            "pitch": self._evaluate_pitch,
            "radius": self._evaluate_radius,
            "chamfer": self._evaluate_chamfer,
            "angle": self._evaluate_angle,
        }
        return evaluators[feature.kind](feature) if feature.kind in evaluators else None

    def measure_seen_length(self, feature: NominalFeature) -> float:
        """Return the length along the axis of a hole over which its wall has points, in millimetres."""
        correspondences, indices = self._field.correspondences, self._face_indices[feature.faces[0]]
        indices = indices[correspondences.is_over_face[indices]]
        if len(indices) == 0:
            return 0.0
        heights = (
            correspondences.closest_points[indices] - feature.locations[0]
        ) @ self._nominal.model.faces[feature.faces[0]].axis
        limit = feature.half_length_mm
        intervals = np.diff(np.sort(heights.clip(-limit, limit)), prepend=-limit, append=limit)
        return float(intervals[intervals <= self._field.link_distance_mm].sum())

    def _get_fit_pair[T: FittedFeature](
        self, feature: NominalFeature, fit_type: type[T]
    ) -> tuple[T, T] | None:
        """Return the fits of both faces of `feature`, or None unless both are of `fit_type`."""
        first, second = (self._fits.get(face) for face in feature.faces)
        return (first, second) if isinstance(first, fit_type) and isinstance(second, fit_type) else None

    def _evaluate_diameter(self, feature: NominalFeature) -> SizeEstimate | None:
        """Return the least-squares diameter of a hole, boss or arc, with its two-point range."""
        if not isinstance(fit := self._fits.get(feature.faces[0]), FittedCylinder):
            return None
        axis = self._nominal.model.faces[feature.faces[0]].axis
        size_range = measure_diameter_range(feature, axis, fit, self._field)
        return SizeEstimate(fit.diameter_mm, fit.diameter_uncertainty_mm, size_range)

    def _evaluate_distance(self, feature: NominalFeature) -> SizeEstimate | None:
        """Return the distance between two parallel planes, or the depth of a drilled hole."""
        if self._nominal.model.faces[feature.faces[1]].kind == FaceKind.CONE:
            return self._evaluate_drilled_depth(feature)
        if not (fits := self._get_fit_pair(feature, FittedPlane)):
            return None
        first, second = fits
        # Of a deep slot only the mouth is seen, so it is measured where the uncertainty is least.
        locations = (feature.locations, [first.centroid] * 2, [second.centroid] * 2)
        estimates = [
            np.array([first.compute_offset_at(first_location), second.compute_offset_at(second_location)])
            for first_location, second_location in locations
        ]
        offsets, uncertainties = min(estimates, key=lambda estimate: math.hypot(*estimate[:, 1])).T
        size = feature.size_mm + float(offsets @ feature.offset_signs)
        return SizeEstimate(
            size, math.hypot(*uncertainties), measure_distance_range(feature, fits, self._field)
        )

    def _evaluate_drilled_depth(self, feature: NominalFeature) -> SizeEstimate | None:
        """Return the depth from the axial displacement of the conical bottom."""
        field, (mouth, cone) = self._field, feature.faces
        fit, indices = self._fits.get(mouth), self._face_indices[cone]
        deviations = field.correspondences.deviations[
            indices[field.correspondences.is_over_face[indices] & (field.edge_clearances[indices] > 0)]
        ]
        if not isinstance(fit, FittedPlane) or len(deviations) < MIN_POINT_COUNT:
            return None
        residuals = deviations - np.median(deviations)
        is_inlier = select_inliers(residuals, field.noise_mm)
        sigma = math.sqrt(compute_point_variance(residuals[is_inlier], 1, field.noise_mm) / is_inlier.sum())
        sine = math.sin(self._nominal.model.faces[cone].half_angle)
        offset, uncertainty = fit.compute_offset_at(feature.locations[0])
        depth = feature.size_mm + offset - float(deviations[is_inlier].mean()) / sine
        return SizeEstimate(
            depth, math.hypot(uncertainty, (COVERAGE_FACTOR * sigma + self._rounding_mm) / sine)
        )

    def _evaluate_pitch(self, feature: NominalFeature) -> SizeEstimate | None:
        """Return the distance between the fitted axes of two parallel cylinders."""
        if not (fits := self._get_fit_pair(feature, FittedCylinder)):
            return None
        first, second = fits
        offset = feature.locations[1] + second.translation_mm - feature.locations[0] - first.translation_mm
        pitch = float(np.linalg.norm(np.cross(offset, self._nominal.model.faces[feature.faces[0]].axis)))
        return SizeEstimate(
            pitch, math.hypot(first.translation_uncertainty_mm, second.translation_uncertainty_mm)
        )

    def _evaluate_angle(self, feature: NominalFeature) -> SizeEstimate | None:
        """Return the angle's error as the deviation that it causes at the end of the shorter side."""
        fits, side = self._get_fit_pair(feature, FittedPlane), feature.size_mm
        if not fits or side < MIN_SIDE_SPACINGS * self._field.spacing_mm:
            return None
        normals = self._nominal.plane_normals[list(feature.faces)]
        error = variance = 0.0
        for fit, other in zip(fits, normals[::-1], strict=True):
            # A plane that rises towards the other's normal turns its own normal away from that one.
            direction = fit.tangents @ other
            direction /= np.linalg.norm(direction)
            error -= float(direction @ fit.coefficients[1:])
            variance += float(direction @ fit.covariance[1:, 1:] @ direction) + (fit.bias_mm / side) ** 2
        # A scanner's error differs by about its noise from one end of a face to the other.
        uncertainty = math.hypot(COVERAGE_FACTOR * side * math.sqrt(variance), self._field.noise_mm)
        return SizeEstimate(side * error, uncertainty)

    def _evaluate_radius(self, feature: NominalFeature) -> SizeEstimate | None:
        """Fit a circle to the cross-section of a cylinder or torus."""
        field, index, radius = self._field, feature.faces[0], feature.size_mm
        face, indices, noise = self._nominal.model.faces[index], self._face_indices[index], field.noise_mm
        indices = indices[field.correspondences.is_over_face[indices] & (field.edge_clearances[indices] > 0)]
        if len(indices) < MIN_POINT_COUNT or radius < max(
            MIN_RADIUS_SPACINGS * field.spacing_mm, MIN_RADIUS_SIGMAS * noise
        ):
            return None
        indices = indices[sample_indices(len(indices), MAX_REFIT_POINT_COUNT)]
        closest_points, deviations = (
            field.correspondences.closest_points[indices],
            field.correspondences.deviations[indices],
        )
        section = (
            project_to_section(face, closest_points)
            if face.kind == FaceKind.TORUS
            else (closest_points - face.origin) @ build_frame_along(face.axis)[:2].T
        )
        directions = section / np.linalg.norm(section, axis=1, keepdims=True)
        radii = radius + (-deviations if face.concave else deviations)
        points = np.pad(radii[:, None] * directions, ((0, 0), (0, 1)))
        circle = Face(FaceKind.CYLINDER, np.zeros(3), np.array([0.0, 0.0, 1.0]), radius)
        is_inlier = select_inliers(deviations - np.median(deviations), noise)
        for _ in range(TRIM_ITERATION_COUNT):
            circle = refit_face(circle, points[is_inlier], keep_axis=True)
            residuals, normals = compute_distances_and_normals(circle, points)
            is_inlier = select_inliers(residuals, noise)
        design = np.column_stack([np.ones(is_inlier.sum()), normals[is_inlier, :2]])
        leverage = np.linalg.inv(design.T @ design + 1e-9 * np.eye(3))[0, 0]
        uncertainty = COVERAGE_FACTOR * math.sqrt(
            leverage * compute_point_variance(residuals[is_inlier], 3, noise)
        )
        uncertainty += (
            FILLET_GAIN * self._rounding_mm * min(1.0, MIN_RADIUS_SPACINGS * field.spacing_mm / radius)
        )
        max_change = FILLET_GAIN * float(np.abs(deviations[is_inlier]).max())
        value = float(np.clip(circle.radius, radius - max_change, radius + max_change))
        return SizeEstimate(value, uncertainty + abs(value - circle.radius))

    def _evaluate_chamfer(self, feature: NominalFeature) -> SizeEstimate | None:
        """Return the interval of sizes whose profile (two faces and the cut) explains the points.

        The points on an undersized or missing chamfer lie on the two faces, so a plane fit would misread it.
        """
        # Outliers stay in: on a sharp corner, every point differs from its neighbours.
        field = self._field
        indices = self._all_face_indices[feature.faces[0]]
        sides = [self._face_indices[side] for side in feature.faces[1:]]
        if min(map(len, (indices, *sides))) < MIN_POINT_COUNT:
            return None
        indices = indices[:: math.ceil(len(indices) / MAX_INDEPENDENT_POINT_COUNT)]
        faces, points = self._nominal.model.faces, field.correspondences.points[indices]
        distances, normals = zip(
            *(compute_distances_and_normals(faces[face], points) for face in feature.faces), strict=True
        )
        cosines = np.array([compute_median(np.vecdot(normals[0], side)) for side in normals[1:]])
        anchors = indices[:: math.ceil(len(indices) / MAX_ANCHOR_COUNT)]
        nearest_anchors = build_kd_tree(field.correspondences.points[anchors]).query(points)[1]
        offsets = np.array([self._estimate_local_offsets(side, anchors)[nearest_anchors] for side in sides])
        # Use the deviation of each point, which already allows for a faceted cone.
        is_over_face = field.correspondences.is_over_face[indices]
        cut = (
            np.where(is_over_face, field.correspondences.deviations[indices], distances[0])
            - cosines @ offsets
        )
        corner = (np.array(distances[1:]) - offsets).max(axis=0)
        sizes = np.linspace(0, MAX_CHAMFER_RATIO * feature.size_mm, CHAMFER_STEP_COUNT)
        depth_per_size = float(cosines.min())
        residuals = np.maximum(corner, cut + depth_per_size * (sizes[:, None] - feature.size_mm))
        best = np.abs(residuals).mean(axis=1).argmin()
        # The noise estimate of the chamfer's own face is inflated by the very error that is measured.
        sigma = max(
            estimate_robust_sigma(residuals[best]), float(field.face_noise_mm[list(feature.faces[1:])].max())
        )
        costs = np.minimum((residuals / sigma) ** 2, TRIM_SIGMAS**2).sum(axis=1)
        low, high = sizes[costs <= costs.min() + COVERAGE_FACTOR**2][[0, -1]].tolist()
        # The faces beside it are located to about the noise, and edge rounding deepens the cut.
        bias = (sigma + self._rounding_mm) / depth_per_size + float(sizes[1])
        return SizeEstimate((low + high) / 2, (high - low) / 2 + bias)

    def _estimate_local_offsets(self, side_indices: Ints, anchors: Ints) -> Floats:
        """Return, for each of `anchors`, the median deviation of the nearest points among `side_indices`."""
        correspondences = self._field.correspondences
        side_indices = side_indices[:: math.ceil(len(side_indices) / NEIGHBOUR_POINT_COUNT)]
        count = min(len(side_indices), 4 * MIN_POINT_COUNT)
        nearest = build_kd_tree(correspondences.closest_points[side_indices]).query(
            correspondences.closest_points[anchors], count
        )[1]
        return np.asarray(np.median(correspondences.deviations[side_indices[nearest]], axis=1))
