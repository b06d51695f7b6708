"""An image pyramid with a scale factor of 2, stored so that one kernel can reach every level."""

from collections.abc import Callable
from typing import cast

import numpy as np
from numba import njit
from numpy.typing import NDArray

from partsight._jit import kernel
from partsight.marks.array_types import GreyImage
from partsight.marks.stack_arrays import view_as_matrix

MIN_LEVEL_SIDE_PX = 18  # A level needs two tiles and their gradients on its short side to have a peak.


class Pyramid:
    """The levels of `image`. Those above 0 lie in turn in `levels`, which `scan_pyramid` fills."""

    __slots__ = ("image", "level_count", "levels")

    def __init__(self, image: GreyImage) -> None:
        self.image = image if image.flags.carray else image.copy()  # Kernels compile again for other layouts.
        self.level_count = (min(image.shape) // MIN_LEVEL_SIDE_PX or 1).bit_length()
        self.levels = np.empty(image.size // 3, np.uint8)

    def __len__(self) -> int:
        return self.level_count

    def __getitem__(self, level: int) -> GreyImage:
        if not level:
            return self.image
        height, width = self.image.shape
        start = compute_level_offset(height, width, level)
        height, width = height >> level, width >> level
        return self.levels[start : start + height * width].reshape(height, width)


@kernel(allocates=False)
def compute_level_offset(height: int, width: int, level: int) -> int:
    """Return the index in `Pyramid.levels` of `level`, from 1, of a `height` x `width` image."""
    offset = 0
    for finer in range(1, level):
        offset += (height >> finer) * (width >> finer)
    return offset


def _get_level(image: GreyImage, levels: NDArray[np.uint8], level: int) -> GreyImage:
    """Return `Pyramid[level]` within a kernel, from the pyramid's `image` and `levels`."""
    height, width = image.shape
    offset = compute_level_offset(height, width, level)
    return view_as_matrix(levels, offset, height >> level, width >> level) if level else image


# A kernel without reference counts cannot return an array, so numba inlines this one's bytecode.
get_level = cast(Callable[[GreyImage, NDArray[np.uint8], int], GreyImage], njit(inline="always")(_get_level))
