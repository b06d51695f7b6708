"""Robust statistics, and linear least squares with outlier rejection."""

from typing import NamedTuple

import numpy as np

from partsight.geometry.arrays import Bools, Floats
from partsight.geometry.fitting import linear_kernels as kernels
from partsight.geometry.point_cloud.support_plane import MAD_TO_SIGMA

TRIM_ITERATION_COUNT = 3  # The maximum number of fits, each followed by outlier rejection.


class LinearFit(NamedTuple):
    """A least-squares fit of k coefficients to n values."""

    coefficients: Floats
    residuals: Floats
    is_inlier: Bools
    whitening: Floats  # (k, k), lower triangular. It makes the rows of the design orthonormal.
    projections: Floats  # The coefficients of those orthonormal rows.

    @property
    def unit_covariance(self) -> Floats:
        """The (k, k) covariance of `coefficients` for values of unit variance."""
        return self.whitening.T @ self.whitening


def compute_median(values: Floats) -> float:
    """Return the median of (n,) finite `values`, or NaN if there are none. NumPy's is much slower."""
    return kernels.select_median(np.array(values, float).ravel(), values.size) if values.size else np.nan


def estimate_robust_sigma(residuals: Floats) -> float:
    """Return the standard deviation of `residuals` about zero, from their median absolute value."""
    return MAD_TO_SIGMA * compute_median(np.abs(residuals)) if len(residuals) else 0.0


def select_inliers(residuals: Floats, noise_mm: float) -> Bools:
    """Return a mask of the (n,) `residuals` within `TRIM_SIGMAS` times their robust sigma or `noise_mm`."""
    is_inlier = np.zeros(len(residuals), bool)
    if len(residuals):
        kernels.update_inliers(
            _require_floats(residuals), float(noise_mm), np.empty(len(residuals)), is_inlier
        )
    return is_inlier


def solve_masked_fit(design: Floats, values: Floats, mask: Bools, prior: Floats) -> LinearFit:
    """Fit the (k, n) `design` to the (n,) `values` in `mask`, with the (k,) diagonal information `prior`."""
    size, count = design.shape
    if not (values.shape == mask.shape == (count,) and prior.shape == (size,)):
        raise ValueError(
            f"`design` {design.shape} does not match `values` {values.shape}, `mask` {mask.shape} "
            f"or `prior` {prior.shape}."
        )
    fit = LinearFit(np.empty(size), np.empty(count), mask.copy(), np.empty((size, size)), np.empty(size))
    kernels.solve_masked_least_squares(
        _require_floats(design), _require_floats(values), _require_floats(prior), *fit
    )
    return fit


def fit_with_trimming(
    design: Floats, values: Floats, prior: Floats, noise_mm: float, max_fit_count: int = TRIM_ITERATION_COUNT
) -> LinearFit:
    """Alternate `select_inliers` and `solve_masked_fit` from the median of `values`, until they agree."""
    is_inlier, scratch = select_inliers(values - compute_median(values), noise_mm), np.empty(len(values))
    for _ in range(max_fit_count):
        fit = solve_masked_fit(design, values, is_inlier, prior)
        if not kernels.update_inliers(fit.residuals, float(noise_mm), scratch, is_inlier := fit.is_inlier):
            break
    return fit


def _require_floats(array: Floats) -> Floats:
    """Return `array` in the one layout that the kernels are compiled for; `np.require` is slower."""
    return np.ascontiguousarray(array, float) if array.flags.writeable else np.array(array, float, order="C")
