"""Ranks the catalogue's parts from the geons of one file, with no views and no fit."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from partsight._json import JsonRecord
from partsight.errors import InputError
from partsight.geometry.arrays import Bools, Floats
from partsight.geons.geon import Geon, GeonConnection, Triple
from partsight.geons.memory.interface import GeonMemory
from partsight.geons.observation import GeonObservation
from partsight.identification.identity import PartCandidate
from partsight.jobs.decomposition import DecomposedFile

CANDIDATE_COUNT = 10
MAX_STEP_COUNT = 12  # Each step scores every part, and later geons are small.
CREDIBLE_PROBABILITY = 0.95  # The conventional level of a credible set.


@dataclass(frozen=True, slots=True)
class RecallStep(JsonRecord):
    """The state of the memory after the first `geon_count` geons."""

    geon_count: int
    remaining_count: int  # The fewest parts that hold 95% of the probability of all parts.
    best: PartCandidate

    json_keys = ("geon_count", "remaining_count", "best")


@dataclass(frozen=True, slots=True)
class GeonRecall(JsonRecord):
    """The geons of one object, the parts that they recall, and how the candidates narrowed."""

    geons: tuple[Geon, ...]
    connections: tuple[GeonConnection, ...]
    extent_mm: Triple | None
    candidates: tuple[PartCandidate, ...]  # Best first; the remaining probability is "none of these".
    steps: tuple[RecallStep, ...]

    json_keys = ("extent_mm", "geons", "connections", "candidates", "steps")


def recall_parts(
    memory: GeonMemory, decomposed: DecomposedFile, among: Collection[str] | None = None
) -> GeonRecall:
    """Rank the parts of `memory` that are in `among` for the geons of `decomposed`."""
    observation, reported = decomposed.observation, decomposed.decomposition
    allowed = np.ones(len(memory.names), bool) if among is None else np.isin(memory.names, list(among))
    if not allowed.any():
        raise InputError("There are no parts with CAD to recall; add CAD files to the catalogue first.")
    names, steps = [name for name, is_allowed in zip(memory.names, allowed, strict=True) if is_allowed], []
    candidates: tuple[PartCandidate, ...] = ()
    for geon_count, probabilities in _iterate_probabilities(memory, observation, allowed):
        order = np.argsort(-probabilities, kind="stable")
        candidates = tuple(
            PartCandidate(names[index], float(probabilities[index])) for index in order[:CANDIDATE_COUNT]
        )
        cumulative = np.cumsum(probabilities[order])
        remaining_count = 1 + int(np.searchsorted(cumulative, CREDIBLE_PROBABILITY * cumulative[-1]))
        steps.append(RecallStep(geon_count, remaining_count, candidates[0]))
    return GeonRecall(reported.geons, reported.connections, reported.extent_mm, candidates, tuple(steps))


def _iterate_probabilities(
    memory: GeonMemory, observation: GeonObservation, allowed: Bools
) -> Iterator[tuple[int, Floats]]:
    """Yield the number of geons observed and the `allowed` parts' probabilities, lastly for all geons."""
    geons, recall = observation.decomposition.geons, observation.start_recall(memory)
    for geon_count, geon in enumerate(geons[:MAX_STEP_COUNT]):
        yield geon_count, recall.compute_probabilities_among(allowed)
        recall.observe(geon)
    if geons:
        yield len(geons), observation.run_recall(memory).compute_probabilities_among(allowed)
