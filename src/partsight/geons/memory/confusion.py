"""Confusion probabilities between geons and between connections, factorised by attribute."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, reduce

import numpy as np

from partsight.geometry.arrays import Floats, Ints
from partsight.geons.geon import CONNECTION_KINDS, GEON_COUNT
from partsight.geons.memory.kernels import Float64Array

# Each attribute's value count and error probability, in the order that numbers the geons. The probabilities
# follow the paper's order of reliability: material, edge, axis, symmetry, sweep.
ATTRIBUTES = {
    "material": (2, 0.005),
    "axis": (2, 0.05),
    "edge": (3, 0.04),
    "symmetry": (2, 0.08),
    "sweep": (3, 0.10),
}
KIND_ERROR_PROBABILITY = 0.10  # Axes near a threshold angle fall on either side of it.
MIN_CONFUSION_PROBABILITY = 0.001  # The clutter term covers rarer errors.
CONNECTION_CODE_COUNT = GEON_COUNT * GEON_COUNT * len(CONNECTION_KINDS)


@dataclass(frozen=True, slots=True, eq=False)
class ConfusionSources:
    """The true `codes` that can produce the `observed` code, and the probability that each does."""

    observed: int
    codes: Ints
    probabilities: Float64Array

    @property
    def correct_probability(self) -> float:
        """The probability that the observed code is observed without error."""
        return float(self.probabilities[self.codes == self.observed].sum())


def encode_connections(first: Ints, second: Ints, kinds: Ints) -> Ints:
    """Encode the unordered geon numbers `first` and `second` with `kinds`, indices in `CONNECTION_KINDS`."""
    pairs = (np.minimum(first, second) - 1) * GEON_COUNT + np.maximum(first, second) - 1
    return np.asarray(pairs * len(CONNECTION_KINDS) + kinds)


def _build_attribute_confusion(value_count: int, error_probability: float) -> Floats:
    """Return the square confusion matrix that spreads `error_probability` evenly over the wrong values."""
    return np.where(
        np.eye(value_count, dtype=bool), 1 - error_probability, error_probability / (value_count - 1)
    )


@cache
def build_geon_confusion_matrix() -> Float64Array:
    """Return the (72, 72) probabilities that the geon of a row is observed as the geon of a column."""
    tables: Sequence[Floats] = [_build_attribute_confusion(*attribute) for attribute in ATTRIBUTES.values()]
    return np.asarray(reduce(np.kron, tables), np.float64)


@cache
def find_geon_sources(number: int) -> ConfusionSources:
    """Return the geon numbers that can be observed as `number`, with their probabilities."""
    probabilities = build_geon_confusion_matrix()[:, number - 1]
    (indices,) = np.nonzero(probabilities >= MIN_CONFUSION_PROBABILITY)
    return ConfusionSources(number, indices + 1, probabilities[indices].astype(np.float64))


@lru_cache(maxsize=1024)
def find_connection_sources(first: int, second: int, kind: int) -> ConfusionSources:
    """Return the codes that can be observed as connection `kind` between numbers `first` and `second`."""
    geon_sources = find_geon_sources(first), find_geon_sources(second)
    kind_probabilities = _build_attribute_confusion(len(CONNECTION_KINDS), KIND_ERROR_PROBABILITY)[:, kind]
    probabilities = np.einsum(
        "i,j,k->ijk", geon_sources[0].probabilities, geon_sources[1].probabilities, kind_probabilities
    )
    firsts, seconds, kinds = np.nonzero(probabilities >= MIN_CONFUSION_PROBABILITY)
    observed = encode_connections(np.array(first), np.array(second), np.array(kind))
    codes = encode_connections(geon_sources[0].codes[firsts], geon_sources[1].codes[seconds], kinds)
    return ConfusionSources(int(observed), codes, probabilities[firsts, seconds, kinds])
