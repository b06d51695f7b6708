"""A region of interest in a photo, and the conversion of results from its pixels to the photo's."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from partsight.errors import InputError
from partsight.identification.identity import Identity

type Region = tuple[int, int, int, int]  # x0, y0, x1, y1 in pixels; the last two lie just outside.
type RegionInput = str | Sequence[float]

MIN_REGION_SIDE_PX = 16  # Nothing can be identified in less; such values are usually fractions of the photo.


def parse_region(region: RegionInput | None) -> Region | None:
    """Return `region`, four numbers or their text, in whole pixels. Raise `InputError` if it is no box."""
    if region is None:
        return None
    try:
        values = re.split(r"[,;\s]+", region.strip("[]() ")) if isinstance(region, str) else region
        x0, y0, x1, y1 = (round(float(value)) for value in values)
        if min(x0, y0) >= 0 and min(x1 - x0, y1 - y0) >= MIN_REGION_SIDE_PX:
            return x0, y0, x1, y1
    except TypeError, ValueError, OverflowError:
        pass
    raise InputError(
        f"region={region!r:.60} is invalid; give x0,y0,x1,y1 in pixels from the top left, "
        f"at least {MIN_REGION_SIDE_PX} apart."
    )


def check_region(region: Region, photo_shape: tuple[int, ...], name: str) -> None:
    """Raise `InputError` unless `region` lies within the photo `name` of `photo_shape`."""
    height, width = photo_shape[:2]
    if region[2] > width or region[3] > height:
        raise InputError(f"region={region} extends beyond {name}, which is {width} x {height} pixels.")


def translate_identity(identity: Identity, region: Region) -> Identity:
    """Return `identity`, which was found in `region`, in the pixels of the whole photo."""
    x, y = region[:2]
    box, offset = identity.box, np.array([x, y])
    return replace(
        identity,
        box=box and (box[0] + x, box[1] + y, box[2] + x, box[3] + y),
        outline=None if identity.outline is None else identity.outline + offset,
        contours=tuple(contour + offset for contour in identity.contours),
    )
