"""Checks that a stated geometric tolerance agrees with the model and with the part's other tolerances."""

import math
from collections.abc import Sequence

from partsight.inspection.characteristics.characteristic import Characteristic, SizeLimits
from partsight.inspection.characteristics.subjects import Subject
from partsight.inspection.features.elements import AXIS_KINDS, SIZE_KINDS, Element, split_elements
from partsight.inspection.features.nominal import NominalModel

MAX_ANGLE_ERROR_DEG = 0.1  # Between the model's angle and that which a type implies.
ANGLE_OF_TYPE_DEG = {"parallelism": 0.0, "perpendicularity": 90.0}


def find_size_limits(characteristics: Sequence[Characteristic], element: Element) -> SizeLimits | None:
    """Return the stated limits of the size of `element`, as a diameter or a width."""
    for item in characteristics if element.kind in SIZE_KINDS else ():
        if (
            (limits := item.limits) is None
            or item.unevaluated_reason
            or not {*element.faces} <= {*item.faces}
        ):
            continue
        if item.type == ("distance" if element.kind == "width" else "diameter"):
            return limits
        if item.type == "radius":
            return SizeLimits(2 * limits.nominal, 2 * limits.lower, 2 * limits.upper)
    return None


def find_contradiction(
    nominal: NominalModel,
    item: Characteristic,
    subjects: Sequence[Subject],
    characteristics: Sequence[Characteristic],
) -> str | None:
    """Return a clause, with its remedy, on why `item` among `characteristics` makes no sense; else None."""
    if item.zone is None:
        return None
    elements = [element for subject in subjects for element in subject.elements]
    datum_elements = [
        [
            element
            for datum in reference.datums
            for element in split_elements(nominal, datum.faces, pair_planes=True)
        ]
        for reference in item.datums
    ]
    modified = [("its modifier", elements)] * bool(item.modifier) + [
        (f"the modifier of datum {reference.label}", group)
        for reference, group in zip(item.datums, datum_elements, strict=True)
        if reference.modifier
    ]
    for name, group in modified:
        if any(element.kind not in SIZE_KINDS for element in group):
            return f"{name} needs a hole, boss, sphere or width; remove it"
        if not all(find_size_limits(characteristics, element) for element in group):
            return f"{name} needs limits of size; give that feature a diameter or distance"
    primary = item.datums[0].datums if item.datums and len(elements) == 1 else ()
    if len(primary) == 1 and primary[0].faces == item.faces and not primary[0].targets:
        return f"the feature is its own primary datum {primary[0].label}; refer to another"
    shapes = {"cylindrical": AXIS_KINDS, "spherical": ("sphere",)}
    if item.zone.shape in shapes and any(element.kind not in shapes[item.zone.shape] for element in elements):
        return f"the feature has no {item.zone.shape} zone; remove the shape"
    if item.is_simultaneous and (item.is_lower_segment or not item.datums):
        return "simultaneous needs datums that locate the zone; give them, without composite"
    if item.is_lower_segment:
        return _find_composite_contradiction(item, characteristics)
    if item.type in ANGLE_OF_TYPE_DEG:
        for element in elements:
            angles = [_compute_angle_deg(element, datum) for datum in datum_elements[0][:1]]
            if any(abs(angle - ANGLE_OF_TYPE_DEG[item.type]) > MAX_ANGLE_ERROR_DEG for angle in angles):
                return (
                    f"the model has it at {angles[0]:.4g}° to datum {item.datums[0].label}; use another type"
                )
    return None


def _find_composite_contradiction(
    item: Characteristic, characteristics: Sequence[Characteristic]
) -> str | None:
    """Return why the lower segment `item` does not refine an upper one, or None."""
    assert item.zone is not None
    uppers = [
        other
        for other in characteristics
        if (other.type, other.faces) == (item.type, item.faces) and not other.is_lower_segment
    ]
    if not any(other.zone and other.zone.size_mm > item.zone.size_mm for other in uppers):
        return "a composite segment refines a larger zone on the same features; add that one"
    if not any(other.datum_labels[: len(item.datums)] == item.datum_labels for other in uppers):
        return "a composite segment repeats the first datums of the upper one; put them in that order"
    return None


def _compute_angle_deg(first: Element, second: Element) -> float:
    """Return the acute angle between two planes or axes. Other elements give NaN."""
    kinds = (first.kind, second.kind)
    if "surface" in kinds or "sphere" in kinds:
        return math.nan
    angle = math.degrees(math.acos(min(abs(float(first.axis @ second.axis)), 1.0)))
    return angle if (first.kind in AXIS_KINDS) == (second.kind in AXIS_KINDS) else 90 - angle
