"""Recognition of QR and Aztec codes, whose modules would otherwise take the search's full effort."""

import numpy as np
from numpy.typing import NDArray

from partsight._jit import kernel
from partsight.marks.arithmetic import compute_cross, compute_dot, compute_norm, scale_vector
from partsight.marks.array_types import ComplexArray, Float32Array, GreyImage
from partsight.marks.demodulation.sampling import sample_bilinear
from partsight.marks.detection.border.contours import estimate_two_levels
from partsight.marks.detection.quadrilaterals import Quad
from partsight.marks.stack_arrays import allocate_stack_array

FINDER_SIDE = 7  # In modules: a QR code's finder pattern, and the middle of an Aztec code's.
# Random modules match with this few errors at one position in 10^10.
MAX_FINDER_ERRORS = 2

QR_SEARCH_RADIUS_PX = 200  # Around a candidate: the side of a QR code of 33 modules of six pixels.
QR_ROW_STRIDE = 3  # The core of a finder pattern is at least twice as high.
MAX_QR_FINDERS = 9  # Three codes; the tracked grid gives further ones away.
MAX_QR_COSINE, MAX_QR_ASPECT = 0.35, 1.5  # Between the two sides, under oblique viewing.
MIN_TIMING_EDGE_FRACTION = 0.75  # Random modules have half the edges of a timing pattern.
QR_MARGIN_MODULES = 6.0  # From the centre of a finder pattern to within the quiet zone.

_CROSS_SECTIONS = np.array([(0, 1), (1, 0), (1, 1), (1, -1)])
_RINGS = abs(np.indices((FINDER_SIDE, FINDER_SIDE)) - FINDER_SIDE // 2).max(0)
_FINDERS = np.array([_RINGS != 2, _RINGS % 2 == 1])  # True where a module equals the top left one.


@kernel(allocates=False)
def has_concentric_finder(soft_modules: Float32Array) -> bool:
    """Return whether `soft_modules` holds the finder pattern of a QR or Aztec code, in either polarity."""
    for top in range(soft_modules.shape[0] - FINDER_SIDE + 1):
        for left in range(soft_modules.shape[1] - FINDER_SIDE + 1):
            is_corner_set = soft_modules[top, left] > 0
            for finder in range(len(_FINDERS)):
                error_count = 0
                for row in range(FINDER_SIDE):
                    for column in range(FINDER_SIDE):
                        is_equal = (soft_modules[top + row, left + column] > 0) == is_corner_set
                        error_count += is_equal != _FINDERS[finder, row, column]
                    if error_count > MAX_FINDER_ERRORS:
                        break
                if error_count <= MAX_FINDER_ERRORS:
                    return True
    return False


@kernel(allocates=False)
def find_qr_outline(image: GreyImage, point: complex, scale: int) -> Quad | None:
    """Return the outline of a dark QR code around `point`, or None; it costs a tenth of tracking its grid.

    `image` is the pyramid level downsampled by `scale`; `point` and the outline are at full resolution.
    """
    point = scale_vector(point, 1 / scale)
    x, y = min(int(point.real), image.shape[1] - 1), min(int(point.imag), image.shape[0] - 1)
    dark, light, _ = estimate_two_levels(image, x, y)
    threshold, finders = int((dark + light) / 2), allocate_stack_array((MAX_QR_FINDERS, 2), np.complex128)
    count = _find_qr_finders(image, x, y, threshold, finders)
    for corner in range(count):
        for first in range(count):
            for second in range(first):
                origin = finders[corner, 0]
                across, down = finders[first, 0] - origin, finders[second, 0] - origin
                width, height, area = compute_norm(across), compute_norm(down), compute_cross(across, down)
                if (
                    abs(compute_dot(across, down)) < MAX_QR_COSINE * width * height
                    and max(width, height) < MAX_QR_ASPECT * min(width, height)
                    and abs(compute_cross(point - origin, down) / area - 0.5) < 0.7
                    and abs(compute_cross(across, point - origin) / area - 0.5) < 0.7
                    and _has_timing_pattern(image, threshold, finders[corner], finders[first], down)
                    and _has_timing_pattern(image, threshold, finders[corner], finders[second], across)
                ):
                    margin = QR_MARGIN_MODULES * finders[corner, 1].real
                    centre = scale_vector(origin + scale_vector(across + down, 0.5), float(scale))
                    across = scale_vector(across, scale * (0.5 + margin / width))
                    down = scale_vector(down, scale * (0.5 + margin / height))
                    return (
                        centre - across - down,
                        centre + across - down,
                        centre + across + down,
                        centre - across + down,
                    )
    return None


@kernel(allocates=False)
def _find_qr_finders(image: GreyImage, x: int, y: int, threshold: int, finders: ComplexArray) -> int:
    """Fill `finders` with the centre and pitch of the finder patterns near (`x`, `y`); return their count."""
    edges, count = allocate_stack_array((2 * QR_SEARCH_RADIUS_PX + 1,), np.intp), 0
    left = max(x - QR_SEARCH_RADIUS_PX, 0)
    for row in range(
        max(y - QR_SEARCH_RADIUS_PX, 0), min(y + QR_SEARCH_RADIUS_PX, len(image)), QR_ROW_STRIDE
    ):
        line, edge_count, was_dark = image[row, left : x + QR_SEARCH_RADIUS_PX], 0, False
        for column in range(len(line)):
            is_dark = line[column] <= threshold
            edges[np.uint64(edge_count)] = left + column
            edge_count, was_dark = edge_count + (is_dark != was_dark), is_dark
        for first in range(0, edge_count - 5, 2):
            if count == len(finders) or not _measure_finder_pitch(edges[first:]):
                continue
            centre, pitch = _check_cross_sections(
                image, (edges[first + 2] + edges[first + 3]) // 2, row, threshold
            )
            for other in range(count):
                pitch *= compute_norm(centre - finders[other, 0]) > FINDER_SIDE * pitch
            if pitch:
                finders[count, 0], finders[count, 1], count = centre, pitch, count + 1
    return count


@kernel(allocates=False, inline=True)
def _measure_finder_pitch(edges: NDArray[np.intp]) -> float:
    """Return the pitch of the runs between the first six `edges` if they are 1:1:3:1:1, else 0.

    Only distances between like edges are compared, since ink spread and the threshold do not change those.
    """
    pitch = (edges[4] - edges[0] + edges[5] - edges[1]) / 12
    error = max(abs(edges[2] - edges[0] - 2 * pitch), abs(edges[5] - edges[3] - 2 * pitch))
    return pitch if error < 0.4 * pitch + 0.5 else 0.0


@kernel(allocates=False)
def _check_cross_sections(image: GreyImage, x: int, y: int, threshold: int) -> tuple[complex, float]:
    """Return the centre of the finder pattern around pixel (`x`, `y`), and its pitch: 0 if there is none."""
    edges, pitch, centre = allocate_stack_array((6,), np.intp), np.inf, 0j
    for section in range(len(_CROSS_SECTIONS)):
        step_x, step_y = _CROSS_SECTIONS[section, 0], _CROSS_SECTIONS[section, 1]
        for sign in range(-1, 2, 2):
            offset = 0
            for run in range(3):
                while abs(offset) < QR_SEARCH_RADIUS_PX:
                    column, row = x + offset * step_x, y + offset * step_y
                    is_inside = 0 <= column < image.shape[1] and 0 <= row < image.shape[0]
                    if (is_inside and image[row, column] <= threshold) == (run == 1):
                        break
                    offset += sign
                edges[3 + run if sign > 0 else 2 - run] = offset + (sign < 0)
        # The section that is nearest to an axis of the code is the shortest.
        pitch = min(pitch, _measure_finder_pitch(edges) * np.sqrt(step_x * step_x + step_y * step_y))
        if pitch <= 0:
            return centre, 0.0
        if section < 2:
            middle = (edges[1] + edges[2] + edges[3] + edges[4]) / 4
            centre += complex(step_x * (x + middle), step_y * (y + middle))
            x, y = x + step_x * int(np.floor(middle)), y + step_y * int(np.floor(middle))
    return centre, pitch


@kernel(allocates=False)
def _has_timing_pattern(
    image: GreyImage, threshold: int, first: ComplexArray, second: ComplexArray, inward: complex
) -> bool:
    """Return whether modules alternate between the `inward` sides of the finders `first` and `second`.

    The finder patterns of separate codes, which may have a Data Matrix between them, fail this test.
    """
    inset = scale_vector(inward, (FINDER_SIDE // 2) / compute_norm(inward))
    start, end = first[0] + inset * first[1], second[0] + inset * second[1]
    sample_count, edge_count, was_dark = int(compute_norm(end - start)), 0, True
    for sample in range(sample_count):
        is_dark = (
            sample_bilinear(image, start + scale_vector(end - start, sample / sample_count), 255.0)
            <= threshold
        )
        edge_count, was_dark = edge_count + (is_dark != was_dark), is_dark
    module_count = 2 * sample_count / (first[1] + second[1]).real
    return bool(edge_count > MIN_TIMING_EDGE_FRACTION * max(module_count - (FINDER_SIDE - 1), 8.0))
