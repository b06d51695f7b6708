"""Detects a scan that deviates from its best match as a design variant would, and not as a defect does.

A camera's error is smooth and ignores the CAD faces. A defect is one dent, or one wrong hole. A variant moves
whole faces by a constant distance each, or differs in several regions.
"""

from dataclasses import dataclass

import numpy as np

from partsight.geometry.arrays import Bools, Floats, Ints, Points
from partsight.geometry.bvh.surface import Surface
from partsight.geometry.fitting.least_squares import compute_signed_distances
from partsight.geometry.fitting.linear import compute_median, estimate_robust_sigma
from partsight.geometry.mesh.face_adjacency import group_indices_by_label
from partsight.geometry.model import FaceKind, Model
from partsight.geometry.point_cloud.sampling import build_kd_tree
from partsight.geometry.pose import apply_pose
from partsight.geometry.registration.hypothesis_ranking import MIN_SIGMA_FRACTION
from partsight.geometry.registration.robust_step import (
    compute_rigid_jacobian,
    convert_step_to_pose,
    solve_robust_step,
)
from partsight.identification.scans.geometric_verification import VerifiedMatch
from partsight.identification.scans.logistic_model import MODERATE_DISTANCE
from partsight.identification.scans.outlier_fraction import MAX_CLUSTERED_POINT_COUNT

# Of the residual sigma within faces to the scan's noise. More is a warp, which hides a variant.
MAX_EXACT_SIGMA_RATIO = 1.4
MIN_SIGMA_RATIO = 0.7  # Noise lies along the line of sight, so less of it is normal to an oblique face.
MAX_FREE_FORM_FRACTION = 0.5  # Of a model's area. With more, it may come from a scan, and is not exact.
# Fractions of the object's size.
MIN_DEVIATION_FRACTION = 0.002  # Five times the usual tessellation error.
MAX_CHORD_ERROR_FRACTION = 0.006  # A coarse tessellation is this far from a curved face.
DENT_RADIUS_FRACTION = 0.06  # Of the ball that holds a local defect.
MAX_HOLE_RADIUS_FRACTION = 0.15  # A wider bore, such as a washer's, is a main dimension of the part.
HOLE_RADIUS_FACTOR = 1.5  # The wall of a wide or displaced hole lies within this many radii of its axis.
# One face's manufacturing error: in machining, and in printing or moulding, where all faces deviate.
MACHINING_ERROR_MM, FORMING_ERROR_MM, FORMING_SIGMAS = 0.1, 0.4, 3.0
OUTLIER_SIGMAS = 5.0  # Gaussian noise exceeds this in under one point in a million.
MIN_FACE_POINT_COUNT = 12  # With fewer, a face's points may be those of its neighbours' edges.
CLUSTER_RADIUS_SPACINGS, MIN_CLUSTER_SIZE = 3.0, 3  # Scanner outliers are isolated.
MAX_UNEXPLAINED_FRACTION = 0.1  # Of the deviating points, which one defect may leave.
MAX_SCALE_ERROR = 0.015  # A wrong or omitted shrinkage allowance.
NEGLIGIBLE_SCALE_ERROR = 0.001  # A smaller correction moves no point to another face.
# The pose is nearly right, so the fit converges at once.
REFINEMENT_POINT_COUNT, MAX_STEP_COUNT, REWEIGHTING_COUNT = 1500, 3, 3
WEIGHT_SIGMAS, DAMPING = 3.0, 1.0  # The robust scale, and one point's weight against a free motion.


@dataclass(frozen=True, slots=True, eq=False)
class _Residuals:
    """The scanned points in the CAD frame, with their signed distances from the model."""

    points: Points
    distances_mm: Floats
    directions: Points  # Unit vectors along which the distances grow.
    faces: Ints


def is_variant(match: VerifiedMatch, model: Model) -> bool:
    """Return whether the scan of `match` deviates from `model` by more than one local defect explains.

    A scale error and ordinary manufacturing error are discounted.
    """
    if not model.faces:  # A catalogue's models have theirs, and the import is slow.
        from partsight.geometry.segmentation.face_recovery import recover_faces

        model = recover_faces(model)
    assert model.face_of_triangle is not None
    is_free_form = np.array([face.kind is FaceKind.FREE_FORM for face in model.faces])
    if np.average(is_free_form[model.face_of_triangle], weights=model.areas) > MAX_FREE_FORM_FRACTION:
        return False
    samples = match.coarse_match.hypotheses.scan_samples
    size_mm, noise_mm = samples.size_mm, max(samples.noise_mm, MIN_SIGMA_FRACTION * samples.size_mm)
    residuals = _compute_rescaled_residuals(
        apply_pose(match.fit.pose, samples.cloud), match.surface, model, size_mm, noise_mm
    )
    points = residuals.points[
        _select_deviating_points(residuals, model, size_mm, noise_mm, samples.spacing_mm)
    ]
    return not _is_one_defect(points[:MAX_CLUSTERED_POINT_COUNT], model, size_mm)


def _select_deviating_points(
    residuals: _Residuals, model: Model, size_mm: float, noise_mm: float, spacing_mm: float
) -> Bools:
    """Return a mask of the points on displaced faces or in clusters of outliers; none in a warped scan."""
    distances_mm, offsets_mm = residuals.distances_mm.copy(), np.zeros(len(residuals.points))
    for face, indices in zip(
        model.faces, group_indices_by_label(residuals.faces, len(model.faces)), strict=True
    ):
        if len(indices) < MIN_CLUSTER_SIZE:
            continue
        if face.kind not in (FaceKind.PLANE, FaceKind.FREE_FORM):
            faceted_mm = distances_mm[indices]
            exact_mm = compute_signed_distances(face, residuals.points[indices])
            is_chord_error = (np.abs(exact_mm) < np.abs(faceted_mm)) & (
                np.abs(faceted_mm) < MAX_CHORD_ERROR_FRACTION * size_mm
            )
            distances_mm[indices[is_chord_error]] = exact_mm[is_chord_error]
        if len(indices) >= MIN_FACE_POINT_COUNT:
            offsets_mm[indices] = compute_median(distances_mm[indices])
    sigma_mm = estimate_robust_sigma(distances_mm - offsets_mm)
    if sigma_mm > MAX_EXACT_SIGMA_RATIO * noise_mm:
        return np.zeros(len(distances_mm), bool)
    forming_mm = min(FORMING_SIGMAS * estimate_robust_sigma(offsets_mm), FORMING_ERROR_MM)
    allowance_mm = np.clip(
        max(MACHINING_ERROR_MM, forming_mm), MIN_DEVIATION_FRACTION * size_mm, MODERATE_DISTANCE * size_mm
    )
    is_displaced = (np.abs(offsets_mm) > allowance_mm) & (np.abs(distances_mm) > allowance_mm)
    is_deviating: Bools = np.abs(distances_mm) > max(
        allowance_mm, OUTLIER_SIGMAS * max(sigma_mm, MIN_SIGMA_RATIO * noise_mm)
    )
    if len(outliers := residuals.points[is_deviating]):
        neighbour_counts = build_kd_tree(outliers).count_within(
            outliers, CLUSTER_RADIUS_SPACINGS * spacing_mm
        )
        is_deviating[is_deviating] = neighbour_counts >= MIN_CLUSTER_SIZE
    return np.asarray(is_deviating | is_displaced)


def _is_one_defect(points: Points, model: Model, size_mm: float) -> bool:
    """Return whether nearly all of the (n, 3) CAD-frame `points` lie in one dent, or along one hole."""
    min_count = len(points) - max(MIN_CLUSTER_SIZE - 1, MAX_UNEXPLAINED_FRACTION * len(points))
    if min_count <= 0:
        return True
    centres = np.vstack([points, points.mean(axis=0)])
    if build_kd_tree(points).count_within(centres, DENT_RADIUS_FRACTION * size_mm).max() >= min_count:
        return True
    return any(
        np.count_nonzero(-compute_signed_distances(face, points) < (HOLE_RADIUS_FACTOR - 1) * face.radius)
        >= min_count
        for face in model.faces
        if face.kind == FaceKind.CYLINDER
        and face.concave
        and face.radius < MAX_HOLE_RADIUS_FRACTION * size_mm
    )


def _compute_rescaled_residuals(
    points: Points, surface: Surface, model: Model, size_mm: float, noise_mm: float
) -> _Residuals:
    """Return the residuals of the randomly ordered CAD-frame `points` after a small motion and rescaling."""
    centre, scale_error = points.mean(axis=0), 0.0
    for _ in range(MAX_STEP_COUNT):
        sample = _compute_residuals(points[:REFINEMENT_POINT_COUNT], surface, model)
        step = _fit_similarity(sample, centre, size_mm, noise_mm, scale_error)
        change = float(step[6]) / size_mm
        points = apply_pose(convert_step_to_pose(step, centre, size_mm), points + change * (points - centre))
        scale_error += change
        if abs(change) < NEGLIGIBLE_SCALE_ERROR:
            break
    return _compute_residuals(points, surface, model)


def _fit_similarity(
    sample: _Residuals, centre: Floats, size_mm: float, noise_mm: float, scale_error: float
) -> Floats:
    """Return the (7,) robust step of motion and scale, in mm, that keeps `scale_error` within its limit."""
    jacobian = np.column_stack(
        [
            compute_rigid_jacobian(sample.points, sample.directions, centre, size_mm),
            np.vecdot(sample.points - centre, sample.directions) / size_mm,
        ]
    )
    remaining_mm = sample.distances_mm
    for _ in range(REWEIGHTING_COUNT):
        scale_mm = WEIGHT_SIGMAS * max(estimate_robust_sigma(remaining_mm), noise_mm)
        weights = 1 / (1 + np.square(remaining_mm / scale_mm)) ** 2
        step = solve_robust_step(jacobian, sample.distances_mm, weights, DAMPING)
        total = np.clip(scale_error + step[6] / size_mm, -MAX_SCALE_ERROR, MAX_SCALE_ERROR)
        step[6] = (total - scale_error) * size_mm
        step[:6] = solve_robust_step(
            jacobian[:, :6], sample.distances_mm + step[6] * jacobian[:, 6], weights, DAMPING
        )
        remaining_mm = sample.distances_mm + jacobian @ step
    return step


def _compute_residuals(points: Points, surface: Surface, model: Model) -> _Residuals:
    """Return the residuals of the (n, 3) CAD-frame `points`, signed by the nearest triangle's normal."""
    assert model.face_of_triangle is not None
    closest = surface.find_closest_points(points)
    offsets, normals = points - closest.points, model.normals[closest.triangles]
    distances_mm = np.copysign(closest.distances, np.vecdot(offsets, normals))
    directions = np.divide(offsets, distances_mm[:, None], out=normals, where=distances_mm[:, None] != 0)
    return _Residuals(points, distances_mm, directions, model.face_of_triangle[closest.triangles])
