"""A pose-invariant surface descriptor, for comparing a scan with stored views."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from partsight.geometry.arrays import Floats, Points
from partsight.identification.scans.descriptor_kernels import (
    BIN_COUNT,
    HISTOGRAM_SCALE,
    accumulate_pair_histogram,
)

MAX_PAIRED_POINT_COUNT = 160  # Time is quadratic in this; 12,720 pairs fill the 144 bins.
MIN_TOP_COSINE = 0.8  # Of a normal with the up vector. Such faces are visible from any viewpoint above.


@dataclass(frozen=True, slots=True, eq=False)
class SurfaceDescriptor:
    """The size and the point-pair histogram of a surface patch."""

    lengths_mm: Floats  # Principal standard deviations, descending; for top faces, then their mean height.
    pair_histogram: NDArray[np.uint8]  # Square roots of the bins' pair fractions, times HISTOGRAM_SCALE.


def compute_descriptor(points: Points, normals: Points) -> SurfaceDescriptor:
    """Return the descriptor of (n, 3) `points` in millimetres with unit `normals`.

    Only the first points are paired, so every prefix of `points` must cover the surface evenly.
    """
    if len(points) < 2:
        return SurfaceDescriptor(np.zeros(3), np.zeros(BIN_COUNT, np.uint8))
    offsets = points - points.mean(axis=0)
    sigmas_mm = np.sqrt(np.abs(np.linalg.eigvalsh(offsets.T @ offsets / len(points))))[::-1]
    histogram = np.zeros(BIN_COUNT)
    radius_mm = np.linalg.norm(sigmas_mm) or 1.0
    accumulate_pair_histogram(
        offsets[:MAX_PAIRED_POINT_COUNT] / radius_mm, normals[:MAX_PAIRED_POINT_COUNT].copy(), histogram
    )
    return SurfaceDescriptor(
        sigmas_mm, np.round(HISTOGRAM_SCALE * np.sqrt(histogram / histogram.sum())).astype(np.uint8)
    )


def compute_top_descriptor(
    points: Points, normals: Points, up: Floats, heights_mm: Floats
) -> SurfaceDescriptor:
    """Return the descriptor of the `points` whose `normals` face `up`, with their mean `heights_mm`.

    From nearly above, a few degrees of tilt hide or reveal whole walls, so no stored view may match.
    """
    is_top = normals @ up > MIN_TOP_COSINE
    descriptor = compute_descriptor(points[is_top], normals[is_top])
    return SurfaceDescriptor(
        np.append(descriptor.lengths_mm, heights_mm[is_top].sum() / max(int(is_top.sum()), 1)),
        descriptor.pair_histogram,
    )
