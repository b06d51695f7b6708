"""Images of symbols with known reflectance, geometry and damage, and labels of other codes."""

from dataclasses import dataclass

import cv2
import numpy as np
import zint
from numpy.typing import NDArray

from partsight.marks.array_types import GreyImage
from partsight.marks.codec.placement import get_codeword_module_indices
from partsight.marks.codec.sizes import SIZE_BY_SHAPE

OVERSAMPLING = 4  # Per axis, so that edges fall between pixels.
MARGIN_MODULES = 3


@dataclass(frozen=True, slots=True)
class PrintOptions:
    """How a symbol is printed and imaged. Lengths are in modules unless named otherwise."""

    foreground: float = 0.05  # Reflectance.
    background: float = 0.85
    pitch_px: float = 8.0
    stretch: float = 1.0  # The column pitch over the row pitch.
    growth: float = 0.0  # Added to the width of every bar.
    dot_diameter: float | None = None  # Draws dots in place of squares.
    row_displacement: float = 0.0  # Of the middle row; it falls linearly to 0 at the outer rows.
    rotation_degrees: float = 0.0
    blur: float = 0.05  # Standard deviation.
    noise: float = 1.0  # Grey levels.


def render_print(modules: NDArray[np.bool_], options: PrintOptions, rng: np.random.Generator) -> GreyImage:
    """Return an image of `modules` in which grey level 255 is reflectance 1."""
    rows, columns = modules.shape
    rotation = np.exp(1j * np.radians(options.rotation_degrees))
    extent = (max(rows, columns * options.stretch) + 2 * MARGIN_MODULES) * options.pitch_px
    side = int(extent * (abs(rotation.real) + abs(rotation.imag)))
    axis = ((np.arange(side * OVERSAMPLING) + rng.random()) / OVERSAMPLING - side / 2) / options.pitch_px
    points = ((axis + 1j * axis[:, None]) * rotation).astype(np.complex64)
    x, y = points.real / options.stretch + columns / 2, points.imag + rows / 2
    y -= np.interp(
        y, (0.5, rows / 2 + options.row_displacement, rows - 0.5), (0, options.row_displacement, 0)
    )
    padded = np.pad(modules, 1)

    def sample_modules(dx: float, dy: float) -> NDArray[np.bool_]:
        return padded[
            (y + dy + 1).clip(0, rows + 1).astype(int), (x + dx + 1).clip(0, columns + 1).astype(int)
        ]

    offsets = {-options.growth / 2, options.growth / 2}
    shifted = [sample_modules(dx, dy) for dx in offsets for dy in offsets]
    covered = np.any(shifted, 0) if options.growth > 0 else np.all(shifted, 0)
    if options.dot_diameter:
        covered &= np.hypot(x % 1 - 0.5, y % 1 - 0.5) < options.dot_diameter / 2
    coverage = cv2.resize(covered.astype(np.float32), (side, side), interpolation=cv2.INTER_AREA)
    coverage = cv2.GaussianBlur(coverage, (0, 0), options.blur * options.pitch_px)
    levels = 255 * (options.background + (options.foreground - options.background) * coverage)
    return np.rint(levels + rng.normal(0, options.noise, levels.shape)).clip(0, 255).astype(np.uint8)


def corrupt_codewords(
    modules: NDArray[np.bool_], error_count: int, rng: np.random.Generator
) -> NDArray[np.bool_]:
    """Return `modules` with one module inverted in each of `error_count` codewords of the first block."""
    size, corrupted = SIZE_BY_SHAPE[modules.shape], modules.copy()
    block = get_codeword_module_indices(size)[:: size.block_count]
    corrupted.flat[rng.choice(block, error_count, replace=False)[:, rng.integers(8)]] ^= True
    return corrupted


def render_code(symbology: str, payload: str, **settings: object) -> GreyImage:
    """Return `payload` in zint's `symbology`, at four pixels per module. Square brackets make it GS1."""
    symbol = zint.Symbol()
    symbol.symbology, symbol.scale, symbol.show_text = getattr(zint.Symbology, symbology), 2, False
    symbol.input_mode = zint.InputMode.GS1 if payload.startswith("[") else zint.InputMode.UNICODE
    for name, value in settings.items():
        setattr(symbol, name, value)
    symbol.encode(payload)
    symbol.buffer()
    return np.pad(np.where(np.asarray(symbol.bitmap)[..., 0], 220, 20), 48, constant_values=220).astype(
        np.uint8
    )


def join_codes(*images: GreyImage) -> GreyImage:
    """Return the `images` of `render_code` side by side."""
    height = max(map(len, images))
    return np.hstack([np.pad(image, ((0, height - len(image)), (0, 0)), "edge") for image in images])
