"""The pipelines from an outline, a tracked grid or a failed hypothesis to a decoded symbol."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from partsight.marks.array_types import Float32Array, GreyImage, SamplingGrid
from partsight.marks.codec.placement import get_oriented_pattern
from partsight.marks.codec.soft_decoder import decode_modules
from partsight.marks.demodulation.equaliser import equalise_modules
from partsight.marks.demodulation.glare import remove_glare_band
from partsight.marks.demodulation.sampling import extrapolate_grid, sample_cells, sample_centres
from partsight.marks.demodulation.soft_decisions import (
    compute_module_feature,
    compute_soft_modules,
    iterate_module_features,
    iterate_patch_erasures,
)
from partsight.marks.detection.border.blurred_outline import find_blurred_grids
from partsight.marks.detection.candidates.pyramid import Pyramid
from partsight.marks.detection.grid.grid_phase import SQUARE_MODULE_CARRIERS, CarrierModel, refine_grid
from partsight.marks.detection.grid.grid_tracking import TrackedGrid
from partsight.marks.detection.other_symbologies import has_concentric_finder
from partsight.marks.detection.quadrilaterals import is_clockwise
from partsight.marks.detection.symbol_hypothesis import (
    ModuleAppearance,
    PatternScores,
    SymbolHypothesis,
    score_fixed_pattern,
)
from partsight.marks.detection.symbol_localisation import SymbolLocation, locate_symbols

# These bounds only save time. Each lies just beyond the worst grid that has been seen to decode.
MIN_LOCATION_SCORE = 20.0
MIN_LOCATION_SCORE_PER_LINE = 0.75

BIMODAL_CONFIDENCE = 0.8  # Above this mean |soft value|, no other feature separates square modules better.
CONVERGED_CONFIDENCE = 0.87  # Above this mean |soft value|, no blur or drift is left to correct.
MAX_BLURRED_SIZES = 2  # Blur weakens the timing patterns, so the best size is not always right.
MAX_LOCATIONS = 3  # Per feature; a worn side leaves two or three plausible ones.
MIN_ALTERNATIVE_SCORE_FRACTION = 0.8  # Of the best score, for another location to be decoded.
# In modules, coarse to fine: global drift first, then creases.
REFINEMENT_SIGMAS = (4.0, 2.5, 2.0, 2.0)
MIN_BORDER_GAIN = 0.015  # Refinement stops when the border agreement improves by less.


def decode_blurred_outline(pyramid: Pyramid, level: int, point: complex) -> list[SymbolHypothesis]:
    """Return hypotheses for a blurred symbol around the full-resolution `point`, the likeliest size first.

    Its outline is found on `level`, and sampled on the next finer one.
    """
    if (outline := find_blurred_grids(pyramid[level], point / (1 << level))) is None:
        return []
    grids, background, sign = outline
    finer = max(level - 1, 0)
    image, appearance = pyramid[finer], ModuleAppearance(SQUARE_MODULE_CARRIERS, background, 0, sign)
    hypotheses = []
    for coarse_grid in grids[:MAX_BLURRED_SIZES]:
        grid = coarse_grid * (1 << (level - finer))
        soft_modules = compute_soft_modules(sample_centres(image, grid, background), sign)
        hypotheses.append(_evaluate_hypothesis(image, 1 << finer, grid, soft_modules, appearance))
    return hypotheses


def is_other_symbology(tracked_grid: TrackedGrid) -> bool:
    """Return whether `tracked_grid` holds the finder pattern of a QR or Aztec code."""
    image, _, grid, _, mean_level, _ = tracked_grid
    return has_concentric_finder(compute_soft_modules(sample_centres(image, grid, mean_level)))


def decode_tracked_grid(tracked_grid: TrackedGrid) -> Iterator[SymbolHypothesis]:
    """Yield a hypothesis for each module feature and plausible symbol location in `tracked_grid`."""
    image, scale, grid, carrier_model, mean_level, _ = tracked_grid
    for feature_index, values in enumerate(iterate_module_features(sample_cells(image, grid, mean_level))):
        grid_modules = compute_soft_modules(values)
        locations = locate_symbols(
            grid_modules, MAX_LOCATIONS, MIN_LOCATION_SCORE, both_polarities=feature_index == 0
        )
        for location in locations:
            line_count = location.rows + location.columns
            if location.score >= max(
                MIN_LOCATION_SCORE_PER_LINE * line_count, MIN_ALTERNATIVE_SCORE_FRACTION * locations[0].score
            ):
                appearance = ModuleAppearance(
                    _orient_carrier_model(carrier_model, location), mean_level, feature_index, location.sign
                )
                yield _evaluate_hypothesis(
                    image,
                    scale,
                    location.crop_symbol(grid),
                    compute_soft_modules(location.crop_symbol(values), appearance.sign),
                    appearance,
                )
        if (
            carrier_model.peak_offset == SQUARE_MODULE_CARRIERS.peak_offset
            and abs(grid_modules).mean() > BIMODAL_CONFIDENCE
        ):
            return


def refine_hypothesis(initial: SymbolHypothesis) -> Iterator[SymbolHypothesis]:
    """Yield refinements of `initial`: with a phase-corrected grid, with glare removed, and equalised."""
    image = initial.image
    scale = initial.scale
    appearance = initial.appearance
    pattern = get_oriented_pattern(*initial.soft_modules.shape)
    grid, border = extrapolate_grid(initial.grid, 1), initial.pattern_scores.border
    for sigma in REFINEMENT_SIGMAS:
        grid = refine_grid(image, grid, appearance.carrier_model, appearance.fill_value, sigma)
        cells, symbol_grid = sample_cells(image, grid, appearance.fill_value), grid[1:-1, 1:-1]
        values = compute_module_feature(cells[:, 1:-1, 1:-1], appearance.feature_index)
        soft_modules = compute_soft_modules(values, appearance.sign)
        resampled = _evaluate_hypothesis(image, scale, symbol_grid, soft_modules, appearance)
        yield resampled
        if (
            appearance.feature_index == 0
            and (without_glare := remove_glare_band(values, resampled.soft_modules, pattern)) is not None
        ):
            yield _evaluate_hypothesis(image, scale, symbol_grid, without_glare, appearance)
        elif abs(resampled.soft_modules).mean() > CONVERGED_CONFIDENCE:
            return
        yield _evaluate_hypothesis(
            image, scale, symbol_grid, equalise_modules(cells, resampled.soft_modules, pattern), appearance
        )
        if resampled.pattern_scores.border < border + MIN_BORDER_GAIN:
            return
        border = resampled.pattern_scores.border


def _orient_carrier_model(carrier_model: CarrierModel, location: SymbolLocation) -> CarrierModel:
    """Return `carrier_model` with its peak offset flipped as `location.crop_symbol` flips the grid."""
    across, down = 1 - 2 * location.finder_on_right, 1 - 2 * location.finder_on_top
    return carrier_model._replace(
        peak_offset=complex(carrier_model.peak_offset.real * across, carrier_model.peak_offset.imag * down)
    )


def _evaluate_hypothesis(
    image: GreyImage,
    scale: int,
    grid: SamplingGrid,
    soft_modules: Float32Array,
    appearance: ModuleAppearance,
) -> SymbolHypothesis:
    """Score `soft_modules` against the fixed pattern, decode them if plausible, and return the hypothesis."""
    grid, decoded = np.ascontiguousarray(grid), None
    pattern_scores = PatternScores(*score_fixed_pattern(soft_modules))
    if pattern_scores.is_decodable:
        transposed = not is_clockwise(grid)
        variants = chain([soft_modules], iterate_patch_erasures(soft_modules))
        decoded = next(filter(None, (decode_modules(variant, transposed) for variant in variants)), None)
    return SymbolHypothesis(image, scale, grid, soft_modules, appearance, pattern_scores, decoded)
