"""Clustering of a scan into objects, without the support plane and outliers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from partsight.errors import InputError
from partsight.geometry.arrays import Bools, Floats, Ints, Points
from partsight.geometry.connected_components import label_connected_components
from partsight.geometry.fitting.linear import compute_median
from partsight.geometry.point_cloud.sampling import (
    build_kd_tree,
    compute_principal_axes,
    downsample_by_voxel,
    estimate_noise,
    estimate_spacing,
    query_nearest_neighbours,
    sample_indices,
)
from partsight.geometry.point_cloud.support_plane import (
    MIN_SHAPE_POINT_COUNT,
    SupportPlane,
    find_support_plane,
)
from partsight.geometry.point_cloud.voxel_hash import (
    compute_neighbour_keys,
    compute_voxel_keys,
    find_first_occurrences,
    find_key_indices,
)
from partsight.geometry.rows import take_rows
from partsight.geometry.scan import Scan

WORKING_POINT_COUNT = 70_000  # This many are clustered; the rest take their neighbours' labels.
OUTLIER_NEIGHBOUR_COUNT = 5  # A point's sparsity is its mean distance to this many neighbours.
MAX_LOCAL_SPARSITY_RATIO = 2.2  # An outlier's sparsity, over that of its neighbours.
# Over the median: far from the surface, an outlier's neighbours are outliers too.
MAX_GLOBAL_SPARSITY_RATIO = 5.0
# The voxel side for connectivity; spans the sparser points of oblique walls.
VOXEL_SPACINGS = 2.5
MIN_COMPONENT_POINT_COUNT = 6  # Outliers seldom form larger clusters.
# Of the larger cluster's size. Without a support plane, closer clusters are one part.
MAX_MERGE_DISTANCE_FRACTION = 0.3
SHADOW_LENGTH_RATIO = 1.5  # Of a cluster's height: scanner elevation is seldom below 35 degrees.
MAX_HEIGHT_MAP_PIXELS = 600  # Per side; bounds the time of the distance transform.
MAX_COMPONENT_COUNT = 200  # Bounds the time on a fragmented scan; smaller clusters are outliers.
DISTANCE_SAMPLE_COUNT = 300  # Per cluster; their spacing is well below the merge distance.
SIZE_SAMPLE_COUNT = 3000  # Bounds the time of the size estimate.
# Of the largest object's point count. The limit is lower on a support plane, which shows that a small object
# is separate.
MIN_OBJECT_FRACTION, MIN_SUPPORTED_OBJECT_FRACTION = 0.02, 0.002
# Half of the 26 neighbours, which links each pair of voxels once.
_FORWARD_KEY_OFFSETS = np.sort(compute_neighbour_keys(np.zeros(1, np.int64))[0])[-13:]


@dataclass(frozen=True, eq=False)
class ScannedObject:
    """The points of one object in a scan."""

    points: Points  # In the scan's frame.
    indices: Ints  # Their indices in the scan, ascending.
    noise_mm: float  # The estimated noise sigma.
    support_plane: SupportPlane | None
    scene: Points  # A sample of the scan, with the support plane and without outliers.

    @cached_property
    def size_mm(self) -> float:
        """The diagonal of the principal-axis bounding box."""
        points = self.points[sample_indices(len(self.points), SIZE_SAMPLE_COUNT)]
        return float(np.linalg.norm(np.ptp(points @ compute_principal_axes(points).T, axis=0)))

    def merge_with(self, *others: ScannedObject) -> ScannedObject:
        """Return the union of this object and `others`, in scan order."""
        indices = np.concatenate([cluster.indices for cluster in (self, *others)])
        points, order = np.concatenate([cluster.points for cluster in (self, *others)]), np.argsort(indices)
        return replace(self, points=points[order], indices=indices[order])

    def scale_by(self, factor: float) -> ScannedObject:
        """Return a copy with all lengths multiplied by `factor`."""
        support_plane = self.support_plane and SupportPlane(
            factor * self.support_plane.origin, self.support_plane.up, factor * self.support_plane.noise_mm
        )
        return ScannedObject(
            factor * self.points, self.indices, factor * self.noise_mm, support_plane, factor * self.scene
        )


class ScanSegmenter:
    """The segmentation hypotheses of a scan.

    There are several because shape alone cannot distinguish a boss on a plate from a part on a support plane.
    """

    def __init__(self, scan: Scan) -> None:
        self._points = scan.points
        self._working_indices = _select_working_indices(scan)
        # In k-d tree order, neighbours are close in memory, which halves the query time.
        self._working_indices = self._working_indices[
            build_kd_tree(take_rows(scan.points, self._working_indices)).indices
        ]
        tree = build_kd_tree(take_rows(scan.points, self._working_indices))
        self._spacing_mm, self._noise_mm = estimate_spacing(tree), estimate_noise(tree)
        distances, neighbours = query_nearest_neighbours(tree, tree.data, OUTLIER_NEIGHBOUR_COUNT + 1)
        self._is_outlier = _find_outliers(distances, neighbours)
        self._inliers = take_rows(tree.data, inliers := np.flatnonzero(~self._is_outlier))
        self._support_plane = find_support_plane(
            tree, neighbours.take(inliers, axis=0), self._spacing_mm, self._noise_mm
        )

    def iterate_segmentations(self) -> Iterator[list[ScannedObject]]:
        """Yield segmentation hypotheses, most probable first; each lists its objects largest first."""
        support_plane, alternative_plane = (
            (self._support_plane, None)
            if self._support_plane and self._support_plane.is_certain
            else (None, self._support_plane)
        )
        primary_objects = (
            self._extract_objects(support_plane)
            or self._extract_objects(None)
            or [self._create_whole_scan_object()]
        )
        yield from _iterate_separate_and_merged(primary_objects)
        if self._support_plane:
            yield from _iterate_separate_and_merged(self._extract_objects(alternative_plane))
        if len(objects := self._extract_objects(support_plane, merge=False)) > len(primary_objects):
            yield objects

    def _create_whole_scan_object(self) -> ScannedObject:
        return ScannedObject(self._points, np.arange(len(self._points)), self._noise_mm, None, self._inliers)

    def _extract_objects(
        self, support_plane: SupportPlane | None, *, merge: bool = True
    ) -> list[ScannedObject]:
        """Return the objects above `support_plane`, largest first; `merge` joins the clusters of one part."""
        points = (
            self._inliers[support_plane.find_points_above(self._inliers)] if support_plane else self._inliers
        )
        voxel_mm = VOXEL_SPACINGS * self._spacing_mm
        clusters = find_voxel_components(points, voxel_mm)
        if not clusters:
            return []
        if not merge:
            groups: Ints = np.arange(len(clusters))
        elif support_plane:
            groups = _group_by_shadow(
                clusters, self._inliers[support_plane.find_inliers(self._inliers)], support_plane, voxel_mm
            )
        else:
            groups = _group_by_distance(clusters)
        labels = _propagate_labels(clusters, groups, self._points, support_plane, voxel_mm)
        labels[self._working_indices[self._is_outlier]] = -1
        counts = np.bincount(labels + 1)[1:]
        # A warped support plane overestimates the noise.
        noise_mm = min(support_plane.noise_mm, 2 * self._noise_mm) if support_plane else self._noise_mm
        min_point_count = max(
            MIN_SHAPE_POINT_COUNT,
            (MIN_SUPPORTED_OBJECT_FRACTION if support_plane else MIN_OBJECT_FRACTION) * counts.max(),
        )
        members = [
            np.flatnonzero(labels == label)
            for label in np.argsort(-counts, kind="stable")
            if counts[label] >= min_point_count
        ]
        return [
            ScannedObject(take_rows(self._points, indices), indices, noise_mm, support_plane, self._inliers)
            for indices in members
        ]


def _iterate_separate_and_merged(objects: list[ScannedObject]) -> Iterator[list[ScannedObject]]:
    """Yield `objects` if there are any, then their union if there are several."""
    if objects:
        yield objects
    if len(objects) > 1:
        yield [objects[0].merge_with(*objects[1:])]


def _select_working_indices(scan: Scan) -> Ints:
    """Return the indices of a subsample of `scan`, without duplicate points.

    Raise InputError if too few remain.
    """
    indices = sample_indices(len(scan.points), WORKING_POINT_COUNT)
    if len(indices):
        points = take_rows(scan.points, indices)
        size_mm = compute_median(
            np.max([np.abs(column - compute_median(column)) for column in points.T], axis=0)
        )
        indices = indices[downsample_by_voxel(points, size_mm / 10_000)] if size_mm > 0 else indices[:1]
    if len(indices) < MIN_SHAPE_POINT_COUNT:
        raise InputError(
            f"{scan.name} has only {len(indices)} distinct points, and a shape needs at least"
            f" {MIN_SHAPE_POINT_COUNT}; scan the part again or export it without downsampling."
        )
    return indices


def _find_outliers(distances: Floats, neighbours: Ints) -> Bools:
    """Return a mask of the statistical outliers, from the (n, k) results of a nearest-neighbour query.

    Sparsity is compared with the neighbours', so the points of a defect are retained.
    """
    sparsity = distances[:, 1:].mean(axis=1)
    local_sparsity, median_sparsity = sparsity[neighbours[:, 1:]].mean(axis=1), np.median(sparsity)
    return np.asarray(
        (sparsity > MAX_LOCAL_SPARSITY_RATIO * local_sparsity)
        | (sparsity > MAX_GLOBAL_SPARSITY_RATIO * median_sparsity)
    )


def find_voxel_components(points: Points, voxel_mm: float) -> list[Points]:
    """Return the (n, 3) `points` split by 26-connectivity of voxels of side `voxel_mm`, largest first."""
    if len(points) == 0:
        return []
    keys = compute_voxel_keys(points, points[0], voxel_mm)
    voxels = np.sort(keys[find_first_occurrences(keys) == np.arange(len(keys))])
    neighbour_indices = find_key_indices(voxels, voxels[:, None] + _FORWARD_KEY_OFFSETS)
    labels = label_connected_components(
        len(voxels), np.nonzero(neighbour_indices >= 0)[0], neighbour_indices[neighbour_indices >= 0]
    )[find_key_indices(voxels, keys)]
    counts = np.bincount(labels)
    largest = np.argsort(-counts, kind="stable")[:MAX_COMPONENT_COUNT]
    return [
        take_rows(points, np.flatnonzero(labels == label))
        for label in largest
        if counts[label] >= MIN_COMPONENT_POINT_COUNT
    ]


def _group_by_distance(clusters: list[Points]) -> Ints:
    """Return a group label for each of `clusters`, joining close ones, which occlusion may have split."""
    cluster_samples = [cluster[sample_indices(len(cluster), DISTANCE_SAMPLE_COUNT)] for cluster in clusters]
    all_samples, starts = np.concatenate(cluster_samples), np.cumsum([0, *map(len, cluster_samples[:-1])])
    links = []
    for index, samples in enumerate(cluster_samples):
        size_mm = 2 * np.linalg.norm(samples - samples.mean(axis=0), axis=1).max()
        distances, _ = build_kd_tree(samples).query(
            all_samples, distance_upper_bound=MAX_MERGE_DISTANCE_FRACTION * size_mm
        )
        links += [(index, other) for other in np.flatnonzero(np.minimum.reduceat(distances, starts) < np.inf)]
    return label_connected_components(len(clusters), *np.array(links).T)


def _group_by_shadow(
    clusters: list[Points], plane_points: Points, support_plane: SupportPlane, voxel_mm: float
) -> Ints:
    """Return a group label for each of `clusters`, joining those with no `plane_points` between them."""
    import cv2

    points = np.concatenate(clusters)
    planar_points, heights = support_plane.project_points(points), support_plane.compute_heights(points)
    margin_mm = SHADOW_LENGTH_RATIO * heights.max() + 2 * voxel_mm
    corner, span = planar_points.min(axis=0) - margin_mm, np.ptp(planar_points, axis=0) + 2 * margin_mm
    pixel_mm = max(voxel_mm, span.max() / MAX_HEIGHT_MAP_PIXELS)
    height_map = np.zeros((span / pixel_mm).astype(int) + 1)

    def compute_pixel_indices(positions: Floats) -> tuple[Ints, ...]:
        return tuple(
            np.clip((positions - corner) / pixel_mm, 0, np.array(height_map.shape) - 1).astype(int).T
        )

    np.maximum.at(height_map, compute_pixel_indices(planar_points), heights)
    is_empty = height_map == 0
    distances_px, nearest = cv2.distanceTransformWithLabels(
        is_empty.view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    shadow = pixel_mm * distances_px < SHADOW_LENGTH_RATIO * height_map[~is_empty][nearest - 1]
    shadow[compute_pixel_indices(support_plane.project_points(plane_points))] = False
    count, regions = cv2.connectedComponents((shadow | ~is_empty).view(np.uint8))
    cluster_of_point = np.repeat(np.arange(len(clusters)), [len(cluster) for cluster in clusters])
    region_of_point = len(clusters) + regions[compute_pixel_indices(planar_points)] - 1
    return label_connected_components(len(clusters) + count, cluster_of_point, region_of_point)[
        : len(clusters)
    ]


def _propagate_labels(
    clusters: list[Points], groups: Ints, points: Points, support_plane: SupportPlane | None, voxel_mm: float
) -> Ints:
    """Return for each of `points` the group of the cluster in or next to its voxel, or -1."""
    origin = clusters[0][0]
    keys = compute_voxel_keys(np.concatenate(clusters), origin, voxel_mm)
    first = np.flatnonzero(find_first_occurrences(keys) == np.arange(len(keys)))
    # A look-up finds the first occurrence, so a voxel's own group precedes those of its neighbours.
    dilated_keys = compute_neighbour_keys(keys[first]).T.ravel()
    group_of_voxel = np.repeat(groups.astype(np.int32), [len(cluster) for cluster in clusters])[first]
    group_of_key = np.append(np.tile(group_of_voxel, len(dilated_keys) // len(first)), np.int32(-1))
    labels = np.full(len(points), -1, np.int32)
    indices = support_plane.find_points_above(points) if support_plane else slice(None)
    labels[indices] = group_of_key[
        find_key_indices(dilated_keys, compute_voxel_keys(points[indices], origin, voxel_mm))
    ]
    return labels
