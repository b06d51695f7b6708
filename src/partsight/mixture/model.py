"""A mixture's parameters, and the pass over the samples that scores them and computes the E-step."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from partsight._threads import map_in_threads
from partsight.mixture.bits import PackedBits
from partsight.mixture.logarithm import take_logarithms
from partsight.mixture.packed_matmul import DigitMatrix, Float64Array, group_terms, ungroup_columns
from partsight.mixture.simd_vector import LANE_COUNT, allocate_aligned_zeros
from partsight.mixture.softmax import MIN_LOG_RATIO, normalise_scores

MIN_PROBABILITY = 1e-15  # Keeps logarithms finite, and 1 - p distinct from 1.
_CHUNK_ROWS = 8192  # Amortises building the lookup tables, while the scores stay in the CPU cache.
_CHUNKS_PER_SHARD = 2  # Per thread task. Fixed, so that sums round alike on any number of cores.
_MAX_SHARDS = 64  # Bounds the memory for the shards' partial counts.
_MAX_CACHED_BYTES = 16 << 20  # Larger inputs are converted again in every pass, not copied.


@dataclass(frozen=True, slots=True, eq=False)
class ExpectedCounts:
    """The sufficient statistics of an E-step, and the samples' weighted log-likelihood."""

    log_likelihood: float
    samples: Float64Array  # (components,)
    ones: Float64Array  # (components, features)
    known: Float64Array  # (components, features), or (components, 1) if every bit is known.

    def __add__(self, other: ExpectedCounts) -> ExpectedCounts:
        return ExpectedCounts(
            self.log_likelihood + other.log_likelihood,
            self.samples + other.samples,
            self.ones + other.ones,
            self.known + other.known,
        )


class ChunkedBits:
    """Packed samples, converted to the layout of `packed_matmul` one chunk at a time."""

    def __init__(self, bits: PackedBits) -> None:
        self.bits = bits
        self._cache: dict[range, DigitMatrix] = {}

    def get_digits(self, rows: range) -> DigitMatrix:
        """Return the digit matrix of `rows`, cached if the input is small."""
        digits = self._cache.get(rows) or DigitMatrix.from_bits(self.bits[rows.start : rows.stop])
        if self.bits.values.nbytes <= _MAX_CACHED_BYTES:
            self._cache[rows] = digits
        return digits


@dataclass(frozen=True, eq=False)
class MixtureParameters:
    """P(V) = sum_i weights_i prod_j means_ij^V_j (1 - means_ij)^(1 - V_j), over the known bits of V."""

    weights: Float64Array  # (components,)
    means: Float64Array  # (components, features)

    @cached_property
    def log_probabilities(self) -> Float64Array:
        """The (2, components, features) logarithms of the probability of a one, and of a zero."""
        probabilities = np.empty((2, *self.means.shape))
        probabilities[0] = self.means
        np.subtract(1, self.means, out=probabilities[1])
        take_logarithms(probabilities.reshape(-1), MIN_PROBABILITY)
        return probabilities

    def iterate_log_joint(self, bits: PackedBits) -> Iterator[Float64Array]:
        """Yield log P(sample, component) as a (samples, components) array for each chunk of `bits`."""
        scorer = _ChunkScorer(self, bits)
        for rows in _split_into_chunks(range(len(bits))):
            scores = scorer.compute_scores(ChunkedBits(bits).get_digits(rows))
            yield ungroup_columns(scores, len(self.weights)).T

    def compute_expected_counts(
        self,
        chunks: ChunkedBits,
        sample_weights: Float64Array | None = None,
        min_log_ratio: float = MIN_LOG_RATIO,
    ) -> ExpectedCounts:
        """Run the E-step on `chunks`, holding the responsibilities of one chunk at a time.

        A responsibility counts as 0 from `min_log_ratio` relative to the sample's largest.
        """
        scorer, bits = _ChunkScorer(self, chunks.bits), chunks.bits
        shard_rows = _CHUNK_ROWS * max(_CHUNKS_PER_SHARD, -(-len(bits) // (_CHUNK_ROWS * _MAX_SHARDS)))
        shards = [range(len(bits))[start : start + shard_rows] for start in range(0, len(bits), shard_rows)]
        return reduce(
            ExpectedCounts.__add__,
            map_in_threads(
                lambda rows: scorer.accumulate_counts(chunks, rows, sample_weights, min_log_ratio), shards
            ),
        )


class _ChunkScorer:
    """A mixture's log-probabilities, laid out for multiplication with packed bits."""

    def __init__(self, mixture: MixtureParameters, bits: PackedBits) -> None:
        self.shape = mixture.means.shape
        log_one, log_zero = mixture.log_probabilities
        with np.errstate(divide="ignore"):
            offsets = np.log(mixture.weights)
        planes = [log_one, log_zero]
        if bits.known is None:
            offsets += log_zero.sum(axis=1)
            planes = [log_one - log_zero]
        self.log_terms = group_terms(*planes)
        self.offsets = np.full((len(self.log_terms), 1, LANE_COUNT), -np.inf)
        self.offsets.flat[: len(offsets)] = offsets

    def compute_scores(self, digits: DigitMatrix) -> Float64Array:
        """Return the (groups, rows, LANE_COUNT) log joint probabilities of one chunk's `digits`."""
        return digits.multiply(self.log_terms, self.offsets)

    def accumulate_counts(
        self, chunks: ChunkedBits, shard: range, sample_weights: Float64Array | None, min_log_ratio: float
    ) -> ExpectedCounts:
        """Return the expected counts of the rows `shard` of `chunks`, weighted by `sample_weights`."""
        (component_count, feature_count), sums = self.shape, allocate_aligned_zeros(*self.log_terms.shape)
        log_likelihood, sample_counts = 0.0, np.zeros((len(self.offsets), LANE_COUNT))
        for rows in _split_into_chunks(shard):
            digits = chunks.get_digits(rows)
            responsibilities, weights = self.compute_scores(digits), np.ones(len(rows))
            if sample_weights is not None:
                weights *= sample_weights[rows.start : rows.stop]
            log_likelihood += normalise_scores(responsibilities, weights, sample_counts, min_log_ratio)
            digits.add_transposed_product(responsibilities, sums)
        plane_count, sample_counts = digits.radix - 1, sample_counts.ravel()[:component_count]
        ones, *zeros = (
            ungroup_columns(sums[:, plane : feature_count * plane_count : plane_count], component_count)
            for plane in range(plane_count)
        )
        return ExpectedCounts(
            log_likelihood, sample_counts, ones, ones + zeros[0] if zeros else sample_counts[:, None]
        )


def _split_into_chunks(rows: range) -> Iterator[range]:
    """Yield consecutive subranges of `rows` with at most `_CHUNK_ROWS` rows each."""
    return (range(start, min(start + _CHUNK_ROWS, rows.stop)) for start in rows[::_CHUNK_ROWS])
