"""Reading of every symbology but Data Matrix, through zxing-cpp."""

import math
from collections.abc import Callable, Collection
from typing import Any, cast

import numpy as np
import zxingcpp
from zxingcpp import Barcode, BarcodeFormat

from partsight.marks.array_types import GreyImage
from partsight.marks.mark import BarcodeMessage, Mark, Polarity
from partsight.marks.symbologies import Symbology

_FORMAT_BY_SYMBOLOGY = {
    Symbology.QR_CODE: BarcodeFormat.QRCode,
    Symbology.AZTEC: BarcodeFormat.AztecCode,
    Symbology.PDF417: BarcodeFormat.PDF417,
    Symbology.CODE128: BarcodeFormat.Code128,
    Symbology.DATABAR: BarcodeFormat.DataBar,
    Symbology.CODE93: BarcodeFormat.Code93,
    # No symbol says whether it uses the full ASCII extension, which would turn HIBC's "+A" into "a".
    Symbology.CODE39: BarcodeFormat.Code39Std,
    Symbology.EAN13: BarcodeFormat.EAN13,
    Symbology.EAN8: BarcodeFormat.EAN8,
    Symbology.UPCE: BarcodeFormat.UPCE,
    Symbology.ITF: BarcodeFormat.ITF,
    Symbology.CODABAR: BarcodeFormat.Codabar,
}
_GTIN_SYMBOLOGIES = (Symbology.EAN13, Symbology.EAN8, Symbology.UPCE)
_ITF14_LENGTH = 14
_ITF_WITH_CHECK_DIGIT = "]I1"
_AZTEC_STRUCTURED_APPEND = tuple(f"]z{modifier}" for modifier in "6789ABC")

_QR_STRUCTURED_APPEND_MODE = [0, 0, 1, 1]
_QR_FORMAT_MASK = 0b10101  # Over the two bits of the error correction level and the three of the data mask.
_QR_LEVELS = "MLHQ"  # Indexed by their two bits.
# Each of the eight data masks inverts the modules for which its function is 0.
_QR_MASK_CONDITIONS: tuple[Callable[[int, int], int], ...] = (
    lambda row, column: (row + column) % 2,
    lambda row, column: row % 2,
    lambda row, column: column % 3,
    lambda row, column: (row + column) % 3,
    lambda row, column: (row // 2 + column // 3) % 2,
    lambda row, column: row * column % 2 + row * column % 3,
    lambda row, column: (row * column % 2 + row * column % 3) % 2,
    lambda row, column: ((row + column) % 2 + row * column % 3) % 2,
)


def read_barcodes(grey: GreyImage, symbologies: Collection[Symbology]) -> list[Mark]:
    """Return the codes of `symbologies` in the (height, width) image `grey`, except Data Matrix."""
    formats = [_FORMAT_BY_SYMBOLOGY[name] for name in symbologies if name is not Symbology.DATA_MATRIX]
    if not formats or not grey.size:  # zxing-cpp takes an empty list of formats for all of them.
        return []
    barcodes = zxingcpp.read_barcodes(
        np.ascontiguousarray(grey), zxingcpp.BarcodeFormats(formats), text_mode=zxingcpp.TextMode.Plain
    )
    return [_build_mark(barcode) for barcode in barcodes]


def _build_mark(barcode: Barcode) -> Mark:
    """Return the `Mark` for `barcode`."""
    family = barcode.format if barcode.symbology == BarcodeFormat.EANUPC else barcode.symbology
    symbology, identifier = Symbology(family.name.lower()), barcode.symbology_identifier
    extra, position = _get_extra(barcode), barcode.position
    points = position.top_left, position.top_right, position.bottom_right, position.bottom_left
    a, b, c, d = ((float(point.x), float(point.y)) for point in points)
    message = BarcodeMessage(
        data=barcode.bytes,
        gs1=barcode.content_type == zxingcpp.ContentType.GS1,
        reader_programming=bool(extra.get("ReaderInit")),
        decoded_text=barcode.text,
        symbology_identifier=identifier,
        holds_gtin=symbology in _GTIN_SYMBOLOGIES
        or (identifier == _ITF_WITH_CHECK_DIGIT and len(barcode.text) == _ITF14_LENGTH),
        is_segment=identifier in _AZTEC_STRUCTURED_APPEND or "FileId" in extra or _is_qr_segment(barcode),
    )
    return Mark(
        corners=(a, b, c, d),
        message=message,
        symbology=symbology,
        # zxing-cpp does not report a module grid or its appearance.
        size=(0, 0),
        soft_modules=np.empty((0, 0), np.float32),
        polarity=Polarity.DARK,
        mirrored=False,
        contrast=math.nan,
        pixels_per_module=math.nan,
        unused_error_correction=extra.get("UEC", math.nan),
    )


def _get_extra(barcode: Barcode) -> dict[str, Any]:
    """Return the symbology-specific metadata of `barcode`."""
    return cast("dict[str, Any]", barcode.extra or {})


def _is_qr_segment(barcode: Barcode) -> bool:
    """Return whether `barcode` is a QR Code whose first mode indicator is structured append.

    zxing-cpp returns such a segment as if it were a whole message, so this reads the sampled modules.
    """
    if barcode.format not in (BarcodeFormat.QRCode, BarcodeFormat.QRCodeModel2):
        return False
    modules = np.asarray(barcode.to_image(add_quiet_zones=False)) == 0
    mask = _get_extra(barcode)["DataMask"]
    format_bits = (_QR_LEVELS.index(_get_extra(barcode)["ECLevel"]) << 3 | mask) ^ _QR_FORMAT_MASK
    if np.packbits(modules[8, :5])[0] >> 3 != format_bits:
        modules = modules.T  # The symbol is mirrored.
    last = len(modules) - 1
    positions = [(row, column) for row in (last, last - 1) for column in (last, last - 1)]
    mode = [modules[position] ^ (_QR_MASK_CONDITIONS[mask](*position) == 0) for position in positions]
    return mode == _QR_STRUCTURED_APPEND_MODE
