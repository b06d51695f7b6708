"""The reference frame of each list of datums, from the extracted faces of one scan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from partsight.inspection.characteristics.characteristic import (
    Characteristic,
    Datum,
    DatumReference,
    Modifier,
    SizeLimits,
)
from partsight.inspection.characteristics.limits_entries import LOCATION_TYPES, ORIENTATION_TYPES
from partsight.inspection.characteristics.validation import find_size_limits
from partsight.inspection.datums.reference_frame import DatumFeature, ReferenceFrame, build_reference_frame
from partsight.inspection.datums.targets import find_target_face, measure_target
from partsight.inspection.features.elements import SIZE_KINDS, Element, split_elements
from partsight.inspection.features.extraction import ExtractedFace
from partsight.inspection.features.nominal import NominalModel
from partsight.inspection.features.surface_points import MotionSpace
from partsight.inspection.measurement.coverage import ScanCoverage

MATERIAL_SIGNS = {"M": 1.0, "L": -1.0}


@dataclass(frozen=True, slots=True, eq=False)
class MeasuredFrame:
    """A reference frame, and clauses on what it cannot decide."""

    frame: ReferenceFrame | None  # None if a datum was not seen.
    shortfall: str | None = None  # Prevents a pass.
    caveat: str | None = None  # Prevents a failure.


class DatumFrames:
    """Builds each reference frame once."""

    def __init__(
        self,
        nominal: NominalModel,
        characteristics: Sequence[Characteristic],
        faces: Mapping[int, ExtractedFace],
        coverage: ScanCoverage,
    ) -> None:
        self._nominal, self._characteristics, self._faces = nominal, characteristics, faces
        self._coverage, self._frames = coverage, dict[tuple[DatumReference, ...], MeasuredFrame]()
        self.space = MotionSpace(nominal.centre, nominal.size_mm / 2)

    def get_frame(self, references: tuple[DatumReference, ...]) -> MeasuredFrame:
        """Return the frame of `references`. Without any, every motion is free."""
        if references not in self._frames:
            self._frames[references] = self._build_frame(references)
        return self._frames[references]

    def _build_frame(self, references: tuple[DatumReference, ...]) -> MeasuredFrame:
        datums, shortfall, caveat = [], None, None
        for index, reference in enumerate(references):
            features = []
            for datum in reference.datums:
                elements = (
                    [] if datum.targets else split_elements(self._nominal, datum.faces, pair_planes=True)
                )
                boundaries = [
                    self._find_boundary(element, reference.modifier, references[:index])
                    for element in elements
                ]
                if reference.modifier and not (boundaries and all(boundaries)):
                    caveat = f"the shift that datum {datum.label} allows is unknown"
                measured = self._measure_targets(datum) or self._measure_elements(elements, boundaries)
                if not measured:
                    return MeasuredFrame(None, f"datum {datum.label} was not seen")
                features += measured
                remarks = (
                    self._coverage.describe_shortfall(face) for item in elements for face in item.faces
                )
                if remark := next(filter(None, remarks), None):
                    shortfall = shortfall or f"datum {datum.label} {remark}"
            datums.append(features)
        return MeasuredFrame(build_reference_frame(self.space, datums), shortfall, caveat)

    def _measure_targets(self, datum: Datum) -> list[DatumFeature]:
        """Return the contacts of the targets of `datum`; none unless all were seen."""
        contacts = [
            measure_target(target, face)
            if (face := self._faces.get(find_target_face(self._nominal, target)))
            else None
            for target in datum.targets
        ]
        return [DatumFeature((contact,)) for contact in contacts if contact] if all(contacts) else []

    def _measure_elements(
        self, elements: Sequence[Element], boundaries: Sequence[tuple[float, float] | None]
    ) -> list[DatumFeature]:
        """Return the points of `elements`; none unless all that are large enough to measure were seen."""
        features = []
        for element, boundary in zip(elements, boundaries, strict=True):
            unseen = [face for face in element.faces if face not in self._faces]
            if unseen and (element.kind == "width" or not self._coverage.is_unresolved[unseen].all()):
                return []
            if surfaces := tuple(self._faces[face].sample for face in element.faces if face not in unseen):
                features.append(DatumFeature(surfaces, element.kind in SIZE_KINDS, boundary))
        return features

    def _find_boundary(
        self, element: Element, modifier: Modifier | None, earlier: Sequence[DatumReference]
    ) -> tuple[float, float] | None:
        """Return the sign and deviation of the fixed boundary of a datum feature, if the drawing gives one.

        It is the material limit of size, plus the feature's own tolerance to the `earlier` datums.
        """
        if modifier is None or (limits := find_size_limits(self._characteristics, element)) is None:
            return None
        own = [
            item
            for item in self._characteristics
            if {*element.faces} <= {*item.faces}
            and (item.type in (*LOCATION_TYPES, *ORIENTATION_TYPES) or item.modifier)
        ]
        labels = tuple(reference.label for reference in earlier)
        zones = [item.zone.size_mm for item in own if item.zone and item.datum_labels == labels]
        sign = MATERIAL_SIGNS[modifier]
        return sign, compute_material_limit(element, limits, sign) + sign * min(zones, default=0.0) / 2


def compute_material_limit(element: Element, limits: SizeLimits, sign: float) -> float:
    """Return the deviation in mm of the surface of `element` at maximum (`sign` 1) or least (-1) material."""
    deviations = [
        (limit - element.size_mm) / (-2 if element.is_internal else 2)
        for limit in (limits.lower, limits.upper)
    ]
    return max(deviations) if sign > 0 else min(deviations)
