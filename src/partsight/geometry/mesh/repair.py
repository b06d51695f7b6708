"""Repair of a triangle soup into the welded, outward-facing mesh that `Model` requires."""

from dataclasses import dataclass

import numpy as np

from partsight.geometry.arrays import Bools, Floats, Ints, Points
from partsight.geometry.connected_components import label_connected_components
from partsight.geometry.mesh.ray_parity import count_orientation_votes
from partsight.geometry.model import Model
from partsight.geometry.point_cloud.voxel_hash import pack_voxel_coordinates

# Above the rounding of float32 exports, far below any real feature.
_WELD_DISTANCE_FRACTION = 1e-6
_TIE_BREAK = 1e-12  # Selects one winding for a sheet with equal areas of both.
_MIN_FOLD_COSINE = -0.999  # Neighbours with normals more opposed than this are two sides of one face.
_MIN_VOTE_RATIO = 10  # To overrule a file's winding. Overlapping bodies give some votes against it.


def repair_mesh(vertices: Points, triangles: Ints, labels: Ints | None = None) -> Model:
    """Return a model with welded `vertices`, no degenerate or duplicate `triangles`, and outward winding.

    The optional (m,) `labels` of the retained triangles become its `face_of_triangle`.
    """
    kept = np.flatnonzero(np.isfinite(vertices).all(axis=1)[triangles].all(axis=1))
    vertices, triangles = _weld_vertices(vertices, triangles[kept])
    is_nondegenerate = (triangles != np.roll(triangles, 1, axis=1)).all(axis=1)
    kept, triangles = kept[is_nondegenerate], triangles[is_nondegenerate]
    if len(triangles):
        edges, is_two_sided = _Edges.from_triangles(triangles), False
        if edges.use_counts.max() > 2:
            is_kept, is_two_sided = _select_unique_triangles(Model(vertices, triangles), edges)
            kept, triangles = kept[is_kept], triangles[is_kept]
            edges = _Edges.from_triangles(triangles)
        triangles = _orient_outwards(vertices, triangles, edges, is_two_sided)
    return Model(vertices, triangles, face_of_triangle=None if labels is None else labels[kept])


def compute_signed_volume(vertices: Points, triangles: Ints) -> float:
    """Return the enclosed volume, measured from the vertex mean to limit the error of open boundaries."""
    first, second, third = (vertices - vertices.mean(axis=0))[triangles].transpose(1, 0, 2)
    return float(np.sum(first * np.cross(second, third)) / 6)


def is_closed(triangles: Ints) -> bool:
    """Return whether the (m, 3) `triangles` have no boundary edge."""
    return count_boundary_edges(triangles) == 0


def count_boundary_edges(triangles: Ints) -> int:
    """Return the number of edges that belong to only one of the (m, 3) `triangles`."""
    return int((np.unique(_compute_edge_keys(triangles), return_counts=True)[1] == 1).sum())


def _weld_vertices(vertices: Points, triangles: Ints) -> tuple[Points, Ints]:
    """Return the referenced `vertices`, merged on a fine grid, and the reindexed `triangles`."""
    used = np.zeros(len(vertices), bool)
    used[triangles] = True
    vertices, triangles = vertices[used], (np.cumsum(used) - 1)[triangles]
    if len(vertices) == 0:
        return vertices, triangles
    step = max(float(np.ptp(vertices, axis=0).max()) * _WELD_DISTANCE_FRACTION, np.finfo(float).tiny)
    cells = np.rint((vertices - vertices.min(axis=0)) / step).astype(np.int64)
    keys = pack_voxel_coordinates(cells)
    _, first, merged = np.unique(keys, return_index=True, return_inverse=True)
    return vertices[first].astype(np.float64), merged[triangles].astype(np.int32)


def _compute_edge_keys(triangles: Ints) -> Ints:
    """Return a direction-independent key for each of the 3m half-edges of `triangles`."""
    start, end = triangles.astype(np.int64), np.roll(triangles, -1, axis=1).astype(np.int64)
    return np.ravel(np.minimum(start, end) << 32 | np.maximum(start, end))


@dataclass(frozen=True, slots=True)
class _Edges:
    """Edge adjacency. A half-edge is a flat index in the (m, 3) triangles."""

    ids: Ints  # (m, 3) the undirected edge of each half-edge.
    use_counts: Ints  # The number of half-edges of each undirected edge.
    left: Ints  # With `right`, the half-edges of each edge that has exactly two.
    right: Ints

    @classmethod
    def from_triangles(cls, triangles: Ints) -> _Edges:
        keys = _compute_edge_keys(triangles)
        order = np.argsort(keys, kind="stable")
        starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        use_counts, ids = np.diff(starts, append=len(keys)), np.empty(len(keys), np.int64)
        ids[order] = np.repeat(np.arange(len(starts)), use_counts)
        manifold_starts = starts[use_counts == 2]
        return cls(ids.reshape(-1, 3), use_counts, order[manifold_starts], order[manifold_starts + 1])


def _select_unique_triangles(model: Model, edges: _Edges) -> tuple[Bools, bool]:
    """Return a mask that keeps one copy of each repeated face, and whether one was in both windings.

    Faces are compared as patches between non-manifold edges, since the two sides of a polygon may have
    different diagonals. A wall between two touching bodies is dropped on both sides.
    """
    left, right = edges.left // 3, edges.right // 3
    is_joined = np.einsum("ij,ij->i", model.normals[left], model.normals[right]) > _MIN_FOLD_COSINE
    patches = label_connected_components(len(model.triangles), left[is_joined], right[is_joined])
    # A sum of random numbers, one for each vertex, is a hash of a patch's vertex set.
    pairs = np.unique(patches[:, None] << 32 | model.triangles)
    vertex_hashes = np.random.default_rng(0).integers(2**64, size=len(model.vertices), dtype=np.uint64)
    patch_hashes = np.zeros(patches.max() + 1, np.uint64)
    np.add.at(patch_hashes, pairs >> 32, vertex_hashes[pairs & 0xFFFFFFFF])
    _, first_patches, groups = np.unique(patch_hashes, return_index=True, return_inverse=True)
    area_vectors = np.column_stack([np.bincount(patches, model.areas * axis) for axis in model.normals.T])
    is_opposed = np.einsum("ij,ij->i", area_vectors, area_vectors[first_patches[groups]]) < 0
    is_kept = first_patches[groups][patches] == patches
    is_two_sided = (np.bincount(groups, is_opposed) > 0)[groups][patches]

    # Two-sided triangles are a wall if the one-sided ones meet them and are closed without them.
    one_sided_counts = np.bincount(
        edges.ids[is_kept & ~is_two_sided].ravel(), minlength=len(edges.use_counts)
    )
    edge_ids = edges.ids[is_two_sided]
    regions = label_connected_components(
        len(edges.use_counts), edge_ids[:, :2].ravel(), edge_ids[:, 1:].ravel()
    )
    is_wall_region = (np.bincount(regions, one_sided_counts) > 0) & (
        np.bincount(regions, one_sided_counts % 2) == 0
    )
    is_kept &= ~(is_two_sided & is_wall_region[regions[edges.ids[:, 0]]])
    return is_kept, bool((is_kept & is_two_sided).any())


def _orient_outwards(vertices: Points, triangles: Ints, edges: _Edges, is_two_sided: bool) -> Ints:
    """Return `triangles` wound consistently within each sheet, with each sheet facing out of the material."""
    areas = Model(vertices, triangles).areas
    is_against, sheets = find_inconsistent_triangles(triangles, areas, edges.left, edges.right)
    triangles = _flip_triangles(triangles, is_against)
    if compute_signed_volume(vertices, triangles) < 0:
        triangles = np.ascontiguousarray(triangles[:, ::-1])
    if np.ptp(sheets) == 0:
        return triangles
    sheets = np.unique(sheets, return_inverse=True)[1]
    model = Model(vertices, triangles)
    is_tested = np.ones(sheets.max() + 1, bool)
    if not is_two_sided:  # A closed, outward shell is a body, even where it is embedded in another.
        is_open = np.bincount(sheets, (edges.use_counts[edges.ids] == 1).any(axis=1)) > 0
        positions = vertices[triangles[:, 0]]
        positions -= positions[np.unique(sheets, return_index=True)[1]][sheets]
        volumes = np.bincount(sheets, areas * np.einsum("ij,ij->i", positions, model.normals))
        is_tested = is_open | (volumes < 0)
    if not is_tested.any():
        return triangles
    outward_votes, inward_votes = count_orientation_votes(model, sheets, is_tested)
    is_inverted = inward_votes > outward_votes * (1 if is_two_sided else _MIN_VOTE_RATIO)
    return _flip_triangles(triangles, is_inverted[sheets])


def _flip_triangles(triangles: Ints, mask: Bools) -> Ints:
    return np.where(mask[:, None], triangles[:, ::-1], triangles)


def find_inconsistent_triangles(
    triangles: Ints, areas: Floats, left: Ints, right: Ints
) -> tuple[Bools, Ints]:
    """Return a mask of the triangles wound against most of their sheet's area, and their sheet labels.

    A sheet is an edge-connected component. `left` and `right` are the flat indices in `triangles` of paired
    half-edges.
    """
    count, is_inconsistent = len(triangles), triangles.ravel()[left] == triangles.ravel()[right]
    # Each triangle has an unflipped and a flipped node, so a sheet gives one component per winding.
    first_nodes = np.concatenate([left // 3, left // 3 + count])
    second_nodes = np.concatenate(
        [right // 3 + count * is_inconsistent, right // 3 + count * ~is_inconsistent]
    )
    unflipped, flipped = label_connected_components(2 * count, first_nodes, second_nodes).reshape(2, -1)
    support = np.bincount(unflipped, areas, 2 * count) + np.arange(2 * count) * _TIE_BREAK
    return support[flipped] > support[unflipped], np.minimum(unflipped, flipped)
