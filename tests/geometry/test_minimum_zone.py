import numpy as np
import pytest
from scipy.optimize import linprog

from partsight.geometry.fitting.minimum_zone import fit_contacting_step, minimise_maximum, minimise_range


@pytest.mark.parametrize(("count", "noise_mm"), [(8, 0.01), (300, 0.01), (300, 0.0)])
def test_minimum_zone_equals_linear_programme(count, noise_mm):
    rng = np.random.default_rng(count)
    jacobian = rng.uniform(-1, 1, (count, 4)) * [1, 1, 0.02, 0]
    residuals = 0.3 * jacobian[:, 0] ** 2 + 0.2 * jacobian[:, 1] + rng.normal(0, noise_mm, count)
    ones, zeros = np.ones((count, 1)), np.zeros((count, 1))
    matrix = np.block([[jacobian, -ones, zeros], [-jacobian, zeros, ones]])
    expected = linprog([0, 0, 0, 0, 1, -1], matrix, np.append(-residuals, residuals), bounds=(None, None)).fun
    step = minimise_range(residuals, jacobian)
    assert np.ptp(residuals + jacobian @ step) == pytest.approx(expected, abs=1e-7)
    assert step[3] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("seed", range(10))
def test_perfect_cylinder_has_zone_of_no_width(seed):
    rng = np.random.default_rng(seed)
    angles, heights = rng.uniform(-np.pi, np.pi, (2, 600))
    radial = np.column_stack([np.cos(angles), np.sin(angles)])
    jacobian = np.hstack([radial, radial * heights[:, None] / 30]) @ rng.normal(size=(4, 6))
    residuals = jacobian @ rng.normal(0, 0.05, 6) + 0.1
    assert np.ptp(residuals + jacobian @ minimise_range(residuals, jacobian)) < 1e-6


def test_constraint_bounds_the_step():
    constraints = np.array([-0.25]), np.array([[-1.0]])
    assert minimise_maximum(np.array([1.0, -1.0]), np.array([[1.0], [-1.0]]), constraints) == pytest.approx(
        [-0.25]
    )


def test_contacting_line_does_not_rock_on_a_convex_profile():
    x = np.linspace(-1, 1, 101)
    step = fit_contacting_step(0.5 - 0.2 * x**2, np.column_stack([np.ones(len(x)), x]))
    assert step == pytest.approx([-0.5, 0], abs=1e-6)
