"""A perceptron with one hidden layer that estimates whether a candidate lies on a symbol.

It only orders and prunes the search. `python -m benchmarks.marks_candidate_classifier` fits its weights.
"""

from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from partsight._jit import kernel
from partsight.marks.array_types import Float32Array, GreyImage
from partsight.marks.detection.candidates.pyramid import get_level
from partsight.marks.detection.candidates.texture_features import (
    TEXTURE_FEATURE_COUNT,
    compute_texture_features,
)
from partsight.marks.stack_arrays import allocate_stack_array

WEIGHTS_PATH = Path(__file__).with_suffix(".csv")
FEATURE_COUNT = TEXTURE_FEATURE_COUNT + 3
HIDDEN_COUNT = 48  # A multiple of the SIMD width.
MAX_RELEVANT_SIDE_PX = 64.0  # On a smaller level the texture window meets the border of the image.

# The rows of the weight matrix that follow the one row per feature. The last has one entry.
_HIDDEN_BIASES, _OUTPUT_WEIGHTS, _OUTPUT_BIAS = range(FEATURE_COUNT, FEATURE_COUNT + 3)


@cache
def load_weights() -> Float32Array:
    """Return the (FEATURE_COUNT + 3, HIDDEN_COUNT) weight matrix."""
    return np.loadtxt(WEIGHTS_PATH, np.float32, delimiter=",")


@kernel(allocates=False, fastmath=True)
def compute_candidate_features(
    image: GreyImage, levels: NDArray[np.uint8], score: float, level: int, x: float, y: float,
    features: Float32Array,
) -> None:  # fmt: skip
    """Fill the FEATURE_COUNT `features` of a candidate in the pyramid of `image` and `levels`."""
    level_image = get_level(image, levels, level)
    compute_texture_features(level_image, int(x) >> level, int(y) >> level, features)
    features[TEXTURE_FEATURE_COUNT] = np.log(score + np.float32(0.01))
    features[TEXTURE_FEATURE_COUNT + 1] = level == 0
    features[TEXTURE_FEATURE_COUNT + 2] = min(
        level_image.shape[0], level_image.shape[1], MAX_RELEVANT_SIDE_PX
    )


@kernel(allocates=False, fastmath=True)
def classify_candidate(
    image: GreyImage, levels: NDArray[np.uint8], weights: Float32Array, score: float, level: int,
    x: float, y: float,
) -> float:  # fmt: skip
    """Return the probability that the candidate at (`x`, `y`) lies on a symbol that suits its `level`."""
    features = allocate_stack_array((FEATURE_COUNT,), np.float32)
    hidden = allocate_stack_array((HIDDEN_COUNT,), np.float32)
    compute_candidate_features(image, levels, score, level, x, y, features)
    for unit in range(HIDDEN_COUNT):
        hidden[unit] = weights[_HIDDEN_BIASES, unit]
    for feature in range(FEATURE_COUNT):
        for unit in range(HIDDEN_COUNT):
            hidden[unit] += features[feature] * weights[feature, unit]
    logit = weights[_OUTPUT_BIAS, 0]
    for unit in range(HIDDEN_COUNT):
        logit += max(hidden[unit], np.float32(0)) * weights[_OUTPUT_WEIGHTS, unit]
    return float(1 / (1 + np.exp(min(-logit, np.float32(30)))))
