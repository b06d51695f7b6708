"""Grades and other symbologies over HTTP, and the page's charts."""

import numpy as np
from playwright.sync_api import expect

from partsight.files.images.png_writer import encode_png
from tests.generators.graded_marks import render_code
from tests.marks.test_grading import render
from tests.web.test_page import open_station_page


def post_image(client, grey, files=(), **fields):
    return client.post(
        "/api/read", files={"file": ("mark.png", encode_png(grey)), **dict(files)}, data=fields
    )


def test_read_takes_symbologies_and_a_calibration_photo(serve):
    client = serve()
    (mark,) = post_image(client, render_code("QRCODE", "SN1"), symbologies="qrcode").json()["marks"]
    assert (mark["symbology"], mark["text"]) == ("qrcode", "SN1")
    card = {"calibration": ("card.png", encode_png(np.full((64, 64), 110, np.uint8)))}
    result = post_image(
        client, render() // 2, card, grade="15415", min_grade="A", card_reflectance="85"
    ).json()
    assert (result["meets_min_grade"], result["marks"][0]["quality"]["calibrated"]) == (True, True)
    response = post_image(client, render(), grade="9001")
    assert response.is_client_error
    assert "grade='9001'" in response.json()["error"]


def test_grades_screen_charts_a_drift_in_growth(serve, launch_chromium):
    client = serve()
    for growth in (0, -0.1, -0.2, -0.3):
        post_image(client, render(growth=growth), grade="15415").raise_for_status()
    grades = [record["grade"] for record in client.get("/api/grades", params={"limit": 3}).json()["grades"]]
    assert grades[0] > grades[1] > grades[2]
    with open_station_page(launch_chromium().new_page(), client, "grades") as page:
        chart = page.locator("figure", has_text="Horizontal growth")
        expect(chart.locator("circle")).to_have_count(4)
        heights = [float(circle.get_attribute("cy")) for circle in chart.locator("circle").all()]
        assert heights == sorted(set(heights))
        expect(page.locator("#grades .notice")).to_contain_text("too small")
