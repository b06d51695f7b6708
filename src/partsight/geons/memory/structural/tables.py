"""The geons and geon pairs of many parts, as flat arrays of pose-invariant measurements."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from partsight.geometry.arrays import Arrays, Bools, Floats, Ints
from partsight.geometry.row_table import RowTable
from partsight.geons.geon import GEON_COUNT, UNKNOWN_TRIPLE, Decomposition, Geon

# A part's pairs are formed among its largest solids and holes, which bounds them to 276.
MAX_PAIRED_SOLID_COUNT, MAX_PAIRED_HOLE_COUNT = 6, 18
MAX_SOLID_COUNT, MAX_HOLE_COUNT = 16, 48  # A row holds this many of the largest: all those of 98% of parts.
ROW_VERSION = 1


def build_part_row(part: Decomposition) -> Arrays:
    """Return the fixed-size row of `part` in the stored index."""
    return {
        "extent_mm": np.array(part.extent_mm or UNKNOWN_TRIPLE, np.float32),
        "geons": pack_geons(part.geons),
    }


def pack_geons(geons: Sequence[Geon]) -> Floats:
    """Return a row of number, size, position and direction for the first `geons`, padded with zeros."""
    solids = [geon for geon in geons if geon.material == "solid"][:MAX_SOLID_COUNT]
    holes = [geon for geon in geons if geon.material == "hole"][:MAX_HOLE_COUNT]
    values = np.zeros((MAX_SOLID_COUNT + MAX_HOLE_COUNT, 10), np.float32)
    for row, geon in zip(values, solids + holes, strict=False):
        row[:] = geon.number, *geon.size_mm, *geon.position_mm, *geon.direction
    return values


@dataclass(frozen=True, slots=True, eq=False)
class GeonTable:
    """A row for each geon, in the order of the parts. Unobserved values are NaN."""

    parts: Ints
    numbers: Ints
    sizes: Floats  # (n, 3), as in `Geon.size_mm`.
    positions: Floats  # (n, 3)
    directions: Floats  # (n, 3)

    @classmethod
    def from_packed(cls, packed: Floats, length_units: Floats) -> Self:
        """Tabulate the stacked results of `pack_geons`, with each part's lengths in its `length_units`."""
        part_indices, slots = np.nonzero(packed[..., 0])
        numbers, sizes, positions, directions = np.split(packed[part_indices, slots], [1, 4, 7], axis=1)
        row_units = length_units[part_indices, None].astype(np.float32)
        return cls(
            part_indices, numbers[:, 0].astype(int), sizes / row_units, positions / row_units, directions
        )

    @property
    def is_hole(self) -> Bools:
        """The (n,) mask of the holes."""
        return self.numbers > GEON_COUNT // 2

    def select_rows(self, rows: Bools | Ints) -> GeonTable:
        """Return the table of `rows`, a mask or indices."""
        return GeonTable(
            self.parts[rows],
            self.numbers[rows],
            self.sizes[rows],
            self.positions[rows],
            self.directions[rows],
        )

    def select_largest(self) -> GeonTable:
        """Return each part's first solids and then its first holes, up to the limits for pairing."""
        keys = 2 * self.parts + self.is_hole
        order = np.argsort(keys, kind="stable")
        ranks = np.arange(len(order)) - np.searchsorted(keys[order], keys[order])
        limits = np.where(self.is_hole[order], MAX_PAIRED_HOLE_COUNT, MAX_PAIRED_SOLID_COUNT)
        return self.select_rows(order[ranks < limits])


@dataclass(frozen=True, slots=True, eq=False)
class PairTable:
    """A row for each pair of geons of one part, sorted by `distances`."""

    parts: Ints
    # Between the centres. If the second geon is a hole it is measured from its axis, as a view hides depths.
    distances: Floats
    cosines: Floats  # Of the angle between the axes, from 0 to 1.
    widths: Floats  # (2, n): each geon's longer section side, ascending for two geons of one material.

    @classmethod
    def from_geons(cls, geons: GeonTable, hole_count: int) -> Self:
        """Tabulate the pairs among the largest `geons` that consist of `hole_count` holes: 0, 1 or 2."""
        geons = geons.select_largest()
        # In each part the solids precede the holes, so the partners of a geon are one range of rows.
        keys = 2 * geons.parts + geons.is_hole
        rows = np.flatnonzero(geons.is_hole == (hole_count == 2))
        partner_keys = keys[rows] + (hole_count == 1)
        starts = np.maximum(np.searchsorted(keys, partner_keys), rows + 1)
        counts = np.searchsorted(keys, partner_keys, side="right") - starts
        first = np.repeat(rows, counts)
        second = np.arange(len(first)) + np.repeat(starts - (counts.cumsum() - counts), counts)
        # A photo gives no coordinate along the line of sight.
        positions, directions = geons.positions.T.copy(), geons.directions.T.copy()  # Rows gather faster.
        separations = np.nan_to_num(positions.take(first, axis=1) - positions.take(second, axis=1))
        axes, widths = directions.take(second, axis=1), geons.sizes[np.stack([first, second]), 1]
        if hole_count:
            separations -= np.nan_to_num((separations * axes).sum(axis=0) * axes)
        if hole_count != 1:
            widths = np.stack([np.fmin(*widths), np.maximum(*widths)])
        distances = np.sqrt(np.square(separations).sum(axis=0))
        cosines, order = np.abs((directions.take(first, axis=1) * axes).sum(axis=0)), np.argsort(distances)
        return cls(geons.parts[first[order]], distances[order], cosines[order], widths.take(order, axis=1))


class PartTables:
    """The tables of `part_indices` of `rows`, in millimetres or, unless `scale_known`, in each longest side.

    The first `reference_count` parts define an average part. Both default to all parts, and the geons are
    read on first use.
    """

    def __init__(
        self,
        rows: RowTable,
        part_indices: Ints | None = None,
        reference_count: int | None = None,
        *,
        scale_known: bool,
    ) -> None:
        self._rows, self._part_indices = rows, part_indices
        self._pairs: dict[int, PairTable] = {}
        extents = rows.take_column("extent_mm", part_indices)
        self.part_count, self.reference_count = len(extents), reference_count or len(extents)
        self._length_units = np.ones(len(extents), np.float32) if scale_known else extents[:, 2]
        self.extents = np.ascontiguousarray(extents.T / self._length_units)  # (3, parts), ascending.

    @cached_property
    def geons(self) -> GeonTable:
        return GeonTable.from_packed(self._rows.take_column("geons", self._part_indices), self._length_units)

    @cached_property
    def solids(self) -> GeonTable:
        return self.geons.select_rows(~self.geons.is_hole)

    @cached_property
    def holes(self) -> GeonTable:
        return self.geons.select_rows(self.geons.is_hole)

    @cached_property
    def sorted_sizes(self) -> list[Floats]:
        """The (3, n) ascending sides of the solids, and those of the holes."""
        return [np.sort(table.sizes, axis=1).T.copy() for table in (self.solids, self.holes)]

    def get_pairs(self, hole_count: int) -> PairTable:
        """Return the pairs that consist of `hole_count` holes, tabulating them on first use."""
        if hole_count not in self._pairs:
            self._pairs[hole_count] = PairTable.from_geons(self.geons, hole_count)
        return self._pairs[hole_count]
