"""The standards' grade limits, and the conversion of a measured value to a grade."""

import numpy as np
from numpy.typing import ArrayLike

from partsight.marks.array_types import Float64Array
from partsight.marks.grading.quality import Standard

type GradeLimits = tuple[float, float, float, float]
"""The values that earn the grades 4, 3, 2 and 1."""

MAX_GRADE = 4.0
MIN_GRADE_A = 3.5

SYMBOL_CONTRAST: GradeLimits = (0.70, 0.55, 0.40, 0.20)
CELL_CONTRAST: GradeLimits = (0.30, 0.25, 0.20, 0.15)
MODULATION: GradeLimits = (0.50, 0.40, 0.30, 0.20)
UNUSED_ERROR_CORRECTION: GradeLimits = (0.62, 0.50, 0.37, 0.25)
AXIAL_NONUNIFORMITY: GradeLimits = (0.06, 0.08, 0.10, 0.12)
GRID_NONUNIFORMITY: GradeLimits = (0.38, 0.50, 0.63, 0.75)
# The line through a verifier's grades of 3.7 at 15% and 3.6 at 16%; the rest is extrapolated.
PRINT_GROWTH: GradeLimits = (0.12, 0.22, 0.32, 0.42)
FINDER_DAMAGE: GradeLimits = (0.0, 0.09, 0.13, 0.17)
TIMING_DAMAGE: GradeLimits = (0.10, 0.15, 0.20, 0.25)
TRANSITION_RATIO: GradeLimits = (0.06, 0.08, 0.10, 0.12)
MEAN_SEGMENT_GRADE: GradeLimits = (4.0, 3.5, 3.0, 2.5)

_ROUNDING_TOLERANCE = 1e-6  # A value on a limit earns that limit's grade despite floating-point error.


def compute_grades(values: ArrayLike, limits: GradeLimits, standard: Standard) -> Float64Array:
    """Return the grades of `values`: integers for the 2011 edition, else interpolated to tenths."""
    knots = np.array([*limits, 2 * limits[3] - limits[2]])
    direction = np.sign(knots[1] - knots[0])
    grades = np.interp(direction * np.asarray(values), direction * knots, (4, 3, 2, 1, 0))
    grades += _ROUNDING_TOLERANCE
    return np.asarray(np.floor(grades) if standard is Standard.PRINT_2011 else np.round(grades, 1))


def get_grade_levels(standard: Standard) -> Float64Array:
    """Return every grade above 0 that `standard` can give, ascending."""
    return np.arange(1.0, 5.0) if standard is Standard.PRINT_2011 else np.arange(1, 41) / 10
