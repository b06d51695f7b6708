"""Geometric least-squares fits of planes, circles, cylinders, cones, spheres and tori.

Points that do not determine the shape give a fit of NaNs, or one of the many that fit them.
"""

from dataclasses import dataclass, replace

import numpy as np

from partsight.geometry.arrays import Floats, Points
from partsight.geometry.fitting import kernels as kernels
from partsight.geometry.fitting.initial_estimates import estimate_surface, estimate_surface_about_axis
from partsight.geometry.model import Face, FaceKind

MAX_ITERATIONS = 100  # Most fits converge in five; a short, noisy arc needs dozens.
CONVERGENCE_TOLERANCE = 1e-14  # A fraction of the sum of squares that is lost in its rounding.


@dataclass(frozen=True, slots=True, eq=False)
class FittedCircle:
    """A least-squares circle in two or three dimensions."""

    centre: Floats  # (2,) or (3,), like the points.
    normal: Floats  # (3,)
    radius: float


def compute_signed_distances(face: Face, points: Points) -> Floats:
    """Return the (n,) distances of (n, 3) `points` from the unbounded `face`, positive outside material."""
    return compute_distances_and_normals(face, points)[0]


def compute_face_normals(face: Face, points: Points) -> Points:
    """Return the (n, 3) outward normals of `face` at the closest point to each of `points`."""
    return compute_distances_and_normals(face, points)[1]


def compute_distances_and_normals(face: Face, points: Points) -> tuple[Floats, Points]:
    """Return the (n,) signed distances of `points` from `face` and the (n, 3) outward normals."""
    points = _validate_points(points)
    distances, normals = np.empty(len(points)), np.empty_like(points)
    kernels.evaluate_surface_points(encode_face(face), points, distances, normals)
    return (-distances, -normals) if face.concave and face.kind != FaceKind.PLANE else (distances, normals)


def fit_face(kind: FaceKind, points: Points, normals: Points | None = None) -> Face:
    """Fit a surface of `kind` to (n, 3) `points` by least squares.

    Approximate outward `normals` determine the material side; cylinders, cones and tori need them for the
    initial estimate.
    """
    points = _validate_points(points)
    if normals is None and kind not in (FaceKind.PLANE, FaceKind.SPHERE):
        raise ValueError(f"A {kind.name.lower()} needs normals, or an initial estimate and `refit`.")
    directions = points if normals is None else _validate_points(normals)
    if len(directions) != len(points):
        raise ValueError(f"Expected a normal for each of {len(points)} points, got {len(directions)}.")
    face = refit_face(decode_face(estimate_surface(int(kind), points, points, directions)), points)
    if normals is None or np.vdot(compute_face_normals(face, points), directions) >= 0:
        return face
    return replace(face, axis=-face.axis) if kind == FaceKind.PLANE else replace(face, concave=True)


def fit_plane(points: Points) -> Face:
    """Fit a least-squares plane through the centroid of (n, 3) `points`; the normal's sign is arbitrary."""
    return fit_face(FaceKind.PLANE, points)


def refit_face(face: Face, points: Points, *, keep_axis: bool = False, keep_size: bool = False) -> Face:
    """Fit a surface to (n, 3) `points`, starting from `face`.

    `keep_axis` fixes the axis direction, which a short cylinder constrains poorly; `keep_size` fixes the
    radii and angle.
    """
    free_parameters = kernels.FREE_PARAMETER_MASKS[face.kind] & ~(
        kernels.AXIS_PARAMETER_MASK * keep_axis | kernels.SIZE_PARAMETER_MASK * keep_size
    )
    surface = kernels.refine_surface(
        encode_face(face), _validate_points(points), free_parameters, MAX_ITERATIONS, CONVERGENCE_TOLERANCE
    )
    return decode_face(surface, face.concave)


def fit_circle(points: Floats) -> FittedCircle:
    """Fit a least-squares circle to (n, 2) `points`, or to (n, 3) `points` projected on their plane."""
    dimensions = points.shape[1]
    spatial = _validate_points(np.pad(points, ((0, 0), (0, 3 - dimensions))))
    normal = fit_plane(spatial).axis if dimensions == 3 else np.array([0.0, 0.0, 1.0])
    start = estimate_surface_about_axis(kernels.CYLINDER, spatial, tuple(spatial.mean(axis=0)), tuple(normal))
    cylinder = refit_face(decode_face(start), spatial, keep_axis=True)
    return FittedCircle(cylinder.origin[:dimensions], normal, cylinder.radius)


def encode_face(face: Face) -> Floats:
    """Return the (10,) parameter vector of an analytic `face`, for kernels."""
    if face.kind == FaceKind.FREE_FORM:
        raise ValueError("A free-form face has no exact surface; use its triangles.")
    return np.array(
        [face.kind, *face.origin, *face.axis, face.radius, face.minor_radius, face.half_angle], float
    )


def decode_face(surface: Floats, concave: bool = False) -> Face:
    """Build a face from the (10,) parameter vector `surface`."""
    origin, axis = surface[kernels.ORIGIN : kernels.AXIS], surface[kernels.AXIS : kernels.RADIUS]
    radius, minor_radius, half_angle = surface[kernels.RADIUS :].tolist()
    if half_angle < 0:
        axis, half_angle = -axis, -half_angle
    return Face(FaceKind(int(surface[kernels.KIND])), origin, axis, radius, minor_radius, half_angle, concave)


def _validate_points(points: Points) -> Points:
    """Return `points` as a contiguous (n, 3) float64 array, or raise ValueError."""
    if points.ndim != 2 or points.shape[1] != 3:
        raise ValueError(f"Expected (n, 3) points, got shape {points.shape}.")
    return np.require(points, np.float64, ["C", "W"])
