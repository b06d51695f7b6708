"""Tests that every image encoding gives the same pixels, or an error that names the cause."""

import io
import struct
import subprocess
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageOps

from partsight.errors import InputError
from partsight.files.images.loader import IMAGE_SUFFIXES, load_grey_pages, load_rgb_image
from partsight.files.input_file import find_files

GREY = np.kron(np.random.default_rng(0).integers(2, size=(5, 7)) * 255, np.ones((8, 8))).astype(np.uint8)
RGB = np.dstack([GREY] * 3)
BLACK = np.zeros_like(RGB)


def encode_image(image, image_format="PNG", **options):
    file = io.BytesIO()
    image.save(file, image_format, **options)
    return file.getvalue()


def assert_decodes_to_pattern(source):
    (page,) = load_grey_pages(source)
    assert (page.dtype, page.flags.c_contiguous, page.flags.writeable) == (np.uint8, True, True)
    assert np.array_equal(page > 127, GREY > 127)
    assert np.ptp(page) > 200
    assert np.array_equal(load_rgb_image(source) > 127, RGB > 127)


@pytest.mark.parametrize(
    ("mode", "image_format"),
    [
        *((mode, "PNG") for mode in ("1", "L", "LA", "P", "RGB", "RGBA")),
        *((mode, "JPEG") for mode in ("L", "RGB", "CMYK")),
        *((mode, "TIFF") for mode in ("1", "I", "F", "CMYK")),
        *(("RGB", image_format) for image_format in ("BMP", "GIF", "PPM", "WEBP")),
    ],
)
def test_each_mode_and_format_decodes_to_same_pattern(mode, image_format):
    image = Image.fromarray(GREY).convert(mode)
    assert_decodes_to_pattern(image)
    assert_decodes_to_pattern(encode_image(image, image_format))


@pytest.mark.parametrize("white", [1023, 4095, 65535])
@pytest.mark.parametrize("image_format", ["PNG", "TIFF"])
def test_16_bit_file_is_scaled_from_its_bit_depth(white, image_format):
    assert_decodes_to_pattern(
        encode_image(Image.fromarray((GREY > 0).astype(np.uint16) * np.uint16(white)), image_format)
    )


@pytest.mark.parametrize(
    "array",
    [
        GREY > 0,
        GREY / 255,
        GREY.astype(np.float32),
        GREY / 127.5 - 1,
        GREY.astype(np.int64),
        (GREY // 255),
        (GREY.astype(np.uint16) * 257).astype(">u2"),
        np.where(GREY > 0, 1.0, np.where(np.arange(56) == 3, np.nan, 0)),
        GREY[..., None],
        np.asfortranarray(RGB),
        np.repeat(GREY, 2, axis=1)[:, ::2],
        np.broadcast_to(GREY, GREY.shape),
        np.dstack([RGB, 0 * GREY]),
        np.dstack([BLACK, 255 - GREY]),
        np.dstack([255 - BLACK, GREY]),
    ],
    ids=range(15),
)
def test_array_of_any_dtype_or_layout_loads_without_mutation(array):
    original = array.copy()
    assert_decodes_to_pattern(array)
    assert np.array_equal(array, original, equal_nan=True)


@pytest.mark.parametrize("image_format", ["JPEG", "TIFF", "PNG"])
def test_exif_orientation_is_applied(image_format):
    exif = Image.Exif()
    exif[274] = 6
    assert_decodes_to_pattern(encode_image(Image.fromarray(np.rot90(GREY)), image_format, exif=exif))


def test_tiff_yields_all_pages(tmp_path):
    path = tmp_path / "pages.tif"
    Image.fromarray(GREY).save(path, save_all=True, append_images=[Image.fromarray(RGB[:16])])
    first, second = load_grey_pages(path)
    assert np.array_equal(first, GREY)
    assert np.array_equal(second, GREY[:16])


def make_png_with_declared_size(width, height):
    """Return a PNG whose header declares `width` and `height` instead of its true size."""
    png = encode_image(Image.fromarray(GREY))
    header = b"IHDR" + struct.pack(">II", width, height) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"solid part", "not an image"),
        (encode_image(Image.fromarray(RGB), "JPEG")[:-30], "cut off"),
        (encode_image(Image.fromarray(RGB))[:80], "cut off"),
        (make_png_with_declared_size(13_000, 13_000), "limit of 160 megapixels"),
        (make_png_with_declared_size(100_000, 100_000), "limit of 160 megapixels"),
        (None, "does not exist"),
    ],
    ids=range(7),
)
@pytest.mark.filterwarnings("ignore")
def test_invalid_file_error_names_file_and_cause(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "photo.png").write_bytes(content)
    with pytest.raises(InputError, match=f"photo.png .*{cause}"):
        load_grey_pages(tmp_path / "photo.png")


@pytest.mark.parametrize("image_format", ["PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "PPM"])
@pytest.mark.filterwarnings("ignore")
def test_corrupted_file_raises_only_input_error(image_format):
    rng, valid_data = np.random.default_rng(1), encode_image(Image.fromarray(GREY[:16, :16]), image_format)
    error_count = 0
    for _ in range(40):
        damaged = bytearray(valid_data[: rng.integers(len(valid_data) // 2, 2 * len(valid_data))])
        damaged[rng.integers(min(len(damaged), 130))] = rng.integers(256)
        try:
            load_grey_pages(damaged)
        except InputError:
            error_count += 1
    assert error_count


@pytest.mark.parametrize("source", [np.zeros(5), np.zeros((0, 5)), np.zeros((5, 5, 5)), np.array([["a"]]), 7])
def test_non_image_input_is_refused(source):
    with pytest.raises(InputError):
        load_grey_pages(source)


def test_import_does_not_add_pillow_warning_filters():
    program = f"import warnings, {load_grey_pages.__module__}; print(warnings.filters)"
    filters = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert "PIL" not in filters


def test_tiff_truncated_in_its_tags_prints_error_without_warning(tmp_path):
    (file := tmp_path / "cut.tif").write_bytes(encode_image(Image.fromarray(GREY), "TIFF")[:30])
    command = [sys.executable, "-m", "partsight", "read", file]
    stderr = subprocess.run(command, capture_output=True, text=True).stderr
    assert "cut.tif is " in stderr
    assert "Warning" not in stderr


@pytest.mark.parametrize("orientation", range(1, 9))
def test_heic_is_loaded_upright(orientation, tmp_path):
    stored = Image.fromarray(RGB)
    exif = stored.getexif()
    exif[ExifTags.Base.Orientation] = orientation
    stored.info["exif"] = exif.tobytes()
    expected = np.asarray(ImageOps.exif_transpose(stored)) > 127
    # The encoder turns the EXIF orientation into the container's transform and keeps both, as phones do.
    heif = pillow_heif.from_bytes("RGB", stored.size, stored.tobytes())
    heif.save(path := tmp_path / "IMG_0001.HEIC", exif=exif.tobytes(), quality=90)
    assert find_files(tmp_path, IMAGE_SUFFIXES) == [path]
    assert np.array_equal(load_rgb_image(path) > 127, expected)
    assert np.array_equal(load_grey_pages(path.read_bytes())[0] > 127, expected[..., 0])


def test_heic_gives_primary_image_and_refuses_truncation():
    heif = pillow_heif.from_pillow(Image.fromarray(BLACK))
    heif.add_from_pillow(Image.fromarray(RGB))
    heif.save(file := io.BytesIO(), primary_index=1, quality=90)
    assert_decodes_to_pattern(file.getvalue())
    with pytest.raises(InputError, match="cut off or damaged"):
        load_grey_pages(file.getvalue()[:-100])


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.DNG", encode_image(Image.fromarray(RGB), "TIFF"), "raw file"),
        ("a.jxl", b"\xff\x0a" * 20, "save it as PNG"),
    ],
    ids=["raw", "jxl"],
)
def test_undecodable_image_is_listed_and_refused(name, data, cause, tmp_path):
    (tmp_path / name).write_bytes(data)
    (path,) = find_files(tmp_path, IMAGE_SUFFIXES)
    with pytest.raises(InputError, match=cause):
        load_grey_pages(path)
