"""The first step of the search in one kernel call, which settles most images without the priority queue."""

import numpy as np
from numpy.typing import NDArray

from partsight._jit import kernel
from partsight.marks.arithmetic import erase_literal, scale_vector
from partsight.marks.array_types import Float32Array, GreyImage
from partsight.marks.codec.reed_solomon import CodewordArray
from partsight.marks.detection.border.border_decoding import (
    BorderAttempt,
    ContourOptions,
    try_finder_patterns,
)
from partsight.marks.detection.candidates.candidate_regions import (
    EXCLUSION_SCALE,
    CandidateFields,
    select_candidate,
    suppress_noise,
    suppress_within,
)
from partsight.marks.detection.candidates.corner_density import WEIGHT
from partsight.marks.detection.candidates.pyramid import get_level
from partsight.marks.detection.quadrilaterals import compute_outer_corners

UNRESTRICTED_CONTOUR_OPTIONS = ContourOptions(radius_px=600, max_points=30_000, min_area_px=0.0)
"""For a symbol of any size."""
# The minimum priority of a step after the first step has read a mark. Most images hold one symbol.
MIN_PRIORITY_AFTER_READ = 0.35

_THRESHOLD_FRACTION, _LIGHT_FOREGROUND, _RADIUS_PX, _MAX_POINTS, _MIN_AREA_PX, _ = (
    UNRESTRICTED_CONTOUR_OPTIONS
)


@kernel
def try_first_candidate(
    image: GreyImage, levels: NDArray[np.uint8], weights: Float32Array, table: Float32Array, count: int,
    data: CodewordArray,
) -> tuple[CandidateFields, int, list[BorderAttempt], bool]:  # fmt: skip
    """Remove the best candidate from the `table` of `scan_pyramid`, and call `try_finder_patterns` there.

    Return the candidate, the level that was sampled, the attempts, and whether the last of them decoded and
    ends the search: because the expected `count` is 1, or because it is 0 (unknown) and no other candidate is
    worth a step. Any higher `count` acts like 2. `image` and `levels` are a `Pyramid`'s, and
    `weights` the classifier's.
    """
    has_count, zero = count > 0, erase_literal(0)
    if not has_count:
        suppress_noise(image, levels, weights, table)
    candidate = select_candidate(image, levels, weights, table, has_count, zero, zero)
    _, candidate_level, point, rank = candidate
    table[WEIGHT, rank], level = 0, max(candidate_level - 1, 0)
    light_foreground = bool(erase_literal(_LIGHT_FOREGROUND))
    attempts = try_finder_patterns(
        get_level(image, levels, level), scale_vector(point, 1 / (1 << level)), _THRESHOLD_FRACTION,
        light_foreground, erase_literal(_RADIUS_PX), erase_literal(_MAX_POINTS), _MIN_AREA_PX, data,
    )  # fmt: skip
    is_decoded = len(attempts) > 0 and attempts[-1][0][0] > 0
    if has_count or not is_decoded:
        return candidate, level, attempts, is_decoded and count == 1
    suppress_within(
        table, compute_outer_corners(attempts[-1][1], 1 << level), EXCLUSION_SCALE, len(image), 0.0
    )
    next_priority = select_candidate(image, levels, weights, table, has_count, zero + 1, rank)[0]
    return candidate, level, attempts, next_priority <= MIN_PRIORITY_AFTER_READ
