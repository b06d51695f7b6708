"""Generalised winding numbers (Barill et al. 2018): 1 inside and 0 outside, also for open meshes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from partsight._jit import kernel
from partsight.geometry.approximations import approximate_arctan2
from partsight.geometry.arrays import Bools, Floats, Ints, Points
from partsight.geometry.bvh.closest_point import STACK_SIZE, Triple, dot, read_vector, subtract_vectors
from partsight.geometry.bvh.tree import TriangleBvh, to_int64
from partsight.geometry.fitting.kernels import add_scaled, cross

FAR_RADII = 2.5  # A node this many of its radii away counts as one dipole; the sum is then right to 0.05.
COARSE_FAR_RADII = 1.5  # Takes half the time, and is right to about 0.1.
COARSE_MARGIN = 0.15  # A coarse sum within this of 1/2 is computed again.
# A dipole this many packet radii away is expanded linearly about the packet's centre, to about 0.01 in all.
LINEAR_RADII = 3.0
CLUSTER_SIZE = 128  # Consecutive points that share one expansion of the distant nodes.
CLUSTER_LINEAR_RADII = 4.0  # Stricter than for a packet, since the two errors add up.
MAX_NEAR_NODES = 64  # Of a cluster; bounds the subtrees that each of its packets starts from.
_AREA_VECTOR, _CENTRE, _AREA, _RADIUS, _NODE_COLUMN_COUNT = 0, 3, 6, 7, 8  # Columns of a node.
_MIN_AREA = 1e-154  # Gives a subtree of degenerate triangles a centre.
LANES = 16  # Fills the SIMD registers while keeping a packet spatially compact.
_ANGLE = 3 * LANES  # In a packet, after the points' three coordinates.

# An unsigned index needs no wraparound.
to_unsigned: Callable[[Any], Any] = np.uintp
Expansion = tuple[float, Triple]  # A solid angle and its gradient.


class WindingField:
    """A dipole hierarchy that evaluates a mesh's winding number."""

    def __init__(self, tree: TriangleBvh, corners: Floats, weights: Floats) -> None:
        """Index `corners` in BVH leaf order; `weights` is 1 if wound outwards, -1 if inwards, 0 to ignore."""
        self._tree = tree
        self._corners = corners.reshape(-1, 9)
        self._weights = weights.copy()
        self._nodes = np.zeros((len(tree.links), _NODE_COLUMN_COUNT))
        _fill_nodes(tree.links, tree.boxes, self._corners, self._weights, self._nodes)

    def evaluate_points(self, points: Points) -> Floats:
        """Return the (n,) winding numbers at (n, 3) `points`."""
        return self._evaluate_within_radii(points, FAR_RADII)

    def classify_points(self, points: Points) -> Bools:
        """Return whether each of (n, 3) `points` is inside. A coarse sum decides unless it is near 1/2."""
        winding_numbers = self._evaluate_within_radii(points, COARSE_FAR_RADII)
        undecided = np.flatnonzero(np.abs(winding_numbers - 0.5) < COARSE_MARGIN)
        winding_numbers[undecided] = self.evaluate_points(points[undecided])
        return winding_numbers > 0.5

    def _evaluate_within_radii(self, points: Points, far_radii: float) -> Floats:
        """Return the winding numbers at `points`, with nodes beyond `far_radii` of their radii as dipoles."""
        arrays = self._tree.links, self._nodes, self._corners, self._weights
        return _compute_winding_numbers(*arrays, far_radii, np.ascontiguousarray(points))


@kernel(allocates=False)
def _fill_nodes(links: Ints, boxes: Floats, corners: Floats, weights: Floats, nodes: Floats) -> None:
    """Fill the zeroed `nodes` with the dipole and the radius of each subtree."""
    for node in range(len(links) - 1, -1, -1):
        first, count = to_int64(links[node, 0]), links[node, 1]
        for index in range(first, first + (count or 2)):
            if count:
                a, b = read_vector(corners, index, 0), read_vector(corners, index, 3)
                c = read_vector(corners, index, 6)
                doubled = cross(subtract_vectors(b, a), subtract_vectors(c, a))
                area_vector = add_scaled((0.0, 0.0, 0.0), weights[index] / 2, doubled)
                area = math.sqrt(dot(area_vector, area_vector)) + _MIN_AREA
                centre = (a[0] + b[0] + c[0]) / 3, (a[1] + b[1] + c[1]) / 3, (a[2] + b[2] + c[2]) / 3
            else:
                area_vector, area = read_vector(nodes, index, _AREA_VECTOR), nodes[index, _AREA]
                centre = read_vector(nodes, index, _CENTRE)
            nodes[node, _AREA] += area
            for axis in range(3):
                nodes[node, _AREA_VECTOR + axis] += area_vector[axis]
                nodes[node, _CENTRE + axis] += area * centre[axis]
        square = 0.0
        for axis in range(3):
            nodes[node, _CENTRE + axis] /= nodes[node, _AREA]
            position = nodes[node, _CENTRE + axis]
            square += max(position - boxes[node, axis], boxes[node, axis + 3] - position) ** 2
        nodes[node, _RADIUS] = math.sqrt(square)


@kernel(inline=True, fastmath=True)
def _compute_solid_angle(to_a: Triple, to_b: Triple, to_c: Triple) -> float:
    """Return a triangle's signed solid angle from the vectors to its vertices (Van Oosterom and Strackee)."""
    length_a, length_b, length_c = (
        math.sqrt(dot(to_a, to_a)),
        math.sqrt(dot(to_b, to_b)),
        math.sqrt(dot(to_c, to_c)),
    )
    dot_terms = dot(to_a, to_b) * length_c + dot(to_b, to_c) * length_a + dot(to_c, to_a) * length_b
    return 2 * approximate_arctan2(dot(to_a, cross(to_b, to_c)), length_a * length_b * length_c + dot_terms)


@kernel(inline=True, fastmath=True, allocates=False)
def get_lane_point(packet: Floats, lane: int) -> Triple:
    """Return the point in `lane` of `packet`."""
    return packet[lane], packet[LANES + lane], packet[2 * LANES + lane]


@kernel(fastmath=True, allocates=False)
def load_packet(points: Points, start: int, packet: Floats) -> None:
    """Copy `LANES` of `points` from `start` to `packet`, repeating the last: a fixed count vectorises."""
    for lane in range(LANES):
        point = read_vector(points, min(start + lane, len(points) - 1), 0)
        packet[lane], packet[LANES + lane], packet[2 * LANES + lane] = point


@kernel(fastmath=True, allocates=False)
def enclose_points(points: Points) -> tuple[Triple, float]:
    """Return the centroid of the (n, 3) `points`, and their largest distance from it."""
    centroid, square = (0.0, 0.0, 0.0), 0.0
    for row in range(len(points)):
        centroid = add_scaled(centroid, 1 / len(points), read_vector(points, row, 0))
    for row in range(len(points)):
        offset = subtract_vectors(read_vector(points, row, 0), centroid)
        square = max(square, dot(offset, offset))
    return centroid, math.sqrt(square)


@kernel(inline=True, fastmath=True, allocates=False)
def _add_linear_terms(expansion: Expansion, to_node: Triple, area_vector: Triple) -> Expansion:
    """Return `expansion` plus the solid angle and its gradient of the dipole `area_vector` at `to_node`."""
    inverse_square = 1 / dot(to_node, to_node)
    scale = inverse_square * math.sqrt(inverse_square)
    angle = dot(to_node, area_vector) * scale
    gradient = add_scaled(add_scaled(expansion[1], -scale, area_vector), 3 * angle * inverse_square, to_node)
    return expansion[0] + angle, gradient


@kernel(inline=True, fastmath=True, allocates=False)
def _add_expansion(expansion: Expansion, middle: Triple, packet: Floats) -> None:
    """Add to each lane of `packet` the value there of the `expansion` about `middle`."""
    for lane in range(LANES):
        offset = subtract_vectors(get_lane_point(packet, lane), middle)
        packet[_ANGLE + lane] += expansion[0] + dot(expansion[1], offset)


@kernel(fastmath=True, allocates=False)
def _expand_far_nodes(
    links: Ints, nodes: Floats, far_radii: float, middle: Triple, radius: float, near_nodes: Ints
) -> tuple[Expansion, int]:
    """Expand about `middle` the nodes that are far from the points within `radius` of it.

    Write the roots of the other subtrees to `near_nodes`, and return the expansion and their count.
    """
    expansion, index, count = (0.0, (0.0, 0.0, 0.0)), 0, 1
    near_nodes[0] = 0
    while index < count:
        node = to_unsigned(near_nodes[index])
        to_node = subtract_vectors(read_vector(nodes, node, _CENTRE), middle)
        far_radius = far_radii * nodes[node, _RADIUS]
        if dot(to_node, to_node) > max(far_radius + radius, CLUSTER_LINEAR_RADII * radius) ** 2:
            expansion = _add_linear_terms(expansion, to_node, read_vector(nodes, node, _AREA_VECTOR))
            count -= 1
            near_nodes[index] = near_nodes[count]
        elif links[node, 1] == 0 and nodes[node, _RADIUS] > radius and count < MAX_NEAR_NODES:
            near_nodes[index], near_nodes[count] = links[node, 0], links[node, 0] + 1
            count += 1
        else:
            index += 1
    return expansion, count


@kernel(fastmath=True, allocates=False)
def _accumulate_packet_angles(
    links: Ints,
    nodes: Floats,
    corners: Floats,
    weights: Floats,
    far_radii: float,
    packet: Floats,
    sphere: tuple[Triple, float],
    stack: Ints,
    stack_size: int,
) -> None:
    """Add the solid angle of the subtrees on `stack` to each lane of `packet`, which `sphere` encloses."""
    (middle, radius), expansion = sphere, (0.0, (0.0, 0.0, 0.0))
    while stack_size:
        stack_size -= 1
        node, near_count = to_unsigned(stack[stack_size]), 0
        centre, area_vector = read_vector(nodes, node, _CENTRE), read_vector(nodes, node, _AREA_VECTOR)
        to_node, far_radius = subtract_vectors(centre, middle), far_radii * nodes[node, _RADIUS]
        square = dot(to_node, to_node)
        if square > max(far_radius + radius, LINEAR_RADII * radius) ** 2:
            expansion = _add_linear_terms(expansion, to_node, area_vector)
            continue
        first, count = to_int64(links[node, 0]), links[node, 1]
        if far_radius**2 < square < (far_radius + radius) ** 2:
            for lane in range(LANES):
                to_node = subtract_vectors(centre, get_lane_point(packet, lane))
                near_count += dot(to_node, to_node) <= far_radius**2
        if near_count == 0 and square > far_radius**2:
            for lane in range(LANES):
                to_node = subtract_vectors(centre, get_lane_point(packet, lane))
                square = dot(to_node, to_node)
                packet[_ANGLE + lane] += dot(to_node, area_vector) / (square * math.sqrt(square))
        elif count == 0:
            stack[stack_size], stack[stack_size + 1] = first, first + 1
            stack_size += 2
        else:
            for frame in range(first, first + count):
                weight, a = weights[frame], read_vector(corners, frame, 0)
                b, c = read_vector(corners, frame, 3), read_vector(corners, frame, 6)
                for lane in range(LANES):
                    point = get_lane_point(packet, lane)
                    packet[_ANGLE + lane] += weight * _compute_solid_angle(
                        subtract_vectors(a, point), subtract_vectors(b, point), subtract_vectors(c, point)
                    )
    _add_expansion(expansion, middle, packet)


@kernel(fastmath=True)
def _compute_winding_numbers(
    links: Ints, nodes: Floats, corners: Floats, weights: Floats, far_radii: float, points: Points
) -> Floats:
    """Return the winding numbers at (n, 3) `points`. Consecutive points share the upper levels of the BVH."""
    winding_numbers, packet = np.empty(len(points)), np.empty(4 * LANES)
    near_nodes, stack = np.empty(MAX_NEAR_NODES, np.int64), np.empty(MAX_NEAR_NODES + STACK_SIZE, np.int64)
    for cluster_start in range(0, len(points), CLUSTER_SIZE):
        cluster = points[cluster_start : cluster_start + CLUSTER_SIZE]
        middle, radius = enclose_points(cluster)
        expansion, near_count = _expand_far_nodes(links, nodes, far_radii, middle, radius, near_nodes)
        for start in range(0, len(cluster), LANES):
            load_packet(cluster, start, packet)
            for lane in range(LANES):
                packet[_ANGLE + lane] = 0.0
            _add_expansion(expansion, middle, packet)
            for index in range(near_count):
                stack[index] = near_nodes[index]
            sphere = enclose_points(cluster[start : start + LANES])
            _accumulate_packet_angles(
                links, nodes, corners, weights, far_radii, packet, sphere, stack, near_count
            )
            for lane in range(min(LANES, len(cluster) - start)):
                winding_numbers[cluster_start + start + lane] = packet[_ANGLE + lane] / (4 * math.pi)
    return winding_numbers
