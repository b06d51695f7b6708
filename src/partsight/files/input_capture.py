"""The bytes of a job's inputs, including those that were passed as arrays."""

import io
import os
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from partsight.errors import InputError
from partsight.files.images.loader import load_rgb_image
from partsight.files.input_file import InputFile, read_input_file
from partsight.files.scans.depth_image import attach_intrinsics
from partsight.files.scans.loader import MAX_SCAN_BYTES
from partsight.geometry.scan import Scan


def preload_input[Input](source: Input) -> Input | InputFile:
    """Read `source` if it is a readable path, so that a job and its evidence get the same bytes.

    Anything else is returned as it is, for the job's own loader to accept or refuse.
    """
    if isinstance(source, str | os.PathLike):
        file = attach_intrinsics(source)
        with suppress(InputError):
            return read_input_file(file, MAX_SCAN_BYTES)
    return source


def encode_scan_input(scan: Any) -> InputFile:
    """Return the file `scan`, or its points as `scan.npy`. It must have been accepted by `load_scan`."""
    if isinstance(scan, str | os.PathLike | InputFile):
        return read_input_file(scan, MAX_SCAN_BYTES)
    buffer = io.BytesIO()
    np.save(buffer, scan.points if isinstance(scan, Scan) else scan, allow_pickle=False)
    return InputFile("scan.npy", buffer.getvalue())


def encode_photo_input(photo: Any) -> InputFile:
    """Return the file or bytes `photo`, or a PNG of the pixels that a job decodes from it."""
    if isinstance(photo, str | os.PathLike | InputFile):
        return read_input_file(photo, MAX_SCAN_BYTES)
    if isinstance(photo, bytes | bytearray | memoryview):
        with suppress(UnidentifiedImageError), Image.open(io.BytesIO(photo)) as image:
            return InputFile(f"photo.{str(image.format).lower()}", bytes(photo))
        return InputFile("photo.heic", bytes(photo))  # The only format that is accepted without Pillow.
    import cv2

    # OpenCV's run-length strategy is several times faster than Pillow's fastest level.
    return InputFile("photo.png", cv2.imencode(".png", load_rgb_image(photo)[..., ::-1])[1].tobytes())
