"""Ranking of pose hypotheses by exact surface distances and visibility."""

from dataclasses import dataclass

import numpy as np

from partsight.geometry.arrays import Floats, Points, Pose
from partsight.geometry.bvh.surface import Surface
from partsight.geometry.point_cloud.support_plane import INLIER_BAND_SIGMAS, MAD_TO_SIGMA
from partsight.geometry.pose import invert_pose
from partsight.geometry.registration.global_registration import GlobalRegistration, RegistrationHypotheses
from partsight.geometry.registration.icp import compute_surface_distances_mm, refine_pose
from partsight.geometry.registration.visibility import VisibilityScores, check_visibility

# Lengths without a unit are fractions of the model's diagonal.
MIN_SIGMA_FRACTION = 0.0004  # Typical tessellation error.
MAX_SIGMA_FRACTION = 0.005  # The sigma of a poor depth camera. More is attributed to the part.
# About 1% of Gaussian noise exceeds this; smaller residuals cost nothing.
ZERO_COST_SIGMAS = 2.5
OUTLIER_THRESHOLD_SIGMAS = 4.5  # Gaussian noise exceeds this in under one point in 100,000.
MAX_DISTANCE_FRACTION = 0.03  # Distances are truncated here.
CAPTURE_SCALES = (0.02, 0.01, 0.005)  # From the error of a coarse pose down to that of a fine one.
HYPOTHESIS_COST_MARGIN = 0.06  # The approximate error of a grid ICP cost.
CAPTURE_POINT_COUNT = 150  # Few, because every plausible hypothesis is refined.
PRUNING_POINT_COUNT = 1000  # In the first pruning round.
PRUNING_COST_RATIO, PRUNING_COST_MARGIN = 2.0, 0.03  # Bounds on what refinement can gain.
REFINEMENT_POINT_COUNT, REFINEMENT_SIGMAS = 1500, 3.0  # For the poses that survive pruning.
ALTERNATIVE_COST_RATIO = 1.5  # A defect can change the cost ratio of two poses this much.
FINAL_POSE_COUNT = 4  # Bounds the number of refinements and visibility checks.
MIN_OUTLIER_COUNT = 5  # Scanner outliers explain smaller counts.
MAX_OUTLIER_COUNT = 40  # Keeps the outliers a minority of the ICP points.
MIN_RECOVERED_FRACTION = 0.25  # Of the outliers, which a better pose must make inliers.
# Weights relative to the distance cost, to which 1% of distant outliers adds about 0.03.
MISSING_SURFACE_COST, OCCLUDED_SURFACE_COST, SUPPORT_DISTANCE_COST = 0.3, 0.1, 1.0
BASELINE_VISIBILITY_COST = 0.004  # What the visibility terms add even for a correct pose.
MAX_VISIBILITY_CHECK_COST = 0.2  # Above this distance cost, only the first pose is checked.
SUPPORT_MARGIN_FRACTION = 0.005  # A distance from the support plane within the pose error is free.
MAX_SUPPORT_DISTANCE_FRACTION = 0.05  # A part higher above the plane rests on something else.


@dataclass(frozen=True, slots=True, eq=False)
class RegistrationFit:
    """The best pose of a scanned object on a model, with its evidence."""

    pose: Pose  # Scan to CAD.
    # From each cloud point to the model, truncated at MAX_DISTANCE_FRACTION.
    distances_mm: Floats
    visibility: VisibilityScores
    # The height of the model's lowest point above the support plane; 0 without one.
    support_distance_mm: float
    cost: float  # Ranks poses and models for one object.
    alternative_poses: Pose  # (k, 4, 4) other poses of similar cost.


class HypothesisRanker:
    """Refines and ranks the pose hypotheses of one scanned object on one model."""

    def __init__(
        self, registration: GlobalRegistration, surface: Surface, hypotheses: RegistrationHypotheses
    ) -> None:
        self._registration, self._surface, self._hypotheses = registration, surface, hypotheses
        self._scan_samples = hypotheses.scan_samples
        self._size_mm = registration.model_samples.size_mm
        self._sigma_mm = max(self._scan_samples.noise_mm, MIN_SIGMA_FRACTION * self._size_mm)

    def find_best_fit(self) -> RegistrationFit:
        """Return the fit of the best hypothesis."""
        return self._select_best_fit(self._refine_plausible_poses())

    def estimate_outlier_fraction(self, max_distance_mm: float) -> float:
        """Estimate the lowest fraction of points beyond `max_distance_mm` that any hypothesis achieves."""
        distances = compute_surface_distances_mm(
            self._surface,
            self._scan_samples.cloud[:PRUNING_POINT_COUNT],
            self._refine_plausible_poses(),
            max_distance_mm,
        )
        return float((distances >= max_distance_mm).mean(axis=1).min())

    def resolve_near_symmetry(self, fit: RegistrationFit) -> RegistrationFit:
        """Return `fit`, or a better one among the near-symmetries that only small features distinguish."""
        outlier_distance_mm = OUTLIER_THRESHOLD_SIGMAS * self._sigma_mm
        outliers = self._scan_samples.cloud[fit.distances_mm > outlier_distance_mm][:MAX_OUTLIER_COUNT]
        if len(outliers) < MIN_OUTLIER_COUNT:
            return fit
        poses = self._registration.find_near_symmetric_poses(
            self._scan_samples, fit.pose, HYPOTHESIS_COST_MARGIN
        )
        poses = self._refine_coarse_poses(
            poses, np.vstack([self._scan_samples.points[:CAPTURE_POINT_COUNT], outliers])
        )
        recovered_fractions = (
            compute_surface_distances_mm(self._surface, outliers, poses, outlier_distance_mm)
            < outlier_distance_mm
        ).mean(axis=1)
        order = np.argsort(-recovered_fractions, kind="stable")
        poses = poses[order[recovered_fractions[order] >= MIN_RECOVERED_FRACTION]]
        return self._select_best_fit(poses, fit) if len(poses) else fit

    def _refine_plausible_poses(self) -> Pose:
        """Return the refined poses of the hypotheses within HYPOTHESIS_COST_MARGIN of the best."""
        hypotheses = self._hypotheses
        plausible_poses = hypotheses.poses[hypotheses.costs <= hypotheses.costs[0] + HYPOTHESIS_COST_MARGIN]
        return self._refine_coarse_poses(plausible_poses, self._scan_samples.points[:CAPTURE_POINT_COUNT])

    def _refine_coarse_poses(self, poses: Pose, points: Points) -> Pose:
        """Return `poses` after one ICP step on `points` at each of CAPTURE_SCALES."""
        return refine_pose(self._surface, points, poses, [scale * self._size_mm for scale in CAPTURE_SCALES])

    def _select_best_fit(self, poses: Pose, current_fit: RegistrationFit | None = None) -> RegistrationFit:
        """Prune and refine `poses`, and return the best fit among them and `current_fit`."""
        cloud, poses = self._scan_samples.cloud, self._prune_poses(poses)
        scale_mm = REFINEMENT_SIGMAS * self._sigma_mm
        scales_mm = [max(CAPTURE_SCALES[-1] * self._size_mm, scale_mm), scale_mm, scale_mm]
        poses = refine_pose(self._surface, cloud[:REFINEMENT_POINT_COUNT], poses, scales_mm)
        distances = self._compute_distances(cloud, poses)
        if current_fit:
            poses = np.vstack([[current_fit.pose], poses])
            distances = np.vstack([current_fit.distances_mm, distances])
        return self._select_by_visibility(poses, distances)

    def _prune_poses(self, poses: Pose) -> Pose:
        """Return the best few `poses`. Each round keeps a quarter of them and triples the point count."""
        point_count = PRUNING_POINT_COUNT
        while len(poses) > (1 if point_count == PRUNING_POINT_COUNT else FINAL_POSE_COUNT):
            costs = self._compute_costs(
                poses, self._compute_distances(self._scan_samples.cloud[:point_count], poses)
            )
            order = np.argsort(costs, kind="stable")[: max(FINAL_POSE_COUNT, len(poses) // 4)]
            poses, point_count = (
                poses[order[costs[order] < PRUNING_COST_RATIO * costs.min() + PRUNING_COST_MARGIN]],
                3 * point_count,
            )
        return poses

    def _select_by_visibility(self, poses: Pose, distances: Floats) -> RegistrationFit:
        """Return the fit of lowest total cost among k `poses` with (k, n) `distances`.

        Visibility is checked lazily, in order of distance cost, while a pose can still win.
        """
        costs = self._compute_costs(poses, distances)
        visibilities: dict[int, VisibilityScores] = {}
        total_costs = np.full(len(poses), np.inf)
        robust_sigma_mm = min(
            MAD_TO_SIGMA * np.median(distances[costs.argmin()]), MAX_SIGMA_FRACTION * self._size_mm
        )
        margin_mm = INLIER_BAND_SIGMAS * max(self._sigma_mm, robust_sigma_mm)
        for index in np.argsort(costs, kind="stable").tolist():
            if visibilities and (
                costs[index] + BASELINE_VISIBILITY_COST > total_costs.min()
                or costs[index] > MAX_VISIBILITY_CHECK_COST
            ):
                break
            visibility = check_visibility(
                self._scan_samples, self._registration.model_samples, self._surface, poses[index], margin_mm
            )
            visibilities[index] = visibility
            total_costs[index] = (
                costs[index]
                + MISSING_SURFACE_COST * visibility.missing
                + OCCLUDED_SURFACE_COST * visibility.occluded
            )
        best_index = int(total_costs.argmin())
        is_alternative = costs < ALTERNATIVE_COST_RATIO * costs[best_index] + BASELINE_VISIBILITY_COST
        is_alternative[best_index] = False
        support_distance_mm = float(self._compute_support_distances_mm(poses[best_index]))
        return RegistrationFit(
            poses[best_index],
            distances[best_index],
            visibilities[best_index],
            support_distance_mm,
            float(total_costs[best_index]),
            poses[is_alternative],
        )

    def _compute_distances(self, points: Points, poses: Pose) -> Floats:
        """Return the (k, n) truncated surface distances of n `points` under k `poses`."""
        return compute_surface_distances_mm(
            self._surface,
            points,
            poses,
            MAX_DISTANCE_FRACTION * max(self._size_mm, self._scan_samples.size_mm),
        )

    def _compute_costs(self, poses: Pose, distances: Floats) -> Floats:
        """Return each pose's cost: logarithmic in `distances`, to rank clean and noisy scans alike."""
        distance_costs = np.log1p(np.maximum(distances / self._sigma_mm - ZERO_COST_SIGMAS, 0)).mean(axis=1)
        support_distances = np.minimum(
            self._compute_support_distances_mm(poses) / self._size_mm, MAX_SUPPORT_DISTANCE_FRACTION
        )
        return np.asarray(
            distance_costs
            + SUPPORT_DISTANCE_COST * np.maximum(np.abs(support_distances) - SUPPORT_MARGIN_FRACTION, 0)
        )

    def _compute_support_distances_mm(self, poses: Pose) -> Floats:
        """Return the height of the model's lowest vertex above the support plane under each pose."""
        support_plane = self._scan_samples.support_plane
        if support_plane is None:
            return np.zeros(poses.shape[:-2])
        min_heights = (poses[..., :3, :3] @ support_plane.up @ self._surface.vertices.T).min(axis=-1)
        return np.asarray(min_heights + support_plane.compute_heights(invert_pose(poses)[..., :3, 3]))
