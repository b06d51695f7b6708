import numpy as np
import pytest

from partsight.geometry.fitting.linear import compute_median, fit_with_trimming, solve_masked_fit


@pytest.mark.parametrize("count", [1, 2, 3, 10, 101, 5000])
def test_median_equals_numpy(count):
    rng = np.random.default_rng(count)
    for values in (rng.normal(size=count), rng.integers(3, size=count), np.arange(count), np.zeros(count)):
        assert compute_median(values) == np.median(values)


def test_masked_fit_equals_the_normal_equations():
    rng = np.random.default_rng(0)
    design, values, mask = rng.normal(size=(7, 200)), rng.normal(size=200), rng.random(200) < 0.8
    fit, information = solve_masked_fit(design, values, mask, np.arange(7.0)), (design * mask) @ design.T
    inverse = np.linalg.inv(information + np.diag(np.arange(7.0)))
    assert fit.unit_covariance == pytest.approx(inverse)
    assert fit.coefficients == pytest.approx(inverse @ (design * mask) @ values)
    assert fit.residuals == pytest.approx(values - fit.coefficients @ design)
    assert fit.projections @ fit.whitening == pytest.approx(fit.coefficients)


def test_masked_fit_rejects_mismatched_shapes():
    with pytest.raises(ValueError, match="does not match"):
        solve_masked_fit(np.ones((2, 5)), np.ones(4), np.ones(5, bool), np.zeros(2))


def test_trimmed_fit_ignores_outliers_and_a_dependent_row():
    rng = np.random.default_rng(0)
    x = np.linspace(-50, 50, 400)
    values = 0.3 + 0.001 * x + rng.normal(0, 0.01, len(x)) + 2.0 * (is_outlier := rng.random(len(x)) < 0.1)
    fit = fit_with_trimming(np.array([np.ones(len(x)), x, x]), values, np.full(3, 1e-9), 0.01)
    assert (fit.is_inlier == ~is_outlier).all()
    assert values - fit.residuals == pytest.approx(0.3 + 0.001 * x, abs=0.003)
