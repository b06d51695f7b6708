"""Chooses a report's writer by the suffix of its file. Each writer's libraries load on use."""

import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from partsight.errors import InputError
from partsight.files.input_file import PathLike, get_suffix
from partsight.files.output_file import check_output_suffix
from partsight.files.output_formats import (
    DFQ_FILE,
    HTML_REPORT,
    PDF_DOCUMENT,
    QIF_DOCUMENT,
    XLSX_WORKBOOK,
    OutputFormat,
    make_csv_format,
)
from partsight.reports.quality.first_article import CSV_COLUMNS
from partsight.reports.quality.inspection_record import InspectionRecord, ReportOptions

if TYPE_CHECKING:
    from partsight.inspection.result import Inspection

MAX_FIRST_ARTICLE_COUNT = 100  # Each has its own form and views, and takes about a second.


@dataclass(frozen=True, slots=True)
class DocumentType:
    """A format that holds any number of inspections."""

    output_format: OutputFormat
    media_type: str
    writer: str  # The module and function in `reports.quality`.
    has_views: bool = False  # Of the model, with balloons.

    def check_count(self, count: int) -> None:
        if self.has_views and count > MAX_FIRST_ARTICLE_COUNT:
            raise InputError(
                f"A first-article report holds at most {MAX_FIRST_ARTICLE_COUNT} inspections, not {count}; "
                "select fewer, or write .csv, .qif or .dfq."
            )

    def render(self, records: Sequence[InspectionRecord], options: ReportOptions) -> bytes:
        self.check_count(len(records))
        content: bytes | str = pkgutil.resolve_name(f"partsight.reports.quality.{self.writer}")(
            records, options
        )
        return content.encode(errors="replace") if isinstance(content, str) else content


DOCUMENT_TYPES = {
    ".pdf": DocumentType(
        PDF_DOCUMENT, "application/pdf", "first_article_pdf:render_first_article_pdf", has_views=True
    ),
    ".xlsx": DocumentType(
        XLSX_WORKBOOK,
        "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
        "first_article_xlsx:render_first_article_xlsx",
        has_views=True,
    ),
    ".csv": DocumentType(
        make_csv_format("a CSV table of characteristics", CSV_COLUMNS),
        "text/csv",
        "first_article:format_characteristics_csv",
    ),
    ".qif": DocumentType(QIF_DOCUMENT, "application/xml", "qif:render_qif"),
    ".dfq": DocumentType(DFQ_FILE, "application/octet-stream", "dfq:render_dfq"),
}


def select_document_type(path: PathLike) -> DocumentType | None:
    """Return the type that the suffix of `path` names, or None for an HTML report."""
    if (document_type := DOCUMENT_TYPES.get(get_suffix(path))) is None:
        try:
            check_output_suffix(path, HTML_REPORT)
        except InputError as error:
            raise InputError(f"{error} Other reports end with {', '.join(DOCUMENT_TYPES)}.") from None
    return document_type


def convert_inspection(inspection: Inspection) -> InspectionRecord:
    """Return the record of an `inspection` that has just been made. It keeps the model, but not the scan."""
    model = inspection.deviation_map.model if inspection.deviation_map else None
    feature_faces = [feature.faces for feature in inspection.features]
    return InspectionRecord(
        inspection.as_dict(),
        datetime.now(UTC),
        inspection.scan_name,
        inspection.entry_id or "",
        lambda: model,
        lambda: feature_faces,
    )
