"""What a zone must contain: the median line, median plane, centre or surface of an element, and its sizes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from partsight.geometry.arrays import Floats, Points, Pose
from partsight.geometry.fitting.minimum_zone import fit_contacting_step, minimise_maximum
from partsight.geometry.mesh.face_adjacency import compute_covered_angle
from partsight.geometry.point_cloud.sampling import build_kd_tree
from partsight.geometry.pose import apply_pose, build_frame_along, invert_pose
from partsight.inspection.features.elements import AXIS_KINDS, Element
from partsight.inspection.features.extraction import ExtractedFace
from partsight.inspection.features.feature_fitting import (
    AXIS_TILT_PRIOR,
    COVERAGE_FACTOR,
    MAX_MARGIN_SPACINGS,
)
from partsight.inspection.features.surface_points import (
    MotionSpace,
    SurfacePoints,
    fit_terms,
    measure_peak,
    remove_span,
)

SECTION_COUNT = 9  # Centres along a median line: resolves a cubic bend to 5%.
MAX_BEND_DEGREE = 3
MIN_CLOSED_ANGLE = np.radians(300)  # On a shorter arc, lobes and bend cannot be told from a displacement.
# Of an axis over the largest deviation of its surface: about 1 all round, and 4 on an arc of 30 degrees.
MAX_DISPLACEMENT_RATIO = 4.0
MIN_PAIR_COUNT = 5
PAIR_DISTANCE_FACTOR = 3.0  # In point spacings of the sample: further points are not opposed.


@dataclass(frozen=True, slots=True, eq=False)
class DerivedGeometry:
    """Measured points, each with the nominal point from which its offset counts along `directions`."""

    points: Points
    nominal_points: Points
    directions: Points  # Orthonormal rows: one for a plane, two for a line, three for a centre.
    uncertainties: Floats  # Of each point's offset.
    excess_mm: float = 0.0  # The mean deviation of the surface: half the change of a size.
    excess_uncertainty_mm: float = 0.0
    local_excess_mm: tuple[float, float] = (0.0, 0.0)  # The least and greatest, about the median geometry.

    def compute_distances(self, pose: Pose) -> Floats:
        """Return the distance of each point from nominal after `pose`."""
        offsets = (apply_pose(pose, self.points) - self.nominal_points) @ self.directions.T
        return np.asarray(np.linalg.norm(offsets, axis=1))

    @property
    def mean_offset(self) -> Floats:
        """The (3,) mean displacement from nominal."""
        return np.asarray(
            self.directions @ (self.points - self.nominal_points).mean(axis=0) @ self.directions
        )


def derive_geometry(
    element: Element,
    faces: Sequence[ExtractedFace],
    space: MotionSpace,
    heights_mm: Floats | None = None,
    *,
    is_straight: bool = False,
) -> DerivedGeometry | None:
    """Return the derived geometry of `element` from its extracted `faces`; None if they do not determine it.

    A median line is given at `heights_mm` from the element's centre, or else over the length that was seen.
    With `is_straight` it is the least-squares axis.
    """
    if element.kind in AXIS_KINDS:
        return _derive_median_line(element, faces, space, heights_mm, is_straight)
    if element.kind == "width":
        return _derive_median_plane(element, faces[0].sample, faces[1].sample)
    if element.kind == "sphere":
        return _derive_centre(element, [face.smooth for face in faces], space)
    return convert_plane(element, faces[0].sample)


def convert_plane(element: Element, surface: SurfacePoints) -> DerivedGeometry:
    """Return the points of the planar `surface` as the geometry that a zone must contain."""
    return DerivedGeometry(surface.points, surface.closest_points, element.axis[None], surface.uncertainties)


def derive_tangent_plane(element: Element, surface: SurfacePoints, space: MotionSpace) -> DerivedGeometry:
    """Return the plane that touches the high points of `surface`, over the extent of the face."""
    deviations, jacobian = space.linearise([surface])
    heights = -jacobian @ fit_contacting_step(deviations, jacobian)
    return convert_plane(element, replace(surface, deviations=heights))


def measure_envelope(faces: Sequence[ExtractedFace], space: MotionSpace, sign: float) -> tuple[float, float]:
    """Return the deviation of the closest perfect counterpart of a feature of size, and its uncertainty.

    With `sign` 1 it lies outside the material, as the largest pin in a hole does; with -1, inside.
    """
    pose = space.fit_least_squares([face.smooth for face in faces])
    surfaces = [face.sample.apply_pose(pose) for face in faces]
    deviations, jacobian = space.linearise(surfaces)
    # One face without form error is its own counterpart.
    is_perfect = len(faces) == 1 and not faces[0].has_form_error
    step = np.zeros(6) if is_perfect else minimise_maximum(sign * deviations, sign * jacobian)
    fitted = space.linearise([surface.apply_pose(space.convert_to_pose(step)) for surface in surfaces])[0]
    # A counterpart escapes from an open arc, and then seems to fit better than the mean.
    if (sign * deviations).mean() <= (sign * fitted).max() <= (sign * deviations).max():
        deviations = fitted
    peak, uncertainty = measure_peak(sign * deviations, np.concatenate([s.uncertainties for s in surfaces]))
    return sign * peak, uncertainty


def _derive_median_line(
    element: Element,
    faces: Sequence[ExtractedFace],
    space: MotionSpace,
    heights_mm: Floats | None,
    is_straight: bool,
) -> DerivedGeometry | None:
    """Return the centres of the sections of a cylinder or cone: its least-squares axis plus its bend.

    Return None if the fit diverges, as it can on a narrow ring of points with a large form error.
    """
    surfaces, frame = [face.smooth for face in faces], build_frame_along(element.axis)
    x, y, heights = frame @ (np.vstack([surface.closest_points for surface in surfaces]) - element.centre).T
    angles, radial = np.arctan2(y, x), np.vstack([surface.normals for surface in surfaces]) @ frame[:2].T
    margin, limit = MAX_MARGIN_SPACINGS * faces[0].field.spacing_mm, element.half_length_mm
    low, high = np.clip([heights.min() - margin, heights.max() + margin], -limit, limit)
    sections = np.linspace(low, high, SECTION_COUNT) if heights_mm is None else heights_mm
    middle, half_span = (low + high) / 2, max((high - low) / 2, margin)
    powers = np.vander((heights - middle) / half_span, MAX_BEND_DEGREE + 1, increasing=True)
    is_closed = compute_covered_angle(angles) >= MIN_CLOSED_ANGLE
    lobes = [function(harmonic * angles) for harmonic in (2, 3) for function in (np.cos, np.sin)]
    nuisance = np.column_stack([powers[:, 1:3], *lobes]) if is_closed else None
    pose = space.fit_least_squares(surfaces, nuisance)
    seen_ends = element.centre + np.outer([heights.min(), heights.max()], element.axis)
    displacement_mm = np.linalg.norm((apply_pose(pose, seen_ends) - seen_ends) @ frame[:2].T, axis=1).max()
    max_deviation_mm = max(np.abs(surface.deviations).max() + surface.noise_mm for surface in surfaces)
    if displacement_mm > MAX_DISPLACEMENT_RATIO * max_deviation_mm:
        return None
    residuals = np.concatenate([surface.apply_pose(pose).deviations for surface in surfaces])
    nominal_points, bends = element.centre + sections[:, None] * element.axis, np.zeros((len(sections), 2))
    local_excess = residuals
    if nuisance is not None:
        design = (powers[:, :, None] * radial[:, None, :]).reshape(len(heights), -1)
        others = np.column_stack([powers[:, 0], nuisance])
        coefficients = fit_terms(residuals, design, others)
        measured = (sections.clip(heights.min() - margin, heights.max() + margin) - middle) / half_span
        bends = np.vander(measured, MAX_BEND_DEGREE + 1, increasing=True) @ coefficients.reshape(-1, 2)
        local_excess = residuals - design @ coefficients
    design = np.column_stack([powers[:, 0], radial, radial * (heights - middle)[:, None]])
    scatter = remove_span(local_excess, design if nuisance is None else np.hstack([design, nuisance]))
    information = design.T @ design / (_pool_variance(surfaces) * len(design) + scatter.var())
    covariance = np.linalg.inv(information + np.diag([1e-9] * 3 + [AXIS_TILT_PRIOR**-2] * 2))
    weights = np.column_stack([np.ones(len(sections)), sections - middle])
    variances = sum(np.vecdot(weights @ covariance[start::2, start::2], weights) for start in (1, 2))
    return DerivedGeometry(
        apply_pose(invert_pose(pose), nominal_points + (0.0 if is_straight else bends @ frame[:2])),
        nominal_points,
        frame[:2],
        COVERAGE_FACTOR * np.sqrt(variances),
        float(residuals.mean()),
        COVERAGE_FACTOR * float(np.sqrt(covariance[0, 0])),
        (float(local_excess.min()), float(local_excess.max())),
    )


def _derive_median_plane(
    element: Element, first: SurfacePoints, second: SurfacePoints
) -> DerivedGeometry | None:
    """Return the midpoints of the opposed points of two planes; None if too few are opposed."""
    tangents = build_frame_along(element.axis)[:2]
    first_locations, second_locations = (side.closest_points @ tangents.T for side in (first, second))
    spacing = min(
        np.sqrt(np.ptp(locations, axis=0).prod() / len(locations))
        for locations in (first_locations, second_locations)
    )
    # Each side is matched to the other, so that the peaks of both are included.
    forward, backward = (
        build_kd_tree(targets).query(queries)
        for queries, targets in ((first_locations, second_locations), (second_locations, first_locations))
    )
    is_opposed = np.append(forward[0], backward[0]) <= PAIR_DISTANCE_FACTOR * spacing
    if is_opposed.sum() < MIN_PAIR_COUNT:
        return None
    first = first[np.append(np.arange(len(first)), backward[1])[is_opposed]]
    second = second[np.append(forward[1], np.arange(len(second)))[is_opposed]]
    # The tilt that both sides share would give the offset between two paired points a false size.
    offsets = (first.closest_points - second.closest_points) @ tangents.T
    excess = remove_span(first.deviations + second.deviations, offsets - offsets.mean(axis=0)) / 2
    return DerivedGeometry(
        (first.points + second.points) / 2,
        (first.closest_points + second.closest_points) / 2,
        element.axis[None],
        np.hypot(first.uncertainties, second.uncertainties) / 2,
        float(excess.mean()),
        COVERAGE_FACTOR * float(np.sqrt(_pool_variance([first, second]))),
        (float(excess.min()), float(excess.max())),
    )


def _derive_centre(
    element: Element, surfaces: Sequence[SurfacePoints], space: MotionSpace
) -> DerivedGeometry:
    """Return the centre of the least-squares sphere."""
    pose: Pose = space.fit_least_squares(surfaces)
    residuals = np.concatenate([surface.apply_pose(pose).deviations for surface in surfaces])
    design = np.column_stack([np.ones(len(residuals)), np.vstack([surface.normals for surface in surfaces])])
    variance = _pool_variance(surfaces) * len(design) + residuals.var()
    covariance = variance * np.linalg.inv(design.T @ design + 1e-9 * np.eye(4))
    return DerivedGeometry(
        apply_pose(invert_pose(pose), element.centre[None]),
        element.centre[None],
        np.eye(3),
        COVERAGE_FACTOR * np.sqrt(np.trace(covariance[1:, 1:]))[None],
        float(residuals.mean()),
        COVERAGE_FACTOR * float(np.sqrt(covariance[0, 0])),
        (float(residuals.min()), float(residuals.max())),
    )


def _pool_variance(surfaces: Sequence[SurfacePoints]) -> float:
    """Return the variance in mm² of the mean deviation of all `surfaces`."""
    return 1 / sum(1 / surface.offset_variance for surface in surfaces)
