import numpy as np
import pytest
import trimesh

from partsight.imaging.render import Camera, rasterise_mesh, render_shaded_image

BOX = trimesh.creation.box((40, 20, 10))


def create_top_camera(distance_mm: float = np.inf) -> Camera:
    return Camera(np.diag([1.0, -1.0, -1.0, 1.0]), 2.0, (128, 96), (63.5, 47.5), distance_mm)


def test_orthographic_camera_preserves_size_and_depth() -> None:
    raster = rasterise_mesh(BOX.vertices, BOX.faces, create_top_camera())
    assert raster.mask.sum() == 80 * 40
    assert raster.depth[raster.mask] == pytest.approx(-5)
    assert BOX.face_normals[raster.triangle[raster.mask], 2] == pytest.approx(1)


def test_perspective_magnifies_near_geometry() -> None:
    raster = rasterise_mesh(BOX.vertices, BOX.faces, create_top_camera(distance_mm=25))
    assert raster.mask.sum() == 100 * 50
    assert raster.depth[raster.mask] == pytest.approx(-5)


def test_depth_interpolation_is_perspective_correct() -> None:
    camera = Camera.from_vertices(BOX.vertices, (90, 70), distance_mm=60)
    raster = rasterise_mesh(BOX.vertices, BOX.faces, camera)
    rows, columns = np.nonzero(raster.mask)
    depth = raster.depth[raster.mask]
    flat = (np.column_stack([columns, rows]) - camera.centre) / camera.px_per_mm * (1 + depth[:, None] / 60)
    points = (np.column_stack([flat, depth]) - camera.pose[:3, 3]) @ camera.pose[:3, :3]
    assert (np.abs(points) - (20, 10, 5)).max(axis=1) == pytest.approx(0, abs=1e-3)


def test_rasteriser_clips_to_view_frustum() -> None:
    assert not rasterise_mesh(BOX.vertices + np.array([500, 0, 0]), BOX.faces, create_top_camera()).mask.any()
    assert not rasterise_mesh(
        BOX.vertices + np.array([0, 0, 100]), BOX.faces, create_top_camera(25)
    ).mask.any()
    assert rasterise_mesh(BOX.vertices * 1e6, BOX.faces, create_top_camera()).mask.all()


def test_shaded_image_uses_per_triangle_colours() -> None:
    colours = np.where(BOX.face_normals[:, 2:] > 0.5, (255, 0, 0), (0, 0, 255))
    top = render_shaded_image(
        BOX.vertices, BOX.faces, create_top_camera(), colours=colours, background=(0, 90, 0)
    )
    assert top[0, 0].tolist() == [0, 90, 0]
    assert top[48, 64, 0] > 150 and top[48, 64, 2] == 0
