"""Meshes and images of a part coloured by geon."""

import colorsys
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from partsight.geometry.arrays import Floats, Ints, Points
from partsight.geometry.model import Model
from partsight.geometry.point_cloud.sampling import build_kd_tree
from partsight.geometry.segmentation.face_recovery import recover_faces
from partsight.geons.decomposition.face_graph import GOLDEN_RATIO_CONJUGATE, FaceGraph
from partsight.geons.decomposition.geon_candidate import GeonCandidate
from partsight.geons.decomposition.pipeline import build_face_graph, build_scan_face_graph, detect_geons
from partsight.geons.decomposition.transition_faces import map_faces_to_geons
from partsight.geons.formatting import format_geon
from partsight.geons.geon import Geon
from partsight.imaging.array_types import RgbImage
from partsight.imaging.render import THREE_QUARTER_VIEW, Camera, rasterise_mesh, render_shaded_image

VIEW_SIZE_PX = 480  # Two views side by side fit a 960-pixel column.
LEGEND_LINE_HEIGHT_PX = 20  # Gives a 12-pixel font.
MAX_LEGEND_LINES = 24  # Keeps the legend about half as tall as a view.
MIN_EDGE_FRACTION = 0.01  # Of the part size: about five pixels of a view.
MAX_SPLITS_PER_PASS = 20_000  # Bounds the size of the display mesh.
# Barycentric coordinates of a triangle's centroid and of a point near each corner.
PROBE_WEIGHTS = np.vstack([np.full(3, 1 / 3), 0.94 * np.eye(3) + 0.02])
WHITE = (255, 255, 255)


def build_geon_mesh(model: Model) -> tuple[Model, Ints]:
    """Return `model` as a triangle soup for display, and the geon index of each triangle.

    Triangles that span two solids are subdivided.
    """
    model, graph, candidates = _detect_model_geons(model)
    assert model.face_of_triangle is not None
    corners, faces, finished = model.corners, model.face_of_triangle, []
    while len(faces):
        probes = (PROBE_WEIGHTS @ corners).reshape(-1, 3)
        geon_indices = _assign_points_to_geons(
            graph, candidates, probes, np.repeat(faces, len(PROBE_WEIGHTS))
        ).reshape(len(faces), -1)
        edge_lengths = np.linalg.norm(corners - np.roll(corners, -1, axis=1), axis=2)
        split = (geon_indices != geon_indices[:, :1]).any(axis=1) & (
            edge_lengths.max(axis=1) > MIN_EDGE_FRACTION * graph.size_mm
        )
        split &= split.sum() < MAX_SPLITS_PER_PASS
        finished.append((corners[~split], geon_indices[~split, 0]))
        corners = _bisect_triangles(corners[split], edge_lengths[split].argmax(axis=1))
        faces = np.tile(faces[split], 2)
    corners, geon_indices = map(np.concatenate, zip(*finished, strict=True))
    vertices = corners.reshape(-1, 3)
    return Model(vertices, np.arange(len(vertices), dtype=np.int32).reshape(-1, 3)), geon_indices


def _bisect_triangles(corners: Floats, edge_indices: Ints) -> Floats:
    """Split (n, 3, 3) triangle `corners` at the midpoints of `edge_indices`, giving (2n, 3, 3) corners."""
    start, end, apex = (corners[np.arange(len(edge_indices)), (edge_indices + step) % 3] for step in range(3))
    middle = (start + end) / 2
    return np.concatenate([np.stack([start, middle, apex], axis=1), np.stack([middle, end, apex], axis=1)])


def make_geon_colours(count: int) -> NDArray[np.uint8]:
    """Return (count, 3) RGB colours in which consecutive geons have well separated hues."""
    hues = (0.58 + GOLDEN_RATIO_CONJUGATE * np.arange(count)) % 1
    colours = [colorsys.hsv_to_rgb(hue, 0.45 + 0.2 * (index % 3), 0.97) for index, hue in enumerate(hues)]
    return np.asarray(np.rint(255 * np.reshape(colours, (-1, 3))), np.uint8)


def render_geons(model: Model, view_px: int = VIEW_SIZE_PX) -> RgbImage:
    """Render `model` coloured by geon in RGB: two opposite views of `view_px` pixels above a legend."""
    model, graph, candidates = _detect_model_geons(model)
    colours = make_geon_colours(len(candidates))
    cameras = [
        Camera.from_vertices(
            model.vertices, (view_px, view_px), towards_viewer=side * np.array(THREE_QUARTER_VIEW)
        )
        for side in (1, -1)
    ]
    views = np.hstack([_render_view(model, graph, candidates, colours, camera) for camera in cameras])
    return np.vstack(
        [views, render_legend([candidate.geon for candidate in candidates], colours, 2 * view_px)]
    )


def label_cloud_points(points: Points, normals: Points) -> Ints:
    """Return the index in `decompose_cloud`'s result of the geon of each of (n, 3) `points`, or -1."""
    graph = build_scan_face_graph(points, normals)
    if graph is None or not (candidates := detect_geons(graph)):
        return np.full(len(points), -1)
    return _assign_points_to_geons(graph, candidates, points, np.zeros(len(points), int))


def _detect_model_geons(model: Model) -> tuple[Model, FaceGraph, list[GeonCandidate]]:
    """Return `model` with recovered faces, its face graph and its geon candidates."""
    model = model if model.faces else recover_faces(model)
    graph = build_face_graph(model)
    return model, graph, detect_geons(graph)


def _assign_points_to_geons(
    graph: FaceGraph, candidates: list[GeonCandidate], points: Points, faces: Ints
) -> Ints:
    """Return the geon index of each of (n, 3) `points`, which lie on the (n,) model `faces`.

    A hole owns its faces. Solids share faces, so a point goes to the nearest solid that has its face.
    """
    # A noisy mesh was segmented from samples, so its face indices differ from the model's.
    if graph.spacing_mm:
        faces = graph.vertices.faces[build_kd_tree(graph.vertices.points).query(points)[1]]
    geon_indices, min_distances = np.zeros(len(points), np.int32), np.full(len(points), np.inf)
    for index, candidate in enumerate(candidates):
        if not candidate.is_hole:
            distances = np.maximum(candidate.box.compute_signed_distances(points), graph.epsilon_mm)
            distances += 2 * graph.tolerance_mm * ~np.isin(faces, candidate.faces)
            geon_indices[distances < min_distances] = index
            min_distances = np.minimum(distances, min_distances)
    owners = map_faces_to_geons(graph, candidates)[faces]
    return np.where(
        np.array([*(candidate.is_hole for candidate in candidates), False])[owners], owners, geon_indices
    )


def _render_view(
    model: Model, graph: FaceGraph, candidates: list[GeonCandidate], colours: RgbImage, camera: Camera
) -> RgbImage:
    """Render one RGB view from `camera`, coloured per pixel because a triangle may span two solids."""
    assert model.face_of_triangle is not None
    raster = rasterise_mesh(model.vertices, model.triangles, camera)
    rows, columns = np.nonzero(raster.mask)
    camera_xy = (np.column_stack([columns, rows]) - camera.centre) / camera.px_per_mm
    points = (np.column_stack([camera_xy, raster.depth[rows, columns]]) - camera.pose[:3, 3]) @ camera.pose[
        :3, :3
    ]
    geon_indices = _assign_points_to_geons(
        graph, candidates, points, model.face_of_triangle[raster.triangle[rows, columns]]
    )
    image = render_shaded_image(model.vertices, model.triangles, camera, colours=WHITE)
    image[rows, columns] = image[rows, columns] / 255 * colours[geon_indices]
    return image


def render_legend(geons: Sequence[Geon], colours: RgbImage, width: int) -> RgbImage:
    """Render a two-column RGB legend of `geons` and their `colours`, `width` pixels wide."""
    lines = [f"{index}: {format_geon(geon)}" for index, geon in enumerate(geons)]
    if len(lines) > MAX_LEGEND_LINES:
        lines[MAX_LEGEND_LINES - 1 :] = [f"and {len(lines) - MAX_LEGEND_LINES + 1} more"]
    row_count = (len(lines) + 1) // 2
    image = Image.new("RGB", (width, LEGEND_LINE_HEIGHT_PX * (row_count + 1)), WHITE)
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(0.6 * LEGEND_LINE_HEIGHT_PX)
    for index, line in enumerate(lines):
        x = LEGEND_LINE_HEIGHT_PX // 2 + index // row_count * width // 2
        y = index % row_count * LEGEND_LINE_HEIGHT_PX + LEGEND_LINE_HEIGHT_PX // 2
        if line[0].isdigit():
            draw.rectangle(
                (x, y, x + 0.7 * LEGEND_LINE_HEIGHT_PX, y + 0.7 * LEGEND_LINE_HEIGHT_PX),
                tuple(colours[index].tolist()),
            )
        draw.text((x + LEGEND_LINE_HEIGHT_PX, y), line, "black", font)
    return np.asarray(image)
