"""Scores the data and ECC codewords of candidate payloads against observed modules."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from partsight._jit import kernel
from partsight.identification.worn.alignment_hypotheses import Scores
from partsight.identification.worn.batch_encoder import Bytes
from partsight.marks.codec.reed_solomon import append_ecc_codewords
from partsight.marks.codec.sizes import SymbolSize


def score_codewords(codewords: Bytes, scores: Scores) -> Scores:
    """Return the sum of `scores[position, codeword]` for each row of the (n, length) `codewords`."""
    totals = np.empty(len(codewords), np.float32)
    _sum_scores(codewords, scores, totals)
    return totals


def score_ecc_codewords(size: SymbolSize, data_codewords: Bytes, scores: Scores) -> Scores:
    """Return the score of the ECC codewords of each row of `data_codewords` in a symbol of `size`."""
    contributions = _build_ecc_table(size)
    ecc = np.zeros((len(data_codewords), contributions.shape[2]), np.uint64)
    _xor_contributions(data_codewords, contributions, ecc)
    return score_codewords(ecc.view(np.uint8), scores[size.data_codeword_count :])


@cache
def _build_ecc_table(size: SymbolSize) -> NDArray[np.uint64]:
    """Return the ECC contribution of each value at each data position, eight codewords to a uint64.

    Reed-Solomon codes are linear, so a message's ECC is the XOR of its contributions.
    """
    unit_messages = (
        np.eye(size.data_codeword_count, dtype=np.uint8)[:, None, :] * np.arange(256, dtype=np.uint8)[:, None]
    )
    ecc = append_ecc_codewords(size, unit_messages)[..., size.data_codeword_count :]
    return np.pad(ecc, ((0, 0), (0, 0), (0, -size.ecc_codeword_count % 8))).view(np.uint64)


@kernel
def _sum_scores(codewords: Bytes, scores: Scores, totals: Scores) -> None:
    """Write the sum of `scores[position, codeword]` over each row of `codewords` to `totals`."""
    for row in range(codewords.shape[0]):
        total = np.float32(0)
        for position in range(min(codewords.shape[1], scores.shape[0])):
            total += scores[position, codewords[row, position]]
        totals[row] = total


@kernel
def _xor_contributions(codewords: Bytes, contributions: NDArray[np.uint64], ecc: NDArray[np.uint64]) -> None:
    """Write the XOR of `contributions[position, codeword]` over each row of `codewords` to `ecc`."""
    for row in range(codewords.shape[0]):
        for block in range(contributions.shape[2]):
            total = np.uint64(0)
            for position in range(codewords.shape[1]):
                total ^= contributions[position, codewords[row, position], block]
            ecc[row, block] = total
