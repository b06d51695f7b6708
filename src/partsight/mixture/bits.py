"""Bit-packed binary samples, with an optional mask of known bits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from partsight.errors import InputError

PackedBytes = NDArray[np.uint8]

_BLOCK_CELLS = 1 << 17  # A block fits the CPU cache, and a sparse matrix is never densified whole.


@dataclass(frozen=True, slots=True, eq=False)
class PackedBits:
    """Rows packed as by `numpy.packbits(bits, axis=1)`; never copied whole, so a memory map works."""

    values: PackedBytes
    n_features: int
    known: PackedBytes | None = None  # A mask packed like `values`; None if all bits are known.

    def __post_init__(self) -> None:
        shape = (len(self.values), -(-self.n_features // 8))
        for plane in (self.values, self.values if self.known is None else self.known):
            if plane.dtype != np.uint8 or plane.shape != shape or plane.size == 0:
                raise InputError(
                    f"{self.n_features} features need a uint8 array shaped {shape} with at least one row, "
                    f"not {plane.dtype} shaped {plane.shape}; pack them with numpy.packbits(bits, axis=1)."
                )

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | NDArray[Any]) -> PackedBits:
        return PackedBits(
            self.values[rows], self.n_features, None if self.known is None else self.known[rows]
        )

    @property
    def shape(self) -> tuple[int, int]:
        """The unpacked shape: (samples, features)."""
        return len(self), self.n_features

    def split_planes(self) -> list[PackedBytes]:
        """Return the packed mask of known ones and, if any bit can be unknown, that of known zeros."""
        return [self.values] if self.known is None else [self.values & self.known, ~self.values & self.known]

    def unpack_signs(self) -> NDArray[np.int8]:
        """Return a (samples, features) array with +1 for a one, -1 for a zero and 0 for an unknown bit."""
        ones, *zeros = (
            np.unpackbits(plane, axis=1, count=self.n_features).view(np.int8) for plane in self.split_planes()
        )
        return np.asarray(ones - (zeros[0] if zeros else 1 - ones), np.int8)


def pack_bits(table: Any, column_names: Sequence[str] | None = None) -> PackedBits:
    """Pack `table`, a 2-D array or CSR matrix of 0, 1 and NaN.

    Any other value raises `InputError`, which names its column from `column_names` if those are given.
    """
    row_count, feature_count = table.shape
    values = np.empty((row_count, -(-feature_count // 8)), np.uint8)
    known = None
    block_rows = max(1, _BLOCK_CELLS // feature_count)
    for start in range(0, row_count, block_rows):
        block = table[start : start + block_rows]
        block = block if isinstance(block, np.ndarray) else block.toarray()
        ones = block if block.dtype == bool else block == 1
        values[start : start + block_rows] = np.packbits(ones, axis=1)
        if block.dtype == bool or (binary := ones | (block == 0)).all():
            continue
        if (invalid := ~binary & (block == block)).any():
            row, column = np.argwhere(invalid)[0]
            raise InputError(
                f"Row {start + row}, column {column if column_names is None else column_names[column]} holds "
                f"{block[row, column]}; a bit must be 0, 1 or unknown (NaN)."
            )
        known = np.full_like(values, 255) if known is None else known
        known[start : start + block_rows] = np.packbits(binary, axis=1)
    return PackedBits(values, feature_count, known)
