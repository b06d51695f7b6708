"""Invariants of partsight's own parsers for any input, and seed inputs, for the tests and the fuzzer."""

import json
import math
import re
from contextlib import suppress

from partsight.errors import InputError
from partsight.files.input_file import InputFile
from partsight.files.scans.xyz_reader import parse_xyz_text
from partsight.marks.codec.encodation import decode_codewords, decode_latches
from partsight.marks.fields.parse import extract_part_numbers, extract_serial, parse_fields
from partsight.marks.fields.payload_normalisation import normalise_payload
from partsight.marks.message import SymbolMessage
from tests.generators.pmi_parser import check_pmi, create_small_pmi_seeds

CODEWORD_SEEDS = (
    bytes([232, 131, 139, 180, 141, 131, 183, 130, 133, 140, 66, 67, 232, 151, 56, 129]),
    bytes([237, 50, 81, 66, 67]),
    bytes([241, 27, 235, 68, 235, 42, 129, 56]),
    bytes([241, 192, 15, 62, 66]),
    bytes([233, 30, 1, 2, 66]),
    bytes([231, 49, 65, 216, 110, 5, 156, 129]),
    bytes([239, 91, 11, 91, 11, 91, 11, 254]),
    bytes([240, 4, 147, 65, 36, 208, 73, 78]),
    bytes([238, 87, 184, 15, 2, 106, 163, 2, 250, 254]),
)
FIELD_SEEDS = (
    b"01095011015300031725063010AB\x1d217\x1d3103000123\x1d8004X1\x1d3932978123",
    b"00106141411234567897414061414100001270032506301200",
    b"(01)09501101530003(17)250600(21)7(8008)25063012",
    b"https://id.example.org/01/09501101530003/10/A%2FB/21/7?17=250630",
    b"[)>\x1e06\x1d17V1A2B3\x1d1PAB-1\x1dS007\x1dQ0010\x1e05\x1d0109501101530003\x1e\x04",
    b">[)>06\x1dK\x1d1PLM358\x1d1TN/T\x1d20Z000",
    b"[)>\x1e06\x1d9N110375286414\x1d1T12\x1dD250600\x1dSX\x1e\x04",
    b"[)>\x1e12\x1dMFR 1A2B3\x1dSER 7\x1e\x04",
    b"MFR 1A2B3/PNO X-1/SEQ 12",
    b"+A123BJC5D6E71G",
    b"]d2<GS>0109501101530003_x001D_",
)
SCAN_TEXT_SEEDS = (
    b"1 2 3\n4.5 -5e-1 6\n7 8 9\n",
    b"Scan of 2025\r\nid;X (in);Y (in);Z (in)\r\n1;1,5;2,5;3\r\n2;4;NaN;6\r\n3;7;8;9\r\n",
    b'\xef\xbb\xbf"x","y","z"\n"1,5","2","3"\n"1.000,5","2","3"\n',
    b"3\n1\t2\t3\t255\t0\t0\n# note\n4\t5\t6\t0\t0\t0\n",
    "x,y,z\n1,2,3\n".encode("utf-16"),
)
_NUMBER = re.compile(rb"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")


def check_codewords(codewords: bytes) -> None:
    """Assert that decoding `codewords` gives None or a message of consistent length and structure."""
    message = decode_codewords(codewords)
    if message is None:
        return
    envelope = len(b"[)>_06___")
    assert len(message.data) <= 2 * len(codewords) + envelope
    assert len(decode_latches(codewords)) == len(message.data)
    assert all(0 <= offset <= len(message.data) for offset, _ in message.eci_changes)
    message.text.encode()
    if sequence := message.structured_append:
        assert 1 <= sequence.position <= sequence.count <= 16
        assert extract_serial(message) is None


def check_fields(data: bytes) -> None:
    """Assert that parsing the payload `data` raises nothing and reports only values that it contains."""
    for message in (
        SymbolMessage(data),
        SymbolMessage(data, gs1=True),
        SymbolMessage(data, eci_changes=((0, 26),)),
    ):
        fields, serial = parse_fields(message), extract_serial(message)
        json.dumps(fields)
        assert serial == (fields.get("serial") if fields else message.text or None)
        if fields.get("format") != "gs1-digital-link":  # Addresses escape characters and shorten GTINs.
            assert all(value in message.text for value in (serial or "", *extract_part_numbers(message)))
        assert len(normalise_payload(message.text)) <= len(message.text)


def check_scan_text(data: bytes) -> None:
    """Assert that parsing `data` gives points or an `InputError`, and that numbers equal Python's."""
    if (number := _NUMBER.search(data)) and 1e-200 < abs(float(number[0])) < 1e200:
        (point,), _ = parse_xyz_text(InputFile("scan.txt", b"x;y;z\n%s;1;2" % number[0]))
        assert math.isclose(point[0], float(number[0]), rel_tol=1e-15)
    with suppress(InputError):
        points, _ = parse_xyz_text(InputFile("scan.txt", data))
        assert points.ndim == 2
        assert points.shape[1] == 3
        assert len(points) <= len(data)


PARSERS = {
    "codewords": (check_codewords, CODEWORD_SEEDS),
    "fields": (check_fields, FIELD_SEEDS),
    "scan-text": (check_scan_text, SCAN_TEXT_SEEDS),
    "pmi": (check_pmi, create_small_pmi_seeds()),
}
