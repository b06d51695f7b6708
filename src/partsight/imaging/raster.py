"""Kernels for vertex projection and z-buffer triangle rasterisation."""

import math

import numpy as np
from numpy.typing import NDArray

from partsight._jit import kernel

EDGE_MARGIN = 1e-9  # In barycentric units: a pixel exactly on a shared edge must not fall between triangles.
MIN_SLOPE = 1e-30  # Of a barycentric weight along a row: far below any that `EDGE_MARGIN` resolves.
NEAR_PLANE_FRACTION = 1e-3  # Of the viewing distance: anything nearer to the lens is not drawn.


@kernel(fastmath=True)
def project_points(
    points: NDArray[np.float64], pose: NDArray[np.float64], intrinsics: tuple[float, float, float, float]
) -> NDArray[np.float64]:
    """Return the (3, n) pixel x, y and screen-linear depth of (n, 3) `points`; NaN behind the camera.

    `pose` is (4, 4), and `intrinsics` is the principal point, px/mm and the inverse viewing distance.
    """
    centre_x, centre_y, px_per_mm, inverse_distance = intrinsics
    screen = np.empty((3, len(points)))
    for axis in range(3):
        x, y, z, offset = pose[axis, 0], pose[axis, 1], pose[axis, 2], pose[axis, 3]
        for index in range(len(points)):
            screen[axis, index] = x * points[index, 0] + y * points[index, 1] + z * points[index, 2] + offset
    for index in range(len(points)):
        divisor = 1 + screen[2, index] * inverse_distance
        factor = 1 / divisor if divisor > NEAR_PLANE_FRACTION else np.nan
        screen[0, index] = screen[0, index] * factor * px_per_mm + centre_x
        screen[1, index] = screen[1, index] * factor * px_per_mm + centre_y
        screen[2, index] *= factor
    return screen


@kernel(fastmath=True, allocates=False)
def convert_to_metric_depth(depth: NDArray[np.float32], inverse_distance: np.float32) -> None:
    """Convert the finite screen-linear values of the flat array `depth` to millimetres, in place."""
    for index in range(len(depth)):
        value = depth[index]
        depth[index] = value / (np.float32(1) - value * inverse_distance) if value < np.inf else value


@kernel(fastmath=True, allocates=False)
def fill_triangles(
    screen: NDArray[np.float64],
    triangles: NDArray[np.int32],
    depth: NDArray[np.float32],
    triangle_indices: NDArray[np.int32],
) -> None:
    """Rasterise (m, 3) `triangles` into `depth` and `triangle_indices`, without back-face culling.

    `screen` is (3, n): x, y and depth. Triangles with a NaN vertex are skipped.
    """
    height, width = depth.shape
    for index in range(len(triangles)):
        first, second, third = triangles[index, 0], triangles[index, 1], triangles[index, 2]
        x0, x1, x2 = screen[0, first], screen[0, second], screen[0, third]
        y0, y1, y2 = screen[1, first], screen[1, second], screen[1, third]
        area = (x1 - x0) * (y2 - y0) - (x2 - x0) * (y1 - y0)
        if not abs(area) > 0:
            continue
        top, bottom = math.ceil(max(min(y0, y1, y2), 0.0)), math.floor(min(max(y0, y1, y2), height - 1.0))
        left, right = max(min(x0, x1, x2), 0.0), min(max(x0, x1, x2), width - 1.0)
        if top > bottom or math.ceil(left) > right:
            continue
        # How the weights of the second and third corner change along a row and down a column.
        second_dx, second_dy = (y2 - y0) / area, (x0 - x2) / area
        third_dx, third_dy = (y0 - y1) / area, (x1 - x0) / area
        depth_delta_second, depth_delta_third = (
            screen[2, second] - screen[2, first],
            screen[2, third] - screen[2, first],
        )
        slope = second_dx * depth_delta_second + third_dx * depth_delta_third
        first_run, second_run, third_run = (
            _invert(-second_dx - third_dx),
            _invert(second_dx),
            _invert(third_dx),
        )
        for row in range(top, bottom + 1):
            second_weight, third_weight = second_dy * (row - y0), third_dy * (row - y0)
            start, end = _clip_span(left - x0, right - x0, second_weight, second_run)
            start, end = _clip_span(start, end, third_weight, third_run)
            start, end = _clip_span(start, end, 1 - second_weight - third_weight, first_run)
            base = screen[2, first] + second_weight * depth_delta_second + third_weight * depth_delta_third
            first_column = math.ceil(min(max(start + x0, 0.0), width))
            for column in range(first_column, math.floor(min(max(end + x0, -1.0), width - 1.0)) + 1):
                distance = np.float32(base + slope * (column - x0))
                pixel = np.uintp(row), np.uintp(column)  # Unsigned indices need no wraparound.
                is_nearer = distance < depth[pixel]
                depth[pixel] = distance if is_nearer else depth[pixel]
                triangle_indices[pixel] = np.int32(index) if is_nearer else triangle_indices[pixel]


@kernel(fastmath=True, inline=True, allocates=False)
def _invert(slope: float) -> float:
    """Return 1 / `slope`, which is finite even for an edge that is parallel to the rows."""
    return 1 / (slope + math.copysign(MIN_SLOPE, slope))


@kernel(fastmath=True, inline=True, allocates=False)
def _clip_span(start: float, end: float, weight: float, run: float) -> tuple[float, float]:
    """Clip the interval from `start` to `end` to where `weight + x / run` is non-negative."""
    root = -(weight + EDGE_MARGIN) * run
    return max(start, root if run > 0 else start), min(end, end if run > 0 else root)
