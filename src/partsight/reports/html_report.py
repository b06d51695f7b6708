"""Rendering of an inspection as a self-contained HTML report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import Any

import numpy as np
from jinja2 import Environment, FunctionLoader, StrictUndefined, Template

from partsight.files.tables.csv_io import escape_controls
from partsight.inspection.result import DECIMALS, DeviationMap, Inspection
from partsight.reports.callouts import describe_measurement_details, render_callout
from partsight.reports.colour_scale import map_deviations_to_colours
from partsight.reports.viewer_scene import build_inspection_scene, build_viewer_script, read_asset

BIN_COUNT = 48  # A multiple of four, so that the limits fall on bin edges.
HISTOGRAM_RANGE_TOLERANCES = 2.0  # To either side of zero; the outermost bins also count all values beyond.
# In the order of the report's rows.
OUTCOME_LABELS = {
    "missing": "missing",
    "fail": "fail",
    "not-evaluated": "not evaluated",
    "near-limit": "too near the limit",
    "not-seen": "not seen",
    "pass": "pass",
}


@dataclass(frozen=True, slots=True)
class HistogramBar:
    """One bin of the deviation histogram."""

    low_mm: float
    high_mm: float
    count: int
    height: float  # From 0 to 1, on a logarithmic scale: a dent's few points must show.
    colour: str


@dataclass(frozen=True, slots=True)
class ReportContext:
    """What a report states besides the result's JSON."""

    file: str
    at: datetime
    entry_id: str | None = None
    version: str | None = None  # Of the partsight that computed the result.
    notes: Sequence[str] = ()  # Operators' decisions, and why files are absent.
    operator_decision: str | None = None


@dataclass(frozen=True, slots=True, eq=False)
class DeviationView:
    """The pictures of a report. `bin_counts` cover every point, even if `deviation_map` is a sample."""

    deviation_map: DeviationMap
    scene: dict[str, Any] | None
    bin_counts: Sequence[int]


def render_html_report(inspection: Inspection) -> str:
    """Return the report of a new `inspection`, dated now, as one HTML document that needs no network."""
    view = None
    if (deviation_map := inspection.deviation_map) is not None:
        view = DeviationView(
            deviation_map, build_inspection_scene(inspection), count_deviations(deviation_map)
        )
    context = ReportContext(inspection.scan_name, datetime.now(UTC), inspection.entry_id)
    return render_record_report(inspection.as_dict(), context, view)


def render_record_report(
    record: Mapping[str, Any], context: ReportContext, view: DeviationView | None
) -> str:
    """Return the report of an inspection's JSON `record`, which an earlier version may have written."""
    record = Inspection("incomplete").as_dict() | dict(record)
    deviation_map = view.deviation_map if view else None
    features = sorted(
        enumerate({"outcome": feature["status"]} | feature for feature in record["features"]),
        key=lambda entry: _get_feature_sort_key(entry[1]),
    )
    return load_template("report.html").render(
        record,
        scan=context.file,
        context=context,
        required_features=[entry for entry in features if entry[1]["required"]],
        optional_features=[entry for entry in features if not entry[1]["required"]],
        outcome_labels=OUTCOME_LABELS,
        deviation_map=deviation_map,
        bars=view and _compute_histogram(view),
        scene=view and view.scene,
        script=deviation_map and build_viewer_script(),
        style=read_asset("report.css"),
    )


def _get_feature_sort_key(feature: Mapping[str, Any]) -> tuple[int, float]:
    """Order by outcome, then by the lowest stated balloon number. General tolerances come last."""
    numbers = [
        item["number"] for item in feature["measurements"] if item.get("source", "general") != "general"
    ]
    return list(OUTCOME_LABELS).index(feature["outcome"]), min(filter(None, numbers), default=np.inf)


@cache
def load_template(name: str) -> Template:
    """Return the compiled template in the asset `name`, with autoescaping and the reports' filters."""
    environment = Environment(
        loader=FunctionLoader(read_asset),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["mm"] = lambda value: "" if value is None else f"{value:.{DECIMALS}f}"
    environment.filters["text"] = lambda value: escape_controls(str(value))
    environment.filters["callout"] = render_callout
    environment.filters["details"] = describe_measurement_details
    return environment.get_template(name)


def count_deviations(deviation_map: DeviationMap) -> list[int]:
    """Return the number of points of `deviation_map` in each bin of the histogram."""
    range_mm = HISTOGRAM_RANGE_TOLERANCES * deviation_map.tolerance_mm
    deviations_mm = deviation_map.deviations_mm.clip(-range_mm, range_mm)
    return list(map(int, np.histogram(deviations_mm, BIN_COUNT, (-range_mm, range_mm))[0]))


def _compute_histogram(view: DeviationView) -> list[HistogramBar]:
    """Return the coloured histogram bars of the deviations in `view`."""
    deviation_map, counts = view.deviation_map, np.array(view.bin_counts)
    range_mm = HISTOGRAM_RANGE_TOLERANCES * deviation_map.tolerance_mm
    edges = np.linspace(-range_mm, range_mm, len(counts) + 1)
    heights = np.log1p(counts) / np.log1p(counts.max())
    colours = map_deviations_to_colours((edges[:-1] + edges[1:]) / 2, deviation_map.tolerance_mm)
    return [
        HistogramBar(
            edges[index], edges[index + 1], int(counts[index]), heights[index], "#" + colour.tobytes().hex()
        )
        for index, colour in enumerate(colours)
    ]
