"""The histogram of oriented point pairs by distance and angles, and the search for the nearest one."""

import numpy as np
from numpy.typing import NDArray

from partsight._jit import kernel
from partsight.geometry.arrays import Floats, Ints

DISTANCE_BIN_COUNT = 6
MAX_DISTANCE_RADII = 3.0  # Few pairs are further apart than this many root mean square radii.
MIN_TILT_COSINE = 0.3  # Beyond this cosine, a normal tilts towards or away from the other point.
BIN_COUNT = 6 * 4 * DISTANCE_BIN_COUNT  # Unordered tilt pairs x normal angle bins x distance bins.
HISTOGRAM_SCALE = 255  # The range of uint8.
NO_MATCH_COST = 2.0  # The distance of disjoint pair histograms.


@kernel(fastmath=True)
def accumulate_pair_histogram(points: Floats, normals: Floats, histogram: Floats) -> None:
    """Add each pair of (n, 3) `points` to `histogram`, interpolated between two distance bins.

    `points` are in units of their root mean square radius, and `normals` are unit vectors.
    """
    columns = np.empty((6, len(points)))  # Contiguous coordinates, so that the loop over pairs vectorises.
    for index in range(len(points)):
        for axis in range(3):
            columns[axis, index], columns[3 + axis, index] = points[index, axis], normals[index, axis]
    bin_positions = np.empty(len(points))
    for first in range(len(points)):
        x, y, z = columns[0, first], columns[1, first], columns[2, first]
        normal_x, normal_y, normal_z = columns[3, first], columns[4, first], columns[5, first]
        for second in range(first):
            offset_x, offset_y, offset_z = (
                columns[0, second] - x,
                columns[1, second] - y,
                columns[2, second] - z,
            )
            other_x, other_y, other_z = columns[3, second], columns[4, second], columns[5, second]
            distance = np.sqrt(offset_x * offset_x + offset_y * offset_y + offset_z * offset_z)
            first_projection = offset_x * normal_x + offset_y * normal_y + offset_z * normal_z
            second_projection = -(offset_x * other_x + offset_y * other_y + offset_z * other_z)
            cosine, limit = (
                normal_x * other_x + normal_y * other_y + normal_z * other_z,
                MIN_TILT_COSINE * distance,
            )
            high, low = max(first_projection, second_projection), min(first_projection, second_projection)
            # The index of the unordered pair of tilts, each 0, 1 or 2.
            tilt_bin = (
                1.0 * (high > -limit) + 2.0 * (high > limit) + 1.0 * (low > -limit) + 1.0 * (low > limit)
            )
            angle_bin = 1.0 * (cosine > -0.4) + 1.0 * (cosine > 0.4) + 1.0 * (cosine > 0.88)
            position = max(distance * (DISTANCE_BIN_COUNT / MAX_DISTANCE_RADII) - 0.5, 0.0)
            bin_positions[second] = (tilt_bin * 4 + angle_bin) * DISTANCE_BIN_COUNT + min(
                position, DISTANCE_BIN_COUNT - 1.001
            )
        for second in range(first):
            bin_index = int(bin_positions[second])
            fraction = bin_positions[second] - bin_index
            histogram[bin_index] += 1 - fraction
            histogram[bin_index + 1] += fraction


@kernel(fastmath=True)
def compute_nearest_view_costs(
    lengths_mm: Floats,
    pairs: NDArray[np.uint8],
    row_indices: Ints,
    query_lengths_mm: Floats,
    query_pairs: NDArray[np.uint8],
    floor_mm: float,
    length_weight: float,
    compares_pairs: bool,
) -> Floats:
    """Return the query's distance to the nearest view of each of `row_indices`.

    `lengths_mm` is (rows, lengths, views) and `pairs` is (rows, views, BIN_COUNT). The distance is the
    weighted squared log ratios of the lengths plus `floor_mm`, plus the histograms' if `compares_pairs`.
    """
    costs, length_costs = np.empty(len(row_indices)), np.empty(lengths_mm.shape[2], np.float32)
    weight = np.float32(4 * length_weight)  # 2 (a - b) / (a + b) approximates log(a / b), and vectorises.
    for position, row in enumerate(row_indices):
        length_costs[:] = 0
        for axis in range(lengths_mm.shape[1]):
            length_mm, offset_mm = query_lengths_mm[axis], query_lengths_mm[axis] + np.float32(2 * floor_mm)
            for view in range(len(length_costs)):
                ratio = (lengths_mm[row, axis, view] - length_mm) / (lengths_mm[row, axis, view] + offset_mm)
                length_costs[view] += weight * ratio * ratio
        best = np.inf
        for view in range(len(length_costs)):
            cost = float(length_costs[view])
            if compares_pairs and cost >= NO_MATCH_COST:
                cost += NO_MATCH_COST
            elif compares_pairs and cost < best:
                squared_distance = np.float32(0)
                for index in range(BIN_COUNT):
                    difference = np.float32(pairs[row, view, index]) - np.float32(query_pairs[index])
                    squared_distance += difference * difference
                cost += float(squared_distance) / HISTOGRAM_SCALE**2
            best = min(best, cost)
        costs[position] = best
    return costs
