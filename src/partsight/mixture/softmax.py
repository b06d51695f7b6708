"""Conversion of log joint probabilities to responsibilities, in the layout of `packed_matmul`."""

import math

import numpy as np

from partsight._jit import kernel
from partsight.mixture.packed_matmul import Float64Array
from partsight.mixture.simd_vector import (
    LANE_COUNT,
    add_vectors,
    broadcast_scalar,
    get_lane,
    load_vector,
    multiply_vectors,
    select_maxima,
    store_vector,
)

MIN_LOG_RATIO = -40.0  # Below double precision, relative to the best component.
# exp(x) is a Taylor series at x / 128, squared seven times. Its relative error is under 1e-13 from -10, and
# 2e-8 at `MIN_LOG_RATIO`.
_SQUARING_COUNT = 7
_FLOOR_FACTOR = 1.001  # Above that error, so that floored scores become exactly 0.
_TAYLOR_COEFFICIENTS = tuple(1 / math.factorial(degree) for degree in range(8, -1, -1))


def normalise_scores(
    scores: Float64Array, weights: Float64Array, component_totals: Float64Array, min_log_ratio: float
) -> float:
    """Convert grouped log `scores` in place to responsibilities times the (samples,) `weights`.

    Add them to the (groups, LANE_COUNT) `component_totals`, and return the weighted log-likelihood. A score
    that is `min_log_ratio` or less relative to the sample's best gives 0.
    """
    maxima, totals = np.empty((2, scores.shape[1]))
    _subtract_maxima(scores, maxima, min_log_ratio)
    _exponentiate_scores(scores.reshape(-1), _FLOOR_FACTOR * math.exp(min_log_ratio))
    _scale_to_weights(scores, weights, totals, component_totals)
    return float(np.sum((maxima + np.log(totals)) * weights))


@kernel(allocates=False)
def _subtract_maxima(scores: Float64Array, maxima: Float64Array, min_log_ratio: float) -> None:
    """Write each sample's largest score to `maxima` and subtract it, flooring at `min_log_ratio`."""
    group_count, row_count, _ = scores.shape
    floor = broadcast_scalar(min_log_ratio)
    for row in range(row_count):
        lane_maxima = load_vector(scores, row)
        for group in range(1, group_count):
            lane_maxima = select_maxima(lane_maxima, load_vector(scores, group * row_count + row))
        maximum = get_lane(lane_maxima, 0)
        for lane in range(1, LANE_COUNT):
            maximum = max(maximum, get_lane(lane_maxima, lane))
        maxima[row], offset = maximum, broadcast_scalar(-maximum)
        for index in range(row, row + group_count * row_count, row_count):
            store_vector(scores, index, select_maxima(add_vectors(load_vector(scores, index), offset), floor))


@kernel(fastmath=True, allocates=False)
def _exponentiate_scores(scores: Float64Array, min_ratio: float) -> None:
    """Exponentiate the floored `scores` in place. `numpy.exp` of doubles is only vectorised with AVX-512."""
    for index in range(scores.size):
        argument, ratio = scores[index] / (1 << _SQUARING_COUNT), 0.0
        for coefficient in _TAYLOR_COEFFICIENTS:
            ratio = ratio * argument + coefficient
        for _ in range(_SQUARING_COUNT):
            ratio *= ratio
        scores[index] = ratio if ratio > min_ratio else 0.0


@kernel(allocates=False)
def _scale_to_weights(
    scores: Float64Array, weights: Float64Array, totals: Float64Array, component_totals: Float64Array
) -> None:
    """Write each sample's sum to `totals`, scale `scores` to its weight, and add to `component_totals`."""
    group_count, row_count, _ = scores.shape
    for row in range(row_count):
        lane_totals = load_vector(scores, row)
        for group in range(1, group_count):
            lane_totals = add_vectors(lane_totals, load_vector(scores, group * row_count + row))
        total = 0.0
        for lane in range(LANE_COUNT):
            total += get_lane(lane_totals, lane)
        totals[row], scale = total, broadcast_scalar(weights[row] / total)
        for group in range(group_count):
            scaled = multiply_vectors(load_vector(scores, group * row_count + row), scale)
            store_vector(scores, group * row_count + row, scaled)
            store_vector(component_totals, group, add_vectors(load_vector(component_totals, group), scaled))
