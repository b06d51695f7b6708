"""Detection of adjacent geons, and classification of each pair by the relation of its axes."""

from itertools import combinations

import numpy as np

from partsight.geometry.arrays import Bools, Floats
from partsight.geometry.model import FaceKind
from partsight.geons.decomposition.connection_kinds import classify_connection
from partsight.geons.decomposition.face_graph import MAX_TANGENT_ANGLE, FaceGraph
from partsight.geons.decomposition.geon_candidate import GeonBox, GeonCandidate
from partsight.geons.decomposition.transition_faces import find_adjacent_geons
from partsight.geons.geon import GeonConnection

CONTACT_MARGIN_TOLERANCES = 3.0  # One surface tolerance for each box, and one for its orientation.
# Of the part size: limits the distance that a sheet-metal bend bridges between two solids.
MAX_BEND_RADIUS_FRACTION = 0.1
AXIS_SAMPLE_FRACTIONS = np.array([-0.4, -0.2, 0.0, 0.2, 0.4])  # Of a hole's length; clear of its mouths.


def find_connections(graph: FaceGraph, candidates: list[GeonCandidate]) -> list[GeonConnection]:
    """Return the connections between `candidates`, sorted by their two indices."""
    is_hole = np.array([candidate.is_hole for candidate in candidates])
    boxes = [candidate.box for candidate in candidates]
    margin = CONTACT_MARGIN_TOLERANCES * graph.tolerance_mm + graph.spacing_mm
    solids, max_bend_radius = np.flatnonzero(~is_hole).tolist(), MAX_BEND_RADIUS_FRACTION * graph.size_mm
    bend_radii = {solid: _find_tangent_cylinder_radii(graph, candidates[solid]) for solid in solids}
    pairs = [
        (a, b)
        for a, b in combinations(solids, 2)
        if _boxes_overlap(
            boxes[a], boxes[b], margin + min(np.minimum(bend_radii[a], bend_radii[b]).max(), max_bend_radius)
        )
    ]
    pairs += [(a, b) for a, b in find_adjacent_geons(graph, candidates) if is_hole[a] and is_hole[b]]
    connections = [GeonConnection(a, b, classify_connection(boxes[a], boxes[b])) for a, b in pairs]
    return sorted(
        connections + _find_inclusions(graph, candidates, is_hole),
        key=lambda connection: (connection.a, connection.b),
    )


def _find_inclusions(
    graph: FaceGraph, candidates: list[GeonCandidate], is_hole: Bools
) -> list[GeonConnection]:
    """Connect each hole to every solid that its axis passes through, or else to the nearest solid."""
    solids, holes = np.flatnonzero(~is_hole), np.flatnonzero(is_hole)
    if len(holes) == 0:
        return []
    boxes = [candidates[index].box for index in holes]
    axis_points = np.concatenate(
        [box.centre + np.outer(AXIS_SAMPLE_FRACTIONS * box.sides[0], box.axis) for box in boxes]
    )
    distances = np.array([candidates[solid].box.compute_signed_distances(axis_points) for solid in solids])
    distances = distances.reshape(len(solids), len(holes), -1).min(axis=2)
    inside = (distances < -graph.epsilon_mm) | (distances == distances.min(axis=0))
    return [GeonConnection(int(solids[a]), int(holes[b]), "included") for a, b in np.argwhere(inside)]


def _find_tangent_cylinder_radii(graph: FaceGraph, solid: GeonCandidate) -> Floats:
    """Return, for each face, its radius in mm if it is a cylinder tangent to `solid`, and otherwise 0."""
    adjacency = graph.adjacency
    is_tangent = graph.make_face_mask(solid.faces)[adjacency.face] & (
        np.abs(adjacency.dihedral_angles) < MAX_TANGENT_ANGLE
    )
    return np.where(
        graph.make_face_mask(adjacency.neighbour[is_tangent]) & (graph.kinds == FaceKind.CYLINDER),
        graph.curvature_radii,
        0.0,
    )


def _boxes_overlap(first: GeonBox, second: GeonBox, margin_mm: float) -> bool:
    """Return whether no face normal of either box separates them by more than `margin_mm`."""
    directions = np.vstack([first.basis, second.basis])
    summed_extents = (
        np.abs(directions @ first.basis.T) @ first.sides + np.abs(directions @ second.basis.T) @ second.sides
    )
    return bool((np.abs(directions @ (second.centre - first.centre)) <= summed_extents / 2 + margin_mm).all())
