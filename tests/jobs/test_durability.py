"""After a kill, a full disk or a write race, acknowledged results persist and a rerun completes."""

import json
import resource
import shutil
import signal
import subprocess
import sys

import pytest

from partsight import Catalogue
from partsight.demo.demo_parts import make_washer
from partsight.files.cad.mesh_formats import encode_stl
from partsight.jobs.catalogue import get_services
from tests.generators.files import write_file

PART_COUNT = 6
# Runs the command, and kills it mid-transaction, after `count` statements that begin with `prefix`.
KILL_SCRIPT = """
import os, signal, sys
import sqlalchemy
from partsight.cli.main import main

prefix, count = sys.argv[1], int(sys.argv[2])

@sqlalchemy.event.listens_for(sqlalchemy.Engine, "after_cursor_execute")
def kill_after_statement(connection, cursor, statement, *_):
    global count
    count -= statement.lstrip().startswith(prefix)
    if count == 0:
        os.kill(os.getpid(), signal.SIGKILL)

main(sys.argv[3:])
"""
# Runs the command, and kills it when it has written an evidence file but not yet renamed it.
KILL_ON_FSYNC_SCRIPT = """
import os, signal, stat, sys
from partsight.cli.main import main

def kill_on_file(descriptor):
    if stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.kill(os.getpid(), signal.SIGKILL)

os.fsync = kill_on_file
main(sys.argv[1:])
"""


@pytest.fixture
def cad_directory(tmp_path, demo_original):
    for number in range(PART_COUNT):
        write_file(tmp_path / f"cad/w{number}.stl", encode_stl(make_washer(outer=20 + 2 * number)))
    return tmp_path / "cad"


def start_command(*arguments, program=("-m", "partsight"), **options):
    command_line = [sys.executable, *program, *map(str, arguments), "--json"]
    return subprocess.Popen(
        command_line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def run_until_killed(statement, count, *arguments):
    process = start_command(statement, count, *arguments, program=("-c", KILL_SCRIPT))
    stdout, stderr = process.communicate()
    assert process.returncode == -signal.SIGKILL, stderr
    return [json.loads(line) for line in stdout.splitlines()]


def assert_rerun_completes(location, cad_directory, results):
    with Catalogue(location) as catalogue:
        assert catalogue.names == [name for result in results for name in result.get("parts", ())]
        assert all(len(get_services(catalogue).load_model(name).triangles) for name in catalogue.names)
        catalogue.add(cad_directory)
        assert [part.revision for part in catalogue.parts()] == [1] * PART_COUNT


@pytest.mark.parametrize(
    ("statement", "count", "committed_count"), [("CREATE TABLE", 4, 0), ("INSERT INTO records", 3, 2)]
)
def test_killed_add_retains_acknowledged_parts(location, cad_directory, statement, count, committed_count):
    results = run_until_killed(statement, count, "add", cad_directory, "--catalogue", location)
    assert len(results) == committed_count
    assert_rerun_completes(location, cad_directory, results)


def test_killed_register_stores_nothing(location, demo_original):
    file = demo_original / "register.csv"
    assert run_until_killed("UPDATE register_state", 2, "register", file, "--catalogue", location) == []
    with Catalogue(location) as catalogue:
        assert (get_services(catalogue).registry.count_payloads(), catalogue.register(file)) == (0, 100)


def test_killed_inspection_records_only_acknowledged_results(demo_directory):
    with Catalogue("partsight.db") as catalogue:
        initial_entry_count = len(catalogue.history.entries())
        results = run_until_killed(
            "INSERT INTO history_files", 2, "inspect", "dented.ply", "sound.ply", "--part", "bracket"
        )
        assert [result["verdict"] for result in results] == ["fail"]
        entries = catalogue.history.entries()
        assert (len(entries), entries[0].file) == (initial_entry_count + 1, "dented.ply")
        assert list(catalogue.evidence.find_damaged_files()) == []


def test_kill_while_writing_evidence_records_nothing(demo_directory):
    shutil.rmtree("partsight.db-evidence", ignore_errors=True)
    arguments = "inspect", "dented.ply", "--part", "bracket"
    with Catalogue("partsight.db") as catalogue:
        entries = catalogue.history.entries()
        process = start_command(*arguments, program=("-c", KILL_ON_FSYNC_SCRIPT))
        assert (process.communicate()[0], process.returncode) == ("", -signal.SIGKILL)
        assert (catalogue.history.entries(), len(list(demo_directory.glob("*-evidence/*/*.tmp")))) == (
            entries,
            1,
        )
        stored = catalogue.load_result(catalogue.inspect("dented.ply", part="bracket").entry_id)
        assert stored.load_input_file(0).data == (demo_directory / "dented.ply").read_bytes()


def test_inspection_on_a_full_disk_is_not_acknowledged(demo_directory):
    shutil.rmtree("partsight.db-evidence", ignore_errors=True)
    max_file_bytes = (demo_directory / "dented.ply").stat().st_size // 2
    with Catalogue("partsight.db") as catalogue:
        entries = catalogue.history.entries()
        process = start_command(
            *("inspect", "dented.ply", "--part", "bracket"),
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes)),
        )
        stdout, stderr = process.communicate()
        assert (process.returncode, "verdict" in stdout, "evidence store" in stderr) == (2, False, True)
        assert (catalogue.history.entries(), list(demo_directory.glob("*-evidence/*/*"))) == (entries, [])


def test_add_on_a_full_disk_fails_cleanly(tmp_path, cad_directory):
    with Catalogue(reference_path := tmp_path / "sized.db") as catalogue:
        catalogue.add(cad_directory)
    max_file_bytes = int(0.75 * reference_path.stat().st_size)
    location = tmp_path / "parts.db"
    process = start_command(
        *("add", cad_directory, "--catalogue", location),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes)),
    )
    stdout, stderr = process.communicate()
    assert (process.returncode, "Traceback" in stderr, "disk" in stderr) == (2, False, True)
    assert_rerun_completes(location, cad_directory, map(json.loads, stdout.splitlines()))


def test_register_on_a_full_disk_stores_nothing(tmp_path):
    Catalogue(location := tmp_path / "parts.db").close()
    write_file(
        file := tmp_path / "r.csv", "payload,part\n" + "".join(f"{n:020},pin\n" for n in range(20_000))
    )
    max_file_bytes = 2 * location.stat().st_size
    process = start_command(
        *("register", file, "--catalogue", location),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes)),
    )
    stdout, stderr = process.communicate()
    assert (process.returncode, stdout, "Traceback" in stderr, "disk" in stderr) == (2, "", False, True)
    with Catalogue(location) as catalogue:
        assert (get_services(catalogue).registry.count_payloads(), catalogue.register(file)) == (0, 20_000)


def test_concurrent_adds_create_one_revision_per_part(location, cad_directory, tmp_path):
    shutil.copy(cad_directory / "w0.stl", extra := tmp_path / "extra.stl")
    writers = [
        start_command("add", *paths, "--catalogue", location)
        for paths in ([cad_directory], [extra, cad_directory])
    ]
    for writer in writers:
        assert (writer.communicate()[1], writer.returncode) == ("", 0)
    with Catalogue(location) as catalogue:
        assert [part.revision for part in catalogue.parts()] == [1] * (PART_COUNT + 1)
