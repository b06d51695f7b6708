"""The content of a first-article report, in the fields of AS9102 form 3, and the same rows as CSV."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from partsight.catalogue.characteristic_rows import FAILURES, CharacteristicRow, Outcome, Requirement
from partsight.files.tables.csv_io import format_csv
from partsight.reports.quality.inspection_record import InspectionRecord, ReportOptions

TITLE = "First article inspection report"
SUBTITLE = "Characteristic accountability, verification and compatibility evaluation (AS9102 form 3 columns)"
PASS_COLOUR, FAIL_COLOUR, UNDECIDED_COLOUR, NEUTRAL_COLOUR = "#1a7f37", "#c62828", "#9a6700", "#57606a"
# A fit class such as H7 and an angle keep their numbers; any other number in a callout is a length.
_CALLOUT_TOKEN = re.compile(r" [A-Za-z]{1,2}\d+|[\d.]+°|(?P<length>\d+\.?\d*(?:e[-+]\d+)?)")


class FormRow(NamedTuple):
    """One line of the form. Values are in `unit`; `upper` includes any bonus."""

    number: int | None
    feature: str
    name: str
    requirement: str
    unit: str
    nominal: float | None
    lower: float | None
    upper: float | None
    result: float | None
    deviation: float | None
    minimum: float | None
    maximum: float | None
    uncertainty: float | None
    status: str
    comments: str


CSV_COLUMNS = ("entry_id", "at", "scan", "part", "revision", "serial", "verdict", *FormRow._fields)


def build_header(record: InspectionRecord, options: ReportOptions) -> list[tuple[str, str]]:
    """Return the label and text of each header field, in reading order, four to a line."""
    part = record.get_text("part")
    return [
        ("1. Part number", part),
        ("2. Part name", part.rpartition("/")[2]),
        ("3. Serial number", record.get_text("serial")),
        ("4. FAIR identifier", options.report_number or record.entry_id),
        ("Drawing", options.drawing),
        ("Drawing revision", options.drawing_revision),
        ("Model revision", record.get_text("revision")),
        ("Units", {"mm": "millimetres (mm)", "in": "inches (in)"}[options.units]),
        ("Inspector", options.inspector or record.get_text("operator")),
        ("Instrument", options.instrument),
        ("Date", f"{record.at.astimezone():%Y-%m-%d %H:%M %z}"),
        ("Verdict", record.get_text("verdict").upper()),
    ]


def list_remarks(record: InspectionRecord) -> list[str]:
    """Return the sentences below the table: the scan, the limits, the verdict's reasons and the notes."""
    limits = [f"Limits: {limits}"] if (limits := record.get_text("limits")) else []
    reasons, notes = record.result.get("reasons", ()), record.result.get("notes", ())
    return [f"Scan: {record.scan_name}", *limits, *reasons, *notes]


def build_form_row(row: CharacteristicRow, options: ReportOptions) -> FormRow:
    requirement = row.requirement
    upper = None if requirement.upper is None else requirement.upper + row.bonus
    deviation = None if row.value is None else row.value - requirement.nominal
    values = requirement.nominal, requirement.lower, upper, row.value, deviation
    nominal, lower, upper, result, deviation, minimum, maximum, uncertainty = (
        options.convert_value(value, requirement)
        for value in (*values, row.minimum, row.maximum, row.uncertainty)
    )
    bonus = f"includes a bonus of {options.format_value(row.bonus, requirement)}" if row.bonus else ""
    return FormRow(
        requirement.number,
        requirement.feature,
        "radial position" if requirement.is_radial else requirement.name.replace("_", " "),
        format_requirement(requirement, options),
        options.get_unit(requirement),
        *(nominal, lower, upper, result, deviation, minimum, maximum, uncertainty),
        status=row.outcome.replace("-", " ").upper(),
        comments="; ".join(filter(None, (bonus and f"The upper limit {bonus}", row.remark))),
    )


def format_requirement(requirement: Requirement, options: ReportOptions) -> str:
    """Return the callout of `requirement` in the report's unit, or else its limits."""

    def format_length(value: float | None) -> str:
        return options.format_value(value, requirement).rstrip("0").rstrip(".")

    def convert_token(token: re.Match[str]) -> str:
        return format_length(float(token["length"])) if token["length"] else token[0]

    if requirement.callout:
        compartments = requirement.callout.split("|")
        if options.get_unit(requirement) == "in":  # Later compartments hold datum labels.
            compartments[:2] = (_CALLOUT_TOKEN.sub(convert_token, text) for text in compartments[:2])
        return " | ".join(compartments)
    if requirement.upper is None:
        return ""
    suffix = "°" if requirement.unit == "deg" else ""
    if requirement.lower is None:
        return f"{format_length(requirement.upper)}{suffix} max"
    return f"{format_length(requirement.lower)}{suffix} to {format_length(requirement.upper)}{suffix}"


def get_outcome_colour(outcome: Outcome) -> str:
    if outcome in ("not-required", "ignored"):
        return NEUTRAL_COLOUR
    return PASS_COLOUR if outcome == "pass" else FAIL_COLOUR if outcome in FAILURES else UNDECIDED_COLOUR


def format_characteristics_csv(records: Sequence[InspectionRecord], options: ReportOptions) -> str:
    """Return CSV text with a row for each characteristic, or one row for a record without any."""
    rows: list[Sequence[object]] = []
    for record in records:
        tags = (record.result.get(key) for key in ("part", "revision", "serial", "verdict"))
        common = record.entry_id, record.at.isoformat(timespec="seconds"), record.scan_name, *tags
        empty_row = *[None] * (len(FormRow._fields) - 1), " ".join(record.result.get("reasons", ()))
        rows += [(*common, *build_form_row(row, options)) for row in record.rows] or [(*common, *empty_row)]
    return format_csv(CSV_COLUMNS, rows)
