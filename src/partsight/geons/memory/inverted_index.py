"""The posterior memory's inverted index, from a geon or connection code to the parts that contain it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from partsight.geometry.arrays import Floats, Ints
from partsight.geons.geon import CONNECTION_KINDS, GEON_COUNT, Decomposition, Geon
from partsight.geons.memory.confusion import CONNECTION_CODE_COUNT, encode_connections
from partsight.geons.memory.kernels import Float32Array, PartIndices, RowRanges

# A row's key is its code plus a fraction that increases with log width, so that one binary search finds both.
# This limit covers every physical width.
_LOG_WIDTH_LIMIT = 20.0
_UNKNOWN_WIDTH_FRACTION = 0.95  # Sorts after the known widths, which map to 0.05 to 0.85.
_LOG_SIZE_DECIMALS = 3  # Sizes within 0.1% of each other are equal.
_WIDTH_COLUMN = 1  # In the rows of `stack_geon_measurements`.


def stack_geon_measurements(geons: Collection[Geon]) -> Floats:
    """Return (n, 4) rows for `geons`: three log sizes, then the connection count; NaN if
    unknown.
    """
    measurements = np.array([(*geon.size_mm, geon.connection_count) for geon in geons], float).reshape(-1, 4)
    sizes = measurements[:, :3]
    measurements[:, :3] = np.log(np.where((sizes > 0) & np.isfinite(sizes), sizes, np.nan))
    return measurements


def _deduplicate_geons(numbers: Ints, parts: Ints, measurements: Floats) -> tuple[Ints, Ints, Floats]:
    """Merge the equal geons of each part, and append their multiplicity as a column of `measurements`.

    About half of the geons of real parts are repeated holes.
    """
    rounded = np.where(np.isnan(measurements), np.inf, measurements.round(_LOG_SIZE_DECIMALS))
    keys = np.column_stack([parts, numbers, rounded])
    order = np.lexsort(keys.T[::-1])
    is_first = np.ones(len(order), bool)
    is_first[1:] = (keys[order[1:]] != keys[order[:-1]]).any(axis=1)
    first_rows, counts = order[is_first], np.bincount(is_first.cumsum())[1:]
    return numbers[first_rows], parts[first_rows], np.column_stack([measurements[first_rows], counts])


def _encode_widths(log_widths: Floats) -> Floats:
    """Map `log_widths` monotonically to the fractional part of a key, and NaN to a fraction of its own."""
    fractions = 0.45 + 0.4 * np.clip(log_widths.astype(float) / _LOG_WIDTH_LIMIT, -1, 1)
    return np.where(np.isnan(fractions), _UNKNOWN_WIDTH_FRACTION, fractions)


@dataclass(frozen=True, slots=True, eq=False)
class PostingTable:
    """Index rows sorted by key, each with the index of its part."""

    keys: Floats
    parts: PartIndices
    values: Float32Array  # (columns, n)

    @classmethod
    def from_codes(cls, codes: Ints, parts: Ints) -> PostingTable:
        """Build one row per distinct pair of (n,) `codes` and `parts`, with the pair's count as its value."""
        pairs, counts = np.unique(codes.astype(np.int64) << 32 | parts, return_counts=True)
        return cls((pairs >> 32).astype(float), pairs.astype(np.int32), counts.astype(np.float32)[None])

    @classmethod
    def from_measurements(cls, numbers: Ints, parts: Ints, measurements: Floats) -> PostingTable:
        """Build rows keyed by geon `numbers` and width from (n, 5) `measurements`, multiplicity included."""
        keys = numbers + _encode_widths(measurements[:, _WIDTH_COLUMN])
        order = np.argsort(keys, kind="stable")
        return cls(
            keys[order], parts[order].astype(np.int32), measurements[order].T.astype(np.float32, order="C")
        )

    def find_ranges(self, codes: Ints, low: float = 0.0, high: float = 0.99) -> RowRanges:
        """Return the (n, 2) range of rows for each of `codes` whose key fraction is from `low` to `high`."""
        return np.asarray(np.searchsorted(self.keys, codes[:, None] + np.array([low, high])), np.int64)

    def find_ranges_by_width(self, numbers: Ints, log_width: float, radius: float) -> RowRanges:
        """Return (2n, 2) row ranges of `numbers`: within `radius` of `log_width`, then of unknown width."""
        bounds = [-np.inf, np.inf] if np.isnan(log_width) else [log_width - radius, log_width + radius]
        low, high = _encode_widths(np.array(bounds)) + np.array([0, 1e-9])
        return np.concatenate(
            [self.find_ranges(numbers, low, high), self.find_ranges(numbers, _UNKNOWN_WIDTH_FRACTION - 0.01)]
        )

    def merge_rows(
        self, new_indices: PartIndices, added: PostingTable, added_indices: PartIndices
    ) -> PostingTable:
        """Return these rows merged with `added`, their parts renumbered by `new_indices` and `added_indices`.

        The rows of a part whose new index is -1 are dropped.
        """
        renumbered = new_indices[self.parts]
        kept = renumbered >= 0
        keys = self.keys[kept]
        positions = np.searchsorted(keys, added.keys, side="right")
        return PostingTable(
            np.insert(keys, positions, added.keys),
            np.insert(renumbered[kept], positions, added_indices[added.parts]),
            np.ascontiguousarray(np.insert(self.values[:, kept], positions, added.values, axis=1)),
        )


@dataclass(frozen=True, eq=False)
class CodeCounts:
    """The number of times that each part contains each geon code, or each connection code."""

    rows: PostingTable
    part_count: int
    code_count: int

    @cached_property
    def part_totals(self) -> Float32Array:
        """The (parts,) total count of codes in each part."""
        return np.bincount(self.rows.parts, self.rows.values[0], self.part_count).astype(np.float32)

    @cached_property
    def frequencies(self) -> Floats:
        """The probability of each code in an unknown part: half empirical and half uniform."""
        counts = np.bincount(self.rows.keys.astype(int), self.rows.values[0], self.code_count + 1)
        return np.asarray((counts / max(counts.sum(), 1) + 1 / self.code_count) / 2)


@dataclass(frozen=True, eq=False)
class GeonIndex:
    """An immutable index of parts, so that adding or removing a part does not affect a running recall."""

    names: tuple[str, ...]
    geons: CodeCounts
    connections: CodeCounts
    measurements: PostingTable

    @classmethod
    def from_parts(cls, parts: Mapping[str, Decomposition]) -> GeonIndex:
        """Build the index of `parts`, a mapping from name to decomposition."""
        decompositions = list(parts.values())
        geons = [geon for part in decompositions for geon in part.geons]
        numbers = np.array([geon.number for geon in geons], int)
        part_indices = np.repeat(
            np.arange(len(decompositions)), np.array([len(part.geons) for part in decompositions], int)
        )
        connections = [
            (
                index,
                part.geons[connection.a].number,
                part.geons[connection.b].number,
                CONNECTION_KINDS.index(connection.kind),
            )
            for index, part in enumerate(decompositions)
            for connection in part.connections
        ]
        connection_parts, firsts, seconds, kinds = np.array(connections, int).reshape(-1, 4).T
        connection_rows = PostingTable.from_codes(
            encode_connections(firsts, seconds, kinds), connection_parts
        )
        return cls(
            tuple(parts),
            CodeCounts(PostingTable.from_codes(numbers, part_indices), len(decompositions), GEON_COUNT),
            CodeCounts(connection_rows, len(decompositions), CONNECTION_CODE_COUNT),
            PostingTable.from_measurements(
                *_deduplicate_geons(numbers, part_indices, stack_geon_measurements(geons))
            ),
        )

    def replace_parts(self, names: Sequence[str], added: Mapping[str, Decomposition]) -> GeonIndex:
        """Return an index of `names`, each taken from `added` if present and otherwise from this index."""
        index_by_name = {name: index for index, name in enumerate(names)}
        added_index = GeonIndex.from_parts(added)
        new_indices = np.array(
            [-1 if name in added else index_by_name.get(name, -1) for name in self.names], np.int32
        )
        added_indices = np.array([index_by_name[name] for name in added], np.int32)

        def merge_tables(existing_rows: PostingTable, added_rows: PostingTable) -> PostingTable:
            """Merge `added_rows` into `existing_rows` under the new part indices."""
            return existing_rows.merge_rows(new_indices, added_rows, added_indices)

        return GeonIndex(
            tuple(names),
            CodeCounts(merge_tables(self.geons.rows, added_index.geons.rows), len(names), GEON_COUNT),
            CodeCounts(
                merge_tables(self.connections.rows, added_index.connections.rows),
                len(names),
                CONNECTION_CODE_COUNT,
            ),
            merge_tables(self.measurements, added_index.measurements),
        )

    @cached_property
    def relative_measurements(self) -> PostingTable:
        """`measurements` with each part's sizes divided by its largest size."""
        rows = self.measurements
        largest = np.full(len(self.names), np.nan, np.float32)
        np.fmax.at(largest, rows.parts, np.fmax.reduce(rows.values[:3]))
        relative = rows.values.T.copy()
        relative[:, :3] -= largest[rows.parts, None]
        return PostingTable.from_measurements(rows.keys.astype(int), rows.parts, relative)
