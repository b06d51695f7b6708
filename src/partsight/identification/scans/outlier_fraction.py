"""The fraction of outliers that no manufacturing defect explains, which indicates a different part."""

from partsight.geometry.arrays import Bools, Points
from partsight.geometry.bvh.surface import Surface
from partsight.geometry.point_cloud.sampling import build_kd_tree
from partsight.geometry.registration.hypothesis_ranking import RegistrationFit
from partsight.geometry.registration.icp import compute_surface_distances_mm, refine_pose
from partsight.geometry.registration.samples import ScanSamples

DEFECT_RADIUS_FRACTION = 0.1  # Of the object's size; covers a dent, or a missing or displaced hole.
MAX_CLUSTERED_POINT_COUNT = 200  # Bounds the neighbour search, which is quadratic at worst.
BASELINE_OUTLIER_FRACTION = 0.001  # Scanner outliers near the surface leave this much at any scale.
SHRINKAGE_SCALES = (0.985, 0.9925, 1.0075, 1.015)  # A wrong or omitted shrinkage allowance.
# The first resolves BASELINE_OUTLIER_FRACTION; a pose needs fewer points.
SCALED_POINT_COUNT, REFINEMENT_POINT_COUNT = 4000, 500


def compute_unexplained_fraction(
    samples: ScanSamples, fit: RegistrationFit, surface: Surface, max_distance_mm: float
) -> float:
    """Return the fraction of `samples` beyond `max_distance_mm` from `surface` at the pose of `fit`.

    One local defect and a scale error of up to 1.5% are discounted.
    """
    cloud, centre = samples.cloud, samples.cloud.mean(axis=0)
    fraction = _compute_fraction_outside_defect(cloud, fit.distances_mm >= max_distance_mm, samples.size_mm)
    for scale in SHRINKAGE_SCALES:
        if fraction < BASELINE_OUTLIER_FRACTION:
            break
        scaled = centre + (cloud[:SCALED_POINT_COUNT] - centre) / scale
        pose = refine_pose(
            surface,
            scaled[:REFINEMENT_POINT_COUNT],
            fit.pose,
            [2 * max_distance_mm, max_distance_mm, max_distance_mm / 2],
        )
        is_outlier = compute_surface_distances_mm(surface, scaled, pose, max_distance_mm) >= max_distance_mm
        fraction = min(fraction, _compute_fraction_outside_defect(scaled, is_outlier, samples.size_mm))
    return fraction


def _compute_fraction_outside_defect(cloud: Points, is_outlier: Bools, size_mm: float) -> float:
    """Return the fraction of the (n, 3) `cloud` that `is_outlier` selects, less its densest cluster."""
    if not is_outlier.any():
        return 0.0
    outliers = cloud[is_outlier][:MAX_CLUSTERED_POINT_COUNT]
    neighbour_counts = build_kd_tree(outliers).count_within(outliers, DEFECT_RADIUS_FRACTION * size_mm)
    return float(is_outlier.mean() * (1 - neighbour_counts.max() / len(outliers)))
