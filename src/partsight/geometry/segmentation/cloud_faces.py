"""Segmentation of a point cloud into planes, cylinders, cones, spheres and tori."""

from dataclasses import dataclass

import numpy as np

from partsight.geometry.arrays import Bools, Floats, Ints, Points
from partsight.geometry.connected_components import label_connected_components
from partsight.geometry.fitting.least_squares import compute_distances_and_normals
from partsight.geometry.mesh.face_adjacency import group_indices_by_label
from partsight.geometry.model import Face, FaceKind
from partsight.geometry.point_cloud.sampling import build_kd_tree
from partsight.geometry.segmentation.cloud_region_growing import NeighbourGraph, grow_cloud_faces

NEIGHBOUR_COUNT = 12  # About two rings of points.
MIN_SAME_SIDE_COSINE = -0.6  # Neighbours below this are on opposite sides of a thin wall.
TOLERANCE_SIGMAS = 3.0  # Includes 99.7% of Gaussian noise.
MIN_NOISE_SPACINGS = 0.03  # Even a noiseless cloud was sampled from planar triangles.
MIN_COMPONENT_POINT_COUNT = 10  # The smallest planar face has as many.
# A larger angle between neighbouring normals is a sharp edge.
SMOOTH_COSINE = np.cos(np.radians(15))
# A face with a larger residual and no sharp edge is part of a free-form surface.
MAX_RESIDUAL_SIGMAS = 1.25
MIN_SHARP_BORDER_FRACTION = 0.3  # A face with less of its border sharp has no sharp edge.


@dataclass(frozen=True, slots=True, eq=False)
class CloudFaces:
    """The faces of a point cloud, and its points projected onto them."""

    faces: tuple[Face, ...]  # Largest first.
    face_of_point: Ints
    points: Points  # Projected onto their faces.
    normals: Points  # Of the faces, at `points`.
    areas: Floats  # The surface area per point.
    # (n, k) neighbours on the same side of the material, padded with the point's own index.
    neighbours: Ints
    noise_mm: float


def segment_cloud_faces(points: Points, normals: Points) -> CloudFaces:
    """Segment (n, 3) evenly spaced `points`, with approximate outward `normals`, into faces."""
    points, normals = (np.require(values, np.float64, ["C", "W"]) for values in (points, normals))
    neighbours, areas = _compute_neighbours_and_areas(points, normals)
    noise_mm = max(
        _estimate_chord_noise(points, normals, neighbours),
        MIN_NOISE_SPACINGS * float(np.sqrt(np.median(areas))),
    )
    graph = NeighbourGraph(points, normals, neighbours, TOLERANCE_SIGMAS * noise_mm)
    faces, labels = grow_cloud_faces(graph)
    labels = _absorb_small_components(graph, labels)
    distances, surface_normals = np.zeros(len(points)), normals.copy()
    for face_index, face in enumerate(faces):
        members = np.flatnonzero(labels == face_index)
        distances[members], surface_normals[members] = compute_distances_and_normals(face, points[members])
    labels[_find_approximate_faces(labels, distances, surface_normals, neighbours, noise_mm)[labels]] = -1
    distances[labels < 0], surface_normals[labels < 0] = 0.0, normals[labels < 0]
    sorted_faces, labels = _add_freeform_faces(graph, faces, labels)
    # Obliquely scanned faces have sparser points; the median ignores those at the border.
    areas = np.array(
        [np.median(areas[members]) for members in group_indices_by_label(labels, len(sorted_faces))]
    )[labels]
    return CloudFaces(
        sorted_faces,
        labels,
        points - distances[:, None] * surface_normals,
        surface_normals,
        areas,
        neighbours,
        noise_mm,
    )


def _compute_neighbours_and_areas(points: Points, normals: Points) -> tuple[Ints, Floats]:
    """Return each point's (n, k) neighbour indices on the same side of a wall, and its surface area."""
    count = min(NEIGHBOUR_COUNT, len(points))
    distances, neighbours = build_kd_tree(points).query(points, list(range(1, count + 1)))
    same_side = np.einsum("nkc,nc->nk", normals[neighbours], normals) > MIN_SAME_SIDE_COSINE
    areas = np.pi * distances[:, -1] ** 2 / np.maximum(same_side.sum(axis=1), 1) + np.finfo(np.float32).tiny
    return np.where(same_side, neighbours, np.arange(len(points))[:, None]), areas


def _estimate_chord_noise(points: Points, normals: Points, neighbours: Ints) -> float:
    """Estimate the noise sigma: on a circular arc, a chord is normal to the sum of its end normals."""
    others = neighbours[:, min(3, neighbours.shape[1] - 1)]
    heights = np.abs(np.vecdot(points[others] - points, normals[others] + normals)) / 2
    # The median absolute difference of two errors is about one sigma.
    return float(np.median(heights))


def _absorb_small_components(graph: NeighbourGraph, labels: Ints) -> Ints:
    """Return `labels` with each point of a small unassigned component given its best neighbour's label."""
    component_labels = _label_unassigned_components(graph, labels)
    labels, small_indices = (
        labels.copy(),
        np.flatnonzero(
            (labels < 0) & (np.bincount(component_labels)[component_labels] < MIN_COMPONENT_POINT_COUNT)
        ),
    )
    adjacent = graph.neighbours[small_indices]
    heights = np.abs(
        np.vecdot(graph.points[adjacent] - graph.points[small_indices, None], graph.normals[adjacent])
    )
    best = np.where(labels[adjacent] < 0, np.inf, heights).argmin(axis=1)
    labels[small_indices] = labels[adjacent[np.arange(len(small_indices)), best]]
    return labels


def _label_unassigned_components(graph: NeighbourGraph, labels: Ints) -> Ints:
    """Return connected-component labels for the points with negative `labels`."""
    point_indices, neighbour_columns = np.nonzero((labels[graph.neighbours] < 0) & (labels[:, None] < 0))
    return label_connected_components(
        len(labels), point_indices, graph.neighbours[point_indices, neighbour_columns]
    )


def _find_approximate_faces(
    labels: Ints, distances: Floats, normals: Points, neighbours: Ints, noise_mm: float
) -> Bools:
    """Return a mask of the faces with large residuals and smooth borders, plus an entry for label -1."""
    count = labels.max() + 2
    face_indices = labels % count
    point_indices, neighbour_columns = np.nonzero(labels[neighbours] != labels[:, None])
    is_sharp = (
        np.vecdot(normals[point_indices], normals[neighbours[point_indices, neighbour_columns]])
        < SMOOTH_COSINE
    )
    is_smooth = np.bincount(face_indices[point_indices], is_sharp - MIN_SHARP_BORDER_FRACTION, count) < 0
    return np.asarray(
        is_smooth
        & (np.bincount(face_indices, distances**2 - (MAX_RESIDUAL_SIGMAS * noise_mm) ** 2, count) > 0)
    )


def _add_freeform_faces(
    graph: NeighbourGraph, faces: list[Face], labels: Ints
) -> tuple[tuple[Face, ...], Ints]:
    """Add a free-form face for each unassigned component; return the faces by size, and new labels."""
    component_labels = _label_unassigned_components(graph, labels)
    used, first_indices, labels, counts = np.unique(
        np.where(labels < 0, len(faces) + component_labels, labels),
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
    order = np.argsort(-counts, kind="stable")
    sorted_faces = tuple(
        faces[face]
        if face < len(faces)
        else Face(FaceKind.FREE_FORM, graph.points[first], graph.normals[first])
        for face, first in zip(used[order], first_indices[order], strict=True)
    )
    return sorted_faces, np.argsort(order)[labels]
