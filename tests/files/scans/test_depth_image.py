"""Tests of depth images and their intrinsics."""

import json

import numpy as np
import pytest
from PIL import Image

from partsight import InputError, load_depth_image
from partsight.files.scans.loader import load_scan
from partsight.jobs.input_kind import is_scan

CAMERA = (500.0, 520.0, 30.0, 22.0)
MATRIX = [500, 0, 30, 0, 520, 22, 0, 0, 1]
OPEN3D = {"width": 64, "height": 48, "intrinsic_matrix": [500, 0, 0, 0, 520, 0, 30, 22, 1]}
DEPTHS = (4000 + np.arange(48 * 64).reshape(48, 64)).astype(np.uint16)
LAST_POINT = [(63 - 30) * 707.1 / 500, (47 - 22) * 707.1 / 520, 707.1]  # At 0.1 mm per value.


def save_depths(path, depths=DEPTHS):
    path.parent.mkdir(exist_ok=True)
    np.save(path, depths) if path.suffix == ".npy" else Image.fromarray(depths).save(path)
    return path


@pytest.mark.parametrize("name", ["a.png", "a.TIF", "a.npy"])
@pytest.mark.parametrize("intrinsics", [CAMERA, "500, 520, 30, 22", np.reshape(MATRIX, (3, 3)), OPEN3D])
def test_depth_image_is_back_projected(tmp_path, name, intrinsics):
    scan = load_scan(load_depth_image(save_depths(tmp_path / name), intrinsics, depth_scale=0.1))
    assert (len(scan.points), scan.units) == (DEPTHS.size, "mm")
    np.testing.assert_allclose(scan.points[-1], LAST_POINT)


@pytest.mark.parametrize(
    ("name", "document"),
    [
        ("scene_camera.json", {"2": {"cam_K": [1] * 9}, "3": {"cam_K": MATRIX, "depth_scale": 0.1}}),
        ("camera.json", {"fx": 500, "fy": 520, "cx": 30, "cy": 22, "depth_scale": 0.1}),
        ("depth/000003.json", {**OPEN3D, "depth_scale": 10_000}),
    ],
)
def test_intrinsics_are_found_beside_the_image(tmp_path, name, document):
    path = save_depths(tmp_path / "depth/000003.png")
    assert not is_scan(path)
    (tmp_path / name).write_text(json.dumps(document))
    assert is_scan(path)
    np.testing.assert_allclose(load_scan(path).points[-1], LAST_POINT)


@pytest.mark.parametrize(("dtype", "invalid"), [(np.uint16, [0, 65535]), (float, [0, -1, np.nan, np.inf])])
def test_invalid_pixels_are_dropped(dtype, invalid):
    depths = DEPTHS.astype(dtype)
    depths[0, : len(invalid)] = invalid
    assert len(load_scan(load_depth_image(depths, CAMERA)).points) == DEPTHS.size - len(invalid)


def test_units_apply_only_without_depth_scale():
    for image in (load_depth_image(DEPTHS / 1e4, CAMERA), load_depth_image(DEPTHS, CAMERA, depth_scale=0.1)):
        np.testing.assert_allclose(load_scan(image, "m").points[-1], LAST_POINT)


@pytest.mark.parametrize("name", ["a.png", "a.npy"])
def test_depth_image_without_intrinsics_is_refused_as_a_scan(tmp_path, name):
    with pytest.raises(InputError, match="option `intrinsics`"):
        load_scan(save_depths(tmp_path / name))


def test_photo_stays_a_photo_beside_intrinsics_and_is_refused_with_them(tmp_path):
    path = save_depths(tmp_path / "a.png", DEPTHS.astype(np.uint8))
    (tmp_path / "a.json").write_text(json.dumps(OPEN3D))
    assert not is_scan(path)
    with pytest.raises(InputError, match="not a depth image"):
        load_depth_image(path, CAMERA)


@pytest.mark.parametrize(
    ("intrinsics", "depth_scale", "message"),
    [
        ("500,520,30", None, "not a pinhole camera"),
        ((0, 520, 30, 22), None, "positive focal lengths"),
        ({**OPEN3D, "width": 128}, None, "does not match"),
        ((500, 520, 320, 240), None, "does not match"),
        (CAMERA, 1000, "median depth"),
        (CAMERA, -1, "positive millimetres"),
    ],
)
def test_invalid_camera_is_refused(intrinsics, depth_scale, message):
    with pytest.raises(InputError, match=message):
        load_scan(load_depth_image(DEPTHS, intrinsics, depth_scale=depth_scale))
