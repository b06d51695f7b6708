"""Background model: a smooth polynomial estimate of the surface behind the parts."""

from dataclasses import dataclass

import cv2
import numpy as np

from partsight.imaging.array_types import Floats, Mask, RgbImage
from partsight.imaging.masks import dilate_mask, open_mask

GRID_SIZE = 48  # Cells a side: light falls off slowly, so few are needed.
INITIAL_TOLERANCES = (22.0, 14.0, 10.0)  # Grey levels, narrowing as the fit settles on the surface.
REWEIGHTING_ITERATIONS = 5  # Each iteration extends the inliers further from the image border.
MIN_TOLERANCE = 4.0  # Grey levels; keeps compression artefacts inside the background.
# Tolerance over median residual: nearly all background cells are inliers.
RESIDUAL_MULTIPLE = 3.5
# Per term; higher degrees are penalised so that the fit does not follow a part.
RIDGE_PENALTIES = np.array([0, 0.02, 0.02, *[0.05] * 3, *[0.5] * 4, *[0.3] * 5])
MIN_SHADOW_RATIO = 0.33  # Of the surface's grey level.
SHADOW_TINT = 0.12  # A shadow takes some colour from the part and the room: this fraction of its depth.
TINT_TOLERANCES, BRIGHT_TOLERANCES, DARK_TOLERANCES = 1.2, 3.0, 10.0  # Foreground thresholds, in tolerances.
GLOW_FRACTION = 0.08  # A bright part lights the surface beside it by about this much.


@dataclass(frozen=True, slots=True, eq=False)
class BackgroundModel:
    """The estimated colour of the empty surface at each pixel."""

    colour: Floats  # (height, width, 3)
    tolerance: float  # Grey levels within which the background deviates from that colour.


def fit_background(image: RgbImage, edge_mask: Mask, ignored: Mask) -> BackgroundModel:
    """Fit a quartic colour surface to an RGB `image` by iteratively reweighted least squares.

    The fit starts at the border of the pixels not `ignored`, then extends to the inlier cells that
    `edge_mask` does not enclose.
    """
    cells = (
        cv2.resize(image, (GRID_SIZE, GRID_SIZE), interpolation=cv2.INTER_AREA).reshape(-1, 3).astype(float)
    )
    usable = ~_downsample_mask(ignored).ravel()
    open_cells = usable & ~_find_enclosed_cells(_downsample_mask(edge_mask)).ravel()
    y, x = (axis.ravel() for axis in np.mgrid[-1 : 1 : GRID_SIZE * 1j, -1 : 1 : GRID_SIZE * 1j])
    terms = np.column_stack([x ** (degree - k) * y**k for degree in range(5) for k in range(degree + 1)])
    # A part that fills the frame still leaves its corners free.
    border_weights = (np.maximum(abs(x), abs(y)) > 0.93) * (0.15 + (x * y) ** 2)
    border_weights = np.maximum(
        border_weights, 0.5 * dilate_mask(~usable.reshape(GRID_SIZE, GRID_SIZE), 2).ravel()
    ) * (0.05 * usable + open_cells + 1e-6)
    fitted = np.broadcast_to(
        _find_dominant_colour(cells[border_weights > 0], border_weights[border_weights > 0]), cells.shape
    )
    for tolerance in INITIAL_TOLERANCES:
        fitted = _fit_polynomial(
            terms[:, :6], cells, border_weights * _compute_inlier_weights(cells, fitted, tolerance)
        )
    for _ in range(REWEIGHTING_ITERATIONS):
        weights = (open_cells + border_weights) * _compute_inlier_weights(cells, fitted, tolerance)
        fitted = _fit_polynomial(terms, cells, weights)
        median_residual = np.quantile(
            np.abs(cells - fitted).mean(axis=1), 0.5, weights=weights, method="inverted_cdf"
        )
        tolerance = float(np.clip(RESIDUAL_MULTIPLE * median_residual, MIN_TOLERANCE, INITIAL_TOLERANCES[-1]))
    surface = fitted.reshape(GRID_SIZE, GRID_SIZE, 3).clip(0, 255).astype(np.float32)
    colour = cv2.resize(surface, image.shape[1::-1], interpolation=cv2.INTER_LINEAR)
    return BackgroundModel(np.asarray(colour, np.float32), tolerance)


def subtract_background(image: RgbImage, background: BackgroundModel) -> tuple[Floats, Floats, Mask]:
    """Return each pixel's colour distance and brightness ratio to `background`, and the foreground mask.

    The foreground is what can be neither the surface nor a shadow on it.
    """
    smooth = cv2.GaussianBlur(image.astype(np.float32), (0, 0), 0.8)
    mean = np.full((1, 3), 1 / 3, dtype=np.float32)
    level = cv2.transform(background.colour, mean) + 1
    ratio = np.asarray((cv2.transform(smooth, mean) + 1) / level, np.float32)
    difference = np.sqrt(cv2.transform((smooth - background.colour) ** 2, mean))
    tint = np.sqrt(cv2.transform((smooth - background.colour * cv2.merge([ratio] * 3)) ** 2, mean))
    change = (ratio - 1) * level
    tinted = tint > TINT_TOLERANCES * background.tolerance + SHADOW_TINT * np.abs(change)
    brighter = change > BRIGHT_TOLERANCES * background.tolerance + GLOW_FRACTION * level
    darker = (ratio < MIN_SHADOW_RATIO) & (change < -DARK_TOLERANCES * background.tolerance)
    return difference, ratio, open_mask(tinted | brighter | darker, 1)


def _downsample_mask(mask: Mask) -> Mask:
    """Return the grid cells of which `mask` covers more than 1%."""
    return np.asarray(
        cv2.resize(mask.astype(np.float32), (GRID_SIZE, GRID_SIZE), interpolation=cv2.INTER_AREA) > 0.01
    )


def _find_enclosed_cells(edge_mask: Mask) -> Mask:
    """Return the cells with an edge in at least three of the four axis directions."""
    sides = np.zeros(edge_mask.shape, dtype=int)
    for quarter_turns in range(4):
        sides += np.rot90(np.logical_or.accumulate(np.rot90(edge_mask, quarter_turns)), -quarter_turns)
    return sides >= 3


def _find_dominant_colour(colours: Floats, weights: Floats) -> Floats:
    """Return the weighted mode of (n, 3) `colours`."""
    near = np.all([np.abs(axis[::3, None] - axis) < INITIAL_TOLERANCES[0] for axis in colours.T], axis=0)
    return np.asarray(colours[::3][np.argmax(near @ weights)])


def _compute_inlier_weights(cells: Floats, fitted: Floats, tolerance: float) -> Floats:
    """Return (n,) Gaussian weights of the colour residuals, with sigma `tolerance`."""
    return np.asarray(np.exp(-((cells - fitted) ** 2).mean(axis=1) / (2 * tolerance**2)) + 1e-9)


def _fit_polynomial(terms: Floats, cells: Floats, weights: Floats) -> Floats:
    """Return the (n, 3) colours predicted by weighted ridge regression of `cells` on `terms`."""
    weighted = terms.T * weights
    ridge = np.diag(RIDGE_PENALTIES[: terms.shape[1]])
    return np.asarray(terms @ np.linalg.solve(weighted @ terms + ridge, weighted @ cells))
