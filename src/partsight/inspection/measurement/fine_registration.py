"""Fine registration: robust point-to-plane ICP against the analytic faces, and alignment to datums."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from partsight.geometry.arrays import Bools, Floats, Ints, Points, Pose
from partsight.geometry.fitting.linear import estimate_robust_sigma
from partsight.geometry.pose import apply_pose, make_pose
from partsight.geometry.registration.robust_step import (
    compute_rigid_jacobian,
    convert_step_to_pose,
    solve_robust_step,
)
from partsight.inspection.features.nominal import NominalModel
from partsight.inspection.measurement.correspondences import Correspondences, find_correspondences

INITIAL_CUTOFF_FRACTION = 0.02  # Of the part's size: the pose error that global registration may leave.
TUKEY_SIGMAS = 4.685  # Gives 95% efficiency for Gaussian noise.
MAX_ITERATION_COUNT = 12  # Correspondence searches. A good part needs three.
REWEIGHTING_COUNT = 4  # Per correspondence search, which costs far more.
CUTOFF_DECAY = 0.6  # Of the cutoff, at each reweighting.
CONVERGENCE_FRACTION = 0.1  # Of the cutoff: after a smaller step no point changes its face.
MIN_DATUM_EIGENVALUE = 1e-5  # Per point: a datum does not constrain a weaker direction.
MIN_PLANAR_NORMAL_LENGTH = 0.999  # A datum whose mean normal is at least this long is planar.
MIN_POINT_COUNT = 12  # Twice the degrees of freedom.


@dataclass(frozen=True, slots=True, eq=False)
class RefinedPose:
    """The scan-to-CAD pose after fine registration."""

    pose: Pose
    correspondences: Correspondences  # From before the last, small step.
    cutoff_mm: float  # Points with a larger deviation had zero weight.


def refine_pose(
    nominal: NominalModel,
    points: Points,
    pose: Pose,
    tolerance_mm: float,
    faceted: Bools | None = None,
    face_weights: Floats | None = None,
    *,
    estimate_scale: bool = False,
) -> RefinedPose:
    """Refine the scan-to-CAD `pose` of (n, 3) `points` by ICP with Tukey's biweight.

    The cutoff shrinks towards `tolerance_mm`, so that defects do not bias the pose. `faceted` masks the faces
    to match by their triangles, and `face_weights` scales each face's influence. `estimate_scale`
    adds a uniform scale, for diagnosis only.
    """
    cutoff = max(INITIAL_CUTOFF_FRACTION * nominal.size_mm, tolerance_mm)
    for _ in range(MAX_ITERATION_COUNT):
        correspondences = find_correspondences(nominal, apply_pose(pose, points), faceted)
        inliers = correspondences[np.abs(correspondences.deviations) < 2 * cutoff]
        if inliers.is_over_face.sum() < MIN_POINT_COUNT:
            break
        inliers = inliers[inliers.is_over_face]
        jacobian, residuals, start_cutoff = _compute_jacobian(nominal, inliers), inliers.deviations, cutoff
        if estimate_scale:
            heights = np.vecdot(inliers.closest_points - nominal.centre, inliers.normals)
            jacobian = np.column_stack([jacobian, heights / (nominal.size_mm / 2)])
        for _ in range(REWEIGHTING_COUNT):
            weights = np.square(1 - np.square(residuals / cutoff).clip(max=1))
            if face_weights is not None:
                weights *= face_weights[inliers.faces]
            step = solve_robust_step(jacobian, inliers.deviations, weights)
            residuals = inliers.deviations + jacobian @ step
            min_cutoff = max(TUKEY_SIGMAS * estimate_robust_sigma(residuals), tolerance_mm)
            cutoff = min(cutoff, max(CUTOFF_DECAY * cutoff, min_cutoff))
        pose = _build_transform(nominal, step) @ pose
        if cutoff > CUTOFF_DECAY**2 * start_cutoff and np.linalg.norm(step) < CONVERGENCE_FRACTION * cutoff:
            break
    return RefinedPose(pose, correspondences, cutoff)


def compute_datum_alignment(
    nominal: NominalModel, correspondences: Correspondences, datums: Sequence[Ints]
) -> Pose:
    """Return the 4 x 4 transform that fits each datum in order, within the remaining degrees of freedom.

    Each entry of `datums` holds the indices of one datum's `correspondences`.
    """
    step, null_space = np.zeros(6), np.eye(6)
    for indices in datums:
        on_datum = correspondences[indices]
        jacobian = _compute_jacobian(nominal, on_datum)
        residuals = on_datum.deviations + jacobian @ step
        # A hole's size must not translate its axis.
        if np.linalg.norm(on_datum.normals.mean(axis=0)) < MIN_PLANAR_NORMAL_LENGTH:
            jacobian, residuals = jacobian - jacobian.mean(axis=0), residuals - residuals.mean()
        eigenvalues, eigenvectors = np.linalg.eigh(null_space.T @ jacobian.T @ jacobian @ null_space)
        is_constrained = eigenvalues > MIN_DATUM_EIGENVALUE * len(indices)
        constrained_basis = null_space @ eigenvectors[:, is_constrained]
        step -= constrained_basis @ (
            constrained_basis.T @ (jacobian.T @ residuals) / eigenvalues[is_constrained]
        )
        null_space = null_space @ eigenvectors[:, ~is_constrained]
    return _build_transform(nominal, step)


def _compute_jacobian(nominal: NominalModel, correspondences: Correspondences) -> Floats:
    """Return the (n, 6) derivatives of the deviations by a rigid step about the part's centre."""
    points, normals = correspondences.closest_points, correspondences.normals
    return compute_rigid_jacobian(points, normals, nominal.centre, nominal.size_mm / 2)


def _build_transform(nominal: NominalModel, step: Floats) -> Pose:
    """Return the 4 x 4 transform for `step`: rotation, translation and optional scale, all in mm."""
    radius_mm = nominal.size_mm / 2
    scale_change = step[6:].sum() / radius_mm
    scaling = make_pose((1 + scale_change) * np.eye(3), -scale_change * nominal.centre)
    return convert_step_to_pose(step[:6], nominal.centre, radius_mm) @ scaling
