"""Closest-point queries. Neighbouring points traverse the BVH as a packet, for SIMD."""

import numpy as np

from partsight._jit import kernel
from partsight.geometry.arrays import Floats, Ints, Points
from partsight.geometry.bvh.tree import (
    ACROSS,
    ALONG,
    B_ALONG,
    C_ACROSS,
    C_ALONG,
    MAX_DEPTH,
    NORMAL,
    ORIGIN,
    to_int64,
)

Triple = tuple[float, float, float]

PACKET_SIZE = 32  # Several SIMD registers wide, yet spatially compact.
# Sections of a packet's one array: at fixed offsets, the compiler can see that they do not overlap.
_X, _Y, _Z, _BEST, _FRAME = (section * PACKET_SIZE for section in range(5))
PACKET_FLOATS = 5 * PACKET_SIZE
STACK_SIZE = MAX_DEPTH + 2  # One pending sibling per level, plus the two children.

CELL_BITS = 14
INDEX_BITS = 21  # With three cell coordinates, this fills a signed 64-bit key.

# Where on its triangle a closest point lies: corner k is k, the edge from it is EDGE + k.
EDGE, INTERIOR = 3, 6


@kernel(inline=True)
def read_vector(frames: Floats, frame: int, column: int) -> Triple:
    """Return the three values of row `frame` that start at `column`."""
    return frames[frame, column], frames[frame, column + 1], frames[frame, column + 2]


@kernel(inline=True, fastmath=True)
def dot(first: Triple, second: Triple) -> float:
    """Return the dot product of two 3-vectors."""
    return first[0] * second[0] + first[1] * second[1] + first[2] * second[2]


@kernel(inline=True)
def subtract_vectors(first: Triple, second: Triple) -> Triple:
    """Return `first - second`."""
    return first[0] - second[0], first[1] - second[1], first[2] - second[2]


@kernel(inline=True, fastmath=True)
def compute_edge_margin(x: float, y: float, triangle_2d: Triple) -> float:
    """Return the smallest edge function of (`x`, `y`): positive strictly inside `triangle_2d`."""
    b_x, c_x, c_y = triangle_2d
    return min(y * b_x, (c_x - b_x) * y - c_y * (x - b_x), c_y * x - c_x * y)


@kernel(inline=True, fastmath=True)
def _compute_segment_offset(x: float, y: float, segment_x: float, segment_y: float) -> Triple:
    """Return the offset of (`x`, `y`) from a segment starting at the origin, and the segment parameter."""
    fraction = (x * segment_x + y * segment_y) * (
        1.0 / (segment_x * segment_x + segment_y * segment_y + 1e-300)
    )
    fraction = min(max(fraction, 0.0), 1.0)
    return x - fraction * segment_x, y - fraction * segment_y, fraction


@kernel(inline=True, fastmath=True)
def _compute_edge_offsets(x: float, y: float, triangle_2d: Triple) -> tuple[Triple, Triple, Triple]:
    """Return `_compute_segment_offset` for the three edges of `triangle_2d`."""
    b_x, c_x, c_y = triangle_2d
    return (
        _compute_segment_offset(x, y, b_x, 0.0),
        _compute_segment_offset(x - b_x, y, c_x - b_x, c_y),
        _compute_segment_offset(x - c_x, y - c_y, -c_x, -c_y),
    )


@kernel(inline=True, fastmath=True)
def _compute_squared_length_2d(offset: Triple) -> float:
    """Return the squared length of the first two components of `offset`."""
    return offset[0] * offset[0] + offset[1] * offset[1]


@kernel(inline=True, fastmath=True)
def _test_triangle(frames: Floats, frame: int, packet: Floats, lane_count: int) -> None:
    """Update each lane of `packet` for which triangle `frame` is the closest so far."""
    origin, triangle_2d = read_vector(frames, frame, ORIGIN), read_vector(frames, frame, B_ALONG)
    along, across = read_vector(frames, frame, ALONG), read_vector(frames, frame, ACROSS)
    normal = read_vector(frames, frame, NORMAL)
    for lane in range(lane_count):
        offset = subtract_vectors((packet[_X + lane], packet[_Y + lane], packet[_Z + lane]), origin)
        x, y, height = dot(offset, along), dot(offset, across), dot(offset, normal)
        first, second, third = _compute_edge_offsets(x, y, triangle_2d)
        in_plane = min(
            _compute_squared_length_2d(first),
            _compute_squared_length_2d(second),
            _compute_squared_length_2d(third),
        )
        squared_distance = height * height + (0.0 if compute_edge_margin(x, y, triangle_2d) > 0 else in_plane)
        best, best_frame = packet[_BEST + lane], packet[_FRAME + lane]
        # The redundant maxima prevent masked stores, which are slow.
        packet[_FRAME + lane] = max(frame if squared_distance < best else best_frame, -1.0)
        packet[_BEST + lane] = max(squared_distance if squared_distance < best else best, 0.0)


@kernel(inline=True, fastmath=True)
def compute_squared_box_distance(point: Triple, low: Triple, high: Triple) -> float:
    """Return the squared distance from `point` to the box with corners `low` and `high`."""
    offset_to_box = (
        point[0] - min(max(point[0], low[0]), high[0]),
        point[1] - min(max(point[1], low[1]), high[1]),
        point[2] - min(max(point[2], low[2]), high[2]),
    )
    return dot(offset_to_box, offset_to_box)


@kernel(inline=True, fastmath=True)
def _may_improve(boxes: Floats, node: int, packet: Floats, lane_count: int) -> bool:
    """Return whether the box of `node` is closer than the best distance of any lane."""
    low, high = read_vector(boxes, node, 0), read_vector(boxes, node, 3)
    candidate_count = 0
    for lane in range(lane_count):
        point = packet[_X + lane], packet[_Y + lane], packet[_Z + lane]
        candidate_count += compute_squared_box_distance(point, low, high) < packet[_BEST + lane]
    return candidate_count > 0


@kernel(fastmath=True, allocates=False)
def _traverse_packet(
    boxes: Floats, links: Ints, frames: Floats, packet: Floats, lane_count: int, stack: Ints
) -> None:
    """Traverse the BVH, nearer child first, to find the closest triangle for each lane of `packet`."""
    middle_point = packet[_X + lane_count // 2], packet[_Y + lane_count // 2], packet[_Z + lane_count // 2]
    stack[0], stack_size = 0, 1
    while stack_size:
        stack_size -= 1
        node = stack[stack_size]
        if not _may_improve(boxes, node, packet, lane_count):
            continue
        first, count = to_int64(links[node, 0]), links[node, 1]
        for frame in range(first, first + count):
            _test_triangle(frames, frame, packet, lane_count)
        if count == 0:
            left = compute_squared_box_distance(
                middle_point, read_vector(boxes, first, 0), read_vector(boxes, first, 3)
            )
            right = compute_squared_box_distance(
                middle_point, read_vector(boxes, first + 1, 0), read_vector(boxes, first + 1, 3)
            )
            stack[stack_size], stack[stack_size + 1] = first + (left <= right), first + (left > right)
            stack_size += 2


@kernel(inline=True, fastmath=True)
def _compute_triangle_offset(frames: Floats, frame: int, point: Triple) -> tuple[Triple, int]:
    """Return the vector from triangle `frame` to `point`, and the closest corner, edge or interior region."""
    triangle_2d = frames[frame, B_ALONG], frames[frame, C_ALONG], frames[frame, C_ACROSS]
    along, across = read_vector(frames, frame, ALONG), read_vector(frames, frame, ACROSS)
    normal = read_vector(frames, frame, NORMAL)
    offset = subtract_vectors(point, read_vector(frames, frame, ORIGIN))
    x, y, height = dot(offset, along), dot(offset, across), dot(offset, normal)
    in_plane, region = (0.0, 0.0, 0.0), INTERIOR
    if compute_edge_margin(x, y, triangle_2d) <= 0:
        in_plane, second, third = _compute_edge_offsets(x, y, triangle_2d)
        edge = 0
        if _compute_squared_length_2d(second) < _compute_squared_length_2d(in_plane):
            in_plane, edge = second, 1
        if _compute_squared_length_2d(third) < _compute_squared_length_2d(in_plane):
            in_plane, edge = third, 2
        region = edge if in_plane[2] == 0 else (edge + 1) % 3 if in_plane[2] == 1 else EDGE + edge
    local = in_plane[0], in_plane[1], height
    return (
        dot(local, (along[0], across[0], normal[0])),
        dot(local, (along[1], across[1], normal[1])),
        dot(local, (along[2], across[2], normal[2])),
    ), region


@kernel(fastmath=True, allocates=False)
def find_closest_features(
    boxes: Floats,
    links: Ints,
    frames: Floats,
    points: Points,
    packet_size: int,
    max_distance: float,
    offsets: Points,
    features: Ints,
    packet: Floats,
    stack: Ints,
) -> None:
    """Fill (n, 3) `offsets` from the surface and (n, 2) `features`: frame and region.

    The frame is -1 beyond `max_distance`.
    """
    for start in range(0, len(points), packet_size):
        lane_count = min(packet_size, len(points) - start)
        for lane in range(lane_count):
            packet[_X + lane], packet[_Y + lane], packet[_Z + lane] = read_vector(points, start + lane, 0)
            packet[_BEST + lane], packet[_FRAME + lane] = max_distance * max_distance, -1.0
        _traverse_packet(boxes, links, frames, packet, lane_count, stack)
        for row in range(start, start + lane_count):
            frame = int(packet[_FRAME + row - start])
            offset, region = (np.inf, np.inf, np.inf), INTERIOR
            if frame >= 0:
                offset, region = _compute_triangle_offset(frames, frame, read_vector(points, row, 0))
            offsets[row, 0], offsets[row, 1], offsets[row, 2] = offset
            features[row, 0], features[row, 1] = frame, region


@kernel(allocates=False)
def store_closest_points(
    rows: Ints,
    points: Points,
    offsets: Points,
    features: Ints,
    triangle_of_frame: Ints,
    closest_points: Points,
    triangles: Ints,
    distances: Floats,
) -> None:
    """Write the results of `find_closest_features` to `rows` of the last three arrays."""
    for index in range(len(rows)):
        row, frame, offset = rows[index], features[index, 0], read_vector(offsets, index, 0)
        triangles[row] = triangle_of_frame[frame] if frame >= 0 else -1
        distances[row] = np.sqrt(offset[0] ** 2 + offset[1] ** 2 + offset[2] ** 2)
        for axis in range(3):
            closest_points[row, axis] = points[index, axis] - offset[axis] if frame >= 0 else np.nan


@kernel(inline=True)
def _interleave_bits(cell: int) -> int:
    """Move bit k of `cell` to bit 3k."""
    cell = (cell | cell << 16) & 0x0000FF0000FF
    cell = (cell | cell << 8) & 0x00F00F00F00F
    cell = (cell | cell << 4) & 0x0C30C30C30C3
    return (cell | cell << 2) & 0x249249249249


@kernel
def fill_morton_keys(points: Points, low: Floats, side: float, keys: Ints) -> None:
    """Fill `keys` with each point's Morton code in the cube at `low`, above the bits of its index."""
    last_cell = (1 << CELL_BITS) - 1
    for row in range(len(points)):
        code = 0
        for axis in range(3):
            fraction = min(max((points[row, axis] - low[axis]) / side, 0.0), 1.0)
            code |= _interleave_bits(int(fraction * last_cell)) << axis
        keys[row] = code << INDEX_BITS | row
