"""Kernels that fit batches of poses to a photo's edges from sparse model points, without rendering."""

import math

import numpy as np
from numpy.typing import NDArray

from partsight._jit import kernel
from partsight.identification.photos.verification.edge_kernels import (
    DILATION,
    LOG_SCALE,
    MAX_CORRESPONDENCES,
    PARAMETER_COUNT,
    PERSPECTIVE,
    TRANSLATION,
    compute_edge_jacobian,
    search_along_normals,
    solve_pose_step,
)
from partsight.imaging.array_types import Floats, Ints
from partsight.imaging.edge_points import DEPTH, EDGE_COLUMN_COUNT, NORMAL_X, NORMAL_Y, OUTLINE, WEIGHT, X, Y

# A pose is a row: the mesh-to-camera rotation by rows, the pixel of the mesh origin, pixels per millimetre
# there, and the inverse focal length. Its pixels are the photo's.
ORIGIN, SCALE, INVERSE_FOCAL, POSE_SIZE = 9, 11, 12, 13
# A model point is a row: its position, its edge normal (inwards on the outline), and 1 if on the outline.
POINT_NORMAL, POINT_OUTLINE, POINT_SIZE = 3, 6, 7
# A projection is a row: window pixel = photo pixel * zoom + offset; the principal point; the prior mean of
# the inverse focal length.
ZOOM, OFFSET, PRINCIPAL_POINT, MEAN_INVERSE_FOCAL = 0, 1, 3, 5

EFFECTIVE_SAMPLE_SIZE = 120.0  # Per view: the errors of neighbouring edge points are correlated.
# The standard deviations of one step, which damp it: radians, window pixels and log scale.
ROTATION_SIGMA, TRANSLATION_SIGMA_PX, LOG_SCALE_SIGMA = 0.1, 10.0, 0.1
PERSPECTIVE_SIGMA = 0.4  # Of the prior mean of the inverse focal length.
MAX_STEP = 0.25  # Radians or log scale. A larger step invalidates the correspondences.
FINAL_KERNEL_WIDTH_PX = 0.8
PROBE_DISTANCE_PX = 2.0  # From the outline to the pixels that stand for its two sides.
COLOUR_SUMS, FIT_FEATURE_COUNT = 8, 20

Float32Array = NDArray[np.float32]


@kernel(fastmath=True, allocates=False)
def _project_points(points: Float32Array, pose: Floats, projection: Floats, edges: Float32Array) -> None:
    """Fill the edge list `edges` with the model `points` at `pose`, in window pixels."""
    for index in range(len(points)):
        x = y = z = normal_x = normal_y = 0.0
        for axis in range(3):
            x += pose[axis] * points[index, axis] * pose[SCALE]
            y += pose[3 + axis] * points[index, axis] * pose[SCALE]
            z += pose[6 + axis] * points[index, axis] * pose[SCALE]
            normal_x += pose[axis] * points[index, POINT_NORMAL + axis]
            normal_y += pose[3 + axis] * points[index, POINT_NORMAL + axis]
        depth_ratio = max(1 + pose[INVERSE_FOCAL] * z, 0.1)
        centre_x, centre_y = projection[PRINCIPAL_POINT], projection[PRINCIPAL_POINT + 1]
        x = centre_x + (pose[ORIGIN] + x - centre_x) / depth_ratio
        y = centre_y + (pose[ORIGIN + 1] + y - centre_y) / depth_ratio
        length = math.sqrt(normal_x * normal_x + normal_y * normal_y) + 1e-9
        edges[index, X] = x * projection[ZOOM] + projection[OFFSET]
        edges[index, Y] = y * projection[ZOOM] + projection[OFFSET + 1]
        edges[index, NORMAL_X], edges[index, NORMAL_Y] = normal_x / length, normal_y / length
        edges[index, WEIGHT], edges[index, DEPTH] = 1.0, z * projection[ZOOM]
        edges[index, OUTLINE] = points[index, POINT_OUTLINE]


@kernel(fastmath=True, allocates=False)
def _apply_step(pose: Floats, step: Floats, projection: Floats) -> None:
    """Update `pose` by the clamped `step`, which was solved in window pixels."""
    angle = math.sqrt(step[0] ** 2 + step[1] ** 2 + step[2] ** 2) + 1e-12
    axis_x, axis_y, axis_z = step[0] / angle, step[1] / angle, step[2] / angle
    fraction = min(1.0, MAX_STEP / max(angle, abs(step[LOG_SCALE])))
    cosine, sine = math.cos(angle * fraction), math.sin(angle * fraction)
    for column in range(3):
        x, y, z = pose[column], pose[3 + column], pose[6 + column]
        along = (axis_x * x + axis_y * y + axis_z * z) * (1 - cosine)
        pose[column] = x * cosine + (axis_y * z - axis_z * y) * sine + axis_x * along
        pose[3 + column] = y * cosine + (axis_z * x - axis_x * z) * sine + axis_y * along
        pose[6 + column] = z * cosine + (axis_x * y - axis_y * x) * sine + axis_z * along
    pose[ORIGIN] += fraction * step[TRANSLATION] / projection[ZOOM]
    pose[ORIGIN + 1] += fraction * step[TRANSLATION + 1] / projection[ZOOM]
    pose[SCALE] *= math.exp(fraction * step[LOG_SCALE])
    ratio = (pose[INVERSE_FOCAL] + fraction * step[PERSPECTIVE] * projection[ZOOM]) / projection[
        MEAN_INVERSE_FOCAL
    ]
    pose[INVERSE_FOCAL] = min(max(ratio, 0.05), 2.5) * projection[MEAN_INVERSE_FOCAL]


@kernel(fastmath=True)
def refine_poses(
    point_sets: Float32Array,
    set_indices: Ints,
    poses: Floats,
    warps: Floats,
    projection: Floats,
    photo_edges: Float32Array,
    edge_indices: NDArray[np.int32],
    radii_px: Ints,
) -> None:
    """Refine each of `poses` in place, from its row of `point_sets`, once for each search radius.

    The first search starts from points displaced by the pose's (2, 3) affine `warps`, in window pixels.
    """
    count, zoom = point_sets.shape[1], projection[ZOOM]
    edges, jacobian = (
        np.empty((count, EDGE_COLUMN_COUNT), np.float32),
        np.empty((count, PARAMETER_COUNT), np.float32),
    )
    offsets = np.empty((count, MAX_CORRESPONDENCES), np.float32)
    qualities = np.empty((count, MAX_CORRESPONDENCES), np.float32)
    weights, initial_offsets = np.empty(count, np.float32), np.empty(count, np.float32)
    prior, step, anchors = (
        np.zeros((PARAMETER_COUNT, PARAMETER_COUNT + 1)),
        np.zeros(PARAMETER_COUNT),
        np.zeros(5),
    )
    for parameter in range(LOG_SCALE):
        prior[parameter, parameter] = (
            1 / (ROTATION_SIGMA if parameter < TRANSLATION else TRANSLATION_SIGMA_PX) ** 2
        )
    prior[LOG_SCALE, LOG_SCALE], prior[DILATION, DILATION] = 1 / LOG_SCALE_SIGMA**2, 1e3
    prior[PERSPECTIVE, PERSPECTIVE] = (zoom / (PERSPECTIVE_SIGMA * projection[MEAN_INVERSE_FOCAL])) ** 2
    for index in range(len(poses)):
        pose, warp = poses[index], warps[index]
        for iteration in range(len(radii_px)):
            _project_points(point_sets[set_indices[index]], pose, projection, edges)
            for axis in range(2):
                anchors[axis] = projection[PRINCIPAL_POINT + axis] * zoom + projection[OFFSET + axis]
                anchors[2 + axis] = pose[ORIGIN + axis] * zoom + projection[OFFSET + axis]
            anchors[4] = pose[INVERSE_FOCAL] / zoom
            compute_edge_jacobian(edges, anchors, jacobian)
            for edge in range(count):
                shift_x = (warp[0, 0] * edges[edge, X] + warp[0, 1] * edges[edge, Y] + warp[0, 2]) * (
                    iteration == 0
                )
                shift_y = (warp[1, 0] * edges[edge, X] + warp[1, 1] * edges[edge, Y] + warp[1, 2]) * (
                    iteration == 0
                )
                edges[edge, X] += shift_x
                edges[edge, Y] += shift_y
                initial_offsets[edge] = shift_x * edges[edge, NORMAL_X] + shift_y * edges[edge, NORMAL_Y]
                weights[edge] = EFFECTIVE_SAMPLE_SIZE / count
                for match in range(MAX_CORRESPONDENCES):
                    offsets[edge, match] = qualities[edge, match] = 0.0
            search_along_normals(edges, photo_edges, edge_indices, radii_px[iteration], offsets, qualities)
            prior[PERSPECTIVE, PARAMETER_COUNT] = (
                prior[PERSPECTIVE, PERSPECTIVE]
                * (projection[MEAN_INVERSE_FOCAL] - pose[INVERSE_FOCAL])
                / zoom
            )
            widths = (radii_px[iteration] / 2, FINAL_KERNEL_WIDTH_PX)
            solve_pose_step(jacobian, weights, initial_offsets, offsets, qualities, prior, widths, step)
            _apply_step(pose, step, projection)


@kernel(fastmath=True, inline=True, allocates=False)
def get_superpixel(superpixels: Ints, projection: Floats, x: float, y: float) -> int:
    """Return the label of the window pixel (`x`, `y`) in the photo's `superpixels`, or -1 outside them."""
    column = math.floor((x - projection[OFFSET]) / projection[ZOOM] + 0.5)
    row = math.floor((y - projection[OFFSET + 1]) / projection[ZOOM] + 0.5)
    is_inside = 0 <= row < superpixels.shape[0] and 0 <= column < superpixels.shape[1]
    return superpixels[row, column] if is_inside else -1


@kernel(fastmath=True)
def measure_fits(
    point_sets: Float32Array,
    set_indices: Ints,
    poses: Floats,
    projection: Floats,
    photo_edges: Float32Array,
    edge_indices: NDArray[np.int32],
    colours: Float32Array,
    match_radius_px: int,
    superpixels: Ints,
    memberships: NDArray[np.bool_],
    region_indices: Ints,
    sums: Float32Array,
) -> None:
    """Add up the (poses, FIT_FEATURE_COUNT) `sums` over each pose's model points.

    For inner and then outline points: their count, match quality and match proximity. Then the counts of
    outline points with the pose's region of `memberships` on their inner side, and on their outer side.
    From `COLOUR_SUMS` on, for each of those sides: the three `colours` and their squares.
    """
    edges = np.empty((point_sets.shape[1], EDGE_COLUMN_COUNT), np.float32)
    for index in range(len(poses)):
        offsets = np.zeros((len(edges), MAX_CORRESPONDENCES), np.float32)
        qualities = np.zeros((len(edges), MAX_CORRESPONDENCES), np.float32)
        _project_points(point_sets[set_indices[index]], poses[index], projection, edges)
        search_along_normals(edges, photo_edges, edge_indices, match_radius_px, offsets, qualities)
        for edge in range(len(edges)):
            proximity = (qualities[edge, 0] > 0) / (1 + 2 * offsets[edge, 0] ** 2)
            column = 3 * int(edges[edge, OUTLINE])
            sums[index, column] += 1
            sums[index, column + 1] += qualities[edge, 0] * proximity
            sums[index, column + 2] += proximity
            for side in range(2 * int(edges[edge, OUTLINE])):
                distance = PROBE_DISTANCE_PX * (1 - 2 * side)
                x, y = (
                    edges[edge, X] + distance * edges[edge, NORMAL_X],
                    edges[edge, Y] + distance * edges[edge, NORMAL_Y],
                )
                label = get_superpixel(superpixels, projection, x, y)
                sums[index, 6 + side] += label >= 0 and memberships[region_indices[index], label]
                row = min(max(int(y + 0.5), 0), colours.shape[0] - 1)
                pixel = min(max(int(x + 0.5), 0), colours.shape[1] - 1)
                for channel in range(3):
                    colour = colours[row, pixel, channel]
                    sums[index, COLOUR_SUMS + 6 * side + channel] += colour
                    sums[index, COLOUR_SUMS + 6 * side + 3 + channel] += colour * colour
