"""Payloads to fields, standard by standard."""

import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from partsight.marks.fields.parse import extract_part_numbers, extract_serial, parse_fields
from partsight.marks.fields.payload_normalisation import normalise_payload
from partsight.marks.message import StructuredAppend, SymbolMessage
from tests.generators.parsers import FIELD_SEEDS, check_fields

GTIN = "09501101530003"
values = st.text("ABCXYZ0123456789-", min_size=1, max_size=20)


def make_message(text, gs1=False):
    """`|` stands for GS."""
    return SymbolMessage(text.replace("|", "\x1d").encode("latin-1"), gs1)


def make_envelope(body, number="06"):
    return make_message(f"[)>\x1e{number}|{body}\x1e\x04")


def make_hibc_message(body):
    alphabet = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ-. $/+%"
    return make_message(body + alphabet[sum(map(alphabet.index, body)) % 43])


def test_gs1_fields_are_parsed():
    assert parse_fields(make_message(f"01{GTIN}1725063010AB|21007", gs1=True)) == {
        **{"format": "gs1", "01": GTIN, "17": "250630", "10": "AB", "21": "007"},
        **{"part_numbers": [GTIN], "serial": "007", "lot": "AB", "expiry": "250630"},
    }


def test_gtin_is_also_a_part_number_without_padding():
    assert extract_part_numbers(make_message(f"01{GTIN}", gs1=True)) == (GTIN, GTIN[1:])


@pytest.mark.parametrize("text", [f"01{GTIN}21X7", f"|01{GTIN}21X7", f"(01){GTIN}(21)X7"])
def test_gs1_without_fnc1_is_parsed_with_a_problem(text):
    fields = parse_fields(make_message(text))
    assert (fields["serial"], len(fields["problems"])) == ("X7", 1)


def test_wrong_check_digit_gives_no_part_number():
    wrong = make_message("010950110153000421X7", gs1=True)
    assert (extract_part_numbers(wrong), extract_serial(wrong)) == ((), "X7")


def test_unterminated_serial_is_not_truncated():
    assert extract_serial(make_message(f"01{GTIN}21ABCDEFGHIJKLM91EE0692XYZ", gs1=True)) is None


@pytest.mark.parametrize(
    ("text", "serial"),
    [
        (f"(01){GTIN}(21)AB(C)1", "AB(C)1"),
        (f"(01) {GTIN} (21) AB-1", "AB-1"),
        (f"(01){GTIN}(21)A B", None),
        ("(01)09501\n101530003(21)7", "(01)09501\n101530003(21)7"),
    ],
)
def test_bracketed_form_preserves_the_serial(text, serial):
    assert extract_serial(make_message(text)) == serial


def test_trailing_newline_is_excluded_from_the_last_field():
    assert extract_serial(make_message(f"01{GTIN}21X7\r\n", gs1=True)) == "X7"


def test_digital_link_with_two_serials_has_no_fields():
    assert parse_fields(make_message(f"https://id.example.org/01/{GTIN}?21=1&21=2")) == {}


def test_digital_link_fields_are_parsed():
    fields = parse_fields(make_message(f"https://id.example.org/01/{GTIN}/10/A%2FB/21/7?17=250630"))
    assert (fields["format"], fields["lot"], fields["serial"]) == ("gs1-digital-link", "A/B", "7")


def test_iso_15434_keeps_unknown_and_repeated_fields():
    fields = parse_fields(make_envelope("PCUST|1PAB-1|Q0010|1TL5|S007|13Z9|13Z8"))
    assert fields["part_numbers"] == ["CUST", "AB-1"]
    assert [fields[key] for key in ("serial", "lot", "quantity", "13Z", "13Z#2")] == [
        "007",
        "L5",
        "0010",
        "9",
        "8",
    ]
    assert "problems" not in fields


@pytest.mark.parametrize(
    "text",
    [">[)>06|K|1PLM358|1TN/T|SX7", "[)>06|1PLM358|SX7|", "[)>\x1e061PLM358|SX7\x1e\x04", "1PLM358|SX7"],
)
def test_malformed_envelope_is_parsed(text):
    fields = parse_fields(make_message(text))
    assert (fields["part_numbers"], fields["serial"], "lot" in fields) == (["LM358"], "X7", False)
    assert fields["problems"]


def test_envelope_with_several_formats_is_parsed():
    assert extract_part_numbers(make_envelope(f"1PAB\x1e05|01{GTIN}"))[:2] == ("AB", GTIN)


def test_conflicting_serials_give_no_serial():
    assert extract_serial(make_envelope("1PAB|S1|S2")) is None


@pytest.mark.parametrize(
    ("message", "uii"),
    [
        (make_envelope("25SUN077991289674A36458"), "UN077991289674A36458"),
        (make_envelope("18S0CVA5674A36458"), "D0CVA5674A36458"),
        (make_envelope("17V0CVA5|1P1234|S786950|30PNOW"), "D0CVA51234786950"),
        (make_envelope("12V077991289|1TLOT1|S7"), "UN077991289LOT17"),
        (make_envelope("MFR 0CVA5|SER 786950|PNR NOW", "12"), "D0CVA5786950"),
        (make_message("MFR 0CVA5/PNO 12/34/SEQ 7"), "D0CVA512/347"),
        (make_envelope("1P1234|S786950"), None),
    ],
)
def test_uii_is_built_from_its_fields(message, uii):
    assert parse_fields(message).get("uii") == uii
    assert "problems" not in parse_fields(message)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (make_envelope("25SUN077991289 67#4"), "illegal ' ', '#'"),
        (make_envelope("17V0CVA5|1P12.34|S7"), "illegal '.'"),
        (make_envelope("18S0CVA5a1"), "illegal 'a'"),
        (make_envelope("MFR 0CVA5|SER 7_8", "12"), "illegal '_'"),
        (make_message("80040950110A*1", gs1=True), "illegal '*'"),
        (make_envelope("25SUN" + "1" * 49), "51 characters"),
    ],
)
def test_invalid_uii_is_flagged_and_omitted(message, cause):
    fields = parse_fields(message)
    assert "uii" not in fields
    assert cause in fields["problems"][0]


@pytest.mark.parametrize(
    ("message", "serial"),
    [
        (make_envelope("25SUN077991289A7|1P1234|SA7"), "A7"),
        (make_envelope("S786950|18S0CVA5786950"), "786950"),
        (make_envelope("UID D0CVA5786950|SER 786950", "12"), "786950"),
        (make_message(f"01{GTIN}21007|80040950110A1", gs1=True), "007"),
        (make_message("(8004)0950110A1(21)007"), "007"),
        (make_message("80040950110A1", gs1=True), "0950110A1"),
        (make_envelope("25SUN077991289A7|S"), "UN077991289A7"),
        (make_envelope("25SD0CVA57|18S0CVA57"), "D0CVA57"),
        (make_envelope("25SD0CVA57|25SD0CVA58"), None),
        (make_envelope("25SD0CVA57|S7|S8"), None),
    ],
)
def test_serial_field_takes_precedence_over_item_identifier(message, serial):
    assert extract_serial(message) == parse_fields(message).get("serial") == serial


@pytest.mark.parametrize(
    ("secondary", "expected"),
    [
        ("", {}),
        ("/$L5", {"lot": "L5"}),
        ("/$+S7", {"serial": "S7"}),
        ("/$$3250630L5", {"lot": "L5", "expiry": "250630"}),
        ("/$$+0625S7", {"serial": "S7", "expiry": "0625"}),
        ("/$$8247L5/S007", {"lot": "L5", "quantity": "24", "serial": "007"}),
    ],
)
def test_hibc_secondary_data_is_parsed(secondary, expected):
    primary = {"format": "hibc", "labeller": "A123", "product": "BJC5D6E7", "unit": "1"}
    fields = parse_fields(make_hibc_message("+A123BJC5D6E71" + secondary))
    assert fields == primary | expected | {"part_numbers": ["BJC5D6E7"]}


def test_ppn_fields_are_parsed():
    fields = parse_fields(make_envelope("9N110375286414|1T12|D250600|SX7"))
    assert (fields["format"], fields["part_numbers"], fields["expiry"]) == ("ppn", ["110375286414"], "250600")
    assert extract_part_numbers(make_envelope("9N110375286415|SX7")) == ()


@pytest.mark.parametrize(
    "text", ["007", "P123/S456", "+A123BJC5D6E71H", "010950110153000421X7", "https://example.org/12/x", "(1)"]
)
def test_message_without_fields_is_its_own_serial(text):
    plain = make_message(text)
    assert (parse_fields(plain), extract_serial(plain), extract_part_numbers(plain)) == ({}, text, ())


def test_fragment_has_no_fields_and_no_serial():
    piece = SymbolMessage(f"01{GTIN}2112".encode(), True, StructuredAppend(1, 2, (1, 1)))
    assert (parse_fields(piece), extract_serial(piece), extract_part_numbers(piece)) == ({}, None, ())


@given(values, values, values, st.permutations(range(3)))
def test_only_part_number_fields_give_part_numbers(part, lot, serial, order):
    for identifiers, wrap in (
        (("1P", "1T", "S"), make_envelope),
        (("240", "10", "21"), lambda t: make_message(t, True)),
    ):
        elements = [key + value for key, value in zip(identifiers, (part, lot, serial), strict=True)]
        message = wrap("|".join(elements[index] for index in order))
        assert (extract_part_numbers(message), extract_serial(message)) == ((part,), serial)


@given(st.sampled_from(FIELD_SEEDS), st.integers(0, 70), st.integers(0, 4), st.binary(max_size=6))
def test_corrupted_payload_gives_valid_fields(seed, cut, dropped, noise):
    check_fields(seed[:cut] + noise + seed[cut + dropped :])


@pytest.mark.parametrize(
    "spelled",
    [f"(01){GTIN}(10)A(21)7", f" 01{GTIN}10A<GS>217 ", f"]d201{GTIN}10A_x001D_217", f"01{GTIN}10A␝217"],
)
def test_payload_variants_normalise_to_one_form(spelled):
    assert normalise_payload(spelled) == f"01{GTIN}10A\x1d217"


def test_biip_loads_only_for_gs1():
    program = (
        "import sys; from partsight.marks.fields.parse import parse_fields, SymbolMessage;"
        "parse_fields(SymbolMessage(b'[)>\\x1e06\\x1dS1')); parse_fields(SymbolMessage(b'0123'));"
        "print('biip' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"
