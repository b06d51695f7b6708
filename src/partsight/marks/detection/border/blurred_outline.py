"""The outline of a symbol whose finder pattern cannot be traced, because of blur or tiny modules.

Such a symbol is a textured rectangle in a quiet zone, with two adjacent sides stronger than the rest.
"""

import math
from collections.abc import Iterator

import numpy as np

from partsight._jit import kernel
from partsight.marks.array_types import ComplexArray, GreyImage, SamplingGrid
from partsight.marks.codec.sizes import ORIENTED_SHAPES
from partsight.marks.demodulation.sampling import sample_bilinear, sample_centres
from partsight.marks.demodulation.smoothing import smooth_planes
from partsight.marks.demodulation.soft_decisions import compute_soft_modules
from partsight.marks.detection.symbol_hypothesis import PatternScores, score_fixed_pattern

PITCH_RANGE_PX = (0.9, 4.5)  # On the level of a candidate.
CORE_RADIUS_PX = 5  # Within the smallest symbol.
MAX_RADIUS_PX = 44  # Around 26 x 26 modules of two pixels.
RING_SAMPLE_COUNT = 48
MAX_QUIET_DEVIATION = 0.2  # Of the difference between the quiet zone and the mean level of the symbol.
MIN_LEVEL_DIFFERENCE = 8.0  # In grey levels: above a surface's shading.
SMOOTHING_SIGMA_PX = 1.5  # Merges the modules into one region.
MIN_FILL_FRACTION = 0.8  # Of the region's bounding rectangle. A disc fills 0.79.
MAX_PITCH_RATIO = 1.2  # Between rows and columns.
# Levels are scaled so that the quiet zone is 0 and the symbol's mean is 1.
MIN_TEXTURE_DEVIATION = 0.15  # A solid patch has less.
MIN_FINDER_LEVEL, MIN_FINDER_EXCESS = 1.1, 0.05  # The excess is over the timing sides.

# The level at the true edge of each side, clockwise from the finder corner, for any blur: half of the outer
# line's mean, less what the next line takes away.
_EDGE_LEVELS = np.array([0.95, 0.5, 0.5, 0.95])
_DEPTH_STEP_PX = 0.2
_DIRECTIONS = np.exp(-1j * np.radians(np.arange(0, 90, 1.5)))
_DEPTHS_PX = np.arange(-2.5, 4.0, _DEPTH_STEP_PX)  # Across a side, from the quiet zone inwards.
_SIDE_FRACTIONS = np.linspace(0.1, 0.9, 24)


def find_blurred_grids(image: GreyImage, point: complex) -> tuple[list[SamplingGrid], float, int] | None:
    """Return the grids that fit the outline of a symbol around `point` in `image`, or None if there is none.

    The likeliest size comes first. Also return the background level, and the sign of the foreground.
    """
    radius, background = _find_quiet_ring(image, point)
    if not radius or (region := _fit_rectangle(image, point, radius, background)) is None:
        return None
    corners, difference = region
    sides = np.roll(corners, -1) - corners
    inward = 1j * sides / abs(sides)
    along, across = corners + sides * _SIDE_FRACTIONS[:, None], inward * _DEPTHS_PX[:, None]
    points = along.T[:, None] + across.T[..., None]  # (side, depth, fraction).
    levels = sample_centres(image, points.reshape(-1, len(_SIDE_FRACTIONS)), background)
    profiles = (levels.mean(1).reshape(4, -1) - background) / difference
    peaks = profiles.max(1)
    pair_levels = (peaks + np.roll(peaks, 1)) / 2  # Of the two sides that meet at each corner.
    finder = int(pair_levels.argmax())
    if pair_levels[finder] < max(MIN_FINDER_LEVEL, pair_levels[finder - 2] + MIN_FINDER_EXCESS):
        return None
    edge_levels = np.minimum(np.roll(_EDGE_LEVELS, finder), 0.9 * peaks)
    shifts = inward * (_DEPTHS_PX[(profiles > edge_levels[:, None]).argmax(1)] - _DEPTH_STEP_PX / 2)
    corners = np.roll(corners + shifts + np.roll(shifts, 1), -finder)
    sign = 1 if difference > 0 else -1

    def score_timing(grid: SamplingGrid) -> float:
        """Return the agreement of the timing patterns on `grid`, in proportion to its significance."""
        soft_modules = compute_soft_modules(sample_centres(image, grid, background), sign)
        scores = PatternScores(*score_fixed_pattern(soft_modules))
        return (scores.best_timing + scores.worst_timing) * math.sqrt(sum(grid.shape))

    return sorted(_iterate_grids(corners), key=score_timing, reverse=True), background, sign


def _fit_rectangle(
    image: GreyImage, centre: complex, radius: int, background: float
) -> tuple[ComplexArray, float] | None:
    """Return the clockwise corners of the textured rectangle within `radius` of `centre`, or None.

    Also return its mean level less `background`.
    """
    steps = np.arange(-radius, radius + 1)
    offsets = steps + 1j * steps[:, None]
    points = complex(int(centre.real) + 0.5, int(centre.imag) + 0.5) + offsets
    levels = (sample_centres(image, points, background) - background) * (abs(offsets) <= radius)
    smoothed = smooth_planes(levels, SMOOTHING_SIGMA_PX) / (2 * np.pi * SMOOTHING_SIGMA_PX**2)
    mask = smoothed / levels[abs(offsets) <= CORE_RADIUS_PX].mean() > 0.5
    if np.count_nonzero(mask) < (2 * CORE_RADIUS_PX) ** 2:
        return None
    difference = float(levels[mask].mean())
    mask = smoothed / difference > 0.5
    texture = (levels / difference - 1) * mask
    if np.vdot(texture, texture) <= MIN_TEXTURE_DEVIATION**2 * mask.sum():
        return None
    rotated = points[mask] * _DIRECTIONS[:, None]
    low = rotated.real.min(1) + 1j * rotated.imag.min(1) - (0.25 + 0.25j)
    extent = rotated.real.max(1) + 1j * rotated.imag.max(1) + (0.25 + 0.25j) - low
    best = (extent.real * extent.imag).argmin()
    width, height = extent[best].real, extent[best].imag
    if mask.sum() < MIN_FILL_FRACTION * width * height:
        return None
    return (low[best] + np.array([0, width, extent[best], 1j * height])) / _DIRECTIONS[best], difference


def _iterate_grids(corners: ComplexArray) -> Iterator[SamplingGrid]:
    """Yield a grid for each size that gives square modules in `corners`, clockwise from the finder corner."""
    origin, up, right = corners[0], corners[1] - corners[0], corners[3] - corners[0]
    pitches = np.array([abs(up), abs(right)]) / ORIENTED_SHAPES
    low, high = pitches.min(1), pitches.max(1)
    fits = (low > PITCH_RANGE_PX[0]) & (high < np.minimum(PITCH_RANGE_PX[1], MAX_PITCH_RATIO * low))
    for rows, columns in ORIENTED_SHAPES[fits]:
        heights, widths = (np.arange(rows)[::-1, None] + 0.5) / rows, (np.arange(columns) + 0.5) / columns
        yield origin + up * heights + right * widths


@kernel(allocates=False, fastmath=True)
def _find_quiet_ring(image: GreyImage, centre: complex) -> tuple[int, float]:
    """Return the radius and level of the first uniform ring that contrasts with the core at `centre`.

    The radius is 0 if there is none. Samples outside `image` are left out.
    """
    core_total = core_count = 0.0
    rotation = np.exp(2j * np.pi / RING_SAMPLE_COUNT)
    for radius in range(1, MAX_RADIUS_PX + 1, 2):
        total = squares = count = 0.0
        offset = complex(radius)
        for _ in range(RING_SAMPLE_COUNT):
            level, offset = sample_bilinear(image, centre + offset, -1.0), offset * rotation
            if level >= 0:
                total, squares, count = total + level, squares + level * level, count + 1
        if count < RING_SAMPLE_COUNT / 2:
            break
        if radius <= CORE_RADIUS_PX:
            core_total, core_count = core_total + radius * total, core_count + radius * count
            continue
        mean = total / count
        difference = abs(mean - core_total / core_count)
        if (
            difference > MIN_LEVEL_DIFFERENCE
            and squares / count - mean**2 < (MAX_QUIET_DEVIATION * difference) ** 2
        ):
            return radius, mean
    return 0, 0.0
