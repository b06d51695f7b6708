"""A landscape A4 document of headings, fields, tables and images, whose text may be in any common script."""

import io
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory

from fpdf import FPDF, FontFace

from partsight.files.tables.csv_io import escape_controls
from partsight.reports.quality.pdf_fonts import BOLD_FONT, FALLBACK_FONT_READERS, REGULAR_FONT, CjkFont

_MARGIN_MM = 10
_TEXT_POINTS, _TABLE_POINTS = 8, 7
_MAX_CELL_LENGTH = 400  # A table row cannot be taller than a page.
_RULE_COLOUR, _HEADING_FILL = "#b8bec6", "#e8ebef"


class PdfDocument(FPDF):
    """Use `open_pdf_document`. Every method takes plain text."""

    def __init__(self, title: str, font_directory: Path) -> None:
        super().__init__(orientation="landscape", format="A4")
        self._font_directory, self._footer_text = font_directory, ""
        self._fallback_names: list[str] = []
        self._unloaded_fonts = list(FALLBACK_FONT_READERS)
        self.alias_nb_pages("")  # Or "{nb}" in a name would become the page count.
        self.set_title(title)
        self.set_creator("partsight")
        self.set_margins(_MARGIN_MM, _MARGIN_MM)
        self.set_auto_page_break(True, 1.5 * _MARGIN_MM)
        self.add_font("text", "", REGULAR_FONT)
        self.add_font("text", "B", BOLD_FONT)
        self.set_font("text", size=_TEXT_POINTS)
        self.set_draw_color(_RULE_COLOUR)

    def footer(self) -> None:
        self.set_y(-1.2 * _MARGIN_MM)
        self.set_font("text", size=_TABLE_POINTS)
        self.cell(self.epw - 20, 5, self._footer_text)
        self.cell(20, 5, f"Page {self.page_no()}", align="R")

    def start_report(self, title: str, footer_text: str) -> None:
        """Start a page headed `title`. It and the following pages carry `footer_text`."""
        self.add_page()
        self._footer_text = self._prepare_text(footer_text[:150])
        self.add_heading(title, 14)

    def add_heading(self, text: str, points: int = 10, *, keep_with_mm: float = 20) -> None:
        """Add a heading, on a new page unless `keep_with_mm` of content fits below it."""
        if self.will_page_break(points + keep_with_mm):
            self.add_page()
        self.set_font("text", "B", points)
        self.multi_cell(0, 0.6 * points, self._prepare_text(text), align="L", new_x="LMARGIN", new_y="NEXT")
        self.set_font("text", "", _TEXT_POINTS)

    def add_lines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.multi_cell(0, 4.2, self._prepare_text(line), align="L", new_x="LMARGIN", new_y="NEXT")
        self.ln(2)

    def add_fields(self, fields: Sequence[tuple[str, str]]) -> None:
        """Add a grid of labelled values, four to a line."""
        label_style = FontFace(fill_color=_HEADING_FILL, size_pt=_TABLE_POINTS)
        widths = (24, 40) * 3 + (24, 62)
        with self.table(
            first_row_as_headings=False, col_widths=widths, line_height=4, padding=1, text_align="L"
        ) as table:
            for line in batched(fields, 4, strict=False):
                row = table.row()
                for label, value in (*line, *[("", "")] * (4 - len(line))):
                    row.cell(label, style=label_style)
                    row.cell(self._prepare_cell(value))
        self.ln(3)

    def add_table(
        self,
        columns: Sequence[tuple[str, float, str]],
        rows: Iterable[Sequence[str]],
        colours: Mapping[tuple[int, int], str] | None = None,
    ) -> None:
        """Add a table whose heading repeats on each page.

        Each of `columns` is a title, a relative width, and "L", "C" or "R". `colours` maps a row index and a
        column index to the colour of a bold cell.
        """
        titles, widths, alignments = zip(*columns, strict=True)
        self.set_font("text", size=_TABLE_POINTS)
        with self.table(
            col_widths=widths,
            text_align=alignments,
            line_height=3.4,
            padding=(0.6, 0.9),
            headings_style=FontFace(emphasis="B", fill_color=_HEADING_FILL, size_pt=_TABLE_POINTS - 1),
        ) as table:
            table.row(titles)
            for row_index, cells in enumerate(rows):
                row = table.row()
                for column_index, text in enumerate(cells):
                    colour = (colours or {}).get((row_index, column_index))
                    row.cell(
                        self._prepare_cell(text),
                        style=FontFace(emphasis="B", color=colour) if colour else None,
                    )
        self.set_font("text", size=_TEXT_POINTS)
        self.ln(3)

    def add_image(self, png: bytes, height_mm: float) -> None:
        """Add a PNG image, centred in a box of the page's width and `height_mm`."""
        if self.will_page_break(height_mm):
            self.add_page()
        top = self.get_y()
        self.image(io.BytesIO(png), self.l_margin, top, self.epw, height_mm, keep_aspect_ratio=True)
        self.set_y(top + height_mm + 1)

    def _prepare_cell(self, text: str) -> str:
        return self._prepare_text(text if len(text) <= _MAX_CELL_LENGTH else text[:_MAX_CELL_LENGTH] + "…")

    def _prepare_text(self, text: str) -> str:
        """Load the fonts that `text` needs, and return it with any character that none has as its code."""
        text = unicodedata.normalize("NFC", escape_controls(text))
        if text.isascii():
            return text
        while self._unloaded_fonts and not all(map(self._has_glyph, text)):
            self._add_fallback_font(self._unloaded_fonts.pop(0)())
        missing = {character for character in text if not self._has_glyph(character)}
        if missing and (subset := self._cjk_font.build_subset(missing, f"CJK{len(self._fallback_names)}")):
            self._add_fallback_font(subset)
        # Shaping is slow, and only right-to-left scripts and those with combining marks need it.
        if any(unicodedata.bidirectional(character) in ("R", "AL", "NSM") for character in text):
            self.set_text_shaping(True)
        return "".join(
            character if self._has_glyph(character) else f"[U+{ord(character):04X}]" for character in text
        )

    @cached_property
    def _cjk_font(self) -> CjkFont:
        return CjkFont()

    def _add_fallback_font(self, data: bytes) -> None:
        name = f"fallback{len(self._fallback_names)}"
        (path := self._font_directory / f"{name}.ttf").write_bytes(data)
        self.add_font(name, "", path)
        self._fallback_names.append(name)
        self.set_fallback_fonts(self._fallback_names, exact_match=False)

    def _has_glyph(self, character: str) -> bool:
        return any(
            ord(character) in getattr(self.fonts[name], "cmap", ())
            for name in ("text", *self._fallback_names)
        )


@contextmanager
def open_pdf_document(title: str) -> Iterator[PdfDocument]:
    """Yield an empty document, whose `output` must be called in the block. Fonts are read from files."""
    with TemporaryDirectory(prefix="partsight-", ignore_cleanup_errors=True) as directory:
        yield PdfDocument(title, Path(directory))
