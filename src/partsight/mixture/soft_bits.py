"""The likelihood of a Bernoulli component for bits that were observed with uncertainty."""

import numpy as np
from numpy.typing import NDArray


def compute_block_log_ratios(
    soft_bits: NDArray[np.floating], means: NDArray[np.floating], outlier_probability: float
) -> NDArray[np.floating]:
    """Return each block's log-likelihood ratio under the Bernoulli `means`, against uniform random bits.

    `soft_bits` and `means` broadcast to (..., blocks, bits). A soft bit is -1 for a certain zero, 1 for a
    certain one and 0 if unknown. A whole block is random with `outlier_probability`.
    """
    ratios = np.prod(1 + soft_bits * (2 * means - 1), axis=-1)
    return np.asarray(np.log((1 - outlier_probability) * ratios + outlier_probability))
