"""The quality routes of the API, and the page's Quality screen."""

import io

import openpyxl
import pytest
from playwright.sync_api import expect

from tests.cli.test_quality import STUDY_TABLE
from tests.generators.inspection_results import make_bore_result, make_drawing_result, record_results
from tests.web.conftest import run_test_station
from tests.web.test_page import open_station_page

PART = "<b>bore</b>"


@pytest.fixture(scope="module")
def station(tmp_path_factory):
    with run_test_station(tmp_path_factory.mktemp("quality") / "parts.db") as client:
        results = [
            make_bore_result(8.0 + 0.012 * index + index % 2 / 500, part=PART, serial=f"Ü{index}")
            for index in range(10)
        ]
        client.entry_ids = record_results(client.state.catalogue, results)
        yield client


def test_stats_route_returns_the_command_json(station):
    expected = station.state.catalogue.compute_statistics(PART, last=6).as_dict()
    assert station.get("/api/stats", params={"part": PART, "last": 6}).json() == expected


def test_report_route_returns_a_sheet_for_each_entry(station):
    response = station.get("/api/report", params={"entry": station.entry_ids[:2], "format": "xlsx"})
    assert response.headers["Content-Disposition"] == 'attachment; filename="inspections.xlsx"'
    assert [sheet["C4"].value for sheet in openpyxl.load_workbook(io.BytesIO(response.content))] == [PART] * 2


@pytest.mark.parametrize(
    ("path", "query"),
    [
        ("stats", {"part": "absent"}),
        ("stats/chart", {"part": PART, "index": 2}),
        ("report", {}),
        ("report", {"part": PART, "format": "html"}),
        ("report", {"part": PART, "format": "docx"}),
    ],
)
def test_invalid_request_gets_a_client_error(station, path, query):
    response = station.get(f"/api/{path}", params=query)
    assert response.is_client_error and response.json()["error"]


def test_quality_screen_shows_drift_and_downloads_documents(station, chromium_page):
    def download(label):
        with page.expect_download() as pending:
            page.get_by_role("button", name=label).click()
        return pending.value

    with open_station_page(chromium_page, station, "quality") as page:
        expect(page.get_by_role("heading", name="Capability: 10 parts, 1 failed")).to_be_visible()
        expect(page.get_by_role("row", name="#1 hole 1 diameter")).to_contain_text("Drifting")
        for name in ("Control charts", "Pareto chart"):
            expect(page.get_by_role("img", name=name)).not_to_have_js_property("naturalWidth", 0)
        page.get_by_label("Instrument").fill("Scanner 2")
        dfq = download("All as Q-DAS DFQ").path().read_text("utf-8-sig")
        assert "K1202/1 Scanner 2" in dfq and dfq.count("K0014/0") == 10
        assert download("First article (XLSX)").suggested_filename.startswith("Ü9-")

        page.get_by_role("button", name="tagged inspections").click()
        expect(page.locator("#quality").get_by_role("alert")).to_contain_text("is tagged")
        page.get_by_label("Table").set_input_files(
            {"name": "a.csv", "mimeType": "text/csv", "buffer": STUDY_TABLE.encode()}
        )
        page.get_by_role("button", name="Analyse the table").click()
        expect(page.get_by_text("ACCEPTABLE: GRR")).to_be_visible()
        assert download("Gauge study report").path().read_bytes().startswith(b"%PDF")


def test_entry_dialog_shows_an_angle_in_degrees(station, chromium_page):
    result = make_drawing_result(siblings=[], deviation_mm={"rms": None})
    (entry_id,) = record_results(station.state.catalogue, [result])
    with open_station_page(chromium_page, station, f"history?entry={entry_id}") as page:
        row = page.locator("#detail-dialog tr", has_text="angle 1")
        expect(row).to_contain_text("90.25°")
        expect(row).to_contain_text("89.00° to 91.00°")
