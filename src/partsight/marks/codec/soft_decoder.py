"""Errors-and-erasures decoding of soft modules, with a bound on the probability of a wrong result.

A block is accepted only if it explains the modules far better than the best of all valid blocks would by
chance. That test does not depend on how the block was found, so any number of erasure patterns may be tried.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from partsight._jit import kernel
from partsight.marks.array_types import Float32Array
from partsight.marks.codec.encodation import decode_codewords
from partsight.marks.codec.placement import (
    count_interleavings,
    fill_block_indices,
    fill_module_indices,
    find_size_index,
)
from partsight.marks.codec.reed_solomon import (
    GROUP_ORDER,
    CodewordArray,
    compute_syndromes,
    correct_codewords,
)
from partsight.marks.codec.sizes import MAX_BLOCK_ECC_CODEWORDS, MAX_CODEWORDS, SIZE_TABLE
from partsight.marks.message import SymbolMessage
from partsight.marks.stack_arrays import allocate_stack_array, get_flat_view, view_as_matrix

MIN_EVIDENCE_BITS = 24.0  # Random modules pass with a probability under 1 in 16 million.
ERASURE_CHOICE_BITS = 4.0  # Penalty for multiple testing: up to 16 erasure counts are tried.
CERTAIN_SOFT_VALUE = 0.5  # A soft module of this magnitude counts as certain.
DAMAGED_CODEWORD_PRIOR = 0.1  # The fraction of codewords expected to lie under a scratch or a stain.
LOG_ODDS_PER_SOFT_UNIT = 5.0  # Log odds that a hard decision is right: 99% at a soft value of 1.
RELIABLE_PROBABILITY = 0.88  # A codeword this likely to be right is no better to erase than any other.
ERASURE_STEPS = 10  # Bounds the attempts per block, for time and for ERASURE_CHOICE_BITS.


class DecodeResult(NamedTuple):
    """A decoded message, with the orientation and error correction that it needed."""

    message: SymbolMessage | None
    """None if the codewords are a valid Reed-Solomon code but violate the symbology."""
    data_codewords: bytes
    transposed: bool
    """Whether the modules were mirrored about the diagonal through the finder corner."""
    unused_error_correction: float


type CorrectedData = tuple[int, bool, float]
"""The number of data codewords, which is 0 on failure, and the last two fields of a `DecodeResult`."""


def decode_modules(
    soft_modules: Float32Array, likely_transposed: bool = False, use_erasures: bool = True
) -> DecodeResult | None:
    """Decode the (rows, columns) `soft_modules`, with the finder pattern left and below, or return None.

    Both mirror images are tried, `likely_transposed` first.
    """
    data = np.empty(MAX_CODEWORDS, np.uint8)
    corrected = correct_modules(np.ascontiguousarray(soft_modules), likely_transposed, use_erasures, data)
    return build_decode_result(data, corrected)


def build_decode_result(data: CodewordArray, corrected: CorrectedData) -> DecodeResult | None:
    """Return the message in the outputs `data` and `corrected` of `correct_modules`, or None if it failed."""
    data_count, transposed, unused_error_correction = corrected
    if not data_count:
        return None
    codewords = data[:data_count].tobytes()
    return DecodeResult(decode_codewords(codewords), codewords, transposed, unused_error_correction)


@kernel(allocates=False)
def correct_modules(
    soft_modules: Float32Array, likely_transposed: bool, use_erasures: bool, data: CodewordArray
) -> CorrectedData:
    """Fill `data`, of MAX_CODEWORDS entries, with the corrected data codewords for `decode_modules`."""
    module_indices = allocate_stack_array((MAX_CODEWORDS, 8), np.uint16)
    stream_indices = allocate_stack_array((GROUP_ORDER,), np.intp)
    soft_bits = allocate_stack_array((GROUP_ORDER, 8), np.float32)
    buffer = allocate_stack_array((3 * GROUP_ORDER + 5 * (MAX_BLOCK_ECC_CODEWORDS + 1),), np.uint8)
    (height, width), flat = soft_modules.shape, get_flat_view(soft_modules)
    for attempt in range(2):
        transposed = likely_transposed != attempt
        rows, columns = (width, height) if transposed else (height, width)
        size_index = find_size_index(rows, columns)
        if size_index < 0:
            continue
        ecc_count, block_count = SIZE_TABLE[size_index, 4], SIZE_TABLE[size_index, 5]
        data_count = fill_module_indices(rows, columns, transposed, module_indices) - ecc_count
        block_ecc_count = ecc_count // block_count
        workspace = view_as_matrix(buffer, 3 * GROUP_ORDER, 5, block_ecc_count + 1)
        for interleaving in range(count_interleavings(data_count, block_count)):
            max_corrected_count, is_blank = 0, True
            for block in range(block_count):
                count = fill_block_indices(
                    data_count, ecc_count, block_count, interleaving, block, stream_indices
                )
                for index in range(count):
                    for bit in range(8):
                        soft_bits[index, bit] = flat[module_indices[np.uint64(stream_indices[index]), bit]]
                codewords = view_as_matrix(buffer, 0, 3, count)
                if _read_block(soft_bits[:count], codewords, workspace):
                    corrected_count = _correct_block(soft_bits[:count], use_erasures, codewords, workspace)
                    if corrected_count < 0:
                        break
                    max_corrected_count = max(max_corrected_count, corrected_count)
                for index in range(count - block_ecc_count):
                    data[stream_indices[index]] = codewords[1, index]
                    is_blank &= codewords[1, index] == 0
            else:
                # Zeros are a valid block of any Reed-Solomon code: a blank area, not an encoder's output.
                if not is_blank:
                    return data_count, transposed, max(0.0, 1 - 2 * max_corrected_count / block_ecc_count)
    return 0, False, 0.0


@kernel(allocates=False)
def _read_block(soft_bits: Float32Array, codewords: CodewordArray, workspace: CodewordArray) -> bool:
    """Fill rows 0 and 1 of `codewords` with the hard decisions of the (n, 8) `soft_bits`.

    Store their syndromes in `workspace`, and return whether they show errors. A block without
    errors needs no further test: its evidence is 8 bits for each of at least 5 ECC codewords.
    """
    for index in range(len(soft_bits)):
        value = 0
        for bit in range(8):
            value = 2 * value + (soft_bits[index, bit] > 0)
        codewords[0, index] = codewords[1, index] = value
    for root in range(workspace.shape[1]):
        workspace[0, root] = 0
    compute_syndromes(codewords[0], workspace)
    has_errors = False
    for root in range(workspace.shape[1]):
        has_errors |= workspace[0, root] != 0
    return has_errors


@kernel(allocates=False)
def _correct_block(
    soft_bits: Float32Array, use_erasures: bool, codewords: CodewordArray, workspace: CodewordArray
) -> int:
    """Correct the output of `_read_block`, erasing ever more of its least reliable codewords.

    Return the number of corrected codewords, or -1. Row 1 of `codewords` receives the result.
    """
    reliabilities = allocate_stack_array((GROUP_ORDER,), np.float64)
    order = allocate_stack_array((GROUP_ORDER,), np.intp)
    received, corrected = codewords[0], codewords[1]
    count, ecc_count = received.size, workspace.shape[1] - 1
    max_erasures, stride = 0, 2 * (ecc_count // (2 * ERASURE_STEPS) + 1)
    if use_erasures:
        max_erasures = _rank_codewords(soft_bits, reliabilities, order) + stride - 1
    for attempt in range(ecc_count // stride + 2):
        erasure_count = max(ecc_count - (ecc_count // stride + 1 - attempt) * stride, 0)
        if erasure_count > max_erasures:
            break
        for index in range(count):
            corrected[index] = received[index]
        error_count = correct_codewords(corrected, order[:erasure_count], workspace, codewords[2])
        if error_count < 0:
            continue
        count_evidence = _compute_hard_evidence(
            count - erasure_count, ecc_count - erasure_count, error_count
        ) - ERASURE_CHOICE_BITS * (erasure_count > 0)
        if (
            count_evidence >= MIN_EVIDENCE_BITS
            or _compute_soft_evidence(soft_bits, corrected, ecc_count) >= MIN_EVIDENCE_BITS
        ):
            corrected_count = 0
            for index in range(count):
                corrected_count += corrected[index] != received[index]
            return corrected_count
    return -1


@kernel(allocates=False)
def _rank_codewords(
    soft_bits: Float32Array,
    reliabilities: NDArray[np.float64],
    order: NDArray[np.intp],
) -> int:
    """Fill `reliabilities` and their `order` from `soft_bits`; return the unreliable count."""
    unreliable_count = 0
    for index in range(len(soft_bits)):
        reliabilities[index] = 1.0
        for bit in range(8):
            if abs(soft_bits[index, bit]) < 1:
                reliabilities[index] /= 1 + np.exp(-LOG_ODDS_PER_SOFT_UNIT * abs(soft_bits[index, bit]))
        rank = index
        while rank > 0 and reliabilities[order[rank - 1]] > reliabilities[index]:
            order[rank], rank = order[rank - 1], rank - 1
        order[rank] = index
        unreliable_count = unreliable_count + (reliabilities[index] < RELIABLE_PROBABILITY)
    return unreliable_count


@kernel(allocates=False, inline=True)
def _compute_hard_evidence(codeword_count: int, ecc_count: int, error_count: int) -> float:
    """Return -log2 of the probability that random input is within `error_count` errors of a valid block."""
    evidence = 8.0 * (ecc_count - error_count)
    for error in range(error_count):
        evidence -= np.log2((codeword_count - error) / (error + 1))
    return evidence


@kernel(allocates=False, inline=True)
def _compute_soft_evidence(soft_bits: Float32Array, block: CodewordArray, ecc_count: int) -> float:
    """Return log2 of the likelihood ratio of `block` to random bits, over the number of valid blocks.

    The ratio has mean 1 over random input, so by Markov's inequality 2 ** -evidence bounds the probability of
    a false accept.
    """
    evidence = -8.0 * (block.size - ecc_count)
    for index in range(block.size):
        intact_ratio = damaged_ratio = 1.0
        for bit in range(8):
            agreement = min(max(soft_bits[index, bit] / CERTAIN_SOFT_VALUE, -1.0), 1.0) * (
                2 * (block[index] >> (7 - bit) & 1) - 1
            )
            intact_ratio = intact_ratio * (1 + 0.98 * agreement)
            damaged_ratio = damaged_ratio * (1 + 0.5 * agreement)
        evidence += np.log2(
            (1 - DAMAGED_CODEWORD_PRIOR) * intact_ratio + DAMAGED_CODEWORD_PRIOR * damaged_ratio
        )
    return evidence
