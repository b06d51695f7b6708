import csv
import io
import itertools

import pytest

from partsight import InputError
from partsight.files.input_file import InputFile, find_files, read_input_file
from partsight.files.tables.csv_io import (
    escape_controls,
    format_csv,
    format_csv_lines,
    read_columns,
    read_text,
)


def parse_rows(text, encoding="utf-8"):
    return [
        cells for _, cells in read_columns(InputFile("t.csv", text.encode(encoding)), ("payload", "part"))
    ]


@pytest.mark.parametrize(
    "text",
    [
        "payload,part\n007,é\n",
        "Issued marks;;\r\n;;\r\nPART;Note;Payload\r\né;x;007\r\n;;\r\n",
        'payload\tpart\r"007"\té\r',
        "sep=,\npayload, part\n\n007, é\npayload,part\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_read_columns_accepts_spreadsheet_dialects(text, encoding):
    assert parse_rows(text, encoding) == [["007", "é"]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b\n1,2\n", "no header"),
        ("payload,part\n1,2,3\n", "line 2"),
        ("payload,part,part\n", "two columns"),
    ],
)
def test_ambiguous_table_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_rows(text)


def test_formulas_and_control_characters_are_escaped():
    (_, row) = csv.reader(io.StringIO(format_csv("abcd", [["=1+1", " @x", -2.5, "a\x1b[2J\nb"]])))
    assert row == ["'=1+1", "' @x", "-2.5", r"a\x1b[2J\x0ab"]
    assert escape_controls("caf\udce9") == r"caf\xe9"


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    "payload", ["x;=1+1;y", "x; @a", 'x;"=1+1";y', "a,b;-1+1", "x\t=1+1", ";;+1", "x\n=1"]
)
def test_csv_text_yields_no_formula_at_any_delimiter(payload, delimiter):
    text = format_csv("abc", [[payload, payload, payload]])
    cells = itertools.chain(*csv.reader(io.StringIO(text), delimiter=delimiter))
    assert [cell for cell in cells if cell.lstrip(' "').startswith(tuple("=+-@"))] == []


def test_format_csv_lines_consumes_rows_lazily():
    lines = format_csv_lines("ab", ([index, "x;y"] for index in itertools.count()))
    assert list(itertools.islice(lines, 3)) == ["a,b\r\n", "0,x;y\r\n", "1,x;y\r\n"]


@pytest.mark.parametrize("codec", ["utf-8", "utf-16-le", "utf-16-be"])
def test_read_text_prefers_byte_order_mark_to_encoding(codec):
    assert read_text(InputFile("t.csv", "\ufeffBügel".encode(codec)), "cp850") == "Bügel"


@pytest.mark.parametrize(
    ("data", "encoding", "cause"),
    [
        ("pin".encode("utf-16-le"), None, "not UTF-8"),
        (b"pin\n\x81", "cp1252", "line 2 is not CP1252"),
        (b"pin", "ansi-7", "'ansi-7' is unknown"),
        (b"pin", "base64", "'base64' is unknown"),
    ],
)
def test_read_text_refuses_wrong_encoding(data, encoding, cause):
    with pytest.raises(InputError, match=cause):
        read_text(InputFile("t.csv", data), encoding)


def test_directory_listing_skips_hidden_files_and_ignores_suffix_case(tmp_path):
    for name in ("b.STL", "sub/a.stl", "._b.stl", ".git/c.stl", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("x")
    assert find_files(tmp_path, {".stl"}) == [tmp_path / "b.STL", tmp_path / "sub/a.stl"]


def test_file_over_size_limit_is_not_read(tmp_path):
    with (path := tmp_path / "huge.stl").open("wb") as file:
        file.truncate(10**12)
    with pytest.raises(InputError, match="past the limit"):
        read_input_file(path, 10**6)
