"""The stored file of a part that was taught from photos: each photo's crop, mask and scale."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from partsight.files.input_file import InputFile
from partsight.geometry.arrays import pack_arrays, unpack_arrays

TAUGHT_PHOTOS_SUFFIX = ".photos"
# Keeps the directions that stand for the photos 45 degrees apart, beyond the reach of pose refinement.
MAX_TAUGHT_PHOTO_COUNT = 16


@dataclass(frozen=True, slots=True, eq=False)
class TaughtPhoto:
    """One view of a part, cropped to it with a margin."""

    rgb: NDArray[np.uint8]  # (h, w, 3)
    mask: NDArray[np.bool_]  # (h, w): the part's pixels.
    mm_per_pixel: float | None


def encode_taught_photos(name: str, photos: Sequence[TaughtPhoto]) -> InputFile:
    """Return the file of the part `name` that holds `photos`, as compressed safetensors."""
    arrays = {f"rgba{index}": np.dstack([photo.rgb, photo.mask]) for index, photo in enumerate(photos)}
    scales = np.array([photo.mm_per_pixel or 0.0 for photo in photos])
    return InputFile(name + TAUGHT_PHOTOS_SUFFIX, pack_arrays({**arrays, "mm_per_pixel": scales}))


def read_taught_photos(source: InputFile) -> list[TaughtPhoto]:
    """Return the photos in `source`, a result of `encode_taught_photos`."""
    arrays = unpack_arrays(source.data)
    return [
        TaughtPhoto(arrays[f"rgba{index}"][..., :3].copy(), arrays[f"rgba{index}"][..., 3] > 0, scale or None)
        for index, scale in enumerate(arrays["mm_per_pixel"].tolist())
    ]
