"""Propose cuts that divide one segmented object into two parts that touch.

A cut is a chord of the silhouette. Parts that touch at a point leave a short chord between two notches, and
parts that lie flush leave a seam along it. An edge of the best model is no evidence of a seam.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from partsight.identification.photos.verification.edge_pose_refinement import EdgeFit
from partsight.identification.photos.verification.object_crop import ObjectCrop
from partsight.imaging.array_types import Floats, Mask
from partsight.imaging.edge_points import CONTRAST, NORMAL_X, NORMAL_Y, OUTLINE, WEIGHT
from partsight.imaging.edges import get_edge_pixels
from partsight.imaging.masks import deduplicate_masks, dilate_mask, fill_mask_holes
from partsight.imaging.segmentation import SegmentedObject

ENDPOINT_COUNT = 200  # On the contour: about 3 pixels apart in the fine crop.
CHORD_SAMPLE_COUNT = 20
DIRECTION_COUNT = 8  # Of chords, for which the edge support is tabulated.
CORNER_SPAN = 3  # In endpoints, to either side: the range over which the contour's turn is measured.
MAX_CONVEX_TURN = math.radians(25)  # A chord from a sharper corner is an edge between two faces of one part.
FULL_NOTCH_TURN = math.radians(70)  # A sharper notch is no further evidence.
MIN_NOTCH, MAX_SEAM_COSINE = 0.3, 0.25  # Without a notch, a seam meets the outline at a right angle.
MIN_PIECE_FRACTION = 0.08  # Of the area; a smaller piece is a feature of the other.
MIN_PIECE_PX = 250  # In the photo: a smaller piece has no usable shape.
MIN_INSIDE_FRACTION = 0.85  # Of a chord, in the silhouette; a seam may show some background.
# The gradient that counts as half a seam: noise floors plus a fraction of the mean edge contrast.
SEAM_CONTRAST, SEAM_CONTRAST_FRACTION = 1.2, 0.15
NOTCH_WEIGHT = 0.6  # For a notch at both ends of a chord, relative to a seam along all of it.
NECK_WEIGHT = 0.6  # The same for a chord of no length, falling to 0 at `MAX_NECK_RATIO`.
MAX_NECK_RATIO = 0.6  # Chord length over the square root of the smaller piece's area.
BALANCE_WEIGHT = 0.25  # For equal halves: parts that touch are often copies of one part.
MIN_TYPICAL_CHORD_COUNT = 30  # Fewer chords may all lie on the seam.
MIN_CUT_DISTANCE_PX = 8  # Two cuts with nearer ends are the same cut.
MIN_MASK_FRACTION = 0.3  # Of a piece; a smaller intersection with one of the object's masks is a fragment.


@dataclass(frozen=True, slots=True, eq=False)
class Cut:
    """Two pieces of an object, the smaller first, and the evidence that they are separate parts."""

    pieces: tuple[SegmentedObject, ...]
    score: float  # About 1 for a clear seam or neck.


def find_cuts(
    crop: ObjectCrop, fit: EdgeFit, fit_weight: float, min_score: float, max_count: int
) -> list[Cut]:
    """Return up to `max_count` cuts of the object in the fine `crop` that reach `min_score`, best first.

    An edge that `fit` explains loses the fraction `fit_weight` of its value as a seam. At 1, `fit`
    explains the outline too, so notches and necks count for nothing.
    """
    whole_mask = crop.select_whole_mask()
    silhouette = fill_mask_holes(whole_mask)
    contours = cv2.findContours(silhouette.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    contour = max(contours, key=len)[:, 0]
    points = contour[np.linspace(0, len(contour), ENDPOINT_COUNT, endpoint=False).astype(int)].astype(
        np.float32
    )
    min_piece_px = MIN_PIECE_PX * crop.window.zoom**2
    chords, scores = _score_chords(
        points,
        silhouette,
        _tabulate_support(crop, fit, fit_weight),
        float(fit_weight < 1),
        min_piece_px,
        min_score,
    )
    cuts: list[Cut] = []
    while len(cuts) < max_count and scores.max(initial=-np.inf) >= min_score:
        chord, score = chords[scores.argmax()], float(scores.max())
        distances = np.minimum(*(np.abs(chords - ends).max(axis=(1, 2)) for ends in (chord, chord[::-1])))
        scores[distances < MIN_CUT_DISTANCE_PX] = -np.inf
        if pieces := _divide_object(crop, whole_mask, chord):
            cuts.append(Cut(pieces, score))
    return cuts


def _tabulate_support(crop: ObjectCrop, fit: EdgeFit, fit_weight: float) -> Floats:
    """Return the (directions, h, w) evidence, from 0 to 1, for a seam with each normal near each pixel."""
    gradients, window = crop.gradients, np.ones((3, 3), np.uint8)
    sharp_magnitude = np.maximum(gradients.magnitude - gradients.coarse_magnitude / 2, 0)
    seam_contrast = SEAM_CONTRAST + SEAM_CONTRAST_FRACTION * float(crop.edges[:, CONTRAST].sum()) / (
        len(crop.edges) + 1
    )
    model_edges = fit.model_edges[(fit.model_edges[:, WEIGHT] > 0) & (fit.model_edges[:, OUTLINE] == 0)]
    rows, columns = (
        np.clip(axis, 0, side - 1)
        for axis, side in zip(get_edge_pixels(model_edges), crop.grey.shape, strict=True)
    )
    maps = []
    for angle in np.arange(DIRECTION_COUNT) * np.pi / DIRECTION_COUNT:
        cosine, sine = math.cos(angle), math.sin(angle)
        alignment = np.square(np.square(cosine * gradients.direction_x + sine * gradients.direction_y))
        support = np.square(cv2.dilate(sharp_magnitude * alignment, window) / seam_contrast)
        is_parallel = abs(cosine * model_edges[:, NORMAL_X] + sine * model_edges[:, NORMAL_Y]) > 0.85
        explained = np.zeros(support.shape, bool)
        explained[rows[is_parallel], columns[is_parallel]] = True
        maps.append(
            support / (1 + support) * np.where(dilate_mask(explained, 3), np.float32(1 - fit_weight), 1)
        )
    return np.array(maps)


def _score_chords(
    points: Floats,
    silhouette: Mask,
    support: Floats,
    shape_weight: float,
    min_piece_px: float,
    min_score: float,
) -> tuple[Floats, Floats]:
    """Return the (n, 2, 2) chords between the contour `points` that could be cuts, and their scores.

    `shape_weight` scales the evidence of notches and necks.
    """
    positions = points[:, 0] + 1j * points[:, 1]
    swept_areas = np.append(0, np.cumsum((positions.conj() * np.roll(positions, -1)).imag)) / 2
    orientation, area = np.sign(swept_areas[-1]), abs(swept_areas[-1])
    incoming, outgoing = (
        positions - np.roll(positions, CORNER_SPAN),
        np.roll(positions, -CORNER_SPAN) - positions,
    )
    turns = orientation * np.angle(outgoing * incoming.conj())
    first, second = np.triu_indices(len(points), 1)
    closing_areas = (positions[second].conj() * positions[first]).imag / 2
    piece_areas = orientation * (swept_areas[second] - swept_areas[first] + closing_areas)
    smaller_areas = np.minimum(piece_areas, area - piece_areas)
    vectors = positions[second] - positions[first]
    notches = np.clip(-turns / FULL_NOTCH_TURN, 0, 1)
    neck_ratios = np.abs(vectors) / np.sqrt(np.maximum(smaller_areas, 1))
    neck_scores = np.maximum(1 - neck_ratios / MAX_NECK_RATIO, 0) * np.maximum(
        notches[first], notches[second]
    )
    scores = BALANCE_WEIGHT * (2 * smaller_areas / max(area, 1)) ** 8 + shape_weight * (
        NOTCH_WEIGHT * np.sqrt(notches[first] * notches[second]) + NECK_WEIGHT * neck_scores
    )
    is_possible = (smaller_areas > max(MIN_PIECE_FRACTION * area, min_piece_px)) & (
        np.maximum(turns[first], turns[second]) < MAX_CONVEX_TURN
    )
    tangents = np.exp(1j * np.angle(incoming + outgoing))
    for end in (first, second):
        is_possible &= (notches[end] > MIN_NOTCH) | (
            abs((tangents[end] * vectors.conj()).real) < MAX_SEAM_COSINE * abs(vectors)
        )
    chords = np.stack([points[first[is_possible]], points[second[is_possible]]], axis=1)
    directions = (
        np.rint((np.angle(vectors[is_possible]) / np.pi + 0.5) * DIRECTION_COUNT).astype(int)
        % DIRECTION_COUNT
    )
    fractions = (np.arange(CHORD_SAMPLE_COUNT, dtype=np.float32) + 0.5) / CHORD_SAMPLE_COUNT
    columns, rows = (
        (
            chords[:, 0, axis, None] + (chords[:, 1, axis] - chords[:, 0, axis])[:, None] * fractions + 0.5
        ).astype(np.intp)
        for axis in range(2)
    )
    pixels = rows * silhouette.shape[1] + columns
    # A chord along the outline is supported by it, and is no seam.
    interior = ~dilate_mask(~silhouette, 2)
    seams = (support * interior).reshape(DIRECTION_COUNT, -1)[directions[:, None], pixels].mean(axis=1)
    is_inside = silhouette.ravel()[pixels].mean(axis=1) >= MIN_INSIDE_FRACTION
    # Glare or texture supports every chord a little, so only the excess over the typical one counts.
    typical = float(np.median(seams[is_inside])) if is_inside.sum() >= MIN_TYPICAL_CHORD_COUNT else 0.0
    seams = np.maximum(seams - typical, 0) / (1.001 - typical)
    scores = np.where(is_inside, scores[is_possible] + seams, -np.inf)
    return chords[scores >= min_score], scores[scores >= min_score]


def _divide_object(crop: ObjectCrop, whole_mask: Mask, chord: Floats) -> tuple[SegmentedObject, ...]:
    """Return the two sides of `chord`, the smaller first, or nothing if it does not divide `whole_mask`."""
    divided = fill_mask_holes(whole_mask).view(np.uint8)
    start, end = chord.astype(int).tolist()
    cv2.line(divided, start, end, 0, 2)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(divided, connectivity=4)
    sides = 1 + np.argsort(stats[1:, cv2.CC_STAT_AREA])[-2:]
    if len(sides) < 2 or stats[sides[0], cv2.CC_STAT_AREA] < MIN_PIECE_FRACTION * divided.sum() / 2:
        return ()
    first, second = (cv2.distanceTransform((labels != side).view(np.uint8), cv2.DIST_L2, 3) for side in sides)
    pieces = []
    for region in (first <= second, first > second):
        masks = [mask & region for mask in (whole_mask, *crop.masks)]
        min_area_px = MIN_MASK_FRACTION * masks[0].sum()
        if not min_area_px:
            return ()
        masks = list(deduplicate_masks(mask for mask in masks if mask.sum() > min_area_px))
        pieces.append(
            SegmentedObject.from_masks(
                masks, crop.window.top_left.astype(float), np.full(2, 1 / crop.window.zoom)
            )
        )
    return tuple(pieces)
