"""Seeded synthetic photos of Data Matrix marks. zint encodes them, so the ground truth is independent."""

from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from partsight.marks.array_types import GreyImage
from partsight.marks.codec.sizes import SIZE_BY_SHAPE
from partsight.marks.writing import write_symbol

type ModuleMatrix = NDArray[np.bool_]
type FloatImage = NDArray[np.float32]

MARGIN_MODULES = 5  # Of bare surface around a symbol.
SURFACE_LEVEL = 140.0  # Mid-grey, so that both polarities fit in 8 bits.
FEED_PERIOD_MODULES = (10, 40)  # The range of periods of a feed roller's speed.
_SERIAL_CHARACTERS = list("ABCDEFGHJKLMNPQRSTUVWXYZ0123456789")
_BORDER_SLICES = {"left": np.s_[:, 0], "bottom": np.s_[-1], "top": np.s_[0], "right": np.s_[:, -1]}

encode_symbol = write_symbol


@dataclass(frozen=True, slots=True)
class MarkRenderOptions:
    """A photo's marking method, degradations and viewpoint. Lengths are in modules unless named otherwise."""

    style: Literal["printed", "dots", "dents"] = "printed"
    pitch_px: float = 6.0
    rotation_degrees: float | None = None  # Random if None.
    contrast: float = 90.0  # Grey levels.
    inverted: bool = False
    mirrored: bool = False
    dot_size: float = 0.7
    jitter: float = 0.0  # The maximum displacement of a dot.
    tilt_degrees: float = 0.0
    wrap_degrees: float = 0.0
    crease: float = 0.0  # How far a fold shifts the label.
    row_pitch_variation: float = 0.0  # Relative amplitude, as from a printer whose feed speed varies.
    text_around: bool = False  # Text instead of a quiet zone.
    scratch_width: float = 0.0
    glare: float = 0.0  # The width of a saturated band.
    blur: float = 0.1  # Standard deviation.
    noise: float = 3.0  # Grey levels.


@dataclass(frozen=True, slots=True)
class MarkPhoto:
    """A synthetic photo and the true corners of its symbol."""

    grey: GreyImage
    corners: NDArray[np.float64]
    """(4, 2), in the order of `Mark.corners`; without the effect of wrap and crease."""


def generate_serial(rng: np.random.Generator, size: tuple[int, int]) -> str:
    """Return random letters and digits that fill a symbol of `size`."""
    return "".join(rng.choice(_SERIAL_CHARACTERS, SIZE_BY_SHAPE[size].data_codeword_count))


def erase_border_sides(modules: ModuleMatrix, *sides: str) -> ModuleMatrix:
    """Return `modules` without the finder ("left", "bottom") or timing ("top", "right") `sides`."""
    damaged = modules.copy()
    for side in sides:
        damaged[_BORDER_SLICES[side]] = False
    return damaged


def add_blot(modules: ModuleMatrix, side: int, rng: np.random.Generator) -> ModuleMatrix:
    """Return `modules` with a random interior `side` x `side` square set to foreground or background."""
    top, left = (rng.integers(1, length - side) for length in modules.shape)
    damaged = modules.copy()
    damaged[top : top + side, left : left + side] = rng.random() < 0.5
    return damaged


def add_wear(modules: ModuleMatrix, fraction: float, rng: np.random.Generator) -> ModuleMatrix:
    """Return `modules` with `fraction` of the area set to background, in a few smooth patches."""
    depth = cv2.GaussianBlur(rng.normal(size=modules.shape), (0, 0), min(modules.shape) / 6)
    return modules & (depth > np.quantile(depth, fraction))


def render_mark_photo(
    modules: ModuleMatrix,
    options: MarkRenderOptions,
    rng: np.random.Generator,
    shape: tuple[int, int] | None = None,
) -> MarkPhoto:
    """Render `modules` on a mottled surface, at a random position in an image of `shape` or a tight one."""
    patch, corners = _project_mark(modules, options, rng)
    height, width = shape or patch.shape
    top, left = rng.integers(height - patch.shape[0] + 1), rng.integers(width - patch.shape[1] + 1)
    scene = _render_surface((height, width), rng)
    scene[top : top + patch.shape[0], left : left + patch.shape[1]] += patch
    return MarkPhoto(_add_sensor_noise(scene, options.noise, rng), corners + np.array([left, top]))


def render_rack(
    symbols: list[ModuleMatrix], column_count: int, options: MarkRenderOptions, rng: np.random.Generator
) -> GreyImage:
    """Render equal-sized `symbols` in rows of `column_count`, each with its own rotation."""
    patches = [_project_mark(modules, options, rng)[0] for modules in symbols]
    scene = np.block(
        [patches[start : start + column_count] for start in range(0, len(patches), column_count)]
    )
    return _add_sensor_noise(scene + _render_surface(scene.shape, rng), options.noise, rng)


def render_lettered_photo(
    modules: ModuleMatrix, options: MarkRenderOptions, rng: np.random.Generator, shape: tuple[int, int]
) -> GreyImage:
    """Render `modules` in a gap of a page of `shape` that is full of high-contrast text."""
    patch, _ = _project_mark(modules, options, rng)
    top, left = (rng.integers(length - len(patch) + 1) for length in shape)
    ink = -120 * cv2.GaussianBlur(render_text(shape, rng.uniform(12, 36), rng), (0, 0), 0.7)
    ink[top : top + len(patch), left : left + len(patch)] = patch
    return _add_sensor_noise(_render_surface(shape, rng) + ink, options.noise, rng)


def render_text(shape: tuple[int, int], height_px: float, rng: np.random.Generator) -> FloatImage:
    """Return an image of `shape` with lines of random capitals and digits: 1 on the strokes, 0 elsewhere."""
    page = np.zeros(shape, np.uint8)
    for baseline in np.arange(height_px, shape[0] + height_px, 1.3 * height_px):
        line = "".join(rng.choice(_SERIAL_CHARACTERS, int(2 * shape[1] / height_px) + 1))
        cv2.putText(page, line, (0, int(baseline)), cv2.FONT_HERSHEY_SIMPLEX, height_px / 22, 255, 2)
    return page.astype(np.float32) / 255


def _render_surface(shape: tuple[int, ...], rng: np.random.Generator) -> FloatImage:
    """Return the grey levels of a mottled surface of `shape`."""
    mottle = rng.normal(SURFACE_LEVEL, 6, (shape[0] // 80 + 2, shape[1] // 80 + 2)).astype(np.float32)
    return cv2.resize(mottle, shape[::-1], interpolation=cv2.INTER_CUBIC)


def _add_sensor_noise(scene: FloatImage, noise: float, rng: np.random.Generator) -> GreyImage:
    """Return `scene` as 8 bits, with Gaussian noise of standard deviation `noise`."""
    return np.clip(scene + noise * rng.standard_normal(scene.shape, np.float32), 0, 255).astype(np.uint8)


def _project_mark(
    modules: ModuleMatrix, options: MarkRenderOptions, rng: np.random.Generator
) -> tuple[FloatImage, NDArray[np.float64]]:
    """Return the grey levels that the mark adds to the surface, and its (4, 2) corners in pixels."""
    rows, columns = modules.shape
    side = int((np.hypot(rows, columns) + MARGIN_MODULES + 1) * options.pitch_px)
    supersampling = 2 if options.pitch_px < 5 else 1  # Small modules need several samples a pixel.
    texels_per_module = int(np.clip(np.ceil(1.5 * supersampling * options.pitch_px), 6, 16))
    texture = _render_texture(modules, options, texels_per_module, rng)
    to_image = _sample_homography(max(rows, columns), options, side / 2, rng)
    pixels = (
        np.mgrid[: side * supersampling, : side * supersampling][::-1].transpose(1, 2, 0) + 0.5
    ) / supersampling
    x, y = cv2.perspectiveTransform(pixels, np.linalg.inv(to_image)).transpose(2, 0, 1)
    x, y = _invert_deformation(x, y, columns, options, rng)
    map_x, map_y = (
        (axis * texels_per_module + length / 2 - 0.5).astype(np.float32)
        for axis, length in zip((x, y), texture.shape[::-1], strict=True)
    )
    blurred = cv2.GaussianBlur(
        cv2.remap(texture, map_x, map_y, cv2.INTER_LINEAR),
        (0, 0),
        options.blur * options.pitch_px * supersampling,
    )
    outline = np.array([[(-1, -1), (1, -1), (1, 1), (-1, 1)]]) * (columns / 2, rows / 2)
    return cv2.resize(blurred, (side, side), interpolation=cv2.INTER_AREA), cv2.perspectiveTransform(
        outline, to_image
    )[0]


def _sample_homography(
    span: int, options: MarkRenderOptions, centre_px: float, rng: np.random.Generator
) -> NDArray[np.float64]:
    """Return a homography from modules about the symbol's centre to pixels, for a camera 3 * `span` away."""
    rotation = rng.uniform(0, 360) if options.rotation_degrees is None else options.rotation_degrees
    heading = rng.uniform(0, 2 * np.pi)
    tilt = cv2.Rodrigues(np.radians(options.tilt_degrees) * np.array([np.cos(heading), np.sin(heading), 0]))[
        0
    ]
    pose = tilt @ cv2.Rodrigues(np.array([0, 0, np.radians(rotation)]))[0]
    projection = np.column_stack([pose[:, 0] * (-1 if options.mirrored else 1), pose[:, 1], (0, 0, 3 * span)])
    focal = 3 * span * options.pitch_px
    return np.array([(focal, 0, centre_px), (0, focal, centre_px), (0, 0, 1)]) @ projection


def _invert_deformation(
    x: FloatImage, y: FloatImage, columns: int, options: MarkRenderOptions, rng: np.random.Generator
) -> tuple[FloatImage, FloatImage]:
    """Map the points (`x`, `y`) of a wrapped or creased label to the flat label, in modules."""
    if options.wrap_degrees:
        radius = columns / np.radians(options.wrap_degrees)
        x = np.where(abs(x) < radius, radius * np.arcsin(np.clip(x / radius, -1, 1)), 4 * columns)
    if options.crease:
        across, along = rng.uniform(0, 2 * np.pi, 2)
        from_fold = x * np.cos(across) + y * np.sin(across) - rng.uniform(-0.2, 0.2) * columns
        ridge = options.crease * np.exp(-abs(from_fold) / (columns / 5))
        x, y = x + ridge * np.cos(along), y + ridge * np.sin(along)
    if options.row_pitch_variation:
        frequency = 2 * np.pi / rng.uniform(*FEED_PERIOD_MODULES)
        y = y + options.row_pitch_variation / frequency * np.sin(frequency * y + rng.uniform(0, 2 * np.pi))
    return x, y


def _render_texture(
    modules: ModuleMatrix, options: MarkRenderOptions, texels_per_module: int, rng: np.random.Generator
) -> FloatImage:
    """Return the frontal view of the mark and its margin, as grey levels to add to the surface."""
    padded = np.pad(modules, MARGIN_MODULES)
    if options.style == "printed":
        foreground = np.kron(padded, np.ones((texels_per_module, texels_per_module))).astype(np.float32)
    else:
        foreground = _render_dots(padded, options, texels_per_module, rng)
    if options.text_around:
        is_margin = np.pad(
            np.zeros(np.multiply(modules.shape, texels_per_module), bool),
            MARGIN_MODULES * texels_per_module,
            constant_values=True,
        )
        foreground = np.where(
            is_margin, render_text(foreground.shape, 2.5 * texels_per_module, rng), foreground
        )
    if options.scratch_width:
        foreground[
            abs(_compute_random_line_distances(foreground.shape, texels_per_module, rng))
            < options.scratch_width / 2
        ] = rng.integers(2)
    texture = foreground * (options.contrast if options.inverted else -options.contrast)
    if options.glare:
        texture += 400 * np.exp(
            -4
            * (_compute_random_line_distances(foreground.shape, texels_per_module, rng) / options.glare) ** 2
        )
    return texture


def _render_dots(
    modules: ModuleMatrix, options: MarkRenderOptions, texels_per_module: int, rng: np.random.Generator
) -> FloatImage:
    """Return the coverage of round dots, or of dents with a bright and a dark half."""
    foreground = np.zeros(np.multiply(modules.shape, texels_per_module), np.float32)
    light_angle = rng.uniform(0, 2 * np.pi)
    radius = options.dot_size * texels_per_module / 2
    down, across = (
        np.mgrid[-texels_per_module : 2 * texels_per_module, -texels_per_module : 2 * texels_per_module]
        + 0.5
        - texels_per_module / 2
    )
    for row, column in np.argwhere(modules):
        displacement = (
            options.jitter * texels_per_module * np.sqrt(rng.random()) * np.exp(2j * np.pi * rng.random())
        )
        x, y = across - displacement.real, down - displacement.imag
        dot = np.clip(radius + 0.5 - np.hypot(x, y), 0, 1)
        if options.style == "dents":
            dot *= np.clip(2 * (x * np.cos(light_angle) + y * np.sin(light_angle)) / radius, -1, 1)
        foreground[
            (row - 1) * texels_per_module : (row + 2) * texels_per_module,
            (column - 1) * texels_per_module : (column + 2) * texels_per_module,
        ] += dot
    return np.clip(foreground, -1, 1)


def _compute_random_line_distances(
    shape: tuple[int, ...], texels_per_module: int, rng: np.random.Generator
) -> FloatImage:
    """Return each texel's signed distance, in modules, from a random line near the centre."""
    heading = rng.uniform(0, np.pi)
    down, across = np.mgrid[: shape[0], : shape[1]]
    distance = (across - shape[1] / 2) * np.cos(heading) + (down - shape[0] / 2) * np.sin(heading)
    return (distance / texels_per_module + rng.uniform(-3, 3)).astype(np.float32)
