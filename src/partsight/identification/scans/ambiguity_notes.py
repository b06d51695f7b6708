"""Finds similar parts, and describes what differs between parts that a scan cannot distinguish."""

from collections import Counter
from difflib import SequenceMatcher
from itertools import islice

import numpy as np

from partsight.geometry.arrays import Points
from partsight.geometry.mesh.shape_similarity import sample_fixed_surface_points
from partsight.geometry.model import Model
from partsight.geometry.point_cloud.support_plane import INLIER_BAND_SIGMAS
from partsight.geometry.pose import apply_pose, invert_pose
from partsight.geometry.registration.icp import compute_surface_distances_mm
from partsight.geons.formatting import format_geon_name
from partsight.identification.catalogue_view import CatalogueView
from partsight.identification.scans.candidate_retrieval import CandidateRetriever
from partsight.identification.scans.geometric_verification import VerifiedMatch
from partsight.identification.scans.match_scoring import ScanMatch, get_shape_relation

COMPARISON_POINT_COUNT = 4000  # For each model; resolves the 0.1% to which a note gives the differing area.
MIN_ALTERNATIVE_PROBABILITY = 0.02  # A note says how each candidate above this differs from the best.
MAX_NOTE_COUNT, MAX_EXTRA_GEON_COUNT = 3, 2  # Keep the notes short enough to read.
NEAR_MISS_PROBABILITY = 0.01  # Below this, the best candidate is too unlikely to describe.
MIN_REPORTED_FRACTION = 0.005  # Less would print as 0%.
MAX_SIBLING_COST = 0.025  # Between whole parts. Unrelated ones begin at about 0.03.
MAX_SIMILAR_NAME_COST, MIN_NAME_SIMILARITY = 0.15, 0.75  # Similarly named parts may differ more.
MAX_SIBLING_COUNT = 5  # As many as the listed candidates.
MIN_DEVIATION_FRACTION = 0.002  # Of the size. Less is attributed to tessellation.
MAX_SCANNED_DISTANCE_SPACINGS = 3.0  # A model point this near to a scan point was scanned.
EXTENT_TOLERANCE = 0.003  # Relative; bounding boxes that differ by less count as equal.


def describe_ambiguity(scan_match: ScanMatch, library: CatalogueView) -> tuple[str, ...]:
    """Return notes on why `scan_match` is not identified; none if it is."""
    if scan_match.status == "identified":
        return ()
    alternatives = [
        candidate.part
        for candidate in scan_match.candidates[1 : MAX_NOTE_COUNT + 1]
        if candidate.probability > MIN_ALTERNATIVE_PROBABILITY
    ]
    if scan_match.status == "ambiguous" and alternatives:
        return tuple(
            _describe_difference(scan_match.best, scan_match.verified_matches[part], library)
            for part in alternatives
        )
    return (
        (_describe_deviation(scan_match.best),)
        if scan_match.candidates[0].probability > NEAR_MISS_PROBABILITY
        else ()
    )


def find_siblings(part: str, retriever: CandidateRetriever) -> tuple[str, ...]:
    """Return the parts of nearly the shape and size of `part`, such as its mirror image, nearest first."""
    costs = retriever.views.compute_whole_part_costs(retriever.names.index(part))
    similar_indices = np.flatnonzero(costs < MAX_SIMILAR_NAME_COST)
    siblings = (
        name
        for index in similar_indices[np.argsort(costs[similar_indices], kind="stable")]
        if (name := retriever.names[index]) != part
        and (
            costs[index] < MAX_SIBLING_COST or SequenceMatcher(None, part, name).ratio() > MIN_NAME_SIMILARITY
        )
    )
    return tuple(islice(siblings, MAX_SIBLING_COUNT))


def _describe_deviation(match: VerifiedMatch) -> str:
    """Return a note on how the scan deviates from the nearest part, that of `match`."""
    fit, samples = match.fit, match.coarse_match.hypotheses.scan_samples
    limit_mm = max(MIN_DEVIATION_FRACTION * samples.size_mm, INLIER_BAND_SIGMAS * samples.noise_mm)
    fractions = {
        f"of the scan is over {limit_mm:.2g} mm off it": float(np.mean(fit.distances_mm > limit_mm)),
        "of what should have been seen is missing": fit.visibility.missing,
    }
    clauses = [
        f"{fraction:.0%} {description}"
        for description, fraction in fractions.items()
        if fraction >= MIN_REPORTED_FRACTION
    ]
    if abs(fit.support_distance_mm) > limit_mm:
        verb = "float above" if fit.support_distance_mm > 0 else "sink into"
        clauses.append(f"it would {verb} the table by {abs(fit.support_distance_mm):.2g} mm")
    return (
        f"The nearest part is {match.coarse_match.part}, but {' and '.join(clauses) or 'it fits loosely'}."
        " If it is meant to be that part, specify it for the inspection."
    )


def _describe_difference(first: VerifiedMatch, second: VerifiedMatch, library: CatalogueView) -> str:
    """Return a note on how the parts of `first` and `second` differ, and how to scan the difference."""
    names = f"{first.coarse_match.part} and {second.coarse_match.part}"
    models = library.get_model(first.coarse_match.part), library.get_model(second.coarse_match.part)
    relation = get_shape_relation(*models)
    if relation == "duplicate":
        return f"{names} have the same shape, so no scan can tell them apart; read a mark or remove one."
    deviations = [
        _find_deviating_points(first, models[0], second),
        _find_deviating_points(second, models[1], first),
    ]
    points = np.vstack([deviating_points for deviating_points, _ in deviations])
    max_deviation_mm = max(deviation_mm for _, deviation_mm in deviations)
    if relation:
        difference = "are mirror images"
    elif not np.allclose(models[0].extent_mm, models[1].extent_mm, rtol=EXTENT_TOLERANCE):
        difference = f"measure {_format_extent(models[0])} and {_format_extent(models[1])}"
    else:
        fraction = len(points) / (2 * COMPARISON_POINT_COUNT)
        difference = f"differ by up to {max_deviation_mm:.2g} mm" + (
            f" on {fraction:.1%} of their surface" if fraction else ""
        )
        difference += _describe_extra_geons(first.coarse_match.part, second.coarse_match.part, library)
    samples = first.coarse_match.hypotheses.scan_samples
    scan_distances_mm = samples.tree.query(points)[0]
    if len(points) == 0 or np.median(scan_distances_mm) < MAX_SCANNED_DISTANCE_SPACINGS * samples.spacing_mm:
        advice = "The scan shows too little of the difference; scan more finely or from another side."
    else:
        advice = "The difference is not visible in this scan; turn the part over and scan it again."
    return f"{names} {difference}. {advice}"


def _describe_extra_geons(first: str, second: str, library: CatalogueView) -> str:
    """Return a clause naming the geons that one of two parts has in addition, if nothing else differs."""
    counts = {part: Counter(map(format_geon_name, library.get_geons(part).geons)) for part in (first, second)}
    for superset_part, subset_part in ((first, second), (second, first)):
        extra = counts[superset_part] - counts[subset_part]
        if counts[superset_part] > counts[subset_part] and extra.total() <= MAX_EXTRA_GEON_COUNT:
            listing = " and ".join(f"{count} more {name}" for name, count in extra.items())
            return f": {superset_part} has {listing}"
    return ""


def _find_deviating_points(first: VerifiedMatch, model: Model, second: VerifiedMatch) -> tuple[Points, float]:
    """Return the scan-frame points of `model`, posed by `first`, that are off the surface of `second`.

    The second value is their largest distance in millimetres.
    """
    points = apply_pose(
        invert_pose(first.fit.pose), sample_fixed_surface_points(model, COMPARISON_POINT_COUNT)
    )
    distances = compute_surface_distances_mm(second.surface, points, second.fit.pose, np.inf)
    return points[distances > MIN_DEVIATION_FRACTION * model.diagonal_mm], float(distances.max())


def _format_extent(model: Model) -> str:
    return " x ".join(f"{side:.4g}" for side in model.extent_mm[::-1]) + " mm"
