"""Kernels for farthest-point sampling, normals and point cloud visibility."""

import numpy as np

from partsight._jit import kernel
from partsight.geometry.arrays import Bools, Floats, Ints
from partsight.geometry.fitting.kernels import Vector, add_scaled, cross, dot, normalise_vector

DEPTH_STEPS_PER_PIXEL = np.float32(4096)  # Depth quantisation, far below the margin.
RANK_TOLERANCE = 1e-14  # Of a scatter matrix of unit trace: a smaller squared minor is rounding.


@kernel(fastmath=True)
def fill_farthest_point_order(
    coordinates: Floats, squared_distances: Floats, order: Ints, radii: Floats
) -> None:
    """Fill `order` and the covering `radii` by farthest-point sampling of (3, n) float32 `coordinates`.

    `squared_distances` is an (n,) float32 buffer that starts at infinity.
    """
    xs, ys, zs = coordinates[0], coordinates[1], coordinates[2]
    distance_bits = squared_distances.view(
        np.int32
    )  # Positive floats sort as their bits do, and integer maxima vectorise.
    latest = 0
    for rank in range(len(order)):
        order[rank] = latest
        x, y, z = xs[latest], ys[latest], zs[latest]
        for point_index in range(len(squared_distances)):
            squared_distance = (
                (xs[point_index] - x) ** 2 + (ys[point_index] - y) ** 2 + (zs[point_index] - z) ** 2
            )
            squared_distances[point_index] = (
                squared_distance
                if squared_distance < squared_distances[point_index]
                else squared_distances[point_index]
            )
        packed_maximum = np.int64(0)
        for point_index in range(len(squared_distances)):
            packed_maximum = max(packed_maximum, np.int64(distance_bits[point_index]) << 32 | point_index)
        latest = int(packed_maximum & 0xFFFFFFFF)
        radii[rank] = np.sqrt(squared_distances[latest])


@kernel(allocates=False)
def _compute_least_eigenvector(first: Vector, second: Vector, third: Vector) -> Vector:
    """Return the unit eigenvector of least eigenvalue of the symmetric matrix with these rows.

    The eigenvalue is by Smith's trigonometric formula (1961). The trace must be 1.
    """
    first, second, third = (
        (first[0] - 1 / 3, first[1], first[2]),
        (second[0], second[1] - 1 / 3, second[2]),
        (third[0], third[1], third[2] - 1 / 3),
    )
    radius = np.sqrt((dot(first, first) + dot(second, second) + dot(third, third)) / 6) + RANK_TOLERANCE
    cosine = min(max(dot(first, cross(second, third)) / (2 * radius * radius * radius), -1.0), 1.0)
    least = 2 * radius * np.cos((np.arccos(cosine) + 2 * np.pi) / 3)
    first, second, third = (
        (first[0] - least, first[1], first[2]),
        (second[0], second[1] - least, second[2]),
        (third[0], third[1], third[2] - least),
    )
    best = cross(first, second)
    for candidate in (cross(second, third), cross(third, first)):
        best = candidate if dot(candidate, candidate) > dot(best, best) else best
    if dot(best, best) < RANK_TOLERANCE:  # The points lie on a line, and any perpendicular will do.
        for row in (first, second, third):
            for candidate in (cross(row, (1.0, 0.0, 0.0)), cross(row, (0.0, 1.0, 0.0))):
                best = candidate if dot(candidate, candidate) > dot(best, best) else best
    return normalise_vector(best) if dot(best, best) > RANK_TOLERANCE else (0.0, 0.0, 1.0)


@kernel(allocates=False)
def fill_patch_normals(patches: Floats, noise_margin: float, radius_fraction: float, normals: Floats) -> None:
    """Fill `normals` by two plane fits to each of (n, k, 3) `patches`, whose last point is the outermost.

    The second fit gives little weight to points beyond a margin from the first plane, moved to the origin.
    """
    for row in range(len(patches)):
        normal, last = (0.0, 0.0, 0.0), (patches[row, -1, 0], patches[row, -1, 1], patches[row, -1, 2])
        margin = noise_margin + radius_fraction * np.sqrt(dot(last, last)) + 1e-150
        for _ in range(2):
            total = first = second = third = 0.0, 0.0, 0.0
            total_weight = 0.0
            for index in range(patches.shape[1]):
                point = patches[row, index, 0], patches[row, index, 1], patches[row, index, 2]
                weight = 1 / (1 + (dot(point, normal) / margin) ** 4)
                total, total_weight = add_scaled(total, weight, point), total_weight + weight
                first = add_scaled(first, weight * point[0], point)
                second = add_scaled(second, weight * point[1], point)
                third = add_scaled(third, weight * point[2], point)
            first = add_scaled(first, -total[0] / total_weight, total)
            second = add_scaled(second, -total[1] / total_weight, total)
            third = add_scaled(third, -total[2] / total_weight, total)
            scale, zero = 1 / (abs(first[0] + second[1] + third[2]) + 1e-300), (0.0, 0.0, 0.0)
            normal = _compute_least_eigenvector(
                add_scaled(zero, scale, first),
                add_scaled(zero, scale, second),
                add_scaled(zero, scale, third),
            )
        normals[row, 0], normals[row, 1], normals[row, 2] = normal


@kernel(fastmath=True)
def classify_ray_neighbours(
    cloud: Floats, origins: Floats, rays: Floats, radius: float, behind: Bools, in_front: Bools
) -> None:
    """Set `behind` or `in_front` for each ray, by the `cloud` point nearest to its line within `radius`."""
    for ray_index in range(len(origins)):
        min_squared_distance, a, b, c = (
            radius * radius,
            rays[ray_index, 0],
            rays[ray_index, 1],
            rays[ray_index, 2],
        )
        x0, y0, z0 = origins[ray_index, 0], origins[ray_index, 1], origins[ray_index, 2]
        for point_index in range(len(cloud)):
            x, y, z = cloud[point_index, 0] - x0, cloud[point_index, 1] - y0, cloud[point_index, 2] - z0
            axial_distance = a * x + b * y + c * z
            squared_distance = x * x + y * y + z * z - axial_distance * axial_distance
            if squared_distance < min_squared_distance:
                min_squared_distance, behind[ray_index], in_front[ray_index] = (
                    squared_distance,
                    axial_distance < 0,
                    axial_distance >= 0,
                )


@kernel(fastmath=True)
def fill_visibility_mask(
    occluders: Floats,
    probes: Floats,
    normals: Floats,
    frames: Floats,
    width: int,
    margin: float,
    is_visible: Bools,
) -> None:
    """Fill the (2k, n) `is_visible` for n `probes`, viewed from both ends of the z axes of k `frames`.

    `occluders` and `probes` are (3, n), in pixels from the centre of a depth buffer of `width` pixels that
    contains them all. An occluder counts only if it is more than `margin` from the probe's tangent plane.
    """
    # The depth is in the upper 32 bits and the point index in the lower, so a maximum keeps both.
    depth_buffer = np.empty((width * width, 2), np.int64)
    max_point_count = max(occluders.shape[1], probes.shape[1])
    pixels, depths = np.empty(max_point_count, np.uint32), np.empty(max_point_count, np.int64)
    for view in range(len(frames)):
        for pixel in range(width * width):
            depth_buffer[pixel, 0] = depth_buffer[pixel, 1] = -1 << 62
        _project_points(occluders, frames, view, width, pixels, depths)
        for point_index in range(occluders.shape[1]):
            depth_buffer[pixels[point_index], 0] = max(
                depth_buffer[pixels[point_index], 0], depths[point_index] | point_index
            )
            depth_buffer[pixels[point_index], 1] = max(
                depth_buffer[pixels[point_index], 1], -depths[point_index] | point_index
            )
        _project_points(probes, frames, view, width, pixels, depths)
        for end in range(2):
            for point_index in range(probes.shape[1]):
                front_entry, height = depth_buffer[pixels[point_index], end], 0.0
                for axis in range(3):
                    offset = occluders[axis, np.uint32(front_entry)] - probes[axis, point_index]
                    height += offset * normals[point_index, axis]
                behind = (1 - 2 * end) * depths[point_index] >> 32 < front_entry >> 32
                is_visible[view + end * len(frames), point_index] = not (behind & (abs(height) > margin))


@kernel(fastmath=True, allocates=False)
def _project_points(
    points: Floats, frames: Floats, view: int, width: int, pixels: Ints, depths: Ints
) -> None:
    """Fill the flat `pixels` and fixed-point `depths` of (3, n) `points` in `frames[view]`."""
    a, b, c = frames[view, 0, 0], frames[view, 0, 1], frames[view, 0, 2]
    d, e, f = frames[view, 1, 0], frames[view, 1, 1], frames[view, 1, 2]
    g, h, i = frames[view, 2, 0], frames[view, 2, 1], frames[view, 2, 2]
    image_centre = np.float32(width / 2)
    for point_index in range(points.shape[1]):
        x, y, z = points[0, point_index], points[1, point_index], points[2, point_index]
        pixels[point_index] = np.int32(d * x + e * y + f * z + image_centre) * width + np.int32(
            a * x + b * y + c * z + image_centre
        )
        depths[point_index] = np.int64(np.int32((g * x + h * y + i * z) * DEPTH_STEPS_PER_PIXEL)) << 32
