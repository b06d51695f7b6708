"""The HIBC supplier label: `+`, primary data, `/`, secondary data and a check character."""

import re
from collections.abc import Iterator

from partsight.marks.fields.record import UNPARSED, FieldRecord, FieldRole, MessageField

_ALPHABET = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ-. $/+%"
_PRIMARY = re.compile(r"(?P<labeller>[A-Z][A-Z0-9]{3})(?P<product>[A-Z0-9]{1,18})(?P<unit>[0-9])")
_QUANTITY = r"(?:8(?P<quantity>[0-9]{2})|9(?P<long_quantity>[0-9]{5}))?"
# The first digit selects the date's form; 0 and 1 are themselves the start of MMYY, and 7 means none.
_DATE = r"(?:(?P<dated>[01][0-9]{3}|[23][0-9]{6}|4[0-9]{8}|5[0-9]{5}|6[0-9]{7})|7|$)"
_SECONDARY_FORMS = tuple(
    re.compile(form)
    for form in (
        rf"\$\$\+{_DATE}(?P<serial>.*)",
        rf"\$\${_QUANTITY}{_DATE}(?P<lot>.*)",
        r"\$\+(?P<serial>.*)",
        r"\$(?P<lot>[^$]*)",
        r"S(?P<serial>.+)",
        r"Q(?P<quantity>[0-9]+)",
        r"14D(?P<expiry>[0-9]{8})",
        r"16D(?P<made>[0-9]{8})",
        r"(?P<expiry>[0-9]{5})(?P<lot>.*)",
    )
)
_ROLE_BY_IDENTIFIER: dict[str, FieldRole] = {
    "product": "part_number",
    "serial": "serial",
    "lot": "lot",
    "quantity": "quantity",
    "expiry": "expiry",
}


def parse_hibc(text: str) -> FieldRecord | None:
    """Parse `text`; return None unless its modulo 43 check character is valid, as `+` alone is ambiguous."""
    if len(text) < 4 or text[0] != "+" or not set(text) <= set(_ALPHABET):
        return None
    if _ALPHABET[sum(map(_ALPHABET.index, text[:-1])) % len(_ALPHABET)] != text[-1]:
        return None
    first, *others = text[1:-1].split("/")
    if primary := _PRIMARY.fullmatch(first):
        fields = [
            *_extract_fields(primary),
            *(field for segment in others for field in _parse_secondary(segment)),
        ]
    elif text[1] == "$":
        # Secondary data alone ends in a link: the check character of its primary symbol.
        fields = [field for segment in text[1:-2].split("/") for field in _parse_secondary(segment)]
        fields.append(MessageField("link", text[-2]))
    else:
        return None
    problems = [f"{field.value!r} has no known form." for field in fields if field.identifier == UNPARSED]
    return FieldRecord("hibc", tuple(fields), tuple(problems))


def _parse_secondary(segment: str) -> Iterator[MessageField]:
    """Return the fields of one secondary data `segment`, or one unparsed field."""
    match = next(filter(None, (form.fullmatch(segment) for form in _SECONDARY_FORMS)), None)
    return _extract_fields(match) if match else iter([MessageField(UNPARSED, segment)])


def _extract_fields(match: re.Match[str]) -> Iterator[MessageField]:
    """Yield a field for each non-empty named group of `match`."""
    for name, value in match.groupdict().items():
        if value and name == "dated":
            yield MessageField("expiry", value if value[0] in "01" else value[1:], "expiry")
        elif value:
            identifier = name.removeprefix("long_")
            yield MessageField(identifier, value, _ROLE_BY_IDENTIFIER.get(identifier))
