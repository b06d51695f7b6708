"""Kernels that crop a scan to the model, and move correspondences from triangles to analytic faces."""

import math

from partsight._jit import kernel
from partsight.geometry.arrays import Bools, Floats, Ints, Points
from partsight.geometry.fitting.kernels import (
    FREE_FORM,
    KIND,
    add_scaled,
    dot,
    evaluate_surface,
    get_row_vector,
)

TILT_MARGIN_SINE = 0.1  # Changes a deviation by at most 0.5%.
MIN_NORMAL_COSINE = 0.5  # Below it, the point is beyond the face's axis, or the facet is a sliver.
EPSILON_MM = 1e-6  # Absorbs rounding error for points on the surface.


@kernel(allocates=False)
def select_in_box(points: Points, pose: Floats, low: Floats, high: Floats, is_inside: Bools) -> None:
    """Fill `is_inside` for the `points` that the rotation of `pose` puts between `low` and `high`."""
    for index in range(len(points)):
        inside_count = 0
        for axis in range(3):
            coordinate = dot(get_row_vector(points, index), get_row_vector(pose, axis))
            inside_count += (coordinate > low[axis]) & (coordinate < high[axis])
        is_inside[index] = inside_count == 3


@kernel(allocates=False)
def project_onto_exact_faces(
    surfaces: Floats,
    faces: Ints,
    points: Points,
    closest_points: Points,
    normals: Points,
    deviations: Floats,
    is_over_face: Bools,
) -> None:
    """Fill `is_over_face`, and correct `closest_points`, `normals` and `deviations` in place where it is
    true.

    `surfaces` has one parameter row per face, ending in the outward sign; the other arrays have one row per
    point.
    """
    for index in range(len(points)):
        surface, point, facet_normal = (
            surfaces[faces[index]],
            get_row_vector(points, index),
            get_row_vector(normals, index),
        )
        displacement = add_scaled(point, -1.0, get_row_vector(closest_points, index))
        height, normal = dot(displacement, facet_normal), facet_normal
        if surface[KIND] != FREE_FORM:
            height, normal = evaluate_surface(surface, point)
            height, normal = surface[-1] * height, add_scaled((0.0, 0.0, 0.0), surface[-1], normal)
        # Above a facet or a shared edge, the displacement tilts from the normal as much as the facet.
        squared_distance, tilt_sine = (
            dot(displacement, displacement),
            math.sqrt(max(1.0 - dot(normal, facet_normal) ** 2, 0.0)),
        )
        lateral_distance = math.sqrt(max(squared_distance - dot(displacement, normal) ** 2, 0.0))
        is_along_normal = (
            lateral_distance <= (tilt_sine + TILT_MARGIN_SINE) * math.sqrt(squared_distance) + EPSILON_MM
        )
        is_over_face[index] = is_along_normal and dot(normal, facet_normal) > MIN_NORMAL_COSINE
        if is_over_face[index] and surface[KIND] != FREE_FORM:
            # Where shells overlap, the mesh's sign is more reliable than the analytic one.
            is_sign_reversed = dot(displacement, facet_normal) * deviations[index] < 0
            deviations[index] = -height if is_sign_reversed else height
            closest_points[index, 0], closest_points[index, 1], closest_points[index, 2] = add_scaled(
                point, -height, normal
            )
            normals[index, 0], normals[index, 1], normals[index, 2] = normal
