"""Compiled loops of the posterior memory over index rows and parts."""

import numpy as np
from numpy.typing import NDArray

from partsight._jit import kernel

Float32Array = NDArray[np.float32]
Float64Array = NDArray[np.float64]
PartIndices = NDArray[np.int32]
RowRanges = NDArray[np.int64]  # (n, 2): start and stop row.
SizeWindow = tuple[np.float32, np.float32, np.float32]  # Centre, inverse radius and peak value.

SIZE_OUTLIER_PROBABILITY = 0.03  # That all measurements are wrong: an occluded face, two merged geons.
SIDE_OUTLIER_PROBABILITY = 0.1  # That the length or the thickness alone is wrong.
SIZE_CUTOFF_SIGMAS = 4.0  # The normal density is below 0.04% of its peak beyond it.
# Likelihood ratios of an observed connection count. Occlusion hides neighbours but seldom adds one.
EQUAL_COUNT_RATIO, LOWER_COUNT_RATIO, HIGHER_COUNT_RATIO = 2.5, 0.6, 0.2
MIN_WEIGHT = 1e-250  # Avoids slow subnormal arithmetic for improbable parts.
_BLOCK_ROWS = 1024  # A block's ratios stay in the L1 cache.


@kernel
def accumulate_counts(
    parts: PartIndices,
    counts: Float32Array,
    row_ranges: RowRanges,
    probabilities: Float64Array,
    max_count: float,
    totals: Float32Array,
) -> None:
    """Add to `totals[part]` each row's count, capped at `max_count`, times its range's probability."""
    limit = np.float32(max_count)
    for range_index in range(len(row_ranges)):
        probability = np.float32(probabilities[range_index])
        for row in range(np.uint64(row_ranges[range_index, 0]), np.uint64(row_ranges[range_index, 1])):
            totals[np.uint32(parts[row])] += probability * min(counts[0, row], limit)


@kernel(inline=True, fastmath=True)
def _compute_size_ratio(window: SizeWindow, log_size: np.float32, outlier_probability: float) -> np.float32:
    """Return the likelihood ratio of `log_size` under `window`, or 1 if either size is NaN.

    The window is (1 - offset²)⁸, an approximation of the normal density with compact support.
    """
    centre, scale, peak = window
    one, offset = np.float32(1), (log_size - centre) * scale
    height = max(one - offset * offset, np.float32(0))
    for _ in range(3):
        height *= height
    return (
        np.float32(outlier_probability) + np.float32(1 - outlier_probability) * peak * height
        if offset == offset
        else one
    )


@kernel(inline=True, fastmath=True)
def _compute_count_ratio(excess: np.float32) -> np.float32:
    """Return the likelihood ratio for `excess`, the observed minus the stored connection count; 1 for NaN."""
    ratio = np.float32(EQUAL_COUNT_RATIO) if excess == 0 else np.float32(1)
    ratio = np.float32(LOWER_COUNT_RATIO) if excess < 0 else ratio
    return np.float32(HIGHER_COUNT_RATIO) if excess > 0 else ratio


@kernel(inline=True)
def _make_size_window(centre: float, precision: float, peak: float) -> SizeWindow:
    """Return the single-precision window at the log size `centre`; `precision` is 1 / sigma."""
    return np.float32(centre), np.float32(precision / SIZE_CUTOFF_SIGMAS), np.float32(peak)


@kernel(fastmath=True)
def accumulate_matches(
    parts: PartIndices,
    measurements: Float32Array,
    row_ranges: RowRanges,
    probabilities: Float64Array,
    observed: Float64Array,
    precisions: Float64Array,
    peaks: Float64Array,
    totals: Float32Array,
) -> None:
    """Add to `totals[part]` each row's likelihood ratio for `observed`, times its range's probability.

    `measurements` is (5, rows): log length, log width, log thickness, connection count and multiplicity.
    `observed` holds the first four; `precisions` and `peaks` define the three size windows.
    """
    length = _make_size_window(observed[0], precisions[0], peaks[0])
    width = _make_size_window(observed[1], precisions[1], peaks[1])
    thickness, connections = _make_size_window(observed[2], precisions[2], peaks[2]), np.float32(observed[3])
    ratios = np.empty(_BLOCK_ROWS, np.float32)
    for range_index in range(len(row_ranges)):
        probability = np.float32(probabilities[range_index])
        for block_start in range(row_ranges[range_index, 0], row_ranges[range_index, 1], _BLOCK_ROWS):
            # The first loop is vectorised only if the scatter is in a separate loop.
            count = np.uint64(min(_BLOCK_ROWS, row_ranges[range_index, 1] - block_start))
            for index in range(count):
                row = np.uint64(block_start) + index
                ratios[index] = (
                    _compute_size_ratio(length, measurements[0, row], SIDE_OUTLIER_PROBABILITY)
                    * _compute_size_ratio(width, measurements[1, row], 0.0)
                    * _compute_size_ratio(thickness, measurements[2, row], SIDE_OUTLIER_PROBABILITY)
                    * _compute_count_ratio(connections - measurements[3, row])
                    * measurements[4, row]
                )
            for index in range(count):
                totals[np.uint32(parts[np.uint64(block_start) + index])] += probability * ratios[index]


@kernel(fastmath=True)
def update_weights(
    weights: Float64Array,
    similar_counts: Float32Array,
    consumed_counts: Float32Array,
    matched_counts: Float32Array,
    outlier_probability: float,
    part_totals: Float32Array,
    observed_count: float,
    clutter: float,
    scale: float,
) -> float:
    """Multiply `weights` in place by `scale` and each part's likelihood of one observation; return their sum.

    Arrays are (parts,). A part has `part_totals` items, of which `observed_count` are already explained.
    `similar_counts` of them can produce the observation, `consumed_counts` of those are already explained,
    and `matched_counts` is `similar_counts` weighted by the measurements.
    """
    total = 0.0
    for part in range(len(weights)):
        clutter_count = clutter * max(part_totals[part], 1.0)
        remaining = max(similar_counts[part] - consumed_counts[part], 0.0) + clutter_count
        matching = (
            (1 - outlier_probability) * matched_counts[part]
            + outlier_probability * similar_counts[part]
            + clutter_count
        )
        likelihood = (
            remaining
            * matching
            / ((similar_counts[part] + clutter_count) * max(part_totals[part] - observed_count, 1.0))
        )
        weights[part] = max(weights[part] * likelihood * scale, MIN_WEIGHT)
        total += weights[part]
    return total
