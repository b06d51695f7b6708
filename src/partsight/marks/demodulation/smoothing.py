"""Gaussian smoothing over modules by matrix products, which beat convolution at symbol sizes."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from partsight.marks.array_types import Float32Array


def smooth_planes(planes: NDArray[Any], sigma: float) -> NDArray[Any]:
    """Return unnormalised Gaussian sums over the last two axes of `planes`; `sigma` is in modules."""
    rows, columns = planes.shape[-2:]
    across = planes.reshape(-1, columns).dot(build_gaussian_matrix(columns, sigma))
    return build_gaussian_matrix(rows, sigma) @ across.reshape(planes.shape)  # type: ignore[no-any-return]


def build_gaussian_taps(sigma: float) -> Float32Array:
    """Return Gaussian weights of width `sigma` out to three times that, with 1 at the centre."""
    radius = round(3 * sigma)
    return np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2).astype(np.float32)


@lru_cache(maxsize=512)
def build_gaussian_matrix(length: int, sigma: float) -> Float32Array:
    """Return the (length, length) matrix of Gaussian weights of width `sigma`, with a unit diagonal."""
    positions = np.arange(length) / sigma
    squared_distances = (positions[:, None] - positions) ** 2
    return np.exp(-0.5 * np.minimum(squared_distances, 30)).astype(np.float32)  # Denormal numbers are slow.
