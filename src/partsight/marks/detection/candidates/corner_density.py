"""One pass over an image that builds its pyramid and finds the peaks of corner density on each level."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from partsight._jit import kernel
from partsight.marks.arithmetic import erase_literal, interpolate_peak_offset
from partsight.marks.array_types import Float32Array, GreyImage
from partsight.marks.detection.candidates.pyramid import Pyramid, compute_level_offset, get_level
from partsight.marks.stack_arrays import load_pixel_pair, view_as_matrix

TILE_SIDE_PX = 8  # Four modules of two pixels.
BAND_TILE_ROWS = 40  # Scanned at a time, so that a band fits in the cache.
BAND_OVERLAP_ROWS = 2  # Tile rows that a peak depends on, above and below.
PIXELS_PER_CALL = 500_000  # About 0.25 ms between checks of the deadline.
MIN_CORNERNESS = 1.0  # Quantisation noise on a smooth surface stays below this.
MIN_PEAK_TO_MEAN = 1.1  # Lower peaks are fluctuations of their band's texture.
CLEAR_CORNERNESS = 3.0  # Modules of 18 grey levels. A peak this high is kept, even among stronger text.
FULL_RESOLUTION_WEIGHT = 0.75  # Sensor noise and texture are strongest on level 0.
MIN_CANDIDATE_LIMIT, PIXELS_PER_CANDIDATE = 6000, 2000  # Enough for an image full of the smallest symbols.

# The rows of a candidate table. X and Y are in full-resolution pixels; WEIGHT starts at 1, and PROBABILITY
# is UNCLASSIFIED until the candidate is classified.
SCORE, LEVEL, X, Y, WEIGHT, PROBABILITY = range(6)
UNCLASSIFIED = -1.0

# Scores are sorted to within 2%, over the 15 octaves below the highest that an image can have.
_MAX_SCORE, _BUCKETS_PER_OCTAVE, _BUCKET_COUNT = 256.0, 32, 15 * 32

_VECTOR_TILES = 8  # Rows of tiles are padded to a multiple of the SIMD width, which avoids scalar loop tails.
_DIRECTION_COUNT = 4  # Horizontal, vertical and two diagonals.


def scan_pyramid(pyramid: Pyramid, admit_step: Callable[[], bool]) -> Float32Array | None:
    """Fill the levels of `pyramid`, and return the (6, n) table of its candidates, highest score first.

    Return None as soon as `admit_step` returns False.
    """
    image, levels, level_count = pyramid.image, pyramid.levels, pyramid.level_count
    peaks = np.empty((Y + 1, image.size // 128 + 64), np.float32)
    level = band = count = 0
    while level < level_count:
        level, band, count = _scan_bands(image, levels, level_count, level, band, peaks, count)
        if not admit_step():
            return None
    return _build_table(image, peaks, count)


@kernel(fastmath=True)
def _build_table(image: GreyImage, peaks: Float32Array, count: int) -> Float32Array:
    """Return the candidate table of the highest of the first `count` `peaks`, by a counting sort."""
    if not count:  # An image too small for tiles may still be one whole symbol.
        peaks[SCORE, 0], peaks[LEVEL, 0], count = 1, 0, 1
        peaks[X, 0], peaks[Y, 0] = image.shape[1] / 2, image.shape[0] / 2
    max_count = max(MIN_CANDIDATE_LIMIT, image.size // PIXELS_PER_CANDIDATE)
    table = np.empty((PROBABILITY + 1, min(count, max_count)), np.float32)
    buckets, starts = np.empty(count, np.intp), np.zeros(_BUCKET_COUNT + 1, np.intp)
    for index in range(count):
        octaves = np.log2(max(np.float32(_MAX_SCORE) / peaks[SCORE, index], np.float32(1)))
        buckets[index] = int(min(_BUCKETS_PER_OCTAVE * octaves, _BUCKET_COUNT - 1))
        starts[buckets[index] + 1] += 1
    for bucket in range(_BUCKET_COUNT):
        starts[bucket + 1] += starts[bucket]
    for index in range(count):
        rank = starts[buckets[index]]
        starts[buckets[index]] += 1
        if rank < max_count:
            for row in range(len(peaks)):
                table[row, rank] = peaks[row, index]
            table[WEIGHT, rank], table[PROBABILITY, rank] = 1, UNCLASSIFIED
    return table


@kernel(fastmath=True)
def _scan_bands(
    base: GreyImage, levels: NDArray[np.uint8], level_count: int, level: int, band: int, peaks: Float32Array,
    count: int,
) -> tuple[int, int, int]:  # fmt: skip
    """Downsample about PIXELS_PER_CALL pixels from tile row `band` of `level`, and append their peaks.

    Return the level and band to resume from, and the new `count` of `peaks`, which has the first four rows of
    a candidate table. The first three arguments are a `Pyramid`'s.
    """
    max_rows = min(BAND_TILE_ROWS + 2 * BAND_OVERLAP_ROWS, len(base) // TILE_SIDE_PX)
    max_columns = base.shape[1] // TILE_SIDE_PX + _VECTOR_TILES
    sums = np.zeros((_DIRECTION_COUNT, max_columns * TILE_SIDE_PX // 2), np.uint16)
    tiles = np.zeros((3, max_rows + 2, max_columns + 2), np.float32)
    packed = sums.view(np.uint32)
    pixel_count = 0
    while level < level_count and pixel_count < PIXELS_PER_CALL:
        image = get_level(base, levels, level)
        height, width = image.shape
        offset = compute_level_offset(base.shape[0], base.shape[1], level + 1)
        downsampled = view_as_matrix(
            levels, offset, height // 2 if level + 1 < level_count else 0, width // 2
        )
        _downsample_rows(
            image, downsampled, band * TILE_SIDE_PX // 2, (band + BAND_TILE_ROWS) * TILE_SIDE_PX // 2
        )
        rows, columns = (height - 1) // TILE_SIDE_PX, (width - 2) // TILE_SIDE_PX
        first, end = max(band - BAND_OVERLAP_ROWS, 0), min(band + BAND_TILE_ROWS + BAND_OVERLAP_ROWS, rows)
        padded = (columns + _VECTOR_TILES - 1) // _VECTOR_TILES * _VECTOR_TILES
        for row in range(first, end):
            _sum_differences(image, row * TILE_SIDE_PX, columns * TILE_SIDE_PX // 2, sums)
            _compute_tile_eigenvalues(
                packed, tiles[0, row - first + 1, 1 : padded + 1], tiles[1, row - first + 1, 1 : padded + 1]
            )
        min_peak = _pool_tiles(tiles, end - first, columns)
        for row in range(band, min(band + BAND_TILE_ROWS, rows)):
            count = _append_peaks(tiles, row - first, columns, min_peak, level, row, peaks, count)
        pixel_count += (end - first) * TILE_SIDE_PX * width
        band += BAND_TILE_ROWS
        if band * TILE_SIDE_PX >= height:
            level, band = level + 1, erase_literal(0)
    return level, band, count


@kernel(allocates=False)
def _downsample_rows(image: GreyImage, downsampled: GreyImage, first: int, end: int) -> None:
    """Fill the rows of `downsampled` from `first` to `end` with the means of 2 x 2 pixels of `image`."""
    for y in range(first, min(end, len(downsampled))):
        upper, lower, out = image[2 * y], image[2 * y + 1], downsampled[y]
        for x in range(out.size):
            out[x] = (upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1] + 2) >> 2


@kernel(allocates=False)
def _sum_differences(image: GreyImage, top: int, pair_count: int, sums: NDArray[np.uint16]) -> None:
    """Fill the (4, `pair_count`) `sums` with absolute differences per direction, for each pair of columns.

    They are taken over two pixels, on alternate rows of the tiles from row `top`.
    """
    rows = image[top], image[top + 2], image[top + 4], image[top + 6], image[top + 8]
    across, down, falling, rising = sums[0], sums[1], sums[2], sums[3]
    for x in range(pair_count):
        upper_left, upper_right = load_pixel_pair(rows[0], x), load_pixel_pair(rows[0], x + 1)
        across_sum = down_sum = falling_sum = rising_sum = 0
        for row in range(1, len(rows)):
            left, right = load_pixel_pair(rows[row], x), load_pixel_pair(rows[row], x + 1)
            across_sum += _sum_pair_differences(upper_left, upper_right)
            down_sum += _sum_pair_differences(upper_left, left)
            falling_sum += _sum_pair_differences(upper_left, right)
            rising_sum += _sum_pair_differences(upper_right, left)
            upper_left, upper_right = left, right
        across[x], down[x], falling[x], rising[x] = across_sum, down_sum, falling_sum, rising_sum


@kernel(allocates=False, inline=True)
def _sum_pair_differences(one: int, other: int) -> int:
    """Return the summed absolute differences of the two pixels in `one` and in `other`."""
    low = _compute_absolute_difference(np.int16(one & 255), np.int16(other & 255))
    return int(np.int16(low + _compute_absolute_difference(np.int16(one >> 8), np.int16(other >> 8))))


@kernel(allocates=False, inline=True)
def _compute_absolute_difference(one: np.int16, other: np.int16) -> np.int16:
    """Return |`one` - `other`| in 16 bits, so that callers vectorise over that width."""
    return np.int16(max(one, other) - min(one, other))


@kernel(allocates=False, fastmath=True)
def _compute_tile_eigenvalues(
    packed: NDArray[np.uint32], min_eigenvalues: Float32Array, max_eigenvalues: Float32Array
) -> None:
    """Fill the outputs with the fourth roots of the structure tensor's eigenvalues, for one row of tiles.

    The tensor is built from absolute differences, which fit in bytes and count edges instead of favouring the
    strongest. The root makes sums over tiles favour uniform density.
    """
    for tile in range(min_eigenvalues.size):
        across, down = _compute_squared_mean(packed[0], tile), _compute_squared_mean(packed[1], tile)
        skew = (_compute_squared_mean(packed[2], tile) - _compute_squared_mean(packed[3], tile)) * np.float32(
            0.5
        )
        anisotropy = np.sqrt((across - down) * (across - down) + skew * skew)
        min_eigenvalues[tile] = np.sqrt(np.sqrt(max(across + down - anisotropy, np.float32(0))))
        max_eigenvalues[tile] = np.sqrt(np.sqrt(across + down + anisotropy))


@kernel(allocates=False, inline=True)
def _compute_squared_mean(packed: NDArray[np.uint32], tile: int) -> np.float32:
    """Return the scaled square of the sum of the four 16-bit sums of `tile` in `packed`."""
    word = np.uint32(packed[2 * tile] + packed[2 * tile + 1])
    total = np.float32(np.int32(np.uint32((word >> np.uint32(16)) + (word & np.uint32(0xFFFF)))))
    return total * total * np.float32(2 / TILE_SIDE_PX**4)


@kernel(allocates=False, fastmath=True)
def _pool_tiles(tiles: Float32Array, rows: int, columns: int) -> float:
    """Fill `tiles[2]` with the 3 x 3 means of `tiles[0]`, and return the minimum height of a peak."""
    for plane in range(3):  # The planes are reused, so their far borders hold another level's values.
        for row in range(rows + 2):
            tiles[plane, row, columns + 1] = 0
        for column in range(columns + 2):
            tiles[plane, rows + 1, column] = 0
    total = np.float32(0)
    for row in range(rows):
        a, b, c, out = tiles[0, row], tiles[0, row + 1], tiles[0, row + 2], tiles[2, row + 1]
        for x in range(columns):
            window_sum = a[x] + a[x + 1] + a[x + 2] + b[x] + b[x + 1] + b[x + 2] + c[x] + c[x + 1] + c[x + 2]
            out[x + 1] = window_sum * np.float32(1 / 9)
            total += window_sum
    mean = float(total) / (9 * (rows + 1) * (columns + 1))
    return min(max(MIN_CORNERNESS, MIN_PEAK_TO_MEAN * mean), CLEAR_CORNERNESS)


@kernel(allocates=False, fastmath=True)
def _append_peaks(
    tiles: Float32Array,
    row: int,
    columns: int,
    min_peak: float,
    level: int,
    image_row: int,
    table: Float32Array,
    count: int,
) -> int:
    """Append the local maxima in tile row `row` to `table`, and return the new candidate count.

    The score favours variation that is isotropic and uniform over 3 x 3 tiles, unlike text and outlines.
    """
    above, current, below = tiles[2, row], tiles[2, row + 1], tiles[2, row + 2]
    for x in range(columns):
        peak = current[x + 1]
        if peak <= min_peak:
            continue
        earlier = max(above[x], above[x + 1], above[x + 2], current[x])
        later = max(below[x], below[x + 1], below[x + 2], current[x + 2])
        if (peak > earlier) & (peak >= later) & (count < table.shape[1]):
            mean_max_eigenvalue = peak_min_eigenvalue = 0.0
            for y in range(3):
                min_eigenvalues, max_eigenvalues = tiles[0, row + y], tiles[1, row + y]
                mean_max_eigenvalue += (
                    max_eigenvalues[x] + max_eigenvalues[x + 1] + max_eigenvalues[x + 2]
                ) / 9
                peak_min_eigenvalue = max(
                    peak_min_eigenvalue, min_eigenvalues[x], min_eigenvalues[x + 1], min_eigenvalues[x + 2]
                )
            score = (
                (peak**2 - MIN_CORNERNESS**2)
                * (peak / mean_max_eigenvalue) ** 3
                * (peak / peak_min_eigenvalue) ** 2
            )
            across = interpolate_peak_offset(current[x], peak, current[x + 2])
            down = interpolate_peak_offset(above[x + 1], peak, below[x + 1])
            table[SCORE, count] = score * (1.0 if level else FULL_RESOLUTION_WEIGHT)
            table[LEVEL, count] = level
            table[X, count] = ((x + across + 0.5) * TILE_SIDE_PX + 1) * (1 << level)
            table[Y, count] = ((image_row + down + 0.5) * TILE_SIDE_PX + 0.5) * (1 << level)
            count += 1
    return count
