"""`partsight read` with grades and other symbologies."""

import json

import pytest
from PIL import Image

import partsight
from partsight.jobs.grade_history import list_grades
from tests.generators.graded_marks import join_codes, render_code
from tests.marks.test_grading import render


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(render()).save("good.png")
    Image.fromarray(render(stretch=1.1)).save("stretched.png")


def test_min_grade_sets_the_exit_status_and_no_catalogue_is_created(command, tmp_path):
    assert command("read", "good.png", "--grade", "15415", "--min-grade", "B").status == 0
    assert command("read", "stretched.png", "--grade", "15415").status == 0
    result = command("read", "stretched.png", "--grade", "15415", "--min-grade", "B")
    assert result.status == 1
    assert "Estimated grade 2.2 (C), below the minimum of 2.5" in result.out
    assert not (tmp_path / "partsight.db").exists()


def test_grades_are_stored_in_reading_order(command):
    result = command("read", "good.png", "stretched.png", "--grade", "29158", "--json", "--catalogue", "a.db")
    printed = [json.loads(line)["marks"][0]["quality"]["grade"] for line in result.out.splitlines()]
    with partsight.Catalogue("a.db") as catalogue:
        assert [grade.grade for grade in list_grades(catalogue.history, 10)] == printed == [4, 2.2]


def test_watch_grades_and_stores_as_read_does(command, tmp_path):
    options = "--once", "--settle", "0.01", "--grade", "15415", "--min-grade", "B"
    refusal = command("watch", ".", *options)
    assert (refusal.status, "job='read'" in refusal.err) == (2, True)
    result = command("watch", ".", "--job", "read", *options, "--catalogue", tmp_path / ".a.db")
    assert result.status == 1
    assert "Estimated grade 2.2 (C), below the minimum of 2.5" in result.out
    with partsight.Catalogue(".a.db") as catalogue:
        assert sorted(grade.grade for grade in list_grades(catalogue.history, 10)) == [2.2, 4]


@pytest.mark.parametrize("job", ["read", "identify"])
def test_watch_reads_other_symbologies(command, tmp_path, job):
    (tmp_path / "inbox").mkdir()
    Image.fromarray(render_code("CODE128", "SN2")).save("inbox/label.png")
    result = command(
        "watch", "inbox", "--once", "--settle", "0.01", "--job", job, "--symbologies", "all", "--json"
    )
    assert '"SN2"' in result.out


def test_conflicting_codes_set_the_exit_status(command):
    Image.fromarray(join_codes(render_code("DATAMATRIX", "SN1"), render_code("CODE128", "SN2"))).save(
        "label.png"
    )
    assert command("read", "label.png").status == 0
    result = command("read", "label.png", "--symbologies", "all", "--annotate", "drawn")
    assert result.status == 1
    assert "SN1 in the datamatrix, SN2 in the code128" in result.out
