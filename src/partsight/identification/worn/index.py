"""Scores the hypotheses for a worn mark: a registered payload, an unregistered sibling, or neither.

A payload is returned only if its ECC codewords, which all change with one digit, outweigh every alternative.
The ECC codewords of a wrong payload are effectively random, so by Markov's inequality it is returned at most
once in `MIN_PAYLOAD_ODDS` marks, even if the wear model is wrong.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from numpy.typing import NDArray

from partsight.catalogue.mark_registry import PayloadSeries
from partsight.identification.identity import PartCandidate
from partsight.identification.worn.alignment_hypotheses import find_alignment_hypotheses
from partsight.identification.worn.batch_encoder import Bytes, encode_payloads
from partsight.identification.worn.candidate_retrieval import BucketCandidate, retrieve_buckets
from partsight.identification.worn.family_scoring import MIN_LOG_ODDS, score_family
from partsight.identification.worn.module_likelihoods import compute_codeword_scores
from partsight.identification.worn.payload_buckets import (
    MATCHED_SIZES,
    LengthGroup,
    build_templates,
    group_payloads_by_length,
)
from partsight.identification.worn.scoring import score_codewords, score_ecc_codewords
from partsight.marks.codec.encodation import FNC1
from partsight.marks.codec.sizes import SymbolSize
from partsight.marks.message import SymbolMessage
from partsight.marks.writing import write_symbol

MIN_PAYLOAD_ODDS = 1e6  # Bounds the rate of wrong serials; see the module docstring.
RETRIEVAL_MARGIN = 8.0  # Nats that one payload may add to the score of its bucket's constant bits.
PLAN_LOG_PRIOR = -2.0  # Markers use about e^2 encodation plans for a payload.
OVERSIZE_LOG_PRIOR = -1.5  # For each doubling of the capacity beyond the longest payload.
RECTANGLE_LOG_PRIOR = -1.0  # For each doubling of the aspect ratio.
ECC_SCORING_MARGIN = 12.0  # Nats below the best data score, beyond which ECC is not computed.
_FAMILY_SAMPLE_SIZE = 48  # Payloads from which a bucket's Bernoulli means are estimated.
_MAX_WARMUP_PAYLOAD_BYTES = 64  # Longer payloads are on labels, which seldom wear.
_MAX_PART_COUNT = 10  # Twice the usual ranking, since a batch may exclude some.
_UTF_8_ECI = ((0, 26),)  # ECI 26 from byte 0.


@dataclass(frozen=True, slots=True)
class WornMatch:
    """The candidate parts of a worn mark, and its payload if that is certain."""

    candidates: tuple[PartCandidate, ...]  # Best first; the remaining probability is "none of these".
    message: SymbolMessage | None  # None unless its odds reach MIN_PAYLOAD_ODDS.
    log_odds: float  # Of a registered part's mark, against a random pattern in the same border.


@dataclass(slots=True)
class _HypothesisScores:
    """Accumulated logarithms of prior times likelihood, by kind of hypothesis."""

    parts: list[tuple[NDArray[np.intp], NDArray[np.float64]]] = field(default_factory=list)
    payloads: dict[SymbolMessage, list[float]] = field(default_factory=lambda: defaultdict(list))
    alternatives: list[float] = field(default_factory=list)  # All but the best payload of each bucket.
    unregistered: list[float] = field(default_factory=list)
    best_data_score: float = -np.inf


class WornIndex:
    """A worn-mark index over one snapshot of the register. Templates are built on first use of a size."""

    def __init__(self, register: Sequence[PayloadSeries]) -> None:
        self._parts = sorted({series.part for series in register})
        self._groups = group_payloads_by_length(
            register, {part: index for index, part in enumerate(self._parts)}
        )
        self._log_count = np.log(max(1, sum(len(series.payloads) for series in register)))
        self._size_priors = _compute_size_log_priors(self._groups)
        self._get_templates = cache(lambda size: build_templates(self._groups, size))

    def warm_up(self) -> None:
        """Compile the kernels and build the templates for the sizes of the registered payloads."""
        for group in self._groups:
            if len(payload := group.payloads[0].tobytes()) <= _MAX_WARMUP_PAYLOAD_BYTES:
                self.match(np.where(np.pad(write_symbol(payload), 1), 1, -1).astype(np.float32))

    def match(
        self, soft_modules: NDArray[np.float32], min_log_odds: float = MIN_LOG_ODDS
    ) -> WornMatch | None:
        """Match a (rows, columns) grid of `soft_modules` that holds a symbol at any offset and rotation.

        Return None if the log odds of a registered part are below `min_log_odds`.
        """
        hypotheses = find_alignment_hypotheses(soft_modules, self._size_priors)
        searchable = [
            (alignments, templates)
            for alignments in hypotheses
            if (templates := self._get_templates(alignments.size))
        ]
        if not searchable:
            return None
        null_score = _log_sum_exp(np.concatenate([alignments.scores for alignments in hypotheses]))
        min_score = null_score + min_log_odds - RETRIEVAL_MARGIN + self._log_count - PLAN_LOG_PRIOR
        totals = _HypothesisScores(unregistered=[null_score])
        get_scores = cache(lambda alignments, index: compute_codeword_scores(alignments.codewords[index]))
        for bucket in retrieve_buckets(searchable, min_score):
            self._score_bucket(bucket, get_scores(bucket.alignments, bucket.alignment_index), totals)
        match = self._build_match(totals, null_score) if totals.parts else None
        return match if match and match.log_odds >= min_log_odds else None

    def _score_bucket(
        self, bucket: BucketCandidate, scores: NDArray[np.float32], totals: _HypothesisScores
    ) -> None:
        """Score each payload of `bucket` by the (codewords, 256) `scores`, accumulating in `totals`."""
        group, size = self._groups[bucket.group_index], bucket.alignments.size
        rows = slice(*group.bucket_bounds[bucket.bucket_index : bucket.bucket_index + 2])
        plan = group.plans[bucket.plan_index]
        codewords, fits = encode_payloads(group.payloads[rows], plan, size.data_codeword_count)
        prior = float(bucket.alignments.scores[bucket.alignment_index]) + PLAN_LOG_PRIOR - self._log_count
        data_scores = np.where(fits, score_codewords(codewords, scores).astype(float) + prior, -np.inf)
        totals.best_data_score = max(totals.best_data_score, data_scores.max())
        candidate_indices = np.flatnonzero(data_scores >= totals.best_data_score - ECC_SCORING_MARGIN)
        if not len(candidate_indices):
            return
        family, unregistered_part = score_family(
            bucket.alignments.codewords[bucket.alignment_index], _estimate_means(codewords, fits)
        )
        family_prior = prior + np.log(len(codewords))
        totals.unregistered.append(family_prior + unregistered_part)
        data_scores = data_scores[candidate_indices]
        registered = data_scores + score_ecc_codewords(size, codewords[candidate_indices], scores)
        # An unregistered sibling has random ECC, and data like that of one member or of the family.
        siblings = data_scores + np.logaddexp(0, family_prior + family - _log_sum_exp(data_scores))
        best, joint = int(registered.argmax()), np.stack([registered, siblings])
        probabilities = np.bincount(
            group.part_indices[rows][candidate_indices], np.exp(joint - joint.max()).sum(axis=0)
        )
        totals.parts.append(
            (np.flatnonzero(probabilities), np.log(probabilities[probabilities > 0]) + joint.max())
        )
        payload = group.payloads[rows][candidate_indices[best]].tobytes().decode(group.codec).encode()
        totals.payloads[SymbolMessage(payload, FNC1 in plan.header, eci_changes=_UTF_8_ECI)].append(
            registered[best]
        )
        joint[0, best] = -np.inf
        totals.alternatives.append(_log_sum_exp(joint))

    def _build_match(self, totals: _HypothesisScores, null_score: float) -> WornMatch:
        """Normalise `totals` into part probabilities, with the payload if it reaches `MIN_PAYLOAD_ODDS`."""
        part_indices, part_scores = (np.concatenate(column) for column in zip(*totals.parts, strict=True))
        unregistered_score, registered_score = _log_sum_exp(totals.unregistered), _log_sum_exp(part_scores)
        probabilities = np.bincount(
            part_indices, np.exp(part_scores - np.logaddexp(registered_score, unregistered_score))
        )
        ranked = [
            index
            for index in np.argsort(-probabilities, kind="stable")[:_MAX_PART_COUNT]
            if probabilities[index] > 0
        ]
        candidates = tuple(
            PartCandidate(self._parts[index], min(1.0, float(probabilities[index]))) for index in ranked
        )
        payload_scores = {message: _log_sum_exp(scores) for message, scores in totals.payloads.items()}
        best = max(payload_scores, key=payload_scores.__getitem__)
        other_payloads = [total for message, total in payload_scores.items() if message.data != best.data]
        alternative_score = _log_sum_exp([*other_payloads, *totals.alternatives, unregistered_score])
        is_certain = payload_scores[best] - alternative_score >= np.log(MIN_PAYLOAD_ODDS)
        return WornMatch(candidates, best if is_certain else None, registered_score - null_score)


def _estimate_means(codewords: Bytes, fits: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Return the (capacity, 8) Bernoulli means of the rows of `codewords` that `fits` selects."""
    members = np.flatnonzero(fits)
    sample = codewords[members[:: 1 + 2 * (len(members) // (2 * _FAMILY_SAMPLE_SIZE))]]
    return np.asarray(np.unpackbits(sample, axis=1).mean(axis=0, dtype=np.float32).reshape(-1, 8))


def _compute_size_log_priors(groups: Sequence[LengthGroup]) -> dict[SymbolSize, float]:
    """Return a log prior for each symbol size that could hold a payload of `groups`.

    Markers seldom choose a size much larger than the payload needs.
    """
    if not groups:
        return {}
    min_codewords = min(len(plan.latches) for group in groups for plan in group.plans) / 2
    max_codewords = max(group.payloads.shape[1] for group in groups) + 2
    return {
        size: OVERSIZE_LOG_PRIOR * max(0, np.log2(size.data_codeword_count / max_codewords))
        + RECTANGLE_LOG_PRIOR * np.log2(size.columns / size.rows)
        - np.log(size.rows * size.columns)
        for size in MATCHED_SIZES
        if size.data_codeword_count >= min_codewords
    }


def _log_sum_exp(values: Sequence[float] | NDArray[np.floating]) -> float:
    """Return log(sum(exp(`values`))) without overflow."""
    array = np.asarray(values, float)
    peak = array.max()
    return float(peak + np.log(np.exp(array - peak).sum()))
