"""Decoding of the data codewords of an ECC200 symbol into its message (ISO/IEC 16022)."""

import string

import numpy as np
from numpy.typing import NDArray

from partsight._jit import kernel
from partsight.marks.arithmetic import erase_literal
from partsight.marks.message import StructuredAppend, SymbolMessage

PAD = 129
DIGIT_PAIRS = 130
LATCH_C40 = 230
LATCH_BASE256 = 231
FNC1 = 232
STRUCTURED_APPEND = 233
READER_PROGRAMMING = 234
UPPER_SHIFT = 235
MACRO_05 = 236
MACRO_06 = 237
LATCH_X12 = 238
LATCH_TEXT = 239
LATCH_EDIFACT = 240
ECI = 241
UNLATCH = 254
EDIFACT_UNLATCH = 31
LATCHES = (LATCH_C40, LATCH_TEXT, LATCH_X12, LATCH_EDIFACT, LATCH_BASE256)

GROUP_SEPARATOR = 29
MACRO_HEADERS = {MACRO_05: b"[)>\x1e05\x1d", MACRO_06: b"[)>\x1e06\x1d"}
MACRO_TRAILER = b"\x1e\x04"

# C40 and Text have a basic set, whose values 0 to 2 shift the next value into one of three more sets.
SHIFT_COUNT = 3
_CONTROLS = bytes(range(32))
_PUNCTUATION = b"!\"#$%&'()*+,-./:;<=>?@[\\]^_\x1d"  # The last is FNC1.
_CAPITALS = b" " + (string.digits + string.ascii_uppercase).encode()
_LOWER_CASE = bytes(range(96, 128))
C40_SETS = (_CAPITALS, _CONTROLS, _PUNCTUATION, _LOWER_CASE)
TEXT_SETS = (_CAPITALS.lower(), _CONTROLS, _PUNCTUATION, _LOWER_CASE.upper())
SHIFTED_UPPER_SHIFT = (2, 30)  # Set and value.
X12_SET = b"\r*>" + _CAPITALS

# The same sets for kernels: (C40, Text or X12; set; value), with -1 for an illegal value.
_CHARACTERS = np.array(
    [
        [
            [-1] * start + list(characters) + [-1] * (40 - start - len(characters))
            for start, characters in sets
        ]
        for sets in (
            zip((SHIFT_COUNT, 0, 0, 0), C40_SETS, strict=True),
            zip((SHIFT_COUNT, 0, 0, 0), TEXT_SETS, strict=True),
            [(0, X12_SET)] * len(C40_SETS),
        )
    ],
    np.int16,
)
_MACRO_HEADERS = np.array([list(MACRO_HEADERS[macro]) for macro in (MACRO_05, MACRO_06)], np.uint8)
_MACRO_LENGTH = _MACRO_HEADERS.shape[1]
_widen = erase_literal  # A codeword is a uint8 within a kernel, whose differences would be unsigned.
_INVALID = -1  # In place of an index into the codewords.

type _Output = NDArray[np.uint8]
"""(2, n): the message bytes, and the latch of each one's encodation."""


def decode_codewords(codewords: bytes) -> SymbolMessage | None:
    """Return the message in the corrected data `codewords`, or None if they violate the symbology."""
    return _decode_with_latches(codewords)[0]


def decode_latches(codewords: bytes) -> bytes:
    """Return, for each message byte in the valid `codewords`, the latch of its encodation; 0 for ASCII."""
    message, output = _decode_with_latches(codewords)
    assert message
    return output[1, : len(message.data)].tobytes()


def compute_randomising_offset(position: int, period: int) -> int:
    """Return the randomising offset at the 1-based `position`; `period` is 253 for pads, 255 for Base256."""
    return 149 * position % period + 1


_BASE256_OFFSETS = np.array([compute_randomising_offset(position, 255) for position in range(255)], np.int16)


def _decode_with_latches(codewords: bytes) -> tuple[SymbolMessage | None, _Output]:
    """Return the message in `codewords` or None, and the output of the kernel that decoded it."""
    output = np.zeros((2, 2 * len(codewords) + _MACRO_LENGTH + len(MACRO_TRAILER)), np.uint8)
    header, start = None, 0
    if codewords and codewords[0] == STRUCTURED_APPEND:
        if not (header := _parse_structured_append(codewords)):
            return None, output
        start = 4
    length, gs1, programming, industry_fnc1, has_macro, eci_changes = _decode_data(codewords, start, output)
    if length == _INVALID:
        return None, output
    data = output[0, :length].tobytes() + MACRO_TRAILER * has_macro
    return SymbolMessage(data, gs1, header, programming, tuple(eci_changes), industry_fnc1), output


def _parse_structured_append(codewords: bytes) -> StructuredAppend | None:
    """Return the three-codeword header that follows the first of `codewords`, or None if it is illegal."""
    if len(codewords) < 4:
        return None
    position, count_complement = divmod(codewords[1], 16)
    header = StructuredAppend(position + 1, 17 - count_complement, (codewords[2], codewords[3]))
    return header if header.position <= header.count <= 16 else None


@kernel
def _decode_data(
    codewords: bytes, index: int, output: _Output
) -> tuple[int, bool, bool, bool, bool, list[tuple[int, int]]]:
    """Decode `codewords` from `index` up to the first pad into the zeroed `output`.

    Return the byte count, or _INVALID; whether they are GS1 data, reader programming, an industry's format or
    a macro; and the ECI changes. Later pads are not validated: some encoders do not randomise them.
    """
    end, length, has_macro = len(codewords), erase_literal(0), False
    eci_changes = []
    programming = index == 0 and end > 0 and codewords[0] == READER_PROGRAMMING
    index += programming
    gs1 = index < end and codewords[index] == FNC1
    index += gs1
    # A first letter or digit pair followed by FNC1 names a format.
    first = codewords[index] if not gs1 and index + 1 < end and codewords[index + 1] == FNC1 else 0
    industry_fnc1 = DIGIT_PAIRS <= first < LATCH_C40 or (0 < first < PAD and 97 <= (first - 1) | 32 <= 122)
    skipped_index = index + 1 if industry_fnc1 else -1
    while 0 <= index < end and codewords[index] != PAD:
        codeword, start = _widen(codewords[index]), length
        index += 1
        if 0 < codeword < PAD:
            output[0, length], length = codeword - 1, length + 1
        elif DIGIT_PAIRS <= codeword < LATCH_C40:
            tens, units = divmod(codeword - DIGIT_PAIRS, 10)
            output[0, length], output[0, length + 1], length = 48 + tens, 48 + units, length + 2
        elif codeword == FNC1:
            output[0, length] = GROUP_SEPARATOR
            length += index - 1 != skipped_index
        elif codeword == UPPER_SHIFT and index < end and 0 < codewords[index] < PAD:
            output[0, length], length, index = codewords[index] + 127, length + 1, index + 1
        elif MACRO_05 <= codeword <= MACRO_06 and length == 0:
            for offset in range(_MACRO_LENGTH):
                output[0, offset] = _MACRO_HEADERS[codeword - MACRO_05, offset]
            length, has_macro = _MACRO_LENGTH, True
        elif codeword == ECI:
            index, eci = _read_eci(codewords, index)
            eci_changes.append((length, eci))
        elif codeword == UNLATCH:  # Some encoders unlatch at the end of the data although they are in ASCII.
            index = index if index == end or codewords[index] == PAD else _INVALID
        else:
            index, length = _decode_latched_run(codewords, index, codeword, output[0], length)
            for offset in range(start, length):
                output[1, offset] = codeword
    return length if index >= 0 else _INVALID, gs1, programming, industry_fnc1, has_macro, eci_changes


@kernel(allocates=False, inline=True)
def _decode_latched_run(
    codewords: bytes, index: int, latch: int, data: NDArray[np.uint8], length: int
) -> tuple[int, int]:
    """Append to `data[:length]` the run of `codewords` at `index` in the encodation of `latch`.

    Return the index at which ASCII encodation resumes, or _INVALID, and the new length. So do the next three.
    """
    if latch == LATCH_EDIFACT:
        return _decode_edifact(codewords, index, data, length)
    if latch == LATCH_BASE256:
        return _decode_base256(codewords, index, data, length)
    if latch == LATCH_C40 or LATCH_X12 <= latch <= LATCH_TEXT:
        return _decode_triples(codewords, index, latch, data, length)
    return _INVALID, length


@kernel(allocates=False, inline=True)
def _decode_triples(
    codewords: bytes, index: int, latch: int, data: NDArray[np.uint8], length: int
) -> tuple[int, int]:
    """Decode a C40, Text or X12 run: three values per codeword pair. An odd last codeword is ASCII."""
    sets, shift, upper = _CHARACTERS[(latch == LATCH_TEXT) + 2 * (latch == LATCH_X12)], 0, 0
    while index + 1 < len(codewords) and codewords[index] != UNLATCH:
        packed, index = 256 * _widen(codewords[index]) + _widen(codewords[index + 1]) - 1, index + 2
        if not 0 <= packed < 40**3:
            return _INVALID, length
        for value in (packed // 40**2, packed // 40 % 40, packed % 40):
            if sets[shift, value] >= 0:
                data[length], length, shift, upper = sets[shift, value] + upper, length + 1, 0, 0
            elif shift == 0:
                shift = value + 1
            elif shift == SHIFTED_UPPER_SHIFT[0] and value == SHIFTED_UPPER_SHIFT[1]:
                shift, upper = 0, 128
            else:
                return _INVALID, length
    return index + (index < len(codewords) and codewords[index] == UNLATCH), length


@kernel(allocates=False, inline=True)
def _decode_edifact(codewords: bytes, index: int, data: NDArray[np.uint8], length: int) -> tuple[int, int]:
    """Decode an EDIFACT run: four 6-bit values per three codewords."""
    while index + 3 <= len(codewords):
        packed = 0
        for offset in range(3):
            packed = 256 * packed + _widen(codewords[index + offset])
        for slot in range(4):
            value = packed >> (18 - 6 * slot) & 63
            if value == EDIFACT_UNLATCH:
                return index + min(slot + 1, 3), length
            data[length], length = value + 64 * (value < 32), length + 1
        index += 3
    return index, length


@kernel(allocates=False, inline=True)
def _decode_base256(codewords: bytes, index: int, data: NDArray[np.uint8], length: int) -> tuple[int, int]:
    """Decode a Base256 run, whose length field is 0 if it fills the symbol."""
    count, index = _read_base256_byte(codewords, index), index + 1
    if count == 0:
        count = len(codewords) - index
    elif count >= 250:
        count, index = 250 * (count - 249) + _read_base256_byte(codewords, index), index + 1
    if count < 0 or index + count > len(codewords):
        return _INVALID, length
    for offset in range(count):
        data[length + offset] = _read_base256_byte(codewords, index + offset)
    return index + count, length + count


@kernel(allocates=False, inline=True)
def _read_base256_byte(codewords: bytes, index: int) -> int:
    """Return the Base256 codeword at `index` without its randomising offset, or 0 beyond the last."""
    if index >= len(codewords):
        return 0
    return (_widen(codewords[index]) - _widen(_BASE256_OFFSETS[(index + 1) % 255])) % 256


@kernel(allocates=False, inline=True)
def _read_eci(codewords: bytes, index: int) -> tuple[int, int]:
    """Return the index after the ECI number of one to three base-254 digits at `index`, and the number."""
    first = _widen(codewords[index]) - 1 if index < len(codewords) else 0
    extra_count = (first >= 127) + (first >= 191)
    number = first - (0, 127, 191)[extra_count]
    for position in range(index, index + extra_count + 1):
        if position >= len(codewords) or not 0 < codewords[position] < 255:
            return _INVALID, 0
        if position > index:
            number = 254 * number + _widen(codewords[position]) - 1
    return index + extra_count + 1, number + (0, 127, 16383)[extra_count]
