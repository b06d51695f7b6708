"""The records that the catalogue stores for each part for scan identification."""

import numpy as np

from partsight.geometry.arrays import Arrays
from partsight.geometry.bvh.surface import Surface
from partsight.geometry.model import Model
from partsight.geometry.registration.samples import AXIS_DIRECTIONS, sample_model
from partsight.geometry.row_table import RowLayout
from partsight.identification.scans.descriptor import (
    SurfaceDescriptor,
    compute_descriptor,
    compute_top_descriptor,
)
from partsight.identification.scans.descriptor_index import extract_view_row

VIEW_RECORD_KIND, TOP_VIEW_RECORD_KIND = "scan-views", "scan-tops"
VIEW_LAYOUT = RowLayout(VIEW_RECORD_KIND, 1, extract_view_row)
TOP_VIEW_LAYOUT = RowLayout(TOP_VIEW_RECORD_KIND, 1, extract_view_row)
SAMPLE_RECORD_KIND = "scan-sketch"  # Read only for retrieved candidates.


def build_scan_records(model: Model) -> dict[str, Arrays]:
    """Return the view descriptors, top-face descriptors and surface samples of `model`, by record kind."""
    model_samples = sample_model(model, Surface(model.vertices, model.triangles))
    views = [
        compute_descriptor(model_samples.points[is_visible], model_samples.normals[is_visible])
        for is_visible in model_samples.view_masks
    ]
    tops = []
    for up, is_visible in zip(AXIS_DIRECTIONS, model_samples.visible.T, strict=False):
        heights_mm = model_samples.points[is_visible] @ up - (model.vertices @ up).min()
        tops.append(
            compute_top_descriptor(
                model_samples.points[is_visible], model_samples.normals[is_visible], up, heights_mm
            )
        )
    return {
        VIEW_RECORD_KIND: _stack_descriptors(views),
        TOP_VIEW_RECORD_KIND: _stack_descriptors(tops),
        SAMPLE_RECORD_KIND: model_samples.to_arrays(),
    }


def _stack_descriptors(views: list[SurfaceDescriptor]) -> Arrays:
    """Return the stored arrays of `views`, with one row for each descriptor."""
    lengths_mm = np.array([view.lengths_mm for view in views], np.float32)
    return {"lengths_mm": lengths_mm, "pairs": np.array([view.pair_histogram for view in views])}
