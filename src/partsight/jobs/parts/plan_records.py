"""The records of an inspection plan."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from partsight._json import JsonKey, JsonRecord
from partsight.geometry.pmi import Callout
from partsight.inspection.characteristics.characteristic import (
    Characteristic,
    Datum,
    FaceSet,
    Modifier,
    Source,
)
from partsight.inspection.features.nominal import NominalFeature

_DIGITS = 6


@dataclass(frozen=True, slots=True)
class PlannedFeature(JsonRecord):
    name: str
    kind: str
    size_mm: float | None  # A diameter, distance, radius or chamfer.
    location_mm: tuple[float, ...]  # Its centre in the CAD frame.
    faces: tuple[str, ...]  # The names of the faces that it consists of or lies between.

    json_keys = ("name", "kind", JsonKey("size_mm", digits=4), JsonKey("location_mm", digits=4), "faces")

    @classmethod
    def from_nominal(cls, feature: NominalFeature, names: Mapping[int, str]) -> PlannedFeature:
        size_mm = float(feature.size_mm) if feature.size_mm and feature.kind != "angle" else None
        location_mm = tuple(feature.locations.mean(axis=0).tolist())
        return cls(feature.name, feature.kind, size_mm, location_mm, _list_names(feature.faces, names))

    def format_description(self) -> str:
        size = "" if self.size_mm is None else f"{round(self.size_mm, 3):g} mm "
        location = ", ".join(f"{round(value, 2) + 0.0:g}" for value in self.location_mm)
        faces = f", on {' and '.join(self.faces)}" if self.faces != (self.name,) else ""
        return f"{self.name}: {size}at [{location}]{faces}"


@dataclass(frozen=True, slots=True)
class PlannedDatum(JsonRecord):
    label: str
    features: tuple[str, ...]
    target_count: int

    json_keys = ("label", "features", "target_count")

    @classmethod
    def from_datum(cls, datum: Datum, names: Mapping[int, str]) -> PlannedDatum:
        return cls(datum.label, _list_names(datum.faces, names), len(datum.targets))

    def format_description(self) -> str:
        return f"{self.label}: {'targets on ' * bool(self.target_count)}{', '.join(self.features)}"


@dataclass(frozen=True, slots=True)
class _PlannedCallout(JsonRecord):
    number: int | None  # None for a dimension without limits.
    type: str
    callout: str  # As on a drawing.
    features: tuple[str, ...]
    source: Source
    unevaluated_reason: str | None

    def format_description(self) -> str:
        max_name_count = 6  # A profile may cover hundreds of faces.
        names = ", ".join(self.features[:max_name_count])
        if (omitted_count := len(self.features) - max_name_count) > 0:
            names += f" and {omitted_count} more"
        reason = f"; not evaluated: {self.unevaluated_reason}" if self.unevaluated_reason else ""
        return f"{self.number or '-':>3} {self.type} {self.callout}{' on ' * bool(names)}{names}{reason}"


_COMMON_KEYS = ("callout", "features", "source", "unevaluated_reason")


@dataclass(frozen=True, slots=True)
class PlannedTolerance(_PlannedCallout):
    zone_mm: float | None
    datums: tuple[str, ...]  # Primary first; a common datum is like "A-B".
    modifier: Modifier | None

    json_keys = ("number", "type", JsonKey("zone_mm", digits=_DIGITS), "datums", "modifier", *_COMMON_KEYS)

    @classmethod
    def from_characteristic(cls, item: Characteristic, names: Mapping[int, str]) -> PlannedTolerance:
        zone_mm = item.zone.size_mm if item.zone else None
        return cls(*_get_common_fields(item, names), zone_mm, item.datum_labels, item.modifier)


@dataclass(frozen=True, slots=True)
class PlannedDimension(_PlannedCallout):
    unit: Literal["mm", "deg"]
    nominal: float | None
    lower: float | None = None
    upper: float | None = None
    fit: str | None = None

    json_keys = (
        *("number", "type"),
        *(JsonKey(name, digits=_DIGITS) for name in ("nominal", "lower", "upper")),
        *("unit", "fit", *_COMMON_KEYS),
    )

    @classmethod
    def from_characteristic(cls, item: Characteristic, names: Mapping[int, str]) -> PlannedDimension:
        fields, limits = _get_common_fields(item, names), item.limits
        if limits is None:
            return cls(*fields, _get_unit(item.type), None)
        return cls(*fields, _get_unit(item.type), limits.nominal, limits.lower, limits.upper, limits.fit)

    @classmethod
    def from_callout(cls, callout: Callout) -> PlannedDimension:
        """Return the record of a dimension without limits, such as a basic or reference one."""
        nominal = callout.size.nominal if callout.size else None
        text = "without a value" if nominal is None else f"{round(nominal, 4):g} without limits"
        return cls(None, callout.type, text, (), "step", None, _get_unit(callout.type), nominal)


def _get_common_fields(
    item: Characteristic, names: Mapping[int, str]
) -> tuple[int | None, str, str, tuple[str, ...], Source, str | None]:
    features = _list_names(item.faces, names)
    return item.number, item.type, item.format_callout(), features, item.source, item.unevaluated_reason


def _get_unit(dimension_type: str) -> Literal["mm", "deg"]:
    return "deg" if dimension_type == "angle" else "mm"


def _list_names(faces: FaceSet, names: Mapping[int, str]) -> tuple[str, ...]:
    return tuple(names[face] for face in faces if face in names)
