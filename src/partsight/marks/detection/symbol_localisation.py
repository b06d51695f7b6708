"""Localisation of a symbol in a grid of soft modules: its size, position and finder corner."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from partsight._jit import kernel
from partsight.marks.arithmetic import erase_literal
from partsight.marks.array_types import Float32Array
from partsight.marks.codec.sizes import ORIENTED_SHAPES
from partsight.marks.stack_arrays import allocate_stack_array

# Scores are approximate log-likelihood ratios, in which a module that clearly agrees is worth 1.
MODULE_PENALTY = 0.3  # Per border module, so that a border through random data scores below 0.
MIN_SIDE_SCORE = -3.0  # Caps the cost of a side that disagrees, since it may be worn away.
QUIET_ZONE_WEIGHT = 0.5  # Weaker evidence than the border: text often violates the quiet zone.
ACTIVITY_WEIGHT = 0.12  # Reward per enclosed module that differs from its neighbours.
# A symbol's rows + columns are at least this fraction of its grid's, less the margin.
MIN_FILL_FRACTION, GRID_MARGIN_LINES = 0.6, 40
ACTIVITY_THRESHOLD = 0.7  # Data modules differ by 1 on average, and a uniform surface by 0.

# Indices of the planes of prefix sums, and of the plane of score bounds.
_ROW_SUMS, _ALTERNATING_ROW_SUMS, _COLUMN_SUMS, _ALTERNATING_COLUMN_SUMS, _ACTIVITY_SUMS, _SCORE_BOUNDS = (
    range(6)
)
_CHUNK_SIZE = 1024  # Positions scored at a time, in a stack buffer that fits the L1 cache.

type SideSums = tuple[np.float32, np.float32, np.float32]
"""Sums along one side: plain, alternating from its start, and plain over the adjacent quiet zone line."""


class SymbolLocation(NamedTuple):
    """The position, size and orientation of a symbol within a tracked grid, in modules."""

    score: float
    top: int
    left: int
    rows: int
    columns: int
    finder_on_top: bool
    finder_on_right: bool
    sign: int
    """-1 if the foreground modules are the negative ones."""

    def crop_symbol(self, plane: NDArray[Any]) -> NDArray[Any]:
        """Return the symbol's part of the (rows, columns) `plane`, with the finder pattern left and below."""
        cropped = plane[self.top : self.top + self.rows, self.left : self.left + self.columns]
        return cropped[:: -1 if self.finder_on_top else 1, :: -1 if self.finder_on_right else 1]


def locate_symbols(
    soft_modules: Float32Array, max_count: int, min_score: float, both_polarities: bool
) -> list[SymbolLocation]:
    """Return up to `max_count` locations above `min_score`, best first, that leave a margin of one line."""
    rows, columns = soft_modules.shape
    sums = np.zeros((_SCORE_BOUNDS + 1, (rows + 2) * (columns + 1)), np.float32)
    best = np.zeros((max_count, len(SymbolLocation._fields)), np.float32)
    _search_locations(soft_modules, ORIENTED_SHAPES, min_score, both_polarities, sums, best)
    return [
        SymbolLocation(score, int(top), int(left), int(height), int(width), bool(up), bool(right), int(sign))
        for score, top, left, height, width, up, right, sign in sorted(best.tolist(), reverse=True)
        if sign
    ]


@kernel(allocates=False, fastmath=True)
def _search_locations(
    soft_modules: Float32Array,
    shapes: NDArray[np.intp],
    min_score: float,
    both_polarities: bool,
    sums: Float32Array,
    best: Float32Array,
) -> None:
    """Fill `best` with the top locations, scoring only the positions whose upper bound could qualify."""
    rows, columns = soft_modules.shape
    stride, worst_rank, bounds = columns + 1, erase_literal(0), sums[_SCORE_BOUNDS]
    _compute_prefix_sums(soft_modules, sums)
    for rank in range(len(best)):
        best[rank, 0] = min_score
    for shape_index in range(len(shapes) - 1, -1, -1):
        height, width = shapes[shape_index, 0], shapes[shape_index, 1]
        if (
            height + width < MIN_FILL_FRACTION * (rows + columns - GRID_MARGIN_LINES)
            or height > rows - 2
            or width > columns - 2
        ):
            continue
        _bound_scores(sums, stride, height, width, (rows - height - 1) * stride)
        for row in range(1, rows - height):
            for column in range(1, columns - width):
                if bounds[np.uint64((row - 1) * stride + column - 1)] > best[worst_rank, 0]:
                    worst_rank = _update_best_locations(
                        sums, stride, row, column, height, width, both_polarities, best, worst_rank
                    )


@kernel(allocates=False, fastmath=True)
def _compute_prefix_sums(soft_modules: Float32Array, sums: Float32Array) -> None:
    """Fill the flat planes of `sums`, of stride columns + 1, with exclusive prefix sums of `soft_modules`.

    An alternating sum is signed so that the module at its index is positive; the sum over an even span is
    then a difference of two entries.
    """
    rows, columns = soft_modules.shape
    for row in range(rows):
        total = timing = activity = 0.0
        above = soft_modules[max(row - 1, 0)]
        line = soft_modules[row]
        below = soft_modules[min(row + 1, rows - 1)]
        for column in range(columns):
            value, index = line[column], row * (columns + 1) + column
            current = np.uint64(index)
            next_column = np.uint64(index + 1)
            next_row = np.uint64(index + columns + 1)
            left, right = line[max(column - 1, 0)], line[min(column + 1, columns - 1)]
            differences = (
                abs(value - left)
                + abs(value - right)
                + abs(value - above[column])
                + abs(value - below[column])
            )
            total += value
            timing = -timing - value
            activity += ACTIVITY_WEIGHT * (min(differences / 3, 1.3) - ACTIVITY_THRESHOLD)
            sums[_ROW_SUMS, next_column], sums[_ALTERNATING_ROW_SUMS, next_column] = total, timing
            sums[_COLUMN_SUMS, next_row] = sums[_COLUMN_SUMS, current] + value
            sums[_ALTERNATING_COLUMN_SUMS, next_row] = -sums[_ALTERNATING_COLUMN_SUMS, current] - value
            sums[_ACTIVITY_SUMS, next_row + np.uint64(1)] = sums[_ACTIVITY_SUMS, next_column] + activity


@kernel(allocates=False, inline=True, fastmath=True)
def _sum_span(sums: Float32Array, plane: int, start: int, offset: int) -> np.float32:
    """Return the sum from flat index `start` to `start + offset`, from the prefix sums `sums[plane]`."""
    return sums[plane, np.uint64(start + offset)] - sums[plane, np.uint64(start)]  # type: ignore[no-any-return]


@kernel(allocates=False, inline=True, fastmath=True)
def _sum_side(sums: Float32Array, plane: int, start: int, offset: int, outward: int) -> SideSums:
    """Return the sums of the side from `start` to `start + offset`; `outward` leads to its quiet zone."""
    return (
        _sum_span(sums, plane, start, offset),
        _sum_span(sums, plane + 1, start, offset),
        _sum_span(sums, plane, start + outward, offset),
    )


@kernel(allocates=False, inline=True, fastmath=True)
def _sum_border(
    sums: Float32Array, index: int, stride: int, height: int, width: int
) -> tuple[SideSums, SideSums, SideSums, SideSums, np.float32]:
    """Return the top, bottom, left and right side sums and the interior activity of the symbol at `index`."""
    across = erase_literal(_ROW_SUMS)
    down = erase_literal(_COLUMN_SUMS)
    activity = erase_literal(_ACTIVITY_SUMS)
    height_offset = height * stride
    return (
        _sum_side(sums, across, index, width, -stride),
        _sum_side(sums, across, index + height_offset - stride, width, stride),
        _sum_side(sums, down, index, height_offset, erase_literal(-1)),
        _sum_side(sums, down, index + width - 1, height_offset, erase_literal(1)),
        _sum_span(sums, activity, index + height_offset, width) - _sum_span(sums, activity, index, width),
    )


@kernel(allocates=False, inline=True, fastmath=True)
def _score_opposite_sides(
    finder: np.float32, timing: np.float32, quiet: np.float32, other_quiet: np.float32, length: int
) -> np.float32:
    """Score a finder side of `length` modules, the timing pattern opposite, and the quiet zones of both."""
    penalty, min_score = np.float32(MODULE_PENALTY * length), np.float32(MIN_SIDE_SCORE)
    quiet_score = max(quiet - penalty, min_score) + max(other_quiet - penalty, min_score)
    return (
        max(finder - penalty, min_score)
        + max(timing - penalty, min_score)
        + np.float32(QUIET_ZONE_WEIGHT) * quiet_score
    )


@kernel(allocates=False, inline=True, fastmath=True)
def _bound_opposite_sides(one: SideSums, other: SideSums, length: int) -> np.float32:
    """Return an upper bound on the score of two opposite sides, over all orientations and polarities."""
    return max(
        _score_opposite_sides(abs(one[0]), abs(other[1]), abs(one[2]), abs(other[2]), length),
        _score_opposite_sides(abs(other[0]), abs(one[1]), abs(one[2]), abs(other[2]), length),
    )


@kernel(allocates=False, fastmath=True)
def _bound_scores(sums: Float32Array, stride: int, height: int, width: int, position_count: int) -> None:
    """Fill `sums[_SCORE_BOUNDS]` with upper bounds for a `height` x `width` symbol at each flat position.

    Positions wrap around rows, which wastes some but gives one long vectorised loop.
    """
    bounds = allocate_stack_array((_CHUNK_SIZE,), np.float32)
    for first in range(0, position_count, _CHUNK_SIZE):
        count = min(_CHUNK_SIZE, position_count - first)
        for step in range(count):
            top, bottom, left, right, inside = _sum_border(
                sums, stride + 1 + first + step, stride, height, width
            )
            bounds[step] = (
                inside
                + _bound_opposite_sides(top, bottom, width)
                + _bound_opposite_sides(left, right, height)
            )
        out = sums[_SCORE_BOUNDS, first:]
        for step in range(count):
            out[step] = bounds[step]


@kernel(allocates=False, fastmath=True)
def _update_best_locations(
    sums: Float32Array, stride: int, row: int, column: int, height: int, width: int, both_polarities: bool,
    best: Float32Array, worst_rank: int,
) -> int:  # fmt: skip
    """Score each orientation at (`row`, `column`), replace worse rows of `best`, and return its worst row."""
    top, bottom, left, right, inside = _sum_border(sums, row * stride + column, stride, height, width)
    for choice in range(8 if both_polarities else 4):
        finder_on_top, finder_on_right, sign = choice & 1, choice >> 1 & 1, np.float32(1 - (choice >> 2) * 2)
        horizontal, opposite = (top, bottom) if finder_on_top else (bottom, top)
        timing = -opposite[1] if finder_on_right else opposite[1]
        score = inside + _score_opposite_sides(
            sign * horizontal[0], sign * timing, -sign * top[2], -sign * bottom[2], width
        )
        vertical, opposite = (right, left) if finder_on_right else (left, right)
        timing = opposite[1] if finder_on_top else -opposite[1]
        score += _score_opposite_sides(
            sign * vertical[0], sign * timing, -sign * left[2], -sign * right[2], height
        )
        if score > best[worst_rank, 0]:
            entry = best[worst_rank]
            entry[0], entry[1], entry[2], entry[3], entry[4] = score, row, column, height, width
            entry[5], entry[6], entry[7] = finder_on_top, finder_on_right, sign
            for rank in range(len(best)):
                worst_rank = rank if best[rank, 0] < best[worst_rank, 0] else worst_rank
    return worst_rank
