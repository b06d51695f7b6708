"""Converts log odds to candidate probabilities, and those to an `Identity`, for photos and scans."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from partsight.geometry.arrays import Floats
from partsight.identification.identity import Identity, IdentityStatus, PartCandidate

IDENTIFIED_PROBABILITY = 0.9  # Most results above this are far above it, so about 1% of them are wrong.
KNOWN_PROBABILITY = 0.5  # With a lower total over all candidates, "none of these" is more likely.
MAX_CANDIDATE_COUNT = 5  # The "top five" that results list and benchmarks score.


def rank_candidates(names: Sequence[str], log_odds: ArrayLike) -> tuple[PartCandidate, ...]:
    """Return a candidate for each of `names`, best first, from its `log_odds` against "none of these".

    Ties keep their input order.
    """
    log_odds_array = np.asarray(log_odds, float)
    probabilities = np.exp(log_odds_array - np.logaddexp.reduce(log_odds_array, initial=0.0))
    return tuple(
        PartCandidate(names[index], float(probabilities[index]))
        for index in np.argsort(-log_odds_array, kind="stable")
    )


def combine_scores(known_log_odds: float, ranking_scores: ArrayLike) -> Floats:
    """Return each candidate's log odds against "none of these".

    `known_log_odds` are those of any candidate being correct, and the softmax of `ranking_scores` says which.
    """
    scores = np.asarray(ranking_scores, float)
    return np.asarray(known_log_odds + scores - np.logaddexp.reduce(scores))


def get_status(candidates: Sequence[PartCandidate]) -> IdentityStatus:
    """Return the identification status that `candidates`, sorted best first, support."""
    if candidates and candidates[0].probability >= IDENTIFIED_PROBABILITY:
        return "identified"
    total_probability = sum(candidate.probability for candidate in candidates)
    return "ambiguous" if total_probability >= KNOWN_PROBABILITY else "unknown"


def build_shape_identity(
    candidates: Sequence[PartCandidate], *, max_count: int = MAX_CANDIDATE_COUNT, **identity_fields: Any
) -> Identity:
    """Return the identity by shape, listing up to `max_count` of the sorted `candidates`."""
    status = get_status(candidates)
    part = candidates[0].part if status == "identified" else None
    return Identity(status, part, "shape", tuple(candidates[:max_count]), **identity_fields)
