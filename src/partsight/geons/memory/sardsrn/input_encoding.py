"""Encoding of geons and connections as integer codes and input units, and simulation of their errors."""

from functools import cache
from typing import Protocol

import numpy as np

from partsight.geometry.arrays import Ints
from partsight.geons.geon import CONNECTION_KINDS, GEON_COUNT, ConnectionKind, Decomposition
from partsight.geons.memory.confusion import ATTRIBUTES, encode_connections
from partsight.geons.memory.kernels import Float32Array

NO_INPUT = 0  # The code of a step at which a channel has no input.
# A more reliable attribute has more input units, so an error in it is further away on the map.
UNITS_PER_VALUE = {"material": 5, "edge": 4, "axis": 3, "symmetry": 2, "sweep": 1}
UNITS_PER_KIND = 2  # A connection's kind is weighted like symmetry.
# The Hamming distance of an error in symmetry; one in sweep is smaller.
MAX_MILD_DISTANCE = 2 * UNITS_PER_VALUE["symmetry"]
_CONNECTION_SHAPE = (GEON_COUNT, GEON_COUNT, len(CONNECTION_KINDS))


class ChannelEncoder(Protocol):
    """The encoding and the error model of one input channel."""

    def list_codes(self, part: Decomposition) -> list[int]:
        """Return this channel's codes for `part`."""

    def encode_units(self, codes: Ints) -> Float32Array:
        """Return the input units of `codes` in a new last dimension; all zero for `NO_INPUT`."""

    def draw_mild_errors(self, codes: Ints, rng: np.random.Generator) -> Ints:
        """Return a random mild corruption of each of `codes`."""

    def draw_severe_errors(self, codes: Ints, rng: np.random.Generator) -> Ints:
        """Return a random code for each of `codes`: either arbitrary or just beyond a mild error."""


class GeonEncoder:
    """The geon channel, in which a code is a geon number."""

    def list_codes(self, part: Decomposition) -> list[int]:
        """Return the geon numbers of `part`."""
        return [geon.number for geon in part.geons]

    def encode_units(self, codes: Ints) -> Float32Array:
        """Return the input units of the geon numbers `codes` in a new last dimension."""
        return _build_geon_unit_table()[codes]

    def draw_mild_errors(self, codes: Ints, rng: np.random.Generator) -> Ints:
        """Return `codes` with a random error in symmetry or sweep."""
        return _draw_neighbours(codes, 0, MAX_MILD_DISTANCE, rng)

    def draw_severe_errors(self, codes: Ints, rng: np.random.Generator) -> Ints:
        """Return, for each of `codes`, an arbitrary geon or one just beyond a mild error."""
        near = _draw_neighbours(codes, MAX_MILD_DISTANCE, 2 * UNITS_PER_VALUE["material"], rng)
        return np.where(rng.random(codes.shape) < 0.5, near, rng.integers(1, GEON_COUNT + 1, codes.shape))


class ConnectionEncoder:
    """The connection channel, whose codes have eleven attributes: those of two geons, and a kind."""

    def encode_connection(self, first: int, second: int, kind: ConnectionKind) -> int:
        """Return the code of a connection of `kind` between the geon numbers `first` and `second`."""
        return int(
            _pack_connections(np.array(first), np.array(second), np.array(CONNECTION_KINDS.index(kind)))
        )

    def list_codes(self, part: Decomposition) -> list[int]:
        """Return the connection codes of `part`."""
        numbers = GEON_ENCODER.list_codes(part)
        return [
            self.encode_connection(numbers[connection.a], numbers[connection.b], connection.kind)
            for connection in part.connections
        ]

    def encode_units(self, codes: Ints) -> Float32Array:
        """Return the input units of both geons and the kind of `codes` in a new last dimension."""
        first, second, kinds = _unpack_connections(codes)
        kind_units = np.eye(len(CONNECTION_KINDS), dtype=np.float32).repeat(UNITS_PER_KIND, axis=1)[kinds]
        units = np.concatenate(
            [GEON_ENCODER.encode_units(first), GEON_ENCODER.encode_units(second), kind_units], axis=-1
        )
        return np.asarray(units * (codes != NO_INPUT)[..., None])

    def draw_mild_errors(self, codes: Ints, rng: np.random.Generator) -> Ints:
        """Return `codes` with a mild error in one geon, or with a random kind."""
        first, second, kinds = _unpack_connections(codes)
        corrupted_field = rng.integers(3, size=codes.shape)
        return _pack_connections(
            np.where(corrupted_field == 0, GEON_ENCODER.draw_mild_errors(first, rng), first),
            np.where(corrupted_field == 1, GEON_ENCODER.draw_mild_errors(second, rng), second),
            np.where(corrupted_field == 2, rng.integers(len(CONNECTION_KINDS), size=codes.shape), kinds),
        )

    def draw_severe_errors(self, codes: Ints, rng: np.random.Generator) -> Ints:
        """Return `codes` with a severe error in one geon and a random kind."""
        kept, replaced = rng.permuted(np.array(_unpack_connections(codes)[:2]), axis=0)
        return _pack_connections(
            kept,
            GEON_ENCODER.draw_severe_errors(replaced, rng),
            rng.integers(len(CONNECTION_KINDS), size=codes.shape),
        )


GEON_ENCODER, CONNECTION_ENCODER = GeonEncoder(), ConnectionEncoder()


def _pack_connections(first: Ints, second: Ints, kinds: Ints) -> Ints:
    """Return the codes for geon numbers `first` and `second` and indices `kinds`, offset past `NO_INPUT`."""
    return encode_connections(first, second, kinds) + 1


def _unpack_connections(codes: Ints) -> tuple[Ints, Ints, Ints]:
    """Return the two geon numbers and the kind index of each of the connection `codes`."""
    first, second, kinds = np.unravel_index(np.maximum(codes - 1, 0), _CONNECTION_SHAPE)
    return first + 1, second + 1, kinds


@cache
def _build_geon_unit_table() -> Float32Array:
    """Return a zero row for `NO_INPUT`, then each geon's one-hot attributes repeated by `UNITS_PER_VALUE`."""
    sizes = [values for values, _ in ATTRIBUTES.values()]
    attributes = zip(ATTRIBUTES, sizes, np.unravel_index(np.arange(GEON_COUNT), sizes), strict=True)
    units = np.hstack(
        [np.eye(size)[values].repeat(UNITS_PER_VALUE[name], axis=1) for name, size, values in attributes]
    )
    return np.pad(units, ((1, 0), (0, 0))).astype(np.float32)


@cache
def compute_geon_distances() -> Float32Array:
    """Return the (72, 72) Hamming distances between the geons' input units."""
    units = _build_geon_unit_table()[1:]
    return np.asarray(np.abs(units[:, None] - units).sum(axis=2))


def _draw_neighbours(numbers: Ints, min_distance: int, max_distance: int, rng: np.random.Generator) -> Ints:
    """Return a random geon for each of `numbers`, further than `min_distance` and within `max_distance`."""
    neighbours = np.nonzero(
        (compute_geon_distances() > min_distance) & (compute_geon_distances() <= max_distance)
    )[1].reshape(GEON_COUNT, -1)
    return np.asarray(neighbours[numbers - 1, rng.integers(neighbours.shape[1], size=numbers.shape)] + 1)
