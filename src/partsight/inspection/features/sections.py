"""Form and runout within sections and unit areas of a face.

Scattered points never lie on one section, so a narrow band stands for it. What varies across the band,
such as a taper, is removed from it first.
"""

from collections.abc import Iterator

import numpy as np

from partsight.geometry.arrays import Floats, Ints
from partsight.geometry.fitting.minimum_zone import minimise_range
from partsight.geometry.mesh.face_adjacency import group_indices_by_label
from partsight.geometry.model import FaceKind
from partsight.geometry.point_cloud.sampling import build_kd_tree, sample_indices
from partsight.geometry.pose import build_frame_along
from partsight.geometry.principal_components import compute_principal_components
from partsight.inspection.features.elements import AXIS_KINDS, Element
from partsight.inspection.features.extraction import ExtractedFace
from partsight.inspection.features.surface_points import SurfacePoints, fit_terms, measure_range, remove_span

SECTION_POINT_COUNT = 5000  # Bounds the time for one face.
BAND_POINT_COUNT = 120  # Around a circle, these miss the peak of three lobes by about 1%.
MAX_BAND_COUNT = 24
MIN_BAND_POINT_COUNT = 6  # Twice the parameters of a circle.
MIN_DETRENDING_POINT_COUNT = 30  # Fewer cannot tell the variation across a band from that along it.
WINDOW_COUNT = 150  # Unit areas at random points, and as many at the largest local departures.
STRIP_SPACINGS = 3.0  # The width of a band that stands for a line of unit length.

type Band = tuple[Floats, Floats, Floats]  # Deviations, the columns of their free motions, and uncertainties.


def select_section_points(face: ExtractedFace) -> SurfacePoints:
    """Return enough points of `face` to fill every band, including its extremes."""
    return face.select_points(sample_indices(len(face.indices), SECTION_POINT_COUNT)).concatenate(face.sample)


def split_bands(coordinates: Floats) -> list[Ints]:
    """Return the indices of (n,) `coordinates` in each band of equal width that has enough of them."""
    band_count = int(np.clip(len(coordinates) // BAND_POINT_COUNT, 1, MAX_BAND_COUNT))
    labels = ((coordinates - coordinates.min()) / (np.ptp(coordinates) + 1e-9) * band_count).astype(int)
    bands = group_indices_by_label(labels, band_count)
    return [band for band in bands if len(band) >= MIN_BAND_POINT_COUNT] or [np.arange(len(coordinates))]


def measure_circles(
    surface: SurfacePoints, centre: Floats, axis: Floats, *, is_centred: bool
) -> tuple[float, float]:
    """Return the widest range of deviations on any circle about `axis`, and its uncertainty.

    With `is_centred` each circle keeps its centre on the axis, as for runout; otherwise this is roundness.
    """
    frame = build_frame_along(axis)
    x, y, heights = frame @ (surface.closest_points - centre).T
    radii, angles, normals = np.hypot(x, y), np.arctan2(y, x), surface.normals @ frame.T
    meridians = heights if np.ptp(heights) > np.ptp(radii) else radii
    if surface.face and surface.face.kind in (FaceKind.SPHERE, FaceKind.TORUS):
        meridians = np.arctan2(normals[:, 2], (normals[:, 0] * x + normals[:, 1] * y) / radii.clip(min=1e-9))
    harmonics = np.column_stack([f(order * angles) for order in (1, 2, 3) for f in (np.cos, np.sin)])

    def generate_bands() -> Iterator[Band]:
        for rows in split_bands(meridians):
            across = _normalise(meridians[rows])
            motions = normals[rows, : 0 if is_centred else 2]
            nuisance = np.column_stack([across, across**2, across[:, None] * motions])
            yield (
                _detrend(surface.deviations[rows], nuisance, harmonics[rows]),
                motions,
                surface.uncertainties[rows],
            )

    return _measure_widest_band(list(generate_bands()))


def measure_lines(surface: SurfacePoints, element: Element, direction: Floats | None) -> tuple[float, float]:
    """Return the worst straightness of the lines of a plane, cylinder or cone, and its uncertainty."""
    along, across = _unroll(surface, element, direction).T
    return _measure_widest_band(
        [_build_line(surface[rows], along[rows], across[rows]) for rows in split_bands(across)]
    )


def measure_unit_regions(
    face: ExtractedFace, element: Element, direction: Floats | None, unit_mm: float, *, is_area: bool
) -> tuple[float, float] | None:
    """Return the worst flatness of any square, or straightness of any length, of `unit_mm`.

    Return None if no such region has enough points.
    """
    surface, spacing_mm = face.select_points(np.arange(len(face.indices))), face.field.spacing_mm
    locations = _unroll(surface, element, direction)
    scaled = 2 * locations / np.array([unit_mm, unit_mm if is_area else STRIP_SPACINGS * spacing_mm])
    departures = np.abs(face.deviations - face.trend)
    peaks = np.argsort(-departures)[: min(WINDOW_COUNT, np.count_nonzero(departures))]
    centres = scaled[np.union1d(peaks, sample_indices(len(scaled), WINDOW_COUNT))]
    # The region beside a point at an edge is whole, where the one centred on it is not.
    low, high = scaled.min(axis=0) + 1, scaled.max(axis=0) - 1
    centres = centres.clip(np.minimum(low, (low + high) / 2), np.maximum(high, (low + high) / 2))
    bands = []
    owners, members = build_kd_tree(scaled).find_within(centres, np.sqrt(2))
    is_inside = np.abs(scaled[members] - centres[owners]).max(axis=1) <= 1
    for pairs in group_indices_by_label(np.where(is_inside, owners, -1), len(centres)):
        rows = members[pairs]
        if len(rows) >= MIN_BAND_POINT_COUNT:
            along, across = locations[rows].T
            motions = np.column_stack([_normalise(along), _normalise(across)])
            area = surface.deviations[rows], motions, surface.uncertainties[rows]
            bands.append(area if is_area else _build_line(surface[rows], along, across))
    if not bands:
        return None
    value, uncertainty = _measure_widest_band(bands)
    # The points stop short of each end of the region by up to a spacing, and a bow grows with its square.
    return value, uncertainty + value * 2 * spacing_mm / unit_mm


def _unroll(surface: SurfacePoints, element: Element, direction: Floats | None) -> Floats:
    """Return (n, 2) coordinates in mm: along the axis, `direction` or the longest side; then across it."""
    offsets = surface.closest_points - element.centre
    if element.kind in AXIS_KINDS:
        x, y, heights = build_frame_along(element.axis) @ offsets.T
        return np.column_stack([heights, np.arctan2(y, x) * element.size_mm / 2])
    if direction is None:
        direction = compute_principal_components(offsets).axes[0]
    across = np.cross(element.axis, direction)
    across /= np.linalg.norm(across)
    return np.asarray(offsets @ np.array([np.cross(across, element.axis), across]).T)


def _build_line(surface: SurfacePoints, along: Floats, across: Floats) -> Band:
    """Return the band of `surface` as one line, without its slope and twist across the band."""
    along, across = _normalise(along), _normalise(across)
    nuisance = np.column_stack([across, across**2, across * along])
    shape = np.column_stack([along, along**2, along**3])
    return _detrend(surface.deviations, nuisance, shape), along[:, None], surface.uncertainties


def _detrend(values: Floats, nuisance: Floats, shape: Floats) -> Floats:
    """Return `values` less the `nuisance` columns, fitted together with those of `shape`, which stay."""
    if len(values) < MIN_DETRENDING_POINT_COUNT:
        return values
    others = np.column_stack([np.ones(len(values)), shape])
    return np.asarray(values - nuisance @ fit_terms(values, nuisance, others))


def _normalise(coordinates: Floats) -> Floats:
    """Return `coordinates` scaled to -1 to 1; near zero if they span under a micrometre."""
    return np.asarray((coordinates - coordinates.mean()) / max(float(np.ptp(coordinates)) / 2, 1e-3))


def _measure_widest_band(bands: list[Band]) -> tuple[float, float]:
    """Return the largest minimum zone among `bands`, and an uncertainty that covers all of them."""
    bounds = [
        measure_range(remove_span(values - values.mean(), motions - motions.mean(axis=0)), uncertainties)
        for values, motions, uncertainties in bands
    ]
    # A least-squares range bounds the minimum zone from above, so only the widest bands need a fit.
    widest = 0.0
    for index in np.argsort([-value for value, _ in bounds]).tolist():
        if bounds[index][0] <= widest:
            break
        values, motions, uncertainties = bands[index]
        bounds[index] = measure_range(values + motions @ minimise_range(values, motions), uncertainties)
        widest = max(widest, bounds[index][0])
    return widest, max(map(sum, bounds)) - widest
