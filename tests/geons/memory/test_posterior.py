from dataclasses import replace

import numpy as np
import pytest

from partsight.errors import InputError
from partsight.geons.geon import Decomposition, Geon
from partsight.geons.memory.confusion import build_geon_confusion_matrix
from partsight.geons.memory.factory import make_memory
from partsight.geons.memory.interface import DEFAULT_SIZING, Sizing
from partsight.geons.memory.posterior import PosteriorMemory
from tests.generators.geon_streams import NOISY, make_decomposition, make_random_parts, simulate_observation

PARTS = make_random_parts(200)


def run_recall(memory, observed, sizing=DEFAULT_SIZING, finish=True):
    recall = memory.recall(sizing)
    recall.observe_all(observed)
    if finish:
        recall.finish()
    return recall


def make_screw(diameter):
    return Decomposition((Geon(11, (20, diameter, diameter)), Geon(5, (4, 1.6 * diameter, 1.6 * diameter))))


def scale_part(part, factor):
    geons = [replace(geon, size_mm=tuple(factor * side for side in geon.size_mm)) for geon in part.geons]
    return replace(part, geons=tuple(geons))


def test_confusion_rows_sum_to_one_and_follow_attribute_reliability():
    assert build_geon_confusion_matrix().sum(axis=1) == pytest.approx(1)
    box = build_geon_confusion_matrix()[5 - 1]
    assert box[5 - 1] > box[4 - 1] > box[11 - 1] > box[41 - 1]  # Itself, then sweep, edge and material wrong.


def test_clean_streams_identify_their_part():
    memory, rng = PosteriorMemory(PARTS), np.random.default_rng(0)
    assert [
        run_recall(memory, simulate_observation(part, rng)).decision() for part in PARTS.values()
    ] == list(PARTS)


def test_noisy_streams_are_mostly_identified_without_errors():
    memory, rng = PosteriorMemory(PARTS), np.random.default_rng(0)
    decisions = {
        name: run_recall(memory, simulate_observation(part, rng, NOISY)).decision()
        for name, part in PARTS.items()
    }
    assert all(decision in (name, None) for name, decision in decisions.items())
    assert sum(decision is not None for decision in decisions.values()) >= 0.9 * len(PARTS)


def test_unknown_parts_are_rejected():
    memory, rng = PosteriorMemory(PARTS), np.random.default_rng(0)
    unknown_parts = make_random_parts(100, seed=1).values()
    assert [run_recall(memory, simulate_observation(part, rng)).decision() for part in unknown_parts] == [
        None
    ] * 100


@pytest.mark.parametrize("sizing", [DEFAULT_SIZING, Sizing(scale_known=False)])
def test_likelihoods_are_invariant_to_observation_order(sizing):
    memory, rng = PosteriorMemory(PARTS), np.random.default_rng(0)
    first, second = (run_recall(memory, simulate_observation(PARTS["part-0"], rng), sizing) for _ in range(2))
    assert first.compute_log_likelihoods() == pytest.approx(second.compute_log_likelihoods(), abs=1e-3)


def test_sizes_distinguish_m5_from_m6():
    memory = PosteriorMemory({"m5": make_screw(5), "m6": make_screw(6)})
    assert run_recall(memory, make_screw(5.05)).decision() == "m5"
    assert run_recall(memory, make_screw(5.9)).decision() == "m6"
    assert run_recall(memory, make_decomposition(11, 5)).decision() is None


def test_size_ratios_identify_a_part_of_unknown_scale():
    recall = run_recall(PosteriorMemory(PARTS), scale_part(PARTS["part-7"], 13), Sizing(scale_known=False))
    assert recall.decision() == "part-7"


def test_contained_part_is_identified_after_finish():
    plate = Decomposition((Geon(5, (3, 60, 40)), Geon(47, (3, 6, 6))))
    memory = PosteriorMemory({"plate": plate, "bossed": Decomposition((*plate.geons, Geon(11, (9, 8, 8))))})
    assert run_recall(memory, plate, finish=False).decision() is None
    assert run_recall(memory, plate).decision() == "plate"


def test_connections_separate_parts_with_the_same_geons():
    parts = {
        kind: make_decomposition(5, 11, 11, connections=[(0, 1, kind), (0, 2, kind)])
        for kind in ("colinear", "crossed")
    }
    assert run_recall(PosteriorMemory(parts), parts["crossed"]).decision() == "crossed"


def test_connection_counts_separate_parts_with_the_same_geons():
    def make_part_with_counts(*counts):
        return Decomposition(
            tuple(map(lambda n, c: Geon(n, connection_count=c), (5, 11, 17), counts, strict=True))
        )

    memory = PosteriorMemory({"hub": make_part_with_counts(2, 1, 1), "chain": make_part_with_counts(1, 2, 1)})
    assert run_recall(memory, make_part_with_counts(1, 2, 1)).decision() == "chain"


def test_decision_precedes_the_last_geon():
    name, part = max(PARTS.items(), key=lambda item: len(item[1].geons))
    recall = PosteriorMemory(PARTS).recall()
    assert recall.decision() is None
    for geon in part.geons[:3]:
        recall.observe(geon)
    assert recall.decision() == name


def test_incremental_updates_equal_a_rebuild():
    names, memory = list(PARTS), PosteriorMemory()
    for name in names[:30]:
        memory.add(name, PARTS[name])
    running_recall = memory.recall()
    memory.remove(names[3])
    memory.add(names[5], PARTS[names[50]])
    parts = {name: PARTS[name] for name in names[:30] if name not in (names[3], names[5])}
    parts[names[5]] = observed = PARTS[names[50]]
    assert list(memory.names) == list(parts)
    rebuilt = run_recall(PosteriorMemory(parts), observed)
    assert run_recall(memory, observed).probabilities() == pytest.approx(rebuilt.probabilities(), rel=1e-4)
    running_recall.observe_all(PARTS[names[3]])
    assert running_recall.decision() == names[3]


@pytest.mark.parametrize("parts", [{}, {"bare": Decomposition(())}])
def test_empty_memory_or_part_gives_no_decision(parts):
    recall = run_recall(PosteriorMemory(parts), make_screw(5))
    assert recall.decision() is None
    assert len(recall.candidates()) == len(parts)


def test_hundreds_of_geons_do_not_overflow():
    sieve = Decomposition((Geon(5, (2, 90, 90)), *[Geon(47, (2, 3, 3))] * 600))
    recall = run_recall(PosteriorMemory({**PARTS, "sieve": sieve}), sieve)
    assert np.isfinite(recall.compute_log_likelihoods()).all()
    assert recall.decision() == "sieve"


def test_unknown_memory_name_error_lists_the_choices():
    with pytest.raises(InputError, match="posterior or sardsrn"):
        make_memory("hopfield", PARTS)
