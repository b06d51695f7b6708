"""Bounding volume hierarchy (BVH) over triangles, each stored in its own 2D frame."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from partsight._jit import kernel
from partsight.geometry.arrays import Floats, Ints
from partsight.geometry.fitting.kernels import Vector, cross, dot

LEAF_SIZE = 3  # Balances box tests against triangle tests.
MAX_DEPTH = 60  # Deeper nodes stay leaves, so that the traversal stack has a known size.
BIN_COUNT = 12  # Candidate planes tried for each split.
SLIVER_SINE = 1e-12  # Corners in line to this angle give no usable normal.

# Columns of a frame. Corner A is its origin, B lies on its first axis and C on the positive side of that.
ORIGIN, ALONG, ACROSS, NORMAL = 0, 3, 6, 9
B_ALONG, C_ALONG, C_ACROSS = 12, 13, 14

# Links are 32-bit; passed on as they are, they would have every callee compiled a second time.
to_int64: Callable[[Any], Any] = np.int64


class TriangleBvh(NamedTuple):
    """A bounding volume hierarchy in flat arrays."""

    boxes: Floats  # (nodes, 6) lowest and highest corner. Children follow their parent.
    links: Ints  # (nodes, 2) a leaf's first frame and count; else the first of two adjacent children, and 0.
    frames: Floats  # (m, 15) in the leaves' order
    triangle_of_frame: Ints


def build_bvh(corners: Floats) -> TriangleBvh:
    """Build the BVH of (m, 3, 3) triangle `corners` with the binned surface area heuristic."""
    first, second, third = corners.transpose(1, 0, 2)
    lowest, highest = (reduction(reduction(first, second), third) for reduction in (np.minimum, np.maximum))
    order = np.arange(len(corners), dtype=np.int32)
    boxes = np.empty((2 * len(corners), 6))
    links = np.empty((2 * len(corners), 2), np.int32)
    depths = np.zeros(len(links), np.int32)
    count = _split_nodes(
        np.hstack([lowest, highest]), order, boxes, links, depths, np.empty((BIN_COUNT + 1, 8))
    )
    frames = np.empty((len(corners), C_ACROSS + 1))
    _fill_triangle_frames(np.require(corners, np.float64, ["C", "W"]), order, frames)
    return TriangleBvh(boxes[:count], links[:count], frames, order)


@kernel(inline=True)
def _normalise(vector: Vector) -> Vector:
    """Return `vector` scaled to unit length."""
    length = math.sqrt(dot(vector, vector))
    return vector[0] / length, vector[1] / length, vector[2] / length


@kernel(allocates=False)
def _fill_triangle_frames(corners: Floats, order: Ints, frames: Floats) -> None:
    """Fill the (m, 15) `frames` with the origin, axes and 2D vertices of the triangles `corners[order]`."""
    for row in range(len(order)):
        a, b, c = corners[order[row], 0], corners[order[row], 1], corners[order[row], 2]
        to_b, to_c = (b[0] - a[0], b[1] - a[1], b[2] - a[2]), (c[0] - a[0], c[1] - a[1], c[2] - a[2])
        along = _normalise(to_b if dot(to_b, to_b) else to_c if dot(to_c, to_c) else (1.0, 0.0, 0.0))
        normal = cross(along, to_c)
        is_collinear = dot(normal, normal) <= SLIVER_SINE**2 * dot(to_c, to_c)
        if is_collinear:
            normal = (1.0, 0.0, 0.0) if abs(along[0]) < abs(along[1]) else (0.0, 1.0, 0.0)
        across = _normalise(cross(normal, along))
        normal = cross(along, across)
        for axis in range(3):
            frames[row, ORIGIN + axis], frames[row, ALONG + axis] = a[axis], along[axis]
            frames[row, ACROSS + axis], frames[row, NORMAL + axis] = across[axis], normal[axis]
        frames[row, B_ALONG], frames[row, C_ALONG] = dot(to_b, along), dot(to_c, along)
        frames[row, C_ACROSS] = 0.0 if is_collinear else dot(to_c, across)


@kernel(inline=True)
def _reset_box(boxes: Floats, row: int) -> None:
    """Set box `row` to the empty box."""
    for axis in range(3):
        boxes[row, axis], boxes[row, axis + 3] = np.inf, -np.inf


@kernel(inline=True)
def _expand_box(boxes: Floats, row: int, others: Floats, other: int) -> None:
    """Expand box `row` to contain `others[other]`."""
    for axis in range(3):
        boxes[row, axis] = min(boxes[row, axis], others[other, axis])
        boxes[row, axis + 3] = max(boxes[row, axis + 3], others[other, axis + 3])


@kernel(inline=True)
def _compute_half_area(boxes: Floats, row: int) -> float:
    """Return half the surface area of box `row`."""
    width, depth = boxes[row, 3] - boxes[row, 0], boxes[row, 4] - boxes[row, 1]
    return float(width * depth + (boxes[row, 5] - boxes[row, 2]) * (width + depth))


@kernel
def _find_best_split(bounds: Floats, start: int, end: int, axis: int, bins: Floats) -> tuple[float, float]:
    """Return the surface area cost and the doubled coordinate of the best split along `axis`."""
    count_column, cost_column, accumulator_row = (
        6,
        7,
        BIN_COUNT,
    )  # Two more columns, and a spare row, of `bins`.
    low, high = np.inf, -np.inf
    for row in range(start, end):
        centre = bounds[row, axis] + bounds[row, axis + 3]
        low, high = min(low, centre), max(high, centre)
    best_cost, best_plane, step = np.inf, low, (high - low) / BIN_COUNT
    if low + step <= low:
        return best_cost, best_plane
    for bin_index in range(BIN_COUNT + 1):
        _reset_box(bins, bin_index)
        bins[bin_index, count_column] = 0
    for row in range(start, end):
        bin_index = min(BIN_COUNT - 1, int((bounds[row, axis] + bounds[row, axis + 3] - low) / step))
        _expand_box(bins, bin_index, bounds, row)
        bins[bin_index, count_column] += 1
    below = above = 0.0
    for bin_index in range(BIN_COUNT - 1):
        _expand_box(bins, accumulator_row, bins, bin_index)
        below += bins[bin_index, count_column]
        bins[bin_index + 1, cost_column] = below * _compute_half_area(bins, accumulator_row)
    _reset_box(bins, accumulator_row)
    for bin_index in range(BIN_COUNT - 1, 0, -1):
        _expand_box(bins, accumulator_row, bins, bin_index)
        above += bins[bin_index, count_column]
        cost = bins[bin_index, cost_column] + above * _compute_half_area(bins, accumulator_row)
        if cost < best_cost:
            best_cost, best_plane = cost, low + bin_index * step
    return best_cost, best_plane


@kernel
def _partition_triangles(bounds: Floats, order: Ints, start: int, end: int, bins: Floats) -> int:
    """Partition rows `start` to `end` about the best split and return the second half's first index."""
    best_cost, best_plane, best_axis = np.inf, -np.inf, 0
    for axis in range(3):
        cost, plane = _find_best_split(bounds, start, end, axis, bins)
        if cost < best_cost:
            best_cost, best_plane, best_axis = cost, plane, axis
    middle = start
    for row in range(start, end):
        if bounds[row, best_axis] + bounds[row, best_axis + 3] < best_plane:
            order[row], order[middle] = order[middle], order[row]
            for column in range(6):
                bounds[row, column], bounds[middle, column] = bounds[middle, column], bounds[row, column]
            middle += 1
    return middle if start < middle < end else (start + end) // 2


@kernel
def _split_nodes(bounds: Floats, order: Ints, boxes: Floats, links: Ints, depths: Ints, bins: Floats) -> int:
    """Fill `boxes` and `links` breadth first, permute `order` to leaf order, and return the node count."""
    links[0, 0], links[0, 1] = 0, len(order)
    node, count = 0, 1
    while node < count:
        start = to_int64(links[node, 0])
        end = start + links[node, 1]
        _reset_box(boxes, node)
        for row in range(start, end):
            _expand_box(boxes, node, bounds, row)
        if end - start > LEAF_SIZE and depths[node] < MAX_DEPTH:
            middle = _partition_triangles(bounds, order, start, end, bins)
            links[node, 0], links[node, 1] = count, 0
            links[count, 0], links[count, 1] = start, middle - start
            links[count + 1, 0], links[count + 1, 1] = middle, end - middle
            depths[count] = depths[count + 1] = depths[node] + 1
            count += 2
        node += 1
    return count
