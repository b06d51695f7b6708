"""Texture statistics around a candidate, which tell modules from text, outlines and surface texture."""

import numpy as np

from partsight._jit import kernel
from partsight.marks.arithmetic import erase_literal
from partsight.marks.array_types import Float32Array, GreyImage
from partsight.marks.detection.patches import copy_patch
from partsight.marks.stack_arrays import allocate_stack_array, copy_run

BLOCK_SIDE_PX = 8  # One SIMD vector of float32.
RING_COUNT = 3  # The central block and two rings of blocks: 20 modules of two pixels across.
MAX_LAG_PX = 4  # Beyond two modules, differences no longer grow with the lag.
FEATURES_PER_RING = 15
TEXTURE_FEATURE_COUNT = RING_COUNT * FEATURES_PER_RING + 1

_BLOCKS_PER_SIDE = 2 * RING_COUNT - 1
_WINDOW_PX = _BLOCKS_PER_SIDE * BLOCK_SIDE_PX
_PATCH_PX = _WINDOW_PX + MAX_LAG_PX
_STATISTIC_COUNT = 13
(
    _LEVEL, _ABSOLUTE_LEVEL, _SQUARED_LEVEL, _SIGNED_SQUARE, _GRADIENT, _SQUARED_GRADIENT, _COSINE_2, _SINE_2,
    _COSINE_4, _SINE_4, _LAG_2, _LAG_4, _MIXED_DIFFERENCE,
) = range(_STATISTIC_COUNT)  # fmt: skip
_BLOCK_RINGS = abs(np.indices((_BLOCKS_PER_SIDE,) * 2) - (RING_COUNT - 1)).max(0).ravel()


@kernel(allocates=False, fastmath=True)
def compute_texture_features(image: GreyImage, x: int, y: int, features: Float32Array) -> None:
    """Fill the first TEXTURE_FEATURE_COUNT `features` for the window of `image` around pixel (`x`, `y`).

    The last is the log of the central gradient magnitude; the others do not depend on contrast or polarity.
    """
    patch = allocate_stack_array((_PATCH_PX, _PATCH_PX), np.float32)
    blocks = allocate_stack_array((_BLOCKS_PER_SIDE**2, _STATISTIC_COUNT), np.float32)
    means = allocate_stack_array((_STATISTIC_COUNT,), np.float32)
    copy_patch(image, x - _WINDOW_PX // 2 - 1, y - _WINDOW_PX // 2 - 1, erase_literal(_PATCH_PX), patch)
    _average_blocks(patch, blocks)
    central_gradient = blocks[_BLOCKS_PER_SIDE**2 // 2, _GRADIENT]
    for ring in range(RING_COUNT):
        weight = np.float32(1 / max(8 * ring, 1))
        min_gradient, max_gradient = np.float32(np.inf), np.float32(0)
        local_anisotropy = shading = np.float32(0)
        for statistic in range(_STATISTIC_COUNT):
            means[statistic] = 0
        for index in range(_BLOCKS_PER_SIDE**2):
            if _BLOCK_RINGS[index] == ring:
                block = blocks[index]
                for statistic in range(_STATISTIC_COUNT):
                    means[statistic] += weight * block[statistic]
                min_gradient = min(min_gradient, block[_GRADIENT])
                max_gradient = max(max_gradient, block[_GRADIENT])
                local_anisotropy += weight * np.sqrt(block[_COSINE_2] ** 2 + block[_SINE_2] ** 2)
                shading += weight * abs(block[_LEVEL])
        gradient, deviation = means[_GRADIENT], np.sqrt(means[_SQUARED_LEVEL] + 1)
        out = features[ring * FEATURES_PER_RING :]
        out[0] = abs(means[_LEVEL]) / deviation
        out[1] = means[_ABSOLUTE_LEVEL] / deviation
        out[2] = abs(means[_SIGNED_SQUARE]) / (deviation * deviation)
        out[3] = shading / deviation
        out[4] = gradient / deviation
        out[5] = gradient / np.sqrt(means[_SQUARED_GRADIENT])
        out[6] = np.sqrt(means[_COSINE_2] ** 2 + means[_SINE_2] ** 2) / gradient
        out[7] = np.sqrt(means[_COSINE_4] ** 2 + means[_SINE_4] ** 2) / gradient
        out[8] = local_anisotropy / gradient
        out[9] = means[_LAG_2] / gradient
        out[10] = means[_LAG_4] / gradient
        out[11] = means[_MIXED_DIFFERENCE] / gradient
        out[12] = min_gradient / gradient
        out[13] = gradient / max_gradient
        out[14] = gradient / (gradient + central_gradient)
    features[TEXTURE_FEATURE_COUNT - 1] = np.log(central_gradient)


@kernel(allocates=False, fastmath=True)
def _average_blocks(patch: Float32Array, blocks: Float32Array) -> None:
    """Fill the (blocks, statistics) `blocks` with the mean of each statistic over each block of `patch`.

    Levels are relative to the mean of the inner blocks. The harmonics of the gradient's angle are weighted
    by its magnitude: the second measures stripes, and the fourth a square grid.
    """
    # One column of blocks, shifted by 0, 1, 2 and 4 pixels. A block is contiguous, so its loop vectorises.
    strips = allocate_stack_array((4, _PATCH_PX * BLOCK_SIDE_PX), np.float32)
    inner_mean = np.float32(0)
    for row in range(BLOCK_SIDE_PX, _WINDOW_PX - BLOCK_SIDE_PX):
        for x in range(BLOCK_SIDE_PX, _WINDOW_PX - BLOCK_SIDE_PX):
            inner_mean += patch[row, x]
    inner_mean /= np.float32((_WINDOW_PX - 2 * BLOCK_SIDE_PX) ** 2)
    for column in range(_BLOCKS_PER_SIDE):
        for strip in range(4):
            left = column * BLOCK_SIDE_PX + (1 << strip) // 2
            for row in range(_PATCH_PX):
                copy_run(patch[row, left:], strips[strip, row * BLOCK_SIDE_PX :], BLOCK_SIDE_PX)
        for row in range(_BLOCKS_PER_SIDE):
            _average_block(
                strips, row * BLOCK_SIDE_PX**2, inner_mean, blocks[row * _BLOCKS_PER_SIDE + column]
            )


@kernel(allocates=False, inline=True, fastmath=True)
def _average_block(strips: Float32Array, start: int, mean_level: np.float32, means: Float32Array) -> None:
    """Fill `means` with the statistics of the block that begins at index `start` of each of the `strips`."""
    pixels, right_1, right_2, right_4 = (
        strips[0, start:],
        strips[1, start:],
        strips[2, start:],
        strips[3, start:],
    )
    levels = absolute_levels = squared_levels = signed_squares = gradients = squared_gradients = np.float32(0)
    cosines_2 = sines_2 = cosines_4 = sines_4 = lag_2 = lag_4 = mixed = np.float32(0)
    for index in range(BLOCK_SIDE_PX**2):
        pixel, diagonal = pixels[index], right_1[index + BLOCK_SIDE_PX]
        level, below_2 = diagonal - mean_level, pixels[index + 2 * BLOCK_SIDE_PX]
        falling, rising = diagonal - pixel, right_1[index] - pixels[index + BLOCK_SIDE_PX]
        squared = falling * falling + rising * rising + np.float32(0.25)
        inverse = np.float32(1) / np.sqrt(squared)
        cosine, sine = (falling * falling - rising * rising) * inverse, (falling + falling) * rising * inverse
        levels += level
        absolute_levels += abs(level)
        squared_levels += level * level
        signed_squares += level * abs(level)
        gradients += squared * inverse
        squared_gradients += squared
        cosines_2 += cosine
        sines_2 += sine
        cosines_4 += (cosine * cosine - sine * sine) * inverse
        sines_4 += (cosine + cosine) * sine * inverse
        lag_2 += abs(right_2[index] - pixel) + abs(below_2 - pixel)
        lag_4 += abs(right_4[index] - pixel) + abs(pixels[index + 4 * BLOCK_SIDE_PX] - pixel)
        mixed += abs(right_2[index + 2 * BLOCK_SIDE_PX] - below_2 - right_2[index] + pixel)
    totals = (
        levels, absolute_levels, squared_levels, signed_squares, gradients, squared_gradients,
        cosines_2, sines_2, cosines_4, sines_4, lag_2, lag_4, mixed,
    )  # fmt: skip
    for statistic in range(_STATISTIC_COUNT):
        means[statistic] = totals[statistic] * np.float32(1 / BLOCK_SIDE_PX**2)
