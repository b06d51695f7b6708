"""The first harmonic of each carrier within a cell, whose phase is the pattern's offset in it."""

import numpy as np

from partsight._jit import kernel
from partsight.marks.arithmetic import erase_literal
from partsight.marks.array_types import CellPoses, ComplexArray, Float32Array, GreyImage
from partsight.marks.demodulation.sampling import BATCH_SIZE, CELL_SIDE, sample_cell_poses
from partsight.marks.stack_arrays import allocate_stack_array

# A carrier is the signal that is periodic in the module pitch: the grey level (dots), the gradient along the
# axis (edges of square modules) or the gradient perpendicular to it (side-lit dents).
GREY_LEVEL, PARALLEL_GRADIENT, PERPENDICULAR_GRADIENT = range(3)

# One period, at the midpoints between a cell's samples.
_COSINES, _SINES = np.array([(-1, 1, 1, -1), (-1, -1, 1, 1)], np.float32)


@kernel(allocates=False, fastmath=True)
def measure_carrier_phasors(
    image: GreyImage, poses: CellPoses, carriers: tuple[int, int], gains: tuple[float, float],
    fill_value: float, phasors: ComplexArray,
) -> None:  # fmt: skip
    """Fill the (n, 2) `phasors` with the x and y harmonics of `carriers` at `poses`, times `gains`."""
    cells = allocate_stack_array((CELL_SIDE * CELL_SIDE, BATCH_SIZE), np.float32)
    harmonics = allocate_stack_array((2, 3, 2, BATCH_SIZE), np.float32)
    for first in range(0, len(poses), BATCH_SIZE):
        batch = poses[first : first + BATCH_SIZE]
        sample_cell_poses(image, batch, fill_value, cells)
        compute_batch_harmonics(cells, erase_literal(0), harmonics)
        for axis in range(2):
            parts, gain = harmonics[axis, carriers[axis]], gains[axis]
            for lane in range(len(batch)):
                phasors[np.uint64(first + lane), axis] = complex(parts[0, lane] * gain, parts[1, lane] * gain)


@kernel(allocates=False, fastmath=True)
def compute_batch_harmonics(cells: Float32Array, first: int, harmonics: Float32Array) -> None:
    """Fill `harmonics`, (axis, carrier, real or imaginary, BATCH_SIZE), for the `cells` from index `first`.

    Amplitudes are in grey levels. The phase is 0 when a carrier peaks at the cell's centre.
    """
    sums = allocate_stack_array((2, 3, 2, BATCH_SIZE), np.float32)
    energy = allocate_stack_array((BATCH_SIZE,), np.float32)
    for lane in range(BATCH_SIZE):
        energy[lane] = 1e-6
        for index in range(12):
            sums[index // 6, index // 2 % 3, index % 2, lane] = 0
    for square in range((CELL_SIDE - 1) ** 2):
        row, column = square // (CELL_SIDE - 1), square % (CELL_SIDE - 1)
        corner = row * CELL_SIDE + column
        a, b = cells[corner, first:], cells[corner + 1, first:]
        c, d = cells[corner + CELL_SIDE, first:], cells[corner + CELL_SIDE + 1, first:]
        waves = (_COSINES[column], _SINES[column]), (_COSINES[row], _SINES[row])
        for lane in range(BATCH_SIZE):
            falling, rising = d[lane] - a[lane], b[lane] - c[lane]
            level = a[lane] + b[lane] + c[lane] + d[lane]
            squared_gradients = (
                (falling + rising) * (falling + rising),
                (falling - rising) * (falling - rising),
            )
            energy[lane] += squared_gradients[0] + squared_gradients[1]
            for axis in range(2):
                for part in range(2):
                    sums[axis, GREY_LEVEL, part, lane] += waves[axis][part] * level
                    sums[axis, PARALLEL_GRADIENT, part, lane] += waves[axis][part] * squared_gradients[axis]
                    sums[axis, PERPENDICULAR_GRADIENT, part, lane] += (
                        waves[axis][part] * squared_gradients[1 - axis]
                    )
    for lane in range(BATCH_SIZE):
        energy[lane] = np.float32(1) / np.sqrt(energy[lane])
    for index in range(12):
        axis, carrier, part = index // 6, index // 2 % 3, index % 2
        for lane in range(BATCH_SIZE):
            scale = np.float32(1) if carrier == GREY_LEVEL else energy[lane]
            harmonics[axis, carrier, part, lane] = sums[axis, carrier, part, lane] * scale
