"""Selection of the grid's carriers, estimation of their phase, and refinement of a sampling grid by it."""

import math
from typing import NamedTuple

import numpy as np

from partsight._jit import kernel
from partsight.marks.arithmetic import compute_norm, scale_vector
from partsight.marks.array_types import CellPoses, ComplexArray, Float32Array, GreyImage, SamplingGrid
from partsight.marks.demodulation.sampling import (
    BATCH_SIZE,
    CELL_SIDE,
    compute_cell_poses,
    sample_bilinear,
    sample_cell_poses,
)
from partsight.marks.demodulation.smoothing import smooth_planes
from partsight.marks.detection.grid.harmonics import (
    GREY_LEVEL,
    PARALLEL_GRADIENT,
    compute_batch_harmonics,
    measure_carrier_phasors,
)
from partsight.marks.stack_arrays import allocate_stack_array

PHASE_WINDOW_RADIUS = 4  # In modules: a 9 x 9 window fits in the smallest square symbol.
# A gradient that peaks this many modules off centre is the edge between square modules.
MIN_EDGE_OFFSET = 0.3
PHASE_DAMPING = 0.3  # Weight of a prior of zero displacement, for regions without a carrier.

_WINDOW_SIDE = 2 * PHASE_WINDOW_RADIUS + 1
_NODE_COUNT = _WINDOW_SIDE**2
_UNIT_PHASORS = np.array([-1, -1j, 1, 1j])  # One period over a cell, starting at its border.
# 1 for a node that has a right neighbour.
_HAS_NEXT = (np.arange(_NODE_COUNT) % _WINDOW_SIDE < _WINDOW_SIDE - 1).astype(np.float32)


class CarrierModel(NamedTuple):
    """Per axis: the carrier, its signed gain, and its peak's offset from a module centre, in modules."""

    carriers: tuple[int, int]
    gains: tuple[float, float]
    """Factors that normalise each carrier's harmonic to about 1."""
    peak_offset: complex


# Printed squares: the gradient peaks half a module from the centre.
SQUARE_MODULE_CARRIERS = CarrierModel((PARALLEL_GRADIENT, PARALLEL_GRADIENT), (1.0, 1.0), 0.5 + 0.5j)


class PhaseEstimate(NamedTuple):
    """A point `node` at which the carriers peak, the carrier model, and measures of its reliability."""

    node: complex
    carrier_model: CarrierModel
    coherence: float
    """The magnitude of the summed harmonics over its expectation for random phases, on the weaker axis."""
    centring: float
    """How much more neighbouring cells differ at their centres than at their borders: about 0.15 for modules.
    """
    mean_level: float


def estimate_grid_phase(image: GreyImage, point: complex, across: complex, down: complex) -> PhaseEstimate:
    """Select the carriers and estimate their phase near `point`, for the pixel basis `across` and `down`."""
    node, carriers, gains, peak_offset, *evidence = _estimate_grid_phase(image, point, across, down)
    return PhaseEstimate(node, CarrierModel(carriers, gains, peak_offset), *evidence)


def refine_grid(
    image: GreyImage, grid: SamplingGrid, carrier_model: CarrierModel, fill_value: float, sigma: float
) -> SamplingGrid:
    """Return `grid` moved into phase with the carriers, averaging the phase error over `sigma` modules."""
    phasors, planes = np.empty((grid.size, 2), np.complex128), np.empty((4, grid.size), np.float32)
    poses, refined = compute_cell_poses(grid, carrier_model.peak_offset), grid.copy()
    measure_carrier_phasors(image, poses, carrier_model.carriers, carrier_model.gains, fill_value, phasors)
    _compute_weighted_residuals(phasors, planes)
    _apply_phase_corrections(
        poses, smooth_planes(planes.reshape(4, *grid.shape), sigma).reshape(4, -1), refined.reshape(-1)
    )
    return refined


@kernel(allocates=False, fastmath=True)
def _estimate_grid_phase(
    image: GreyImage, point: complex, across: complex, down: complex
) -> tuple[complex, tuple[int, int], tuple[float, float], complex, float, float, float]:
    """Return the fields of a `PhaseEstimate` as a flat tuple."""
    poses = allocate_stack_array((_NODE_COUNT, 3), np.complex128)
    cells = allocate_stack_array((CELL_SIDE * CELL_SIDE, _NODE_COUNT + BATCH_SIZE), np.float32)
    totals = allocate_stack_array((2, 2, 3), np.complex128)
    for node in range(_NODE_COUNT):
        offset = scale_vector(across, float(node % _WINDOW_SIDE - PHASE_WINDOW_RADIUS)) + scale_vector(
            down, float(node // _WINDOW_SIDE - PHASE_WINDOW_RADIUS)
        )
        poses[node, 0], poses[node, 1], poses[node, 2] = point + offset, across, down
    sample_cell_poses(image, poses, sample_bilinear(image, point, 0.0), cells)
    _sum_harmonics(cells, totals)
    centre_x, centre_y, centring = _estimate_centre_phase(cells)
    carrier_x, gain_x, node_x, peak_x, coherence_x = _choose_carrier(totals[0], centre_x)
    carrier_y, gain_y, node_y, peak_y, coherence_y = _choose_carrier(totals[1], centre_y)
    mean_level = 0.0
    for node in range(_NODE_COUNT):
        mean_level += cells[CELL_SIDE * CELL_SIDE // 2, node] / _NODE_COUNT
    return (
        point + across * node_x + down * node_y, (carrier_x, carrier_y), (gain_x, gain_y),
        complex(peak_x, peak_y), min(coherence_x, coherence_y), centring, mean_level,
    )  # fmt: skip


@kernel(allocates=False, fastmath=True)
def _sum_harmonics(cells: Float32Array, totals: ComplexArray) -> None:
    """Fill `totals`, (axis, 2, carrier), with the sums over `cells` of the harmonics and of their powers."""
    harmonics = allocate_stack_array((2, 3, 2, BATCH_SIZE), np.float32)
    for first in range(0, _NODE_COUNT, BATCH_SIZE):
        compute_batch_harmonics(cells, first, harmonics)
        for axis in range(2):
            for carrier in range(3):
                real = imaginary = power = np.float32(0)
                for lane in range(min(_NODE_COUNT - first, BATCH_SIZE)):
                    x, y = harmonics[axis, carrier, 0, lane], harmonics[axis, carrier, 1, lane]
                    real, imaginary, power = real + x, imaginary + y, power + x * x + y * y
                if not first:
                    totals[axis, 0, carrier] = totals[axis, 1, carrier] = 0
                totals[axis, 0, carrier] += complex(real, imaginary)
                totals[axis, 1, carrier] += power


@kernel(allocates=False, fastmath=True)
def _estimate_centre_phase(cells: Float32Array) -> tuple[complex, complex, float]:
    """Return the x and y harmonics of the squared differences of adjacent `cells`, and their relative size.

    Modules of any shape differ most at their centres, so these phases locate the centres.
    """
    harmonic_x = harmonic_y = 0j
    total_energy = 1e-6
    for square in range((CELL_SIDE - 1) ** 2):
        y, x = square // (CELL_SIDE - 1), square % (CELL_SIDE - 1)
        levels, energy = cells[y * CELL_SIDE + x], np.float32(0)
        for node in range(_NODE_COUNT - 1):
            step = (levels[node + 1] - levels[node]) * _HAS_NEXT[node]
            energy += step * step
        for node in range(_NODE_COUNT - _WINDOW_SIDE):
            step = levels[node + _WINDOW_SIDE] - levels[node]
            energy += step * step
        harmonic_x += _UNIT_PHASORS[x] * energy
        harmonic_y += _UNIT_PHASORS[y] * energy
        total_energy += float(energy)
    return harmonic_x, harmonic_y, np.sqrt(compute_norm(harmonic_x * harmonic_y)) / total_energy


@kernel(allocates=False)
def _choose_carrier(totals: ComplexArray, centre_harmonic: complex) -> tuple[int, float, float, float, float]:
    """Return one axis's most coherent carrier, its gain, node and peak offsets (modules) and coherence."""
    carrier, best_coherence = 0, 0.0
    for other in range(3):
        coherence = compute_norm(totals[0, other]) / np.sqrt(totals[1, other].real + 1e-6)
        if coherence > best_coherence:
            carrier, best_coherence = other, coherence
    harmonic = totals[0, carrier]
    sign = -1.0 if carrier == GREY_LEVEL and (harmonic * centre_harmonic.conjugate()).real < 0 else 1.0
    node = math.atan2(sign * harmonic.imag, sign * harmonic.real) / (2 * math.pi)
    peak_offset = (
        node - math.atan2(centre_harmonic.imag, centre_harmonic.real) / (2 * math.pi) + 0.5
    ) % 1 - 0.5
    peak_offset = 0.5 if carrier == PARALLEL_GRADIENT and abs(peak_offset) > MIN_EDGE_OFFSET else peak_offset
    return (
        carrier,
        sign * _WINDOW_SIDE / np.sqrt(totals[1, carrier].real + 1e-6),
        node,
        peak_offset,
        best_coherence,
    )


@kernel(allocates=False, fastmath=True)
def _compute_weighted_residuals(phasors: ComplexArray, planes: Float32Array) -> None:
    """Fill the (4, n) `planes` with the x and y weights, then weighted phase residuals, of `phasors`.

    Magnitudes saturate, so that no cell dominates.
    """
    mean_magnitude = 1e-9
    for cell in range(len(phasors)):
        mean_magnitude += (compute_norm(phasors[cell, 0]) + compute_norm(phasors[cell, 1])) / phasors.size
    for cell in range(len(phasors)):
        for axis in range(2):
            phasor = scale_vector(
                phasors[cell, axis], 1 / (compute_norm(phasors[cell, axis]) + mean_magnitude)
            )
            planes[axis, cell], planes[2 + axis, cell] = max(phasor.real, 0.0), phasor.imag


@kernel(allocates=False, fastmath=True)
def _apply_phase_corrections(poses: CellPoses, residuals: Float32Array, points: ComplexArray) -> None:
    """Move the (n,) `points` along the axes of `poses` by the damped phase errors in (4, n) `residuals`."""
    for cell in range(len(points)):
        for axis in range(2):
            error = residuals[2 + axis, cell] / (2 * math.pi * (residuals[axis, cell] + PHASE_DAMPING))
            points[cell] += scale_vector(poses[cell, 1 + axis], error)
