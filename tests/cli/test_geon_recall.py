from pathlib import Path

import pytest
from PIL import Image

import partsight


@pytest.fixture(autouse=True)
def use_demo_directory(demo_directory):
    return demo_directory


def test_recall_ranks_the_part_first_and_narrows_the_candidates(command):
    scan, cad = command("geons", "sound.ply", "cad/washer.stl", "--recall", "--json").objects
    assert [record["candidates"][0]["part"] for record in (scan, cad)] == ["bracket", "washer"]
    assert (scan["steps"][0]["geon_count"], scan["steps"][-1]["geon_count"]) == (0, len(scan["geons"]))
    assert scan["steps"][-1]["best"] == scan["candidates"][0]
    assert scan["steps"][-1]["best"]["probability"] > scan["steps"][0]["best"]["probability"]
    with partsight.Catalogue("partsight.db") as catalogue:
        assert len(scan["candidates"]) == min(10, len(catalogue.names))
        assert catalogue.recall("cad/washer.stl").as_dict()["candidates"] == cad["candidates"]


@pytest.mark.parametrize("memory", ["structural", "posterior"])
def test_recall_ranks_only_the_batch(command, memory):
    Path("batch.txt").write_text("plate\nwasher\n")
    result = command("geons", "cad/plate.stl", "--recall", "--among", "batch.txt", "--memory", memory)
    assert [line.split()[1] for line in result.out.splitlines()[-2:]] == ["plate", "washer"]
    assert "After 1 geon:" in result.out


@pytest.mark.parametrize("options", [("--recall", "--catalogue", "absent.db"), ("--among", "batch.txt")])
def test_recall_refuses_missing_catalogue_or_flag(command, options):
    result = command("geons", "cad/plate.stl", *options)
    assert (result.status, result.out, Path("absent.db").exists()) == (2, "", False)


@pytest.mark.parametrize("file", ["sound.ply", "tray.png"])
def test_picture_shows_the_first_geon_in_its_colour(command, file):
    assert command("geons", file, "--picture", "geons.png").status == 0
    with Image.open("geons.png") as picture:
        colours = picture.crop((0, 0, picture.width, 400)).convert("HSV").getcolors(2**24)
    assert sum(count for count, (hue, saturation, _) in colours if 145 < hue < 150 and saturation > 100) > 200
