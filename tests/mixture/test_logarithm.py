import numpy as np

from partsight.mixture.logarithm import take_logarithms


def test_logarithms_match_numpy_to_double_precision():
    small = 10 ** np.random.default_rng(0).uniform(-17, 0, 5000)
    values = np.concatenate([small, 1 - small, [0, 0.5, np.sqrt(0.5), 1]])
    expected = np.log(np.maximum(values, 1e-15))
    take_logarithms(values, 1e-15)
    np.testing.assert_allclose(values, expected, rtol=1e-15)
