"""The register of issued marks, on both databases."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from partsight.catalogue import database as database_module
from partsight.catalogue import mark_registry as register_module
from partsight.catalogue.database import Database
from partsight.catalogue.history import History
from partsight.catalogue.history_entry import HistoryEntry
from partsight.catalogue.mark_registry import MarkRegistry
from partsight.errors import InputError
from partsight.files.input_file import InputFile
from partsight.files.tables import register_csv
from partsight.files.tables.register_csv import read_register_csv
from partsight.marks.fields.payload_normalisation import normalise_payload


def make_csv(text, encoding="utf-8"):
    return InputFile("issued.csv", text.encode(encoding))


def make_register_csv(*lines):
    return make_csv("\n".join(["payload,part", *lines]))


@pytest.fixture
def register(location):
    with closing(Database(location)) as database:
        yield MarkRegistry(database)


def test_payloads_are_stored_as_text_and_grouped_into_series(register: MarkRegistry):
    assert register.import_csv(make_register_csv("007,0042", "7,pin", "008,0042", "A\\x1dB\x00'é,pin")) == 4
    assert [register.find_part(text) for text in ("007", "7", "07", "A\x1dB\x00'é")] == [
        "0042",
        "pin",
        None,
        "pin",
    ]
    assert [(series.part, series.payloads.tobytes()) for series in register.load_series()][:2] == [
        ("pin", b"7"),
        ("0042", b"007008"),
    ]
    assert (register.count_payloads(), register.has_part("0042"), register.has_part("4\x002")) == (
        4,
        True,
        False,
    )


def test_repeated_add_inserts_only_new_payloads(register: MarkRegistry):
    register.import_csv(make_register_csv("1,pin", "1,pin", "2,pin"))
    generation = register.read_generation()
    assert (register.import_csv(make_register_csv("1,pin", "2,pin")), register.read_generation()) == (
        0,
        generation,
    )
    assert (register.import_csv(make_register_csv("2,pin", "3,pin")), register.count_payloads()) == (1, 3)
    assert register.import_csv(make_register_csv()) == 0
    assert register.read_generation() > generation


@pytest.mark.parametrize("is_stored_unnormalised", [False, True])
def test_composed_and_decomposed_part_names_are_one_part(
    register: MarkRegistry, monkeypatch, is_stored_unnormalised
):
    composed, decomposed = "B\u00fcgel", "Bu\u0308gel"
    with monkeypatch.context() as patch:
        if is_stored_unnormalised:  # As by version 0.1.0.
            patch.setattr(register_csv, "normalise_part_name", str)
        register.import_csv(make_register_csv(f"1,{decomposed}"))
    assert (register.has_part(composed), register.has_part(decomposed)) == (True, True)
    assert register.import_csv(make_register_csv(f"1,{composed}", f"2,{composed}", f"2,{decomposed}")) == 1
    assert (register.find_part("1"), register.list_part_names(5)) == (composed, [composed])
    assert [(series.part, len(series.payloads)) for series in register.load_series()] == [(composed, 2)]
    assert (register.remove_part(decomposed), register.count_payloads()) == (2, 0)


def test_conflicting_payload_rejects_entire_file(register: MarkRegistry):
    register.import_csv(make_register_csv("1,pin"))
    with pytest.raises(
        InputError, match=r"issued.csv gives the payload 1 to nut, but it is registered to pin"
    ):
        register.import_csv(make_register_csv("0,nut", "1,nut", "2,nut"))
    assert register.count_payloads() == 1


def test_failed_add_is_rolled_back(register: MarkRegistry, monkeypatch):
    monkeypatch.setattr(register_module, "_increment_generation", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        register.import_csv(make_register_csv("1,pin"))
    assert (register.find_part("1"), register.load_series()) == (None, [])


def test_removed_payloads_can_be_registered_again(register: MarkRegistry):
    register.import_csv(make_register_csv("1,pin", "22,pin", "3,nut"))
    assert register.remove_part("pin") == 2
    assert (
        register.import_csv(make_register_csv("1,nut")),
        register.count_payloads(),
        register.list_part_names(5),
    ) == (
        1,
        2,
        ["nut"],
    )
    with pytest.raises(InputError, match="no marks registered to pin"):
        register.remove_part("pin")


def test_add_does_not_block_writers_before_locking(register: MarkRegistry, location, monkeypatch):
    def acquire_after_concurrent_writes(connection, acquire_lock=register_module._acquire_registry_lock):
        History(other).record([HistoryEntry("identify", "a.png", "unknown", None, None, None, {})])
        monkeypatch.undo()
        MarkRegistry(other).import_csv(make_register_csv("2,pin"))
        return acquire_lock(connection)

    register.import_csv(make_register_csv("1,pin"))
    monkeypatch.setattr(database_module, "_BUSY_TIMEOUT_S", 1)
    monkeypatch.setattr(register_module, "_acquire_registry_lock", acquire_after_concurrent_writes)
    with closing(Database(location)) as other:
        assert register.import_csv(make_register_csv("1,pin", "2,pin", "3,pin")) == 1
        assert (len(History(other).entries()), register.count_payloads()) == (1, 3)


def test_concurrent_conflicting_adds_have_one_winner(register: MarkRegistry, location):
    def register_payloads(part):
        with closing(Database(location)) as database:
            try:
                return MarkRegistry(database).import_csv(
                    make_register_csv(*(f"{serial},{part}" for serial in range(300)))
                )
            except InputError:
                return 0

    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(register_payloads, ["pin", "nut"])) == [0, 300]
    assert [len(register.list_part_names(5)), register.count_payloads()] == [1, 300]


@pytest.mark.parametrize(
    "source",
    [
        make_csv("\ufeffPayload;Part\r\n007;Bügel\r\n;\r\n"),
        make_csv("part\tpayload\tnote\nBügel\t007\t\n", "utf-16"),
        make_csv('sep=,\nIssued marks,,\n\n"payload", "part"\n"007 ", Bügel \n'),
        make_csv('payload,part\r"=""007""",Bügel\r'),
        make_csv("payload,part\n'007,Bügel"),
        make_csv("payload;part;note\r\n007;Bügel;Ø 8\r\n\x1a"),
        make_csv("\ufeffpayload,part\n007,Bügel\n\ufeff Payload , Part\n"),
    ],
)
def test_register_csv_accepts_spreadsheet_dialects(source):
    assert read_register_csv(source, normalise_payload) == {b"007": "Bügel"}


@pytest.mark.parametrize("encoding", ["cp1252", "cp850", "mac-roman", "utf-16-le"])
def test_register_csv_requires_name_of_unmarked_encoding(encoding):
    source = make_csv("payload;part\r\n007;Bügel\r\n", encoding)
    with pytest.raises(InputError, match=r"not UTF-8 text; save .* as UTF-8 .* or name its encoding"):
        read_register_csv(source, normalise_payload)
    assert read_register_csv(source, normalise_payload, encoding) == {b"007": "Bügel"}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1,nut", "given to both pin and nut"),
        ("1.23457E+11,pin", "rounded the payload"),
        (",pin", "payload is empty"),
        ("2,", "part is empty"),
        ("1e+05,pin", "rounded the payload"),
        ("2,#N/A", "spreadsheet's error"),
        ('2,"pin\n3,nut"', "control character"),
        ("9" * 3000 + ",pin", "over the limit"),
    ],
    ids=range(8),
)
def test_invalid_row_error_names_line_and_cause(line, cause):
    with pytest.raises(InputError, match=rf"issued.csv, line 3: .*{cause}"):
        read_register_csv(make_register_csv("1,pin", line), normalise_payload)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (make_csv('payload,part,note\n1,pin,"5 mm\n2,nut,\n'), "line 2 opens a quote"),
        (make_csv("payload,part\n1,Hřídel\n", "cp1250"), "line 2 is not UTF-8"),
        (make_csv("payload,part\n1,Шайба\n", "cp1251"), "line 2 is not UTF-8"),
        (InputFile("issued.csv", "payload,part\n1,Bügel\n2,Bü".encode()[:-1]), "line 3 is not UTF-8"),
        (InputFile("issued.csv", b"PK\x03\x04\x14\0"), "workbook"),
        (make_register_csv("1,pin-long", "2,pin-long", "3,pin-long", "4,pin"), "cut off"),
    ],
    ids=range(6),
)
def test_corrupted_register_csv_is_refused(source, cause):
    with pytest.raises(InputError, match=f"issued.csv.*{cause}"):
        read_register_csv(source, normalise_payload)
