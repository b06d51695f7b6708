import numpy as np
import pytest

from partsight.geometry.model import FaceKind
from partsight.geometry.point_cloud.sampling import build_kd_tree, estimate_normals, sample_surface
from partsight.geometry.segmentation.cloud_faces import segment_cloud_faces
from partsight.geons.decomposition.pipeline import decompose_cloud, decompose_model
from tests.generators import parts
from tests.geons.test_decompose import apply_random_pose, make_part

NOISE_FRACTION = 0.001  # Of the model's diagonal.


def sample_noisy_cloud(model, count=10_000, view_direction=None):
    """Return `count` noisy points with estimated normals; only those facing `view_direction`, if given."""
    rng = np.random.default_rng(0)
    samples = sample_surface(model, count, rng)
    true_normals = model.normals[samples.triangles]
    points = samples.points + true_normals * rng.normal(0, NOISE_FRACTION * model.diagonal_mm, (count, 1))
    if view_direction is not None:
        visible = true_normals @ view_direction > 0.2 * np.linalg.norm(view_direction)
        points, true_normals = points[visible], true_normals[visible]
    normals = estimate_normals(build_kd_tree(points), points, NOISE_FRACTION * model.diagonal_mm)
    return points, normals * np.sign(np.vecdot(normals, true_normals))[:, None]


@pytest.mark.parametrize(
    "name",
    [
        "washer",
        "nut",
        "bolt-8x30",
        "bushing",
        "plate",
        "bracket-left",
        "knob",
        "pocket",
        "ring",
        "bent strip",
        "cone",
    ],
)
def test_full_scan_has_the_geons_of_its_model(name):
    model = apply_random_pose(make_part(name), seed=2)
    expected, decomposition = decompose_model(model), decompose_cloud(*sample_noisy_cloud(model))
    assert sorted(geon.number for geon in decomposition.geons) == sorted(
        geon.number for geon in expected.geons
    )
    assert sorted(connection.kind for connection in decomposition.connections) == sorted(
        connection.kind for connection in expected.connections
    )
    widths = (sorted(geon.size_mm[1] for geon in geons) for geons in (decomposition.geons, expected.geons))
    assert next(widths) == pytest.approx(next(widths), rel=0.04)


def test_single_view_gives_diameters_without_hole_depths_or_connection_counts():
    decomposition = decompose_cloud(
        *sample_noisy_cloud(parts.make_bushing(), view_direction=np.array([1.0, 0.0, 0.6]))
    )
    observed = sorted((geon.number, round(geon.size_mm[1])) for geon in decomposition.geons)
    assert observed == [(11, 14), (11, 22), (47, 8)]
    assert np.isnan(decomposition.geons[-1].size_mm[0])
    assert {geon.connection_count for geon in decomposition.geons} == {None}


@pytest.mark.parametrize(
    ("name", "numbers", "hole"), [("plate", [5, 47, 47, 47, 47], 5), ("washer", [11, 47], 10.5)]
)
def test_axial_view_detects_holes_as_empty_circles(name, numbers, hole):
    decomposition = decompose_cloud(
        *sample_noisy_cloud(make_part(name), count=25_000, view_direction=np.array([0.0, 0.0, 1.0]))
    )
    assert [geon.number for geon in decomposition.geons] == numbers
    assert [geon.size_mm[1] for geon in decomposition.geons[1:]] == pytest.approx(
        [hole] * (len(numbers) - 1), abs=0.3
    )
    assert np.isnan(decomposition.geons[0].size_mm[0])


def test_empty_circle_under_a_boss_is_not_a_hole():
    decomposition = decompose_cloud(*sample_noisy_cloud(make_part("crank")))
    assert [geon.number for geon in decomposition.geons] == [11, 11]


def test_cloud_faces_recover_radii_noise_and_area():
    model = parts.make_bushing()
    segmentation = segment_cloud_faces(*sample_noisy_cloud(model))
    cylinders = sorted((f.radius, f.concave) for f in segmentation.faces[:6] if f.kind == FaceKind.CYLINDER)
    assert np.array(cylinders) == pytest.approx(np.array([(4, True), (7, False), (11, False)]), abs=0.02)
    assert segmentation.noise_mm == pytest.approx(NOISE_FRACTION * model.diagonal_mm, rel=0.3)
    assert segmentation.areas.sum() == pytest.approx(model.areas.sum(), rel=0.2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("points", [np.zeros((0, 3)), np.eye(3), np.ones((100, 3))])
def test_degenerate_cloud_has_no_geons(points):
    assert decompose_cloud(points, np.tile([0.0, 0.0, 1.0], (len(points), 1))).geons == ()
