"""The reader's array types. A point or vector in the image is a complex number x + iy, in pixels."""

import numpy as np
from numpy.typing import NDArray

type GreyImage = NDArray[np.uint8]
type Float32Array = NDArray[np.float32]
type Float64Array = NDArray[np.float64]
type ComplexArray = NDArray[np.complex128]
type SamplingGrid = NDArray[np.complex128]
"""(rows, columns) module centres."""
type CellPoses = NDArray[np.complex128]
"""(n, 3): each cell's centre, and its basis vectors across and down. A cell is the area of one module."""
