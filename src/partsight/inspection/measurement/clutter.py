"""Detection of scan points that are not on the part: the support plane, other objects and outliers.

Burrs and lumps are connected to the part, and so are kept.
"""

from dataclasses import replace

import numpy as np

from partsight.geometry.arrays import Bools, Floats, Ints, Points, Pose
from partsight.geometry.connected_components import label_connected_components
from partsight.geometry.fitting.linear import estimate_robust_sigma
from partsight.geometry.mesh.face_adjacency import compute_covered_angle, group_indices_by_label
from partsight.geometry.point_cloud.kd_tree import KdTree
from partsight.geometry.point_cloud.sampling import (
    build_kd_tree,
    estimate_noise,
    estimate_spacing,
    sample_indices,
)
from partsight.geometry.point_cloud.support_plane import SupportPlane, fit_dominant_plane
from partsight.geometry.point_cloud.voxel_hash import compute_voxel_keys
from partsight.geometry.pose import apply_pose, rotate_vectors
from partsight.inspection.features.nominal import NominalModel
from partsight.inspection.measurement.correspondences import Correspondences, find_correspondences

# Fractions of the part's size.
MIN_SUPPORT_DISTANCE = 0.02  # Support plane candidates start at this distance; flash and burrs are nearer.
# The model may penetrate the plane this far, since a faulty part may be smaller.
MAX_SUPPORT_PENETRATION = 0.015
# A one-sided sheet (flash) or two-sided sheet (brim) that ends within these may be the part.
MAX_FLASH_WIDTH, MAX_BRIM_WIDTH = 0.06, 0.2

MAX_PLANE_COUNT = 3  # A wall or another part may have more points than the support plane.
PLANE_SAMPLE_COUNT = 3000  # Bounds the time to score plane hypotheses.
MIN_SUPPORT_POINT_COUNT = 40  # Fewer points can be coplanar by chance.
# A support plane surrounds the part; the face of a longer part lies to one side.
MIN_SURROUNDING_ANGLE = np.radians(150)
MAX_COPLANAR_FRACTION = 0.7  # Of the part's own points: with more, the plane is the face of a wider part.
SUPPORT_SIGMAS = 4.5  # Noise leaves a few points in a million beyond this.
STEP_SIGMAS = 3.0 * 2**0.5  # Between the heights of two points of one surface.
# Of neighbours in plan: about half lie on opposite sides of a sheet seen from both.
MIN_TWO_SIDED_FRACTION = 0.25
EDGE_QUANTILE = 0.98  # Of a sheet's distances from the part: its width, ignoring outliers.
PARALLEL_COSINE = 0.99  # About 8 degrees.
# A scan from above shows the support plane along the resting face's boundary; one from below shows most
# of the face.
MIN_UNDERSIDE_COVERAGE = 0.5  # Of its area, within COVERAGE_SPACINGS of a point.
MIN_UNDERSIDE_DENSITY = 0.25  # Of the plane's point density. Decides for a face as narrow as that radius.
COVERAGE_SPACINGS = 2.5
SPACING_SAMPLE_COUNT = 50_000  # Bounds the time to estimate the support plane's point spacing.
LINK_COUNT = 8  # Neighbours per point in the connectivity graph.
MIN_ATTACHED_POINT_COUNT = 3  # A smaller component that touches the surface is treated as outliers.
# The same for a component that does not touch it: inside the material, or over a gap.
MIN_DETACHED_POINT_COUNT = 12


def find_support_plane(
    nominal: NominalModel, correspondences: Correspondences, tolerance_mm: float
) -> SupportPlane | None:
    """Return the plane that surrounds and supports the part, in the CAD frame, or None.

    The plane is marked as uncertain if it could also be flash or a brim.
    """
    distant = correspondences[
        correspondences.deviations > max(MIN_SUPPORT_DISTANCE * nominal.size_mm, 2 * tolerance_mm)
    ]
    distant_points = distant.points
    if len(distant_points) < MIN_SUPPORT_POINT_COUNT:
        return None
    kd_tree = build_kd_tree(distant_points)
    # Either estimate can overstate the noise: on a thin brim, or with the plane close to a thin part.
    near_deviations = correspondences.deviations[
        np.abs(correspondences.deviations) < MAX_SUPPORT_PENETRATION * nominal.size_mm
    ]
    min_noise_mm = max(
        min(estimate_robust_sigma(near_deviations), estimate_noise(kd_tree)), tolerance_mm / 20
    )
    part_points = correspondences.points[np.abs(correspondences.deviations) < tolerance_mm + 3 * min_noise_mm]
    samples = distant_points[sample_indices(len(distant_points), PLANE_SAMPLE_COUNT)]
    for _ in range(MAX_PLANE_COUNT):
        plane = fit_dominant_plane(kd_tree, samples, min_noise_mm)
        is_on_plane = plane.find_inliers(samples)
        if (
            is_on_plane.sum() < MIN_SUPPORT_POINT_COUNT
            or plane.noise_mm > MAX_SUPPORT_PENETRATION * nominal.size_mm / 2
        ):
            break
        up = plane.up * np.copysign(1.0, plane.compute_heights(nominal.centre))
        support_plane = SupportPlane(plane.origin, up, plane.noise_mm)
        x, y = (
            support_plane.project_points(samples[is_on_plane]) - support_plane.project_points(nominal.centre)
        ).T
        if (
            support_plane.compute_heights(nominal.model.vertices).min()
            > -MAX_SUPPORT_PENETRATION * nominal.size_mm - tolerance_mm
            and compute_covered_angle(np.arctan2(y, x)) > MIN_SURROUNDING_ANGLE
            and support_plane.find_inliers(part_points).sum() < MAX_COPLANAR_FRACTION * len(part_points)
        ):
            sheet = distant[select_support_points(support_plane, distant_points, tolerance_mm)]
            if (
                support_plane.compute_heights(nominal.model.vertices).min()
                > MIN_SUPPORT_DISTANCE * nominal.size_mm
            ):
                return support_plane  # Flash touches the part, and a table under a fixture does not.
            relative_width = np.quantile(sheet.deviations, EDGE_QUANTILE) / nominal.size_mm
            is_two_sided = is_two_sided_sheet(support_plane, sheet.points, min_noise_mm)
            if is_two_sided and relative_width < MAX_BRIM_WIDTH:
                return None
            return replace(
                support_plane, is_certain=bool(not is_two_sided and relative_width > MAX_FLASH_WIDTH)
            )
        if len(samples := samples[~is_on_plane]) < MIN_SUPPORT_POINT_COUNT:
            break
    return None


def is_two_sided_sheet(support_plane: SupportPlane, points: Points, noise_mm: float) -> bool:
    """Return whether (n, 3) `points` sample both sides of a sheet: a warped plane has one height per
    location.
    """
    projected, heights = support_plane.project_points(points), support_plane.compute_heights(points)
    steps = heights - heights[build_kd_tree(projected).query(projected, [2])[1][:, 0]]
    return bool(np.mean(np.abs(steps) > STEP_SIGMAS * noise_mm) > MIN_TWO_SIDED_FRACTION)


def transform_support_plane(support_plane: SupportPlane, pose: Pose) -> SupportPlane:
    """Return `support_plane` moved by the 4 x 4 `pose`."""
    return replace(
        support_plane,
        origin=apply_pose(pose, support_plane.origin),
        up=rotate_vectors(pose, support_plane.up),
    )


def compute_support_margin(support_plane: SupportPlane, tolerance_mm: float) -> float:
    """Return the height in mm above `support_plane` within which points belong to it."""
    return max(SUPPORT_SIGMAS * support_plane.noise_mm, tolerance_mm / 2)


def select_support_points(support_plane: SupportPlane, points: Points, tolerance_mm: float) -> Bools:
    """Return a mask of the (n, 3) `points` on `support_plane`.

    Points well below it are excluded, since they may be the second side of a flange.
    """
    margin_mm, heights = (
        compute_support_margin(support_plane, tolerance_mm),
        support_plane.compute_heights(points),
    )
    return (heights < margin_mm) & (heights > -2 * margin_mm)


def select_underside_points(nominal: NominalModel, points: Points, up: Floats, margin_mm: float) -> Bools:
    """Return a mask of the (n, 3) support plane `points` that lie on a resting face which was scanned.

    `up` is the plane's normal in the CAD frame, and `margin_mm` the maximum distance from the model.
    """
    is_underside = nominal.surface.find_closest_points(points, max_distance_mm=margin_mm).triangles >= 0
    matches = find_correspondences(nominal, points[is_underside])
    is_parallel = matches.is_over_face & (np.abs(matches.normals @ up) > PARALLEL_COSINE)
    is_underside[is_underside] = is_parallel
    if not is_underside.any():
        return is_underside
    matches = matches[is_parallel]
    sample = points[sample_indices(len(points), SPACING_SAMPLE_COUNT)]
    spacing_mm = estimate_spacing(build_kd_tree(sample)) * np.sqrt(len(sample) / len(points))
    surface_samples, face_count = nominal.surface_samples, nominal.face_count
    distances = build_kd_tree(matches.closest_points).query(
        surface_samples.points, distance_upper_bound=COVERAGE_SPACINGS * spacing_mm
    )[0]
    covered_areas = np.bincount(
        surface_samples.faces, surface_samples.areas * np.isfinite(distances), face_count
    )
    point_areas = np.bincount(matches.faces, minlength=face_count) * spacing_mm**2
    # A curved face touches the plane along a line, so only its area within the margin counts.
    is_resting = (np.abs(surface_samples.normals @ up) > PARALLEL_COSINE) & (
        np.abs(surface_samples.points @ up - np.median(matches.closest_points @ up)) < 2 * margin_mm
    )
    resting_areas = np.bincount(surface_samples.faces, surface_samples.areas * is_resting, face_count)
    is_scanned = (covered_areas >= MIN_UNDERSIDE_COVERAGE * resting_areas) & (
        point_areas >= MIN_UNDERSIDE_DENSITY * resting_areas
    )
    is_underside[is_underside] = is_scanned[matches.faces]
    return is_underside


def cluster_points(points: Points, link_distance_mm: float, min_count: int) -> list[Ints]:
    """Return the indices of each cluster of at least `min_count` of the (n, 3) `points`, largest first.

    Points within about `link_distance_mm` are connected.
    """
    if len(points) < min_count:
        return []
    # One point per voxel bounds the pairs, however dense the scan is along its lines.
    keys = compute_voxel_keys(points, points[0], link_distance_mm / 3)
    _, representatives, voxels = np.unique(keys, return_index=True, return_inverse=True)
    pairs = build_kd_tree(points[representatives]).find_pairs(link_distance_mm)
    labels = label_connected_components(len(representatives), *pairs)[voxels]
    clusters = group_indices_by_label(labels, int(labels.max()) + 1)
    return sorted((cluster for cluster in clusters if len(cluster) >= min_count), key=len, reverse=True)


def find_disconnected_points(
    correspondences: Correspondences, kd_tree: KdTree, max_deviation_mm: float, link_distance_mm: float
) -> tuple[Bools, int]:
    """Return a mask of the points that are disconnected from the part, and the largest such component's size.

    Only points beyond `max_deviation_mm` qualify. Points within `link_distance_mm` of each other are
    connected. `kd_tree` indexes the points of `correspondences`.
    """
    indices = np.flatnonzero(np.abs(correspondences.deviations) > max_deviation_mm)
    _, neighbours = kd_tree.query(
        correspondences.points[indices], LINK_COUNT + 1, distance_upper_bound=link_distance_mm
    )
    node_of_point = np.full(len(correspondences) + 1, -1, np.int32)
    node_of_point[indices] = np.arange(len(indices))
    neighbour_nodes = node_of_point[neighbours]
    labels = label_connected_components(
        len(indices), np.nonzero(neighbour_nodes >= 0)[0], neighbour_nodes[neighbour_nodes >= 0]
    )
    deviations, sizes = correspondences.deviations[indices], np.bincount(labels)
    is_attached = np.bincount(labels, np.abs(deviations) < max_deviation_mm + link_distance_mm) > 0
    is_internal = np.bincount(labels, deviations < 0) >= MIN_DETACHED_POINT_COUNT
    is_disconnected = ~(is_attached & (sizes >= MIN_ATTACHED_POINT_COUNT) | is_internal)
    inlier_counts = np.bincount(
        correspondences.faces[node_of_point[:-1] < 0], minlength=correspondences.faces.max() + 1
    )
    for label in np.flatnonzero(is_disconnected & (sizes >= MIN_DETACHED_POINT_COUNT)):
        is_disconnected[label] = not _is_lump_top(
            correspondences[indices[labels == label]], kd_tree, inlier_counts, link_distance_mm
        )
    mask = np.zeros(len(correspondences), bool)
    mask[indices] = is_disconnected[labels]
    return mask, int(sizes[is_disconnected].max(initial=0))


def _is_lump_top(
    component: Correspondences, kd_tree: KdTree, inlier_counts: Ints, link_distance_mm: float
) -> bool:
    """Return whether `component` lies over a gap in an otherwise scanned face, as a steep lump's top does.

    `inlier_counts` holds the number of in-tolerance points on each face.
    """
    is_over_gap = (
        kd_tree.query(component.closest_points, distance_upper_bound=link_distance_mm / 2)[0]
        > link_distance_mm / 2
    )
    is_wider_than_high = np.median(component.deviations) < np.linalg.norm(
        np.ptp(component.closest_points, axis=0)
    )
    return bool(
        is_wider_than_high
        and np.mean(component.is_over_face & is_over_gap & (inlier_counts[component.faces] > len(component)))
        > 0.5
    )
