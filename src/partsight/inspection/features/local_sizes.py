"""The minimum and maximum two-point size of a feature, from pairs of opposed scan points."""

import math
from dataclasses import dataclass

import numpy as np

from partsight.geometry.arrays import Floats, Ints
from partsight.geometry.fitting.linear import (
    estimate_robust_sigma,
    fit_with_trimming,
    solve_masked_fit,
)
from partsight.geometry.mesh.face_adjacency import sort_by_label
from partsight.geometry.point_cloud.sampling import sample_strata
from partsight.geometry.point_cloud.voxel_hash import compute_voxel_keys, find_first_occurrences
from partsight.geometry.pose import build_frame_along
from partsight.geometry.rows import take_rows
from partsight.inspection.features import kernels
from partsight.inspection.features.feature_fitting import (
    COVERAGE_FACTOR,
    MAX_INDEPENDENT_POINT_COUNT,
    FittedCylinder,
    FittedPlane,
    get_edge_margin,
)
from partsight.inspection.features.nominal import NominalFeature
from partsight.inspection.measurement.deviation_field import DeviationField
from partsight.inspection.result import SizeRange

MIN_PAIR_COUNT = 8  # Twice the number of coefficients in the largest trend model.
MAX_PAIR_COUNT = 20_000  # Bounds the time per size.
TREND_SIGMAS = 3.5  # Noise gives a term this significant in 0.2% of fits, or fewer.
CELL_SPACINGS = (4.0, 10.0)  # Cell widths: about 10 and 60 pairs.
MIN_CELL_COUNT = 7  # A majority of four outliers in one cell is improbable.
CELL_SIGMAS = 5.0  # Noise does not reach this in thousands of cells.
MEDIAN_EFFICIENCY = 1.2533  # Standard error of a median over that of a mean.
IQR_TO_SIGMA = 1 / 1.349  # For a normal distribution.
_BOUNDARY_DIRECTIONS = np.hstack([np.eye(2), -np.eye(2)])


@dataclass(frozen=True, slots=True, eq=False)
class _SizeSamples:
    """Local sizes, and the linear model of their trend."""

    locations_mm: Floats  # (n, 2), on the unrolled surface.
    sizes_mm: Floats
    regressors: list[Floats]  # Groups of (k, n) regressors, each kept or dropped as a whole.
    boundary_regressors: list[Floats]  # The same groups at the boundary of the sampled region.
    noise_mm: float  # Standard deviation of one sample.
    bias_mm: float  # Standard deviation of the error that all samples share.


def measure_diameter_range(
    feature: NominalFeature, axis: Floats, fit: FittedCylinder, field: DeviationField
) -> SizeRange | None:
    """Return the range of diameters of a cylinder, or None if too few points are opposed.

    An open arc has no opposed points: twice its local radius is used.
    """
    indices, radius = fit.indices, feature.size_mm / 2
    x, y, heights = (
        build_frame_along(axis) @ (field.correspondences.closest_points[indices] - feature.locations[0]).T
    )
    angles = np.arctan2(y, x)
    locations = np.column_stack([radius * (angles % np.pi), heights])
    noise = float(field.face_noise_mm[feature.faces[0]])
    if feature.kind == "arc":
        first = second = sample_strata(len(indices), MAX_PAIR_COUNT)
    else:
        upper, lower = np.flatnonzero(angles >= 0), np.flatnonzero(angles < 0)
        first_matches, second_matches = match_locations(
            locations[upper].T, locations[lower].T, field.link_distance_mm
        )
        first, second = upper[first_matches], lower[second_matches]
    if len(first) < MIN_PAIR_COUNT:
        return None
    locations = (locations[first] + locations[second]) / 2
    excess = fit.residuals[first] + fit.residuals[second]
    sizes = fit.diameter_mm + (-excess if feature.is_internal else excess)
    phases, heights = 2 * locations[:, 0] / radius, locations[:, 1]
    margin, limit = get_edge_margin(field, indices), feature.half_length_mm
    ends = np.clip([heights.min() - margin, heights.max() + margin], -limit, limit)
    regressors, boundary = [heights[None]], [np.repeat(ends, len(heights))[None]]
    if feature.kind != "arc":
        ovality = np.array([np.cos(phases), np.sin(phases)])
        regressors, boundary = [*regressors, ovality], [*boundary, np.tile(ovality, 2)]
    noise *= 2.0 if feature.kind == "arc" else np.sqrt(2)
    samples = _SizeSamples(locations, sizes, regressors, boundary, noise, 2 * fit.bias_mm)
    return _estimate_range(samples, field.spacing_mm)


def measure_distance_range(
    feature: NominalFeature, fits: tuple[FittedPlane, FittedPlane], field: DeviationField
) -> SizeRange | None:
    """Return the range of distances between two parallel planes, or None if too few points were measured.

    Where the planes do not overlap, as at a step, the points of the smaller are measured from the larger.
    """
    small, large = sorted((0, 1), key=lambda index: len(fits[index].indices))
    signs, correspondences, basis = feature.offset_signs, field.correspondences, fits[small].tangents
    small_indices = fits[small].indices[sample_strata(len(fits[small].indices), MAX_PAIR_COUNT)]
    origin = (basis @ fits[small].centroid)[:, None]
    locations = basis @ take_rows(correspondences.closest_points, small_indices).T - origin
    point_noise_mm = field.face_noise_mm[list(feature.faces)]
    bias = float(np.hypot(fits[0].bias_mm, fits[1].bias_mm))
    first_matches: Ints = np.empty(0, np.int64)
    if feature.kind == "distance":
        opposed = fits[large].indices[sample_strata(len(fits[large].indices), 2 * MAX_PAIR_COUNT)]
        opposed_locations = basis @ take_rows(correspondences.closest_points, opposed).T - origin
        first_matches, second_matches = match_locations(locations, opposed_locations, field.link_distance_mm)
    if len(first_matches) >= MIN_PAIR_COUNT:
        small_indices, locations, noise = (
            small_indices[first_matches],
            locations.take(first_matches, axis=1),
            float(np.hypot(*point_noise_mm)),
        )
        reference = correspondences.deviations[opposed[second_matches]]
    elif len(small_indices) >= MIN_PAIR_COUNT:
        reference, noise = (
            fits[large].compute_offsets(take_rows(correspondences.closest_points, small_indices)),
            float(point_noise_mm[small]),
        )
        bias = float(np.hypot(bias, fits[large].compute_offset_at(fits[small].centroid)[1] / COVERAGE_FACTOR))
    else:
        return None
    sizes = (
        feature.size_mm + signs[small] * correspondences.deviations[small_indices] + signs[large] * reference
    )
    offsets = get_edge_margin(field, small_indices) * _BOUNDARY_DIRECTIONS
    boundary = (locations[:, None] + offsets[:, :, None]).reshape(2, -1)
    return _estimate_range(
        _SizeSamples(locations.T, sizes, [locations], [boundary], noise, bias), field.spacing_mm
    )


def match_locations(first: Floats, second: Floats, max_distance_mm: float) -> tuple[Ints, Ints]:
    """Return the indices of nearest pairs between two (2, n) arrays of points. None occurs in two pairs.

    A face's points are evenly spread over a plane, where a grid is several times as quick as a k-d tree.
    """
    if first.size == 0 or second.size == 0:
        return np.empty(0, np.int64), np.empty(0, np.int64)
    queries, corner = sample_strata(first.shape[1], MAX_PAIR_COUNT), second.min(axis=1, keepdims=True)
    second = np.subtract(second, corner, order="C")
    (width, height), count = second.max(axis=1).tolist(), second.shape[1]
    cell_mm = max(math.sqrt(width * height / count), (width + height) / count) or max_distance_mm
    column_count, row_count = int(width / cell_mm) + 1, int(height / cell_mm) + 1
    cells, owners = np.empty(count, np.int64), np.full(count, -1)
    second /= cell_mm
    kernels.fill_cells(second, column_count, row_count, cells)
    order, bounds = sort_by_label(cells, column_count * row_count)
    kernels.claim_nearest_targets(
        (first.take(queries, axis=1) - corner) / cell_mm,
        second.take(order, axis=1),
        bounds,
        column_count,
        max_distance_mm / cell_mm,
        np.full(count, np.inf),
        owners,
    )
    is_matched = owners >= 0
    return queries[owners[is_matched]], order[is_matched]


def _estimate_range(samples: _SizeSamples, spacing_mm: float) -> SizeRange:
    """Return the extremes of the trend (taper, ovality, wedge), widened by any significant local departure.

    The extreme of the raw samples would be an extreme of the noise. The uncertainty is that of the full
    trend model, so it also covers a term that was too weak to be kept.
    """
    sizes = samples.sizes_mm
    design = np.vstack([np.ones(len(sizes)), *samples.regressors])
    boundary = np.vstack([np.ones(samples.boundary_regressors[0].shape[1]), *samples.boundary_regressors])
    # The ridge term keeps a single row of samples solvable; the unknown slope is then very uncertain.
    ridge = np.full(len(design), 1e-9)
    fit = fit_with_trimming(design, sizes, ridge, samples.noise_mm)
    coefficients, residuals, is_inlier = fit.coefficients, fit.residuals, fit.is_inlier
    variance = max(estimate_robust_sigma(residuals[is_inlier]), samples.noise_mm) ** 2 * max(
        1.0, np.count_nonzero(is_inlier) / MAX_INDEPENDENT_POINT_COUNT
    )
    covariance, kept_rows, start = variance * fit.unit_covariance, [0], 1
    for group in samples.regressors:
        rows = slice(start, start := start + len(group))
        if _compute_wald_statistic(coefficients[rows], covariance[rows, rows]) > TREND_SIGMAS**2:
            kept_rows += range(rows.start, rows.stop)
    coefficients = solve_masked_fit(design[kept_rows], sizes, is_inlier, ridge[kept_rows]).coefficients
    trend = coefficients @ boundary[kept_rows]
    trend_variance = np.einsum("ij,ij->j", covariance @ boundary, boundary).max()
    uncertainty = COVERAGE_FACTOR * float(np.sqrt(trend_variance + samples.bias_mm**2))
    # Extrapolation to the boundary never goes beyond the sizes that were sampled.
    trend_range = np.array([trend.min(), trend.max()])
    extremes = trend_range.clip(sizes.min(), sizes.max())
    uncertainties = uncertainty + np.abs(extremes - trend_range)
    locations = np.zeros((len(sizes), 3))
    for axis, coordinates in enumerate(samples.locations_mm.T):
        locations[:, axis] = coordinates - coordinates.min()
    for cell_spacings in CELL_SPACINGS:
        cells = find_first_occurrences(compute_voxel_keys(locations, np.zeros(3), cell_spacings * spacing_mm))
        if len(indices := _find_departing_samples(samples, cells, *extremes.tolist())) < MIN_CELL_COUNT:
            continue
        medians, errors = _compute_cell_medians(samples, cells, indices)
        for side, sign in enumerate((-1.0, 1.0)):
            excess = sign * (medians - extremes[side]) - errors
            if excess.max(initial=0.0) > 0:
                extremes[side], uncertainties[side] = medians[excess.argmax()], errors[excess.argmax()]
    (min_mm, max_mm), (min_uncertainty_mm, max_uncertainty_mm) = extremes.tolist(), uncertainties.tolist()
    return SizeRange(min_mm, max_mm, min_uncertainty_mm, max_uncertainty_mm)


def _compute_wald_statistic(coefficients: Floats, covariance: Floats) -> float:
    """Return the squared Mahalanobis length of one or two `coefficients`; 0 if `covariance` is singular."""
    if len(coefficients) == 1:
        return float(coefficients[0] ** 2 / covariance[0, 0])
    (x, y), ((xx, xy), (_, yy)) = coefficients.tolist(), covariance.tolist()
    determinant = xx * yy - xy * xy
    return float((x * x * yy - 2 * x * y * xy + y * y * xx) / determinant) if determinant > 0 else 0.0


def _find_departing_samples(samples: _SizeSamples, cells: Ints, min_mm: float, max_mm: float) -> Ints:
    """Return the indices of the samples in those `cells` whose median may be significantly out of range."""
    counts, is_selected = np.zeros((len(cells), 2), np.int64), np.empty(len(cells), bool)
    margin_mm = float(CELL_SIGMAS * MEDIAN_EFFICIENCY * samples.noise_mm)
    kernels.select_departing_cells(cells, samples.sizes_mm, min_mm, max_mm, margin_mm, counts, is_selected)
    return np.flatnonzero(is_selected)


def _compute_cell_medians(samples: _SizeSamples, cells: Ints, indices: Ints) -> tuple[Floats, Floats]:
    """Return the median size of the samples `indices` in each sufficiently populated cell, and its error."""
    indices = indices[np.argsort(samples.sizes_mm[indices])]
    order, bounds = sort_by_label(cells[indices], len(cells))
    populated = np.flatnonzero(bounds[1:] - bounds[:-1] >= MIN_CELL_COUNT)
    starts, counts = bounds[populated], bounds[populated + 1] - bounds[populated]
    lower, medians, upper = samples.sizes_mm[indices[order[starts + counts * np.arange(1, 4)[:, None] // 4]]]
    sigmas = np.maximum(IQR_TO_SIGMA * (upper - lower), samples.noise_mm)
    errors = CELL_SIGMAS * MEDIAN_EFFICIENCY * sigmas / np.sqrt(counts)
    return medians, np.hypot(errors, COVERAGE_FACTOR * samples.bias_mm)
