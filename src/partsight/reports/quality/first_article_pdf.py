"""The first-article report as PDF."""

from collections.abc import Sequence

from partsight.catalogue.characteristic_rows import CharacteristicRow
from partsight.reports.quality.balloon_view import render_balloon_views
from partsight.reports.quality.first_article import (
    SUBTITLE,
    TITLE,
    build_form_row,
    build_header,
    get_outcome_colour,
    list_remarks,
)
from partsight.reports.quality.inspection_record import InspectionRecord, ReportOptions
from partsight.reports.quality.pdf_document import open_pdf_document

_COLUMNS = (
    ("5. Char. no.", 12, "C"),
    ("6. Reference location", 41, "L"),
    ("7. Characteristic designator", 24, "L"),
    ("8. Requirement", 33, "L"),
    ("Lower limit", 17, "R"),
    ("Upper limit", 17, "R"),
    ("9. Results", 19, "R"),
    ("Deviation", 17, "R"),
    ("Status", 21, "L"),
    ("10. Tooling", 14, "L"),
    ("11. Noncon- formance no.", 19, "L"),
    ("12. Comments", 43, "L"),
)
_STATUS_COLUMN = 8
_VIEW_HEIGHT_MM = 155


def render_first_article_pdf(records: Sequence[InspectionRecord], options: ReportOptions) -> bytes:
    """Return a PDF with the form and the ballooned views of each of `records`."""
    with open_pdf_document(TITLE) as document:
        for record in records:
            identity = (
                record.get_text("part"),
                record.get_text("serial"),
                options.report_number or record.entry_id,
            )
            document.start_report(TITLE, "  ·  ".join(filter(None, identity)))
            document.add_lines([SUBTITLE])
            document.add_fields(build_header(record, options))
            colours = {
                (index, _STATUS_COLUMN): get_outcome_colour(row.outcome)
                for index, row in enumerate(record.rows)
            }
            document.add_table(
                _COLUMNS, [_format_cells(record, row, options) for row in record.rows], colours
            )
            document.add_lines(list_remarks(record))
            document.add_lines(["", f"Signature {'_' * 45}      Date {'_' * 25}"])
            for view in render_balloon_views(record):
                document.add_heading(view.caption, keep_with_mm=_VIEW_HEIGHT_MM)
                document.add_image(view.png, _VIEW_HEIGHT_MM)
        return bytes(document.output())


def _format_cells(record: InspectionRecord, row: CharacteristicRow, options: ReportOptions) -> list[str]:
    line, decimals = build_form_row(row, options), options.get_decimals(row.requirement)

    def format_number(value: float | None, sign: str = "") -> str:
        return "" if value is None else f"{value:{sign}.{decimals}f}{'°' if line.unit == 'deg' else ''}"

    size_range = ""
    if line.minimum != line.maximum:
        size_range = f"Two-point size {format_number(line.minimum)} to {format_number(line.maximum)}"
    return [
        *(str(line.number or ""), record.describe_location(line.feature), line.name, line.requirement),
        *map(format_number, (line.lower, line.upper, line.result)),
        *(format_number(line.deviation, "+"), line.status, "", ""),
        "; ".join(filter(None, (size_range, line.comments))),
    ]
