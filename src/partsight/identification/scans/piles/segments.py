"""Depth-continuous segments of a range image, and their oriented samples."""

from dataclasses import dataclass

import cv2
import numpy as np

from partsight.geometry.arrays import Bools, Floats, Ints, Points
from partsight.geometry.connected_components import label_connected_components
from partsight.geometry.point_cloud.sampling import (
    build_kd_tree,
    estimate_normals,
    sample_farthest_points,
    sample_indices,
)
from partsight.geometry.registration.samples import NORMAL_OFFSET_FRACTION
from partsight.identification.scans.piles.range_image import RangeImage

# Depth steps between adjacent pixels, in pixel sides, beyond what noise explains.
MAX_CREASE_STEP_PIXELS = 1.5  # A smaller step is continuous whatever its neighbours: a slope of 56 degrees.
MAX_SMOOTH_STEP_PIXELS = 0.4  # The same for smooth patches, which end at the edge of a thin plate.
MAX_SLOPE_STEP_PIXELS = 6.0  # Sensors return nothing beyond 80 degrees.
SLOPE_STEP_RATIO = 2.5  # A steep step continues a slope if an adjacent step is within this factor of it.
STEP_SIGMAS = 4.0  # A difference of two depths seldom exceeds this many sigmas of one.
CONCAVITY_PIXELS = 0.35  # Of a pixel behind the mean of its neighbours: a crease of about 40 degrees.
MIN_SEGMENT_PIXEL_COUNT = 60  # Fewer constrain no pose.
CANDIDATE_COUNT = 400  # Of the interior and of the contour; each needs a normal.
SAMPLE_COUNT = 160  # What point pair voting uses.
CONTOUR_BLUR_PIXELS = 1.5  # Smooths the pixel staircase to within about ten degrees.
MIN_CONTOUR_GRADIENT = 1.0  # Half the Sobel response of a straight edge; a thin line has no direction.
MIN_FACING_COSINE = 0.4  # A steeper surface's contour is a silhouette, with no wall beyond it.
WALL_DEPTH_PIXELS = 1.0  # Of an inferred wall point below the contour.


@dataclass(frozen=True, slots=True, eq=False)
class SegmentSamples:
    """Oriented samples of one segment, in farthest-point order."""

    pixels: Ints  # The flat indices of the whole segment.
    points: Points
    normals: Points
    size_mm: float


class RangeSegmenter:
    """The depth continuity between adjacent pixels of `image`, and the segments that it gives.

    With `smooth`, segments also end at small steps and at concave creases, where two parts may touch.
    """

    def __init__(self, image: RangeImage, *, smooth: bool = False) -> None:
        self._image, self._is_smooth = image, smooth
        indices = np.arange(image.depth.size).reshape(image.depth.shape)
        self._is_contour = np.zeros(image.depth.shape, bool)
        self._is_concave = np.zeros(image.depth.shape, bool)
        links = []
        for axis in (0, 1):
            is_linked = self._link_rows(
                image.depth.swapaxes(0, axis),
                self._is_contour.swapaxes(0, axis),
                self._is_concave.swapaxes(0, axis),
            )
            oriented = indices.swapaxes(0, axis)
            links.append([oriented[:-1][is_linked], oriented[1:][is_linked]])
        first, second = all_links = np.concatenate(links, axis=1)
        is_foreground = image.is_foreground.ravel()
        # The (2, n) flat indices of continuous neighbours in the foreground.
        self.links: Ints = all_links[:, is_foreground[first] & is_foreground[second]]
        # Where a wall meets the floor, the part ends although the depth is continuous.
        for inner, outer in ((first, second), (second, first)):
            self._is_contour.flat[inner[is_foreground[inner] & ~is_foreground[outer]]] = True

    @property
    def inner_links(self) -> Ints:
        """The `links` that touch no contour or concave crease."""
        return np.asarray(
            self.links[:, ~(self._is_contour | self._is_concave).ravel()[self.links].any(axis=0)]
        )

    def find_segments(self, mask: Bools) -> list[Ints]:
        """Return the flat pixel indices of each depth-continuous component of `mask`, largest first."""
        first, second = self.links[:, mask.ravel()[self.links].all(axis=0)]
        # One stray link would join two patches, so a border pixel joins only a neighbour's segment.
        is_border = (self._is_contour | self._is_concave).ravel() & self._is_smooth
        is_inner = ~(is_border[first] | is_border[second])
        image_labels = label_connected_components(mask.size, first[is_inner], second[is_inner])
        for border, inner in ((first, second), (second, first)):
            is_attached = is_border[border] & ~is_border[inner]
            image_labels[border[is_attached]] = image_labels[inner[is_attached]]
        pixels = np.flatnonzero(mask)
        labels = image_labels[pixels]
        counts = np.bincount(labels)
        large = np.flatnonzero(counts >= MIN_SEGMENT_PIXEL_COUNT)
        return [pixels[labels == label] for label in large[np.argsort(-counts[large], kind="stable")]]

    def sample_segment(self, pixels: Ints) -> SegmentSamples:
        """Return oriented samples of the segment at the flat indices `pixels`.

        Its occluding contour adds samples of the unseen side walls, which fix the pose of a flat part.
        """
        image = self._image
        points = image.points.reshape(-1, 3)[pixels]
        contour = np.flatnonzero(self._is_contour.flat[pixels])
        contour = contour[sample_indices(len(contour), CANDIDATE_COUNT)]
        rows = np.concatenate([contour, sample_indices(len(pixels), CANDIDATE_COUNT)])
        normals = estimate_normals(build_kd_tree(points), points[rows], image.noise_mm)
        normals *= np.where(normals @ image.view_direction < 0, -1, 1)[:, None]
        outwards = self._compute_outward_directions(pixels)[contour]
        top_normals = normals[: len(contour)]
        has_wall = (np.linalg.norm(outwards, axis=1) > MIN_CONTOUR_GRADIENT) & (
            top_normals @ image.view_direction > MIN_FACING_COSINE
        )
        outwards, top_normals = outwards[has_wall], top_normals[has_wall]
        wall_normals = outwards - np.einsum("ij,ij->i", outwards, top_normals)[:, None] * top_normals
        wall_normals /= np.linalg.norm(wall_normals, axis=1, keepdims=True)
        wall_points = points[contour[has_wall]] + image.pixel_mm * (
            wall_normals / 2 - WALL_DEPTH_PIXELS * top_normals
        )
        candidates = np.vstack([points[rows[len(contour) :]], wall_points])
        normals = np.vstack([normals[len(contour) :], wall_normals])
        size_mm = 2 * float(np.linalg.norm(candidates - candidates.mean(axis=0), axis=1).max())
        order = sample_farthest_points(
            candidates + NORMAL_OFFSET_FRACTION * size_mm * normals, SAMPLE_COUNT
        ).order
        return SegmentSamples(pixels, candidates[order], normals[order], size_mm)

    def _link_rows(self, depth: Floats, is_contour: Bools, is_concave: Bools) -> Bools:
        """Return which pixels of `depth` are continuous with the next row, and update the two masks."""
        pixel_mm, margin_mm = self._image.pixel_mm, STEP_SIGMAS * self._image.noise_mm
        with np.errstate(invalid="ignore", divide="ignore"):
            steps = np.diff(depth, axis=0)
            padded = np.pad(steps, ((1, 1), (0, 0)))
            ratios = np.stack([padded[:-2], padded[2:]]) / steps
            continues_slope = ((ratios > 1 / SLOPE_STEP_RATIO) & (ratios < SLOPE_STEP_RATIO)).any(axis=0)
            max_step = MAX_SMOOTH_STEP_PIXELS if self._is_smooth else MAX_CREASE_STEP_PIXELS
            max_steps = np.where(continues_slope, MAX_SLOPE_STEP_PIXELS, max_step)
            is_linked = np.abs(steps) < max_steps * pixel_mm + margin_mm
            is_contour[:-1] |= ~is_linked & (steps > 0)
            is_contour[1:] |= ~is_linked & (steps < 0)
            is_concave[1:-1] |= (
                is_linked[:-1]
                & is_linked[1:]
                & (steps[:-1] - steps[1:] > 2 * CONCAVITY_PIXELS * pixel_mm + 2 * margin_mm)
            )
        return np.asarray(is_linked)

    def _compute_outward_directions(self, pixels: Ints) -> Points:
        """Return the (n, 3) outward gradient of the blurred mask of `pixels`, normal to the camera's axis."""
        rows, columns = np.divmod(pixels, self._image.depth.shape[1])
        border = int(4 * CONTOUR_BLUR_PIXELS)
        rows, columns = rows - rows.min() + border, columns - columns.min() + border
        mask = np.zeros((rows.max() + border, columns.max() + border), np.float32)
        mask[rows, columns] = 1
        blurred = cv2.GaussianBlur(mask, (0, 0), CONTOUR_BLUR_PIXELS)
        gradients = [cv2.Sobel(blurred, cv2.CV_32F, dx, 1 - dx)[rows, columns] for dx in (1, 0)]
        return np.asarray(-np.column_stack(gradients) @ self._image.camera.pose[:2, :3])
