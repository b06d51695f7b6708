from collections import Counter
from itertools import combinations, permutations

import numpy as np
import pytest

from partsight.errors import InputError
from partsight.geons.geon import GEON_COUNT, Geon
from partsight.geons.memory.factory import make_memory
from partsight.geons.memory.sardsrn import lexicon as lexicon_module
from partsight.geons.memory.sardsrn.input_encoding import GEON_ENCODER, compute_geon_distances
from partsight.geons.memory.sardsrn.lexicon import IMPOSSIBLE_STATE, Lexicon
from partsight.geons.memory.sardsrn.memory import Sardsrn, train_geon_map
from tests.generators.geon_streams import make_decomposition, make_random_parts

O1, O2, O3 = (5, 12, 15), (5, 11, 47), (2, 5, 17, 47, 47)
PARTS = {
    "O1": make_decomposition(*O1),
    "O2": make_decomposition(*O2),
    "O3": make_decomposition(*O3),
    "inner": make_decomposition(2, 17),  # Contained in O3.
    "tee": make_decomposition(29, 41, connections=[(0, 1, "crossed")]),
    "ell": make_decomposition(29, 41, connections=[(0, 1, "angular")]),
}


@pytest.fixture(scope="module")
def memory():
    return make_memory("sardsrn", PARTS)


def run_recall(memory, *numbers):
    recall = memory.recall()
    recall.observe_all(make_decomposition(*numbers))
    return recall


def find_active_units(*numbers):
    active = train_geon_map().make_activations(1)
    for number in numbers:
        train_geon_map().activate_units(active, GEON_ENCODER.encode_units(np.array([number])))
    return set(np.flatnonzero(active).tolist())


def test_geon_distance_increases_with_attribute_reliability():
    material, edge, axis, symmetry, sweep = compute_geon_distances()[5 - 1, np.array([41, 11, 23, 2, 4]) - 1]
    assert material > edge > axis > symmetry > sweep


def test_each_geon_and_repeat_activates_a_distinct_unit():
    assert len({min(find_active_units(number)) for number in range(1, GEON_COUNT + 1)}) == GEON_COUNT
    assert len(find_active_units(47, 47, 47, 47)) == 4


def test_map_activation_is_invariant_to_order():
    assert len({frozenset(find_active_units(*order)) for order in permutations(O3)}) == 1


def test_minimal_multisets_match_brute_force():
    objects = [
        tuple(sorted(GEON_ENCODER.list_codes(part)))
        for part in make_random_parts(12, max_geon_count=6).values()
    ]
    lexicon = Lexicon(objects, np.random.default_rng(0))

    def is_identifying(subset):
        return sum(Counter(subset) <= Counter(object_codes) for object_codes in set(objects)) == 1

    for object_codes in objects:
        subsets = {
            subset for size in range(1, len(object_codes) + 1) for subset in combinations(object_codes, size)
        }
        minimal = {
            subset
            for subset in filter(is_identifying, subsets)
            if not any(map(is_identifying, combinations(subset, len(subset) - 1)))
        }
        assert set(lexicon.minimal[object_codes]) == minimal


def test_lexicon_traces_the_states_of_a_stream():
    lexicon = Lexicon([O1, O2], np.random.default_rng(0))
    first, second, third = lexicon.trace_states(np.array([[5], [11], [15]]))[:, 0]
    assert (lexicon.get_multiset(first), lexicon.get_multiset(second), third) == ((5,), O2, IMPOSSIBLE_STATE)


def test_training_set_is_balanced_between_objects():
    # The first has 12, 15 and 5-5; the second has 11 and 47.
    training_set = Sardsrn(
        {"a": make_decomposition(5, 5, 12, 15), "b": make_decomposition(*O2)}, epochs=0
    ).training_set
    assert (training_set.sequence_count, training_set.balanced_count) == (5, 6)


@pytest.mark.parametrize("name", ["O1", "O2", "O3"])
def test_clean_sequences_are_identified_in_every_order(memory, name):
    numbers = GEON_ENCODER.list_codes(PARTS[name])
    assert {run_recall(memory, *order).decision() for order in permutations(numbers)} == {name}


def test_shared_multiset_is_an_intermediate_state(memory):
    recall = run_recall(memory, 47, 5)
    assert recall.state == (5, 47)
    assert {candidate.part for candidate in recall.candidates(2)} == {"O2", "O3"}
    assert recall.decision() is None


def test_mild_error_leads_to_the_nearest_known_state(memory):
    assert run_recall(memory, 4).state == (5,)
    assert run_recall(memory, 5, 46).state == (5, 47)


def test_later_geon_revises_the_state_as_in_the_paper(memory):
    assert run_recall(memory, 5, 11).state == O2
    assert run_recall(memory, 5, 11, 15).state == O1


@pytest.mark.parametrize("before", [(), (5,), (47, 5), (12,), O3])
def test_severe_error_does_not_change_the_state(memory, before):
    assert {run_recall(memory, *before, outlier).state for outlier in (20, 35, 53, 59, 72)} == {
        run_recall(memory, *before).state
    }


def test_connections_separate_parts_with_the_same_geons(memory):
    assert run_recall(memory, 29, 41).decision() is None
    for name in ("tee", "ell"):
        recall = memory.recall()
        recall.connect(Geon(41), Geon(29), PARTS[name].connections[0].kind)
        recall.observe(Geon(29))
        assert recall.decision() == name


def test_contained_part_is_identified_after_finish(memory):
    recall = run_recall(memory, 17, 2)
    assert recall.decision() is None
    recall.finish()
    assert recall.decision() == "inner"


def test_training_is_deterministic():
    first, second = (run_recall(Sardsrn(PARTS, epochs=2), 5, 47) for _ in range(2))
    assert first.compute_log_likelihoods().tolist() == second.compute_log_likelihoods().tolist()


def test_training_accepts_parts_with_zero_or_hundreds_of_geons():
    memory = Sardsrn({"bare": make_decomposition(), "sieve": make_decomposition(5, *[47] * 300)}, epochs=10)
    assert memory.recall().decision() is None
    assert run_recall(memory, 5, *[47] * 300).decision() == "sieve"


def test_stored_arrays_give_the_trained_probabilities(memory):
    restored = Sardsrn(PARTS, seed=1, stored=memory.to_arrays())
    assert (
        run_recall(restored, 5, 47).probabilities().tolist()
        == run_recall(memory, 5, 47).probabilities().tolist()
    )


def test_truncated_lexicon_divides_the_output_among_the_remaining_parts(monkeypatch):
    monkeypatch.setattr(lexicon_module, "MAX_SHARED_COUNT", 2)
    memory = Sardsrn({name: PARTS[name] for name in ("O1", "O2", "O3")}, epochs=60)
    assert run_recall(memory, 47, 5).probabilities() == pytest.approx([0, 0.5, 0.5], abs=0.2)
    assert run_recall(memory, 47, 5, 11).decision() == "O2"


def test_oversized_catalogue_raises_input_error():
    with pytest.raises(InputError, match=r"not 1000.*structural"):
        make_memory("sardsrn", make_random_parts(1000))
