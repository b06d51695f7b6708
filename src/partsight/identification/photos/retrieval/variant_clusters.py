"""Clusters of parts that differ mainly in size and proportions, as in a parametric series.

Whitening makes their views nearly equal, so one series could fill a whole list of candidates. One member of
each cluster is compared first, and predicts the distances of the others.
"""

from dataclasses import dataclass

import numpy as np

from partsight.geometry.arrays import Floats, Ints
from partsight.geons.memory.ranking import find_lowest

# Between mean invariants, in quantisation steps. In the median, a stretched copy of a library part is at 2
# from it, and the nearest other part at 5.
CLUSTER_RADIUS = 3.0
UNPENALISED_MEMBER_COUNT = 4  # Of each cluster: near duplicates must all be fitted, to be told apart.
CROWDING_PENALTY = 0.02  # Descriptor distance for each factor of e in a member's rank beyond those.
UNCLUSTERED = -1


@dataclass(frozen=True, slots=True, eq=False)
class VariantClusters:
    """The result of leader clustering of n parts, which are ordered by priority."""

    leaders: Ints  # The index of each cluster's first part.
    labels: Ints  # (n,) indices into `leaders`, or `UNCLUSTERED`.

    @classmethod
    def from_signatures(cls, signatures: Floats, max_count: int) -> VariantClusters:
        """Cluster the rows of (n, d) `signatures` in their order, until there are `max_count` clusters."""
        coordinates = np.ascontiguousarray(signatures.T, np.float32)
        half_norms = np.square(coordinates).sum(axis=0) / 2  # Infinite once a part has a cluster.
        labels, leaders = np.full(len(signatures), UNCLUSTERED), list[int]()
        while len(leaders) < max_count and labels[leader := int(labels.argmin())] == UNCLUSTERED:
            half_squares = half_norms + half_norms[leader] - coordinates[:, leader] @ coordinates
            members = np.flatnonzero(half_squares < CLUSTER_RADIUS**2 / 2)
            labels[members], half_norms[members] = len(leaders), np.inf
            leaders.append(leader)
        return cls(np.array(leaders), labels)

    def select_members(self, bounds: Floats, leader_costs: Floats, total_count: int) -> Ints:
        """Return the parts with the lowest predicted costs, which with the leaders number `total_count`.

        A part's cost is predicted to exceed its entry of `bounds` as its leader's does, else by the median.
        """
        excesses = leader_costs - bounds[self.leaders]
        predicted_costs = bounds + np.append(excesses, np.median(excesses))[self.labels]
        predicted_costs += self.compute_crowding_penalties(np.arange(len(bounds)), predicted_costs)
        predicted_costs[self.leaders] = -np.inf
        return find_lowest(predicted_costs, total_count)[len(self.leaders) :]

    def compute_crowding_penalties(self, indices: Ints, costs: Floats) -> Floats:
        """Return a penalty for each of the parts `indices`, by its rank in `costs` within its cluster."""
        labels = self.labels[indices]
        order, ranks = np.lexsort((costs, labels)), np.empty(len(labels))
        ranks[order] = 1 + np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
        ranks[labels == UNCLUSTERED] = 1
        return np.asarray(CROWDING_PENALTY * np.log(np.maximum(ranks / UNPENALISED_MEMBER_COUNT, 1)))
