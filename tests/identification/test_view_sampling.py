import numpy as np
import pytest

from partsight.demo.demo_parts import make_bracket
from partsight.geometry.model import Model
from partsight.identification.photos.mesh_decimation import DecimatedMesh
from partsight.identification.photos.retrieval import view_sampling
from partsight.identification.photos.retrieval.descriptor import HullMoments, sample_polar_grid
from partsight.imaging.render import Camera, compute_view_rotation


@pytest.mark.parametrize("direction", [(1, 2, 3), (-2, 0.3, -1)])
def test_sample_views_matches_the_general_renderer(direction):
    mesh, pose = DecimatedMesh.from_model(make_bracket()), np.eye(4)
    pose[:3, :3] = compute_view_rotation(direction)
    ((grid, moments),) = view_sampling.sample_views(mesh, pose[None, :3, :3])
    distance_mm = view_sampling.CAMERA_DISTANCE_RADII * np.linalg.norm(mesh.vertices, axis=1).max()
    zoom = view_sampling.TEMPLATE_BREADTH_PX / moments.breadth
    projected = Camera(pose, zoom, (0, 0), (0, 0), distance_mm).project(mesh.vertices)[:, :2]
    expected_moments = HullMoments.from_points(projected / zoom)
    assert moments.centre == pytest.approx(expected_moments.centre, abs=1e-3)
    assert moments.sqrt_covariance == pytest.approx(expected_moments.sqrt_covariance, abs=0.01)
    origin = view_sampling.TEMPLATE_MARGIN_PX - projected.min(axis=0)
    raster, edges = mesh.render_edges(Camera(pose, zoom, (200, 200), tuple(origin), distance_mm))
    expected = sample_polar_grid(raster.mask, edges, moments.transform_moments(zoom, origin))
    assert np.linalg.norm(grid - expected) < 0.01 * np.linalg.norm(expected)


@pytest.mark.parametrize("triangles", [[[0, 1, 2]], [[0, 1, 2], [2, 1, 3]]])
def test_planar_mesh_has_finite_views_from_every_side(triangles):
    vertices = np.array([[0.0, 0, 0], [9, 0, 0], [0, 5, 0], [9, 5, 0]])[: np.max(triangles) + 1]
    mesh = DecimatedMesh.from_model(Model(vertices, np.array(triangles, np.int32)))
    rotations = np.array([compute_view_rotation(axis) for axis in np.vstack([np.eye(3), -np.eye(3)])])
    grids, moments = zip(*view_sampling.sample_views(mesh, rotations), strict=True)
    assert np.isfinite(grids).all() and all(hull.breadth > 0 for hull in moments)
    assert grids[2].any() and grids[5].any()
