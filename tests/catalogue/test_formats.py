import lzma
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from partsight import Catalogue, InputError
from partsight.catalogue import (  # noqa: F401  Each declares its tables.
    mark_registry,
    outbox,
    processed_files,
    schema,
)
from partsight.catalogue.database import FORMATS, Database
from partsight.demo.demo_parts import make_washer
from partsight.files.cad.mesh_formats import encode_stl
from partsight.files.input_file import InputFile
from partsight.geometry.scan_simulator import simulate_scan
from partsight.jobs.catalogue import get_services

RELEASED = sorted(Path(__file__).with_name("released").glob("*.sqlite.xz"))


def execute_statement(location, statement):
    database = Database(location)
    with database.begin_write() as connection:
        connection.exec_driver_sql(statement)
    database.close()


def test_migrations_match_schema(location):
    database = Database(location)
    with database.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []
    database.close()


def test_current_format_has_released_sample():
    assert RELEASED[-1].name.startswith(FORMATS[-1])


@pytest.mark.parametrize("sample", RELEASED, ids=lambda path: path.name)
def test_released_format_opens_with_all_data(sample, tmp_path):
    (path := tmp_path / "old.db").write_bytes(lzma.decompress(sample.read_bytes()))
    with Catalogue(path) as catalogue:
        (part,) = catalogue.parts()
        assert (part.name, part.revision, part.limits_toml) == ("washer", 2, "tolerance = 0.15\n")
        assert get_services(catalogue).registry.find_part("0042") == "washer"
        (entry,) = catalogue.history.entries()
        assert (entry.outcome, entry.revision, entry.operator_decision) == ("pass", 1, "rejected")
        assert [decision.kind for decision in entry.decisions] == ["rejected"]
        assert catalogue.history.entries(search="WASH", outcome="rejected") == [entry]
        report = catalogue.load_result(entry.id).render_report()
        assert (entry.files_status, "has no files" in report, ">PASS<" in report) == ("none", True, True)
        assert catalogue.identify(simulate_scan(make_washer(), all_round=True).scan)[0].part == "washer"


def test_released_evidence_opens_with_files_view_and_decisions(tmp_path):
    shutil.unpack_archive(RELEASED[0].with_name("0004-evidence.tar.xz"), tmp_path)
    with Catalogue(tmp_path / "old.db") as catalogue:
        (entry,) = catalogue.history.entries(serial="W-1")
        assert [(item.kind, item.withdrawn_by) for item in entry.decisions] == [
            ("serial", None),
            ("rejected", "quality"),
        ]
        stored = catalogue.load_result(entry.id)
        assert [file.name for file in stored.load_input_files()] == ["scan.npy", "washer.stl"]
        assert stored.load_model().extent_mm == pytest.approx([2, 20, 20])
        assert (entry.options["tolerance_mm"], 'id="histogram"' in stored.render_report()) == (0.3, True)


def test_format_0003_history_and_limits_migrate(location, monkeypatch):
    upgrade = command.upgrade
    with monkeypatch.context() as patch:
        patch.setattr(command, "upgrade", lambda config, _: upgrade(config, "0003"))
        patch.setattr("partsight.catalogue.database.index_new_entries", lambda _: None)
        database = Database(location)
    record = '{"serial": "A1", "reasons": ["Too short."], "identity": {"payload": "(21)A1 (10)LOT"}}'
    with database.begin_write() as connection:
        for statement in (
            "INSERT INTO history (uid, at, job, file, outcome, serial, evidence, operator_decision) "
            f"VALUES ('a', '2026-01-01', 'inspect', 'a.ply', 'fail', 'A1', '{record}', 'rejected')",
            "INSERT INTO sources VALUES ('d', '.stl', NULL, '')",
            "INSERT INTO revisions VALUES (1, 'p', 1, 'p', '', 'd', 'Position = 1', '2026-01-01', '0', '{}')",
        ):
            connection.exec_driver_sql(statement)
    with Catalogue(location) as catalogue, database.connect() as connection:
        (entry,) = catalogue.history.entries(search="lot", serial="A1")
        assert (entry.reason, entry.files_status, entry.operator_decision) == (
            "Too short.",
            "none",
            "rejected",
        )
        limits_toml = connection.exec_driver_sql("SELECT limits_toml FROM revisions").scalar()
        assert limits_toml == "position_is_radius = true\nPosition = 1"
    database.close()


def test_outdated_records_are_rebuilt_from_stored_cad(location):
    with Catalogue(location) as catalogue:
        catalogue.add(InputFile("washer.stl", encode_stl(make_washer())), units="cm")
    execute_statement(location, "UPDATE revisions SET derived_version = '0.0.0.0'")
    execute_statement(location, "DELETE FROM records")
    with Catalogue(location) as catalogue:
        assert get_services(catalogue).load_model("washer").extent_mm == pytest.approx([20, 200, 200])
        assert catalogue.part("washer").revision == 1
    execute_statement(location, "UPDATE revisions SET derived_version = '1.999.1.1'")
    with Catalogue(location) as catalogue, pytest.raises(InputError, match="newer partsight"):
        catalogue.parts()
    with Catalogue(location) as catalogue:
        catalogue.remove("washer")
        assert catalogue.names == []


def test_newer_format_is_refused(location):
    execute_statement(location, "UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(InputError, match="upgrade"):
        Catalogue(location)


def test_foreign_file_is_refused_and_unchanged(tmp_path):
    (text := tmp_path / "notes.db").write_text("These are notes, not a database.\n" * 9)
    with closing(sqlite3.connect(other := tmp_path / "other.db")) as connection:
        connection.execute("CREATE TABLE orders (id)")
    for path in (text, other):
        original_bytes = path.read_bytes()
        with pytest.raises(InputError, match=path.name):
            Catalogue(path)
        assert path.read_bytes() == original_bytes
