"""Region growing on a point cloud: fit a surface at a seed, add its connected inliers, and refit."""

from dataclasses import dataclass, replace

import numpy as np

from partsight.geometry.arrays import Bools, Floats, Ints, Points
from partsight.geometry.fitting.initial_estimates import estimate_surface
from partsight.geometry.fitting.kernels import (
    CONE,
    CYLINDER,
    FREE_PARAMETER_MASKS,
    KIND,
    PLANE,
    RADIUS,
    SPHERE,
    TORUS,
    refine_surface,
)
from partsight.geometry.fitting.least_squares import compute_distances_and_normals, decode_face, encode_face
from partsight.geometry.model import Face, FaceKind
from partsight.geometry.pose import build_frame_along
from partsight.geometry.segmentation.flood_fill import flood_fill_surface

# A seed's neighbours at a larger angle are on another face.
MIN_SEED_COSINE = np.cos(np.radians(50))
# Normals at an edge are tilted halfway to the other face.
MIN_EDGE_COSINE = np.cos(np.radians(60))
# Surfaces with more parameters fit small patches by coincidence.
MIN_POINT_COUNTS = {PLANE: 10, CYLINDER: 12, CONE: 30, SPHERE: 40, TORUS: 80}
# The inlier count that each kind needs, relative to a plane's, to be preferred.
COMPLEXITY_PENALTIES = {PLANE: 1.0, CYLINDER: 1.3, CONE: 1.7, SPHERE: 1.7, TORUS: 2.2}
CERTAIN_PLANE_POINT_COUNT = 100  # A plane this large that outscores a cylinder ends the search.
# Bound the time of one fit; the final fit uses all inliers.
FIT_POINT_COUNT, MAX_FIT_STEPS, FIT_CONVERGENCE_THRESHOLD = 120, 8, 0.02
MAX_REFIT_COUNT = 10  # Bounds the time of one region.
MAX_SEED_COUNT = 200  # Bounds the time that a free-form cloud takes.
# A face with this fraction of its points on a later, larger surface is part of it.
MIN_ABSORBED_FRACTION = 0.75


@dataclass(frozen=True, slots=True, eq=False)
class NeighbourGraph:
    """Oriented points, their (n, k) neighbour indices, and the inlier distance in millimetres."""

    points: Points
    normals: Points
    neighbours: Ints
    tolerance: float


@dataclass(frozen=True, slots=True, eq=False)
class _Region:
    """A surface parameter row and the indices of its inliers."""

    surface: Floats
    members: Ints

    @property
    def score(self) -> float:
        """The inlier count over the kind's complexity penalty; 0 for an invalid region."""
        kind = int(self.surface[KIND])
        is_valid = len(self.members) >= MIN_POINT_COUNTS[kind] and self.surface[RADIUS] >= 0
        return is_valid * len(self.members) / COMPLEXITY_PENALTIES[kind]


def grow_cloud_faces(graph: NeighbourGraph) -> tuple[list[Face], Ints]:
    """Return the faces of `graph` and each point's face index, or -1. Absorbed faces have no points."""
    roughness = -np.einsum("nkc,nc->n", graph.normals[graph.neighbours], graph.normals)
    labels, is_visited = np.full(len(roughness), -1), np.zeros(len(roughness), bool)
    faces: list[Face] = []
    seed_queue = np.argsort(roughness, kind="stable")
    for _ in range(MAX_SEED_COUNT):
        if len(seed_queue := seed_queue[~is_visited[seed_queue]]) == 0:
            break
        seed, is_assigned = seed_queue[0], labels >= 0
        is_visited[graph.neighbours[seed]] = is_visited[seed] = True
        if (best := _find_best_region(graph, seed, is_assigned)).score > 0:
            best = best if best.surface[KIND] == PLANE else _absorb_earlier_faces(graph, best, labels)
            face = _fit_oriented_face(graph, best)
            members = np.append(best.members, _find_edge_points(graph, face, best.members, is_assigned))
            labels[members], is_visited[members] = len(faces), True
            faces.append(face)
    return faces, labels


def _find_best_region(graph: NeighbourGraph, seed: int, is_assigned: Bools) -> _Region:
    """Return the best-scoring region at `seed`. Each kind is initialised from the best region so far."""
    adjacent = np.unique(graph.neighbours[graph.neighbours[seed]])
    adjacent = adjacent[
        ~is_assigned[adjacent] & (graph.normals[adjacent] @ graph.normals[seed] > MIN_SEED_COSINE)
    ]

    def grow_from_indices(kind: int, start_indices: Ints, surface: Floats | None = None) -> _Region:
        points, normals = (
            values[start_indices[:: 1 + len(start_indices) // FIT_POINT_COUNT]]
            for values in (graph.points, graph.normals)
        )
        initial_surface = estimate_surface(kind, points, points, normals) if surface is None else surface
        return _grow_region(graph, initial_surface, points, seed, is_assigned)

    best = grow_from_indices(PLANE, adjacent)
    for kind in (CYLINDER, CONE, SPHERE, TORUS):
        start_indices = max(best.members, adjacent, key=len)
        if len(start_indices) <= MIN_POINT_COUNTS[kind] // 2:
            break
        alternatives = [grow_from_indices(kind, start_indices)]
        if kind == CYLINDER and start_indices is not adjacent:
            alternatives.append(grow_from_indices(kind, adjacent))
        if kind == TORUS and best.surface[KIND] == CYLINDER:
            alternatives.append(
                grow_from_indices(
                    kind,
                    start_indices,
                    _estimate_torus_from_cylinder(decode_face(best.surface), graph.points[start_indices]),
                )
            )
        best = max(best, *alternatives, key=lambda region: region.score)
        if best.surface[KIND] == PLANE and len(best.members) >= CERTAIN_PLANE_POINT_COUNT:
            return best
    # A simple kind may have failed only through poor initialisation, so it is refitted.
    simpler = [
        grow_from_indices(kind, best.members) for kind in (PLANE, CYLINDER) if best.surface[KIND] > CYLINDER
    ]
    return max([best, *simpler], key=lambda region: region.score)


def _grow_region(
    graph: NeighbourGraph, surface: Floats, points: Points, seed: int, is_blocked: Bools
) -> _Region:
    """Fit `surface` to `points`, then flood-fill from `seed` and refit until growth is under 5%."""
    kind, members, count = int(surface[KIND]), np.full(len(is_blocked), seed), 0
    for _ in range(MAX_REFIT_COUNT):
        surface, previous_count = (
            refine_surface(
                surface, points, FREE_PARAMETER_MASKS[kind], MAX_FIT_STEPS, FIT_CONVERGENCE_THRESHOLD
            ),
            count,
        )
        count = flood_fill_surface(
            surface,
            graph.tolerance,
            graph.points,
            graph.normals,
            graph.neighbours,
            is_blocked.copy(),
            members,
        )
        if count <= max(previous_count + previous_count // 20, MIN_POINT_COUNTS[kind] // 2):
            break
        points = graph.points[members[: count : 1 + count // FIT_POINT_COUNT]]
    return _Region(surface, members[:count])


def _estimate_torus_from_cylinder(cylinder: Face, points: Points) -> Floats:
    """Return the row of the torus that `cylinder` approximates, from a quadratic fit to its residuals."""
    frame = build_frame_along(cylinder.axis)
    distances, normals = compute_distances_and_normals(cylinder, points)
    heights = (points - cylinder.origin) @ cylinder.axis
    terms = (normals @ frame[:2].T)[:, None] * np.vander(heights - heights.mean(), 3)[:, :, None]
    quadratic_term = np.linalg.lstsq(terms.reshape(len(points), -1), distances)[0][:2] @ frame[:2] + 1e-12
    radius, inward_direction = (
        1 / (2 * float(np.linalg.norm(quadratic_term))),
        quadratic_term / np.linalg.norm(quadratic_term),
    )
    centre = cylinder.origin + heights.mean() * cylinder.axis + radius * inward_direction
    return encode_face(
        Face(FaceKind.TORUS, centre, np.cross(cylinder.axis, inward_direction), radius, cylinder.radius)
    )


def _absorb_earlier_faces(graph: NeighbourGraph, region: _Region, labels: Ints) -> _Region:
    """Return `region` extended over the earlier faces on its surface, and reset their `labels` to -1."""
    offset_labels, members = labels + 1, region.members
    points = graph.points[members[:: 1 + len(members) // FIT_POINT_COUNT]]
    extended = _grow_region(graph, region.surface, points, members[0], np.zeros(len(labels), bool))
    sizes = np.bincount(offset_labels)
    is_absorbed = (
        np.bincount(offset_labels[extended.members], minlength=len(sizes)) >= MIN_ABSORBED_FRACTION * sizes
    ) & (sizes > 0)
    is_absorbed &= sizes < MIN_ABSORBED_FRACTION * len(extended.members)
    if not is_absorbed[1:].any() or len(extended.members) <= len(members):
        return region
    is_absorbed[0] = True
    labels[is_absorbed[offset_labels]] = -1
    return _Region(extended.surface, extended.members[is_absorbed[offset_labels[extended.members]]])


def _fit_oriented_face(graph: NeighbourGraph, region: _Region) -> Face:
    """Return the face fitted to all points of `region`, oriented like their normals."""
    points, free_parameters = graph.points[region.members], FREE_PARAMETER_MASKS[int(region.surface[KIND])]
    face = decode_face(
        refine_surface(region.surface, points, free_parameters, MAX_FIT_STEPS, FIT_CONVERGENCE_THRESHOLD)
    )
    if np.vdot(compute_distances_and_normals(face, points)[1], graph.normals[region.members]) >= 0:
        return face
    return replace(face, axis=-face.axis) if face.kind == FaceKind.PLANE else replace(face, concave=True)


def _find_edge_points(graph: NeighbourGraph, face: Face, members: Ints, is_assigned: Bools) -> Ints:
    """Return the unassigned neighbours of `members` that lie on `face`, with a looser normal test."""
    is_adjacent = np.zeros(len(is_assigned), bool)
    is_adjacent[graph.neighbours[members]] = True
    is_adjacent[members] = False
    adjacent: Ints = np.flatnonzero(is_adjacent & ~is_assigned)
    distances, normals = compute_distances_and_normals(face, graph.points[adjacent])
    is_aligned = np.vecdot(normals, graph.normals[adjacent]) > MIN_EDGE_COSINE
    return np.asarray(adjacent[is_aligned & (np.abs(distances) <= graph.tolerance)])
