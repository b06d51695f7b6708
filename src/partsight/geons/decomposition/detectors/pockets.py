"""Detection of pockets and passages: cycles of inward-facing walls around an axis."""

import numpy as np

from partsight.geometry.arrays import Bools, Floats, Ints, Points
from partsight.geometry.mesh.face_adjacency import group_indices_by_label, sum_rows_by_label
from partsight.geometry.model import FaceKind
from partsight.geometry.pose import build_frame_along
from partsight.geons.decomposition.attributes import fit_straight_geon
from partsight.geons.decomposition.face_graph import MAX_TANGENT_ANGLE, FaceGraph, WeightedPoints
from partsight.geons.decomposition.geon_candidate import GeonCandidate
from partsight.geons.decomposition.strong_components import label_strong_components

MAX_AXIS_HYPOTHESES = 10  # Bounds the time; the directions with most area are kept.
AXIS_CLUSTER_COSINE = np.cos(np.radians(5))  # Merges the normals of drafted walls into one direction.
MAX_WALL_SLOPE = np.sin(np.radians(20))  # Allows for draft and excludes chamfers.
AXIAL_EDGE_COSINE = 0.7  # An edge within 45 degrees of the axis joins two consecutive walls.
MIN_CLOSURE_RATIO = 0.35  # Half a cylinder has 0.2; a cycle cut by other features has less than 1.
MAX_MEAN_NORMAL = 0.5  # A closed cycle has 0 and half a cylinder 0.64.


def detect_pockets(graph: FaceGraph, unassigned: Bools) -> list[GeonCandidate]:
    """Return the pockets and passages among the `unassigned` faces.

    Cycles with only concave edges are taken first, so that intersecting features are not merged into them.
    """
    unassigned, candidates = unassigned.copy(), []
    is_not_convex = graph.concave | graph.is_plane_or_free_form
    directions = _find_dominant_directions(graph)
    wall_masks = graph.average_by_face(np.square(graph.vertices.normals @ directions.T)) < MAX_WALL_SLOPE**2
    for concave_edges_only in (True, False):
        for axis, walls in zip(directions, wall_masks.T, strict=True):
            usable = walls & unassigned & is_not_convex if concave_edges_only else walls & unassigned
            max_dihedral_angle = MAX_TANGENT_ANGLE if concave_edges_only else np.pi
            for cycle in _find_wall_cycles(graph, axis, usable, max_dihedral_angle):
                patch = graph.get_face_vertices(cycle)
                if _encloses_axis(patch, axis):
                    candidates.append(fit_straight_geon(graph, "hole", patch, patch.points, axis))
                    unassigned[cycle] = False
    return candidates


def _find_dominant_directions(graph: FaceGraph) -> Points:
    """Return (n, 3) clustered plane normals and cylinder axes, in descending order of face area."""
    faces = np.flatnonzero(graph.kinds <= FaceKind.CYLINDER)
    axes, areas = graph.axes[faces], graph.areas[faces]
    directions, total_areas = list[Floats](), list[float]()
    while len(axes) and len(directions) < 2 * MAX_AXIS_HYPOTHESES:
        parallel = np.abs(axes @ axes[0]) > AXIS_CLUSTER_COSINE
        directions.append(axes[0])
        total_areas.append(areas @ parallel)
        axes, areas = axes[~parallel], areas[~parallel]
    order = np.argsort(np.negative(total_areas), kind="stable")
    return np.reshape(directions, (-1, 3))[order[:MAX_AXIS_HYPOTHESES]]


def _find_wall_cycles(graph: FaceGraph, axis: Floats, walls: Bools, max_dihedral_angle: float) -> list[Ints]:
    """Return the face indices of each inward-facing cycle of `walls` around `axis`.

    Edges below `max_dihedral_angle` (radians) are directed around the axis, so a cycle is a strongly
    connected component.
    """
    edges, face_count = graph.shared_edges, len(graph.faces)
    selected = np.flatnonzero(
        walls[edges.first] & walls[edges.second] & (edges.dihedral_angles < max_dihedral_angle)
    )
    axial_components = edges.vectors[selected] @ axis
    is_axial = np.abs(axial_components) > AXIAL_EDGE_COSINE * np.linalg.norm(edges.vectors[selected], axis=1)
    selected, axial_components = selected[is_axial], axial_components[is_axial]
    if len(selected) < 2:
        return []
    first, second = edges.first[selected], edges.second[selected]
    directed_edges = (
        np.where(axial_components > 0, first, second),
        np.where(axial_components > 0, second, first),
    )
    if len(np.intersect1d(*directed_edges)) < 2:  # No cycle, as in most scans.
        return []
    labels = label_strong_components(face_count, *directed_edges)
    faces = np.flatnonzero(np.bincount(labels)[labels] > 1)
    if len(faces) == 0:
        return []
    _, labels = np.unique(labels[faces], return_inverse=True)
    inward = _find_inward_facing_groups(graph, faces, labels)
    return [
        faces[cycle]
        for cycle, is_inward in zip(group_indices_by_label(labels, len(inward)), inward, strict=True)
        if is_inward
    ]


def _find_inward_facing_groups(graph: FaceGraph, faces: Ints, labels: Ints) -> Bools:
    """Return a mask of the groups of `faces`, given by `labels`, that face their own centroid."""
    areas = graph.areas[faces]
    centres = sum_rows_by_label(labels, graph.centres[faces] * areas[:, None], labels.max() + 1)
    centres /= np.bincount(labels, areas)[:, None]
    return np.bincount(labels, areas * graph.compute_depths_behind(faces, centres[labels])) < 0


def _encloses_axis(walls: WeightedPoints, axis: Floats) -> bool:
    """Return whether `walls` close around `axis`, rather than form a cycle along a jagged boundary.

    By the divergence theorem, closed walls enclose the same volume in every direction across the axis.
    """
    section_basis = build_frame_along(axis)[:2]
    area_vectors = section_basis @ (walls.normals.T * walls.areas)
    volume_tensor = -area_vectors @ (walls.points - walls.centre) @ section_basis.T
    min_eigenvalue, max_eigenvalue = np.linalg.eigvalsh(volume_tensor + volume_tensor.T)
    return bool(
        min_eigenvalue > MIN_CLOSURE_RATIO * max_eigenvalue
        and np.linalg.norm(area_vectors.sum(axis=1)) < MAX_MEAN_NORMAL * walls.areas.sum()
    )
