"""The MIL-STD-130 unique item identifier (UII), from one field or concatenated from several."""

import re
from collections.abc import Iterable

from partsight.marks.fields.record import MessageField

# The code of the issuing agency is implied by the identifier, where the value does not begin with it.
_AGENCY_BY_UII_IDENTIFIER = {"25S": "", "UID": "", "8004": "", "18S": "D"}
_AGENCY_BY_ENTERPRISE_IDENTIFIER = {
    **dict.fromkeys(("17V", "MFR", "CAG", "SPL"), "D"),
    **dict.fromkeys(("12V", "DUN"), "UN"),
    **dict.fromkeys(("3V", "18V"), ""),
    "7L": "LD",
}
_SERIALS_WITHIN_ENTERPRISE = ("SER", "UCN")  # Construct 1.
_SERIALS_WITHIN_PART = ("S", "SEQ")  # Construct 2.
_ORIGINAL_PART_OR_LOT = ("1P", "PNO", "1T", "LOT", "LTN")
_ILLEGAL_CHARACTER = re.compile(r"[^A-Z0-9/-]")
MAX_UII_LENGTH = 50  # Set by MIL-STD-130.


def find_uii_problem(uii: str) -> str | None:
    """Return a sentence on why `uii` is invalid under MIL-STD-130, or None if it is valid."""
    if illegal := dict.fromkeys(_ILLEGAL_CHARACTER.findall(uii)):
        return (
            f"The UII {uii!r} has the illegal {', '.join(map(repr, illegal))}; A-Z, 0-9, - and / are allowed."
        )
    if len(uii) > MAX_UII_LENGTH:
        return f"The UII {uii!r} has {len(uii)} characters; the maximum is {MAX_UII_LENGTH}."
    return None


def build_uii(fields: Iterable[MessageField]) -> str | None:
    """Return the UII that `fields` define, or None if they are incomplete or contradictory."""
    values: dict[str, str] = {}
    for field in fields:
        if field.value and values.setdefault(field.identifier, field.value) != field.value:
            return None  # The mark describes several items.

    def find_first_present(identifiers: Iterable[str]) -> str | None:
        return next((identifier for identifier in identifiers if identifier in values), None)

    if complete := find_first_present(_AGENCY_BY_UII_IDENTIFIER):
        return _AGENCY_BY_UII_IDENTIFIER[complete] + values[complete]
    if not (enterprise := find_first_present(_AGENCY_BY_ENTERPRISE_IDENTIFIER)):
        return None
    issuer = _AGENCY_BY_ENTERPRISE_IDENTIFIER[enterprise] + values[enterprise]
    if serial := find_first_present(_SERIALS_WITHIN_ENTERPRISE):
        return issuer + values[serial]
    if (serial := find_first_present(_SERIALS_WITHIN_PART)) and (
        original := find_first_present(_ORIGINAL_PART_OR_LOT)
    ):
        return issuer + values[original] + values[serial]
    return None
