"""Global registration of a part that may be joined to a larger fixture in the scan.

Ordinary registration explains as many of an object's points as it can, which in a vise are mostly the vise's.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from partsight.geometry.align import Alignment, align_scan, get_global_registration
from partsight.geometry.arrays import Floats, Points, Pose
from partsight.geometry.point_cloud.clustering import ScannedObject
from partsight.geometry.point_cloud.sampling import compute_principal_axes, sample_indices, sample_strata
from partsight.geometry.pose import apply_pose
from partsight.geometry.registration.global_registration import THOROUGH_SCHEDULE
from partsight.geometry.registration.samples import CLOUD_POINT_COUNT, sample_scanned_object
from partsight.geometry.rows import take_rows
from partsight.geometry.scan import Scan
from partsight.inspection.features.nominal import NominalModel
from partsight.inspection.measurement.fine_registration import refine_pose

MAX_FIXTURE_OVERLAP = 0.85  # With more of the object's points on the model, it has no large fixture.
MIN_FIXTURE_SIZE_RATIO = 1.05  # Of the object's diagonal to the model's; a noisy scan of the part has less.
SAMPLE_COUNT = 30_000  # Of the object, for cropping and refinement.
COARSE_SAMPLE_COUNT, FINE_SAMPLE_COUNT = 600, 3000  # Near the model, for scoring one pose.
MIN_CROP_POINT_COUNT = 200  # Fewer do not give a pose.
CANDIDATE_COUNT, REFINED_COUNT = 12, 10  # Poses scored per crop, and refined overall.
MISS_COST = 2.0  # Of a point near the model but off it, relative to one on it.
MIN_SCORE_RATIO = 1.2  # A pose must be this much better to replace the ordinary one.
TIE_SCORE_FRACTION = 0.9  # Of the best score: such a pose is an alternative.
MAX_ALTERNATIVE_COUNT = 3  # Each may cost a whole measurement.
MIN_SAMPLING_RATIO = 1.5  # Of the scan's point count to the sample's; less saves too little.
MAX_SAMPLED_SIZE_RATIO = 1.2  # Of the RMS radii of the scan and the model. A table or fixture gives more.
MIN_SAMPLED_INLIER_FRACTION = 0.95  # With fewer on the model, the whole scan is segmented.
# Fractions of the part's size.
LAYER_DEPTHS = (0.12, 0.3)  # A part stands proud of its fixture, so the outer layer is mostly the part.
SHELL_DISTANCE = 0.04  # Points this near the model are on it or beside a contact, unless the pose is wrong.
COARSE_DISTANCE, FINE_DISTANCE = 0.012, 0.003  # From the model, before and after refinement.
NOISE_SIGMAS = 3.0  # The minimum of both.


def find_part_poses(nominal: NominalModel, scan: Scan) -> list[Pose]:
    """Return the best coarse scan-to-CAD pose, then the alternatives that fit about as well."""
    if alignment := _align_sample(nominal, scan):
        return [alignment.pose, *alignment.alternatives]
    alignment = align_scan(scan, nominal.model, surface=nominal.surface, final_point_count=FINE_SAMPLE_COUNT)
    poses = [alignment.pose, *alignment.alternatives]
    if alignment.overlap > MAX_FIXTURE_OVERLAP:
        return poses
    points = scan.points[alignment.point_indices[sample_indices(len(alignment.point_indices), SAMPLE_COUNT)]]
    size_mm, part_size_mm = (
        np.linalg.norm(np.ptp(cloud @ compute_principal_axes(cloud).T, axis=0))
        for cloud in (points, nominal.surface_samples.points)
    )
    if size_mm < MIN_FIXTURE_SIZE_RATIO * part_size_mm:
        return poses
    coarse_mm, fine_mm = (
        max(fraction * nominal.size_mm, NOISE_SIGMAS * alignment.noise_mm)
        for fraction in (COARSE_DISTANCE, FINE_DISTANCE)
    )
    candidates = sorted(
        _generate_candidates(nominal, points, alignment),
        key=lambda pose: -_score_pose(nominal, points, pose, coarse_mm, COARSE_SAMPLE_COUNT),
    )
    refined = []
    for pose in (*candidates[:REFINED_COUNT], alignment.pose):
        nearby = _select_nearby(nominal, points, pose)
        refined.append(
            refine_pose(nominal, nearby[sample_indices(len(nearby), FINE_SAMPLE_COUNT)], pose, fine_mm).pose
        )
    scores = np.array([_score_pose(nominal, points, pose, fine_mm, FINE_SAMPLE_COUNT) for pose in refined])
    if scores.max() <= MIN_SCORE_RATIO * max(scores[-1], 0.0):
        return poses
    order = np.argsort(-scores)[: 1 + MAX_ALTERNATIVE_COUNT]
    return [refined[index] for index in order if scores[index] >= TIE_SCORE_FRACTION * scores.max()]


def _align_sample(nominal: NominalModel, scan: Scan) -> Alignment | None:
    """Return the alignment of a sample of `scan` if it shows little but the part, or else None.

    Global registration uses no more points than these, and the rest would only slow the segmentation.
    """
    if len(scan.points) < MIN_SAMPLING_RATIO * CLOUD_POINT_COUNT:
        return None
    points = take_rows(scan.points, sample_strata(len(scan.points), CLOUD_POINT_COUNT))
    size_mm, part_size_mm = (
        np.linalg.norm(cloud.std(axis=0)) for cloud in (points, nominal.surface_samples.points)
    )
    if size_mm > MAX_SAMPLED_SIZE_RATIO * part_size_mm:
        return None
    alignment = align_scan(
        replace(scan, points=points),
        nominal.model,
        surface=nominal.surface,
        final_point_count=COARSE_SAMPLE_COUNT,
    )
    inlier_fraction = alignment.overlap * len(alignment.point_indices) / len(points)
    return alignment if inlier_fraction > MIN_SAMPLED_INLIER_FRACTION else None


def _generate_candidates(nominal: NominalModel, points: Points, alignment: Alignment) -> Iterator[Pose]:
    """Yield poses from the outer layers of the object `points`: its top, or without a table every side."""
    registration = get_global_registration(nominal.model, nominal.surface)
    axes, table = compute_principal_axes(points), alignment.table
    directions: Floats = table.up[None] if table and table.is_certain else np.vstack([axes, -axes])
    for heights in directions @ points.T:
        for depth in LAYER_DEPTHS if len(directions) == 1 else LAYER_DEPTHS[:1]:
            layer = points[heights > heights.max() - depth * nominal.size_mm]
            if len(layer) < MIN_CROP_POINT_COUNT:
                continue
            scanned = ScannedObject(layer, np.arange(len(layer)), alignment.noise_mm, None, layer)
            for samples in sample_scanned_object(scanned).orientation_hypotheses:
                yield from registration.search_poses(samples, THOROUGH_SCHEDULE).poses[:CANDIDATE_COUNT]


def _select_nearby(nominal: NominalModel, points: Points, pose: Pose) -> Points:
    """Return the `points` within `SHELL_DISTANCE` of the model's bounding box at `pose`."""
    moved, vertices, margin_mm = (
        apply_pose(pose, points),
        nominal.model.vertices,
        SHELL_DISTANCE * nominal.size_mm,
    )
    is_near = (moved > vertices.min(axis=0) - margin_mm) & (moved < vertices.max(axis=0) + margin_mm)
    return np.asarray(points[is_near.all(axis=1)])


def _score_pose(
    nominal: NominalModel, points: Points, pose: Pose, max_distance_mm: float, sample_count: int
) -> float:
    """Return the count of `points` within `max_distance_mm` of the model, less a cost for near misses."""
    nearby = _select_nearby(nominal, points, pose)
    if len(nearby) == 0:
        return 0.0
    deviations = nominal.surface.deviations(
        apply_pose(pose, nearby[sample_indices(len(nearby), sample_count)])
    )
    is_on_model = np.abs(deviations) < max_distance_mm
    is_miss = ~is_on_model & (deviations < SHELL_DISTANCE * nominal.size_mm)
    return float(len(nearby) * (is_on_model.mean() - MISS_COST * is_miss.mean()))
