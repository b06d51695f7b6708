"""Callouts and outcomes in the HTML report."""

import lxml.html

from partsight.inspection.characteristics.characteristic import SYMBOLS
from partsight.inspection.result import Feature, Inspection, Measurement
from partsight.reports.callouts import render_callout
from partsight.reports.html_report import render_html_report


def test_each_geometric_type_has_distinct_svg_symbol():
    frames = [lxml.html.fromstring(render_callout(f"{symbol}|⌀0.1Ⓜ Ⓟ5|AⓁ")) for symbol in SYMBOLS.values()]
    assert {frame.text_content() for frame in frames} == {"0.1 5A"}
    assert len({frame.find(".//path").get("d") for frame in frames}) == 14


def test_datum_label_stays_text():
    label = '"><img src=x>'
    frame = lxml.html.fromstring(render_callout(f"⌖|0.1|{label}"))
    assert (frame.findall(".//img"), frame[-1].text) == ([], label)


def test_report_distinguishes_undecided_outcomes_and_renames_form():
    measurements = [
        Measurement("form", 0.0, None, 0.1),
        Measurement("flatness", 0.0, None, 0.1, 0.099, 0.01),
        Measurement("position", 0.0, None, 0.1, reason="it applies to no face", is_evaluated=False),
    ]
    features = tuple(Feature("plane 1", "plane", "not-seen", (item,), (0, 0, 0)) for item in measurements)
    report = lxml.html.fromstring(render_html_report(Inspection("incomplete", features=features)))
    rows = [[cell.text_content().strip() for cell in body[0][1:3]] for body in report.iter("tbody")]
    assert rows == [
        ["not evaluated", "position"],
        ["too near the limit", "flatness"],
        ["not seen", "cylindricity"],
    ]
