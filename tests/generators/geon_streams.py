"""Synthetic geon decompositions, and noisy observations of them."""

from dataclasses import dataclass, replace

import numpy as np

from partsight.geons.geon import CONNECTION_KINDS, GEON_COUNT, Decomposition, Geon, GeonConnection

# Boxes, cylinders and round holes dominate real parts; frequencies follow Zipf's law.
COMMON_NUMBERS = (47, 11, 5, 41, 2, 17, 38, 10, 53, 14, 46, 29, 12, 15, 4, 50, 23, 65, 20, 32)
# Each attribute's step in the geon number and its count of values: material, axis, edge, symmetry, sweep.
ATTRIBUTE_STEPS = ((36, 2), (18, 2), (6, 3), (3, 2), (1, 3))
# The distribution of errors over attributes; deliberately not the one that the posterior memory assumes.
ATTRIBUTE_ERROR_FRACTIONS = (0.0, 0.15, 0.15, 0.3, 0.4)


@dataclass(frozen=True)
class ObservationNoise:
    """The fractions of misclassified, missed and spurious geons, and the relative error of sizes."""

    misclassified: float = 0.0
    missed: float = 0.0
    spurious: float = 0.0
    size_error: float = 0.0


CLEAN = ObservationNoise()
NOISY = ObservationNoise(misclassified=0.15, missed=0.1, spurious=0.05, size_error=0.03)


def make_decomposition(*numbers, connections=()):
    """Return a decomposition of geon `numbers` without sizes; `connections` are (a, b, kind) tuples."""
    return Decomposition(
        tuple(map(Geon, numbers)), tuple(GeonConnection(*connection) for connection in connections)
    )


def make_random_part(rng, max_geon_count=10):
    """Return a decomposition of 2 to `max_geon_count` random geons, connected in a tree."""
    count = int(rng.integers(2, max_geon_count + 1))
    frequencies = 1 / np.arange(1, len(COMMON_NUMBERS) + 1)
    numbers = rng.choice(COMMON_NUMBERS, count, p=frequencies / frequencies.sum())
    sizes = np.exp(rng.uniform(1, 4, (count, 3)))
    sizes[:, 1:] = np.sort(sizes[:, 1:])[:, ::-1]
    parents = [int(rng.integers(child)) for child in range(1, count)]
    kinds = rng.integers(len(CONNECTION_KINDS), size=count)
    connections = [GeonConnection(a, b, CONNECTION_KINDS[kinds[b]]) for b, a in enumerate(parents, 1)]
    geons = [
        Geon(int(number), tuple(size), connection_count=parents.count(index) + (index > 0))
        for index, (number, size) in enumerate(zip(numbers, sizes.tolist(), strict=True))
    ]
    return Decomposition(tuple(geons), tuple(connections))


def make_random_parts(count, seed=0, max_geon_count=10):
    """Return `count` random decompositions by name."""
    rng = np.random.default_rng(seed)
    return {f"part-{index}": make_random_part(rng, max_geon_count) for index in range(count)}


def corrupt_geon_number(number, rng):
    """Return the geon `number` with one random attribute changed."""
    step, value_count = ATTRIBUTE_STEPS[rng.choice(len(ATTRIBUTE_STEPS), p=ATTRIBUTE_ERROR_FRACTIONS)]
    value = (number - 1) // step % value_count
    return number + step * ((value + int(rng.integers(1, value_count))) % value_count - value)


def simulate_observation(part, rng, noise=CLEAN, *, sizes=True, connections=True):
    """Return `part` shuffled and corrupted by `noise`, omitting `sizes` or `connections` if False."""
    indices = [int(index) for index in rng.permutation(len(part.geons))]
    indices = [index for index in indices if rng.random() >= noise.missed] or indices[:1]
    observed_connections = [
        GeonConnection(indices.index(connection.a), indices.index(connection.b), connection.kind)
        for connection in part.connections
        if connections and connection.a in indices and connection.b in indices
    ]
    geons = []
    for index, geon in enumerate(part.geons[index] for index in indices):
        number = corrupt_geon_number(geon.number, rng) if rng.random() < noise.misclassified else geon.number
        size = np.array(geon.size_mm) * np.exp(rng.normal(0, noise.size_error, 3))
        count = (
            sum(index in (connection.a, connection.b) for connection in observed_connections)
            if connections
            else None
        )
        observed_geon = Geon(number, connection_count=count)
        geons.append(replace(observed_geon, size_mm=tuple(size.tolist())) if sizes else observed_geon)
    for _ in range(rng.binomial(len(part.geons), noise.spurious)):
        spurious_geon = Geon(int(rng.integers(1, GEON_COUNT + 1)))
        geons.append(
            replace(spurious_geon, size_mm=tuple(np.exp(rng.uniform(0, 3, 3)).tolist()))
            if sizes
            else spurious_geon
        )
    return Decomposition(
        tuple(geons),
        tuple(observed_connections[index] for index in rng.permutation(len(observed_connections))),
    )
