"""Detects the standard of a message, and extracts its part numbers and serial."""

import re
from dataclasses import replace
from typing import Any

from partsight.marks.fields.envelope import parse_envelope
from partsight.marks.fields.hibc import parse_hibc
from partsight.marks.fields.identifiers import parse_data_elements, parse_text_elements
from partsight.marks.fields.record import GS, FieldRecord
from partsight.marks.fields.uii import build_uii, find_uii_problem
from partsight.marks.mark import BarcodeMessage
from partsight.marks.message import SymbolMessage

_GS1_PREFIX = re.compile(
    rf"(?P<link>https?://.*/[0-9]{{2,4}}/)|(?P<brackets>\([0-9]{{2,4}}\))|{GS}?01[0-9]{{16}}", re.I
)
_SPEC_2000_START = re.compile(r"(?:MFR|CAG|SPL|DUN|PNR|PNO|UID) ")
_SPEC_2000_SEPARATOR = re.compile(r"/(?=[A-Z]{3} )")
_SHORTER_GTIN_LENGTHS = (13, 12, 8)


def parse_fields(message: SymbolMessage) -> dict[str, Any]:
    """Return the fields of `message` as a JSON object; empty if it follows no supported standard."""
    record = parse_record(message)
    return record.as_dict() if record else {}


def extract_serial(message: SymbolMessage) -> str | None:
    """Return the serial field of `message`, or its text if it has no fields; None for a fragment."""
    if not message.is_part_data:
        return None
    record = parse_record(message)
    return record.serial if record else message.text or None


def extract_part_numbers(message: SymbolMessage) -> tuple[str, ...]:
    """Return the part numbers in `message`; a GTIN also without its padding to 14 digits."""
    record = parse_record(message)
    if record is None:
        return ()
    gtins = [field.value for field in record.fields if field.identifier == "01" and field.role]
    unpadded = [
        gtin[-length:] for gtin in gtins for length in _SHORTER_GTIN_LENGTHS if not gtin[:-length].strip("0")
    ]
    return (*record.get_values("part_number"), *unpadded)


def parse_record(message: SymbolMessage) -> FieldRecord | None:
    """Parse `message` by the first standard that it follows; return None if there is none."""
    if not message.is_part_data:
        return None
    text = message.text
    if isinstance(message, BarcodeMessage) and message.holds_gtin:
        return _parse_gs1(f"01{text:0>14}", has_fnc1=True)
    record = (
        _parse_gs1(text, message.gs1)
        or parse_envelope(text)
        or parse_hibc(text)
        or _parse_bare_elements(text)
    )
    if record is None or (uii := build_uii(record.fields)) is None:
        return record
    problem = find_uii_problem(uii)
    return _add_problem(record, problem) if problem else replace(record, uii=uii)


def _parse_gs1(text: str, has_fnc1: bool) -> FieldRecord | None:
    """Parse `text` as GS1 if `has_fnc1` or its prefix indicates GS1; otherwise return None."""
    prefix = _GS1_PREFIX.match(text)
    if not (has_fnc1 or prefix):
        return None
    from partsight.marks.fields import gs1  # biip is slow to import.

    if prefix and prefix["link"]:
        return gs1.parse_digital_link(text)
    if prefix and prefix["brackets"]:
        return _add_problem(gs1.parse_bracketed(text), "The brackets of the printed form are in the symbol.")
    record = gs1.parse_element_strings(text)
    if has_fnc1:
        return record
    return None if record.problems else _add_problem(record, "The leading FNC1 is missing.")


def _parse_bare_elements(text: str) -> FieldRecord | None:
    """Parse `text` without an envelope, accepting only forms that no plain serial number has."""
    if _SPEC_2000_START.match(text) and len(elements := _SPEC_2000_SEPARATOR.split(text)) > 1:
        return parse_text_elements(elements)
    if len(elements := text.strip(GS).split(GS)) > 1:
        record = parse_data_elements(elements)
        if not record.problems and record.get_values("part_number"):
            return _add_problem(record, "The ISO/IEC 15434 envelope is missing.")
    return None


def _add_problem(record: FieldRecord | None, problem: str) -> FieldRecord | None:
    """Return `record` with `problem` prepended, or None if `record` is None."""
    return record and replace(record, problems=(problem, *record.problems))
