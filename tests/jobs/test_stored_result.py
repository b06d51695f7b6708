"""Reports, original files and repeated inspections of past results, in Python and on the command line."""

import io
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from partsight import Catalogue, InputError
from partsight.files.scans.loader import load_scan
from partsight.jobs.catalogue import get_services
from partsight.jobs.result_recorder import ResultRecorder
from partsight.reports.html_report import render_html_report
from partsight.reports.viewer_scene import build_inspection_scene


@pytest.fixture
def catalogue(demo_directory):
    with Catalogue("partsight.db") as catalogue:
        yield catalogue


def list_bin_counts(report):
    return re.findall(r'data-count="(\d+)"', report)


def test_inspection_retains_originals_and_report(catalogue, monkeypatch):
    monkeypatch.setattr("partsight.reports.viewer_scene.MAX_POINT_COUNT", 2000)
    originals = {name: Path(name).read_bytes() for name in ("dented.ply", "photo.png")}
    inspection = catalogue.inspect("dented.ply", photo="photo.png", tolerance_mm=0.2)
    for name in originals:
        Path(name).unlink()
    catalogue.remove("bracket")
    stored = catalogue.load_result(inspection.entry_id)
    assert {file.name: file.data for file in stored.load_input_files()} == originals
    assert (stored.entry.options, stored.record) == ({"tolerance_mm": 0.2}, inspection.as_dict())
    assert stored.get_report_name().startswith(f"{inspection.serial}-{stored.entry.at.astimezone():%Y%m%d}")
    report = stored.render_report()
    assert f"{stored.entry.at.astimezone():%Y-%m-%d %H:%M:%S}" in report
    assert list_bin_counts(report) == list_bin_counts(render_html_report(inspection)) != []
    scene, expected_scene = stored.build_scene(), build_inspection_scene(inspection)
    assert (scene["faults"], scene["vertices"]) == (expected_scene["faults"], expected_scene["vertices"])
    assert len(stored.load_deviation_map().points) < 2500
    shutil.rmtree("partsight.db-evidence")
    report = catalogue.load_result(inspection.entry_id).render_report()
    assert "is missing from the evidence store" in report
    assert ">FAIL<" in report


def test_reinspect_uses_present_revision_and_serial(catalogue, command):
    first = catalogue.inspect("dented.ply", photo="photo.png")
    Path("cad/bracket.toml").write_text("tolerance = 3\n")
    catalogue.add("cad")
    (second,) = command("reinspect", first.entry_id, "--json").objects
    assert (first.verdict, second["verdict"]) == ("fail", "pass")
    assert (second["revision"], second["serial"]) == (first.revision + 1, first.serial)
    entry = catalogue.history.entries()[0]
    assert (entry.repeat_of, [file.role for file in entry.files]) == (first.entry_id, ["scan", "photo"])
    assert [event["outcome"] for event in command("timeline", first.serial, "--json").objects[-2:]] == [
        "fail",
        "pass",
    ]
    assert "1: " in command("decide", entry.id, "--reject", "--operator", "Ada").out
    assert "Ada rejected it" in catalogue.load_result(entry.id).render_report()
    with pytest.raises(InputError, match="was rejected"):
        catalogue.reinspect(entry.id)
    assert command("evidence", "verify").status == 0
    assert command("evidence", "prune", "--older-than-days", 0).status == 0
    assert "were pruned" in command("reinspect", first.entry_id).err
    assert "files pruned" in command("history", "--outcome", "fail", "--limit", 1).out


def test_array_and_cad_file_are_inspected_again(catalogue):
    points_cm = load_scan("dented.ply").points / 10
    Path("cad/bracket.toml").write_text("tolerance = 3\n")
    first = catalogue.inspect(points_cm, cad="cad/bracket.stl", units="cm")
    shutil.rmtree("cad")
    catalogue.add_serial(first.entry_id, "../A 1")
    stored = catalogue.load_result(first.entry_id)
    assert np.array_equal(np.load(io.BytesIO(stored.load_input_file(0).data)), points_cm)
    assert stored.get_report_name().startswith("_A 1-")
    second = catalogue.reinspect(first.entry_id)
    assert (second.verdict, second.limits, second.serial) == ("pass", first.limits, "../A 1")


def test_each_object_of_an_array_has_photo_and_outline(catalogue):
    pixels = np.asarray(Image.open("tray.png").convert("RGB"))
    identities = catalogue.identify(pixels)
    for identity in identities[:2]:
        stored = catalogue.load_result(identity.entry_id)
        assert np.array_equal(Image.open(io.BytesIO(stored.load_input_file(0).data)), pixels)
        assert np.allclose(stored.load_outline(), identity.outline, atol=0.06)
        assert stored.render_report().count("<polygon") == 1


def test_remote_worker_returns_files_to_caller(catalogue, monkeypatch):
    services = get_services(catalogue)
    with monkeypatch.context() as patch:
        patch.setattr("socket.gethostname", lambda: "another-machine")
        task_state = pickle.dumps(services)
    shutil.rmtree("partsight.db-evidence", ignore_errors=True)
    objects = pickle.loads(task_state).identify_objects("photo.png")
    assert not Path("partsight.db-evidence").exists()
    (entry_id,) = ResultRecorder(services).record_identities("photo.png", objects).entry_ids
    assert catalogue.load_result(entry_id).load_input_file(0).data == Path("photo.png").read_bytes()


def test_result_is_refused_if_its_files_were_deleted(catalogue):
    services, entries = get_services(catalogue), catalogue.history.entries()
    objects = services.identify_objects("photo.png")
    shutil.rmtree("partsight.db-evidence")
    with pytest.raises(InputError, match="not recorded"):
        ResultRecorder(services).record_identities("photo.png", objects)
    assert catalogue.history.entries() == entries
