"""Removal of a specular highlight.

On a curved or brushed surface a highlight is a straight band with a constant profile along its length.
"""

import numpy as np
from numpy.typing import NDArray

from partsight.marks.array_types import Float32Array, Float64Array
from partsight.marks.demodulation.smoothing import build_gaussian_matrix

MIN_EXCESS_FRACTION = 0.3  # A module this fraction of the contrast above the light level is in the band.
MIN_GLARE_MODULES = 8  # Fewer do not define the band's direction.
BINS_PER_MODULE = 4  # An oblique band is sampled at sub-module distances from its axis.
ITERATION_COUNT = 4  # Alternations between estimating the profile and estimating the modules.


def remove_glare_band(
    levels: Float32Array, soft_modules: Float32Array, pattern: Float32Array
) -> Float32Array | None:
    """Return soft modules with the glare band subtracted from `levels`, or None if there is no band.

    All arrays are (rows, columns); `pattern` is the fixed pattern. The band's profile and the modules are
    estimated alternately, starting from `soft_modules`. Saturated modules come out near 0.
    """
    values, fixed_modules = levels.ravel().astype(np.float64), pattern.ravel()
    sorted_values = np.sort(values)
    dark, light = sorted_values[values.size // 6], sorted_values[values.size * 3 // 5]
    excess = np.maximum(values - light - MIN_EXCESS_FRACTION * (light - dark), 0) ** 2
    if np.count_nonzero(excess) < MIN_GLARE_MODULES:
        return None
    bins = _bin_by_axis_distance(excess.reshape(levels.shape))
    blur = build_gaussian_matrix(int(bins.max()) + 1, 1.0)
    counts = blur @ np.bincount(bins)

    def estimate_profile(samples: Float64Array) -> Float64Array:
        """Return, for each module, the smoothed mean of `samples` at its distance from the band's axis."""
        return (blur @ np.bincount(bins, samples) / counts)[bins]

    soft_bits = soft_modules.ravel() * (excess == 0)
    amplitude = (values - values[excess == 0].mean()) @ soft_bits / (soft_bits @ soft_bits + 1e-6)
    if abs(amplitude) < 1:
        return None
    headroom = np.clip((255 - estimate_profile(values)) / abs(amplitude), 0.02, 1)
    for _ in range(ITERATION_COUNT):
        scaled = (
            values
            - estimate_profile(
                values - amplitude * headroom * np.where(fixed_modules, fixed_modules, soft_bits)
            )
        ) / amplitude
        soft_bits = np.tanh(2 * scaled)
    return np.asarray(np.clip(scaled, -1, 1), np.float32).reshape(levels.shape)


def _bin_by_axis_distance(brightness: Float64Array) -> NDArray[np.intp]:
    """Return each module's bin of signed distance from the principal axis of the 2-D `brightness`."""
    rows, columns = np.indices(brightness.shape)
    positions, weights = (columns + 1j * rows).ravel(), brightness.ravel() / brightness.sum()
    positions -= weights @ positions
    distances = (positions * np.exp(-0.5j * np.angle(weights @ positions**2))).imag
    return np.rint((distances - distances.min()) * BINS_PER_MODULE).astype(np.intp)
