"""Soft decisions from sampled grey levels: about +1 for foreground, -1 for background and 0 if uncertain."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from partsight._jit import kernel
from partsight.marks.array_types import Float32Array
from partsight.marks.demodulation.sampling import CELL_SIDE
from partsight.marks.demodulation.smoothing import build_gaussian_taps

# In modules: narrow enough to follow a shadow's edge, wide enough to include both levels.
THRESHOLD_SIGMA = 2.2
# Floor on local contrast, relative to the symbol's, so noise is not amplified.
MIN_LOCAL_CONTRAST_FRACTION = 0.25
GLOBAL_LEVEL_WEIGHT = 1e-3  # In transitions: the mean threshold applies only where there are none nearby.
# In random data a uniform square of these sides has probability 1 / 30,000 and 1 / 250 per position. The
# smaller one reaches the ragged edge of wear, but in a larger symbol than this it erases too much by chance.
UNIFORM_PATCH_SIDES, MAX_SMALL_PATCH_MODULES = (4, 3), 26 * 26
ERASURE_GAIN = 0.05  # Near 0, so that the module is erased first, but its sign is preserved.

_PLANE_COUNT = 6
_LEVELS, _MASK, _WEIGHTS, _MIDPOINTS, _HEIGHTS, _SCRATCH = range(_PLANE_COUNT)

# 1-D windows over a cell: one attenuates its border, the other averages its centre.
_BORDER_TAPER, _CENTRE_WINDOW = np.array([0.4, 1, 1, 1, 0.4]), np.array([0, 0.25, 0.5, 0.25, 0])


def _build_detail_filter() -> Float32Array:
    """Return the matrix that subtracts the best-fit plane from a cell's samples and tapers its border."""
    taper = np.outer(_BORDER_TAPER, _BORDER_TAPER).reshape(-1, 1)
    plane = np.array([(1, x, y) for y, x in np.ndindex(CELL_SIDE, CELL_SIDE)]) * taper
    return np.asarray((np.eye(CELL_SIDE**2) - plane @ np.linalg.pinv(plane)) * taper.T, np.float32)


_TAPS, _WIDE_TAPS = build_gaussian_taps(THRESHOLD_SIGMA), build_gaussian_taps(2 * THRESHOLD_SIGMA)
_DETAIL_FILTER = _build_detail_filter()
_CENTRE_FILTER = np.outer(_CENTRE_WINDOW, _CENTRE_WINDOW).ravel().astype(np.float32)


def compute_soft_modules(values: Float32Array, sign: int = 1) -> Float32Array:
    """Normalise the (rows, columns) `values` so that the two local levels map to -`sign` and `sign`.

    The levels are estimated from transitions between neighbours, so long runs and a uniform background do not
    bias them.
    """
    return normalise_values(np.ascontiguousarray(values), 0, sign)


def compute_soft_modules_with_margin(values: Float32Array, margin: int) -> Float32Array:
    """Normalise `values` as `compute_soft_modules` does, with levels estimated inside `margin` lines."""
    return normalise_values(np.ascontiguousarray(values), margin, 1)


def compute_module_feature(cells: Float32Array, feature_index: int) -> Float32Array:
    """Return the (rows, columns) feature number `feature_index` of `iterate_module_features(cells)`."""
    return next(islice(iterate_module_features(cells), feature_index, None))


def iterate_module_features(cells: Float32Array) -> Iterator[Float32Array]:
    """Yield (rows, columns) features that may separate foreground from background, the most common first.

    `cells` is (CELL_SIDE ** 2, rows, columns). The features are the centre grey level, the detail energy, and
    the correlation with the mean cell.
    """
    flat, shape = cells.reshape(CELL_SIDE * CELL_SIDE, -1), cells.shape[1:]
    yield (_CENTRE_FILTER @ flat).reshape(shape)
    # Square roots compress the range: specular reflections make some dents far brighter than others.
    detail = _DETAIL_FILTER @ flat
    yield np.sqrt(np.sqrt(np.einsum("ij,ij->j", detail, detail))).reshape(shape)
    # The mean cell is an attenuated template of a dent under any lighting direction.
    correlation = (detail @ np.ones(detail.shape[1], np.float32) @ detail).reshape(shape)
    yield np.copysign(np.sqrt(abs(correlation)), correlation)


def iterate_patch_erasures(soft_modules: Float32Array) -> Iterator[Float32Array]:
    """Yield copies of `soft_modules` with uniform square patches attenuated: large, then smaller."""
    for side in UNIFORM_PATCH_SIDES[: 1 + (soft_modules.size <= MAX_SMALL_PATCH_MODULES)]:
        erased = soft_modules.copy()
        if _attenuate_uniform_patches(soft_modules, side, erased):
            yield erased


@kernel(fastmath=True)
def normalise_values(values: Float32Array, margin: int, sign: int) -> Float32Array:
    """Return `values` scaled to [-`sign`, `sign`] by the local midpoint and height of their transitions.

    With a `margin`, transitions in that many outer lines are ignored, and the rest are averaged more widely.
    """
    taps = _WIDE_TAPS if margin else _TAPS
    (rows, columns), padding = values.shape, len(taps) // 2
    # Flat planes with zeros above, below and between the rows, so that each pass is one vectorised loop.
    stride = columns + padding
    origin, length = padding * stride + padding, rows * stride
    planes = np.zeros((_PLANE_COUNT, 2 * origin + length), np.float32)
    for row in range(rows):
        levels, mask = planes[_LEVELS, origin + row * stride :], planes[_MASK, origin + row * stride :]
        for column in range(columns):
            levels[column] = values[row, column]
            mask[column] = (margin <= row < rows - margin) & (margin <= column < columns - margin)
    typical_step, mean_midpoint = _weigh_transitions(planes, origin, length, stride)
    for plane in range(_WEIGHTS, _HEIGHTS + 1):
        for down in range(2):
            step = stride if down else 1
            _convolve(
                planes[_SCRATCH if down else plane, origin - padding * step :],
                taps,
                step,
                planes[plane if down else _SCRATCH, origin : origin + length],
            )
    one, prior = np.float32(1), np.float32(GLOBAL_LEVEL_WEIGHT)
    min_contrast = np.float32(MIN_LOCAL_CONTRAST_FRACTION) * typical_step
    levels, weights, scaled = planes[_LEVELS, origin:], planes[_WEIGHTS, origin:], planes[_SCRATCH]
    midpoints, heights = planes[_MIDPOINTS, origin:], planes[_HEIGHTS, origin:]
    for index in range(length):
        weight = weights[index] + prior
        excess = levels[index] * weight - midpoints[index] - prior * mean_midpoint
        scaled[index] = min(
            max(np.float32(2 * sign) * excess / max(heights[index], min_contrast * weight), -one), one
        )
    soft_modules = np.empty((rows, columns), np.float32)
    for row in range(rows):
        line = scaled[row * stride :]
        for column in range(columns):
            soft_modules[row, column] = line[column]
    return soft_modules


@kernel(allocates=False, fastmath=True)
def _weigh_transitions(
    planes: Float32Array, origin: int, length: int, stride: int
) -> tuple[np.float32, np.float32]:
    """Add to `planes` the weight, weighted midpoint and weighted height of each module's four transitions.

    Return the typical height and the mean midpoint. The `length` entries from `origin` hold the modules.
    """
    levels, mask = planes[_LEVELS, origin:], planes[_MASK, origin:]
    weights, midpoints, heights = (
        planes[_WEIGHTS, origin:],
        planes[_MIDPOINTS, origin:],
        planes[_HEIGHTS, origin:],
    )
    neighbours, neighbour_mask = planes[_LEVELS, origin + 1 :], planes[_MASK, origin + 1 :]
    root_sum = absolute_sum = np.float32(1e-9)
    for index in range(length):
        height = abs(neighbours[index] - levels[index]) * mask[index] * neighbour_mask[index]
        root_sum, absolute_sum = root_sum + np.sqrt(height), absolute_sum + height
    typical_step = np.float32(1.3) * (absolute_sum / root_sum) ** 2
    total_weight = total_midpoint = np.float32(1e-12)
    for side in range(4):
        start = origin + (stride if side & 1 else 1) * ((side & 2) - 1)
        neighbours, neighbour_mask = planes[_LEVELS, start:], planes[_MASK, start:]
        for index in range(length):
            height = abs(neighbours[index] - levels[index])
            # The cap stops the edge of a highlight from outweighing the modules around it.
            weight = min(height / typical_step, np.float32(0.8))
            weight *= weight * mask[index] * neighbour_mask[index]
            midpoint = weight * (levels[index] + neighbours[index]) * np.float32(0.5)
            weights[index] += weight
            midpoints[index] += midpoint
            heights[index] += weight * height
            total_weight, total_midpoint = total_weight + weight, total_midpoint + midpoint
    return typical_step, total_midpoint / total_weight


@kernel(allocates=False, fastmath=True)
def _convolve(values: Float32Array, taps: Float32Array, step: int, out: Float32Array) -> None:
    """Fill `out` with the sums of `values` under the symmetric `taps`, which lie `step` entries apart."""
    radius = len(taps) // 2
    centre = values[radius * step :]
    for index in range(len(out)):
        out[index] = centre[index]
    for tap in range(radius):
        before, after, weight = values[tap * step :], values[(2 * radius - tap) * step :], taps[tap]
        for index in range(len(out)):
            out[index] += weight * (before[index] + after[index])


@kernel(allocates=False)
def _attenuate_uniform_patches(soft_modules: Float32Array, side: int, erased: Float32Array) -> bool:
    """Attenuate in `erased` each uniform `side` x `side` patch of `soft_modules`; return whether any is."""
    has_patch = False
    for top in range(soft_modules.shape[0] - side + 1):
        for left in range(soft_modules.shape[1] - side + 1):
            foreground_count = 0
            for index in range(side**2):
                foreground_count += soft_modules[top + index // side, left + index % side] > 0
            if foreground_count % side**2 == 0:
                has_patch = True
                for index in range(side**2):
                    row, column = top + index // side, left + index % side
                    erased[row, column] = ERASURE_GAIN * soft_modules[row, column]
    return has_patch
