"""ICP against model samples, with nearest neighbours looked up in a grid.

Each loop over the points performs one operation on float32 rows, so that it vectorises.
"""

import numpy as np

from partsight._jit import kernel
from partsight.geometry.arrays import Floats, Ints
from partsight.geometry.linear_solver import solve_in_place

type Vector32 = tuple[np.float32, np.float32, np.float32]

DAMPING = 0.02  # Relative to one point's weight; fixes the unconstrained directions.
# Of a point on the surface whose normal is perpendicular to the model's; a distant point costs 1.
NORMAL_MISMATCH_COST = np.float32(0.35)
MIN_NORMAL_COSINE = np.float32(0.15)  # A point with an opposed normal keeps a small weight.
SQUARED_LEVER_ARM_CELLS = 200.0  # Rotations act at a radius of about 14 cells.
MAX_POINT_COUNT = 512  # Holds all scan samples; a constant row length helps vectorisation.
# Row offsets in the workspace: a scan point and normal, the same transformed, the matched model sample, and
# two Jacobian rows with their residuals.
_SCANNED, _TRANSFORMED, _MATCHED, _JACOBIAN, _ROW_COUNT = 0, 6, 12, 18, 32
_ZERO, _HALF, _ONE, _TINY = np.float32(0), np.float32(0.5), np.float32(1), np.float32(1e-12)


@kernel(fastmath=True, allocates=False)
def fill_nearest_sample_grid(points: Floats, squared_distances: Floats, nearest_indices: Ints) -> None:
    """Fill the grid `nearest_indices` with the nearest of the (n, 3) `points`, given in cell units.

    `squared_distances` has the grid's shape and starts at infinity.
    """
    grid_shape = nearest_indices.shape
    for point_index in range(len(points)):
        x0, y0, z0 = int(points[point_index, 0]), int(points[point_index, 1]), int(points[point_index, 2])
        for x in range(x0 - 1, x0 + 2):
            for y in range(y0 - 1, y0 + 2):
                for z in range(z0 - 1, z0 + 2):
                    _update_cell(points, point_index, x, y, z, squared_distances, nearest_indices)
    # A forward and a backward sweep propagate each cell's point to its neighbours.
    for sweep in range(2):
        step = 1 - 2 * sweep
        for i in range(1, grid_shape[0]):
            x = grid_shape[0] - 1 - i if sweep else i
            for j in range(1, grid_shape[1]):
                y = grid_shape[1] - 1 - j if sweep else j
                for k in range(1, grid_shape[2]):
                    z = grid_shape[2] - 1 - k if sweep else k
                    if squared_distances[x, y, z] > 2.0:
                        _update_cell(
                            points,
                            nearest_indices[x - step, y, z],
                            x,
                            y,
                            z,
                            squared_distances,
                            nearest_indices,
                        )
                        _update_cell(
                            points,
                            nearest_indices[x, y - step, z],
                            x,
                            y,
                            z,
                            squared_distances,
                            nearest_indices,
                        )
                        _update_cell(
                            points,
                            nearest_indices[x, y, z - step],
                            x,
                            y,
                            z,
                            squared_distances,
                            nearest_indices,
                        )


@kernel(fastmath=True, inline=True, allocates=False)
def _update_cell(
    points: Floats, point_index: int, x: int, y: int, z: int, squared_distances: Floats, nearest_indices: Ints
) -> None:
    """Assign `point_index` to cell (x, y, z) if it is nearer to the centre than the cell's current point."""
    row, cell = np.uint32(point_index), (np.uint32(x), np.uint32(y), np.uint32(z))
    u, v, w = points[row, 0] - x - 0.5, points[row, 1] - y - 0.5, points[row, 2] - z - 0.5
    squared_distance = np.float32(u * u + v * v + w * w)
    nearest_indices[cell] = (
        point_index if squared_distance < squared_distances[cell] else nearest_indices[cell]
    )
    squared_distances[cell] = min(squared_distance, squared_distances[cell])


@kernel(fastmath=True)
def compute_icp_steps(
    poses: Floats,
    scan_points: Floats,
    model_points: Floats,
    nearest_indices: Ints,
    normal_offset: float,
    disc_radius: float,
    scale: float,
    costs: Floats,
    steps: Floats,
) -> None:
    """Fill the (k,) mean `costs` and the (k, 6) Gauss-Newton `steps` of k `poses`.

    Rows of `scan_points` (at most MAX_POINT_COUNT) and `model_points` are a position and a normal. Lengths
    are in cells from the grid's centre. A scan point is looked up `normal_offset` along its normal, and
    matched to a disc of `disc_radius`. Residuals beyond `scale` are down-weighted.
    """
    point_count, cells = min(len(scan_points), MAX_POINT_COUNT), np.empty(MAX_POINT_COUNT, np.uint32)
    workspace, system = np.empty((_ROW_COUNT, MAX_POINT_COUNT), np.float32), np.empty((6, 7))
    for point_index in range(point_count):
        for row in range(6):
            workspace[_SCANNED + row, point_index] = scan_points[point_index, row]
    flat_grid = nearest_indices.reshape(-1)
    for pose_index in range(len(poses)):
        _transform_points(workspace, point_count, poses, pose_index)
        _compute_cell_indices(workspace, point_count, nearest_indices.shape, np.float32(normal_offset), cells)
        for point_index in range(point_count):
            match_index = np.uint32(flat_grid[cells[point_index]])
            for row in range(6):
                workspace[_MATCHED + row, point_index] = model_points[match_index, row]
        costs[pose_index] = (
            _linearise_residuals(workspace, point_count, np.float32(disc_radius), np.float32(scale * scale))
            / point_count
        )
        _accumulate_normal_equations(workspace, point_count, system)
        _solve_damped_step(system, steps, pose_index)


@kernel(fastmath=True, inline=True, allocates=False)
def _transform_points(workspace: Floats, point_count: int, poses: Floats, pose_index: int) -> None:
    """Apply `poses[pose_index]` to the scan points and normals in `workspace`."""
    for axis in range(3):
        a, b = np.float32(poses[pose_index, axis, 0]), np.float32(poses[pose_index, axis, 1])
        c, translation = np.float32(poses[pose_index, axis, 2]), np.float32(poses[pose_index, axis, 3])
        for point_index in range(point_count):
            x, y, z = _load_vector(workspace, _SCANNED, point_index)
            u, v, w = _load_vector(workspace, _SCANNED + 3, point_index)
            workspace[_TRANSFORMED + axis, point_index] = a * x + b * y + c * z + translation
            workspace[_TRANSFORMED + 3 + axis, point_index] = a * u + b * v + c * w


@kernel(fastmath=True, inline=True, allocates=False)
def _compute_cell_indices(
    workspace: Floats,
    point_count: int,
    grid_shape: tuple[int, int, int],
    normal_offset: np.float32,
    cells: Ints,
) -> None:
    """Fill `cells` with the flat grid index of each transformed point, offset along its normal."""
    size_x, size_y, size_z = np.float32(grid_shape[0]), np.float32(grid_shape[1]), np.float32(grid_shape[2])
    for point_index in range(point_count):
        x, y, z = _load_vector(workspace, _TRANSFORMED, point_index)
        u, v, w = _load_vector(workspace, _TRANSFORMED + 3, point_index)
        cell = (
            _clamp_cell_coordinate(x + normal_offset * u, size_x) * size_y
            + _clamp_cell_coordinate(y + normal_offset * v, size_y)
        ) * size_z + _clamp_cell_coordinate(z + normal_offset * w, size_z)
        cells[point_index] = np.int32(cell)


@kernel(fastmath=True, inline=True, allocates=False)
def _clamp_cell_coordinate(coordinate: np.float32, size: np.float32) -> np.float32:
    """Return the cell along an axis of `size` cells, excluding the unswept border. NaN gives cell 1."""
    cell, last = coordinate + _HALF * size, size - _ONE - _ONE
    cell = cell if cell > _ONE else _ONE
    return np.float32(np.floor(cell if cell < last else last))


@kernel(fastmath=True, inline=True, allocates=False)
def _linearise_residuals(
    workspace: Floats, point_count: int, disc_radius: np.float32, squared_scale: np.float32
) -> np.float32:
    """Store the weighted residuals and Jacobian rows in `workspace`, and return the summed cost.

    Each point has a residual normal to its disc and, beyond `disc_radius`, a lateral one.
    """
    cost = _ZERO
    for point_index in range(point_count):
        x, y, z = _load_vector(workspace, _TRANSFORMED, point_index)
        d, e, f = _load_vector(workspace, _TRANSFORMED + 3, point_index)
        u, v, w = _load_vector(workspace, _MATCHED, point_index)
        a, b, c = _load_vector(workspace, _MATCHED + 3, point_index)
        u, v, w = x - u, y - v, z - w
        height = a * u + b * v + c * w
        u, v, w = u - height * a, v - height * b, w - height * c
        lateral_distance = np.sqrt(u * u + v * v + w * w + _TINY)
        overhang = lateral_distance - disc_radius if lateral_distance > disc_radius else _ZERO
        normal_cosine = a * d + b * e + c * f
        inlier_weight = squared_scale / (squared_scale + height * height + overhang * overhang)
        cost += _ONE - inlier_weight * (_ONE - NORMAL_MISMATCH_COST * (_ONE - normal_cosine))
        root_weight = inlier_weight * (
            normal_cosine if normal_cosine > MIN_NORMAL_COSINE else MIN_NORMAL_COSINE
        )
        lateral_weight = root_weight / lateral_distance if lateral_distance > disc_radius else _ZERO
        _store_jacobian_row(
            workspace,
            _JACOBIAN,
            point_index,
            (x, y, z),
            (root_weight * a, root_weight * b, root_weight * c),
            root_weight * height,
        )
        _store_jacobian_row(
            workspace,
            _JACOBIAN + 7,
            point_index,
            (x, y, z),
            (lateral_weight * u, lateral_weight * v, lateral_weight * w),
            root_weight * overhang,
        )
    return cost


@kernel(fastmath=True, inline=True, allocates=False)
def _store_jacobian_row(
    workspace: Floats,
    row: int,
    point_index: int,
    position: Vector32,
    direction: Vector32,
    distance: np.float32,
) -> None:
    """Store from `row` on the six derivatives of `distance` along `direction`, then its negative."""
    (x, y, z), (a, b, c) = position, direction
    workspace[row, point_index], workspace[row + 1, point_index], workspace[row + 2, point_index] = (
        y * c - z * b,
        z * a - x * c,
        x * b - y * a,
    )
    workspace[row + 3, point_index], workspace[row + 4, point_index], workspace[row + 5, point_index] = (
        a,
        b,
        c,
    )
    workspace[row + 6, point_index] = -distance


@kernel(fastmath=True, inline=True, allocates=False)
def _load_vector(workspace: Floats, row: int, point_index: int) -> Vector32:
    return workspace[row, point_index], workspace[row + 1, point_index], workspace[row + 2, point_index]


@kernel(fastmath=True, inline=True, allocates=False)
def _accumulate_normal_equations(workspace: Floats, point_count: int, system: Floats) -> None:
    """Fill the upper triangle of the (6, 7) normal equations `system`, right-hand side last."""
    for row in range(6):
        for column in range(row, 7):
            total = _ZERO
            for point_index in range(point_count):
                total += workspace[_JACOBIAN + row, point_index] * workspace[_JACOBIAN + column, point_index]
                total += (
                    workspace[_JACOBIAN + 7 + row, point_index]
                    * workspace[_JACOBIAN + 7 + column, point_index]
                )
            system[row, column] = total


@kernel(fastmath=True, inline=True, allocates=False)
def _solve_damped_step(system: Floats, steps: Floats, pose_index: int) -> None:
    """Add damping to the (6, 7) `system` and solve it into `steps[pose_index]`."""
    for axis in range(6):
        system[axis, axis] += DAMPING * (SQUARED_LEVER_ARM_CELLS if axis < 3 else 1.0)
    solve_in_place(system, steps[pose_index])
