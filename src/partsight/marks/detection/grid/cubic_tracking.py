"""Grid tracking with a global model: a bivariate cubic, refitted per line, fits perspective and curvature."""

import numpy as np
from numpy.typing import NDArray

from partsight._jit import kernel
from partsight.geometry.linear_solver import solve_in_place
from partsight.marks.arithmetic import compute_norm, erase_literal, scale_vector
from partsight.marks.array_types import ComplexArray, Float64Array, GreyImage, SamplingGrid
from partsight.marks.detection.grid.grid_phase import PhaseEstimate
from partsight.marks.detection.grid.harmonics import measure_carrier_phasors
from partsight.marks.stack_arrays import allocate_stack_array

INITIAL_RADIUS = 3  # Nodes on each side of the first that the affine basis places accurately enough.
MAX_GRID_SIDE = 152  # The largest symbol, 144 modules, and a margin.
# A line whose response is below this fraction of the mean so far is outside the symbol.
MIN_RESPONSE_FRACTION = 0.33
# Below it the phases are noisy, so the prior on the cubic is strengthened.
REFERENCE_COHERENCE = 8.0
NODE_SIGMA = 0.08  # Position error, in modules, of a node of weight 1.
# Modules per unit of the cubic's variables, which keeps the equations well conditioned.
COORDINATE_SCALE = 10.0

_TERM_COUNT = 10
# Exponents of u and v in each term.
_POWERS = np.array([(0, 1, 0, 2, 1, 0, 3, 2, 1, 0), (0, 0, 1, 0, 1, 2, 0, 1, 2, 3)])
# Prior standard deviation of the coefficients of each degree, in modules.
_PRIOR_SIGMAS = np.array([1.0, 0.6, 0.4, 0.2])[_POWERS.sum(0)]
_IDENTITY_CUBIC = COORDINATE_SCALE * np.eye(_TERM_COUNT)[1:3]
_PRIOR = np.eye(_TERM_COUNT, _TERM_COUNT + 1) + np.eye(_TERM_COUNT + 1)[-1] * _IDENTITY_CUBIC[:, :, None]
_PRIOR *= (NODE_SIGMA / _PRIOR_SIGMAS[:, None]) ** 2

type AffineFrame = tuple[complex, complex, complex]
"""(origin, across, down): node (u, v) is at origin + across * cubic[0](u, v) + down * cubic[1](u, v)."""


def track_grid_with_cubic(
    image: GreyImage, phase: PhaseEstimate, across: complex, down: complex, miss_limit: int, max_nodes: float,
    stiffness: float, gain: float,
) -> tuple[SamplingGrid, float]:  # fmt: skip
    """Return the sampling grid, out to `miss_limit` lines beyond the carrier, and its mean phase agreement.

    `across` and `down` are the basis in pixels of `image`. `stiffness` scales the prior on the cubic, and
    `gain` the carrier amplitudes. Tracking stops after about `max_nodes` nodes.
    """
    carriers, gains, peak_offset = phase.carrier_model
    affine_frame = (phase.node, across, down)
    bounds = np.array([-INITIAL_RADIUS, -INITIAL_RADIUS, INITIAL_RADIUS, INITIAL_RADIUS])
    cubic = _IDENTITY_CUBIC.copy()
    prior = _PRIOR * (stiffness * (REFERENCE_COHERENCE / max(phase.coherence, 1)) ** 3)
    phase_agreement = _expand_bounds(
        image, affine_frame, carriers, (gains[0] * gain, gains[1] * gain), phase.mean_level, miss_limit,
        int(min(MAX_GRID_SIDE**2, max_nodes)), bounds, prior, cubic,
    )  # fmt: skip
    left, top, right, bottom = bounds.tolist()
    grid = np.empty((bottom - top + 1, right - left + 1), np.complex128)
    _evaluate_grid(affine_frame, cubic, complex(left, top) - peak_offset, grid)
    return grid, phase_agreement


@kernel(allocates=False, fastmath=True)
def _expand_bounds(
    image: GreyImage, affine_frame: AffineFrame, carriers: tuple[int, int], gains: tuple[float, float],
    fill_value: float, miss_limit: int, max_nodes: int, bounds: NDArray[np.intp],
    equations: Float64Array, cubic: Float64Array,
) -> float:  # fmt: skip
    """Expand `bounds` (left, top, right, bottom) until each side has `miss_limit` consecutive weak lines.

    `equations`, (2, terms, terms + 1), are the normal equations of `cubic`, initialised to the prior. Return
    the mean phase agreement of the accepted nodes, from 0 to about 0.5.
    """
    misses = allocate_stack_array((4,), np.intp)
    misses[0] = misses[1] = misses[2] = misses[3] = 0
    total, count = 0.0, (2 * INITIAL_RADIUS + 1) ** 2
    for line in range(-INITIAL_RADIUS, INITIAL_RADIUS + 1):
        total += _accumulate_line(
            image, affine_frame, carriers, gains, fill_value, erase_literal(0), line, bounds, cubic, equations
        )
    visited, previously_visited = count, -1
    while previously_visited < visited:
        _refit_cubic(equations, cubic)
        previously_visited = visited
        for side in range(4):
            axis = 1 - side % 2  # The axis parallel to the new line.
            if (
                visited >= max_nodes
                or misses[side] >= miss_limit
                or bounds[3 - axis] - bounds[1 - axis] >= MAX_GRID_SIDE
            ):
                continue
            bounds[side] += 1 if side > 1 else -1
            response = _accumulate_line(
                image, affine_frame, carriers, gains, fill_value, axis, bounds[side], bounds, cubic, equations
            )
            node_count = bounds[2 + axis] - bounds[axis] + 1
            visited += node_count
            if response > MIN_RESPONSE_FRACTION * node_count * total / count:
                total, count, misses[side] = total + response, count + node_count, 0
            else:
                misses[side] += 1
    return total / count


@kernel(allocates=False, fastmath=True)
def _accumulate_line(
    image: GreyImage, affine_frame: AffineFrame, carriers: tuple[int, int], gains: tuple[float, float],
    fill_value: float, line_axis: int, line: int, bounds: NDArray[np.intp],
    cubic: Float64Array, equations: Float64Array,
) -> float:  # fmt: skip
    """Add row (`line_axis` 0) or column `line` to `equations`; return its summed phase agreement."""
    curve = allocate_stack_array((2, 4), np.complex128)
    factors = allocate_stack_array((_TERM_COUNT,), np.float64)
    poses = allocate_stack_array((MAX_GRID_SIDE + 1, 3), np.complex128)
    # Each cubic's value, and its derivative along its own axis.
    predictions = allocate_stack_array((MAX_GRID_SIDE + 1, 2), np.complex128)
    phasors = allocate_stack_array((MAX_GRID_SIDE + 1, 2), np.complex128)
    moments = allocate_stack_array((2, 7), np.float64)
    first, node_count = bounds[line_axis], bounds[2 + line_axis] - bounds[line_axis] + 1
    _restrict_cubic_to_line(cubic, line_axis, line / COORDINATE_SCALE, factors, curve)
    for node in range(node_count):
        t = (first + node) / COORDINATE_SCALE
        position, outward = _evaluate_cubic(curve[0], t), _evaluate_cubic(curve[1], t)
        tangent = scale_vector(
            curve[0, 1] + scale_vector(curve[0, 2], 2 * t) + scale_vector(curve[0, 3], 3 * t * t),
            1 / COORDINATE_SCALE,
        )
        across, down = (outward, tangent) if line_axis else (tangent, outward)
        predictions[node, 0] = complex(position.real, across.real)
        predictions[node, 1] = complex(position.imag, down.imag)
        poses[node, 0] = affine_frame[0] + _transform_vector(affine_frame, position)
        poses[node, 1] = _transform_vector(affine_frame, across)
        poses[node, 2] = _transform_vector(affine_frame, down)
    measure_carrier_phasors(image, poses[:node_count], carriers, gains, fill_value, phasors)
    response = 0.0
    for axis in range(2):
        # On one line, the normal equations depend only on the moments of the position along it.
        for power in range(7):
            moments[0, power] = moments[1, power] = 0
        for node in range(node_count):
            phasor = scale_vector(phasors[node, axis], 1 / (1 + compute_norm(phasors[node, axis])))
            response += phasor.real / 2
            weight, t = max(phasor.real, 0.0), (first + node) / COORDINATE_SCALE
            target = (
                weight * predictions[node, axis].real
                + phasor.imag / (2 * np.pi) * predictions[node, axis].imag
            )
            for power in range(7):
                moments[0, power] += weight
                moments[1, power] += target if power < 4 else 0.0
                weight, target = weight * t, target * t
        powers = _POWERS[line_axis]
        for row in range(_TERM_COUNT):
            sums, equation = moments[0, powers[row] :], equations[axis, row]
            for column in range(row, _TERM_COUNT):
                equation[column] += factors[row] * factors[column] * sums[np.uint64(powers[column])]
            equation[_TERM_COUNT] += factors[row] * moments[1, powers[row]]
    return response


@kernel(allocates=False, fastmath=True)
def _restrict_cubic_to_line(
    cubic: Float64Array, line_axis: int, line: float, factors: Float64Array, curve: ComplexArray
) -> None:
    """Fill the (2, 4) `curve` with the coefficients of `cubic` along `line`, and of its cross derivative.

    The real and imaginary parts are the two coordinates. `factors` receives the part of each term that is
    constant on the line.
    """
    for power in range(4):
        curve[0, power] = curve[1, power] = 0
    values, derivatives = (1.0, line, line * line, line * line * line), (0.0, 1.0, 2 * line, 3 * line * line)
    for term in range(_TERM_COUNT):
        power, fixed = _POWERS[line_axis, term], _POWERS[1 - line_axis, term]
        pair, factors[term] = complex(cubic[0, term], cubic[1, term]), values[fixed]
        curve[0, power] += scale_vector(pair, values[fixed])
        curve[1, power] += scale_vector(pair, derivatives[fixed] / COORDINATE_SCALE)


@kernel(allocates=False, inline=True, fastmath=True)
def _evaluate_cubic(curve: ComplexArray, t: float) -> complex:
    """Return the polynomial with the four ascending coefficients `curve` at `t`."""
    return curve[0] + scale_vector(curve[1] + scale_vector(curve[2] + scale_vector(curve[3], t), t), t)  # type: ignore[no-any-return]


@kernel(allocates=False, inline=True, fastmath=True)
def _transform_vector(affine_frame: AffineFrame, vector: complex) -> complex:
    """Convert `vector` from modules to pixels by the linear part of `affine_frame`."""
    return scale_vector(affine_frame[1], vector.real) + scale_vector(affine_frame[2], vector.imag)


@kernel(allocates=False, fastmath=True)
def _refit_cubic(equations: Float64Array, cubic: Float64Array) -> None:
    """Solve both systems of `equations` into `cubic`, and leave them intact for further lines."""
    system = allocate_stack_array((_TERM_COUNT, _TERM_COUNT + 1), np.float64)
    for axis in range(2):
        for row in range(_TERM_COUNT):
            for column in range(_TERM_COUNT + 1):
                system[row, column] = equations[axis, row, column]
        solve_in_place(system, cubic[axis])


@kernel(allocates=False, fastmath=True)
def _evaluate_grid(
    affine_frame: AffineFrame, cubic: Float64Array, top_left: complex, grid: SamplingGrid
) -> None:
    """Fill `grid` with the image positions under `cubic` of the nodes from `top_left` (in modules)."""
    curve = allocate_stack_array((2, 4), np.complex128)
    factors = allocate_stack_array((_TERM_COUNT,), np.float64)
    for row in range(grid.shape[0]):
        _restrict_cubic_to_line(
            cubic, erase_literal(0), (top_left.imag + row) / COORDINATE_SCALE, factors, curve
        )
        for column in range(grid.shape[1]):
            grid[row, column] = affine_frame[0] + _transform_vector(
                affine_frame, _evaluate_cubic(curve[0], (top_left.real + column) / COORDINATE_SCALE)
            )
