"""The Plan screen and its routes, and the characteristics of a result on the page and in its report."""

import io
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from partsight.files.cad.loader import load_model
from partsight.files.input_file import InputFile
from partsight.inspection.characteristics.characteristic import GEOMETRIC_TYPES
from tests.generators.step_pmi import PLATE_HOLES, PLATE_SIZE, PmiBuilder, create_toleranced_plate
from tests.inspection.conftest import simulate_points
from tests.web.browser import click_button, download_file, drop_files, open_station_page

MARKUP = "<img src=x onerror=document.title=1>"
POSITION_CALLOUT = "⌖|⌀0.2Ⓜ|A|B|C"


@pytest.fixture
def client(serve):
    """Return the client of a station that has the toleranced plate."""
    client = serve()
    client.post(
        "/api/parts", files={"file": ("plate.step", create_toleranced_plate().to_bytes())}
    ).raise_for_status()
    return client


def add_requirement(page, requirement, **values_by_name):
    page.get_by_label("Requirement").select_option(requirement)
    for name, value in values_by_name.items():
        control = page.locator(f".entry [name={name}]")
        control.select_option(value) if name == "modifier" else control.fill(value)
    click_button(page, "Add")


def get_plan(client):
    return client.get("/api/parts/plan", params={"name": "plate"}).json()


def test_clicked_face_gets_datum_and_tolerances_in_new_revision(chromium_page, client):
    chromium_page.set_viewport_size({"width": 390, "height": 800})
    with open_station_page(chromium_page, client, "catalogue") as page:
        page.locator("button.tile").click()
        page.get_by_role("link", name="Tolerances").click()
        items, error = page.locator(".requirements li"), page.locator(".entry [role=alert]")
        expect(items).to_have_count(6)
        assert sorted(page.locator("#plan .partsight-datum").all_inner_texts()) == ["A", "B", "C"]

        page.locator("#plan canvas").click()
        top_face = next(item["name"] for item in get_plan(client)["features"] if item["location_mm"][2] == 10)
        expect(page.locator(".selection h3")).to_have_text(top_face)
        assert {*page.eval_on_selector_all("[name=type] option", "all => all.map(o => o.value)")} > {
            *GEOMETRIC_TYPES
        }
        add_requirement(page, "datum", letter="d")
        expect(items).to_have_count(7)
        add_requirement(page, "parallelism", zone=MARKUP, datums="A")
        expect(error).to_contain_text(f"Zone: “{MARKUP}”")
        add_requirement(page, "parallelism", zone="0,05", datums="Q")
        expect(error).to_contain_text("Datums: parallelism")
        expect(page.locator("[aria-invalid=true]")).to_have_attribute("name", "datums")
        add_requirement(page, "parallelism", zone="0,05", datums="a")
        expect(items).to_have_count(8)

        page.get_by_label("Feature").select_option("hole 2")
        add_requirement(page, "diameter", fit="h7")
        expect(error).to_contain_text("Fit: diameter of hole 2")
        add_requirement(page, "position", zone="0.1", datums="D B C", modifier="M")
        expect(error).to_contain_text("Modifier: ")
        add_requirement(page, "diameter", fit="H7")
        expect(items).to_have_count(9)
        add_requirement(page, "position", zone="0.1", datums="D B C", modifier="M")
        expect(items).to_have_count(10)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert get_plan(client)["revision"] == 1

        click_button(page, "Save as a new revision")
        expect(page.locator("#plan [role=status]")).to_have_text("Revision 2")
        stated = [item for item in get_plan(client)["characteristics"] if item["source"] == "limits"]
        assert [(item["callout"], item["features"]) for item in stated] == [
            ("∥|0.05|A", [top_face]),
            ("⌀6 H7", ["hole 2"]),
            ("⌖|⌀0.1Ⓜ|D|B|C", ["hole 2"]),
        ]

        drop_files(page, ("bad.toml", f'[[feature]]\nname = "{MARKUP}"\nflatness = 1'.encode()))
        expect(page.locator(".plan > [role=alert]")).to_contain_text(
            f"Upload of bad.toml: the part has no '{MARKUP}'"
        )
        drop_files(page, ("good.toml", '[[feature]]\nname = "hole 2"\nignore = true'.encode("utf-16")))
        expect(items.last).to_contain_text("ignored")
        click_button(page, "Save as a new revision")
        expect(page.locator("#plan [role=status]")).to_have_text("Revision 3")
        assert get_plan(client)["ignored"] == ["hole 2"]


@pytest.mark.parametrize(
    ("path", "fields", "expected_message"),
    [
        ("plan", {"add": "[1]"}, "`add` is not a JSON object"),
        ("plan", {"add": '{"name": "hole 1", "x = 1\\ny": 1}'}, "is not a setting"),
        ("plan", {"remove_number": 999}, "number 999"),
        ("limits", {"revision": 7}, "now at revision 1, not 7"),
    ],
)
def test_invalid_request_gets_error(client, path, fields, expected_message):
    files = {"file": ("limits.toml", b"tolerance = 0.1")}
    response = client.post(f"/api/parts/{path}", data={"name": "plate", **fields}, files=files)
    assert (response.status_code, expected_message in response.json()["error"]) == (400, True)


def test_result_and_report_show_frames_balloons_offset_and_bonus(chromium_page, client):
    step, (x, y, diameter) = PmiBuilder("mm"), PLATE_HOLES[0]
    step.add_part("plate", step.add_plate(PLATE_SIZE, ((x + 0.3, y, diameter), PLATE_HOLES[1])))
    scan = io.BytesIO()
    np.savetxt(
        scan, simulate_points(load_model(InputFile("plate.step", step.to_bytes()), None), noise_mm=0.005)
    )

    def assert_characteristics(page):
        frame = page.get_by_role("img", name=POSITION_CALLOUT)
        expect(frame.locator("svg")).to_have_count(3)
        assert frame.text_content() == "0.2ABC"  # No symbol needs a font.
        expect(frame.locator("xpath=preceding-sibling::*")).to_have_text("2")
        expect(page.locator(".partsight-balloon")).to_have_count(3)
        assert sorted(page.locator(".partsight-balloon").all_inner_texts()) == ["1", "2", "3"]
        match = re.search(r"dX (\S+), dY (\S+); zone 0.2 \+ bonus ([\d.]+)", page.inner_text("body"))
        assert list(map(float, match.groups())) == pytest.approx([0.3, 0, 0.1], abs=0.03)

    with open_station_page(chromium_page, client) as page:
        page.locator("#options [name=part]").fill("plate")
        drop_files(page, ("scan.xyz", scan.getvalue()))
        assert_characteristics(page)
        report = download_file(page, "Save the report")[1].decode()
    page.goto("about:blank")
    page.set_content(report)
    assert_characteristics(page)
    for width in (1200, 390):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.locator("#facts").evaluate("node => node.scrollWidth <= node.clientWidth")
