import numpy as np
import pytest

from partsight.geometry.pose import apply_pose
from partsight.geometry.scan_simulator import simulate_scan
from partsight.geometry.segmentation.face_recovery import recover_faces
from tests.generators import parts


def transform_to_model_frame(simulated):
    return apply_pose(simulated.pose, simulated.scan.points)


def test_points_lie_on_the_exact_faces_in_the_true_pose():
    washer = recover_faces(parts.make_washer(segments=24))
    points = transform_to_model_frame(
        simulate_scan(washer, all_round=True, noise_mm=0, outlier_fraction=0, spacing_mm=0.4)
    )
    radii = np.hypot(*points[np.abs(points[:, 2] - 1) < 0.99, :2].T)
    assert np.unique(radii.round(6)) == pytest.approx([5.25, 10])


def test_single_view_on_support_plane_occludes_underside():
    simulated = simulate_scan(
        parts.make_block(), table=True, up=np.array([0.0, 0, 1]), noise_mm=0, outlier_fraction=0
    )
    points = transform_to_model_frame(simulated)
    table = points[~simulated.on_part]
    assert table[:, 2] == pytest.approx(0, abs=1e-9)
    assert not ((table[:, :2] > 0) & (table[:, :2] < (40, 25))).all(axis=1).any()
    assert points[simulated.on_part, 2].min() > 0


def test_simulate_scan_is_deterministic_per_seed():
    first, again, other = (simulate_scan(parts.make_nut(), seed).scan.points for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
