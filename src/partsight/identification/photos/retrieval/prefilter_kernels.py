"""The kernel that scans the stored rotation invariants of many parts."""

import numpy as np
from numpy.typing import NDArray

from partsight._jit import kernel
from partsight.geometry.arrays import Floats, Ints

INVARIANT_COUNT = 26  # The length of `compute_invariants`. The kernel takes them in pairs.


@kernel(fastmath=True)
def compute_nearest_view_distances(
    invariants: NDArray[np.int8],
    log_breadths: Floats,
    row_indices: Ints,
    view_penalties: Floats,
    query_invariants: Floats,
    query_log_breadths: Floats,
    margin: float,
    size_weight: float,
) -> Floats:
    """Return the (rows, masks) squared distances from each query mask to the nearest view of `row_indices`.

    `invariants` is (rows, INVARIANT_COUNT, views), `log_breadths` is (rows, views), and `query_invariants` is
    (masks, INVARIANT_COUNT). A difference in log breadth beyond `margin` adds its square times `size_weight`,
    and each view adds its entry of `view_penalties`.
    """
    view_count, zero = invariants.shape[2], np.float32(0)
    distances = np.empty((len(row_indices), len(query_invariants)), np.float32)
    sums = np.empty(view_count, np.float32)
    # Floats that are not negative order as their bits do, and only an integer minimum vectorises.
    sum_bits, distance_bits = sums.view(np.int32), distances.view(np.int32)
    for position, row in enumerate(row_indices):
        values, breadths = invariants[row], log_breadths[row]
        for mask in range(len(query_invariants)):
            query, breadth = query_invariants[mask], query_log_breadths[mask]
            for view in range(view_count):
                excess = max(abs(breadths[view] - breadth) - np.float32(margin), zero)
                sums[view] = view_penalties[view] + np.float32(size_weight) * excess * excess
            for index in range(0, INVARIANT_COUNT, 2):
                first_query, second_query = query[index], query[index + 1]
                for view in range(view_count):
                    first = np.float32(values[index, view]) - first_query
                    second = np.float32(values[index + 1, view]) - second_query
                    sums[view] += first * first + second * second
            best = sum_bits[0]
            for view in range(view_count):
                best = min(best, sum_bits[view])
            distance_bits[position, mask] = best
    return distances
