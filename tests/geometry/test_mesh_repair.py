import numpy as np
import pytest
import trimesh

from partsight.geometry.mesh.repair import compute_signed_volume, is_closed, repair_mesh


def create_cube(size, centre=(0, 0, 0)):
    """Return (12, 3, 3) corners, wound outwards."""
    return trimesh.creation.box([size] * 3).triangles + centre


def reverse_winding(corners):
    return corners[:, ::-1]


def repair_corners(*groups):
    vertices = np.concatenate(groups).reshape(-1, 3)
    return repair_mesh(vertices, np.arange(len(vertices)).reshape(-1, 3))


def compute_volume(model):
    return compute_signed_volume(model.vertices, model.triangles)


@pytest.mark.parametrize("seed", range(4))
def test_two_sided_bodies_and_cavity_become_one_sided(seed):
    front = np.concatenate([create_cube(10), create_cube(4), create_cube(3, (20, 0, 0))])
    corners = np.random.default_rng(seed).permutation(np.concatenate([front, reverse_winding(front)]))
    model = repair_corners(corners)
    assert len(model.triangles) == 36
    assert compute_volume(model) == pytest.approx(1000 - 64 + 27)


def test_two_sided_mesh_with_different_diagonals_becomes_one_sided():
    cube = create_cube(10)
    model = repair_corners(cube, cube * [-1, 1, 1])  # The mirror image is inside out.
    assert (len(model.triangles), compute_volume(model)) == (12, pytest.approx(1000))


@pytest.mark.parametrize("count", [1, 5, 12])
@pytest.mark.parametrize("step", [1, -1])
def test_repeated_triangles_are_kept_once(count, step):
    cube = create_cube(10)
    model = repair_corners(cube[:count, ::step], cube)
    assert (len(model.triangles), compute_volume(model)) == (12, pytest.approx(1000))


def test_wall_between_touching_bodies_is_removed():
    model = repair_corners(create_cube(10), create_cube(10, (10, 0, 0)))
    assert is_closed(model.triangles)
    assert (model.areas.sum(), compute_volume(model)) == pytest.approx((1000, 2000))


def test_inverted_body_is_flipped_but_cavity_and_embedded_body_are_not():
    inverted, cavity = reverse_winding(create_cube(3, (20, 0, 0))), reverse_winding(create_cube(4))
    model = repair_corners(create_cube(10), inverted, cavity, create_cube(1, (3.5, 3.5, 3.5)))
    assert compute_volume(model) == pytest.approx(1000 + 27 - 64 + 1)


@pytest.mark.parametrize("seed", range(4))
def test_unconnected_triangles_with_random_winding_face_outwards(seed):
    bushing, rng = trimesh.creation.annulus(4, 10, 12), np.random.default_rng(seed)
    corners = bushing.triangles + rng.normal(0, 1e-3, bushing.triangles.shape)
    is_reversed = rng.random(len(corners)) < 0.5
    model = repair_corners(np.where(is_reversed[:, None, None], reverse_winding(corners), corners))
    assert np.vecdot(model.normals, bushing.face_normals).min() > 0.99
