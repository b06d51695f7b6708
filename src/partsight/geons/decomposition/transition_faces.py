"""Assignment of floors, end caps, chamfers and fillets to the geons that they adjoin."""

from dataclasses import replace

import numpy as np

from partsight.geometry.arrays import Bools, Floats, Ints
from partsight.geometry.model import FaceKind
from partsight.geons.decomposition.detectors.revolved_features import DRILL_TIP_HALF_ANGLE
from partsight.geons.decomposition.face_graph import MAX_TANGENT_ANGLE, FaceGraph
from partsight.geons.decomposition.geon_candidate import GeonCandidate

COAXIAL_BLEND_COSINE = 0.99  # 8 degrees: the fitted axis of a narrow blend is imprecise.
BLEND_MARGIN_FRACTION = 0.1  # Of the geon's thickness: a fillet's centroid may lie outside its box.
PROPAGATION_STEPS = 3  # From a wall to its fillet, the fillet's corner and the floor.
MAX_END_CAP_RADIUS_RATIO = 1.03  # To the geon's radius: 1, plus an allowance for fitting error.
MAX_HOLE_BLEND_RADIUS_RATIO = 1.8  # Covers the widest chamfer, of `MAX_CHAMFER_WIDTH`, at a hole's opening.
MAX_SOLID_BLEND_RADIUS_RATIO = 1.25  # Covers the fillet at the base of a shaft.


def map_faces_to_geons(graph: FaceGraph, candidates: list[GeonCandidate]) -> Ints:
    """Return, for each face, the index of the last of `candidates` that has it, or -1."""
    owners = np.full(len(graph.faces), -1)
    for index, candidate in enumerate(candidates):
        owners[candidate.faces] = index
    return owners


def find_adjacent_geons(graph: FaceGraph, candidates: list[GeonCandidate]) -> list[tuple[int, int]]:
    """Return the sorted index pairs of `candidates` that have adjacent faces, lower index first."""
    owners = map_faces_to_geons(graph, candidates)
    first, second = owners[graph.adjacency.face], owners[graph.adjacency.neighbour]
    is_adjacent = (first >= 0) & (first < second)
    return sorted(set(zip(first[is_adjacent].tolist(), second[is_adjacent].tolist(), strict=True)))


def attach_transition_faces(graph: FaceGraph, candidates: list[GeonCandidate]) -> list[GeonCandidate]:
    """Return `candidates` extended by their floors, end caps, chamfers and fillets."""
    if not candidates:
        return []
    owners, adjacency = map_faces_to_geons(graph, candidates), graph.adjacency
    for _ in range(PROPAGATION_STEPS):
        at_frontier = (owners[adjacency.face] >= 0) & (owners[adjacency.neighbour] < 0)
        owner, face = owners[adjacency.face[at_frontier]], adjacency.neighbour[at_frontier]
        accepted = _find_transition_faces(
            graph, candidates, owner, face, adjacency.dihedral_angles[at_frontier]
        )
        owners[face[accepted]] = owner[accepted]
    return [
        _extend_over_faces(graph, candidate, np.flatnonzero(owners == index))
        for index, candidate in enumerate(candidates)
    ]


def _find_transition_faces(
    graph: FaceGraph,
    candidates: list[GeonCandidate],
    geon_indices: Ints,
    faces: Ints,
    dihedral_angles: Floats,
) -> Bools:
    """Return a mask of the `faces` that cap, chamfer or fillet the adjacent geon in `geon_indices`.

    `dihedral_angles` holds the angle in radians at which each face meets that geon.
    """
    boxes = [candidate.box for candidate in candidates]
    centres, bases, sides = (
        np.array(rows)[geon_indices]
        for rows in zip(*((b.centre, b.basis, b.sides) for b in boxes), strict=True)
    )
    is_hole = np.array([v.is_hole for v in candidates])[geon_indices]
    radii = np.array([_compute_section_radius(v) for v in candidates])[geon_indices]
    areas = np.array([graph.areas[candidate.faces].sum() for candidate in candidates])[geon_indices]
    local_offsets = np.abs(np.vecdot(bases, (graph.centres[faces] - centres)[:, None]))
    box_distances = local_offsets - sides / 2
    radial_offset = np.hypot(local_offsets[:, 1], local_offsets[:, 2])
    radius_ratios, kinds = np.hypot(radial_offset, graph.bounding_radii[faces]) / radii, graph.kinds[faces]

    is_end_cap = (np.where(is_hole, dihedral_angles, -dihedral_angles) < MAX_TANGENT_ANGLE) & (
        radius_ratios < MAX_END_CAP_RADIUS_RATIO
    )
    is_end_cap &= box_distances[:, 1:].max(axis=1) < BLEND_MARGIN_FRACTION * sides[:, 2]
    is_revolved_blend = np.isin(kinds, (FaceKind.CONE, FaceKind.TORUS)) & (radial_offset < radii)
    is_revolved_blend &= np.abs(np.vecdot(graph.axes[faces], bases[:, 0])) > COAXIAL_BLEND_COSINE
    is_spline_blend = (kinds == FaceKind.FREE_FORM) & (graph.areas[faces] < areas / 2)
    is_spline_blend &= np.abs(box_distances[:, 0]) < BLEND_MARGIN_FRACTION * sides[:, 2]
    return np.asarray(
        is_end_cap
        | (
            (is_revolved_blend | is_spline_blend)
            & (radius_ratios < np.where(is_hole, MAX_HOLE_BLEND_RADIUS_RATIO, MAX_SOLID_BLEND_RADIUS_RATIO))
        )
    )


def _compute_section_radius(candidate: GeonCandidate) -> float:
    """Return the circumradius in mm of the section of `candidate`, never exactly 0."""
    _, width, thickness = candidate.geon.size_mm
    return (width if candidate.geon.edge == "curved" else float(np.hypot(width, thickness))) / 2 + 1e-12


def _extend_over_faces(graph: FaceGraph, candidate: GeonCandidate, faces: Ints) -> GeonCandidate:
    """Return `candidate` with `faces` as its faces and its box lengthened over them, drill tips excepted."""
    box = candidate.box
    measured_faces = [
        face
        for face in faces
        if not (candidate.is_hole and graph.faces[face].half_angle > DRILL_TIP_HALF_ANGLE)
    ]
    if len(faces) == len(candidate.faces) or candidate.curved_size_mm or not measured_faces:
        return replace(candidate, faces=faces)
    axial_offsets = (graph.get_face_vertices(np.array(measured_faces)).points - box.centre) @ box.axis
    return replace(candidate, faces=faces, box=box.extend_axially(axial_offsets))
