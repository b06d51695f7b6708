import io
import re

import cv2
import numpy as np
import pytest
from PIL import Image

from partsight.errors import InputError
from partsight.imaging.fiducial_target import PAPER_MM, find_sheet, render_sheet_image, scale_sheet
from tests.generators.parts import make_washer
from tests.generators.photos import render_part_photo


@pytest.mark.parametrize("paper", PAPER_MM)
def test_scale_sheet_matches_paper_size(paper):
    points = re.search(rb"/MediaBox \[ 0 0 ([\d.]+) ([\d.]+) \]", scale_sheet("pdf", paper)).groups()
    assert [float(side) * 25.4 / 72 for side in points] == pytest.approx(PAPER_MM[paper], abs=0.1)
    image = Image.open(io.BytesIO(scale_sheet("png", paper)))
    assert np.divide(image.size, image.info["dpi"]) * 25.4 == pytest.approx(PAPER_MM[paper], abs=0.1)
    sheet = find_sheet(np.array(image.convert("RGB")))
    assert sheet.paper == paper
    assert sheet.px_per_mm @ (500, 500, 1) == pytest.approx(image.info["dpi"][0] / 25.4, rel=0.002)


def test_scale_sheet_is_deterministic():
    assert b"Date" not in scale_sheet()


def test_scale_sheet_rejects_unknown_paper():
    with pytest.raises(InputError, match="a4 or letter"):
        scale_sheet("pdf", "a3")


@pytest.mark.parametrize("tilt", [0, 40])
def test_find_sheet_recovers_scale_under_tilt(tilt):
    sheet = (render_sheet_image()[::4, ::4], PAPER_MM["a4"][0])
    photo = render_part_photo(
        [make_washer()], 0, tilt_degrees=tilt, sheet=sheet, size=(700, 900), fill=0.6, pose=0
    )
    found = find_sheet(photo.rgb).px_per_mm @ (350, 450, 1)
    assert found == pytest.approx(1 / photo.mm_per_pixel, rel=0.01)


def test_find_sheet_accepts_single_marker():
    corner = np.dstack([render_sheet_image()[:800:2, :800:2]] * 3)
    assert find_sheet(corner).px_per_mm @ (300, 300, 1) == pytest.approx(5, rel=0.01)


def render_tilted_view(canvas, tilt_degrees, px_per_mm, rng):
    """Render a 1600 x 1200 photo of a 5 px/mm `canvas`, with scale `px_per_mm` at its centre."""
    rotation_vectors = [(np.radians(tilt_degrees), 0, 0), (0, 0, rng.uniform(0, 2 * np.pi))]
    tilt, spin = (cv2.Rodrigues(np.array(vector, float))[0] for vector in rotation_vectors)
    camera = [[1600, 0, 800], [0, 1600, 600], [0, 0, 1]] @ np.column_stack(
        [(tilt @ spin)[:, :2], (0, 0, 1600 / px_per_mm)]
    )
    to_mm = [[0.2, 0, -canvas.shape[1] / 10], [0, 0.2, -canvas.shape[0] / 10], [0, 0, 1]]
    blurred = cv2.GaussianBlur(canvas, (0, 0), 3 / px_per_mm)
    levels = cv2.warpPerspective(blurred, camera @ to_mm, (1600, 1200), borderValue=120)
    return np.dstack([(0.8 * levels + rng.normal(20, 3, levels.shape)).astype(np.uint8)] * 3)


@pytest.mark.parametrize(("markers", "max_error"), [(1, 0.3), (4, 0.005)])
def test_scale_uncertainty_bounds_actual_error(markers, max_error):
    page, rng = render_sheet_image()[::2, ::2].copy(), np.random.default_rng(0)
    if markers == 1:
        page[300:], page[:, 300:] = 255, 255
    for tilt in (0, 0, 20, 20, 40, 40):
        sheet = find_sheet(render_tilted_view(page, tilt, 1.6, rng))
        error = np.linalg.norm(sheet.px_per_mm_errors @ (800, 600, 1)) / 1.6
        assert abs(sheet.px_per_mm @ (800, 600, 1) / 1.6 - 1) < 3 * error
        assert error < max_error


@pytest.mark.parametrize("tilt", [0, 20, 30])
def test_find_sheet_separates_markers_of_two_sheets(tilt):
    photo = render_tilted_view(
        np.hstack([render_sheet_image()[::2, ::2]] * 2), tilt, 2.4, np.random.default_rng(tilt)
    )
    assert find_sheet(photo).px_per_mm @ (800, 600, 1) == pytest.approx(2.4, rel=0.005)


def test_find_sheet_returns_none_without_markers():
    assert find_sheet(render_part_photo([make_washer()], 0).rgb) is None
