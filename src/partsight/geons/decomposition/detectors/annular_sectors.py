"""Detection of bent strips: the material between two concentric partial cylinders."""

import numpy as np

from partsight.geometry.arrays import Bools
from partsight.geometry.mesh.face_adjacency import compute_revolved_extent
from partsight.geometry.model import FaceKind
from partsight.geons.decomposition.detectors.revolved_features import COAXIAL_COSINE, COAXIAL_TOLERANCE
from partsight.geons.decomposition.face_graph import FaceGraph
from partsight.geons.decomposition.geon_candidate import GeonBox, GeonCandidate
from partsight.geons.geon import encode_geon_number

MIN_AREA_FRACTION = 0.03  # For each cylinder; excludes the bend of a sheet-metal bracket.
MIN_SECTOR_ANGLE = np.radians(40)  # A smaller sector is nearly a flat plate.
MIN_LENGTH_TO_THICKNESS = 2.0  # A shorter sector is a rounded corner.
MIN_AXIAL_OVERLAP = 0.5  # Of the shorter cylinder: both must bound the same material.


def detect_annular_sectors(graph: FaceGraph, unassigned: Bools) -> tuple[list[GeonCandidate], Bools]:
    """Return the annular sectors among the `unassigned` faces, and a mask of the samples that they cover."""
    large = (
        unassigned
        & (graph.kinds == FaceKind.CYLINDER)
        & (graph.areas >= MIN_AREA_FRACTION * graph.areas.sum())
    )
    candidates, covered = [], np.zeros(len(graph.samples.areas), bool)
    for outer in np.flatnonzero(large & ~graph.concave).tolist():
        for inner in np.flatnonzero(large & graph.concave).tolist():
            if (
                large[outer]
                and _are_concentric(graph, outer, inner)
                and (detection := _fit_annular_sector(graph, outer, inner))
            ):
                candidates.append(detection[0])
                covered |= detection[1]
                large[[outer, inner]] = False
    return candidates, covered


def _are_concentric(graph: FaceGraph, outer: int, inner: int) -> bool:
    """Return whether cylinder face `inner` is coaxial with face `outer` and has the smaller radius."""
    first, second = graph.faces[outer], graph.faces[inner]
    radial_offset = np.linalg.norm(np.cross(second.origin - first.origin, first.axis))
    is_coaxial = (
        abs(first.axis @ second.axis) > COAXIAL_COSINE and radial_offset < COAXIAL_TOLERANCE * first.radius
    )
    return bool(is_coaxial and second.radius < first.radius)


def _fit_annular_sector(graph: FaceGraph, outer: int, inner: int) -> tuple[GeonCandidate, Bools] | None:
    """Return the sector between cylinder faces `outer` and `inner` with a mask of its samples, or None."""
    cylinder, faces = graph.faces[outer], np.array([outer, inner])
    outer_extent, inner_extent = (
        compute_revolved_extent(cylinder, graph.get_face_vertices(face).points) for face in faces[:, None]
    )
    thickness, angle = (
        cylinder.radius - graph.faces[inner].radius,
        min(outer_extent.covered_angle, inner_extent.covered_angle),
    )
    length = angle * (cylinder.radius - thickness / 2)
    width = min(outer_extent.high, inner_extent.high) - max(outer_extent.low, inner_extent.low)
    normals_oppose = graph.mean_normals[outer] @ graph.mean_normals[inner] < 0
    shorter_height = min(outer_extent.high - outer_extent.low, inner_extent.high - inner_extent.low)
    if (
        not normals_oppose
        or angle < MIN_SECTOR_ANGLE
        or length < MIN_LENGTH_TO_THICKNESS * thickness
        or width < MIN_AXIAL_OVERLAP * shorter_height
    ):
        return None
    radial_direction = graph.mean_normals[outer] / np.linalg.norm(graph.mean_normals[outer])
    basis = np.array([np.cross(cylinder.axis, radial_direction), radial_direction, cylinder.axis])
    box = GeonBox.from_points(graph.get_face_vertices(faces).points, basis)
    margin = graph.margin_mm
    radii = np.linalg.norm(np.cross(graph.samples.points - cylinder.origin, cylinder.axis), axis=1)
    covered = np.abs(radii - cylinder.radius + thickness / 2) < thickness / 2 + margin
    number = encode_geon_number("solid", "curved", "straight", "symmetric", "constant")
    sides = (length, max(width, thickness), min(width, thickness))
    return GeonCandidate(number, box, faces, sides), covered & (
        box.compute_signed_distances(graph.samples.points) < margin
    )
