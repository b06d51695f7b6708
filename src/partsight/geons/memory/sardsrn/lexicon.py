"""The states that the network can output, and the minimal multisets that identify each object."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from partsight.geometry.arrays import Floats, Ints
from partsight.geons.memory.kernels import Float32Array
from partsight.geons.memory.sardsrn.input_encoding import NO_INPUT

type Multiset = tuple[int, ...]  # Sorted codes.

CODE_VECTOR_LENGTH = 48  # Random vectors this long are nearly orthogonal.
MAX_SHARED_COUNT = 300  # Real parts share too many to list, and each state needs its own examples.
IMPOSSIBLE_STATE = -1  # For a stream that no object can produce.


class Lexicon:
    """The states of one channel: the multisets that several objects share, then the objects.

    State 0 is the empty multiset. Parts with equal multisets are one object in this channel. Only
    the smallest `MAX_SHARED_COUNT` shared multisets are states; after any other, the network is trained to
    divide its output among the objects that remain.
    """

    def __init__(self, parts: Sequence[Multiset], rng: np.random.Generator) -> None:
        self.objects = list(dict.fromkeys(parts))
        self.known_codes = np.array(sorted({code for part in parts for code in part}), int)
        self.minimal: dict[Multiset, list[Multiset]] = {object_codes: [] for object_codes in self.objects}
        self._counts = [Counter(object_codes) for object_codes in self.objects]
        self.shared = self._enumerate_shared_multisets()
        self._object_of_part = np.array([self.objects.index(part) for part in parts], int)
        self._unlisted_state, self._rng = len(self.shared) + len(self.objects), rng
        self._stored_counts = np.array(
            [[counts[code] for counts in self._counts] for code in [*self.known_codes, NO_INPUT]], np.int16
        )
        self._part_distributions = self._build_part_distributions()
        self._successors = self._build_transition_table()
        signs = rng.choice([-1, 1], (len(self.shared) + len(self.objects), CODE_VECTOR_LENGTH))
        self.codes: Float32Array = (signs / math.sqrt(CODE_VECTOR_LENGTH)).astype(np.float32)

    @property
    def is_truncated(self) -> bool:
        """Whether some shared multisets may not be states."""
        return len(self.shared) == MAX_SHARED_COUNT

    def get_multiset(self, state: int) -> Multiset:
        """Return the codes of `state`: a shared multiset, or all codes of an object."""
        return [*self.shared, *self.objects][state]

    def compute_part_probabilities(self, state_probabilities: Float32Array) -> Floats:
        """Return (parts + 1,) probabilities from `state_probabilities`; the last is for an unknown part."""
        return np.asarray(state_probabilities @ self._part_distributions)

    def trace_states(self, streams: Ints) -> Ints:
        """Return the state after each step of the (steps, streams) codes `streams`, or `IMPOSSIBLE_STATE`.

        After a shared multiset that is not a state, it is a random one of the consistent objects.
        """
        stored_counts = self._stored_counts
        columns = np.where(
            np.isin(streams, self.known_codes),
            np.searchsorted(self.known_codes, streams),
            len(self.known_codes),
        )
        observed_counts = np.zeros((streams.shape[1], len(stored_counts)), int)
        consistent = np.ones((streams.shape[1], len(self.objects)), bool)
        states = np.zeros((len(streams) + 1, streams.shape[1]), int)
        targets = np.empty(streams.shape, int)
        for step, codes in enumerate(streams):
            (active_streams,) = np.nonzero(codes != NO_INPUT)
            column = columns[step, active_streams]
            observed_counts[active_streams, column] += 1
            consistent[active_streams] &= (
                stored_counts[column] >= observed_counts[active_streams, column][:, None]
            )
            successors = self._successors[states[step, active_streams], column]
            states[step + 1] = states[step]
            states[step + 1, active_streams] = np.where(
                consistent[active_streams].any(axis=1), successors, IMPOSSIBLE_STATE
            )
            targets[step] = states[step + 1]
            if (is_unlisted := targets[step] == self._unlisted_state).any():
                keys = consistent[is_unlisted] * (
                    1 + self._rng.random((is_unlisted.sum(), len(self.objects)))
                )
                targets[step, is_unlisted] = len(self.shared) + keys.argmax(axis=1)
        return targets

    def _find_matching_objects(
        self, multiset: Multiset, added_code: int, object_indices: Sequence[int]
    ) -> list[int]:
        """Return the `object_indices` that contain `added_code` more often than `multiset` does."""
        return [
            index for index in object_indices if self._counts[index][added_code] > multiset.count(added_code)
        ]

    def _enumerate_shared_multisets(self) -> dict[Multiset, list[int]]:
        """Return the multisets that several objects contain, with those objects, by breadth-first search.

        Also fill `minimal` with the identifying multisets that are one code away from them.
        """
        shared: dict[Multiset, list[int]] = {(): list(range(len(self.objects)))}
        queue: list[Multiset] = [()]
        for multiset in queue:
            for code in self.known_codes[self.known_codes >= max(multiset, default=NO_INPUT)].tolist():
                extended = (*multiset, code)
                matching_objects = self._find_matching_objects(multiset, code, shared[multiset])
                if len(matching_objects) > 1:
                    if len(shared) < MAX_SHARED_COUNT:
                        shared[extended] = matching_objects
                        queue.append(extended)
                elif matching_objects and all(
                    extended[:index] + extended[index + 1 :] in shared for index in range(len(extended))
                ):
                    self.minimal[self.objects[matching_objects[0]]].append(extended)
        return shared

    def _build_part_distributions(self) -> Floats:
        """Return (states, parts + 1) uniform distributions over the parts consistent with each state."""
        consistent = np.vstack([np.zeros((len(self.shared), len(self.objects))), np.eye(len(self.objects))])
        for state, matching_objects in enumerate(self.shared.values()):
            consistent[state, matching_objects] = 1
        is_empty_state = np.arange(len(consistent)) == 0
        consistent = np.column_stack([consistent[:, self._object_of_part], is_empty_state])
        return np.asarray(consistent / consistent.sum(axis=1, keepdims=True))

    def _build_transition_table(self) -> Ints:
        """Return the (states + 1, known codes + 1) next states, if some object remains consistent."""
        state_by_multiset = {multiset: state for state, multiset in enumerate(self.shared)}
        successors = np.arange(self._unlisted_state + 1)[:, None].repeat(len(self.known_codes) + 1, axis=1)
        for state, (multiset, object_indices) in enumerate(self.shared.items()):
            for column, code in enumerate(self.known_codes.tolist()):
                if matching_objects := self._find_matching_objects(multiset, code, object_indices):
                    extended = tuple(sorted((*multiset, code)))
                    successors[state, column] = (
                        state_by_multiset.get(extended, self._unlisted_state)
                        if len(matching_objects) > 1
                        else len(state_by_multiset) + matching_objects[0]
                    )
        return successors


def count_orderings(multiset: Multiset) -> int:
    """Return the number of distinct permutations of `multiset`."""
    return math.factorial(len(multiset)) // math.prod(map(math.factorial, Counter(multiset).values()))
