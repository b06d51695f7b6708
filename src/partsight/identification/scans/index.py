"""Identifies the objects in a scan among the catalogue's parts."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from partsight._blas import serial_blas
from partsight._threads import map_in_threads
from partsight.files.units import MM_PER_UNIT
from partsight.geometry.arrays import Bools, Points
from partsight.geometry.point_cloud.clustering import ScannedObject, ScanSegmenter
from partsight.geometry.registration.samples import sample_scanned_object
from partsight.geometry.scan import Scan
from partsight.geons.memory.interface import DEFAULT_MEMORY
from partsight.identification.catalogue_view import CatalogueView
from partsight.identification.decision import build_shape_identity
from partsight.identification.identity import Identity, PartCandidate
from partsight.identification.notes import format_missing_holes
from partsight.identification.scans.ambiguity_notes import (
    NEAR_MISS_PROBABILITY,
    describe_ambiguity,
    find_siblings,
)
from partsight.identification.scans.candidate_retrieval import MAX_DECISIVE_COST, CandidateRetriever
from partsight.identification.scans.descriptor_index import NO_MATCH_COST
from partsight.identification.scans.geometric_verification import (
    VERIFICATION_MARGIN,
    has_plausible_match,
    register_coarsely,
)
from partsight.identification.scans.match_scoring import ScanMatch, score_matches
from partsight.identification.scans.missing_holes import find_closed_holes
from partsight.identification.scans.variant_detection import is_variant

if TYPE_CHECKING:
    from partsight.identification.scans.piles.identities import PileIdentifier

MAX_PLAUSIBLE_VIEW_COST = 0.9  # Above this, an alternative segmentation or unit is rejected.
UNIT_COST_MARGIN = 0.15  # Another unit must match some stored view about as well as millimetres do.
QUICK_CANDIDATE_COUNT = 8  # With the correct segmentation and unit, the part ranks among the first few.
MIN_EXPLAINED_FRACTION = 0.97  # At this fraction of explained points, no other segmentation is tried.
# A known part on a plane is more likely than a plate that matches the plane.
MAX_UNEXPLAINED_WITH_PLANE = 0.15
MAX_UNEXPLAINED_RATIO = 0.3  # Of the unexplained fractions, for another segmentation to be preferred.
MAX_CLOSED_HOLES = 1  # One is a defect of the part, which inspection must get to fail. More suggest a blank.
VARIANT_PROBABILITY = 0.55  # A blank, or a shape with several deviations, is about as likely another part.
MIN_CERTAIN_PILE_COUNT = 2  # With this many parts identified in a pile, the scan is not of one part.
MAX_OCCLUDED_VISIBILITY = 0.9  # A part that is more visible is judged as a whole object.

_UNIT_NAMES = {"m": "metres", "in": "inches", "cm": "centimetres"}
_ADVICE_BY_SCALE = {
    MM_PER_UNIT[unit]: f"{name}; set the units to {unit!r}" for unit, name in _UNIT_NAMES.items()
} | {
    1 / MM_PER_UNIT[unit]: f"millimetres, not {name}; set the units to 'mm'"
    for unit, name in _UNIT_NAMES.items()
}


class ScanIndex:
    """A thread-safe scan search index over one snapshot of the catalogue."""

    def __init__(self, library: CatalogueView, memory: str = DEFAULT_MEMORY) -> None:
        self._library = library
        self.retriever = CandidateRetriever(library, memory)

    @cached_property
    def _pile_identifier(self) -> PileIdentifier:
        from partsight.identification.scans.piles.identities import PileIdentifier

        return PileIdentifier(self._library)

    @serial_blas
    def identify(self, scan: Scan, among: Collection[str] | None = None) -> list[Identity]:
        """Return an identity for each object in `scan`, largest first, naming only parts in `among`."""
        names, segmentations = self.retriever.names, ScanSegmenter(scan).iterate_segmentations()
        allowed = np.ones(len(names), bool)
        if among is not None:
            allowed = np.fromiter(map(set(among).__contains__, names), bool, len(names))
        if not allowed.any():
            return [
                build_shape_identity((), point_indices=scanned.indices) for scanned in next(segmentations)
            ]
        search = _ScanSearch(self._library, self.retriever, allowed)
        scan_matches, pile = search.match_first_segmentation(next(segmentations)), []
        if any(scan_match.may_be_pile for scan_match in scan_matches):
            pile = self._pile_identifier.identify(scan, list(compress(names, allowed)), search.retrieve_parts)
        if not _is_certain_pile(pile):
            scan_matches = search.try_other_segmentations(scan_matches, segmentations)
        identities = _merge_pile(scan_matches, pile, search.build_identity)
        return sorted(identities, key=lambda identity: -identity.point_count)


class _ScanSearch:
    """The search for one scan's objects among the parts that the mask `allowed` selects."""

    def __init__(self, library: CatalogueView, retriever: CandidateRetriever, allowed: Bools) -> None:
        self._library, self._retriever, self._allowed = library, retriever, allowed

    def match_first_segmentation(self, objects: list[ScannedObject]) -> list[ScanMatch]:
        """Match each of `objects` as one whole part."""
        return self._merge_fragments(map_in_threads(self._match_object, objects))

    def retrieve_parts(self, points: Points, noise_mm: float, count: int) -> list[str]:
        """Return the `count` parts whose stored views best match the (n, 3) `points` of one view."""
        scanned = ScannedObject(points, np.arange(len(points)), noise_mm, None, points)
        costs = self._retriever.compute_view_costs(sample_scanned_object(scanned), allowed=self._allowed)
        return list(self._retriever.select_lowest_costs(costs, self._allowed, count))

    def try_other_segmentations(
        self, scan_matches: list[ScanMatch], segmentations: Iterator[list[ScannedObject]]
    ) -> list[ScanMatch]:
        """Return `scan_matches`, or those of later `segmentations` while points stay unexplained."""
        while _count_explained_points(scan_matches) < MIN_EXPLAINED_FRACTION * _count_points(
            scan_match.scanned for scan_match in scan_matches
        ):
            if (objects := next(segmentations, None)) is None:
                break
            scan_matches = self._select_segmentation(scan_matches, objects)
        return scan_matches

    def build_identity(self, scan_match: ScanMatch) -> Identity:
        """Return the identity of `scan_match`, with notes on units, ambiguity and missing holes."""
        is_unknown = scan_match.status == "unknown"
        candidates, best = scan_match.candidates, scan_match.candidates[0]
        notes = (self._describe_unit_mismatch(scan_match) if is_unknown else ()) or describe_ambiguity(
            scan_match, self._library
        )
        widths_mm = (
            find_closed_holes(scan_match.best, self._library.get_geons(best.part))
            if best.probability > NEAR_MISS_PROBABILITY
            else []
        )
        missing_features = format_missing_holes(best.part, widths_mm) if widths_mm else None
        is_identified, is_blank = scan_match.status == "identified", len(widths_mm) > MAX_CLOSED_HOLES
        may_be_variant = (
            is_identified and not is_blank and is_variant(scan_match.best, self._library.get_model(best.part))
        )
        if may_be_variant:
            notes += (
                f"The scan differs from {best.part} by more than one dent or wrong hole; it may be a "
                "faulty one, or a variant that the catalogue lacks.",
            )
        if may_be_variant or (is_identified and is_blank):
            factor = VARIANT_PROBABILITY / best.probability
            candidates = tuple(PartCandidate(item.part, factor * item.probability) for item in candidates)
        return build_shape_identity(
            candidates,
            notes=(*notes, missing_features) if missing_features else notes,
            missing_features=missing_features,
            may_be_variant=may_be_variant,
            siblings=() if is_unknown else find_siblings(scan_match.candidates[0].part, self._retriever),
            pose=scan_match.best.fit.pose,
            point_indices=scan_match.scanned.indices,
        )

    def _match_object(self, scanned: ScannedObject) -> ScanMatch:
        """Retrieve, register and score the candidates for the object `scanned`."""
        samples = sample_scanned_object(scanned)
        quick_costs = self._retriever.retrieve_candidates(samples, self._allowed, is_quick=True)
        coarse_matches = register_coarsely(samples, quick_costs, self._library)
        scan_match = score_matches(scanned, samples, coarse_matches, self._library)
        if scan_match.status != "unknown" or min(quick_costs.values()) >= MAX_DECISIVE_COST:
            return scan_match
        # A close view misled the quick retrieval, so the geons may add the part.
        full_costs = self._retriever.retrieve_candidates(samples, self._allowed)
        added_costs = {part: cost for part, cost in full_costs.items() if part not in quick_costs}
        added_matches = register_coarsely(samples, added_costs, self._library)
        if not added_matches or added_matches[0].cost > coarse_matches[0].cost + VERIFICATION_MARGIN:
            return scan_match
        coarse_matches = sorted(coarse_matches + added_matches, key=lambda match: match.cost)
        return score_matches(scanned, samples, coarse_matches, self._library)

    def _match_if_plausible(self, scanned: ScannedObject, max_view_cost: float) -> ScanMatch | None:
        """Match `scanned`; return None above `max_view_cost`, or if a reduced search has no close fit."""
        samples = sample_scanned_object(scanned)
        costs = self._retriever.compute_view_costs(samples, allowed=self._allowed)
        if costs.min() > max_view_cost:
            return None
        retrieval_costs = self._retriever.select_lowest_costs(costs, self._allowed, QUICK_CANDIDATE_COUNT)
        coarse_matches = register_coarsely(samples, retrieval_costs, self._library)
        # The reduced list may hold a sibling without the part itself, so it only admits the full search.
        return self._match_object(scanned) if has_plausible_match(coarse_matches, self._library) else None

    def _compute_min_view_cost(self, scan_match: ScanMatch, scale: float = 1.0) -> float:
        """Return the lowest view cost of any allowed part for the object multiplied by `scale`."""
        return float(self._retriever.compute_view_costs(scan_match.samples, scale, self._allowed).min())

    def _select_segmentation(
        self, scan_matches: list[ScanMatch], objects: list[ScannedObject]
    ) -> list[ScanMatch]:
        """Return the matches of `objects` if they leave far fewer points unexplained, else `scan_matches`."""
        largest = scan_matches[0]
        adds_support_plane = objects[0].support_plane and not largest.scanned.support_plane
        # The plane is then a face of the identified part, and what remains of it may fit a smaller one.
        if (
            adds_support_plane
            and largest.status == "identified"
            and all(map(largest.contains_fragment, objects))
        ):
            return scan_matches
        previous_point_count = _count_points(scan_match.scanned for scan_match in scan_matches)
        previous_matches = {scan_match.scanned.indices.tobytes(): scan_match for scan_match in scan_matches}
        new_matches = map_in_threads(
            lambda scanned: (
                previous_matches.get(scanned.indices.tobytes())
                or self._match_if_plausible(scanned, MAX_PLAUSIBLE_VIEW_COST)
            ),
            objects,
        )
        unexplained = 1 - _count_explained_points(
            scan_match for scan_match in new_matches if scan_match
        ) / _count_points(objects)
        previous_unexplained = 1 - _count_explained_points(scan_matches) / previous_point_count
        if unexplained > max(
            MAX_UNEXPLAINED_RATIO * previous_unexplained,
            MAX_UNEXPLAINED_WITH_PLANE if adds_support_plane else 0,
        ):
            return scan_matches
        return self._merge_fragments(
            [
                match or self._match_object(scanned)
                for match, scanned in zip(new_matches, objects, strict=True)
            ]
        )

    def _merge_fragments(self, scan_matches: list[ScanMatch]) -> list[ScanMatch]:
        """Merge each object that lies on a larger object's model into it, and match the union again."""
        merged_matches, pending = [], scan_matches
        while pending:
            largest, *others = pending
            fragments = [
                other
                for other in others
                if largest.status != "unknown" and largest.contains_fragment(other.scanned)
            ]
            pending = [other for other in others if other not in fragments]
            joined = (
                largest.scanned.merge_with(*(fragment.scanned for fragment in fragments))
                if fragments
                else None
            )
            merged_matches.append(self._match_object(joined) if joined else largest)
        return merged_matches

    def _describe_unit_mismatch(self, scan_match: ScanMatch) -> tuple[str, ...]:
        """Return a note if the unknown object matches a part in another length unit."""
        max_view_cost = self._compute_min_view_cost(scan_match) + UNIT_COST_MARGIN
        for scale, advice in _ADVICE_BY_SCALE.items():
            if self._compute_min_view_cost(scan_match, scale) < min(max_view_cost, MAX_PLAUSIBLE_VIEW_COST):
                scanned = scan_match.scanned.scale_by(scale)
                # If no part has this size, the unit is the likely cause and gets the full search.
                no_size_matches = max_view_cost > NO_MATCH_COST
                scaled = (
                    self._match_object(scanned)
                    if no_size_matches
                    else self._match_if_plausible(scanned, max_view_cost)
                )
                if scaled and scaled.status != "unknown":
                    part = scaled.candidates[0].part
                    return (f"The scan fits {part} only when its coordinates are read as {advice}.",)
        return ()


def _merge_pile(
    scan_matches: list[ScanMatch], pile: list[Identity], build_identity: Callable[[ScanMatch], Identity]
) -> list[Identity]:
    """Return the identities of `scan_matches`, replacing those that `pile` explains better."""
    is_pile, identities = _is_certain_pile(pile), []
    for scan_match in scan_matches:
        members = [identity for identity in pile if _is_inside(identity, scan_match.scanned)]
        if _is_single_object(scan_match, members, is_pile):
            identities.append(build_identity(scan_match))
            pile = [identity for identity in pile if identity not in members]
        elif not is_pile:
            identities += members
    return identities + pile if is_pile else identities


def _is_inside(identity: Identity, scanned: ScannedObject) -> bool:
    """Return whether most points of `identity` belong to `scanned`."""
    assert identity.point_indices is not None
    return bool(np.isin(identity.point_indices, scanned.indices, kind="table").mean() > 1 / 2)


def _is_single_object(scan_match: ScanMatch, members: list[Identity], is_pile: bool) -> bool:
    """Return whether `scan_match` stands, rather than the `members` that the pile search found in it."""
    is_identified = scan_match.status == "identified"
    identified_count = sum(map(_is_recognised, members))
    if len(members) > 1 and identified_count > is_identified:
        return False
    if is_identified or not is_pile:
        return True
    # The whole-object match has the better notes on an unoccluded object that neither search identifies.
    is_unoccluded = len(members) == 1 and (members[0].visible_fraction or 0) > MAX_OCCLUDED_VISIBILITY
    return is_unoccluded and identified_count == 0


def _is_certain_pile(pile: list[Identity]) -> bool:
    return sum(map(_is_recognised, pile)) >= MIN_CERTAIN_PILE_COUNT


def _is_recognised(identity: Identity) -> bool:
    """Return whether `identity` is identified, or would be but for a defect."""
    return identity.status == "identified" or identity.may_be_variant


def _count_points(objects: Iterable[ScannedObject]) -> int:
    return sum(len(scanned.indices) for scanned in objects)


def _count_explained_points(scan_matches: Iterable[ScanMatch]) -> float:
    """Sum the objects' point counts, each weighted by the probability that it is a catalogue part."""
    return sum(
        len(match.scanned.indices) * candidate.probability
        for match in scan_matches
        for candidate in match.candidates
    )
