"""Scan coverage: which faces a scanner can reach, and the fraction of each that was scanned."""

from dataclasses import dataclass

import numpy as np

from partsight.geometry.arrays import Bools, Floats, Points
from partsight.geometry.pose import build_frame_along
from partsight.inspection.features.nominal import RAY_OFFSET_FRACTION, NominalModel
from partsight.inspection.measurement.scan_measurement import ScanMeasurement

RAY_COUNT = 20  # Per surface sample: resolves visibility to 5%.
MAX_INCIDENCE_ANGLE = np.radians(70)  # From the normal; scanners receive little light at larger angles.
# Visibility is the fraction of unoccluded rays. The wall of a hole has half at its mouth and a
# quarter at a third of its diameter in; the floor of a pocket as deep as it is wide has a quarter.
MIN_REACHABLE_VISIBILITY = 0.25
MIN_EXPOSED_VISIBILITY = 0.5
MIN_SEEN_FRACTION = 0.7  # Of a face's reachable area. Every scan loses some to shadows and dropouts.
MIN_RESOLVED_POINT_COUNT = 20  # A face that so few points would cover is too small to measure alone.
MIN_RESOLVED_WIDTH_SIGMAS = 8.0  # So is a face narrower than this many standard deviations of noise.
# A face with reachable area for this many points, but under this fraction of them, is unseen. Its edges
# may have been: the points that cover a slit which was never cut lie close to both of its walls.
MIN_EXPECTED_POINT_COUNT, MIN_OBSERVED_FRACTION = 30, 0.05
# A blind spot's radius exceeds this many link distances, which random sampling does not leave.
BLIND_SPOT_LINK_DISTANCES = 1.6
# Of the part's size: the radius of an exposed gap that could hide a defect.
BLIND_SPOT_RADIUS_FRACTION = 0.015


@dataclass(frozen=True, slots=True, eq=False)
class ScanCoverage:
    """The scanned fraction of the part, and one entry per face in each array."""

    fraction: float  # Of the reachable surface.
    face_fractions: Floats  # 1 for a face that is out of reach.
    is_reachable: Bools
    has_blind_spot: Bools
    is_unresolved: Bools  # Too small to measure at this resolution; counts as seen if its surroundings are.

    def describe_shortfall(self, face: int) -> str | None:
        """Return a remark if too little of `face` was scanned, else None."""
        fraction = self.face_fractions[face]
        if fraction < MIN_SEEN_FRACTION:
            return f"was only {fraction:.0%} seen" if fraction >= 0.01 else "was not seen"
        return "has a gap in the scan that could hide a defect" if self.has_blind_spot[face] else None


def measure_coverage(nominal: NominalModel, measurement: ScanMeasurement) -> ScanCoverage:
    """Return the coverage of `nominal`, from each surface sample's visibility and distance to the scan."""
    surface_samples, face_count, field, kd_tree = (
        nominal.surface_samples,
        nominal.face_count,
        measurement.field,
        measurement.part.kd_tree,
    )
    is_unresolved = nominal.areas < MIN_RESOLVED_POINT_COUNT * field.spacing_mm**2
    is_unresolved |= nominal.widths < MIN_RESOLVED_WIDTH_SIGMAS * field.face_noise_mm
    distances = field.query_distances(surface_samples.points, surface_samples.normals, 2)
    # A face narrower than the spacing gets few points; it counts as seen if it could be fitted.
    is_narrow = nominal.widths < field.spacing_mm
    is_on_unresolved = (is_unresolved | is_narrow & np.isin(np.arange(face_count), list(measurement.fits)))[
        surface_samples.faces
    ]
    distances[is_on_unresolved] = np.minimum(
        distances[is_on_unresolved], kd_tree.query(surface_samples.points[is_on_unresolved], [2])[0][:, 0]
    )
    is_seen = distances <= field.link_distance_mm
    point_counts = np.bincount(
        field.correspondences.faces,
        field.correspondences.is_over_face & (field.edge_clearances > 0),
        face_count,
    )
    observed_areas = np.where(is_unresolved | is_narrow, np.inf, point_counts * field.spacing_mm**2)
    is_sparse = _find_sparse_cylinders(nominal, measurement) | (
        observed_areas < MIN_OBSERVED_FRACTION * nominal.areas
    )
    needs_rays, visibility = ~is_seen | is_sparse[surface_samples.faces], np.ones(len(is_seen))
    visibility[needs_rays] = compute_visibility(
        nominal, surface_samples.points[needs_rays], surface_samples.normals[needs_rays]
    )
    visibility[measurement.is_ignored_sample] = 0.0
    is_reachable = visibility >= MIN_REACHABLE_VISIBILITY
    reachable_areas = np.bincount(surface_samples.faces, surface_samples.areas * is_reachable, face_count)
    is_unobserved = (reachable_areas > MIN_EXPECTED_POINT_COUNT * field.spacing_mm**2) & (
        observed_areas < MIN_OBSERVED_FRACTION * reachable_areas
    )
    is_seen &= ~is_unobserved[surface_samples.faces]
    is_blind_spot = (visibility >= MIN_EXPOSED_VISIBILITY) & (
        distances > compute_blind_spot_radius(nominal, field.link_distance_mm)
    )
    seen_areas, missed_areas = (
        np.bincount(surface_samples.faces, surface_samples.areas * mask, face_count)
        for mask in (is_seen, is_reachable & ~is_seen)
    )
    face_fractions = 1 - missed_areas / (seen_areas + missed_areas).clip(1e-30)
    fraction = float(seen_areas.sum() / max(seen_areas.sum() + missed_areas.sum(), 1e-30))
    is_face_reachable, has_blind_spot = (
        np.bincount(surface_samples.faces, mask, face_count) > 0 for mask in (is_reachable, is_blind_spot)
    )
    return ScanCoverage(fraction, face_fractions, is_face_reachable, has_blind_spot, is_unresolved)


def compute_blind_spot_radius(nominal: NominalModel, link_distance_mm: float) -> float:
    """Return the radius in mm from which a gap in a scan with `link_distance_mm` could hide a defect."""
    return max(BLIND_SPOT_RADIUS_FRACTION * nominal.size_mm, BLIND_SPOT_LINK_DISTANCES * link_distance_mm)


def _find_sparse_cylinders(nominal: NominalModel, measurement: ScanMeasurement) -> Bools:
    """Return a face mask of the holes and bosses with too few points to prove that they are reachable."""
    is_sparse = np.zeros(nominal.face_count, bool)
    for face in (feature.faces[0] for feature in nominal.face_features if feature.kind in ("hole", "boss")):
        is_sparse[face] = (
            face not in measurement.fits or len(measurement.fits[face].indices) < MIN_RESOLVED_POINT_COUNT
        )
    return is_sparse


def compute_visibility(nominal: NominalModel, points: Points, normals: Points) -> Floats:
    """Return the cosine-weighted fraction of unoccluded rays about `normals` at each of (n, 3) `points`."""
    sines = np.sin(MAX_INCIDENCE_ANGLE) * np.sqrt((np.arange(RAY_COUNT) + 0.5) / RAY_COUNT)
    azimuths = np.pi * (1 + 5**0.5) * np.arange(RAY_COUNT)
    directions = np.column_stack([sines * np.cos(azimuths), sines * np.sin(azimuths), np.sqrt(1 - sines**2)])
    origins = np.repeat(points + RAY_OFFSET_FRACTION * nominal.size_mm * normals, RAY_COUNT, axis=0)
    hits = nominal.surface.cast(origins, (directions @ build_frame_along(normals)).reshape(-1, 3))
    return np.asarray((hits.triangles < 0).reshape(-1, RAY_COUNT).mean(axis=1))
