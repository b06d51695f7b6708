import cv2
import numpy as np
import pytest

from partsight.imaging.edge_points import OUTLINE, X, Y
from partsight.imaging.edges import ImageGradients, extract_rendered_edges
from partsight.imaging.render import Camera, rasterise_mesh
from partsight.imaging.segmentation import find_objects
from tests.generators.parts import make_block, make_bracket, make_nut
from tests.generators.photos import render_part_photo

FINISHES = {
    "black on white": {"colour": (0.02,) * 3, "bench": (0.85,) * 3},
    "white on black": {"colour": (0.9,) * 3, "bench": (0.02,) * 3},
    "red on grey of the same brightness": {"colour": (0.6, 0.15, 0.15), "bench": (0.3,) * 3},
    "bare metal": {"metal": True, "bench": (0.3, 0.35, 0.4)},
}


@pytest.mark.parametrize("finish", FINISHES)
def test_candidate_mask_excludes_shadow(finish):
    photo = render_part_photo([make_bracket()], 3, tilt_degrees=30, pose=0, **FINISHES[finish])
    (blob,) = find_objects(photo.rgb)
    x0, y0, x1, y1 = np.rint(blob.frame).astype(int)
    truth = photo.masks[0]
    masks = [cv2.resize(mask.view(np.uint8), (x1 - x0, y1 - y0)) > 0 for mask in blob.masks]
    shared = [(mask & truth[y0:y1, x0:x1]).sum() for mask in masks]
    assert (
        max(both / (mask.sum() + truth.sum() - both) for both, mask in zip(shared, masks, strict=True)) > 0.85
    )


def test_find_objects_separates_small_parts():
    photo = render_part_photo(
        [make_nut()] * 36,
        0,
        size=(1200, 900),
        fill=1.2,
        spacing=1.5,
        pose=0,
        colour=(0.1, 0.2, 0.6),
        bench=(0.6,) * 3,
    )
    centres = [np.reshape(blob.box, (2, 2)).mean(axis=0).astype(int) for blob in find_objects(photo.rgb)]
    owners = [
        k for x, y in centres for k, (x0, y0, x1, y1) in enumerate(photo.boxes) if x0 < x < x1 and y0 < y < y1
    ]
    assert sorted(owners) == list(range(36))


def test_edge_detection_localises_sharp_edges_and_rejects_soft_edges():
    ramp = np.interp(np.arange(120), [0, 29.5, 30.5, 60, 100], [200, 200, 170, 170, 120])
    edges = ImageGradients.from_image(np.dstack([np.tile(ramp, (50, 1))] * 3).astype(np.uint8)).detect_edges()
    assert edges[:, X] == pytest.approx(30, abs=0.2)
    assert len(edges) > 40


@pytest.mark.parametrize("degrees", [0, 20, 45])
def test_rendered_silhouette_is_complete_at_every_angle(degrees):
    model, pose = make_block((40, 40, 5)), np.eye(4)
    pose[:3, :3] = cv2.Rodrigues(np.array([0, 0, np.radians(degrees)]))[0]
    camera = Camera(pose, 1.0, (80, 80), (40.2, 40.3))
    raster = rasterise_mesh(model.vertices - (20, 20, 0), model.triangles, camera)
    edges = extract_rendered_edges(raster, model.normals.astype(np.float32), camera)
    assert edges[:, OUTLINE].all()
    around = np.sort(np.degrees(np.arctan2(edges[:, Y] - 40.3, edges[:, X] - 40.2)))
    assert np.diff(around).max() < 6


def test_find_objects_detects_small_part_beside_large_part():
    photo = np.random.default_rng(0).normal(190, 2, (1500, 2000, 3)).astype(np.uint8)
    photo[300:1200, 200:1300], photo[700:730, 1600:1700] = 40, 40
    boxes = [blob.box for blob in find_objects(photo)]
    assert boxes == [
        pytest.approx((200, 300, 1300, 1200), abs=15),
        pytest.approx((1600, 700, 1700, 730), abs=6),
    ]
