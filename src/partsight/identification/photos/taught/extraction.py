"""Cut a part out of a teaching photo."""

import cv2
import numpy as np

from partsight.errors import InputError
from partsight.files.images.taught_photos import TaughtPhoto
from partsight.identification.photos.objectness import estimate_objectness
from partsight.identification.photos.retrieval.descriptor import HullMoments
from partsight.identification.photos.segmented_image import SegmentedImage
from partsight.identification.photos.verification.object_crop import (
    FINE_BREADTH_PX,
)
from partsight.imaging.masks import dilate_mask, fill_mask_holes

STORED_BREADTH_PX = 200  # Above `FINE_BREADTH_PX`, so that a later version can derive finer records.
MIN_BREADTH_PX = 24  # A smaller view has too little detail to tell parts apart.
MAX_OTHER_OBJECT_FRACTION = 0.2  # Of the largest object's area; a larger one could be the part.


def extract_taught_photo(image: SegmentedImage, name: str) -> TaughtPhoto:
    """Return the crop of the one object in `image`. Raise `InputError`, citing `name`, if it is unusable."""
    blobs = [
        blob for blob in image.blobs if estimate_objectness(image.crop_object(blob, FINE_BREADTH_PX)) > 0
    ]
    if not blobs:
        raise InputError(f"{name} shows no object; photograph the part on a surface of another colour.")
    if len(blobs) > 1 and blobs[1].area_px > MAX_OTHER_OBJECT_FRACTION * blobs[0].area_px:
        raise InputError(f"{name} shows several objects; photograph the part alone, or crop the photo.")
    if image.touches_border(blobs[0]):
        raise InputError(f"The part touches the border of {name}; photograph all of it, with a margin.")
    crop = image.crop_object(blobs[0], STORED_BREADTH_PX)
    mask = crop.select_whole_mask()
    if (breadth_px := HullMoments.from_mask(mask).breadth / crop.window.zoom) < MIN_BREADTH_PX:
        raise InputError(
            f"The part in {name} is {breadth_px:.0f} pixels across; teaching needs {MIN_BREADTH_PX}."
        )
    rgb = crop.rgb.copy()
    for polygon in image.mark_polygons:  # A mark differs between copies of the part.
        on_mark = dilate_mask(crop.window.rasterise_polygon(polygon), 2)
        rgb = np.asarray(cv2.inpaint(rgb, on_mark.view(np.uint8), 3, cv2.INPAINT_TELEA), np.uint8)
        mask = mask | (on_mark & fill_mask_holes(mask))
    if (
        crop.window.zoom > 1
    ):  # Stored at the photo's own resolution, which crops upsample by a limited factor.
        size = np.rint(crop.window.size / crop.window.zoom).astype(int).tolist()
        rgb, coverage = (
            np.asarray(cv2.resize(layer, size, interpolation=cv2.INTER_AREA), np.uint8)
            for layer in (rgb, mask * np.uint8(255))
        )
        mask = coverage > 127
    px_per_mm = image.create_prior(blobs[0]).compute_px_per_mm()
    return TaughtPhoto(rgb, mask, px_per_mm and 1 / (px_per_mm * min(crop.window.zoom, 1)))
