"""The reader's results: decoded marks, and symbols that were located but not decoded."""

from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from partsight._json import JsonKey, JsonRecord
from partsight.marks.grading.quality import Quality
from partsight.marks.message import SymbolMessage
from partsight.marks.symbologies import Symbology

type Point = tuple[float, float]
type Corners = tuple[Point, Point, Point, Point]
type SoftModules = NDArray[np.float32]

# The sizes of ISO/IEC 16022 that are not square. Every other rectangle is from ISO/IEC 21471 (DMRE).
_CLASSIC_RECTANGLES = ((8, 18), (8, 32), (12, 26), (12, 36), (16, 36), (16, 48))
_DMRE_MODIFIER_OFFSET = 6


class Polarity(StrEnum):
    """Whether foreground modules are darker or lighter than the background."""

    DARK = "dark-on-light"
    LIGHT = "light-on-dark"


class FailureReason(StrEnum):
    """Why a symbol was not read."""

    TOO_FEW_PIXELS = "too few pixels a module: move closer or use a finer camera"
    BLUR = "too blurred: focus the camera or shorten the exposure"
    GLARE = "glare hides part of it: tilt the part or soften the light"
    CUT_OFF = "part of it lies outside the image"
    INVALID_ENCODATION = "its encoder wrote an illegal codeword: check the marking software"
    DAMAGE = "too much damage for its error correction"


@dataclass(frozen=True, slots=True, kw_only=True)
class BarcodeMessage(SymbolMessage):
    """A message that zxing-cpp decoded."""

    decoded_text: str
    symbology_identifier: str
    holds_gtin: bool
    """Whether the data is a bare GTIN, as in EAN, UPC and ITF-14."""
    is_segment: bool
    """Whether it is one segment of a structured append sequence. zxing-cpp does not say which."""

    @property
    def text(self) -> str:
        """The data in the character set that the symbol declares, or else that zxing-cpp infers."""
        return self.decoded_text

    @property
    def is_part_data(self) -> bool:
        """False for a structured append segment or scanner settings, which are never a serial."""
        return not (self.is_segment or self.reader_programming)


def _has_module_grid(symbol: LocatedSymbol) -> bool:
    """Return whether the modules of `symbol` were measured, as only those of Data Matrix are."""
    return symbol.soft_modules.size > 0


@dataclass(frozen=True, kw_only=True)
class LocatedSymbol(JsonRecord):
    """The geometry and soft modules of a located symbol."""

    corners: Corners
    """The symbol's own top left, top right, bottom right and bottom left (the finder corner), in pixels from
    the image's top left.
    """
    size: tuple[int, int]
    """Rows and columns."""
    polarity: Polarity
    soft_modules: SoftModules = field(repr=False, compare=False)
    """(rows, columns), upright: about +1 for foreground, -1 for background, and 0 if uncertain."""
    contrast: float
    """The grey-level difference between foreground and background modules, from 0 to 1."""
    pixels_per_module: float

    json_keys: ClassVar[tuple[str | JsonKey, ...]] = (
        JsonKey("corners", digits=2, description="Pixels from the image's top left."),
        JsonKey("size", description="Rows and columns; zeros unless Data Matrix."),
        JsonKey("polarity", include_if=_has_module_grid),
        JsonKey("contrast", digits=3, include_if=_has_module_grid),
        JsonKey("pixels_per_module", digits=2, include_if=_has_module_grid),
    )


@dataclass(frozen=True, kw_only=True)
class Mark(LocatedSymbol):
    """A decoded symbol.

    Only Data Matrix has a module grid. For other symbologies `size` is (0, 0), `soft_modules` is empty,
    unmeasured numbers are NaN, and `polarity` and `mirrored` have no meaning.
    """

    message: SymbolMessage
    mirrored: bool
    unused_error_correction: float
    """1 - 2 * corrected codewords / ECC codewords in the worst block; 0 if it needed erasures."""
    module_centres: NDArray[np.complex128] | None = field(default=None, repr=False, compare=False)
    """(rows, columns), upright: each module's centre as x + iy, in the pixels of `corners`."""
    data_codewords: bytes | None = field(default=None, repr=False, compare=False)
    """The corrected data codewords, with their padding."""
    symbology: Symbology = Symbology.DATA_MATRIX
    quality: Quality | None = None
    """The estimated grade of a Data Matrix symbol, if one was requested."""

    @property
    def symbology_identifier(self) -> str:
        """The ISO/IEC 15424 prefix that a scanner sends, such as "]d2" for GS1 Data Matrix.

        `data` holds no ECI escape sequences, so the modifiers for that protocol do not occur.
        """
        if isinstance(self.message, BarcodeMessage):
            return self.message.symbology_identifier
        modifier = 2 if self.message.gs1 else 3 if self.message.industry_fnc1 else 1
        is_dmre = self.size[0] != self.size[1] and self.size not in _CLASSIC_RECTANGLES
        return f"]d{modifier + _DMRE_MODIFIER_OFFSET * is_dmre}"

    @property
    def text(self) -> str:
        """The payload, decoded with the character sets that it declares."""
        return self.message.text

    @property
    def data(self) -> bytes:
        """The payload's exact bytes."""
        return self.message.data

    @cached_property
    def fields(self) -> dict[str, Any]:
        """The payload's parsed fields, such as `serial`; empty if it has no known format."""
        from partsight.marks.fields.parse import parse_fields  # Its GS1 tables are slow to import.

        return parse_fields(self.message)

    json_keys = (
        "text",
        JsonKey("hex", "data", description="The exact payload bytes."),
        *LocatedSymbol.json_keys,
        "fields",
        JsonKey("mirrored", include_if=_has_module_grid),
        JsonKey(
            "unused_error_correction", digits=3, include_if=lambda mark: mark.unused_error_correction >= 0
        ),
        "symbology",
        "symbology_identifier",
        JsonKey("quality", include_if=lambda mark: mark.quality),
    )


@dataclass(frozen=True, kw_only=True)
class UnreadSymbol(LocatedSymbol):
    """A symbol that did not decode. Its size, position and orientation are estimates."""

    reason: FailureReason
    padded_soft_modules: SoftModules = field(repr=False, compare=False)
    """The soft modules with a margin, in any orientation, for trying other alignments."""

    json_keys = (*LocatedSymbol.json_keys, "reason")


@dataclass(frozen=True, slots=True)
class ReadResult:
    """The results for one image."""

    marks: tuple[Mark, ...] = ()
    unread: tuple[UnreadSymbol, ...] = ()
    fragments: tuple[UnreadSymbol, ...] = ()
    """Module grids with too little border to be reported as symbols; they may still match a registered mark.
    """
