"""A table with one fixed-size row for each part, held in segments that may be memory-mapped files."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from partsight._threads import map_in_threads
from partsight.geometry.arrays import Arrays, Ints


@dataclass(frozen=True, slots=True)
class RowLayout:
    """How each part's record of type `kind` becomes a row. A kind has one layout."""

    kind: str
    version: int  # Increment it when `extract_row` changes, so that stored rows are built again.
    extract_row: Callable[[Any], Arrays]  # It must give the same shapes and types for every part.


@dataclass(frozen=True, slots=True, eq=False)
class RowTable:
    """Immutable named columns. Part i is row `row_indices[i]` of `segments[segment_indices[i]]`."""

    segments: Sequence[Arrays]
    segment_indices: Ints
    row_indices: Ints

    @classmethod
    def from_rows(cls, rows: Iterable[Arrays]) -> RowTable:
        """Return a table of `rows` in one segment."""
        row_list = list(rows)
        names = row_list[0] if row_list else ()
        segment = {name: np.stack([row[name] for row in row_list]) for name in names}
        return cls([segment], np.zeros(len(row_list), int), np.arange(len(row_list)))

    def __len__(self) -> int:
        return len(self.row_indices)

    def take_column(self, name: str, part_indices: Ints | None = None) -> NDArray[Any]:
        """Return a copy of the column `name` for `part_indices`, by default for all parts."""
        return self.map_rows(lambda segment, row_indices: segment[name][row_indices], part_indices)

    def map_rows(
        self, function: Callable[[Arrays, Ints], NDArray[Any]], part_indices: Ints | None = None
    ) -> NDArray[Any]:
        """Return one value for each of `part_indices`, by default for all parts, without copying their rows.

        `function(segment, row_indices)` returns an array whose first axis runs along `row_indices`. Without
        any part, the result has the shape (0,).
        """
        selection = slice(None) if part_indices is None else part_indices
        segment_indices, row_indices = self.segment_indices[selection], self.row_indices[selection]
        groups = [
            (self.segments[index], np.flatnonzero(segment_indices == index))
            for index in np.flatnonzero(np.bincount(segment_indices)).tolist()
        ]
        values = map_in_threads(lambda group: function(group[0], row_indices[group[1]]), groups)
        if not values:
            return np.empty(0)
        result = np.empty((len(row_indices), *values[0].shape[1:]), values[0].dtype)
        for (_, positions), group_values in zip(groups, values, strict=True):
            result[positions] = group_values
        return result
