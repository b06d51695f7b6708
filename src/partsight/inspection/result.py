"""The result types of an inspection: the verdict, features and measurements."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any, Literal

import numpy as np

from partsight._json import JsonKey, JsonRecord
from partsight.catalogue.history_entry import Provenance
from partsight.geometry.arrays import Floats, Ints, Points, Pose
from partsight.geometry.model import Model
from partsight.inspection.characteristics.characteristic import Characteristic, Modifier, Source

Verdict = Literal["pass", "fail", "incomplete"]
FeatureStatus = Literal["pass", "fail", "missing", "not-seen"]
# A status, with `not-seen` divided by its cause.
Outcome = Literal["pass", "fail", "missing", "near-limit", "not-seen", "not-evaluated"]
FeatureKind = Literal[
    "hole",
    "boss",
    "plane",
    "distance",
    "surface",
    "patch",
    "step",
    "pitch",
    "arc",
    "radius",
    "chamfer",
    "angle",
    "group",
]

DERIVED_KINDS: tuple[FeatureKind, ...] = ("step", "pitch", "arc", "radius", "chamfer", "angle")
COVERAGE_BASIS = "the surface that a scanner can reach"

MAX_ANGLE_ERROR_DEG = 89.0  # Keeps a limit that is open on one side finite.
DECIMALS = 4  # A tenth of a micrometre, in every output.


def _declare_rounded_keys(*names: str, include_if: Callable[[Any], object] | None = None) -> list[JsonKey]:
    """Return a JSON key, rounded to `DECIMALS`, for each attribute in `names`."""
    return [JsonKey(name, digits=DECIMALS, include_if=include_if) for name in names]


@dataclass(frozen=True, slots=True)
class SizeRange:
    """The minimum and maximum two-point size. They are equal if no variation exceeds the noise."""

    min_mm: float
    max_mm: float
    min_uncertainty_mm: float
    max_uncertainty_mm: float


@dataclass(frozen=True, slots=True)
class AngleBasis:
    """Converts an angle's error, which is measured in millimetres at the end of its shorter side."""

    nominal_deg: float
    side_mm: float

    def convert_to_degrees(self, deviation_mm: float) -> float:
        """Return the angle that displaces the end of the shorter side by `deviation_mm`."""
        return self.nominal_deg + math.degrees(math.atan(deviation_mm / self.side_mm))

    def convert_to_millimetres(self, angle_deg: float) -> float:
        """Return how far `angle_deg` displaces the end of the shorter side."""
        error_deg = min(max(angle_deg - self.nominal_deg, -MAX_ANGLE_ERROR_DEG), MAX_ANGLE_ERROR_DEG)
        return self.side_mm * math.tan(math.radians(error_deg))


@dataclass(frozen=True, slots=True)
class Measurement(JsonRecord):
    """One characteristic of a feature. The limits are values, not differences from nominal."""

    name: str  # Such as diameter, position, cylindricity, offset, flatness, distance, profile or depth.
    nominal_mm: float
    lower_mm: float | None  # None where only an upper limit has meaning.
    upper_mm: float
    measured_mm: float | None = None
    uncertainty_mm: float | None = None  # Three standard deviations, plus the scanner's stated accuracy.
    size_range: SizeRange | None = None  # Of a size; `measured_mm` is then its least-squares value.
    angle: AngleBasis | None = None
    characteristic: Characteristic | None = field(default=None, repr=False)  # None for a patch.
    bonus_mm: float | None = None  # From a material modifier; `upper_mm` includes it.
    displacement_mm: tuple[float, ...] | None = None  # Of a position: along the CAD's axes.
    reason: str | None = None  # Why it is undecided whatever its value.
    is_evaluated: bool = True  # False if `reason` lies in the tolerance, so that no scan can decide it.
    is_simultaneous: bool = False  # The value is that in a pose shared with other tolerances.

    json_keys = (
        "name",
        "number",
        "source",
        "callout",
        "datums",
        "modifier",
        *_declare_rounded_keys("nominal_mm", "measured_mm", "lower_mm", "upper_mm", "uncertainty_mm"),
        *_declare_rounded_keys(
            "min_mm",
            "max_mm",
            "min_uncertainty_mm",
            "max_uncertainty_mm",
            include_if=attrgetter("size_range"),
        ),
        *_declare_rounded_keys(
            "nominal_deg", "measured_deg", "lower_deg", "upper_deg", include_if=attrgetter("angle")
        ),
        *_declare_rounded_keys("zone_mm", "bonus_mm", include_if=lambda record: record.zone_mm is not None),
        *_declare_rounded_keys("dx_mm", "dy_mm", "dz_mm", include_if=attrgetter("displacement_mm")),
        "status",
        "outcome",
        JsonKey("reason", include_if=attrgetter("reason")),
    )

    @property
    def readings(self) -> tuple[Measurement, ...]:
        """Each value that must be within the limits, as a measurement without a range."""
        if (extremes := self.size_range) is None:
            return (self,)
        mean = replace(self, size_range=None)
        minimum, maximum = (
            replace(mean, name=f"{label} {self.name}", measured_mm=value, uncertainty_mm=uncertainty)
            for label, value, uncertainty in (
                ("least", extremes.min_mm, extremes.min_uncertainty_mm),
                ("greatest", extremes.max_mm, extremes.max_uncertainty_mm),
            )
        )
        return mean, minimum, maximum

    @property
    def margin_mm(self) -> float:
        """How far the value lies inside its limits; negative outside them, NaN if it was not measured."""
        if self.measured_mm is None:
            return np.nan
        above_lower = np.inf if self.lower_mm is None else self.measured_mm - self.lower_mm
        return min(above_lower, self.upper_mm - self.measured_mm)

    @property
    def status(self) -> FeatureStatus:
        """The result of comparing with the limits: `not-seen` if a limit is within the uncertainty."""
        if self.reason:
            return "not-seen"
        if self.size_range:
            statuses = {reading.status for reading in self.readings}
            return "fail" if "fail" in statuses else "not-seen" if "not-seen" in statuses else "pass"
        uncertainty = self.uncertainty_mm or 0.0
        return (
            "pass"
            if self.margin_mm >= uncertainty
            else "fail"
            if self.margin_mm < -uncertainty
            else "not-seen"
        )

    @property
    def outcome(self) -> Outcome:
        """The status, with `not-seen` divided by its cause."""
        if (status := self.status) != "not-seen":
            return status
        if not self.is_evaluated:
            return "not-evaluated"
        return "not-seen" if self.reason or self.measured_mm is None else "near-limit"

    def describe(self) -> str:
        """Return the measured value and its limits as text."""
        if self.reason:
            return (
                f"{self.title} {'is undecided' if self.is_evaluated else 'was not evaluated'}: {self.reason}"
            )
        if self.size_range:
            mean, *extremes = self.readings
            decisive = [mean] if mean.status == self.status else extremes
            return "; ".join(reading.describe() for reading in decisive if reading.status == self.status)
        if self.angle and self.measured_mm is not None:
            measured, lower, upper = map(
                self.angle.convert_to_degrees, (self.measured_mm, self.lower_mm or 0.0, self.upper_mm)
            )
            relation = " is too near the limits of" if self.status == "not-seen" else ", allowed"
            return f"angle {measured:.2f}°{relation} {lower:.2f}° to {upper:.2f}°"
        limits = (
            f"{self.upper_mm:.3f}" if self.lower_mm is None else f"{self.lower_mm:.3f} to {self.upper_mm:.3f}"
        )
        if self.bonus_mm:
            limits += f" with a bonus of {self.bonus_mm:.3f}"
        if self.status == "not-seen":
            value = f"{self.measured_mm:.3f} ± {self.uncertainty_mm:.3f} mm"
            return f"{self.title} {value} is too near the limit of {limits}"
        return f"{self.title} {self.measured_mm:.3f} mm, allowed {limits}"

    @property
    def title(self) -> str:
        """The name for a sentence, with any datums: "position to A|B|C"."""
        name = "simultaneous " * self.is_simultaneous + self.name.replace("_", " ")
        return name + (f" to {'|'.join(self.datums)}" if self.datums else "")

    @property
    def number(self) -> int | None:
        """The balloon number, which the measurements of one tolerance share."""
        return self.characteristic.number if self.characteristic else None

    @property
    def source(self) -> Source:
        return self.characteristic.source if self.characteristic else "general"

    @property
    def callout(self) -> str | None:
        return self.characteristic.format_callout() if self.characteristic else None

    @property
    def datums(self) -> tuple[str, ...]:
        return self.characteristic.datum_labels if self.characteristic else ()

    @property
    def modifier(self) -> Modifier | None:
        return self.characteristic.modifier if self.characteristic else None

    @property
    def zone_mm(self) -> float | None:
        """The stated zone of a geometric tolerance, without any bonus."""
        return self.characteristic.zone.size_mm if self.characteristic and self.characteristic.zone else None

    @property
    def dx_mm(self) -> float | None:
        return self.displacement_mm[0] if self.displacement_mm else None

    @property
    def dy_mm(self) -> float | None:
        return self.displacement_mm[1] if self.displacement_mm else None

    @property
    def dz_mm(self) -> float | None:
        return self.displacement_mm[2] if self.displacement_mm else None

    @property
    def min_mm(self) -> float | None:
        return self.size_range.min_mm if self.size_range else None

    @property
    def max_mm(self) -> float | None:
        return self.size_range.max_mm if self.size_range else None

    @property
    def min_uncertainty_mm(self) -> float | None:
        return self.size_range.min_uncertainty_mm if self.size_range else None

    @property
    def max_uncertainty_mm(self) -> float | None:
        return self.size_range.max_uncertainty_mm if self.size_range else None

    @property
    def nominal_deg(self) -> float | None:
        return self._convert_angle(0.0)

    @property
    def measured_deg(self) -> float | None:
        return self._convert_angle(self.measured_mm)

    @property
    def lower_deg(self) -> float | None:
        return self._convert_angle(self.lower_mm)

    @property
    def upper_deg(self) -> float | None:
        return self._convert_angle(self.upper_mm)

    def _convert_angle(self, deviation_mm: float | None) -> float | None:
        """Return `deviation_mm` as an angle in degrees; None if it is None or this is not an angle."""
        return (
            self.angle.convert_to_degrees(deviation_mm) if self.angle and deviation_mm is not None else None
        )


@dataclass(frozen=True, slots=True, eq=False)
class Feature(JsonRecord):
    """The status and measurements of one feature or surface defect."""

    name: str  # Such as "hole 2": the same for every scan of a part, except for patches.
    kind: FeatureKind
    status: FeatureStatus
    measurements: tuple[Measurement, ...]
    centre_mm: tuple[float, ...]  # In the CAD's frame.
    remark: str = ""  # Why it did not pass, or how much of a hole's depth was seen.
    required: bool = True  # False if out of a scanner's reach, or finer than the scan.
    area_mm2: float | None = None  # Of a patch.
    material: Literal["excess", "missing"] | None = None  # Of a patch.
    faces: tuple[int, ...] = field(default=(), repr=False)  # Indices into the model's faces.
    length_mm: float | None = None  # Of a hole: its nominal depth.
    seen_length_mm: float | None = None  # Of a hole: the part of that depth that has scan points.
    undecided_outcome: Outcome | None = None  # The cause of `not-seen`, if the measurements do not show it.

    json_keys = (
        "name",
        "kind",
        "status",
        "outcome",
        *_declare_rounded_keys(
            "nominal_diameter_mm", "diameter_mm", include_if=lambda feature: feature.kind in ("hole", "boss")
        ),
        *_declare_rounded_keys(
            "length_mm", "seen_length_mm", include_if=lambda feature: feature.kind == "hole"
        ),
        *_declare_rounded_keys("depth_mm", "area_mm2", include_if=lambda feature: feature.kind == "patch"),
        JsonKey("material", include_if=attrgetter("material")),
        JsonKey("centre_mm", digits=DECIMALS),
        "required",
        "remark",
        "measurements",
    )

    @property
    def outcome(self) -> Outcome:
        """The status, with `not-seen` divided by its cause."""
        if self.status != "not-seen":
            return self.status
        outcomes = {measurement.outcome for measurement in self.measurements} - {"pass"}
        if "not-evaluated" in outcomes:
            return self.undecided_outcome or "not-evaluated"
        return self.undecided_outcome or ("near-limit" if outcomes == {"near-limit"} else "not-seen")

    @property
    def nominal_diameter_mm(self) -> float | None:
        return self.measurements[0].nominal_mm if self.kind in ("hole", "boss") else None

    @property
    def diameter_mm(self) -> float | None:
        return self.measurements[0].measured_mm if self.kind in ("hole", "boss") else None

    @property
    def depth_mm(self) -> float | None:
        """A patch's extreme deviation: negative where material is missing."""
        return self.measurements[0].measured_mm if self.kind == "patch" else None


@dataclass(frozen=True, slots=True)
class DeviationSummary(JsonRecord):
    """Statistics in mm of the unfiltered point deviations; None if nothing was measured."""

    rms: float | None = None
    min: float | None = None
    max: float | None = None

    json_keys = (*_declare_rounded_keys("rms", "min", "max"),)

    @classmethod
    def from_deviations(cls, deviations_mm: Floats) -> DeviationSummary:
        """Return the RMS, minimum and maximum of (n,) `deviations_mm`."""
        if len(deviations_mm) == 0:
            return cls()
        rms = np.sqrt(np.mean(deviations_mm**2))
        return cls(float(rms), float(deviations_mm.min()), float(deviations_mm.max()))

    def __getitem__(self, key: str) -> float | None:
        value: float | None = self.as_dict()[key]
        return value


@dataclass(frozen=True, slots=True, eq=False)
class DeviationMap:
    """The part's points in the CAD frame, without the support plane and outliers, for rendering."""

    model: Model
    points: Points
    deviations_mm: Floats
    normals: Points  # Of the model, where each point is nearest.
    faces: Ints  # The nearest to each point.
    tolerance_mm: float  # The general limit on surfaces.
    spacing_mm: float


@dataclass(frozen=True, slots=True)
class FailureCause(JsonRecord):
    """Failed features that one displaced face or region explains."""

    description: str
    features: tuple[str, ...]  # Their names, the most specific first.
    centre_mm: tuple[float, ...]  # Of the first, in the CAD's frame.

    json_keys = ("description", "features", JsonKey("centre_mm", digits=DECIMALS))


@dataclass(frozen=True, slots=True, eq=False)
class SetupPose(JsonRecord):
    """One of the scans that were merged."""

    file: str
    pose: Pose  # That scan in millimetres to CAD.

    json_keys = ("file", "pose")


@dataclass(frozen=True, slots=True, eq=False)
class Inspection(JsonRecord):
    """The verdict on one scan, with its reasons and measurements."""

    verdict: Verdict
    reasons: tuple[str, ...] = ()  # Sentences: what failed, or what prevents a pass.
    features: tuple[Feature, ...] = ()
    pose: Pose | None = field(default=None, repr=False)  # Scan in millimetres to CAD.
    coverage: float = 0.0  # The scanned fraction of the surface that a scanner can reach.
    deviation_mm: DeviationSummary = DeviationSummary()
    noise_mm: float | None = None  # One standard deviation, across the surface.
    limits: str | None = None  # A description of the limits that were applied.
    notes: tuple[str, ...] = ()
    scan_name: str = "the scan"
    deviation_map: DeviationMap | None = field(default=None, repr=False)
    part: str | None = None
    revision: int | None = None
    serial: str | None = None
    identity: dict[str, Any] | None = None  # How the part was identified; None if the user named it.
    siblings: tuple[str, ...] = ()  # Similar parts that a part identified by shape may have been intended as.
    entry_id: str | None = None  # In the station's history.
    provenance: Provenance | None = field(default=None, repr=False)  # The stored files and options.
    causes: tuple[FailureCause, ...] = ()  # Of the failed features, worst first.
    setups: tuple[SetupPose, ...] = ()  # Empty for a single scan.
    operator: str | None = None  # The operator and the trial tag a result for a gauge study.
    trial: str | None = None
    instance: int | None = None  # The object's number, from 1, if each object of a scan was inspected.
    centre_mm: tuple[float, ...] | None = None  # Of that object's points, in the scan's frame.

    json_keys = (
        "part",
        "revision",
        "serial",
        "verdict",
        "reasons",
        "notes",
        "limits",
        "pose",
        JsonKey("coverage", digits=DECIMALS),
        "coverage_basis",
        "deviation_mm",
        JsonKey("noise_mm", digits=DECIMALS),
        "features",
        "identity",
        "siblings",
        "causes",
        *(
            JsonKey(name, include_if=attrgetter(name))
            for name in ("setups", "operator", "trial", "instance", "centre_mm")
        ),
    )

    @classmethod
    def from_unidentified_scan(cls, reason: str, scan_name: str) -> Inspection:
        """Return an `incomplete` result for a scan that has no model to be measured against, for `reason`."""
        return cls("incomplete", (reason,), scan_name=scan_name)

    @property
    def coverage_basis(self) -> str:
        """The surface of which `coverage` is a fraction."""
        return COVERAGE_BASIS
