"""The ISO/IEC 15434 envelope, including the malformed variants on distributors' labels."""

import re

from partsight.marks.fields.identifiers import parse_data_elements, parse_text_elements
from partsight.marks.fields.record import EOT, GS, RS, UNPARSED, FieldRecord, MessageField

_HEADER = f"[)>{RS}"
_TRAILER = RS + EOT
_LENIENT_HEADER = re.compile(rf">?\[\)>[{RS}{GS}]?(?=[0-9]{{2}}|DD)")
_NEXT_FORMAT = re.compile(rf"{RS}(?=(?:[0-9]{{2}}|DD){GS})")


def parse_envelope(text: str) -> FieldRecord | None:
    """Return the fields of all formats in the envelope `text`, or None if it has no header."""
    header = _LENIENT_HEADER.match(text)
    if not header:
        return None
    body = text[header.end() :].rstrip(f"{GS}{RS}{EOT}\r\n")
    records = [_parse_format(segment[:2], segment[2:]) for segment in _NEXT_FORMAT.split(body)]
    violations = {
        "The header is not [)> RS.": header[0] != _HEADER,
        "No GS follows the format number.": body[2:3] not in (GS, ""),
        "The trailer is not RS EOT.": not text.endswith(_TRAILER),
    }
    problems = [problem for problem, is_violated in violations.items() if is_violated]
    problems += [problem for record in records for problem in record.problems]
    standard = "ppn" if records[0].format == "ppn" else "iso-15434"
    return FieldRecord(
        standard, tuple(field for record in records for field in record.fields), tuple(problems)
    )


def _parse_format(format_number: str, content: str) -> FieldRecord:
    """Parse the `content` of one format envelope according to its two-character `format_number`."""
    elements = [element for element in re.split(f"[{GS}{RS}]", content) if element]
    if format_number == "05":
        from partsight.marks.fields.gs1 import parse_element_strings  # biip is slow to import.

        return parse_element_strings(GS.join(elements))
    if format_number == "06":
        return parse_data_elements(elements)
    if format_number in ("12", "DD"):
        return parse_text_elements(elements)
    fields = tuple(MessageField(UNPARSED, element) for element in elements)
    return FieldRecord("iso-15434", fields, (f"Format {format_number} is kept as it is, not interpreted.",))
