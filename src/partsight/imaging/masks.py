"""Morphology and comparison of boolean masks."""

from collections.abc import Iterable

import cv2
import numpy as np

from partsight.imaging.array_types import Ints, Mask, RgbImage

# Intersection over union above which two masks give the same match.
SAME_HULL_OVERLAP, SAME_AREA_OVERLAP = 0.96, 0.88
# Erosion depths that separate touching objects, as fractions of the maximum.
NECK_FRACTIONS = (0.0, 0.25, 0.5)
MAX_COMPONENTS = 12  # More components than this are texture, not touching objects.
MIN_COMPONENT_FRACTION = 0.08  # Of the largest component's area; smaller ones are thresholding noise.


def dilate_mask(mask: Mask, radius: int) -> Mask:
    """Dilate `mask` with a disc of `radius` pixels."""
    return np.asarray(cv2.dilate(mask.view(np.uint8), _create_disc_kernel(radius))).view(bool)


def open_mask(mask: Mask, radius: int) -> Mask:
    """Remove the regions of `mask` too thin to contain a disc of `radius` pixels."""
    return np.asarray(
        cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, _create_disc_kernel(radius))
    ).view(bool)


def find_outer_contours(mask: Mask) -> list[Ints]:
    """Return the (n, 2) outer contour of each connected component of `mask`."""
    return [
        np.asarray(contour[:, 0], np.int32)
        for contour in cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    ]


def fill_convex_hull(mask: Mask) -> Mask:
    """Return the filled convex hull of `mask`."""
    filled = np.zeros(mask.shape, dtype=np.uint8)
    if contours := find_outer_contours(mask):
        cv2.fillConvexPoly(filled, cv2.convexHull(np.vstack(contours)), 1)
    return filled.view(bool)


def remove_small_components(mask: Mask) -> Mask:
    """Remove the components of `mask` that are small relative to the largest."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    area = stats[:, cv2.CC_STAT_AREA]
    area[0] = 0
    return np.asarray((area > MIN_COMPONENT_FRACTION * area.max())[np.asarray(labels, np.int32)])


def fill_mask_holes(mask: Mask) -> Mask:
    """Return `mask` with its holes filled."""
    return np.asarray(cv2.fillPoly(np.zeros(mask.shape, dtype=np.uint8), find_outer_contours(mask), 1)).view(
        bool
    )


def split_mask(mask: Mask, cores: Mask) -> list[Mask]:
    """Partition `mask` by the nearest large component of `cores`, eroded if needed to separate them.

    Return an empty list if `cores` does not separate.
    """
    depth = cv2.distanceTransform(np.pad(fill_mask_holes(cores), 1).view(np.uint8), cv2.DIST_L2, 3)[
        1:-1, 1:-1
    ]
    for fraction in NECK_FRACTIONS:
        large = remove_small_components(depth > fraction * depth.max())
        count, labels = cv2.connectedComponents(large.view(np.uint8))
        if 1 < count - 1 <= MAX_COMPONENTS:
            distances = [
                cv2.distanceTransform((labels != k).view(np.uint8), cv2.DIST_L2, 3) for k in range(1, count)
            ]
            nearest = np.argmin(distances, axis=0)
            return [component for k in range(count - 1) if (component := mask & (nearest == k)).any()]
    return []


def compute_mask_iou(first: Mask, second: Mask) -> float:
    """Return the intersection over union of two masks."""
    return int(np.count_nonzero(first & second)) / max(int(np.count_nonzero(first | second)), 1)


def deduplicate_masks(masks: Iterable[Mask]) -> tuple[Mask, ...]:
    """Return the `masks` that differ from every earlier one in area or convex hull."""
    unique: list[tuple[Mask, Mask]] = []
    for mask in masks:
        hull = fill_convex_hull(mask)
        if all(
            compute_mask_iou(mask, other) < SAME_AREA_OVERLAP
            or compute_mask_iou(hull, other_hull) < SAME_HULL_OVERLAP
            for other, other_hull in unique
        ):
            unique.append((mask, hull))
    return tuple(mask for mask, _ in unique)


def _create_disc_kernel(radius: int) -> RgbImage:
    """Return a circular structuring element of `radius` pixels."""
    return np.asarray(cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2), dtype=np.uint8)
