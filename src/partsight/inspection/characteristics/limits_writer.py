"""Formatting of datums and characteristics as the TOML of a limits file."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from partsight.errors import InputError
from partsight.inspection.characteristics.characteristic import (
    Characteristic,
    Datum,
    Drawing,
    SizeLimits,
    Zone,
)
from partsight.inspection.characteristics.limits_drawing import FACE_KINDS
from partsight.inspection.characteristics.limits_entries import ZONE_KEY_TYPES
from partsight.inspection.characteristics.subjects import UnsupportedGeometryError, find_subjects
from partsight.inspection.features.feature_list import list_features
from partsight.inspection.features.nominal import NominalModel

_DECIMALS = 6  # A nanometre: exact for any value in thousandths of an inch.


@lru_cache(maxsize=4)
def get_face_names(nominal: NominalModel) -> dict[int, str]:
    """Return the name that reports use for each face of `nominal` that has an area."""
    return {item.faces[0]: item.name for item in list_features(nominal) if item.kind in FACE_KINDS}


def format_limits(drawing: Drawing, nominal: NominalModel, settings: Mapping[str, Any] | None = None) -> str:
    """Return a limits file that states `drawing`, whose faces are those of `nominal`.

    `settings` are its top-level keys, such as `class`. Raise `InputError` for what the format cannot state.
    """
    names, header = get_face_names(nominal), dict(settings or {})
    entries = [entry for datum in drawing.datums for entry in _create_datum_entries(datum, names)]
    for characteristic in drawing.characteristics:
        if characteristic.type == "surface_profile" and not characteristic.features:
            header["surface_profile"] = _create_value(characteristic, nominal)
        else:
            entries += create_entries(characteristic, nominal)
    return "\n".join([format_table(header), *map(format_entry, entries)]).lstrip("\n")


def create_entries(characteristic: Characteristic, nominal: NominalModel) -> list[dict[str, Any]]:
    """Return the `[[feature]]` entries of `characteristic`, whose faces are those of `nominal`."""
    features, names = characteristic.features, get_face_names(nominal)
    if not features or not all(features):
        raise InputError(f"{characteristic.format_callout()} has no faces; select at least one.")
    value = _create_value(characteristic, nominal)
    # An entry for a distance or an angle names one face of each side.
    selections = [(features[0][0], face) for face in features[1]] if features[1:] else [features[0]]
    return [{"name": _select_names(faces, names), characteristic.type: value} for faces in selections]


def format_entry(entry: Mapping[str, Any]) -> str:
    return "[[feature]]\n" + format_table(entry)


def format_table(table: Mapping[str, Any]) -> str:
    return "".join(f"{key} = {_format_value(value)}\n" for key, value in table.items())


def _select_names(faces: Sequence[int], names: Mapping[int, str]) -> str | list[str]:
    if unknown := [face for face in faces if face not in names]:
        raise InputError(f"The model has no face {unknown[0]}; select faces of this revision.")
    return names[faces[0]] if len(faces) == 1 else [names[face] for face in faces]


def _create_datum_entries(datum: Datum, names: Mapping[int, str]) -> Iterator[dict[str, Any]]:
    if not datum.targets:
        yield {"name": _select_names(datum.faces, names), "datum": datum.label}
        return
    diameters_mm = {target.diameter_mm for target in datum.targets}
    if len(diameters_mm) > 1 or any(target.length_mm for target in datum.targets):
        raise InputError(f"The targets of datum {datum.label} must be points, or circles of one diameter.")
    locations = [target.location_mm for target in datum.targets]
    yield {"at": locations, "datum": datum.label, "target": diameters_mm.pop()}


def _create_value(characteristic: Characteristic, nominal: NominalModel) -> Any:
    """Return the value of the key `characteristic.type`: a table, or its only item."""
    if characteristic.zone:
        table = _create_zone_table(characteristic, characteristic.zone)
    elif characteristic.limits:
        table = _create_size_table(characteristic.limits, _find_model_value(characteristic, nominal))
    else:
        raise InputError(f"The {characteristic.type} has neither a zone nor limits; give one.")
    table = {
        key: value for key, value in {**table, "number": characteristic.number}.items() if value is not None
    }
    return next(iter(table.values())) if len(table) == 1 else table


def _create_zone_table(characteristic: Characteristic, zone: Zone) -> dict[str, Any]:
    datums = [item.label + (f"({item.modifier})" if item.modifier else "") for item in characteristic.datums]
    return {
        "zone": zone.size_mm,
        "datums": datums or None,
        "modifier": characteristic.modifier,
        "shape": zone.shape if characteristic.type in ZONE_KEY_TYPES["shape"] else None,
        "direction": zone.direction,
        "outside": zone.outside_mm,
        "projected": zone.projected_mm,
        "per": zone.unit_length_mm,
        "max": zone.max_size_mm,
        "tangent": zone.is_tangent_plane or None,
        "common": zone.is_common or None,
        "composite": characteristic.is_lower_segment or None,
        "simultaneous": characteristic.is_simultaneous
        if characteristic.type in ZONE_KEY_TYPES["simultaneous"]
        else None,
    }


def _find_model_value(dimension: Characteristic, nominal: NominalModel) -> float:
    try:
        return find_subjects(nominal, dimension, set())[0].model_value
    except UnsupportedGeometryError as error:
        raise InputError(f"{dimension.format_callout()} cannot be written: {error}.") from None


def _create_size_table(limits: SizeLimits, model_value: float) -> dict[str, Any]:
    """Return `limits` as differences from `model_value`, which a drawing's nominal value only rounds."""
    if limits.is_average:
        raise InputError("A limits file cannot state an average size; leave it in the CAD file.")
    low, high = (round(limit - model_value, _DECIMALS) for limit in (limits.lower, limits.upper))
    return {
        "limits": limits.fit or (high if low == -high else (low, high)),
        "envelope": limits.has_envelope or None,
    }


def _format_value(value: Any) -> str:
    """Return `value` as inline TOML, whose strings, numbers and booleans are written as in JSON."""
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{key} = {_format_value(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_format_value, value, strict=True)) + "]"
    if isinstance(value, float):
        return repr(round(float(value), _DECIMALS) + 0.0)
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
