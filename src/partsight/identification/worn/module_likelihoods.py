"""Module likelihoods of a worn mark, when it is unknown which modules were lost."""

import cv2
import numpy as np
from numpy.typing import NDArray

# From -1 to 1. Against a uniform random bit, the likelihood ratio is 1 + value for foreground and 1 - value
# for background. Over random bits these ratios average to one, even if the wear model is wrong.
type SoftBits = NDArray[np.float32]

CLEAR_MODULE_LOG_ODDS = 5.5  # One clearly visible module in 250 is still wrong.
DENSITY_SIGMA_MODULES = 1.0  # Wear occurs in patches wider than this.
INTACT_DENSITY = 0.38  # At this local foreground fraction, no module has been lost.
MIN_WEAR_PROBABILITY = 0.015  # A single module can be lost even in an intact area.
UNSTAINED_DENSITY = 0.15  # Stains are rarer than wear, so less background excludes one.
CODEWORD_ERROR_PROBABILITY = 0.01  # Of a codeword corrupted entirely, by a scratch or a grid offset.

_BIT_SIGNS = 2 * np.unpackbits(np.arange(256, dtype=np.uint8)[None], axis=0).astype(np.float32) - 1


def compute_soft_bits(soft_modules: NDArray[np.float32]) -> SoftBits:
    """Return the soft bits of the (rows, columns) `soft_modules`, discounted where damage is likely.

    Wear turns foreground into background and a stain does the reverse, so a locally uniform area carries
    little evidence.
    """
    soft = np.clip(np.nan_to_num(soft_modules), -1, 1, dtype=np.float32)
    foreground = 1 / (1 + np.exp(-CLEAR_MODULE_LOG_ODDS * soft))
    density = cv2.GaussianBlur(foreground, (0, 0), DENSITY_SIGMA_MODULES, borderType=cv2.BORDER_REPLICATE)
    intact = np.clip(density / INTACT_DENSITY, 0, 1 - MIN_WEAR_PROBABILITY)
    unstained = np.clip((1 - density) / UNSTAINED_DENSITY, 0, 1)
    foreground_likelihood = intact * foreground + (1 - intact) * (1 - foreground)
    background_likelihood = unstained * (1 - foreground) + (1 - unstained) * foreground
    return np.asarray(
        (foreground_likelihood - background_likelihood) / (foreground_likelihood + background_likelihood),
        np.float32,
    )


def compute_codeword_scores(codewords: SoftBits) -> NDArray[np.float32]:
    """Return the (n, 256) log-likelihood ratios of each value against a random codeword.

    `codewords` holds (n, 8) soft bits, most significant first.
    """
    log_foreground, log_background = np.log1p(codewords), np.log1p(-codewords)
    likelihood_ratios = np.exp(
        (log_foreground - log_background) @ _BIT_SIGNS / 2
        + (log_foreground + log_background).sum(axis=1, keepdims=True) / 2
    )
    return np.asarray(
        np.log((1 - CODEWORD_ERROR_PROBABILITY) * likelihood_ratios + CODEWORD_ERROR_PROBABILITY), np.float32
    )
