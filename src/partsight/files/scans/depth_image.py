"""Depth images: their pairing with intrinsics, and their back-projection to points."""

import io
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from partsight.errors import InputError
from partsight.files.images.loader import IMAGE_SUFFIXES
from partsight.files.input_file import (
    MEGABYTE,
    InputFile,
    PathLike,
    get_input_name,
    get_suffix,
    read_input_file,
    translate_parse_errors,
)
from partsight.files.scans.intrinsics import Intrinsics, IntrinsicsInput, find_intrinsics, load_intrinsics
from partsight.files.units import MM_PER_FILE_UNIT
from partsight.geometry.arrays import Points

DEPTH_IMAGE_SUFFIXES = frozenset({".png", ".tif", ".tiff"})
MAX_DEPTH_PIXELS = 50_000_000  # The limit on a scan's points.
MAX_DEPTH_BYTES = 8 * MAX_DEPTH_PIXELS + MEGABYTE  # Double precision, and a header.
MIN_DEPTH_SIDE = 32  # Pixels. A table of points has fewer columns, even with normals and colours.
MIN_DEPTH_MM, MAX_DEPTH_MM = 10.0, 50_000.0  # Of the median; outside, the scale is wrong by about 1,000.
_DEPTH_MODES = frozenset({"I;16", "I;16L", "I;16B", "I;16N", "I", "F"})


@dataclass(frozen=True, slots=True)
class DepthImage(InputFile):
    """The file of a depth image with its `intrinsics`. It is accepted wherever a scan is."""

    intrinsics: Intrinsics

    def compute_points(self, units: str | None) -> Points:
        """Return the (n, 3) points of the valid pixels, in millimetres in the camera's frame.

        `units` is that of the stored values, unless the intrinsics have a `depth_scale`.
        """
        camera, values = self.intrinsics, self._decode_values()
        height, width = values.shape
        if camera.size not in (None, (width, height)) or not (
            0 < camera.cx < width and 0 < camera.cy < height
        ):
            raise InputError(
                f"{self.name} is {width} x {height} pixels, which does not match `intrinsics` "
                f"(size {camera.size or 'not stated'}, cx={camera.cx:g}, cy={camera.cy:g})."
            )
        saturation = np.iinfo(values.dtype).max if values.dtype.kind in "iu" else np.inf
        rows, columns = np.nonzero((values > 0) & (values < saturation))
        depths = values[rows, columns].astype(float) * (camera.depth_scale or MM_PER_FILE_UNIT[units or "mm"])
        if len(depths) and not MIN_DEPTH_MM <= (median_mm := np.median(depths)) <= MAX_DEPTH_MM:
            raise InputError(
                f"{self.name} has a median depth of {median_mm:g} mm; "
                "give the millimetres per stored value with the option `depth_scale`."
            )
        return np.column_stack(
            [(columns - camera.cx) * depths / camera.fx, (rows - camera.cy) * depths / camera.fy, depths]
        )

    def _decode_values(self) -> NDArray[Any]:
        """Return the (height, width) stored values."""
        with translate_parse_errors(self):
            if self.suffix == ".npy":
                return np.asarray(np.load(io.BytesIO(self.data), allow_pickle=False).squeeze())
            with Image.open(io.BytesIO(self.data), formats=("PNG", "TIFF")) as image:
                if image.width * image.height > MAX_DEPTH_PIXELS:
                    raise InputError(f"{self.name} has over {MAX_DEPTH_PIXELS:,} pixels; downsample it.")
                return np.asarray(image)


def load_depth_image(
    image: PathLike | InputFile | NDArray[Any],
    intrinsics: IntrinsicsInput | None = None,
    *,
    depth_scale: float | None = None,
) -> DepthImage:
    """Return a 16-bit or floating-point PNG, TIFF, .npy file or 2-D array as an input for any scan job.

    `intrinsics` is (fx, fy, cx, cy), a 3 x 3 matrix or a JSON file from BOP or Open3D; by default, the JSON
    file beside `image`. `depth_scale` is the millimetres per stored value.
    """
    if isinstance(image, np.ndarray):
        np.save(buffer := io.BytesIO(), image, allow_pickle=False)
        image = InputFile("depth.npy", buffer.getvalue())
    result = attach_intrinsics(image, intrinsics, depth_scale)
    if not isinstance(result, DepthImage):
        raise InputError(f"{get_input_name(image)} is not a 2-D depth image with `intrinsics`; give both.")
    return result


def attach_intrinsics[Input](
    file: Input, intrinsics: IntrinsicsInput | None = None, depth_scale: float | None = None
) -> Input | DepthImage:
    """Return `file` as a `DepthImage` if it holds depths and has `intrinsics`, given or beside it.

    Anything else is returned as it is. With `intrinsics` or `depth_scale`, a photo raises `InputError`.
    """
    if isinstance(file, DepthImage) or not isinstance(file, str | os.PathLike | InputFile):
        return file
    name, is_requested = get_input_name(file), intrinsics is not None or depth_scale is not None
    if not has_depth_format(file):
        if is_requested and get_suffix(name) in IMAGE_SUFFIXES:
            read_input_file(file, MAX_DEPTH_BYTES)  # Reports a missing file as such.
            raise InputError(
                f"{name} is not a depth image, which `intrinsics` and `depth_scale` need; "
                "give a 16-bit or floating-point PNG or TIFF with one channel."
            )
        return file
    if intrinsics is not None:
        camera: Intrinsics | None = load_intrinsics(intrinsics, name)
    else:
        camera = None if isinstance(file, InputFile) else find_intrinsics(Path(name))
    if camera is None:
        if is_requested:
            raise make_missing_intrinsics_error(name)
        return file
    if depth_scale is not None:
        camera = replace(camera, depth_scale=depth_scale)
    return DepthImage(name, read_input_file(file, MAX_DEPTH_BYTES).data, camera)


def is_depth_image(path: Path, has_intrinsics: bool) -> bool:
    """Return whether `path` holds depths, and `has_intrinsics` or has them beside it."""
    try:
        return has_depth_format(path) and (has_intrinsics or find_intrinsics(path) is not None)
    except InputError:
        return True  # Loading it reports the invalid JSON file.


def make_missing_intrinsics_error(name: str) -> InputError:
    """Return the error for the image `name`, which was given as a scan without intrinsics."""
    return InputError(
        f"{name} is not a scan; if it is a depth image, give its camera with the option `intrinsics`, "
        "or in a JSON file of the same stem."
    )


def is_depth_shape(shape: tuple[int, ...]) -> bool:
    """Return whether an array of `shape` is an image with one channel, and not a table of points."""
    return len(shape) >= 2 and shape[2:] in ((), (1,)) and min(shape[:2]) >= MIN_DEPTH_SIDE


def has_depth_format(file: PathLike | InputFile) -> bool:
    """Return whether the header of `file` describes one channel that can hold depths."""
    if (suffix := get_suffix(get_input_name(file))) not in {".npy", *DEPTH_IMAGE_SUFFIXES}:
        return False
    with (
        suppress(OSError, ValueError, SyntaxError, Image.DecompressionBombError),  # Its loader reports these.
        io.BytesIO(file.data) if isinstance(file, InputFile) else Path(file).open("rb") as stream,
    ):
        if suffix != ".npy":
            return Image.open(stream, formats=("PNG", "TIFF")).mode in _DEPTH_MODES
        np.lib.format.read_magic(stream)  # NumPy writes version 1.0 for every array of plain numbers.
        shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
        return is_depth_shape(shape) and dtype.kind in "fiu" and dtype.itemsize > 1
    return False
