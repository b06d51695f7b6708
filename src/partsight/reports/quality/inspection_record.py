"""What a quality document is written from: stored inspections, and the fields of its header."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING, Any, Literal

from partsight.catalogue.characteristic_rows import CharacteristicRow, Requirement, extract_rows
from partsight.errors import InputError

if TYPE_CHECKING:
    from partsight.geometry.model import Model

ReportUnits = Literal["mm", "in"]
_MM_PER_INCH = 25.4


@dataclass(frozen=True, slots=True)
class ReportOptions:
    """The header fields that an inspection does not record, and the unit of lengths."""

    units: ReportUnits = "mm"
    drawing: str = ""
    drawing_revision: str = ""
    inspector: str = ""  # By default the inspection's operator.
    instrument: str = ""
    report_number: str = ""  # By default the entry's id.

    def __post_init__(self) -> None:
        if self.units not in ("mm", "in"):
            raise InputError(f"A report cannot be in units={self.units!r}; give mm or in.")

    def get_unit(self, requirement: Requirement) -> str:
        return "deg" if requirement.unit == "deg" else self.units

    def get_decimals(self, requirement: Requirement) -> int:
        """Return the decimal places that keep a tenth of a micrometre, so that no limit moves."""
        return 6 if self.get_unit(requirement) == "in" else 4

    def convert_value(self, value: float | None, requirement: Requirement) -> float | None:
        """Return a `value` of `requirement` in the report's unit."""
        if value is None:
            return None
        divisor = _MM_PER_INCH if self.get_unit(requirement) == "in" else 1.0
        return round(value / divisor, self.get_decimals(requirement)) + 0.0

    def format_value(self, value: float | None, requirement: Requirement) -> str:
        """Return `convert_value` with fixed decimals, or an empty string for None."""
        converted = self.convert_value(value, requirement)
        return "" if converted is None else f"{converted:.{self.get_decimals(requirement)}f}"


@dataclass(frozen=True, eq=False)
class InspectionRecord:
    """One inspection's JSON object, with its time and scan."""

    result: Mapping[str, Any] = field(repr=False)
    at: datetime
    scan_name: str
    entry_id: str = ""  # Empty if the inspection was not recorded.
    load_model: Callable[[], Model | None] = lambda: None
    load_feature_faces: Callable[[], Sequence[Sequence[int]]] = list  # Of each feature, or empty.

    def get_text(self, key: str) -> str:
        """Return the result's value for `key` as text, which is empty if there is none."""
        return "" if self.result.get(key) is None else str(self.result[key])

    @cached_property
    def locations(self) -> dict[str, str]:
        """The text that locates each feature that lies between others, such as "plane 1 to plane 2"."""
        features = list(zip(self.result.get("features", ()), self.load_feature_faces(), strict=False))
        names_by_face = {
            face: feature["name"]
            for feature, faces in features
            if feature["kind"] in ("plane", "hole", "boss", "surface")
            for face in faces
        }
        locations = {}
        for feature, faces in features:
            names = list(dict.fromkeys(names_by_face[face] for face in faces if face in names_by_face))
            if len(names) > 1:
                locations[feature["name"]] = (", " if feature["kind"] == "group" else " to ").join(names)
        return locations

    def describe_location(self, feature: str) -> str:
        return f"{feature}: {self.locations[feature]}" if feature in self.locations else feature

    @cached_property
    def rows(self) -> list[CharacteristicRow]:
        """The characteristics in balloon order, then the defects. Any without a number is given the next."""
        rows = extract_rows(self.result)
        free_numbers = count(max((row.requirement.number or 0 for row in rows), default=0) + 1)
        numbered = [
            replace(
                row, requirement=replace(row.requirement, number=row.requirement.number or next(free_numbers))
            )
            for row in rows
            if not row.requirement.is_defect
        ]
        numbered.sort(key=lambda row: row.requirement.number or 0)
        return numbered + [row for row in rows if row.requirement.is_defect]
