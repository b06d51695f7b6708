"""Detection of surface that counts as seen only under one of several equally good poses of the set-ups.

Two scans of one side of a symmetric part look like scans of two sides. A location was certainly seen only if
some set-up covers it in every pose that fits that set-up.
"""

from collections.abc import Sequence

import numpy as np

from partsight.geometry.arrays import Floats, Points, Pose
from partsight.geometry.point_cloud.sampling import compute_principal_axes
from partsight.geometry.pose import apply_pose, invert_pose, make_rotation_pose, rotate_vectors
from partsight.inspection.features.nominal import NominalModel
from partsight.inspection.measurement.coverage import (
    MIN_EXPOSED_VISIBILITY,
    MIN_REACHABLE_VISIBILITY,
    MIN_RESOLVED_POINT_COUNT,
    MIN_SEEN_FRACTION,
    compute_blind_spot_radius,
    compute_visibility,
)
from partsight.inspection.measurement.fine_registration import refine_pose
from partsight.inspection.measurement.part_isolation import NOISE_SIGMAS
from partsight.inspection.setups.overlap import Setup
from partsight.inspection.setups.symmetries import MATCH_DISTANCE
from partsight.inspection.verdict import format_location

# A pose is as good as the best if it has at most this many times as many mismatches, plus a few outliers.
TIE_RATIO, TIE_COUNT = 1.2, 3


def find_ambiguous_surface(
    nominal: NominalModel,
    setups: Sequence[Setup],
    coarse_poses: Sequence[Sequence[Pose]],
    symmetries: Sequence[Pose],
    tolerance_mm: float,
) -> Points:
    """Return the (n, 3) surface samples that `setups` cover as placed, but not in other poses that fit.

    `coarse_poses` holds the scan-to-CAD poses of each set-up's global registration. The result is empty
    unless the loss would prevent a pass.
    """
    samples, link_distance_mm = nominal.surface_samples, max(item.field.link_distance_mm for item in setups)
    placed_distances, worst_distances = np.full((2, len(samples.points)), np.inf)
    for setup, poses in zip(setups, coarse_poses, strict=True):
        motions = _list_fitting_motions(nominal, setup, poses, symmetries, tolerance_mm)
        distances = [_compute_sample_distances(nominal, setup, motion) for motion in (np.eye(4), *motions)]
        placed_distances = np.minimum(placed_distances, distances[0])
        worst_distances = np.minimum(worst_distances, np.max(distances, axis=0))
    is_seen = placed_distances <= link_distance_mm
    is_lost, visibility = is_seen & (worst_distances > link_distance_mm), np.zeros(len(is_seen))
    visibility[is_lost] = compute_visibility(nominal, samples.points[is_lost], samples.normals[is_lost])
    is_lost &= visibility >= MIN_REACHABLE_VISIBILITY
    seen_areas, lost_areas = (
        np.bincount(samples.faces, samples.areas * mask, nominal.face_count) for mask in (is_seen, is_lost)
    )
    min_area_mm2 = MIN_RESOLVED_POINT_COUNT * max(setup.field.spacing_mm for setup in setups) ** 2
    is_face_lost = lost_areas > np.maximum((1 - MIN_SEEN_FRACTION) * seen_areas, min_area_mm2)
    is_blind_spot = (visibility >= MIN_EXPOSED_VISIBILITY) & (
        worst_distances > compute_blind_spot_radius(nominal, link_distance_mm)
    )
    return np.asarray(samples.points[is_lost & is_face_lost[samples.faces] | is_blind_spot])


def describe_ambiguous_surface(points: Points) -> str:
    """Return the blocking reason for the (n, 3) `points` from `find_ambiguous_surface`."""
    return (
        "The sides of the part look alike, so the scans may show one side twice, and not the surface at "
        f"{format_location(points[len(points) // 2])}; add a scan that shows both sides at once, "
        "or set `turned_over` if the part was turned over."
    )


def _list_fitting_motions(
    nominal: NominalModel,
    setup: Setup,
    coarse_poses: Sequence[Pose],
    symmetries: Sequence[Pose],
    tolerance_mm: float,
) -> list[Pose]:
    """Return the motions of `setup`, in its CAD frame, after which it fits the model as well as before.

    Differences between set-ups are no evidence against a motion, since dust and scanner errors differ too.
    """
    points, samples = setup.samples.points, nominal.surface_samples
    max_distance_mm = tolerance_mm + NOISE_SIGMAS * setup.field.noise_mm + MATCH_DISTANCE * nominal.size_mm

    def count_outliers(motion: Pose) -> int:
        moved = apply_pose(motion, points)
        nearest = nominal.surface.find_closest_points(moved, max_distance_mm=max_distance_mm)
        return int(np.count_nonzero(nearest.triangles < 0))

    # Rotations by 180 degrees about the principal axes cover symmetries that the faces do not reveal.
    flips = make_rotation_pose(np.pi * compute_principal_axes(samples.points, samples.areas), nominal.centre)
    initial_motions = [*flips, *(pose @ invert_pose(setup.part.pose) for pose in coarse_poses)]
    refined = [refine_pose(nominal, points, motion, tolerance_mm).pose for motion in initial_motions]
    distinct: list[Pose] = [np.eye(4)]
    for motion in refined:
        images, landmarks = np.array(symmetries)[:, None] @ np.array(distinct), points[:: len(points) // 8]
        offsets = apply_pose(images, landmarks) - apply_pose(motion, landmarks)
        if np.linalg.norm(offsets, axis=-1).max(axis=-1).min() > max_distance_mm:
            distinct.append(motion)
    max_count = TIE_RATIO * count_outliers(np.eye(4)) + TIE_COUNT
    motions = (symmetry @ motion for motion in distinct for symmetry in symmetries)
    return [motion for motion in motions if count_outliers(motion) <= max_count]


def _compute_sample_distances(nominal: NominalModel, setup: Setup, motion: Pose) -> Floats:
    """Return the distance in mm from each surface sample to the points of `setup` after `motion`."""
    samples, inverse = nominal.surface_samples, invert_pose(motion)
    return setup.field.query_distances(
        apply_pose(inverse, samples.points),
        rotate_vectors(inverse, samples.normals),
        1,
        max_distance_mm=2 * compute_blind_spot_radius(nominal, setup.field.link_distance_mm),
    )
