"""Remove a surface's texture from a photo, so that the parts appear to lie on a plain surface.

The texture is a factor on the brightness, so shadows keep it and parts hide it. It is taken from a photo of
the empty bench or, for ribs, weaves and grain, from the peaks of the photo's own spectrum. What cannot be
predicted, such as speckle, is smoothed.
"""

import cv2
import numpy as np
from numpy.fft import irfft2, rfft2

from partsight.imaging.array_types import Floats, Mask, RgbImage
from partsight.imaging.background import BackgroundModel, fit_background, subtract_background
from partsight.imaging.masks import dilate_mask, open_mask

MAX_SIDE_PX = 720  # The working size. A finer texture is averaged out when an object is cropped.
MIN_SIDE_PX = 96  # A smaller image has too few tiles to show that a texture is everywhere.
BLACK_LEVEL = 8.0  # Added before the logarithm, which would amplify the noise of black pixels.
NOISE_SIGMA_PX = 0.7  # Suppresses sensor noise, which is not texture.
DETAIL_WINDOW_PX = 41  # Variation over a longer distance is lighting.
TILE_COUNT = 8  # A side.
PLAIN_TILE_FRACTION = 0.1  # The quantile of the tiles that stands for the plainest surface.
MIN_TEXTURE_LEVELS = 1.3  # The mean detail of a textured tile, in grey levels; noise gives up to 0.9.
# Of the median tile over the plainest. A texture gives up to 1.6 and 1.45, a close-up of a part about 3.
MAX_DETAIL_RATIO, MAX_GRADIENT_RATIO = 1.8, 1.55
# A crowd is this many regions of this size, each this many tolerances from the surface.
MIN_CROWD_COUNT, MIN_PART_SIDE_PX, CROWD_TOLERANCES = 20, 20, 2.5
SPECTRUM_ITERATIONS = 6  # Each extends the predicted texture further under the parts.
PEAK_POWER_RATIO = 8.0  # Over the median power at the same frequency: noise seldom reaches it.
OUTLIER_POWER_RATIO = 6.0  # Local squared residual over its median, above which a pixel is not surface.
EVIDENCE_SIGMA_PX = 3.0  # The window in which a texture is found present or absent.
MIN_LOG_GRADIENT = 0.002  # Per pixel: sensor noise alone gives this much.
MAX_UNCHANGED_LEVELS = 6.0  # Grey levels of noise and compression between two photos.
MIN_PRESENCE = 0.35  # See `_measure_texture_presence`; noise stays below it.
MIN_OUTLIER_RADIUS_PX = 7  # A smaller outlier is an element of a sparse texture.
SMOOTH_FRACTION = 0.55  # Of the speckle's median gradient: less is the face of a part.
OUTLIER_DIFFERENCE_RATIO = 5.0  # Over the median difference from the surface: a grey part or a deep shadow.
PART_MARGIN_PX = 3  # The uncertainty of an outline that was found from windows.
SURFACE_SIGMA_PX = 7.0  # Well above the scale at which edges are detected.
MIN_UNCHANGED_FRACTION = 0.3  # Of the pixels. With fewer, the belt has moved since the empty bench's photo.
SMOOTHING_PASSES, SMOOTHING_WINDOW_PX = 2, 11
SMOOTHING_RANGE_RATIO = 10.0  # Over the median detail. OpenCV sums three channels, so 3 sigma steps survive.


def flatten_surface(photo: RgbImage, empty_bench: RgbImage | None = None) -> RgbImage:
    """Return `photo` without its surface's texture, or `photo` itself if the surface is plain.

    `empty_bench` is the same view without parts: whatever it shows is removed too.
    """
    if min(photo.shape[:2]) < MIN_SIDE_PX:
        return photo
    zoom = min(1.0, MAX_SIDE_PX / max(photo.shape))
    size = (max(round(photo.shape[1] * zoom), 1), max(round(photo.shape[0] * zoom), 1))
    image = np.asarray(cv2.resize(photo, size, interpolation=cv2.INTER_AREA), np.uint8)
    result = None
    if empty_bench is not None:
        result = _divide_by_bench(
            image, np.asarray(cv2.resize(empty_bench, size, interpolation=cv2.INTER_AREA), np.uint8)
        )
    if result is None and _is_textured(image):
        result = _divide_by_own_texture(image)
    if result is None:
        return photo
    surface, is_part = (
        cv2.resize(layer, photo.shape[1::-1]) for layer in (result[0], result[1] * np.uint8(255))
    )
    return np.asarray(cv2.copyTo(photo, (is_part > 127).view(np.uint8), surface), np.uint8)


def _is_textured(image: RgbImage) -> bool:
    """Return whether `image` has detail above sensor noise, evenly over at least half of its tiles."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32)

    def measure_tiles(detail: Floats) -> Floats:
        tiles = cv2.resize(detail, (TILE_COUNT, TILE_COUNT), interpolation=cv2.INTER_AREA)
        return np.asarray(np.quantile(tiles, (PLAIN_TILE_FRACTION, 0.5)))

    low, median = measure_tiles(np.abs(_extract_detail(grey)))
    if low < MIN_TEXTURE_LEVELS or median > MAX_DETAIL_RATIO * low:
        return False
    low, median = measure_tiles(_compute_gradient_magnitude(grey))
    return bool(median < MAX_GRADIENT_RATIO * low) and not _is_crowded(image)


def _is_crowded(image: RgbImage) -> bool:
    """Return whether `image` shows many separate objects, whose regular grid is no texture."""
    background = _fit_plain_background(image)
    is_different = subtract_background(image, background)[0] > CROWD_TOLERANCES * background.tolerance
    sides = cv2.connectedComponentsWithStats(is_different.view(np.uint8))[2][1:, 2:4]
    is_compact = (sides.min(axis=1) >= MIN_PART_SIDE_PX) & (sides.max(axis=1) < min(image.shape[:2]) / 2)
    return bool(is_compact.sum() >= MIN_CROWD_COUNT)


def _divide_by_bench(image: RgbImage, bench: RgbImage) -> tuple[RgbImage, Mask] | None:
    """Return the flattened surface and the mask of the parts, or None if `bench` does not match `image`."""
    levels, bench_levels = _convert_to_log(image), _convert_to_log(bench)
    plain_levels = np.median(bench_levels[::4, ::4], axis=(0, 1))
    texture = bench_levels - plain_levels
    background = _fit_plain_background(_convert_from_log(levels - texture))
    # A pixel between the extremes of its neighbours on the bench differs only by vibration or noise.
    exposed = bench_levels + np.log(background.colour + BLACK_LEVEL) - plain_levels
    window = np.ones((3, 3), np.uint8)
    nearest = np.clip(levels, cv2.erode(exposed, window), cv2.dilate(exposed, window))
    change = np.abs(np.exp(levels) - np.exp(nearest)).max(axis=2)
    is_changed = open_mask(change > MAX_UNCHANGED_LEVELS, 1)
    if 1 - is_changed.mean() < MIN_UNCHANGED_FRACTION:
        return None
    surface = _smooth_speckle(_convert_from_log(levels - texture))
    is_shadow = _measure_texture_presence(levels.mean(axis=2), texture.mean(axis=2)) > MIN_PRESENCE
    is_part = _close_mask(is_changed & ~is_shadow) | (
        is_changed & subtract_background(surface, background)[2]
    )
    return _blur_away_from_parts(surface, is_part), is_part


def _divide_by_own_texture(image: RgbImage) -> tuple[RgbImage, Mask]:
    """Return the flattened surface and the mask of the parts, from `image` alone."""
    levels = _convert_to_log(image)
    grey = levels.mean(axis=2)
    texture = _predict_texture(grey)
    surface = _smooth_speckle(_convert_from_log(levels - texture[..., None]))
    difference, _, is_foreground = subtract_background(surface, _fit_plain_background(surface))
    presence = _measure_texture_presence(grey, texture)
    roughness = cv2.GaussianBlur(_compute_gradient_magnitude(grey), (0, 0), EVIDENCE_SIGMA_PX)
    is_smooth = roughness < SMOOTH_FRACTION * np.median(_compute_gradient_magnitude(grey - texture)[::3, ::3])
    is_part = _close_mask(is_foreground | open_mask((presence < -MIN_PRESENCE) | is_smooth, 3))
    is_outlier = difference > OUTLIER_DIFFERENCE_RATIO * np.median(difference[::3, ::3])
    return _blur_away_from_parts(
        surface, is_part | open_mask(is_outlier & (presence < MIN_PRESENCE), 2)
    ), is_part


def _smooth_speckle(image: RgbImage) -> RgbImage:
    """Return `image` without the variation that is common in it, but with its larger steps."""
    detail = _extract_detail(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32))
    range_sigma = SMOOTHING_RANGE_RATIO * float(np.median(np.abs(detail[::2, ::2])))
    for _ in range(SMOOTHING_PASSES):
        image = np.asarray(
            cv2.bilateralFilter(image, SMOOTHING_WINDOW_PX, range_sigma, SMOOTHING_WINDOW_PX), np.uint8
        )
    return image


def _blur_away_from_parts(surface: RgbImage, is_part: Mask) -> RgbImage:
    """Return `surface` blurred except within `PART_MARGIN_PX` of `is_part`, where an outline may run."""
    near_part = dilate_mask(is_part, PART_MARGIN_PX)
    weights = np.where(near_part, 1e-3, 1).astype(np.float32)
    totals = cv2.GaussianBlur(np.dstack([surface * weights[..., None], weights]), (0, 0), SURFACE_SIGMA_PX)
    blend = np.minimum(2 * cv2.blur(near_part.astype(np.float32), (4 * PART_MARGIN_PX + 1,) * 2), 1)[
        ..., None
    ]
    return np.asarray(blend * surface + (1 - blend) * totals[..., :3] / totals[..., 3:] + 0.5, np.uint8)


def _close_mask(mask: Mask) -> Mask:
    """Fill the gaps in `mask` where a part happens to have the texture's colour."""
    return ~open_mask(~mask, PART_MARGIN_PX)


def _predict_texture(grey: Floats) -> Floats:
    """Return the periodic and directional part of the log image `grey`, continued under the parts.

    This is Papoulis-Gerchberg extrapolation: pixels that the prediction misses are replaced by it, and the
    peaks of the spectrum are selected again.
    """
    height, width = grey.shape
    shape = tuple(cv2.getOptimalDFTSize(side + DETAIL_WINDOW_PX) for side in grey.shape)
    frequencies = np.hypot(np.fft.fftfreq(shape[0])[:, None], np.fft.rfftfreq(shape[1]))
    rings = np.rint(frequencies * min(shape) / 2).astype(np.intp)
    ring_sizes = np.maximum(np.bincount(rings.ravel()), 1)
    padded, weights = np.zeros(shape, np.float32), np.ones_like(grey)
    window = (DETAIL_WINDOW_PX, DETAIL_WINDOW_PX)
    for _ in range(SPECTRUM_ITERATIONS):
        residual = grey - padded[:height, :width]
        residual -= cv2.blur(residual * weights, window) / (cv2.blur(weights, window) + 1e-6)
        power = cv2.GaussianBlur(residual**2, (0, 0), 2)
        is_outlier = power > OUTLIER_POWER_RATIO * np.median(power[::3, ::3])
        weights = (~open_mask(is_outlier, MIN_OUTLIER_RADIUS_PX)).astype(np.float32)
        padded[:height, :width] += weights * residual
        spectrum = rfft2(padded)
        power = cv2.blur(np.abs(spectrum) ** 2, (3, 3)) + np.float32(1e-9)
        ring_powers = np.exp(np.bincount(rings.ravel(), np.log(power).ravel()) / ring_sizes)
        padded = irfft2(spectrum * (power > PEAK_POWER_RATIO * ring_powers[rings]), shape)
    return np.asarray(padded[:height, :width])


def _measure_texture_presence(grey: Floats, texture: Floats) -> Floats:
    """Return, from -1 to 1, how much smoother the log image `grey` is locally without `texture`."""
    raw, divided = map(_compute_gradient_magnitude, (grey, grey - texture))
    evidence, total = (
        cv2.GaussianBlur(values, (0, 0), EVIDENCE_SIGMA_PX)
        for values in (raw - divided, np.abs(raw - divided))
    )
    return np.asarray(evidence / (total + MIN_LOG_GRADIENT))


def _compute_gradient_magnitude(grey: Floats) -> Floats:
    return np.asarray(cv2.magnitude(*np.gradient(cv2.GaussianBlur(grey, (0, 0), NOISE_SIGMA_PX))))


def _fit_plain_background(image: RgbImage) -> BackgroundModel:
    nothing = np.zeros(image.shape[:2], bool)
    return fit_background(image, nothing, nothing)


def _extract_detail(grey: Floats) -> Floats:
    return np.asarray(
        cv2.GaussianBlur(grey, (0, 0), NOISE_SIGMA_PX) - cv2.blur(grey, (DETAIL_WINDOW_PX, DETAIL_WINDOW_PX))
    )


def _convert_to_log(image: RgbImage) -> Floats:
    return np.log(image + np.float32(BLACK_LEVEL))


def _convert_from_log(levels: Floats) -> RgbImage:
    return np.asarray(np.clip(np.exp(levels) - BLACK_LEVEL + 0.5, 0, 255), np.uint8)
