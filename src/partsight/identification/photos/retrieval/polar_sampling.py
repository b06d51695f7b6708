"""Kernels that sample a silhouette and its edges on a polar grid in whitened coordinates."""

import math

import numpy as np
from numpy.typing import NDArray

from partsight._jit import kernel
from partsight.geometry.approximations import approximate_arctan2
from partsight.imaging.edge_points import NORMAL_X, NORMAL_Y, WEIGHT, X, Y

SILHOUETTE, EDGE_LENGTH, EDGE_COSINE, EDGE_SINE = range(4)
CHANNEL_COUNT, RING_COUNT, SECTOR_COUNT = 4, 5, 24
RING_STEP = 0.46  # In standard deviations of the hull: a disc ends at 2, a square's corners at 2.45.
FIRST_RING_RADIUS = 0.5  # In the same unit. The last ring then lies between those two extents.
SAMPLES_PER_AXIS = 3  # Supersampling of the silhouette in each cell.

Float32Array = NDArray[np.float32]


@kernel(fastmath=True)
def sample_silhouette(
    mask: NDArray[np.bool_],
    centre: Float32Array,
    sqrt_covariance: Float32Array,
    offsets: Float32Array,
    grid: Float32Array,
) -> None:
    """Fill the `SILHOUETTE` channel of `grid` with the fraction of each cell that `mask` covers.

    `sqrt_covariance` and `centre` map the (rings, sectors, samples, 2) `offsets` to pixels.
    """
    for ring in range(RING_COUNT):
        for sector in range(SECTOR_COUNT):
            covered_count = 0
            for sample in range(offsets.shape[2]):
                x, y = offsets[ring, sector, sample, 0], offsets[ring, sector, sample, 1]
                column = math.floor(centre[0] + sqrt_covariance[0, 0] * x + sqrt_covariance[0, 1] * y + 0.5)
                row = math.floor(centre[1] + sqrt_covariance[1, 0] * x + sqrt_covariance[1, 1] * y + 0.5)
                if 0 <= row < mask.shape[0] and 0 <= column < mask.shape[1]:
                    covered_count += mask[np.uintp(row), np.uintp(column)]
            grid[SILHOUETTE, ring, sector] = covered_count / offsets.shape[2]


@kernel(fastmath=True)
def accumulate_edges(
    edges: Float32Array, centre: Float32Array, sqrt_covariance: Float32Array, grid: Float32Array
) -> None:
    """Add `edges` bilinearly to the edge channels of `grid`, whitened by `centre` and `sqrt_covariance`.

    The channels hold edge length, and length times the cosine and sine of twice the angle to the radius.
    """
    determinant = sqrt_covariance[0, 0] * sqrt_covariance[1, 1] - sqrt_covariance[0, 1] ** 2
    xx = sqrt_covariance[1, 1] / determinant
    xy = -sqrt_covariance[0, 1] / determinant
    yy = sqrt_covariance[0, 0] / determinant
    for edge in range(len(edges)):
        offset_x, offset_y = edges[edge, X] - centre[0], edges[edge, Y] - centre[1]
        x, y = xx * offset_x + xy * offset_y, xy * offset_x + yy * offset_y
        radius = math.sqrt(x * x + y * y) + 1e-6
        ring_position = max((radius - FIRST_RING_RADIUS) / RING_STEP, 0.0)
        if ring_position >= RING_COUNT or edges[edge, WEIGHT] == 0:
            continue
        normal_x, normal_y = edges[edge, NORMAL_X], edges[edge, NORMAL_Y]
        tangent_x, tangent_y = xy * normal_x - xx * normal_y, yy * normal_x - xy * normal_y
        tangent_norm = math.sqrt(tangent_x * tangent_x + tangent_y * tangent_y) + 1e-9
        length = edges[edge, WEIGHT] * tangent_norm / max(abs(normal_x), abs(normal_y), 0.7)
        cosine = (tangent_x * x + tangent_y * y) / (tangent_norm * radius)
        sine = (tangent_y * x - tangent_x * y) / (tangent_norm * radius)
        sector_position = (approximate_arctan2(y, x) / (2 * math.pi) + 1) * SECTOR_COUNT
        for ring_step in range(2):  # Fixed counts unroll, and unsigned indices need no wraparound.
            ring = int(ring_position) + ring_step
            ring_weight = length * (1 - abs(ring_position - ring)) * (ring < RING_COUNT)
            for sector_step in range(2):
                sector = int(sector_position) + sector_step
                weight = ring_weight * (1 - abs(sector_position - sector))
                row, column = np.uintp(min(ring, RING_COUNT - 1)), np.uintp(sector) % np.uintp(SECTOR_COUNT)
                grid[EDGE_LENGTH, row, column] += weight
                grid[EDGE_COSINE, row, column] += weight * (cosine * cosine - sine * sine)
                grid[EDGE_SINE, row, column] += weight * 2 * cosine * sine
