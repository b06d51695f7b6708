"""Merging of two segments of one geon that another splits, as a bore splits a cross hole."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from partsight.geons.decomposition.detectors.revolved_features import (
    COAXIAL_COSINE,
    COAXIAL_TOLERANCE,
    RADIUS_TOLERANCE,
)
from partsight.geons.decomposition.face_graph import FaceGraph
from partsight.geons.decomposition.geon_candidate import GeonBox, GeonCandidate
from partsight.geons.decomposition.transition_faces import find_adjacent_geons

MAX_GAP_TO_THICKNESS = 6.0  # Coaxial holes in opposite walls of a housing remain two geons.
MAX_NEIGHBOUR_COUNT = 24  # Bounds the pairwise comparison around one geon.


def merge_split_features(graph: FaceGraph, candidates: list[GeonCandidate]) -> list[GeonCandidate]:
    """Return `candidates` with each pair of coaxial segments on opposite sides of a third geon merged."""
    neighbours: dict[int, list[int]] = {}
    for first, second in find_adjacent_geons(graph, candidates):
        if candidates[first].is_hole == candidates[second].is_hole:
            neighbours.setdefault(first, []).append(second)
            neighbours.setdefault(second, []).append(first)
    merged, merged_indices = [], set[int]()
    for splitter, indices in neighbours.items():
        for first, second in combinations(indices[:MAX_NEIGHBOUR_COUNT], 2):
            if merged_indices.isdisjoint((first, second)) and _are_segments_of_one_geon(
                candidates[first], candidates[second], candidates[splitter].box
            ):
                merged.append(_merge_segments(candidates[first], candidates[second]))
                merged_indices |= {first, second}
    return merged + [candidate for index, candidate in enumerate(candidates) if index not in merged_indices]


def _are_segments_of_one_geon(first: GeonCandidate, second: GeonCandidate, splitter_box: GeonBox) -> bool:
    """Return whether `first` and `second` are coaxial, equal in section and transverse to `splitter_box`."""
    if first.number != second.number or first.geon.sweep != "constant" or first.curved_size_mm:
        return False
    first_box, second_box = first.box, second.box
    along, *across = np.abs(first_box.basis @ (second_box.centre - first_box.centre))
    return bool(
        abs(first_box.axis @ second_box.axis) > COAXIAL_COSINE > abs(first_box.axis @ splitter_box.axis)
        and np.allclose(first_box.sides[1:], second_box.sides[1:], RADIUS_TOLERANCE, 0)
        and max(across) < COAXIAL_TOLERANCE * first_box.sides[2]
        and along - (first_box.sides[0] + second_box.sides[0]) / 2 < MAX_GAP_TO_THICKNESS * first_box.sides[2]
    )


def _merge_segments(first: GeonCandidate, second: GeonCandidate) -> GeonCandidate:
    """Return `first` extended over the length and the faces of `second`."""
    box, half_length = first.box, second.box.sides[0] / 2
    axial_offsets = (second.box.centre - box.centre) @ box.axis + np.array([-half_length, half_length])
    return replace(first, box=box.extend_axially(axial_offsets), faces=np.union1d(first.faces, second.faces))
