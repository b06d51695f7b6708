"""Retrieves the payload buckets, encodation plans and alignments that could explain a worn mark."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from partsight.identification.worn.alignment_hypotheses import AlignmentHypotheses
from partsight.identification.worn.payload_buckets import BucketTemplates
from partsight.mixture.packed_matmul import Float64Array, group_terms

CONSTANT_BIT_RELIABILITY = 0.9  # A bit that all samples share may differ in another member of the bucket.
SCORE_MARGIN = 11.0  # Nats below the best score, beyond which a candidate is negligible.
MAX_BUCKET_CANDIDATE_COUNT = 128  # These two limits bound the time for one mark.
MAX_SCORED_PAYLOAD_COUNT = 600_000


@dataclass(frozen=True, slots=True, eq=False)
class BucketCandidate:
    """One bucket under one encodation plan at one alignment."""

    alignments: AlignmentHypotheses
    alignment_index: int
    group_index: int
    plan_index: int
    bucket_index: int


def retrieve_buckets(
    searchable: Sequence[tuple[AlignmentHypotheses, BucketTemplates]], min_score: float
) -> list[BucketCandidate]:
    """Return the best candidates in `searchable`, best first; none if the best is below `min_score`.

    ECC codewords are not used here, which keeps them an independent test.
    """
    scores = [_score_templates(alignments, templates) for alignments, templates in searchable]
    if (best := max(score.max() for score in scores)) < min_score:
        return []
    floor = best - SCORE_MARGIN
    ranked: list[tuple[float, float, BucketCandidate]] = []
    for (alignments, templates), score in zip(searchable, scores, strict=True):
        selected = np.flatnonzero(score >= floor)
        for flat_index in selected[
            np.argsort(-score.flat[selected], kind="stable")[:MAX_BUCKET_CANDIDATE_COUNT]
        ]:
            group, row, lane = np.unravel_index(flat_index, score.shape)
            candidate = BucketCandidate(
                alignments, int(group * score.shape[2] + lane), *templates.sources[row].tolist()
            )
            ranked.append((score.flat[flat_index], math.exp(templates.log_sizes[row]), candidate))
    ranked = sorted(ranked, key=lambda entry: -entry[0])[:MAX_BUCKET_CANDIDATE_COUNT]
    within_budget = np.cumsum([size for _, size, _ in ranked]) <= MAX_SCORED_PAYLOAD_COUNT
    return [candidate for (_, _, candidate), keep in zip(ranked, within_budget, strict=True) if keep]


def _score_templates(alignments: AlignmentHypotheses, templates: BucketTemplates) -> Float64Array:
    """Return the log-likelihood ratio of each template at each alignment, as (groups, templates, lanes)."""
    data = CONSTANT_BIT_RELIABILITY * alignments.codewords[:, : alignments.size.data_codeword_count].reshape(
        len(alignments.scores), -1
    )
    weights = group_terms(np.log1p(data), np.log1p(-data))
    border_scores = np.full_like(weights[:, 0], -np.inf)
    border_scores.flat[: len(data)] = alignments.scores
    scores = templates.constant_bits.multiply(weights, border_scores)
    scores += templates.log_sizes[:, None]
    return scores
