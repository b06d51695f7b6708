"""Distributions of a characteristic, fitted by their mean and standard deviation.

A magnitude, such as a position or a form error, cannot be negative and is skewed to the right. The Nakagami
family holds the half-normal and Rayleigh distributions, and tends to the normal one as an offset grows, so
one continuous fit serves for all three. The lognormal family serves for heavier tails.
"""

from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
import scipy  # It loads `special` on first use, which takes 0.1 s.
from numpy.typing import ArrayLike, NDArray

type Floats = NDArray[np.float64]
type Family = Literal["normal", "nakagami", "lognormal"]

# A family is plausible if its log-likelihood is this near the best: about the 5% level of a likelihood ratio.
_PLAUSIBLE_LOG_LIKELIHOOD = 2.0
_MAX_NORMAL_VARIATION = 1 / 3  # Above it, a normal distribution has a visible tail below zero.
_POPULATION_SIZE = 4096  # Samples are drawn from this many quantiles, which reach 3.7 sigma.
_SMALLEST_VALUE = 5e-5  # Half the resolution of a stored value: what a stored zero stands for.


@dataclass(frozen=True, slots=True)
class Distribution:
    family: Family
    mean: float
    standard_deviation: float

    def compute_quantiles(self, z_scores: ArrayLike) -> Floats:
        """Return the quantiles that have the probabilities of the standard normal `z_scores`."""
        return compute_quantiles(self.family, self.mean, self.standard_deviation, z_scores)

    def compute_log_density(self, values: Floats) -> Floats:
        if self.family == "normal":
            return _compute_normal_log_density(values, self.mean, self.standard_deviation)
        values, variation = np.maximum(values, _SMALLEST_VALUE), self.standard_deviation / self.mean
        if self.family == "lognormal":
            sigma, logs = float(np.sqrt(np.log1p(variation**2))), np.log(values)
            return _compute_normal_log_density(logs, np.log(self.mean) - sigma**2 / 2, sigma) - logs
        shape = _solve_nakagami_shape(variation)
        gamma_values = shape * values**2 / (self.mean**2 + self.standard_deviation**2)
        return np.asarray(
            np.log(2 / values) + shape * np.log(gamma_values) - gamma_values - scipy.special.gammaln(shape)
        )

    def draw_samples(self, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        """Return an array of `shape` random values."""
        z_grid = np.linspace(-5, 5, 101)
        z_scores = scipy.special.ndtri((np.arange(_POPULATION_SIZE) + 0.5) / _POPULATION_SIZE)
        return rng.choice(np.interp(z_scores, z_grid, self.compute_quantiles(z_grid)), shape)


def fit_distributions(values: Floats, *, is_magnitude: bool) -> list[Distribution]:
    """Return the plausible fits of varying `values`, the one to use first.

    Only with `is_magnitude` are skewed families tried. The normal family has the shortest tail, so it is
    then used only if no other is plausible.
    """
    mean, deviation = float(values.mean()), float(values.std(ddof=1))
    normal = Distribution("normal", mean, deviation)
    if not is_magnitude or values.min() < 0:
        return [normal]
    fits = [Distribution("nakagami", mean, deviation), Distribution("lognormal", mean, deviation)]
    fits += [normal] if deviation < _MAX_NORMAL_VARIATION * mean else []
    likelihoods = {fit: float(fit.compute_log_density(values).sum()) for fit in fits}
    plausible = [
        fit for fit in fits if likelihoods[fit] >= max(likelihoods.values()) - _PLAUSIBLE_LOG_LIKELIHOOD
    ]
    return sorted(plausible, key=lambda fit: (fit is normal, -likelihoods[fit]))


def compute_quantiles(family: Family, mean: ArrayLike, deviation: ArrayLike, z_scores: ArrayLike) -> Floats:
    """Return the quantiles at `z_scores` for this `mean` and standard `deviation`. All three broadcast."""
    mean, deviation, z_scores = np.asarray(mean), np.asarray(deviation), np.asarray(z_scores)
    if family == "normal":
        return np.asarray(mean + deviation * z_scores)
    if family == "lognormal":
        sigma = np.sqrt(np.log1p((deviation / mean) ** 2))
        return np.asarray(mean * np.exp(sigma * z_scores - sigma**2 / 2))
    shape = _solve_nakagami_shape(deviation / mean)
    gamma_quantiles = scipy.special.gammaincinv(shape, scipy.special.ndtr(z_scores))
    return np.asarray(np.sqrt((mean**2 + deviation**2) * gamma_quantiles / shape))


def _compute_normal_log_density(values: Floats, mean: float, deviation: float) -> Floats:
    return np.asarray(-0.5 * ((values - mean) / deviation) ** 2 - np.log(deviation * np.sqrt(2 * np.pi)))


def _solve_nakagami_shape(variation: ArrayLike) -> Floats:
    """Return the shape m that has this coefficient of `variation`."""
    variation = np.asarray(variation)
    return np.asarray(np.interp(variation, *_tabulate_nakagami_shapes()) / variation**2)


@cache
def _tabulate_nakagami_shapes() -> tuple[Floats, Floats]:
    """Return ascending coefficients of variation c, and m c², which tends to 1/4 as c tends to 0."""
    shapes = np.geomspace(1e4, 1e-3, 400)
    squares = shapes / scipy.special.poch(shapes, 0.5) ** 2 - 1
    return np.sqrt(squares), shapes * squares
