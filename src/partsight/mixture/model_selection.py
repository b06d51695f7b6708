"""Random restarts and selection of the component count, on any executor."""

from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from partsight.mixture.em import MixtureFit, MixtureProblem
from partsight.mixture.model import MixtureParameters

_COUNT_GROWTH = 1.4  # Counts grow geometrically, so that many components need few fits.
_MAX_MISSES = 2  # Larger counts without a better BIC; one miss can be a poor local optimum.


def count_parameters(mixture: MixtureParameters) -> int:
    """Return the number of free parameters of `mixture`."""
    return mixture.means.size + len(mixture.weights) - 1


def compute_bic(mixture: MixtureParameters, log_likelihood: float, sample_count: float) -> float:
    """Return the Bayesian information criterion of `mixture`, given its total `log_likelihood`."""
    return float(count_parameters(mixture) * np.log(sample_count) - 2 * log_likelihood)


@dataclass(frozen=True, slots=True)
class MixtureSearch:
    """Restarts of `problem`, one task per seed, so that the result does not depend on `executor`."""

    problem: MixtureProblem
    seeds: tuple[int, ...]
    executor: Executor | None = None

    def fit_with_restarts(self, component_count: int) -> MixtureFit:
        """Return the restart with `component_count` components that has the highest penalised likelihood."""
        seeds = self.seeds[:1] if component_count == 1 else self.seeds
        map_tasks = map if self.executor is None else self.executor.map
        fits = map_tasks(self.problem.solve_from_seed, [component_count] * len(seeds), seeds)
        return max(fits, key=lambda fit: fit.history[-1])

    def select_by_bic(self, max_components: int) -> MixtureFit:
        """Return the fit with the lowest BIC among the counts tried up to `max_components`."""
        fits: dict[int, MixtureFit] = {}

        def compute_criterion(count: int) -> float:
            """Return the BIC of the fit with `count` components."""
            return compute_bic(fits[count].mixture, fits[count].log_likelihood, self.problem.total_weight)

        count: int | None = 1
        while count is not None:
            fits[count] = self.fit_with_restarts(count)
            best = min(sorted(fits), key=compute_criterion)
            count = _choose_next_count(sorted(fits), best, min(max_components, len(self.problem.bits)))
        return fits[best]


def _choose_next_count(tried: list[int], best: int, limit: int) -> int | None:
    """Return the next component count up to `limit`, or None when the search is complete.

    Grow beyond the sorted counts `tried` until `_MAX_MISSES` are worse than `best`, then bisect around it.
    """
    index = tried.index(best)
    if len(tried) - 1 - index < _MAX_MISSES and tried[-1] < limit:
        return min(limit, max(tried[-1] + 1, round(tried[-1] * _COUNT_GROWTH)))
    neighbours = tried[max(0, index - 1) : index + 2]
    farthest = max(neighbours, key=lambda count: abs(count - best))
    return (best + farthest) // 2 if abs(farthest - best) > 1 else None
