"""The 48 sizes of ECC200 symbols: ISO/IEC 16022 and its rectangular extension, ISO/IEC 21471."""

from dataclasses import astuple, dataclass

import numpy as np


@dataclass(frozen=True, slots=True)
class SymbolSize:
    """A symbol's side lengths in modules, its data regions, and its Reed-Solomon parameters."""

    rows: int
    columns: int
    regions_down: int
    regions_across: int
    ecc_codeword_count: int
    block_count: int = 1

    @property
    def mapping_shape(self) -> tuple[int, int]:
        """The rows and columns of the mapping matrix: the modules without finder and alignment patterns."""
        return self.rows - 2 * self.regions_down, self.columns - 2 * self.regions_across

    @property
    def codeword_count(self) -> int:
        """The number of data and ECC codewords."""
        rows, columns = self.mapping_shape
        return rows * columns // 8

    @property
    def data_codeword_count(self) -> int:
        """The number of data codewords."""
        return self.codeword_count - self.ecc_codeword_count


# Side, data regions per side, ECC codewords, blocks.
_SQUARE_SIZES = (
    (10, 1, 5, 1), (12, 1, 7, 1), (14, 1, 10, 1), (16, 1, 12, 1), (18, 1, 14, 1), (20, 1, 18, 1),
    (22, 1, 20, 1), (24, 1, 24, 1), (26, 1, 28, 1), (32, 2, 36, 1), (36, 2, 42, 1), (40, 2, 48, 1),
    (44, 2, 56, 1), (48, 2, 68, 1), (52, 2, 84, 2), (64, 4, 112, 2), (72, 4, 144, 4), (80, 4, 192, 4),
    (88, 4, 224, 4), (96, 4, 272, 4), (104, 4, 336, 6), (120, 6, 408, 6), (132, 6, 496, 8), (144, 6, 620, 10),
)  # fmt: skip
# Rows, columns, data regions across, ECC codewords.
_RECTANGULAR_SIZES = (
    (8, 18, 1, 7), (8, 32, 2, 11), (12, 26, 1, 14), (12, 36, 2, 18), (16, 36, 2, 24), (16, 48, 2, 28),
    (8, 48, 2, 15), (8, 64, 4, 18), (8, 80, 4, 22), (8, 96, 4, 28), (8, 120, 6, 32), (8, 144, 6, 36),
    (12, 64, 4, 27), (12, 88, 4, 36), (16, 64, 4, 36), (20, 36, 2, 28), (20, 44, 2, 34), (20, 64, 4, 42),
    (22, 48, 2, 38), (24, 48, 2, 41), (24, 64, 4, 46), (26, 40, 2, 38), (26, 48, 2, 42), (26, 64, 4, 50),
)  # fmt: skip

SIZES: tuple[SymbolSize, ...] = (
    *(
        SymbolSize(side, side, regions, regions, ecc_count, blocks)
        for side, regions, ecc_count, blocks in _SQUARE_SIZES
    ),
    *(
        SymbolSize(rows, columns, 1, regions, ecc_count)
        for rows, columns, regions, ecc_count in _RECTANGULAR_SIZES
    ),
)
"""In zint's order: `SIZES[n - 1]` is its version n."""

SIZE_BY_SHAPE: dict[tuple[int, int], SymbolSize] = {(size.rows, size.columns): size for size in SIZES}

SIZE_TABLE = np.array([astuple(size) for size in SIZES], np.intp)
"""(48, 6): the fields of each of SIZES, for kernels."""

MIN_SIDE_MODULES = min(size.rows for size in SIZES)
MAX_SIDE_MODULES = max(size.columns for size in SIZES)
MAX_CODEWORDS = max(size.codeword_count for size in SIZES)
MAX_BLOCK_ECC_CODEWORDS = max(size.ecc_codeword_count // size.block_count for size in SIZES)

ORIENTED_SHAPES = np.array(sorted({*SIZE_BY_SHAPE, *(shape[::-1] for shape in SIZE_BY_SHAPE)}), np.intp)
"""(n, 2): the rows and columns of every size, and of its transpose."""
