"""A part's statistics: the capability of each characteristic, and a Pareto table of failures."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from partsight._json import JsonKey, JsonRecord
from partsight.catalogue.characteristic_rows import OUTCOMES, Requirement
from partsight.catalogue.measurement_store import PartMeasurements, StoredValues
from partsight.errors import InputError
from partsight.statistics.capability import (
    MIN_PART_COUNT,
    RECOMMENDED_PART_COUNT,
    Capability,
    IndexEstimate,
    compute_capability,
)
from partsight.statistics.control_chart import DIGITS, ControlChart, Drift
from partsight.statistics.distributions import Floats
from partsight.statistics.series import SeriesTable, build_series_table, drop_rescans, select_revision

INDEX_NAMES = ("cp", "cpk", "pp", "ppk")
_MAX_BIN_COUNT = 40
_SMALLEST_ZONE_MM = 1e-4  # The resolution of a stored value; keeps a zone of zero from dividing by zero.


@dataclass(frozen=True, slots=True, eq=False)
class Histogram(JsonRecord):
    edges: Floats
    counts: NDArray[np.intp]

    json_keys = (JsonKey("edges", digits=DIGITS), "counts")

    @classmethod
    def from_values(cls, values: Floats) -> Histogram:
        """Bin `values` by the square-root rule."""
        counts, edges = np.histogram(values, min(int(np.sqrt(len(values))) + 2, _MAX_BIN_COUNT))
        return cls(edges, counts)


@dataclass(frozen=True, slots=True, eq=False)
class CharacteristicStatistics(JsonRecord):
    """One characteristic over a run of parts.

    `mean` and `standard_deviation` are those of the measured values, in `unit`. The indices, `chart`,
    `histogram` and `drift` are those of the quantity that `basis` names.
    """

    number: int | None
    name: str
    feature: str
    unit: str
    nominal: float
    lower: float | None
    upper: float | None
    count: int
    failure_count: int
    mean: float | None
    standard_deviation: float | None
    mean_mm: float | None  # For an angle, its error at the end of the shorter side.
    standard_deviation_mm: float | None
    basis: str  # "value", "absolute value" or "fraction of zone".
    cp: float | None
    cpk: float | None
    pp: float | None
    ppk: float | None
    capability: Capability = field(repr=False)
    part_indices: NDArray[np.intp] = field(repr=False)  # Of each value, into `PartStatistics.entry_ids`.

    json_keys = (
        *("number", "name", "feature", "unit", "nominal", "lower", "upper", "count", "failure_count"),
        *(JsonKey(name, digits=DIGITS) for name in ("mean", "standard_deviation")),
        *(JsonKey(name, digits=DIGITS) for name in ("mean_mm", "standard_deviation_mm")),
        *(JsonKey(name, digits=4) for name in (*INDEX_NAMES, "intervals")),
        *("basis", "distribution", "histogram", "chart", "drift", "notes"),
    )

    @property
    def title(self) -> str:
        return _format_title(self.number, self.feature, self.name)

    @property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """The 95% confidence interval of each index that is defined."""
        estimates: dict[str, IndexEstimate | None] = {
            name: getattr(self.capability, name) for name in INDEX_NAMES
        }
        return {name: (estimate.lower, estimate.upper) for name, estimate in estimates.items() if estimate}

    @property
    def distribution(self) -> str | None:
        return self.capability.distribution.family if self.capability.distribution else None

    @property
    def histogram(self) -> Histogram | None:
        return Histogram.from_values(self.capability.values) if self.count else None

    @property
    def chart(self) -> ControlChart | None:
        return self.capability.chart

    @property
    def drift(self) -> Drift | None:
        return self.capability.drift

    @property
    def notes(self) -> tuple[str, ...]:
        return self.capability.notes

    def describe_stability(self) -> str:
        """Return the drift and the run rules that were met, or an empty string if there are none."""
        clauses = []
        if drift := self.drift:
            unit = "of the zone" if self.basis == "fraction of zone" else self.unit
            clauses.append(f"drifts {drift.slope:+.4f} {unit} a part")
            if drift.parts_to_limit is not None:
                clauses.append(
                    f"limit in about {drift.parts_to_limit} parts" if drift.parts_to_limit else "at the limit"
                )
        if self.chart and self.chart.signals:
            clauses.append("rules " + ", ".join(signal.rule for signal in self.chart.signals))
        return "; ".join(clauses)


@dataclass(frozen=True, slots=True)
class ParetoRow(JsonRecord):
    number: int | None
    name: str
    feature: str
    failure_count: int
    cumulative_percent: float

    json_keys = ("number", "name", "feature", "failure_count", JsonKey("cumulative_percent", digits=2))

    @property
    def title(self) -> str:
        return _format_title(self.number, self.feature, self.name)


@dataclass(frozen=True, slots=True, eq=False)
class PartStatistics(JsonRecord):
    part: str
    revision: int | None
    revisions: tuple[int, ...]  # All that have inspections.
    part_count: int
    failed_part_count: int
    rescan_count: int  # Of the inspections that a later one of the same part replaced.
    notes: tuple[str, ...]
    characteristics: tuple[CharacteristicStatistics, ...] = field(repr=False)
    pareto: tuple[ParetoRow, ...]  # Most failures first.
    entry_ids: tuple[str, ...] = field(repr=False)  # Of the counted inspections, in production order.

    json_keys = (
        *("part", "revision", "revisions", "part_count", "failed_part_count", "rescan_count"),
        *("notes", "characteristics", "pareto"),
    )


def compute_part_statistics(
    measurements: PartMeasurements, part: str, *, revision: int | None = None, last: int | None = None
) -> PartStatistics:
    """Analyse the `measurements` of one `revision` of `part`, or only its `last` parts."""
    if last is not None and last < 1:
        raise InputError(f"last={last} must be at least 1.")
    inspections, notes = select_revision(measurements, part, revision)
    distinct = drop_rescans(inspections)
    rescan_count, counted = len(inspections) - len(distinct), distinct[-last:] if last else distinct
    table = build_series_table(measurements, counted)
    is_understated = _find_understated_values(table)
    notes += _describe_sample(counted, rescan_count, table.changed_limit_count, int(is_understated.sum()))
    series = np.where(is_understated, np.nan, table.values)
    failure_counts = table.failures.sum(axis=1).tolist()
    characteristics = tuple(
        _analyse_series(requirement, values, bonuses, failure_count)
        for requirement, values, bonuses, failure_count in zip(
            table.requirements, series, table.bonuses, failure_counts, strict=True
        )
        if not requirement.is_defect
    )
    return PartStatistics(
        part,
        counted[0].revision,
        tuple(sorted({row.revision for row in measurements.inspections if row.revision is not None})),
        len(counted),
        int(table.failures.any(axis=0).sum()),
        rescan_count,
        tuple(notes),
        characteristics,
        build_pareto(table.requirements, failure_counts),
        tuple(inspection.entry_id for inspection in counted),
    )


def build_pareto(requirements: Sequence[Requirement], failure_counts: Sequence[int]) -> tuple[ParetoRow, ...]:
    """Return a row for each of `requirements` that has failures, most first."""
    ranked = sorted(zip(requirements, failure_counts, strict=True), key=lambda pair: -pair[1])
    totals = np.cumsum([count for _, count in ranked]).tolist()
    return tuple(
        ParetoRow(requirement.number, requirement.name, requirement.feature, count, 100 * total / totals[-1])
        for (requirement, count), total in zip(ranked, totals, strict=True)
        if count
    )


def _find_understated_values(table: SeriesTable) -> NDArray[np.bool_]:
    """Return a mask of the form, location and profile errors that cover only a part of their feature.

    Such a value is the largest error of what was seen, so it would make the process look more capable.
    """
    is_extreme = np.array([each.lower is None or each.name == "profile" for each in table.requirements])
    is_unseen = (table.outcomes == OUTCOMES.index("not-seen")) & np.isfinite(table.values)
    return np.asarray(is_unseen & is_extreme[:, None])


def _describe_sample(
    counted: Sequence[StoredValues], rescan_count: int, changed_limit_count: int, understated_count: int
) -> list[str]:
    unidentified_count = sum(inspection.serial is None for inspection in counted)
    notes = {
        f"Rescans left out: {rescan_count}. Only the latest inspection of a part counts.": rescan_count,
        f"Inspections without a serial: {unidentified_count}. Each different scan counts as a part.": (
            unidentified_count
        ),
        f"Characteristics whose limits changed: {changed_limit_count}. The indices use the latest limits.": (
            changed_limit_count
        ),
        f"Values left out because too little of the feature was seen: {understated_count}.": (
            understated_count
        ),
        f"Too few parts: {len(counted)}. Indices need {MIN_PART_COUNT}, and are uncertain below "
        f"{RECOMMENDED_PART_COUNT}.": len(counted) < RECOMMENDED_PART_COUNT,
    }
    return [note for note, applies in notes.items() if applies]


def _analyse_series(
    requirement: Requirement, values: Floats, bonuses: Floats, failure_count: int
) -> CharacteristicStatistics:
    part_indices = np.flatnonzero(np.isfinite(values))
    values, lower, upper = values[part_indices], requirement.lower, requirement.upper
    if requirement.modifier and upper is not None:  # Each part has its own limit.
        zones = np.maximum(upper + bonuses[part_indices], _SMALLEST_ZONE_MM)
        basis, capability = "fraction of zone", compute_capability(values / zones, None, 1.0)
    elif requirement.name == "profile" and upper is not None and lower == -upper:
        # The signed worst deviation has two modes, one near each extreme of the surface.
        basis, capability = "absolute value", compute_capability(np.abs(values), None, upper)
    else:
        basis, capability = "value", compute_capability(values, lower, upper)
    mean = float(values.mean()) if len(values) else None
    deviation = float(values.std(ddof=1)) if len(values) > 1 else None
    origin = requirement.nominal if requirement.unit == "deg" else 0.0
    cp, cpk, pp, ppk = (
        estimate.value if (estimate := getattr(capability, name)) else None for name in INDEX_NAMES
    )
    return CharacteristicStatistics(
        *(requirement.number, requirement.name, requirement.feature, requirement.unit),
        *(requirement.nominal, lower, upper),
        count=len(values),
        failure_count=failure_count,
        mean=mean,
        standard_deviation=deviation,
        mean_mm=None if mean is None else (mean - origin) * requirement.mm_per_unit,
        standard_deviation_mm=deviation and deviation * requirement.mm_per_unit,
        basis=basis,
        cp=cp,
        cpk=cpk,
        pp=pp,
        ppk=ppk,
        capability=capability,
        part_indices=part_indices,
    )


def _format_title(number: int | None, feature: str, name: str) -> str:
    return f"{'' if number is None else f'#{number} '}{feature} {name.replace('_', ' ')}"
