"""Matrix products with packed digits, one byte at a time through lookup tables of all its partial sums.

A byte holds eight binary digits, or five ternary ones. Each nonzero value of each digit selects one row of
the real factor, called a term. Both factors are laid out for the CPU cache: digits are (words, rows), and
real matrices are (groups, rows, LANE_COUNT), with `LANE_COUNT` columns in each group.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from partsight._jit import kernel
from partsight.mixture.bits import PackedBits, PackedBytes
from partsight.mixture.simd_vector import (
    LANE_COUNT,
    add_vectors,
    allocate_aligned,
    allocate_aligned_zeros,
    broadcast_scalar,
    load_vector,
    store_vector,
)

PackedWords = NDArray[np.uint32]
Float64Array = NDArray[np.float64]

_WORD_BYTES = 4  # The lookup tables of one word fit the L1 cache.
_TABLE_SIZE = 256  # One entry for each value of a byte.
_TERNARY_DIGITS = 5  # Per byte: 3 ** 5 is 243.
# Each five-bit number, read in base 3.
_TERNARY_VALUES = np.array([int(f"{bits:b}", 3) for bits in range(1 << _TERNARY_DIGITS)], np.uint8)


@dataclass(frozen=True, slots=True, eq=False)
class DigitMatrix:
    """Samples as a matrix of zeros and ones with a column for each term.

    Binary samples have one term for each feature. Those with unknown bits have two, of which the first is
    set for a one, and the second for a zero.
    """

    words: PackedWords  # (words, rows)
    radix: int

    @classmethod
    def from_bits(cls, bits: PackedBits) -> DigitMatrix:
        """Convert `bits` to binary digits, or to ternary ones if any bit can be unknown."""
        radix, codes = 2, bits.values
        if bits.known is not None:
            radix, codes = 3, np.empty((len(bits), -(-bits.n_features // _TERNARY_DIGITS)), np.uint8)
            known = np.pad(bits.known, ((0, 0), (0, 1)))
            _encode_ternary(np.pad(bits.values, ((0, 0), (0, 1))) & known, known, codes)
        padded = np.ascontiguousarray(np.pad(codes, ((0, 0), (0, -codes.shape[1] % _WORD_BYTES))))
        return cls(np.array(padded.view("<u4").T, np.uint32, order="C"), radix)

    @property
    def row_count(self) -> int:
        return int(self.words.shape[1])

    def multiply(self, weights: Float64Array, offsets: Float64Array) -> Float64Array:
        """Return the grouped `self @ weights + offsets`, for `weights` from `group_terms`.

        `offsets` has `LANE_COUNT` values for each group.
        """
        tables = allocate_aligned_zeros(_WORD_BYTES * _TABLE_SIZE, LANE_COUNT)
        out = allocate_aligned(len(weights), self.row_count, LANE_COUNT)
        for group_weights, group_offsets, group_out in zip(weights, offsets, out, strict=True):
            _multiply_group(self.words, self.radix, group_weights, group_offsets.ravel(), group_out, tables)
        return out

    def add_transposed_product(self, weights: Float64Array, out: Float64Array) -> None:
        """Compute `out += self.T @ weights` for `weights` (row per sample), and `out` (row per term)."""
        tables = allocate_aligned_zeros(_WORD_BYTES * _TABLE_SIZE, LANE_COUNT)
        rows = np.empty(self.row_count, np.uint32)
        for group_weights, group_out in zip(weights, out, strict=True):
            nonzero_rows = rows[: _list_nonzero_rows(group_weights, rows)]
            _add_transposed_group_product(
                self.words, self.radix, group_weights, nonzero_rows, group_out, tables
            )


def group_terms(*planes: NDArray[np.number]) -> Float64Array:
    """Return the zero-padded (groups, terms, LANE_COUNT) factor for the (columns, features) `planes`.

    Binary digits take one plane. Ternary digits take the weights of ones, then those of zeros.
    """
    column_count, feature_count = planes[0].shape
    word_digits = _WORD_BYTES * (8 if len(planes) == 1 else _TERNARY_DIGITS)
    padded_count, group_count = feature_count + -feature_count % word_digits, -(-column_count // LANE_COUNT)
    groups = allocate_aligned_zeros(group_count, padded_count, len(planes), LANE_COUNT)
    for plane_index, plane in enumerate(planes):
        for column, weights in enumerate(plane):
            groups[column // LANE_COUNT, :feature_count, plane_index, column % LANE_COUNT] = weights
    return groups.reshape(group_count, -1, LANE_COUNT)


def ungroup_columns(groups: Float64Array, column_count: int) -> Float64Array:
    """Convert (groups, rows, LANE_COUNT) `groups` to (column_count, rows)."""
    return np.ascontiguousarray(groups.transpose(0, 2, 1)).reshape(-1, groups.shape[1])[:column_count]


@kernel(allocates=False)
def _encode_ternary(ones: PackedBytes, known: PackedBytes, codes: PackedBytes) -> None:
    """Write five digits to each byte of `codes`: 0 for an unknown bit, 1 for a one and 2 for a zero.

    The packed `ones` and `known` need one byte of padding after each row.
    """
    for row in range(codes.shape[0]):
        for index in range(codes.shape[1]):
            byte, shift = index * _TERNARY_DIGITS >> 3, 16 - _TERNARY_DIGITS - (index * _TERNARY_DIGITS & 7)
            known_bits = (known[row, byte] << 8 | known[row, byte + 1]) >> shift & 31
            one_bits = (ones[row, byte] << 8 | ones[row, byte + 1]) >> shift & 31
            codes[row, index] = 2 * _TERNARY_VALUES[known_bits] - _TERNARY_VALUES[one_bits]


@kernel(inline=True, allocates=False)
def _fill_table(
    weights: Float64Array, first_term: int, radix: int, digit_count: int, tables: Float64Array, start: int
) -> None:
    """Fill the table at `start`, whose first entry is zero, with the sums of the terms from `first_term`.

    `radix` and `digit_count` must be constants, so that the loops unroll.
    """
    stride = 1
    for digit in range(digit_count - 1, -1, -1):
        term = first_term + digit * (radix - 1)
        first_weight, second_weight = load_vector(weights, term), load_vector(weights, term + radix - 2)
        for lower in range(start, start + stride):
            entry = load_vector(tables, lower)
            store_vector(tables, lower + stride, add_vectors(entry, first_weight))
            if radix == 3:
                store_vector(tables, lower + 2 * stride, add_vectors(entry, second_weight))
        stride *= radix


@kernel(inline=True, allocates=False)
def _drain_table(
    tables: Float64Array, start: int, radix: int, digit_count: int, out: Float64Array, first_term: int
) -> None:
    """Add each entry of the table at `start` to its terms in `out`, and zero it: `_fill_table` transposed."""
    zero, stride = broadcast_scalar(0.0), 1 << 7 if radix == 2 else 3 ** (_TERNARY_DIGITS - 1)
    # The entries with one top digit sum to its term; adding them to the lowest removes that digit.
    for digit in range(digit_count):
        term, first_total, second_total = first_term + digit * (radix - 1), zero, zero
        for lower in range(start, start + stride):
            upper = load_vector(tables, lower + stride)
            store_vector(tables, lower + stride, zero)
            first_total = add_vectors(first_total, upper)
            if radix == 3:
                second = load_vector(tables, lower + 2 * stride)
                store_vector(tables, lower + 2 * stride, zero)
                second_total, upper = add_vectors(second_total, second), add_vectors(upper, second)
            store_vector(tables, lower, add_vectors(load_vector(tables, lower), upper))
        store_vector(out, term, add_vectors(load_vector(out, term), first_total))
        if radix == 3:
            store_vector(out, term + 1, add_vectors(load_vector(out, term + 1), second_total))
        stride //= radix
    store_vector(tables, start, zero)


@kernel(allocates=False)
def _multiply_group(
    words: PackedWords,
    radix: int,
    weights: Float64Array,
    offsets: Float64Array,
    out: Float64Array,
    tables: Float64Array,
) -> None:
    """Write `words @ weights + offsets` to `out` for one group of columns, with `tables` as scratch space."""
    for row in range(out.shape[0]):
        store_vector(out, row, load_vector(offsets, 0))
    for word_index in range(words.shape[0]):
        for byte in range(_WORD_BYTES):
            if radix == 2:
                _fill_table(weights, (word_index * _WORD_BYTES + byte) * 8, 2, 8, tables, byte * _TABLE_SIZE)
            else:
                first_term = (word_index * _WORD_BYTES + byte) * 2 * _TERNARY_DIGITS
                _fill_table(weights, first_term, 3, _TERNARY_DIGITS, tables, byte * _TABLE_SIZE)
        row_words = words[word_index]
        for row in range(row_words.size):
            word, total = np.int64(row_words[row]), load_vector(out, row)
            for byte in range(_WORD_BYTES):
                total = add_vectors(total, load_vector(tables, byte * _TABLE_SIZE + (word >> 8 * byte & 255)))
            store_vector(out, row, total)


@kernel(allocates=False)
def _list_nonzero_rows(weights: Float64Array, rows: PackedWords) -> int:
    """Write the indices of the nonzero rows of `weights` to `rows`, and return their count.

    With many features, a sample's responsibility is zero for all but one component.
    """
    count = 0
    for row in range(weights.shape[0]):
        is_nonzero = False
        for lane in range(LANE_COUNT):
            is_nonzero |= weights[row, lane] != 0
        rows[count] = row
        count += is_nonzero
    return count


@kernel(allocates=False)
def _add_transposed_group_product(
    words: PackedWords,
    radix: int,
    weights: Float64Array,
    rows: PackedWords,
    out: Float64Array,
    tables: Float64Array,
) -> None:
    """Compute `out += words.T @ weights` over `rows` for one group; `tables` starts and ends as zeros."""
    for word_index in range(words.shape[0]):
        row_words = words[word_index]
        for row in rows:
            word, weight = np.int64(row_words[row]), load_vector(weights, row)
            for byte in range(_WORD_BYTES):
                entry = byte * _TABLE_SIZE + (word >> 8 * byte & 255)
                store_vector(tables, entry, add_vectors(load_vector(tables, entry), weight))
        for byte in range(_WORD_BYTES):
            if radix == 2:
                _drain_table(tables, byte * _TABLE_SIZE, 2, 8, out, (word_index * _WORD_BYTES + byte) * 8)
            else:
                first_term = (word_index * _WORD_BYTES + byte) * 2 * _TERNARY_DIGITS
                _drain_table(tables, byte * _TABLE_SIZE, 3, _TERNARY_DIGITS, out, first_term)
