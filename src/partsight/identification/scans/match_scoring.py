"""Scores the verified matches of one scanned object."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from partsight.geometry.align import is_component_on_model
from partsight.geometry.arrays import Floats
from partsight.geometry.fitting.linear import estimate_robust_sigma
from partsight.geometry.mesh.shape_similarity import classify_shape_relation
from partsight.geometry.point_cloud.clustering import ScannedObject
from partsight.geometry.registration.hypothesis_ranking import MAX_SIGMA_FRACTION
from partsight.geometry.registration.samples import ScanSamples
from partsight.identification.catalogue_view import CatalogueView
from partsight.identification.decision import MAX_CANDIDATE_COUNT, get_status, rank_candidates
from partsight.identification.identity import IdentityStatus, PartCandidate
from partsight.identification.scans import logistic_model
from partsight.identification.scans.geometric_verification import CoarseMatch, VerifiedMatch, verify_matches

MAX_DUPLICATE_COST_DIFFERENCE = 0.03  # Two tessellations of one shape fit to within this.
MAX_DUPLICATE_AREA_DIFFERENCE = 0.015  # Relative; allows for different tessellations.
MAX_SINGLE_PART_COST = 0.15  # A worse fit may have a small part lying on it.
UNVERIFIED_LOG_ODDS_PENALTY = 8.0  # An unverified part is at least this far below the best.

get_shape_relation = lru_cache(16)(classify_shape_relation)  # The ambiguity notes query the same pairs.


@dataclass(frozen=True, slots=True, eq=False)
class ScanMatch:
    """A scanned object with its ranked candidates, and its verified matches by part name."""

    scanned: ScannedObject
    samples: ScanSamples
    candidates: tuple[PartCandidate, ...]  # Best first.
    verified_matches: dict[str, VerifiedMatch]

    @property
    def best(self) -> VerifiedMatch:
        return self.verified_matches[self.candidates[0].part]

    @property
    def status(self) -> IdentityStatus:
        return get_status(self.candidates)

    @property
    def may_be_pile(self) -> bool:
        """Whether the object could be several parts, or one that others hide."""
        return self.status != "identified" or self.best.fit.cost > MAX_SINGLE_PART_COST

    def contains_fragment(self, fragment: ScannedObject) -> bool:
        """Return whether the points of `fragment` lie on the best match's model, as closely as its own."""
        best, size_mm = self.best, self.best.coarse_match.finder.model_samples.size_mm
        sigma_mm = min(estimate_robust_sigma(best.fit.distances_mm), MAX_SIGMA_FRACTION * size_mm)
        fragment = replace(fragment, noise_mm=max(fragment.noise_mm, sigma_mm))
        return is_component_on_model(fragment, best.surface, best.fit.pose, size_mm)


def score_matches(
    scanned: ScannedObject, samples: ScanSamples, coarse_matches: list[CoarseMatch], library: CatalogueView
) -> ScanMatch:
    """Verify the best `coarse_matches` of the object `scanned`, and rank the parts by probability."""
    verified_matches = {match.coarse_match.part: match for match in verify_matches(coarse_matches, library)}
    ranked_matches = list(verified_matches.values())
    log_odds = _equalise_duplicates(
        logistic_model.compute_log_odds(samples, ranked_matches), ranked_matches, library
    )
    unverified_parts = [
        coarse_match.part for coarse_match in coarse_matches if coarse_match.part not in verified_matches
    ][:MAX_CANDIDATE_COUNT]
    unverified_log_odds = min(log_odds.min(), log_odds.max() - UNVERIFIED_LOG_ODDS_PENALTY) - np.arange(
        len(unverified_parts)
    )
    return ScanMatch(
        scanned,
        samples,
        rank_candidates([*verified_matches, *unverified_parts], [*log_odds, *unverified_log_odds]),
        verified_matches,
    )


def _equalise_duplicates(
    log_odds: Floats, verified_matches: list[VerifiedMatch], library: CatalogueView
) -> Floats:
    """Return `log_odds` with the best match and its duplicate shapes set to their mean odds."""
    best = verified_matches[log_odds.argmax()]
    model = library.get_model(best.coarse_match.part)

    def is_duplicate(match: VerifiedMatch) -> bool:
        other = library.get_model(match.coarse_match.part)
        return match is best or (
            match.fit.cost < best.fit.cost + MAX_DUPLICATE_COST_DIFFERENCE
            and abs(float(other.areas.sum() / model.areas.sum()) - 1) < MAX_DUPLICATE_AREA_DIFFERENCE
            and get_shape_relation(model, other) == "duplicate"
        )

    duplicate_mask = np.array([is_duplicate(match) for match in verified_matches])
    return np.where(
        duplicate_mask, np.logaddexp.reduce(log_odds[duplicate_mask]) - np.log(duplicate_mask.sum()), log_odds
    )
