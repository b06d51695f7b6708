"""The first-article report as a workbook. Values are numbers, and text is never a formula or a link."""

import io
from collections.abc import Sequence
from functools import cache
from typing import Any

import xlsxwriter

from partsight.files.tables.csv_io import escape_controls
from partsight.reports.quality.balloon_view import BalloonView, render_balloon_views
from partsight.reports.quality.first_article import (
    SUBTITLE,
    TITLE,
    build_form_row,
    build_header,
    get_outcome_colour,
    list_remarks,
)
from partsight.reports.quality.inspection_record import InspectionRecord, ReportOptions

# Each column's title, field of `FormRow`, and width in characters. The user fills those without a field.
_COLUMNS = (
    ("5. Char. no.", "number", 8),
    ("6. Reference location", "feature", 28),
    ("7. Characteristic designator", "name", 17),
    ("8. Requirement", "requirement", 26),
    ("Unit", "unit", 6),
    ("Nominal", "nominal", 11),
    ("Lower limit", "lower", 11),
    ("Upper limit", "upper", 11),
    ("9. Results", "result", 11),
    ("Deviation", "deviation", 11),
    ("Status", "status", 16),
    ("Minimum size", "minimum", 11),
    ("Maximum size", "maximum", 11),
    ("Uncertainty", "uncertainty", 12),
    ("10. Designed or qualified tooling", "", 16),
    ("11. Nonconformance number", "", 20),
    ("12. Comments", "comments", 50),
)
# The first and last column of the label, and the last column of the value, of the four fields on a line.
_FIELD_SPANS = ((0, 1, 3), (4, 6, 9), (10, 11, 14), (15, 15, 16))
_HEADING_ROW = 7
_HEADING_STYLE = {"bold": True, "bg_color": "#e8ebef"}
_A4_PAPER = 9
_VIEW_ROW_COUNT = 32  # The sheet rows that one view covers.


def render_first_article_xlsx(records: Sequence[InspectionRecord], options: ReportOptions) -> bytes:
    """Return a workbook with a form sheet for each of `records`, followed by its ballooned views."""
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"in_memory": True}) as workbook:
        workbook.set_properties({"title": TITLE})
        for number, record in enumerate(records, 1):
            suffix = f" ({number})" if len(records) > 1 else ""
            _write_form(workbook, _add_sheet(workbook, f"Form 3{suffix}"), record, options)
            if views := render_balloon_views(record):
                _write_views(_add_sheet(workbook, f"Balloons{suffix}"), views)
    return buffer.getvalue()


def _add_sheet(workbook: Any, name: str) -> Any:
    sheet = workbook.add_worksheet(name)
    sheet.set_landscape()
    sheet.set_paper(_A4_PAPER)
    sheet.fit_to_pages(1, 0)
    sheet.hide_gridlines(2)
    sheet.set_footer("&RPage &P of &N")
    return sheet


def _write_form(workbook: Any, sheet: Any, record: InspectionRecord, options: ReportOptions) -> None:
    @cache
    def get_format(**properties: object) -> Any:
        # The text format keeps a serial's leading zeros, and a leading "=", when its cell is edited.
        defaults = {
            "border": 1,
            "border_color": "#b8bec6",
            "valign": "top",
            "text_wrap": True,
            "num_format": "@",
        }
        return workbook.add_format(defaults | properties)

    def write_text(row: int, first_column: int, last_column: int, text: str, **properties: object) -> None:
        if last_column > first_column:
            sheet.merge_range(row, first_column, row, last_column, "", get_format(**properties))
        if text:
            sheet.write_string(row, first_column, escape_controls(text), get_format(**properties))
        else:
            sheet.write_blank(row, first_column, None, get_format(**properties))

    write_text(0, 0, 0, TITLE, border=0, text_wrap=False, bold=True, font_size=14)
    write_text(1, 0, 0, SUBTITLE, border=0, text_wrap=False)
    for index, (label, text) in enumerate(build_header(record, options)):
        row_index, (first, last_of_label, last) = 3 + index // 4, _FIELD_SPANS[index % 4]
        write_text(row_index, first, last_of_label, label, **_HEADING_STYLE)
        write_text(row_index, last_of_label + 1, last, text)
    for column, (title, _, width) in enumerate(_COLUMNS):
        sheet.set_column(column, column, width)
        write_text(_HEADING_ROW, column, column, title, **_HEADING_STYLE)
    for row_index, row in enumerate(record.rows, _HEADING_ROW + 1):
        line = build_form_row(row, options)._asdict()
        line["feature"] = record.describe_location(row.requirement.feature)
        for column, (_, name, _) in enumerate(_COLUMNS):
            if isinstance(value := line.get(name), int | float):
                number_format = (
                    "0" if name == "number" else "0." + "0" * options.get_decimals(row.requirement)
                )
                sheet.write_number(row_index, column, value, get_format(num_format=number_format))
            else:
                style = (
                    {"bold": True, "font_color": get_outcome_colour(row.outcome)} if name == "status" else {}
                )
                write_text(row_index, column, column, value or "", **style)
    for row_index, remark in enumerate(list_remarks(record), _HEADING_ROW + len(record.rows) + 2):
        write_text(row_index, 0, 0, remark, border=0, text_wrap=False)
    sheet.freeze_panes(_HEADING_ROW + 1, 0)
    sheet.repeat_rows(_HEADING_ROW)


def _write_views(sheet: Any, views: Sequence[BalloonView]) -> None:
    for index, view in enumerate(views):
        sheet.write_string(index * _VIEW_ROW_COUNT, 0, view.caption)
        image_options = {"image_data": io.BytesIO(view.png), "description": view.caption}
        sheet.insert_image(index * _VIEW_ROW_COUNT + 1, 0, f"view-{index}.png", image_options)
    sheet.set_h_pagebreaks([index * _VIEW_ROW_COUNT for index in range(1, len(views))])
