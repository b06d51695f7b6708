"""Separation of the part's points from the table, fixtures and other objects, with fine registration."""

from dataclasses import dataclass

import numpy as np

from partsight.geometry.arrays import Bools, Floats, Points, Pose
from partsight.geometry.point_cloud.kd_tree import KdTree
from partsight.geometry.point_cloud.sampling import (
    build_kd_tree,
    downsample_by_voxel,
    estimate_noise,
    estimate_spacing,
    sample_indices,
    sample_strata,
)
from partsight.geometry.point_cloud.support_plane import SupportPlane
from partsight.geometry.pose import apply_pose, invert_pose, rotate_vectors
from partsight.geometry.rows import take_rows
from partsight.inspection.features.nominal import NominalModel
from partsight.inspection.measurement.clutter import (
    compute_support_margin,
    find_disconnected_points,
    find_support_plane,
    select_support_points,
    select_underside_points,
    transform_support_plane,
)
from partsight.inspection.measurement.correspondence_kernels import select_in_box
from partsight.inspection.measurement.correspondences import (
    Correspondences,
    detect_faceted_faces,
    find_correspondences,
)
from partsight.inspection.measurement.deviation_field import LINK_SPACINGS
from partsight.inspection.measurement.fine_registration import refine_pose
from partsight.inspection.measurement.fixtures import FIXTURE_NOTE, FixtureDetector, Fixtures

# Of a larger scan; it bounds time and memory, and still resolves 0.3% of the part.
MAX_POINT_COUNT = 1_000_000
REGISTRATION_SAMPLE_COUNT = 12_000  # Bounds the time of fine registration.
MIN_POINT_COUNT = 30  # Fewer give no estimate of spacing or noise.
NOISE_SIGMAS = 4.0  # Added to the tolerance, so that noise alone makes few points candidates for removal.
MIN_OBJECT_POINT_COUNT = 100  # A smaller disconnected component gets no note.
OTHER_OBJECT_NOTE = "Something else in the scan, which does not touch the part, was left out."
POSSIBLE_FLASH_REASON = (
    "What was left out as a table may be flash or a brim; if it is a table, cut it from the scan."
)

# Fractions of the part's size.
CROP_MARGIN = 0.25  # Points further outside the model's bounding box are ignored.
DUPLICATE_DISTANCE = 1e-5  # Closer points are duplicates.
MIN_LINK_DISTANCE = 0.008  # Spans the lines of a laser scanner, whose points are far closer along them.
MAX_LINK_DISTANCE = 0.05  # A sparser scan could miss a gross defect.


@dataclass(frozen=True, slots=True, eq=False)
class IsolatedPart:
    """The points of a scan that are on the part, and what was left out."""

    pose: Pose  # Scan to CAD, by best fit.
    correspondences: Correspondences
    kd_tree: KdTree  # Of the points before clutter removal, in the CAD frame.
    spacing_mm: float
    link_distance_mm: float
    noise_mm: float
    faceted: Bools  # Mask of the faces that are measured against their triangles.
    support_plane: SupportPlane | None  # In the scan's frame.
    fixtures: Fixtures
    notes: tuple[str, ...]
    blocking_reasons: tuple[str, ...]  # Each prevents a pass.


def isolate_part(
    nominal: NominalModel, points: Points, pose: Pose, tolerance_mm: float, face_weights: Floats | None = None
) -> IsolatedPart | None:
    """Find the part among (n, 3) scan `points`, from the coarse scan-to-CAD `pose`.

    `face_weights` scales each face's influence on the pose. Return None if fewer than `MIN_POINT_COUNT`
    points are on the part.
    """
    notes: list[str] = []
    points = _crop_to_model(nominal, points, pose, notes)
    if len(points) < MIN_POINT_COUNT:
        return None
    samples = find_correspondences(nominal, apply_pose(pose, _sample_for_registration(points)))
    support_plane, is_support = (
        find_support_plane(nominal, samples, tolerance_mm),
        np.zeros(len(points), bool),
    )
    if support_plane:
        support_plane = transform_support_plane(support_plane, invert_pose(pose))
        is_support = select_support_points(support_plane, points, tolerance_mm)
    refined = refine_pose(
        nominal,
        _sample_for_registration(points[~is_support] if support_plane else points),
        pose,
        tolerance_mm,
    )
    faceted = detect_faceted_faces(refined.correspondences, nominal.face_count, refined.cutoff_mm)
    if support_plane:
        is_support[is_support] = ~select_underside_points(
            nominal,
            apply_pose(refined.pose, points[is_support]),
            rotate_vectors(refined.pose, support_plane.up),
            compute_support_margin(support_plane, tolerance_mm),
        )
        points = points[~is_support]
        notes.append("The table under the part was left out.")
    if len(points) < MIN_POINT_COUNT:
        return None
    if faceted.any():
        notes.append("Curved faces that show the facets of the model's mesh were measured against those.")
    if support_plane or faceted.any() or (face_weights is not None and np.ptp(face_weights) > 0):
        refined = refine_pose(
            nominal, _sample_for_registration(points), refined.pose, tolerance_mm, faceted, face_weights
        )
    return _remove_clutter(nominal, points, refined.pose, tolerance_mm, faceted, support_plane, notes)


def _remove_clutter(
    nominal: NominalModel,
    points: Points,
    pose: Pose,
    tolerance_mm: float,
    faceted: Bools,
    support_plane: SupportPlane | None,
    notes: list[str],
) -> IsolatedPart | None:
    """Remove fixtures and disconnected points at the fixed `pose`; return None if too few points remain."""
    kd_tree, blocking_reasons = build_kd_tree(apply_pose(pose, points)), []
    kd_tree.sort_data()  # Every later stage is quicker with neighbours adjacent in memory.
    correspondences = find_correspondences(nominal, kd_tree.data, faceted)
    spacing_mm, noise_mm = estimate_spacing(kd_tree), estimate_noise(kd_tree)
    link_distance_mm = float(
        np.clip(
            LINK_SPACINGS * spacing_mm,
            MIN_LINK_DISTANCE * nominal.size_mm,
            MAX_LINK_DISTANCE * nominal.size_mm,
        )
    )
    if link_distance_mm < LINK_SPACINGS * spacing_mm:
        blocking_reasons.append(
            f"The points are {spacing_mm:.2g} mm apart; "
            f"this part needs {link_distance_mm / LINK_SPACINGS:.2g} mm or less."
        )
    if support_plane and not support_plane.is_certain:
        blocking_reasons.append(POSSIBLE_FLASH_REASON)
    max_deviation_mm = tolerance_mm + NOISE_SIGMAS * noise_mm
    is_fixture, fixtures = FixtureDetector(
        nominal,
        correspondences,
        kd_tree,
        support_plane and transform_support_plane(support_plane, pose),
        max_deviation_mm=max_deviation_mm,
        link_distance_mm=link_distance_mm,
        noise_mm=noise_mm,
    ).find_fixtures()
    if len(correspondences) - is_fixture.sum() < MIN_POINT_COUNT:
        return None
    if is_fixture.any():
        notes.append(FIXTURE_NOTE)
        correspondences = correspondences[~is_fixture]
        kd_tree = build_kd_tree(correspondences.points)
    is_disconnected, max_component_size = find_disconnected_points(
        correspondences, kd_tree, max_deviation_mm, link_distance_mm
    )
    if max_component_size >= MIN_OBJECT_POINT_COUNT:
        notes.append(OTHER_OBJECT_NOTE)
    if len(correspondences) - is_disconnected.sum() < MIN_POINT_COUNT:
        return None
    return IsolatedPart(
        pose,
        correspondences[~is_disconnected] if is_disconnected.any() else correspondences,
        kd_tree,
        spacing_mm,
        link_distance_mm,
        noise_mm,
        faceted,
        support_plane,
        fixtures,
        tuple(notes),
        tuple(blocking_reasons),
    )


def _sample_for_registration(points: Points) -> Points:
    """Return up to `REGISTRATION_SAMPLE_COUNT` of the (n, 3) `points`, drawn with a fixed seed."""
    return points[sample_indices(len(points), REGISTRATION_SAMPLE_COUNT)]


def _crop_to_model(nominal: NominalModel, points: Points, pose: Pose, notes: list[str]) -> Points:
    """Return the distinct `points` near the model at `pose`, appending to `notes` if they are subsampled."""
    vertices, margin = nominal.model.vertices, CROP_MARGIN * nominal.size_mm
    low, high = vertices.min(axis=0) - margin - pose[:3, 3], vertices.max(axis=0) + margin - pose[:3, 3]
    is_near = np.empty(len(points), bool)
    select_in_box(np.require(points, np.float64, ["C", "W"]), np.array(pose, order="C"), low, high, is_near)
    indices = np.flatnonzero(is_near)
    if len(indices) > MAX_POINT_COUNT:
        notes.append(
            f"{MAX_POINT_COUNT:,} of the {len(indices):,} points at the part were measured, picked at random."
        )
    points = take_rows(points, indices[sample_strata(len(indices), MAX_POINT_COUNT)])
    if len(points) == 0:
        return points
    distinct = downsample_by_voxel(points, DUPLICATE_DISTANCE * nominal.size_mm)
    return points if len(distinct) == len(points) else take_rows(points, distinct)
