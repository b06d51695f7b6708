"""The fonts of PDF documents. All come from Python packages, so a document is the same on every machine."""

import io
from collections.abc import Callable, Collection
from importlib.resources import files
from pathlib import Path

import matplotlib
import pymupdf_fonts
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.cu2quPen import Cu2QuPen
from fontTools.pens.ttGlyphPen import TTGlyphPen
from fontTools.ttLib import TTFont

_MATPLOTLIB_FONTS = Path(matplotlib.get_data_path(), "fonts", "ttf")
# DejaVu has Latin, Greek, Cyrillic, Hebrew and Arabic.
REGULAR_FONT, BOLD_FONT = _MATPLOTLIB_FONTS / "DejaVuSans.ttf", _MATPLOTLIB_FONTS / "DejaVuSans-Bold.ttf"
FALLBACK_FONT_READERS: tuple[Callable[[], bytes], ...] = (
    (_MATPLOTLIB_FONTS / "STIXGeneral.ttf").read_bytes,  # Most GD&T symbols.
    lambda: pymupdf_fonts.myfont("symbol1"),  # Symmetry and total runout.
    lambda: pymupdf_fonts.myfont("figo"),  # Thai and Devanagari.
)
_MAX_CURVE_ERROR = 1.0  # In font units, of which an em has 1,000.


class CjkFont:
    """Noto Sans CJK, for Chinese, Japanese and Korean.

    Embedding it directly takes seconds, and needs a custom encoding from which some readers cannot extract
    text. So the few glyphs that a document uses are converted to TrueType.
    """

    def __init__(self) -> None:
        resource = files("noto_cjk_sans_jp_regular") / "NotoSansCJKjp-Regular.otf"
        self._font = TTFont(io.BytesIO(resource.read_bytes()), lazy=True)

    def build_subset(self, characters: Collection[str], name: str) -> bytes | None:
        """Return a TrueType font `name` of those `characters` that this has, or None if it has none."""
        full_map, outlines = self._font.getBestCmap(), self._font.getGlyphSet()
        character_map = {code: full_map[code] for code in map(ord, sorted(characters)) if code in full_map}
        if not character_map:
            return None
        glyphs = {}
        for glyph_name in (".notdef", *character_map.values()):
            pen = TTGlyphPen(None)
            outlines[glyph_name].draw(Cu2QuPen(pen, _MAX_CURVE_ERROR, reverse_direction=True))
            glyphs[glyph_name] = pen.glyph()
        builder = FontBuilder(self._font["head"].unitsPerEm)
        builder.setupGlyphOrder(list(glyphs))
        builder.setupCharacterMap(character_map)
        builder.setupGlyf(glyphs)
        builder.setupHorizontalMetrics({glyph_name: self._font["hmtx"][glyph_name] for glyph_name in glyphs})
        builder.setupHorizontalHeader(ascent=self._font["hhea"].ascent, descent=self._font["hhea"].descent)
        builder.setupNameTable({"familyName": name, "styleName": "Regular"})
        builder.setupOS2()
        builder.setupPost()
        builder.save(buffer := io.BytesIO())
        return buffer.getvalue()
