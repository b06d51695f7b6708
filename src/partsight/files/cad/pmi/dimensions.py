"""The dimensions of a STEP file, with their limits, fit classes and modifiers."""

import re
from dataclasses import replace

from partsight.files.cad.pmi.measures import get_item_name, is_measure, read_measure
from partsight.files.cad.pmi.shape_aspects import AspectResolver, get_dimension_aspects, has_any_type
from partsight.files.cad.pmi.step_file import Entity, StepError
from partsight.geometry.pmi import Callout, PmiSize

_TYPES_BY_NAME = {
    **dict.fromkeys(("diameter", "spherical diameter"), "diameter"),
    **dict.fromkeys(("radius", "spherical radius", "toroidal minor radius"), "radius"),
    **dict.fromkeys(("linear distance", "thickness", "length", "width", "height", "depth"), "distance"),
}
_FIT_CLASS = re.compile(r"([A-Za-z]{1,2})(?:IT)?(\d{1,2})")


def read_dimension(dimension: Entity, header: Callout, resolver: AspectResolver) -> Callout:
    """Return `header` completed from `dimension`; raise `StepError` if that is malformed or contradictory."""
    aspects = get_dimension_aspects(dimension)
    if not aspects:
        raise StepError(f"#{dimension.number} is a {dimension.type} where a dimension belongs")
    offset = 4 if dimension.type.endswith("DATUM_FEATURE") and len(dimension.records) == 1 else 0
    index, record = (0, "SHAPE_ASPECT_RELATIONSHIP") if aspects[1:] else (1, "DIMENSIONAL_SIZE")
    name = dimension.get_text(offset + index, record).lower()
    is_angle = has_any_type(dimension, ("ANGULAR_LOCATION", "ANGULAR_SIZE"))
    dimension_type = "angle" if is_angle else _TYPES_BY_NAME.get(name, "distance")
    size, modifiers = _read_size(dimension, "angle" if is_angle else "length")
    reason = None
    if any(type_name.endswith("WITH_PATH") for type_name in dimension.records):
        reason = "it is measured along a path"
    elif not is_angle and name not in _TYPES_BY_NAME:
        reason = f"a dimension of the kind {name!r} is not evaluated"
    elif "deviations_without_value" in modifiers:
        reason = "it has deviations but no nominal value"
    return replace(
        header,
        name=name,
        type=dimension_type,
        features=tuple(resolver.read_feature(aspect) for aspect in aspects),
        size=size,
        modifiers=tuple(dict.fromkeys(modifiers)),
        unsupported_reason=reason,
    )


def _read_size(dimension: Entity, quantity: str) -> tuple[PmiSize, list[str]]:
    """Return the value and limits of `dimension`, which measures `quantity`, and its modifiers."""
    values, modifiers = _read_values(dimension, quantity)
    lower, upper = values.pop("lower limit", None), values.pop("upper limit", None)
    nominal, fit = values.get("nominal value", next(iter(values.values()), None)), None
    if "maximum" in modifiers and upper is None:
        upper = nominal
    if "minimum" in modifiers and lower is None:
        lower = nominal
    tolerances = dimension.file.find_referrers(dimension, 1, "PLUS_MINUS_TOLERANCE")
    for limits in (tolerance.get_entity(0) for tolerance in tolerances):
        if "LIMITS_AND_FITS" in limits:
            fit = _read_fit_class(limits)
            continue
        if "TOLERANCE_VALUE" not in limits:
            raise StepError(f"#{limits.number} is a {limits.type} where deviations or a fit class belong")
        low, high = (read_measure(limits.get_entity(index), quantity) for index in (0, 1))
        if nominal is None:
            modifiers.append("deviations_without_value")
        bounds = round((nominal or 0.0) + low, 9), round((nominal or 0.0) + high, 9)
        if (lower, upper) not in ((None, None), bounds):
            raise StepError("it has two different pairs of limits")
        lower, upper = bounds
    if lower is not None and upper is not None and lower > upper:
        raise StepError(f"its lower limit of {lower:g} is above its upper limit of {upper:g}")
    return PmiSize(nominal, lower, upper, fit), modifiers


def _read_values(dimension: Entity, quantity: str) -> tuple[dict[str, float], list[str]]:
    """Return the measures of `dimension` by name, and its notes and qualifiers."""
    values, modifiers = {}, []
    for link in dimension.file.find_referrers(dimension, 0, "DIMENSIONAL_CHARACTERISTIC_REPRESENTATION"):
        for item in link.get_entity(1).get_entities(1, "REPRESENTATION"):
            notes = item.get_entities(1) if "COMPOUND_REPRESENTATION_ITEM" in item else [item]
            modifiers += [note.get_text(1) for note in notes if "DESCRIPTIVE_REPRESENTATION_ITEM" in note]
            if item.type == "AXIS2_PLACEMENT_3D":
                modifiers.append("oriented")
            if is_measure(item):
                values[get_item_name(item)] = read_measure(item, quantity)
            if (record := "QUALIFIED_REPRESENTATION_ITEM") in item:
                qualifiers = item.get_entities(-1, record)
                modifiers += [entity.get_text(0) for entity in qualifiers if "TYPE_QUALIFIER" in entity]
    return values, [modifier.lower().replace(" ", "_") for modifier in modifiers if modifier]


def _read_fit_class(limits: Entity) -> str:
    """Return the class of LIMITS_AND_FITS, whose grade may be in its own field or follow the letter."""
    deviation, side, grade = (limits.get_text(index) for index in range(3))
    match = _FIT_CLASS.fullmatch(deviation) or _FIT_CLASS.fullmatch(deviation + grade)
    if match is None:
        raise StepError(f"its fit class {deviation + grade!r} is not a letter and a grade")
    return {"hole": match[1].upper(), "shaft": match[1].lower()}.get(side.lower(), match[1]) + match[2]
