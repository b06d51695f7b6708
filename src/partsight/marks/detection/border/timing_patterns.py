"""The size and sampling grid of a symbol, from the timing patterns along two sides of its outline."""

import numpy as np

from partsight._jit import kernel
from partsight.marks.arithmetic import compute_cross, compute_norm, scale_vector
from partsight.marks.array_types import ComplexArray, Float64Array, GreyImage, SamplingGrid
from partsight.marks.codec.placement import find_size_index
from partsight.marks.codec.sizes import MAX_SIDE_MODULES, MIN_SIDE_MODULES, ORIENTED_SHAPES
from partsight.marks.demodulation.sampling import sample_bilinear
from partsight.marks.stack_arrays import allocate_stack_array

type Homography = tuple[complex, complex, complex, float, float]
"""The origin, the two axis vectors, and the two perspective coefficients."""

# Largest displacement of the fourth corner by perspective, relative to a side.
MAX_PERSPECTIVE_FRACTION = 0.3
MAX_MODULE_ASPECT = 4.2  # A square module viewed 76 degrees off its normal.
# The many rectangular sizes are slow to try; grid-based detection covers larger ratios.
MAX_RECTANGULAR_MODULE_ASPECT = 2.0
MAX_COMMON_MODULE_ASPECT = 1.15  # Sizes that give such modules are tried first.
MIN_PITCH_PX = 0.9  # One pixel per module, less a margin for corner error.
MAX_PITCH_PX = 20.0  # Coarser symbols are found on a coarser level.
# Sum over both timing patterns. A perfect one of n modules scores about sqrt(n).
MIN_TIMING_SCORE = 4.0
MIN_TIMING_FRACTION = 0.5  # Of the score of perfect timing patterns.
CONCLUSIVE_TIMING_FRACTION = 0.85  # On both sides. A size that is off by two modules scores at most 0.64.
# Fraction of the contrast at which a highlight on a timing pattern is clipped.
MAX_OVERSHOOT = 0.3
MAX_PRINT_GROWTH = 0.2  # In modules: how far ink spread or blur may displace a finder side.
# In modules. Nearer the quiet zone than the centre, so blur mixes in less data.
TIMING_INSET = 0.4
# Depths at which the edges of a timing pattern are counted: for a slightly curved side, then a narrow one.
EDGE_INSETS_PX = (1.3, 0.6)
MIN_EDGE_HEIGHT = 0.2  # Of the contrast: above noise, and below the swing of a blurred, narrow module.
# A side is uniform if this many samples at this depth span less than this fraction of the contrast.
CONTRAST_SAMPLE_COUNT, CONTRAST_INSET_PX, MIN_TIMING_CONTRAST = 24, 2.0, 0.3

# Small sizes are the most common and the fastest to test, and a conclusive match ends the search.
_SHAPES_BY_SIZE = ORIENTED_SHAPES[ORIENTED_SHAPES.sum(1).argsort(kind="stable")]


@kernel(fastmath=True)
def build_timing_grid(
    image: GreyImage, outline: ComplexArray, has_even_pitch: bool, foreground: float, background: float
) -> SamplingGrid:
    """Return the grid that the timing patterns in `outline` support, which is empty if they give no size.

    `outline` holds the corners, anticlockwise from the top left; `foreground` and `background` are grey
    levels. Without `has_even_pitch` the grid follows the patterns' edges: the pitch varies on a cylinder, and
    along the feed of a label printer.
    """
    quad = allocate_stack_array((4,), np.complex128)
    centres = allocate_stack_array((2, MAX_SIDE_MODULES + 1), np.float64)  # As fractions of each side.
    for corner in range(4):
        quad[corner] = outline[corner]
    if not (_is_near_parallelogram(quad) and _has_timing_contrast(image, quad, foreground, background)):
        rows = columns = 0
    elif has_even_pitch:
        rows, columns = _fit_timing_patterns(image, quad, foreground, background)
        for index in range(max(rows, columns)):
            centres[0, index], centres[1, index] = (index + 0.5) / columns, (index + 0.5) / rows
    else:
        rows, columns = _follow_timing_edges(image, quad, foreground, background, centres)
    grid, homography = np.empty((rows, columns), np.complex128), _compute_homography(quad)
    for row in range(rows):
        for column in range(columns):
            grid[row, column] = _project_point(homography, centres[0, column], centres[1, rows - 1 - row])
    return grid


@kernel(allocates=False, inline=True, fastmath=True)
def _is_near_parallelogram(quad: ComplexArray) -> bool:
    """Return whether perspective can explain the position of the fourth corner of `quad`."""
    up, right = quad[0] - quad[1], quad[2] - quad[1]
    excess, area = quad[3] - quad[2] - up, abs(compute_cross(up, right))
    limit = 1.5 * MAX_PERSPECTIVE_FRACTION * area
    return abs(compute_cross(excess, up)) < limit and abs(compute_cross(excess, right)) < limit


@kernel(allocates=False, fastmath=True)
def _has_timing_contrast(image: GreyImage, quad: ComplexArray, foreground: float, background: float) -> bool:
    """Return whether the level varies just inside the top and right of `quad`; inside a label it does not."""
    for side in range(2):
        start, direction, inward = quad[2 * side], quad[3] - quad[2 * side], quad[1] - quad[2 * side]
        inward = scale_vector(inward, 1 / compute_norm(inward))
        low, high = 255.0, 0.0
        for sample in range(CONTRAST_SAMPLE_COUNT):
            # Multiples of the golden ratio alias with no pitch.
            point = start + scale_vector(direction, 0.05 + 0.9 * (0.618034 * sample % 1))
            level = sample_bilinear(image, point + scale_vector(inward, CONTRAST_INSET_PX), background)
            low, high = min(low, level), max(high, level)
            if high - low > MIN_TIMING_CONTRAST * abs(foreground - background):
                break
        else:
            return False
    return True


@kernel(allocates=False, inline=True, fastmath=True)
def _follow_timing_edges(
    image: GreyImage, quad: ComplexArray, foreground: float, background: float, centres: Float64Array
) -> tuple[int, int]:
    """Fill the (2, n) `centres` with the columns and rows of `quad`; return their counts, or (0, 0)."""
    counts = allocate_stack_array((2,), np.intp)
    for inset_px in EDGE_INSETS_PX:
        for axis in range(2):
            counts[axis] = _locate_timing_modules(
                image, quad, axis == 0, inset_px, foreground, background, centres[axis]
            )
            if counts[axis] % 2 or counts[axis] < MIN_SIDE_MODULES:
                break
        else:
            if find_size_index(min(counts[0], counts[1]), max(counts[0], counts[1])) >= 0:
                return counts[1], counts[0]
    return 0, 0


@kernel(allocates=False, fastmath=True)
def _compute_homography(quad: ComplexArray) -> Homography:
    """Return the homography from the unit square, with its origin at the finder corner, to `quad`."""
    top_left, corner, bottom_right, top_right = quad[0], quad[1], quad[2], quad[3]
    excess = corner - bottom_right + top_right - top_left
    area = compute_cross(bottom_right - top_right, top_left - top_right)
    perspective_x = compute_cross(excess, top_left - top_right) / area
    perspective_y = compute_cross(bottom_right - top_right, excess) / area
    return (
        corner,
        (bottom_right - corner) * (1 + perspective_x),
        (top_left - corner) * (1 + perspective_y),
        perspective_x,
        perspective_y,
    )


@kernel(allocates=False, inline=True, fastmath=True)
def _project_point(homography: Homography, across: float, up: float) -> complex:
    """Map the point (`across`, `up`) of the unit square to the image."""
    return homography[0] + scale_vector(
        scale_vector(homography[1], across) + scale_vector(homography[2], up),
        1 / (1 + homography[3] * across + homography[4] * up),
    )


@kernel(allocates=False, fastmath=True)
def _fit_timing_patterns(
    image: GreyImage, quad: ComplexArray, foreground: float, background: float
) -> tuple[int, int]:
    """Return the (rows, columns) of the size whose timing patterns match best, or (0, 0) if none does.

    The corners in `quad` are corrected in place by the measured phase errors.
    """
    up, right = quad[0] - quad[1], quad[2] - quad[1]
    height, width = compute_norm(up), compute_norm(right)
    homography = _compute_homography(quad)
    best_score, best_rows, best_columns, best_top_shifts, best_side_shifts = MIN_TIMING_SCORE, 0, 0, 0j, 0j
    for attempt in range(2 * len(_SHAPES_BY_SIZE)):
        is_second_pass, shape_index = divmod(attempt, len(_SHAPES_BY_SIZE))
        rows, columns = _SHAPES_BY_SIZE[shape_index, 0], _SHAPES_BY_SIZE[shape_index, 1]
        row_pitch, column_pitch = height / rows, width / columns
        aspect = MAX_MODULE_ASPECT if rows == columns else MAX_RECTANGULAR_MODULE_ASPECT
        short, long = min(row_pitch, column_pitch), max(row_pitch, column_pitch)
        is_due = is_second_pass == (long > MAX_COMMON_MODULE_ASPECT * short)
        if is_due and max(MIN_PITCH_PX, long / aspect) < short < MAX_PITCH_PX:
            top_score, top_shifts = _score_timing_pattern(
                image, homography, 0j + 1j - TIMING_INSET * 1j / rows, 1 + 0j, columns, foreground, background
            )
            if top_score > 0.8 * MIN_TIMING_FRACTION * np.sqrt(columns):
                side_score, side_shifts = _score_timing_pattern(
                    image, homography, 1 + 0j - TIMING_INSET / columns, 1j, rows, foreground, background
                )
                score = top_score + side_score
                if side_score > 0.8 * MIN_TIMING_FRACTION * np.sqrt(rows) and score > max(
                    best_score, MIN_TIMING_FRACTION * (np.sqrt(rows) + np.sqrt(columns))
                ):
                    best_score = score
                    best_rows = rows
                    best_columns = columns
                    best_top_shifts = top_shifts
                    best_side_shifts = side_shifts
                    if (
                        min(top_score / np.sqrt(columns), side_score / np.sqrt(rows))
                        > CONCLUSIVE_TIMING_FRACTION
                    ):
                        break
    if best_rows:
        up, right = up * (1 / best_rows), right * (1 / best_columns)
        # Print growth moves both ends of a finder side, but the timing patterns measure only one.
        inward = right * min(max(best_top_shifts.real, -MAX_PRINT_GROWTH), MAX_PRINT_GROWTH)
        upward = up * min(max(best_side_shifts.real, -MAX_PRINT_GROWTH), MAX_PRINT_GROWTH)
        quad[0], quad[1], quad[2] = (
            quad[0] + inward - upward,
            quad[1] + inward + upward,
            quad[2] + upward - inward,
        )
        quad[3] += right * best_top_shifts.imag + up * best_side_shifts.imag
    return best_rows, best_columns


@kernel(allocates=False, fastmath=True)
def _score_timing_pattern(
    image: GreyImage,
    homography: Homography,
    start: complex,
    direction: complex,
    module_count: int,
    foreground: float,
    background: float,
) -> tuple[float, complex]:
    """Correlate the unit-square line from `start` along `direction` with `module_count` alternations.

    Return the score, and the phase lag in modules at the line's start (real) and end (imaginary).
    """
    first_half = second_half = 0j
    phasor, energy, previous_level, level_one_module_back = 1 + 0j, 0.0, 0.0, 0.0
    for half_module in range(1, 2 * module_count):
        position = start + scale_vector(direction, half_module / (2 * module_count))
        level = (
            sample_bilinear(image, _project_point(homography, position.real, position.imag), background)
            - background
        ) / (foreground - background)
        level = min(max(level, -MAX_OVERSHOOT), 1 + MAX_OVERSHOOT)
        if half_module > 2:
            step = level - level_one_module_back
            if half_module <= module_count:
                first_half += scale_vector(phasor, step)
            else:
                second_half += scale_vector(phasor, step)
            energy += step * step + 0.01
        if (
            half_module == module_count
            and first_half.real**2 + first_half.imag**2
            < (0.4 * MIN_TIMING_FRACTION) ** 2 * 2 * module_count * energy
        ):
            return 0.0, 0j
        phasor = complex(-phasor.imag, phasor.real)
        level_one_module_back = previous_level
        previous_level = level
    first_phase = np.arctan2(first_half.imag, first_half.real) / np.pi
    second_phase = np.arctan2(second_half.imag, second_half.real) / np.pi
    strength = (
        (compute_norm(first_half) + compute_norm(second_half))
        / np.sqrt(energy)
        * (1 - 0.5 * (first_phase * first_phase + second_phase * second_phase))
    )
    return strength, complex(1.5 * first_phase - 0.5 * second_phase, 1.5 * second_phase - 0.5 * first_phase)


@kernel(allocates=False, fastmath=True)
def _locate_timing_modules(
    image: GreyImage, quad: ComplexArray, is_top: bool, inset_px: float, foreground: float, background: float,
    centres: Float64Array,
) -> int:  # fmt: skip
    """Return the module count of the top or right timing pattern of `quad`, sampled `inset_px` inside it.

    `centres` receives each module's centre as a fraction of the side. An edge is the centroid of the squared
    slope between two extrema, so it needs no threshold.
    """
    homography = _compute_homography(quad)
    width, height = compute_norm(quad[2] - quad[1]), compute_norm(quad[0] - quad[1])
    sample_count, depth = int(2 * (width if is_top else height)), 1 - inset_px / (height if is_top else width)
    count, last_edge, sign, extremum, previous = 0, 0.0, -1.0, 1.0, 1.0
    weight = moment = next_weight = next_moment = 1e-12
    for sample in range(1, sample_count + 1):
        position = sample / sample_count
        point = _project_point(homography, position if is_top else depth, depth if is_top else position)
        level = (sample_bilinear(image, point, background) - background) / (foreground - background)
        slope, middle, previous = sign * (level - previous), position - 0.5 / sample_count, level
        if sample == 1:  # The start of the finder side is no edge of the timing pattern.
            extremum = level
        elif slope > 0:
            weight, moment = weight + slope * slope, moment + slope * slope * middle
        else:
            next_weight, next_moment = next_weight + slope * slope, next_moment + slope * slope * middle
        if sign * (level - extremum) > 0:
            extremum, next_weight, next_moment = level, 1e-12, 0.0
        if sign * (extremum - level) > MIN_EDGE_HEIGHT or (sample == sample_count and sign < 0):
            if count == len(centres) - 1:
                return 0
            if count or (sign < 0 and extremum < 1 - MIN_EDGE_HEIGHT and weight > 0.01):
                centres[count], last_edge, count = (
                    (last_edge + moment / weight) / 2,
                    moment / weight,
                    count + 1,
                )
            sign, extremum, weight, moment = -sign, level, next_weight, next_moment
            next_weight, next_moment = 1e-12, 0.0
    centres[count] = (last_edge + 1) / 2
    return count + 1
