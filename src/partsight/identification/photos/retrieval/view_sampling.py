"""Renders a mesh from hundreds of directions in one kernel call, and samples each view's polar grid."""

import numpy as np
from numpy.typing import NDArray

from partsight._jit import kernel
from partsight.geometry.arrays import Floats, Ints, Points
from partsight.geometry.point_cloud.voxel_hash import find_first_occurrences
from partsight.identification.photos.mesh_decimation import DecimatedMesh
from partsight.identification.photos.retrieval.descriptor import SAMPLE_OFFSETS, HullMoments
from partsight.identification.photos.retrieval.polar_sampling import (
    CHANNEL_COUNT,
    RING_COUNT,
    SECTOR_COUNT,
    Float32Array,
    accumulate_edges,
    sample_silhouette,
)
from partsight.imaging.edge_points import EDGE_COLUMN_COUNT, FEATURE_EDGE_COSINE, extract_raster_edges
from partsight.imaging.edges import MIN_DEPTH_STEP_PX
from partsight.imaging.raster import fill_triangles

CAMERA_DISTANCE_RADII = 9.0  # In part radii: between a close and a distant camera.
TEMPLATE_BREADTH_PX = 44  # Several pixels per cell of the polar grid.
MAX_TEMPLATE_LENGTH_PX = 150  # Bounds the rendering of a slender part.
PLANE_LEVELS = 1000  # Planes are equal if their normals and relative offsets round alike at this scale.
TEMPLATE_MARGIN_PX = 4  # Keeps the outline clear of the image border.


def sample_views(mesh: DecimatedMesh, rotations: Floats) -> list[tuple[Floats, HullMoments]]:
    """Render `mesh` at each of the (n, 3, 3) `rotations`; return its polar grid and hull moments in mm."""
    distance_mm = CAMERA_DISTANCE_RADII * float(np.linalg.norm(mesh.vertices, axis=1).max())
    hull_vertices, hull_triangles = _find_hull(mesh.vertices)
    camera_points = (rotations.reshape(-1, 3) @ hull_vertices.T).reshape(len(rotations), 3, -1)
    projected = camera_points[:, :2] / (1 + camera_points[:, 2:] / distance_mm)
    lows, spans = projected.min(axis=2), np.ptp(projected, axis=2)
    lengths = np.maximum(spans.max(axis=1), 1e-3 * distance_mm / CAMERA_DISTANCE_RADII)
    integrals = _integrate_hulls(np.ascontiguousarray(projected, np.float64), hull_triangles.astype(np.int64))
    paddings, moments = 0.2 * lengths / MAX_TEMPLATE_LENGTH_PX, []
    for view, (weight, x, y, xx, xy, yy) in enumerate(integrals.tolist()):
        padding = float(paddings[view])
        if weight > 0:
            moments.append(HullMoments.from_covariance(x, y, xx, xy, yy, padding))
        else:  # A planar part, seen edge-on.
            moments.append(HullMoments.from_points(projected[view].T, padding))
    breadths = np.array([hull.breadth for hull in moments])
    zooms = np.minimum(TEMPLATE_BREADTH_PX / breadths, MAX_TEMPLATE_LENGTH_PX / lengths)
    origins = TEMPLATE_MARGIN_PX - lows * zooms[:, None]
    sizes = np.ceil(spans * zooms[:, None]).astype(np.int64) + 2 * TEMPLATE_MARGIN_PX + 1
    grids = np.zeros((len(rotations), CHANNEL_COUNT, RING_COUNT, SECTOR_COUNT), np.float32)
    _fill_polar_grids(
        np.ascontiguousarray(mesh.vertices.T, np.float64),
        np.require(mesh.triangles, np.int32, ["C", "W"]),
        np.ascontiguousarray(mesh.normals, np.float32),
        _find_coplanar_triangles(mesh),
        _is_solid(mesh),
        float(mesh.error_mm),
        np.ascontiguousarray(rotations, np.float64),
        distance_mm,
        zooms,
        origins,
        sizes,
        (np.array([hull.centre for hull in moments]) * zooms[:, None] + origins).astype(np.float32),
        (np.array([hull.sqrt_covariance for hull in moments]) * zooms[:, None, None]).astype(np.float32),
        SAMPLE_OFFSETS,
        grids,
    )
    return list(zip(grids, moments, strict=True))


def _find_coplanar_triangles(mesh: DecimatedMesh) -> NDArray[np.int32]:
    """Return for each triangle of `mesh` the first one in its plane: no edge lies between the two."""
    offsets = np.vecdot(mesh.vertices[mesh.triangles[:, 0]], mesh.normals) / np.abs(mesh.vertices).max()
    planes = np.rint(np.column_stack([mesh.normals, offsets]) * PLANE_LEVELS).astype(np.int16, order="C")
    return find_first_occurrences(planes.view(np.int64)[:, 0]).astype(np.int32)


def _is_solid(mesh: DecimatedMesh) -> bool:
    """Return whether `mesh` has no boundary and is wound outwards, so that its back faces are hidden."""
    tails = mesh.triangles.astype(np.int64)
    heads, (first, second, third) = np.roll(tails, -1, axis=1), mesh.vertices[tails.T]
    forward, backward = np.sort(tails << 32 | heads, axis=None), np.sort(heads << 32 | tails, axis=None)
    return bool(np.array_equal(forward, backward) and np.vecdot(first, np.cross(second, third)).sum() > 0)


def _find_hull(vertices: Points) -> tuple[Points, Ints]:
    """Return the vertices and triangles of the convex hull of (n, 3) `vertices`, which may be planar."""
    from scipy.spatial import ConvexHull

    if len(vertices) <= 3:
        return vertices, np.arange(3)[None] % len(vertices)
    indices, corners = np.unique(ConvexHull(vertices, qhull_options="QJ").simplices, return_inverse=True)
    return vertices[indices], corners


@kernel(fastmath=True)
def _integrate_hulls(projected: NDArray[np.float64], triangles: Ints) -> NDArray[np.float64]:
    """Return the (views, 6) weight, centroid and covariances xx, xy, yy of a convex hull's projections.

    `projected` is (views, 2, vertices). The hull's `triangles` cover each point of its projection twice.
    """
    moments = np.empty((len(projected), 6))
    for view in range(len(projected)):
        total = x = y = xx = xy = yy = 0.0
        for index in range(len(triangles)):
            a, b, c = triangles[index, 0], triangles[index, 1], triangles[index, 2]
            x0, x1, x2 = projected[view, 0, a], projected[view, 0, b], projected[view, 0, c]
            y0, y1, y2 = projected[view, 1, a], projected[view, 1, b], projected[view, 1, c]
            weight = abs((x1 - x0) * (y2 - y0) - (x2 - x0) * (y1 - y0))
            sum_x, sum_y = x0 + x1 + x2, y0 + y1 + y2
            total, x, y = total + weight, x + weight * sum_x, y + weight * sum_y
            xx += weight * (x0 * x0 + x1 * x1 + x2 * x2 + sum_x * sum_x)
            xy += weight * (x0 * y0 + x1 * y1 + x2 * y2 + sum_x * sum_y)
            yy += weight * (y0 * y0 + y1 * y1 + y2 * y2 + sum_y * sum_y)
        x, y, scale = x / (3 * total), y / (3 * total), 1 / (12 * total)
        values = total, x, y, xx * scale - x * x, xy * scale - x * y, yy * scale - y * y
        for column in range(len(values)):
            moments[view, column] = values[column]
    return moments


@kernel(fastmath=True, allocates=False)
def _select_drawn_triangles(
    screen: NDArray[np.float64],
    triangles: NDArray[np.int32],
    is_solid: bool,
    drawn: NDArray[np.int32],
    drawn_planes: NDArray[np.int32],
    planes: NDArray[np.int32],
) -> int:
    """Copy to `drawn` and `drawn_planes` the `triangles` that can cover a pixel, and return their count.

    It has no branch, whereas the rasteriser would mispredict one for each triangle that it rejects.
    """
    count = 0
    for index in range(len(triangles)):
        a, b, c = np.uintp(triangles[index, 0]), np.uintp(triangles[index, 1]), np.uintp(triangles[index, 2])
        x0, x1, x2, y0, y1, y2 = (
            screen[0, a],
            screen[0, b],
            screen[0, c],
            screen[1, a],
            screen[1, b],
            screen[1, c],
        )
        is_front = (x1 - x0) * (y2 - y0) < (x2 - x0) * (y1 - y0)
        has_column = np.ceil(min(x0, x1, x2)) <= max(x0, x1, x2)
        has_row = np.ceil(min(y0, y1, y2)) <= max(y0, y1, y2)
        drawn[count, 0], drawn[count, 1], drawn[count, 2], drawn_planes[count] = a, b, c, planes[index]
        count += has_column & has_row & (is_front | (not is_solid))
    return count


@kernel(fastmath=True)
def _fill_polar_grids(
    coordinates: NDArray[np.float64],
    triangles: NDArray[np.int32],
    normals: Float32Array,
    coplanar_triangles: NDArray[np.int32],
    is_solid: bool,
    error_mm: float,
    rotations: Floats,
    distance_mm: float,
    zooms: Floats,
    origins: Floats,
    sizes: NDArray[np.int64],
    centres: Float32Array,
    sqrt_covariances: Float32Array,
    offsets: Float32Array,
    grids: Float32Array,
) -> None:
    """Fill `grids` as `DecimatedMesh.render_edges` and `sample_polar_grid` would, view by view.

    `coordinates` is (3, vertices). `zooms` are in px/mm; origins, sizes and hulls are in pixels.
    """
    screen, camera_normals = np.empty_like(coordinates), np.empty_like(normals)
    drawn, drawn_planes = np.empty_like(triangles), np.empty_like(coplanar_triangles)
    for view in range(len(rotations)):
        rotation, zoom, width, height = rotations[view], zooms[view], sizes[view, 0], sizes[view, 1]
        for vertex in range(coordinates.shape[1]):
            x, y, z = coordinates[0, vertex], coordinates[1, vertex], coordinates[2, vertex]
            depth_mm = rotation[2, 0] * x + rotation[2, 1] * y + rotation[2, 2] * z
            factor = 1 / (1 + depth_mm / distance_mm)
            screen[2, vertex] = depth_mm * factor
            for axis in range(2):
                offset_mm = rotation[axis, 0] * x + rotation[axis, 1] * y + rotation[axis, 2] * z
                screen[axis, vertex] = origins[view, axis] + zoom * factor * offset_mm
        drawn_count = _select_drawn_triangles(
            screen, triangles, is_solid, drawn, drawn_planes, coplanar_triangles
        )
        for index in range(drawn_count):
            triangle = np.uintp(drawn_planes[index])
            x, y, z = normals[triangle, 0], normals[triangle, 1], normals[triangle, 2]
            for axis in range(3):
                camera_normals[triangle, axis] = (
                    rotation[axis, 0] * x + rotation[axis, 1] * y + rotation[axis, 2] * z
                )
        depth = np.full((height, width), np.inf, np.float32)
        indices, mask = np.full((height, width), -1, np.int32), np.empty((height, width), np.bool_)
        fill_triangles(screen, drawn[:drawn_count], depth, indices)
        for row in range(height):
            for column in range(width):
                index = indices[row, column]  # The background's -1 stays, without a branch.
                indices[row, column] = drawn_planes[np.uintp(max(index, 0))] | index >> 31
            for column in range(width):
                mask[row, column] = indices[row, column] >= 0
                value = depth[row, column]
                depth[row, column] = zoom * value / (1 - value / distance_mm) if mask[row, column] else value
        edges = np.empty((2 * height * width, EDGE_COLUMN_COUNT), np.float32)
        intrinsics = origins[view, 0], origins[view, 1], 1 / (distance_mm * zoom)
        thresholds = MIN_DEPTH_STEP_PX + error_mm * zoom, FEATURE_EDGE_COSINE
        edge_count = extract_raster_edges(depth, indices, camera_normals, intrinsics, thresholds, edges)
        sample_silhouette(mask, centres[view], sqrt_covariances[view], offsets, grids[view])
        accumulate_edges(edges[:edge_count], centres[view], sqrt_covariances[view], grids[view])
