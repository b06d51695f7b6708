"""`report`, `stats` and `gauge-study` on the demo's catalogue."""

import csv
from pathlib import Path

import pytest
from pypdf import PdfReader

STUDY_TABLE = "part,operator,trial,value\n" + "".join(
    f"{part},{operator},{trial},{part + 0.01 * trial * part}\n"
    for part in (1, 2, 3)
    for operator in "AB"
    for trial in (1, 2)
)


def read_pdf_text(path):
    return "\n".join(page.extract_text() for page in PdfReader(path).pages)


def read_csv_rows(path):
    return list(csv.DictReader(Path(path).read_text("utf-8").splitlines()))


def test_stats_show_the_demo_batch_drifting_before_it_fails(demo_directory, command):
    (statistics,) = command("stats", "washer", "--json", "--report", "capability.csv").objects
    (drifting,) = [each for each in statistics["characteristics"] if each["drift"]]
    assert (statistics["part_count"], statistics["failed_part_count"]) == (8, 0)
    assert (drifting["feature"], drifting["name"]) == ("hole 1", "diameter")
    assert drifting["drift"]["slope"] == pytest.approx(-0.018, abs=0.004)
    assert [float(row["ppk"]) if row["ppk"] else None for row in read_csv_rows("capability.csv")] == [
        each["ppk"] for each in statistics["characteristics"]
    ]
    assert "limit in about" in command("stats", "washer").out


def test_capability_report_has_the_pareto_chart(demo_directory, command):
    assert command("stats", "bracket", "--report", "capability.pdf").status == 0
    text = read_pdf_text("capability.pdf")
    assert "Too few parts" in text and "Failures by characteristic" in text


def test_report_writes_stored_entries_and_their_inputs(demo_directory, command):
    entries = command("history", "--part", "bracket", "--json").objects
    dented, sound = (entry["id"] for entry in entries if entry["job"] == "inspect")
    assert (
        command("report", dented, "--output", "first.pdf", "--inspector", "Ana", "--inputs", "inputs").status
        == 0
    )
    text = read_pdf_text("first.pdf")
    assert all(
        expected in text
        for expected in ("B00042", "Ana", "FAIL", "patch 1", "Ballooned view 1", " to plane ")
    )
    assert {path.name: path.read_bytes() for path in Path("inputs").iterdir()} == {
        name: Path(name).read_bytes() for name in ("dented.ply", "photo.png")
    }
    assert command("report", dented, sound, "--output", "each.html").status == 0
    assert "<title>PASS" in Path(f"each-{sound}.html").read_text("utf-8")
    assert command("report", "--serial", "B00042", "--output", "one.csv").status == 0
    assert {row["entry_id"] for row in read_csv_rows("one.csv")} == {dented}


def test_inspecting_several_scans_ends_in_a_summary_and_one_document(demo_directory, command):
    scans = "batch/W001.ply", "batch/W008.ply"
    result = command("inspect", *scans, "--part", "washer", "--tolerance", "0.06", "--report", "batch.csv")
    assert "  1 failed on washer, hole 1 diameter" in result.out.splitlines()[-5:]
    assert "2 scans: " in result.out
    diameters = [
        row for row in read_csv_rows("batch.csv") if (row["feature"], row["name"]) == ("hole 1", "diameter")
    ]
    assert [(row["scan"], row["status"]) for row in diameters] == [(scans[0], "PASS"), (scans[1], "FAIL")]
    (statistics,) = command("stats", "washer", "--json").objects
    assert (statistics["part_count"], statistics["rescan_count"]) == (8, 2)


def test_inputs_never_replace_another_file(demo_directory, command):
    Path("dented.ply").write_text("Another scan")
    written = [
        each["file"] for each in command("report", "--serial", "B00042", "--inputs", ".", "--json").objects
    ]
    assert Path("dented.ply").read_text() == "Another scan"
    assert sorted(name[:7] for name in written) == ["dented-", "photo.p"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("report --part washer", "nothing to write"),
        ("report --output a.pdf", "either entry ids"),
        ("report 1234 --output a.pdf", "no entry '1234'"),
        ("report --part washer --output a.docx", "Other reports end with .pdf"),
        ("report --part washer --output register.csv", "not replaced"),
        ("stats plate", "no inspection of 'plate'"),
        ("stats washer --last 0", "last=0"),
        ("stats washer --catalogue absent.db", "no catalogue at absent.db"),
        ("gauge-study", "either a CSV file"),
        ("gauge-study register.csv", "no header row"),
        ("gauge-study --part washer", "is tagged"),
    ],
)
def test_unusable_arguments_give_status_2_and_the_cause(demo_directory, command, arguments, message):
    result = command(*arguments.split())
    assert result.status == 2 and message in result.err


def test_gauge_study_prints_json_and_writes_a_report(tmp_path, command):
    (table := tmp_path / "study.csv").write_text(STUDY_TABLE)
    (study,) = command("gauge-study", table, "--json", "--report", tmp_path / "study.pdf").objects
    assert study["file"] == str(table)
    assert study["part_variation"] == pytest.approx(1.015, abs=0.001)
    assert f"GRR {study['grr_percent']:.2f}%" in read_pdf_text(tmp_path / "study.pdf")
