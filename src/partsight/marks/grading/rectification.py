"""Resampling of a symbol and its quiet zone onto a regular raster, and the synthetic aperture."""

from functools import cache

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from partsight.marks.array_types import Float32Array, Float64Array, GreyImage, SamplingGrid

SAMPLES_PER_MODULE = 8  # Per axis. ISO/IEC 15415 asks for at least five across the aperture.
_APERTURE_OVERSAMPLING = 16  # Resolves the fraction of each sample that the aperture covers.


def pad_grid(grid: SamplingGrid) -> SamplingGrid:
    """Return `grid` extrapolated linearly by one module on every side."""
    return np.pad(grid, 1, "reflect", reflect_type="odd")


def compute_pitches(grid: SamplingGrid) -> tuple[float, float]:
    """Return the mean distance between the columns of `grid` and between its rows, in pixels."""
    rows, columns = grid.shape
    return (
        float(abs(grid[:, -1] - grid[:, 0]).mean() / (columns - 1)),
        float(abs(grid[-1] - grid[0]).mean() / (rows - 1)),
    )


class SymbolImage:
    """The original pixels around one symbol."""

    def __init__(self, grey: GreyImage, grid: SamplingGrid) -> None:
        """Crop `grey` to `grid` with a margin, and average pixels that are finer than the raster."""
        outline = pad_grid(pad_grid(pad_grid(grid)))
        left, top = (max(0, int(axis.min())) for axis in (outline.real, outline.imag))
        crop = grey[top : int(outline.imag.max()) + 1, left : int(outline.real.max()) + 1]
        self._origin = complex(left, top)
        self._pixels = crop.astype(np.float32)
        if (width := int(min(compute_pitches(grid)) / SAMPLES_PER_MODULE) | 1) > 1:
            cv2.blur(self._pixels, (width, width), self._pixels)

    def rectify(self, grid: SamplingGrid) -> Float32Array:
        """Return the (rows, samples, columns, samples) grey levels of the modules centred on `grid`."""
        rows, columns = grid.shape
        # OpenCV puts a pixel's centre at integer coordinates; the reader puts its corner there.
        padded = pad_grid(grid) - self._origin - (0.5 + 0.5j)
        positions = cv2.resize(
            np.dstack([padded.real, padded.imag]).astype(np.float32),
            None,
            fx=SAMPLES_PER_MODULE,
            fy=SAMPLES_PER_MODULE,
        )[SAMPLES_PER_MODULE:-SAMPLES_PER_MODULE, SAMPLES_PER_MODULE:-SAMPLES_PER_MODULE]
        raster = cv2.remap(
            self._pixels, positions[..., 0], positions[..., 1], cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
        )
        return np.asarray(raster, np.float32).reshape(rows, SAMPLES_PER_MODULE, columns, SAMPLES_PER_MODULE)


def apply_aperture(raster: Float32Array, diameter: float) -> Float64Array:
    """Return each module's mean in the rectified `raster`, over a central disc of `diameter` modules."""
    return np.tensordot(raster, _get_aperture_weights(diameter), ((1, 3), (0, 1)))


def scan_aperture(raster: Float32Array, diameter: float) -> Float64Array:
    """Return the aperture means of `raster` at every half module: (2 * rows - 1, 2 * columns - 1).

    Positions between modules reach the interior of a 2 x 2 block, which blur affects least.
    """
    rows, samples, columns, _ = raster.shape
    windows = sliding_window_view(raster.reshape(rows * samples, columns * samples), (samples, samples))
    return np.tensordot(windows[:: samples // 2, :: samples // 2], _get_aperture_weights(diameter))


@cache
def _get_aperture_weights(diameter: float) -> Float64Array:
    """Return the (samples, samples) weights of a disc of `diameter` modules, with sum 1."""
    count = SAMPLES_PER_MODULE * _APERTURE_OVERSAMPLING
    offsets = (np.arange(count) + 0.5) / count - 0.5
    disc = np.hypot(offsets[:, None], offsets) <= diameter / 2
    return np.asarray(disc.reshape((SAMPLES_PER_MODULE, _APERTURE_OVERSAMPLING) * 2).sum((1, 3)) / disc.sum())
