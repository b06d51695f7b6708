"""The sign of the distance to a mesh.

The pseudonormal of the closest face, edge or vertex gives the sign (Bærentzen and Aanæs 2005). That requires
a single closed shell, so the winding number is used near open boundaries and overlapping shells.
"""

import math
from itertools import combinations

import numpy as np

from partsight._jit import kernel
from partsight.geometry.approximations import approximate_arctan2
from partsight.geometry.arrays import Bools, Floats, Ints, Points
from partsight.geometry.bvh.closest_point import (
    EDGE,
    INTERIOR,
    STACK_SIZE,
    compute_squared_box_distance,
    dot,
    read_vector,
    subtract_vectors,
)
from partsight.geometry.bvh.tree import B_ALONG, C_ACROSS, NORMAL, TriangleBvh, build_bvh, to_int64
from partsight.geometry.bvh.winding_number import (
    LANES,
    WindingField,
    enclose_points,
    get_lane_point,
    load_packet,
    to_unsigned,
)
from partsight.geometry.connected_components import label_connected_components
from partsight.geometry.fitting.kernels import cross
from partsight.geometry.mesh.face_adjacency import sort_by_label, sum_rows_by_label
from partsight.geometry.mesh.repair import find_inconsistent_triangles
from partsight.geometry.point_cloud.voxel_hash import find_first_occurrences

# On a closed surface the winding number averages 1/2, inside out -1/2, and on an open sheet about 0.
MIN_CLOSED_WINDING = 0.27
PROBE_COUNT = 64  # Winding number samples, in addition to one per patch.
PROBE_STEP = 1e-7  # Offset from the surface, as a fraction of the mesh size.
# Overlap tests are quadratic; above this, the whole bounding box is ambiguous.
MAX_SHELLS = 48
CRACK_WIDTH = 1e-6  # An opening narrower than this fraction of its length is a T-junction.
UNPAIRED = -1
# A region is a box, then the unit normal and the two bounds of a slab. A zero normal means no slab.
SLAB, REGION_COLUMN_COUNT = 6, 11
# Of the squared distance to the mesh. An opening that is no nearer, as in a point's own plane, cannot matter.
NEARER_FRACTION = 0.999
_SQUARED_DISTANCE, _NEAR_COUNT = 3 * LANES, 4 * LANES  # In a packet, after the points' three coordinates.


class DistanceSignResolver:
    """Pseudonormals and winding numbers that classify points as inside or outside a mesh."""

    def __init__(self, vertices: Points, faces: Ints, tree: TriangleBvh) -> None:
        vertices, faces = _weld_vertices(vertices, faces[tree.triangle_of_frame])
        corners, nondegenerate = vertices.take(faces, axis=0), tree.frames[:, C_ACROSS] > 0
        normals = tree.frames[:, NORMAL : NORMAL + 3]
        opposite_edges, non_manifold = _pair_edges(faces, nondegenerate)
        orientations, patches = _orient_patches(
            faces, opposite_edges, tree.frames[:, B_ALONG] * tree.frames[:, C_ACROSS] / 2
        )
        orientations *= nondegenerate
        self._field = WindingField(tree, corners, orientations)
        patch_winding = _measure_patch_winding(self._field, corners, normals, patches)
        if (patch_winding < -MIN_CLOSED_WINDING).any():
            orientations *= np.where(patch_winding < -MIN_CLOSED_WINDING, -1.0, 1.0)[patches]
            self._field = WindingField(tree, corners, orientations)
        self._normals = _compute_pseudonormals(
            vertices, faces, normals * orientations[:, None], opposite_edges
        )
        regions: Floats = np.empty((0, REGION_COLUMN_COUNT))
        if np.abs(patch_winding[patches[nondegenerate]]).sum() > MIN_CLOSED_WINDING * nondegenerate.sum():
            boundary = (opposite_edges == UNPAIRED) & nondegenerate[:, None]
            regions = _find_ambiguous_regions(
                vertices, faces, orientations, boundary, non_manifold, bool(patches.max() > 0)
            )
            self._invalidate_boundary_normals(faces, boundary, nondegenerate)
        self._ambiguous_tree = _build_box_tree(regions)

    def compute_signed_distances(self, points: Points, offsets: Points, features: Ints) -> Floats:
        """Return the (n,) signed distances of `points`, from their `offsets` and closest `features`."""
        distances, ambiguous = np.empty(len(points)), np.empty(len(points), np.bool_)
        _apply_pseudonormal_signs(self._normals, offsets, features, distances, ambiguous)
        if len(self._ambiguous_tree[0]):
            scratch = np.empty(_NEAR_COUNT + LANES), np.empty(STACK_SIZE, np.int64)
            _flag_points_near_regions(*self._ambiguous_tree, points, distances, ambiguous, *scratch)
        if len(rows := np.flatnonzero(ambiguous)):
            inside = self._field.classify_points(points.take(rows, axis=0))
            distances[rows] = np.abs(distances[rows]) * np.where(inside, -1.0, 1.0)
        return distances

    def _invalidate_boundary_normals(self, faces: Ints, boundary: Bools, nondegenerate: Bools) -> None:
        """Set the pseudonormals of boundary features and degenerate triangles to NaN."""
        on_boundary = np.zeros(faces.max() + 1, bool)
        on_boundary[faces[boundary]] = on_boundary[np.roll(faces, -1, axis=1)[boundary]] = True
        regions = np.column_stack([on_boundary[faces], boundary, ~nondegenerate]) | ~nondegenerate[:, None]
        self._normals.reshape(len(faces), -1, 3)[regions] = np.nan


def _weld_vertices(vertices: Points, faces: Ints) -> tuple[Points, Ints]:
    """Merge identical `vertices` and return them with the reindexed `faces`."""
    order = np.lexsort(vertices.T)
    is_new = np.append(True, np.diff(vertices[order], axis=0).any(axis=1))
    indices = np.empty(len(vertices), np.int64)
    indices[order] = np.cumsum(is_new) - 1
    return vertices[order[is_new]], indices[faces]


def _pair_edges(faces: Ints, nondegenerate: Bools) -> tuple[Ints, Bools]:
    """Return each (m, 3) half-edge's opposite as a flat index, and a mask of the non-manifold edges."""
    ends = np.roll(faces, -1, axis=1)
    keys = (np.minimum(faces, ends) * (faces.max() + 1) + np.maximum(faces, ends)).ravel()
    edges = np.flatnonzero(np.repeat(nondegenerate, 3))
    first_positions = find_first_occurrences(keys[edges])
    counts, first = np.bincount(first_positions)[first_positions], edges[first_positions]
    is_second = (counts == 2) & (first != edges)
    first, second = first[is_second], edges[is_second]
    opposite_edges, non_manifold = np.full(faces.size, UNPAIRED), np.zeros(faces.size, bool)
    opposite_edges[first], opposite_edges[second] = second, first
    non_manifold[edges] = counts > 2
    return opposite_edges.reshape(-1, 3), non_manifold.reshape(-1, 3)


def _orient_patches(faces: Ints, opposite_edges: Ints, areas: Floats) -> tuple[Floats, Ints]:
    """Return each triangle's orientation (-1 if wound against its patch's majority) and patch label."""
    edges = np.flatnonzero(opposite_edges.ravel() > np.arange(opposite_edges.size))
    flipped, patches = find_inconsistent_triangles(faces, areas, edges, opposite_edges.ravel()[edges])
    return np.where(flipped, -1.0, 1.0), np.unique(patches, return_inverse=True)[1]


def _measure_patch_winding(field: WindingField, corners: Floats, normals: Points, patches: Ints) -> Floats:
    """Return each patch's winding number, averaged over its two sides."""
    representatives = np.empty(patches.max() + 1, np.int64)
    representatives[patches] = np.arange(len(patches))
    probed = np.append(representatives, np.linspace(0, len(corners) - 1, PROBE_COUNT).astype(int))
    centres = corners[probed].mean(axis=1)
    step = normals[probed] * PROBE_STEP * np.ptp(corners[probed].reshape(-1, 3), axis=0).max()
    winding_numbers = (field.evaluate_points(centres + step) + field.evaluate_points(centres - step)) / 2
    return np.bincount(patches[probed], winding_numbers) / np.bincount(patches[probed])


def _compute_pseudonormals(vertices: Points, faces: Ints, normals: Points, opposite_edges: Ints) -> Points:
    """Return seven normals per triangle: three angle-weighted at vertices, three on edges, one interior."""
    pseudonormals = np.empty((len(faces), INTERIOR + 1, 3))
    _fill_pseudonormals(vertices, faces, normals, opposite_edges, np.zeros_like(vertices), pseudonormals)
    return pseudonormals.reshape(-1, 3)


@kernel(allocates=False)
def _fill_pseudonormals(
    vertices: Points, faces: Ints, normals: Points, opposite_edges: Ints, sums: Points, pseudonormals: Floats
) -> None:
    """Fill the (m, 7, 3) `pseudonormals`, accumulating those of the vertices in the zeroed `sums`."""
    for face in range(len(faces)):
        for corner in range(3):
            apex = read_vector(vertices, faces[face, corner], 0)
            outgoing = subtract_vectors(read_vector(vertices, faces[face, (corner + 1) % 3], 0), apex)
            incoming = subtract_vectors(read_vector(vertices, faces[face, (corner + 2) % 3], 0), apex)
            normal = cross(outgoing, incoming)
            angle = approximate_arctan2(math.sqrt(dot(normal, normal)), dot(outgoing, incoming))
            for axis in range(3):
                sums[faces[face, corner], axis] += angle * normals[face, axis]
    for face in range(len(faces)):
        for axis in range(3):
            pseudonormals[face, INTERIOR, axis] = own = normals[face, axis]
            for corner in range(3):
                opposite = opposite_edges[face, corner]
                other = 0.0 if opposite == UNPAIRED else normals[opposite // 3, axis]
                pseudonormals[face, corner, axis] = sums[faces[face, corner], axis]
                pseudonormals[face, EDGE + corner, axis] = own + other


def _find_ambiguous_regions(
    vertices: Points,
    faces: Ints,
    orientations: Floats,
    boundary: Bools,
    non_manifold: Bools,
    several_patches: bool,
) -> Floats:
    """Return the regions around openings, internal walls and shell overlaps."""
    ends, boxes = np.roll(faces, -1, axis=1), list[Floats]()
    openings: Floats = np.empty((0, REGION_COLUMN_COUNT))
    if boundary.any():
        is_reversed = orientations[np.nonzero(boundary)[0]] < 0
        tails, heads = np.where(
            is_reversed, [ends[boundary], faces[boundary]], [faces[boundary], ends[boundary]]
        )
        components = label_connected_components(len(vertices), tails, heads)[tails]
        is_wall = (np.bincount(components, non_manifold[boundary]) > 0)[components]
        corners = vertices[np.append(tails[is_wall], heads[is_wall])]
        boxes += list(_compute_label_boxes(corners, np.tile(components[is_wall], 2)))
        if not is_wall.all():
            openings = _enclose_openings(vertices, tails[~is_wall], heads[~is_wall], components[~is_wall])
    if several_patches:
        shells = label_connected_components(len(vertices), faces.ravel(), ends.ravel())
        used = np.flatnonzero(np.bincount(faces.ravel()))
        boxes += _intersect_box_pairs(_compute_label_boxes(vertices[used], shells[used]))
    return np.vstack(
        [openings, np.pad(np.reshape(boxes, (-1, 6)), ((0, 0), (0, REGION_COLUMN_COUNT - SLAB)))]
    )


def _enclose_openings(vertices: Points, tails: Ints, heads: Ints, components: Ints) -> Floats:
    """Return a region around each loop of the boundary edges from `tails` to `heads`, except cracks.

    It contains the loop's convex hull, and so a surface that would close it.
    """
    loops, order, bounds = np.full(len(tails), -1), *sort_by_label(tails, len(vertices))
    _label_simple_cycles(heads, tails, order, bounds, loops)
    # Inconsistent winding leaves edges in no cycle; their whole component is then one loop.
    is_unsplit = (np.bincount(components, loops < 0) > 0)[components]
    loops = np.unique(np.where(is_unsplit, len(tails) + components, loops), return_inverse=True)[1]
    starts, ends = vertices[tails], vertices[heads]
    normals = sum_rows_by_label(loops, np.cross(starts - starts[0], ends - starts[0]), 0)
    areas, lengths = (
        np.linalg.norm(normals, axis=1),
        np.bincount(loops, np.linalg.norm(ends - starts, axis=1)),
    )
    normals /= areas.clip(min=np.finfo(float).tiny)[:, None]
    corners, labels = np.vstack([starts, ends]), np.tile(loops, 2)
    extents = _compute_label_boxes(np.column_stack([corners, np.vecdot(corners, normals[labels])]), labels)
    regions = np.column_stack([extents[:, :3], extents[:, 4:7], normals, extents[:, 3], extents[:, 7]])
    return np.asarray(regions[areas > CRACK_WIDTH * lengths**2])


@kernel
def _label_simple_cycles(heads: Ints, tails: Ints, order: Ints, bounds: Ints, loops: Ints) -> None:
    """Split the directed edges into cycles that repeat no vertex, and label each in `loops` by one edge.

    `order` and `bounds` list the edges from each vertex. An edge in no cycle keeps its label.
    """
    cursors, depths, path = bounds[:-1].copy(), np.full(len(bounds), -1), np.empty(len(tails), np.int64)
    for start in tails:
        vertex, depth = start, 0
        while cursors[vertex] < bounds[vertex + 1]:
            depths[vertex], path[depth] = depth, order[cursors[vertex]]
            cursors[vertex] += 1
            vertex, depth = heads[path[depth]], depth + 1
            first = depths[vertex]
            if first >= 0:
                for index in range(first, depth):
                    loops[path[index]], depths[tails[path[index]]] = path[first], -1
                depth = first
        for index in range(depth):
            depths[tails[path[index]]] = -1


def _build_box_tree(regions: Floats) -> tuple[Floats, Ints, Floats]:
    """Build a BVH over `regions`; return its node boxes, its links and `regions` in leaf order."""
    if len(regions) == 0:
        return np.empty((0, 6)), np.empty((0, 2), np.int32), regions
    tree = build_bvh(regions[:, :SLAB].reshape(-1, 2, 3)[:, [0, 1, 1]])
    return tree.boxes, tree.links, regions[tree.triangle_of_frame]


def _compute_label_boxes(points: Points, labels: Ints) -> Floats:
    """Return the (k, 2 d) bounding boxes of (n, d) `points` grouped by `labels`."""
    order, bounds = sort_by_label(labels, labels.max(initial=-1) + 1)
    starts, grouped = bounds[:-1][np.diff(bounds) > 0], points.take(order, axis=0)
    return np.hstack([reduction.reduceat(grouped, starts) for reduction in (np.minimum, np.maximum)])


def _merge_boxes(boxes: Floats) -> Floats:
    """Return the (6,) bounding box of (k, 6) `boxes`."""
    return np.append(boxes[:, :3].min(axis=0), boxes[:, 3:].max(axis=0))


def _intersect_box_pairs(boxes: Floats) -> list[Floats]:
    """Return the pairwise intersections of `boxes`, or their bounding box above `MAX_SHELLS`."""
    if len(boxes) > MAX_SHELLS:
        return [_merge_boxes(boxes)]
    shared = (
        np.append(np.maximum(a[:3], b[:3]), np.minimum(a[3:], b[3:])) for a, b in combinations(boxes, 2)
    )
    return [box for box in shared if (box[:3] <= box[3:]).all()]


@kernel(allocates=False)
def _apply_pseudonormal_signs(
    normals: Points, offsets: Points, features: Ints, distances: Floats, ambiguous: Bools
) -> None:
    """Fill the signed `distances`, and flag as `ambiguous` the `features` that have no valid normal."""
    for row in range(len(offsets)):
        offset = read_vector(offsets, row, 0)
        side = dot(offset, read_vector(normals, features[row, 0] * (INTERIOR + 1) + features[row, 1], 0))
        distances[row] = math.copysign(math.sqrt(dot(offset, offset)), side + 0.0)
        ambiguous[row] = math.isnan(side)


@kernel(fastmath=True, inline=True, allocates=False)
def _flag_lanes_near_region(regions: Floats, row: int, packet: Floats) -> None:
    """Flag the lanes of `packet` within whose distance region `row` lies; one with a slab must be nearer."""
    low, high = read_vector(regions, row, 0), read_vector(regions, row, 3)
    normal, bottom, top = read_vector(regions, row, SLAB), regions[row, SLAB + 3], regions[row, SLAB + 4]
    fraction = NEARER_FRACTION if dot(normal, normal) > 0 else 1.0
    for lane in range(LANES):
        point = get_lane_point(packet, lane)
        height = dot(point, normal)
        square = max(
            max(bottom - height, height - top, 0.0) ** 2, compute_squared_box_distance(point, low, high)
        )
        packet[_NEAR_COUNT + lane] += square <= fraction * packet[_SQUARED_DISTANCE + lane]


@kernel(fastmath=True, allocates=False)
def _flag_points_near_regions(
    nodes: Floats,
    links: Ints,
    regions: Floats,
    points: Points,
    distances: Floats,
    ambiguous: Bools,
    packet: Floats,
    stack: Ints,
) -> None:
    """Flag as `ambiguous` the `points` that have one of `regions` within their `distances`, by packet."""
    for start in range(0, len(points), LANES):
        load_packet(points, start, packet)
        max_distance = 0.0
        for lane in range(LANES):
            distance = abs(distances[min(start + lane, len(points) - 1)])
            packet[_SQUARED_DISTANCE + lane], packet[_NEAR_COUNT + lane] = distance**2, 0.0
            max_distance = max(max_distance, distance)
        middle, radius = enclose_points(points[start : start + LANES])
        stack[0], stack_size = 0, 1
        while stack_size:
            stack_size -= 1
            node, near_count = to_unsigned(stack[stack_size]), 0
            low, high = read_vector(nodes, node, 0), read_vector(nodes, node, 3)
            if compute_squared_box_distance(middle, low, high) > (radius + max_distance) ** 2:
                continue
            for lane in range(LANES):
                square = compute_squared_box_distance(get_lane_point(packet, lane), low, high)
                near_count += (square <= packet[_SQUARED_DISTANCE + lane]) & (packet[_NEAR_COUNT + lane] == 0)
            first, count = to_int64(links[node, 0]), links[node, 1]
            if near_count and count == 0:
                stack[stack_size], stack[stack_size + 1] = first, first + 1
                stack_size += 2
            elif near_count:
                for row in range(first, first + count):
                    _flag_lanes_near_region(regions, row, packet)
        for lane in range(min(LANES, len(points) - start)):
            ambiguous[start + lane] |= packet[_NEAR_COUNT + lane] > 0
