"""Exact distances and ray casts to a triangle mesh."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from partsight._threads import get_core_count, map_in_threads
from partsight.errors import InputError
from partsight.geometry.arrays import Floats, Ints, Points
from partsight.geometry.bvh import closest_point as nearest
from partsight.geometry.bvh.distance_sign import DistanceSignResolver
from partsight.geometry.bvh.ray_casting import cast_rays
from partsight.geometry.bvh.tree import build_bvh

BATCH_SIZE = (
    1 << nearest.INDEX_BITS
)  # Points sorted at a time, which bounds the memory beyond input and output.
CHUNK_SIZE = 1 << 14  # Points to a task: its arrays stay in the processor's cache.
PACKET_POINTS_PER_TRIANGLE = 1.0  # Sparser points share too little of their way through the tree.
PROBED_PACKET_COUNT = 32  # Enough for a quartile of their sizes.
MAX_PACKET_SIZE_RATIO = (
    4.0  # Packets in k-d tree order have about half this size, relative to a square patch.
)
MAX_COORDINATE = 1e30  # Fourth powers of lengths must not overflow.


@dataclass(frozen=True, slots=True, eq=False)
class ClosestPoints:
    """The closest surface point to each query point; NaN, -1 and infinity beyond the search radius."""

    points: Points
    triangles: Ints
    distances: Floats  # Unsigned, unless signs were asked for.


@dataclass(frozen=True, slots=True, eq=False)
class RayHits:
    """The first triangle that each ray hits, from either side; infinity and -1 for a miss."""

    distances: Floats  # In lengths of the ray's direction.
    triangles: Ints


class Surface:
    """A triangle mesh indexed for queries: (n, 3) `vertices` and (m, 3) `faces`.

    The mesh may be unwelded, open, inverted or inconsistently wound.
    """

    def __init__(self, vertices: ArrayLike, faces: ArrayLike) -> None:
        self.vertices = _validate_points(vertices, "vertices").astype(np.float64)
        self.faces = _validate_faces(faces, len(self.vertices))
        self._tree = build_bvh(self.vertices.take(self.faces, axis=0))

    def deviations(self, points: ArrayLike) -> Floats:
        """Return the (n,) signed distances of (n, 3) `points`; positive is outside (excess material)."""
        validated = _validate_points(points, "points")
        deviations, sign_resolver = np.empty(len(validated)), self._sign_resolver

        def store_results(rows: Ints, batch: Points, offsets: Points, features: Ints) -> None:
            deviations[rows] = sign_resolver.compute_signed_distances(batch, offsets, features)

        self._query_in_chunks(validated, np.inf, store_results)
        return deviations

    def find_closest_points(self, points: ArrayLike, *, max_distance_mm: float = np.inf) -> ClosestPoints:
        """Find the closest surface point to each of (n, 3) `points`, within `max_distance_mm`."""
        return self._query_closest_points(points, max_distance_mm, None)

    def find_signed_closest_points(self, points: ArrayLike) -> ClosestPoints:
        """Find the closest surface point to each of (n, 3) `points`, with signed distances."""
        return self._query_closest_points(points, np.inf, self._sign_resolver)

    def cast(self, origins: ArrayLike, directions: ArrayLike) -> RayHits:
        """Cast rays from (n, 3) `origins` along (n, 3) `directions`; either may be one (3,) vector."""
        ray_origins = _validate_points(np.atleast_2d(origins), "origins")
        ray_directions = _validate_points(np.atleast_2d(directions), "directions")
        if len(ray_origins) != len(ray_directions) and 1 not in (len(ray_origins), len(ray_directions)):
            raise InputError(
                f"Got {len(ray_origins)} origins and {len(ray_directions)} directions; counts must match."
            )
        ray_origins, ray_directions = np.broadcast_arrays(ray_origins, ray_directions)
        distances, frames = np.empty(len(ray_origins)), np.empty(len(ray_origins), np.int32)

        def cast_chunk(first: int) -> None:
            rows = slice(first, first + CHUNK_SIZE)
            start, direction = (
                np.array(array[rows], np.float64, order="C") for array in (ray_origins, ray_directions)
            )
            cast_rays(*self._tree[:3], start, direction, distances[rows], frames[rows], _allocate_stack())

        map_in_threads(cast_chunk, range(0, len(ray_origins), CHUNK_SIZE))
        return RayHits(distances, self._get_triangle_indices(frames))

    @cached_property
    def _sign_resolver(self) -> DistanceSignResolver:
        return DistanceSignResolver(self.vertices, self.faces, self._tree)

    def _query_closest_points(
        self, points: ArrayLike, max_distance_mm: float, sign_resolver: DistanceSignResolver | None
    ) -> ClosestPoints:
        """Find closest points within `max_distance_mm`; with `sign_resolver`, distances are signed."""
        validated = _validate_points(points, "points")
        result = ClosestPoints(
            np.empty(validated.shape), np.empty(len(validated), np.int32), np.empty(len(validated))
        )

        def store_results(rows: Ints, batch: Points, offsets: Points, features: Ints) -> None:
            outputs, triangle_of_frame = (result.points, result.triangles, result.distances), self._tree[3]
            nearest.store_closest_points(rows, batch, offsets, features, triangle_of_frame, *outputs)
            if sign_resolver:
                result.distances[rows] = sign_resolver.compute_signed_distances(batch, offsets, features)

        self._query_in_chunks(validated, max_distance_mm, store_results)
        return result

    def _get_triangle_indices(self, frames: Ints) -> Ints:
        """Map BVH frame indices to triangle indices, preserving -1."""
        return np.where(frames < 0, -1, self._tree.triangle_of_frame[frames])

    def _query_in_chunks(
        self,
        points: Points,
        max_distance_mm: float,
        store_results: Callable[[Ints, Points, Points, Ints], None],
    ) -> None:
        """Call `store_results` with each chunk's indices, points, surface offsets and closest features."""
        dense = min(len(points), BATCH_SIZE) >= PACKET_POINTS_PER_TRIANGLE * len(self.faces)
        packet_size = nearest.PACKET_SIZE if dense else 1

        def search_chunk(first: int, order: Ints) -> None:
            rows = first + order
            batch = points.take(rows, axis=0).astype(np.float64, copy=False)
            offsets, features = np.empty((len(rows), 3)), np.empty((len(rows), 2), np.int32)
            scratch = np.empty(nearest.PACKET_FLOATS), _allocate_stack()
            nearest.find_closest_features(
                *self._tree[:3], batch, packet_size, float(max_distance_mm), offsets, features, *scratch
            )
            store_results(rows, batch, offsets, features)

        for first in range(0, len(points), BATCH_SIZE):
            batch = points[first : first + BATCH_SIZE]
            order = (
                np.arange(len(batch)) if _is_spatially_ordered(batch) else self._compute_morton_order(batch)
            )
            chunks = [order[start : start + CHUNK_SIZE] for start in range(0, len(order), CHUNK_SIZE)]
            map_in_threads(partial(search_chunk, first), chunks)

    def _compute_morton_order(self, points: Points) -> Ints:
        """Return the indices that sort `points` along a Z-order curve."""
        low, high = np.split(self._tree.boxes[0], 2)
        size = float((high - low).max()) or 1.0
        keys = np.empty(len(points), np.int64)

        def fill_chunk_keys(first: int) -> None:
            rows = slice(first, first + CHUNK_SIZE)
            batch = np.require(points[rows], np.float64, ["C", "W"])
            nearest.fill_morton_keys(batch, low - 4 * size, 9 * size, keys[rows])
            keys[rows] += first

        map_in_threads(fill_chunk_keys, range(0, len(points), CHUNK_SIZE))
        _sort_in_parallel(keys)
        keys &= BATCH_SIZE - 1
        return keys


def _is_spatially_ordered(points: Points) -> bool:
    """Return whether many (n, 3) `points` form compact packets as they are, as in a k-d tree's order."""
    if len(points) < CHUNK_SIZE:
        return False
    starts = np.linspace(0, len(points) - nearest.PACKET_SIZE, PROBED_PACKET_COUNT).astype(int)
    packets = points[starts[:, None] + np.arange(nearest.PACKET_SIZE)]
    # On a surface, a compact packet spans the root of its fraction of the points; a scan line spans more.
    compact_size = np.ptp(packets[:, 0], axis=0).max() * np.sqrt(nearest.PACKET_SIZE / len(points))
    return bool(np.quantile(np.ptp(packets, axis=1).max(axis=1), 0.75) < MAX_PACKET_SIZE_RATIO * compact_size)


def _sort_in_parallel(keys: Ints) -> None:
    """Sort `keys` in place, by median partitioning and one sort per core."""

    def split_at_median(chunk: Ints) -> list[Ints]:
        chunk.partition(len(chunk) // 2)
        return np.split(chunk, [len(chunk) // 2])

    chunks = [keys]
    while len(chunks) < get_core_count() and len(chunks[0]) > CHUNK_SIZE:
        chunks = [half for pair in map_in_threads(split_at_median, chunks) for half in pair]
    map_in_threads(np.ndarray.sort, chunks)


def _allocate_stack() -> Ints:
    """Allocate a BVH traversal stack."""
    return np.empty(nearest.STACK_SIZE, np.int64)


def _validate_three_columns(values: ArrayLike, name: str, kinds: str, expected: str) -> Floats:
    """Return `values` as an (n, 3) array with a dtype kind in `kinds`, or raise InputError."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"The {name} have rows of different lengths; give an (n, 3) array.") from error
    if array.ndim != 2 or array.shape[1] != 3 or array.dtype.kind not in kinds:
        raise InputError(f"The {name} are {array.dtype} of shape {array.shape}; give (n, 3) {expected}.")
    return np.ascontiguousarray(array)


def _validate_points(values: ArrayLike, name: str) -> Points:
    """Return `values` as finite (n, 3) coordinates, or raise InputError about the parameter `name`."""
    points = _validate_three_columns(values, name, "fiu", "numbers")
    if points.size and not -MAX_COORDINATE < float(points.min()) <= float(points.max()) < MAX_COORDINATE:
        raise InputError(f"The {name} hold NaN, infinite or absurdly large values; drop those rows.")
    return points


def _validate_faces(values: ArrayLike, vertex_count: int) -> Ints:
    """Return `values` as (m, 3) indices below `vertex_count`, or raise InputError."""
    faces = _validate_three_columns(values, "faces", "iu", "whole numbers: the corners of triangles")
    if len(faces) == 0:
        raise InputError("There are no faces; a surface needs at least one triangle.")
    if faces.min() < 0 or faces.max() >= vertex_count:
        raise InputError(
            f"The faces name vertices {faces.min()} to {faces.max()} of {vertex_count}; count them from 0."
        )
    return faces.astype(np.int32)
