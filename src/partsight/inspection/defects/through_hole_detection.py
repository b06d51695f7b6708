"""Detection of unmodelled holes, slots and notches in walls so thin that all their points are in tolerance.

Such a hole shows as a gap on both sides of the wall. Unlike a scanner dropout, it has a recessed boundary.
"""

import numpy as np

from partsight.geometry.arrays import Floats, Points
from partsight.geometry.connected_components import label_connected_components
from partsight.geometry.point_cloud.sampling import build_kd_tree, sample_indices
from partsight.geometry.pose import build_frame_along
from partsight.inspection.features.nominal import NominalModel
from partsight.inspection.measurement.deviation_field import OUTLIER_SIGMAS, DeviationField
from partsight.inspection.measurement.edge_rounding import ROUNDED_SPACINGS

MAX_WALL_TOLERANCES = 4.0  # In tolerances. Points inside a hole through a thicker wall form a surface defect.
MIN_DEPTH_FRACTION = 0.1  # Of the wall's thickness.
# Of a point's depth: some neighbour is shallower than this, unless the wall is only bowed.
MAX_NEIGHBOUR_DEPTH_FRACTION = 0.5
MAX_BOUNDARY_POINT_COUNT = 5000  # Bounds the time.
MIN_BOUNDARY_POINT_COUNT = 3  # An outlier beside a chance gap is isolated.
DIRECTION_COUNT = 12  # In which a gap is sought from each boundary point: every 30 degrees.
# In point spacings.
GAP_RADIUS = 1.1  # Random sampling leaves both sides empty within this radius at one location in 2,000.
GAP_OFFSET = 1.3  # From a boundary point to the centre of the gap.
BOUNDARY_LINK_DISTANCE = 4.0  # Gap locations this close belong to one hole.


def find_unmodelled_holes(nominal: NominalModel, field: DeviationField, face_intervals: Floats) -> Points:
    """Return an (n, 3) location in each unmodelled through hole, by descending boundary point count.

    `face_intervals` holds the (face_count, 2) allowed deviations in mm.
    """
    closest_points, normals, thicknesses = _find_boundary_points(nominal, field, -face_intervals[:, 0])
    angles = np.linspace(0, 2 * np.pi, DIRECTION_COUNT, endpoint=False)
    directions = np.column_stack([np.cos(angles), np.sin(angles)]) @ build_frame_along(normals)[:, :2]
    front_points = (closest_points[:, None] + GAP_OFFSET * field.spacing_mm * directions).reshape(-1, 3)
    normals, thicknesses = (
        np.repeat(normals, DIRECTION_COUNT, axis=0),
        np.repeat(thicknesses, DIRECTION_COUNT),
    )
    back_points, radius = front_points - thicknesses[:, None] * normals, GAP_RADIUS * field.spacing_mm
    is_empty = (field.query_distances(front_points, normals, 1) > radius) & (
        field.query_distances(back_points, -normals, 1) > radius
    )
    is_empty[is_empty] = (
        nominal.surface.deviations((front_points + back_points)[is_empty] / 2) < -thicknesses[is_empty] / 4
    )
    boundary_indices, first_indices = np.unique(
        np.flatnonzero(is_empty) // DIRECTION_COUNT, return_index=True
    )
    if len(boundary_indices) < MIN_BOUNDARY_POINT_COUNT:
        return np.empty((0, 3))
    locations = front_points[is_empty][first_indices]
    links = build_kd_tree(locations).find_pairs(BOUNDARY_LINK_DISTANCE * field.spacing_mm)
    _, representatives, counts = np.unique(
        label_connected_components(len(boundary_indices), *links), return_index=True, return_counts=True
    )
    # Each further point makes a chance cluster of outliers about ten times less frequent.
    order, min_count = (
        np.argsort(-counts, kind="stable"),
        MIN_BOUNDARY_POINT_COUNT + int(np.log10(len(counts)) + 0.5),
    )
    return np.asarray(locations[representatives[order[counts[order] >= min_count]]])


def _find_boundary_points(
    nominal: NominalModel, field: DeviationField, face_limits: Floats
) -> tuple[Points, Points, Floats]:
    """Return the closest points, normals and wall thicknesses of points recessed in a thin wall."""
    correspondences, limits = field.correspondences, face_limits[field.correspondences.faces]
    is_clear_of_edges = correspondences.is_over_face & (
        field.edges.distances > limits + ROUNDED_SPACINGS * field.spacing_mm
    )
    indices = np.flatnonzero(
        is_clear_of_edges & (correspondences.deviations < -OUTLIER_SIGMAS * field.point_noise_mm)
    )
    min_neighbour_depths = np.abs(
        np.append(correspondences.deviations, np.inf)[field.neighbours[indices]]
    ).min(axis=1)
    indices = indices[
        min_neighbour_depths < -MAX_NEIGHBOUR_DEPTH_FRACTION * correspondences.deviations[indices]
    ]
    indices = indices[sample_indices(len(indices), MAX_BOUNDARY_POINT_COUNT)]
    depths = -correspondences.deviations[indices]
    thicknesses = (
        depths
        + nominal.surface.cast(correspondences.points[indices], -correspondences.normals[indices]).distances
    )
    is_thin = (thicknesses < MAX_WALL_TOLERANCES * limits[indices]) & (
        depths > MIN_DEPTH_FRACTION * thicknesses
    )
    return (
        correspondences.closest_points[indices[is_thin]],
        correspondences.normals[indices[is_thin]],
        thicknesses[is_thin],
    )
