"""Kernels for least-squares surface fitting, also called by other kernels.

A surface is a (10,) parameter vector: kind, origin, axis, radius, minor radius and half angle. All five kinds
are surfaces of revolution, so they share one solver.
"""

import math

import numpy as np

from partsight._jit import kernel
from partsight.geometry.arrays import Floats, Points
from partsight.geometry.linear_solver import add_equation, solve_damped
from partsight.geometry.model import FaceKind

type Vector = tuple[float, float, float]

PLANE, CYLINDER, CONE, SPHERE, TORUS, FREE_FORM = (int(kind) for kind in FaceKind)
KIND, ORIGIN, AXIS, RADIUS, MINOR_RADIUS, HALF_ANGLE, SURFACE_PARAMETER_COUNT = 0, 1, 4, 7, 8, 9, 10

# A step has two radial translations, one axial translation, two axis rotations, the radius and the
# second size. Each kind frees only the parameters that change its surface; bit 0 is the first.
STEP_PARAMETER_COUNT = 7
FREE_PARAMETER_MASKS = (0b0011100, 0b0111011, 0b1111011, 0b0100111, 0b1111111)
AXIS_PARAMETER_MASK = 0b0011000
SIZE_PARAMETER_MASK = 0b1100000

RIDGE = 1e-13  # Regularises a singular system without affecting a well-conditioned one.
TINY = 1e-300  # Prevents division by zero.


@kernel(inline=True)
def dot(first: Vector, second: Vector) -> float:
    """Return the dot product of two 3-vectors."""
    return first[0] * second[0] + first[1] * second[1] + first[2] * second[2]


@kernel(inline=True)
def cross(first: Vector, second: Vector) -> Vector:
    """Return the cross product of two 3-vectors."""
    return (
        first[1] * second[2] - first[2] * second[1],
        first[2] * second[0] - first[0] * second[2],
        first[0] * second[1] - first[1] * second[0],
    )


@kernel(inline=True)
def add_scaled(start: Vector, scale: float, step: Vector) -> Vector:
    """Return `start + scale * step`."""
    return start[0] + scale * step[0], start[1] + scale * step[1], start[2] + scale * step[2]


@kernel(inline=True)
def normalise_vector(vector: Vector) -> Vector:
    """Scale `vector` to unit length; a zero vector stays zero."""
    return add_scaled((0.0, 0.0, 0.0), 1 / math.sqrt(dot(vector, vector) + TINY), vector)


@kernel(inline=True)
def get_row_vector(vectors: Floats, index: int) -> Vector:
    """Return row `index` of (n, 3) `vectors` as a tuple."""
    return vectors[index, 0], vectors[index, 1], vectors[index, 2]


@kernel(inline=True)
def get_origin_and_axis(surface: Floats) -> tuple[Vector, Vector]:
    """Return the origin and unit axis of `surface`."""
    origin = surface[ORIGIN], surface[ORIGIN + 1], surface[ORIGIN + 2]
    return origin, (surface[AXIS], surface[AXIS + 1], surface[AXIS + 2])


@kernel
def set_origin_and_axis(surface: Floats, origin: Vector, axis: Vector) -> None:
    """Write `origin` and `axis` into `surface`."""
    surface[ORIGIN], surface[ORIGIN + 1], surface[ORIGIN + 2] = origin
    surface[AXIS], surface[AXIS + 1], surface[AXIS + 2] = axis


@kernel
def compute_perpendicular_basis(axis: Vector) -> tuple[Vector, Vector]:
    """Return two unit vectors that form a right-handed frame with `axis` as the third."""
    first = normalise_vector(cross((0.0, 1.0, 0.0) if abs(axis[1]) < 0.9 else (1.0, 0.0, 0.0), axis))
    return first, cross(axis, first)


@kernel(inline=True, allocates=False)
def evaluate_surface(surface: Floats, point: Vector) -> tuple[float, Vector]:
    """Return the distance of `point` from `surface`, positive on the convex side, and that side's normal."""
    origin, axis = get_origin_and_axis(surface)
    relative = add_scaled(point, -1.0, origin)
    height = dot(relative, axis)
    if surface[KIND] == PLANE:
        return height, axis
    radial = add_scaled(relative, -height, axis)
    radial_distance = math.sqrt(dot(radial, radial))
    if surface[KIND] == CYLINDER:
        distance, normal_radial, normal_axial = radial_distance - surface[RADIUS], 1.0, 0.0
    elif surface[KIND] == CONE:
        normal_radial, normal_axial = math.cos(surface[HALF_ANGLE]), -math.sin(surface[HALF_ANGLE])
        distance = (radial_distance - surface[RADIUS]) * normal_radial + height * normal_axial
    else:
        major_radius = surface[RADIUS] if surface[KIND] == TORUS else 0.0
        tube_radius = surface[MINOR_RADIUS] if surface[KIND] == TORUS else surface[RADIUS]
        tube_distance = (
            math.sqrt((radial_distance - major_radius) * (radial_distance - major_radius) + height * height)
            + TINY
        )
        distance, normal_radial, normal_axial = (
            tube_distance - tube_radius,
            (radial_distance - major_radius) / tube_distance,
            height / tube_distance,
        )
    return distance, add_scaled(
        add_scaled((0.0, 0.0, 0.0), normal_axial, axis), normal_radial / (radial_distance + TINY), radial
    )


@kernel(allocates=False)
def evaluate_surface_points(surface: Floats, points: Points, distances: Floats, normals: Points) -> None:
    """Fill `distances` and `normals` with `evaluate_surface` at each of (n, 3) `points`."""
    for index in range(len(points)):
        distances[index], normal = evaluate_surface(surface, get_row_vector(points, index))
        normals[index, 0], normals[index, 1], normals[index, 2] = normal


@kernel
def _build_normal_equations(surface: Floats, points: Points, free_parameters: int, system: Floats) -> float:
    """Fill `system` with the Gauss-Newton normal equations and return the sum of squared distances."""
    origin, axis = get_origin_and_axis(surface)
    first, second = compute_perpendicular_basis(axis)
    equation, cost = np.zeros(STEP_PARAMETER_COUNT + 1), 0.0
    system.fill(0.0)
    for index in range(len(points)):
        distance, normal = evaluate_surface(surface, get_row_vector(points, index))
        relative = add_scaled(get_row_vector(points, index), -1.0, origin)
        height, normal_axial = dot(relative, axis), dot(normal, axis)
        equation[0], equation[1], equation[2] = dot(normal, first), dot(normal, second), normal_axial
        equation[3] = height * equation[0] - normal_axial * dot(relative, first)
        equation[4] = height * equation[1] - normal_axial * dot(relative, second)
        equation[5], equation[6], equation[7] = 1.0, 1.0, distance
        if surface[KIND] == CONE:
            equation[5] = math.cos(surface[HALF_ANGLE])
            equation[6] = (height - distance * normal_axial) / equation[5]
        elif surface[KIND] == TORUS:
            equation[5] = dot(normal, normalise_vector(add_scaled(relative, -height, axis)))
        for parameter in range(STEP_PARAMETER_COUNT):
            equation[parameter] *= free_parameters >> parameter & 1
        add_equation(system, equation)
        cost += distance * distance
    return cost


@kernel
def _apply_step(surface: Floats, step: Floats) -> Floats:
    """Return a copy of `surface` updated by the (7,) `step`."""
    origin, axis = get_origin_and_axis(surface)
    first, second = compute_perpendicular_basis(axis)
    updated = surface.copy()
    origin = add_scaled(add_scaled(add_scaled(origin, step[0], first), step[1], second), step[2], axis)
    set_origin_and_axis(
        updated, origin, normalise_vector(add_scaled(add_scaled(axis, step[3], first), step[4], second))
    )
    updated[RADIUS] += step[5]
    updated[HALF_ANGLE if surface[KIND] == CONE else MINOR_RADIUS] += step[6]
    return updated


@kernel
def refine_surface(
    surface: Floats, points: Points, free_parameters: int, max_iterations: int, tolerance: float
) -> Floats:
    """Fit `surface` to `points` by Levenberg-Marquardt, until the relative cost change is below `tolerance`.

    `free_parameters` is a bit mask of the step parameters to optimise.
    """
    system, trial_system = (
        np.zeros((STEP_PARAMETER_COUNT, STEP_PARAMETER_COUNT + 1)),
        np.zeros((STEP_PARAMETER_COUNT, STEP_PARAMETER_COUNT + 1)),
    )
    cost = _build_normal_equations(surface, points, free_parameters, system)
    damping = 1e-9
    for _ in range(max_iterations):
        trial = _apply_step(surface, solve_damped(system, damping))
        trial_cost = _build_normal_equations(trial, points, free_parameters, trial_system)
        if abs(trial_cost - cost) <= tolerance * cost:
            return trial
        if trial_cost < cost:
            surface, cost, system, trial_system = trial, trial_cost, trial_system, system
            damping = max(damping / 10, RIDGE)
        elif damping > 1.0:
            break
        else:
            damping *= 100
    return surface
