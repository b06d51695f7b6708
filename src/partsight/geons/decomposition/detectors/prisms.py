"""Detection of non-revolved solids by a greedy cover of the surface with nearly convex prisms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from partsight.geometry.arrays import Bools, Floats, Ints, Points
from partsight.geometry.model import FaceKind
from partsight.geometry.pose import build_frame_along, sample_sphere_directions
from partsight.geons.decomposition.attributes import (
    compute_convex_hull,
    compute_polygon_area,
    estimate_sweep_axis,
    fit_straight_geon,
)
from partsight.geons.decomposition.face_graph import MAX_TANGENT_ANGLE, FaceGraph, WeightedPoints
from partsight.geons.decomposition.geon_candidate import GeonCandidate

MAX_BASE_COUNT = 24  # Bounds the time; the largest planes are tried as bases.
MAX_DEPTH_HYPOTHESES = 2  # Per base, from opposite faces and again from walls; bounds the time.
MAX_PRISM_COUNT = 12  # Keeps the description of a complex housing coarse.
MIN_ADDED_AREA_FRACTION = 0.03  # Of the surface: a prism that covers less is a detail.
MIN_UNCOVERED_FRACTION = 0.3  # Of a prism's own surface; rejects near duplicates of earlier prisms.
MIN_INTERIOR_DEPTH_FRACTION = 0.2  # Of the prism's width: a deeper surface shows a concavity in it.
INTERIOR_AREA_PENALTY = 1.5  # Per unit of boundary area: an L is two boxes, a notched block is one.
MIN_BLEND_SLOPE = 0.25  # Above draft: a neighbour with this axial normal is a chamfer or fillet.
OPPOSITE_FACE_COSINE = -0.9  # A face within 26 degrees of antiparallel to the base ends the prism.
COVERAGE_EXPONENT, THINNESS_EXPONENT = 0.25, 0.03  # Small, so that they only break near ties.
EPSILON_FRACTION = 1e-6  # Of the part size: above single-precision rounding in the hull.
_SUPPORT_DIRECTIONS = sample_sphere_directions(32)  # Their extreme points approximate a convex hull.


@dataclass(frozen=True, slots=True, eq=False)
class _Prism:
    """A convex polygon, extruded `depth` mm from a base face into the material."""

    origin: Floats
    basis: Floats  # The last row points out of the material.
    corners: Floats
    depth: float

    def compute_depths(self, points: Points, margin: float) -> Floats:
        """Return the depth in mm of (n, 3) `points` below the base; NaN if over `margin` mm outside."""
        local_points = self.basis @ (points - self.origin).T
        below_base = np.flatnonzero(local_points[2] <= margin)
        edge_vectors = np.roll(self.corners, -1, axis=0) - self.corners
        edge_normals = (
            edge_vectors[:, ::-1] * (1, -1) / (np.linalg.norm(edge_vectors, axis=1, keepdims=True) + 1e-300)
        )
        edge_distances = (
            edge_normals @ local_points[:2, below_base] - np.vecdot(edge_normals, self.corners)[:, None]
        )
        depths, inside = np.full(len(points), np.nan), below_base[edge_distances.max(axis=0) <= margin]
        depths[inside] = -local_points[2, inside]
        return depths

    @property
    def area(self) -> float:
        """The surface area in mm²."""
        perimeter = np.linalg.norm(np.roll(self.corners, 1, axis=0) - self.corners, axis=1).sum()
        return float(2 * compute_polygon_area(self.corners) + perimeter * self.depth)


def detect_prisms(graph: FaceGraph, body_faces: Bools, covered: Bools) -> tuple[list[GeonCandidate], Bools]:
    """Greedily cover `body_faces` with prisms; return them and the updated `covered` mask of the samples."""
    on_body = body_faces[graph.samples.faces]
    samples, is_covered = graph.samples[on_body], covered[on_body]
    bases = np.flatnonzero(body_faces & (graph.kinds == FaceKind.PLANE))[:MAX_BASE_COUNT]
    hypotheses = [
        hypothesis
        for base in bases
        for hypothesis in _propose_prisms(graph, base, body_faces, samples, is_covered)
    ]
    if not hypotheses:
        return [], covered
    prisms, contained, interior = zip(*hypotheses, strict=True)
    sample_boundary_areas = (np.array(contained) & ~np.array(interior)) * samples.areas
    boundary_areas = sample_boundary_areas.sum(axis=1)
    costs = INTERIOR_AREA_PENALTY * (np.array(interior) @ samples.areas)
    score_factors = _compute_score_factors(graph, prisms, boundary_areas)
    candidates, vertices = list[GeonCandidate](), graph.vertices[body_faces[graph.vertices.faces]]
    while len(candidates) < MAX_PRISM_COUNT:
        added_areas = sample_boundary_areas @ ~is_covered
        eligible = (added_areas >= MIN_ADDED_AREA_FRACTION * samples.areas.sum()) & (
            added_areas >= MIN_UNCOVERED_FRACTION * boundary_areas
        )
        scores = np.where(eligible, added_areas * score_factors - costs, 0.0)
        best = int(scores.argmax())
        if scores[best] <= 0:
            break
        candidates.append(
            _convert_prism_to_geon(graph, prisms[best], samples[sample_boundary_areas[best] > 0], vertices)
        )
        is_covered = is_covered | contained[best]
    covered = covered.copy()
    covered[on_body] = is_covered
    return candidates, covered


def _compute_score_factors(graph: FaceGraph, prisms: Sequence[_Prism], boundary_areas: Floats) -> Floats:
    """Return a tie-breaking factor for each of `prisms`, favouring those whose surface is mostly observed.

    In a scan it also favours thin prisms, because depths are more accurate there than outlines.
    """
    score_factors = np.minimum(boundary_areas / [prism.area for prism in prisms], 1.0) ** COVERAGE_EXPONENT
    depths = np.maximum([prism.depth for prism in prisms], graph.spacing_mm) / graph.size_mm
    return np.asarray(score_factors * depths**-THINNESS_EXPONENT if graph.spacing_mm else score_factors)


def _propose_prisms(
    graph: FaceGraph, base: int, body_faces: Bools, samples: WeightedPoints, is_covered: Bools
) -> list[tuple[_Prism, Bools, Bools]]:
    """Return prisms on the face `base`, each with masks of its contained and interior `samples`."""
    margin = graph.margin_mm
    footprint, walls = _build_footprint(graph, base, body_faces)
    depths = footprint.compute_depths(samples.points, margin)
    if samples.areas @ (~np.isnan(depths) & ~is_covered) < MIN_ADDED_AREA_FRACTION * samples.areas.sum():
        return []
    opposite = (depths > 0) & (samples.normals @ footprint.basis[2] < OPPOSITE_FACE_COSINE)
    levels = _find_modal_depths(depths[opposite], graph.tolerance_mm)
    wall_depths = [
        ((footprint.origin - graph.get_face_vertices(wall).points) @ footprint.basis[2]).max()
        for wall in walls[:, None]
    ]
    for wall_depth in (*wall_depths, np.nanmax(depths)):
        # An opposite face gives an exact depth; the end of a scanned wall is approximate.
        is_new = all(abs(wall_depth - level) > margin + graph.spacing_mm for level in levels)
        if is_new and wall_depth > (margin if graph.is_full_view else 0.0):
            levels.append(float(wall_depth))
    containment = ((level, depths <= level + graph.tolerance_mm) for level in levels)
    return [
        (replace(footprint, depth=level), contained, _find_interior_samples(samples, contained, margin))
        for level, contained in containment
        if contained.any()
    ]


def _build_footprint(graph: FaceGraph, base: int, body_faces: Bools) -> tuple[_Prism, Ints]:
    """Return a zero-depth prism over face `base` and its chamfers and fillets, and its largest wall faces."""
    basis, origin, adjacency = build_frame_along(graph.axes[base]), graph.centres[base], graph.adjacency
    adjacency_rows = slice(*np.searchsorted(adjacency.face, (base, base + 1)))
    neighbours = adjacency.neighbour[adjacency_rows]
    is_not_concave = adjacency.dihedral_angles[adjacency_rows] > -MAX_TANGENT_ANGLE
    neighbours = neighbours[is_not_concave & body_faces[neighbours]]
    slopes = graph.mean_normals[neighbours] @ basis[2]
    blends = neighbours[
        (slopes > MIN_BLEND_SLOPE)
        & (graph.areas[neighbours] < graph.areas[base])
        & ~graph.concave[neighbours]
    ]
    blends = blends[(graph.centres[blends] - origin) @ basis[2] < 0]
    outline = (graph.get_face_vertices(np.append(blends, base)).points - origin) @ basis[:2].T
    footprint = _Prism(origin, basis, compute_convex_hull(outline, graph.tolerance_mm / 2), 0.0)
    return footprint, neighbours[np.abs(slopes) <= MIN_BLEND_SLOPE][:MAX_DEPTH_HYPOTHESES]


def _find_modal_depths(depths: Floats, tolerance: float) -> list[float]:
    """Cluster `depths` at gaps above `tolerance` mm, and return the deepest value of the largest clusters."""
    if len(depths) == 0:
        return []
    depths = np.sort(depths)
    cluster_ends = np.flatnonzero(np.diff(depths, append=np.inf) > tolerance)
    return [
        float(depths[end])
        for end in cluster_ends[
            np.argsort(-np.diff(cluster_ends, prepend=-1), kind="stable")[:MAX_DEPTH_HYPOTHESES]
        ]
    ]


def _find_interior_samples(samples: WeightedPoints, contained: Bools, margin: float) -> Bools:
    """Return a mask of the `contained` samples that lie well inside the convex hull of them all."""
    points, normals = samples.points[contained], samples.normals[contained]
    support = points[(_SUPPORT_DIRECTIONS @ points.T).argmax(axis=1)] @ normals.T
    max_support, min_support = support.max(axis=0), support.min(axis=0)
    interior = contained.copy()
    interior[contained] = (
        max_support - np.vecdot(points, normals)
        > MIN_INTERIOR_DEPTH_FRACTION * (max_support - min_support) + margin
    )
    return interior


def _convert_prism_to_geon(
    graph: FaceGraph, prism: _Prism, patch: WeightedPoints, vertices: WeightedPoints
) -> GeonCandidate:
    """Return the solid for `prism`, classified from its boundary `patch` and sized by `vertices`."""
    contained_vertices = vertices.points[np.isin(vertices.faces, patch.faces)]
    contained_vertices = contained_vertices[
        prism.compute_depths(contained_vertices, graph.margin_mm) <= prism.depth + graph.tolerance_mm
    ]
    contained_samples = patch.points[
        prism.compute_depths(patch.points, EPSILON_FRACTION * graph.size_mm) <= prism.depth
    ]
    extreme_points = np.vstack(
        [contained_vertices, contained_samples, prism.origin + prism.corners @ prism.basis[:2]]
    )
    return fit_straight_geon(
        graph, "solid", patch, extreme_points, estimate_sweep_axis(graph, patch, extreme_points)
    )
