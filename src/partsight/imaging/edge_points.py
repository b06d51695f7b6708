"""Kernels that list the edges of a photo and of a rendering, in one common form.

An edge list is an (n, 7) float32 array with a row for each pixel's length of edge.
"""

import math

import numpy as np
from numpy.typing import NDArray

from partsight._jit import kernel

X, Y, NORMAL_X, NORMAL_Y, WEIGHT = range(5)  # The normal's sign means nothing; the weight is from 0 to 1.
CONTRAST = 5  # In a photo, in units of the weakest edge that counts.
DEPTH, OUTLINE = 5, 6  # In a rendering: pixels beyond the point looked at; 1 against the background.
EDGE_COLUMN_COUNT = 7

COHERENCE_RADIUS_PX = 4  # Long enough to average out speckle, short enough to follow a curved edge.
CORNER_CONTRAST_FRACTION = 0.25  # Edges turn at corners and small holes, which count if they are strong.
FACET_EDGE_COSINE = math.cos(math.radians(4))  # Facets of a round face, along which a highlight may run.
# Between these dihedral angles an edge's weight rises from 0 to 1.
FEATURE_EDGE_COSINE, SHARP_EDGE_COSINE = math.cos(math.radians(27)), math.cos(math.radians(65))
MAX_DEPTH_SLOPE = 4.0  # A steeper face is seen edge-on and counts as a depth discontinuity.
FULL_WEIGHT_STEP_PX = 3.0  # A lower step between two faces casts little shadow.
INNER_WEIGHT = 0.7  # Two faces of one part often look alike; a part and its background seldom do.
WINDOW_SIGMA_PX = 1.2  # Keeps the weighting window within two pixels of the edge.
DIAGONAL_MARGIN = 0.85  # Near 45 degrees both pairs are kept, lest each leave the edge to the other.

Float32Array = NDArray[np.float32]


@kernel(fastmath=True, allocates=False)
def find_gradient_maxima(
    magnitude: Float32Array,
    direction_x: Float32Array,
    direction_y: Float32Array,
    contrast: Float32Array,
    edges: Float32Array,
) -> int:
    """Write the subpixel maxima of the gradient `magnitude` to `edges` and return their count.

    Only pixels with positive `contrast` count. `direction_x` and `direction_y` are the unit gradient
    direction.
    """
    count = 0
    for row in range(1, magnitude.shape[0] - 1):
        for column in range(1, magnitude.shape[1] - 1):
            if contrast[row, column] <= 0:
                continue
            normal_x, normal_y = direction_x[row, column], direction_y[row, column]
            right = 1 if abs(normal_x) >= abs(normal_y) else 0
            down = 1 - right
            previous, current = magnitude[row - down, column - right], magnitude[row, column]
            following = magnitude[row + down, column + right]
            if current <= previous or current < following:
                continue
            shift = 0.5 * (previous - following) / (previous - 2 * current + following)
            edges[count, X], edges[count, Y] = column + shift * right, row + shift * down
            edges[count, NORMAL_X], edges[count, NORMAL_Y] = normal_x, normal_y
            edges[count, CONTRAST] = _compute_coherent_contrast(
                direction_x, direction_y, contrast, row, column
            )
            count += 1
    return count


@kernel(fastmath=True, allocates=False)
def _compute_coherent_contrast(
    direction_x: Float32Array, direction_y: Float32Array, contrast: Float32Array, row: int, column: int
) -> float:
    """Return a pixel's contrast weighted by direction coherence along the edge, which noise lacks."""
    normal_x, normal_y = direction_x[row, column], direction_y[row, column]
    total = 0.0
    for step in range(-COHERENCE_RADIUS_PX, COHERENCE_RADIUS_PX + 1):
        y = min(max(int(row + step * normal_x + 0.5), 0), contrast.shape[0] - 1)
        x = min(max(int(column - step * normal_y + 0.5), 0), contrast.shape[1] - 1)
        cosine = direction_x[y, x] * normal_x + direction_y[y, x] * normal_y
        total += min(contrast[y, x], contrast[row, column]) * (1.4 * cosine**4 - 0.4) * (step != 0)
    return max(total / (2 * COHERENCE_RADIUS_PX), CORNER_CONTRAST_FRACTION * contrast[row, column] - 0.5)


@kernel(fastmath=True, allocates=False)
def draw_edge_indices(edges: Float32Array, lookup: NDArray[np.int32]) -> None:
    """Write each edge's index to its two adjacent pixels in `lookup`, replacing weaker edges."""
    for edge in range(len(edges)):
        right = 1 if abs(edges[edge, NORMAL_X]) >= abs(edges[edge, NORMAL_Y]) else 0
        down = 1 - right
        column = min(max(int(edges[edge, X] + down / 2), 0), lookup.shape[1] - 2)
        row = min(max(int(edges[edge, Y] + right / 2), 0), lookup.shape[0] - 2)
        for side in range(2):
            y, x = row + side * down, column + side * right
            if lookup[y, x] < 0 or edges[lookup[y, x], WEIGHT] <= edges[edge, WEIGHT]:
                lookup[y, x] = edge


@kernel(fastmath=True, allocates=False)
def extract_raster_edges(
    depth: Float32Array,
    triangle_indices: NDArray[np.int32],
    normals: Float32Array,
    intrinsics: tuple[float, float, float],
    thresholds: tuple[float, float],
    edges: Float32Array,
) -> int:
    """Write a rendering's silhouette, depth and dihedral edges to `edges` and return their count.

    `depth` is in pixels and `normals` are in the camera frame. `intrinsics` is the principal point and the
    inverse focal length. `thresholds` is the minimum depth step in pixels and the maximum dihedral cosine.
    """
    count = 0
    for down in range(2):
        right = 1 - down
        for row in range(3, depth.shape[0] - 3):
            for column in range(3, depth.shape[1] - 3):
                neighbour = np.uintp(row + down), np.uintp(column + right)
                if triangle_indices[np.uintp(row), np.uintp(column)] == triangle_indices[neighbour]:
                    continue
                normal_x, normal_y, weight = _measure_pixel_boundary(
                    depth, triangle_indices, normals, intrinsics, thresholds, row, column, down
                )
                # A slanting edge parts neighbours in both directions; keep the pair more nearly across it.
                across, along = (normal_y, normal_x) if down else (normal_x, normal_y)
                if weight < 0 or abs(across) < DIAGONAL_MARGIN * abs(along):
                    continue
                length = max(math.sqrt(normal_x * normal_x + normal_y * normal_y), 1e-20)
                current, following = depth[row, column], depth[row + down, column + right]
                edges[count, X], edges[count, Y] = column + right / 2, row + down / 2
                edges[count, NORMAL_X], edges[count, NORMAL_Y] = normal_x / length, normal_y / length
                edges[count, WEIGHT], edges[count, DEPTH] = weight, min(current, following)
                edges[count, OUTLINE] = max(current, following) == np.inf
                count += 1
    return count


@kernel(fastmath=True, inline=True, allocates=False)
def _measure_pixel_boundary(
    depth: Float32Array,
    triangle_indices: NDArray[np.int32],
    normals: Float32Array,
    intrinsics: tuple[float, float, float],
    thresholds: tuple[float, float],
    row: int,
    column: int,
    down: int,
) -> tuple[float, float, float]:
    """Return the normal (x, y) and weight of the edge right of a pixel, or below it if `down`.

    The weight is negative if there is no edge.
    """
    first, second = triangle_indices[row, column], triangle_indices[row + down, column + 1 - down]
    current, following = float(depth[row, column]), float(depth[row + down, column + 1 - down])
    if first < 0 or second < 0:
        normal_x, normal_y = _estimate_step_normal(
            depth, row, column, down, min(current, following), 0.0, 0.0, np.inf
        )
        return normal_x, normal_y, 1.0
    ax, ay, az = normals[first, 0], normals[first, 1], normals[first, 2]
    bx, by, bz = normals[second, 0], normals[second, 1], normals[second, 2]
    ray_x, ray_y = (column - intrinsics[0]) * intrinsics[2], (row - intrinsics[1]) * intrinsics[2]
    facing_a, facing_b = ax * ray_x + ay * ray_y + az, bx * ray_x + by * ray_y + bz
    cosine = (ax * bx + ay * by + az * bz) * (1.0 if facing_a * facing_b > 0 else -1.0)
    depth_scale = -(1 + intrinsics[2] * current)
    slope_a, slope_b = (
        depth_scale * (ay if down else ax) / facing_a,
        depth_scale * (by if down else bx) / facing_b,
    )
    low, high = min(slope_a, slope_b), max(slope_a, slope_b)
    if cosine < FEATURE_EDGE_COSINE:
        low, high = max(low, -MAX_DEPTH_SLOPE), min(high, MAX_DEPTH_SLOPE)
    # Where two planes meet between the pixels, the rise lies between their slopes.
    step = max(following - current - high, low - following + current)
    dihedral_weight = min(
        max((FEATURE_EDGE_COSINE - cosine) / (FEATURE_EDGE_COSINE - SHARP_EDGE_COSINE), 0.0), 1.0
    )
    if step > thresholds[0] * (1 + min(abs(slope_a), abs(slope_b))):
        if abs(facing_a) > abs(facing_b):
            plane_depth, slope_x, slope_y = current, depth_scale * ax / facing_a, depth_scale * ay / facing_a
        else:
            slope_x, slope_y = depth_scale * bx / facing_b, depth_scale * by / facing_b
            plane_depth = following - slope_b
        normal_x, normal_y = _estimate_step_normal(
            depth, row, column, down, plane_depth, slope_x, slope_y, step / 2
        )
        return normal_x, normal_y, INNER_WEIGHT * max(dihedral_weight, min(step / FULL_WEIGHT_STEP_PX, 1.0))
    if cosine > thresholds[1]:
        return 0.0, 0.0, -1.0
    direction_x, direction_y, along_z = ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx
    return direction_y - ray_y * along_z, ray_x * along_z - direction_x, INNER_WEIGHT * dihedral_weight


@kernel(fastmath=True, allocates=False)
def _estimate_step_normal(
    depth: Float32Array,
    row: int,
    column: int,
    down: int,
    plane_depth: float,
    slope_x: float,
    slope_y: float,
    max_residual: float,
) -> tuple[float, float]:
    """Return the direction from a depth step to the nearby pixels within `max_residual` of a plane."""
    across_sum = along_sum = 0.0
    for across in range(-2, 4):
        for along in range(-2, 3):
            row_offset, column_offset = (across, along) if down else (along, across)
            sample = depth[np.uintp(row + row_offset), np.uintp(column + column_offset)]
            residual = abs(sample - plane_depth - slope_x * column_offset - slope_y * row_offset)
            window_weight = max(1 - ((across - 0.5) ** 2 + along**2) / (6 * WINDOW_SIGMA_PX**2), 0.0) ** 2
            weight = window_weight if residual < max_residual else 0.0
            across_sum += (across - 0.5) * weight
            along_sum += along * weight
    return (along_sum, across_sum) if down else (across_sum, along_sum)
