"""Extract geons from one view: silhouette components, holes and elliptical bosses.

One view has no depth, so each geon's size along the line of sight is unknown, and only the shading across a
component distinguishes a round cross-section from a flat one.
"""

import math
from dataclasses import dataclass, replace
from itertools import combinations

import cv2
import numpy as np

from partsight.geons.decomposition.connection_kinds import classify_connection
from partsight.geons.decomposition.geon_candidate import GeonBox, GeonCandidate
from partsight.geons.geon import (
    Decomposition,
    Edge,
    Geon,
    GeonConnection,
    Material,
    Sweep,
    encode_geon_number,
)
from partsight.geons.memory.interface import DEFAULT_SIZING, Envelope, Sizing
from partsight.geons.observation import GeonObservation
from partsight.identification.photos.retrieval.convex_decomposition import decompose_silhouette
from partsight.identification.photos.segmented_image import SegmentedImage
from partsight.identification.photos.verification.object_crop import FINE_BREADTH_PX, ObjectCrop
from partsight.imaging.array_types import Floats, Mask, RgbImage
from partsight.imaging.edge_points import NORMAL_X
from partsight.imaging.edges import get_edge_pixels
from partsight.imaging.masks import dilate_mask, fill_convex_hull, fill_mask_holes

RELATIVE_SIZE_ERROR = 0.05  # From perspective. Doubled without a scale, as such a view may be oblique.
ELLIPSE_TOLERANCE_PX = 0.35  # Mean residual from edge localisation noise.
ELLIPSE_TOLERANCE_FRACTION = 0.01  # Of the minor radius, added for perspective distortion.
MIN_RADIUS_PX = 2.0  # A smaller loop has too few points to classify.
MIN_OCCUPIED_SECTORS = 10  # An edge chain in this many angular sectors is a closed loop.
LOOP_SECTOR_COUNT = 12
SLICE_COUNT = 9  # Width samples along a component's axis. Odd, so that one is central.
MIN_TAPER_FRACTION = 0.25  # Of the maximum width. A smaller change is attributed to perspective.
MIN_BEND_FRACTION = 0.12  # Sagitta over length, above which an axis is curved.
MIN_SHADING_RANGE = 0.15  # Brightness range across a round section, over its maximum.
MAX_STEP_FRACTION = 0.6  # Of the total variation, in the two largest steps. More indicates flat faces.
MAX_HOLE_GREY_RATIO = 0.92  # Relative to the surrounding grey level: a hole is in shadow.
SLOT_CORNER_AREA_RANGE = (0.13, 0.3)  # Box area outside the shape, over width squared: 1 - pi / 4 for a slot.
CONTACT_DISTANCE_PX = 2.0  # Outlines are compared at every second pixel.


@dataclass(frozen=True, slots=True, eq=False)
class PhotoGeons:
    """The `observation` of a photo's largest object, and each geon's (n, 2) outline in photo pixels."""

    observation: GeonObservation
    outlines: tuple[Floats, ...] = ()

    @property
    def decomposition(self) -> Decomposition:
        """The geons with lengths in mm, or NaN if the scale is unknown."""
        decomposition = self.observation.decomposition
        if self.observation.sizing.scale_known:
            return decomposition
        return replace(decomposition, geons=tuple(Geon(geon.number) for geon in decomposition.geons))


def observe_photo(rgb: RgbImage, mm_per_pixel: float | None = None) -> PhotoGeons:
    """Return the geons, bounding box and outlines of the largest object in the (h, w, 3) `rgb`.

    The scale is `mm_per_pixel`, or that of a printed scale sheet in the photo.
    """
    image = SegmentedImage.from_rgb(rgb, mm_per_pixel)
    if not image.blobs:
        return PhotoGeons(GeonObservation(Decomposition(()), Envelope("photo"), DEFAULT_SIZING))
    crop = image.crop_object(image.blobs[0], FINE_BREADTH_PX)
    return observe_crop(crop, image.create_prior(image.blobs[0]).compute_px_per_mm())


def observe_crop(crop: ObjectCrop, px_per_mm: float | None) -> PhotoGeons:
    """Return the geons of `crop` in photo axes (x right, y down, z away), in mm if `px_per_mm` is given."""
    silhouette = crop.select_silhouette()
    decomposition, outlines = _extract_geons_and_outlines(crop, silhouette, px_per_mm or 1.0)
    crop_px_length = 1 / ((px_per_mm or 1.0) * crop.window.zoom)
    rectangles = (
        cv2.minAreaRect(cv2.findNonZero(mask.view(np.uint8)))[1] for mask in (silhouette, *crop.masks)
    )
    boxes = tuple(
        (min(sides) * crop_px_length, max(sides) * crop_px_length, math.nan) for sides in rectangles
    )
    observation = GeonObservation(
        decomposition,
        Envelope("photo" if px_per_mm else "photo without scale", boxes),
        Sizing(RELATIVE_SIZE_ERROR * (1 if px_per_mm else 2), crop_px_length, scale_known=bool(px_per_mm)),
    )
    return PhotoGeons(observation, tuple(map(crop.window.map_to_photo, outlines)))


def _extract_geons_and_outlines(
    crop: ObjectCrop, silhouette: Mask, px_per_mm: float
) -> tuple[Decomposition, list[Floats]]:
    """Return the geons within `silhouette`, and the (n, 2) outline of each in crop pixels."""
    grey, window = crop.grey, crop.window
    components = decompose_silhouette(silhouette)
    solids = [_classify_solid(component, grey) for component in components]
    connections = [
        GeonConnection(a, b, classify_connection(solids[a].box, solids[b].box))
        for a, b in combinations(range(len(components)), 2)
        if _are_adjacent(components[a], components[b])
    ]
    details = sorted(
        _find_holes_and_bosses(crop, silhouette), key=lambda pair: (pair[0].is_hole, -pair[0].box_volume_mm3)
    )
    volumes = solids + [volume for volume, _ in details]
    for index, detail in enumerate(volumes[len(solids) :], len(solids)):
        centre = detail.box.centre[:2].tolist()
        host = int(np.argmax([cv2.pointPolygonTest(component, centre, True) for component in components]))
        kind = "included" if detail.is_hole else classify_connection(solids[host].box, detail.box)
        connections.append(GeonConnection(host, index, kind))
    geons = []
    for volume in volumes:
        mm_per_crop_px = 1 / (px_per_mm * window.zoom)
        length, wider, narrower = (volume.box.sides * mm_per_crop_px).tolist()
        x, y = (window.map_to_photo(volume.box.centre[:2]) * window.zoom * mm_per_crop_px).tolist()
        size = (math.nan, wider, narrower) if volume.box.axis[2] else (length, wider, math.nan)
        geons.append(replace(volume.geon, size_mm=size, position_mm=(x, y, math.nan)))
    return Decomposition(tuple(geons), tuple(connections)), [*components, *(loop for _, loop in details)]


def _are_adjacent(first: Floats, second: Floats) -> bool:
    """Return whether the (n, 2) outlines `first` and `second` share a boundary segment."""
    return bool((np.abs(first[::2, None] - second[::2]).max(axis=2) < CONTACT_DISTANCE_PX).sum() > 3)


def _find_holes_and_bosses(crop: ObjectCrop, silhouette: Mask) -> list[tuple[GeonCandidate, Floats]]:
    """Return a geon and its outline for each edge loop inside `silhouette` that is a hole or an ellipse.

    A loop is a hole if its interior is dark or resembles the background.
    """
    grey = crop.grey
    edges = crop.edges[~dilate_mask(~fill_mask_holes(silhouette), 2)[get_edge_pixels(crop.edges)]]
    edge_image = np.zeros(grey.shape, dtype=np.uint8)
    edge_image[get_edge_pixels(edges)] = 1
    chain_count, chains = cv2.connectedComponents(edge_image)
    chain_of_edge = chains[get_edge_pixels(edges)].astype(np.intp)
    volumes = []
    for chain in np.flatnonzero(
        np.bincount(chain_of_edge, minlength=chain_count) > 2 * np.pi * MIN_RADIUS_PX
    ):
        points = np.ascontiguousarray(edges[chain_of_edge == chain, :NORMAL_X])
        angles = np.arctan2(*(points - cv2.minAreaRect(points)[0]).T)
        if np.unique(np.floor(angles * LOOP_SECTOR_COUNT / (2 * np.pi))).size < MIN_OCCUPIED_SECTORS:
            continue
        inside = fill_convex_hull(chains == chain)
        shows_background = np.median(crop.foreground_scores[inside]) <= 0
        ring = dilate_mask(inside, 3) & ~inside
        is_hole = shows_background or np.median(grey[inside]) < MAX_HOLE_GREY_RATIO * np.median(grey[ring])
        if is_hole or _is_ellipse(points):
            geon = _create_end_view_geon(points, "hole" if is_hole else "solid")
            volumes.append((geon, np.asarray(cv2.convexHull(points)[:, 0], np.float32)))
    return volumes


def _is_ellipse(points: Floats) -> bool:
    """Return whether an ellipse fits the (n, 2) `points` within the tolerance."""
    if len(points) < 8:
        return False
    centre, sides, degrees = cv2.fitEllipseDirect(points)
    offsets = (points - centre) @ (1, 1j) * np.exp(-1j * math.radians(degrees))
    if not min(sides) > 2 * MIN_RADIUS_PX:
        return False
    radii = np.hypot(offsets.real / sides[0], offsets.imag / sides[1]) * 2
    mean_residual = np.abs((1 - 1 / np.maximum(radii, 0.1)) * offsets).mean()
    return bool(mean_residual < ELLIPSE_TOLERANCE_PX + ELLIPSE_TOLERANCE_FRACTION * min(sides) / 2)


def _fit_oriented_box(points: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the (3,) centre, (3, 3) axes and (2,) sides of the minimum-area rectangle of `points`.

    The axes are rows: long side, short side, line of sight.
    """
    (x, y), sides, degrees = cv2.minAreaRect(points)
    angle = math.radians(degrees + (90 if sides[1] > sides[0] else 0))
    cosine, sine = math.cos(angle), math.sin(angle)
    axes = np.array([[cosine, sine, 0], [-sine, cosine, 0], [0, 0, 1]])
    return np.array([x, y, 0]), axes, np.array(sorted(sides, reverse=True))


def _create_end_view_geon(points: Floats, material: Material) -> GeonCandidate:
    """Return the geon whose cross-section is the outline `points`. An ellipse is a foreshortened circle."""
    centre, axes, (longer, shorter) = _fit_oriented_box(points)
    edge: Edge = "straight"
    if _is_ellipse(points):
        edge, shorter = "curved", longer
    elif (
        SLOT_CORNER_AREA_RANGE[0]
        < (longer * shorter - cv2.contourArea(cv2.convexHull(points))) / max(shorter, 1) ** 2
        < SLOT_CORNER_AREA_RANGE[1]
    ):
        edge = "hybrid"
    number = encode_geon_number(material, "straight", edge, "symmetric", "constant")
    return GeonCandidate(
        number,
        GeonBox(centre, np.roll(axes, 1, axis=0), np.array([shorter, longer, shorter])),
        np.empty(0, int),
    )


def _classify_solid(outline: Floats, grey: RgbImage) -> GeonCandidate:
    """Return the solid geon of one component's (n, 2) `outline`, using the shading in `grey`."""
    if _is_ellipse(outline):
        return _create_end_view_geon(outline, "solid")
    centre, axes, (length, breadth) = _fit_oriented_box(outline)
    along, across = axes[:2, :2] @ (outline - centre[:2]).T
    slice_indices = np.clip((along / max(length, 1) + 0.5) * SLICE_COUNT, 0, SLICE_COUNT - 1).astype(int)
    spans = np.array(
        [
            (across[slice_indices == index].min(), across[slice_indices == index].max())
            for index in np.unique(slice_indices)
        ]
    )
    widths, midpoints = spans[:, 1] - spans[:, 0], spans.mean(axis=1)
    inner = slice(1, -1) if len(spans) > 3 else slice(None)
    bend = abs(midpoints[len(spans) // 2] - (midpoints[inner][0] + midpoints[inner][-1]) / 2)
    curved = bend > MIN_BEND_FRACTION * length
    asymmetric = not curved and np.ptp(midpoints[inner]) > MIN_TAPER_FRACTION * breadth / 2
    number = encode_geon_number(
        "solid",
        "curved" if curved else "straight",
        _classify_cross_section(grey, centre, axes, length, breadth),
        "asymmetric" if asymmetric else "symmetric",
        "constant" if curved else _classify_sweep(widths[inner]),
    )
    width = float(np.median(widths)) if curved else breadth
    return GeonCandidate(number, GeonBox(centre, axes, np.array([length, width, width])), np.empty(0, int))


def _classify_sweep(widths: Floats) -> Sweep:
    """Classify the `widths` along an axis as bulging, tapering or constant."""
    ends, widest = sorted((widths[0], widths[-1])), widths.max()
    if ends[1] < (1 - MIN_TAPER_FRACTION) * widest:
        return "bulging"
    return "tapering" if ends[0] < (1 - MIN_TAPER_FRACTION) * widest else "constant"


def _classify_cross_section(
    grey: RgbImage, centre: Floats, axes: Floats, length: float, breadth: float
) -> Edge:
    """Return "curved" if `grey` varies strongly and gradually across the oriented box, else "straight"."""
    along, across = np.meshgrid(np.linspace(-0.35, 0.35, 9) * length, np.linspace(-0.42, 0.42, 13) * breadth)
    x, y = (centre[axis] + along * axes[0, axis] + across * axes[1, axis] for axis in range(2))
    samples = cv2.remap(grey, x.astype(np.float32), y.astype(np.float32), cv2.INTER_LINEAR)
    profile = np.median(samples, axis=1)
    steps = np.sort(np.abs(np.diff(profile)))
    gradual = steps[-2:].sum() < MAX_STEP_FRACTION * steps.sum()
    return "curved" if gradual and np.ptp(profile) > MIN_SHADING_RANGE * profile.max() else "straight"
