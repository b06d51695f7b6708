"""Contour tracing that finds finder patterns: two long straight arms that enclose a candidate point."""

import numpy as np

from partsight._jit import kernel
from partsight.marks.arithmetic import compute_cross, compute_dot, compute_norm, erase_literal
from partsight.marks.array_types import ComplexArray, GreyImage
from partsight.marks.stack_arrays import allocate_stack_array, get_flat_view

THRESHOLD_RADIUS_PX = 10  # The window spans several modules, so it includes both levels.
LINE_TOLERANCE_PX = 1.25  # A rasterised line deviates this far from the true one.
MAX_SAGITTA_FRACTION = 0.035  # How far an arm may bend, relative to its length.
MIN_ARM_PX = 7.5  # Eight modules of one pixel.
MIN_SINE = 0.55  # Of the angle between the arms, under oblique viewing.
MAX_CORNER_CUT_FRACTION = 0.3  # Blur or a chip may cut this fraction of the shorter arm off the corner.
MIN_VERTEX_COUNT = 6  # An isolated finder pattern has six; a label's edge has four.
MAX_BRIDGED_VERTICES = 8  # Enough for a notch or two; bounds the search.
MIN_SEGMENT_PX = 5.0  # A shorter segment has no reliable direction.
MAX_GAP_FRACTION = 0.25  # Of a bridged side. The gap between two timing pattern modules is a third.
MAX_RUN_PX = 32  # A ray has left the symbol when it crosses no edge for this distance.

_HEADINGS = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])  # Each is a right turn from the one before.
# Offset from a pixel corner to the pixel ahead on the right; the previous heading's entry is the one on the
# left.
_AHEAD = np.array([(0, 0), (-1, 0), (-1, -1), (0, -1)])


@kernel(allocates=False)
def estimate_two_levels(image: GreyImage, x: int, y: int) -> tuple[float, float, float]:
    """Return the dark and light class means near pixel (`x`, `y`), and their explained variance ratio."""
    threshold, dark, light, between_variance, variance = 255, 0.0, 0.0, 0.0, 0.0
    for iteration in range(3):
        total = squares = count = dark_total = dark_count = 0
        for row in range(max(y - THRESHOLD_RADIUS_PX, 0), min(y + THRESHOLD_RADIUS_PX + 1, image.shape[0])):
            line = image[row, max(x - THRESHOLD_RADIUS_PX, 0) : x + THRESHOLD_RADIUS_PX + 1]
            for column in range(line.size):
                level = line[column] + 0
                total, squares, count = total + level, squares + level * level, count + 1
                dark_total += (level <= threshold) * level
                dark_count += level <= threshold
        dark, light = dark_total / max(dark_count, 1), (total - dark_total) / max(count - dark_count, 1)
        threshold = int((dark + light) / 2 if iteration else dark)
        between_variance = dark_count * (count - dark_count) * (light - dark) ** 2
        variance = squares * count - total * total
    return dark, light, between_variance / (variance + 1)


@kernel(allocates=False)
def find_finder_corners(
    image: GreyImage, x: int, y: int, threshold: int, invert: int, radius_px: int, min_area_px: float,
    distance: int, path: ComplexArray, visited: GreyImage, corners: ComplexArray,
) -> tuple[int, int]:  # fmt: skip
    """Trace the contours that cross the four axis rays from (`x`, `y`) until one has finder pattern corners.

    Return the number of rows filled in the (n, 4) `corners`, and the `distance` along the rays to resume
    from. A row holds one arm's end, the corner, the other arm's end, and the area, which is positive if the
    arms enclose foreground. Foreground is `pixel ^ invert <= threshold`. A contour is abandoned beyond
    `radius_px`. `path` and `visited` are workspaces.
    """
    budget, last_edge, corner_count = path.size // 2, distance, 0
    while distance < min(radius_px // 2, last_edge + MAX_RUN_PX) and budget > 0 and not corner_count:
        for ray in range(4):
            step_x, step_y = _HEADINGS[ray, 0], _HEADINGS[ray, 1]
            near_x, near_y = x + distance * step_x, y + distance * step_y
            near_is_foreground = _is_foreground(image, near_x, near_y, threshold, invert)
            if near_is_foreground == _is_foreground(
                image, near_x + step_x, near_y + step_y, threshold, invert
            ):
                continue
            last_edge = distance
            # Start on the crack between the two pixels, with the foreground on the right.
            start_x, start_y = near_x + (ray == 0), near_y + (ray == 1)
            if corner_count or visited[ray % 2, start_y if ray % 2 else start_x]:
                continue
            heading = (ray + (1 if near_is_foreground else 3)) % 4
            start_x, start_y = start_x + (heading == 2), start_y + (heading == 3)
            point_count, encloses_origin = _trace_contour(
                image, start_x, start_y, heading, threshold, invert, x, y, radius_px, path, visited
            )
            budget -= point_count
            if encloses_origin and point_count >= max(2 * MIN_ARM_PX, 1.5 * np.sqrt(min_area_px)):
                vertex_count = _merge_collinear_sides(path, _simplify_path(path, point_count))
                corner_count = _collect_corners(path, vertex_count, complex(x, y), min_area_px, corners)
        distance += not corner_count
    return corner_count, distance


@kernel(allocates=False, inline=True)
def _is_foreground(image: GreyImage, x: int, y: int, threshold: int, invert: int) -> bool:
    """Return whether (`x`, `y`) is inside `image` and `pixel ^ invert <= threshold`."""
    inside = 0 <= x < image.shape[1] and 0 <= y < image.shape[0]
    return inside and image[np.uint64(y), np.uint64(x)] ^ invert <= threshold


@kernel(allocates=False)
def _trace_contour(
    image: GreyImage, x: int, y: int, heading: int, threshold: int, invert: int,
    origin_x: int, origin_y: int, radius_px: int, path: ComplexArray, visited: GreyImage,
) -> tuple[int, bool]:  # fmt: skip
    """Follow a contour along the cracks between pixels, storing every second point in `path`.

    Return the point count, and whether the contour crosses at least two of the four axis rays from the
    origin. Crossings are recorded in `visited`.
    """
    (height, width), flat = image.shape, get_flat_view(image)
    # Flat index offsets per heading: one step, and the pixels ahead on the left and right.
    offsets = allocate_stack_array((3, 4), np.intp)
    for direction in range(4):
        offsets[0, direction] = _HEADINGS[direction, 0] + _HEADINGS[direction, 1] * width
        offsets[1, direction] = (
            offsets[0, direction] + _AHEAD[direction - 1, 0] + _AHEAD[direction - 1, 1] * width
        )
        offsets[2, direction] = offsets[0, direction] + _AHEAD[direction, 0] + _AHEAD[direction, 1] * width
    # Within this window every pixel is inside the image and within `radius_px`.
    left, top = max(origin_x - radius_px, 1), max(origin_y - radius_px, 1)
    window_width = np.uint64(min(origin_x + radius_px, width) - left)
    window_height = np.uint64(min(origin_y + radius_px, height) - top)
    start, index, crossed_rays, step = (x, heading), y * width + x, 0, 0
    start_index = index
    for step in range(2 * path.size - 2):
        dx, dy = _HEADINGS[heading & 3, 0], _HEADINGS[heading & 3, 1]
        path[step >> 1] = complex(x + 0.5 * dx, y + 0.5 * dy)
        if y + (dy >> 1) == origin_y and dy:
            visited[0, x], crossed_rays = 1, crossed_rays | 1 << (x > origin_x)
        if x + (dx >> 1) == origin_x and dx:
            visited[1, y], crossed_rays = 1, crossed_rays | 4 << (y > origin_y)
        x, y = x + dx, y + dy
        if np.uint64(x - left) < window_width and np.uint64(y - top) < window_height:
            on_left = flat[index + offsets[1, heading & 3]] ^ invert <= threshold
            on_right = flat[index + offsets[2, heading & 3]] ^ invert <= threshold
        elif max(abs(x - origin_x), abs(y - origin_y)) > radius_px:
            break
        else:
            on_left = _is_foreground(
                image, x + _AHEAD[heading - 1, 0], y + _AHEAD[heading - 1, 1], threshold, invert
            )
            on_right = _is_foreground(
                image, x + _AHEAD[heading, 0], y + _AHEAD[heading, 1], threshold, invert
            )
        # A branch on the turn would be mispredicted at every step.
        index, heading = index + offsets[0, heading & 3], (heading + 1 - on_left - (on_left | on_right)) & 3
        if index == start_index and (x, heading) == start:
            break
    return (step >> 1) + 1, crossed_rays & (crossed_rays - 1) != 0


@kernel(allocates=False, fastmath=True)
def _simplify_path(path: ComplexArray, count: int) -> int:
    """Simplify the closed `path[:count]` to a polygon in place, and return its vertex count."""
    path[count] = path[0]
    start = vertex_count = erase_literal(0)
    while start < count:
        origin = path[start]
        # Douglas-Peucker, on a span that doubles for as long as it is straight.
        end, straight = start, True
        while straight and end < count:
            end = min(2 * end - start + 4, count)
            straight = _find_split_index(path, start, end) < 0
        while not straight:
            split = _find_split_index(path, start, end)
            straight = split < 0
            end = end if straight else split
        if vertex_count < 2 or not _are_collinear(path[vertex_count - 2], path[vertex_count - 1], origin):
            vertex_count += 1
        path[vertex_count - 1], start = origin, end
    if vertex_count > 3 and _are_collinear(path[vertex_count - 2], path[vertex_count - 1], path[0]):
        vertex_count -= 1
    if vertex_count > 3 and _are_collinear(path[vertex_count - 1], path[0], path[1]):
        vertex_count -= 1
        path[0] = path[vertex_count]
    return vertex_count


@kernel(allocates=False, fastmath=True)
def _merge_collinear_sides(polygon: ComplexArray, count: int) -> int:
    """Merge collinear sides of `polygon[:count]` across small defects, in place; return the vertex count."""
    vertex_count = index = 0
    while index < count:
        start, end = polygon[index], index + 1
        later = end + 1
        while later < min(end + MAX_BRIDGED_VERTICES, count - 1):
            first, gap = polygon[end] - start, polygon[later] - polygon[end]
            second, chord = polygon[later + 1] - polygon[later], polygon[later + 1] - start
            shorter = min(compute_dot(first, chord), compute_dot(second, chord))
            squared_chord = compute_dot(chord, chord)
            is_collinear = (
                max(compute_cross(first, chord) ** 2, compute_cross(second, chord) ** 2)
                < LINE_TOLERANCE_PX**2 * squared_chord
            )
            if (
                is_collinear
                and shorter > 0
                and shorter**2 > MIN_SEGMENT_PX**2 * squared_chord
                and abs(compute_dot(gap, chord)) < MAX_GAP_FRACTION * squared_chord
            ):
                end = later + 1
                later = end
            later += 1
        polygon[vertex_count], vertex_count, index = start, vertex_count + 1, end
    return vertex_count


@kernel(allocates=False, inline=True, fastmath=True)
def _find_split_index(path: ComplexArray, start: int, end: int) -> int:
    """Return the index in `path` furthest from the chord `start` to `end`, or -1 if it is straight."""
    origin, chord = path[start], path[end] - path[start]
    if chord == 0:
        return (start + end) // 2 if end > start + 1 else -1
    split, max_distance = -1, LINE_TOLERANCE_PX**2 * (chord.real**2 + chord.imag**2)
    for index in range(start + 1, end):
        distance = compute_cross(chord, path[np.uint64(index)] - origin) ** 2
        if distance > max_distance:
            split, max_distance = index, distance
    return split


@kernel(allocates=False, inline=True, fastmath=True)
def _are_collinear(first: complex, middle: complex, last: complex) -> bool:
    """Return whether `middle` is within tolerance of the chord from `first` to `last`, and no corner."""
    chord, before, after = last - first, middle - first, last - middle
    squared_chord = chord.real**2 + chord.imag**2
    limit = squared_chord * max(LINE_TOLERANCE_PX**2, MAX_SAGITTA_FRACTION**2 * squared_chord)
    double_area = compute_cross(before, after)
    return double_area**2 < limit and abs(double_area) < compute_dot(before, after)


@kernel(allocates=False, fastmath=True)
def _collect_corners(
    polygon: ComplexArray, count: int, origin: complex, min_area_px: float, corners: ComplexArray
) -> int:
    """Fill `corners` with the corners of `polygon[:count]` whose arms span `origin`; return their count."""
    corner_count = 0
    for first in range(count if count >= MIN_VERTEX_COUNT else 0):
        start, arm = polygon[first], polygon[(first + 1) % count] - polygon[first]
        if arm.real**2 + arm.imag**2 < (MIN_ARM_PX - 2) ** 2:
            continue
        for second in range(first + 1, first + min(4, count)):
            end = polygon[(second + 1) % count]
            other_arm = end - polygon[second % count]
            arm_cross = compute_cross(arm, other_arm)
            shorter = min(compute_norm(arm), compute_norm(other_arm))
            gap = compute_norm(polygon[second % count] - start - arm)
            if (
                abs(arm_cross) <= MIN_SINE * compute_norm(arm * other_arm)
                or gap > MAX_CORNER_CUT_FRACTION * shorter
            ):
                continue
            corner = start + arm * (compute_cross(end - start, other_arm) / arm_cross)
            area = compute_cross(corner - start, end - corner)
            along_first = compute_cross(origin - corner, corner - end)
            along_second = compute_cross(corner - start, origin - corner)
            if 0 < along_first / area < 1.1 and 0 < along_second / area < 1.1 and abs(area) > MIN_ARM_PX**2:
                if corner_count < corners.shape[0] and abs(area) >= min_area_px:
                    corners[corner_count, 0] = start
                    corners[corner_count, 1] = corner
                    corners[corner_count, 2] = end
                    corners[corner_count, 3], corner_count = area, corner_count + 1
                break
    return corner_count
