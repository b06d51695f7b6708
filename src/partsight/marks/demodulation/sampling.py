"""Bilinear sampling of an image at points, on a sampling grid, and over the cell of each module.

A point is x + iy in pixels from the image's top left corner, so downsampling by 2 halves its coordinates.
"""

import numpy as np

from partsight._jit import kernel
from partsight.marks.arithmetic import scale_vector
from partsight.marks.array_types import CellPoses, Float32Array, GreyImage, SamplingGrid
from partsight.marks.stack_arrays import allocate_stack_array, get_flat_view

CELL_SIDE = 5  # Samples per cell side, borders included: four intervals resolve one carrier period.
BATCH_SIZE = 32  # Cells per SIMD batch: a multiple of every float32 vector width.


def sample_cells(image: GreyImage, grid: SamplingGrid, fill_value: float) -> Float32Array:
    """Return (CELL_SIDE ** 2, rows, columns) samples of the cells of `grid`; `fill_value` off the image."""
    cells = np.empty((CELL_SIDE * CELL_SIDE, grid.size + BATCH_SIZE), np.float32)
    sample_cell_poses(image, compute_cell_poses(grid), fill_value, cells)
    return cells[:, : grid.size].reshape(-1, *grid.shape)


def sample_centres(image: GreyImage, grid: SamplingGrid, fill_value: float) -> Float32Array:
    """Return the (rows, columns) grey levels at the points of `grid`; `fill_value` off the image."""
    levels = np.empty(grid.shape, np.float32)
    fill_centre_levels(image, np.ascontiguousarray(grid), fill_value, levels)
    return levels


def compute_cell_poses(grid: SamplingGrid, offset: complex = 0j) -> CellPoses:
    """Return the (rows * columns, 3) cell poses of `grid`, translated by `offset` in modules (x + iy)."""
    poses = np.empty((grid.size, 3), np.complex128)
    _fill_cell_poses(np.ascontiguousarray(grid), offset, poses)
    return poses


def extrapolate_grid(grid: SamplingGrid, margin: int) -> SamplingGrid:
    """Return `grid` extrapolated linearly by `margin` modules on every side."""
    extended = np.empty((grid.shape[0] + 2 * margin, grid.shape[1] + 2 * margin), np.complex128)
    extended[margin:-margin, margin:-margin] = grid
    _extrapolate_columns(extended[:, margin:-margin], margin)
    _extrapolate_columns(extended.T[::-1], margin)  # Reversed, so that both views share one compiled layout.
    return extended


@kernel(allocates=False, inline=True, fastmath=True)
def sample_bilinear(image: GreyImage, point: complex, fill_value: float) -> float:
    """Return the bilinearly interpolated grey level at `point`, or `fill_value` outside `image`."""
    height, width = image.shape
    if not (0 <= point.real <= width and 0 <= point.imag <= height):
        return fill_value
    x, y = min(max(point.real - 0.5, 0.0), width - 1.001), min(max(point.imag - 0.5, 0.0), height - 1.001)
    # Unsigned indices skip numba's wraparound check.
    left, top, one = np.uint32(x), np.uint32(y), np.uint32(1)
    upper, lower = float(image[top, left]), float(image[top + one, left])
    upper += (x - left) * (image[top, left + one] - upper)
    lower += (x - left) * (image[top + one, left + one] - lower)
    return float(upper + (y - top) * (lower - upper))


@kernel(allocates=False, fastmath=True)
def fill_centre_levels(image: GreyImage, grid: SamplingGrid, fill_value: float, levels: Float32Array) -> None:
    """Fill the (rows, columns) `levels` with the grey levels at the points of `grid`."""
    for row in range(grid.shape[0]):
        for column in range(grid.shape[1]):
            levels[row, column] = sample_bilinear(image, grid[row, column], fill_value)


@kernel(allocates=False, fastmath=True)
def sample_cell_poses(image: GreyImage, poses: CellPoses, fill_value: float, cells: Float32Array) -> None:
    """Fill `cells` with CELL_SIDE ** 2 bilinear samples for each of the (n, 3) `poses`.

    `cells` is (CELL_SIDE ** 2, m), with m at least n rounded up to a multiple of BATCH_SIZE. All work but the
    pixel loads is vectorised over a batch.
    """
    lanes = allocate_stack_array((3, 2, BATCH_SIZE), np.float32)
    weights = allocate_stack_array((3, BATCH_SIZE), np.float32)
    pixel_indices = allocate_stack_array((BATCH_SIZE,), np.uint32)
    pixels = allocate_stack_array((2, BATCH_SIZE), np.uint16)
    height, width = np.float32(image.shape[0]), np.float32(image.shape[1])
    zero, half, one, two = np.float32(0), np.float32(0.5), np.float32(1), np.float32(2)
    flat, stride = get_flat_view(image), image.shape[1]
    for first in range(0, len(poses), BATCH_SIZE):
        count = min(len(poses) - first, BATCH_SIZE)
        for lane in range(count):
            pose = poses[np.uint64(first + lane)]
            for component in range(3):
                lanes[component, 0, lane] = pose[component].real
                lanes[component, 1, lane] = pose[component].imag
        for lane in range(count, BATCH_SIZE):
            for component in range(3):
                lanes[component, 0, lane] = lanes[component, 1, lane] = 0
        for sample in range(len(cells)):
            across = np.float32(sample % CELL_SIDE / (CELL_SIDE - 1) - 0.5)
            down = np.float32(sample // CELL_SIDE / (CELL_SIDE - 1) - 0.5)
            for lane in range(BATCH_SIZE):
                x = lanes[0, 0, lane] + across * lanes[1, 0, lane] + down * lanes[2, 0, lane]
                y = lanes[0, 1, lane] + across * lanes[1, 1, lane] + down * lanes[2, 1, lane]
                inside = (x >= zero) & (x <= width) & (y >= zero) & (y <= height)
                x, y = (x - half if inside else zero), (y - half if inside else zero)
                left, top = np.int32(min(x, width - two)), np.int32(min(y, height - two))
                pixel_indices[lane] = top * stride + left
                weights[0, lane] = min(max(x - np.float32(left), zero), one)
                weights[1, lane] = min(max(y - np.float32(top), zero), one)
                weights[2, lane] = one if inside else zero
            for lane in range(count):
                pixel_index = np.intp(pixel_indices[lane])
                # This early exit stops LLVM from emitting slow gather instructions.
                if pixel_index + stride + 1 >= image.size:
                    return
                pixels[0, lane] = flat[pixel_index] | flat[pixel_index + 1] << 8
                pixels[1, lane] = flat[pixel_index + stride] | flat[pixel_index + stride + 1] << 8
            levels = cells[sample, first:]
            for lane in range(BATCH_SIZE):
                above = _interpolate_pixel_pair(pixels[0, lane], weights[0, lane])
                below = _interpolate_pixel_pair(pixels[1, lane], weights[0, lane])
                level = above + weights[1, lane] * (below - above)
                levels[lane] = level if weights[2, lane] > zero else np.float32(fill_value)


@kernel(allocates=False, inline=True, fastmath=True)
def _interpolate_pixel_pair(packed_pixels: np.uint16, fraction: np.float32) -> np.float32:
    """Interpolate from the low byte of `packed_pixels` (`fraction` 0) to the high byte (`fraction` 1)."""
    left, right = np.float32(np.int32(packed_pixels & 255)), np.float32(np.int32(packed_pixels >> 8))
    return left + fraction * (right - left)


@kernel(allocates=False, fastmath=True)
def _fill_cell_poses(grid: SamplingGrid, offset: complex, poses: CellPoses) -> None:
    """Fill the (rows * columns, 3) `poses` from central differences of `grid`, one-sided at its edges."""
    rows, columns = grid.shape
    for row in range(rows):
        above, current, below = grid[max(row - 1, 0)], grid[row], grid[min(row + 1, rows - 1)]
        for column in range(columns):
            left, right = np.uint64(max(column - 1, 0)), np.uint64(min(column + 1, columns - 1))
            across = scale_vector(current[right] - current[left], 0.5 if 0 < column < columns - 1 else 1.0)
            down = scale_vector(below[column] - above[column], 0.5 if 0 < row < rows - 1 else 1.0)
            pose = poses[np.uint64(row * columns + column)]
            pose[0] = current[column] + scale_vector(across, offset.real) + scale_vector(down, offset.imag)
            pose[1], pose[2] = across, down


@kernel(allocates=False, fastmath=True)
def _extrapolate_columns(grid: SamplingGrid, margin: int) -> None:
    """Fill the first and last `margin` rows of `grid` by linear extrapolation of the rows between."""
    top, bottom = margin, len(grid) - margin - 1
    baseline = min(margin, bottom - top)
    for line in range(1, margin + 1):
        for column in range(grid.shape[1]):
            first, last = grid[top, column], grid[bottom, column]
            grid[top - line, column] = first + scale_vector(
                first - grid[top + baseline, column], line / baseline
            )
            grid[bottom + line, column] = last + scale_vector(
                last - grid[bottom - baseline, column], line / baseline
            )
