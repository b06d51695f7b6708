"""Estimation of the grid basis near a point, from peak pairs in the spectra of grey level and gradient."""

from typing import NamedTuple

import numpy as np

from partsight._jit import kernel
from partsight.marks.arithmetic import (
    compute_cross,
    compute_norm,
    erase_literal,
    interpolate_peak_offset,
    scale_vector,
)
from partsight.marks.array_types import ComplexArray, Float32Array, GreyImage
from partsight.marks.detection.candidates.pyramid import Pyramid
from partsight.marks.detection.patches import copy_patch
from partsight.marks.stack_arrays import allocate_stack_array, get_flat_view

WINDOW_PX = 64  # Spans 10 to 25 modules on a suitable pyramid level.
FREQUENCY_LIMIT = 28  # Up to 27 cycles per window: modules of 2.4 pixels.
MIN_FREQUENCY = 5.5  # Cycles per window. Larger modules are found on a coarser level.
NOISE_RING_RADIUS = 3  # In bins: the ring that estimates the noise floor clears a peak's main lobe.
MAX_PEAKS = 8  # Two fundamentals, their diagonals and harmonics, and some clutter.
# Amplitude over the noise floor. Noise exceeds it in a few bins of every window.
MIN_PROMINENCE = 2.6
MIN_SINE, MAX_ASPECT = 0.6, 3.2  # A square module, seen from 70 degrees off its normal.
MAX_PAIRS = 3  # Each costs a phase estimate, and priority falls with rank.
MIN_STRENGTH = 3.0  # Noise makes weaker pairs in every window.
# Projection of the long basis vector on the short one; a reduced basis has at most 0.5.
MAX_SHEAR = 0.7
# Modules of 1.7 pixels. Higher peaks are artefacts of the upsampling.
MAX_UPSAMPLED_FREQUENCY = 19.0
CLIP_DEVIATIONS = 2.0  # In mean absolute deviations: a two-level pattern passes unclipped.
# Multiples of a pair's two frequencies, and the weight of a peak there. Harmonics support the pair;
# subharmonics imply that the pair are harmonics themselves. Each row also applies rotated by 90 degrees.
_HARMONIC_WEIGHTS = np.array([(1, 1, 0.25), (2, 0, 0.1), (0.5, 0.5, -0.7), (0.5, 0, -0.7)])

# A spectrum is a flattened half plane with rows of WINDOW_PX bins, padded with rows for the noise rings.
_HALF_WINDOW = WINDOW_PX // 2
_ORIGIN = (NOISE_RING_RADIUS + 2) * WINDOW_PX + _HALF_WINDOW
_SPECTRUM_SIZE = _ORIGIN + _HALF_WINDOW * WINDOW_PX
_FIRST_BIN, _BIN_COUNT = _ORIGIN - _HALF_WINDOW - WINDOW_PX, (FREQUENCY_LIMIT + 1) * WINDOW_PX
_RING_INDICES = np.array(
    [
        _FIRST_BIN + down * WINDOW_PX + across
        for down in range(-NOISE_RING_RADIUS, NOISE_RING_RADIUS + 1)
        for across in range(-NOISE_RING_RADIUS, NOISE_RING_RADIUS + 1)
        if 2.5 < np.hypot(down, across) < 3.7
    ],
    np.uint64,
)


def _build_windowed_dft_basis() -> Float32Array:
    """Return (2, frequencies, samples) windowed cosines and sines over half a window, from edge to centre.

    Folding the window into even and odd parts halves the work. At this size two matrix products are several
    times faster than an FFT.
    """
    position = (np.arange(_HALF_WINDOW) + 0.5) / WINDOW_PX - 0.5
    angles = 2 * np.pi * np.arange(_HALF_WINDOW)[:, None] * position
    return np.asarray([np.cos(angles), np.sin(angles)] * np.cos(np.pi * position), np.float32)


_DFT_BASIS = _build_windowed_dft_basis()
_DFT_BASIS_TRANSPOSED = np.ascontiguousarray(_DFT_BASIS.transpose(0, 2, 1))


class GridBasis(NamedTuple):
    """The two module-to-module vectors near `point`, in full-resolution pixels, and their strength."""

    strength: float
    point: complex
    across: complex
    down: complex


def find_grid_bases(pyramid: Pyramid, level: int, point: complex) -> list[GridBasis]:
    """Return the likeliest grid bases around the full-resolution `point`; `level` -1 upsamples by 2."""
    scale = 2.0**level
    left, top = int(point.real / scale) - _HALF_WINDOW, int(point.imag / scale) - _HALF_WINDOW
    folded = np.empty((2, 2, _HALF_WINDOW, WINDOW_PX), np.float32)
    pairs = np.zeros((MAX_PAIRS, 3), np.complex128)
    _fold_planes(pyramid[max(level, 0)], left, top, level < 0, folded)
    products = (_DFT_BASIS @ folded).reshape(2, -1, _HALF_WINDOW) @ _DFT_BASIS_TRANSPOSED
    _find_peak_pairs(products, MAX_UPSAMPLED_FREQUENCY if level < 0 else np.inf, pairs)
    bases = [
        GridBasis(strength.real, point, across * scale, down * scale)
        for strength, across, down in pairs.tolist()
        if strength
    ]
    if bases and (reduced := _reduce_basis(bases[0])):
        bases.insert(0, reduced)
    return bases


def _reduce_basis(basis: GridBasis) -> GridBasis | None:
    """Return `basis` after one Gauss reduction, or None if unsheared. Dots can peak on a diagonal."""
    _, _, short, long = basis
    if abs(short) > abs(long):
        short, long = long, short
    shear = (long / short).real
    return basis._replace(across=short, down=long - short * round(shear)) if abs(shear) > MAX_SHEAR else None


@kernel(allocates=False, fastmath=True)
def _fold_planes(image: GreyImage, left: int, top: int, upsampled: bool, folded: Float32Array) -> None:
    """Fill `folded` with the even and odd parts of the window of `image` at (`left`, `top`).

    Its axes are x parity, y parity, row, and column: grey level first, then gradient magnitude.
    """
    patch = allocate_stack_array((WINDOW_PX + 1, WINDOW_PX + 1), np.float32)
    planes = allocate_stack_array((2, WINDOW_PX, WINDOW_PX), np.float32)
    if upsampled:
        copy_patch(image, left >> 1, top >> 1, erase_literal(_HALF_WINDOW + 1), patch)
        _upsample_patch(patch)
    else:
        copy_patch(image, left, top, erase_literal(WINDOW_PX + 1), patch)
    for row in range(WINDOW_PX):
        for column in range(WINDOW_PX):
            falling = patch[row + 1, column + 1] - patch[row, column]
            rising = patch[row, column + 1] - patch[row + 1, column]
            planes[0, row, column] = patch[row, column]
            planes[1, row, column] = np.sqrt(falling * falling + rising * rising)
    for plane in range(2):
        _centre_and_clip(planes[plane])
        for row in range(_HALF_WINDOW):
            upper, lower = planes[plane, row], planes[plane, WINDOW_PX - 1 - row]
            for parity in range(4):
                across, down = np.float32(1 - (parity & 2)), np.float32(1 - 2 * (parity & 1))
                out = folded[parity >> 1, parity & 1, row, plane * _HALF_WINDOW :]
                for near in range(len(folded[0, 0])):
                    far = np.uint64(WINDOW_PX - 1 - near)
                    out[near] = upper[near] + across * upper[far] + down * (lower[near] + across * lower[far])


@kernel(allocates=False, fastmath=True)
def _upsample_patch(patch: Float32Array) -> None:
    """Upsample the top left quarter of `patch` bilinearly to fill it, in place."""
    line = allocate_stack_array((_HALF_WINDOW + 1,), np.float32)
    for row in range(WINDOW_PX, -1, -1):
        upper, lower, out = patch[row >> 1], patch[(row + 1) >> 1], patch[row]
        for column in range(len(out) // 2 + 1):
            line[column] = (upper[column] + lower[column]) * np.float32(0.5)
        for column in range(len(out) // 2):
            out[2 * column] = line[column]
            out[2 * column + 1] = (line[column] + line[column + 1]) * np.float32(0.5)
        out[WINDOW_PX] = line[_HALF_WINDOW]


@kernel(allocates=False, fastmath=True)
def _centre_and_clip(plane: Float32Array) -> None:
    """Subtract the mean of `plane` in place, and clip the outliers that would mask a faint mark."""
    values = get_flat_view(plane)
    mean = limit = np.float32(0)
    for index in range(WINDOW_PX**2):
        mean += values[index] * np.float32(1 / WINDOW_PX**2)
    for index in range(WINDOW_PX**2):
        limit += abs(values[index] - mean) * np.float32(CLIP_DEVIATIONS / WINDOW_PX**2)
    for index in range(WINDOW_PX**2):
        values[index] = min(max(values[index] - mean, -limit), limit)


@kernel(allocates=False, fastmath=True)
def _find_peak_pairs(products: Float32Array, max_frequency: float, pairs: ComplexArray) -> None:
    """Fill the (MAX_PAIRS, 3) `pairs` with a strength and two basis vectors each, the strongest first."""
    prominences = allocate_stack_array((_SPECTRUM_SIZE,), np.float32)
    peaks = allocate_stack_array((MAX_PEAKS, 2), np.complex128)
    _compute_prominences(products, prominences)
    _pair_peaks(peaks[: _find_peaks(prominences, max_frequency, peaks)], prominences, pairs)


@kernel(allocates=False, fastmath=True)
def _compute_prominences(products: Float32Array, prominences: Float32Array) -> None:
    """Fill `prominences` with each bin's amplitude over the mean of its ring, maximised over spectra."""
    amplitude = allocate_stack_array((_SPECTRUM_SIZE,), np.float32)
    for plane in range(2):
        for index in range(_SPECTRUM_SIZE):
            amplitude[index] = 0
        for down in range(-NOISE_RING_RADIUS - 1, _HALF_WINDOW):
            row = 2 * abs(down) + plane
            sign = np.float32(-1 if down < 0 else 1)
            middle = _ORIGIN + down * WINDOW_PX
            even, odd_down = products[0, row], products[0, WINDOW_PX + row]
            odd_across, odd = products[1, row], products[1, WINDOW_PX + row]
            for across in range(len(even)):
                real = even[across] - sign * odd[across]
                imaginary = odd_across[across] + sign * odd_down[across]
                amplitude[np.uint64(middle + across)] = np.sqrt(real * real + imaginary * imaginary)
            for across in range(len(even)):
                real = even[across] + sign * odd[across]
                imaginary = odd_across[across] - sign * odd_down[across]
                amplitude[np.uint64(middle - across)] = np.sqrt(real * real + imaginary * imaginary)
        for index in range(_BIN_COUNT):
            noise_floor = np.float32(1)
            for neighbour in range(len(_RING_INDICES)):
                noise_floor += amplitude[_RING_INDICES[neighbour] + np.uint64(index)]
            prominence = amplitude[_FIRST_BIN + index] * np.float32(len(_RING_INDICES)) / noise_floor
            prominences[_FIRST_BIN + index] = (
                max(prominences[_FIRST_BIN + index], prominence) if plane else prominence
            )


@kernel(allocates=False, fastmath=True)
def _find_peaks(prominences: Float32Array, max_frequency: float, peaks: ComplexArray) -> int:
    """Fill `peaks` with rows of prominence and frequency (cycles per window), and return their count."""
    count = 0
    for index in range(_ORIGIN + 1, _ORIGIN + (FREQUENCY_LIMIT - 2) * WINDOW_PX - _HALF_WINDOW):
        prominence = prominences[index]
        if prominence < np.float32(MIN_PROMINENCE):
            continue
        down = (index - _ORIGIN + _HALF_WINDOW) // WINDOW_PX
        across = (index - _ORIGIN + _HALF_WINDOW) % WINDOW_PX - _HALF_WINDOW
        if (
            abs(across) >= FREQUENCY_LIMIT - 2
            or not MIN_FREQUENCY**2 < down * down + across * across < max_frequency**2
        ):
            continue
        above = prominences[index - WINDOW_PX - 1 :]
        current = prominences[index - 1 :]
        below = prominences[index + WINDOW_PX - 1 :]
        if (
            max(above[0], above[1], above[2], current[0], current[2], below[0], below[1], below[2])
            >= prominence
        ):
            continue
        slot = count
        if count < MAX_PEAKS:
            count += 1
        else:
            slot = 0
            for peak in range(MAX_PEAKS):
                slot = peak if peaks[peak, 0].real < peaks[slot, 0].real else slot
            if prominence <= peaks[slot, 0].real:
                continue
        x = interpolate_peak_offset(current[0], prominence, current[2])
        y = interpolate_peak_offset(above[1], prominence, below[1])
        peaks[slot, 0], peaks[slot, 1] = prominence, complex(across + x, down + y)
    return count


@kernel(allocates=False, fastmath=True)
def _pair_peaks(peaks: ComplexArray, prominences: Float32Array, pairs: ComplexArray) -> None:
    """Score every two `peaks` as a reciprocal basis, and insert the best into the sorted `pairs`."""
    logs = allocate_stack_array((MAX_PEAKS, 2), np.float64)
    for one in range(len(peaks)):
        logs[one, 0], logs[one, 1] = np.log(peaks[one, 0].real), np.log(compute_norm(peaks[one, 1]))
        for other in range(one):
            first, second = peaks[one, 1], peaks[other, 1]
            area, log_aspect = compute_cross(first, second), abs(logs[one, 1] - logs[other, 1])
            sine = abs(area) / compute_norm(first * second)
            if not (sine > MIN_SINE and log_aspect < np.log(MAX_ASPECT)):
                continue
            weaker, stronger = min(logs[one, 0], logs[other, 0]), max(logs[one, 0], logs[other, 0])
            score = 0.7 * weaker + 0.3 * stronger - 0.15 * log_aspect
            for harmonic in range(len(_HARMONIC_WEIGHTS)):
                a = _HARMONIC_WEIGHTS[harmonic, 0]
                b = _HARMONIC_WEIGHTS[harmonic, 1]
                weight = _HARMONIC_WEIGHTS[harmonic, 2]
                excess = _get_relative_prominence(
                    prominences, scale_vector(first, a) + scale_vector(second, b)
                )
                excess *= _get_relative_prominence(
                    prominences, scale_vector(second, a) - scale_vector(first, b)
                )
                score += weight * np.log(excess) if excess > 1 else 0.0
            strength = sine * np.exp(score)
            if strength <= max(pairs[MAX_PAIRS - 1, 0].real, MIN_STRENGTH):
                continue
            across, down = second * (-1j * WINDOW_PX / area), first * (1j * WINDOW_PX / area)
            for rank in range(MAX_PAIRS):
                if strength > pairs[rank, 0].real:
                    strength, pairs[rank, 0] = pairs[rank, 0].real, strength
                    across, pairs[rank, 1] = pairs[rank, 1], across
                    down, pairs[rank, 2] = pairs[rank, 2], down


@kernel(allocates=False, inline=True)
def _get_relative_prominence(prominences: Float32Array, frequency: complex) -> float:
    """Return the prominence at `frequency` divided by MIN_PROMINENCE, and at least 1."""
    across, down = int(np.rint(frequency.real)), int(np.rint(frequency.imag))
    if max(abs(across), abs(down)) >= FREQUENCY_LIMIT:
        return 1.0
    prominence = prominences[np.uint64(_ORIGIN + abs(down) * WINDOW_PX + (across if down >= 0 else -across))]
    return max(float(prominence) / MIN_PROMINENCE, 1.0)
