"""Detection of round holes that the model lacks, each as one finding however many faces it pierces."""

from dataclasses import dataclass

import numpy as np

from partsight.geometry.arrays import Bools, Floats, Points
from partsight.geometry.fitting.least_squares import compute_signed_distances, fit_circle, refit_face
from partsight.geometry.fitting.linear import TRIM_ITERATION_COUNT, select_inliers
from partsight.geometry.fitting.linear_kernels import TRIM_SIGMAS
from partsight.geometry.mesh.face_adjacency import compute_covered_angle
from partsight.geometry.model import Face, FaceKind
from partsight.geometry.point_cloud.sampling import estimate_normals, sample_indices
from partsight.geometry.pose import build_frame_along
from partsight.geometry.principal_components import compute_principal_components
from partsight.inspection.features.feature_fitting import COVERAGE_FACTOR, compute_point_variance
from partsight.inspection.features.nominal import NominalModel
from partsight.inspection.measurement.clutter import cluster_points
from partsight.inspection.measurement.correspondences import Correspondences
from partsight.inspection.measurement.part_isolation import IsolatedPart
from partsight.inspection.result import Feature, Measurement

MIN_POINT_COUNT = 12  # On the wall: over twice the five parameters of a cylinder.
MAX_CLUSTER_COUNT = 50  # The largest are fitted; a wrong part has hundreds.
SAMPLE_COUNT = 2000  # Bounds the time per cluster.
MAX_WALL_COSINE = 0.7  # Between a wall point's normal and the axis; the side of a dent has more.
MIN_INLIER_FRACTION = 0.7  # Of the wall's points, on the cylinder.
MAX_FORM_FRACTION = 0.03  # Of the radius: the form error of a drilled hole, beyond the noise.
MIN_COVERED_ANGLE = np.radians(190)  # As for a hole of the model.
CORE_RADIUS_FRACTION = 0.7  # The model has material at this radius all round, unlike at a widened hole.
MIN_SOLID_FRACTION = 0.75  # Of that circle; the rest may break out through a side.
MIN_DEPTH_SPACINGS = 1.0  # A shallower recess has a single row of points, which any dent's contour has too.


@dataclass(frozen=True, slots=True, eq=False)
class ExtraHole:
    """A cylinder of missing material, in the CAD frame."""

    cylinder: Face  # Its origin is at the middle of the scanned depth.
    diameter_uncertainty_mm: float
    seen_length_mm: float
    face: int  # The model's face at its mouth.

    def build_feature(self, name: str) -> Feature:
        """Return the hole as a failed feature called `name`, whose nominal diameter is 0."""
        diameter_mm = 2 * self.cylinder.radius
        return Feature(
            name,
            "hole",
            "fail",
            (Measurement("diameter", 0.0, None, 0.0, diameter_mm, self.diameter_uncertainty_mm),),
            tuple(self.cylinder.origin.tolist()),
            f"is not in the model: Ø{diameter_mm:.2f} mm, seen over a depth of {self.seen_length_mm:.1f} mm",
            faces=(self.face,),
            seen_length_mm=self.seen_length_mm,
        )


def find_extra_holes(
    nominal: NominalModel, part: IsolatedPart, is_missing: Bools
) -> tuple[Bools, tuple[ExtraHole, ...]]:
    """Return a mask of the points of `part` in extra holes, and the holes.

    `is_missing` masks the points that lie deeper in the material than their face allows.
    """
    correspondences, holes = part.correspondences, []
    indices, is_in_hole = np.flatnonzero(is_missing), np.zeros(len(correspondences), bool)
    clusters = cluster_points(correspondences.points[indices], part.link_distance_mm, MIN_POINT_COUNT)
    for members in (indices[cluster] for cluster in clusters[:MAX_CLUSTER_COUNT]):
        if is_in_hole[members].mean() > 0.5:  # The other mouth or the floor of a hole already found.
            continue
        cluster = correspondences[members[sample_indices(len(members), SAMPLE_COUNT)]]
        if (fit := _fit_wall(nominal, part, cluster)) is None:
            continue
        cylinder, uncertainty_mm = fit
        margin_mm = TRIM_SIGMAS * part.noise_mm + MAX_FORM_FRACTION * cylinder.radius + uncertainty_mm
        is_inside = (compute_signed_distances(cylinder, correspondences.points) < margin_mm) & (
            correspondences.deviations < TRIM_SIGMAS * part.noise_mm
        )
        is_in_hole |= is_inside
        heights = (correspondences.points[is_inside & is_missing] - cylinder.origin) @ cylinder.axis
        # Other defects may lie on the same axis, so only a wall without gaps counts as depth.
        steps = np.diff(np.sort(heights))
        seen_length_mm = float(steps[steps <= part.link_distance_mm].sum())
        centre = cylinder.origin + np.median(heights) * cylinder.axis
        mouth_face = int(cluster.faces[cluster.deviations.argmax()])
        centred = Face(FaceKind.CYLINDER, centre, cylinder.axis, cylinder.radius)
        holes.append(ExtraHole(centred, uncertainty_mm, seen_length_mm, mouth_face))
    return is_in_hole, tuple(holes)


def _fit_wall(
    nominal: NominalModel, part: IsolatedPart, cluster: Correspondences
) -> tuple[Face, float] | None:
    """Return the cylinder through `cluster` and its diameter's uncertainty, or None if it is no hole."""
    normals = estimate_normals(part.kd_tree, cluster.points, part.noise_mm)
    is_shallow = cluster.deviations >= np.median(cluster.deviations)
    # A hole is usually drilled along the normal of its mouth; an oblique one is across its wall's normals.
    axes = (
        compute_principal_components(cluster.normals[is_shallow], centred=False).axes[0],
        compute_principal_components(normals, centred=False).axes[2],
    )
    for axis in axes:
        wall = cluster.points[np.abs(normals @ axis) < MAX_WALL_COSINE]
        if len(wall) < MIN_POINT_COUNT or np.ptp(wall @ axis) < MIN_DEPTH_SPACINGS * part.spacing_mm:
            continue
        frame = build_frame_along(axis)
        circle = fit_circle(wall @ frame[:2].T)
        cylinder = Face(
            FaceKind.CYLINDER, np.append(circle.centre, (wall @ axis).mean()) @ frame, axis, circle.radius
        )
        is_deep = np.ptp(wall @ axis) > circle.radius / 2
        for _ in range(TRIM_ITERATION_COUNT):
            is_inlier = select_inliers(compute_signed_distances(cylinder, wall), part.noise_mm)
            cylinder = refit_face(cylinder, wall[is_inlier], keep_axis=not is_deep)
        residuals = compute_signed_distances(cylinder, wall)
        is_inlier = np.abs(residuals) < max(
            COVERAGE_FACTOR * part.noise_mm, MAX_FORM_FRACTION * cylinder.radius
        )
        if is_inlier.mean() >= MIN_INLIER_FRACTION and _encloses_material(nominal, cylinder, wall[is_inlier]):
            variance = compute_point_variance(residuals[is_inlier], 5, part.noise_mm) / is_inlier.sum()
            return cylinder, 2 * COVERAGE_FACTOR * float(np.sqrt(variance))
    return None


def _encloses_material(nominal: NominalModel, cylinder: Face, wall: Points) -> bool:
    """Return whether the (n, 3) `wall` points surround `cylinder`, and the model is solid inside them."""
    frame = build_frame_along(cylinder.axis)
    x, y, heights = frame @ (wall - cylinder.origin).T
    if compute_covered_angle(np.arctan2(y, x)) < MIN_COVERED_ANGLE:
        return False
    core: Floats = np.column_stack([CORE_RADIUS_FRACTION * x, CORE_RADIUS_FRACTION * y, heights])
    core = np.vstack([core, core * (0, 0, 1)])
    return bool(np.mean(nominal.surface.deviations(cylinder.origin + core @ frame) < 0) >= MIN_SOLID_FRACTION)
