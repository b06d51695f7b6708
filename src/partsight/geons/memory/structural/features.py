"""The evidence that an observation gives for each part, as named features that `weights` combines.

A scan seldom splits a part as its CAD is split, and may take another side of a box for its axis. Features
therefore compare sorted sides, single sides, sections and spacings separately, each at two tolerances.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import chain, combinations

import numpy as np

from partsight.geometry.arrays import Floats, Ints
from partsight.geons.geon import Geon, Triple
from partsight.geons.memory.interface import Sizing
from partsight.geons.memory.structural.tables import GeonTable, PairTable, PartTables, pack_geons

TOLERANCE_FACTORS = {"tight": 0.5, "loose": 2.0}  # Multiples of the standard deviations of `Sizing`.
# The mean similarity of unrelated parts is smoothed with this many parts of this similarity, so that a small
# catalogue gives the same scale of evidence as a large one.
PRIOR_PART_COUNT, PRIOR_SIMILARITY = 20, 0.02
CLUTTER_RATIO = 0.3  # The likelihood ratio of an observation that matches nothing in a part.
SEARCH_SIGMAS = 4.0  # The similarity is below 0.013 beyond it.
COSINE_SIGMA = 0.15  # Separates parallel, oblique and perpendicular axes.
MAX_PAIR_COUNT = 24  # Of each kind in an observation; bounds the time.
MIN_VISIBLE_SIGMAS = 8.0  # A hole is detected from about this many absolute errors in width.
MIN_REPEAT_SIMILARITY = 0.5  # Two observed holes that are this similar are repeats of one size.
MAX_LOG_SIZE_RATIO = 1.0  # Bounds the penalty for one side, which a wrong segmentation can give any size.

type Evidence = Iterator[tuple[str, Floats]]  # A feature's name, and one (parts,) term of it.


def compute_box_features(
    tables: PartTables, boxes: Sequence[Triple], sizing: Sizing, length_unit: float
) -> dict[str, Floats]:
    """Return the (parts,) features of the observed bounding `boxes` by name, in units of `length_unit`."""
    extractor = _FeatureExtractor(tables, sizing.relative_error, sizing.absolute_error / length_unit)
    return _sum_terms(extractor.compare_boxes(np.array(boxes, np.float32).reshape(-1, 3) / length_unit))


def compute_geon_features(
    tables: PartTables, geons: Sequence[Geon], sizing: Sizing, length_unit: float
) -> dict[str, Floats]:
    """Return the (parts,) features of the observed `geons` by name, in units of `length_unit`."""
    observed = GeonTable.from_packed(pack_geons(geons)[None], np.array([length_unit]))
    extractor = _FeatureExtractor(tables, sizing.relative_error, sizing.absolute_error / length_unit)
    return _sum_terms(
        extractor.compare_geons(observed.select_largest()),
        extractor.compare_pairs(observed),
        extractor.compare_counts(observed),
    )


def compute_length_unit(boxes: Sequence[Triple], sizing: Sizing, length_bias: float) -> float:
    """Return the observed length that corresponds to 1 in `PartTables`; NaN without a scale or `boxes`.

    It is `length_bias` times a millimetre, or without a scale, times the longest side of `boxes`.
    """
    return length_bias * (
        1.0 if sizing.scale_known else float(np.fmax.reduce(np.ravel(boxes), initial=np.nan))
    )


def _sum_terms(*evidence: Evidence) -> dict[str, Floats]:
    """Sum each feature's terms. They are correlated, so the sum is divided by the root of their count."""
    terms = defaultdict(list)
    for name, term in chain(*evidence):
        terms[name].append(np.nan_to_num(term))
    return {name: np.sum(values, axis=0) / len(values) ** 0.5 for name, values in terms.items()}


class _FeatureExtractor:
    """Compares lengths that have `relative_error` and `absolute_error` with the parts in `tables`."""

    def __init__(self, tables: PartTables, relative_error: float, absolute_error: float) -> None:
        self._tables, self._relative_error, self._absolute_error = tables, relative_error, absolute_error

    def compare_boxes(self, boxes: Floats) -> Evidence:
        """Compare the (n, 3) alternative bounding `boxes` with each part's extent."""
        known_sides = [sides for box in boxes if len(sides := np.sort(box[box > 0]))]
        if not known_sides:
            return
        extents = self._tables.extents
        for tolerance, factor in TOLERANCE_FACTORS.items():
            matches = [self._match_sides(box, extents, factor) for box in known_sides]
            for name, similarities in zip(("sides", "one side"), np.max(matches, axis=0), strict=True):
                yield f"box {name}, {tolerance}", self._compute_log_ratios(similarities)
        # The longest sides are compared first, as a photo gives only two.
        descending = known_sides[0][::-1, None]
        excesses = np.log(descending / np.maximum(extents[::-1][: len(descending)], 1e-6)).clip(
            -MAX_LOG_SIZE_RATIO, MAX_LOG_SIZE_RATIO
        )
        for rank, excess in zip(("long", "middle", "short"), excesses, strict=False):
            yield f"box {rank} side larger", np.maximum(excess, 0)
            yield f"box {rank} side smaller", np.maximum(-excess, 0)

    def compare_geons(self, observed: GeonTable) -> Evidence:
        """Compare each of the `observed` geons with the stored geons of its material."""
        hole_widths: list[float] = []
        for number, sizes, is_hole in zip(observed.numbers, observed.sizes, observed.is_hole, strict=True):
            stored, material = (self._tables.holes, "hole") if is_hole else (self._tables.solids, "solid")
            known, same_number = np.sort(sizes[sizes > 0]), stored.numbers == number
            if is_hole and sizes[1] > 0:
                repeats = self._match_length(sizes[1], np.array(hole_widths), 1.0) > MIN_REPEAT_SIMILARITY
                hole_widths.append(sizes[1])
                if repeats.any():
                    matches = self._match_length(sizes[1], stored.sizes[:, 1], 1.0)
                    counts = np.bincount(stored.parts, matches, self._tables.part_count)
                    yield (
                        "repeated hole",
                        self._compute_log_ratios(np.minimum(counts / (repeats.sum() + 1), 1) ** 2),
                    )
                    continue
            yield f"{material} number", self._score_rows(stored.parts, same_number.astype(np.float32))
            for tolerance, factor in TOLERANCE_FACTORS.items() if len(known) else ():
                sides, one_side = self._match_sides(known, self._tables.sorted_sizes[int(is_hole)], factor)
                section = self._match_length(sizes[1], stored.sizes[:, 1], factor) * same_number
                yield f"{material} sides, {tolerance}", self._score_rows(stored.parts, sides)
                yield f"{material} one side, {tolerance}", self._score_rows(stored.parts, one_side)
                yield f"{material} number and width, {tolerance}", self._score_rows(stored.parts, section)

    def compare_pairs(self, observed: GeonTable) -> Evidence:
        """Compare the distances, angles and widths of the pairs of `observed` geons with the stored pairs."""
        for hole_count, kind in enumerate(("solid pair", "solid and hole", "hole pair")):
            pairs = PairTable.from_geons(observed, hole_count)
            for row in range(0, len(pairs.parts), 1 + len(pairs.parts) // (MAX_PAIR_COUNT + 1)):
                distance, stored = pairs.distances[row], self._tables.get_pairs(hole_count)
                radius = SEARCH_SIGMAS * self._compute_sigma(distance)
                rows = slice(*np.searchsorted(stored.distances, [distance - radius, distance + radius]))
                matches = self._match_length(distance, stored.distances[rows], 0.5)
                matches *= _compute_similarities(
                    np.nan_to_num(stored.cosines[rows] - pairs.cosines[row]) / COSINE_SIGMA
                )
                yield f"{kind} spacing", self._score_rows(stored.parts[rows], matches)
                for widths, stored_widths in zip(pairs.widths, stored.widths, strict=True):
                    matches *= self._match_length(widths[row], stored_widths[rows], 2.0)
                yield f"{kind} spacing and widths", self._score_rows(stored.parts[rows], matches)

    def compare_counts(self, observed: GeonTable) -> Evidence:
        """Compare the numbers of `observed` solids and holes with those that each part would show."""
        holes, part_count = self._tables.holes, self._tables.part_count
        is_visible = holes.sizes[:, 2] > MIN_VISIBLE_SIGMAS * self._absolute_error
        for name, stored_parts, count in (
            ("solids", self._tables.solids.parts, np.sum(~observed.is_hole)),
            ("holes", holes.parts[is_visible], np.sum(observed.is_hole)),
        ):
            excess = np.log1p(count) - np.log1p(np.bincount(stored_parts, minlength=part_count))
            yield f"more {name}", np.maximum(excess, 0)
            yield f"fewer {name}", np.maximum(-excess, 0)

    def _compute_sigma(self, length: float) -> float:
        return float(np.hypot(self._relative_error * length, self._absolute_error))

    def _match_length(self, length: float, stored: Floats, factor: float) -> Floats:
        """Return the similarity of `length` to each of `stored`, with sigma times `factor`; 0 for NaN."""
        return _compute_similarities((stored - float(length)) / (factor * self._compute_sigma(length)))

    def _match_sides(self, sides: Floats, stored: Floats, factor: float) -> tuple[Floats, Floats]:
        """Return the similarities of all and of each of up to three ascending `sides` to (3, n) `stored`."""
        matches = [self._match_length(side, stored, factor) for side in sides]
        assignments = (
            reduce(np.multiply, (match[index] for match, index in zip(matches, indices, strict=True)))
            for indices in combinations(range(3), len(sides))
        )
        one_side = np.mean([match.max(axis=0) for match in matches], axis=0) ** len(sides)
        return reduce(np.maximum, assignments), one_side

    def _score_rows(self, parts: Ints, similarities: Floats) -> Floats:
        """Return the log ratios of each part's best of the (n,) `similarities`, which belong to `parts`."""
        best = np.zeros(self._tables.part_count, similarities.dtype)
        np.maximum.at(best, parts, similarities)
        return self._compute_log_ratios(best)

    def _compute_log_ratios(self, similarities: Floats) -> Floats:
        """Return log-likelihood ratios against an average part, so that a rare match counts for more."""
        reference = similarities[: self._tables.reference_count]
        mean = (reference.sum() + PRIOR_PART_COUNT * PRIOR_SIMILARITY) / (len(reference) + PRIOR_PART_COUNT)
        return np.asarray(np.log(CLUTTER_RATIO + (1 - CLUTTER_RATIO) * similarities / mean))


def _compute_similarities(deviations: Floats) -> Floats:
    """Return a heavy-tailed similarity from 1 to 0 for `deviations` in standard deviations; 0 for NaN."""
    return np.asarray(np.fmax(1 / np.square(1 + np.square(deviations) / 2), 0))
