"""The face adjacency graph: the input of the decomposition, built from a mesh or from a point cloud."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from partsight.geometry.arrays import Bools, Floats, Ints, Points
from partsight.geometry.connected_components import label_connected_components
from partsight.geometry.fitting.least_squares import compute_face_normals
from partsight.geometry.mesh.face_adjacency import (
    compute_dihedral_edges,
    group_indices_by_label,
    sum_by_label,
    sum_rows_by_label,
)
from partsight.geometry.model import Face, FaceKind, Model
from partsight.geometry.principal_components import compute_principal_components
from partsight.geometry.segmentation.cloud_faces import CloudFaces
from partsight.geometry.segmentation.face_recovery import compute_part_size

SAMPLE_COUNT = 3000  # The smallest accepted prism, at 3% of the area, gets about 100 samples.
GOLDEN_RATIO_CONJUGATE = 0.6180339887498949  # Its multiples modulo 1 are a low-discrepancy sequence.
MESH_TOLERANCE_FRACTION = 0.002  # Of the part size: above the chord error of exported meshes.
# The mean normal's length is 0 on a closed surface and above 0.5 in a single view.
MAX_CLOSED_MEAN_NORMAL = 0.2
MAX_TANGENT_ANGLE = np.radians(20)  # Tangent faces meet at up to half the angular step of a coarse mesh.


@dataclass(frozen=True, slots=True, eq=False)
class WeightedPoints:
    """Oriented surface points, each with the area in mm² that it represents and its face index."""

    points: Points
    normals: Points  # Unit vectors that point out of the material.
    areas: Floats
    faces: Ints

    def __getitem__(self, selected: Ints | Bools | slice) -> WeightedPoints:
        return WeightedPoints(
            self.points[selected], self.normals[selected], self.areas[selected], self.faces[selected]
        )

    @property
    def centre(self) -> Floats:
        """The (3,) area-weighted centroid."""
        return np.asarray(self.areas @ self.points / self.areas.sum())

    @property
    def normal_principal_axes(self) -> tuple[Floats, Floats]:
        """The ascending eigenvalues of the normals' second moment matrix, and its eigenvectors as rows."""
        variances, directions = compute_principal_components(self.normals, self.areas, centred=False)
        return variances[::-1] * self.areas.sum(), directions[::-1]

    @property
    def extrusion_direction(self) -> Floats:
        """The (3,) unit vector that is most nearly perpendicular to all normals."""
        return np.asarray(self.normal_principal_axes[1][0])

    @property
    def principal_axes(self) -> tuple[Floats, Floats]:
        """The descending variances of the points, and their principal directions as rows."""
        return compute_principal_components(self.points, self.areas)


@dataclass(frozen=True, slots=True, eq=False)
class FaceGraphEdges:
    """Boundary segments, each between the faces with indices `first` and `second`."""

    first: Ints
    second: Ints
    vectors: Points  # Anticlockwise around the first face, seen from outside.
    dihedral_angles: Floats  # Between the normals, in radians; negative at a concave edge.


@dataclass(frozen=True, slots=True, eq=False)
class FaceAdjacency:
    """Ordered pairs of adjacent faces, sorted by `face`, with edge length in mm and mean dihedral angle."""

    face: Ints
    neighbour: Ints
    lengths: Floats
    dihedral_angles: Floats


@dataclass(frozen=True, eq=False)
class FaceGraph:
    """A part's faces, points on them and the edges between them."""

    faces: tuple[Face, ...]
    vertices: WeightedPoints  # Mesh vertices or scan points, sorted by face; they span each face's extent.
    samples: WeightedPoints  # Uniformly distributed over the surface.
    shared_edges: FaceGraphEdges
    size_mm: float
    tolerance_mm: float  # The largest distance of a point from its true surface or boundary.
    spacing_mm: float = 0.0  # A scan's point spacing, and so its margin to face boundaries; 0 for a mesh.
    is_full_view: bool = True  # False for a single view, which shows at most half of the surface.

    @property
    def epsilon_mm(self) -> float:
        """The difference below which two lengths count as equal."""
        return self.tolerance_mm / 10

    @property
    def margin_mm(self) -> float:
        """The uncertainty of a face's boundary: the surface tolerance plus a scan's point spacing."""
        return self.tolerance_mm + self.spacing_mm

    @cached_property
    def kinds(self) -> Ints:
        """The `FaceKind` of each face."""
        return np.array([face.kind for face in self.faces], int)

    @cached_property
    def is_plane_or_free_form(self) -> Bools:
        """A mask of the faces that have no radius."""
        return np.isin(self.kinds, (FaceKind.PLANE, FaceKind.FREE_FORM))

    @cached_property
    def concave(self) -> Bools:
        """A mask of the concave faces."""
        return np.array([face.concave for face in self.faces], bool)

    @cached_property
    def axes(self) -> Points:
        """The (faces, 3) axis of each face; a plane's is its normal."""
        return np.array([face.axis for face in self.faces])

    @cached_property
    def curvature_radii(self) -> Floats:
        """The smallest radius of curvature of each face in mm; infinite for planes and free-form faces."""
        radii = np.array([face.minor_radius or face.radius for face in self.faces])
        return np.where(self.is_plane_or_free_form, np.inf, np.abs(radii))

    @cached_property
    def signed_radii(self) -> Floats:
        """`curvature_radii`, negated for concave faces."""
        return np.where(self.concave, -self.curvature_radii, self.curvature_radii)

    @cached_property
    def vertex_starts(self) -> Ints:
        """The (faces + 1,) offsets at which each face's points start in `vertices`."""
        return np.searchsorted(self.vertices.faces, np.arange(len(self.faces) + 1))

    @cached_property
    def areas(self) -> Floats:
        """The area of each face in mm²."""
        return np.add.reduceat(self.vertices.areas, self.vertex_starts[:-1])

    @cached_property
    def centres(self) -> Points:
        """The (faces, 3) centroids."""
        return self.average_by_face(self.vertices.points)

    @cached_property
    def mean_normals(self) -> Points:
        """The (faces, 3) area-weighted mean normals: of length 1 for a plane and 0 for a full cylinder."""
        return self.average_by_face(self.vertices.normals)

    @cached_property
    def bounding_radii(self) -> Floats:
        """The largest distance in mm from each face's centroid to its vertices."""
        offsets = self.vertices.points - self.centres[self.vertices.faces]
        return np.sqrt(np.maximum.reduceat(np.vecdot(offsets, offsets), self.vertex_starts[:-1]))

    @cached_property
    def adjacency(self) -> FaceAdjacency:
        """The pairs of adjacent faces, aggregated from `shared_edges`."""
        edges, face_count = self.shared_edges, len(self.faces)
        keys = np.concatenate(
            [edges.first * face_count + edges.second, edges.second * face_count + edges.first]
        )
        pairs, pair_indices = np.unique(keys, return_inverse=True)
        lengths = np.tile(np.linalg.norm(edges.vectors, axis=1), 2) + np.finfo(float).tiny
        total_lengths = sum_by_label(pair_indices, lengths, len(pairs))
        dihedral_angles = (
            np.bincount(pair_indices, lengths * np.tile(edges.dihedral_angles, 2), len(pairs)) / total_lengths
        )
        return FaceAdjacency(pairs // face_count, pairs % face_count, total_lengths, dihedral_angles)

    @cached_property
    def _centroid_depths(self) -> Floats:
        """The mean depth in mm of each face's centroid behind the face's tangent planes."""
        offsets = self.vertices.points - self.centres[self.vertices.faces]
        return self.average_by_face(np.vecdot(offsets, self.vertices.normals)[:, None])[:, 0]

    def compute_depths_behind(self, faces: Ints, positions: Floats) -> Floats:
        """Return the mean depth in mm of (3,) or (n, 3) `positions` behind each of n `faces`.

        Weighted by area and summed over a closed surface, the depths give three times the enclosed volume.
        """
        return np.asarray(
            self._centroid_depths[faces]
            + np.vecdot(self.centres[faces] - positions, self.mean_normals[faces])
        )

    def make_face_mask(self, faces: Ints) -> Bools:
        """Return a mask over all faces that is True at the indices `faces`."""
        mask = np.zeros(len(self.faces), bool)
        mask[faces] = True
        return mask

    def find_large_components(
        self, face_mask: Bools, adjacency_mask: Bools, min_area_fraction: float
    ) -> list[Ints]:
        """Return the face indices of each connected component under `adjacency_mask`, largest first.

        A component's faces in `face_mask` must make up `min_area_fraction` of the surface.
        """
        labels = label_connected_components(
            len(face_mask), self.adjacency.face[adjacency_mask], self.adjacency.neighbour[adjacency_mask]
        )
        areas = np.bincount(labels, self.areas * face_mask)
        large_labels = np.flatnonzero(areas >= min_area_fraction * self.areas.sum())
        return [
            np.flatnonzero(labels == label)
            for label in large_labels[np.argsort(-areas[large_labels], kind="stable")]
        ]

    def average_by_face(self, values: Floats) -> Floats:
        """Return the (faces, k) area-weighted means of (n, k) `values` given at `vertices`."""
        sums = np.add.reduceat(values * self.vertices.areas[:, None], self.vertex_starts[:-1])
        return np.asarray(sums / self.areas[:, None])

    def get_face_vertices(self, faces: Ints) -> WeightedPoints:
        """Return the vertices of the faces with indices `faces`, in that order."""
        counts = self.vertex_starts[faces + 1] - self.vertex_starts[faces]
        offsets = np.repeat(self.vertex_starts[faces] - np.cumsum(counts) + counts, counts)
        return self.vertices[offsets + np.arange(len(offsets))]


def build_mesh_face_graph(model: Model) -> FaceGraph:
    """Build the face graph of a `model` whose faces have been recovered."""
    assert model.face_of_triangle is not None
    labels, size_mm = model.face_of_triangle.astype(np.int64), compute_part_size(model)
    vertices = _collect_face_vertices(model, labels)
    samples = _sample_mesh_lattice(model, labels)
    edges = _find_mesh_shared_edges(model, labels)
    return FaceGraph(model.faces, vertices, samples, edges, size_mm, MESH_TOLERANCE_FRACTION * size_mm)


def _collect_face_vertices(model: Model, labels: Ints) -> WeightedPoints:
    """Return each vertex once per face that uses it, given the face `labels` of the triangles."""
    keys, key_indices = np.unique((labels[:, None] << 32 | model.triangles).ravel(), return_inverse=True)
    corner_areas = np.repeat(model.areas / 3 + np.finfo(np.float32).tiny, 3)
    normals = sum_rows_by_label(
        key_indices, np.repeat(model.normals, 3, axis=0) * corner_areas[:, None], len(keys)
    )
    areas = sum_by_label(key_indices, corner_areas)
    return WeightedPoints(model.vertices[keys & 0xFFFFFFFF], normals / areas[:, None], areas, keys >> 32)


def _sample_mesh_lattice(model: Model, labels: Ints) -> WeightedPoints:
    """Sample `model` uniformly by area, given the face `labels` of its triangles.

    A deterministic lattice gives two exports of a part nearly the same areas, unlike random points.
    """
    order = np.argsort(labels, kind="stable")
    cumulative_areas = np.cumsum(model.areas[order])
    area_offsets = (np.arange(SAMPLE_COUNT) + 0.5) * (cumulative_areas[-1] / SAMPLE_COUNT)
    indices = np.searchsorted(cumulative_areas, area_offsets)
    triangles = order[indices]
    radial_weights = np.sqrt((cumulative_areas[indices] - area_offsets) / model.areas[triangles])[:, None]
    lateral_weights = (np.arange(SAMPLE_COUNT) * GOLDEN_RATIO_CONJUGATE % 1)[:, None]
    first, second, third = model.vertices[model.triangles[triangles].T]
    points = first + radial_weights * (second - first + lateral_weights * (third - second))
    return WeightedPoints(
        points,
        model.normals[triangles],
        np.full(SAMPLE_COUNT, cumulative_areas[-1] / SAMPLE_COUNT),
        labels[triangles],
    )


def _find_mesh_shared_edges(model: Model, labels: Ints) -> FaceGraphEdges:
    """Return the edges of `model` whose two triangles have different face `labels`."""
    creases = compute_dihedral_edges(model)
    first, second = labels[creases.first], labels[creases.second]
    is_boundary = first != second
    return FaceGraphEdges(
        first[is_boundary],
        second[is_boundary],
        creases.edge_vectors[is_boundary],
        creases.dihedral_angles[is_boundary],
    )


def build_cloud_face_graph(cloud: CloudFaces) -> FaceGraph:
    """Build the face graph of a point `cloud` that has been segmented into faces."""
    all_points = WeightedPoints(cloud.points, cloud.normals, cloud.areas, cloud.face_of_point)
    stride = 1 + len(cloud.points) // (SAMPLE_COUNT + SAMPLE_COUNT // 2)
    vertices = all_points[np.argsort(cloud.face_of_point, kind="stable")]
    samples = replace(vertices[::stride], areas=vertices.areas[::stride] * stride)
    size_mm = 2 * float(np.linalg.norm(cloud.points - all_points.centre, axis=1).max())
    tolerance_mm = max(2 * cloud.noise_mm, MESH_TOLERANCE_FRACTION * size_mm)
    is_full_view = bool(
        np.linalg.norm(cloud.areas @ cloud.normals) < MAX_CLOSED_MEAN_NORMAL * cloud.areas.sum()
    )
    spacing_mm = float(np.sqrt(np.median(cloud.areas)))
    return FaceGraph(
        cloud.faces,
        vertices,
        samples,
        _find_cloud_shared_edges(cloud),
        size_mm,
        tolerance_mm,
        spacing_mm,
        is_full_view,
    )


def _find_cloud_shared_edges(cloud: CloudFaces) -> FaceGraphEdges:
    """Return one edge per pair of adjacent faces in `cloud`, averaged over their noisy neighbour links."""
    labels, face_count = cloud.face_of_point, len(cloud.faces)
    first, neighbour_column = np.nonzero(labels[cloud.neighbours] != labels[:, None])
    second = cloud.neighbours[first, neighbour_column]
    first, second = np.where(labels[first] < labels[second], (first, second), (second, first))
    pairs, pair_indices = np.unique(labels[first] * face_count + labels[second], return_inverse=True)
    displacements = cloud.points[second] - cloud.points[first]
    first_normals, second_normals = (
        _extrapolate_normals(cloud, side, cloud.points[first] + displacements / 2) for side in (first, second)
    )
    convexity_signs = np.sign(
        np.bincount(pair_indices, np.vecdot(second_normals - first_normals, displacements), len(pairs))
    )
    angles = np.arccos(np.clip(np.vecdot(first_normals, second_normals), -1, 1))
    dihedral_angles = (
        convexity_signs
        * np.bincount(pair_indices, angles, len(pairs))
        / np.bincount(pair_indices, minlength=len(pairs))
    )
    sharp_edge_vectors = (
        np.cross(first_normals, second_normals)
        * (convexity_signs[pair_indices] * np.linalg.norm(displacements, axis=1))[:, None]
    )
    edge_vectors = np.where(
        (angles > MAX_TANGENT_ANGLE)[:, None], sharp_edge_vectors, np.cross(first_normals, displacements)
    )
    return FaceGraphEdges(
        pairs // face_count,
        pairs % face_count,
        sum_rows_by_label(pair_indices, edge_vectors, len(pairs)),
        dihedral_angles,
    )


def _extrapolate_normals(cloud: CloudFaces, point_indices: Ints, positions: Points) -> Points:
    """Evaluate the normal of the face of each of `point_indices` at (n, 3) `positions`.

    Tangent faces then have equal normals at a position between them.
    """
    normals = cloud.normals[point_indices]
    for face, members in zip(
        cloud.faces, group_indices_by_label(cloud.face_of_point[point_indices], len(cloud.faces)), strict=True
    ):
        if face.kind not in (FaceKind.PLANE, FaceKind.FREE_FORM):
            normals[members] = compute_face_normals(face, positions[members])
    return normals
