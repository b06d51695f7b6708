"""Detection of slots, grooves and notches: holes that are open on one side."""

import numpy as np

from partsight.geometry.arrays import Bools, Ints
from partsight.geometry.model import FaceKind
from partsight.geons.decomposition.attributes import estimate_sweep_axis, fit_straight_geon
from partsight.geons.decomposition.defeaturing import compute_max_relief_depth
from partsight.geons.decomposition.face_graph import MAX_TANGENT_ANGLE, FaceGraph
from partsight.geons.decomposition.geon_candidate import GeonCandidate

MIN_AREA_FRACTION = 0.004  # Of the surface: smaller concavities are cosmetic.
MAX_SLOT_COUNT = 40  # Bounds the time; the largest components are kept.
MAX_GROUP_MEAN_NORMAL = 0.93  # Two equal faces at 43 degrees have this; flatter ones enclose nothing.
MAX_SINGLE_FACE_MEAN_NORMAL = 0.8  # A fillet has 0.9 and half a cylinder 0.64.
# Of the part's volume: a larger cavity separates solids, as a channel is three plates.
MAX_VOLUME_FRACTION = 0.6
OPPOSED_WALL_COSINE = -0.1  # Walls with a lower cosine face each other; a right angle does not.
END_FACE_COSINE = 0.7  # A neighbour over 45 degrees from every wall normal is an end face.
PARALLEL_FACE_COSINE = 0.97  # 14 degrees, which allows for draft on both faces.
MAX_NORMAL_COUNT = 40  # Bounds the pairwise comparison of normals.
MAX_FLOOR_AREA_RATIO = 1.5  # A floor this much larger than every neighbour is the top of a plate.


def detect_slots(graph: FaceGraph, unassigned: Bools, part_volume_mm3: float) -> list[GeonCandidate]:
    """Return the slots formed by `unassigned` faces that meet at concave edges around a common cavity."""
    adjacency, is_not_convex = graph.adjacency, graph.is_plane_or_free_form | graph.concave
    eligible = unassigned & (is_not_convex if graph.is_full_view else graph.kinds == FaceKind.PLANE)
    is_concave_blend = (adjacency.dihedral_angles < MAX_TANGENT_ANGLE) & (
        graph.concave[adjacency.face] | graph.concave[adjacency.neighbour]
    )
    is_concave_edge = (
        eligible[adjacency.face]
        & eligible[adjacency.neighbour]
        & (is_concave_blend | (adjacency.dihedral_angles < -MAX_TANGENT_ANGLE))
    )
    groups = [
        faces
        for faces in graph.find_large_components(eligible, is_concave_edge, MIN_AREA_FRACTION)
        if _is_cavity(graph, faces)
    ]
    slots = [
        slot
        for faces in groups[:MAX_SLOT_COUNT]
        if min((slot := _fit_slot(graph, faces)).box.sides) > compute_max_relief_depth(graph) / 2
    ]
    return [
        slot
        for slot in slots
        if slot.box_volume_mm3 < MAX_VOLUME_FRACTION * part_volume_mm3 and not _is_junction(graph, slot.faces)
    ]


def _is_cavity(graph: FaceGraph, faces: Ints) -> bool:
    """Return whether `faces` all face their common centroid and share no convex edge."""
    areas = graph.areas[faces]
    if (
        np.linalg.norm(areas @ graph.mean_normals[faces])
        > (MAX_GROUP_MEAN_NORMAL if len(faces) > 1 else MAX_SINGLE_FACE_MEAN_NORMAL) * areas.sum()
    ):
        return False
    in_group = graph.make_face_mask(faces)
    is_convex_edge = (
        in_group[graph.adjacency.face]
        & in_group[graph.adjacency.neighbour]
        & (graph.adjacency.dihedral_angles > MAX_TANGENT_ANGLE)
    )
    return not is_convex_edge.any() and bool(
        (graph.compute_depths_behind(faces, areas @ graph.centres[faces] / areas.sum()) < 0).all()
    )


def _fit_slot(graph: FaceGraph, faces: Ints) -> GeonCandidate:
    """Return the straight hole that `faces` bound."""
    patch = graph.get_face_vertices(faces)
    return fit_straight_geon(
        graph, "hole", patch, patch.points, estimate_sweep_axis(graph, patch, patch.points)
    )


def _is_junction(graph: FaceGraph, faces: Ints) -> bool:
    """Return whether `faces` are only the concave junction of two solids, such as a plate and a rib."""
    normals = graph.get_face_vertices(faces).normals
    adjacency = graph.adjacency
    in_group = graph.make_face_mask(faces)
    normals = normals[:: 1 + len(normals) // MAX_NORMAL_COUNT]
    neighbours = np.unique(adjacency.neighbour[in_group[adjacency.face] & ~in_group[adjacency.neighbour]])
    opening_direction = graph.areas[faces] @ graph.mean_normals[faces]
    is_groove = (
        np.sum(
            graph.mean_normals[neighbours] @ opening_direction
            > PARALLEL_FACE_COSINE * np.linalg.norm(opening_direction)
        )
        >= 2
    )
    if is_groove or (normals @ normals.T).min() < OPPOSED_WALL_COSINE:
        return False
    neighbour_normals = graph.mean_normals[neighbours]
    end_normals = neighbour_normals[np.abs(neighbour_normals @ normals.T).max(axis=1) < END_FACE_COSINE]
    spans_part = (end_normals @ end_normals.T < -PARALLEL_FACE_COSINE).any()
    return bool(
        spans_part
        or graph.areas[faces].max() > MAX_FLOOR_AREA_RATIO * graph.areas[neighbours].max(initial=0.0)
    )
