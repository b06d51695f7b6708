"""The interface of the memories: observations in any order, and part probabilities at any time."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final, Literal, Protocol

import numpy as np

from partsight.geometry.arrays import Bools, Floats, Ints
from partsight.geons.geon import ConnectionKind, Decomposition, Geon, Triple
from partsight.geons.memory.ranking import find_lowest

MemoryName = Literal["structural", "posterior", "sardsrn"]
DEFAULT_MEMORY: Final = "structural"
DECISION_THRESHOLD = 0.95  # At most one wrong decision in twenty, if the noise is as modelled.
MISSED_FRACTION = 0.02  # Of a part's geons: a full view still hides a few.


@dataclass(frozen=True, slots=True)
class Sizing:
    """The standard deviations of the observed sizes, and whether their scale is known."""

    relative_error: float = 0.03  # Separates M5 from M6 by six standard deviations.
    absolute_error: float = 0.05  # In the unit of the observed sizes.
    # If False, sizes are compared relative to the largest, so the largest geon must be observed.
    scale_known: bool = True


DEFAULT_SIZING = Sizing()

type ViewKind = Literal["all round", "single view", "photo", "photo without scale"]


@dataclass(frozen=True, slots=True)
class Envelope:
    """How an object was observed, and the bounding box of all its geons, which no split changes."""

    view: ViewKind
    # The sides of each alternative box, smallest box first; NaN along a photo's line of sight.
    boxes: tuple[Triple, ...] = ()


@dataclass(frozen=True, slots=True)
class RecalledPart:
    """A candidate part and its probability."""

    part: str
    probability: float


class Recall(ABC):
    """The state of one query. It belongs to one thread; a memory serves any number of recalls."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names

    @abstractmethod
    def observe(self, geon: Geon) -> None:
        """Add `geon` to the observations. NaN sizes and a connection count of None are ignored."""

    @abstractmethod
    def connect(self, first: Geon, second: Geon, kind: ConnectionKind) -> None:
        """Add an observed connection of `kind`. `first` and `second` do not count as observed geons."""

    @abstractmethod
    def finish(self) -> None:
        """Declare that the whole object was observed, which penalises parts with unobserved geons."""

    @abstractmethod
    def compute_log_likelihoods(self) -> Floats:
        """Return the log-likelihood ratio of the observations for each of `names` against an unknown part."""

    @abstractmethod
    def probabilities(self) -> Floats:
        """Return the probability of each of `names`; the remainder is that of an unknown part."""

    def observe_envelope(self, envelope: Envelope) -> None:  # noqa: B027
        """Add the object's `envelope` to the observations. Only the structural memory uses it."""

    def observe_all(self, decomposition: Decomposition) -> None:
        """Add every geon and connection of `decomposition` to the observations."""
        for geon in decomposition.geons:
            self.observe(geon)
        for connection in decomposition.connections:
            self.connect(
                decomposition.geons[connection.a], decomposition.geons[connection.b], connection.kind
            )

    def compute_log_likelihoods_among(self, part_indices: Ints) -> Floats:
        """Return `compute_log_likelihoods` for `part_indices`, which a memory may score on their own."""
        return self.compute_log_likelihoods()[part_indices]

    def compute_probabilities_among(self, allowed: Bools) -> Floats:
        """Return the probabilities of the parts in the mask `allowed`, if no other stored part can occur."""
        probabilities = self.probabilities()
        unknown = max(1 - float(probabilities.sum()), 0) * allowed.mean()
        return np.asarray(probabilities[allowed] / max(probabilities[allowed].sum() + unknown, 1e-300))

    def candidates(self, count: int = 5) -> list[RecalledPart]:
        """Return the `count` most probable parts, best first; ties keep the order of `names`."""
        probabilities = self.probabilities()
        best = find_lowest(-probabilities, count)
        return [RecalledPart(self.names[index], float(probabilities[index])) for index in best]

    def decision(self, threshold: float = DECISION_THRESHOLD) -> str | None:
        """Return the name of the part whose probability is at least `threshold`, or None."""
        if not self.names:
            return None
        probabilities = self.probabilities()
        best = int(probabilities.argmax())
        return self.names[best] if probabilities[best] >= threshold else None


class GeonMemory(Protocol):
    """An associative memory from observed geons to part names."""

    @property
    def names(self) -> Sequence[str]:
        """The stored parts, in the order of a recall's probabilities."""

    def recall(self, sizing: Sizing = DEFAULT_SIZING) -> Recall:
        """Start a query for a new object, whose sizes have the uncertainty `sizing`."""


def compute_log_miss_probabilities(geon_counts: Floats, observed_count: int) -> Floats:
    """Return the Poisson log-probability of observing only `observed_count` of each of `geon_counts`."""
    stored_counts = np.maximum(geon_counts, 1)
    missed_counts = np.maximum(stored_counts - observed_count, 0).astype(int)
    log_factorials = np.cumsum(np.log(np.maximum(np.arange(missed_counts.max(initial=0) + 1), 1)))
    expected_misses = MISSED_FRACTION * stored_counts
    return np.asarray(
        missed_counts * np.log(expected_misses) - expected_misses - log_factorials[missed_counts]
    )
