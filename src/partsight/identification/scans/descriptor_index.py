"""Compares a scanned object's descriptor with the stored views of many parts at once."""

import numpy as np

from partsight.geometry.arrays import Arrays, Floats, Ints
from partsight.geometry.row_table import RowTable
from partsight.identification.scans.descriptor import SurfaceDescriptor
from partsight.identification.scans.descriptor_kernels import NO_MATCH_COST, compute_nearest_view_costs

__all__ = ["NO_MATCH_COST", "DescriptorIndex", "extract_view_row"]

LENGTH_FLOOR = 0.3  # Of the radius: added to each length, as a thin part's thickness is mostly noise.
LENGTH_WEIGHT = 15.0  # Relative to the squared Hellinger distance of the pair histograms.
SIBLING_LENGTH_WEIGHT = 0.5  # The next size of a part differs in little but its lengths.
_WHOLE_PREFIX = "whole_"


def extract_view_row(record: Arrays) -> Arrays:
    """Return the index row of a part's view `record`.

    The last view, the complete surface, also has columns of its own, so that a search of it reads few pages.
    """
    lengths_mm, pairs = record["lengths_mm"].T.astype(np.float32), record["pairs"]
    return {
        "lengths_mm": np.ascontiguousarray(lengths_mm),
        "pairs": pairs,
        f"{_WHOLE_PREFIX}lengths_mm": lengths_mm[:, -1:].copy(),
        f"{_WHOLE_PREFIX}pairs": pairs[-1:],
    }


class DescriptorIndex:
    """A nearest-view search over the `rows` from `extract_view_row`."""

    def __init__(self, rows: RowTable) -> None:
        self._rows = rows

    def compute_costs(self, query: SurfaceDescriptor, part_indices: Ints) -> Floats:
        """Return the distance from `query` to each of `part_indices`; about 0.1 for the correct part."""
        return self._search_views(query, part_indices, LENGTH_WEIGHT)

    def compute_lower_bounds(self, query: SurfaceDescriptor, part_indices: Ints) -> Floats:
        """Return `compute_costs` without the term of the histograms, which are most of the index."""
        return self._search_views(query, part_indices, LENGTH_WEIGHT, compares_pairs=False)

    def compute_whole_part_costs(self, part_index: int) -> Floats:
        """Return each part's distance to the part `part_index`, by their complete surfaces."""
        lengths_mm, pairs = (
            self._rows.take_column(_WHOLE_PREFIX + name, np.array([part_index])).ravel()
            for name in ("lengths_mm", "pairs")
        )
        query = SurfaceDescriptor(lengths_mm, pairs)
        return self._search_views(query, None, SIBLING_LENGTH_WEIGHT, prefix=_WHOLE_PREFIX)

    def _search_views(
        self,
        query: SurfaceDescriptor,
        part_indices: Ints | None,
        length_weight: float,
        *,
        prefix: str = "",
        compares_pairs: bool = True,
    ) -> Floats:
        """Return each part's distance from `query` to its nearest view in the columns with `prefix`."""
        lengths_mm = query.lengths_mm.astype(np.float32)
        floor_mm = float(LENGTH_FLOOR * np.linalg.norm(query.lengths_mm[:3]) + 1e-9)
        return self._rows.map_rows(
            lambda segment, row_indices: compute_nearest_view_costs(
                segment[f"{prefix}lengths_mm"],
                segment[f"{prefix}pairs"],
                row_indices,
                lengths_mm,
                query.pair_histogram,
                floor_mm,
                length_weight,
                compares_pairs,
            ),
            part_indices,
        )
