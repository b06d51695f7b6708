"""Small normal equations inside kernels, where numba's LAPACK binding takes seconds to compile.

A system is an (n, n + 1) array: a symmetric positive definite matrix, then the right-hand side.
"""

import numpy as np

from partsight._jit import kernel
from partsight.geometry.arrays import Floats

_MIN_PIVOT = 1e-300  # A parameter that no equation constrains gets the solution 0 instead of NaN.


@kernel(inline=True)
def add_equation(system: Floats, equation: Floats) -> None:
    """Accumulate the (n + 1,) `equation`, right-hand side last, into the normal equations `system`."""
    for row in range(system.shape[0]):
        for column in range(system.shape[1]):
            system[row, column] += equation[row] * equation[column]


@kernel(allocates=False)
def solve_in_place(system: Floats, solution: Floats) -> None:
    """Write the (n,) `solution` of `system` by Gaussian elimination, without pivoting or allocation.

    Only the upper triangle and the right-hand side are read, and both are overwritten.
    """
    size = len(system)
    for pivot in range(size):
        for row in range(pivot + 1, size):
            factor = system[pivot, row] / system[pivot, pivot]
            for column in range(row, size + 1):
                system[row, column] -= factor * system[pivot, column]
    for row in range(size - 1, -1, -1):
        remainder = system[row, size]
        for column in range(row + 1, size):
            remainder -= system[row, column] * solution[column]
        solution[row] = remainder / system[row, row]


@kernel
def solve_damped(system: Floats, damping: float) -> Floats:
    """Return the (n,) solution of a copy of `system` whose diagonal is scaled by `1 + damping`."""
    damped, solution = system.copy(), np.zeros(len(system))
    for index in range(len(system)):
        damped[index, index] += damping * system[index, index] + _MIN_PIVOT
    solve_in_place(damped, solution)
    return solution
