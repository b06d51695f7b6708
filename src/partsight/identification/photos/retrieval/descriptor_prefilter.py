"""Prefilter a catalogue by rotation-invariant vectors, before any view templates are loaded."""

import numpy as np

from partsight.geometry.arrays import Arrays, Floats, Ints
from partsight.geometry.row_table import RowLayout, RowTable
from partsight.identification.photos.records import INVARIANTS_RECORD
from partsight.identification.photos.retrieval.candidate_retrieval import SIZE_WEIGHT, ViewQuery
from partsight.identification.photos.retrieval.descriptor import compute_invariants
from partsight.identification.photos.retrieval.prefilter_kernels import compute_nearest_view_distances
from partsight.identification.photos.retrieval.view_templates import (
    MAX_STABLE_VIEW_COUNT,
    QUANTISATION_STEP,
    SPHERE_VIEW_COUNT,
)

# A known scale suggests an overhead camera, as in the first views. About two nats of the pose prior.
OBLIQUE_VIEW_PENALTY = 0.03
# A multiple of eight, so that the kernel's vector loops have no remainder.
ROW_VIEW_COUNT = -(-(MAX_STABLE_VIEW_COUNT + SPHERE_VIEW_COUNT) // 8) * 8


def compute_prefilter_distances(rows: RowTable, query: ViewQuery, part_indices: Ints) -> Floats:
    """Return (parts, masks) lower bounds on the distance from `query` to each part's nearest view.

    `rows` has `INVARIANTS_LAYOUT`.
    """
    invariants = np.ascontiguousarray(compute_invariants(query.descriptors) / QUANTISATION_STEP, np.float32)
    log_breadths, margin = query.compute_size_interval()
    view_penalties = np.zeros(ROW_VIEW_COUNT, np.float32)
    if query.prior.scale_plane is not None:
        view_penalties[MAX_STABLE_VIEW_COUNT:] = OBLIQUE_VIEW_PENALTY / QUANTISATION_STEP**2
    distances = rows.map_rows(
        lambda segment, row_indices: compute_nearest_view_distances(
            segment["invariants"],
            segment["log_breadths_mm"],
            row_indices,
            view_penalties,
            invariants,
            log_breadths,
            margin,
            SIZE_WEIGHT / QUANTISATION_STEP**2,
        ),
        part_indices,
    )
    return np.asarray(QUANTISATION_STEP**2 * distances + query.mask_penalties)


def _extract_row(record: Arrays) -> Arrays:
    """Return one part's arrays with a fixed view count, repeating views if it has few stable poses."""
    view_indices = np.arange(ROW_VIEW_COUNT) % len(record["digests"])
    return {
        "invariants": np.ascontiguousarray(record["digests"][view_indices].T),
        "log_breadths_mm": record["log_breadths_mm"][view_indices].astype(np.float32),
        # The last invariant is the elongation, in which the members of a series differ.
        "signature": record["digests"][-SPHERE_VIEW_COUNT:, :-1].mean(axis=0, dtype=np.float32),
    }


INVARIANTS_LAYOUT = RowLayout(INVARIANTS_RECORD, 2, _extract_row)
