"""Kernels for medians and for linear least squares with outlier rejection.

An inspection makes thousands of such small fits, in which NumPy's call overhead would dominate.
"""

import math

import numpy as np

from partsight._jit import kernel
from partsight.geometry.arrays import Bools, Floats
from partsight.geometry.bvh.tree import to_int64
from partsight.geometry.point_cloud.support_plane import MAD_TO_SIGMA

TRIM_SIGMAS = 4.0  # Trims under one Gaussian residual in 10,000.
MAX_SIGMA_POINT_COUNT = 20_000  # Estimates a robust sigma to 1%.
MIN_PIVOT_FRACTION = 1e-15  # Of its diagonal entry: a smaller pivot is rounding error.


@kernel(allocates=False)
def _partition_values(values: Floats, start: int, end: int, pivot: float) -> int:
    """Move the `values` below `pivot` to `start`, without branching; return where the rest begin."""
    middle = np.uint64(start)
    for index in range(np.uint64(start), np.uint64(end)):
        value = values[index]
        values[index], values[middle] = values[middle], value
        middle += np.uint64(value < pivot)
    return to_int64(middle)  # type: ignore[no-any-return]


@kernel(allocates=False)
def select_median(values: Floats, count: int) -> float:
    """Return the median of the first `count` `values` by quickselect, which reorders them."""
    start, end, rank = to_int64(0), count, count // 2
    while end - start > 1:
        # A position that follows no pattern in the data keeps sorted and periodic input linear.
        pivot = values[start + (40_503 * end + 7 * start) % 65_521 * (end - start) // 65_521]
        middle = _partition_values(values, start, end, pivot)
        if middle == start:
            middle = _partition_values(values, start, end, np.nextafter(pivot, np.inf))
            if rank < middle or middle == start:  # The latter only if `pivot` is not finite.
                break
        start, end = (start, middle) if rank < middle else (middle, end)
    if count % 2:
        return float(values[rank])
    lower = values[0]
    for index in range(rank):
        lower = max(lower, values[index])
    return float((lower + values[rank]) / 2)


@kernel(allocates=False)
def update_inliers(residuals: Floats, noise: float, scratch: Floats, is_inlier: Bools) -> int:
    """Set `is_inlier` within `TRIM_SIGMAS` times `noise` or the robust sigma; return the count of changes."""
    stride = 1 + len(residuals) // MAX_SIGMA_POINT_COUNT
    count = (len(residuals) + stride - 1) // stride
    for index in range(count):
        scratch[index] = abs(residuals[index * stride])
    limit, change_count = TRIM_SIGMAS * max(MAD_TO_SIGMA * select_median(scratch, count), noise), 0
    for index in range(len(residuals)):
        is_within_limit = abs(residuals[index]) <= limit
        change_count += is_within_limit != is_inlier[index]
        is_inlier[index] = is_within_limit
    return change_count


@kernel(fastmath=True, allocates=False)
def solve_masked_least_squares(
    design: Floats,
    values: Floats,
    prior: Floats,
    coefficients: Floats,
    residuals: Floats,
    mask: Bools,
    whitening: Floats,
    projections: Floats,
) -> None:
    """Fit the (k, n) `design` to the `values` in `mask`, and fill the other fields of a `LinearFit`.

    `whitening` is the inverse of the information matrix's Cholesky factor.
    """
    size, count = design.shape
    for row in range(size):
        total = 0.0
        for index in range(count):
            residuals[index] = design[row, index] * mask[index]
            total += residuals[index] * values[index]
        for column in range(size):
            product = 0.0
            for index in range(count if column <= row else 0):
                product += residuals[index] * design[column, index]
            whitening[row, column] = product
        # The row of the information matrix becomes that of the Cholesky factor, and then of its inverse.
        pivot = diagonal = whitening[row, row]
        for column in range(row - 1, -1, -1):
            product = 0.0
            for inner in range(column + 1):
                product += whitening[column, inner] * whitening[row, inner]
            whitening[row, column], pivot = product, pivot - product * product
        whitening[row, row] = 1 / math.sqrt(max(pivot, MIN_PIVOT_FRACTION * diagonal) + prior[row])
        for column in range(row):
            product = 0.0
            for inner in range(column, row):
                product += whitening[row, inner] * whitening[inner, column]
            whitening[row, column] = -product * whitening[row, row]
        coefficients[row], projections[row] = total, 0.0  # The right-hand side, until the last loop.
        for column in range(row + 1):
            projections[row] += whitening[row, column] * coefficients[column]
    for index in range(count):
        residuals[index] = values[index]
    for column in range(size):
        product = 0.0
        for row in range(column, size):
            product += whitening[row, column] * projections[row]
        coefficients[column] = product
        for index in range(count):
            residuals[index] -= product * design[column, index]
