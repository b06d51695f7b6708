"""Kernels that compare mesh regions with analytic surfaces."""

import math

from partsight._jit import kernel
from partsight.geometry.arrays import Bools, Floats, Ints, Points
from partsight.geometry.fitting.kernels import FREE_FORM, KIND, PLANE, dot, evaluate_surface, get_row_vector

PROBE_TRIANGLE_COUNT = 12  # Bounds the time of comparing two regions.
# Separates surfaces that intersect at a shallow angle.
MIN_NORMAL_COSINE = math.cos(math.radians(1.0))


@kernel
def accumulate_convex_area(
    surfaces: Floats, labels: Ints, corners: Floats, area_vectors: Points, signed_areas: Floats
) -> None:
    """Add to `signed_areas` each curved surface's area, positive where its triangles are convex."""
    for triangle in range(len(labels)):
        surface = surfaces[labels[triangle]]
        if surface[KIND] != PLANE and surface[KIND] != FREE_FORM:
            for corner in range(3):
                normal = evaluate_surface(surface, get_row_vector(corners[triangle], corner))[1]
                signed_areas[labels[triangle]] += dot(normal, get_row_vector(area_vectors, triangle))


@kernel
def filter_coincident_pairs(
    surfaces: Floats,
    pairs: Ints,
    corners: Floats,
    triangles: Ints,
    starts: Ints,
    tolerance: float,
    is_coincident: Bools,
) -> None:
    """Clear `is_coincident` for the (k, 2) `pairs` whose surfaces differ in position or normal.

    They are compared at the second region's vertices. `starts` indexes each region's run in `triangles`.
    """
    for pair in range(len(pairs)):
        larger, smaller = surfaces[pairs[pair, 0]], surfaces[pairs[pair, 1]]
        start, end = starts[pairs[pair, 1]], starts[pairs[pair, 1] + 1]
        is_coincident[pair] &= larger[KIND] == smaller[KIND] and larger[KIND] != FREE_FORM
        for index in range(
            start, end if is_coincident[pair] else start, 1 + (end - start) // PROBE_TRIANGLE_COUNT
        ):
            for corner in range(3):
                point = get_row_vector(corners[triangles[index]], corner)
                distance, normal = evaluate_surface(larger, point)
                own_distance, own_normal = evaluate_surface(smaller, point)
                is_coincident[pair] &= (
                    abs(distance - own_distance) <= tolerance and dot(normal, own_normal) >= MIN_NORMAL_COSINE
                )
