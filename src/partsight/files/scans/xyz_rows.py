"""A fast parser of x, y and z from rows of text, which may include comments and missing values."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from partsight._jit import kernel
from partsight._threads import map_in_threads
from partsight.errors import InputError
from partsight.geometry.arrays import Floats, Ints, Points

_BLOCK_CHARACTERS = 1 << 20  # Per task: enough to amortise its overhead, and bounds temporary memory.
_MISSING_VALUE = re.compile(
    r"\s*(?:|-|#?n/?a|null|none|-?1\.#\w+|[-+]?(?:nan(?:\(\w*\))?|inf(?:inity)?))\s*", re.I
)
_NEWLINE, _SPACE, _HASH, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _E = b"\n #+-.09e"
_LOWER_CASE_BIT = 0x20
_MAX_MANTISSA = 10**17  # Further digits are beyond a float's precision.
_MAX_EXPONENT = 300  # Within the range of a float64, which ends near 1e308.
_POWERS_OF_TEN = np.array([float(f"1e{exponent}") for exponent in range(_MAX_EXPONENT + 1)])


def parse_xyz_rows(
    text: str,
    start: int,
    separator: str | None,
    columns: Sequence[int],
    name: str,
    max_row_count: int | None = None,
) -> Points:
    """Return (n, 3) values from `columns` for the non-blank lines of `text` from the offset `start`.

    `separator` is None for whitespace. Comments are skipped; titles, counts and missing values give NaN. A
    row with exactly one malformed coordinate raises `InputError`, naming the file `name`. At most
    `max_row_count` rows are returned.
    """
    axis_by_column = np.full(max(columns) + 1, -1)
    axis_by_column[list(columns)] = range(3)

    def parse_block(span: slice) -> tuple[Points, Ints]:
        # One byte per character preserves the line offsets.
        block = np.frombuffer((text[span] + "\n").encode("ascii", "replace"), np.uint8)
        line_count = np.count_nonzero(block == _NEWLINE)
        points, line_offsets = np.full((line_count, 3), np.nan), np.empty(line_count, np.int64)
        row_count = _parse_block_rows(
            block, ord(separator or " "), axis_by_column, _POWERS_OF_TEN, points, line_offsets
        )
        return points[:row_count], span.start + line_offsets[:row_count]

    blocks = map_in_threads(parse_block, _split_blocks(text, start))
    points, line_offsets = (np.concatenate(arrays)[:max_row_count] for arrays in zip(*blocks, strict=True))
    for offset in line_offsets[np.isnan(points) @ np.ones(3, np.uint8) == 1].tolist():
        line = text[offset : _find_line_end(text, offset)]
        cells = line.split(separator)
        if not line.startswith("#") and not any(
            _MISSING_VALUE.fullmatch(cells[column]) for column in columns if column < len(cells)
        ):
            line_number = text.count("\n", 0, offset) + 1
            raise InputError(f"{name}, line {line_number} is not a point: {line[:60]!r}; correct that line.")
    return points


def _find_line_end(text: str, offset: int) -> int:
    """Return the offset of the next newline from `offset`, or else the length of `text`."""
    return text.find("\n", offset) % (len(text) + 1)


def _split_blocks(text: str, start: int) -> Iterator[slice]:
    """Yield slices of whole lines of `text` from `start`, of about `_BLOCK_CHARACTERS` each."""
    while (end := _find_line_end(text, start + _BLOCK_CHARACTERS)) < len(text):
        yield slice(start, end)
        start = end + 1
    yield slice(start, end)


@kernel(allocates=False)
def _parse_block_rows(
    block: NDArray[np.uint8],
    separator: int,
    axis_by_column: Ints,
    powers_of_ten: Floats,
    points: Points,
    line_offsets: Ints,
) -> int:
    """Fill `points` (n, 3) and `line_offsets` (n,) from the lines of `block`; return the row count.

    `block` must end in a newline. `axis_by_column` is -1 for an unused column. This is several times faster
    than NumPy's reader, which also stops at the first row that is not a point.
    """
    row_count, position = 0, 0
    while position < len(block):
        line_offsets[row_count] = position
        position = _skip_whitespace(block, position, separator)
        is_comment = (
            block[position] == _HASH and not _ZERO <= block[position + 1] <= _NINE
        )  # "#1" is a label.
        if block[position] != _NEWLINE and not is_comment:
            for axis in axis_by_column:
                if axis >= 0:
                    value, end = _parse_float(block, position, powers_of_ten)
                    position = _skip_whitespace(block, end, separator)
                    if separator == _SPACE:
                        position = end
                    if _is_cell_end(block[position], separator) or (
                        block[position] == _HASH and block[position - 1] != _POINT
                    ):
                        points[row_count, axis] = value
                while not _is_cell_end(block[position], separator):
                    position += 1
                if block[position] != _NEWLINE:
                    position = _skip_whitespace(block, position + 1, separator)
            row_count += 1
        while block[position] != _NEWLINE:
            position += 1
        position += 1
    return row_count


@kernel(inline=True, allocates=False)
def _is_cell_end(byte: int, separator: int) -> bool:
    return byte <= _SPACE if separator == _SPACE else (byte == separator) | (byte == _NEWLINE)


@kernel(inline=True, allocates=False)
def _skip_whitespace(block: NDArray[np.uint8], position: int, separator: int) -> int:
    """Return the next index from `position` that holds text, a newline or a non-space `separator`."""
    while (
        block[position] <= _SPACE
        and block[position] != _NEWLINE
        and (separator == _SPACE or block[position] != separator)
    ):
        position += 1
    return position


@kernel(inline=True, allocates=False)
def _parse_float(block: NDArray[np.uint8], position: int, powers_of_ten: Floats) -> tuple[float, int]:
    """Return the decimal number at `position` in `block`, or NaN, and the index after it."""
    sign, position = _parse_sign(block, position)
    mantissa, exponent, digit_count, in_fraction = 0, 0, 0, 0
    while _ZERO <= block[position] <= _NINE or (block[position] == _POINT and not in_fraction):
        if block[position] == _POINT:
            in_fraction = 1
        elif mantissa < _MAX_MANTISSA:
            mantissa, exponent, digit_count = (
                10 * mantissa + block[position] - _ZERO,
                exponent - in_fraction,
                digit_count + 1,
            )
        else:
            exponent += 1 - in_fraction
        position += 1
    if block[position] | _LOWER_CASE_BIT == _E:
        exponent_sign, position = _parse_sign(block, position + 1)
        power, digit_count = 0, digit_count if _ZERO <= block[position] <= _NINE else 0
        while _ZERO <= block[position] <= _NINE:
            power, position = min(10 * power + block[position] - _ZERO, _MAX_MANTISSA), position + 1
        exponent += exponent_sign * power
    scale = powers_of_ten[min(abs(exponent), _MAX_EXPONENT)]
    return (
        sign * (mantissa / scale if exponent < 0 else mantissa * scale) if digit_count else np.nan
    ), position


@kernel(inline=True, allocates=False)
def _parse_sign(block: NDArray[np.uint8], position: int) -> tuple[int, int]:
    """Return 1 or -1 for the optional sign at `position`, and the index after it."""
    negative = block[position] == _MINUS
    return 1 - 2 * negative, position + (negative | (block[position] == _PLUS))
