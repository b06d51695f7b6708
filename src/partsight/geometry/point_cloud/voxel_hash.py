"""Hashing of 3D grid cells to 64-bit keys."""

from itertools import product

import numpy as np

from partsight._jit import kernel
from partsight.geometry.arrays import Floats, Ints, Points

VOXEL_BITS = 21  # Three coordinates share one signed 64-bit key.
_HASH_MULTIPLIER = 0x61C8864680B583EB  # 2**64 over the squared golden ratio (Fibonacci hashing).
_NEIGHBOUR_KEY_OFFSETS = np.array(list(product((0, -1, 1), repeat=3))) @ (1 << VOXEL_BITS * np.arange(3))


def pack_voxel_coordinates(coordinates: Ints) -> Ints:
    """Return one key for each row of (n, 3) int64 `coordinates` in [0, 2**21), in lexicographic order."""
    return coordinates[:, 0] << 2 * VOXEL_BITS | coordinates[:, 1] << VOXEL_BITS | coordinates[:, 2]


def compute_voxel_keys(points: Points, origin: Floats, voxel_mm: float) -> Ints:
    """Return the voxel key of each of the (n, 3) `points`, clamped to 2**20 voxels from `origin`."""
    if points.shape[1:] != (3,) or np.shape(origin) != (3,):
        raise ValueError(f"Expected (n, 3) `points` and a (3,) `origin`, got {points.shape}, {origin.shape}.")
    keys = np.empty(len(points), np.int64)
    _fill_voxel_keys(np.require(points, float, ["C", "W"]), np.array(origin, float), float(voxel_mm), keys)
    return keys


def compute_neighbour_keys(keys: Ints) -> Ints:
    """Return the (n, 27) keys of each voxel's 3 x 3 x 3 neighbourhood, its own key first."""
    return np.asarray(keys[:, None] + _NEIGHBOUR_KEY_OFFSETS)


def find_key_indices(known_keys: Ints, keys: Ints) -> Ints:
    """Return the index of the first occurrence of each of `keys` in `known_keys`, or -1 if it is absent."""
    known_keys, queries = (np.require(array, np.int64, ["C", "W"]).ravel() for array in (known_keys, keys))
    indices = np.empty(len(queries), np.int64)
    _look_up_keys(known_keys, _insert_keys(known_keys)[0], queries, indices)
    return indices.reshape(keys.shape)


def find_first_occurrences(keys: Ints) -> Ints:
    """Return for each of the (n,) `keys` the index at which it first occurs."""
    return _insert_keys(np.require(keys, np.int64, ["C", "W"]))[1]


def _insert_keys(keys: Ints) -> tuple[Ints, Ints]:
    """Return an open-addressing table of indices into `keys`, and the first occurrence of each key."""
    table, first_indices = np.full(2 << len(keys).bit_length(), -1, np.int32), np.empty(len(keys), np.int64)
    _fill_table(keys, table, first_indices)
    return table, first_indices


@kernel(allocates=False)
def _fill_voxel_keys(points: Points, origin: Floats, voxel_mm: float, keys: Ints) -> None:
    """Fill `keys` as `compute_voxel_keys` describes."""
    half_range = 1 << (VOXEL_BITS - 1)
    for row in range(len(points)):
        key = 0
        for axis in range(3):
            coordinate = (points[row, axis] - origin[axis]) / voxel_mm + half_range
            key = key << VOXEL_BITS | int(min(max(coordinate, 1.0), 2.0 * half_range - 2))
        keys[row] = key


@kernel(inline=True, allocates=False)
def _find_slot(known_keys: Ints, table: Ints, key: int) -> int:
    """Return the slot of `table` that holds the index of `key`, or else the empty one where it belongs."""
    mask = len(table) - 1
    slot = (key ^ key >> 32) * _HASH_MULTIPLIER >> 32 & mask
    while table[slot] >= 0 and known_keys[table[slot]] != key:
        slot = (slot + 1) & mask
    return slot


@kernel(allocates=False)
def _fill_table(keys: Ints, table: Ints, first_indices: Ints) -> None:
    """Insert `keys` into the empty `table`, and fill `first_indices`."""
    for index in range(len(keys)):
        slot = _find_slot(keys, table, keys[index])
        if table[slot] < 0:
            table[slot] = index
        first_indices[index] = table[slot]


@kernel(allocates=False)
def _look_up_keys(known_keys: Ints, table: Ints, keys: Ints, indices: Ints) -> None:
    """Fill `indices` with the entry of `table` for each of `keys`."""
    for index in range(len(keys)):
        indices[index] = table[_find_slot(known_keys, table, keys[index])]
