"""Logistic models of verified matches: one ranks them, the other scores whether any is correct.

The features are logarithms of errors, because defects occur at all scales: a small error counts little
against a part alone, but decides between it and a part that fits exactly. `python -m
benchmarks.scans_weights` fits the weights on simulated scans.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from partsight.geometry.arrays import Floats
from partsight.geometry.bvh.surface import Surface
from partsight.geometry.point_cloud.support_plane import MAD_TO_SIGMA
from partsight.geometry.registration.hypothesis_ranking import (
    MAX_SIGMA_FRACTION,
    MAX_SUPPORT_DISTANCE_FRACTION,
    MIN_SIGMA_FRACTION,
    OUTLIER_THRESHOLD_SIGMAS,
    SUPPORT_MARGIN_FRACTION,
    RegistrationFit,
)
from partsight.geometry.registration.samples import ScanSamples
from partsight.identification.decision import combine_scores
from partsight.identification.scans.geometric_verification import VerifiedMatch
from partsight.identification.scans.outlier_fraction import compute_unexplained_fraction


class FitFeatures(NamedTuple):
    """The inputs of the logistic models, or their weights. Each feature is 0 for a perfect fit."""

    gross_outliers: float  # Points too far from the model for any scanner.
    moderate_outliers: float  # Points beyond ordinary manufacturing error.
    fine_outliers: float  # Points beyond the scan's noise.
    excess_sigma: float  # Residual sigma beyond that of a poor depth camera.
    relative_residual: float  # Truncated mean square residual, relative to the best match's.
    missing: float  # Model surface that should be visible but was not scanned.
    excess_missing: float  # The same, beyond the dropout on dark or specular patches.
    truncated: float  # Missing surface beyond the ends of the scan.
    free_space_violation: float  # Model surface that the scanner saw through.
    occluded: float  # Scanned points that the model would occlude.
    support_plane_distance: float


RANKING_WEIGHTS = FitFeatures(0.0, -1.81, -0.85, -0.29, -6.13, -0.76, -2.3, -1.19, -0.5, -0.9, -1.24)
KNOWN_WEIGHTS = FitFeatures(-1.3, -1.1, 0.0, -7.79, 0.0, 0.0, 0.0, -1.97, -0.37, -0.57, -1.73)
UNEXPLAINED_WEIGHT = -1.87
KNOWN_BIAS = 4.70

# The fraction at which each feature starts to count: what outliers and sampling give the correct part.
BASELINE_GROSS, BASELINE_MODERATE, BASELINE_FINE = 0.01, 0.005, 0.001
BASELINE_MISSING, BASELINE_TRUNCATED, BASELINE_FREE_SPACE, BASELINE_OCCLUDED = 0.01, 0.003, 0.005, 0.02
BASELINE_UNEXPLAINED = 0.002
MAX_DROPOUT_FRACTION = 0.06  # Dark or specular patches lose up to this much of the visible surface.
# Outlier thresholds, as fractions of the object's size.
GROSS_DISTANCE, MODERATE_DISTANCE, UNEXPLAINED_DISTANCE = 0.016, 0.008, 0.004
LOW_NOISE_SIGMA = 0.0012  # Fraction of the size. More noise makes outlines and heights less certain.
OUTLIER_SIGMAS = 5.5  # A depth camera's errors have long tails.
UNEXPLAINED_SIGMAS = 8.0  # Not even the tails of a laser scan reach this far.
TRUNCATION_SIGMAS = 3.0  # Larger residuals carry no more information about the noise.
# Not fitted, since no simulated scan is this small. A small fragment fits many parts.
MIN_POINT_COUNT, MIN_COVERAGE, MIN_COVERAGE_ON_PLANE = 250, 0.12, 0.03
COVERAGE_WEIGHT = -4.0
# Per fraction beyond MAX_DROPOUT_FRACTION: any planar patch fits a large plate.
EXCESS_MISSING_WEIGHT = -25.0


def compute_fit_features(samples: ScanSamples, fits: Sequence[RegistrationFit]) -> Floats:
    """Return a row of `FitFeatures` for each of the `fits` of `samples`, as a (len(fits), 11) array."""
    size_mm = samples.size_mm
    distances = np.array([fit.distances_mm for fit in fits])
    residual_sigmas_mm = np.array([_estimate_residual_sigma_mm(samples, fit) for fit in fits])
    sigma_mm = _clamp_sigma_mm(samples, residual_sigmas_mm.min())
    mean_squares = (
        np.square(np.minimum(distances, TRUNCATION_SIGMAS * sigma_mm)).mean(axis=1) + sigma_mm**2 / 10
    )
    noise_factor = max(sigma_mm / (LOW_NOISE_SIGMA * size_mm), 1)
    missing = np.array([fit.visibility.missing for fit in fits])
    plane_distances = np.minimum(
        [fit.support_distance_mm / size_mm for fit in fits], MAX_SUPPORT_DISTANCE_FRACTION
    )

    def compute_outlier_fractions(size_fraction: float, sigma_count: float) -> Floats:
        return np.asarray((distances > max(size_fraction * size_mm, sigma_count * sigma_mm)).mean(axis=1))

    columns = [
        np.log1p(compute_outlier_fractions(GROSS_DISTANCE, OUTLIER_SIGMAS) / BASELINE_GROSS),
        np.log1p(compute_outlier_fractions(MODERATE_DISTANCE, OUTLIER_SIGMAS) / BASELINE_MODERATE),
        np.log1p(compute_outlier_fractions(0, OUTLIER_THRESHOLD_SIGMAS) / BASELINE_FINE),
        np.log(np.maximum(residual_sigmas_mm / (MAX_SIGMA_FRACTION * size_mm), 1)),
        np.log(mean_squares / mean_squares.min()),
        np.log1p(missing / BASELINE_MISSING),
        np.log1p(np.square(missing / MAX_DROPOUT_FRACTION)),
        np.log1p([fit.visibility.truncated / BASELINE_TRUNCATED for fit in fits]),
        np.log1p(
            [fit.visibility.free_space_violation / (noise_factor**2 * BASELINE_FREE_SPACE) for fit in fits]
        ),
        np.log1p([fit.visibility.occluded / BASELINE_OCCLUDED for fit in fits]),
        np.log1p(np.square(plane_distances / SUPPORT_MARGIN_FRACTION) / noise_factor),
    ]
    return np.column_stack(columns)


def compute_unexplained_feature(samples: ScanSamples, fit: RegistrationFit, surface: Surface) -> float:
    """Return the log feature of the outliers of `fit` that no manufacturing defect explains.

    It is too slow to compute for any but the best match.
    """
    max_distance_mm = max(
        UNEXPLAINED_DISTANCE * samples.size_mm,
        UNEXPLAINED_SIGMAS * _clamp_sigma_mm(samples, _estimate_residual_sigma_mm(samples, fit)),
    )
    return float(
        np.log1p(compute_unexplained_fraction(samples, fit, surface, max_distance_mm) / BASELINE_UNEXPLAINED)
    )


def compute_log_odds(samples: ScanSamples, verified_matches: Sequence[VerifiedMatch]) -> Floats:
    """Return the log odds of each of `verified_matches` against "none of these"."""
    features = compute_fit_features(samples, [match.fit for match in verified_matches])
    ranking_scores = features @ RANKING_WEIGHTS
    best = verified_matches[index := int(ranking_scores.argmax())]
    known_log_odds = (
        KNOWN_BIAS + features[index] @ KNOWN_WEIGHTS + compute_coverage_penalty(samples, best.fit)
    )
    known_log_odds += UNEXPLAINED_WEIGHT * compute_unexplained_feature(samples, best.fit, best.surface)
    return combine_scores(known_log_odds, ranking_scores)


def compute_coverage_penalty(samples: ScanSamples, best_fit: RegistrationFit) -> float:
    """Return a negative log odds term if `samples` cover too little of the model of `best_fit`, else 0."""
    min_coverage = MIN_COVERAGE_ON_PLANE if samples.support_plane else MIN_COVERAGE
    sufficiency = min(len(samples.cloud) / MIN_POINT_COUNT, best_fit.visibility.coverage / min_coverage)
    excess_missing = max(best_fit.visibility.missing - MAX_DROPOUT_FRACTION, 0)
    return float(
        EXCESS_MISSING_WEIGHT * excess_missing - COVERAGE_WEIGHT * np.log(np.clip(sufficiency, 0.01, 1))
    )


def _estimate_residual_sigma_mm(samples: ScanSamples, fit: RegistrationFit) -> float:
    """Return the robust standard deviation of the residuals of `fit`, with a floor relative to the size."""
    return max(MAD_TO_SIGMA * float(np.median(fit.distances_mm)), MIN_SIGMA_FRACTION * samples.size_mm)


def _clamp_sigma_mm(samples: ScanSamples, residual_sigma_mm: float) -> float:
    """Clamp `residual_sigma_mm` between the scan's noise and that of the poorest supported scanner."""
    return min(max(samples.noise_mm, residual_sigma_mm), MAX_SIGMA_FRACTION * samples.size_mm)
