"""Converts a payload, as exported by a spreadsheet or label program, to its canonical form."""

import re

from partsight.marks.fields.record import BRACKETED_IDENTIFIER, EOT, GS, RS

_WHITESPACE = " \t\r\n\xa0"  # `str.strip` by itself would also take GS and RS.
_CONTROL_BY_ESCAPE = {
    escape: control
    for name, control in {"GS": GS, "RS": RS, "EOT": EOT}.items()
    for escape in (
        f"<{name}>",
        f"{{{name}}}",
        f"[{name}]",
        f"\\x{ord(control):02x}",
        f"_x{ord(control):04X}_",  # Excel's.
        chr(0x2400 + ord(control)),  # Unicode's pictures of control characters.
    )
}
_CONTROL_ESCAPE = re.compile("|".join(map(re.escape, _CONTROL_BY_ESCAPE)))
# How scanners report the symbology and FNC1.
_SCANNER_PREFIX = re.compile(rf"^(?:\]d[1-9A-C]|\][ACEFGILQez][0-9]|{GS})(?=.)")


def normalise_payload(text: str) -> str:
    """Return `text` as a symbol encodes it: with literal control characters, and GS1 without brackets."""
    # HIBC's last character is a check, which may be a space.
    text = text.strip(_WHITESPACE.replace(" ", "") if text.startswith("+") else _WHITESPACE)
    text = _CONTROL_ESCAPE.sub(lambda match: _CONTROL_BY_ESCAPE[match[0]], text)
    text = _SCANNER_PREFIX.sub("", text)
    if not BRACKETED_IDENTIFIER.match(text):
        return text
    from partsight.marks.fields.gs1 import remove_brackets  # biip is slow to import.

    return remove_brackets(text)
