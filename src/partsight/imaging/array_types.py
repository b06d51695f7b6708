"""Array type aliases for images."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type RgbImage = NDArray[np.uint8]  # (height, width, 3) red, green, blue
type Mask = NDArray[np.bool_]  # (height, width)
type Floats = NDArray[np.floating[Any]]
type Ints = NDArray[np.integer[Any]]
type PixelBox = tuple[int, int, int, int]  # x0, y0, x1, y1; the last two lie just outside.
