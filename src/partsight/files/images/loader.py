"""Decoding of images to 8-bit arrays, with their EXIF orientation applied."""

import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from partsight.errors import InputError
from partsight.files.input_file import get_suffix

type Pixels = NDArray[np.uint8]
type ImageSource = str | os.PathLike[str] | bytes | bytearray | memoryview | Image.Image | NDArray[Any]

# Common formats first: Pillow imports all its plug-ins on reaching a rare one.
_SUFFIXES_BY_FORMAT = {
    "JPEG": ".jpg .jpeg .jpe .jfif .jif .mpo",
    "PNG": ".png .apng",
    "BMP": ".bmp .dib",
    "GIF": ".gif",
    "PPM": ".pbm .pgm .ppm .pnm .pfm",
    "TIFF": ".tif .tiff",
    "WEBP": ".webp",
    "JPEG2000": ".jp2 .j2k .j2c .jpf .jpx",
    "AVIF": ".avif .avifs",
}
_HEIF_SUFFIXES = ".heic .heif .hif .heics .heifs"
# Many are TIFF containers, of which Pillow would decode only the thumbnail.
_CAMERA_RAW_SUFFIXES = ".dng .cr2 .cr3 .crw .nef .nrw .arw .sr2 .raf .orf .rw2 .pef .srw .3fr .iiq .x3f"
_UNSUPPORTED_SUFFIXES = ".jxl .jxr .wdp .psd .xcf .tga .pcx .qoi .exr .hdr .dds .sgi .pam .dcm .fits .svg"
# Undecodable formats are included, so that such a file in a directory is refused, not skipped.
IMAGE_SUFFIXES = frozenset(
    " ".join(
        [*_SUFFIXES_BY_FORMAT.values(), _HEIF_SUFFIXES, _CAMERA_RAW_SUFFIXES, _UNSUPPORTED_SUFFIXES]
    ).split()
)
MAX_PIXELS = 160_000_000  # A page; above the largest industrial sensors.
MAX_FILE_PIXELS = 4 * MAX_PIXELS  # All pages together, since they are held at once.
_FULL_SCALES = (1, 255, 65535)  # The white level of floating-point, 8-bit and 16-bit images.
_MIN_RANGE_FRACTION = 0.25  # Less is a 12-bit or low-contrast image, which quantisation would flatten.
_ARRAY_MODES = {"L", "LA", "RGB", "RGBA", "F", "I", "I;16", "I;16L", "I;16B", "I;16N"}


def load_grey_pages(source: ImageSource, name: str | None = None) -> list[Pixels]:
    """Return the (h, w) greyscale pages of `source`, C-contiguous and writable. Only TIFF has several.

    `name` identifies the source in error messages. An array that is already in this form is not copied.
    """
    if is_plain_grey(source):
        return [source]
    return [_convert_mode(page, "L") for page in _decode_image(source, name, "L", all_pages=True)]


def load_rgb_image(source: ImageSource, name: str | None = None) -> Pixels:
    """Return the first page of `source` as (h, w, 3) RGB. `name` identifies it in error messages."""
    return _convert_mode(_decode_image(source, name, "RGB", all_pages=False)[0], "RGB")


def is_plain_grey(array: object) -> TypeGuard[Pixels]:
    """Return whether `array` is one that `load_grey_pages` accepts and does not convert."""
    return (
        type(array) is np.ndarray
        and array.ndim == 2
        and array.dtype.char == "B"
        and array.flags.carray
        and 0 < array.size <= MAX_PIXELS
        and not _is_binary_mask(array)
    )


def _decode_image(source: ImageSource, name: str | None, mode: str, *, all_pages: bool) -> list[Pixels]:
    """Return the first or all pages as (h, w) or (h, w, 3) arrays. `mode` is only a hint to the decoder."""
    name = name or (os.fspath(source) if isinstance(source, str | os.PathLike) else "The image")
    if isinstance(source, np.ndarray):
        return [_normalise_pixels(source, name)]
    try:
        if isinstance(source, Image.Image):
            _check_image_size(source.width, source.height, name)
            return [_normalise_pixels(_convert_to_array(ImageOps.exif_transpose(source)), name)]
        with _open_image(_resolve_file(source, name), name) as image:
            is_paged = all_pages and image.format == "TIFF"
            # A HEIF file opens at its primary image, which need not be the first.
            pages = range(getattr(image, "n_frames", 1)) if is_paged else [image.tell()]
            _check_page_sizes(image, pages, name)
            return [_normalise_pixels(_decode_page(image, page, mode), name) for page in pages]
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise _make_size_error(name) from error
    except UnidentifiedImageError as error:
        raise InputError(f"{name} is not an image that we can read; save it as PNG, JPEG or TIFF.") from error
    except PermissionError as error:
        raise InputError(f"{name} may not be read; check its permissions.") from error
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, KeyError, RuntimeError) as error:
        raise InputError(f"{name} is cut off or damaged ({error}); copy or save it again.") from error


def _open_image(file: Path | io.BytesIO, name: str) -> Image.Image:
    """Read the header of `file` with Pillow or, failing that, with the HEIF decoder."""
    if get_suffix(name) in _CAMERA_RAW_SUFFIXES.split():
        raise InputError(f"{name} is a camera's raw file; export it as PNG, JPEG or TIFF.")
    try:
        return Image.open(file, formats=tuple(_SUFFIXES_BY_FORMAT))
    except UnidentifiedImageError:
        # Imported on use and not registered, which would change `Image.open` for the calling program.
        import pillow_heif

        if isinstance(file, io.BytesIO):
            file.seek(0)
        if not pillow_heif.is_supported(file):
            raise
    return pillow_heif.HeifImageFile(file)  # type: ignore[no-untyped-call]


def _resolve_file(source: object, name: str) -> Path | io.BytesIO:
    """Return `source` as a path or a byte stream. Raise `InputError` if it is missing or empty."""
    file: Path | io.BytesIO
    if isinstance(source, bytes | bytearray | memoryview):
        file, size = io.BytesIO(source), len(source)
    elif isinstance(source, str | os.PathLike):
        file = Path(source)
        if not file.is_file():
            cause = "is not a file" if file.exists() else "does not exist"
            raise InputError(f"{name} {cause}; check the path.")
        size = file.stat().st_size
    else:
        raise InputError(f"{name} is a {type(source).__name__}; give a path, bytes, a PIL image or an array.")
    if size == 0:
        raise InputError(f"{name} is empty; copy or save it again.")
    return file


def _check_page_sizes(image: Image.Image, pages: Sequence[int], name: str) -> None:
    """Raise `InputError` if the headers of `pages` exceed the pixel limits, before anything is decoded."""
    pixel_count = 0
    for page in pages:
        image.seek(page)
        _check_image_size(image.width, image.height, name)
        pixel_count += image.width * image.height
    if pixel_count > MAX_FILE_PIXELS:
        raise InputError(f"{name} has over {MAX_FILE_PIXELS // 10**6} megapixels in all; split its pages.")


def _check_image_size(width: int, height: int, name: str) -> None:
    if width * height == 0:
        raise InputError(f"{name} has no pixels ({width} x {height}); check how it was cropped.")
    if width * height > MAX_PIXELS:
        raise _make_size_error(name)


def _make_size_error(name: str) -> InputError:
    return InputError(f"{name} is over the limit of {MAX_PIXELS // 10**6} megapixels; crop or downscale it.")


def _decode_page(image: Image.Image, page: int, mode: str) -> NDArray[Any]:
    image.seek(page)
    image.draft(mode, None)  # A JPEG then skips its colour planes when grey is requested.
    ImageOps.exif_transpose(image, in_place=True)
    return _convert_to_array(image)


def _convert_to_array(image: Image.Image) -> NDArray[Any]:
    """Return the pixels of `image` as grey, RGB or RGBA values at their original bit depth."""
    if image.has_transparency_data and not image.mode.startswith("I"):
        image = image.convert("RGBA")
    elif image.mode not in _ARRAY_MODES:
        image = image.convert("L" if image.mode == "1" else "RGB")
    return np.asarray(image)


def _normalise_pixels(array: NDArray[Any], name: str) -> Pixels:
    """Convert a numeric `array` of 1 to 4 channels to opaque uint8 pixels, (h, w) or (h, w, 3)."""
    channels = array.shape[2] if array.ndim == 3 else 1
    if array.ndim not in (2, 3) or not 1 <= channels <= 4 or array.dtype.kind not in "buif":
        raise InputError(
            f"{name} has shape {array.shape} and type {array.dtype}; "
            "give numbers shaped (height, width) or (height, width, 1 to 4 channels)."
        )
    _check_image_size(array.shape[1], array.shape[0], name)
    if array.ndim == 2:
        return _scale_to_uint8(array)
    pixels = _scale_to_uint8(array[..., :3] if channels >= 3 else array[..., 0])
    return _composite_on_background(pixels, _scale_to_uint8(array[..., -1])) if channels in (2, 4) else pixels


def _is_binary_mask(array: Pixels) -> bool:
    """Return whether the maximum of `array` is 1. The middle row settles that for nearly any image."""
    return not array[len(array) // 2].tobytes().strip(b"\0\1") and array.max() == 1


def _scale_to_uint8(array: NDArray[Any]) -> Pixels:
    """Scale `array` to 0..255 from its inferred full scale, or from its own range if that is narrow."""
    if array.dtype == np.uint8 and not _is_binary_mask(array):
        return array
    values = array.astype(np.result_type(array.dtype, np.float32))
    is_finite = np.isfinite(values)
    if not is_finite.any():
        return np.zeros(array.shape, np.uint8)
    low, high = (
        float(values.min(where=is_finite, initial=np.inf)),
        float(values.max(where=is_finite, initial=-np.inf)),
    )
    scale = next((scale for scale in _FULL_SCALES if low >= 0 and high <= scale), np.inf)
    black, white = (low, high) if 0 < high - low < _MIN_RANGE_FRACTION * scale else (0, scale)
    np.nan_to_num(values, copy=False, nan=low, neginf=low, posinf=high)
    values -= black
    values *= 255 / (white - black)
    return np.asarray(np.rint(values, out=values), np.uint8)


def _composite_on_background(pixels: Pixels, alpha: Pixels) -> Pixels:
    """Blend `pixels` by `alpha` onto white, or onto black if they are light, so that they stay visible."""
    if alpha.min() == alpha.max():  # Frame grabbers leave the unused channel at zero.
        return pixels
    foreground = Image.fromarray(pixels)
    is_light = np.asarray(foreground.convert("L")).mean(where=alpha > alpha.min()) > 127
    background = Image.new(foreground.mode, foreground.size, "black" if is_light else "white")
    return np.asarray(Image.composite(foreground, background, Image.fromarray(alpha)))


def _convert_mode(pixels: Pixels, mode: str) -> Pixels:
    """Return `pixels` in `mode` "L" or "RGB", as a C-contiguous, writable array."""
    if (pixels.ndim == 2) != (mode == "L"):
        pixels = np.asarray(Image.fromarray(pixels).convert(mode))
    # Kernels compile again for strided or read-only arrays.
    return np.require(pixels, np.uint8, ["C", "W", "E"])
