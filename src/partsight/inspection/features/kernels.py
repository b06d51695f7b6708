"""Kernels for the terms of a surface trend, and for the pairs and cells of two-point sizes."""

import math

import numpy as np

from partsight._jit import kernel
from partsight.geometry.arrays import Bools, Floats, Ints
from partsight.geometry.bvh.tree import to_int64


@kernel(fastmath=True, allocates=False)
def fill_products(factors: Floats, terms: Ints, products: Floats) -> None:
    """Fill each row of `products` with the product of the four rows of `factors` that `terms` lists."""
    for row in range(len(products)):
        first, second, third = factors[terms[row, 0]], factors[terms[row, 1]], factors[terms[row, 2]]
        fourth, product = factors[terms[row, 3]], products[row]
        for index in range(len(product)):
            product[index] = first[index] * second[index] * third[index] * fourth[index]


@kernel(fastmath=True, allocates=False)
def fill_harmonics(rows: Floats) -> None:
    """Replace x and y in the first two `rows` by their angle's cosine and sine; add its multiples below."""
    for index in range(rows.shape[1]):
        scale = 1 / max(math.sqrt(rows[0, index] ** 2 + rows[1, index] ** 2), 1e-12)
        rows[0, index], rows[1, index] = scale * rows[0, index], scale * rows[1, index]
    for row in range(2, len(rows), 2):
        for index in range(rows.shape[1]):
            cosine, sine = rows[row - 2, index], rows[row - 1, index]
            rows[row, index] = cosine * rows[0, index] - sine * rows[1, index]
            rows[row + 1, index] = sine * rows[0, index] + cosine * rows[1, index]


@kernel(inline=True, allocates=False)
def _get_cell(coordinate: float, cell_count: int) -> int:
    """Return the index of the cell at `coordinate`, which is in cells, clamped to the grid."""
    return int(min(max(coordinate, 0.0), cell_count - 1.0))


@kernel(allocates=False)
def fill_cells(locations: Floats, column_count: int, row_count: int, cells: Ints) -> None:
    """Fill `cells` with the row-major grid index of each of the (2, n) `locations`, which are in cells."""
    for index in range(len(cells)):
        row = _get_cell(locations[1, index], row_count)
        cells[index] = row * column_count + _get_cell(locations[0, index], column_count)


@kernel(fastmath=True, allocates=False)
def claim_nearest_targets(
    queries: Floats,
    targets: Floats,
    bounds: Ints,
    column_count: int,
    max_distance: float,
    squares: Floats,
    owners: Ints,
) -> None:
    """Set each target's entry of `owners` to the nearest of the queries whose nearest target it is.

    `queries` and `targets` are (2, n), in cells. The targets are sorted by cell, and `bounds` has each cell's
    start. `squares` holds each owner's squared distance, and starts at infinity.
    """
    row_count = (len(bounds) - 1) // column_count
    for query in range(queries.shape[1]):
        x, y = queries[0, query], queries[1, query]
        min_square, nearest, radius = max_distance * max_distance, -1, min(1.0, max_distance)
        while True:
            first, last = _get_cell(x - radius, column_count), _get_cell(x + radius, column_count)
            for row in range(_get_cell(y - radius, row_count), _get_cell(y + radius, row_count) + 1):
                start, end = bounds[row * column_count + first], bounds[row * column_count + last + 1]
                for target in range(np.uint64(start), np.uint64(end)):
                    square = (targets[0, target] - x) ** 2 + (targets[1, target] - y) ** 2
                    nearest = to_int64(target) if square < min_square else nearest
                    min_square = min(min_square, square)
            if min_square <= radius * radius or radius >= max_distance:
                break
            radius = min(3 * radius, max_distance)
        if nearest >= 0 and min_square < squares[nearest]:
            squares[nearest], owners[nearest] = min_square, query


@kernel(allocates=False)
def select_departing_cells(
    cells: Ints, values: Floats, low: float, high: float, margin: float, counts: Ints, is_selected: Bools
) -> None:
    """Select the `values` of each cell whose median may be outside `low` to `high`.

    The interval is widened by `margin` over the root of the cell's count. `cells` are below n, and
    `counts` is a zeroed (n, 2) buffer.
    """
    for cell in cells:
        counts[cell, 0] += 1
    for index in range(len(cells)):
        excess = max(values[index] - high, low - values[index], 0.0)
        counts[cells[index], 1] += excess * excess * counts[cells[index], 0] > margin * margin
    for index in range(len(cells)):
        is_selected[index] = 2 * counts[cells[index], 1] >= counts[cells[index], 0]
