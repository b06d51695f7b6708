"""A small convolutional network that maps where a fitted model differs from the object in the photo.

It separates a different shape from a shadow, a highlight or an edge that the light does not show.
`python -m benchmarks.mismatch_weights` fits it on generated photos.
"""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from partsight.imaging.array_types import Floats

WEIGHTS_PATH = Path(__file__).with_name("mismatch_weights.npz")
DILATIONS = (1, 2, 1)  # Of the 3 x 3 residual convolutions: together they see 54 pixels of the fine crop.


def predict_mismatch(layers: Floats) -> Floats:
    """Return the log odds of mismatched edges and surface per block, given a model's comparison `layers`.

    The result has half the rows and columns of `layers`, and two channels.
    """
    return compute_activations(_load_weights(), layers)[-1]


def compute_activations(weights: Mapping[str, Floats], layers: Floats) -> list[Floats]:
    """Return the input of each linear map in `weights`, in their order, and then the output."""
    rows, columns = layers.shape[0] // 2, layers.shape[1] // 2
    cells = layers.reshape(rows, 2, columns, -1).swapaxes(1, 2).reshape(4 * rows * columns, -1)

    def apply_linear(name: str, values: Floats) -> Floats:
        activations.append(values)
        return np.asarray(values @ weights[name] + weights[f"{name}_bias"])

    activations: list[Floats] = []
    hidden = np.maximum(apply_linear("cell", cells), 0).reshape(rows * columns, -1)
    hidden = np.maximum(apply_linear("block", hidden), 0)
    # The mean tells how noisy the photo is, and so how much a local difference means.
    hidden = hidden + apply_linear("context", hidden.mean(axis=0, keepdims=True))
    for index, dilation in enumerate(DILATIONS):
        patches = gather_patches(np.maximum(hidden, 0).reshape(rows, columns, -1), dilation)
        hidden = hidden + apply_linear(f"convolution{index}", patches)
    output = apply_linear("output", np.maximum(hidden, 0))
    return [*activations, output.reshape(rows, columns, -1)]


def gather_patches(image: Floats, dilation: int) -> Floats:
    """Return a row for each pixel of the (h, w, c) `image`, with its 3 x 3 neighbours `dilation` apart."""
    height, width, channel_count = image.shape
    padded = np.zeros((height + 2 * dilation, width + 2 * dilation, channel_count), np.float32)
    padded[dilation:-dilation, dilation:-dilation] = image
    windows = sliding_window_view(padded, (2 * dilation + 1, 2 * dilation + 1, channel_count))
    return windows[:, :, 0, ::dilation, ::dilation].reshape(height * width, -1)


@cache
def _load_weights() -> dict[str, Floats]:
    with np.load(WEIGHTS_PATH) as arrays:
        return {name: array.astype(np.float32) for name, array in arrays.items()}
