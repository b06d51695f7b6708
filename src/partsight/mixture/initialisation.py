"""Initial mixtures for EM, with components at well separated samples as in greedy k-means++."""

import numpy as np
from numpy.typing import NDArray

from partsight.mixture.bits import PackedBits
from partsight.mixture.model import ChunkedBits, MixtureParameters
from partsight.mixture.packed_matmul import DigitMatrix, Float64Array, group_terms, ungroup_columns

_SUBSAMPLE_BITS = 4_000_000  # Initialisation then costs about one or two iterations of a large fit.
_SUBSAMPLE_ROW_RANGE = (200, 4000)  # Keeps very wide and very narrow inputs at a usable row count.
_MIN_ROWS_PER_COMPONENT = 12  # An average component is then almost surely in the subsample.
_SEED_TRIAL_COUNT = 8  # Greedy k-means++ needs about 2 + log(components) trials for each seed.
_SEED_WEIGHT = 0.4  # The rest is the overall mean, so that no initial probability is 0 or 1.
# With fewer features, random means find the best optimum more often than seeded ones.
_JITTER_FEATURE_COUNT = 28
_MAX_JITTER = 0.95  # Keeps some weight on the seeds.


def draw_initial_mixture(
    bits: PackedBits, sample_weights: Float64Array | None, component_count: int, rng: np.random.Generator
) -> MixtureParameters:
    """Return an equally weighted mixture of `component_count` components, seeded at rows of `bits`."""
    sample, weights = _subsample_distinct_rows(bits, sample_weights, component_count, rng)
    signs = sample.unpack_signs()
    seeds = signs[_select_seed_rows(sample, signs, weights, component_count, rng)]
    overall = MixtureParameters(np.ones(1), np.full((1, bits.n_features), 0.5)).compute_expected_counts(
        ChunkedBits(sample), weights
    )
    mean = (overall.ones + 0.5) / (overall.known + 1)
    means = np.where(seeds == 0, mean, mean + _SEED_WEIGHT * ((seeds > 0) - mean))
    jitter = min(_MAX_JITTER, rng.random() * (_JITTER_FEATURE_COUNT / bits.n_features) ** 2)
    return MixtureParameters(
        np.full(component_count, 1 / component_count), means + jitter * (rng.random(means.shape) - means)
    )


def _subsample_distinct_rows(
    bits: PackedBits, weights: Float64Array | None, component_count: int, rng: np.random.Generator
) -> tuple[PackedBits, Float64Array]:
    """Return the distinct rows of a subsample of `bits`, with their total weights.

    Neither the order nor the repetition of rows then changes a small fit.
    """
    size = max(
        int(np.clip(_SUBSAMPLE_BITS // bits.n_features, *_SUBSAMPLE_ROW_RANGE)),
        _MIN_ROWS_PER_COMPONENT * component_count,
    )
    if len(bits) > size:
        probabilities = None if weights is None else weights / weights.sum()
        bits, weights = bits[np.sort(rng.choice(len(bits), size, p=probabilities))], None
    elif weights is not None:
        bits, weights = bits[weights > 0], weights[weights > 0]
    rows = np.ascontiguousarray(np.hstack(bits.split_planes()))
    _, first, inverse = np.unique(
        rows.view(f"V{rows.shape[1]}")[:, 0], return_index=True, return_inverse=True
    )
    return bits[first], np.bincount(inverse, weights).astype(float)


def _select_seed_rows(
    sample: PackedBits, signs: NDArray[np.int8], weights: Float64Array, count: int, rng: np.random.Generator
) -> list[int]:
    """Return `count` row indices of `sample` by greedy k-means++; `signs` is `sample` unpacked.

    Each is the best of a few rows, drawn by `weights` times the squared distance to the earlier seeds.
    """
    digits = DigitMatrix.from_bits(
        PackedBits(sample.values, sample.n_features, np.packbits(signs != 0, axis=1))
    )
    known_counts = np.count_nonzero(signs, axis=1)[:, None]
    min_distances = 2.0 * known_counts
    seeds: list[int] = []
    for _ in range(count):
        probabilities = weights * (min_distances[:, 0] ** 2 + 1e-9)
        drawn = rng.choice(
            len(sample), _SEED_TRIAL_COUNT if seeds else 1, p=probabilities / probabilities.sum()
        )
        terms = group_terms(signs[drawn], -signs[drawn])
        agreement = ungroup_columns(digits.multiply(terms, np.zeros_like(terms[:, 0])), len(drawn)).T
        distances = np.minimum(min_distances, known_counts - agreement)
        best = int(np.argmin(weights @ distances**2))
        seeds.append(int(drawn[best]))
        min_distances = distances[:, [best]]
    return seeds
