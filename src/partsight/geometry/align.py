"""Rigid registration of a raw scan to a model, with no initial pose and no parameters."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from partsight.geometry.arrays import Floats, Ints, Pose
from partsight.geometry.bvh.surface import Surface
from partsight.geometry.model import Model
from partsight.geometry.point_cloud.clustering import ScannedObject, ScanSegmenter
from partsight.geometry.point_cloud.sampling import sample_indices
from partsight.geometry.point_cloud.support_plane import INLIER_BAND_SIGMAS, SupportPlane
from partsight.geometry.pose import invert_pose
from partsight.geometry.registration.global_registration import THOROUGH_SCHEDULE, GlobalRegistration
from partsight.geometry.registration.hypothesis_ranking import (
    MIN_SIGMA_FRACTION,
    MISSING_SURFACE_COST,
    HypothesisRanker,
    RegistrationFit,
)
from partsight.geometry.registration.icp import compute_surface_distances_mm, refine_pose
from partsight.geometry.registration.samples import ModelSamples, sample_model, sample_scanned_object
from partsight.geometry.scan import Scan

MAX_OBJECT_COUNT = 12  # The objects closest to the model in size are registered.
# An object's cost is mainly its outlier fraction at a loose threshold, which a noisy scan passes.
LOOSE_INLIER_FRACTION = 0.007  # Of the model's diagonal; added to the inlier distance.
EXACT_COST_WEIGHT = 0.02  # Breaks ties between near-duplicate objects.
MAX_ACCEPTED_COST = 0.03  # Further segmentation hypotheses are evaluated only above this cost.
# Of the model's diagonal. A smaller object may fit by coincidence, so its deficit is added to the cost.
MIN_EXTENT_FRACTION = 0.6
# Cost of having no inliers, relative to the match with the most. Without it, the fragment that remains when a
# face is mistaken for the support plane wins, since a few points fit anywhere.
DISCARD_COST = 0.4
# Of the model's surface. A match that covers less may be such a fragment, so the search continues.
MIN_ACCEPTED_COVERAGE = 0.15
FINAL_POINT_COUNT = 10_000  # Averages the noise down to about a hundredth of its sigma.
FINAL_STEP_COUNT = 4  # ICP starts close to the optimum.
# The robust scale. A defect at three times this scale has 1% of the full weight.
FINAL_SIGMAS = 4.0
INLIER_DISTANCE_FRACTION = 0.003  # Of the model's diagonal, unless the noise is larger.
MIN_COMPONENT_INLIER_FRACTION = 0.7  # A component with this inlier fraction belongs to the part.
COMPONENT_SAMPLE_COUNT = 300  # Gives the inlier fraction a standard error under 0.03.
MIN_SYMMETRY_INLIER_FRACTION = 0.998  # Of the model samples, which a symmetry maps onto the surface.


@dataclass(frozen=True, slots=True, eq=False)
class Alignment:
    """The pose of a part in a scan, with its fit statistics."""

    pose: Pose  # Scan to CAD: rigid and proper.
    point_indices: Ints  # The part's points in the scan, those of its defects included.
    noise_mm: float  # The scanner's standard deviation.
    rms_mm: float  # Of the inliers.
    overlap: float  # The inlier fraction of the part's points.
    table: SupportPlane | None  # The support plane, in the scan's frame.
    # Poses of similar cost that are not symmetries of the model.
    alternatives: tuple[Pose, ...] = ()


@dataclass(frozen=True, slots=True, eq=False)
class _ObjectMatch:
    """The registration of one object of one segmentation hypothesis."""

    scanned: ScannedObject
    segmentation: list[ScannedObject]
    fit: RegistrationFit
    cost: float
    inlier_count: float  # At the loose threshold.


@lru_cache(maxsize=4)
def get_global_registration(model: Model, surface: Surface) -> GlobalRegistration:
    """Return the registration tables of `model`, cached because a station inspects the same few parts."""
    return GlobalRegistration(sample_model(model, surface))


def align_scan(
    scan: Scan, model: Model, *, surface: Surface | None = None, final_point_count: int = FINAL_POINT_COUNT
) -> Alignment:
    """Return the lowest-cost pose of `model` in `scan`, however poor.

    `surface` is the model's BVH; it is built if omitted. `final_point_count` points refine the pose.
    """
    surface = surface or Surface(model.vertices, model.triangles)
    registration = get_global_registration(model, surface)
    best = _find_best_object_match(ScanSegmenter(scan).iterate_segmentations(), registration, surface)
    pose, noise_mm, size_mm = best.fit.pose, best.scanned.noise_mm, model.diagonal_mm
    other_components = [component for component in best.segmentation if component is not best.scanned]
    on_model = [item for item in other_components if is_component_on_model(item, surface, pose, size_mm)]
    indices = (best.scanned.merge_with(*on_model) if on_model else best.scanned).indices
    points = scan.points[indices[sample_indices(len(indices), final_point_count)]]
    scale_mm = max(FINAL_SIGMAS * noise_mm, MIN_SIGMA_FRACTION * size_mm)
    pose = refine_pose(surface, points, pose, [scale_mm] * FINAL_STEP_COUNT)
    inlier_distance_mm = _compute_inlier_distance_mm(noise_mm, size_mm)
    distances = compute_surface_distances_mm(surface, points, pose, inlier_distance_mm)
    inlier_distances = distances[distances < inlier_distance_mm]
    rms_mm = float(np.sqrt(np.square(inlier_distances).sum() / max(len(inlier_distances), 1)))
    alternatives = tuple(
        alternative
        for alternative in best.fit.alternative_poses
        if _are_poses_distinct(pose, alternative, registration.model_samples, surface)
    )
    return Alignment(
        pose,
        indices,
        noise_mm,
        rms_mm,
        len(inlier_distances) / len(points),
        best.scanned.support_plane,
        alternatives,
    )


def is_component_on_model(component: ScannedObject, surface: Surface, pose: Pose, size_mm: float) -> bool:
    """Return whether `component` lies on `surface` under `pose`; `size_mm` is the model's diagonal.

    Occlusion can split a single view of a part into several components.
    """
    inlier_distance_mm = _compute_inlier_distance_mm(component.noise_mm, size_mm)
    points = component.points[sample_indices(len(component.points), COMPONENT_SAMPLE_COUNT)]
    distances = compute_surface_distances_mm(surface, points, pose, inlier_distance_mm)
    return bool(np.mean(distances < inlier_distance_mm) >= MIN_COMPONENT_INLIER_FRACTION)


def _compute_inlier_distance_mm(noise_mm: float, size_mm: float) -> float:
    """Return the largest distance of an inlier, given the noise sigma and the model's diagonal."""
    return max(INLIER_BAND_SIGMAS * noise_mm, INLIER_DISTANCE_FRACTION * size_mm)


def _find_best_object_match(
    segmentations: Iterable[list[ScannedObject]], registration: GlobalRegistration, surface: Surface
) -> _ObjectMatch:
    """Return the lowest-cost object, evaluating `segmentations` in order until one is acceptable."""
    size_mm = registration.model_samples.size_mm
    object_matches: list[_ObjectMatch] = []
    for segmentation in segmentations:
        by_size = sorted(segmentation, key=lambda scanned: abs(np.log(_compute_extent_mm(scanned) / size_mm)))
        for scanned in by_size[:MAX_OBJECT_COUNT]:
            extent_deficit = max(MIN_EXTENT_FRACTION - _compute_extent_mm(scanned) / size_mm, 0)
            # The object is fitted only if a perfect fit of all its points would win.
            costs = _add_discard_costs(
                [
                    *((object_match.cost, object_match.inlier_count) for object_match in object_matches),
                    (extent_deficit, len(scanned.points)),
                ]
            )
            if costs.argmin() == len(object_matches):
                fit = _register_object(scanned, registration, surface)
                outlier_fraction = _compute_outlier_fraction(fit, scanned, size_mm)
                cost = (
                    outlier_fraction
                    + MISSING_SURFACE_COST * fit.visibility.missing
                    + EXACT_COST_WEIGHT * fit.cost
                    + extent_deficit
                )
                inlier_count = (1 - outlier_fraction) * len(scanned.points)
                object_matches.append(_ObjectMatch(scanned, segmentation, fit, cost, inlier_count))
        costs = _add_discard_costs(
            [(object_match.cost, object_match.inlier_count) for object_match in object_matches]
        )
        best = object_matches[costs.argmin()]
        if costs.min() < MAX_ACCEPTED_COST and best.fit.visibility.coverage >= MIN_ACCEPTED_COVERAGE:
            break
    return best


def _add_discard_costs(costs_and_inlier_counts: list[tuple[float, float]]) -> Floats:
    """Return each cost, raised by how far its inlier count falls short of the largest."""
    costs, inlier_counts = np.transpose(costs_and_inlier_counts)
    return np.asarray(costs + DISCARD_COST * (1 - inlier_counts / max(inlier_counts.max(), 1)))


def _compute_extent_mm(scanned: ScannedObject) -> float:
    """Return the object's diagonal or, if larger, its height: a scan from above may show only the top."""
    return max(
        scanned.size_mm,
        float(scanned.support_plane.compute_heights(scanned.points).max()) if scanned.support_plane else 0,
    )


def _compute_outlier_fraction(fit: RegistrationFit, scanned: ScannedObject, size_mm: float) -> float:
    """Return the fraction of the distances of `fit` that exceed the loose inlier threshold."""
    threshold_mm = _compute_inlier_distance_mm(scanned.noise_mm, size_mm) + LOOSE_INLIER_FRACTION * size_mm
    return float(np.mean(fit.distances_mm > threshold_mm))


def _register_object(
    scanned: ScannedObject, registration: GlobalRegistration, surface: Surface
) -> RegistrationFit:
    """Return the best fit of `scanned` over its normal orientation hypotheses."""
    rankers = [
        HypothesisRanker(registration, surface, registration.search_poses(scan_samples, THOROUGH_SCHEDULE))
        for scan_samples in sample_scanned_object(scanned).orientation_hypotheses
    ]
    ranker, fit = min(((ranker, ranker.find_best_fit()) for ranker in rankers), key=lambda pair: pair[1].cost)
    return ranker.resolve_near_symmetry(fit)


def _are_poses_distinct(pose: Pose, other_pose: Pose, model_samples: ModelSamples, surface: Surface) -> bool:
    """Return whether `pose` and `other_pose` differ by more than a symmetry of the model."""
    inlier_distance_mm = INLIER_DISTANCE_FRACTION * model_samples.size_mm
    # If no side wall was scanned, either pose can be off by one point spacing.
    relative_pose = refine_pose(
        surface,
        model_samples.points,
        other_pose @ invert_pose(pose),
        [3 * inlier_distance_mm, inlier_distance_mm],
    )
    distances = compute_surface_distances_mm(surface, model_samples.points, relative_pose, inlier_distance_mm)
    return bool(np.mean(distances < inlier_distance_mm) < MIN_SYMMETRY_INLIER_FRACTION)
