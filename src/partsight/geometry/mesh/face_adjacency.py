"""Adjacency and extents of a model's faces."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from partsight._jit import kernel
from partsight.geometry.arrays import Floats, Ints, Points
from partsight.geometry.model import Face, Model
from partsight.geometry.pose import build_frame_along

# The largest angular step of a coarse mesh; more is an opening.
MAX_ANGULAR_STEP = np.radians(46)


@dataclass(frozen=True, slots=True, eq=False)
class SharedEdges:
    """Edges shared by the triangles `first` and `second`; `first` runs from vertex `start` to `end`."""

    first: Ints
    second: Ints
    start: Ints
    end: Ints


@dataclass(frozen=True, slots=True, eq=False)
class FaceBorders:
    """The pairs of adjacent faces, each once, with the total length of their shared edges."""

    first: Ints
    second: Ints
    length_mm: Floats
    # The length-weighted mean dihedral angle in radians; negative if concave.
    dihedral_angle: Floats


@dataclass(frozen=True, slots=True, eq=False)
class DihedralEdges:
    """The shared edges of a mesh, with their triangle indices and dihedral angles."""

    first: Ints
    second: Ints
    edge_vectors: Points  # (n, 3) edge vectors, in the winding of the first triangle.
    lengths: Floats
    dihedral_angles: Floats  # Between the normals, in radians; negative if concave.

    def compute_borders(self, labels: Ints) -> FaceBorders:
        """Return the borders between the regions given by the (m,) triangle `labels`."""
        first_labels, second_labels = labels[self.first], labels[self.second]
        is_border = first_labels != second_labels
        return aggregate_borders(
            first_labels[is_border],
            second_labels[is_border],
            self.lengths[is_border],
            self.dihedral_angles[is_border],
        )


@dataclass(frozen=True, slots=True)
class RevolvedExtent:
    """The axial interval and the angle that a surface of revolution spans."""

    low: float  # Along the axis, from the face's origin.
    high: float
    covered_angle: float  # The angle covered about the axis, in radians.


def find_shared_edges(triangles: Ints) -> SharedEdges:
    """Return the shared edges of (m, 3) `triangles`. Non-manifold edges give a chain of pairs."""
    start, end = triangles.ravel().astype(np.int64), triangles[:, [1, 2, 0]].ravel().astype(np.int64)
    lower, higher = np.minimum(start, end), np.maximum(start, end)
    keys, vertex_count = lower << 32 | higher, int(higher.max(initial=-1)) + 1
    order = sort_by_label(higher, vertex_count)[0]
    order = order[sort_by_label(lower[order], vertex_count)[0]]
    duplicate_positions = np.flatnonzero(np.diff(keys[order]) == 0)
    first_half_edges, second_half_edges = order[duplicate_positions], order[duplicate_positions + 1]
    return SharedEdges(
        first_half_edges // 3, second_half_edges // 3, start[first_half_edges], end[first_half_edges]
    )


def compute_dihedral_edges(model: Model) -> DihedralEdges:
    """Return the shared edges of `model` with their signed dihedral angles."""
    return _measure_edges(model, find_shared_edges(model.triangles))


def _measure_edges(model: Model, edges: SharedEdges) -> DihedralEdges:
    """Return `edges` of `model` with their lengths and signed dihedral angles."""
    edge_vectors = model.vertices[edges.end] - model.vertices[edges.start]
    lengths, first_normals, second_normals = (
        np.linalg.norm(edge_vectors, axis=1),
        model.normals[edges.first],
        model.normals[edges.second],
    )
    dihedral_angles = np.arctan2(
        np.vecdot(np.cross(first_normals, second_normals), edge_vectors),
        np.vecdot(first_normals, second_normals) * lengths,
    )
    return DihedralEdges(edges.first, edges.second, edge_vectors, lengths, dihedral_angles)


def compute_face_borders(model: Model) -> FaceBorders:
    """Return the borders between the faces of `model`, which must have face labels."""
    assert model.face_of_triangle is not None
    edges, labels = find_shared_edges(model.triangles), model.face_of_triangle
    rows = np.flatnonzero(labels[edges.first] != labels[edges.second])
    borders = SharedEdges(edges.first[rows], edges.second[rows], edges.start[rows], edges.end[rows])
    return _measure_edges(model, borders).compute_borders(labels)


def aggregate_borders(first: Ints, second: Ints, lengths: Floats, dihedral_angles: Floats) -> FaceBorders:
    """Merge the edges between each pair of labels: sum `lengths`, and average `dihedral_angles`."""
    keys = np.minimum(first, second).astype(np.int64) << 32 | np.maximum(first, second)
    pairs, pair_indices = np.unique(keys, return_inverse=True)
    total_lengths = sum_by_label(pair_indices, lengths, len(pairs))
    mean_angles = np.bincount(pair_indices, dihedral_angles * lengths, len(pairs)) / np.maximum(
        total_lengths, np.finfo(float).tiny
    )
    return FaceBorders(pairs >> 32, pairs & 0xFFFFFFFF, total_lengths, mean_angles)


def group_indices_by_label(labels: Ints, label_count: int) -> list[Ints]:
    """Return, for each label below `label_count`, the indices at which it occurs in `labels`."""
    order, bounds = sort_by_label(labels, label_count)
    return [order[start:end] for start, end in pairwise(bounds.tolist())]


def sort_by_label(labels: Ints, label_count: int) -> tuple[Ints, Ints]:
    """Return the indices of the `labels` in [0, `label_count`) in stable order, and each label's bounds."""
    order, bounds = np.empty(len(labels), np.int64), np.zeros(label_count + 2, np.int64)
    _run_counting_sort(np.require(labels, np.int64, ["C", "W"]), order, bounds)
    return order[: bounds[label_count]], bounds[:-1]


@kernel(allocates=False)
def _run_counting_sort(labels: Ints, order: Ints, bounds: Ints) -> None:
    """Fill `order` and the zeroed `bounds`, which has two more entries than there are labels."""
    for label in labels:
        if 0 <= label < len(bounds) - 2:
            bounds[label + 2] += 1
    for label in range(2, len(bounds)):
        bounds[label] += bounds[label - 1]
    for index in range(len(labels)):
        if 0 <= labels[index] < len(bounds) - 2:
            order[bounds[labels[index] + 1]] = index
            bounds[labels[index] + 1] += 1


def compute_revolved_extent(face: Face, points: Points) -> RevolvedExtent:
    """Return the extent of the (n, 3) `points` along and about the axis of `face`."""
    x, y, heights = build_frame_along(face.axis) @ (points - face.origin).T
    return RevolvedExtent(float(heights.min()), float(heights.max()), compute_covered_angle(np.arctan2(y, x)))


def compute_covered_angle(angles: Floats) -> float:
    """Return the angle in radians that `angles` cover, excluding openings over MAX_ANGULAR_STEP."""
    angles = np.sort(angles)
    steps = np.append(angles[1:] - angles[:-1], angles[0] + 2 * np.pi - angles[-1])
    return float(2 * np.pi - steps[steps > MAX_ANGULAR_STEP].sum())


def sum_by_label(labels: Ints, values: Floats, min_label_count: int = 0) -> Floats:
    """Return the sum of the (n,) `values` for each label, padded with zeros to `min_label_count`."""
    return np.asarray(np.bincount(labels, values, min_label_count), float)


def sum_rows_by_label(labels: Ints, values: Floats, label_count: int) -> Floats:
    """Return the (label_count, k) sums of the rows of (n, k) `values`, grouped by `labels`."""
    return np.column_stack([sum_by_label(labels, column, label_count) for column in values.T])
