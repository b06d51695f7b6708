"""Renders synthetic photos of the sample parts on a bench."""

import cv2
import numpy as np
import zint
from numpy.typing import NDArray

from partsight.demo import demo_parts
from partsight.files.images.png_writer import encode_png
from partsight.geometry.model import Model
from partsight.imaging.render import Camera, render_shaded_image
from partsight.marks.writing import write_symbol

# These constants set only the appearance of the demo photos.
_SIZE_PX = (1280, 960)
_CAMERA_DISTANCE_MM = 400.0
_BACKGROUND_RGB = (226, 222, 214)
_NOISE_SIGMA = 2.0
_MARK_CORNER_MM, _MARK_SIDE_MM = (13.0, 36.0), 15.0  # Clear of the bracket's holes.
_DOT_DIAMETER_FRACTION = 0.75  # Of the module pitch.
_SUBPIXEL_BITS = 4


def render_marked_bracket(gs1_text: str) -> bytes:
    """Return a PNG of the bracket with a dot-peened mark of `gs1_text`, whose identifiers are in brackets."""
    model = demo_parts.make_bracket()
    camera = Camera.from_vertices(
        model.vertices, _SIZE_PX, towards_viewer=(0.35, -0.3, 1), distance_mm=_CAMERA_DISTANCE_MM, fill=0.7
    )
    image = render_shaded_image(model.vertices, model.triangles, camera, background=_BACKGROUND_RGB)
    modules = write_symbol(gs1_text, input_mode=zint.InputMode.GS1)
    pitch = _MARK_SIDE_MM / len(modules)
    rows, columns = np.nonzero(modules)
    left, top = _MARK_CORNER_MM
    dots = np.column_stack(
        [left + pitch * columns, top - pitch * rows, np.full(len(rows), demo_parts.BRACKET_THICKNESS)]
    )
    radius = round(_DOT_DIAMETER_FRACTION * pitch / 2 * camera.px_per_mm * 2**_SUBPIXEL_BITS)
    for centre in np.rint(camera.project(dots)[:, :2] * 2**_SUBPIXEL_BITS).astype(int).tolist():
        cv2.circle(image, centre, radius, (60, 66, 76), cv2.FILLED, cv2.LINE_AA, _SUBPIXEL_BITS)
    return _encode_photo(image)


def render_tray() -> bytes:
    """Return a PNG of a plate, a bushing and two washers, viewed from nearly above."""
    placements = [
        (demo_parts.make_plate(), (0, 0, 0)),
        (demo_parts.make_bushing(), (92, 30, 0)),
        (demo_parts.make_washer(), (85, -8, 0)),
        (demo_parts.make_washer(), (30, -24, 0)),
    ]
    corners = np.concatenate([model.corners + position for model, position in placements]).reshape(-1, 3)
    tray = Model(corners, np.arange(len(corners), dtype=np.int32).reshape(-1, 3))
    camera = Camera.from_vertices(
        corners, _SIZE_PX, towards_viewer=(0.1, -0.45, 1), distance_mm=_CAMERA_DISTANCE_MM, fill=0.8
    )
    return _encode_photo(
        render_shaded_image(tray.vertices, tray.triangles, camera, background=_BACKGROUND_RGB)
    )


def _encode_photo(image: NDArray[np.uint8]) -> bytes:
    """Return the (height, width, 3) `image` as a PNG, with lens blur and sensor noise added."""
    noisy = cv2.GaussianBlur(image, (0, 0), 0.8) + np.random.default_rng(0).normal(
        0, _NOISE_SIGMA, image.shape
    )
    return encode_png(noisy.clip(0, 255).astype(np.uint8))
