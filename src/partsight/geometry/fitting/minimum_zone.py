"""Minimum-zone and contacting fits of a linear model, `residuals + jacobian @ step`.

Each reduces to the projection of a point onto a polyhedron, by the dual active-set method of Goldfarb and
Idnani (1983). SciPy's `linprog` takes longer to start than this takes to finish, and its `nnls` returns
infeasible points when a zone has no width. Of several optimal steps the smallest is returned, so a motion
that the points do not determine stays at zero.
"""

import numpy as np

from partsight.geometry.arrays import Floats

# The proximal step length over the residuals' magnitude. A linear programme is solved exactly once this is
# large enough (Mangasarian, 1984); a much larger one loses digits.
PROXIMAL_RATIO = 300.0
MAX_PROXIMAL_STEP_COUNT = 8  # One step nearly always reaches the optimum, and a second confirms it.
CONVERGENCE_FRACTION = 1e-7  # Of the residuals' magnitude.
MIN_MAGNITUDE_MM = 1e-9  # Smaller residuals are rounding.
# A step that changes the residuals by under this fraction of its length is nearly a symmetry, and is damped.
MIN_SENSITIVITY = 2e-3
FEASIBILITY_FRACTION = 1e-10  # Of the projected point's magnitude: a smaller violation is rounding.
MIN_PIVOT = 1e-7  # A constraint that differs by less from those that are active depends on them.
MAX_ITERATION_COUNT = 500  # Of one projection, which needs several for each unknown.


def minimise_maximum(
    residuals: Floats, jacobian: Floats, constraints: tuple[Floats, Floats] | None = None
) -> Floats:
    """Return the (k,) step that minimises the maximum of (n,) `residuals + jacobian @ step`.

    `constraints` is further residuals and their Jacobian, which must stay at or below zero. They must hold
    for a zero step.
    """
    column_count = jacobian.shape[1]
    magnitude = float(np.ptp(residuals))
    if column_count == 0 or magnitude < MIN_MAGNITUDE_MM:
        return np.zeros(column_count)
    # The last unknown is the maximum itself, measured from its value at a zero step.
    matrix, bounds = np.column_stack([jacobian, -np.ones(len(residuals))]), residuals.max() - residuals
    if constraints is not None:
        matrix = np.vstack([matrix, np.pad(constraints[1], ((0, 0), (0, 1)))])
        bounds = np.append(bounds, -constraints[0])
    whitening = _compute_whitening(matrix[:, :-1], MIN_SENSITIVITY)
    matrix[:, :-1] = matrix[:, :-1] @ whitening
    solution, descent = np.zeros(column_count + 1), np.eye(column_count + 1)[-1] * PROXIMAL_RATIO * magnitude
    for _ in range(MAX_PROXIMAL_STEP_COUNT):
        previous, solution = solution, _project_onto_polyhedron(solution - descent, matrix, bounds)
        if previous[-1] - solution[-1] < CONVERGENCE_FRACTION * magnitude:
            break
    return np.asarray(whitening @ solution[:-1])


def minimise_magnitude(
    residuals: Floats, jacobian: Floats, constraints: tuple[Floats, Floats] | None = None
) -> Floats:
    """Return the (k,) step that minimises the largest magnitude of (n,) `residuals + jacobian @ step`."""
    return minimise_maximum(np.append(residuals, -residuals), np.vstack([jacobian, -jacobian]), constraints)


def minimise_range(
    residuals: Floats, jacobian: Floats, constraints: tuple[Floats, Floats] | None = None
) -> Floats:
    """Return the (k,) step that minimises the peak-to-valley range of (n,) `residuals + jacobian @ step`."""
    if constraints is not None:
        constraints = constraints[0], np.pad(constraints[1], ((0, 0), (0, 1)))
    design = np.column_stack([jacobian - jacobian.mean(axis=0), np.ones(len(residuals))])
    return minimise_magnitude(residuals - residuals.mean(), design, constraints)[:-1]


def fit_contacting_step(residuals: Floats, jacobian: Floats) -> Floats:
    """Return the (k,) least-squares step that leaves none of (n,) `residuals + jacobian @ step` positive.

    Some step must lower every residual.
    """
    whitening = _compute_whitening(jacobian, MIN_SENSITIVITY**2)
    design = jacobian @ whitening
    unconstrained = -design.T @ residuals / len(residuals)
    return np.asarray(whitening @ _project_onto_polyhedron(unconstrained, design, -residuals))


def _compute_whitening(jacobian: Floats, min_sensitivity: float) -> Floats:
    """Return the (k, k) matrix that makes the columns of `jacobian` orthogonal, with unit RMS at most."""
    eigenvalues, eigenvectors = np.linalg.eigh(jacobian.T @ jacobian / len(jacobian))
    return np.asarray(eigenvectors / np.sqrt(eigenvalues.clip(min=min_sensitivity**2)))


def _project_onto_polyhedron(point: Floats, matrix: Floats, bounds: Floats) -> Floats:
    """Return the x nearest to (k,) `point` with `matrix @ x <= bounds`; `point` itself if there is none."""
    solution, active, multipliers = point, list[int](), np.zeros(0)
    tolerance = FEASIBILITY_FRACTION * float(np.abs(point).max()) + MIN_MAGNITUDE_MM
    row = None  # The violated constraint that is being added. Its multiplier is the last.
    for _ in range(MAX_ITERATION_COUNT):
        if row is None:
            violations = matrix @ solution - bounds
            if violations[row := int(violations.argmax())] <= tolerance:
                return solution
            multipliers = np.append(multipliers, 0.0)
        weights = np.linalg.lstsq(matrix[active].T, matrix[row])[0]
        direction = matrix[row] - weights @ matrix[active]
        square = float(direction @ direction)
        full_length = (matrix[row] @ solution - bounds[row]) / square if square > MIN_PIVOT**2 else np.inf
        # An active constraint is released when its multiplier reaches zero.
        ratios = np.where(weights > MIN_PIVOT, multipliers[:-1] / weights.clip(min=MIN_PIVOT), np.inf)
        if np.isinf(length := min(full_length, ratios.min(initial=np.inf))):
            break
        solution, multipliers = solution - length * direction, multipliers - length * np.append(weights, -1.0)
        if length == full_length:
            active, row = [*active, row], None
        else:
            del active[released := int(ratios.argmin())]
            multipliers = np.delete(multipliers, released)
    return point
