"""Fields led by MH10.8.2 data identifiers (`1P`, `S`) or by text element identifiers (`PNO `, `SEQ `)."""

import re
from collections.abc import Iterable

from partsight.marks.fields.record import UNPARSED, FieldRecord, FieldRole, MessageField

PPN = "9N"
_DATA_ELEMENT = re.compile(r"([0-9]{0,3}[A-Z])(.*)", re.DOTALL)
_TEXT_ELEMENT = re.compile(r"([A-Z]{3}) (.*)", re.DOTALL)
_NOT_TRACEABLE = "N/T"
_ROLE_BY_IDENTIFIER: dict[str, FieldRole] = {
    **dict.fromkeys(("P", "1P", "25P", "30P", PPN, "PNO", "PNR"), "part_number"),
    **dict.fromkeys(("S", "SER", "SEQ", "UCN"), "serial"),
    **dict.fromkeys(("18S", "25S", "UID"), "item_id"),
    **dict.fromkeys(("1T", "LOT", "LTN"), "lot"),
    **dict.fromkeys(("Q", "QTY"), "quantity"),
    **dict.fromkeys(("14D", "EXP"), "expiry"),
}
_PPN_ROLE_BY_IDENTIFIER: dict[str, FieldRole] = {**_ROLE_BY_IDENTIFIER, "D": "expiry"}


def parse_data_elements(elements: Iterable[str]) -> FieldRecord:
    """Parse the `elements` of ISO/IEC 15434 format 06, which includes the pharmacy product number."""
    pairs = [_split_element(element, _DATA_ELEMENT) for element in elements]
    if not any(identifier == PPN for identifier, _ in pairs):
        return _build_record("iso-15434", pairs, _ROLE_BY_IDENTIFIER)
    return _build_record("ppn", pairs, _PPN_ROLE_BY_IDENTIFIER)


def parse_text_elements(elements: Iterable[str]) -> FieldRecord:
    """Parse the `elements` of ISO/IEC 15434 format 12, or of ATA Spec 2000 without an envelope."""
    return _build_record(
        "spec-2000", [_split_element(element, _TEXT_ELEMENT) for element in elements], _ROLE_BY_IDENTIFIER
    )


def _split_element(element: str, pattern: re.Pattern[str]) -> tuple[str, str]:
    """Return the identifier and value of `element` by `pattern`; `UNPARSED` if it does not match."""
    match = pattern.fullmatch(element)
    return (match[1], match[2]) if match else (UNPARSED, element)


def _build_record(standard: str, pairs: list[tuple[str, str]], roles: dict[str, FieldRole]) -> FieldRecord:
    """Return the record of the (identifier, value) `pairs`, assigning `roles` only to valid values."""
    fields, problems = [], []
    for identifier, value in pairs:
        problem = _find_problem(identifier, value)
        role = None if problem or value == _NOT_TRACEABLE else roles.get(identifier)
        fields.append(MessageField(identifier, value, role))
        problems += [problem] if problem else []
    return FieldRecord(standard, tuple(fields), tuple(problems))


def _find_problem(identifier: str, value: str) -> str | None:
    """Return a sentence if `identifier` is missing or a PPN `value` fails its check digits, else None."""
    if identifier == UNPARSED:
        return f"{value!r} begins with no identifier."
    if identifier == PPN:
        check = sum(weight * ord(character) for weight, character in enumerate(value[:-2], start=2)) % 97
        if value[-2:] != f"{check:02}":
            return f"The PPN {value!r} should end in the check digits {check:02}."
    return None
