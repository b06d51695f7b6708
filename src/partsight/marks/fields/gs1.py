"""GS1 element strings and Digital Link URIs, validated with biip."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from urllib.parse import parse_qs, urlsplit

from biip import ParseError
from biip.gs1_application_identifiers import GS1ApplicationIdentifier
from biip.gs1_digital_link_uris import GS1DigitalLinkURI
from biip.gs1_element_strings import GS1ElementString

from partsight.marks.fields.record import (
    BRACKETED_IDENTIFIER,
    GS,
    UNPARSED,
    FieldRecord,
    FieldRole,
    MessageField,
)

GTIN = "01"
_ROLE_BY_IDENTIFIER: dict[str, FieldRole] = {
    **dict.fromkeys((GTIN, "240", "241", "8010"), "part_number"),
    **dict.fromkeys(("21", "8011"), "serial"),
    "8004": "item_id",
    **dict.fromkeys(("30", "37"), "quantity"),
    "10": "lot",
    "17": "expiry",
}


def parse_element_strings(text: str) -> FieldRecord:
    """Parse the GS-separated `text`, keeping invalid elements and listing their problems.

    biip's own parser would reject the entire message, or truncate a long serial.
    """
    elements = [element for segment in text.rstrip("\r\n").split(GS) for element in _split_elements(segment)]
    return _build_record("gs1", [_validate_element(identifier, value) for identifier, value in elements])


def parse_bracketed(text: str) -> FieldRecord | None:
    """Parse the human-readable form `(01)...(21)...`, which some markers encode; None for other `text`."""
    elements = _split_bracketed(text)
    return _build_record("gs1", [_validate_element(*element) for element in elements]) if elements else None


def parse_digital_link(text: str) -> FieldRecord | None:
    """Parse the URI `text` without fetching it; return None if it is invalid or contradictory."""
    with suppress(ParseError, ValueError, ArithmeticError):
        if any(len(set(values)) > 1 for values in parse_qs(urlsplit(text).query).values()):
            return None  # biip would pick the last of two serials.
        elements = GS1DigitalLinkURI.parse(text).element_strings
        return _build_record("gs1-digital-link", [_convert_element(element) for element in elements])
    return None


def remove_brackets(text: str) -> str:
    """Convert the human-readable form to element strings; return any other `text` unchanged."""
    segments = [
        identifier + value + ("" if _get_value_length(identifier) else GS)
        for identifier, value in _split_bracketed(text)
    ]
    return "".join(segments).rstrip(GS) or text


def _split_bracketed(text: str) -> list[tuple[str, str]]:
    """Return the (identifier, value) pairs of bracketed `text`, or none unless all have valid lengths.

    biip's parser for this form drops spaces and splits at any bracket.
    """
    prefix, *parts = BRACKETED_IDENTIFIER.split(text)
    elements = [
        (identifier, value.rstrip(GS + " ").lstrip(" "))
        for identifier, value in zip(parts[::2], parts[1::2], strict=True)
    ]
    is_valid = all(_get_value_length(identifier) in (0, len(value)) for identifier, value in elements)
    return elements if is_valid and not prefix else []


@cache
def _get_value_length(identifier: str) -> int | None:
    """Return the predefined value length of `identifier`: 0 if variable, None if it is unknown."""
    try:
        definition = GS1ApplicationIdentifier.extract(identifier)
    except ParseError:
        return None
    if definition.ai != identifier:
        return None
    if definition.separator_required:
        return 0
    return sum(int(part.lstrip("NX.")) for part in definition.format.split("+")[1:])


def _split_elements(segment: str) -> Iterator[tuple[str, str]]:
    """Yield the (identifier, value) pairs in a `segment` between two separators."""
    while segment:
        try:
            identifier = GS1ApplicationIdentifier.extract(segment).ai
        except ParseError:
            yield UNPARSED, segment
            return
        end = len(identifier) + (_get_value_length(identifier) or len(segment))
        yield identifier, segment[len(identifier) : end]
        segment = segment[end:]


def _validate_element(identifier: str, value: str) -> tuple[MessageField, str | None]:
    """Return the field for `identifier` and `value`, and its problem or None."""
    if identifier == UNPARSED:
        return MessageField(identifier, value), f"{value!r} begins with no known application identifier."
    try:
        return _convert_element(GS1ElementString.parse(identifier + value))
    except ParseError, ArithmeticError:
        return MessageField(identifier, value), f"({identifier}) does not allow the value {value!r}."


def _convert_element(element: GS1ElementString) -> tuple[MessageField, str | None]:
    """Return the field for biip's `element`, and its check digit error or None."""
    identifier = element.ai.ai
    if error := element.gtin_error or element.sscc_error or element.gln_error:
        return MessageField(identifier, element.value), error
    return MessageField(identifier, element.value, _ROLE_BY_IDENTIFIER.get(identifier)), None


def _build_record(standard: str, validated: list[tuple[MessageField, str | None]]) -> FieldRecord:
    """Return the record of `standard` from the (field, problem) pairs `validated`."""
    problems = tuple(problem for _, problem in validated if problem)
    return FieldRecord(standard, tuple(field for field, _ in validated), problems)
