"""Border-based detection and decoding, in one kernel call from pixels to corrected codewords.

The outline comes from the finder pattern, and the size from the timing patterns. It needs an intact finder
pattern and some quiet zone, but is fast, and tolerates blur and modules of one or two pixels.
"""

from typing import NamedTuple

import numpy as np

from partsight._jit import kernel
from partsight.marks.arithmetic import erase_literal
from partsight.marks.array_types import Float32Array, GreyImage, SamplingGrid
from partsight.marks.codec.reed_solomon import CodewordArray
from partsight.marks.codec.sizes import MAX_CODEWORDS
from partsight.marks.codec.soft_decoder import CorrectedData, build_decode_result, correct_modules
from partsight.marks.demodulation.sampling import fill_centre_levels
from partsight.marks.demodulation.soft_decisions import normalise_values
from partsight.marks.detection.border.contours import estimate_two_levels, find_finder_corners
from partsight.marks.detection.border.finder_pattern import complete_quad
from partsight.marks.detection.border.magnification import MAGNIFICATION, magnify_patch
from partsight.marks.detection.border.timing_patterns import build_timing_grid
from partsight.marks.detection.grid.grid_phase import SQUARE_MODULE_CARRIERS
from partsight.marks.detection.quadrilaterals import is_clockwise
from partsight.marks.detection.symbol_hypothesis import (
    ModuleAppearance,
    PatternScores,
    ScoreFields,
    SymbolHypothesis,
    compute_level_difference,
    score_fixed_pattern,
)

MAX_CONTOURS = 3  # With corners, per candidate; further ones belong to other candidates.
MAX_CORNERS_PER_CONTOUR = 4
# Two levels explain 0.64 of the variance of Gaussian noise, and more of any print.
MIN_EXPLAINED_VARIANCE = 0.67

type BorderAttempt = tuple[CorrectedData, SamplingGrid, Float32Array, ScoreFields, float, int, float]
"""The result of error correction, the grid, its soft modules and their scores, the background level, the
sign of the foreground, and the level difference."""


class ContourOptions(NamedTuple):
    """Parameters of contour tracing."""

    threshold_fraction: float = 0.5
    """The threshold, from the foreground level (0) to the background level (1)."""
    light_foreground: bool = False
    """Both polarities are found, but only foreground may touch the image border."""
    radius_px: int = 140
    max_points: int = 2400
    min_area_px: float = 250.0  # 10 x 10 modules of 1.6 pixels; smaller corners are nearly all letters.
    is_magnified: bool = False
    """Whether the contours are traced in a magnified patch; lengths above are then in its pixels."""


def decode_by_border(
    image: GreyImage, scale: int, point: complex, options: ContourOptions
) -> list[SymbolHypothesis]:
    """Return a hypothesis for each finder pattern around the full-resolution `point`, until one decodes.

    `image` is the pyramid level downsampled by `scale`.
    """
    data, point = np.empty(MAX_CODEWORDS, np.uint8), point / scale
    if not options.is_magnified:
        return build_hypotheses(image, scale, try_finder_patterns(image, point, *options[:-1], data), data)
    patch, origin = magnify_patch(image, point)
    attempts = try_finder_patterns(patch, (point - origin) * MAGNIFICATION, *options[:-1], data)
    hypotheses = build_hypotheses(image, scale, attempts, data)
    for hypothesis in hypotheses:
        hypothesis.grid, hypothesis.level_difference = hypothesis.grid / MAGNIFICATION + origin, None
    return hypotheses


def build_hypotheses(
    image: GreyImage, scale: int, attempts: list[BorderAttempt], data: CodewordArray
) -> list[SymbolHypothesis]:
    """Return the hypotheses of the outputs `attempts` and `data` of `try_finder_patterns` on `image`."""
    return [
        SymbolHypothesis(
            image, scale, grid, soft_modules, ModuleAppearance(SQUARE_MODULE_CARRIERS, background, 0, sign),
            PatternScores(*scores), build_decode_result(data, corrected), level_difference,
        )
        for corrected, grid, soft_modules, scores, background, sign, level_difference in attempts
    ]  # fmt: skip


@kernel
def try_finder_patterns(
    image: GreyImage, point: complex, threshold_fraction: float, light_foreground: bool, radius_px: int,
    max_points: int, min_area_px: float, data: CodewordArray,
) -> list[BorderAttempt]:  # fmt: skip
    """Sample and decode the symbols whose finder pattern encloses `point` in `image`, the nearest first.

    Stop at the first that decodes, whose data codewords fill `data`. The other arguments are the fields of
    `ContourOptions`.
    """
    attempts = []
    use_erasures = bool(erase_literal(0))  # They are kept for the refined grid.
    x, y = min(int(point.real), image.shape[1] - 1), min(int(point.imag), image.shape[0] - 1)
    dark, light, explained = estimate_two_levels(image, x, y)
    foreground, background = (light, dark) if light_foreground else (dark, light)
    threshold, invert = foreground + threshold_fraction * (background - foreground), 255 * light_foreground
    corners = np.empty((MAX_CORNERS_PER_CONTOUR, 4), np.complex128)
    path = np.empty(max_points, np.complex128)
    visited, distance = np.zeros((2, max(image.shape[0], image.shape[1]) + 2), np.uint8), erase_literal(0)
    for _ in range(MAX_CONTOURS if explained >= MIN_EXPLAINED_VARIANCE else 0):
        corner_count, distance = find_finder_corners(
            image, x, y, int(threshold) ^ invert, invert, radius_px, min_area_px, distance, path, visited,
            corners,
        )  # fmt: skip
        if not corner_count:
            break
        for index in range(corner_count):
            quad = corners[index]
            symbol_level, quiet_level = (
                (foreground, background) if quad[3].real > 0 else (background, foreground)
            )
            sign = 1 if symbol_level > quiet_level else -1
            complete_quad(image, quad, 2 * threshold - quiet_level, quiet_level)
            for pitch_model in range(2):
                grid = build_timing_grid(image, quad, pitch_model == 0, symbol_level, quiet_level)
                if not grid.size:
                    continue
                levels = np.empty(grid.shape, np.float32)
                fill_centre_levels(image, grid, quiet_level, levels)
                soft_modules = normalise_values(levels, erase_literal(0), erase_literal(sign))
                scores, corrected = score_fixed_pattern(soft_modules), (0, False, 0.0)
                _, _, _, _, is_decodable, _ = scores
                if is_decodable:
                    corrected = correct_modules(soft_modules, not is_clockwise(grid), use_erasures, data)
                difference = compute_level_difference(levels, soft_modules)
                attempts.append((corrected, grid, soft_modules, scores, quiet_level, sign, difference))
                if corrected[0]:
                    return attempts
    return attempts
