"""The structural memory: a log-linear model over the features of an observation."""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from partsight.geometry.arrays import Bools, Floats, Ints
from partsight.geometry.row_table import RowTable
from partsight.geons.geon import ConnectionKind, Decomposition, Geon
from partsight.geons.memory.interface import DEFAULT_SIZING, Envelope, Recall, Sizing
from partsight.geons.memory.ranking import find_lowest
from partsight.geons.memory.structural.features import (
    compute_box_features,
    compute_geon_features,
    compute_length_unit,
)
from partsight.geons.memory.structural.tables import PartTables, build_part_row
from partsight.geons.memory.structural.weights import WEIGHTS_BY_VIEW

UNKNOWN_FEATURE = "unknown part"  # Its weight is the score of "none of these", per stored part.
# Fitted with a photo's weights. The top of a part is nearer to the camera than the plane that has the scale,
# and without a scale, shadows and oblique views lengthen the longest side.
LENGTH_BIAS = "length bias"
MAX_COMPARED_PART_COUNT = 3000  # Up to this many parts all have their geons compared.
SHORTLIST_LENGTH = 1500  # Of more parts, only this many with the best envelopes do.
REFERENCE_PART_COUNT = 500  # Evenly spaced parts that then stand for an average one.


class StructuralMemory:
    """An immutable, thread-safe geon memory of the parts `names`, whose `rows` are from `build_part_row`."""

    def __init__(self, names: Sequence[str], rows: RowTable) -> None:
        self.names, self._rows = names, rows
        self.get_tables = cache(lambda scale_known: PartTables(rows, scale_known=scale_known))

    @classmethod
    def from_parts(cls, parts: Mapping[str, Decomposition]) -> StructuralMemory:
        """Build the memory of `parts`, a mapping from name to decomposition."""
        return cls(tuple(parts), RowTable.from_rows(map(build_part_row, parts.values())))

    def recall(self, sizing: Sizing = DEFAULT_SIZING) -> Recall:
        """Start a query whose sizes have the uncertainty `sizing`."""
        return _StructuralRecall(self, sizing)

    def select_tables(self, part_indices: Ints, *, scale_known: bool) -> PartTables:
        """Return the tables of the reference parts, followed by `part_indices`."""
        reference = np.linspace(0, len(self.names) - 1, REFERENCE_PART_COUNT).astype(int)
        return PartTables(
            self._rows, np.concatenate([reference, part_indices]), len(reference), scale_known=scale_known
        )


class _StructuralRecall(Recall):
    """A query that stores its observations, and scores them on request."""

    def __init__(self, memory: StructuralMemory, sizing: Sizing) -> None:
        super().__init__(memory.names)
        self._memory, self._sizing = memory, sizing
        self._geons: list[Geon] = []
        self._envelope = Envelope("single view")

    def observe(self, geon: Geon) -> None:
        """Add `geon` to the observations."""
        self._geons.append(geon)

    def observe_envelope(self, envelope: Envelope) -> None:
        """Set the object's bounding boxes, and the kind of view that selects the weights."""
        self._envelope = envelope

    def connect(self, first: Geon, second: Geon, kind: ConnectionKind) -> None:
        """Do nothing: the angle and distance of every pair follow from the observed geons."""

    def finish(self) -> None:
        """Do nothing: the weights of each kind of view already allow for the geons that it hides."""

    def compute_log_likelihoods(self) -> Floats:
        """Return each part's score, relative to that of an unknown part."""
        return self.compute_log_likelihoods_among(np.arange(len(self.names)))

    def compute_log_likelihoods_among(self, part_indices: Ints) -> Floats:
        """Return the scores of `part_indices`, comparing the geons of a bounded number if sizes are known."""
        if not len(part_indices):
            return np.empty(0)
        scale_known, is_bounded = self._sizing.scale_known, len(part_indices) <= MAX_COMPARED_PART_COUNT
        can_shortlist = scale_known and bool(self._envelope.boxes)
        if len(self.names) <= MAX_COMPARED_PART_COUNT or not (is_bounded or can_shortlist):
            tables = self._memory.get_tables(scale_known)
            return (self._score_envelope(tables) + self._score_geons(tables))[part_indices]
        tables = self._memory.select_tables(part_indices, scale_known=scale_known)
        scores = self._score_envelope(tables)[tables.reference_count :]
        shortlist = find_lowest(-scores, len(scores) if is_bounded else SHORTLIST_LENGTH)
        tables = self._memory.select_tables(part_indices[shortlist], scale_known=scale_known)
        reference_scores, shortlist_scores = np.split(self._score_geons(tables), [tables.reference_count])
        geon_scores = np.full(len(scores), np.median(reference_scores))
        geon_scores[shortlist] = shortlist_scores
        return scores + geon_scores

    def probabilities(self) -> Floats:
        """Return each part's probability; the remainder is that of an unknown part."""
        return self.compute_probabilities_among(np.ones(len(self.names), bool))

    def compute_probabilities_among(self, allowed: Bools) -> Floats:
        """Return the probabilities of the parts in the mask `allowed`, normalised in logarithms."""
        scores = self.compute_log_likelihoods_among(np.flatnonzero(allowed))
        return np.asarray(np.exp(scores - np.logaddexp.reduce(scores, initial=np.log(max(len(scores), 1)))))

    def _score_envelope(self, tables: PartTables) -> Floats:
        """Return the term of the bounding boxes for each part in `tables`, less an unknown part's score."""
        features = compute_box_features(
            tables, self._envelope.boxes, self._sizing, self._compute_length_unit()
        )
        return self._sum_features(tables, features) - WEIGHTS_BY_VIEW[self._envelope.view][UNKNOWN_FEATURE]

    def _score_geons(self, tables: PartTables) -> Floats:
        """Return the term of the observed geons for each part in `tables`."""
        features = compute_geon_features(tables, self._geons, self._sizing, self._compute_length_unit())
        return self._sum_features(tables, features)

    def _compute_length_unit(self) -> float:
        length_bias = WEIGHTS_BY_VIEW[self._envelope.view].get(LENGTH_BIAS, 1.0)
        return compute_length_unit(self._envelope.boxes, self._sizing, length_bias)

    def _sum_features(self, tables: PartTables, features: Mapping[str, Floats]) -> Floats:
        weights, scores = WEIGHTS_BY_VIEW[self._envelope.view], np.zeros(tables.part_count)
        for name in sorted(features.keys() & weights.keys()):
            scores += weights[name] * features[name]
        return scores
