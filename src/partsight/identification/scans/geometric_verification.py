"""Geometric verification: coarse registration of all retrieved candidates, then exact fits of the best."""

from collections.abc import Mapping
from dataclasses import dataclass

from partsight._threads import map_in_threads
from partsight.geometry.bvh.surface import Surface
from partsight.geometry.registration.global_registration import (
    FAST_SCHEDULE,
    THOROUGH_SCHEDULE,
    GlobalRegistration,
    PoseSearchSchedule,
    RegistrationHypotheses,
)
from partsight.geometry.registration.hypothesis_ranking import HypothesisRanker, RegistrationFit
from partsight.geometry.registration.samples import ModelSamples, ScanSamples
from partsight.identification.catalogue_view import CatalogueView
from partsight.identification.scans.records import SAMPLE_RECORD_KIND

RETRIEVAL_COST_WEIGHT = 0.1  # Added to the coarse cost, as a small view fits many large parts.
MAX_TRUSTED_COARSE_COST = 0.18  # Above this, the quick search may have missed the correct pose.
THOROUGH_SEARCH_COUNT = 4  # The three counts bound the time for one object.
MAX_VERIFIED_COUNT = 8
VERIFICATION_MARGIN = 0.1  # Matches within this of the best coarse cost are verified.
NO_MATCH_COARSE_COST = 0.45  # Above this, one exact fit suffices to conclude "none of these".
MAX_RETRY_COUNT = 3
RETRY_MARGIN = 0.35  # Matches within this of the best exact cost get another pose search.
EXACT_FIT_COST = 0.015  # At this cost, another pose search has nothing to gain.
MAX_PLAUSIBLE_COARSE_COST = 0.36  # Above this, the outlier check is skipped as a failure.
# A plausible match has under 3% of its points beyond 2% of the size.
OUTLIER_DISTANCE_FRACTION, MAX_OUTLIER_FRACTION = 0.02, 0.03


@dataclass(frozen=True, slots=True, eq=False)
class CoarseMatch:
    """The pose hypotheses of one part for a scanned object."""

    part: str
    finder: GlobalRegistration
    hypotheses: RegistrationHypotheses
    search_budget: PoseSearchSchedule
    retrieval_cost: float

    @property
    def cost(self) -> float:
        return float(self.hypotheses.costs[0]) + RETRIEVAL_COST_WEIGHT * self.retrieval_cost


@dataclass(frozen=True, slots=True, eq=False)
class VerifiedMatch:
    """A coarse match, refined against the part's exact surface."""

    coarse_match: CoarseMatch
    surface: Surface
    fit: RegistrationFit


def register_coarsely(
    samples: ScanSamples, retrieval_costs: Mapping[str, float], library: CatalogueView
) -> list[CoarseMatch]:
    """Return a coarse match of `samples` for each part in `retrieval_costs`, best first."""

    def register_part(part: str) -> CoarseMatch:
        finder = GlobalRegistration(ModelSamples.from_arrays(library.get_record(part, SAMPLE_RECORD_KIND)))
        return _search_poses(part, retrieval_costs[part], finder, samples, FAST_SCHEDULE)

    return sorted(map_in_threads(register_part, retrieval_costs), key=lambda coarse_match: coarse_match.cost)


def has_plausible_match(coarse_matches: list[CoarseMatch], library: CatalogueView) -> bool:
    """Return whether either of the two best `coarse_matches` has few outliers, without a full fit."""
    outlier_distance_mm = OUTLIER_DISTANCE_FRACTION * coarse_matches[0].hypotheses.scan_samples.size_mm
    best_matches = (
        coarse_match
        for coarse_match in coarse_matches[:2]
        if coarse_match.hypotheses.costs[0] < MAX_PLAUSIBLE_COARSE_COST
    )
    return any(
        HypothesisRanker(
            coarse_match.finder, _build_surface(coarse_match, library), coarse_match.hypotheses
        ).estimate_outlier_fraction(outlier_distance_mm)
        < MAX_OUTLIER_FRACTION
        for coarse_match in best_matches
    )


def verify_matches(coarse_matches: list[CoarseMatch], library: CatalogueView) -> list[VerifiedMatch]:
    """Fit the best of the sorted `coarse_matches` to their exact surfaces, and return them best first."""
    if MAX_TRUSTED_COARSE_COST < coarse_matches[0].hypotheses.costs[0] < NO_MATCH_COARSE_COST:
        repeated = map_in_threads(
            lambda match: _search_poses(
                match.part,
                match.retrieval_cost,
                match.finder,
                match.hypotheses.scan_samples,
                THOROUGH_SCHEDULE,
            ),
            coarse_matches[:THOROUGH_SEARCH_COUNT],
        )
        coarse_matches = sorted(
            repeated + coarse_matches[THOROUGH_SEARCH_COUNT:], key=lambda coarse_match: coarse_match.cost
        )
    best = coarse_matches[0]
    count = MAX_VERIFIED_COUNT if best.hypotheses.costs[0] < NO_MATCH_COARSE_COST else 1
    contenders = [
        coarse_match
        for coarse_match in coarse_matches[:count]
        if coarse_match.cost <= best.cost + VERIFICATION_MARGIN
    ]
    verified_matches = map_in_threads(lambda coarse_match: _fit_exactly(coarse_match, library), contenders)
    verified_matches.sort(key=lambda match: match.fit.cost)
    if count > 1:
        max_retry_cost = verified_matches[0].fit.cost + RETRY_MARGIN
        verified_matches[:MAX_RETRY_COUNT] = map_in_threads(
            lambda match: _retry_pose_search(match) if match.fit.cost < max_retry_cost else match,
            verified_matches[:MAX_RETRY_COUNT],
        )
    return sorted(verified_matches, key=lambda match: match.fit.cost)


def _search_poses(
    part: str,
    retrieval_cost: float,
    finder: GlobalRegistration,
    samples: ScanSamples,
    search_budget: PoseSearchSchedule,
) -> CoarseMatch:
    """Return the coarse match of `part` under the best normal orientation hypothesis of `samples`."""
    hypotheses = min(
        (finder.search_poses(orientation, search_budget) for orientation in samples.orientation_hypotheses),
        key=lambda result: result.costs[0],
    )
    return CoarseMatch(part, finder, hypotheses, search_budget, retrieval_cost)


def _build_surface(coarse_match: CoarseMatch, library: CatalogueView) -> Surface:
    """Return the distance query structure of the part of `coarse_match`."""
    model = library.get_model(coarse_match.part)
    return Surface(model.vertices, model.triangles)


def _fit_exactly(coarse_match: CoarseMatch, library: CatalogueView) -> VerifiedMatch:
    """Refine `coarse_match` against its part's exact surface."""
    surface = _build_surface(coarse_match, library)
    return VerifiedMatch(
        coarse_match,
        surface,
        HypothesisRanker(coarse_match.finder, surface, coarse_match.hypotheses).find_best_fit(),
    )


def _retry_pose_search(match: VerifiedMatch) -> VerifiedMatch:
    """Return `match` with the best of its pose, a thorough search and the near-symmetric rotations."""
    coarse_match, surface, fit = match.coarse_match, match.surface, match.fit
    fitter = HypothesisRanker(coarse_match.finder, surface, coarse_match.hypotheses)
    if fit.cost > EXACT_FIT_COST and coarse_match.search_budget is not THOROUGH_SCHEDULE:
        repeated = HypothesisRanker(
            coarse_match.finder,
            surface,
            coarse_match.finder.search_poses(coarse_match.hypotheses.scan_samples, THOROUGH_SCHEDULE),
        ).find_best_fit()
        fit = min(fit, repeated, key=lambda result: result.cost)
    return VerifiedMatch(coarse_match, surface, fitter.resolve_near_symmetry(fit))
