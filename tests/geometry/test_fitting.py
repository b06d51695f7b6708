from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import least_squares

from partsight.geometry.fitting.least_squares import (
    compute_distances_and_normals,
    compute_signed_distances,
    fit_circle,
    fit_face,
    fit_plane,
    refit_face,
)
from partsight.geometry.model import Face, FaceKind
from partsight.geometry.pose import build_frame_along

ANALYTIC = [kind for kind in FaceKind if kind != FaceKind.FREE_FORM]


def sample_face_patch(kind, rng, count=400):
    """Return a face in a random pose, with points and normals on a third of its circumference."""
    axis = rng.normal(size=3)
    axis /= np.linalg.norm(axis)
    along, around = rng.uniform(-1, 1, (2, count))
    sizes, radii, height, slope = {
        FaceKind.PLANE: ((), 6 + 5 * along, 0 * along, np.pi / 2 + 0 * along),
        FaceKind.CYLINDER: ((7.0,), 7 + 0 * along, 5 * along, 0 * along),
        FaceKind.CONE: ((7.0, 0.0, 0.4), 7 + 5 * along * np.tan(0.4), 5 * along, -0.4 + 0 * along),
        FaceKind.SPHERE: ((7.0,), 7 * np.cos(along), 7 * np.sin(along), along),
        FaceKind.TORUS: ((12.0, 3.0), 12 + 3 * np.cos(2 * along), 3 * np.sin(2 * along), 2 * along),
    }[kind]
    face = Face(kind, rng.uniform(-100, 100, 3), axis, *sizes)
    spokes = np.column_stack([np.cos(around), np.sin(around)]) @ build_frame_along(axis)[:2]
    points = face.origin + radii[:, None] * spokes + height[:, None] * axis
    return face, points, np.cos(slope)[:, None] * spokes + np.sin(slope)[:, None] * axis


@pytest.mark.parametrize("kind", ANALYTIC)
def test_distances_are_positive_outside_the_material(kind):
    face, points, normals = sample_face_patch(kind, np.random.default_rng(0))
    distances, found = compute_distances_and_normals(face, points + 0.25 * normals)
    assert distances == pytest.approx(0.25)
    assert found == pytest.approx(normals)
    if kind != FaceKind.PLANE:
        assert compute_signed_distances(
            replace(face, concave=True), points + 0.25 * normals
        ) == pytest.approx(-0.25)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ANALYTIC)
def test_fit_face_recovers_surface_from_noisy_normals(kind, seed):
    rng = np.random.default_rng(seed)
    face, points, normals = sample_face_patch(kind, rng)
    side = (-1) ** seed
    fitted = fit_face(kind, points, side * normals + rng.normal(0, 0.03, normals.shape))
    assert compute_signed_distances(fitted, points + 0.5 * normals) == pytest.approx(0.5 * side, abs=1e-8)
    assert (fitted.minor_radius, fitted.half_angle) == pytest.approx((face.minor_radius, face.half_angle))


@pytest.mark.parametrize("kind", ANALYTIC)
def test_fit_face_reaches_least_squares_minimum(kind):
    rng = np.random.default_rng(1)
    _, points, normals = sample_face_patch(kind, rng)
    points += rng.normal(0, 0.1, points.shape)
    fitted = fit_face(kind, points, normals)

    def residuals(values):
        return compute_signed_distances(
            Face(kind, values[:3], values[3:6] / np.linalg.norm(values[3:6]), *values[6:]), points
        )

    start = np.array([*fitted.origin, *fitted.axis, fitted.radius, fitted.minor_radius, fitted.half_angle])
    assert np.sum(residuals(start) ** 2) == pytest.approx(2 * least_squares(residuals, start).cost, rel=1e-9)


def test_fit_circle_minimises_geometric_distance():
    # Radii of 9 and 11 in turn average 10; an algebraic fit gives the root of their mean square.
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    flat = np.column_stack([np.cos(angles), np.sin(angles)]) * np.tile([9, 11], 6)[:, None]
    circle = fit_circle(flat + np.array([800, -550]))
    assert (*circle.centre, circle.radius) == pytest.approx((800, -550, 10), abs=1e-9)

    frame = build_frame_along(np.array([0.6, 0.0, 0.8]))
    circle = fit_circle(flat @ frame[:2] + 5)
    assert (*circle.centre, circle.radius, abs(circle.normal @ frame[2])) == pytest.approx((5, 5, 5, 10, 1))


def test_refit_preserves_fixed_parameters():
    face, points, normals = sample_face_patch(FaceKind.CYLINDER, np.random.default_rng(2))
    tilted = replace(
        face, axis=build_frame_along(face.axis).T @ (0.0, np.sin(0.02), np.cos(0.02)), concave=True
    )
    assert refit_face(tilted, points + 0.1 * normals).radius == pytest.approx(7.1)
    assert refit_face(tilted, points).concave
    assert refit_face(tilted, points, keep_axis=True).axis == pytest.approx(tilted.axis)
    assert refit_face(tilted, points + 0.1 * normals, keep_size=True).radius == 7


def test_fitting_rejects_invalid_arguments():
    with pytest.raises(ValueError, match="shape"):
        fit_plane(np.zeros((5, 2)))
    with pytest.raises(ValueError, match="needs normals"):
        fit_face(FaceKind.CYLINDER, np.zeros((9, 3)))
    with pytest.raises(ValueError, match="a normal for each"):
        fit_face(FaceKind.TORUS, np.zeros((9, 3)), np.zeros((4, 3)))
    with pytest.raises(ValueError, match="free-form"):
        compute_signed_distances(Face(FaceKind.FREE_FORM, np.zeros(3), np.zeros(3)), np.zeros((1, 3)))
