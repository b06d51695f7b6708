"""Grid tracking without a global model: each line is extrapolated from the last few, to follow creases."""

import numpy as np

from partsight._jit import kernel
from partsight.marks.arithmetic import compute_norm, scale_vector
from partsight.marks.array_types import ComplexArray, GreyImage, SamplingGrid
from partsight.marks.demodulation.sampling import compute_cell_poses
from partsight.marks.detection.grid.cubic_tracking import INITIAL_RADIUS, MAX_GRID_SIDE, MIN_RESPONSE_FRACTION
from partsight.marks.detection.grid.grid_phase import PHASE_DAMPING, PhaseEstimate
from partsight.marks.detection.grid.harmonics import measure_carrier_phasors
from partsight.marks.stack_arrays import allocate_stack_array

HISTORY_LINES = 4  # Lines from which the next one is extrapolated.
SMOOTHING_RADIUS = 3  # In nodes along a line: enough to bridge a short run without edges.
ITERATION_COUNT = 2  # The second iteration removes the error that damping leaves.


def track_grid_locally(
    image: GreyImage, phase: PhaseEstimate, across: complex, down: complex, miss_limit: int, max_nodes: float
) -> tuple[SamplingGrid, float]:
    """Return the sampling grid, out to `miss_limit` lines beyond the carrier, and its mean phase agreement.

    `across` and `down` are the basis in pixels of `image`. Tracking stops after about `max_nodes` nodes.
    """
    middle = MAX_GRID_SIDE
    nodes = np.empty((2 * middle + 1, 2 * middle + 1), np.complex128)
    steps = np.arange(-INITIAL_RADIUS, INITIAL_RADIUS + 1)
    nodes[
        middle - INITIAL_RADIUS : middle + INITIAL_RADIUS + 1,
        middle - INITIAL_RADIUS : middle + INITIAL_RADIUS + 1,
    ] = phase.node + across * steps + down * steps[:, None]
    # Each side is the bottom of one view; all views of the square array share its centre.
    views, extents, misses = (nodes, nodes.T, nodes[::-1], nodes.T[::-1]), [INITIAL_RADIUS] * 4, [0] * 4
    total = count = 0.0
    while min(misses) < miss_limit and count < max_nodes:
        for side, view in enumerate(views):
            if extents[side] + extents[side - 2] >= MAX_GRID_SIDE:
                misses[side] = miss_limit
            if misses[side] < miss_limit:
                extents[side] += 1
                row = middle + extents[side]
                before = extents[2 if side % 2 else 3]
                after = extents[0 if side % 2 else 1]
                lines = view[row - HISTORY_LINES : row + 1, middle - before : middle + after + 1]
                response = _extrapolate_line(
                    image,
                    lines,
                    side,
                    phase.carrier_model.carriers,
                    phase.carrier_model.gains,
                    phase.mean_level,
                )
                if response * count >= MIN_RESPONSE_FRACTION * lines.shape[1] * total:
                    total, count, misses[side] = total + response, count + lines.shape[1], 0
                else:
                    misses[side] += 1
    below, right, above, left = extents
    nodes = nodes[middle - above : middle + below + 1, middle - left : middle + right + 1]
    centres = compute_cell_poses(nodes, -phase.carrier_model.peak_offset)[:, 0]
    return centres.reshape(nodes.shape).copy(), total / max(count, 1)


@kernel(allocates=False, fastmath=True)
def _extrapolate_line(
    image: GreyImage, lines: SamplingGrid, side: int, carriers: tuple[int, int], gains: tuple[float, float],
    fill_value: float,
) -> float:  # fmt: skip
    """Fill the last row of `lines` from the rows before it, and return its summed phase agreement.

    `side` is 0 for below, 1 for right, 2 for above and 3 for left.
    """
    poses = allocate_stack_array((MAX_GRID_SIDE + 1, 3), np.complex128)
    phasors = allocate_stack_array((MAX_GRID_SIDE + 1, 2), np.complex128)
    last, node_count = lines[HISTORY_LINES - 1], lines.shape[1]
    outward, sign = 1 - side % 2, 1.0 if side < 2 else -1.0
    for node in range(node_count):
        phasors[node, 0] = scale_vector(last[node] + last[node] - lines[2, node] - lines[0, node], 0.25)
    for node in range(node_count):
        total, weight = _sum_neighbourhood(phasors[:node_count, 0], node)
        stride = scale_vector(total, 1 / weight)
        before = max(node - 1, 0)
        after = min(node + 1, node_count - 1)
        poses[node, 0], poses[node, 1 + outward] = last[node] + stride, scale_vector(stride, sign)
        poses[node, 2 - outward] = scale_vector(last[after] - last[before], 1 / (after - before))
    response = 0.0
    for _ in range(ITERATION_COUNT):
        response = 0.0
        measure_carrier_phasors(image, poses[:node_count], carriers, gains, fill_value, phasors)
        for axis in range(2):
            for node in range(node_count):
                phasor = scale_vector(phasors[node, axis], 1 / (1 + compute_norm(phasors[node, axis])))
                phasors[node, axis] = complex(max(phasor.real, 0.0), phasor.imag)
                response += phasor.real / 2
            for node in range(node_count):
                total = _sum_neighbourhood(phasors[:node_count, axis], node)[0]
                poses[node, 0] += scale_vector(
                    poses[node, 1 + axis], total.imag / (2 * np.pi * (total.real + PHASE_DAMPING))
                )
    for node in range(node_count):
        lines[HISTORY_LINES, node] = poses[node, 0]
    return response


@kernel(allocates=False, fastmath=True)
def _sum_neighbourhood(values: ComplexArray, node: int) -> tuple[complex, float]:
    """Return the sum of `values` under a triangular window centred on `node`, and the sum of the weights."""
    total, weight_sum = 0j, 0.0
    for other in range(max(node - SMOOTHING_RADIUS, 0), min(node + SMOOTHING_RADIUS + 1, len(values))):
        weight = 1 - abs(other - node) / (SMOOTHING_RADIUS + 1)
        total, weight_sum = total + scale_vector(values[other], weight), weight_sum + weight
    return total, weight_sum
