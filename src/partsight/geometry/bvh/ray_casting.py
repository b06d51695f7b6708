"""Ray casting against the BVH."""

import numpy as np

from partsight._jit import kernel
from partsight.geometry.arrays import Floats, Ints, Points
from partsight.geometry.bvh.closest_point import (
    Triple,
    compute_edge_margin,
    dot,
    read_vector,
    subtract_vectors,
)
from partsight.geometry.bvh.tree import ACROSS, ALONG, B_ALONG, NORMAL, ORIGIN, to_int64

EDGE_MARGIN = 1e-10  # Triangles overlap by this fraction of their area, so that no ray slips between two.


@kernel(inline=True, fastmath=True)
def _intersect_box(
    boxes: Floats, node: int, origin: Triple, inverse_direction: Triple, max_distance: float
) -> float:
    """Return the ray parameter at entry to the box of `node`; infinity if none within `max_distance`."""
    entry, exit_distance = 0.0, max_distance
    for axis in range(3):
        at_low = (boxes[node, axis] - origin[axis]) * inverse_direction[axis]
        at_high = (boxes[node, axis + 3] - origin[axis]) * inverse_direction[axis]
        if abs(inverse_direction[axis]) < np.inf:
            entry, exit_distance = max(entry, min(at_low, at_high)), min(exit_distance, max(at_low, at_high))
        elif not boxes[node, axis] <= origin[axis] <= boxes[node, axis + 3]:
            return np.inf
    return entry if entry <= exit_distance * (1 + EDGE_MARGIN) else np.inf


@kernel(inline=True, fastmath=True)
def _intersect_triangle(
    frames: Floats, frame: int, origin: Triple, direction: Triple, max_distance: float
) -> float:
    """Return the ray parameter at triangle `frame`; infinity if no hit within `max_distance`."""
    offset, normal = (
        subtract_vectors(origin, read_vector(frames, frame, ORIGIN)),
        read_vector(frames, frame, NORMAL),
    )
    distance = -dot(offset, normal) / dot(direction, normal)
    if not 0 < distance < max_distance:
        return np.inf
    along, across = read_vector(frames, frame, ALONG), read_vector(frames, frame, ACROSS)
    x = dot(offset, along) + distance * dot(direction, along)
    y = dot(offset, across) + distance * dot(direction, across)
    triangle_2d = read_vector(frames, frame, B_ALONG)
    return (
        distance
        if compute_edge_margin(x, y, triangle_2d) > -EDGE_MARGIN * triangle_2d[0] * triangle_2d[2]
        and triangle_2d[2] > 0
        else np.inf
    )


@kernel(fastmath=True)
def cast_rays(
    boxes: Floats,
    links: Ints,
    frames: Floats,
    origins: Points,
    directions: Points,
    distances: Floats,
    hit_frames: Ints,
    stack: Ints,
) -> None:
    """Fill `distances` and `hit_frames` with each ray's first hit; infinity and -1 for a miss."""
    for ray in range(len(origins)):
        origin, direction = read_vector(origins, ray, 0), read_vector(directions, ray, 0)
        inverse_direction = 1 / direction[0], 1 / direction[1], 1 / direction[2]
        max_distance, hit = np.inf, -1
        stack[0], stack_size = 0, 1
        while stack_size:
            stack_size -= 1
            first, count = to_int64(links[stack[stack_size], 0]), links[stack[stack_size], 1]
            for frame in range(first, first + count):
                distance = _intersect_triangle(frames, frame, origin, direction, max_distance)
                if distance < max_distance:
                    max_distance, hit = distance, frame
            if count == 0:
                left = _intersect_box(boxes, first, origin, inverse_direction, max_distance)
                right = _intersect_box(boxes, first + 1, origin, inverse_direction, max_distance)
                stack[stack_size] = first + (left <= right)
                stack_size += max(left, right) < np.inf
                stack[stack_size] = first + (left > right)
                stack_size += min(left, right) < np.inf
        distances[ray], hit_frames[ray] = max_distance, hit
