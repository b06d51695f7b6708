"""End-to-end tests of the public API on the demo files."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import partsight
from partsight.demo.demo_parts import make_plate
from partsight.files.cad.mesh_formats import encode_stl
from partsight.files.input_file import InputFile
from partsight.files.scans.loader import load_scan
from partsight.geometry.scan_simulator import simulate_scan
from partsight.jobs.catalogue import get_services
from tests.generators.parts import make_knob
from tests.generators.step_iges import create_step_plate

PAYLOAD = "010952012345678821B00042"


@pytest.fixture
def catalogue(demo_directory):
    with partsight.Catalogue("partsight.db") as catalogue:
        yield catalogue


def test_import_loads_no_heavy_library():
    code = "import sys, partsight; print(*(name in sys.modules for name in ('numpy', 'numba', 'sqlalchemy')))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["False"] * 3


def test_catalogue_exposes_only_documented_members(catalogue):
    reference = (Path(__file__).parents[2] / "docs/reference.md").read_text()
    table = reference.partition("| Method of `Catalogue` |")[2].partition("\n\n")[0]
    public_names = {name for name in dir(catalogue) if not name.startswith("_")}
    assert public_names - set(re.findall(r"`(\w+)", table)) == set()


def test_read_accepts_paths_bytes_images_and_arrays(demo_original):
    path = demo_original / "photo.png"
    with Image.open(path) as image:
        for image_source in (path, str(path), path.read_bytes(), image, np.asarray(image)):
            assert [mark.data for mark in partsight.read(image_source)] == [PAYLOAD.encode()]


def test_identify_uses_a_mark_if_present_and_else_the_shape(catalogue):
    (identity,) = catalogue.identify("photo.png")
    assert (identity.part, identity.by, identity.payload, identity.serial) == (
        "bracket",
        "mark",
        PAYLOAD,
        "B00042",
    )
    assert [result.part for result in catalogue.identify("tray.png")] == [
        "plate",
        "bushing",
        "washer",
        "washer",
    ]
    (identity,) = catalogue.identify(load_scan("sound.ply").points)
    assert (identity.part, identity.by, len(identity.candidates) >= 5) == ("bracket", "shape", True)


def test_identify_returns_one_object_for_a_mark_close_up(catalogue):
    (mark,) = partsight.read("photo.png")
    low, high = np.min(mark.corners, axis=0).astype(int) - 25, np.max(mark.corners, axis=0).astype(int) + 25
    with Image.open("photo.png") as image:
        assert [
            (result.part, result.by)
            for result in catalogue.identify(image.crop((*low.tolist(), *high.tolist())))
        ] == [("bracket", "mark")]


def test_mislabelled_part_is_not_identified(catalogue):
    get_services(catalogue).registry.remove_part("bracket")
    catalogue.register(InputFile("wrong.csv", f"payload,part\n{PAYLOAD},bushing\n".encode()))
    (identity,) = catalogue.identify("photo.png")
    assert (identity.part, identity.notes[0].startswith("Mislabelled")) == (None, True)
    assert catalogue.inspect("sound.ply", photo="photo.png").verdict == "incomplete"


def test_part_outside_the_batch_is_not_matched_to_its_duplicate(catalogue):
    catalogue.add(InputFile("brass.stl", Path("cad/bracket.stl").read_bytes()))
    (identity,) = catalogue.identify("photo.png", among=["brass", "plate"])
    assert (identity.status, identity.part, "names bracket" in identity.notes[0]) == ("unknown", None, True)


def test_inspect_identifies_the_part_from_the_scan(catalogue):
    valid, dented = (catalogue.inspect(scan, tolerance_mm=0.2) for scan in ("sound.ply", "dented.ply"))
    assert (valid.part, valid.verdict, valid.siblings[0]) == ("bracket", "pass", "bracket-left")
    assert (dented.part, dented.verdict) == ("bracket", "fail")
    (dent,) = (feature for feature in dented.features if feature.kind == "patch")
    assert dent.depth_mm == pytest.approx(-0.5, abs=0.06)


def test_scan_of_another_part_never_passes(catalogue):
    unknown_points = simulate_scan(make_knob(), all_round=True, noise_mm=0.02).scan.points
    without_photo = catalogue.inspect(unknown_points)
    assert (without_photo.verdict, without_photo.part) == ("incomplete", None)
    with_photo = catalogue.inspect(unknown_points, photo="photo.png")
    assert (with_photo.part, with_photo.serial, with_photo.verdict != "pass") == ("bracket", "B00042", True)
    assert catalogue.inspect("sound.ply", part="bracket-left", tolerance_mm=0.2).verdict == "fail"


def test_history_records_the_inspected_revision(catalogue):
    first = catalogue.inspect("sound.ply", part="bracket")
    catalogue.add(InputFile("bracket.stl", encode_stl(make_plate())), replace=True)
    second = catalogue.inspect("sound.ply", part="bracket")
    entries = [catalogue.history.get_entry(result.entry_id) for result in (first, second)]
    assert [(entry.revision, entry.outcome == "pass") for entry in entries] == [(1, True), (2, False)]
    assert entries[0].evidence == first.as_dict()


def test_step_file_is_inspected_without_a_catalogue(tmp_path):
    (cad := tmp_path / "plate.step").write_bytes(create_step_plate(holes=[(15, 20, 8)]))
    manufactured = make_plate(holes=[(15, 20, 8.15)], segments=256)
    points = simulate_scan(manufactured, all_round=True, noise_mm=0.01, spacing_mm=0.4).scan.points
    result = partsight.inspect(points, cad=cad, tolerance_mm=0.2)
    (bore,) = (feature for feature in result.features if feature.kind == "hole")
    assert (result.part, result.verdict, bore.diameter_mm) == ("plate", "pass", pytest.approx(8.15, abs=0.02))
    cad.with_suffix(".toml").write_text(f'[[feature]]\nname = "{bore.name}"\ndiameter = 0.05')
    assert partsight.inspect(points, cad=cad, tolerance_mm=0.2).verdict == "fail"
    assert [geon.number for geon in partsight.decompose(cad).geons] == [5, 47]
    assert partsight.Surface.load(cad).deviations([[40, 20, 6], [40, 20, 4]]) == pytest.approx(
        [1, -1], abs=1e-4
    )
