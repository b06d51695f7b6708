import math
from dataclasses import replace

import numpy as np
import pytest

from partsight.geons.geon import Decomposition, Geon
from partsight.geons.memory.interface import DEFAULT_SIZING, Envelope, Sizing
from partsight.geons.memory.structural import memory
from partsight.geons.memory.structural.memory import StructuralMemory
from partsight.geons.observation import GeonObservation

UP = (0.0, 0.0, 1.0)


def make_plate(length=60.0, width=40.0, hole_spacing=30.0, hole_diameter=6.0):
    holes = [
        Geon(47, (5, hole_diameter, hole_diameter), (side * hole_spacing / 2, 0, 0), UP) for side in (-1, 1)
    ]
    return Decomposition((Geon(5, (5, length, width), (0, 0, 0), UP), *holes), (), (5, width, length))


PARTS = {
    "close holes": make_plate(hole_spacing=15),
    "long": make_plate(length=100),
    "wide holes": make_plate(hole_diameter=10),
    "plate": make_plate(),
}


def run_recall(decomposition, envelope, sizing=DEFAULT_SIZING, parts=PARTS):
    return GeonObservation(decomposition, envelope, sizing).run_recall(StructuralMemory.from_parts(parts))


@pytest.mark.parametrize("view", ["all round", "single view"])
@pytest.mark.parametrize("name", PARTS)
def test_sizes_and_hole_spacings_rank_the_part_first(view, name):
    recall = run_recall(PARTS[name], Envelope(view, (PARTS[name].extent_mm,)))
    assert recall.candidates(1)[0].part == name


def test_box_with_another_axis_and_number_recalls_its_part():
    observed = Decomposition((Geon(2, (100, 40, 5), (0, 0, 0), (1, 0, 0)),))
    assert run_recall(observed, Envelope("single view")).candidates(1)[0].part == "long"


def test_scores_are_invariant_to_translation_and_rotation():
    def move(geon):
        (x, y, z), (u, v, w) = geon.position_mm, geon.direction
        return replace(geon, position_mm=(z + 100, x - 7, y), direction=(-w, -u, -v))

    moved, envelope = Decomposition(tuple(map(move, PARTS["plate"].geons))), Envelope("all round")
    expected = run_recall(PARTS["plate"], envelope).compute_log_likelihoods()
    assert run_recall(moved, envelope).compute_log_likelihoods() == pytest.approx(expected, abs=1e-3)


def test_ratios_rank_the_part_first_without_a_scale():
    observed = Decomposition((Geon(5, (700, 280, math.nan)),))
    envelope = Envelope("photo without scale", ((280, 700, math.nan),))
    assert run_recall(observed, envelope, Sizing(0.1, 2, scale_known=False)).candidates(1)[0].part == "long"


def test_unknown_part_gets_no_decision():
    shaft = Decomposition((Geon(11, (300, 20, 20), (0, 0, 0), UP),))
    recall = run_recall(shaft, Envelope("all round", ((20, 20, 300),)))
    assert recall.probabilities().sum() < 0.5


@pytest.mark.parametrize("parts", [{}, {"bare": Decomposition(())}])
@pytest.mark.parametrize("observed", [Decomposition(()), Decomposition((Geon(5), Geon(47))), PARTS["plate"]])
def test_missing_values_give_finite_probabilities(parts, observed):
    probabilities = run_recall(observed, Envelope("single view"), parts=parts).probabilities()
    assert probabilities.shape == (len(parts),)
    assert np.isfinite(probabilities).all()


@pytest.mark.parametrize("part_indices", [np.arange(120), np.arange(2, 120, 5), np.array([2, 62])])
def test_bounded_comparison_scores_the_best_parts_as_a_full_one(monkeypatch, part_indices):
    parts = {
        f"{length} {spacing}": make_plate(length, hole_spacing=spacing)
        for length in range(50, 650, 20)
        for spacing in (10, 20, 30, 40)
    }
    observed = parts["50 30"]
    recall = run_recall(observed, Envelope("all round", (observed.extent_mm,)), parts=parts)
    expected = recall.compute_log_likelihoods()[part_indices]
    monkeypatch.setattr(memory, "MAX_COMPARED_PART_COUNT", 8)
    monkeypatch.setattr(memory, "SHORTLIST_LENGTH", 6)
    monkeypatch.setattr(memory, "REFERENCE_PART_COUNT", len(parts))
    scores = recall.compute_log_likelihoods_among(part_indices)
    assert recall.names[part_indices[scores.argmax()]] == "50 30"
    assert scores.max() == pytest.approx(expected.max())
