"""Scores a worn mark's data bits under a family's Bernoulli component, registered or learnt."""

import numpy as np
from numpy.typing import NDArray

from partsight.identification.worn.batch_encoder import PADS
from partsight.identification.worn.module_likelihoods import CODEWORD_ERROR_PROBABILITY, SoftBits
from partsight.mixture.soft_bits import compute_block_log_ratios

MIN_LOG_ODDS = 3.0  # Below this, a mark fits the known parts no better than it fits a random pattern.
OTHER_PART_LOG_PRIOR = -2.0  # A part without a family, marked in the format of one that has.
OTHER_PART_DIFFERENCE = 0.5  # The fraction of codewords in which such a part differs.
MAX_PAD_DEVIATION = 0.1  # Of a mean from its pad bit; learnt means are smoothed.

type LogRatios = NDArray[np.floating]


def score_family(soft_bits: SoftBits, means: NDArray[np.floating]) -> tuple[LogRatios, LogRatios]:
    """Return the log-likelihood ratios of `soft_bits` for a member of a family, and for another part.

    `soft_bits` is (..., codewords, 8), and `means` has a row of 8 for each data codeword. The second ratio
    includes `OTHER_PART_LOG_PRIOR`.
    """
    member, other_part = (
        compute_block_log_ratios(soft_bits[..., : len(means), :], means, error_rate)
        for error_rate in (CODEWORD_ERROR_PROBABILITY, OTHER_PART_DIFFERENCE)
    )
    # Any short payload ends in the same pads.
    is_pad = (abs(means - np.unpackbits(PADS[: len(means), None], axis=1)) < MAX_PAD_DEVIATION).all(axis=1)
    other_total = member[..., is_pad].sum(axis=-1) + np.logaddexp(other_part[..., ~is_pad].sum(axis=-1), 0)
    return member.sum(axis=-1), other_total + OTHER_PART_LOG_PRIOR
