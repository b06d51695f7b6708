"""ECC200 module placement: the fixed pattern and each codeword bit's position. Rows count from the top."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from partsight._jit import kernel
from partsight.marks.arithmetic import erase_literal
from partsight.marks.codec.sizes import MAX_SIDE_MODULES, SIZE_TABLE, SymbolSize
from partsight.marks.stack_arrays import allocate_stack_array, get_flat_view, view_as_matrix

# The modules of a codeword, most significant bit first: relative to the corners of the mapping matrix for the
# four corner cases, then relative to its anchor for the standard "utah" shape.
_CODEWORD_SHAPES = np.array(
    [
        ((-1, 0), (-1, 1), (-1, 2), (0, -2), (0, -1), (1, -1), (2, -1), (3, -1)),
        ((-3, 0), (-2, 0), (-1, 0), (0, -4), (0, -3), (0, -2), (0, -1), (1, -1)),
        ((-3, 0), (-2, 0), (-1, 0), (0, -2), (0, -1), (1, -1), (2, -1), (3, -1)),
        ((-1, 0), (-1, -1), (0, -3), (0, -2), (0, -1), (1, -3), (1, -2), (1, -1)),
        ((-2, -2), (-2, -1), (-1, -2), (-1, -1), (-1, 0), (0, -2), (0, -1), (0, 0)),
    ]
)
_UTAH = 4


@cache
def get_codeword_module_indices(size: SymbolSize) -> NDArray[np.intp]:
    """Return (codewords, 8) indices into the flattened symbol: data, then ECC; most significant bit first."""
    indices = np.empty((size.codeword_count, 8), np.uint16)
    fill_module_indices(size.rows, size.columns, False, indices)
    return indices.astype(np.intp)


@cache
def get_fixed_pattern(size: SymbolSize) -> NDArray[np.int8]:
    """Return (rows, columns): +1 for fixed foreground modules, -1 for fixed background, and 0 for data."""
    return get_oriented_pattern(size.rows, size.columns).astype(np.int8)


@cache
def get_oriented_pattern(rows: int, columns: int) -> NDArray[np.float32]:
    """Return the float32 fixed pattern of a `rows` x `columns` symbol, which may be a transposed size."""
    pattern = np.zeros((rows, columns), np.float32)
    fill_fixed_pattern(pattern)
    return pattern


def transpose_symbol(modules: NDArray[Any]) -> NDArray[Any]:
    """Mirror `modules` about the diagonal through the finder corner, which preserves the border pattern."""
    return modules[::-1, ::-1].T


@cache
def get_block_layouts(size: SymbolSize) -> tuple[tuple[NDArray[np.intp], ...], ...]:
    """Return, for each interleaving of the Reed-Solomon blocks, each block's indices in the stream."""
    counts = size.data_codeword_count, size.ecc_codeword_count, size.block_count
    indices = np.empty(size.codeword_count, np.intp)
    return tuple(
        tuple(
            indices[: fill_block_indices(*counts, interleaving, block, indices)].copy()
            for block in range(size.block_count)
        )
        for interleaving in range(count_interleavings(size.data_codeword_count, size.block_count))
    )


def place_codewords(size: SymbolSize, codewords: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Return the (rows, columns) modules of the symbol that holds the complete stream `codewords`."""
    symbol: NDArray[np.bool_] = get_fixed_pattern(size) > 0
    symbol.flat[get_codeword_module_indices(size).ravel()] = np.unpackbits(codewords)
    return symbol


@kernel(allocates=False)
def find_size_index(rows: int, columns: int) -> int:
    """Return the index in SIZE_TABLE of the `rows` x `columns` size, or -1 if there is none."""
    for index in range(len(SIZE_TABLE)):
        if SIZE_TABLE[index, 0] == rows and SIZE_TABLE[index, 1] == columns:
            return index
    return -1


@kernel(allocates=False, inline=True)
def count_interleavings(data_count: int, block_count: int) -> int:
    """Return 2 for 144 x 144, whose block rotation may continue into the ECC codewords or restart, else 1."""
    return 1 + (data_count % block_count > 0)


@kernel(allocates=False)
def fill_block_indices(
    data_count: int,
    ecc_count: int,
    block_count: int,
    interleaving: int,
    block: int,
    indices: NDArray[np.intp],
) -> int:
    """Fill `indices` with the stream indices of the codewords of `block`, and return their count."""
    count = 0
    for index in range(block, data_count, block_count):
        indices[count], count = index, count + 1
    first = block if interleaving else (block - data_count) % block_count
    for index in range(first, ecc_count, block_count):
        indices[count], count = data_count + index, count + 1
    return count


@kernel(allocates=False)
def fill_fixed_pattern(pattern: NDArray[np.float32]) -> None:
    """Set the fixed modules in the zeroed `pattern`, whose shape is a symbol size or its transpose."""
    rows, columns = pattern.shape
    index = find_size_index(min(rows, columns), max(rows, columns))
    height = rows // SIZE_TABLE[index, 2 + (rows > columns)]
    width = columns // SIZE_TABLE[index, 3 - (rows > columns)]
    for top in range(0, rows, height):
        for column in range(columns):
            pattern[top, column], pattern[top + height - 1, column] = 1 - 2 * (column & 1), 1
    for left in range(0, columns, width):
        for row in range(rows):
            pattern[row, left], pattern[row, left + width - 1] = 1, 2 * (row & 1) - 1
    if (height - 2) * (width - 2) * (rows // height) * (columns // width) % 8:  # A spare corner.
        pattern[-3, -3] = pattern[-2, -2] = 1
        pattern[-3, -2] = pattern[-2, -3] = -1


@kernel(allocates=False)
def fill_module_indices(
    symbol_rows: int, symbol_columns: int, transposed: bool, indices: NDArray[np.uint16]
) -> int:
    """Fill the (n, 8) `indices` as `get_codeword_module_indices` does, and return the codeword count.

    If `transposed`, they index the flattened `transpose_symbol` of the symbol.
    """
    size = SIZE_TABLE[find_size_index(symbol_rows, symbol_columns)]
    rows, columns = symbol_rows - 2 * size[2], symbol_columns - 2 * size[3]
    # The flat offset in the symbol of each row and each column of the mapping matrix.
    offsets = allocate_stack_array((2, MAX_SIDE_MODULES), np.intp)
    for axis in range(2):
        side, count = size[axis] // size[2 + axis], 0
        for start in range(0, size[axis], side):
            for line in range(start + 1, start + side - 1):
                position = size[axis] - 1 - line if transposed else line
                offsets[axis, count] = position * (size[1 - axis] if axis == transposed else 1)
                count += 1
    occupied = view_as_matrix(allocate_stack_array((MAX_SIDE_MODULES**2,), np.bool_), 0, rows, columns)
    flat = get_flat_view(occupied)
    for index in range(rows * columns):
        flat[index] = False
    # The anchors sweep the diagonals, alternately upwards (direction 1) and downwards.
    row, column, direction, count = erase_literal(4), erase_literal(0), 1, 0
    shape = _select_shape(row, column, rows, columns)
    while True:
        if shape != _UTAH or (0 <= row < rows and 0 <= column < columns and not occupied[row, column]):
            for bit in range(8):
                y, x = _locate_bit(shape, bit, row, column, rows, columns)
                occupied[y, x], indices[count, bit] = True, offsets[0, y] + offsets[1, x]
            count += 1
        if shape != _UTAH:
            shape = erase_literal(_UTAH)
            continue
        row, column = row - 2 * direction, column + 2 * direction
        if direction > 0 and (row < 0 or column >= columns):
            row, column, direction = row + 1, column + 3, -1
        elif direction < 0 and (row >= rows or column < 0):
            row, column, direction = row + 3, column + 1, 1
            if row >= rows and column >= columns:
                return count
            shape = _select_shape(row, column, rows, columns)


@kernel(allocates=False, inline=True)
def _select_shape(row: int, column: int, rows: int, columns: int) -> int:
    """Return the index in _CODEWORD_SHAPES of the codeword that starts an upward sweep at an anchor."""
    if row == rows and column == 0:
        return 0
    if row == rows - 2 and column == 0 and columns % 8:
        return 1 if columns % 4 else 2
    return 3 if row == rows + 4 and column == 2 and columns % 8 == 0 else _UTAH


@kernel(allocates=False, inline=True)
def _locate_bit(shape: int, bit: int, row: int, column: int, rows: int, columns: int) -> tuple[int, int]:
    """Return the position in the mapping matrix of a codeword's `bit`, wrapped as ISO/IEC 16022 says."""
    down, across = _CODEWORD_SHAPES[shape, bit, 0], _CODEWORD_SHAPES[shape, bit, 1]
    if shape != _UTAH:
        return down + rows * (down < 0), across + columns * (across < 0)
    row, column = row + down, column + across
    if row < 0:
        row, column = row + rows, column + 4 - (rows + 4) % 8
    if column < 0:
        row, column = (row + 4 - (columns + 4) % 8) % rows, column + columns
    return row, column
