"""A sampled symbol hypothesis, and its agreement with the fixed pattern."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from partsight._jit import kernel
from partsight.marks.array_types import Float32Array, GreyImage, SamplingGrid
from partsight.marks.codec.placement import fill_fixed_pattern
from partsight.marks.codec.soft_decoder import DecodeResult
from partsight.marks.detection.grid.grid_phase import CarrierModel
from partsight.marks.stack_arrays import get_flat_view

# Thresholds for reporting an undecoded hypothesis as a symbol; text and textures fail at least one.
MIN_BORDER_SIGNIFICANCE = 1.8  # In standard deviations.
MIN_TIMING_AGREEMENT = 0.45
MIN_ALIGNMENT_AGREEMENT = 0.6
# These bounds only save time. Each lies just beyond the worst grid that has been seen to decode.
MIN_DECODABLE_SECOND_SIDE, MIN_DECODABLE_ALIGNMENT = 0.5, 0.45
MIN_REFINABLE_BORDER, MIN_REFINABLE_TIMING, MIN_REFINABLE_ALIGNMENT = 0.42, 0.3, 0.25
# At lags of 1 and 2 modules: near 0 for data, high for stripes or a wrong pitch.
MAX_AUTOCORRELATION = 0.55
CLEAR_BORDER_AGREEMENT = 0.7  # With such a border, a high autocorrelation is a repetitive payload.

type ScoreFields = tuple[float, float, float, float, bool, bool]


class PatternScores(NamedTuple):
    """The agreement of soft modules with parts of the fixed pattern: 1 is perfect and 0 is chance."""

    border: float
    best_timing: float
    worst_timing: float
    alignment_patterns: float
    """1 if the size has a single data region."""
    is_decodable: bool
    """Whether the modules are worth decoding as they are."""
    is_refinable: bool
    """Whether they may decode after refinement."""


class ModuleAppearance(NamedTuple):
    """How a symbol's modules appear: their carriers, and the feature and sign that separate them."""

    carrier_model: CarrierModel
    fill_value: float
    """The grey level of samples outside the image."""
    feature_index: int
    sign: int


@dataclass(slots=True)
class SymbolHypothesis:
    """A sampling grid and its soft modules, with the finder pattern left and below, possibly mirrored."""

    image: GreyImage
    scale: int
    """Full-resolution pixels per pixel of `image`."""
    grid: SamplingGrid
    soft_modules: Float32Array
    appearance: ModuleAppearance
    pattern_scores: PatternScores
    decoded: DecodeResult | None = None
    level_difference: float | None = None
    """The result of `compute_level_difference`, if the grey levels of `image` at `grid` were sampled."""


def compute_significance(hypothesis: SymbolHypothesis) -> float:
    """Return the standard deviations by which the border agreement exceeds the 0.5 of a chance fit."""
    pattern_scores = hypothesis.pattern_scores
    return float(
        (min(pattern_scores.border, pattern_scores.alignment_patterns) - 0.5)
        * (2 * sum(hypothesis.soft_modules.shape)) ** 0.5
    )


def is_symbol(hypothesis: SymbolHypothesis) -> bool:
    """Return whether the fixed pattern of `hypothesis` is clear enough to report it without decoding it."""
    pattern_scores = hypothesis.pattern_scores
    return (
        pattern_scores.worst_timing > MIN_TIMING_AGREEMENT
        and pattern_scores.alignment_patterns > MIN_ALIGNMENT_AGREEMENT
        and compute_significance(hypothesis) > MIN_BORDER_SIGNIFICANCE
    )


@kernel(fastmath=True)
def score_fixed_pattern(soft_modules: Float32Array) -> ScoreFields:
    """Return the fields of the `PatternScores` of the contiguous (rows, columns) `soft_modules`."""
    rows, columns = soft_modules.shape
    pattern = np.zeros((rows, columns), np.float32)
    fill_fixed_pattern(pattern)
    left = right = top = bottom = 0.0
    for row in range(rows):
        left = left + soft_modules[row, 0] / rows
        right += soft_modules[row, -1] * pattern[row, -1] / rows
    for column in range(columns):
        top += soft_modules[0, column] * pattern[0, column] / columns
        bottom = bottom + soft_modules[-1, column] / columns
    inner = inner_count = power = lag1_x = lag1_y = lag2_x = lag2_y = 0.0
    for row in range(2, rows - 1):
        for column in range(2, columns - 1):
            value, fixed = soft_modules[row, column], pattern[row, column]
            inner, inner_count, power = inner + value * fixed, inner_count + abs(fixed), power + value * value
            lag1_x += value * soft_modules[row, column - 1]
            lag1_y += value * soft_modules[row - 1, column]
            lag2_x += value * soft_modules[row, column - 2]
            lag2_y += value * soft_modules[row - 2, column]
    border, inner = (left + right + top + bottom) / 4, inner / inner_count if inner_count > 4 else 1.0
    best_timing, worst_timing = max(top, right), min(top, right)
    second_side = max(min(max(left, bottom), best_timing), min(left, bottom), worst_timing)
    is_plausible = (
        max(abs(lag1_x), abs(lag1_y), abs(lag2_x), abs(lag2_y)) < MAX_AUTOCORRELATION * (power + 1e-6)
        or min(border, worst_timing) > CLEAR_BORDER_AGREEMENT
    )
    is_decodable = second_side > MIN_DECODABLE_SECOND_SIDE and inner > MIN_DECODABLE_ALIGNMENT
    is_refinable = (
        border > MIN_REFINABLE_BORDER
        and best_timing > MIN_REFINABLE_TIMING
        and inner > MIN_REFINABLE_ALIGNMENT
    )
    return border, best_timing, worst_timing, inner, is_plausible & is_decodable, is_plausible & is_refinable


@kernel(allocates=False, fastmath=True)
def compute_level_difference(levels: Float32Array, soft_modules: Float32Array) -> float:
    """Return the mean of `levels` where `soft_modules` is positive, minus their mean elsewhere."""
    flat_levels, flat_modules = get_flat_view(levels), get_flat_view(soft_modules)
    total = foreground_total = foreground_count = np.float32(0)
    for index in range(levels.size):
        is_foreground = np.float32(flat_modules[index] > 0)
        total += flat_levels[index]
        foreground_total += flat_levels[index] * is_foreground
        foreground_count += is_foreground
    background_mean = float(total - foreground_total) / max(levels.size - int(foreground_count), 1)
    return float(foreground_total) / max(int(foreground_count), 1) - background_mean
