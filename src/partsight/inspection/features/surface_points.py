"""Points of a measured surface relative to their nominal face, and the rigid motions that fit them to it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from partsight.geometry.arrays import Bools, Floats, Ints, Points, Pose
from partsight.geometry.fitting.least_squares import compute_distances_and_normals
from partsight.geometry.model import Face
from partsight.geometry.pose import apply_pose
from partsight.geometry.registration.robust_step import compute_rigid_jacobian, convert_step_to_pose
from partsight.inspection.features.feature_fitting import AXIS_TILT_PRIOR

MAX_LINEARISATION_COUNT = 5  # Each squares the error of the last.
CONVERGED_STEP_MM = 0.002  # After a shorter step, a radius of 1 mm leaves an error of 2e-6 mm.
RIDGE_FRACTION = 2e-4  # Shrinks a cubic term, the weakest that is fitted, by 2%.
MIN_SINGULAR_VALUE_RATIO = 3e-4  # A weaker motion is a symmetry, within the precision of a mesh's faces.


@dataclass(frozen=True, slots=True, eq=False)
class SurfacePoints:
    """Points of one face, each as a deviation along the normal at its closest nominal point."""

    face: Face | None  # None for a free-form face, which is linearised at each point.
    closest_points: Points
    normals: Points
    deviations: Floats
    uncertainties: Floats  # Of each deviation, in mm, as a peak or valley.
    noise_mm: float = 0.0  # The standard deviation of one scan point.
    offset_variance: float = 0.0  # Of the mean deviation, in mm².

    def __len__(self) -> int:
        return len(self.deviations)

    def __getitem__(self, selection: Ints | Bools) -> SurfacePoints:
        return replace(
            self,
            closest_points=self.closest_points[selection],
            normals=self.normals[selection],
            deviations=self.deviations[selection],
            uncertainties=self.uncertainties[selection],
        )

    @property
    def points(self) -> Points:
        return self.closest_points + self.deviations[:, None] * self.normals

    def apply_pose(self, pose: Pose) -> SurfacePoints:
        """Return the points moved by `pose`, measured again from the nominal face, which stays."""
        points = apply_pose(pose, self.points)
        if self.face is None:
            deviations, normals = np.vecdot(points - self.closest_points, self.normals), self.normals
        else:
            deviations, normals = compute_distances_and_normals(self.face, points)
        closest_points = points - deviations[:, None] * normals
        return replace(self, closest_points=closest_points, normals=normals, deviations=deviations)

    def concatenate(self, other: SurfacePoints) -> SurfacePoints:
        """Return these points followed by `other`, which lie on the same face."""
        return replace(
            self,
            closest_points=np.vstack([self.closest_points, other.closest_points]),
            normals=np.vstack([self.normals, other.normals]),
            deviations=np.append(self.deviations, other.deviations),
            uncertainties=np.append(self.uncertainties, other.uncertainties),
        )


@dataclass(frozen=True, slots=True, eq=False)
class MotionSpace:
    """The six coordinates of a small rigid motion: a rotation about `centre`, then a translation, in mm."""

    centre: Floats
    radius_mm: float

    def compute_jacobian(self, points: Points, directions: Points) -> Floats:
        """Return the (n, 6) derivatives of the displacements of (n, 3) `points` along `directions`."""
        return compute_rigid_jacobian(points, directions, self.centre, self.radius_mm)

    def linearise(self, surfaces: Sequence[SurfacePoints]) -> tuple[Floats, Floats]:
        """Return the (n,) deviations of all `surfaces`, and their (n, 6) Jacobian."""
        return np.concatenate([surface.deviations for surface in surfaces]), np.vstack(
            [self.compute_jacobian(surface.closest_points, surface.normals) for surface in surfaces]
        )

    def convert_to_pose(self, step: Floats) -> Pose:
        """Return the 4 x 4 transform of a (6,) `step`."""
        return convert_step_to_pose(step, self.centre, self.radius_mm)

    def fit_least_squares(self, surfaces: Sequence[SurfacePoints], nuisance: Floats | None = None) -> Pose:
        """Return the motion that minimises the squared deviations of `surfaces`, less a common offset.

        The (n, k) columns of `nuisance` are fitted too, so that such shapes do not displace the result.
        """
        pose, moved = np.eye(4), surfaces
        # One ring or row of points does not determine a tilt.
        prior = np.eye(6)[:3] * surfaces[0].noise_mm / (AXIS_TILT_PRIOR * self.radius_mm)
        for _ in range(MAX_LINEARISATION_COUNT):
            deviations, jacobian = self.linearise(moved)
            terms = np.column_stack([np.ones(len(deviations)), *([] if nuisance is None else [nuisance])])
            design = np.vstack([remove_span(jacobian, terms), prior])
            step = -np.linalg.lstsq(design, np.pad(deviations, (0, 3)), MIN_SINGULAR_VALUE_RATIO)[0]
            pose = self.convert_to_pose(step) @ pose
            if np.linalg.norm(step) < CONVERGED_STEP_MM:
                break
            moved = [surface.apply_pose(pose) for surface in surfaces]
        return pose


def remove_span(values: Floats, columns: Floats) -> Floats:
    """Return (n,) or (n, m) `values` less their least-squares fit by the (n, k) `columns`."""
    if columns.shape[1] == 0:
        return values
    inverse = np.linalg.pinv(columns.T @ columns, MIN_SINGULAR_VALUE_RATIO**2, hermitian=True)
    return np.asarray(values - columns @ (inverse @ (columns.T @ values)))


def fit_terms(values: Floats, columns: Floats, others: Floats) -> Floats:
    """Return the coefficients of the (n, k) `columns`, fitted to `values` together with `others`.

    The columns must be of unit size. One that `others` explain gets no weight.
    """
    columns = remove_span(columns, others)
    ridge = RIDGE_FRACTION * len(values) * np.eye(columns.shape[1])
    return np.linalg.solve(columns.T @ columns + ridge, columns.T @ values)


def measure_peak(values: Floats, uncertainties: Floats) -> tuple[float, float]:
    """Return the maximum of (n,) `values`, and how far their `uncertainties` could move it."""
    return float(values.max()), float((values + uncertainties).max() - values.max())


def measure_range(values: Floats, uncertainties: Floats) -> tuple[float, float]:
    """Return the peak-to-valley range of (n,) `values`, and its uncertainty."""
    peak, valley = measure_peak(values, uncertainties), measure_peak(-values, uncertainties)
    return peak[0] + valley[0], peak[1] + valley[1]
