import numpy as np
import pytest
from manifold3d import Manifold

from partsight.geometry.align import align_scan
from partsight.geometry.bvh.surface import Surface
from partsight.geometry.model import Model
from partsight.geometry.point_cloud.sampling import sample_surface
from partsight.geometry.pose import apply_pose, invert_pose
from partsight.geometry.scan import Scan
from partsight.geometry.scan_simulator import simulate_scan
from tests.generators import parts
from tests.generators.scenes import arrange_in_row, compute_pose_distance, simulate_table_scan


def compute_pose_error_mm(alignment, truth):
    return compute_pose_distance(alignment.pose, truth.pose, truth.scan.points[truth.on_part])


def compute_self_distance_mm(model, alignment, truth):
    """Return the distance of `model` from itself under the pose error: 0 for a symmetry."""
    points = sample_surface(model, 3000, np.random.default_rng(0)).points
    transformed = apply_pose(alignment.pose @ invert_pose(truth.pose), points)
    return Surface(model.vertices, model.triangles).find_closest_points(transformed).distances.max()


@pytest.mark.parametrize("name", ["bracket-left", "plate", "bolt-8x30", "elbow", "pebble", "nut"])
@pytest.mark.parametrize("table", [True, False])
def test_align_scan_registers_single_view_from_any_pose(name, table):
    model = parts.make_sample_parts()[name]
    truth = simulate_scan(model, 2, table=table, spacing_mm=model.diagonal_mm / 100)
    alignment = align_scan(truth.scan, model)
    assert compute_self_distance_mm(model, alignment, truth) < 0.01 * model.diagonal_mm  # One spacing.
    assert alignment.overlap > 0.99
    assert truth.on_part[alignment.point_indices].mean() > 0.99


@pytest.mark.parametrize("seed", range(3))
def test_align_scan_resolves_near_symmetry_from_small_holes(seed):
    disc = parts.convert_to_model(parts.drill_holes(parts.make_rod(80, 6, 128), [(30, 0, 3), (-12, 20, 3)]))
    truth = simulate_table_scan(disc, seed, noise_mm=0.03)
    assert compute_pose_error_mm(align_scan(truth.scan, disc), truth) < 0.3


def test_large_defect_does_not_bias_pose_and_keeps_its_points():
    truth = simulate_scan(parts.make_dented_bracket(depth=2.0), all_round=True, noise_mm=0.02, spacing_mm=0.8)
    alignment = align_scan(truth.scan, parts.make_bracket())
    assert compute_pose_error_mm(alignment, truth) < 0.003
    assert np.isin(np.flatnonzero(truth.on_part), alignment.point_indices).mean() > 0.998


@pytest.mark.parametrize("factors", [(-1, 1, 1), (1.03, 1.03, 1.03)])
def test_pose_is_rigid_for_mirrored_or_scaled_scan(factors):
    model = parts.make_bracket()
    scan = simulate_scan(model, all_round=True, noise_mm=0.02, spacing_mm=0.8).scan
    alignment = align_scan(Scan(scan.points * factors), model)
    rotation = alignment.pose[:3, :3]
    assert rotation @ rotation.T == pytest.approx(np.eye(3), abs=1e-9)
    assert np.linalg.det(rotation) == pytest.approx(1)
    assert alignment.overlap < 0.99


def test_internal_faces_do_not_bias_pose():
    cavities = [Manifold.cube((8, 38, 4)).translate((x, 1, 1)) for x in (1, 10)]
    hollow = parts.convert_to_model(parts.make_bracket_solid() - cavities[0] - cavities[1])
    truth = simulate_table_scan(hollow, noise_mm=0.02)
    assert compute_pose_error_mm(align_scan(truth.scan, hollow), truth) < 0.02


def test_align_scan_accepts_inverted_winding():
    model = parts.make_bracket()
    truth = simulate_table_scan(model, spacing_mm=0.8)
    assert (
        compute_pose_error_mm(align_scan(truth.scan, Model(model.vertices, model.triangles[:, ::-1])), truth)
        < 0.05
    )


def test_align_scan_selects_part_beside_mirror_image_and_larger_part():
    model = parts.make_bracket()
    scene = arrange_in_row([parts.mirror_model(model), parts.make_block((70, 60, 20)), model], spacing_mm=40)
    truth = simulate_table_scan(scene, noise_mm=0.03, spacing_mm=1.0)
    alignment = align_scan(truth.scan, model)
    assert apply_pose(truth.pose, truth.scan.points[alignment.point_indices])[:, 0].min() > 200
    assert alignment.overlap > 0.99


def test_ambiguous_view_yields_alternative_poses():
    pocketed = parts.convert_to_model(
        Manifold.cube((60, 40, 10)) - Manifold.cube((10, 10, 4)).translate((5, 5, 0))
    )
    assert align_scan(simulate_table_scan(pocketed, spacing_mm=0.8).scan, pocketed).alternatives
    block = parts.make_block()
    assert not align_scan(simulate_table_scan(block, spacing_mm=0.5).scan, block).alternatives


def test_pose_is_deterministic_and_translation_invariant():
    model = parts.make_bracket()
    scan = simulate_table_scan(model, spacing_mm=0.8).scan
    first, second = (align_scan(scan, model) for _ in range(2))
    assert np.array_equal(first.pose, second.pose)
    far = align_scan(Scan(scan.points + 5e6), model)
    differences = apply_pose(far.pose, scan.points + 5e6) - apply_pose(first.pose, scan.points)
    assert np.abs(differences).max() < 0.05


@pytest.mark.parametrize("extents", [(50, 0, 0), (50, 50, 0), (50, 50, 50)])
def test_random_points_yield_finite_pose(extents):
    points = np.random.default_rng(0).random((400, 3)) * extents
    assert np.isfinite(align_scan(Scan(points), parts.make_knob()).pose).all()
