"""Calibration of reflectance from a photo of a card."""

import cv2
import numpy as np

from partsight.errors import InputError
from partsight.marks.array_types import GreyImage
from partsight.marks.grading.grader import PRINT_APERTURE, SATURATION_LEVEL, SampledSymbol
from partsight.marks.grading.rectification import scan_aperture
from partsight.marks.grading.reflectance import Calibration, ReflectanceLevels
from partsight.marks.reader import read_image

MIN_LEVEL_RANGE = 32.0  # Grey levels. With fewer, one level is over 3% of the calibrated range.
PATCH_COUNT = 32  # Per axis, in the middle of a card without a symbol; each averages out sensor noise.
MAX_PLAIN_CARD_CONTRAST = 0.25  # Vignetting stays below this; print or a background does not.


def calibrate_from_card(grey: GreyImage, name: str, light: float, dark: float | None = None) -> Calibration:
    """Return the calibration under which the card in the image `grey`, called `name`, has its reflectances.

    `light` and `dark` are fractions. They apply to the card's Data Matrix symbol or, if it has none, to the
    central half of the image. Without `dark`, grey level 0 is taken as reflectance 0.
    """
    light_level, dark_level = _measure_card(grey, name, is_plain=dark is None)
    if light_level > SATURATION_LEVEL:
        raise InputError(f"{name}: the calibration card is saturated; reduce the exposure.")
    if dark is None:
        dark = dark_level = 0.0
    if light_level - dark_level < MIN_LEVEL_RANGE:
        raise InputError(
            f"{name}: the calibration card spans only the grey levels {dark_level:.0f} to {light_level:.0f}; "
            "increase the exposure, and give one reflectance for a plain card."
        )
    gain = (light - dark) / (light_level - dark_level)
    return Calibration(gain, light - gain * light_level)


def _measure_card(grey: GreyImage, name: str, is_plain: bool) -> tuple[float, float]:
    """Return the light and dark grey levels of the card in `grey`, which `is_plain` or has two tones."""
    if marks := read_image(grey, count=1).marks:
        raster = SampledSymbol.from_mark(grey, marks[0]).raster
        levels = ReflectanceLevels.from_extremes(scan_aperture(raster, PRINT_APERTURE))
        return levels.light, levels.dark
    height, width = grey.shape
    middle = grey[height // 4 : height - height // 4, width // 4 : width - width // 4].astype(np.float32)
    patches = np.asarray(cv2.resize(middle, (PATCH_COUNT, PATCH_COUNT), interpolation=cv2.INTER_AREA), float)
    levels = ReflectanceLevels.from_extremes(patches)
    if not is_plain:
        is_light = patches >= levels.threshold
        return float(np.median(patches[is_light])), float(np.median(patches[patches <= levels.threshold]))
    if levels.cell_contrast > MAX_PLAIN_CARD_CONTRAST:
        raise InputError(
            f"{name}: the calibration card has no Data Matrix symbol and is not plain; fill the middle of "
            "the image with it, or give its light and dark reflectances."
        )
    return float(np.median(patches)), 0.0
