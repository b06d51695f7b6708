"""Removal of lettering and tiny features, which do not characterise a part's shape."""

import numpy as np

from partsight.geometry.arrays import Bools
from partsight.geometry.model import FaceKind
from partsight.geons.decomposition.attributes import END_CAP_COSINE
from partsight.geons.decomposition.detectors.revolved_features import MAX_FULL_MEAN_NORMAL
from partsight.geons.decomposition.face_graph import MAX_TANGENT_ANGLE, FaceGraph
from partsight.geons.decomposition.geon_candidate import GeonCandidate
from partsight.geons.decomposition.transition_faces import find_adjacent_geons

# Lettering is about 1 mm deep. Fractions of the part size lower the limit on small parts and raise it on
# large ones.
MAX_RELIEF_MM, MAX_RELIEF_FRACTION, LARGE_PART_RELIEF_FRACTION = 1.25, 0.04, 0.01
MAX_LETTER_FRACTION = 0.35  # Of the part size: a wider recess is a feature at any depth.
MAX_ROUND_RELIEF_ASPECT = 0.4  # Depth over diameter: a deeper round feature is a seat or a stud.
MAX_STROKE_FRACTION = 0.025  # Of the part size: narrower grooves are strokes, up to twice the depth.
STROKE_WIDTH_RANGE = (0.05, 0.25)  # Of a letter's height, from light to bold type.
MIN_LETTER_COUNT = 2  # With this many letters at one depth, other relief at that depth is text too.
# Of the surface. Small holes distinguish parts more often than small solids do.
MIN_SOLID_AREA_FRACTION, MIN_HOLE_AREA_FRACTION = 0.001, 0.0001
# A revolved solid with a smaller length over width is a lip, and needs this larger area fraction.
MAX_LIP_ASPECT, MIN_LIP_AREA_FRACTION = 0.03, 0.01
MIN_HOLE_WIDTH_FRACTION = 0.008  # Of the part size. A drilled hole may be half as wide, and of any area.


def compute_max_relief_depth(graph: FaceGraph) -> float:
    """Return the depth in mm up to which a recess or boss on the part can be lettering."""
    return max(
        min(MAX_RELIEF_MM, MAX_RELIEF_FRACTION * graph.size_mm), LARGE_PART_RELIEF_FRACTION * graph.size_mm
    )


def remove_cosmetic_features(graph: FaceGraph, candidates: list[GeonCandidate]) -> list[GeonCandidate]:
    """Return `candidates` without tiny features and without raised or engraved lettering."""
    candidates = [candidate for candidate in candidates if not _is_negligible(graph, candidate)]
    is_shallow = [_is_shallow_relief(graph, candidate) for candidate in candidates]
    # A recess with a hole through its floor is a seat for a nut or a screw head.
    seats = {
        index
        for pair in find_adjacent_geons(graph, candidates)
        for index in pair
        if all(candidates[side].is_hole for side in pair) and not all(is_shallow[side] for side in pair)
    }
    possible_letters = [
        candidate for index, candidate in enumerate(candidates) if is_shallow[index] and index not in seats
    ]
    letters = [candidate for candidate in possible_letters if _is_letter(graph, candidate)]
    depths = np.array([letter.box.sides[0] for letter in letters])
    relief = {
        *letters,
        *(
            candidate
            for candidate in possible_letters
            if np.sum(np.abs(depths - candidate.box.sides[0]) < graph.epsilon_mm) >= MIN_LETTER_COUNT
        ),
    }
    return [candidate for candidate in candidates if candidate not in relief]


def _is_negligible(graph: FaceGraph, candidate: GeonCandidate) -> bool:
    """Return whether `candidate` is too small in area or width, relative to the part, to be a geon."""
    (length, width, thickness), first_face = candidate.geon.size_mm, candidate.faces[0]
    area_fraction = float(graph.areas[candidate.faces].sum() / graph.areas.sum())
    if not candidate.is_hole:
        return area_fraction < (
            MIN_LIP_AREA_FRACTION if length < MAX_LIP_ASPECT * width else MIN_SOLID_AREA_FRACTION
        )
    is_round = graph.kinds[first_face] in (FaceKind.CYLINDER, FaceKind.CONE)
    if is_round and np.linalg.norm(graph.mean_normals[first_face]) < MAX_FULL_MEAN_NORMAL:
        return thickness < MIN_HOLE_WIDTH_FRACTION / 2 * graph.size_mm
    return area_fraction < MIN_HOLE_AREA_FRACTION or thickness < MIN_HOLE_WIDTH_FRACTION * graph.size_mm


def _is_shallow_relief(graph: FaceGraph, candidate: GeonCandidate) -> bool:
    """Return whether `candidate` is small enough for a letter and does not pass through the part."""
    length, width, _ = candidate.geon.size_mm
    if length > 2 * compute_max_relief_depth(graph) or width > MAX_LETTER_FRACTION * graph.size_mm:
        return False
    in_candidate, adjacency = graph.make_face_mask(candidate.faces), graph.adjacency
    is_concave_boundary = (
        in_candidate[adjacency.face]
        & ~in_candidate[adjacency.neighbour]
        & (adjacency.dihedral_angles < -MAX_TANGENT_ANGLE)
    )
    return bool(is_concave_boundary.any() or _find_end_caps(graph, candidate).any())


def _is_letter(graph: FaceGraph, candidate: GeonCandidate) -> bool:
    """Return whether the shallow `candidate` has the depth or the stroke width of a letter."""
    length, width, _ = candidate.geon.size_mm
    if candidate.geon.edge == "curved":
        return length < min(MAX_RELIEF_MM, compute_max_relief_depth(graph), MAX_ROUND_RELIEF_ASPECT * width)
    areas, is_end_cap = graph.areas[candidate.faces], _find_end_caps(graph, candidate)
    stroke_width = 2 * length * (areas @ is_end_cap) / (areas @ ~is_end_cap + np.finfo(float).tiny)
    is_stroke = (
        STROKE_WIDTH_RANGE[0] * width
        < stroke_width
        < min(STROKE_WIDTH_RANGE[1] * width, MAX_STROKE_FRACTION * graph.size_mm)
    )
    return bool(length <= compute_max_relief_depth(graph) or is_stroke)


def _find_end_caps(graph: FaceGraph, candidate: GeonCandidate) -> Bools:
    """Return a mask over the faces of `candidate` that are perpendicular to its axis."""
    return np.asarray(np.abs(graph.mean_normals[candidate.faces] @ candidate.box.axis) > END_CAP_COSINE)
