"""Region growing of curved faces over facets: fit a smooth seed region, then add its connected inliers.

Two rings of vertices fit a cone, a sphere and a torus equally, so every kind is tried at each seed, and a
more complex kind must cover much more area.
"""

import math

import numpy as np

from partsight._jit import kernel
from partsight.geometry.arrays import Floats, Ints, Points
from partsight.geometry.fitting.initial_estimates import estimate_surface
from partsight.geometry.fitting.kernels import (
    CONE,
    CYLINDER,
    FREE_PARAMETER_MASKS,
    KIND,
    MINOR_RADIUS,
    RADIUS,
    SPHERE,
    SURFACE_PARAMETER_COUNT,
    TORUS,
    dot,
    evaluate_surface,
    get_row_vector,
    refine_surface,
)
from partsight.geometry.segmentation.facets import Facets

# Strategies for selecting a seed's facets. The best region so far is a wider base, from which the true kind
# is easier to fit.
BY_EDGE_LENGTH, BY_SIMILAR_AREA, BREADTH_FIRST, FROM_BEST_REGION = 0, 1, 2, 3
# A kind, a strategy, and the vertex count (facet count for FROM_BEST_REGION) that overdetermines the fit.
ATTEMPTS = (
    (CYLINDER, BY_EDGE_LENGTH, 8),
    (CYLINDER, BY_SIMILAR_AREA, 8),
    (CONE, BY_EDGE_LENGTH, 10),
    (CONE, BY_SIMILAR_AREA, 10),
    (SPHERE, BREADTH_FIRST, 12),
    (TORUS, BREADTH_FIRST, 22),
    (CONE, FROM_BEST_REGION, 5),
    (CYLINDER, FROM_BEST_REGION, 4),
)
MIN_FACET_COUNTS = (0, 3, 4, 5, 9)  # By kind.
MAX_SEED_FACET_COUNT = 48  # Bounds the quadratic time of seed selection.
MAX_FIT_POINT_COUNT = 96  # Bounds the time of one fit.
COMPLEXITY_PENALTY = 1.5  # The area that a kind must cover, relative to a simpler kind.
# Of the tolerance: a true surface fits well within it, an approximation does not.
EXACT_FIT_FRACTION = 0.3
# Just over half the largest angular step of a mesh.
MIN_NORMAL_COSINE = math.cos(math.radians(25))
# A facet that spans more of a torus merely has its vertices on it.
MIN_TORUS_CORNER_COSINE = math.cos(math.radians(22.5))
MAX_SAGITTA_FRACTION = 0.08  # Of the radius: the sagitta of a 45 degree chord.
MAX_SAGITTA_RATIO = 8.0  # The largest sagitta in a face, relative to the seed's.
# The facets of a smaller region must have similar areas, or any trapezium would be an arc.
SMALL_REGION_FACET_COUNT, MAX_SMALL_REGION_AREA_RATIO = 5, 2.0
# A facet with more is a plane, although its circular border also fits spheres and cones.
MAX_CORNER_COUNT = 20
# With chords over 32 degrees, many much finer facets indicate a polygon with chamfered corners.
COARSE_SAGITTA_FRACTION, FINE_SAGITTA_RATIO, MAX_FINE_FACET_FRACTION = 0.04, 0.25, 0.4
MAX_FACET_AREA_FRACTION = 0.6  # A larger facet is a plane with fragments of its fillets.
SIMILAR_AREA_RATIO = 3.0  # Facets within this ratio are taken to be of one tessellation.
MAX_FAILURE_COUNT = 4  # After this many failed seeds nearby, a facet is not used as a seed.
# In a large mesh, a failure counts against the facet count over this.
FAILURE_REGION_DIVISOR = 1000
MAX_UNPRODUCTIVE_SEED_COUNT = 4000  # After this many, only the first cylinder attempt is made.
MAX_FIT_STEPS, FIT_CONVERGENCE_THRESHOLD = 20, 0.02  # Bound the time of one fit.


def grow_curved_regions(facets: Facets, tolerance: float) -> tuple[Floats, Ints]:
    """Return the parameter rows of the curved surfaces, and each facet's row index, or -1."""
    facet_count = len(facets.areas)
    labels, surfaces = np.full(facet_count, -1), np.zeros((facet_count // 3 + 1, SURFACE_PARAMETER_COUNT))
    # Buffers for the trial and best regions, and visit stamps for the facets and vertices.
    members, stamps = (
        np.empty((2, facet_count), np.int64),
        np.zeros(facet_count + len(facets.vertices) + 1, np.int64),
    )
    seeds = np.argsort(-facets.areas, kind="stable")
    surface_count = _grow_from_seeds(facets, seeds, tolerance, labels, surfaces, members, stamps)
    return surfaces[:surface_count], labels


@kernel(inline=True)
def _increment_stamp(stamps: Ints) -> int:
    """Return a new visit stamp; the counter is the last element of `stamps`."""
    stamps[-1] += 1
    return stamps[-1]  # type: ignore[no-any-return]


@kernel
def _collect_fit_points(facets: Facets, members: Ints, count: int, stamps: Ints) -> Points:
    """Return distinct vertices of the first `count` `members` that should lie on the true surface."""
    points, point_count, stamp = np.empty((MAX_FIT_POINT_COUNT, 3)), 0, _increment_stamp(stamps)
    stride = 1 + 4 * count // MAX_FIT_POINT_COUNT
    for index in range(0, count, stride):
        start, end = facets.corner_starts[members[index]], facets.corner_starts[members[index] + 1]
        for corner in range(start, end, 1 + (end - start) * (count // stride) // (2 * MAX_FIT_POINT_COUNT)):
            vertex = facets.corners[corner]
            is_reliable = facets.is_on_smooth_edge[corner] or (
                count < SMALL_REGION_FACET_COUNT and end - start <= 4
            )
            if (
                is_reliable
                and stamps[len(facets.areas) + vertex] != stamp
                and point_count < MAX_FIT_POINT_COUNT
            ):
                stamps[len(facets.areas) + vertex] = stamp
                points[point_count, 0], points[point_count, 1], points[point_count, 2] = get_row_vector(
                    facets.vertices, vertex
                )
                point_count += 1
    return points[:point_count]


@kernel
def _gather_seed_facets(
    facets: Facets, labels: Ints, strategy: int, required_count: int, members: Ints, stamps: Ints
) -> int:
    """Add unlabelled neighbours to the seed `members[0]` until they have `required_count` vertices.

    Return the number of members, or 0 on failure.
    """
    hops, count = np.zeros(MAX_SEED_FACET_COUNT), 1
    while count < MAX_SEED_FACET_COUNT:
        best, best_score, stamp = -1, -np.inf, _increment_stamp(stamps)
        for index in range(count):
            stamps[members[index]] = stamp
        for index in range(count):
            first_entry = facets.neighbour_starts[members[index]]
            for entry in range(
                first_entry, min(facets.neighbour_starts[members[index] + 1], first_entry + 16)
            ):
                neighbour = facets.neighbours[entry]
                if labels[neighbour] >= 0 or stamps[neighbour] == stamp:
                    continue
                ratio = facets.areas[neighbour] / facets.areas[members[0]]
                score = -max(ratio, 1 / ratio) - (hops[index] if strategy == BREADTH_FIRST else 0.0)
                if strategy == BY_EDGE_LENGTH:
                    score = facets.shared_edge_lengths[entry] / max(ratio, 1.0)
                if score > best_score:
                    best, best_score, hops[count] = neighbour, score, hops[index] + 1
        if best < 0:
            break
        members[count] = best
        count += 1
        if (
            2 * count + 2 >= required_count
            and len(_collect_fit_points(facets, members, count, stamps)) >= required_count
        ):
            return count
    return 0


@kernel
def _compute_rms_residual(surface: Floats, points: Points) -> float:
    """Return the RMS distance of the (n, 3) `points` from `surface`."""
    squared_sum = 0.0
    for index in range(len(points)):
        squared_sum += evaluate_surface(surface, get_row_vector(points, index))[0] ** 2
    return math.sqrt(squared_sum / len(points))


@kernel
def _is_facet_on_surface(
    facets: Facets, facet: int, surface: Floats, normal_sign: float, sagitta: float, tolerance: float
) -> bool:
    """Return whether `facet` has its vertices within `tolerance` and its centre within `sagitta`."""
    depth, normal = evaluate_surface(surface, get_row_vector(facets.centres, facet))
    if not (
        abs(depth) <= sagitta
        and normal_sign * dot(normal, get_row_vector(facets.normals, facet)) >= MIN_NORMAL_COSINE
    ):
        return False
    start, end = facets.corner_starts[facet], facets.corner_starts[facet + 1]
    if surface[KIND] != CYLINDER and end - start > MAX_CORNER_COUNT:
        return False
    for corner in range(start, end):
        distance, normal = evaluate_surface(surface, get_row_vector(facets.vertices, facets.corners[corner]))
        if (
            surface[KIND] == TORUS
            and normal_sign * dot(normal, get_row_vector(facets.normals, facet)) < MIN_TORUS_CORNER_COSINE
        ):
            return False
        if not -(tolerance if facets.is_on_smooth_edge[corner] else sagitta) <= distance <= tolerance:
            return False
    return True


@kernel
def _flood_fill_facets(
    facets: Facets,
    labels: Ints,
    surface: Floats,
    sagitta: float,
    tolerance: float,
    members: Ints,
    stamps: Ints,
) -> int:
    """Fill `members` with the unlabelled facets on `surface` connected to the first; return the count."""
    seed, stamp = members[0], _increment_stamp(stamps)
    normal_sign = math.copysign(
        1.0,
        dot(
            evaluate_surface(surface, get_row_vector(facets.centres, seed))[1],
            get_row_vector(facets.normals, seed),
        ),
    )
    sagitta = (
        min(sagitta, MAX_SAGITTA_FRACTION * (abs(surface[RADIUS]) + abs(surface[MINOR_RADIUS]))) + tolerance
    )
    stamps[seed], head = stamp, 0
    count = 1 if _is_facet_on_surface(facets, seed, surface, normal_sign, sagitta, tolerance) else 0
    while head < count:
        for entry in range(
            facets.neighbour_starts[members[head]], facets.neighbour_starts[members[head] + 1]
        ):
            neighbour = facets.neighbours[entry]
            if labels[neighbour] < 0 and stamps[neighbour] != stamp:
                stamps[neighbour] = stamp
                if _is_facet_on_surface(facets, neighbour, surface, normal_sign, sagitta, tolerance):
                    members[count] = neighbour
                    count += 1
        head += 1
    return count


@kernel
def _fit_and_grow(
    facets: Facets, labels: Ints, kind: int, count: int, tolerance: float, members: Ints, stamps: Ints
) -> tuple[Floats, int]:
    """Fit `kind` to the first `count` `members` and grow it; return the surface and count, 0 on failure."""
    centres, normals = np.empty((count, 3)), np.empty((count, 3))
    for index in range(count):
        centres[index, 0], centres[index, 1], centres[index, 2] = get_row_vector(
            facets.centres, members[index]
        )
        normals[index, 0], normals[index, 1], normals[index, 2] = get_row_vector(
            facets.normals, members[index]
        )
    points = _collect_fit_points(facets, members, count, stamps)
    surface, seed_count, previous_count = estimate_surface(kind, points, centres, normals), count, 0
    while True:
        surface = refine_surface(
            surface, points, FREE_PARAMETER_MASKS[kind], MAX_FIT_STEPS, FIT_CONVERGENCE_THRESHOLD
        )
        if not _compute_rms_residual(surface, points) <= EXACT_FIT_FRACTION * tolerance:
            return surface, 0
        count = _flood_fill_facets(
            facets,
            labels,
            surface,
            MAX_SAGITTA_RATIO * _compute_rms_residual(surface, centres),
            tolerance,
            members,
            stamps,
        )
        if count < max(seed_count, MIN_FACET_COUNTS[kind]):
            return surface, 0
        if count <= previous_count + previous_count // 16:
            return surface, count
        points, previous_count = _collect_fit_points(facets, members, count, stamps), count


@kernel
def _compute_region_area(facets: Facets, surface: Floats, members: Ints, count: int) -> float:
    """Return the area of the first `count` `members`, or 0 if they are too uneven for one curved face."""
    total_area, min_area, max_area, max_sagitta, sagittas = 0.0, np.inf, 0.0, 0.0, np.empty(count)
    for index in range(count):
        area, sagittas[index] = (
            facets.areas[members[index]],
            abs(evaluate_surface(surface, get_row_vector(facets.centres, members[index]))[0]),
        )
        total_area, min_area, max_area = total_area + area, min(min_area, area), max(max_area, area)
        max_sagitta = max(max_sagitta, sagittas[index])
    fine_count = 0
    for sagitta in sagittas:
        fine_count += 1 if sagitta < FINE_SAGITTA_RATIO * max_sagitta else 0
    is_coarse = max_sagitta > COARSE_SAGITTA_FRACTION * abs(surface[RADIUS]) and surface[KIND] <= CONE
    is_uneven = (is_coarse and fine_count > MAX_FINE_FACET_FRACTION * count) or (
        count < SMALL_REGION_FACET_COUNT and max_area > MAX_SMALL_REGION_AREA_RATIO * min_area
    )
    return 0.0 if is_uneven or max_area > MAX_FACET_AREA_FRACTION * total_area else total_area


@kernel
def _record_seed_failure(facets: Facets, failures: Ints, members: Ints, stamps: Ints) -> None:
    """Increment `failures` for similar facets around the seed `members[0]`, which would fail too."""
    stamp, head, count = _increment_stamp(stamps), 0, 1
    while head < count < max(MAX_SEED_FACET_COUNT // 2, len(failures) // FAILURE_REGION_DIVISOR):
        for entry in range(
            facets.neighbour_starts[members[head]], facets.neighbour_starts[members[head] + 1]
        ):
            neighbour = facets.neighbours[entry]
            ratio = facets.areas[neighbour] / facets.areas[members[0]]
            if (
                stamps[neighbour] != stamp
                and neighbour != members[0]
                and 1 / SIMILAR_AREA_RATIO < ratio < SIMILAR_AREA_RATIO
            ):
                stamps[neighbour], members[count] = stamp, neighbour
                failures[neighbour] += 1
                count += 1
        head += 1


@kernel
def _find_best_surface(
    facets: Facets,
    labels: Ints,
    seed: int,
    try_all_kinds: bool,
    tolerance: float,
    members: Ints,
    stamps: Ints,
) -> tuple[Floats, int]:
    """Return the best surface at `seed` and its facet count; the facets are left in `members[1]`."""
    trial_members, best = members[0], members[1]
    best_surface: Floats = np.zeros(SURFACE_PARAMETER_COUNT)
    best_area, best_count = 0.0, 0
    for kind, strategy, required_count in ATTEMPTS:
        trial_members[0], count = seed, 0
        if strategy != FROM_BEST_REGION:
            count = _gather_seed_facets(facets, labels, strategy, required_count, trial_members, stamps)
        elif kind != best_surface[KIND] and best_count >= required_count:
            count = best_count
            for index in range(count):
                trial_members[index] = best[index]
        if count == 0:
            continue
        surface, count = _fit_and_grow(facets, labels, kind, count, tolerance, trial_members, stamps)
        area = _compute_region_area(facets, surface, trial_members, count)
        if area > best_area * COMPLEXITY_PENALTY ** np.sign(kind - best_surface[KIND]):
            best_surface, best_area, best_count = surface, area, count
            for index in range(count):
                best[index] = trial_members[index]
        if not try_all_kinds:
            break
    return best_surface, best_count


@kernel
def _grow_from_seeds(
    facets: Facets, seeds: Ints, tolerance: float, labels: Ints, surfaces: Floats, members: Ints, stamps: Ints
) -> int:
    """Grow a region from each eligible seed, fill `labels` and `surfaces`, and return the surface count."""
    failures, surface_count, unproductive_count = np.zeros(len(seeds), np.int64), 0, 0
    for seed in seeds:
        if labels[seed] >= 0 or failures[seed] >= MAX_FAILURE_COUNT:
            continue
        surface, count = _find_best_surface(
            facets, labels, seed, unproductive_count < MAX_UNPRODUCTIVE_SEED_COUNT, tolerance, members, stamps
        )
        unproductive_count += count < SMALL_REGION_FACET_COUNT
        if count == 0:
            _record_seed_failure(facets, failures, members[0], stamps)
            continue
        for index in range(count):
            labels[members[1, index]] = surface_count
        for column in range(SURFACE_PARAMETER_COUNT):
            surfaces[surface_count, column] = surface[column]
        surface_count += 1
    return surface_count
