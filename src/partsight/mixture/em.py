"""Expectation-maximisation (Ferreira et al.), accelerated by SQUAREM (Varadhan and Roland)."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from partsight.mixture.bits import PackedBits
from partsight.mixture.initialisation import draw_initial_mixture
from partsight.mixture.model import MIN_PROBABILITY, ChunkedBits, MixtureParameters
from partsight.mixture.packed_matmul import Float64Array
from partsight.mixture.softmax import MIN_LOG_RATIO

_PLAIN_ITERATIONS = 5  # Extrapolating before the components separate leads to worse optima.
# Pairs of an iteration count and the fraction of `tol` that those iterations must gain together. The long
# window is needed because single steps along a likelihood ridge can be tiny.
_CONVERGENCE_TESTS = ((12, 1.0), (3, 1e-4))
_STEP_GROWTH = 4.0  # SQUAREM's default factor for adapting the maximum step length.
_MIN_RELATIVE_GAIN = 1e-12  # A smaller gain is rounding error, which must not select the iterate.
_MAX_NEGLECTED_FRACTION = 1e-5  # Of the pseudo-count: bounds a component's sum of dropped responsibilities.
_MAX_NEGLECTED_RATIO = 1e-11  # Bounds the error of a sample's log-likelihood, per component.
_MAX_BOUNDARY_STEP = 0.9  # Of a probability's distance to 0 or 1, which are fixed points of EM.


@dataclass(frozen=True, slots=True, eq=False)
class MixtureFit:
    """The result of one EM run."""

    mixture: MixtureParameters
    log_likelihood: float  # Summed over the samples, without the smoothing penalty.
    history: tuple[float, ...]  # The penalised mean log-likelihood after each iteration.
    converged: bool


@dataclass(frozen=True, slots=True, eq=False)
class _EmIterate:
    """A mixture with its scores, and the result of one EM step from it."""

    mixture: MixtureParameters
    log_likelihood: float
    objective: float
    updated: MixtureParameters


@dataclass(frozen=True, slots=True, eq=False)
class MixtureProblem:
    """The samples and settings of a fit. It can be pickled, to be solved in another process."""

    bits: PackedBits
    sample_weights: Float64Array | None
    smoothing: float  # The pseudo-count of ones, and of zeros, per component and feature.
    max_iter: int
    tol: float

    @property
    def total_weight(self) -> float:
        """The sum of the sample weights, or the sample count without weights."""
        return len(self.bits) if self.sample_weights is None else float(self.sample_weights.sum())

    @property
    def min_log_ratio(self) -> float:
        """The logarithm of the responsibility, relative to a sample's largest, below which it counts as 0."""
        ratio = min(_MAX_NEGLECTED_FRACTION * self.smoothing / self.total_weight, _MAX_NEGLECTED_RATIO)
        return max(math.log(ratio), MIN_LOG_RATIO) if ratio else MIN_LOG_RATIO

    def solve_from_seed(self, component_count: int, seed: int) -> MixtureFit:
        """Run EM from a random mixture of `component_count` components, determined by `seed`."""
        rng = np.random.default_rng([seed, component_count])
        return self.solve_from_start(
            draw_initial_mixture(self.bits, self.sample_weights, component_count, rng)
        )

    def solve_from_start(self, start: MixtureParameters) -> MixtureFit:
        """Run EM from the mixture `start` until convergence or `max_iter` passes over the samples."""
        evaluate = partial(self._run_em_step, ChunkedBits(self.bits))
        first = evaluate(start)
        objectives, converged = [first.objective], False
        for iterate in islice(_iterate_squarem(first, evaluate), self.max_iter):
            objectives.append(iterate.objective)
            if converged := self._has_converged(objectives):
                break
        return MixtureFit(iterate.mixture, iterate.log_likelihood, tuple(objectives[1:]), converged)

    def _has_converged(self, objectives: list[float]) -> bool:
        """Return whether the latest `objectives` pass any of `_CONVERGENCE_TESTS`."""
        return any(
            len(objectives) > window and abs(objectives[-1] - objectives[-1 - window]) < fraction * self.tol
            for window, fraction in _CONVERGENCE_TESTS
        )

    def _run_em_step(self, chunks: ChunkedBits, mixture: MixtureParameters) -> _EmIterate:
        """Score `mixture` on `chunks`, and compute its EM update."""
        counts = mixture.compute_expected_counts(chunks, self.sample_weights, self.min_log_ratio)
        penalty = self.smoothing * float(mixture.log_probabilities.sum())
        # A mean stays unchanged if its component has no observation of that feature.
        trials = counts.known + 2 * self.smoothing
        means = np.divide(counts.ones + self.smoothing, trials, out=mixture.means.copy(), where=trials > 0)
        np.clip(means, MIN_PROBABILITY, 1 - MIN_PROBABILITY, out=means)
        updated = MixtureParameters(counts.samples / counts.samples.sum(), means)
        objective = (counts.log_likelihood + penalty) / self.total_weight
        return _EmIterate(mixture, counts.log_likelihood, objective, updated)


def _iterate_squarem(
    iterate: _EmIterate, evaluate: Callable[[MixtureParameters], _EmIterate]
) -> Iterator[_EmIterate]:
    """Yield the best iterate so far after each pass over the samples, which is one call of `evaluate`.

    An extrapolation that does not raise the objective is discarded.
    """
    for _ in range(_PLAIN_ITERATIONS):
        yield (iterate := evaluate(iterate.updated))
    max_step_length = _STEP_GROWTH
    while True:
        previous = iterate
        yield (iterate := evaluate(iterate.updated))
        extrapolated, step_length = _extrapolate_mixture(
            previous.mixture, iterate.mixture, iterate.updated, max_step_length
        )
        # An extrapolation overshoots a curved ridge, so it is evaluated after one more EM step.
        unstabilised = evaluate(extrapolated)
        yield iterate
        stabilised = evaluate(unstabilised.updated)
        if stabilised.objective - iterate.objective > _MIN_RELATIVE_GAIN * abs(iterate.objective):
            iterate, max_step_length = stabilised, max(max_step_length, step_length * _STEP_GROWTH)
        else:
            max_step_length = max(_STEP_GROWTH, step_length / _STEP_GROWTH)
        yield iterate


def _extrapolate_mixture(
    first: MixtureParameters, second: MixtureParameters, third: MixtureParameters, max_step_length: float
) -> tuple[MixtureParameters, float]:
    """Return the SQUAREM extrapolation of three successive iterates, and its step length.

    The length is from 1, which gives `third`, to `max_step_length`.
    """
    step, last_step = second.means - first.means, third.means - second.means
    curvature = float(np.square(last_step - step).sum())
    step_length = (
        float(np.clip(np.sqrt(np.square(step).sum() / curvature), 1, max_step_length)) if curvature else 1.0
    )
    if step_length == 1:
        return third, step_length
    weights = _extrapolate_probabilities(first.weights, second.weights, third.weights, step_length)
    return MixtureParameters(
        weights / weights.sum(),
        _extrapolate_probabilities(first.means, second.means, third.means, step_length),
    ), step_length


def _extrapolate_probabilities(
    first: Float64Array, second: Float64Array, third: Float64Array, step_length: float
) -> Float64Array:
    """Extrapolate three successive probability arrays by `step_length`, staying strictly between 0 and 1."""
    extrapolated = first + 2 * step_length * (second - first) + step_length**2 * (third - 2 * second + first)
    limited = np.clip(
        extrapolated, third * (1 - _MAX_BOUNDARY_STEP), third + _MAX_BOUNDARY_STEP * (1 - third)
    )
    return np.asarray(np.clip(limited, MIN_PROBABILITY, 1 - MIN_PROBABILITY))
