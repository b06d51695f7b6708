"""Enumerates the encodation plans that a marker is likely to use for given payloads."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from partsight.identification.worn.batch_encoder import ASCII, SINGLE_DIGITS, Bytes, EncodationPlan
from partsight.marks.codec.encodation import (
    ECI,
    FNC1,
    GROUP_SEPARATOR,
    LATCH_BASE256,
    LATCH_C40,
    LATCH_TEXT,
    LATCHES,
    MACRO_HEADERS,
    MACRO_TRAILER,
    decode_latches,
)
from partsight.marks.codec.sizes import SIZE_BY_SHAPE
from partsight.marks.writing import extract_data_codewords, write_symbol

MAX_PATTERN_COUNT = 48  # Character class patterns that are encoded with zint.
MAX_MIXED_PLAN_COUNT = 24  # Each plan adds a template to every bucket.
UTF_8_ECI_CODEWORD = 27  # ECI 26, plus one.
_LATCHES_WITH_TWO_ENDINGS = (LATCH_C40, LATCH_TEXT, LATCH_BASE256)
_UNPAIRED_TAIL_LENGTHS = (2, 3)  # libdmtx's optimiser leaves the last digits single when there is room.
_LARGE_SIZE = (52, 52)  # An encoder's choices change near the end of a symbol's capacity.

# Encoders choose by character class, so one byte represents each class.
_CLASS_REPRESENTATIVE = np.arange(256, dtype=np.uint8)
for _byte_range in (b"09", b"AZ", b"az", b"\x80\xff"):
    _CLASS_REPRESENTATIVE[_byte_range[0] : _byte_range[1] + 1] = _byte_range[0]


def enumerate_encodation_plans(examples: Bytes) -> list[EncodationPlan]:
    """Return plans for payloads like the (n, length) `examples`: each single mode, and zint's mixtures."""
    patterns = [
        pattern
        for pattern, _ in Counter(map(bytes, _CLASS_REPRESENTATIVE[examples])).most_common(MAX_PATTERN_COUNT)
    ]
    base_plans = dict.fromkeys(
        base_plan for example in set(map(bytes, examples)) for base_plan in _enumerate_headers(example)
    )
    plans: list[EncodationPlan] = []
    for base_plan in sorted(base_plans, key=lambda base_plan: (base_plan.header, base_plan.fnc1)):
        length = len(base_plan.latches)
        plans += [
            replace(base_plan, latches=bytes([latch]) * length) for latch in (ASCII, SINGLE_DIGITS, *LATCHES)
        ]
        plans += [
            replace(base_plan, latches=bytes([latch]) * length, alternative_ending=True)
            for latch in _LATCHES_WITH_TWO_ENDINGS
        ]
        plans += [
            replace(base_plan, latches=bytes([SINGLE_DIGITS] * tail_length).rjust(length, b"\0")[:length])
            for tail_length in _UNPAIRED_TAIL_LENGTHS
        ]
        mixed = Counter(
            latches
            for pattern in patterns
            for latches in _get_zint_latches(pattern[base_plan.prefix_length :][:length])
        )
        plans += [
            replace(base_plan, latches=latches, alternative_ending=True)
            for latches, _ in mixed.most_common(MAX_MIXED_PLAN_COUNT)
        ]
    return list(dict.fromkeys(plans))


def _enumerate_headers(payload: bytes) -> Iterator[EncodationPlan]:
    """Yield an ASCII plan for each header that `payload` could have: none, FNC1, an ECI or a macro."""
    plain = EncodationPlan(bytes(len(payload)))
    yield plain
    if payload[:2].isdigit():
        yield replace(plain, header=bytes([FNC1]), fnc1=True)
        if GROUP_SEPARATOR in payload:
            yield replace(plain, header=bytes([FNC1]))
    if not payload.isascii():
        yield replace(plain, header=bytes([ECI, UTF_8_ECI_CODEWORD]))
    for codeword, header in MACRO_HEADERS.items():
        body_length = len(payload) - len(header) - len(MACRO_TRAILER)
        if payload.startswith(header) and payload.endswith(MACRO_TRAILER) and body_length > 0:
            yield EncodationPlan(bytes(body_length), bytes([codeword]), len(header))


@lru_cache(4096)
def _get_zint_latches(pattern: bytes) -> tuple[bytes, ...]:
    """Return the latch of each byte of `pattern` under zint's optimal and fast (ISO/IEC 16022) encoders."""
    sizes = (
        (None, _LARGE_SIZE) if len(pattern) < SIZE_BY_SHAPE[_LARGE_SIZE].data_codeword_count // 2 else (None,)
    )
    symbols = (write_symbol(pattern, size, fast=fast) for fast in (False, True) for size in sizes)
    return tuple(dict.fromkeys(decode_latches(extract_data_codewords(symbol)) for symbol in symbols))
