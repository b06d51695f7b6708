"""Taught photos as a model that renders like a mesh, so that the pose search fits and scores it unchanged.

Each photo is a plane through the origin that faces a direction of its own. A camera sees only the plane that
it faces most directly, so a fit can rotate, scale and slightly tilt each photo.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from partsight.files.images.taught_photos import MAX_TAUGHT_PHOTO_COUNT
from partsight.geometry.arrays import Arrays
from partsight.geometry.pose import sample_sphere_directions
from partsight.identification.photos.verification.object_crop import ObjectCrop
from partsight.imaging.array_types import Floats, RgbImage
from partsight.imaging.edge_points import CONTRAST, DEPTH, INNER_WEIGHT, NORMAL_X, OUTLINE, WEIGHT
from partsight.imaging.edges import LOG_INTENSITY_TABLE, get_edge_pixels
from partsight.imaging.masks import dilate_mask
from partsight.imaging.render import Camera, Raster, compute_view_rotation

PLANE_DIRECTIONS = sample_sphere_directions(MAX_TAUGHT_PHOTO_COUNT)
PLANE_ROTATIONS = np.array([compute_view_rotation(direction) for direction in PLANE_DIRECTIONS])
LEVEL_COUNT = 256  # Pseudo-triangles per view: 0 is the background, and the rest are grey levels.
OUTLINE_DISTANCE_PX = 2  # An edge this near the mask's boundary is the outline.
MIN_REQUIRED_CONTRAST = 1.5  # A weaker inner edge may vanish under other light, like a mesh's facet edge.
BORDER_PX = 3  # As `extract_raster_edges`, which lists no edge nearer to the image's border.
MAX_PSEUDO_SLOPE = 0.7  # Of the normal that stands for white.


@dataclass(frozen=True, slots=True, eq=False)
class PlanarView:
    """One photo's grey levels and edges, at the resolution of a crop."""

    levels: RgbImage  # (h, w): 0 outside the part.
    edges: Floats  # With the columns of a rendering's edges, in the pixels of `levels`.
    px_per_mm: float

    @classmethod
    def from_crop(cls, crop: ObjectCrop, mm_per_pixel: float) -> PlanarView:
        """Return the view of the first mask of `crop`, in a photo of the scale `mm_per_pixel`."""
        mask = crop.masks[0]
        edges = crop.edges[dilate_mask(mask, OUTLINE_DISTANCE_PX)[get_edge_pixels(crop.edges)]]
        pixels = get_edge_pixels(edges)
        edges[:, OUTLINE] = is_outline = dilate_mask(~mask, OUTLINE_DISTANCE_PX)[pixels]
        edges[:, WEIGHT] *= np.where(
            is_outline, 1, INNER_WEIGHT * (edges[:, CONTRAST] > MIN_REQUIRED_CONTRAST)
        )
        inward_y, inward_x = np.gradient(
            cv2.GaussianBlur(mask.astype(np.float32), (0, 0), OUTLINE_DISTANCE_PX)
        )
        normals = edges[:, NORMAL_X:WEIGHT]
        normals[normals[:, 0] * inward_x[pixels] + normals[:, 1] * inward_y[pixels] < 0] *= -1
        return cls(np.maximum(crop.grey, 1) * mask, edges, crop.window.zoom / mm_per_pixel)

    @property
    def pixel_to_plane(self) -> Floats:
        """The (2, 3) affine map from pixels to millimetres from the view's centre."""
        return np.column_stack([np.eye(2), (1 - np.array(self.levels.shape[::-1])) / 2]) / self.px_per_mm


@dataclass(frozen=True, eq=False)
class PlanarViews:
    """The `views` of one part, with the members of `DecimatedMesh` that pose fitting uses."""

    views: Sequence[PlanarView]

    @cached_property
    def normals(self) -> Floats:
        """A normal for each view and grey level, so that a lighting model reproduces the taught photo."""
        slopes = MAX_PSEUDO_SLOPE * LOG_INTENSITY_TABLE / LOG_INTENSITY_TABLE[-1]
        in_view = np.column_stack([slopes, np.zeros(LEVEL_COUNT), -np.sqrt(1 - slopes**2)])
        return np.asarray(in_view @ PLANE_ROTATIONS[: len(self.views)], np.float32).reshape(-1, 3)

    def render_edges(self, camera: Camera, facets: bool = False) -> tuple[Raster, Floats]:
        """Return the raster and edge points of the view that faces `camera`, in weak perspective.

        `facets` adds the weak inner edges, with weight 0.
        """
        index = int((PLANE_DIRECTIONS[: len(self.views)] @ camera.pose[2, :3]).argmin())
        view = self.views[index]
        to_camera = camera.pose[:3, :3] @ PLANE_ROTATIONS[index, :2].T @ view.pixel_to_plane
        to_camera[:, 2] += camera.pose[:3, 3]
        to_image = to_camera * camera.px_per_mm
        to_image[:2, 2] += camera.centre
        levels = cv2.warpAffine(view.levels, to_image[:2], camera.size, flags=cv2.INTER_NEAREST)
        raster = Raster(
            np.where(levels > 0, np.float32(0), np.float32(np.inf)),
            np.where(levels > 0, levels.astype(np.int32) + index * LEVEL_COUNT, -1),
        )
        edges = view.edges.copy() if facets else view.edges[view.edges[:, WEIGHT] > 0]
        points = edges[:, :NORMAL_X] @ to_image[:, :2].T + to_image[:, 2]
        (xx, xy), (yx, yy) = to_image[:2, :2]
        normals = edges[:, NORMAL_X:WEIGHT] @ [[yy, -xy], [-yx, xx]]
        edges[:, :NORMAL_X], edges[:, DEPTH] = points[:, :2], points[:, 2]
        edges[:, NORMAL_X:WEIGHT] = normals / (np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12)
        is_inside = (points[:, :2] >= BORDER_PX) & (points[:, :2] < np.subtract(camera.size, BORDER_PX))
        return raster, edges[is_inside.all(axis=1)]

    def to_arrays(self, prefix: str) -> Arrays:
        """Return the stored form, in arrays whose names start with `prefix`."""
        return {
            f"{prefix}px_per_mm": np.array([view.px_per_mm for view in self.views]),
            **{f"{prefix}levels{index}": view.levels for index, view in enumerate(self.views)},
            **{f"{prefix}edges{index}": view.edges for index, view in enumerate(self.views)},
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays, prefix: str) -> PlanarViews:
        """Restore the views from the result of `to_arrays`."""
        return cls(
            [
                PlanarView(arrays[f"{prefix}levels{index}"], arrays[f"{prefix}edges{index}"], px_per_mm)
                for index, px_per_mm in enumerate(arrays[f"{prefix}px_per_mm"].tolist())
            ]
        )
