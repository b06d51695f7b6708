"""One evaluator for each type of geometric tolerance. A value is the size of a minimum zone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from partsight.geometry.arrays import Floats, Points
from partsight.geometry.fitting.minimum_zone import minimise_magnitude, minimise_maximum
from partsight.geometry.pose import apply_pose, sample_sphere_directions
from partsight.inspection.characteristics.characteristic import Characteristic, Zone
from partsight.inspection.characteristics.limits_entries import LOCATION_TYPES, ORIENTATION_TYPES
from partsight.inspection.characteristics.subjects import Subject, find_datum_axis
from partsight.inspection.characteristics.tolerance_assignment import Assignment
from partsight.inspection.characteristics.validation import find_size_limits
from partsight.inspection.datums.measured_frames import MATERIAL_SIGNS, DatumFrames, compute_material_limit
from partsight.inspection.datums.reference_frame import ReferenceFrame
from partsight.inspection.features.derived_geometry import (
    SECTION_COUNT,
    DerivedGeometry,
    derive_geometry,
    derive_tangent_plane,
    measure_envelope,
)
from partsight.inspection.features.elements import AXIS_KINDS, Element
from partsight.inspection.features.extraction import ExtractedFace
from partsight.inspection.features.nominal import NominalModel
from partsight.inspection.features.sections import (
    measure_circles,
    measure_lines,
    measure_unit_regions,
    select_section_points,
    split_bands,
)
from partsight.inspection.features.surface_points import SurfacePoints, measure_peak, measure_range
from partsight.inspection.result import SizeRange

# A round zone is fitted as a polygon or polyhedron, which leaves its diameter up to 0.2% and 1% too large.
CIRCLE_DIRECTION_COUNT, SPHERE_DIRECTION_COUNT = 48, 400
MIN_ZONE_MM = 1e-3  # Stands for a zone of zero without bonus, as a weight.
MAX_EXTRUSION_SINE = 0.01  # The RMS component of a surface's normals along the direction of its extrusion.


@dataclass(frozen=True, slots=True)
class Estimate:
    """A measured value with its uncertainty, in mm, and clauses on what it cannot decide."""

    value_mm: float | None = None
    uncertainty_mm: float = 0.0
    size_range: SizeRange | None = None
    bonus_mm: float | None = None
    displacement_mm: tuple[float, ...] | None = None
    shortfall: str | None = None  # Prevents a pass: something that it depends on was not seen.
    caveat: str | None = None  # Prevents a failure: the drawing may allow more than was applied.


type Evaluator = Callable[[Characteristic, Zone, Subject, ReferenceFrame], Estimate]


class GeometricEvaluator:
    """Evaluates geometric tolerances on the extracted faces of one scan."""

    def __init__(
        self,
        nominal: NominalModel,
        stated: Sequence[Characteristic],
        faces: Mapping[int, ExtractedFace],
        frames: DatumFrames,
    ) -> None:
        self._nominal, self._stated, self._faces, self._frames = nominal, stated, faces, frames
        self._space = frames.space

    def evaluate_tolerance(
        self, item: Characteristic, subjects: Sequence[Subject], common_frame: ReferenceFrame | None = None
    ) -> list[Estimate]:
        """Return an estimate of `item` for each of its `subjects`, in its own frame or in `common_frame`."""
        zone, measured = item.zone, self._frames.get_frame(item.datums)
        assert zone is not None
        if (frame := common_frame or measured.frame) is None:
            return [Estimate(shortfall=measured.shortfall)] * len(subjects)
        face = self._faces.get(item.faces[0]) if len(item.faces) == 1 else None
        # Most faces of a good part have no significant form error, and need no fit.
        if face and not face.has_form_error and item.type in ("flatness", "cylindricity"):
            return [Estimate(0.0, 2 * float(np.append(face.uncertainties, face.outline.uncertainties).max()))]
        if item.type in ORIENTATION_TYPES or item.is_lower_segment:
            frame = replace(frame, is_locating=False)
        elif item.type == "position" and not item.datums and len(subjects) == 1 and item.source != "step":
            frame = ReferenceFrame(self._space, np.zeros((6, 0)))  # The alignment of the whole scan.
        if (evaluate := self._select_surface_evaluator(item, zone, subjects[0])) is not None:
            estimates = [
                evaluate(item, zone, subject, frame) if self._get_faces(subject.faces) else Estimate()
                for subject in subjects
            ]
        else:
            is_shared = item.type in LOCATION_TYPES or zone.is_common
            groups = [subjects] if is_shared else [[subject] for subject in subjects]
            estimates = [each for group in groups for each in self._evaluate_zones(item, zone, group, frame)]
        return [
            replace(
                each, shortfall=each.shortfall or measured.shortfall, caveat=each.caveat or measured.caveat
            )
            for each in estimates
        ]

    def find_common_frames(self, group: Sequence[Assignment]) -> list[ReferenceFrame]:
        """Return fixed frames that may hold all positions and profiles of `group`, which share their datums.

        The first minimises the largest used fraction of any zone. There are none if no motion is free.
        """
        frame = self._frames.get_frame(group[0].characteristic.datums).frame
        if frame is None or frame.is_fixed:
            return []
        blocks = [
            block
            for assignment in group
            for subject in assignment.subjects
            if (block := self._linearise_subject(assignment.characteristic, subject, frame))
        ]
        if not blocks:
            return []
        min_size_mm = min(size_mm for *_, size_mm in blocks)
        residuals = np.concatenate([values * min_size_mm / size_mm for values, _, size_mm in blocks])
        jacobian = np.vstack([rows * min_size_mm / size_mm for _, rows, size_mm in blocks])
        step = frame.solve_step(minimise_maximum, residuals, jacobian, frame.pose)[0]
        # A long step along a motion that few points constrain can leave the linear range.
        poses = self._space.convert_to_pose(step) @ frame.pose, frame.pose
        return [ReferenceFrame(self._space, np.zeros((6, 0)), pose, frame.covariance) for pose in poses]

    def _linearise_subject(
        self, item: Characteristic, subject: Subject, frame: ReferenceFrame
    ) -> tuple[Floats, Floats, float] | None:
        """Return the offsets of `subject` towards each side of its zone, their Jacobian and its size."""
        zone = item.zone
        assert zone is not None
        if item.type == "position":
            if (geometry := self._derive_geometry(item, zone, subject.elements[0])) is None:
                return None
            bonus_mm = self._measure_bonus(item, zone, subject, geometry).value_mm or 0.0
            return *self._linearise_zone(geometry, None, frame), max(zone.size_mm + bonus_mm, MIN_ZONE_MM)
        if not (faces := self._get_faces(subject.faces)):
            return None
        deviations, jacobian = self._space.linearise([face.sample.apply_pose(frame.pose) for face in faces])
        deviations -= _get_zone_centre_mm(zone)
        return (
            np.append(deviations, -deviations),
            np.vstack([jacobian, -jacobian]),
            max(zone.size_mm, MIN_ZONE_MM),
        )

    def _select_surface_evaluator(
        self, item: Characteristic, zone: Zone, subject: Subject
    ) -> Evaluator | None:
        """Return the evaluator of a tolerance on a surface; None for a zone about a plane, axis or centre."""
        kind = subject.elements[0].kind if subject.elements else None
        if item.type in ("straightness", "flatness"):
            is_derived = item.modifier or zone.shape == "cylindrical" or kind == "width"
            if not is_derived and zone.unit_length_mm:
                return self._evaluate_unit_regions
            return self._evaluate_lines if item.type == "straightness" and not is_derived else None
        evaluators: dict[str, Evaluator] = {
            "surface_profile": self._evaluate_surface_profile,
            "line_profile": self._evaluate_line_profile,
            "roundness": self._evaluate_roundness,
            "cylindricity": self._evaluate_cylindricity,
            "circular_runout": self._evaluate_runout,
            "total_runout": self._evaluate_runout,
        }
        return evaluators.get(item.type)

    def _get_faces(self, faces: Sequence[int]) -> list[ExtractedFace]:
        return [self._faces[face] for face in faces if face in self._faces]

    def _evaluate_surface_profile(
        self, item: Characteristic, zone: Zone, subject: Subject, frame: ReferenceFrame
    ) -> Estimate:
        """Return twice the largest distance of the surface from the middle of its zone."""
        surfaces = [face.sample for face in self._get_faces(subject.faces)]
        deviations, jacobian = frame.fit_surfaces(surfaces, _get_zone_centre_mm(zone))
        return Estimate(
            *measure_peak(2 * np.abs(deviations), 2 * _combine_uncertainties(surfaces, frame, jacobian))
        )

    def _evaluate_line_profile(
        self, item: Characteristic, zone: Zone, subject: Subject, frame: ReferenceFrame
    ) -> Estimate:
        """Return the worst profile of any section, each of which has the free motions to itself."""
        surfaces = [select_section_points(face) for face in self._get_faces(subject.faces)]
        normals = np.vstack([surface.normals for surface in surfaces])
        variances, axes = np.linalg.eigh(normals.T @ normals / len(normals))
        is_extruded = variances[0] < MAX_EXTRUSION_SINE**2 < variances[1]
        if frame.is_fixed or not (zone.direction or is_extruded):
            caveat = None if frame.is_fixed else "the direction of its sections is unknown"
            return replace(self._evaluate_surface_profile(item, zone, subject, frame), caveat=caveat)
        heights = np.vstack([surface.closest_points for surface in surfaces]) @ np.array(
            zone.direction or axes[:, 0]
        )
        # Start from the fit of the whole surface, unless that would use the datum shift a first time.
        start = (
            replace(frame, free_motions=np.zeros((6, 0)), shifting_features=())
            if frame.shifting_features
            else frame
        )
        deviations, jacobian = start.fit_surfaces(surfaces, _get_zone_centre_mm(zone))
        uncertainties = _combine_uncertainties(surfaces, frame, jacobian)
        results = []
        for rows in split_bands(heights):
            # The step stays linear, so that a tilt only shears the band and does not foreshorten it.
            step = frame.solve_step(minimise_magnitude, deviations[rows], jacobian[rows], frame.pose)[0]
            results.append(
                measure_peak(2 * np.abs(deviations[rows] + jacobian[rows] @ step), 2 * uncertainties[rows])
            )
        return Estimate(*measure_peak(*np.array(results).T))

    def _evaluate_cylindricity(
        self, item: Characteristic, zone: Zone, subject: Subject, frame: ReferenceFrame
    ) -> Estimate:
        """Return the least radial distance between two coaxial cylinders that contain the surface."""
        surfaces = [face.sample for face in self._get_faces(subject.faces)]
        deviations, _ = frame.fit_surfaces(surfaces, None)
        return Estimate(*measure_range(deviations, np.concatenate([each.uncertainties for each in surfaces])))

    def _evaluate_roundness(
        self, item: Characteristic, zone: Zone, subject: Subject, frame: ReferenceFrame
    ) -> Estimate:
        """Return the worst roundness of any section. Every section of a sphere counts."""
        if subject.elements[0].kind == "sphere":
            return self._evaluate_cylindricity(item, zone, subject, frame)
        face = self._nominal.model.faces[subject.faces[0]]
        return Estimate(
            *measure_circles(self._fit_sections(subject), face.origin, face.axis, is_centred=False)
        )

    def _evaluate_lines(
        self, item: Characteristic, zone: Zone, subject: Subject, frame: ReferenceFrame
    ) -> Estimate:
        """Return the worst straightness of any line of the surface."""
        direction = None if zone.direction is None else np.array(zone.direction)
        return Estimate(*measure_lines(self._fit_sections(subject), subject.elements[0], direction))

    def _evaluate_unit_regions(
        self, item: Characteristic, zone: Zone, subject: Subject, frame: ReferenceFrame
    ) -> Estimate:
        """Return the worst flatness of any unit area, or straightness of any unit length."""
        assert zone.unit_length_mm is not None
        direction, is_area = (
            None if zone.direction is None else np.array(zone.direction),
            item.type == "flatness",
        )
        results = [
            measure_unit_regions(face, subject.elements[0], direction, zone.unit_length_mm, is_area=is_area)
            for face in self._get_faces(subject.faces)
        ]
        if not all(results):
            return Estimate(shortfall=f"the scan has too few points in {zone.unit_length_mm:g} mm")
        return Estimate(*measure_peak(*np.array(results).T))

    def _evaluate_runout(
        self, item: Characteristic, zone: Zone, subject: Subject, frame: ReferenceFrame
    ) -> Estimate:
        """Return the range that an indicator shows on each circle, or on the whole surface."""
        axis, faces = find_datum_axis(self._nominal, item.datums), self._get_faces(subject.faces)
        assert axis is not None
        surface = _concatenate([select_section_points(face) for face in faces]).apply_pose(frame.pose)
        jacobian = self._space.linearise([surface])[1]
        frame_uncertainties = frame.compute_uncertainties(jacobian - jacobian.mean(axis=0))
        surface = replace(surface, uncertainties=np.hypot(surface.uncertainties, frame_uncertainties))
        if item.type == "total_runout":
            return Estimate(*measure_range(surface.deviations, surface.uncertainties))
        return Estimate(*measure_circles(surface, axis.centre, axis.axis, is_centred=True))

    def _fit_sections(self, subject: Subject) -> SurfacePoints:
        """Return the points of `subject` about its own least-squares surface."""
        faces = self._get_faces(subject.faces)
        pose = self._space.fit_least_squares([face.smooth for face in faces])
        return _concatenate([select_section_points(face) for face in faces]).apply_pose(pose)

    def _evaluate_zones(
        self, item: Characteristic, zone: Zone, subjects: Sequence[Subject], frame: ReferenceFrame
    ) -> list[Estimate]:
        """Return the zone of each axis, centre or plane, where all `subjects` share the free motions."""
        geometries = {subject: self._derive_geometry(item, zone, subject.elements[0]) for subject in subjects}
        seen = {subject: geometry for subject, geometry in geometries.items() if geometry}
        if not seen:
            return [Estimate()] * len(subjects)
        bonuses = {subject: self._measure_bonus(item, zone, subject, seen[subject]) for subject in seen}
        pose = frame.pose
        if not frame.is_fixed:
            rows = [self._linearise_zone(seen[subject], bonuses[subject].value_mm, frame) for subject in seen]
            residuals, jacobian = (np.concatenate(blocks) for blocks in zip(*rows, strict=True))
            step = frame.solve_step(minimise_maximum, residuals, jacobian, pose)[0]
            # A long step along a motion that few points constrain can leave the linear range.
            pose = min(
                (pose, self._space.convert_to_pose(step) @ pose),
                key=lambda candidate: max(
                    2 * geometry.compute_distances(candidate).max() - (bonuses[subject].value_mm or 0.0)
                    for subject, geometry in seen.items()
                ),
            )
        jacobians = [
            self._compute_jacobian(geometry.nominal_points, geometry.directions) for geometry in seen.values()
        ]
        frame_uncertainties = np.split(
            frame.compute_uncertainties(np.vstack(jacobians)), np.cumsum([len(each) for each in jacobians])
        )
        shortfall = "another feature of its pattern was not seen" if len(seen) < len(subjects) else None
        estimates = {}
        for (subject, geometry), uncertainties in zip(seen.items(), frame_uncertainties, strict=False):
            distances = geometry.compute_distances(pose)
            uncertainties = np.hypot(
                geometry.uncertainties, uncertainties.reshape(len(distances), -1).max(axis=1)
            )
            radius, uncertainty = measure_peak(distances, uncertainties)
            # Datum shift is left out of the displacement, which tells how to correct the machine.
            reported = replace(
                geometry, points=apply_pose(frame.pose if frame.shifting_features else pose, geometry.points)
            )
            estimates[subject] = Estimate(
                2 * radius,
                float(np.hypot(2 * uncertainty, bonuses[subject].uncertainty_mm)),
                bonus_mm=bonuses[subject].value_mm,
                displacement_mm=tuple(reported.mean_offset.tolist()) if item.type in LOCATION_TYPES else None,
                shortfall=None if frame.is_fixed else shortfall,
                caveat=bonuses[subject].caveat or _find_zone_caveat(item, zone, subject.elements[0]),
            )
        return [estimates.get(subject, Estimate()) for subject in subjects]

    def _derive_geometry(self, item: Characteristic, zone: Zone, element: Element) -> DerivedGeometry | None:
        """Return what the zone of `item` must contain of `element`; None if it was not seen."""
        faces = self._get_faces(element.faces)
        if not faces or (element.kind == "width" and len(faces) < 2):
            return None
        if zone.is_tangent_plane:
            return derive_tangent_plane(element, faces[0].sample, self._space)
        heights = None
        if zone.projected_mm:
            heights = self._find_open_end(item, element) * (
                element.half_length_mm + np.array([0, zone.projected_mm])
            )
        elif item.datums:  # The axis must hold over the whole length, including what was not seen.
            heights = np.linspace(-element.half_length_mm, element.half_length_mm, SECTION_COUNT)
        geometry = derive_geometry(element, faces, self._space, heights, is_straight=bool(zone.projected_mm))
        if geometry and zone.direction and len(geometry.directions) > 1 and item.type != "straightness":
            direction = geometry.directions @ zone.direction @ geometry.directions
            return replace(geometry, directions=direction[None] / np.linalg.norm(direction))
        return geometry

    def _find_open_end(self, item: Characteristic, element: Element) -> float:
        """Return 1 or -1: the side along the axis of `element` on which its projected zone lies.

        That is the open end or, of two, the one nearer to the primary datum.
        """
        signs = np.array([1.0, -1.0])
        ends = element.centre + np.outer(signs * element.half_length_mm, element.axis)
        if not element.is_internal:  # The root of a boss lies inside the material.
            return float(signs[np.argmax(self._nominal.surface.deviations(ends))])
        lengths = self._nominal.surface.cast(element.centre, np.outer(signs, element.axis)).distances
        is_closed = lengths < element.half_length_mm + element.size_mm
        faces = [face for reference in item.datums[:1] for datum in reference.datums for face in datum.faces]
        datum_centre = self._nominal.centres[faces].mean(axis=0) if faces else self._nominal.centre
        return float(signs[np.lexsort((np.abs((ends - datum_centre) @ element.axis), is_closed))[0]])

    def _measure_bonus(
        self, item: Characteristic, zone: Zone, subject: Subject, geometry: DerivedGeometry
    ) -> Estimate:
        """Return the departure of the mating size from its material limit, which adds to the zone."""
        if item.modifier is None:
            return Estimate()
        if (limits := find_size_limits(self._stated, subject.elements[0])) is None:
            return Estimate(caveat="its feature has no limits of size, so its bonus is unknown")
        sign = MATERIAL_SIGNS[item.modifier]
        if item.type in ("straightness", "flatness"):  # The envelope would count the bend a second time.
            excess, uncertainty = geometry.local_excess_mm[sign > 0], geometry.excess_uncertainty_mm
        else:
            excess, uncertainty = measure_envelope(self._get_faces(subject.faces), self._space, sign)
        bonus = 2 * sign * (compute_material_limit(subject.elements[0], limits, sign) - excess)
        max_bonus = min(limits.upper - limits.lower, (zone.max_size_mm or np.inf) - zone.size_mm)
        return Estimate(float(np.clip(bonus, 0.0, max_bonus)), 2 * uncertainty)

    def _linearise_zone(
        self, geometry: DerivedGeometry, bonus_mm: float | None, frame: ReferenceFrame
    ) -> tuple[Floats, Floats]:
        """Return each point's offset towards each side of its zone, less half the bonus, and the Jacobian."""
        angles = np.linspace(0, 2 * np.pi, CIRCLE_DIRECTION_COUNT, endpoint=False)
        match len(geometry.directions):
            case 1:
                sides = np.array([[1.0], [-1.0]])
            case 2:
                sides = np.column_stack([np.cos(angles), np.sin(angles)])
            case _:
                sides = sample_sphere_directions(SPHERE_DIRECTION_COUNT)
        points, directions = apply_pose(frame.pose, geometry.points), sides @ geometry.directions
        offsets = (points - geometry.nominal_points) @ directions.T
        # At the nominal points, a rotation about the feature's own axis has exactly no effect.
        return offsets.ravel() - (bonus_mm or 0.0) / 2, self._compute_jacobian(
            geometry.nominal_points, directions
        )

    def _compute_jacobian(self, points: Points, directions: Points) -> Floats:
        """Return the (n k, 6) Jacobian of (n, 3) `points` along each of (k, 3) `directions`."""
        repeated = np.repeat(points, len(directions), axis=0)
        return self._space.compute_jacobian(repeated, np.tile(directions, (len(points), 1)))


def _get_zone_centre_mm(zone: Zone) -> float:
    """Return the deviation at the middle of a profile `zone`."""
    return 0.0 if zone.outside_mm is None else zone.outside_mm - zone.size_mm / 2


def _combine_uncertainties(
    surfaces: Sequence[SurfacePoints], frame: ReferenceFrame, jacobian: Floats
) -> Floats:
    """Return the uncertainty of each point of `surfaces` in `frame`, where their Jacobian is `jacobian`."""
    uncertainties = np.concatenate([surface.uncertainties for surface in surfaces])
    return np.asarray(np.hypot(uncertainties, frame.compute_uncertainties(jacobian)))


def _find_zone_caveat(item: Characteristic, zone: Zone, element: Element) -> str | None:
    """Return why the zone that was applied to `element` may be smaller than the drawing's."""
    if zone.unit_length_mm:
        return "it was evaluated over the whole feature, not for each unit length"
    is_round = element.kind in (*AXIS_KINDS, "sphere")
    is_undirected = zone.shape == "width" or (element.kind == "sphere" and zone.shape == "cylindrical")
    if item.type == "position" and is_round and is_undirected and not zone.direction:
        return "the direction of its zone is unknown"
    return None


def _concatenate(surfaces: Sequence[SurfacePoints]) -> SurfacePoints:
    """Return the points of `surfaces`, which lie on one analytic surface."""
    return surfaces[0] if len(surfaces) == 1 else surfaces[0].concatenate(_concatenate(surfaces[1:]))
