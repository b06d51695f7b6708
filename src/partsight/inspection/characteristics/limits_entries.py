"""Parsing of the `[[feature]]` tables of a limits file, before any model is known."""

import math
import re
from dataclasses import dataclass
from numbers import Real
from typing import Any, cast, get_args

from partsight.errors import InputError
from partsight.inspection.characteristics.characteristic import (
    GEOMETRIC_TYPES,
    Characteristic,
    Datum,
    DatumReference,
    DimensionType,
    GeometricType,
    Modifier,
    SizeLimits,
    Vector,
    Zone,
    ZoneShape,
)

type FeatureSelector = str | Vector  # A feature's name, or a point on it in the CAD's frame.

DIMENSION_TYPES: tuple[DimensionType, ...] = get_args(DimensionType)
TYPE_ALIASES = {"form": "cylindricity", "depth": "distance"}
FORM_TYPES = ("flatness", "straightness", "roundness", "cylindricity")
ORIENTATION_TYPES = ("perpendicularity", "parallelism", "angularity")
PROFILE_TYPES = ("surface_profile", "line_profile")
RUNOUT_TYPES = ("circular_runout", "total_runout")
LOCATION_TYPES = ("position", "concentricity", "symmetry")
DATUM_REQUIRING_TYPES = (*ORIENTATION_TYPES, *RUNOUT_TYPES, "concentricity", "symmetry")
# The types that accept each key of a tolerance's table, besides `zone` and `number`.
ZONE_KEY_TYPES = {
    "datums": (*DATUM_REQUIRING_TYPES, *PROFILE_TYPES, "position"),
    "modifier": (*LOCATION_TYPES, *ORIENTATION_TYPES, "straightness", "flatness"),
    "max": (*LOCATION_TYPES, *ORIENTATION_TYPES, "straightness", "flatness"),
    "shape": (*LOCATION_TYPES, *ORIENTATION_TYPES, "straightness"),
    "direction": ("position", *ORIENTATION_TYPES, "straightness", "line_profile"),
    "projected": ("position", *ORIENTATION_TYPES),
    "composite": ("position", *PROFILE_TYPES),
    "simultaneous": ("position", *PROFILE_TYPES),
    "outside": PROFILE_TYPES,
    "per": ("flatness", "straightness"),
    "tangent": ORIENTATION_TYPES,
    "common": (*ORIENTATION_TYPES, "flatness", "straightness", "cylindricity"),
}
MAX_DATUMS = 3  # Primary, secondary and tertiary.
MAX_MAGNITUDE = 1e9  # Of any number: excludes infinity, NaN and values whose squares overflow.
MODIFIER_NAMES: dict[str, Modifier] = {"M": "M", "MMC": "M", "Ⓜ": "M", "L": "L", "LMC": "L", "Ⓛ": "L"}
DATUM_LABEL = r"[A-Z]{1,3}\d{0,2}"
DATUM_REFERENCE = re.compile(rf"({DATUM_LABEL}(?:-{DATUM_LABEL})*)(?:\(([ML])\)|([ⓂⓁ]))?")


@dataclass(frozen=True, slots=True)
class FeatureLimits:
    """One `[[feature]]` table.

    Its characteristics have no faces yet, their datums are only labels, and their size limits are differences
    from nominal. Each `label` is the key that was typed.
    """

    selectors: tuple[FeatureSelector, ...]
    characteristics: tuple[Characteristic, ...] = ()
    datum: str | None = None
    target_diameter_mm: float | None = None  # If given, the selectors are the targets of `datum`.
    is_ignored: bool = False
    ignored_radius_mm: float | None = None  # If given, only the surface this near each selector is ignored.


def parse_feature_limits(entry: dict[str, Any], source: str, position_scale: float) -> FeatureLimits:
    """Return one `[[feature]]` table, with each bare `position` multiplied by `position_scale`."""
    entry = lowercase_keys(entry, source)
    setting_keys = ("name", "at", "datum", "target", "ignore")
    validate_keys(entry, (*setting_keys, *DIMENSION_TYPES, "depth", *GEOMETRIC_TYPES), source, ("form",))
    if ("name" in entry) == ("at" in entry) or len(entry) < 2:
        raise InputError(f"{source}: each [[feature]] needs either a name or a point `at`, and a limit.")
    selection = entry["name" if "name" in entry else "at"]
    is_list = isinstance(selection, list) and selection and isinstance(selection[0], str | list)
    selectors = tuple(parse_selector(item, source) for item in (selection if is_list else [selection]))
    context = f"{source}: {describe_selectors(selectors)}"
    if _is_finite_number(entry.get("position")):
        entry["position"] *= position_scale
    characteristics = tuple(
        characteristic
        for key, value in entry.items()
        if key not in setting_keys
        for characteristic in parse_characteristics(key, value, context)
    )
    datum, target, ignore = entry.get("datum"), entry.get("target"), entry.get("ignore", False)
    if datum is not None and not (
        isinstance(datum, str) and re.fullmatch(DATUM_LABEL, datum.strip().upper())
    ):
        raise InputError(f'{context}: datum is {datum!r}; give a letter, such as "A".')
    has_points = not any(isinstance(selector, str) for selector in selectors)
    if target is not None and (datum is None or not has_points or characteristics):
        raise InputError(f"{context}: a target takes points `at` and a datum, and no tolerance.")
    radius_mm = None
    if isinstance(ignore, dict) and has_points:
        ignore = lowercase_keys(ignore, context)
        validate_keys(ignore, ("radius",), f"{context}: ignore")
        radius_mm = parse_length(ignore.get("radius"), f"{context}: the radius of ignore")
    elif not isinstance(ignore, bool):
        raise InputError(
            f"{context}: ignore is {ignore!r}; give true, or {{ radius = 5 }} with a point `at`."
        )
    return FeatureLimits(
        selectors,
        characteristics,
        datum and datum.strip().upper(),
        None if target is None else parse_length(target, f"{context}: target", allow_zero=True),
        bool(ignore),
        radius_mm,
    )


def parse_characteristics(key: str, value: Any, context: str) -> list[Characteristic]:
    """Return the one tolerance in `value`, or each of a list of tables. `context` starts any message."""
    type_name, context = TYPE_ALIASES.get(key, key), f"{context}: {key}"
    if type_name in DIMENSION_TYPES:
        return [_parse_dimension(key, type_name, value, context)]
    is_list = isinstance(value, list) and value and all(isinstance(item, dict) for item in value)
    return [
        _parse_tolerance(key, cast(GeometricType, type_name), item, context)
        for item in (value if is_list else [value])
    ]


def _parse_dimension(key: str, type_name: DimensionType, value: Any, context: str) -> Characteristic:
    """Return a size from a symmetric tolerance, two deviations or a fit class, alone or in a table."""
    table = lowercase_keys(value, context) if isinstance(value, dict) else {"limits": value}
    has_size = type_name in ("diameter", "distance")
    validate_keys(table, ("limits", "number", *(("envelope",) if has_size else ())), context)
    value, has_envelope = table.get("limits"), _parse_flag(table, "envelope", context)
    if isinstance(value, str) and value.strip() and has_size:
        limits = SizeLimits(0.0, 0.0, 0.0, value.strip(), has_envelope)
    elif _is_finite_number(value) and value > 0:
        limits = SizeLimits(0.0, -float(value), float(value), None, has_envelope)
    elif is_number_list(value, 2) and value[0] != value[1]:
        limits = SizeLimits(0.0, float(min(value)), float(max(value)), None, has_envelope)
    else:
        unit = "degrees" if type_name == "angle" else "millimetres"
        raise InputError(
            f"{context} is {value!r}; give {unit} above zero, "
            f"or two differences from nominal such as [0.0, 0.1]{', or a fit such as "H7"' * has_size}."
        )
    return Characteristic(type_name, (), limits=limits, number=_parse_number(table, context), label=key)


def _parse_tolerance(key: str, type_name: GeometricType, value: Any, context: str) -> Characteristic:
    """Return a geometric tolerance from its zone alone, or from a table."""
    table = lowercase_keys(value, context) if isinstance(value, dict) else {"zone": value}
    optional_keys = tuple(name for name, types in ZONE_KEY_TYPES.items() if type_name in types)
    validate_keys(table, ("zone", *optional_keys, "number"), context)
    modifier = MODIFIER_NAMES.get(str(table.get("modifier")).strip().upper())
    if "modifier" in table and modifier is None:
        raise InputError(f'{context}: modifier is {table["modifier"]!r}; give "M" or "L".')
    if "zone" not in table:
        raise InputError(f"{context} has no zone; give its width or diameter, such as zone = 0.1.")
    size_mm = parse_length(table["zone"], context, allow_zero=modifier is not None)
    lengths = {
        name: parse_length(table[name], f"{context}: {name}", allow_zero=name == "outside")
        for name in ("outside", "projected", "per", "max")
        if name in table
    }
    if lengths.get("outside", 0.0) > size_mm:
        raise InputError(f"{context}: outside = {table['outside']} exceeds the zone of {size_mm:g}.")
    if "max" in lengths and (modifier is None or lengths["max"] < size_mm):
        raise InputError(f"{context}: max bounds the zone plus a bonus; give a modifier, and zone or more.")
    datums = _parse_datum_references(table.get("datums", []), context)
    if not datums and type_name in DATUM_REQUIRING_TYPES:
        raise InputError(f'{context} needs a datum; write {{ zone = {size_mm:g}, datums = ["A"] }}.')
    if type_name in RUNOUT_TYPES and any(reference.modifier for reference in datums):
        raise InputError(f"{context}: the datums of a runout take no modifier; remove it.")
    direction = _parse_direction(table, context)
    zone = Zone(
        size_mm,
        _parse_shape(table, context) or ("width" if direction and type_name != "line_profile" else None),
        outside_mm=lengths.get("outside"),
        projected_mm=lengths.get("projected"),
        unit_length_mm=lengths.get("per"),
        max_size_mm=lengths.get("max"),
        direction=direction,
        is_tangent_plane=_parse_flag(table, "tangent", context),
        is_common=_parse_flag(table, "common", context),
    )
    return Characteristic(
        type_name,
        (),
        zone,
        datums=datums,
        modifier=modifier,
        number=_parse_number(table, context),
        is_lower_segment=_parse_flag(table, "composite", context),
        is_simultaneous=_parse_flag(table, "simultaneous", context) if "simultaneous" in table else None,
        label=key,
    )


def _parse_datum_references(value: Any, context: str) -> tuple[DatumReference, ...]:
    """Return the compartments in `value`, a list such as ["A-B", "C(M)"]."""
    is_valid = isinstance(value, list) and len(value) <= MAX_DATUMS
    matches = (
        [DATUM_REFERENCE.fullmatch("".join(str(item).upper().split())) for item in value or ()]
        if is_valid
        else [None]
    )
    if not all(matches):
        raise InputError(f'{context}: datums is {value!r}; give up to three, such as ["A-B", "C(M)"].')
    references = tuple(
        DatumReference(tuple(map(Datum, match[1].split("-"))), MODIFIER_NAMES.get(match[2] or match[3]))
        for match in filter(None, matches)
    )
    labels = [datum.label for reference in references for datum in reference.datums]
    if len(set(labels)) < len(labels):
        raise InputError(f"{context}: datums is {value!r}, which repeats a datum; give each once.")
    return references


def _parse_shape(table: dict[str, Any], context: str) -> ZoneShape | None:
    if "shape" not in table:
        return None
    shape = str(table["shape"]).strip().lower()
    if shape not in get_args(ZoneShape) or (shape != "width" and "direction" in table):
        raise InputError(
            f"{context}: shape is {table['shape']!r}; give width, cylindrical or spherical, "
            "and a direction only for a width."
        )
    return cast(ZoneShape, shape)


def _parse_direction(table: dict[str, Any], context: str) -> Vector | None:
    """Return the `direction` of `table` as a unit vector."""
    if (value := table.get("direction")) is None:
        return None
    if not is_number_list(value, 3) or not any(value):
        raise InputError(f"{context}: direction is {value!r}; give a vector, such as [1, 0, 0].")
    return tuple(coordinate / math.hypot(*value) for coordinate in value)


def _parse_flag(table: dict[str, Any], key: str, context: str) -> bool:
    if not isinstance(value := table.get(key, False), bool):
        raise InputError(f"{context}: {key} is {value!r}; give true or false.")
    return value


def _parse_number(table: dict[str, Any], context: str) -> int | None:
    """Return the balloon number of `table`, if it has one."""
    if (value := table.get("number")) is not None and (type(value) is not int or value < 1):
        raise InputError(f"{context}: number is {value!r}; give a whole number from 1.")
    return value


def parse_length(value: Any, context: str, *, allow_zero: bool = False) -> float:
    """Return `value` in mm; raise `InputError` that starts with `context` unless it is a positive number."""
    if not _is_finite_number(value) or value < 0 or (value == 0 and not allow_zero):
        raise InputError(
            f"{context} is {value!r}; give millimetres {'from' if allow_zero else 'above'} zero."
        )
    return float(value)


def parse_selector(value: Any, source: str) -> FeatureSelector:
    """Return `value` as a normalised feature name or a 3D point."""
    if isinstance(value, str):
        return " ".join(value.lower().split())
    if is_number_list(value, 3):
        return tuple(map(float, value))
    raise InputError(
        f'{source}: {value!r} picks no feature; give a name such as "hole 1" or a point [x, y, z].'
    )


def describe_selectors(selectors: tuple[FeatureSelector, ...]) -> str:
    """Return the first of `selectors` as a message names it."""
    first = selectors[0]
    text = first if isinstance(first, str) else f"the feature at [{', '.join(f'{x:g}' for x in first)}]"
    return text + (f" and {len(selectors) - 1} more" if selectors[1:] else "")


def lowercase_keys(document: dict[str, Any], source: str) -> dict[str, Any]:
    """Return `document` with keys such as `total_runout` for `Total-Runout`; refuse two that clash."""
    lowered = {re.sub("[ -]", "_", key.lower()): value for key, value in document.items()}
    if len(lowered) < len(document):
        raise InputError(f"{source}: a setting is spelt in two ways among {', '.join(document)}; keep one.")
    return lowered


def validate_keys(
    document: dict[str, Any], keys: tuple[str, ...], source: str, unlisted_keys: tuple[str, ...] = ()
) -> None:
    """Raise `InputError` if `document` has a key outside `keys`, which it lists, and `unlisted_keys`."""
    for key in document:
        if key not in keys and key not in unlisted_keys:
            raise InputError(f"{source}: {key!r} is not a setting here; use {', '.join(keys)}.")


def is_number_list(value: object, count: int) -> bool:
    """Return whether `value` is a list of `count` finite numbers."""
    return isinstance(value, list) and len(value) == count and all(map(_is_finite_number, value))


def _is_finite_number(value: object) -> bool:
    return (
        isinstance(value, Real)
        and not isinstance(value, bool)
        and -MAX_MAGNITUDE < cast(float, value) < MAX_MAGNITUDE
    )
