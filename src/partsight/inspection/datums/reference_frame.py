"""A datum reference frame: each datum touches its simulator within the motions that earlier ones leave.

A simulator is the least-squares counterpart that stays outside the material (the constrained L2 datum of ASME
Y14.5.1), which rests on the high points and does not rock on a convex face.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from partsight.geometry.arrays import Floats, Pose
from partsight.geometry.fitting.minimum_zone import fit_contacting_step, minimise_magnitude, minimise_range
from partsight.inspection.features.feature_fitting import COVERAGE_FACTOR
from partsight.inspection.features.surface_points import (
    CONVERGED_STEP_MM,
    MAX_LINEARISATION_COUNT,
    MIN_SINGULAR_VALUE_RATIO,
    MotionSpace,
    SurfacePoints,
    remove_span,
)

# In standard deviations of one point: the error that filtered high points add to a simulator's location.
CONTACT_SIGMAS = 0.12
MAX_OFFSET_RESIDUAL = 1e-3  # A motion that moves every point equally, to this fraction, can make contact.
TRANSLATIONS = np.eye(6)[:, 3:]

type Solver = Callable[[Floats, Floats, tuple[Floats, Floats] | None], Floats]


@dataclass(frozen=True, slots=True, eq=False)
class DatumFeature:
    """The measured points of one element of a datum."""

    surfaces: tuple[SurfacePoints, ...]
    has_size: bool = False  # Its simulator expands or contracts until it touches.
    # With a material modifier: 1 (maximum) or -1 (least), and the deviation of the fixed boundary.
    boundary: tuple[float, float] | None = None


@dataclass(frozen=True, slots=True, eq=False)
class ReferenceFrame:
    """The motion from the scan's alignment into a datum frame, and the motions that remain."""

    space: MotionSpace
    free_motions: Floats  # (6, k) orthonormal steps, including those of datum shift.
    pose: Pose = field(default_factory=lambda: np.eye(4))
    covariance: Floats = field(default_factory=lambda: np.zeros((6, 6)))  # Of a step.
    shifting_features: tuple[DatumFeature, ...] = ()  # Their boundaries limit the free motions.
    is_locating: bool = True  # False if the datums only orient a zone, which may then translate.

    @property
    def is_fixed(self) -> bool:
        """Whether a zone has no freedom in this frame."""
        return self.is_locating and self.free_motions.shape[1] == 0

    @property
    def _zone_motions(self) -> Floats:
        """The (6, m) steps relative to a zone: `free_motions`, then any translations of the zone."""
        return self.free_motions if self.is_locating else np.hstack([self.free_motions, TRANSLATIONS])

    def solve_step(
        self, solver: Solver, residuals: Floats, jacobian: Floats, datum_pose: Pose
    ) -> tuple[Floats, Floats]:
        """Return the (6,) step that `solver` finds for `residuals` and their (n, 6) `jacobian`.

        Also return the part of it that moves the datum features, which are at `datum_pose`.
        """
        motions, count, constraints = self._zone_motions, self.free_motions.shape[1], None
        if self.shifting_features:
            violations, gradients = self._linearise_boundaries(datum_pose)
            constraints = violations, np.pad(gradients, ((0, 0), (0, motions.shape[1] - count)))
        solution = solver(residuals, jacobian @ motions, constraints)
        return motions @ solution, self.free_motions @ solution[:count]

    def fit_surfaces(
        self, surfaces: Sequence[SurfacePoints], centre_mm: float | None
    ) -> tuple[Floats, Floats]:
        """Return the deviations of `surfaces` in their minimum zone, and their Jacobian.

        The zone is about the deviation `centre_mm`, or else may lie at any deviation.
        """
        solver = minimise_range if centre_mm is None else minimise_magnitude
        pose = datum_pose = self.pose
        candidates = []
        for _ in range(MAX_LINEARISATION_COUNT):
            deviations, jacobian = self.space.linearise([surface.apply_pose(pose) for surface in surfaces])
            deviations -= centre_mm or 0.0
            step, datum_step = self.solve_step(solver, deviations, jacobian, datum_pose)
            is_converged = np.linalg.norm(step) < CONVERGED_STEP_MM
            candidates.append((deviations + is_converged * jacobian @ step, jacobian))
            if is_converged:
                break
            pose = self.space.convert_to_pose(step) @ pose
            datum_pose = self.space.convert_to_pose(datum_step) @ datum_pose
        # A long step along a motion that few points constrain can leave the linear range and widen the zone.
        return min(
            candidates, key=lambda item: np.ptp(item[0]) if centre_mm is None else np.abs(item[0]).max()
        )

    def compute_uncertainties(self, jacobian: Floats) -> Floats:
        """Return the uncertainty that the datums give each row of (n, 6) `jacobian`, in mm."""
        if not self.covariance.any():
            return np.zeros(len(jacobian))
        # Datum shift is bounded, so it does not absorb an error of the datums as a free motion does.
        free = jacobian @ self._zone_motions[:, self.free_motions.shape[1] * bool(self.shifting_features) :]
        jacobian = remove_span(jacobian, free @ _split_motions(free)[0])
        return np.asarray(
            COVERAGE_FACTOR * np.sqrt(np.vecdot(jacobian @ self.covariance, jacobian).clip(min=0))
        )

    def _linearise_boundaries(self, pose: Pose) -> tuple[Floats, Floats]:
        """Return how far each datum point is beyond its boundary at `pose`, and the Jacobian."""
        violations, jacobians = [], []
        for feature in self.shifting_features:
            assert feature.boundary is not None
            sign, limit_mm = feature.boundary
            deviations, jacobian = self.space.linearise(
                [points.apply_pose(pose) for points in feature.surfaces]
            )
            excess = sign * (deviations - limit_mm)
            # A datum feature beyond its boundary fails its own tolerance, and allows no shift.
            violations.append(excess - max(excess.max(), 0.0))
            jacobians.append(sign * jacobian @ self.free_motions)
        return np.concatenate(violations), np.vstack(jacobians)


def build_reference_frame(space: MotionSpace, datums: Sequence[Sequence[DatumFeature]]) -> ReferenceFrame:
    """Return the frame of `datums`, primary first. The features of one datum are fitted together."""
    pose, free_motions = np.eye(4), np.eye(6)
    covariance: Floats = np.zeros((6, 6))
    fixed_coordinates, shifting_features = [np.zeros((1, 6))], list[DatumFeature]()
    for features in datums:
        surfaces = [surface for feature in features for surface in feature.surfaces]
        jacobian = space.linearise([surface.apply_pose(pose) for surface in surfaces])[1]
        counts = [sum(map(len, feature.surfaces)) for feature in features]
        sizes = np.repeat(np.eye(len(features)), counts, axis=0)[:, [item.has_size for item in features]]
        constrained, remaining = _split_motions(remove_span(jacobian, sizes) @ free_motions)
        motions, free_motions = free_motions @ constrained, free_motions @ remaining
        if motions.shape[1] == 0:
            continue
        offsets = _add_contact_offset(jacobian @ motions, sizes)
        for _ in range(MAX_LINEARISATION_COUNT):
            deviations, jacobian = space.linearise([surface.apply_pose(pose) for surface in surfaces])
            design = np.hstack([jacobian @ motions, offsets])
            step = motions @ fit_contacting_step(deviations, design)[: motions.shape[1]]
            pose = space.convert_to_pose(step) @ pose
            if np.linalg.norm(step) < CONVERGED_STEP_MM:
                break
        gain = np.linalg.pinv(design)[: motions.shape[1]]
        variances = np.concatenate(
            [
                np.full(len(item), len(item) * (item.offset_variance + (CONTACT_SIGMAS * item.noise_mm) ** 2))
                for item in surfaces
            ]
        )
        transition = np.eye(6) - motions @ gain @ jacobian
        covariance = (
            transition @ covariance @ transition.T + motions @ (gain * variances @ gain.T) @ motions.T
        )
        if all(feature.boundary for feature in features):
            shifting_features += features
        else:
            fixed_coordinates.append(gain @ jacobian)
    if shifting_features:
        free_motions = np.asarray(_split_motions(np.vstack(fixed_coordinates))[1], np.float64)
    return ReferenceFrame(space, free_motions, pose, covariance, tuple(shifting_features))


def _split_motions(jacobian: Floats) -> tuple[Floats, Floats]:
    """Return orthonormal bases of the steps that change the rows of (n, k) `jacobian`, and of the rest."""
    eigenvalues, eigenvectors = np.linalg.eigh(jacobian.T @ jacobian / len(jacobian))
    is_constrained = eigenvalues > MIN_SINGULAR_VALUE_RATIO**2
    return eigenvectors[:, is_constrained], eigenvectors[:, ~is_constrained]


def _add_contact_offset(jacobian: Floats, sizes: Floats) -> Floats:
    """Return the columns `sizes`, plus an offset of the simulator if no motion in `jacobian` makes contact.

    Such a datum, like a flat on a shaft whose axis is an earlier datum, only orients the part.
    """
    is_unsized = 1.0 - sizes.sum(axis=1)
    residuals = remove_span(is_unsized, np.hstack([jacobian, sizes]))
    is_lever = jacobian.shape[1] == 1 and jacobian.min() * jacobian.max() > 0
    if is_lever or np.abs(residuals).max() < MAX_OFFSET_RESIDUAL:
        return sizes
    return np.column_stack([sizes, is_unsized])
