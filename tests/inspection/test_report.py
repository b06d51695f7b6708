"""The JSON, CSV, PLY and HTML outputs agree with each other."""

import csv
import io
import json
import re
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from PIL import Image

from partsight.errors import InputError
from partsight.identification.identity import Identity, PartCandidate
from partsight.inspection.result import Inspection
from partsight.reports.exports import export_coloured_ply, export_features_csv
from partsight.reports.html_report import render_html_report

MARKUP = '=</script><img src=x onerror="document.title=1">'
UNNAMED = replace(
    Inspection.from_unidentified_scan("The part is ambiguous.", "scan.ply"),
    identity=Identity(
        "ambiguous", None, "shape", (PartCandidate("left", 0.5), PartCandidate("right", 0.5))
    ).as_dict(),
)


def export_csv_rows(*inspections):
    return list(csv.DictReader(io.StringIO(export_features_csv(inspections))))


@pytest.fixture
def open_report(chromium_page, tmp_path):
    """Yield a function that opens a report; fail on any page error or external request."""
    errors, requests = [], []
    chromium_page.on("pageerror", lambda error: errors.append(error))
    chromium_page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    chromium_page.on("request", lambda request: requests.append(request.url))
    chromium_page.set_viewport_size({"width": 1200, "height": 800})
    path = tmp_path / "report.html"

    def load_report(inspection):
        path.write_text(render_html_report(inspection), encoding="utf-8")
        chromium_page.goto(path.as_uri())
        return chromium_page

    yield load_report
    assert (errors, set(requests)) == ([], {path.as_uri()})


def capture_view(page):
    return np.asarray(Image.open(io.BytesIO(page.locator("#view").screenshot())).convert("RGB")).astype(int)


def test_csv_rows_match_json_features(dented_inspection):
    record = json.loads(json.dumps(dented_inspection.as_dict(), allow_nan=False))
    for row, feature in zip(export_csv_rows(dented_inspection), record["features"], strict=True):
        first, last = feature["measurements"][0], feature["measurements"][-1]
        assert (row["verdict"], row["feature"], row["status"]) == ("fail", feature["name"], feature["status"])
        assert (float(row["measured_mm"]), float(row["upper_mm"])) == (
            first["measured_mm"],
            first["upper_mm"],
        )
        assert row["form_mm"] == ("" if last is first else str(last["measured_mm"]))


def test_csv_includes_featureless_scan_and_escapes_formulas():
    (row,) = export_csv_rows(replace(UNNAMED, serial=MARKUP))
    assert (row["verdict"], row["part"], row["serial"]) == ("incomplete", "", "'" + MARKUP)


def test_ply_contains_deviations_and_colours(dented_inspection):
    cloud = trimesh.load(io.BytesIO(export_coloured_ply(dented_inspection)), file_type="ply")
    deviations = cloud.metadata["_ply_raw"]["vertex"]["data"]["scalar_deviation_mm"]
    assert (deviations.min(), deviations.max()) == pytest.approx(
        (dented_inspection.deviation_mm.min, dented_inspection.deviation_mm.max)
    )
    assert cloud.vertices[deviations.argmin()] == pytest.approx((18, 28, 5.5), abs=1.5)
    assert cloud.colors[deviations.argmin(), :3].argmax() == 2
    assert cloud.colors[np.abs(deviations).argmin(), :3].argmax() == 1
    with pytest.raises(InputError, match=r"scan\.ply was not measured"):
        export_coloured_ply(UNNAMED)


def test_report_matches_json(open_report, dented_inspection):
    identity = Identity("identified", "bracket", "mark", payload="SN-7").as_dict()
    page = open_report(replace(dented_inspection, part="bracket", serial="SN-7", identity=identity))
    assert page.inner_text("body").split()[:5] == ["FAIL", "Part", "bracket", "Serial", "SN-7"]
    assert "Data Matrix mark" in page.inner_text("#identity")
    displayed_values = page.eval_on_selector_all(
        "tbody[data-feature]",
        "rows => rows.map(row => "
        "[+row.dataset.feature, [...row.querySelectorAll('.measured')].map(cell => +cell.innerText)])",
    )
    features = dented_inspection.as_dict()["features"]
    assert dict(displayed_values) == {
        index: [measurement["measured_mm"] for measurement in feature["measurements"]]
        for index, feature in enumerate(features)
    }
    counts = page.eval_on_selector_all("#histogram rect", "bars => bars.map(bar => +bar.dataset.count)")
    assert sum(counts) == len(dented_inspection.deviation_map.points)


def test_viewer_shows_dent_and_supports_picking_and_rotation(open_report, dented_inspection):
    page = open_report(dented_inspection)
    before, box = capture_view(page), page.locator("#view").bounding_box()
    red, green, blue = before[:, 80:].transpose(2, 0, 1)  # Clear of the legend.
    rows, columns = np.nonzero(blue > 2.5 * np.maximum(red, green))
    x, y = box["x"] + 80 + columns.mean(), box["y"] + rows.mean()
    page.mouse.click(x, y)
    depth, name = re.match(r"(\S+) mm · (plane \d+)", page.inner_text(".partsight-reading")).groups()
    assert float(depth) == pytest.approx(-0.5, abs=0.1)
    assert page.inner_text(".picked").startswith(name)

    page.click("tbody:has-text('hole 2')")
    assert page.locator(".partsight-pin").all_inner_texts() == ["hole 2"]
    picked = capture_view(page)
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 120, y + 30)
    page.mouse.up()
    assert np.mean(before != picked) > 0.1
    assert np.mean(picked != capture_view(page)) > 0.1


def test_printed_report_fits_a4(open_report, passing_inspection):
    page = open_report(replace(passing_inspection, siblings=("bracket-right",)))
    assert "bracket-right" in page.inner_text("#reasons")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 688, "height": 1000})  # A4, less the margins.
    assert page.evaluate("document.documentElement.scrollWidth") <= 688
    printed = page.pdf(format="A4")
    assert b"/Image" in printed
    assert len(re.findall(rb"/Type\s*/Page\b", printed)) == 2


def test_report_of_unidentified_part_escapes_markup(open_report):
    page = open_report(replace(UNNAMED, scan_name=MARKUP, serial=MARKUP))
    assert (page.inner_text("#verdict"), page.inner_text("#part")) == ("INCOMPLETE", "not named")
    assert page.inner_text("#serial") == MARKUP
    assert "ambiguous" in page.inner_text("#identity")
    assert "left" in page.inner_text("#identity")
