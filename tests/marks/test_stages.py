"""The reader's stages, each on input with known ground truth."""

import numpy as np
import pytest
import zint
from PIL import Image

from partsight.marks.codec.placement import get_oriented_pattern
from partsight.marks.demodulation.equaliser import equalise_modules
from partsight.marks.demodulation.sampling import CELL_SIDE, extrapolate_grid, sample_cells, sample_centres
from partsight.marks.detection.candidates.corner_density import scan_pyramid
from partsight.marks.detection.candidates.pyramid import Pyramid
from partsight.marks.detection.grid.grid_tracking import TrackerOptions, build_grid_hypothesis, track_grid
from partsight.marks.detection.grid.spectrum import GridBasis, find_grid_bases
from partsight.marks.detection.other_symbologies import find_qr_outline, has_concentric_finder
from partsight.marks.detection.quadrilaterals import contains_point
from partsight.marks.detection.symbol_localisation import locate_symbols
from partsight.marks.writing import unpack_zint_modules
from tests.generators.marks import encode_symbol, generate_serial


def build_affine_grid(origin, across, down, rows, columns):
    return origin + across * np.arange(columns) + down * np.arange(rows)[:, None]


def render_dots(grid, side, sigma):
    y, x = np.mgrid[:side, :side] + 0.5
    distances = abs((x + 1j * y)[..., None] - grid.ravel()).min(-1)
    return (200 - 150 * np.exp(-0.5 * (distances / sigma) ** 2)).astype(np.uint8)


@pytest.mark.parametrize("shape", [(2, 2), (4, 8), (7, 9)], ids=["few", "one batch", "nearly two"])
def test_sampling_is_exact_on_ramp_and_uses_fill_value_outside(shape):
    y, x = np.mgrid[:30, :40]
    ramp, across, down = (3 * x + 4 * y).astype(np.uint8), 6.13 + 1.31j, -1.17 + 6.71j
    grid, steps = build_affine_grid(1.037 - 1.19j, across, down, *shape), np.linspace(-0.5, 0.5, CELL_SIDE)
    points = grid + (across * steps + down * steps[:, None]).reshape(-1, 1, 1)
    inside = (abs(points.real - 20) < 20) & (abs(points.imag - 15) < 15)
    levels = 3 * np.clip(points.real - 0.5, 0, 39) + 4 * np.clip(points.imag - 0.5, 0, 29)
    expected = np.where(inside, levels, -1)
    assert 0 < inside.mean() < 1
    assert np.allclose(sample_cells(ramp, grid, -1.0), expected, atol=0.01)
    assert np.allclose(sample_centres(ramp, grid, -1.0), expected[CELL_SIDE**2 // 2], atol=0.01)


def test_extrapolate_grid_extends_affine_grid_exactly():
    extended = build_affine_grid(3 + 4j, 2 + 1j, -1 + 3j, 11, 14)
    assert np.allclose(extrapolate_grid(extended[4:-4, 4:-4], 4), extended)


@pytest.mark.parametrize(("level", "pitch"), [(0, 4.0), (0, 6.0), (-1, 3.0)])
@pytest.mark.parametrize("rotation", [0.0, 0.3, 1.2])
def test_find_grid_bases_recovers_pitch_and_rotation(level, pitch, rotation):
    step = pitch * np.exp(1j * rotation)
    grid = build_affine_grid(36 + 36j - 14 * step * (1 + 1j), step, step * 1j, 29, 29)
    dots = grid[np.random.default_rng(2).random(grid.shape) < 0.5]
    basis = find_grid_bases([render_dots(dots, 72, pitch / 4)], level, 36 + 36j)[0]
    assert np.allclose([(basis.across / step) ** 4, (basis.down / step) ** 4], 1, atol=0.15)
    assert abs((basis.across / basis.down).real) < 0.05


@pytest.mark.parametrize(
    "tracker_options", [TrackerOptions(), TrackerOptions(use_local_model=True)], ids=["cubic", "local"]
)
def test_track_grid_covers_curved_symbol(tracker_options):
    modules, flat = encode_symbol("BENT", (16, 16)), build_affine_grid(-48 - 48j, 6, 6j, 16, 16)
    dots = (80 + 80j + flat + 0.001 * flat**2)[modules]
    grid_hypothesis = build_grid_hypothesis(
        [render_dots(dots, 160, 1.4)], GridBasis(7.0, 80 + 80j, 6 + 0j, 6j)
    )
    grid = track_grid(grid_hypothesis, tracker_options, np.inf).grid
    assert max(grid.shape) <= 16 + 2 * tracker_options.miss_limit + 1
    errors = abs(dots[:, None] - grid.ravel()).min(1)
    assert np.median(errors) < 0.3
    # Without a global model, isolated dots at the border have larger errors.
    assert errors.max() < (3 if tracker_options.use_local_model else 1)


@pytest.mark.parametrize("shape", [(10, 10), (12, 26), (44, 44)])
@pytest.mark.parametrize("margins", [((1, 1), (1, 1)), ((1, 4), (3, 1)), ((4, 1), (2, 5))])
@pytest.mark.parametrize("sign", [1, -1])
def test_locate_symbols_finds_any_offset_orientation_and_polarity(shape, margins, sign):
    modules = encode_symbol(generate_serial(np.random.default_rng(0), shape), shape)
    for down, across in ((1, 1), (1, -1), (-1, 1), (-1, -1)):
        soft_modules = sign * (2 * np.pad(modules[::down, ::across], margins).astype(np.float32) - 1)
        best = locate_symbols(soft_modules, 3, 0.0, both_polarities=True)[0]
        assert np.array_equal(best.crop_symbol(soft_modules) * best.sign > 0, modules)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("symbology", ["QRCODE", "MICROQR", "AZTEC", "DATAMATRIX"])
def test_concentric_finder_is_found_only_in_other_symbologies(symbology, sign):
    symbol = zint.Symbol()
    symbol.symbology = getattr(zint.Symbology, symbology)
    symbol.encode("SERIAL 4711")
    soft_modules = sign * (2 * np.pad(unpack_zint_modules(symbol), 2).astype(np.float32) - 1)
    assert has_concentric_finder(soft_modules) == (symbology != "DATAMATRIX")


def render_qr_code():
    symbol = zint.Symbol()
    symbol.symbology = zint.Symbology.QRCODE
    symbol.encode("SERIAL 4711")
    return np.kron(~np.pad(unpack_zint_modules(symbol), 4), np.full((4, 4), 200, np.uint8))


@pytest.mark.parametrize("degrees", [0, 20, 45, 200])
def test_qr_outline_encloses_the_code(degrees):
    grey = np.array(Image.fromarray(render_qr_code()).rotate(degrees, Image.BILINEAR, True, fillcolor=200))
    outline = find_qr_outline(grey, len(grey) * (0.5 + 0.5j), 1)
    assert all(contains_point(outline, complex(x, y)) for y, x in np.argwhere(grey < 100))
    assert abs(outline[1] - outline[0]) < 4 * (21 + 2 * 4)


def test_finder_patterns_of_separate_qr_codes_give_no_outline():
    code = render_qr_code()
    finder = np.pad(code[:48, :48], ((0, 68), (0, 68)), constant_values=200)
    grey = np.block([[finder, finder], [finder, np.full_like(finder, 200)]])
    grey[60:116, 60:116] = np.kron(~encode_symbol("BETWEEN", (14, 14)), np.full((4, 4), 200))
    assert find_qr_outline(grey, 88 + 88j, 1) is None


def test_scan_pyramid_fills_each_level_with_block_means():
    grey = np.random.default_rng(3).integers(256, size=(701, 903), dtype=np.uint8)
    pyramid = Pyramid(grey)
    scan_pyramid(pyramid, lambda: True)
    assert len(pyramid) == 6
    for level in range(1, len(pyramid)):
        height, width = pyramid[level].shape
        blocks = pyramid[level - 1][: 2 * height, : 2 * width].reshape(height, 2, width, 2)
        assert np.abs(blocks.mean((1, 3)) - pyramid[level]).max() <= 0.5


def test_equaliser_reduces_errors_when_polarity_varies_with_illumination():
    rng, modules = np.random.default_rng(1), encode_symbol("HIGHLIGHT", (18, 18))
    light = np.tanh(np.linspace(-6, 6, 20))
    cells = 130 + 60 * light + rng.normal(0, 2, (CELL_SIDE**2, 20, 20))
    cells[CELL_SIDE**2 // 2] -= 60 * light * np.pad(modules, 1)
    is_flipped = rng.random(modules.shape) < 0.15
    initial_decisions = 2 * (modules ^ is_flipped).astype(np.float32) - 1
    equalised = equalise_modules(cells.astype(np.float32), initial_decisions, get_oriented_pattern(18, 18))
    assert np.count_nonzero((equalised > 0) != modules) < is_flipped.sum()
