"""A vectorised logarithm of doubles: `numpy.log` is scalar without AVX-512, and five times as slow."""

import math

import numpy as np

from partsight._jit import kernel
from partsight.mixture.packed_matmul import Float64Array

_MANTISSA_BITS = 52
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
# log(m) is 2 artanh(s) for s = (m - 1) / (m + 1). With |s| under 0.172, these terms reach double precision.
_SERIES_COEFFICIENTS = tuple(2 / degree for degree in range(21, 0, -2))


@kernel(allocates=False)
def take_logarithms(values: Float64Array, min_value: float) -> None:
    """Replace the (n,) `values` by their logarithms, raising them to the normal number `min_value` first."""
    for index in range(values.size):
        bits = np.float64(max(values[index], min_value)).view(np.int64)
        exponent = (bits - _SQRT_HALF_BITS) >> _MANTISSA_BITS
        mantissa = np.int64(bits - (exponent << _MANTISSA_BITS)).view(np.float64)
        ratio, series = (mantissa - 1) / (mantissa + 1), np.float64(0)
        for coefficient in _SERIES_COEFFICIENTS:
            series = series * (ratio * ratio) + coefficient
        values[index] = np.int32(exponent) * math.log(2) + ratio * series
