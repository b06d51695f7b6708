import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from partsight.errors import InputError
from partsight.geometry.bvh.surface import Surface
from partsight.geometry.point_cloud.clustering import ScanSegmenter
from partsight.geometry.point_cloud.sampling import (
    build_kd_tree,
    estimate_noise,
    estimate_spacing,
    sample_farthest_points,
)
from partsight.geometry.pose import (
    apply_pose,
    invert_pose,
    make_rotation_pose,
    rotate_vectors,
    sample_random_pose,
)
from partsight.geometry.registration.samples import sample_scanned_object
from partsight.geometry.scan import Scan
from partsight.geometry.scan_simulator import simulate_scan
from tests.generators import parts
from tests.generators.scenes import arrange_in_row, simulate_table_scan


def segment_objects(scan):
    return next(ScanSegmenter(scan).iterate_segmentations())


def sample_noisy_plane(noise, count=10_000, seed=0):
    rng = np.random.default_rng(seed)
    return np.column_stack([rng.uniform(0, 100, (count, 2)), rng.normal(0, noise, count)])


def test_rotation_about_centre_matches_scipy():
    vectors = np.vstack([np.zeros(3), np.random.default_rng(0).normal(size=(5, 3))])
    poses = make_rotation_pose(vectors, centre=(1.0, 2.0, 3.0))
    assert poses[:, :3, :3] == pytest.approx(Rotation.from_rotvec(vectors).as_matrix())
    assert apply_pose(poses, np.array([1.0, 2.0, 3.0])) == pytest.approx(np.tile([1, 2, 3], (6, 1)))


def test_pose_times_inverse_is_identity():
    pose = sample_random_pose(np.random.default_rng(0))
    assert invert_pose(pose) @ pose == pytest.approx(np.eye(4), abs=1e-9)


def test_farthest_point_prefix_covers_cloud_within_radius():
    points = sample_noisy_plane(0.0, 2000)
    farthest = sample_farthest_points(points, 100)
    for count in (10, 100):
        distances, _ = build_kd_tree(points[farthest.order[:count]]).query(points)
        assert distances.max() == pytest.approx(farthest.radii[count - 1], rel=1e-4)


@pytest.mark.parametrize("noise", [0.01, 0.1])
def test_noise_and_spacing_estimates_match_truth(noise):
    tree = build_kd_tree(sample_noisy_plane(noise))
    assert estimate_noise(tree) == pytest.approx(noise, rel=0.15)
    assert estimate_spacing(tree) == pytest.approx(1.0, rel=0.15)


def test_noise_estimate_ignores_thin_wall():
    points = np.vstack(
        [sample_noisy_plane(0.05, 5000), sample_noisy_plane(0.05, 5000, seed=1) + np.array([0, 0, 1.0])]
    )
    assert estimate_noise(build_kd_tree(points)) < 0.15


@pytest.mark.parametrize("outlier_fraction", [0.003, 0.05])
def test_segmentation_removes_support_plane_and_outliers(outlier_fraction):
    truth = simulate_table_scan(parts.make_bracket(), outlier_fraction=outlier_fraction)
    (scanned,) = segment_objects(truth.scan)
    assert truth.on_part[scanned.indices].mean() > 0.97
    assert truth.on_part[scanned.indices].sum() > 0.95 * truth.on_part.sum()
    assert rotate_vectors(truth.pose, scanned.support_plane.up) == pytest.approx([0, 0, 1], abs=0.01)


@pytest.mark.parametrize("all_round", [False, True])
def test_planar_face_is_not_support_plane(all_round):
    truth = simulate_scan(parts.make_bracket(), 3, all_round=all_round, spacing_mm=0.8)
    (scanned,) = segment_objects(truth.scan)
    assert scanned.support_plane is None
    assert len(scanned.indices) > 0.97 * truth.on_part.sum()


def test_segmentation_separates_parts_largest_first():
    objects = segment_objects(
        simulate_table_scan(
            arrange_in_row([parts.make_nut(), parts.make_plate(), parts.make_bushing()], 25)
        ).scan
    )
    assert len(objects) == 3
    assert objects[0].size_mm == pytest.approx(parts.make_plate().diagonal_mm, rel=0.1)


@pytest.mark.parametrize("options", [{"table": True}, {"all_round": True, "spacing_mm": 0.8}])
def test_normals_point_out_of_the_material(options):
    model = parts.make_bracket()
    truth = simulate_scan(model, 1, **options)
    scan_samples = sample_scanned_object(segment_objects(truth.scan)[0])
    nearest = Surface(model.vertices, model.triangles).find_closest_points(
        apply_pose(truth.pose, scan_samples.points)
    )
    normal_cosines = (
        model.normals[nearest.triangles] * rotate_vectors(truth.pose, scan_samples.normals)
    ).sum(axis=1)
    assert np.mean(normal_cosines < -0.5) < 0.02
    assert scan_samples.is_single_view == ("table" in options)


def test_too_few_distinct_points_raise_input_error():
    with pytest.raises(InputError, match=r"few\.ply has only 10 distinct points"):
        ScanSegmenter(Scan(np.tile(sample_noisy_plane(0.1, 10), (50, 1)), name="few.ply"))
