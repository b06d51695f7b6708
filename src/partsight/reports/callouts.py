"""Rendering of callouts as HTML, with each GD&T symbol as inline SVG, since few fonts have them."""

import re
from collections.abc import Mapping
from typing import Any

from markupsafe import Markup, escape

from partsight.files.tables.csv_io import escape_controls
from partsight.inspection.characteristics.characteristic import SYMBOLS
from partsight.inspection.result import DECIMALS


def _format_circle(radius: float) -> str:
    """Return the SVG path of a circle about the centre of a symbol's box."""
    arc = f"a{radius:g} {radius:g} 0 1 0"
    return f"M{8 - radius:g} 8{arc} {2 * radius:g} 0{arc} {-2 * radius:g} 0"


_TYPE_PATHS = {
    "position": _format_circle(4.2) + "M8 1V15M1 8H15",
    "surface_profile": "M1.5 11.5a6.5 6.5 0 0 1 13 0Z",
    "line_profile": "M1.5 11.5a6.5 6.5 0 0 1 13 0",
    "flatness": "M1 12L5 4H15L11 12Z",
    "straightness": "M1 8H15",
    "roundness": _format_circle(5.5),
    "cylindricity": _format_circle(3.8) + "M1.4 14L6.2 2M9.8 14L14.6 2",
    "perpendicularity": "M8 2V13.5M1.5 13.5H14.5",
    "parallelism": "M2.5 14L8 2M8 14L13.5 2",
    "angularity": "M13 3.5L1.5 13H14.5",
    "concentricity": _format_circle(6.3) + _format_circle(3.3),
    "symmetry": "M4.5 4.5H11.5M1 8H15M4.5 11.5H11.5",
    "circular_runout": "M4 14.5L12 2L7.6 5.4L10.8 7.4L12 2",
    "total_runout": "M8 2L4.3 5.5L7 7L8 2L1.5 14H8L14.5 2L10.8 5.5L13.5 7L14.5 2",
}
_CIRCLED_LETTER_PATHS = {
    "Ⓜ": "M4.8 11.3V4.8L8 9.6L11.2 4.8V11.3",
    "Ⓛ": "M6 4.2V11.3H11",
    "Ⓟ": "M6 12V4.4H9a2.1 2.1 0 0 1 0 4.2H6",
    "Ⓤ": "M5.3 4.3V9a2.7 2.7 0 0 0 5.4 0V4.3",
    "Ⓣ": "M4.8 5H11.2M8 5V12",
    "Ⓔ": "M10.7 4.5H5.8V11.5H10.7M5.8 8H10",
}
# The stroked path of each symbol, in a box of 16 x 16, by its character in a callout.
SYMBOL_PATHS = (
    {SYMBOLS[name]: path for name, path in _TYPE_PATHS.items()}
    | {letter: _format_circle(7) + path for letter, path in _CIRCLED_LETTER_PATHS.items()}
    | {"⌀": _format_circle(4.6) + "M3.5 14.5L12.5 1.5"}
)
_SYMBOL_PATTERN = re.compile(f"[{''.join(SYMBOL_PATHS)}]")
_SYMBOL_HTML = '<svg class="symbol" viewBox="0 0 16 16"><path d="{}"/></svg>'


def render_callout(callout: str) -> Markup:
    """Return the HTML of `callout`: a feature control frame if `|` divides it into compartments."""
    text = escape_controls(callout)
    html = _SYMBOL_PATTERN.sub(lambda match: _SYMBOL_HTML.format(SYMBOL_PATHS[match[0]]), str(escape(text)))
    compartments = "".join(f"<span>{item}</span>" for item in html.split("|"))
    class_name = "control-frame" if "|" in text else "dimension"
    return Markup('<span class="{}" role="img" aria-label="{}">{}</span>').format(
        class_name, text, Markup(compartments)
    )


def describe_measurement_details(measurement: Mapping[str, Any]) -> str:
    """Return the displacement, bonus, size range, angle and reason in the JSON `measurement`, as one line."""
    details = []
    if measurement.get("dx_mm") is not None:
        axes = "XYZ" if measurement["dz_mm"] else "XY"
        offsets = {axis: measurement[f"d{axis.lower()}_mm"] for axis in axes}
        details.append(", ".join(f"d{axis} {value:+z.{DECIMALS}f}" for axis, value in offsets.items()))
    if bonus_mm := measurement.get("bonus_mm"):
        details.append(f"zone {measurement['zone_mm']:g} + bonus {bonus_mm:.{DECIMALS}f}")
    if (min_mm := measurement.get("min_mm")) != (max_mm := measurement.get("max_mm")):
        details.append(f"two-point sizes from {min_mm:.{DECIMALS}f} to {max_mm:.{DECIMALS}f}")
    if angle_deg := measurement.get("measured_deg"):
        nominal_deg = measurement["nominal_deg"]
        details.append(
            f"{angle_deg:.2f}° for {nominal_deg:.2f}°; above, in mm at the end of the shorter side"
        )
    if reason := measurement.get("reason"):
        details.append(reason)
    return "; ".join(details)
