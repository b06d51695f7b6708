"""Encodes batches of equal-length payloads as data codewords, in encodation modes that the caller sets.

zint encodes one symbol at a time and chooses the modes itself; a marker may have chosen others.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from partsight._jit import kernel
from partsight.marks.codec.encodation import (
    C40_SETS,
    DIGIT_PAIRS,
    EDIFACT_UNLATCH,
    FNC1,
    GROUP_SEPARATOR,
    LATCH_BASE256,
    LATCH_C40,
    LATCH_EDIFACT,
    LATCH_TEXT,
    LATCH_X12,
    PAD,
    SHIFT_COUNT,
    SHIFTED_UPPER_SHIFT,
    TEXT_SETS,
    UNLATCH,
    UPPER_SHIFT,
    X12_SET,
    compute_randomising_offset,
)

type Bytes = NDArray[np.uint8]

ASCII = 0
SINGLE_DIGITS = 1  # ASCII from a marker that does not pair digits.
_MAX_CODEWORDS_PER_BYTE = 6  # An upper bound for the buffer, including a latch and an unlatch.
_ZERO, _NINE = ord("0"), ord("9")
_POSITIONS = range(1, 4096)  # Exceeds the codeword count of any payload that could fit.
# Indexed by codeword position from 0. The first pad of a symbol is not randomised.
PADS = np.array(
    [(PAD + compute_randomising_offset(position, 253) - 1) % 254 + 1 for position in _POSITIONS], np.uint8
)
_BASE256_OFFSETS = np.array([compute_randomising_offset(position, 255) for position in _POSITIONS], np.int16)


@dataclass(frozen=True, slots=True)
class EncodationPlan:
    """One valid way to encode a payload."""

    latches: bytes  # For each byte of the body: `ASCII`, `SINGLE_DIGITS` or the latch of an encodation.
    header: bytes = b""  # Codewords before the body: FNC1, a macro or an ECI.
    prefix_length: int = 0  # Leading payload bytes that the header replaces.
    fnc1: bool = False  # Separators are FNC1, not the character GS.
    alternative_ending: bool = False  # Pad a final C40 triple, and omit the length of a final Base256 run.


def encode_payloads(payloads: Bytes, plan: EncodationPlan, capacity: int) -> tuple[Bytes, NDArray[np.bool_]]:
    """Return the (n, `capacity`) padded data codewords of (n, length) `payloads`, and a mask of which fit."""
    bodies = np.array(payloads[:, plan.prefix_length : plan.prefix_length + len(plan.latches)], order="C")
    latches = np.frombuffer(plan.latches, np.uint8).copy()
    buffer = np.zeros(len(plan.header) + _MAX_CODEWORDS_PER_BYTE * len(latches) + capacity, np.uint8)
    buffer[: len(plan.header)] = list(plan.header)
    codewords, fits = np.zeros((len(bodies), capacity), np.uint8), np.zeros(len(bodies), bool)
    ends = np.append(np.flatnonzero(np.diff(latches)) + 1, len(latches))
    values = _VALUE_TABLES[int(plan.fnc1)]
    _encode_rows(
        bodies,
        latches,
        ends,
        values,
        plan.fnc1,
        plan.alternative_ending,
        len(plan.header),
        buffer,
        codewords,
        fits,
    )
    return codewords, fits


def _list_shifted_values(sets: Sequence[bytes], fnc1: bool) -> list[list[int]]:
    """Return the C40 or Text values of each of the 256 bytes, given the mode's character `sets`."""
    values: dict[int, list[int]] = {}
    for shift, members in enumerate(sets):
        for index, byte in enumerate(members):
            if byte not in values or fnc1:  # GS is in two sets; the later entry is FNC1.
                values[byte] = [shift - 1, index] if shift else [index + SHIFT_COUNT]
    upper = [SHIFTED_UPPER_SHIFT[0] - 1, SHIFTED_UPPER_SHIFT[1]]
    return [values[byte] for byte in range(128)] + [upper + values[byte] for byte in range(128)]


def _build_value_table(fnc1: bool) -> Bytes:
    """Return a (3, 256, 5) table for C40, Text and X12: each byte's value count, then its values.

    A count of 0 means that the mode cannot encode the byte.
    """
    x12 = [[X12_SET.index(byte)] if byte in X12_SET else [] for byte in range(256)]
    tables = (_list_shifted_values(C40_SETS, fnc1), _list_shifted_values(TEXT_SETS, fnc1), x12)
    return np.array([[[len(row), *row, 0, 0, 0, 0][:5] for row in table] for table in tables], np.uint8)


_VALUE_TABLES = (_build_value_table(False), _build_value_table(True))


@kernel
def _encode_rows(
    bodies: Bytes,
    latches: Bytes,
    ends: NDArray[np.intp],
    values: Bytes,
    fnc1: bool,
    alternative_ending: bool,
    header_length: int,
    buffer: Bytes,
    codewords: Bytes,
    fits: NDArray[np.bool_],
) -> None:
    """Encode each row of `bodies` into `codewords`, and set `fits`.

    `ends` bounds the runs of equal `latches`. What a mode cannot encode of its run falls back to ASCII.
    """
    capacity = codewords.shape[1]
    for row in range(bodies.shape[0]):
        body, read_index, write_index = bodies[row], 0, header_length
        for end in ends:
            latch = latches[end - 1]
            if latch == LATCH_BASE256:
                read_index, write_index = _encode_base256(
                    body, read_index, end, buffer, write_index, capacity, alternative_ending
                )
            elif latch == LATCH_EDIFACT:
                read_index, write_index = _encode_edifact(
                    body, read_index, end, buffer, write_index, capacity
                )
            elif latch > SINGLE_DIGITS:
                buffer[write_index] = latch
                table = values[0 if latch == LATCH_C40 else 1 if latch == LATCH_TEXT else 2]
                padding = 0 if latch == LATCH_X12 else 2 if alternative_ending else 1
                read_index, write_index = _encode_triples(
                    body, read_index, end, table, buffer, write_index + 1, capacity, padding
                )
            read_index, write_index = (
                end,
                _encode_ascii(body, read_index, end, buffer, write_index, latch != SINGLE_DIGITS, fnc1),
            )
        fits[row] = write_index <= capacity
        for index in range(capacity):
            codewords[row, index] = (
                buffer[index] if index < write_index else PAD if index == write_index else PADS[index]
            )


@kernel(inline=True)
def _encode_ascii(
    body: Bytes, read_index: int, end: int, output: Bytes, write_index: int, paired: bool, fnc1: bool
) -> int:
    """Encode `body[read_index:end]` in ASCII mode at `output[write_index]`; return the new write index."""
    while read_index < end:
        byte = body[read_index]
        read_index += 1
        if paired and _ZERO <= byte <= _NINE and read_index < end and _ZERO <= body[read_index] <= _NINE:
            output[write_index] = DIGIT_PAIRS + 10 * (byte - _ZERO) + body[read_index] - _ZERO
            read_index += 1
        elif byte > 127:
            output[write_index] = UPPER_SHIFT
            write_index += 1
            output[write_index] = byte - 127
        else:
            output[write_index] = FNC1 if fnc1 and byte == GROUP_SEPARATOR else byte + 1
        write_index += 1
    return write_index


@kernel(inline=True)
def _encode_triples(
    body: Bytes,
    read_index: int,
    end: int,
    table: Bytes,
    output: Bytes,
    write_index: int,
    capacity: int,
    padding: int,
) -> tuple[int, int]:
    """Encode `body[read_index:end]` in C40, Text or X12 by `table`; return the new read and write indices.

    `padding` sets when two final values get a third: 0 never, 1 if that fills the symbol, 2 always.
    """
    packed = pending_count = 0
    for index in range(read_index, end):
        count = table[body[index], 0]
        if count == 0:
            break
        for value in range(count):
            packed, pending_count = 40 * packed + table[body[index], 1 + value], pending_count + 1
            if pending_count == 3:
                output[write_index], output[write_index + 1] = (packed + 1) >> 8, (packed + 1) & 255
                read_index, write_index, packed, pending_count = (
                    index + (value + 1 == count),
                    write_index + 2,
                    0,
                    0,
                )
    if pending_count == 2 and (
        padding == 2 or (padding == 1 and end == body.size and write_index + 2 == capacity)
    ):
        output[write_index], output[write_index + 1] = (40 * packed + 1) >> 8, (40 * packed + 1) & 255
        read_index, write_index = end, write_index + 2
    if (
        write_index + (read_index < body.size) < capacity
    ):  # A symbol's last codeword is ASCII without an unlatch.
        output[write_index] = UNLATCH
        write_index += 1
    return read_index, write_index


@kernel(inline=True)
def _encode_edifact(
    body: Bytes, read_index: int, end: int, output: Bytes, write_index: int, capacity: int
) -> tuple[int, int]:
    """Encode `body[read_index:end]` in EDIFACT mode; return the new read and write indices."""
    output[write_index] = LATCH_EDIFACT
    write_index += 1
    count = 4
    while (
        count == 4 and capacity - write_index > 2
    ):  # A symbol's last two codewords are ASCII without an unlatch.
        packed = count = 0
        while count < 4 and read_index < end and 32 <= body[read_index] <= 94:
            packed |= (body[read_index] & 63) << (18 - 6 * count)
            read_index, count = read_index + 1, count + 1
        if count < 4:
            packed |= EDIFACT_UNLATCH << (18 - 6 * count)
        for byte_index in range(min(count + 1, 3)):
            output[write_index] = (packed >> (16 - 8 * byte_index)) & 255
            write_index += 1
    return read_index, write_index


@kernel(inline=True)
def _encode_base256(
    body: Bytes,
    read_index: int,
    end: int,
    output: Bytes,
    write_index: int,
    capacity: int,
    alternative_ending: bool,
) -> tuple[int, int]:
    """Encode `body[read_index:end]` in Base256 mode; return the new read and write indices.

    The run must be under 250 bytes, which exceeds the capacity of any single-block symbol.
    """
    output[write_index] = LATCH_BASE256
    length = (
        0
        if alternative_ending and end == body.size and write_index + 2 + end - read_index == capacity
        else end - read_index
    )
    for index in range(read_index - 1, end):
        write_index += 1
        output[write_index] = (
            (length if index < read_index else body[index]) + _BASE256_OFFSETS[write_index]
        ) & 255
    return end, write_index + 1
