"""Detection of smooth surfaces around a straight axis that fit no quadric: oval bores, barrels, handles."""

from dataclasses import replace

import numpy as np

from partsight.geometry.arrays import Bools, Floats, Ints
from partsight.geometry.mesh.face_adjacency import compute_covered_angle
from partsight.geometry.model import FaceKind
from partsight.geometry.pose import build_frame_along
from partsight.geons.decomposition.attributes import estimate_symmetry_axis, fit_straight_geon
from partsight.geons.decomposition.detectors.bent_tubes import (
    MAX_TUBE_MEAN_NORMAL,
    find_closed_curved_components,
)
from partsight.geons.decomposition.detectors.revolved_features import MAX_CHAMFER_LENGTH, MIN_ANGULAR_EXTENT
from partsight.geons.decomposition.face_graph import MAX_TANGENT_ANGLE, FaceGraph, WeightedPoints
from partsight.geons.decomposition.geon_candidate import GeonBox, GeonCandidate

MIN_IRREGULAR_FRACTION = 0.4  # Of a group's area; with less, its full quadrics describe it.
MAX_CYLINDER_FRACTION = 0.2  # With more area on one full cylinder, the rest is its fillets.
MIN_INLIER_FRACTION = 0.85  # Of the area, in the tests of the normals; the rest may be blends.
MAX_TANGENTIAL_NORMAL = 0.15  # 0 on a surface of revolution; allows for tessellation.
MAX_WALL_SLOPE = 0.3  # The mean axial normal of walls; a fillet has 0.64.
MAX_FILLET_AREA_FRACTION = 0.3  # Of the surface: a larger group is a geon at any length.


def detect_generalised_cylinders(graph: FaceGraph, unassigned: Bools) -> list[GeonCandidate]:
    """Return the smooth groups of `unassigned` faces that close around a straight axis; none for one view."""
    curved = unassigned & (graph.kinds != FaceKind.PLANE) & graph.is_full_view
    groups = find_closed_curved_components(
        graph, curved, np.abs(graph.adjacency.dihedral_angles) < MAX_TANGENT_ANGLE
    )
    return [candidate for faces in groups if (candidate := _fit_generalised_cylinder(graph, faces))]


def _fit_generalised_cylinder(graph: FaceGraph, faces: Ints) -> GeonCandidate | None:
    """Return the hole or the solid of revolution that `faces` form around an axis, or None."""
    area_fractions, kinds = graph.areas[faces] / graph.areas[faces].sum(), graph.kinds[faces]
    is_full_quadric = (kinds < FaceKind.TORUS) & (
        np.linalg.norm(graph.mean_normals[faces], axis=1) < MAX_TUBE_MEAN_NORMAL
    )
    if (
        area_fractions @ ~is_full_quadric < MIN_IRREGULAR_FRACTION
        or (area_fractions[is_full_quadric & (kinds == FaceKind.CYLINDER)] > MAX_CYLINDER_FRACTION).any()
    ):
        return None
    patch = graph.get_face_vertices(faces)
    is_hole = graph.areas[faces] @ graph.compute_depths_behind(faces, patch.centre) < 0
    axis = estimate_symmetry_axis(patch)
    if not _is_surface_of_revolution(patch, axis):
        if not is_hole:
            return None
        axis = patch.extrusion_direction
    section_basis = build_frame_along(axis)[:2]
    normals, offsets = patch.normals @ section_basis.T, (patch.points - patch.centre) @ section_basis.T
    is_consistent = (np.vecdot(normals, offsets) < 0) == is_hole
    if (
        patch.areas @ (is_consistent - MIN_INLIER_FRACTION) < 0
        or compute_covered_angle(np.arctan2(*normals.T)) < MIN_ANGULAR_EXTENT
    ):
        return None
    candidate = fit_straight_geon(graph, "hole" if is_hole else "solid", patch, patch.points, axis)
    if _is_fillet(graph, patch, candidate):
        return None
    wall_points = patch.points[np.abs(patch.normals @ axis) < MAX_WALL_SLOPE]
    # Rounded openings must not widen a hole.
    if is_hole and candidate.geon.sweep == "constant" and len(wall_points):
        box = GeonBox.from_points(wall_points, candidate.box.basis)
        return replace(candidate, box=box.extend_axially((patch.points - box.centre) @ axis))
    return candidate


def _is_surface_of_revolution(patch: WeightedPoints, axis: Floats) -> bool:
    """Return whether most normal lines of `patch` intersect `axis` through its centroid."""
    tangents = np.cross(axis, patch.points - patch.centre)
    meets_axis = np.abs(np.vecdot(tangents, patch.normals)) <= MAX_TANGENTIAL_NORMAL * np.linalg.norm(
        tangents, axis=1
    )
    return bool(patch.areas @ (meets_axis - MIN_INLIER_FRACTION) > 0)


def _is_fillet(graph: FaceGraph, patch: WeightedPoints, candidate: GeonCandidate) -> bool:
    """Return whether `candidate`, bounded by `patch`, is short, sloping and small enough to be a fillet."""
    length, _, thickness = candidate.box.sides
    # Opposite slopes cancel for a hole, which may be rounded at both ends, but not for a bead.
    slopes = patch.normals @ candidate.box.axis
    projected_area = abs(patch.areas @ slopes) if candidate.is_hole else patch.areas @ np.abs(slopes)
    sloping = projected_area > MAX_WALL_SLOPE * patch.areas.sum()
    return bool(
        sloping
        and length < MAX_CHAMFER_LENGTH * thickness
        and patch.areas.sum() < MAX_FILLET_AREA_FRACTION * graph.areas.sum()
    )
