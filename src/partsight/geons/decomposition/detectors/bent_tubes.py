"""Detection of bent tubes, bars, springs and rings: circular sections along a curved axis."""

import numpy as np

from partsight.geometry.arrays import Bools, Ints
from partsight.geometry.model import FaceKind
from partsight.geometry.point_cloud.sampling import build_kd_tree, sample_indices
from partsight.geometry.segmentation.facets import MAX_SMOOTH_DIHEDRAL_ANGLE as MAX_FACET_ANGLE
from partsight.geons.decomposition.face_graph import FaceGraph, WeightedPoints
from partsight.geons.decomposition.geon_candidate import GeonBox, GeonCandidate
from partsight.geons.geon import encode_geon_number

MIN_AREA_FRACTION = 0.002  # Of the surface: skips the many small blends of a part.
MAX_COMPONENT_COUNT = 16  # Bounds the time; the largest components are kept.
MAX_TUBE_MEAN_NORMAL = 0.54  # A tight bend has up to 0.5 and half a tube 0.64.
MAX_SINGLE_VIEW_MEAN_NORMAL = 0.92  # Admits a quarter of a tube, which has 0.9.
TUBE_RADIUS_TOLERANCE = 0.3  # Relative: faces whose radii differ by more are a tube and its fillet.
MIN_LENGTH_DIAMETERS = 2.5  # A shorter chain of cylinders is an irregular hole, not a bend.
# The first two bound the distance matrix; the third spans two rings of mesh vertices.
MAX_POINT_COUNT, PROBE_COUNT, NEIGHBOUR_COUNT = 3000, 100, 12
MIN_SECTION_POINT_COUNT = 6  # The vertices of the coarsest polygon that approximates a circle.
MAX_CENTRELINE_SIGMA = 0.25  # Of the radius: allows for the normal error of a coarse mesh.
MIN_INLIER_FRACTION = 0.75  # Of a group's area, and of its bends' area; the ends may fail.
MIN_CENTRELINE_DEVIATION = 0.25  # Of the radius: exceeds the scatter of a straight centreline.


def detect_bent_tubes(graph: FaceGraph, unassigned: Bools) -> list[GeonCandidate]:
    """Return the geons among the `unassigned` faces that have a round section and a curved axis."""
    adjacency = graph.adjacency
    face_radii, neighbour_radii = graph.signed_radii[adjacency.face], graph.signed_radii[adjacency.neighbour]
    similar = (
        np.isclose(face_radii, neighbour_radii, TUBE_RADIUS_TOLERANCE)
        | np.isinf(face_radii)
        | np.isinf(neighbour_radii)
    )
    curved = unassigned & (graph.kinds != FaceKind.PLANE)
    groups = find_closed_curved_components(
        graph, curved, similar & (np.abs(adjacency.dihedral_angles) < MAX_FACET_ANGLE)
    )
    return [candidate for faces in groups if (candidate := _fit_bent_tube(graph, faces))]


def find_closed_curved_components(graph: FaceGraph, face_mask: Bools, adjacency_mask: Bools) -> list[Ints]:
    """Return the components of `face_mask` under `adjacency_mask` whose normals nearly cancel.

    Plain cylinders and cones are excluded.
    """
    groups = []
    adjacency_mask = adjacency_mask & face_mask[graph.adjacency.face] & face_mask[graph.adjacency.neighbour]
    for faces in graph.find_large_components(face_mask, adjacency_mask, MIN_AREA_FRACTION):
        areas = graph.areas[faces]
        is_open = (
            graph.is_full_view
            and np.linalg.norm(areas @ graph.mean_normals[faces]) > MAX_TUBE_MEAN_NORMAL * areas.sum()
        )
        if not is_open and (len(faces) > 2 or (graph.kinds[faces] >= FaceKind.TORUS).any()):
            groups.append(faces)
    return groups[:MAX_COMPONENT_COUNT]


def _fit_bent_tube(graph: FaceGraph, faces: Ints) -> GeonCandidate | None:
    """Return the bent tube that `faces` form, or None.

    A tube's surface, offset inwards by its radius, collapses onto its centreline.
    """
    full_patch = graph.get_face_vertices(faces)
    patch = full_patch[sample_indices(len(full_patch.areas), MAX_POINT_COUNT)]
    radius = _estimate_signed_radius(graph, faces, patch)
    if not graph.tolerance_mm < abs(radius) < graph.size_mm / 3:
        return None
    centreline = WeightedPoints(
        patch.points - radius * patch.normals, patch.normals, patch.areas, patch.faces
    )
    variances, basis = centreline.principal_axes
    diameter = 2 * abs(radius)
    length = float(full_patch.areas.sum() / (np.pi * diameter)) * (1 if graph.is_full_view else 2)
    is_too_short = length < MIN_LENGTH_DIAMETERS * diameter and (graph.kinds[faces] < FaceKind.TORUS).all()
    on_torus = graph.kinds[faces[0]] == FaceKind.TORUS and graph.signed_radii[faces[0]] == radius
    is_bent = on_torus or variances[1] > (MIN_CENTRELINE_DEVIATION * radius) ** 2
    if is_too_short or not is_bent or not _is_centreline(graph, centreline, abs(radius)):
        return None
    number = encode_geon_number(
        "solid" if radius > 0 else "hole", "curved", "curved", "symmetric", "constant"
    )
    return GeonCandidate(
        number, GeonBox.from_points(full_patch.points, basis), faces, (length, diameter, diameter)
    )


def _estimate_signed_radius(graph: FaceGraph, faces: Ints, patch: WeightedPoints) -> float:
    """Return the tube radius in mm, negative for a hole, from `faces` or else the curvature of `patch`."""
    face_radii = graph.signed_radii[faces]
    known = np.isfinite(face_radii)
    if graph.areas[faces] @ (known - 0.5) > 0:
        return float(
            np.quantile(face_radii[known], 0.5, weights=graph.areas[faces[known]], method="inverted_cdf")
        )
    probes = patch[sample_indices(len(patch.areas), PROBE_COUNT)]
    neighbour_count = min(NEIGHBOUR_COUNT, len(patch.areas))
    _, neighbours = build_kd_tree(patch.points).query(probes.points, list(range(1, neighbour_count + 1)))
    displacements = patch.points[neighbours] - probes.points[:, None]
    normal_changes = patch.normals[neighbours] - probes.normals[:, None]
    squared_changes = np.vecdot(normal_changes, normal_changes)
    reliable = (squared_changes > np.median(squared_changes)) & displacements.any(axis=2)
    return (
        float(np.median(np.vecdot(displacements, normal_changes)[reliable] / squared_changes[reliable]))
        if reliable.any()
        else 0.0
    )


def _is_centreline(graph: FaceGraph, centreline: WeightedPoints, radius: float) -> bool:
    """Return whether `centreline` is locally a curve at scale `radius`, with normals from all sides."""
    indices = sample_indices(len(centreline.areas), PROBE_COUNT)
    points = (centreline.points - centreline.centre) / radius
    squared_norms = np.vecdot(points, points)
    neighbour_weights = (
        squared_norms[indices, None] + squared_norms - 2 * points[indices] @ points.T < 1
    ) * centreline.areas
    has_enough_points = np.count_nonzero(neighbour_weights, axis=1) >= MIN_SECTION_POINT_COUNT
    neighbour_weights /= neighbour_weights.sum(axis=1, keepdims=True)
    centres = neighbour_weights @ points
    products = neighbour_weights @ (points[:, :, None] * points[:, None]).reshape(-1, 9)
    lateral_variances = np.linalg.eigvalsh(
        products.reshape(-1, 3, 3) - centres[:, :, None] * centres[:, None]
    )[:, 1]
    surrounded = np.linalg.norm(neighbour_weights @ centreline.normals, axis=1) < (
        MAX_TUBE_MEAN_NORMAL if graph.is_full_view else MAX_SINGLE_VIEW_MEAN_NORMAL
    )
    votes = centreline.areas[indices] * (
        (has_enough_points & surrounded & (lateral_variances < MAX_CENTRELINE_SIGMA**2)) - MIN_INLIER_FRACTION
    )
    return bool(
        votes.sum() >= 0 and votes @ (graph.kinds[centreline.faces[indices]] != FaceKind.CYLINDER) >= 0
    )
