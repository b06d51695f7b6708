"""Finds the objects in a scan that were not measured, and which of them may be further parts."""

from dataclasses import dataclass

import numpy as np

from partsight.errors import InputError
from partsight.geometry.align import align_scan
from partsight.geometry.arrays import Points
from partsight.geometry.point_cloud.clustering import find_voxel_components
from partsight.geometry.point_cloud.sampling import build_kd_tree, sample_indices
from partsight.geometry.point_cloud.support_plane import MIN_SHAPE_POINT_COUNT
from partsight.geometry.pose import apply_pose, invert_pose
from partsight.geometry.principal_components import compute_principal_components
from partsight.geometry.registration.icp import compute_surface_distances_mm
from partsight.geometry.scan import Scan
from partsight.inspection.features.nominal import NominalModel
from partsight.inspection.measurement.clutter import select_support_points
from partsight.inspection.measurement.part_isolation import IsolatedPart

SAMPLE_COUNT = 60_000  # Of the points off the support plane: leaves 600 for each of a hundred parts.
MIN_POINT_FRACTION = 0.03  # Of the measured part's points. One view of a part has about ten times as many.
MAX_FITTED_OBJECTS = 6  # Bounds the time spent on registration; the largest objects are fitted.
# Fractions of the part's size.
LOOSE_DISTANCE = 0.03  # A part with a gross defect still has most of its points this close to the model.
TIGHT_DISTANCE = 0.005  # Above the noise of any scan that can pass.
MIN_FRAGMENT_SIZE = 0.3  # Anything smaller fits some face of the model by chance.
MIN_SIMILAR_SIZE, MAX_SIMILAR_SIZE = 0.7, 1.4  # Whatever its shape, this may be a wrong or deformed part.
MIN_FITTING_FRACTION = 0.5  # Of an object's points, within LOOSE_DISTANCE.
MIN_TOUCHING_FITTING_FRACTION = 0.9  # Within TIGHT_DISTANCE; the flat faces of a fixture fit in part.
# Of the measured part's points. A pile of parts has as many on the model; a flat background has up to half.
MIN_FITTING_POINT_RATIO = 0.7
MIN_HEIGHT_FRACTION = 0.5  # Of the part's thickness. Anything lower is a warp of the support plane.
HEIGHT_QUANTILE = 0.9  # Ignores outliers.


@dataclass(frozen=True, slots=True)
class OtherObjects:
    """Counts of the unmeasured objects in a scan."""

    object_count: int = 0
    part_count: int = 0  # Objects that resemble the part in size or shape.
    max_point_ratio: float = 0.0  # Points of the largest of those, over the points that were measured.


def find_other_objects(
    nominal: NominalModel, scan: Scan, part: IsolatedPart, tolerance_mm: float
) -> OtherObjects:
    """Cluster the points of `scan` that `part` excluded, and compare each cluster with the model."""
    points, support_plane = scan.points, part.support_plane
    if support_plane:
        points = points[~select_support_points(support_plane, points, tolerance_mm)]
    sampling_ratio = min(SAMPLE_COUNT / max(len(points), 1), 1.0)
    points = points[sample_indices(len(points), SAMPLE_COUNT)]
    max_distance_mm = LOOSE_DISTANCE * nominal.size_mm
    is_other = (
        compute_surface_distances_mm(nominal.surface, points, part.pose, max_distance_mm) >= max_distance_mm
    )
    if is_other.sum() < MIN_SHAPE_POINT_COUNT:
        return OtherObjects()
    # Excess material is far from the model too, but it was measured.
    measured = part.correspondences.points
    measured_tree = build_kd_tree(measured[sample_indices(len(measured), SAMPLE_COUNT)])
    queries = apply_pose(part.pose, points[is_other])
    is_other[is_other] = np.isinf(measured_tree.query(queries, distance_upper_bound=max_distance_mm)[0])
    measured_count = max(int(np.count_nonzero(~is_other)), 1)
    # One voxel spans the gaps in a surface, and is too small to link scattered outliers.
    voxel_mm = part.link_distance_mm / np.sqrt(sampling_ratio)
    min_count = max(MIN_SHAPE_POINT_COUNT, MIN_POINT_FRACTION * measured_count)
    objects = [
        cluster for cluster in find_voxel_components(points[is_other], voxel_mm) if len(cluster) >= min_count
    ]
    if len(part.fixtures.points):
        fixture_tree = build_kd_tree(apply_pose(invert_pose(part.pose), part.fixtures.points))
        objects = [
            cluster
            for cluster in objects
            if fixture_tree.query(cluster)[0].min() > max_distance_mm
            or (
                len(cluster) > MIN_FITTING_POINT_RATIO * measured_count
                and _is_touching_part(nominal, cluster)
            )
        ]
    if support_plane:
        # Either side counts: a face of a neighbouring part can be taken for the support plane.
        min_height_mm = MIN_HEIGHT_FRACTION * _compute_extents(nominal.surface_samples.points).min()
        objects = [
            cluster
            for cluster in objects
            if np.quantile(np.abs(support_plane.compute_heights(cluster)), HEIGHT_QUANTILE) > min_height_mm
        ]
    part_size_mm = np.linalg.norm(_compute_extents(nominal.surface_samples.points))
    parts, fitted_count = [], 0
    for candidate in objects:
        size_ratio = np.linalg.norm(_compute_extents(candidate)) / part_size_mm
        if MIN_SIMILAR_SIZE <= size_ratio <= MAX_SIMILAR_SIZE:
            parts.append(candidate)
        elif size_ratio >= MIN_FRAGMENT_SIZE and fitted_count < MAX_FITTED_OBJECTS:
            fitted_count += 1
            if _fits_model(nominal, candidate, measured_count):
                parts.append(candidate)
    return OtherObjects(len(objects), len(parts), max(map(len, parts), default=0) / measured_count)


def describe_other_parts(part_count: int) -> str:
    """Return the blocking reason for `part_count` further part-like objects in the scan."""
    subject = "another object" if part_count == 1 else f"{part_count} other objects"
    return (
        f"The scan holds {subject} of this part's size or shape, and only one part was measured; "
        "scan one part at a time, or crop the scan."
    )


def _compute_extents(points: Points) -> Points:
    """Return the three side lengths of the box along the principal axes of (n, 3) `points`."""
    return np.asarray(np.ptp(points @ compute_principal_components(points).axes.T, axis=0))


def _is_touching_part(nominal: NominalModel, points: Points) -> bool:
    """Return whether `points`, which were taken for a fixture, are a second part."""
    pose = align_scan(Scan(points), nominal.model, surface=nominal.surface).pose
    max_distance_mm = TIGHT_DISTANCE * nominal.size_mm
    distances = compute_surface_distances_mm(nominal.surface, points, pose, max_distance_mm)
    return bool(np.mean(distances < max_distance_mm) >= MIN_TOUCHING_FITTING_FRACTION)


def _fits_model(nominal: NominalModel, points: Points, measured_count: int) -> bool:
    """Return whether `points` are a fragment of the part, or contain one on a support or in a pile."""
    try:
        alignment = align_scan(Scan(points), nominal.model, surface=nominal.surface)
    except InputError:  # Too few distinct points.
        return False
    max_distance_mm = LOOSE_DISTANCE * nominal.size_mm
    is_near = (
        compute_surface_distances_mm(
            nominal.surface, points[alignment.point_indices], alignment.pose, max_distance_mm
        )
        < max_distance_mm
    )
    return bool(
        is_near.mean() >= MIN_FITTING_FRACTION or is_near.sum() >= MIN_FITTING_POINT_RATIO * measured_count
    )
