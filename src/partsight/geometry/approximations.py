"""Polynomial approximations for kernels, where a library call would prevent vectorisation."""

import math

from partsight._jit import kernel


@kernel(inline=True, fastmath=True)
def approximate_arctan2(y: float, x: float) -> float:
    """Approximate arctan2 to 1e-5 (Abramowitz and Stegun 4.4.47)."""
    ratio = min(abs(x), abs(y)) / (max(abs(x), abs(y)) + 1e-300)
    square = ratio * ratio
    angle = ratio * (
        0.999866 + square * (-0.3302995 + square * (0.180141 + square * (-0.085133 + square * 0.0208351)))
    )
    angle = math.pi / 2 - angle if abs(y) > abs(x) else angle
    angle = math.pi - angle if x < 0 else angle
    return -angle if y < 0 else angle
