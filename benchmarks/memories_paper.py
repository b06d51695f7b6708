"""The experiment of Léonard et al. on ten objects, for `benchmarks.memories`."""

from collections.abc import Iterator, Sequence

import numpy as np

from partsight.geons.geon import GEON_COUNT, Geon
from partsight.geons.memory.sardsrn.input_encoding import (
    GEON_ENCODER,
    MAX_MILD_DISTANCE,
    compute_geon_distances,
)
from partsight.geons.memory.sardsrn.memory import Sardsrn
from tests.generators.geon_streams import make_decomposition

# O1 and O2 are the paper's. The others are ours, with its 2 to 10 geons of 11 kinds.
TEN_OBJECTS = {
    "O1": (5, 12, 15),
    "O2": (5, 11, 47),
    "O3": (2, 17),
    "O4": (5, 5, 41, 47),
    "O5": (10, 17, 47, 47),
    "O6": (2, 5, 10, 29, 41),
    "O7": (5, 5, 17, 29, 47, 53),
    "O8": (10, 12, 17, 17, 41, 47, 53),
    "O9": (2, 2, 5, 10, 10, 29, 47, 47),
    "O10": (2, 5, 5, 10, 17, 29, 41, 41, 53, 53),
}
KNOWN_NUMBERS = sorted({number for numbers in TEN_OBJECTS.values() for number in numbers})


def train_memory(seed: int = 0) -> Sardsrn:
    """Train a SARDSRN on `TEN_OBJECTS` with `seed`."""
    return Sardsrn({name: make_decomposition(*numbers) for name, numbers in TEN_OBJECTS.items()}, seed=seed)


def trace_recall_states(memory: Sardsrn, numbers: Sequence[int]) -> list[tuple[int, ...]]:
    """Return the state of `memory` before the first of the geon `numbers` and after each."""
    recall = memory.recall()
    visited = [recall.state]
    for number in numbers:
        recall.observe(Geon(number))
        visited.append(recall.state)
    return visited


def find_matching_objects(numbers: Sequence[int]) -> list[str]:
    """Return the names of the objects that contain the multiset `numbers`."""
    return [
        name
        for name, stored in TEN_OBJECTS.items()
        if all(stored.count(n) >= numbers.count(n) for n in numbers)
    ]


def get_expected_state(numbers: Sequence[int]) -> tuple[int, ...]:
    """Return the correct state for `numbers`: the only matching object, or else the multiset itself."""
    matches = find_matching_objects(numbers)
    return TEN_OBJECTS[matches[0]] if len(matches) == 1 else tuple(sorted(numbers))


def get_geon_distance(first: int, second: int) -> float:
    """Return the Hamming distance between the geon numbers `first` and `second`."""
    return float(compute_geon_distances()[first - 1, second - 1])


def generate_orderings(count: int) -> Iterator[tuple[str, list[int], np.random.Generator]]:
    """Yield `count` random orderings of each object, with its name and the random generator."""
    rng = np.random.default_rng(1)
    for name, numbers in TEN_OBJECTS.items():
        for _ in range(count):
            yield name, rng.permutation(numbers).tolist(), rng


def evaluate_clean_input(memory: Sardsrn, count: int) -> list[bool]:
    """Return, for `count` orderings per object, whether every visited state is correct."""
    return [
        trace_recall_states(memory, numbers)
        == [get_expected_state(numbers[:length]) for length in range(len(numbers) + 1)]
        for _, numbers, _ in generate_orderings(count)
    ]


def evaluate_order_invariance(memory: Sardsrn, count: int) -> list[bool]:
    """Return, for `count` subsets per object, whether two orderings reach the same state."""
    trials = []
    for _, numbers, rng in generate_orderings(count):
        subset = numbers[: rng.integers(2, len(numbers) + 1)]
        trials.append(
            trace_recall_states(memory, subset)[-1]
            == trace_recall_states(memory, rng.permutation(subset).tolist())[-1]
        )
    return trials


def generate_mild_errors(count: int) -> Iterator[tuple[str, list[int], list[int], int]]:
    """Yield `count` orderings per object as name, true numbers, observed numbers and error index."""
    for name, numbers, rng in generate_orderings(count):
        index, observed = int(rng.integers(len(numbers))), list(numbers)
        observed[index] = int(GEON_ENCODER.draw_mild_errors(np.array(numbers[index]), rng))
        yield name, numbers, observed, index


def evaluate_mild_error(memory: Sardsrn, count: int) -> list[bool]:
    """Return, per trial, whether an error in sweep or symmetry leads to the nearest known state."""
    trials = []
    for _, _, observed, index in generate_mild_errors(count):
        before, wrong = observed[:index], observed[index]
        near = [
            [*before, kind] for kind in KNOWN_NUMBERS if get_geon_distance(kind, wrong) <= MAX_MILD_DISTANCE
        ]
        if not find_matching_objects(observed[: index + 1]):
            known = {get_expected_state(numbers) for numbers in near if find_matching_objects(numbers)}
            trials.append(trace_recall_states(memory, observed)[index + 1] in known)
    return trials


def evaluate_recovery(memory: Sardsrn, count: int) -> list[bool]:
    """Return, per trial, whether a stream that a mild error led to another object ends at the correct one."""
    return [
        trace_recall_states(memory, observed)[-1] == TEN_OBJECTS[name]
        for name, _, observed, index in generate_mild_errors(count)
        if not find_matching_objects(observed)
        and any(
            len(matches := find_matching_objects(observed[:length])) == 1 and matches != [name]
            for length in range(len(observed))
        )
    ]


def evaluate_severe_error(memory: Sardsrn, count: int) -> list[bool]:
    """Return, per trial, whether a geon far from every known one leaves the state unchanged."""
    severe = [
        n
        for n in range(1, GEON_COUNT + 1)
        if min(get_geon_distance(n, kind) for kind in KNOWN_NUMBERS) > MAX_MILD_DISTANCE
    ]
    trials = []
    for _, numbers, rng in generate_orderings(count):
        visited = trace_recall_states(
            memory, [*numbers[: rng.integers(len(numbers) + 1)], int(rng.choice(severe))]
        )
        trials.append(visited[-1] == visited[-2])
    return trials


EXPERIMENTS = (
    evaluate_clean_input,
    evaluate_order_invariance,
    evaluate_mild_error,
    evaluate_recovery,
    evaluate_severe_error,
)
