"""Distances of points from the model's sharp edges, and the allowance for a scanner's edge rounding."""

from dataclasses import dataclass

import numpy as np

from partsight.geometry.arrays import Floats, Ints
from partsight.geometry.fitting.linear import compute_median
from partsight.inspection.features.nominal import NominalModel
from partsight.inspection.measurement.correspondences import Correspondences

# Of the part's size: a point further from an edge is unaffected by the adjacent face.
EDGE_SEARCH_FRACTION = 0.03
MIN_POINT_COUNT = 30  # For a stable median.
# In point spacings from an edge: on it, within its rounding, and the unrounded reference zone.
EDGE_SPACINGS, ROUNDED_SPACINGS, REFERENCE_SPACINGS = 0.5, 1.5, 3.0
# A scanner's spot is about one spacing wide; more rounding is a defect of the part.
MAX_ALLOWANCE_SPACINGS = 0.4
CORNER_ROUNDING_FACTOR = 4.0  # Corners lose this many times more material than a typical edge.


@dataclass(frozen=True, slots=True, eq=False)
class EdgeProximity:
    """The relation of each scan point to its nearest sharp edge."""

    distances: Floats  # From the closest point on the model to a sharp edge, in mm.
    adjacent_faces: Ints  # Across that edge; its own face if there is none near.
    # The deviation in mm that rounding explains: negative at a convex edge, 0 away from edges.
    rounding_allowances: Floats


def compute_edge_proximity(
    nominal: NominalModel, correspondences: Correspondences, spacing_mm: float
) -> EdgeProximity:
    """Return each correspondence's distance to a sharp edge, adjacent face and rounding allowance."""
    if (sharp_edges := nominal.sharp_edges) is None:
        return EdgeProximity(
            np.full(len(correspondences), np.inf), correspondences.faces, np.zeros(len(correspondences))
        )
    nearest = sharp_edges.segments.find_closest_points(
        correspondences.closest_points,
        max_distance_mm=max(EDGE_SEARCH_FRACTION * nominal.size_mm, REFERENCE_SPACINGS * spacing_mm),
    )
    indices = np.flatnonzero(nearest.triangles >= 0)
    adjacent_faces, allowances = correspondences.faces.copy(), np.zeros(len(correspondences))
    first, second = (faces.take(nearest.triangles[indices]) for faces in sharp_edges.faces.T)
    adjacent_faces[indices] = np.where(first == adjacent_faces[indices], second, first)
    indices = np.flatnonzero(nearest.distances < REFERENCE_SPACINGS * spacing_mm)
    signs = np.where(sharp_edges.is_convex, -1.0, 1.0).take(nearest.triangles[indices])
    spacings = nearest.distances[indices] / spacing_mm
    rounding_mm = _estimate_edge_rounding(signs * correspondences.deviations[indices], spacings)
    allowance_mm = min(CORNER_ROUNDING_FACTOR * rounding_mm, MAX_ALLOWANCE_SPACINGS * spacing_mm)
    allowances[indices] = signs * allowance_mm * (spacings < ROUNDED_SPACINGS)
    return EdgeProximity(nearest.distances, adjacent_faces, allowances)


def _estimate_edge_rounding(losses: Floats, spacings: Floats) -> float:
    """Return the median material loss at edges less that beside them, in mm; 0 without rounding.

    `spacings` is each point's distance from an edge, in point spacings.
    """
    edge_losses, reference_losses = (
        losses[spacings < EDGE_SPACINGS],
        losses[(spacings > ROUNDED_SPACINGS) & (spacings < REFERENCE_SPACINGS)],
    )
    if min(len(edge_losses), len(reference_losses)) < MIN_POINT_COUNT:
        return 0.0
    return max(compute_median(edge_losses) - compute_median(reference_losses), 0.0)
