"""Segmentation of objects on a plain background.

No single rule separates every object from its shadow, so each object has several candidate masks: the region
enclosed by sharp edges, the hull of its strongest edges, its high-contrast pixels, the pixels that cannot be
shadow, and what remains without a hard shadow.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from cv2.typing import MatLike

from partsight.imaging.array_types import Floats, Ints, Mask, PixelBox, RgbImage
from partsight.imaging.background import fit_background, subtract_background
from partsight.imaging.edge_points import CONTRAST
from partsight.imaging.edges import ImageGradients, get_edge_pixels
from partsight.imaging.masks import (
    deduplicate_masks,
    dilate_mask,
    fill_convex_hull,
    fill_mask_holes,
    find_outer_contours,
    open_mask,
    remove_small_components,
    split_mask,
)

MAX_LETTERBOX_LEVEL = 6  # Padding stays this black through compression.
MIN_LIT_LINE_FRACTION, MIN_LIT_FRACTION = (
    0.1,
    0.7,
)  # Of a line outside the bars; of a photo that is not on black.
# Background pixels that make a region background; a region at the border needs fewer.
BORDER_BACKGROUND_FRACTION, INNER_BACKGROUND_FRACTION = 0.1, 0.5
INITIAL_SIDE_PX, MAX_SIDE_PX = 176, 1200  # The longer side at which a photo is searched.
OBJECT_SIDE_PX = 130  # At this size an object's edges are sharp, and those of its shadow still soft.
# A smaller change of scale does not justify another pass; small objects need a larger one.
MIN_RESCALE_RATIO, SMALL_OBJECT_ZOOM = 1.25, 3.5
SMALL_OBJECT_CONTRAST, MIN_SMALL_OBJECT_PX = 8.0, 8  # A screw beside a large part, rather than dust.
# Thin-line pixels over width plus height; more indicate a broken contour.
OPEN_CONTOUR_FRACTION = 0.15
MIN_BOUNDARY_CONTRAST = 0.8  # In noise floors; weaker edges would enclose shadows.
CLOSING_RADIUS_PX = 2  # Breaks in an outline up to twice this are bridged.
BACKGROUND_TOLERANCES = 1.5  # Pixels within this many tolerances of the surface are bare.
MAX_SHADOW_RATIO = 0.93  # Of the surface's grey level; a fainter shadow has no edge.
SHADOW_LEVEL_RANGE = 0.06  # In the same unit: the variation within one hard shadow.
MIN_SHADOW_FRACTION = 0.1  # Of an object's area; a smaller shadow does not mislead retrieval.
MIN_AREA_PX = 100  # At the working scale; a smaller region has no usable shape.
MIN_BORDER_AREA_FRACTION = 0.2  # Of the largest object: smaller things cut by the frame are the surroundings.
MIN_AREA_FRACTION = 0.001  # Of the largest object's area; smaller regions are debris.
# For tight crops: a scale at which soft edges are sharp, one contrast threshold per hypothesis, and the image
# fraction that distinguishes a crop.
CROP_SIDE_PX, CROP_CONTRASTS, MIN_FILL_FRACTION = 110, (0.6, 1.0, 1.6, 2.5), 0.35
LAB_WEIGHTS = np.array([0.4, 1, 1])  # Shading changes lightness more than colour.
STRONG_EDGE_FRACTION = 0.25  # Of an object's strong edges: those of a hard shadow are weaker still.
MIN_MASK_FRACTION = 0.2  # Of the primary mask's area; a smaller hypothesis is a fragment.


@dataclass(frozen=True, slots=True, eq=False)
class SegmentedObject:
    """One object's candidate masks, on a common grid that starts at the corner of `frame`."""

    masks: tuple[Mask, ...]
    frame: tuple[float, float, float, float]  # x0, y0, x1, y1 of that grid in the photo.
    box: PixelBox
    area_px: float
    pieces: tuple[SegmentedObject, ...] = ()  # What it would be if it were several objects that touch.

    @classmethod
    def from_masks(
        cls, masks: Sequence[Mask], corner: Floats, steps: Floats, *, trim: bool = True
    ) -> SegmentedObject:
        """Return the object with the non-empty `masks`, most likely first; `trim` crops them to their union.

        Their grid starts at the photo's (x, y) position `corner`, and has cells of `steps` photo pixels.
        """
        x, y, width, height = (
            cv2.boundingRect(np.any(masks, axis=0).view(np.uint8)) if trim else (0, 0, *masks[0].shape[::-1])
        )
        box_x, box_y, box_width, box_height = cv2.boundingRect((np.mean(masks, axis=0) >= 0.5).view(np.uint8))
        frame, box = corner + steps * np.array(
            [[(x, y), (x + width, y + height)], [(box_x, box_y), (box_x + box_width, box_y + box_height)]]
        )
        return cls(
            tuple(mask[y : y + height, x : x + width].copy() for mask in masks),
            tuple(frame.ravel().tolist()),
            tuple(np.rint(box).astype(int).ravel().tolist()),
            float(masks[0].sum() * steps.prod()),
        )

    def trace_contours(self, *, with_holes: bool) -> tuple[Floats, ...]:
        """Return the contours of the union of the masks, as (n, 2) polygons in photo pixels."""
        low, high = np.reshape(self.frame, (2, 2))
        steps = (high - low) / self.masks[0].shape[::-1]
        mode = cv2.RETR_LIST if with_holes else cv2.RETR_EXTERNAL
        contours = cv2.findContours(np.any(self.masks, axis=0).view(np.uint8), mode, cv2.CHAIN_APPROX_SIMPLE)[
            0
        ]
        return tuple(low + steps * (contour[:, 0] + 0.5) - 0.5 for contour in contours)

    @property
    def convexity(self) -> float:
        """The fraction of its convex hull that the primary mask fills."""
        return float(self.masks[0].sum() / fill_convex_hull(self.masks[0]).sum())

    def draw_inset_hull(self, photo_shape: tuple[int, ...], inset: float) -> Mask:
        """Return a mask of `photo_shape` with the object's convex hull, shrunk by the fraction `inset`."""
        corners = cv2.convexHull(np.vstack(find_outer_contours(self.masks[0])))[:, 0] + 0.5
        low, high = np.reshape(self.frame, (2, 2))
        corners, centre = low + corners * (high - low) / self.masks[0].shape[::-1], (low + high) / 2
        shrunk = np.rint(centre + (1 - inset) * (corners - centre)).astype(np.int32)
        return np.asarray(cv2.fillConvexPoly(np.zeros(photo_shape[:2], dtype=np.uint8), shrunk, 1)).view(bool)


def find_objects(photo: RgbImage, ignored: Mask | None = None) -> list[SegmentedObject]:
    """Segment the objects in an RGB `photo`, largest first; `ignored` pixels count as background."""
    left, top, right, bottom = _find_content_box(photo)
    photo = photo[top:bottom, left:right]
    ignored = np.zeros(photo.shape[:2], dtype=bool) if ignored is None else ignored[top:bottom, left:right]
    zoom = min(1.0, INITIAL_SIDE_PX / max(photo.shape))
    max_zoom = min(1.0, MAX_SIDE_PX / max(photo.shape))
    blobs, small_centres = _segment_at_scale(photo, ignored, zoom, (left, top))
    box_sizes = [
        _compute_box_size(blob) for blob in blobs if _compute_box_size(blob) > _compute_box_size(blobs[0]) / 4
    ]
    preferred_zoom = min(OBJECT_SIDE_PX / float(np.median(box_sizes)), max_zoom) if blobs else max_zoom
    if preferred_zoom > MIN_RESCALE_RATIO * zoom:
        zoom = preferred_zoom
        blobs, small_centres = _segment_at_scale(photo, ignored, zoom, (left, top))
    if small_centres.size and max_zoom > MIN_RESCALE_RATIO * zoom:
        fine_blobs = _segment_at_scale(photo, ignored, min(SMALL_OBJECT_ZOOM * zoom, max_zoom), (left, top))[
            0
        ]
        blobs += [
            blob
            for blob in fine_blobs
            if _contains_any_point(blob, small_centres)
            and not any(_contains_any_point(blob, _get_frame_centre(b)) for b in blobs)
        ]
    return blobs


def _get_frame_centre(blob: SegmentedObject) -> Floats:
    """Return the (1, 2) centre of the frame of `blob`, in photo pixels."""
    return np.asarray(np.reshape(blob.frame, (2, 2)).mean(axis=0, keepdims=True))


def _contains_any_point(blob: SegmentedObject, points: Floats) -> bool:
    """Return whether any of the (n, 2) `points` lies in the frame of `blob`."""
    return bool(((points > blob.frame[:2]) & (points < blob.frame[2:])).all(axis=1).any())


def segment_tight_crop(photo: RgbImage) -> SegmentedObject | None:
    """Return one object spanning all edges of `photo`, or None if it fills too little of the image."""
    left, top, right, bottom = _find_content_box(photo)
    zoom = min(1.0, CROP_SIDE_PX / max(right - left, bottom - top))
    size = (max(round((right - left) * zoom), 1), max(round((bottom - top) * zoom), 1))
    image = _downscale_image(photo[top:bottom, left:right], size)
    edges = ImageGradients.from_image(image).detect_edges(on_part=np.ones(size[::-1], dtype=bool))
    hulls = []
    for contrast in CROP_CONTRASTS:
        edge_image = np.zeros(size[::-1], dtype=bool)
        edge_image[get_edge_pixels(edges[edges[:, CONTRAST] > contrast])] = True
        hulls.append(fill_convex_hull(edge_image))
    masks = deduplicate_masks(
        mask for mask in (*hulls, _split_by_colour(image)) if mask.mean() > MIN_FILL_FRACTION
    )
    if not masks:
        return None
    frame = (left, top, right, bottom)
    return SegmentedObject(masks, frame, frame, float(masks[0].sum()) / zoom**2)


def _split_by_colour(image: RgbImage) -> Mask:
    """Return the class of pixels that avoids the corners of `image`, from Otsu's threshold on its colours."""
    colours = cv2.cvtColor(image, cv2.COLOR_RGB2LAB).reshape(-1, 3) * LAB_WEIGHTS
    projected = colours @ np.linalg.eigh(np.cov(colours.T, bias=True))[1][:, -1]
    levels = (255 * (projected - projected.min()) / (np.ptp(projected) + 1)).astype(np.uint8)
    mask = cv2.threshold(levels.reshape(image.shape[:2]), 0, 1, cv2.THRESH_OTSU)[1].view(bool)
    is_inverted = mask[[0, 0, -1, -1], [0, -1, 0, -1]].mean() > mask.mean()
    return fill_mask_holes(remove_small_components(open_mask(mask ^ is_inverted, 2)))


def _downscale_image(photo: RgbImage, size: tuple[int, int]) -> RgbImage:
    """Resize `photo` to `size` (width, height) by area averaging."""
    return np.asarray(cv2.resize(photo, size, interpolation=cv2.INTER_AREA), np.uint8)


def _compute_box_size(blob: SegmentedObject) -> float:
    """Return the geometric mean of the bounding box's sides, in pixels."""
    x0, y0, x1, y1 = blob.box
    return float(np.sqrt((x1 - x0) * (y1 - y0)))


def _find_content_box(photo: RgbImage) -> PixelBox:
    """Return the box of `photo` without its black letterbox bars."""
    lit = cv2.inRange(photo, (0, 0, 0), (MAX_LETTERBOX_LEVEL,) * 3) == 0
    rows, columns = (np.flatnonzero(lit.mean(axis=axis) > MIN_LIT_LINE_FRACTION) for axis in (1, 0))
    height, width = lit.shape
    if lit.mean() < MIN_LIT_FRACTION or (
        rows[-1] - rows[0] + 1 < height and columns[-1] - columns[0] + 1 < width
    ):
        return 0, 0, width, height
    return int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1


@dataclass(frozen=True, slots=True, eq=False)
class _SegmentationLayers:
    """Per-pixel evidence for a downscaled photo, or for a window of it."""

    enclosed: Mask  # Separated from the background by edges.
    solid: Mask  # Neither the surface nor a shadow on it.
    bare: Mask
    brightness_ratio: Floats  # To the background model.
    difference: Floats  # Colour distance from the background model.
    contrast: Floats  # Of sharp edges.
    corner: Floats  # Where the first pixel begins in the photo.
    steps: Floats  # Pixels of the photo in one of these, across and down.

    def crop_to_region(self, region: Mask, left: int = 0, top: int = 0) -> _SegmentationLayers:
        """Crop the layers to the mask `region`, positioned at (`left`, `top`), and clear them outside it."""
        x, y, width, height = cv2.boundingRect(region.view(np.uint8))
        region, left, top = region[y : y + height, x : x + width], left + x, top + y
        window = np.s_[top : top + height, left : left + width]
        enclosed, foreground, is_background = (
            self.enclosed[window] & region,
            self.solid[window] & region,
            self.bare[window] | ~region,
        )
        difference, contrast = self.difference[window] * region, self.contrast[window] * region
        return _SegmentationLayers(
            enclosed,
            foreground,
            is_background,
            self.brightness_ratio[window],
            difference,
            contrast,
            self.corner + self.steps * (left, top),
            self.steps,
        )


def _segment_at_scale(
    photo: RgbImage, ignored: Mask, zoom: float, corner: tuple[int, int]
) -> tuple[list[SegmentedObject], Floats]:
    """Return the objects at scale `zoom`, and the (n, 2) centres of regions too small to resolve at it."""
    size = (max(round(photo.shape[1] * zoom), 1), max(round(photo.shape[0] * zoom), 1))
    image = _downscale_image(photo, size)
    usable = cv2.resize(ignored.view(np.uint8), size, interpolation=cv2.INTER_NEAREST) == 0
    edges = ImageGradients.from_image(image).detect_edges()
    contrast = np.zeros(size[::-1], dtype=np.float32)
    contrast[get_edge_pixels(edges)] = edges[:, CONTRAST]
    edge_mask = (contrast > MIN_BOUNDARY_CONTRAST) & usable
    background = fit_background(image, edge_mask, ~usable)
    difference, ratio, foreground = subtract_background(image, background)
    is_background = (difference < BACKGROUND_TOLERANCES * background.tolerance) | ~usable
    enclosed = _find_enclosed_regions(edge_mask, foreground & usable, is_background)
    steps = np.divide(photo.shape[1::-1], size)
    layers = _SegmentationLayers(
        enclosed, foreground & usable, is_background, ratio, difference, contrast, np.array(corner), steps
    )
    _, labels, stats, centres = cv2.connectedComponentsWithStats(
        _merge_open_contours(enclosed).view(np.uint8)
    )
    blobs = []
    for label in _select_large_components(stats, size):
        x, y, width, height = stats[label, :4].tolist()
        region = layers.crop_to_region(labels[y : y + height, x : x + width] == label, x, y)
        if blob := _build_object(region):
            components = [
                _build_object(region.crop_to_region(component))
                for component in split_mask(blob.masks[0], _find_high_contrast_pixels(region, blob.masks[0]))
            ]
            blobs.append(replace(blob, pieces=tuple(component for component in components if component)))
    is_candidate = (
        np.bincount(
            labels[layers.solid | (contrast > SMALL_OBJECT_CONTRAST)].astype(np.intp), minlength=len(stats)
        )
        > MIN_SMALL_OBJECT_PX
    )
    is_candidate[_get_border_labels(labels)] = False
    small_centres = layers.corner + layers.steps * (centres[is_candidate] + 0.5)
    unassigned = [
        not any(_contains_any_point(blob, centre[None]) for blob in blobs) for centre in small_centres
    ]
    return sorted(blobs, key=lambda blob: -blob.area_px), small_centres[np.flatnonzero(unassigned)]


def _find_enclosed_regions(edge_mask: Mask, foreground: Mask, is_background: Mask) -> Mask:
    """Return the pixels that edges separate from the background; soft shadows stay connected to it."""
    count, labels = cv2.connectedComponents(
        (~dilate_mask(edge_mask | foreground, CLOSING_RADIUS_PX)).view(np.uint8), connectivity=4
    )
    area = np.bincount(labels.ravel().astype(np.intp), minlength=count)
    background_fraction = np.bincount(labels[is_background].astype(np.intp), minlength=count) / np.maximum(
        area, 1
    )
    on_border = np.zeros(count, dtype=bool)
    on_border[_get_border_labels(labels)] = True
    surface = background_fraction > np.where(on_border, BORDER_BACKGROUND_FRACTION, INNER_BACKGROUND_FRACTION)
    surface[0] = False
    return ~dilate_mask(np.take(surface, labels.astype(np.intp)), CLOSING_RADIUS_PX) | foreground


def _merge_open_contours(enclosed: Mask) -> Mask:
    """Merge the components spanned by a broken contour, since a face can match the background."""
    merged = dilate_mask(enclosed, 1).view(np.uint8)
    for _ in range(3):
        for contour in cv2.findContours(merged, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
            x, y, width, height = cv2.boundingRect(contour)
            inside = cv2.fillPoly(np.zeros((height, width), np.uint8), [contour - (x, y)], 1).view(bool)
            if _is_open_contour(enclosed[y : y + height, x : x + width] & inside):
                hull = cv2.convexHull(contour)
                cv2.fillConvexPoly(merged, hull, 1)
                cv2.polylines(merged, [hull], True, 1, 2 * CLOSING_RADIUS_PX + 1)
    return merged.view(bool)


def _select_large_components(stats: MatLike, size: tuple[int, int]) -> list[int]:
    """Return the labels of the components in OpenCV's `stats` that are large enough to be objects."""
    x, y, width, height, area = stats[1:].T
    if not area.size:
        return []
    on_border = (x == 0) | (y == 0) | (x + width == size[0]) | (y + height == size[1])
    min_area = np.maximum(
        np.where(on_border, MIN_BORDER_AREA_FRACTION, MIN_AREA_FRACTION) * area.max(), MIN_AREA_PX
    )
    return [int(index) + 1 for index in np.flatnonzero(area >= min_area)]


def _build_object(layers: _SegmentationLayers) -> SegmentedObject | None:
    """Build an object with its candidate masks, most likely first; return None for a thin line."""
    enclosed, contrast = layers.enclosed, layers.contrast
    body = open_mask(enclosed, 1)
    filled = enclosed | (~layers.bare & fill_convex_hull(enclosed)) if _is_open_contour(enclosed) else body
    if open_mask(filled, 1).sum() < MIN_AREA_PX / 2:
        return None
    strong_edges = (
        contrast > STRONG_EDGE_FRACTION * np.quantile(contrast[contrast > 0], 0.75)
        if contrast.any()
        else filled
    )
    hypotheses = [
        filled,
        filled & fill_convex_hull(strong_edges),
        *map(remove_small_components, (_find_high_contrast_pixels(layers, filled), body, layers.solid)),
        *_remove_hard_shadows(layers, filled),
    ]
    masks = deduplicate_masks(mask for mask in hypotheses if mask.sum() > MIN_MASK_FRACTION * filled.sum())
    return SegmentedObject.from_masks(masks, layers.corner, layers.steps, trim=False)


def _remove_hard_shadows(layers: _SegmentationLayers, filled: Mask) -> list[Mask]:
    """Return `filled` without all that could be a hard shadow at its outline, and without one level of it."""
    on_edge = dilate_mask(layers.contrast > MIN_BOUNDARY_CONTRAST, 1)
    is_dark = filled & ~layers.solid & (layers.brightness_ratio < MAX_SHADOW_RATIO)
    labels = np.asarray(cv2.connectedComponents((is_dark & ~on_edge).view(np.uint8), connectivity=4)[1])
    rim = dilate_mask(np.pad(~filled, 1, constant_values=True), 3)[1:-1, 1:-1] & (labels > 0)
    if not rim.any():
        return []
    shadow = np.isin(labels, labels[rim])
    level_difference = abs(layers.brightness_ratio - np.median(layers.brightness_ratio[rim]))
    return [
        remove_small_components(open_mask(filled & ~(dilate_mask(region, 1) & is_dark), 2))
        for region in (shadow, shadow & (level_difference < SHADOW_LEVEL_RANGE))
        if region.sum() > MIN_SHADOW_FRACTION * filled.sum()
    ]


def _find_high_contrast_pixels(layers: _SegmentationLayers, filled: Mask) -> Mask:
    """Return the pixels whose background distance exceeds half its 70th percentile over `filled`."""
    return open_mask(layers.difference > 0.5 * np.quantile(layers.difference[filled], 0.7), 1)


def _is_open_contour(component: Mask) -> bool:
    """Return whether much of `component` is a thin line with background on both sides."""
    lines = component & ~dilate_mask(open_mask(component, 1), 1)
    return bool(lines.sum() > OPEN_CONTOUR_FRACTION * sum(component.shape))


def _get_border_labels(labels: MatLike) -> Ints:
    """Return the `labels` of the pixels on the image border."""
    return np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]], dtype=np.int32)
