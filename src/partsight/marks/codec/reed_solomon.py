"""Reed-Solomon coding over GF(256) as ECC200 uses it: polynomial 0x12D, generator roots 2^1 to 2^n."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from partsight._jit import kernel
from partsight.marks.arithmetic import erase_literal
from partsight.marks.codec.placement import get_block_layouts
from partsight.marks.codec.sizes import SymbolSize

type CodewordArray = NDArray[np.uint8]

FIELD_POLYNOMIAL = 0x12D  # x^8 + x^5 + x^3 + x^2 + 1, from ISO/IEC 16022.
GROUP_ORDER = 255  # Of the field's multiplicative group.


def _build_field_tables() -> tuple[CodewordArray, NDArray[np.int16]]:
    """Return the antilog and log tables. log(0) indexes a run of zeros, so multiplication needs no branch."""
    powers = np.zeros(4 * GROUP_ORDER + 1, np.uint8)
    logs = np.full(256, 2 * GROUP_ORDER, np.int16)
    value = 1
    for exponent in range(GROUP_ORDER):
        powers[exponent] = powers[exponent + GROUP_ORDER] = value
        logs[value] = exponent
        value = (value << 1) ^ (FIELD_POLYNOMIAL if value & 0x80 else 0)
    return powers, logs


POWERS, LOGS = _build_field_tables()


def append_ecc_codewords(size: SymbolSize, data: CodewordArray, layout: int = 0) -> CodewordArray:
    """Append the ECC codewords to the padded (..., data codewords) `data`, in interleaving `layout`."""
    rows = data.reshape(-1, size.data_codeword_count)
    streams = np.empty((len(rows), size.codeword_count), np.uint8)
    streams[:, : size.data_codeword_count] = rows
    ecc_count = size.ecc_codeword_count // size.block_count
    for indices in get_block_layouts(size)[layout]:
        ecc = np.zeros((len(rows), ecc_count), np.uint8)
        _compute_remainders(
            np.ascontiguousarray(streams[:, indices[:-ecc_count]]),
            _compute_generator_multiples(ecc_count),
            ecc,
        )
        streams[:, indices[-ecc_count:]] = ecc
    return streams.reshape(*data.shape[:-1], size.codeword_count)


@cache
def _compute_generator_multiples(ecc_count: int) -> CodewordArray:
    """Return (256, ecc_count): each field element times the generator polynomial without its leading term."""
    generator = np.ones(1, np.uint8)
    for exponent in range(1, ecc_count + 1):
        generator = np.append(generator, np.uint8(0)) ^ np.insert(POWERS[LOGS[generator] + exponent], 0, 0)
    return np.ascontiguousarray(POWERS[LOGS[:, None] + LOGS[generator[1:]]])


@kernel(allocates=False)
def _compute_remainders(data: CodewordArray, multiples: CodewordArray, remainders: CodewordArray) -> None:
    """Fill the zeroed `remainders` with the ECC codewords of each row of `data`, by polynomial division."""
    last = remainders.shape[1] - 1
    for row in range(data.shape[0]):
        remainder = remainders[row]
        for codeword in data[row]:
            multiple = multiples[codeword ^ remainder[0]]
            for index in range(last):
                remainder[index] = remainder[index + 1] ^ multiple[index]
            remainder[last] = multiple[last]


@kernel(allocates=False, inline=True)
def _multiply_elements(left: int, right: int) -> int:
    """Return the product of `left` and `right` in GF(256)."""
    return POWERS[np.uint16(LOGS[left] + LOGS[right])]  # type: ignore[no-any-return]


@kernel(allocates=False)
def _evaluate_polynomial(polynomial: CodewordArray, degree: int, log_point: int, stride: int) -> int:
    """Evaluate by Horner's rule, at 2 ** `log_point`, every `stride`-th coefficient up to `degree`."""
    value = POWERS[-1]
    for power in range(degree, -1, -stride):
        value = POWERS[np.uint16(LOGS[value] + log_point)] ^ polynomial[power]
    return value  # type: ignore[no-any-return]


@kernel(allocates=False)
def compute_syndromes(codewords: CodewordArray, workspace: CodewordArray) -> None:
    """Store the syndromes of `codewords` in row 0 of the zeroed (5, ECC codewords + 1) `workspace`."""
    syndromes = workspace[0]
    for codeword in codewords:
        for root in range(syndromes.size - 1):
            syndromes[root] = POWERS[np.uint16(LOGS[syndromes[root]] + root + 1)] ^ codeword


@kernel(allocates=False)
def correct_codewords(
    codewords: CodewordArray,
    erased_indices: NDArray[np.intp],
    workspace: CodewordArray,
    values: CodewordArray,
) -> int:
    """Correct `codewords` in place; return the number of errors outside `erased_indices`, or -1 on failure.

    The capacity is 2 * errors + erasures <= ECC codewords. Near it no redundancy is left to detect a wrong
    result, so the caller must validate it. Uses Berlekamp-Massey initialised with the erasures, Chien search
    and Forney's formula. `workspace` comes from `compute_syndromes`; `values` is a buffer as long as
    `codewords`.
    """
    syndromes, locator, evaluator = workspace[0], workspace[1], workspace[2]
    ecc_count, last = workspace.shape[1] - 1, codewords.size - 1
    for power in range(ecc_count + 1):
        locator[power] = evaluator[power] = 0
    locator[0] = 1
    for erasure in range(erased_indices.size):
        for power in range(erasure + 1, 0, -1):
            locator[power] ^= POWERS[LOGS[locator[power - 1]] + last - erased_indices[erasure]]
    degree = _extend_locator(syndromes, locator, erased_indices.size, workspace[3], workspace[4])
    if 2 * degree - erased_indices.size > ecc_count:
        return -1
    root_count = _find_roots(locator, degree, values)
    if root_count != degree:
        return -1
    for power in range(degree):
        for term in range(power + 1):
            evaluator[power] ^= _multiply_elements(locator[term], syndromes[power - term])
    for index in range(codewords.size):
        if values[index] == 0:
            log_point = (GROUP_ORDER - last + index) % GROUP_ORDER
            derivative = _evaluate_polynomial(
                locator, (degree - 1) | 1, 2 * log_point % GROUP_ORDER, erase_literal(2)
            )
            numerator = _evaluate_polynomial(evaluator, degree - 1, log_point, erase_literal(1))
            codewords[index] ^= POWERS[LOGS[numerator] + GROUP_ORDER - LOGS[derivative]]
    return degree - erased_indices.size


@kernel(allocates=False)
def _find_roots(locator: CodewordArray, degree: int, values: CodewordArray) -> int:
    """Fill `values` with `locator` evaluated at each codeword position, and return the root count."""
    for index in range(values.size):
        values[index] = locator[0]
    for power in range(1, degree + 1):
        exponent = (LOGS[locator[power]] + power * (GROUP_ORDER + 1 - values.size)) % GROUP_ORDER
        for index in range(values.size if locator[power] else 0):
            values[index] ^= POWERS[np.uint64(exponent)]
            exponent += power - GROUP_ORDER * (exponent + power >= GROUP_ORDER)
    root_count = 0
    for index in range(values.size):
        root_count += values[index] == 0
    return root_count


@kernel(allocates=False)
def _extend_locator(
    syndromes: CodewordArray,
    locator: CodewordArray,
    erasure_count: int,
    previous: CodewordArray,
    saved: CodewordArray,
) -> int:
    """Extend the erasure `locator` in place to the errata locator (Berlekamp-Massey); return its degree."""
    ecc_count = syndromes.size - 1
    for power in range(ecc_count + 1):
        previous[power] = locator[power]
    degree, shift = erasure_count, 1
    for step in range(erasure_count, ecc_count):
        discrepancy = syndromes[step]
        for power in range(1, min(degree, step) + 1):
            discrepancy ^= _multiply_elements(locator[power], syndromes[step - power])
        for power in range(min(step + 2, ecc_count + 1)):
            saved[power] = locator[power]
            if power >= shift:
                locator[power] ^= _multiply_elements(discrepancy, previous[power - shift])
        shift += 1
        if discrepancy != 0 and 2 * degree <= step + erasure_count:
            degree, shift = step + 1 + erasure_count - degree, 1
            for power in range(min(step + 2, ecc_count + 1)):
                previous[power] = POWERS[LOGS[saved[power]] + GROUP_ORDER - LOGS[discrepancy]]
    return degree
