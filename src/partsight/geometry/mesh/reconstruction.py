"""Reconstruction of a closed mesh from the scanned points of one object."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from partsight.geometry.arrays import Bools, Floats, Ints, Points
from partsight.geometry.bvh.surface import Surface
from partsight.geometry.model import Model
from partsight.geometry.point_cloud.clustering import ScannedObject
from partsight.geometry.point_cloud.kd_tree import KdTree
from partsight.geometry.point_cloud.normal_orientation import orient_normals
from partsight.geometry.point_cloud.sampling import (
    build_kd_tree,
    compute_principal_axes,
    estimate_normals,
    estimate_spacing,
    query_nearest_neighbours,
    sample_indices,
)
from partsight.geometry.pose import build_frame_along

if TYPE_CHECKING:
    from manifold3d import Manifold

MAX_POINT_COUNT = 60_000  # Several for each voxel of the surface.
MAX_GRID_SIDE = 110  # Voxels along the diagonal; bounds time and the triangle count.
PADDING_VOXELS = 4  # Exceeds the radius of the smoothing kernel.
MAX_LATERAL_VOXELS = 1.5  # Widens the 45 degree cone about a normal, in which its point decides the side.
MEASURED_RADIUS_SPACINGS = 2.0  # Random sampling seldom leaves a larger gap.
PROJECTION_NEIGHBOUR_COUNT = 8  # Their median reduces the noise to under half.
MAX_EXACT_DISTANCE_VOXELS = 2.0  # Further from every point, the surface is an estimate, and is smoothed.
MIN_ENCLOSING_SIDES = 5  # Of six; one side may be unseen. A wrong normal then adds no material outside.
DILATION_VOXELS = 0.25  # Keeps a wall that is thinner than a voxel; the projection undoes it.
MIN_NORMAL_COSINE = 0.3  # Between a vertex and a point on its own side of a wall.
FIT_ITERATION_COUNT = 3  # Each about halves the rounding of sharp edges.
# The simplified mesh stays about this close to the fitted one, so it does not follow the noise.
SIMPLIFICATION_VOXELS, SIMPLIFICATION_SIGMAS = 0.12, 3.0


@dataclass(frozen=True, slots=True, eq=False)
class Reconstruction:
    """A closed mesh, and the points that it was built from. Away from them, its surface is an estimate."""

    model: Model
    measured_points: Points  # In the model's frame.

    def select_measured(self, points: Points) -> Bools:
        """Return a mask of the (n, 3) `points` on the mesh that lie where the surface was measured."""
        tree = build_kd_tree(self.measured_points)
        radius_mm = MEASURED_RADIUS_SPACINGS * estimate_spacing(tree)
        return np.asarray(np.isfinite(tree.query(points, distance_upper_bound=radius_mm)[0]))


def reconstruct_solid(scanned: ScannedObject) -> Reconstruction | None:
    """Return the solid that `scanned` bounds, or None if it bounds none. A support plane becomes z = 0."""
    from manifold3d import Manifold, Mesh64

    points = _transform_to_own_frame(scanned)[sample_indices(len(scanned.points), MAX_POINT_COUNT)]
    tree, is_supported = build_kd_tree(points), scanned.support_plane is not None
    spacing_mm = estimate_spacing(tree)
    normals = orient_normals(
        points,
        points,
        estimate_normals(tree, points, scanned.noise_mm),
        spacing_mm,
        scanned.noise_mm,
        np.array([0.0, 0.0, 1.0]) if is_supported else None,
    ).normals
    voxel_mm = max(scanned.size_mm / MAX_GRID_SIDE, spacing_mm)
    low = points.min(axis=0)
    if is_supported:
        low[2] = voxel_mm / 2  # The lowest voxel's underside is the support plane.
    origin = low - PADDING_VOXELS * voxel_mm
    solid = _extract_solid(_compute_depth_field((points - origin) / voxel_mm, normals, is_supported))
    if solid is None:
        return None
    mesh = solid.to_mesh64()
    vertices = origin + voxel_mm * np.array(mesh.vert_properties[:, :3])
    triangles = np.array(mesh.tri_verts, np.int32)
    vertices = _project_to_points(
        Model(vertices, triangles), tree, normals, MEASURED_RADIUS_SPACINGS * voxel_mm
    )
    for _ in range(FIT_ITERATION_COUNT):
        vertices = _fit_to_points(vertices, triangles, points, voxel_mm)
    projected = Manifold(Mesh64(vertices, triangles.astype(np.uint64)))
    simplified = projected.simplify(
        max(SIMPLIFICATION_VOXELS * voxel_mm, SIMPLIFICATION_SIGMAS * scanned.noise_mm)
    )
    # The convex hull trims the spikes that wrong normals leave, on which the part would seem to rest.
    hull = Manifold.hull_points(np.vstack([points, points * (1, 1, 0)]) if is_supported else points)
    mesh = (simplified ^ hull).to_mesh64()
    return Reconstruction(
        Model(np.array(mesh.vert_properties[:, :3], float), np.array(mesh.tri_verts, np.int32)), points
    )


def _transform_to_own_frame(scanned: ScannedObject) -> Points:
    """Return the points along their principal axes, with z as the height above any support plane."""
    points, plane = scanned.points - scanned.points.mean(axis=0), scanned.support_plane
    if plane is None:
        first, second, _ = compute_principal_axes(points)
        return np.asarray(points @ np.array([first, second, np.cross(first, second)]).T)
    in_plane = build_frame_along(plane.up)[:2]
    first = np.linalg.eigh(np.cov(in_plane @ points.T))[1][:, -1] @ in_plane
    return np.column_stack(
        [points @ first, points @ np.cross(plane.up, first), plane.compute_heights(scanned.points)]
    )


def _compute_depth_field(points: Points, normals: Points, is_supported: bool) -> Floats:
    """Return each voxel's signed depth, up to 1, below the (n, 3) `points` with outward `normals`.

    All lengths are in voxels.
    Where no point decides, a supported object is solid from its highest point down to the support plane.
    """
    from scipy import ndimage

    cells = np.rint(points).astype(int).clip(0)
    shape = tuple(cells.max(axis=0) + PADDING_VOXELS + 1)
    point_indices = np.full(shape, -1)
    point_indices[tuple(cells.T)] = np.arange(len(points))
    nearest_cells = ndimage.distance_transform_edt(
        point_indices < 0, return_distances=False, return_indices=True
    )
    nearest = point_indices[tuple(nearest_cells)]
    offsets = np.moveaxis(np.indices(shape), 0, -1) - points[nearest]
    heights = np.einsum("...i,...i", offsets, normals[nearest])
    is_inside: Bools = heights < 0
    squared_distances = np.einsum("...i,...i", offsets, offsets)
    if is_supported:
        squared_laterals = squared_distances - heights**2
        is_decided = squared_laterals < (MAX_LATERAL_VOXELS + np.abs(heights)) ** 2
        tops = np.zeros(shape[:2])
        np.maximum.at(tops, tuple(cells[:, :2].T), points[:, 2])
        is_below_top = np.arange(shape[2]) < ndimage.grey_closing(tops, size=3)[..., None]
        is_inside = is_below_top & (is_inside | ~is_decided)
    else:
        is_inside &= (
            _count_enclosing_sides(ndimage.binary_dilation(point_indices >= 0)) >= MIN_ENCLOSING_SIDES
        )
    signs = np.where(is_inside, 1.0, -1.0)
    is_exact = (squared_distances < MAX_EXACT_DISTANCE_VOXELS**2) & (is_inside == (heights < 0))
    field = np.where(is_exact, (DILATION_VOXELS - heights).clip(-1, 1), ndimage.gaussian_filter(signs, 0.8))
    inner = np.s_[1:-1, 1:-1, PADDING_VOXELS if is_supported else 1 : -1]
    bounded = np.full(shape, -1.0)
    bounded[inner] = field[inner]
    return bounded


def _count_enclosing_sides(is_surface: Bools) -> Ints:
    """Return for each voxel how many of the six axis directions meet a voxel of the mask `is_surface`."""
    counts = np.zeros(is_surface.shape, np.intp)
    for axis in range(3):
        counts += np.logical_or.accumulate(is_surface, axis)
        counts += np.flip(np.logical_or.accumulate(np.flip(is_surface, axis), axis), axis)
    return counts


def _extract_solid(field: Floats) -> Manifold | None:
    """Return the largest component in which `field` is positive, in voxel units, or None if there is none."""
    from manifold3d import Manifold
    from scipy import ndimage

    # The nodes of the body-centred grid are the voxel centres, and the corners half way between them.
    padded = np.pad(field, 1, constant_values=-1)
    centres, corners = padded.tolist(), ndimage.uniform_filter(padded, 2, mode="nearest").tolist()

    def get_depth(x: float, y: float, z: float) -> float:
        if abs(x - round(x)) < 0.25:
            return centres[round(x) + 1][round(y) + 1][round(z) + 1]  # type: ignore[no-any-return]
        return corners[int(x + 2)][int(y + 2)][int(z + 2)]  # type: ignore[no-any-return]

    solid = Manifold.level_set(get_depth, [0, 0, 0, *(np.array(field.shape) - 2).tolist()], 1.0)
    return None if solid.is_empty() else max(solid.decompose(), key=Manifold.volume)


def _project_to_points(mesh: Model, tree: KdTree, normals: Points, radius_mm: float) -> Points:
    """Return the vertices of `mesh`, with those within `radius_mm` of the cloud in `tree` moved on to it.

    Only the points whose `normals` agree with a vertex's count, so the two sides of a thin wall stay apart.
    """
    directions = _sum_at_vertices(
        mesh.triangles, (mesh.normals * mesh.areas[:, None])[:, None], len(mesh.vertices)
    )
    directions /= np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-12)
    distances, neighbours = query_nearest_neighbours(tree, mesh.vertices, PROJECTION_NEIGHBOUR_COUNT)
    cosines = np.vecdot(normals[neighbours], directions[:, None])
    weights = (cosines > MIN_NORMAL_COSINE) * (distances < radius_mm) / (distances + radius_mm / 10) ** 4
    heights = np.vecdot(tree.data[neighbours] - mesh.vertices[:, None], normals[neighbours])
    steps = np.einsum("nk,nki->ni", weights * heights, normals[neighbours])
    return np.asarray(mesh.vertices + steps / np.maximum(weights.sum(axis=1, keepdims=True), 1e-30))


def _fit_to_points(vertices: Points, triangles: Ints, points: Points, radius_mm: float) -> Points:
    """Return `vertices`, each moved by the mean offset of the `points` nearest to its `triangles`."""
    closest = Surface(vertices, triangles).find_closest_points(points, max_distance_mm=radius_mm)
    is_near = closest.triangles >= 0
    corners, offsets = triangles[closest.triangles[is_near]], (points - closest.points)[is_near]
    # Weights fall from 1 at a vertex, and grow with the offset, so that an edge's few points prevail.
    corner_distances = np.linalg.norm(
        vertices[corners] - closest.points[is_near, None], axis=2, keepdims=True
    )
    weights = (closest.distances[is_near, None, None] + 1e-9) / (1 + (3 * corner_distances / radius_mm) ** 2)
    totals = _sum_at_vertices(corners, weights, len(vertices))
    steps = _sum_at_vertices(corners, weights * offsets[:, None], len(vertices))
    return np.asarray(vertices + steps / np.maximum(totals, 1e-30))


def _sum_at_vertices(triangles: Ints, values: Floats, vertex_count: int) -> Floats:
    """Return the (vertex_count, k) sums of `values`, which broadcast to (len(triangles), 3, k)."""
    sums = np.zeros((vertex_count, values.shape[-1]))
    np.add.at(sums, triangles, values)
    return sums
