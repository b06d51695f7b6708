"""The nominal geometry of a model for inspection: faces, surface samples, sharp edges and basic features."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from partsight.geometry.arrays import Bools, Floats, Ints, Points
from partsight.geometry.bvh.surface import Surface
from partsight.geometry.fitting.kernels import FREE_FORM, KIND
from partsight.geometry.mesh.face_adjacency import (
    RevolvedExtent,
    compute_revolved_extent,
    find_shared_edges,
    group_indices_by_label,
    sum_rows_by_label,
)
from partsight.geometry.model import Face, FaceKind, Model
from partsight.geometry.point_cloud.sampling import sample_surface
from partsight.geometry.segmentation.face_recovery import (
    compute_part_size,
    convert_face_to_row,
    find_exact_faces,
    recover_faces,
)
from partsight.inspection.result import FeatureKind

# A shorter arc, such as a fillet or a slot's end, is not a hole or boss.
MIN_CYLINDER_ANGLE = np.radians(190)
MAX_DRAFT_ANGLE = np.radians(5.1)  # A cone this slight is a moulded or reamed hole, not a countersink.
# Across a smoother edge, assigning a point to the wrong face causes little error.
SHARP_COSINE = np.cos(np.radians(20))
OPPOSITE_COSINE = -np.cos(np.radians(0.1))  # Normals within 0.1 degrees of antiparallel.
SAMPLE_COUNT = 7000  # Over the whole surface: resolves coverage to about 1% of the part's size.
MIN_FACE_SAMPLE_COUNT = 8  # So that the coverage of the smallest face is measured too.
HOLE_SAMPLES_PER_DIAMETER = 30  # Per diameter of a hole's length, so that some fall at its reachable mouth.
MAX_HOLE_SAMPLE_COUNT = 240  # Bounds the samples of a deep hole.
# Of the part's size: rays start this far off the surface, to clear their own triangle.
RAY_OFFSET_FRACTION = 1e-4
MAX_REFERENCE_FACE_COUNT = 300  # Only the largest faces define directions for overall sizes.
TIE_FRACTION = 0.99  # Directions with this fraction of the largest area are all tried for the part's frame.
PERPENDICULAR_COSINE = np.sin(np.radians(0.1))


@dataclass(frozen=True, slots=True, eq=False)
class NominalFeature:
    """A feature of the model, with its nominal size."""

    name: str
    kind: FeatureKind
    faces: tuple[int, ...]  # Two for a size between faces; a chamfer and the two beside it; else one.
    locations: Points  # One per face: its centre, or the end of a distance.
    size_mm: float  # The nominal size; for an angle, its shorter side; else 0.
    half_length_mm: float = 0.0  # Of a hole or boss.
    is_internal: bool = False  # A hole, or a distance such as a slot's width: excess material shrinks it.
    is_broken_edge: bool = False  # A fillet or chamfer, for which ISO 2768-1 has a separate table.

    @property
    def offset_signs(self) -> tuple[float, float]:
        """The change in a distance or step per unit of excess material on each of its two faces."""
        if self.kind == "step":
            return 1.0, -1.0
        return (-1.0, -1.0) if self.is_internal else (1.0, 1.0)


@dataclass(frozen=True, slots=True, eq=False)
class NominalSamples:
    """Points sampled on the triangles, each with the area in mm² that it represents."""

    points: Points
    normals: Points
    faces: Ints
    areas: Floats


@dataclass(frozen=True, slots=True, eq=False)
class SharpEdges:
    """The mesh edges at which two faces meet at an angle."""

    segments: Surface  # Each edge as a triangle of no area.
    faces: Ints  # (n, 2)
    is_convex: Bools  # False for a concave edge.


class NominalModel:
    """A model with the search structures and per-face properties that every inspection of it needs."""

    def __init__(self, model: Model) -> None:
        self.model = model = model if model.faces else recover_faces(model)
        assert model.face_of_triangle is not None
        self.face_of_triangle = model.face_of_triangle
        self.face_count = len(model.faces)
        self.size_mm = compute_part_size(model)
        self.surface = Surface(model.vertices, model.triangles)
        self.surface_parameters = np.array([_pack_surface_parameters(face) for face in model.faces])
        self.surface_parameters[~find_exact_faces(model), KIND] = FREE_FORM
        self.areas = np.bincount(self.face_of_triangle, model.areas, self.face_count)
        moments = model.corners.mean(axis=1) * model.areas[:, None]
        self.centres = sum_rows_by_label(self.face_of_triangle, moments, self.face_count) / self.areas[
            :, None
        ].clip(1e-30)
        self.centre = self.areas @ self.centres / self.areas.sum()
        self.sharp_edges, self.widths = self._compute_edges_and_widths()
        self._triangles = group_indices_by_label(self.face_of_triangle, self.face_count)

    @cached_property
    def max_dimension_mm(self) -> float:
        """The longest side of the bounding box along the part's own main directions, in any CAD frame."""
        offsets = self.model.vertices - self.centre
        axes = np.array([face.axis for face in self.model.faces])
        weights = self.areas * [face.kind in (FaceKind.PLANE, FaceKind.CYLINDER) for face in self.model.faces]
        sides = []
        for first in _find_main_directions(axes, weights, offsets):
            perpendicular = np.abs(axes @ first) < PERPENDICULAR_COSINE
            projected = offsets - np.outer(offsets @ first, first)
            for second in _find_main_directions(axes, weights * perpendicular, projected):
                sides.append(
                    np.ptp(offsets @ np.array([first, second, np.cross(first, second)]).T, axis=0).max()
                )
        return float(min(sides))

    def get_vertices(self, face: int) -> Points:
        """Return the corners of the triangles of `face`."""
        return self.model.vertices[self.model.triangles[self._triangles[face]].ravel()]

    @cached_property
    def surface_samples(self) -> NominalSamples:
        """Samples of the surface for coverage, with a minimum count on each face and more in holes."""
        counts = np.maximum(
            MIN_FACE_SAMPLE_COUNT, np.rint(SAMPLE_COUNT * self.areas / self.areas.sum())
        ).astype(int)
        for hole in (feature for feature in self.face_features if feature.kind == "hole"):
            hole_count = min(
                HOLE_SAMPLES_PER_DIAMETER * 2 * hole.half_length_mm / hole.size_mm, MAX_HOLE_SAMPLE_COUNT
            )
            counts[hole.faces[0]] = max(counts[hole.faces[0]], int(hole_count))
        # Sampling is by area, so scale each face's triangles to an area proportional to its sample count.
        order = np.concatenate(self._triangles)
        scales = np.sqrt(counts / self.areas.clip(1e-30))[self.face_of_triangle[order]]
        corners = self.model.corners[order] * scales[:, None, None]
        scaled_model = Model(corners.reshape(-1, 3), np.arange(3 * len(order)).reshape(-1, 3))
        samples = sample_surface(scaled_model, int(counts.sum()), np.random.default_rng(0))
        points, triangles = samples.points / scales[samples.triangles, None], order[samples.triangles]
        faces = self.face_of_triangle[triangles]
        return NominalSamples(points, self.model.normals[triangles], faces, (self.areas / counts)[faces])

    @cached_property
    def face_features(self) -> list[NominalFeature]:
        """One unnamed hole, boss, plane or surface for each face of non-zero area."""
        return [self._classify_face(index) for index in np.flatnonzero(self.areas > 0).tolist()]

    def _classify_face(self, index: int) -> NominalFeature:
        """Return face `index` as an unnamed hole, boss, plane or surface."""
        face = self.model.faces[index]
        is_drafted = face.kind == FaceKind.CONE and face.half_angle <= MAX_DRAFT_ANGLE
        is_round = face.kind == FaceKind.CYLINDER or is_drafted
        if (
            is_round
            and (extent := compute_revolved_extent(face, self.get_vertices(index))).covered_angle
            >= MIN_CYLINDER_ANGLE
        ):
            return _build_cylindrical_feature(index, face, extent)
        kind: FeatureKind = "plane" if face.kind == FaceKind.PLANE else "surface"
        return NominalFeature("", kind, (index,), self.centres[index, None], 0.0)

    def find_plane_distances(self) -> list[NominalFeature]:
        """Return the unnamed distances between opposed planes, and between the outermost planes."""
        pairs = (
            self._find_outermost_planes() | self._find_opposed_planes(-1.0) | self._find_opposed_planes(1.0)
        )
        distances = []
        for (first, second), locations in pairs.items():
            separation = float((locations[1] - locations[0]) @ self.model.faces[first].axis)
            if abs(separation) > 2 * RAY_OFFSET_FRACTION * self.size_mm:
                distances.append(
                    NominalFeature(
                        "", "distance", (first, second), locations, abs(separation), 0.0, separation > 0
                    )
                )
        return distances

    @cached_property
    def plane_normals(self) -> Points:
        """The (face_count, 3) outward normals of planar faces; zero for other faces."""
        return np.array([face.axis * (face.kind == FaceKind.PLANE) for face in self.model.faces])

    def _find_opposed_planes(self, side: float) -> dict[tuple[int, int], Points]:
        """Return the (2, 3) mean end points of rays between opposed planes, by pair of face indices.

        `side` is -1 to cast the rays through material, and 1 through air.
        """
        is_planar = self.plane_normals[self.surface_samples.faces].any(axis=1)
        faces = self.surface_samples.faces[is_planar]
        directions = side * self.plane_normals[faces]
        ray_offset = RAY_OFFSET_FRACTION * self.size_mm
        origins = self.surface_samples.points[is_planar]
        hits = self.surface.cast(origins + ray_offset * directions, directions)
        hit_faces = self.face_of_triangle[hits.triangles]
        is_opposed = np.vecdot(self.plane_normals[faces], self.plane_normals[hit_faces]) < OPPOSITE_COSINE
        indices = np.flatnonzero(is_opposed & (hits.triangles >= 0))
        ends = np.stack(
            [
                origins[indices],
                origins[indices] + (ray_offset + hits.distances[indices, None]) * directions[indices],
            ],
            1,
        )
        ends = np.where((faces[indices] > hit_faces[indices])[:, None, None], ends[:, ::-1], ends)
        pairs, pair_indices = np.unique(
            np.sort([faces[indices], hit_faces[indices]], axis=0).T, axis=0, return_inverse=True
        )
        means = (
            sum_rows_by_label(pair_indices.ravel(), ends.reshape(-1, 6), len(pairs))
            / np.bincount(pair_indices.ravel())[:, None]
        )
        return {
            (first, second): mean.reshape(2, 3)
            for (first, second), mean in zip(pairs.tolist(), means, strict=True)
        }

    def _find_outermost_planes(self) -> dict[tuple[int, int], Points]:
        """Return the (2, 3) centres of the two outermost planes in each direction, by pair of face indices.

        The planes need not overlap.
        """
        normals, pairs = self.plane_normals, {}
        is_pending = normals.any(axis=1) & (self.areas > 0)
        for reference in np.argsort(-self.areas, kind="stable")[:MAX_REFERENCE_FACE_COUNT].tolist():
            if not is_pending[reference]:
                continue
            cosines, heights = normals @ normals[reference], self.centres @ normals[reference]
            is_parallel, is_antiparallel = cosines > -OPPOSITE_COSINE, cosines < OPPOSITE_COSINE
            is_pending &= ~(is_parallel | is_antiparallel)
            if is_antiparallel.any():
                vertex_heights, margin = (
                    self.model.vertices @ normals[reference],
                    RAY_OFFSET_FRACTION * self.size_mm,
                )
                tops = self.areas * (is_parallel & (heights > vertex_heights.max() - margin))
                bottoms = self.areas * (is_antiparallel & (heights < vertex_heights.min() + margin))
                if tops.any() and bottoms.any():
                    first, second = sorted((int(tops.argmax()), int(bottoms.argmax())))
                    pairs[first, second] = self.centres[[first, second]]
        return pairs

    def _compute_edges_and_widths(self) -> tuple[SharpEdges | None, Floats]:
        """Return the sharp edges between faces (None if there are none), and each face's mean width in mm."""
        model, edges = self.model, find_shared_edges(self.model.triangles)
        faces = self.face_of_triangle[np.column_stack([edges.first, edges.second])]
        is_boundary = faces[:, 0] != faces[:, 1]
        lengths = (
            np.linalg.norm(model.vertices[edges.end] - model.vertices[edges.start], axis=1) * is_boundary
        )
        perimeters = np.bincount(faces.ravel(), np.repeat(lengths, 2), self.face_count)
        widths = 2 * self.areas / np.maximum(perimeters, np.sqrt(self.areas)).clip(1e-30)
        is_sharp = is_boundary & (
            np.vecdot(model.normals[edges.first], model.normals[edges.second]) < SHARP_COSINE
        )
        if not is_sharp.any():
            return None, widths
        segments = Surface(model.vertices, np.column_stack([edges.start, edges.end, edges.end])[is_sharp])
        rotation_axes = np.cross(model.normals[edges.first], model.normals[edges.second])
        is_convex = np.vecdot(rotation_axes, model.vertices[edges.end] - model.vertices[edges.start]) > 0
        return SharpEdges(segments, faces[is_sharp], is_convex[is_sharp]), widths


@lru_cache(maxsize=4)
def get_nominal_model(model: Model) -> NominalModel:
    """Return the nominal geometry of `model`, cached because a station inspects the same few parts."""
    return NominalModel(model)


def _find_main_directions(axes: Points, weights: Floats, offsets: Points) -> Points:
    """Return the distinct `axes` of largest total weight, or else the direction of the longest offset."""
    faces = np.argsort(-weights)[: min(np.count_nonzero(weights), MAX_REFERENCE_FACE_COUNT)]
    if len(faces) == 0:
        longest = offsets[np.linalg.norm(offsets, axis=1).argmax()]
        return np.asarray(longest[None] / max(float(np.linalg.norm(longest)), 1e-30))
    parallel = np.abs(axes[faces] @ axes.T) > -OPPOSITE_COSINE
    totals = parallel @ weights
    is_first = parallel[:, faces].argmax(axis=1) == np.arange(len(faces))
    return np.asarray(axes[faces[is_first & (totals >= TIE_FRACTION * totals[is_first].max())]])


def _build_cylindrical_feature(index: int, face: Face, extent: RevolvedExtent) -> NominalFeature:
    """Return face `index` as a hole or boss. With draft, the diameter is that at half its length."""
    height, half_length = (extent.low + extent.high) / 2, (extent.high - extent.low) / 2
    diameter, centre = (
        2 * (face.radius + height * math.tan(face.half_angle)),
        face.origin + height * face.axis,
    )
    kind: FeatureKind = "hole" if face.concave else "boss"
    return NominalFeature("", kind, (index,), centre[None], diameter, half_length, face.concave)


def _pack_surface_parameters(face: Face) -> Floats:
    """Return the kernel parameter row of `face`, followed by -1 if it is concave and 1 otherwise."""
    return np.append(convert_face_to_row(face), -1.0 if face.concave and face.kind != FaceKind.PLANE else 1.0)
