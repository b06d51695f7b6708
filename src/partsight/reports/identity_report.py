"""Rendering of an identified object, or of an image's marks, as a self-contained HTML report."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

from PIL import Image

from partsight.files.images.loader import load_rgb_image
from partsight.files.input_file import InputFile
from partsight.reports.html_report import ReportContext, load_template
from partsight.reports.viewer_scene import read_asset

MAX_PHOTO_SIDE_PX = 1600  # Sharp on a printed page.


def render_identity_report(
    record: Mapping[str, Any],
    context: ReportContext,
    outcome: str,
    photo: InputFile | None,
    outline: Sequence[Sequence[float]] | None,
) -> str:
    """Return the report of the JSON `record`, with `photo` and the object's `outline` or box if given."""
    polygons = [outline] if outline else [mark["corners"] for mark in record.get("marks", ())]
    if not polygons and record.get("box"):
        x0, y0, x1, y1 = record["box"]
        polygons = [[(x0, y0), (x1, y0), (x1, y1), (x0, y1)]]
    return load_template("identity_report.html").render(
        record=record,
        context=context,
        outcome=outcome,
        photo=photo and _encode_photo(photo),
        polygons=[" ".join(f"{x:g},{y:g}" for x, y in polygon) for polygon in polygons],
        style=read_asset("report.css"),
    )


def _encode_photo(photo: InputFile) -> dict[str, Any]:
    """Return the size of `photo` in pixels, and a reduced copy as a JPEG data URL."""
    image, buffer = Image.fromarray(load_rgb_image(photo.data, photo.name)), io.BytesIO()
    width, height = image.size
    image.thumbnail((MAX_PHOTO_SIDE_PX, MAX_PHOTO_SIDE_PX))
    image.save(buffer, "JPEG", quality=88)
    url = "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
    return {"width": width, "height": height, "url": url}
