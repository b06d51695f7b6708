"""Tests of parts that are taught from a scan."""

import numpy as np
import pytest
from playwright.sync_api import expect

import partsight
from partsight.demo.demo_parts import make_bushing, make_washer
from partsight.files.cad.mesh_formats import encode_point_cloud_ply
from partsight.geometry.scan_simulator import simulate_scan
from partsight.jobs.inspection.taught_reference import TAUGHT_NOTE
from tests.web.conftest import run_test_station


def scan_on_table(model, seed, all_round=False):
    up = np.array([0.0, 0.0, 1.0])
    return simulate_scan(model, seed, table=True, all_round=all_round, up=up, spacing_mm=0.35).scan.points


@pytest.fixture(scope="module")
def catalogue(tmp_path_factory):
    with partsight.Catalogue(tmp_path_factory.mktemp("taught") / "parts.db") as catalogue:
        catalogue.teach("bushing", scan_on_table(make_bushing(), 1, all_round=True))
        yield catalogue


def test_taught_part_has_its_size_without_the_table(catalogue):
    np.testing.assert_allclose(catalogue.part("bushing").extent_mm, (20, 22, 22), atol=0.5)


def test_taught_part_is_identified_and_another_is_not(catalogue):
    assert [item.part for item in catalogue.identify(scan_on_table(make_bushing(), 2))] == ["bushing"]
    assert [item.status for item in catalogue.identify(scan_on_table(make_washer(), 2))] == ["unknown"]


def test_taught_part_gives_deviations_but_no_verdict(catalogue):
    same, wider = (
        catalogue.inspect(scan_on_table(make_bushing(outer=outer), 3, all_round=True), part="bushing")
        for outer in (14.0, 14.6)
    )
    assert (same.verdict, wider.verdict) == ("incomplete", "incomplete")
    assert TAUGHT_NOTE in same.notes
    assert same.deviation_mm.rms < 0.08
    assert np.quantile(wider.deviation_map.deviations_mm, 0.8) == pytest.approx(0.3, abs=0.07)


@pytest.mark.parametrize(
    ("name", "message"), [("bushing", "already in"), ("a/b", "slashes"), (" ", "give 1 to")]
)
def test_unusable_name_is_refused(catalogue, name, message):
    with pytest.raises(partsight.InputError, match=message):
        catalogue.teach(name, np.zeros((1, 3)))


def test_command_teaches_a_part(command, tmp_path):
    np.save(tmp_path / "a.npy", scan_on_table(make_washer(), 1))
    result = command("teach", "washer v1.2", tmp_path / "a.npy", "--catalogue", tmp_path / "a.db", "--json")
    assert (result.status, result.objects[0]["parts"]) == (0, ["washer v1.2"])


def test_page_teaches_a_part(chromium_page, tmp_path):
    (tmp_path / "a.ply").write_bytes(encode_point_cloud_ply(scan_on_table(make_washer(), 1)))
    with run_test_station(tmp_path / "a.db") as client:
        chromium_page.goto(f"{client.base_url}/#catalogue")
        chromium_page.get_by_role("button", name="Teach a part").click()
        chromium_page.get_by_label("The part's name").fill("washer")
        chromium_page.get_by_label("The scan or photos", exact=True).set_input_files(tmp_path / "a.ply")
        chromium_page.get_by_role("button", name="Teach", exact=True).click()
        expect(chromium_page.get_by_text("Added washer.")).to_be_visible(timeout=120_000)
