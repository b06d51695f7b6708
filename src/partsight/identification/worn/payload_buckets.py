"""Splits the register into buckets of similar payloads, and finds the constant bits of each bucket."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np
from numpy.typing import NDArray

from partsight.catalogue.mark_registry import PayloadSeries
from partsight.identification.worn.batch_encoder import Bytes, EncodationPlan, encode_payloads
from partsight.identification.worn.encodation_plans import enumerate_encodation_plans
from partsight.marks.codec.sizes import SIZES, SymbolSize
from partsight.mixture.bits import PackedBits
from partsight.mixture.packed_matmul import DigitMatrix

# With several Reed-Solomon blocks, siblings share most ECC codewords, which then prove nothing.
MATCHED_SIZES = tuple(size for size in SIZES if size.block_count == 1)
MAX_BUCKET_SIZE = 8192  # Bounds the payloads that are encoded for one retrieved bucket.
MAX_BUCKET_COUNT = 2048  # Beyond this, parts share buckets: retrieval becomes coarser, not slower.
# A codeword holds at most two digits.
_MAX_PAYLOAD_BYTES = 2 * max(size.data_codeword_count for size in MATCHED_SIZES)
# A bucket's samples: both ends, and golden-ratio steps, which cannot alias with a counter's digits.
_SAMPLE_POSITIONS = np.append(np.arange(11) * (5**0.5 - 1) / 2 % 1, 1)


@dataclass(frozen=True, slots=True, eq=False)
class LengthGroup:
    """All registered payloads of one byte length in one `codec`."""

    payloads: Bytes  # (n, length)
    codec: str
    part_indices: NDArray[np.int32]  # (n,), indices into the sorted part names.
    bucket_bounds: NDArray[np.intp]  # Bucket b is the rows from bucket_bounds[b] to bucket_bounds[b + 1].
    samples: Bytes  # (samples, buckets, length)
    plans: Sequence[EncodationPlan]


@dataclass(frozen=True, slots=True, eq=False)
class BucketTemplates:
    """For one symbol size, a row for each bucket under each plan that encodes it differently."""

    constant_bits: DigitMatrix  # A data bit that varies within its bucket is unknown.
    sources: NDArray[np.intp]  # (rows, 3): the indices of length group, plan and bucket.
    log_sizes: NDArray[np.float64]  # The logarithm of each bucket's payload count.


def group_payloads_by_length(
    register: Sequence[PayloadSeries], index_by_part: dict[str, int]
) -> list[LengthGroup]:
    """Return the payloads of `register`, in UTF-8 and in Latin-1, grouped by codec and byte length."""
    encoded_series = [("utf-8", series) for series in register]
    encoded_series += [("latin-1", other) for series in register for other in _transcode_to_latin_1(series)]
    encoded_series = [pair for pair in encoded_series if pair[1].payloads.shape[1] <= _MAX_PAYLOAD_BYTES]
    parts_per_bucket = -(-len(encoded_series) // MAX_BUCKET_COUNT)

    def get_group_key(pair: tuple[str, PayloadSeries]) -> tuple[str, int]:
        return pair[0], pair[1].payloads.shape[1]

    return [
        _build_length_group([series for _, series in pairs], codec, index_by_part, parts_per_bucket)
        for (codec, _), pairs in groupby(sorted(encoded_series, key=get_group_key), get_group_key)
    ]


def build_templates(groups: Sequence[LengthGroup], size: SymbolSize) -> BucketTemplates | None:
    """Return the templates of all `groups` for symbols of `size`, or None if no payload fits."""
    masks, sources, sizes = [], [], []
    for group_index, group in enumerate(groups):
        if group.payloads.shape[1] > 2 * size.data_codeword_count + len(b"[)>_06___"):
            continue
        previous_digests: list[NDArray[np.uint64]] = []
        for plan_index, plan in enumerate(group.plans):
            constant_bits, fits, digest = _find_constant_bits(group, plan, size)
            buckets = np.flatnonzero(fits & ~np.any([digest == other for other in previous_digests], axis=0))
            previous_digests.append(digest)
            masks.append(constant_bits[buckets])
            sources.append(np.column_stack(np.broadcast_arrays(group_index, plan_index, buckets)))
            sizes.append(np.diff(group.bucket_bounds)[buckets])
    if not sum(map(len, masks)):
        return None
    ones, zeros = np.hsplit(np.concatenate(masks), 2)
    bits = PackedBits(ones, 8 * size.data_codeword_count, ones | zeros)
    return BucketTemplates(
        DigitMatrix.from_bits(bits), np.concatenate(sources), np.log(np.concatenate(sizes))
    )


def _find_constant_bits(
    group: LengthGroup, plan: EncodationPlan, size: SymbolSize
) -> tuple[Bytes, NDArray[np.bool_], NDArray[np.uint64]]:
    """Return each bucket's constant bits under `plan`, whether any sample fits `size`, and a digest."""
    sample_count, bucket_count, length = group.samples.shape
    codewords, fits = encode_payloads(group.samples.reshape(-1, length), plan, size.data_codeword_count)
    planes = np.hstack([codewords, ~codewords])
    planes[~fits] = 255
    constant_bits = np.bitwise_and.reduce(planes.reshape(sample_count, bucket_count, -1), axis=0)
    summed = np.einsum("srw->rw", codewords.reshape(sample_count, bucket_count, -1))
    digest = summed @ np.random.default_rng(0).integers(2**64, size=size.data_codeword_count, dtype=np.uint64)
    return constant_bits, np.asarray(fits.reshape(sample_count, bucket_count).any(axis=0)), digest


def _build_length_group(
    members: list[PayloadSeries], codec: str, index_by_part: dict[str, int], parts_per_bucket: int
) -> LengthGroup:
    """Concatenate the equal-length series `members`, split them into buckets, and sample each bucket."""
    payloads = np.concatenate([series.payloads for series in members])
    counts = [len(series.payloads) for series in members]
    part_indices = np.repeat(np.array([index_by_part[series.part] for series in members], np.int32), counts)
    bounds = [*np.cumsum([0, *counts[:-1]])[::parts_per_bucket].tolist(), len(payloads)]
    bucket_bounds = np.array(
        [*(bound for start, end in pairwise(bounds) for bound in _split_evenly(start, end)), len(payloads)]
    )
    samples = payloads[
        bucket_bounds[:-1] + np.rint(np.outer(_SAMPLE_POSITIONS, np.diff(bucket_bounds) - 1)).astype(np.intp)
    ]
    return LengthGroup(
        payloads,
        codec,
        part_indices,
        bucket_bounds,
        samples,
        enumerate_encodation_plans(samples.reshape(-1, payloads.shape[1])),
    )


def _split_evenly(start: int, end: int) -> range:
    """Return the starts of equal buckets of at most `MAX_BUCKET_SIZE` rows from `start` to `end`."""
    bucket_count = -(-(end - start) // MAX_BUCKET_SIZE)
    return range(start, end, -(-(end - start) // bucket_count))


def _transcode_to_latin_1(series: PayloadSeries) -> Iterator[PayloadSeries]:
    """Yield the non-ASCII payloads of `series` in Latin-1, Data Matrix's default character set."""
    if series.payloads.max() < 128:
        return
    texts = (bytes(row).decode() for row in series.payloads)
    encoded = sorted((text.encode("latin-1") for text in texts if "\x7f" < max(text) <= "\xff"), key=len)
    for length, payloads in groupby(encoded, len):
        yield PayloadSeries(series.part, np.frombuffer(b"".join(payloads), np.uint8).reshape(-1, length))
