"""Conversion of a memory's scores to retrieval costs, and selection of the lowest."""

import numpy as np

from partsight.geometry.arrays import Floats, Ints

MAX_LOG_RATIO = 10.0  # Bounds a cost, as a partial view or a shadow gives geons that the part lacks.
# The other memories expect the geons of the CAD, which a sensor seldom gives, so they only break ties.
UNFITTED_MEMORY_FACTOR = 0.2


def convert_to_costs(log_likelihoods: Floats, memory_name: str) -> Floats:
    """Return a bounded cost in nats for each of `log_likelihoods` from that memory; 0 for the highest."""
    costs = MAX_LOG_RATIO * np.tanh((log_likelihoods.max() - log_likelihoods) / MAX_LOG_RATIO)
    return np.asarray(costs if memory_name == "structural" else UNFITTED_MEMORY_FACTOR * costs)


def find_lowest(costs: Floats, count: int) -> Ints:
    """Return the indices of the `count` lowest `costs`, ascending, in linear time; ties keep their order."""
    indices = np.arange(len(costs))
    if 0 < count < len(costs):
        indices = np.flatnonzero(~(costs > np.partition(costs, count - 1)[count - 1]))
    return indices[np.argsort(costs[indices], kind="stable")[:count]]
