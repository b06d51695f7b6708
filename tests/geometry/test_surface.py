import igl
import numpy as np
import pytest
from manifold3d import Manifold

from partsight.errors import InputError
from partsight.geometry.bvh.surface import Surface
from partsight.geometry.connected_components import label_connected_components
from partsight.geometry.point_cloud.sampling import sample_surface
from tests.generators import parts

EXACT_MM = 1e-7
SHAPES = {
    "bracket": parts.make_bracket,
    "knob": parts.make_knob,
    "spike": lambda: parts.convert_to_model(Manifold.cylinder(30, 2, 0, 3)),
}


def sample_query_points(model, count=4000):
    """Near faces, off corners and edges, and far away."""
    rng = np.random.default_rng(0)
    starts = np.vstack([sample_surface(model, count, rng).points, rng.choice(model.vertices, count)])
    return starts + rng.normal(size=starts.shape) * 10 ** rng.uniform(-3, 1.5, (len(starts), 1))


def compute_reference_distances(model, points):
    triangles = model.triangles.astype(np.int64)
    distances = np.sqrt(igl.point_mesh_squared_distance(points, model.vertices, triangles)[0])
    return np.where(igl.winding_number(model.vertices, triangles, points) > 0.5, -distances, distances)


@pytest.mark.parametrize("count", [20, 4000])
@pytest.mark.parametrize("shape", SHAPES)
def test_deviations_agree_with_libigl(shape, count):
    model = SHAPES[shape]()
    points = sample_query_points(model, count)
    found = Surface(model.vertices, model.triangles).deviations(points)
    assert found == pytest.approx(compute_reference_distances(model, points), abs=EXACT_MM)


@pytest.mark.parametrize("damage", ["inside out", "mixed", "unwelded", "far away", "slivers"])
def test_deviations_are_invariant_to_mesh_defects(damage):
    model, shift = parts.make_bracket(), 1e5 * (damage == "far away")
    vertices, triangles, points = model.vertices, model.triangles.copy(), sample_query_points(model)
    is_flipped = np.random.default_rng(0).random(len(triangles)) < {"inside out": 1, "mixed": 0.5}.get(
        damage, 0
    )
    triangles[is_flipped] = triangles[is_flipped, ::-1]
    if damage == "unwelded":
        vertices, triangles = model.corners.reshape(-1, 3), np.arange(triangles.size).reshape(-1, 3)
    if damage == "slivers":
        triangles = np.vstack([triangles, triangles[:40, [0, 1, 1]], triangles[:5, [0, 0, 0]]])
    found = Surface(vertices + shift, triangles).deviations(points + shift)
    assert found == pytest.approx(compute_reference_distances(model, points), abs=EXACT_MM)


@pytest.mark.parametrize("winding", [1, -1])
def test_open_boundaries_preserve_distance_sign(winding):
    model = parts.make_pebble()
    points = sample_query_points(model)
    truth = compute_reference_distances(model, points)
    kept = np.random.default_rng(1).random(len(model.triangles)) > 0.03
    found = Surface(model.vertices, model.triangles[kept, ::winding]).deviations(points)
    clear_of_leaks = (np.abs(np.abs(found) - np.abs(truth)) < EXACT_MM) | (np.abs(truth) > 1)
    assert np.mean(np.sign(found) != np.sign(truth), where=clear_of_leaks) < 0.001


def test_signs_on_a_tilted_leaky_mesh_follow_its_winding_number():
    rng, model = np.random.default_rng(2), parts.make_bracket()
    vertices = model.vertices @ np.linalg.qr(rng.normal(size=(3, 3)))[0]
    leaky = type(model)(vertices, model.triangles[rng.random(len(model.triangles)) > 0.1])
    points = sample_surface(leaky, 20_000, rng).points + rng.normal(0, 0.3, (20_000, 3))
    winding_numbers = np.abs(igl.winding_number(vertices, leaky.triangles.astype(np.int64), points))
    is_inside = Surface(vertices, leaky.triangles).deviations(points) < 0
    assert (is_inside == (winding_numbers > 0.5))[np.abs(winding_numbers - 0.5) > 0.1].all()


def test_overlapping_shells_are_signed_as_union():
    cube = parts.make_block((10, 10, 10))
    surface = Surface(
        np.vstack([cube.vertices, cube.vertices + 4]), np.vstack([cube.triangles, cube.triangles + 8])
    )
    assert np.sign(surface.deviations([[10.5, 7, 7], [3.5, 7, 7], [12, 2, 2]])).tolist() == [-1, -1, 1]


def test_deviations_are_independent_of_thread_count(monkeypatch):
    model = parts.make_bushing()
    points, results = sample_query_points(model, 40_000), []
    for threads in "13":
        monkeypatch.setenv("PARTSIGHT_THREADS", threads)
        results.append(Surface(model.vertices, model.triangles).deviations(points))
    assert np.array_equal(*results)


def test_closest_points_respect_search_radius():
    cube = parts.make_block((10, 10, 10))
    surface = Surface(cube.vertices, cube.triangles)
    found = surface.find_closest_points([[5, 5, 11], [13, 14, 5], [50, 5, 5]], max_distance_mm=6)
    assert found.points[:2] == pytest.approx(np.array([[5, 5, 10], [10, 10, 5]]))
    assert found.distances.tolist() == pytest.approx([1, 5, np.inf])
    assert found.triangles[2] == -1
    assert surface.find_signed_closest_points([[5, 5, 9]]).distances == pytest.approx([-1])
    assert surface.deviations(np.empty((0, 3))).shape == (0,)


def test_rays_hit_first_triangle_on_shared_edge():
    cube = parts.make_block((10, 10, 10))
    hits = Surface(cube.vertices, cube.triangles).cast([[5, 5, 30], [5, 5, 5], [20, 5, 30]], [0, 0, -2])
    assert hits.distances.tolist() == pytest.approx([10, 2.5, np.inf])
    assert cube.normals[hits.triangles[:2], 2].tolist() == pytest.approx([1, -1])


@pytest.mark.parametrize(
    ("vertices", "faces", "points", "cause"),
    [
        (np.eye(3), [[0, 1, 3]], [[0, 0, 0]], "count them from 0"),
        (np.eye(3), [[0.0, 1, 2]], [[0, 0, 0]], "whole numbers"),
        (np.eye(3), np.empty((0, 3), int), [[0, 0, 0]], "no faces"),
        (np.eye(3), [[0, 1, 2]], [[0, np.nan, 0]], "NaN"),
        (np.eye(3), [[0, 1, 2]], [[0, 0]], "shape"),
    ],
)
def test_surface_rejects_invalid_arrays(vertices, faces, points, cause):
    with pytest.raises(InputError, match=cause):
        Surface(vertices, faces).deviations(points)


def test_components_are_numbered_by_their_lowest_node():
    assert label_connected_components(6, np.array([4, 5, 3]), np.array([1, 3, 0])).tolist() == [
        0,
        1,
        2,
        0,
        1,
        0,
    ]
