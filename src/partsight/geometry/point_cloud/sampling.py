"""Sampling and downsampling of point clouds, and estimation of their spacing, normals and noise."""

from dataclasses import dataclass

import numpy as np

from partsight.geometry.arrays import Floats, Ints, Points
from partsight.geometry.mesh.area_sampling import sample_triangle_points, select_by_area
from partsight.geometry.model import Model
from partsight.geometry.point_cloud.kd_tree import KdTree
from partsight.geometry.point_cloud.kernels import fill_farthest_point_order, fill_patch_normals
from partsight.geometry.point_cloud.voxel_hash import compute_voxel_keys, find_first_occurrences
from partsight.geometry.principal_components import compute_principal_components

NORMAL_NEIGHBOUR_COUNT = 20  # Fewer let noise tilt a normal; more round off edges.
# The inlier distance from a patch's plane, in noise sigmas plus patch radii.
SHEET_SIGMAS, SHEET_RADII = 2.0, 0.15
NOISE_NEIGHBOUR_COUNT = 16  # Leaves ten degrees of freedom beyond a quadric's six.
WALL_NEIGHBOUR_COUNT = 80  # A patch of this many is much wider than a wall too thin for the smaller one.
NOISE_QUANTILE = 0.15  # The smoothest patches: the others may cross an edge.
ONE_SHEET_RESIDUAL_SIGMAS = 0.59  # At that quantile, from the chi-squared distribution.
TWO_SHEET_RESIDUAL_SIGMAS = 0.45  # Slightly below the residual of one sheet fitted as two.
PROBE_COUNT = 400  # Estimates spacing and noise to a few per cent.
RIDGE = 1e-12  # On terms of unit norm; keeps the fit to a degenerate patch solvable.


@dataclass(frozen=True, slots=True, eq=False)
class SurfaceSamples:
    """Points on a mesh."""

    points: Points
    triangles: Ints  # The index of each point's triangle.


@dataclass(frozen=True, slots=True, eq=False)
class FarthestPointOrder:
    """Point indices in farthest-point order: every prefix covers the cloud evenly."""

    order: Ints
    radii: Floats  # No point of the cloud is further than radii[n] from the first n + 1.


def sample_surface(model: Model, count: int, rng: np.random.Generator) -> SurfaceSamples:
    """Return `count` random points on `model`, stratified by triangle area."""
    total_area = np.cumsum(model.areas)[-1]
    triangles = select_by_area(model.areas, (np.arange(count) + rng.random(count)) * (total_area / count))
    return SurfaceSamples(sample_triangle_points(model.vertices[model.triangles[triangles]], rng), triangles)


def sample_indices(population_size: int, max_count: int) -> Ints:
    """Return up to `max_count` sorted indices below `population_size`, drawn with a fixed seed."""
    if population_size <= max_count:
        return np.arange(population_size)
    return np.sort(np.random.default_rng(0).choice(population_size, max_count, replace=False, shuffle=False))


def sample_strata(population_size: int, max_count: int) -> Ints:
    """Return one index from each of up to `max_count` equal runs below `population_size`, with a fixed seed.

    It is more even than `sample_indices`, and several times as quick for a large sample.
    """
    if population_size <= max_count:
        return np.arange(population_size)
    bounds = np.arange(max_count + 1) * population_size // max_count
    return bounds[:-1] + (np.random.default_rng(0).random(max_count) * np.diff(bounds)).astype(np.int64)


def sample_farthest_points(points: Points, count: int) -> FarthestPointOrder:
    """Select up to `count` of the (n, 3) `points` by farthest-point sampling, in O(n * count) time."""
    count = min(count, len(points))
    coordinates = np.ascontiguousarray((points - points[0]).T, np.float32)
    order, radii = np.empty(count, np.int64), np.empty(count)
    fill_farthest_point_order(coordinates, np.full(len(points), np.inf, np.float32), order, radii)
    return FarthestPointOrder(order, radii)


def downsample_by_voxel(points: Points, voxel_mm: float) -> Ints:
    """Return the sorted indices of one of the (n, 3) `points` in each occupied voxel of side `voxel_mm`."""
    first_indices = find_first_occurrences(compute_voxel_keys(points, points[0], voxel_mm))
    return np.flatnonzero(first_indices == np.arange(len(points)))


def build_kd_tree(points: Points) -> KdTree:
    """Return a k-d tree of (n, 2) or (n, 3) `points`."""
    return KdTree(points)


def query_nearest_neighbours(tree: KdTree, centres: Points, count: int) -> tuple[Floats, Ints]:
    """Return the (n, count) distances and indices of the points nearest to `centres`, nearest first."""
    return tree.query_own_points(count) if centres is tree.data else tree.query(centres, range(1, count + 1))


def gather_neighbourhoods(tree: KdTree, centres: Points, count: int) -> Floats:
    """Return the (n, count, 3) points nearest to `centres`, nearest first; fewer if `tree` has fewer."""
    return np.asarray(tree.data.take(query_nearest_neighbours(tree, centres, min(count, tree.n))[1], axis=0))


def compute_principal_axes(points: Floats, weights: Floats | None = None) -> Floats:
    """Return the principal axes of (..., n, 3) `points` as rows, by descending variance."""
    return compute_principal_components(points, weights).axes


def estimate_normals(tree: KdTree, centres: Points, noise_mm: float) -> Points:
    """Return unoriented unit normals of the cloud in `tree` at the (n, 3) `centres`.

    A second, weighted fit excludes neighbours beyond an edge or on the far side of a thin wall.
    """
    patches = gather_neighbourhoods(tree, centres, NORMAL_NEIGHBOUR_COUNT) - centres[:, None]
    normals = np.empty((len(patches), 3))
    fill_patch_normals(patches, float(SHEET_SIGMAS * noise_mm), SHEET_RADII, normals)
    return normals


def estimate_spacing(tree: KdTree) -> float:
    """Return the square root of the typical surface area per point of the cloud in `tree`."""
    probes = tree.data[sample_indices(tree.n, PROBE_COUNT)]
    patches = gather_neighbourhoods(tree, probes, NORMAL_NEIGHBOUR_COUNT)
    radius = np.median(np.linalg.norm(patches[:, -1] - probes, axis=1))
    return float(radius * np.sqrt(np.pi / patches.shape[1]))


def estimate_noise(tree: KdTree) -> float:
    """Return the noise sigma of the cloud in `tree`, from surface fits to its smoothest patches."""
    patches = gather_neighbourhoods(
        tree, tree.data[sample_indices(tree.n, PROBE_COUNT)], WALL_NEIGHBOUR_COUNT
    )
    x, y, height = _project_to_principal_axes(patches[:, :NOISE_NEIGHBOUR_COUNT])
    one_sheet_residual = _compute_residual_quantile(height, x, y, x**2, x * y, y**2)
    # Both sides of a thin wall fall in one patch, and would be measured as noise.
    x, y, height = _project_to_principal_axes(patches)
    two_sheet_residual = _compute_residual_quantile(height, x, y, np.sign(height))
    return min(one_sheet_residual / ONE_SHEET_RESIDUAL_SIGMAS, two_sheet_residual / TWO_SHEET_RESIDUAL_SIGMAS)


def _project_to_principal_axes(patches: Floats) -> Floats:
    """Return the (3, n, k) coordinates of (n, k, 3) `patches` in their own principal frames."""
    offsets = patches - patches.mean(axis=1, keepdims=True)
    return np.asarray(np.moveaxis(offsets @ compute_principal_axes(offsets).swapaxes(1, 2), 2, 0))


def _compute_residual_quantile(heights: Floats, *terms: Floats) -> float:
    """Return the NOISE_QUANTILE of the RMS residuals of fitting `terms` to each row of (n, k) `heights`."""
    design = np.stack([np.ones_like(heights), *terms], axis=1)
    design /= np.sqrt(np.vecdot(design, design)).clip(min=1e-150)[..., None]
    information = design @ design.swapaxes(1, 2) + RIDGE * np.eye(design.shape[1])
    residuals = heights[..., None] - design.swapaxes(1, 2) @ np.linalg.solve(
        information, design @ heights[..., None]
    )
    return float(np.sqrt(np.quantile(np.square(residuals).mean(axis=(1, 2)), NOISE_QUANTILE)))
