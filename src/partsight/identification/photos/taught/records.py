"""Build and load the record by which a part that was taught from photos is identified."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from partsight.files.images.taught_photos import TaughtPhoto
from partsight.geometry.arrays import Arrays
from partsight.geometry.model import Model
from partsight.identification.photos.retrieval.descriptor import HullMoments, sample_polar_grid
from partsight.identification.photos.retrieval.view_templates import ViewTemplates
from partsight.identification.photos.taught.planar_views import (
    PLANE_DIRECTIONS,
    PLANE_ROTATIONS,
    PlanarView,
    PlanarViews,
)
from partsight.identification.photos.verification.object_crop import (
    COARSE_BREADTH_PX,
    FINE_BREADTH_PX,
    ObjectCrop,
)
from partsight.imaging.masks import find_outer_contours
from partsight.imaging.segmentation import SegmentedObject

TAUGHT_RECORD = "photo-taught"
UNSCALED_LENGTH_MM = 100.0  # The arbitrary size of a photo that has no scale.
PLACEHOLDER_THICKNESS_FRACTION = 0.01  # Of the photo's size.


@dataclass(frozen=True, slots=True, eq=False)
class TaughtRecords:
    """A taught part's counterpart of `PartPhotoRecords`."""

    views: ViewTemplates
    coarse: PlanarViews
    fine: PlanarViews
    has_scale: bool

    @classmethod
    def from_photos(cls, photos: Sequence[TaughtPhoto]) -> TaughtRecords:
        """Derive the templates and the views at both resolutions from `photos`."""
        coarse, fine = (
            PlanarViews([_create_view(photo, breadth_px) for photo in photos])
            for breadth_px in (COARSE_BREADTH_PX, FINE_BREADTH_PX)
        )
        grids, hull_moments = [], []
        for view in coarse.views:
            moments = HullMoments.from_mask(view.levels > 0)
            grids.append(sample_polar_grid(view.levels > 0, view.edges, moments))
            hull_moments.append(moments.transform_moments(1 / view.px_per_mm, view.pixel_to_plane[:, 2]))
        count = len(photos)
        stable_poses = np.column_stack([PLANE_DIRECTIONS[:count], np.full(count, 1 / count), np.zeros(count)])
        views = ViewTemplates.from_grids(PLANE_ROTATIONS[:count], grids, hull_moments, stable_poses)
        return cls(views, coarse, fine, photos[0].mm_per_pixel is not None)

    def to_arrays(self) -> Arrays:
        """Return the stored form."""
        return {
            **self.views.to_arrays(),
            **self.coarse.to_arrays("coarse_"),
            **self.fine.to_arrays("fine_"),
            "has_scale": np.array([self.has_scale]),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> TaughtRecords:
        """Restore the records from the result of `to_arrays`."""
        coarse, fine = (PlanarViews.from_arrays(arrays, prefix) for prefix in ("coarse_", "fine_"))
        return cls(ViewTemplates.from_arrays(arrays), coarse, fine, bool(arrays["has_scale"][0]))


def build_placeholder_model(photo: TaughtPhoto) -> Model:
    """Return the silhouette of `photo` as a thin plate, which lists and previews show in place of CAD."""
    from manifold3d import CrossSection

    mm_per_pixel = _get_scale(photo)
    outlines = [
        cv2.approxPolyDP(contour, 1, True)[:, 0] * (1, -1) for contour in find_outer_contours(photo.mask)
    ]
    section = CrossSection.non_zero([outline * mm_per_pixel for outline in outlines if len(outline) > 2])
    degrees = cv2.minAreaRect(np.vstack(outlines).astype(np.float32))[2]
    mesh = (
        section.rotate(-degrees)
        .extrude(PLACEHOLDER_THICKNESS_FRACTION * max(photo.mask.shape) * mm_per_pixel)
        .to_mesh64()
    )
    return Model(np.array(mesh.vert_properties[:, :3], float), np.array(mesh.tri_verts, np.int32))


def _get_scale(photo: TaughtPhoto) -> float:
    return photo.mm_per_pixel or UNSCALED_LENGTH_MM / max(photo.mask.shape)


def _create_view(photo: TaughtPhoto, breadth_px: float) -> PlanarView:
    """Return the view of `photo` as the search would crop it at `breadth_px`."""
    blob = SegmentedObject.from_masks([photo.mask], np.zeros(2), np.ones(2))
    return PlanarView.from_crop(ObjectCrop.from_blob(photo.rgb, blob, breadth_px), _get_scale(photo))
