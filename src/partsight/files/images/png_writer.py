"""PNG encoding of generated images."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from partsight.files.input_file import PathLike
from partsight.files.output_file import write_output
from partsight.files.output_formats import PNG_IMAGE


def encode_png(pixels: NDArray[np.uint8]) -> bytes:
    """Return the (h, w) grey or (h, w, 3) RGB `pixels` as a PNG file, at the fastest compression level."""
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()


def write_png(path: PathLike, pixels: NDArray[np.uint8]) -> None:
    """Write the (h, w) grey or (h, w, 3) RGB `pixels` to `path` as a signed PNG output."""
    write_output(path, encode_png(pixels), PNG_IMAGE)
