"""Scalar kernels on 2-D vectors, which are represented as complex numbers x + iy."""

from collections.abc import Callable
from typing import cast

import numpy as np

from partsight._jit import kernel

# Wrap an integer constant that is passed to a kernel; otherwise numba specialises the callee on its value.
erase_literal = cast(Callable[[int], int], np.intp)


@kernel(allocates=False, inline=True)
def interpolate_peak_offset(before: float, peak: float, after: float) -> float:
    """Return the offset, in [-0.5, 0.5] samples, of the vertex of the parabola through three samples."""
    return 0.5 * (after - before) / (2 * peak - before - after)


@kernel(allocates=False, inline=True)
def compute_cross(first: complex, second: complex) -> float:
    """Return the z component of the cross product of `first` and `second`."""
    return first.real * second.imag - first.imag * second.real


@kernel(allocates=False, inline=True)
def compute_dot(first: complex, second: complex) -> float:
    """Return the dot product of `first` and `second`."""
    return first.real * second.real + first.imag * second.imag


@kernel(allocates=False, inline=True)
def compute_norm(vector: complex) -> float:
    """Return the Euclidean norm of `vector`, without the slow overflow guard of `abs`."""
    return np.sqrt(compute_dot(vector, vector))  # type: ignore[no-any-return]


@kernel(allocates=False, inline=True, fastmath=True)
def scale_vector(vector: complex, factor: float) -> complex:
    """Return `vector * factor` without promoting `factor` to complex, which would triple the work."""
    return complex(vector.real * factor, vector.imag * factor)
