"""Merging of the regions into which exporters and intersecting features split one surface."""

import numpy as np

from partsight.geometry.arrays import Floats, Ints
from partsight.geometry.connected_components import label_connected_components
from partsight.geometry.fitting.kernels import AXIS, CYLINDER, KIND, ORIGIN, RADIUS
from partsight.geometry.mesh.face_adjacency import DihedralEdges, sum_by_label
from partsight.geometry.model import Model
from partsight.geometry.point_cloud.kd_tree import KdTree
from partsight.geometry.segmentation.kernels import filter_coincident_pairs
from partsight.geometry.segmentation.mesh_faces import SurfaceRegions

COAXIAL_DISTANCE_FRACTION = 0.01  # Of the radius; cylinders with closer axes are compared.


def merge_coincident_regions(
    model: Model, regions: SurfaceRegions, edges: DihedralEdges, tolerance: float
) -> SurfaceRegions:
    """Return `regions`, largest first, with adjacent or coaxial ones on the same surface merged."""
    surfaces, corners = regions.surfaces, np.require(model.corners, np.float64, ["C", "W"])
    triangles = np.argsort(regions.labels, kind="stable")
    starts = np.append(0, np.cumsum(np.bincount(regions.labels)))
    areas, concave = sum_by_label(regions.labels, model.areas), regions.find_concave_regions(model)
    borders = edges.compute_borders(regions.labels)
    adjacent_pairs = np.column_stack([borders.first, borders.second])
    pairs = np.concatenate([adjacent_pairs, _find_coaxial_pairs(surfaces, corners[triangles], starts)])
    pairs = np.where((areas[pairs[:, 0]] >= areas[pairs[:, 1]])[:, None], pairs, pairs[:, ::-1])
    is_coincident = concave[pairs[:, 0]] == concave[pairs[:, 1]]
    filter_coincident_pairs(
        surfaces, np.ascontiguousarray(pairs), corners, triangles, starts, tolerance, is_coincident
    )
    return regions.merge_groups(
        label_connected_components(len(surfaces), pairs[is_coincident, 0], pairs[is_coincident, 1]), areas
    )


def _find_coaxial_pairs(surfaces: Floats, corners: Floats, starts: Ints) -> Ints:
    """Return (k, 2) indices of coaxial cylinders with overlapping spans, such as a split clamp's halves.

    `corners` is sorted by region, and `starts` holds each region's first index.
    """
    cylinders = np.flatnonzero(surfaces[:, KIND] == CYLINDER)
    if len(cylinders) < 2:
        return np.zeros((0, 2), int)
    origins, axes, radii = (
        surfaces[cylinders, columns] for columns in (slice(ORIGIN, AXIS), slice(AXIS, RADIUS), RADIUS)
    )
    ends = np.empty((len(cylinders), 2, 3))
    for index, region in enumerate(cylinders):
        heights = (corners[starts[region] : starts[region + 1]] - origins[index]) @ axes[index]
        ends[index] = origins[index] + np.outer((heights.min(), heights.max()), axes[index])
    midpoints, half_lengths = ends.mean(axis=1), np.linalg.norm(ends[:, 1] - ends[:, 0], axis=1) / 2
    # An axis's closest point to a common centre, and its outer product, are independent of sign and origin.
    closest_points = midpoints - axes * np.vecdot(midpoints - midpoints.mean(axis=0), axes)[:, None]
    descriptors = np.column_stack(
        [closest_points, radii, (axes[:, :, None] * axes[:, None]).reshape(-1, 9) * radii[:, None]]
    )
    first, second = _find_close_rows(descriptors, COAXIAL_DISTANCE_FRACTION * np.abs(radii))
    distances = np.linalg.norm(midpoints[first] - midpoints[second], axis=1)
    is_overlapping = (first < second) & (distances < np.maximum(half_lengths[first], half_lengths[second]))
    return np.column_stack([cylinders[first[is_overlapping]], cylinders[second[is_overlapping]]])


def _find_close_rows(rows: Floats, max_distances: Floats) -> tuple[Ints, Ints]:
    """Return the pairs of (n, k) `rows` that are within the first row's entry of `max_distances`."""
    tree, exponents, blocks = KdTree(rows[:, :3]), np.frexp(max_distances)[1], []
    for exponent in np.unique(exponents).tolist():  # One large radius must not widen every search.
        indices = np.flatnonzero(exponents == exponent)
        owners, neighbours = tree.find_within(rows[indices, :3], 2.0**exponent)
        blocks.append([indices[owners], neighbours])
    first, second = np.hstack(blocks)
    is_close = np.linalg.norm(rows[first] - rows[second], axis=1) <= max_distances[first]
    return first[is_close], second[is_close]
