"""The printable fiducial target, whose AprilTag markers give a photo its scale and perspective."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Literal

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from partsight.errors import InputError
from partsight.imaging.array_types import Floats, Ints, Mask, RgbImage

Paper = Literal["a4", "letter"]

PAPER_MM = {"a4": (210.0, 297.0), "letter": (215.9, 279.4)}
FIRST_MARKER = {"a4": 412, "letter": 416}  # Far from the low numbers that other people's targets use.
# Printed sheets depend on this layout; the margin clears a printer's unprintable border.
MARKER_MM, MARGIN_MM, QUIET_MM = 24.0, 12.0, 3.0
RULER_MM = 100.0
CAPTION = "partsight scale sheet. Print at 100%: this line is 100 mm long."
PX_PER_MM = 10  # 254 dpi, so that marker cells are whole pixels.
SEARCH_SIDE_PX = 2000  # Bounds the detection time on large photos.
PAPER_EDGE_MM = 5.0  # Printers shift the page, and one marker places its far corners only roughly.
SAME_SURFACE_LEVELS = 6.0  # Grey levels; one background model fits two surfaces this similar.
CORNER_ERROR_PX = 0.4  # Of a marker's corner, in the image that was searched.
MAX_RESIDUAL_FRACTION = (
    0.15  # Of a marker's side: a lens or a curl moves corners less; another sheet's lie further off.
)
MAX_MARKER_COPIES = 3  # Detections tried per marker id; bounds the combinations.

_SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], dtype=float)
_DICTIONARY = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_APRILTAG_36h11)


def scale_sheet(format: Literal["pdf", "png"] = "pdf", paper: Paper = "a4") -> bytes:
    """Return the printable scale sheet as a PDF or PNG file for `paper`."""
    if format not in ("pdf", "png") or paper not in PAPER_MM:
        raise InputError(f"There is no {format} sheet for {paper} paper; use pdf or png, and a4 or letter.")
    image = Image.fromarray(render_sheet_image(paper)).convert("1", dither=Image.Dither.NONE)
    file = io.BytesIO()
    image.save(file, format, dpi=(25.4 * PX_PER_MM,) * 2, creationDate=None, modDate=None)
    return file.getvalue()


def render_sheet_image(paper: Paper = "a4") -> RgbImage:
    """Render the page as a greyscale image at `PX_PER_MM`."""
    width, height = (round(side * PX_PER_MM) for side in PAPER_MM[paper])
    page = Image.new("L", (width, height), 255)
    for index, corners in enumerate(_compute_marker_corners_mm(paper)):
        marker = _DICTIONARY.generateImageMarker(FIRST_MARKER[paper] + index, round(MARKER_MM * PX_PER_MM))
        page.paste(Image.fromarray(marker), np.rint(corners[0] * PX_PER_MM).astype(int).tolist())
    (left, top), _, (right, bottom), _ = (_compute_caption_corners_mm(paper) * PX_PER_MM).tolist()
    draw = ImageDraw.Draw(page)
    draw.text((width / 2, top), CAPTION, 0, ImageFont.load_default(3 * PX_PER_MM), anchor="mt")
    draw.line([(left, bottom - 20), (left, bottom), (right, bottom), (right, bottom - 20)], 0, 3)
    return np.array(page)


@dataclass(frozen=True, eq=False)
class DetectedScaleSheet:
    """A scale sheet located in a photo by its marker corners."""

    paper: Paper
    page_corners_mm: Floats  # The (n, 2) corners of the markers that were found.
    in_photo: Floats
    min_error_px: float

    @cached_property
    def homography(self) -> Floats:
        """The (3, 3) homography from page millimetres to photo pixels."""
        homography = cv2.findHomography(self.page_corners_mm, self.in_photo)[0]
        return np.asarray(homography / (homography[2] @ (*self.page_corners_mm.mean(axis=0), 1)))

    @property
    def px_per_mm(self) -> Floats:
        """(a, b, c): at pixel (x, y) the surface's scale is ax + by + c, where it is not foreshortened."""
        centre = self.page_corners_mm.mean(axis=0)
        origin, along_x, along_y = self._project_points(centre + np.array([[0, 0], [1, 0], [0, 1]]))
        inverse_depth = np.linalg.inv(self.homography)[2]
        max_scale = np.linalg.norm([along_x - origin, along_y - origin], 2)
        return np.asarray(inverse_depth * max_scale / (inverse_depth @ (*origin, 1)))

    @property
    def px_per_mm_errors(self) -> Floats:
        """The change in `px_per_mm` per standard error of each corner coordinate, as (2n, 3).

        One marker constrains the tilt poorly, so the scale far from it can be wrong by 15%.
        """
        perturbations = max(self.min_error_px, self.reprojection_error_px) * np.eye(self.in_photo.size)
        perturbed = (
            replace(self, in_photo=self.in_photo + perturbation.reshape(-1, 2))
            for perturbation in perturbations
        )
        return np.asarray([sheet.px_per_mm for sheet in perturbed] - self.px_per_mm)

    @property
    def reprojection_error_px(self) -> float:
        """The RMS distance between the detected corners and their projection by the homography."""
        return float(
            np.sqrt(np.square(self._project_points(self.page_corners_mm) - self.in_photo).sum(axis=1).mean())
        )

    def erase_markers(self, photo: RgbImage) -> RgbImage:
        """Return a copy of `photo` with the markers and caption filled with the surrounding paper colour."""
        blank = photo.copy()
        for area in self._printed_rectangles_mm:
            inner, outer = (
                self._draw_rectangle_mask(area, steps * QUIET_MM, photo.shape) for steps in (1, 2)
            )
            if (ring := photo[outer & ~inner]).size:
                blank[inner] = np.median(ring, axis=0)
        return blank

    def find_background_regions(self, photo: RgbImage) -> list[Mask]:
        """Return masks of the paper and of the bench, or a single mask if their colours match."""
        page, shape = _SQUARE * PAPER_MM[self.paper], photo.shape
        inner, outer, near, far = (
            self._draw_rectangle_mask(page, steps * PAPER_EDGE_MM, shape) for steps in (-1, 1, -2, 2)
        )
        blank = ~np.any(
            [self._draw_rectangle_mask(area, 2 * QUIET_MM, shape) for area in self._printed_rectangles_mm],
            axis=0,
        )
        paper, bench = photo[inner & ~near], photo[far & ~outer]
        if not (paper.size and bench.size):
            return [inner & blank]
        if np.abs(np.median(paper, axis=0) - np.median(bench, axis=0)).max() < SAME_SURFACE_LEVELS:
            return [blank]
        return [inner & blank, ~outer]

    @property
    def _printed_rectangles_mm(self) -> list[Floats]:
        """The (4, 2) page corners of each marker and of the caption."""
        return [*_compute_marker_corners_mm(self.paper), _compute_caption_corners_mm(self.paper)]

    def _project_points(self, points_mm: Floats) -> Floats:
        """Project (n, 2) page coordinates `points_mm` to photo pixels."""
        projected = np.column_stack([points_mm, np.ones(len(points_mm))]) @ self.homography.T
        # A corner that a rough homography puts behind the lens goes far outside the image.
        return np.asarray(projected[:, :2] / np.maximum(projected[:, 2:], 0.05))

    def _draw_rectangle_mask(self, rectangle_mm: Floats, margin_mm: float, shape: tuple[int, ...]) -> Mask:
        """Return a mask of `shape` that covers the projection of `rectangle_mm` plus `margin_mm`."""
        corners = np.rint(self._project_points(rectangle_mm + margin_mm * (2 * _SQUARE - 1))).astype(np.int32)
        return np.asarray(cv2.fillConvexPoly(np.zeros(shape[:2], dtype=np.uint8), corners, 1)).view(bool)


def find_sheet(photo: RgbImage) -> DetectedScaleSheet | None:
    """Detect the scale sheet with the most visible markers in an RGB `photo`; one marker is enough."""
    downscale_factor = max(1, -(-max(photo.shape) // SEARCH_SIDE_PX))
    if min(photo.shape[:2]) < 8 * downscale_factor:
        return None
    grey = cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY)
    options = cv2.aruco.DetectorParameters()
    options.cornerRefinementMethod = cv2.aruco.CORNER_REFINE_SUBPIX
    small = cv2.resize(
        grey, None, fx=1 / downscale_factor, fy=1 / downscale_factor, interpolation=cv2.INTER_AREA
    )
    corners, marker_ids, _ = cv2.aruco.ArucoDetector(_DICTIONARY, options).detectMarkers(small)
    if marker_ids is None:
        return None
    detected_corners = (np.reshape(corners, (-1, 4, 2)).astype(float) + 0.5) * downscale_factor - 0.5
    papers: tuple[Paper, ...] = ("a4", "letter")
    sheets = [
        sheet
        for paper in papers
        for sheet in _enumerate_planar_sheets(
            paper,
            np.ravel(marker_ids).astype(int) - FIRST_MARKER[paper],
            detected_corners,
            CORNER_ERROR_PX * downscale_factor,
        )
    ]
    return min(sheets, key=lambda sheet: (-len(sheet.in_photo), sheet.reprojection_error_px), default=None)


def _enumerate_planar_sheets(
    paper: Paper, marker_indices: Ints, detected_corners: Floats, error_px: float
) -> Iterator[DetectedScaleSheet]:
    """Yield each subset of the (n, 4, 2) detected markers that fits one homography."""
    copies = [
        [None, *np.flatnonzero(marker_indices == index)[:MAX_MARKER_COPIES].tolist()] for index in range(4)
    ]
    for choice in product(*copies):
        if chosen := [marker for marker in choice if marker is not None]:
            corners = detected_corners[chosen]
            sheet = DetectedScaleSheet(
                paper,
                _compute_marker_corners_mm(paper)[marker_indices[chosen]].reshape(-1, 2),
                corners.reshape(-1, 2),
                error_px,
            )
            if (
                sheet.reprojection_error_px
                < MAX_RESIDUAL_FRACTION * np.linalg.norm(np.diff(corners, axis=1), axis=2).mean()
            ):
                yield sheet


def _compute_marker_corners_mm(paper: Paper) -> Floats:
    """Return the (4, 4, 2) page corners of the markers, both clockwise from the top left."""
    starts = MARGIN_MM + _SQUARE * (np.array(PAPER_MM[paper]) - 2 * MARGIN_MM - MARKER_MM)
    return np.asarray(starts.round(1)[:, None] + MARKER_MM * _SQUARE)


def _compute_caption_corners_mm(paper: Paper) -> Floats:
    """Return the (4, 2) page corners of the caption and ruler."""
    return np.asarray(((PAPER_MM[paper][0] - RULER_MM) / 2, MARGIN_MM) + _SQUARE * (RULER_MM, 6.0))
