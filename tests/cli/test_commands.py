import csv
from pathlib import Path

import pytest
from PIL import Image

from tests.generators.files import write_file
from tests.generators.step_iges import create_step_plate

SUFFIX_BY_COMMAND = {
    "read": "png",
    "add": "step",
    "register": "csv",
    "geons": "stl",
    "identify": "jpg",
    "inspect": "ply",
}


@pytest.fixture(autouse=True)
def use_demo_directory(demo_directory):
    return demo_directory


def test_demo_rerun_preserves_user_files(command, tmp_path):
    write_file("tray.png", edited_image := Path("tray.png").read_bytes() + b"edited")
    rerun = command("demo", ".")
    assert (rerun.status, Path("tray.png").read_bytes()) == (0, edited_image)
    assert "tray.png differs from the sample" in rerun.err
    assert all(text in rerun.out for text in ("B00042", "sound.ply: PASS", "dented.ply: FAIL", "report.html"))
    write_file(user_file := tmp_path / "user/photo.png", b"mine")
    assert (command("demo", user_file.parent).status, user_file.read_bytes()) == (2, b"mine")


@pytest.mark.parametrize("name", SUFFIX_BY_COMMAND)
@pytest.mark.parametrize("content", [None, b"", b"%PDF-1.7 something else\n" * 20])
def test_invalid_input_file_prints_one_error_line(command, name, content):
    file = f"bad.{SUFFIX_BY_COMMAND[name]}"
    if content is not None:
        write_file(file, content)
    result = command(name, file, "--json")
    (line,) = result.err.splitlines()
    assert (result.status, result.objects) == (2, [{"file": file, "error": line}])
    assert file in line and "in partsight" not in line


@pytest.mark.parametrize(
    "arguments",
    [
        ("read",),
        ("read", "photo.png", "--count", "0"),
        ("read", "photo.png", "--deadline", "nan"),
        ("read", "cad"),
        ("add", "cad", "--units", "feet"),
        ("identify", "tray.png", "--mm-per-pixel", "-1"),
        ("identify", "tray.png", "--among", "photo.png"),
        ("identify", "tray.png", "--catalogue", "mistyped.db"),
        ("inspect", "sound.ply", "--tolerance", "0"),
        ("inspect", "sound.ply", "--part", "absent"),
        ("inspect", "sound.ply", "--part", "bracket", "--cad", "cad/bracket.stl"),
        ("inspect", "sound.ply", "dented.ply", "--photo", "photo.png"),
        ("inspect", "sound.ply", "--ply", "./sound.ply"),
        ("inspect", "--ply", "dented.ply", "sound.ply"),
        ("inspect", "--ply", "dented.ply", "sound.ply", "absent.ply"),
        ("inspect", "absent.ply", "--ply", "sound.ply"),
        ("inspect", "sound.ply", "--csv", "register.csv"),
        ("inspect", "sound.ply", "--csv", "f.xlsx"),
        ("inspect", "sound.ply", "--report", "r.docx"),
        ("inspect", "sound.ply", "--ply", "d.stl"),
        ("geons", "cad/washer.stl", "--picture", "g.jpg"),
        ("sheet", "photo.png"),
        ("history", "--csv", "register.csv"),
        ("history", "--csv", "h.xlsx"),
        ("history", "--csv", "partsight.db"),
        ("remove", "BRACKET"),
        ("frobnicate",),
    ],
)
def test_invalid_option_prints_one_error_line_and_modifies_nothing(command, arguments):
    contents_before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    result = command(*arguments)
    assert (result.status, len(result.err.splitlines()), result.out) == (2, 1, "")
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == contents_before


def test_read_prints_marks_and_writes_annotations(command):
    result = command("read", ".", "--json", "--annotate", "drawn")
    marked, unmarked = result.objects
    assert (result.status, marked["file"], unmarked["marks"]) == (1, "photo.png", [])
    assert {"text", "hex", "corners", "size", "fields"} <= marked["marks"][0].keys()
    assert sorted(path.name for path in Path("drawn").iterdir()) == [
        "photo-annotated.png",
        "tray-annotated.png",
    ]
    assert command("read", "photo.png").out == "photo.png: 010952012345678821B00042\n"


def test_catalogue_commands_add_remove_restore_and_list_parts(command, monkeypatch):
    monkeypatch.setenv("PARTSIGHT_CATALOGUE", "other.db")
    write_file("new/sub/plate.step", create_step_plate())
    write_file("new/empty.stl", b"")
    added = command("add", "new", "--json")
    assert (added.status, [record.get("parts") for record in added.objects]) == (2, [None, ["sub/plate"]])
    assert command("add", "new/sub", "cad/washer.stl").out.splitlines()[-1] == "washer: 2 x 20 x 20 mm, added"
    assert command("remove", "plate").status == 0
    assert command("revisions", "plate", "--json").objects[0]["current"] is False
    assert command("restore", "plate").out == "plate: revision 1 restored\n"
    assert command("remove", "plate").status == 0
    assert [record["part"] for record in command("list", "--json").objects] == ["sub/plate", "washer"]
    assert "hole" in command("show", "washer").out
    assert command("similar", "cad/plate.stl", "--json").objects[0]["similar"][0]["part"] == "sub/plate"
    assert command("register", "register.csv", "--json").objects == [{"file": "register.csv", "added": 100}]
    assert command("register", "--forget", "bracket").out == "bracket: 100 marks forgotten\n"


def test_geons_describes_cad_scans_and_photos(command):
    washer = command("geons", "cad/washer.stl", "--json", "--picture", "washer.png").objects[0]
    assert (washer["extent_mm"], [geon["number"] for geon in washer["geons"]]) == ([2, 20, 20], [11, 47])
    with Image.open("washer.png") as picture:
        assert len(picture.getcolors(2**24)) > 10
    for record in command("geons", "sound.ply", "tray.png", "--json").objects:
        assert {"solid", "hole"} == {geon["material"] for geon in record["geons"]}


def test_identify_counts_tray_against_batch(command):
    write_file("batch.txt", "\ufeffPlate\r\n\r\nwasher\r\nwasher\r\nwasher\r\nbushing.stl\r\nbracket\r\n")
    result = command("identify", "tray.png", "--among", "batch.txt", "--json", "--annotate", "drawn")
    (tray,) = result.objects
    assert (tray["counts"], tray["missing"]) == (
        {"bushing": 1, "plate": 1, "washer": 2},
        ["washer", "bracket"],
    )
    assert (result.status, Path("drawn/tray-annotated.png").exists()) == (0, True)


def test_inspect_writes_one_report_per_scan_and_one_csv(command):
    files = "--report", "out/r.html", "--csv", "out/f.csv", "--ply", "out/d.ply"
    result = command("inspect", "sound.ply", "dented.ply", "--tolerance", "0.2", "--json", *files)
    assert (result.status, [record["verdict"] for record in result.objects]) == (1, ["pass", "fail"])
    written = sorted(path.name for path in Path("out").iterdir())
    assert written == ["d-dented.ply", "d-sound.ply", "f.csv", "r-dented.html", "r-sound.html"]
    with Path("out/f.csv").open(encoding="utf-8-sig") as table:
        assert len(list(csv.DictReader(table))) == sum(len(record["features"]) for record in result.objects)
    assert [record["outcome"] for record in command("history", "--json", "--limit", "2").objects] == [
        "fail",
        "pass",
    ]


def test_inspect_merge_gives_one_result_with_its_tags(command):
    arguments = "inspect", "sound.ply", "sound.ply", "--part", "bracket", "--serial", "A7", "--json"
    assert command(*arguments).status == 2
    (record,) = command(*arguments, "--merge", "--operator", "night shift", "--report", "r.html").objects
    assert (record["verdict"], record["serial"], record["operator"]) == ("pass", "A7", "night shift")
    assert [setup["file"] for setup in record["setups"]] == ["sound.ply"] * 2
    assert "A7" in Path("r.html").read_text(encoding="utf-8")


def test_inspect_against_cad_creates_no_catalogue(command):
    Path("partsight.db").unlink()
    assert command("inspect", "sound.ply", "--cad", "cad/bracket.stl").status == 0
    (record,) = command(
        "inspect", "sound.ply", "--cad", "cad/bracket.stl", "--photo", "photo.png", "--json"
    ).objects
    assert (record["serial"], "no catalogue" in record["notes"][-1]) == ("B00042", True)
    assert not Path("partsight.db").exists()


def test_failed_inspection_overwrites_previous_outputs(command):
    files = "--part", "bracket", "--report", "r.html", "--csv", "f.csv", "--ply", "d.ply"
    assert command("inspect", "sound.ply", *files).status == 0
    assert command("inspect", "absent.ply", *files).status == 2
    assert all("absent.ply" in Path(name).read_text("utf-8") for name in ("r.html", "f.csv"))
    assert not Path("d.ply").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        ("sheet", "s.pdf"),
        ("sheet", "s.png"),
        ("history", "--csv", "h.csv"),
        ("geons", "cad/washer.stl", "--picture", "g.png"),
    ],
    ids=lambda arguments: arguments[-1],
)
def test_command_replaces_only_its_own_output(command, arguments):
    assert [command(*arguments).status for _ in range(2)] == [0, 0]
    write_file(arguments[-1], b"user data")
    assert (command(*arguments).status, Path(arguments[-1]).read_bytes()) == (2, b"user data")


def test_read_with_expired_deadline_exits_with_1(command):
    assert command("read", "photo.png", "--deadline", "0.001", "--annotate", "drawn").status == 1


@pytest.mark.parametrize(
    ("arguments", "result_count"),
    [
        (("read", "photo.png", "tray.png", "--annotate", "photo.png/out"), 2),
        (("identify", "photo.png", "tray.png", "--annotate", "photo.png/out"), 2),
        (("inspect", "sound.ply", "dented.ply", "--part", "bracket", "--report", "photo.png/r.html"), 2),
        (("geons", "cad/washer.stl", "cad/plate.stl", "--picture", "photo.png/g.png"), 2),
        (("history", "--limit", "2", "--csv", "photo.png/h.csv"), 2),
        (("families", "fit", "--picture", "photo.png/f.png"), 1),
    ],
    ids=lambda value: value[0] if isinstance(value, tuple) else "",
)
def test_unwritable_output_still_prints_results(command, arguments, result_count):
    result = command(*arguments, "--json")
    assert (result.status, ["error" in record for record in result.objects]) == (2, [False] * result_count)
    assert "cannot be written" in result.err


def test_inspect_applies_limits_file_created_after_add(command):
    write_file("cad/bracket.toml", "tolerance = 0.123")
    (result,) = command("inspect", "sound.ply", "--part", "bracket", "--json").objects
    assert "0.123" in result["limits"]
    assert any("bracket.toml" in note for note in result["notes"])
