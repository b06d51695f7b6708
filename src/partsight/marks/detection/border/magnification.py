"""Upsampling with deconvolution, for modules of one or two pixels whose finder pattern blur has thinned."""

from functools import cache

import numpy as np

from partsight.marks.array_types import Float32Array, GreyImage
from partsight.marks.detection.patches import copy_patch

MAGNIFICATION = 2
PATCH_SIDE_PX = 80  # Holds 26 x 26 modules of two pixels at any rotation.
BLUR_SIGMA_PX = 0.65  # A lens in focus, with the pixel's own aperture and demosaicing.
NOISE_TO_SIGNAL = 0.03  # The Wiener filter's regulariser, which limits its gain to 3.


def magnify_patch(image: GreyImage, point: complex) -> tuple[GreyImage, complex]:
    """Return the magnified patch of `image` around `point`, and the position of its top left in `image`."""
    left, top = int(point.real) - PATCH_SIDE_PX // 2, int(point.imag) - PATCH_SIDE_PX // 2
    patch, matrix = np.empty((PATCH_SIDE_PX, PATCH_SIDE_PX), np.float32), _build_wiener_matrix()
    copy_patch(image, left, top, PATCH_SIDE_PX, patch)
    return (matrix @ patch @ matrix.T).clip(0, 255).astype(np.uint8), complex(left, top)


@cache
def _build_wiener_matrix() -> Float32Array:
    """Return the matrix that deconvolves and upsamples one axis of a patch, through its cosine transform."""
    frequencies = np.arange(PATCH_SIDE_PX) / (2 * PATCH_SIDE_PX)
    transfer = np.exp(-2 * (np.pi * BLUR_SIGMA_PX * frequencies) ** 2)
    gains = transfer * (1 + NOISE_TO_SIGNAL) / (transfer**2 + NOISE_TO_SIGNAL) * (1 + (frequencies > 0))
    coarse, fine = (
        np.cos(2 * np.pi * np.outer((np.arange(factor * PATCH_SIDE_PX) + 0.5) / factor, frequencies))
        for factor in (1, MAGNIFICATION)
    )
    return np.asarray(fine * gains @ coarse.T / PATCH_SIDE_PX, np.float32)
