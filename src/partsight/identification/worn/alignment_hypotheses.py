"""Ranks a symbol's sizes, offsets, rotations, reflections and polarities on a grid by its border."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from partsight._jit import kernel
from partsight.identification.worn.module_likelihoods import SoftBits, compute_soft_bits
from partsight.marks.codec.placement import get_codeword_module_indices
from partsight.marks.codec.sizes import SymbolSize

type Scores = NDArray[np.float32]

BORDER_RELIABILITY = 0.9  # Scales soft bits, so that one wrong border module cannot veto a hypothesis.
QUIET_ZONE_RELIABILITY = 0.6  # Lettering or an edge may lie right beside a symbol.
# A part's own corner also resembles a finder pattern, so border scores above the knee are discounted.
BORDER_SCORE_KNEE, SLOPE_ABOVE_KNEE = 12.0, 0.25
# For each foreground module inside; ranks offsets where no border remains.
FOREGROUND_BONUS, MAX_FOREGROUND_BONUS = 0.1, 4.0
MIRRORED_LOG_PRIOR = -2.0  # Mirrored symbols are the exception.
SCORE_MARGIN = 14.0  # Nats below the best hypothesis, beyond which codewords cannot compensate.
MAX_HYPOTHESIS_COUNT = 256  # Shared among the sizes by their priors.
MAX_SIDE_MODULES = 64  # A larger grid is nearly always texture; only its centre is searched.
_MIN_HYPOTHESES_PER_SIZE = 4  # Keeps sizes with a low prior in the search.
# A small grid may end where the wear begins, so it gets more padding.
_PADDED_SIDE_MODULES, _PADDING_RANGE = 40, (3, 10)


@dataclass(frozen=True, slots=True, eq=False)
class AlignmentHypotheses:
    """The best alignments of a symbol of one size, best first."""

    size: SymbolSize
    scores: Scores  # (hypotheses,): log prior plus the log-likelihood ratio of border and quiet zone.
    codewords: SoftBits  # (hypotheses, codewords, 8), most significant bit first.


def find_alignment_hypotheses(
    soft_modules: Scores, log_priors: Mapping[SymbolSize, float]
) -> list[AlignmentHypotheses]:
    """Return the best alignments in the (rows, columns) `soft_modules` for the sizes in `log_priors`."""
    if not log_priors:
        return []
    orientations = _build_orientations(soft_modules)
    sums = _compute_corner_sums(orientations)
    total = sum(map(math.exp, log_priors.values()))
    results, best = [], -np.inf
    for size, log_prior in sorted(log_priors.items(), key=lambda item: -item[1]):
        count = max(_MIN_HYPOTHESES_PER_SIZE, round(MAX_HYPOTHESIS_COUNT * math.exp(log_prior) / total))
        ranks, scores = np.full((2, count), best - SCORE_MARGIN - log_prior, np.float32)
        starts = np.full(count, -1, np.intp)
        _select_best_offsets(sums, size.rows, size.columns, ranks, scores, starts)
        if starts[0] >= 0:
            results.append((size, ranks + log_prior, scores + log_prior, starts))
            best = max(best, ranks[0] + log_prior)
    return [
        AlignmentHypotheses(size, scores[selected], _gather_codewords(orientations, size, starts[selected]))
        for size, ranks, scores, starts in results
        if (selected := (starts >= 0) & (ranks >= best - SCORE_MARGIN)).any()
    ]


def _build_orientations(soft_modules: Scores) -> SoftBits:
    """Return padded (16, n, n) soft bits: two polarities in four rotations, then their reflections."""
    middle = tuple(
        slice(max(0, side - MAX_SIDE_MODULES) // 2, (side + MAX_SIDE_MODULES) // 2)
        for side in soft_modules.shape
    )
    soft = soft_modules[middle]
    padding = int(np.clip((_PADDED_SIDE_MODULES - min(soft.shape)) // 2, *_PADDING_RANGE))
    margins = [(padding, padding + max(soft.shape) - side) for side in soft.shape]
    polarities = [np.pad(compute_soft_bits(signed), margins) for signed in (soft, -soft)]
    return np.stack(
        [
            np.rot90(grid, rotation)
            for grid in (*polarities, *(polarity.T for polarity in polarities))
            for rotation in range(4)
        ]
    )


def _gather_codewords(orientations: SoftBits, size: SymbolSize, starts: NDArray[np.intp]) -> SoftBits:
    """Return the (len(starts), codewords, 8) soft bits of symbols at the flat top-left indices `starts`."""
    rows, columns = np.divmod(get_codeword_module_indices(size), size.columns)
    return np.asarray(orientations.take(starts[:, None, None] + rows * orientations.shape[2] + columns))


def _compute_corner_sums(orientations: SoftBits) -> Scores:
    """Return (16, 5, n, n) sums: a border score term for each corner, and the foreground integral image."""
    foreground, background, quiet = (
        np.log1p(trust * orientations)
        for trust in (BORDER_RELIABILITY, -BORDER_RELIABILITY, -QUIET_ZONE_RELIABILITY)
    )
    sums, side = np.zeros((len(orientations), 5, *orientations.shape[1:]), np.float32), len(orientations[0])
    _fill_corner_sums(
        orientations, foreground, background, quiet, np.zeros((2, 4, side + 1, side + 1), np.float32), sums
    )
    return sums


@kernel
def _fill_corner_sums(
    orientations: SoftBits,
    foreground: Scores,
    background: Scores,
    quiet: Scores,
    prefix_sums: Scores,
    sums: Scores,
) -> None:
    """Fill `sums` so that a border's score is the sum of one term at each of its four corners.

    Each side is the difference of two prefix sums. `prefix_sums` is scratch space for rows and columns of:
    the quiet zone, the finder pattern, and the timing pattern in both phases. A corner's term is stored at
    the top-left module on or beyond it. Sides are even, so all four corners share one phase.
    """
    side = orientations.shape[1]
    row_sums, column_sums = prefix_sums[0], prefix_sums[1]
    for orientation in range(orientations.shape[0]):
        for row in range(side):
            for column in range(side):
                one, zero = foreground[orientation, row, column], background[orientation, row, column]
                even = (row + column) % 2 == 0
                values = (quiet[orientation, row, column], one, one if even else zero, zero if even else one)
                for kind in range(4):
                    row_sums[kind, row, column + 1] = row_sums[kind, row, column] + values[kind]
                    column_sums[kind, row + 1, column] = column_sums[kind, row, column] + values[kind]
        out = sums[orientation]
        for row in range(1, side):
            row_foreground = np.float32(0)
            for column in range(1, side):
                timing, above, left = 2 + (row + column) % 2, row - 1, column - 1
                out[0, row, column] = -(
                    row_sums[0, above, column]
                    + column_sums[0, row, left]
                    + column_sums[1, row, column]
                    + row_sums[timing, row, column + 1]
                )
                out[1, row, column] = (
                    row_sums[0, above, column]
                    + row_sums[timing, row, column]
                    - column_sums[0, row, column]
                    - column_sums[timing, row + 1, left]
                )
                out[2, row, column] = (
                    column_sums[0, row, left]
                    + column_sums[1, row, column]
                    - row_sums[0, row, column]
                    - row_sums[1, above, column + 1]
                )
                out[3, row, column] = (
                    row_sums[0, row, column]
                    + column_sums[0, row, column]
                    + row_sums[1, above, column]
                    + column_sums[timing, above, left]
                )
                row_foreground += max(orientations[orientation, above, left], np.float32(0))
                out[4, row, column] = out[4, above, column] + row_foreground


@kernel(fastmath=True)
def _select_best_offsets(
    sums: Scores, rows: int, columns: int, ranks: Scores, scores: Scores, starts: NDArray[np.intp]
) -> None:
    """Insert each offset of a `rows` x `columns` symbol that exceeds `ranks[-1]` into the sorted outputs.

    `scores` receives the border score, `ranks` that plus the foreground bonus, and `starts` the flat index.
    """
    side, last = sums.shape[2], ranks.size - 1
    for orientation in range(sums.shape[0]):
        log_prior = np.float32(MIRRORED_LOG_PRIOR if 2 * orientation >= sums.shape[0] else 0)
        for top in range(1, side - rows):
            upper, lower = sums[orientation, :, top], sums[orientation, :, top + rows]
            for left in range(1, side - columns):
                right = left + columns
                border = upper[0, left] + upper[1, right] + lower[2, left] + lower[3, right]
                border += log_prior - np.float32(1 - SLOPE_ABOVE_KNEE) * max(
                    border - np.float32(BORDER_SCORE_KNEE), 0
                )
                if border + MAX_FOREGROUND_BONUS <= ranks[last]:
                    continue
                foreground_sum = upper[4, left] - upper[4, right] - lower[4, left] + lower[4, right]
                rank = border + min(FOREGROUND_BONUS * foreground_sum, MAX_FOREGROUND_BONUS)
                index = last
                if rank > ranks[last]:
                    while index > 0 and rank > ranks[index - 1]:
                        ranks[index], scores[index], starts[index] = (
                            ranks[index - 1],
                            scores[index - 1],
                            starts[index - 1],
                        )
                        index -= 1
                    ranks[index], scores[index], starts[index] = (
                        rank,
                        border,
                        (orientation * side + top) * side + left,
                    )
