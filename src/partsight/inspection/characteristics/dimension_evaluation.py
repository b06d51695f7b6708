"""The evaluator of every dimension: a size, a distance or an angle."""

import math
from collections.abc import Mapping

import numpy as np

from partsight.geometry.arrays import Floats
from partsight.inspection.characteristics.characteristic import Characteristic
from partsight.inspection.characteristics.geometric_evaluation import Estimate
from partsight.inspection.characteristics.size_evaluation import SizeEvaluator
from partsight.inspection.characteristics.subjects import Subject
from partsight.inspection.features.derived_geometry import DerivedGeometry, derive_geometry, measure_envelope
from partsight.inspection.features.elements import Element
from partsight.inspection.features.extraction import ExtractedFace
from partsight.inspection.features.feature_fitting import COVERAGE_FACTOR
from partsight.inspection.features.surface_points import MotionSpace
from partsight.inspection.result import SizeRange

DEFAULT_SIDE_MM = 100.0  # An angle without a side of its own has its error given at this distance.


class DimensionEvaluator:
    """Evaluates dimensions from the least-squares fits or, where those have none, the extracted faces."""

    def __init__(self, sizes: SizeEvaluator, faces: Mapping[int, ExtractedFace], space: MotionSpace) -> None:
        self._sizes, self._faces, self._space = sizes, faces, space

    def evaluate_dimension(self, item: Characteristic, subject: Subject) -> Estimate:
        """Return the value of `item` on `subject`. An angle's is its error in mm at `get_side_mm`."""
        if item.type == "angle":
            return self._evaluate_angle(item, subject)
        if subject.size:
            if (size := self._sizes.evaluate_size(subject.size)) is None:
                return Estimate()
            scale, extremes = subject.scale, size.size_range
            if extremes and scale != 1:
                extremes = SizeRange(
                    scale * extremes.min_mm,
                    scale * extremes.max_mm,
                    scale * extremes.min_uncertainty_mm,
                    scale * extremes.max_uncertainty_mm,
                )
            return Estimate(scale * size.value_mm, scale * size.uncertainty_mm, extremes)
        geometries = [
            geometry for element in subject.elements if (geometry := self._derive_geometry(element))
        ]
        if len(geometries) < len(subject.elements):
            return Estimate()
        if subject.direction is None:
            return _evaluate_diameter(subject, geometries[0])
        return _evaluate_distance(subject, geometries, subject.direction)

    def evaluate_envelope(self, element: Element) -> Estimate:
        """Return the mating size of `element`: the largest pin in a hole, or smallest ring on a shaft."""
        if not (faces := self._get_faces(element)):
            return Estimate()
        excess, uncertainty = measure_envelope(faces, self._space, 1.0)
        return Estimate(element.size_mm + _get_size_sign(element) * 2 * excess, 2 * uncertainty)

    def _get_faces(self, element: Element) -> list[ExtractedFace]:
        """Return the extracted faces of `element`; none for a width of which one side was not seen."""
        faces = [self._faces[face] for face in element.faces if face in self._faces]
        return [] if element.kind == "width" and len(faces) < 2 else faces

    def _derive_geometry(self, element: Element) -> DerivedGeometry | None:
        return derive_geometry(element, faces, self._space) if (faces := self._get_faces(element)) else None

    def _evaluate_angle(self, item: Characteristic, subject: Subject) -> Estimate:
        assert item.limits is not None
        side_mm = get_side_mm(subject)
        if subject.size:
            size = self._sizes.evaluate_size(subject.size)
            error = size and (size.value_mm / side_mm, size.uncertainty_mm / side_mm)
        elif len(subject.elements) == 1:
            error = self._measure_half_angle(subject.elements[0])
        else:
            error = self._measure_axis_angle(*subject.elements)
        if not error:
            return Estimate()
        model_error = math.tan(math.radians(subject.model_value - item.limits.nominal))
        return Estimate(
            side_mm * (subject.scale * error[0] + model_error), side_mm * abs(subject.scale) * error[1]
        )

    def _measure_half_angle(self, cone: Element) -> tuple[float, float] | None:
        """Return the error of a cone's half angle in radians, and its uncertainty."""
        if not (faces := self._get_faces(cone)):
            return None
        surface = faces[0].smooth
        assert surface.face is not None
        slants = (surface.closest_points - cone.centre) @ cone.axis / math.cos(surface.face.half_angle)
        design = np.column_stack([slants, np.ones(len(slants)), self._space.linearise([surface])[1]])
        gain = np.linalg.pinv(design, 1e-6)[0]
        sigma = math.sqrt(gain @ gain * len(slants) * surface.offset_variance)
        return _get_size_sign(cone) * float(gain @ surface.deviations), COVERAGE_FACTOR * sigma

    def _measure_axis_angle(self, first: Element, second: Element) -> tuple[float, float] | None:
        """Return the error in radians of the supplement of the angle between two axes or normals."""
        hinge, error, uncertainties = np.cross(first.axis, second.axis), 0.0, []
        hinge /= np.linalg.norm(hinge)
        for element, sign in ((first, 1.0), (second, -1.0)):
            if (geometry := self._derive_geometry(element)) is None:
                return None
            # The rotation about the hinge is the slope of the offsets along the element.
            tangent = np.cross(hinge, element.axis)
            along, across = (-tangent, element.axis) if element.kind == "plane" else (element.axis, tangent)
            levers = geometry.nominal_points @ along
            error += sign * np.polyfit(levers, (geometry.points - geometry.nominal_points) @ across, 1)[0]
            uncertainties.append(2 * geometry.uncertainties.max() / np.ptp(levers))
        return float(error), math.hypot(*uncertainties)


def get_side_mm(subject: Subject) -> float:
    """Return the distance at which the error of the angle of `subject` is given in millimetres."""
    return subject.size.size_mm if subject.size else DEFAULT_SIDE_MM


def _evaluate_diameter(subject: Subject, geometry: DerivedGeometry) -> Estimate:
    """Return the least-squares diameter or radius of a sphere, or of a cylinder in parts, with its range."""
    factor = 2 * subject.scale * _get_size_sign(subject.elements[0])
    uncertainty = abs(factor) * geometry.excess_uncertainty_mm
    low, high = sorted(subject.model_value + factor * excess for excess in geometry.local_excess_mm)
    value = subject.model_value + factor * geometry.excess_mm
    return Estimate(value, uncertainty, SizeRange(low, high, uncertainty, uncertainty))


def _evaluate_distance(subject: Subject, geometries: list[DerivedGeometry], direction: Floats) -> Estimate:
    """Return the distance along `direction` between two elements, each taken at its middle."""
    value, uncertainties = subject.model_value, list[float]()
    for index, (element, geometry) in enumerate(zip(subject.elements, geometries, strict=True)):
        offset = float(geometry.mean_offset @ direction)
        if len(geometry.directions) == 1:  # A tilted plane is measured opposite the other element.
            locations = geometry.nominal_points - subject.elements[1 - index].centre
            tangential = locations - np.outer(locations @ direction, direction)
            design = np.column_stack([np.ones(len(locations)), tangential])
            offset = np.linalg.lstsq(design, (geometry.points - geometry.nominal_points) @ direction, 1e-4)[
                0
            ][0]
        radius_sign = subject.radius_signs[index]
        value += (offset if index else -offset) + radius_sign * _get_size_sign(element) * geometry.excess_mm
        uncertainties += [float(geometry.uncertainties.mean()), radius_sign * geometry.excess_uncertainty_mm]
    return Estimate(float(value), math.hypot(*uncertainties))


def _get_size_sign(element: Element) -> float:
    """Return 1 if excess material makes `element` larger, and -1 if smaller."""
    return -1.0 if element.is_internal else 1.0
