"""Detection of fixtures that touch the part: a vise, parallels, stand-offs, a clamp or putty.

Excess material can look the same, so a fixture prevents a pass until another set-up shows what it hides.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from partsight.geometry.arrays import Bools, Floats, Ints, Points
from partsight.geometry.fitting.least_squares import compute_distances_and_normals
from partsight.geometry.model import FaceKind
from partsight.geometry.point_cloud.kd_tree import KdTree
from partsight.geometry.point_cloud.sampling import (
    build_kd_tree,
    compute_principal_axes,
    estimate_normals,
    sample_indices,
)
from partsight.geometry.point_cloud.support_plane import SupportPlane
from partsight.inspection.features.nominal import NominalModel
from partsight.inspection.measurement.clutter import (
    EDGE_QUANTILE,
    MAX_BRIM_WIDTH,
    MIN_SUPPORT_DISTANCE,
    cluster_points,
    is_two_sided_sheet,
)
from partsight.inspection.measurement.correspondences import Correspondences
from partsight.inspection.verdict import format_location

# Protrusions beyond the model's convex hull, as fractions of the part's size.
MIN_PROTRUSION = 0.04  # A smaller body is a lump or a burr.
MIN_SHEET_PROTRUSION = 0.1  # A narrower one-sided sheet is flash; a wider one may be the top of a jaw.

MIN_POINT_COUNT = 20  # Fewer points have no recognisable shape.
MIN_BASE_POINT_COUNT = 8  # Between a body and the model. Fewer are outliers, and the body is apart.
SAMPLE_COUNT = 2000  # Bounds the time per body.
HULL_VERTEX_COUNT = 3000  # Bounds the size of the convex hull.
CONTACT_LINK_DISTANCES = 1.5  # Points this near a fixture may be on it, even if they are within tolerance.
PARALLEL_COSINE = 0.9  # About 25 degrees.
DOWNWARD_COSINE = 0.5  # An overlong part continues past a chamfer at 45 degrees to its closest point.
MIN_TANGENT_FRACTION = 0.6  # Of a body's base: a bent or swollen part leaves the model tangentially.
MIN_FLUSH_FRACTION = 0.8  # Of a body's base: an overlong part continues the model's faces.
MIN_OVERHANG_FRACTION = 0.2  # Of a body's points, beyond the face that it touches. A boss has none.
TIP_FRACTION = 0.9  # Of a body's largest deviation: where its tip begins.
MIN_CAP_FRACTION = 0.3  # Of the tip's points, facing away from the part. A cropped fixture has no cap.
MIN_ONE_SIDED_NORMAL_LENGTH = 0.1  # Of the mean normal of the scanned surface, which all round is 0.
MAX_MISSING_RATIO = 0.25  # Points deep in the material, per fixture point. With more it is another part.
FIXTURE_NOTE = "A fixture was left out."


@dataclass(frozen=True, slots=True, eq=False)
class Fixtures:
    """The fixtures in one scan, in the CAD frame."""

    points: Points = field(default_factory=lambda: np.empty((0, 3)))
    contact_points: Points = field(
        default_factory=lambda: np.empty((0, 3))
    )  # On the model, beside a fixture.


def describe_hidden_surface(contact_points: Points) -> str:
    """Return the blocking reason for the (n, 3) `contact_points` of a fixture."""
    return (
        f"A fixture, or excess material that looks like one, hides the surface at "
        f"{format_location(contact_points[0])}; merge a scan that shows it."
    )


class FixtureDetector:
    """Classifies the connected bodies of points that are far outside the model."""

    def __init__(
        self,
        nominal: NominalModel,
        correspondences: Correspondences,
        kd_tree: KdTree,
        support_plane: SupportPlane | None,
        *,
        max_deviation_mm: float,
        link_distance_mm: float,
        noise_mm: float,
    ) -> None:
        """`kd_tree` indexes `correspondences`. Points within `max_deviation_mm` are on the model."""
        self._nominal, self._correspondences, self._kd_tree = nominal, correspondences, kd_tree
        self._support_plane, self._max_deviation_mm = support_plane, max_deviation_mm
        self._link_distance_mm, self._noise_mm = link_distance_mm, noise_mm
        # Bodies start at this deviation, so that a small error of a face does not join them.
        self._body_distance_mm = max(MIN_SUPPORT_DISTANCE * nominal.size_mm, 2 * max_deviation_mm)
        self._base_distance_mm = self._body_distance_mm + CONTACT_LINK_DISTANCES * link_distance_mm

    def find_fixtures(self) -> tuple[Bools, Fixtures]:
        """Return a mask of the points on or beside a fixture, and the fixtures."""
        points, deviations = self._correspondences.points, self._correspondences.deviations
        indices, is_fixture = np.flatnonzero(deviations > self._body_distance_mm), np.zeros(len(points), bool)
        for members in cluster_points(points[indices], self._link_distance_mm, MIN_POINT_COUNT):
            is_fixture[indices[members]] = self._is_fixture(indices[members])
        if np.count_nonzero(deviations < -self._body_distance_mm) >= MAX_MISSING_RATIO * is_fixture.sum():
            return np.zeros(len(points), bool), Fixtures()
        is_excess = deviations > self._max_deviation_mm
        is_fixture |= self._select_behind_openings(is_fixture, is_excess & ~is_fixture)
        is_fixture[self._find_base(np.flatnonzero(is_fixture))] = True
        is_contact = is_fixture & (deviations < self._base_distance_mm)
        fixtures = Fixtures(points[is_fixture], self._correspondences.closest_points[is_contact])
        margin_mm = CONTACT_LINK_DISTANCES * self._link_distance_mm
        distances = build_kd_tree(points[is_contact]).query(points, distance_upper_bound=margin_mm)[0]
        return is_fixture | np.isfinite(distances), fixtures

    def _is_fixture(self, indices: Ints) -> bool:
        """Return whether the body of the points `indices` holds the part, rather than belongs to it."""
        body = self._correspondences[indices[sample_indices(len(indices), SAMPLE_COUNT)]]
        base_indices, table = self._find_base(indices), self._support_plane
        base = self._correspondences[base_indices[sample_indices(len(base_indices), SAMPLE_COUNT)]]
        is_resting, is_grounded = False, False
        # The part may overhang a fixture's base, so that the body is only near the model.
        is_attached = len(base) >= MIN_BASE_POINT_COUNT or (
            body.deviations.min() < self._max_deviation_mm + self._link_distance_mm
        )
        if table:
            heights, clearance_mm = (
                table.compute_heights(body.points),
                table.compute_heights(self._nominal.model.vertices).min(),
            )
            is_resting = bool(clearance_mm < self._body_distance_mm)
            is_grounded = bool(heights.min() < self._base_distance_mm)
            if (
                not is_resting
                and np.quantile(heights, 1 - EDGE_QUANTILE) < clearance_mm - self._body_distance_mm / 2
            ):
                return not self._is_flush(base, -table.up)
            if is_attached and np.median(heights) < -self._body_distance_mm:
                return True  # The plane is the fixture's top, seen through a hole.
            if is_resting and np.quantile(heights, EDGE_QUANTILE) < self._body_distance_mm:
                return False  # A brim.
        if not is_attached:
            return False
        protrusion_mm = np.quantile(self._compute_hull_heights(body.points).max(axis=1), EDGE_QUANTILE)
        protrusion = float(protrusion_mm) / self._nominal.size_mm
        if protrusion < MIN_PROTRUSION or self._compute_facing_fraction(base) > MIN_TANGENT_FRACTION:
            return False
        sheet = SupportPlane(body.points.mean(axis=0), compute_principal_axes(body.points)[2], self._noise_mm)
        if (
            np.quantile(np.abs(sheet.compute_heights(body.points)), EDGE_QUANTILE)
            < self._body_distance_mm / 2
        ):
            is_two_sided = is_two_sided_sheet(sheet, self._correspondences.points[indices], self._noise_mm)
            return protrusion > (MAX_BRIM_WIDTH if is_two_sided else MIN_SHEET_PROTRUSION)
        if self._is_flush(base):
            return False
        if is_resting:
            return bool(is_grounded or protrusion > MAX_BRIM_WIDTH)
        tip = body[body.deviations > TIP_FRACTION * body.deviations.max()]
        return bool(
            protrusion > MAX_BRIM_WIDTH
            or np.mean(~body.is_over_face) > MIN_OVERHANG_FRACTION
            or self._compute_facing_fraction(tip) < MIN_CAP_FRACTION
            or self._reaches_unseen_side(body)
        )

    def _reaches_unseen_side(self, body: Correspondences) -> bool:
        """Return whether `body` extends to the side that the part lay on, if the table was cropped."""
        correspondences = self._correspondences
        up = correspondences.normals[np.abs(correspondences.deviations) < self._max_deviation_mm].mean(axis=0)
        if np.linalg.norm(up) < MIN_ONE_SIDED_NORMAL_LENGTH:
            return False
        underside = self._hull_planes[(self._hull_planes[:, :3] @ up).argmin()]
        return bool((body.points @ underside[:3] + underside[3]).max() > -self._body_distance_mm)

    def _find_base(self, indices: Ints) -> Ints:
        """Return the indices of the out-of-tolerance points between the body `indices` and the model."""
        points, deviations = self._correspondences.points, self._correspondences.deviations
        candidates = np.flatnonzero(
            (deviations > self._max_deviation_mm) & (deviations <= self._body_distance_mm)
        )
        kd_tree = build_kd_tree(points[indices[deviations[indices] < self._base_distance_mm]])
        distances = kd_tree.query(points[candidates], distance_upper_bound=self._base_distance_mm)[0]
        return np.asarray(candidates[np.isfinite(distances)])

    def _compute_facing_fraction(self, selected: Correspondences) -> float:
        """Return the fraction of the `selected` points whose surface is parallel to the model's."""
        if len(selected) == 0:
            return 0.0
        normals = estimate_normals(self._kd_tree, selected.points, self._noise_mm)
        return float(np.mean(np.abs(np.vecdot(normals, _compute_directions(selected))) > PARALLEL_COSINE))

    def _is_flush(self, base: Correspondences, direction: Floats | None = None) -> bool:
        """Return whether `base` continues the model's faces past their edges, along `direction` if given."""
        if len(base) < MIN_BASE_POINT_COUNT:
            return False
        nominal, is_flush = self._nominal, np.zeros(len(base), bool)
        distances = build_kd_tree(base.points).query(nominal.surface_samples.points)[0]
        normals = estimate_normals(self._kd_tree, base.points, self._noise_mm)
        for face in np.unique(nominal.surface_samples.faces[distances < 2 * self._base_distance_mm]).tolist():
            if nominal.model.faces[face].kind in (FaceKind.PLANE, FaceKind.CYLINDER):
                offsets, face_normals = compute_distances_and_normals(nominal.model.faces[face], base.points)
                is_parallel = np.abs(np.vecdot(normals, face_normals)) > PARALLEL_COSINE
                is_flush |= is_parallel & (np.abs(offsets) < self._max_deviation_mm)
        if direction is not None:
            is_flush &= _compute_directions(base) @ direction > DOWNWARD_COSINE
        return bool(is_flush.mean() > MIN_FLUSH_FRACTION)

    def _select_behind_openings(self, is_fixture: Bools, is_candidate: Bools) -> Bools:
        """Return a mask of the candidates on or behind a fixture's contact plane, as seen through a hole."""
        points, deviations = self._correspondences.points, self._correspondences.deviations
        low_indices = np.flatnonzero(is_fixture & (deviations < self._base_distance_mm))
        samples = self._correspondences[low_indices[sample_indices(len(low_indices), SAMPLE_COUNT)]]
        is_selected, indices = np.zeros(len(points), bool), np.flatnonzero(is_candidate)
        if len(samples) == 0:
            return is_selected
        # A fixture's face lies in the contact plane, or the fixture rises from it.
        normals, directions = (
            estimate_normals(self._kd_tree, samples.points, self._noise_mm),
            _compute_directions(samples),
        )
        for plane in self._hull_planes:
            is_contact = np.abs(samples.closest_points @ plane[:3] + plane[3]) < self._max_deviation_mm
            is_contact &= np.maximum(np.abs(normals @ plane[:3]), directions @ plane[:3]) > PARALLEL_COSINE
            if np.count_nonzero(is_contact) >= MIN_BASE_POINT_COUNT:
                heights = points[indices] @ plane[:3] + plane[3]
                is_selected[indices] |= (heights > -self._max_deviation_mm) & (
                    (heights < self._max_deviation_mm) | (deviations[indices] > self._body_distance_mm)
                )
        return is_selected

    def _compute_hull_heights(self, points: Points) -> Floats:
        """Return the (n, k) signed distances of `points` from the k planes of the model's convex hull."""
        return points @ self._hull_planes[:, :3].T + self._hull_planes[:, 3]

    @cached_property
    def _hull_planes(self) -> Floats:
        """The (k, 4) outward normals and offsets of the distinct planes of the model's convex hull."""
        from scipy.spatial import ConvexHull

        vertices = self._nominal.model.vertices
        # Joggling lets a flat model have a hull too.
        planes = ConvexHull(
            vertices[sample_indices(len(vertices), HULL_VERTEX_COUNT)], qhull_options="QJ"
        ).equations
        return np.asarray(planes[np.unique(planes.round(2), axis=0, return_index=True)[1]])


def _compute_directions(correspondences: Correspondences) -> Points:
    """Return the unit vectors from the model to the points of `correspondences`."""
    offsets = correspondences.points - correspondences.closest_points
    return np.asarray(offsets / np.linalg.norm(offsets, axis=1, keepdims=True).clip(1e-30))
