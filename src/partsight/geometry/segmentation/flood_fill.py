"""Flood fill of a surface's inliers over a point cloud's neighbour graph."""

import math

from partsight._jit import kernel
from partsight.geometry.arrays import Bools, Floats, Ints, Points
from partsight.geometry.fitting.kernels import dot, evaluate_surface, get_row_vector

# Above the error of a noisy normal, below a chamfer's angle.
MIN_NORMAL_COSINE = math.cos(math.radians(22))


@kernel
def flood_fill_surface(
    surface: Floats,
    tolerance: float,
    points: Points,
    normals: Points,
    neighbours: Ints,
    is_blocked: Bools,
    members: Ints,
) -> int:
    """Fill `members` with the inliers of `surface` connected to `members[0]`, and return their count.

    Every visited point is set in `is_blocked`. `neighbours` is (n, k).
    """
    seed, head, count = members[0], 0, 1
    normal_sign = math.copysign(
        1.0, dot(evaluate_surface(surface, get_row_vector(points, seed))[1], get_row_vector(normals, seed))
    )
    is_blocked[seed] = True
    while head < count:
        for column in range(neighbours.shape[1]):
            neighbour = neighbours[members[head], column]
            if not is_blocked[neighbour]:
                is_blocked[neighbour] = True
                distance, normal = evaluate_surface(surface, get_row_vector(points, neighbour))
                if (
                    abs(distance) <= tolerance
                    and normal_sign * dot(normal, get_row_vector(normals, neighbour)) >= MIN_NORMAL_COSINE
                ):
                    members[count] = neighbour
                    count += 1
        head += 1
    return count
