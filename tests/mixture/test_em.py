import numpy as np
import pytest

from partsight.mixture.bits import pack_bits
from partsight.mixture.em import MixtureProblem
from partsight.mixture.model import ChunkedBits, MixtureParameters


@pytest.mark.parametrize("smoothing", [0, 1e-6, 0.1, 10])
def test_dropped_responsibilities_are_negligible_beside_the_pseudo_count(smoothing):
    rng = np.random.default_rng(0)
    means = rng.uniform(0.1, 0.9, (5, 60))
    bits = pack_bits(rng.random((3000, 60)) < means[rng.integers(5, size=3000)])
    mixture, chunks = MixtureParameters(np.full(5, 0.2), means), ChunkedBits(bits)
    min_log_ratio = MixtureProblem(bits, None, smoothing, 1, 0).min_log_ratio
    counts, expected = (
        mixture.compute_expected_counts(chunks, None, ratio) for ratio in (min_log_ratio, -40.0)
    )
    assert np.abs(counts.ones - expected.ones).max() <= 1e-5 * smoothing
    assert counts.log_likelihood == pytest.approx(expected.log_likelihood, rel=1e-12)
