"""Closed-form initial estimates for least-squares surface fitting."""

import math

import numpy as np

from partsight._jit import kernel
from partsight.geometry.arrays import Floats, Points
from partsight.geometry.fitting.kernels import (
    CONE,
    CYLINDER,
    HALF_ANGLE,
    KIND,
    MINOR_RADIUS,
    PLANE,
    RADIUS,
    RIDGE,
    SPHERE,
    SURFACE_PARAMETER_COUNT,
    TORUS,
    Vector,
    add_scaled,
    compute_perpendicular_basis,
    cross,
    dot,
    get_row_vector,
    normalise_vector,
    set_origin_and_axis,
)
from partsight.geometry.linear_solver import add_equation, solve_damped

SQUARINGS = 8  # Raises a matrix to the power 256, which separates eigenvalues that differ by 5%.


@kernel
def _compute_mean(vectors: Points) -> Vector:
    """Return the mean of (n, 3) `vectors`."""
    total = (0.0, 0.0, 0.0)
    for index in range(len(vectors)):
        total = add_scaled(total, 1 / len(vectors), get_row_vector(vectors, index))
    return total


@kernel
def _compute_smallest_eigenvector(first: Vector, second: Vector, third: Vector) -> Vector:
    """Return the smallest eigenvector of the symmetric matrix with these rows, by squaring its adjugate."""
    first, second, third = cross(second, third), cross(third, first), cross(first, second)
    for _ in range(SQUARINGS):
        scale = 1 / (dot(first, first) + dot(second, second) + dot(third, third))
        xy, xz, yz = scale * dot(first, second), scale * dot(first, third), scale * dot(second, third)
        xx, yy, zz = scale * dot(first, first), scale * dot(second, second), scale * dot(third, third)
        first, second, third = (xx, xy, xz), (xy, yy, yz), (xz, yz, zz)
    if first[0] >= max(second[1], third[2]):
        return normalise_vector(first)
    return normalise_vector(second if second[1] >= third[2] else third)


@kernel
def _compute_min_variance_direction(vectors: Points, centre: Vector) -> Vector:
    """Return the direction of least variance of (n, 3) `vectors` about `centre`."""
    first = second = third = (0.0, 0.0, 0.0)
    for index in range(len(vectors)):
        relative = add_scaled(get_row_vector(vectors, index), -1.0, centre)
        first, second, third = (
            add_scaled(first, relative[0], relative),
            add_scaled(second, relative[1], relative),
            add_scaled(third, relative[2], relative),
        )
    return _compute_smallest_eigenvector(first, second, third)


@kernel
def _estimate_revolution_axis(normal_positions: Points, normals: Points) -> tuple[Vector, Vector]:
    """Return a point and direction of the line that all `normals` intersect, from Plücker coordinates."""
    centre, system, equation = _compute_mean(normal_positions), np.zeros((6, 7)), np.zeros(7)
    for index in range(len(normal_positions)):
        normal = get_row_vector(normals, index)
        equation[0], equation[1], equation[2] = normal
        equation[3], equation[4], equation[5] = cross(
            add_scaled(get_row_vector(normal_positions, index), -1.0, centre), normal
        )
        add_equation(system, equation)
    # Inverse iteration, with the length of the direction alone held at one.
    direction, moment = (0.48, 0.6, 0.64), (0.0, 0.0, 0.0)
    for _ in range(2 * SQUARINGS):
        system[3, 6], system[4, 6], system[5, 6] = direction
        line = solve_damped(system, RIDGE)
        direction = normalise_vector((line[3], line[4], line[5]))
        scale = 1 / dot(direction, (line[3], line[4], line[5]))
        moment = (scale * line[0], scale * line[1], scale * line[2])
    return add_scaled(centre, 1.0, cross(direction, moment)), direction


@kernel
def _fit_algebraic_circle(kind: int, points: Points, origin: Vector, axis: Vector) -> tuple[Vector, float]:
    """Return the centre and radius of the circular section, by linear least squares on squared radii.

    The centre is in the frame of `axis`; for a torus it is (radial distance, 0, height).
    """
    first, second = compute_perpendicular_basis(axis)
    system, equation = np.zeros((5, 6)), np.zeros(6)
    for index in range(len(points)):
        relative = add_scaled(get_row_vector(points, index), -1.0, origin)
        x, y, height = dot(relative, first), dot(relative, second), dot(relative, axis)
        if kind == TORUS:
            x, y = math.sqrt(x * x + y * y), 0.0
        equation[0], equation[1], equation[2] = 1.0, 2 * x, 2 * y
        equation[3] = 0.0 if kind == CYLINDER else 2 * height
        equation[4] = height * height if kind == CONE else 0.0
        equation[5] = x * x + y * y + (height * height if kind >= SPHERE else 0.0)
        add_equation(system, equation)
    terms = solve_damped(system, RIDGE)
    centre = (terms[1], terms[2], 0.0 if kind == CONE else terms[3])
    return centre, math.sqrt(abs(terms[0] + dot(centre, centre)))


@kernel
def _fit_cone_profile(points: Points, origin: Vector, axis: Vector) -> tuple[float, float]:
    """Return a cone's radius at `origin` and its half angle in radians."""
    system, equation = np.zeros((2, 3)), np.zeros(3)
    for index in range(len(points)):
        relative = add_scaled(get_row_vector(points, index), -1.0, origin)
        height = dot(relative, axis)
        equation[0], equation[1], equation[2] = (
            1.0,
            height,
            math.sqrt(abs(dot(relative, relative) - height * height)),
        )
        add_equation(system, equation)
    line = solve_damped(system, RIDGE)
    return line[0], math.atan(line[1])


@kernel
def estimate_surface_about_axis(kind: int, points: Points, origin: Vector, axis: Vector) -> Floats:
    """Estimate a curved surface through `points` with direction `axis`; a torus's axis contains `origin`."""
    surface = np.zeros(SURFACE_PARAMETER_COUNT)
    centre, radius = _fit_algebraic_circle(kind, points, origin, axis)
    origin = add_scaled(origin, centre[2], axis)
    surface[KIND], surface[RADIUS] = kind, radius
    if kind == TORUS:
        surface[RADIUS], surface[MINOR_RADIUS] = centre[0], radius
    else:
        first, second = compute_perpendicular_basis(axis)
        origin = add_scaled(add_scaled(origin, centre[0], first), centre[1], second)
    if kind == CONE:
        surface[RADIUS], surface[HALF_ANGLE] = _fit_cone_profile(points, origin, axis)
    set_origin_and_axis(surface, origin, axis)
    return surface


@kernel
def estimate_surface(kind: int, points: Points, normal_positions: Points, normals: Points) -> Floats:
    """Estimate a surface of `kind` through `points`, with its axis from `normals` at `normal_positions`."""
    origin, axis = _compute_mean(points), (0.0, 0.0, 1.0)
    if kind == PLANE:
        plane = np.zeros(SURFACE_PARAMETER_COUNT)
        set_origin_and_axis(plane, origin, _compute_min_variance_direction(points, origin))
        return plane
    if kind == CYLINDER:
        axis = _compute_min_variance_direction(normals, (0.0, 0.0, 0.0))
    elif kind == CONE:
        axis = _compute_min_variance_direction(normals, _compute_mean(normals))
    elif kind == TORUS:
        origin, axis = _estimate_revolution_axis(normal_positions, normals)
    return estimate_surface_about_axis(kind, points, origin, axis)
