"""The jobs that write to a catalogue, or query its history, on PostgreSQL."""

import pytest

pytestmark = pytest.mark.parametrize("location", ["postgresql"], indirect=True)


@pytest.fixture
def run_job(location, demo_directory, command):
    def run_command(*arguments):
        result = command(*arguments, "--json", "--catalogue", location)
        assert result.status < 2, result.err
        return result.objects

    return run_command


def test_inspections_are_stored_reported_and_repeated(run_job, demo_directory):
    run_job("add", "cad/bracket.stl")
    (first,) = run_job("inspect", "sound.ply", "--serial", "S1")
    (merged,) = run_job(
        "inspect", "dented.ply", "dented.ply", "--merge", "--part", "bracket", "--serial", "S2"
    )
    assert (first["verdict"], merged["verdict"]) == ("pass", "fail")
    (entry,) = run_job("history", "--outcome", "fail")
    assert run_job("reinspect", entry["id"])[0]["verdict"] == "fail"
    run_job("decide", entry["id"], "--reject")
    assert [event["kind"] for event in run_job("timeline", "S2")] == ["inspect", "inspect", "rejected"]
    run_job("report", entry["id"], "--output", "first-article.csv", "--inputs", "inputs")
    assert (demo_directory / "inputs/dented.ply").read_bytes() == (demo_directory / "dented.ply").read_bytes()
    assert run_job("stats", "bracket")[0]["characteristics"]


def test_taught_part_is_recalled_identified_and_restored(run_job):
    run_job("add", "cad/plate.stl")
    run_job("teach", "sample", "sound.ply")
    assert run_job("geons", "sound.ply", "--recall")[0]["candidates"][0]["part"] == "sample"
    assert run_job("identify", "sound.ply")[0]["objects"][0]["candidates"][0]["part"] == "sample"
    run_job("remove", "sample")
    run_job("restore", "sample")
    assert [row["part"] for row in run_job("list")] == ["plate", "sample"]
