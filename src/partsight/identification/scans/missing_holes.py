"""Finds holes of a registered model that the scan shows to be closed."""

import math

import numpy as np

from partsight.geometry.arrays import Points
from partsight.geometry.pose import apply_pose
from partsight.geons.geon import Decomposition, Geon
from partsight.identification.scans.geometric_verification import VerifiedMatch

CORE_RADIUS_FRACTION = 0.7  # Of a hole's radius. Burrs and mixed pixels lie outside this core.
MIN_CLOSED_FRACTION = 0.3  # Of the points that a surface across the core would give.
MIN_POINT_COUNT = 6  # Fewer may be outliers.
MIN_DISTANCE_SIGMAS = 4.0  # Of the scan's noise. A point nearer to the model is on it.


def find_closed_holes(match: VerifiedMatch, decomposition: Decomposition) -> list[float]:
    """Return the width in millimetres of each hole in `decomposition` that scanned points cover."""
    samples, fit = match.coarse_match.hypotheses.scan_samples, match.fit
    points = apply_pose(fit.pose, samples.cloud)
    widths_mm = []
    for geon in decomposition.geons:
        if geon.material != "hole" or geon.axis != "straight":
            continue
        radius_mm = geon.size_mm[2] / 2
        margin_mm = max((1 - CORE_RADIUS_FRACTION) * radius_mm, MIN_DISTANCE_SIGMAS * samples.noise_mm)
        outlier_count = _count_points_in_core(geon, points[fit.distances_mm > margin_mm], margin_mm)
        closed_count = math.pi * (CORE_RADIUS_FRACTION * radius_mm / samples.spacing_mm) ** 2
        if outlier_count >= max(MIN_POINT_COUNT, MIN_CLOSED_FRACTION * closed_count):
            widths_mm.append(geon.size_mm[1])
    return widths_mm


def _count_points_in_core(hole: Geon, points: Points, margin_mm: float) -> int:
    """Count the (n, 3) CAD-frame `points` near the axis of `hole`, up to `margin_mm` beyond its ends."""
    length_mm, _, width_mm = hole.size_mm
    offsets = points - hole.position_mm
    is_within_length = np.abs(offsets @ hole.direction) < length_mm / 2 + margin_mm
    radii_mm = np.linalg.norm(np.cross(offsets, hole.direction), axis=1)
    return int(np.count_nonzero(is_within_length & (radii_mm < CORE_RADIUS_FRACTION * width_mm / 2)))
