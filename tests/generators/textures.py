"""Surface textures of benches and belts, as (h, w, 3) factors on the albedo."""

import cv2
import numpy as np


def create_smooth_noise(shape, wavelength_px, rng):
    """Return an image of `shape` with about unit variance, which varies over `wavelength_px` (y, x)."""
    grid = rng.standard_normal((np.divide(shape, wavelength_px) + 3).astype(int), np.float32)
    return cv2.resize(grid, shape[::-1], interpolation=cv2.INTER_CUBIC)


def create_texture(kind, size, seed):
    """Return the texture `kind`, a key of `TEXTURES`, for an image of `size` (width, height)."""
    log_factors = TEXTURES[kind](size[::-1], np.random.default_rng(seed))
    return np.exp(np.broadcast_to(np.atleast_3d(log_factors), (*size[::-1], 3))).astype(np.float32)


def _create_stripes(shape, angle, period_px, rng):
    """Return stripes from -1 to 1, between sinusoidal and square, with slight perspective."""
    y, x = np.indices(shape)
    position = (x * np.cos(angle) + y * np.sin(angle)) / (1 + rng.uniform(-0.05, 0.05) * y / shape[0])
    return np.tanh(rng.uniform(1, 5) * (np.sin(2 * np.pi * position / period_px) + rng.uniform(-0.5, 0.5)))


def _create_ribs(shape, rng):
    angle = rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)])
    return rng.uniform(0.1, 0.5) * _create_stripes(shape, angle, rng.uniform(7, 40), rng)


def _create_weave(shape, rng):
    angle, period_px = rng.uniform(0, np.pi), rng.uniform(6, 30)
    stripes = [_create_stripes(shape, angle + turn, period_px, rng) for turn in (0, np.pi / 2)]
    return rng.uniform(0.1, 0.4) * np.minimum(*stripes)


def _create_grain(shape, rng):
    """Return wood or brushed metal: streaks along one axis."""
    wavelengths_px = rng.permutation([rng.uniform(2, 7), rng.uniform(40, 200)])
    streaks = create_smooth_noise(shape, wavelengths_px, rng) + create_smooth_noise(
        shape, 4 * wavelengths_px, rng
    )
    return rng.uniform(0.04, 0.16) * streaks[..., None] * rng.uniform(0.8, 1.2, 3)


def _create_speckle(shape, rng):
    wavelength_px = rng.uniform(1.5, 6)
    octaves = create_smooth_noise(shape, wavelength_px, rng) + 0.5 * create_smooth_noise(
        shape, 5 * wavelength_px, rng
    )
    return rng.uniform(0.06, 0.25) * octaves


def _create_stains(shape, rng):
    """Return oil, rust and dust marks, from round to ragged and from sharp to diffuse, and scratches."""
    stains = 0.02 * create_smooth_noise(shape, rng.uniform(3, 60), rng)[..., None] * np.ones(3)
    y, x = np.indices(shape, np.float32)
    for _ in range(rng.integers(6, 25)):
        radius_px, angle = rng.uniform(0.015, 0.1) * min(shape), rng.uniform(0, np.pi)
        row, column = rng.random(2) * shape
        window = np.s_[
            max(int(row - 4 * radius_px), 0) : int(row + 4 * radius_px),
            max(int(column - 4 * radius_px), 0) : int(column + 4 * radius_px),
        ]
        offsets = (x[window] - column + 1j * (y[window] - row)) * np.exp(1j * angle) / radius_px
        distance = np.hypot(offsets.real * rng.uniform(0.5, 1), offsets.imag)
        distance += rng.uniform(0, 0.25) * create_smooth_noise(
            distance.shape, rng.uniform(0.3, 1) * radius_px, rng
        )
        density = np.clip((1 - distance) * radius_px / rng.uniform(1.5, 10), 0, 1)
        density *= 1 + rng.uniform(0, 0.3) * create_smooth_noise(distance.shape, radius_px / 2, rng)
        stains[window] += (
            density[..., None]
            * rng.choice([-1, -1, -1, 0.5])
            * rng.uniform(0.15, 0.8)
            * rng.uniform(0.7, 1.3, 3)
        )
    scratches = np.zeros(shape, np.uint8)
    for _ in range(rng.integers(8)):
        start = rng.random(2) * shape[::-1]
        end = start + rng.normal(0, 0.15 * min(shape), 2)
        cv2.line(scratches, start.astype(int).tolist(), end.astype(int).tolist(), 255, 1, cv2.LINE_AA)
    return stains + scratches[..., None] * rng.uniform(-0.4, 0.4) / 255


TEXTURES = {
    "ribs": _create_ribs,
    "weave": _create_weave,
    "grain": _create_grain,
    "speckle": _create_speckle,
    "stains": _create_stains,
}
