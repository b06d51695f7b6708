"""A decision-directed linear equaliser, fitted to one symbol's fixed pattern and current soft decisions.

Its taps include the neighbouring modules, so it also undoes blur and tolerates an offset sampling grid.
"""

import numpy as np

from partsight.marks.array_types import Float32Array
from partsight.marks.demodulation.sampling import CELL_SIDE
from partsight.marks.demodulation.smoothing import smooth_planes
from partsight.marks.demodulation.soft_decisions import THRESHOLD_SIGMA, compute_soft_modules

ITERATION_COUNT = 4  # Alternations between fitting the filter and deciding the modules.
FIXED_PATTERN_WEIGHT = 4.0  # These modules are known, while data modules are only estimated.
RIDGE = 0.08  # Relative L2 penalty, which stops the filter from fitting noise.
ILLUMINATION_RIDGE = 0.3  # The same for the taps that are modulated by local brightness.
# Larger symbols are printed and need only _PRINT_TAPS, which is far faster.
MAX_DOT_PEEN_MODULES = 26 * 26

_SAMPLE_INDICES = np.arange(CELL_SIDE * CELL_SIDE).reshape(CELL_SIDE, CELL_SIDE)
# A tap is a sample index and the row and column of its cell, where (1, 1) is the module's own.
_CENTRE_TAPS = [(sample, 1, 1) for sample in _SAMPLE_INDICES[1:-1, 1:-1].flat]
_NEIGHBOUR_TAPS = [
    (_SAMPLE_INDICES[2, 2], row, column) for row, column in np.ndindex(3, 3) if (row, column) != (1, 1)
]
_BORDER_TAPS = [
    (sample, 1, 1) for sample in _SAMPLE_INDICES[::2, ::2].flat if sample != _SAMPLE_INDICES[2, 2]
]
_NEIGHBOUR_EDGE_TAPS = [
    (_SAMPLE_INDICES[3 - row, 3 - column], row, column) for row, column in ((0, 1), (1, 0), (1, 2), (2, 1))
]
_PRINT_TAPS = tuple(np.array(_CENTRE_TAPS + _NEIGHBOUR_TAPS).T)
_DOT_PEEN_TAPS = tuple(np.array(_CENTRE_TAPS + _NEIGHBOUR_TAPS + _BORDER_TAPS + _NEIGHBOUR_EDGE_TAPS).T)


def equalise_modules(cells: Float32Array, soft_modules: Float32Array, pattern: Float32Array) -> Float32Array:
    """Return (rows, columns) soft modules from a filter fitted to `soft_modules` and the fixed `pattern`.

    `cells` is (CELL_SIDE ** 2, rows + 2, columns + 2): the symbol and a margin of one module.
    """
    regressors, ridges = _build_regressors(cells)
    known = pattern.ravel()
    weighted = regressors * np.where(known, np.float32(FIXED_PATTERN_WEIGHT), np.float32(1))
    normal_matrix = weighted @ regressors.T
    normal_matrix.flat[:: len(normal_matrix) + 1] = normal_matrix.diagonal() * (1 + ridges) + 1e-3
    pseudoinverse = np.linalg.inv(normal_matrix) @ weighted
    # Subtracting the leverage leaves each module out of its own prediction, so an error cannot confirm
    # itself.
    leverage = np.einsum("ij,ij->j", pseudoinverse, regressors)
    for _ in range(ITERATION_COUNT):
        target = np.where(known, known, np.minimum(np.maximum(3 * soft_modules.ravel(), -1), 1))
        soft_modules = compute_soft_modules(
            (pseudoinverse @ target @ regressors - leverage * target).reshape(pattern.shape)
        )
    return soft_modules


def _build_regressors(cells: Float32Array) -> tuple[Float32Array, Float32Array]:
    """Return the (taps, modules) regressors of `cells`, less their local means, and each tap's ridge."""
    shape = cells.shape[1] - 2, cells.shape[2] - 2
    is_printed = shape[0] * shape[1] > MAX_DOT_PEEN_MODULES
    windows = np.lib.stride_tricks.sliding_window_view(cells, shape, (1, 2))
    inner_cells = cells.reshape(CELL_SIDE, CELL_SIDE, *cells.shape[1:])[..., 1:-1, 1:-1]
    gradients = np.stack(
        [inner_cells[1:-1, 2:] - inner_cells[1:-1, :-2], inner_cells[2:, 1:-1] - inner_cells[:-2, 1:-1]]
    )
    gradient_energy = np.sqrt(np.einsum("abcij,abcij->aij", gradients, gradients))
    samples = windows[_PRINT_TAPS if is_printed else _DOT_PEEN_TAPS]
    planes = np.concatenate([samples, gradient_energy, np.ones((1, *shape), np.float32)])
    local_sums = smooth_planes(planes, 2 * THRESHOLD_SIGMA)
    regressors = (planes[:-1] - local_sums[:-1] / local_sums[-1]).reshape(len(planes) - 1, -1)
    if is_printed:
        return regressors, np.full(len(regressors), RIDGE, np.float32)
    # A dent is bright on a dark surface and dark in a highlight, so the taps also get a brightness-modulated
    # copy.
    sums = smooth_planes(np.stack([samples.sum(0), planes[-1]]), THRESHOLD_SIGMA)
    brightness = (sums[0] / sums[1]).ravel()
    brightness -= brightness.sum() / brightness.size
    brightness /= np.sqrt(brightness @ brightness / brightness.size) + 1e-3
    ridges = np.array([RIDGE, ILLUMINATION_RIDGE], np.float32).repeat(len(regressors))
    return np.concatenate([regressors, regressors * brightness]), ridges
