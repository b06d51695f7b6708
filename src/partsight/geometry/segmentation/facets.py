"""Facets: the connected coplanar regions of a mesh, independent of their triangulation."""

import math
from typing import NamedTuple

import numpy as np

from partsight._jit import kernel
from partsight.geometry.arrays import Bools, Floats, Ints, Points
from partsight.geometry.fitting.kernels import add_scaled, dot, get_row_vector, normalise_vector
from partsight.geometry.mesh.face_adjacency import (
    aggregate_borders,
    find_shared_edges,
    sum_by_label,
    sum_rows_by_label,
)
from partsight.geometry.model import Model

# A ten-sided prism approximates a cylinder; an octagon is intentional.
MAX_SMOOTH_DIHEDRAL_ANGLE = math.radians(38)
MAX_COPLANAR_ANGLE = math.radians(0.2)  # Below the angular step of the finest exported cylinders.
ROUNDING_FRACTION = 0.25  # Of the tolerance: the rounding error of a thin triangle's vertex.


class Facets(NamedTuple):
    """Planar regions, with their vertices and smoothly adjacent facets in compressed sparse row form."""

    areas: Floats
    centres: Points
    normals: Points
    vertices: Points
    corner_starts: Ints
    corners: Ints
    # Mesh booleans leave vertices inside a facet, off the true surface, but not on a smooth edge.
    is_on_smooth_edge: Bools
    neighbour_starts: Ints
    neighbours: Ints
    shared_edge_lengths: Floats


def find_facets(model: Model, tolerance: float) -> tuple[Facets, Ints]:
    """Return the facets of `model`, planar within `tolerance` mm, and each triangle's facet index."""
    edges = find_shared_edges(model.triangles)
    corners = model.corners
    starts, order = _build_csr_index(np.concatenate([edges.first, edges.second]), len(corners))
    neighbours = np.concatenate([edges.second, edges.first])[order]
    labels = np.full(len(corners), -1)
    by_area = np.argsort(-model.areas, kind="stable")
    facet_count = _label_coplanar_triangles(
        corners, model.normals, model.areas, by_area, starts, neighbours, tolerance, labels
    )

    weights = model.areas[:, None] + np.finfo(float).tiny
    areas = sum_by_label(labels, weights[:, 0])
    centres = (
        sum_rows_by_label(labels, weights * (corners[:, 0] + corners[:, 1] + corners[:, 2]), facet_count) / 3
    )
    normals = sum_rows_by_label(labels, weights * model.normals, facet_count)
    normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), np.finfo(float).tiny)

    first_facets, second_facets = labels[edges.first], labels[edges.second]
    is_smooth = (first_facets != second_facets) & (
        np.vecdot(normals[first_facets], normals[second_facets]) > math.cos(MAX_SMOOTH_DIHEDRAL_ANGLE)
    )
    first_facets, second_facets, start, end = (
        first_facets[is_smooth],
        second_facets[is_smooth],
        edges.start[is_smooth],
        edges.end[is_smooth],
    )
    lengths = np.linalg.norm(model.vertices[end] - model.vertices[start], axis=1)
    smooth_edge_keys = np.concatenate(
        [side << 32 | vertex for side in (first_facets, second_facets) for vertex in (start, end)]
    )
    facets = Facets(
        areas,
        centres / areas[:, None],
        normals,
        np.require(model.vertices, np.float64, ["C", "W"]),
        *_build_corner_lists(
            np.ravel(labels[:, None] << 32 | model.triangles), smooth_edge_keys, facet_count
        ),
        *_build_neighbour_lists(first_facets, second_facets, lengths, facet_count),
    )
    return facets, labels


def _build_csr_index(row_indices: Ints, row_count: int) -> tuple[Ints, Ints]:
    """Return the CSR row starts of items with `row_indices`, and the permutation that sorts the items."""
    return np.append(0, np.cumsum(np.bincount(row_indices, minlength=row_count))), np.argsort(
        row_indices, kind="stable"
    )


def _build_corner_lists(keys: Ints, smooth_edge_keys: Ints, facet_count: int) -> tuple[Ints, Ints, Bools]:
    """Return CSR starts, vertex indices and smooth-edge flags from `facet << 32 | vertex` keys."""
    # The flag is the lowest bit, so a vertex's flagged entry sorts last.
    flagged_keys = np.sort(np.concatenate([keys << 1, smooth_edge_keys << 1 | 1]))
    flagged_keys = flagged_keys[np.append(np.diff(flagged_keys >> 1) != 0, True)]
    return (
        np.searchsorted(flagged_keys >> 33, np.arange(facet_count + 1)),
        flagged_keys >> 1 & 0xFFFFFFFF,
        flagged_keys & 1 == 1,
    )


def _build_neighbour_lists(
    first_facets: Ints, second_facets: Ints, lengths: Floats, facet_count: int
) -> tuple[Ints, Ints, Floats]:
    """Return the CSR starts, neighbour indices and shared edge lengths of the facet adjacency graph."""
    borders = aggregate_borders(first_facets, second_facets, lengths, np.zeros(len(first_facets)))
    starts, order = _build_csr_index(np.concatenate([borders.first, borders.second]), facet_count)
    return (
        starts,
        np.concatenate([borders.second, borders.first])[order],
        np.tile(borders.length_mm, 2)[order],
    )


@kernel
def _label_coplanar_triangles(
    corners: Floats,
    normals: Points,
    areas: Floats,
    seeds: Ints,
    starts: Ints,
    neighbours: Ints,
    tolerance: float,
    labels: Ints,
) -> int:
    """Fill `labels` (initially -1) by breadth-first search from `seeds`, and return the facet count.

    Each triangle is tested against the area-weighted plane of the facet so far.
    """
    queue, facet_count = np.empty(len(seeds), np.int64), 0
    for seed in seeds:
        if labels[seed] >= 0:
            continue
        labels[seed], queue[0], head, tail = facet_count, seed, 0, 1
        anchor, area_vector = get_row_vector(corners[seed], 0), (0.0, 0.0, 0.0)
        while head < tail:
            triangle = queue[head]
            head += 1
            area_vector = add_scaled(area_vector, areas[triangle], get_row_vector(normals, triangle))
            normal = normalise_vector(area_vector)
            for entry in range(starts[triangle], starts[triangle + 1]):
                neighbour = neighbours[entry]
                if labels[neighbour] >= 0:
                    continue
                max_height = max_squared_length = 0.0
                for corner in range(3):
                    point = get_row_vector(corners[neighbour], corner)
                    edge_vector = add_scaled(point, -1.0, get_row_vector(corners[neighbour], corner - 1))
                    max_height = max(max_height, abs(dot(add_scaled(point, -1.0, anchor), normal)))
                    max_squared_length = max(max_squared_length, dot(edge_vector, edge_vector))
                normal_difference = add_scaled(get_row_vector(normals, neighbour), -1.0, normal)
                angle_margin = (
                    ROUNDING_FRACTION * tolerance * math.sqrt(max_squared_length) / (2 * areas[neighbour])
                )
                if (
                    max_height <= tolerance
                    and not math.sqrt(dot(normal_difference, normal_difference))
                    > MAX_COPLANAR_ANGLE + angle_margin
                ):
                    labels[neighbour], queue[tail] = facet_count, neighbour
                    tail += 1
        facet_count += 1
    return facet_count
