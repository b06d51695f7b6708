"""A stored inspection's JSON as one row per characteristic, for statistics and quality documents.

Results of version 0.1.0 have no `number`, `callout` or `outcome`, and give a position as a radius.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

Outcome = Literal[
    "pass", "fail", "missing", "near-limit", "not-seen", "not-evaluated", "not-required", "ignored"
]
type SeriesKey = tuple[str, str, tuple[str, ...], int]

OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)  # Stored by index: append only.
FAILURES: tuple[Outcome, ...] = ("fail", "missing")
_NOISE_DECIMALS = 9  # Removes the floating-point error of a subtraction, and no measured digit.


@dataclass(frozen=True, slots=True)
class Requirement:
    """What a characteristic must meet, in `unit`. It is equal for all scans judged by the same limits."""

    number: int | None  # The balloon number.
    feature: str
    name: str
    nominal: float
    lower: float | None
    upper: float | None  # Without the bonus of a material modifier.
    unit: Literal["mm", "deg"] = "mm"
    kind: str = ""  # Of the feature.
    callout: str | None = None
    datums: tuple[str, ...] = ()
    modifier: str | None = None
    source: str | None = None
    occurrence: int = 0  # Distinguishes tolerances of one type on one feature with the same datums.
    mm_per_unit: float = 1.0  # For an angle, at the end of its shorter side.
    is_radial: bool = False  # A position as the distance from nominal, not as a zone's diameter.

    @property
    def series_key(self) -> SeriesKey:
        """Identifies the measured quantity across limits files and program versions."""
        name = "cylindricity" if self.name == "form" else self.name
        return self.feature, name, self.datums, self.occurrence

    @property
    def title(self) -> str:
        return f"{self.feature} {self.name.replace('_', ' ')}"

    @property
    def is_defect(self) -> bool:
        """True for a patch of excess or missing material, or an extra hole, which belongs to one scan."""
        return self.kind == "patch" or self.feature.startswith("extra hole")


@dataclass(frozen=True, slots=True)
class CharacteristicRow:
    """A requirement with one scan's result, in the requirement's unit."""

    requirement: Requirement
    outcome: Outcome
    value: float | None = None
    minimum: float | None = None  # Of the two-point sizes.
    maximum: float | None = None
    uncertainty: float | None = None
    bonus: float = 0.0
    remark: str = ""
    centre_mm: tuple[float, ...] = ()  # Of the feature, in the CAD frame.


def extract_rows(result: Mapping[str, Any]) -> list[CharacteristicRow]:
    """Return a row for each measurement of `result`, the JSON object of an inspection."""
    rows = []
    occurrences = Counter[tuple[str, ...]]()
    for feature in result.get("features", ()):
        for measurement, outcome in zip(feature["measurements"], _resolve_outcomes(feature), strict=True):
            key = (feature["name"], measurement["name"], *(measurement.get("datums") or ()))
            requirement = _parse_requirement(feature, measurement, occurrences[key])
            occurrences[key] += 1
            uncertainty_mm = measurement.get("uncertainty_mm")
            rows.append(
                CharacteristicRow(
                    requirement,
                    outcome,
                    measurement.get(f"measured_{requirement.unit}"),
                    measurement.get(f"min_{requirement.unit}"),
                    measurement.get(f"max_{requirement.unit}"),
                    uncertainty_mm and uncertainty_mm / requirement.mm_per_unit,
                    measurement.get("bonus_mm") or 0.0,
                    measurement.get("reason") or (outcome != "pass" and feature.get("remark")) or "",
                    tuple(feature.get("centre_mm") or ()),
                )
            )
    return rows


def _parse_requirement(
    feature: Mapping[str, Any], measurement: Mapping[str, Any], occurrence: int
) -> Requirement:
    unit: Literal["mm", "deg"] = "mm" if measurement.get("nominal_deg") is None else "deg"
    nominal, lower, upper = (measurement.get(f"{key}_{unit}") for key in ("nominal", "lower", "upper"))
    mm_per_unit = 1.0
    if unit == "deg" and upper is not None and upper != lower:
        mm_per_unit = (measurement["upper_mm"] - measurement["lower_mm"]) / (upper - lower) or 1.0
    if bonus_mm := measurement.get("bonus_mm"):
        # The stated zone is exact, whereas the limit and the bonus were rounded separately.
        upper = measurement.get("zone_mm", round(measurement["upper_mm"] - bonus_mm, _NOISE_DECIMALS))
    return Requirement(
        measurement.get("number"),
        feature["name"],
        measurement["name"],
        nominal or 0.0,
        lower,
        upper,
        unit,
        feature.get("kind", ""),
        measurement.get("callout"),
        tuple(measurement.get("datums") or ()),
        measurement.get("modifier"),
        measurement.get("source"),
        occurrence,
        mm_per_unit,
        is_radial=measurement["name"] == "position" and "number" not in measurement,
    )


def _resolve_outcomes(feature: Mapping[str, Any]) -> list[Outcome]:
    """Return each measurement's outcome, so that a feature that did not pass never has only passing rows."""
    measurements = feature["measurements"]
    if feature["status"] == "missing":
        return ["missing"] * len(measurements)
    if feature.get("outcome") == "ignored":
        return ["ignored"] * len(measurements)
    outcomes: list[Outcome] = []
    for measurement in measurements:
        outcome = measurement.get("outcome", measurement["status"])
        is_undecided = "outcome" not in measurement and measurement.get("measured_mm") is not None
        outcomes.append("near-limit" if outcome == "not-seen" and is_undecided else outcome)
    if feature["status"] == "fail" and outcomes and "fail" not in outcomes:
        outcomes[0] = "fail"
    if feature["status"] == "not-seen" and set(outcomes) == {"pass"}:
        outcomes = ["not-seen"] * len(outcomes)
    if not feature.get("required", True):
        outcomes = ["not-required" if outcome == "not-seen" else outcome for outcome in outcomes]
    return outcomes
