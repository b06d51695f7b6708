"""The outline of a symbol, from the two arms of its finder pattern."""

from partsight._jit import kernel
from partsight.marks.arithmetic import compute_cross, compute_norm, scale_vector
from partsight.marks.array_types import ComplexArray, GreyImage
from partsight.marks.demodulation.sampling import sample_bilinear
from partsight.marks.detection.border.timing_patterns import MAX_PERSPECTIVE_FRACTION

EDGE_SEARCH_RADIUS_PX = 1.6  # Slightly more than the line tolerance of the contour's polygon.
ARM_DEPTH_PX = 1.0  # Inset at which an arm is sampled: inside even the thinnest one.
CONTACT_FRACTION = 0.06  # Foreground fraction of a line at which it touches the timing pattern.


@kernel(allocates=False, fastmath=True)
def complete_quad(image: GreyImage, quad: ComplexArray, foreground: float, background: float) -> None:
    """Replace (arm end, corner, arm end) in `quad` by its four corners, anticlockwise from top left."""
    top_left, corner, bottom_right = quad[0], quad[1], quad[2]
    up, right = top_left - corner, bottom_right - corner
    left_side = _fit_edge(image, corner, top_left, -right, foreground, background)
    bottom_side = _fit_edge(image, corner, bottom_right, -up, foreground, background)
    top_left = _find_arm_end(image, left_side, right, foreground, background)
    bottom_right = _find_arm_end(image, bottom_side, up, foreground, background)
    up, right = top_left - corner, bottom_right - corner
    top_side = _fit_edge(
        image,
        top_left,
        _find_timing_tangent(image, top_left, right, up, foreground, background),
        up,
        foreground,
        background,
    )
    top_right = _find_timing_tangent(image, bottom_right, up, right, foreground, background)
    right_side = _fit_edge(image, bottom_right, top_right, right, foreground, background)
    quad[0], quad[1] = _intersect_lines(left_side, top_side), _intersect_lines(left_side, bottom_side)
    quad[2], quad[3] = _intersect_lines(bottom_side, right_side), _intersect_lines(top_side, right_side)


@kernel(allocates=False, inline=True)
def _intersect_lines(first: tuple[complex, complex], second: tuple[complex, complex]) -> complex:
    """Return the intersection of two lines, each given as a point and a direction."""
    return first[0] + first[1] * (
        compute_cross(second[0] - first[0], second[1]) / compute_cross(first[1], second[1])
    )


@kernel(allocates=False, fastmath=True)
def _find_arm_end(
    image: GreyImage, side: tuple[complex, complex], inward: complex, foreground: float, background: float
) -> complex:
    """Return the point where the foreground ends along the line `side`; a contour cuts the tip short."""
    step, inset = side[1] * (0.5 / compute_norm(side[1])), inward * (ARM_DEPTH_PX / compute_norm(inward))
    end = side[0] + side[1] * 0.5 - step * 3
    for _ in range(int(compute_norm(side[1]))):
        if (sample_bilinear(image, end + inset + step * 0.5, background) - background) / (
            foreground - background
        ) < 0.45:
            break
        end += step
    return end


@kernel(allocates=False, fastmath=True)
def _find_timing_tangent(
    image: GreyImage, start: complex, side: complex, outward: complex, foreground: float, background: float
) -> complex:
    """Pivot `side` about `start` until it is tangent to the timing pattern, and return its end point."""
    unit_outward = outward * (1 / compute_norm(outward))
    sample_count = min(int(compute_norm(side)), 40)
    offset, direction = 0.0, 0.0
    while abs(offset) < MAX_PERSPECTIVE_FRACTION * compute_norm(outward):
        foreground_count = 0
        for sample in range(sample_count):
            fraction = 0.25 + 0.6 * sample / sample_count
            level = sample_bilinear(
                image,
                start + scale_vector(side, fraction) + scale_vector(unit_outward, 0.8 + offset * fraction),
                background,
            )
            foreground_count += (level - background) / (foreground - background) > 0.5
            if foreground_count > CONTACT_FRACTION * sample_count:
                break
        step = 1.0 if foreground_count > CONTACT_FRACTION * sample_count else -1.0
        if step == -direction:
            return start + side + unit_outward * (offset + min(step, 0.0) + 1)
        offset, direction = offset + step, step
    return start + side


@kernel(allocates=False, fastmath=True)
def _fit_edge(
    image: GreyImage, start: complex, end: complex, outward: complex, foreground: float, background: float
) -> tuple[complex, complex]:
    """Fit a line to the sub-pixel edge points near the segment from `start` to `end`.

    Return its midpoint and direction vector. `outward` points from the foreground to the background.
    """
    side = end - start
    normal = side * (1j if compute_cross(side, outward) > 0 else -1j) * (1 / compute_norm(side))
    sample_count = min(int(compute_norm(side)), 32)
    # A weak prior on the initial line keeps the fit defined where no edge is found.
    count, first_moment, second_moment, offset_sum, cross_moment = 0.1, 0.0, 0.02, 0.0, 0.0
    for sample in range(sample_count):
        position = 0.9 * ((sample + 0.5) / sample_count - 0.5)
        previous_coverage = 1.0
        for step in range(4):
            offset = EDGE_SEARCH_RADIUS_PX * (1 - step / 2)
            level = sample_bilinear(
                image, start + scale_vector(side, position + 0.5) + scale_vector(normal, offset), background
            )
            coverage = (level - background) / (foreground - background)
            if coverage > 0.5:
                if step:
                    offset += EDGE_SEARCH_RADIUS_PX / 2 * (coverage - 0.5) / (coverage - previous_coverage)
                    count += 1
                    first_moment += position
                    second_moment += position**2
                    offset_sum, cross_moment = offset_sum + offset, cross_moment + offset * position
                break
            previous_coverage = coverage
    slope = (count * cross_moment - first_moment * offset_sum) / (count * second_moment - first_moment**2)
    return start + side * 0.5 + normal * ((offset_sum - slope * first_moment) / count), side + normal * slope
