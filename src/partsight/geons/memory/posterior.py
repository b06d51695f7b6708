"""The posterior memory: a Bayesian posterior over parts, which needs no training.

An observation is either clutter or a possibly misclassified geon or connection of the part, drawn without
replacement. The likelihood is that of the multiset of codes times that of each geon's measurements, so it
does not depend on the order.
"""

import math
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from partsight.geometry.arrays import Floats
from partsight.geons.geon import CONNECTION_KINDS, ConnectionKind, Decomposition, Geon
from partsight.geons.memory import kernels
from partsight.geons.memory.confusion import ConfusionSources, find_connection_sources, find_geon_sources
from partsight.geons.memory.interface import DEFAULT_SIZING, Recall, Sizing, compute_log_miss_probabilities
from partsight.geons.memory.inverted_index import CodeCounts, GeonIndex, stack_geon_measurements

CLUTTER_FRACTION = 0.05  # Of the observations: spurious geons, which must not rule a part out.
UNKNOWN_PRIOR = 0.1  # The prior probability that the object is not in the memory.
# The Dirichlet concentration for an unknown part: after this many geons, a repeat is as probable as a new
# draw.
UNKNOWN_CONCENTRATION = 3.0
LOG_SIZE_RANGE = 3.0  # Geons of one number span about this range of log sizes in a catalogue.
# A floor for a connection's probability in an unknown part, because its geons' rarity is already counted.
MIN_CONNECTION_FREQUENCY = 0.03


class PosteriorMemory:
    """A thread-safe geon memory backed by an inverted index, to which parts can be added at any time."""

    def __init__(self, parts: Mapping[str, Decomposition] | None = None) -> None:
        self._index = GeonIndex.from_parts(parts or {})
        self._added: dict[str, Decomposition] = {}
        self._stale_names: set[str] = set()
        self._lock = threading.Lock()

    @property
    def names(self) -> Sequence[str]:
        """The stored parts, in the order of a recall's probabilities."""
        return self._refresh_index().names

    def add(self, name: str, decomposition: Decomposition) -> None:
        """Store `decomposition` under `name`, replacing any part of that name."""
        with self._lock:
            self._stale_names.add(name)
            self._added[name] = decomposition

    def remove(self, name: str) -> None:
        """Remove the part called `name`, if it is stored."""
        with self._lock:
            self._stale_names.add(name)
            self._added.pop(name, None)

    def copy_with_parts(self, names: Sequence[str], added: Mapping[str, Decomposition]) -> PosteriorMemory:
        """Return a new memory of `names`, each taken from `added` if present and otherwise from this one."""
        memory = PosteriorMemory()
        memory._index = self._refresh_index().replace_parts(names, added)
        return memory

    def recall(self, sizing: Sizing = DEFAULT_SIZING) -> Recall:
        """Start a query on the parts stored now; observed sizes have the uncertainty `sizing`."""
        return _PosteriorRecall(self._refresh_index(), sizing)

    def _refresh_index(self) -> GeonIndex:
        """Apply all pending additions and removals in one merge, and return the index."""
        with self._lock:
            if self._stale_names:
                kept = [name for name in self._index.names if name not in self._stale_names]
                self._index = self._index.replace_parts([*kept, *self._added], self._added)
                self._added, self._stale_names = {}, set()
            return self._index


@dataclass(slots=True)
class _ObservationChannel:
    """The stored and the observed code counts of one stream: geons or connections."""

    stored_counts: CodeCounts
    min_frequency: float = 0.0
    observed_counts: Counter[int] = field(default_factory=Counter)


class _PosteriorRecall(Recall):
    """A query that keeps each part's likelihood ratio against an unknown part."""

    def __init__(self, index: GeonIndex, sizing: Sizing) -> None:
        super().__init__(index.names)
        self._index, self._sizing = index, sizing
        self._geons: list[Geon] = []
        self._connections: list[ConfusionSources] = []
        self._log_unit = 0.0 if sizing.scale_known else -math.inf
        self._finished = False
        self._recompute_weights()

    def observe(self, geon: Geon) -> None:
        """Update the weights with `geon`, rescaling all sizes if it is the largest at unknown scale."""
        self._geons.append(geon)
        largest = np.fmax.reduce(stack_geon_measurements([geon])[0, :3])
        if self._sizing.scale_known or not largest > self._log_unit:
            self._apply_geon(geon)
        else:
            self._log_unit = float(largest)
            self._recompute_weights()

    def connect(self, first: Geon, second: Geon, kind: ConnectionKind) -> None:
        """Update the weights with a connection of `kind` between `first` and `second`."""
        self._connections.append(
            find_connection_sources(first.number, second.number, CONNECTION_KINDS.index(kind))
        )
        self._apply_observation(self._connection_channel, self._connections[-1])

    def finish(self) -> None:
        """Declare that the whole object was observed."""
        self._finished = True

    def compute_log_likelihoods(self) -> Floats:
        """Return each part's log-likelihood ratio against an unknown part."""
        ratios = np.log(self._weights) + self._log_scale
        if self._finished:
            ratios += compute_log_miss_probabilities(
                self._index.geons.part_totals.astype(float), len(self._geons)
            )
        return np.asarray(ratios)

    def probabilities(self) -> Floats:
        """Return each part's posterior probability, given `UNKNOWN_PRIOR` and equal priors for the parts."""
        log_odds = math.log(UNKNOWN_PRIOR / (1 - UNKNOWN_PRIOR) * max(len(self.names), 1))
        weights, log_scale = self._weights, self._log_scale
        if self._finished:
            ratios = self.compute_log_likelihoods()
            log_scale = float(ratios.max(initial=log_odds))
            weights = np.exp(ratios - log_scale)
        with np.errstate(over="ignore"):
            return np.asarray(weights / (weights.sum() + np.exp(log_odds - log_scale)))

    def _recompute_weights(self) -> None:
        """Reset the weights and replay all observations, as a change of the size unit requires."""
        # Weights times exp(_log_scale) are likelihood ratios. Linear weights avoid a logarithm per part.
        self._weights = np.ones(len(self.names))
        self._log_scale, self._total = 0.0, 1.0
        self._geon_channel = _ObservationChannel(self._index.geons)
        self._connection_channel = _ObservationChannel(self._index.connections, MIN_CONNECTION_FREQUENCY)
        for geon in self._geons:
            self._apply_geon(geon)
        for connection in self._connections:
            self._apply_observation(self._connection_channel, connection)

    def _apply_geon(self, geon: Geon) -> None:
        """Update the weights with the number and the known measurements of `geon`."""
        sources = find_geon_sources(geon.number)
        observed = stack_geon_measurements([geon])[0]
        self._apply_observation(
            self._geon_channel,
            sources,
            None if np.isnan(observed).all() else self._match_measurements(sources, observed),
        )

    def _match_measurements(self, sources: ConfusionSources, observed: Floats) -> kernels.Float32Array:
        """Return each part's count of geons in `sources`, weighted by their fit to (4,) `observed`."""
        rows = self._index.measurements if self._sizing.scale_known else self._index.relative_measurements
        sigmas = np.hypot(self._sizing.relative_error, self._sizing.absolute_error / np.exp(observed[:3]))
        peaks = np.maximum(LOG_SIZE_RANGE / (sigmas * math.sqrt(2 * math.pi)), 1.0)
        observed = observed - [self._log_unit, self._log_unit, self._log_unit, 0]
        row_ranges = rows.find_ranges_by_width(
            sources.codes, observed[1], kernels.SIZE_CUTOFF_SIGMAS * sigmas[1]
        )
        matched = np.zeros(len(self.names), np.float32)
        probabilities = np.tile(sources.probabilities, 2)
        kernels.accumulate_matches(
            rows.parts, rows.values, row_ranges, probabilities, observed, 1 / sigmas, peaks, matched
        )
        return matched

    def _apply_observation(
        self,
        channel: _ObservationChannel,
        sources: ConfusionSources,
        matched_counts: kernels.Float32Array | None = None,
    ) -> None:
        """Update the weights with the code `sources.observed` in `channel`.

        `matched_counts` is the result of `_match_measurements`, or None if nothing was measured.
        """
        rows = channel.stored_counts.rows
        repeats = channel.observed_counts[sources.observed]
        observed_count = channel.observed_counts.total()
        similar_counts, consumed_counts = np.zeros((2, len(self.names)), np.float32)
        kernels.accumulate_counts(
            rows.parts,
            rows.values,
            rows.find_ranges(sources.codes),
            sources.probabilities,
            np.inf,
            similar_counts,
        )
        if repeats:
            exact_rows = rows.find_ranges(np.array([sources.observed]))
            probability = np.array([sources.correct_probability])
            kernels.accumulate_counts(
                rows.parts, rows.values, exact_rows, probability, float(repeats), consumed_counts
            )
        frequency = max(channel.stored_counts.frequencies[sources.observed], channel.min_frequency)
        unknown_likelihood = (repeats + UNKNOWN_CONCENTRATION * frequency) / (
            observed_count + UNKNOWN_CONCENTRATION
        )
        self._log_scale += math.log(self._total / unknown_likelihood)
        total = kernels.update_weights(
            self._weights,
            similar_counts,
            consumed_counts,
            similar_counts if matched_counts is None else matched_counts,
            kernels.SIZE_OUTLIER_PROBABILITY,
            channel.stored_counts.part_totals,
            float(observed_count),
            CLUTTER_FRACTION * frequency,
            1 / self._total,
        )
        self._total = total or 1.0
        channel.observed_counts[sources.observed] += 1
