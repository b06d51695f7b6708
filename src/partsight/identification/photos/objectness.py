"""A logistic model of whether a segmented region is an object or a stain on the surface.

`python -m benchmarks.photo_weights` fits the weights on generated parts and stains.
"""

import math
from typing import NamedTuple

import numpy as np

from partsight.identification.photos.verification.object_crop import ObjectCrop
from partsight.imaging.array_types import Floats, Mask
from partsight.imaging.edge_points import CONTRAST, NORMAL_X, NORMAL_Y, WEIGHT
from partsight.imaging.edges import LOG_INTENSITY_TABLE, get_edge_pixels
from partsight.imaging.masks import dilate_mask


class ObjectnessFeatures(NamedTuple):
    """The inputs of the model, or their weights."""

    colour_difference: float  # Logarithm of the region's larger differences from the surface.
    outline_contrast: float  # Logarithm of the median contrast of the edges on its boundary.
    peak_contrast: float  # The same for the strongest of all its edges.
    outline_coverage: float  # Fraction of the boundary that is on an edge.
    sharpness: float  # Logarithm of the fine gradient over the coarse one, at those edges.
    straightness: float  # Fraction of the edges that have one of a few directions.
    inner_edges: float  # Logarithm of the length of edges inside the region.
    shadow: float  # Logarithm of the darkening beside the region.
    smallness: float  # Logarithm of the crop's zoom, which blurs edges and hides detail.
    bias: float = 1.0


WEIGHTS = ObjectnessFeatures(
    colour_difference=0.65,
    outline_contrast=1.74,
    peak_contrast=1.41,
    outline_coverage=-0.27,
    sharpness=3.88,
    straightness=4.53,
    inner_edges=3.24,
    shadow=1.97,
    smallness=-2.73,
    bias=-16.64,
)
BOUNDARY_WIDTH_PX, SHADOW_WIDTH_PX = 4, 9  # In the fine crop.
DIRECTION_COUNT, DOMINANT_DIRECTION_COUNT = 45, 6  # A box has three directions, each on up to two bins.
HIGH_QUANTILE = 0.9  # Ignores a few specular pixels.


def estimate_objectness(crop: ObjectCrop) -> float:
    """Return the log odds that the fine `crop` shows an object, not a flat mark on the surface."""
    return float(np.dot(compute_objectness_features(crop), WEIGHTS))


def compute_objectness_features(crop: ObjectCrop) -> ObjectnessFeatures:
    """Return the features of the fine `crop`."""
    mask = crop.select_whole_mask()
    near, core = dilate_mask(mask, BOUNDARY_WIDTH_PX), ~dilate_mask(~mask, BOUNDARY_WIDTH_PX)
    edges = crop.edges[near[get_edge_pixels(crop.edges)]]
    pixels = get_edge_pixels(edges)
    on_edge, is_inner = np.zeros_like(mask), core[pixels]
    on_edge[pixels] = True
    levels = LOG_INTENSITY_TABLE[crop.rgb[::2, ::2]]
    surroundings = (crop.visible & ~near)[::2, ::2]
    differences = levels - np.median(levels[surroundings] if surroundings.any() else levels[0], axis=0)
    beside = surroundings & dilate_mask(near[::2, ::2].copy(), SHADOW_WIDTH_PX // 2)
    angles = np.arctan2(edges[:, NORMAL_Y], edges[:, NORMAL_X]) * DIRECTION_COUNT / np.pi
    directions = np.bincount(np.floor(angles).astype(int) % DIRECTION_COUNT, edges[:, WEIGHT])
    sharpness = crop.gradients.magnitude[pixels] / (crop.gradients.coarse_magnitude[pixels] + 0.1)
    return ObjectnessFeatures(
        _compute_log_quantile(np.abs(differences[mask[::2, ::2]]).max(axis=1), HIGH_QUANTILE),
        _compute_log_quantile(edges[~is_inner, CONTRAST], 0.5),
        _compute_log_quantile(edges[:, CONTRAST], HIGH_QUANTILE),
        _compute_coverage(mask, on_edge),
        _compute_log_quantile(sharpness, 0.5),
        float(np.sort(directions)[-DOMINANT_DIRECTION_COUNT:].sum() / (directions.sum() + 1)),
        math.log1p(float(edges[is_inner, WEIGHT].sum()) / math.sqrt(mask.sum())),
        _compute_log_quantile(np.maximum(-differences[beside].mean(axis=1), 0), 0.75),
        max(math.log(crop.window.zoom), 0.0),
    )


def _compute_coverage(mask: Mask, on_edge: Mask) -> float:
    """Return the fraction of the boundary of `mask` that is near a pixel of `on_edge`."""
    boundary = mask & dilate_mask(~mask, 1)
    return np.count_nonzero(dilate_mask(on_edge, BOUNDARY_WIDTH_PX)[boundary]) / (
        np.count_nonzero(boundary) + 1
    )


def _compute_log_quantile(values: Floats, fraction: float) -> float:
    return math.log1p(np.quantile(values, fraction)) if len(values) else 0.0
