"""Measurement system analysis: the crossed gauge R&R study and the type 1 study, after AIAG's MSA manual."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice, product
from typing import Literal

import numpy as np
import scipy  # It loads `special` on first use, which takes 0.1 s.

from partsight._json import JsonKey, JsonRecord
from partsight.errors import InputError
from partsight.files.tables.gauge_csv import GaugeReading
from partsight.statistics.distributions import Floats

type CrossedMethod = Literal["anova", "average-range"]
type Acceptance = Literal["acceptable", "marginal", "unacceptable"]

POOLING_SIGNIFICANCE = 0.25  # An interaction with a higher p-value is pooled with repeatability.
RECOMMENDED_TYPE_1_COUNT = 25
_MIN_GAUGE_INDEX = 1.33  # The usual requirement for Cg and Cgk.
_TYPE_1_TOLERANCE_FRACTION = 0.2  # The gauge's 6-sigma spread is compared with this part of the tolerance.
_MAX_LISTED_CELLS = 20
_NEGLIGIBLE_FRACTION = 1e-18  # A sum of squares this small a part of the total is rounding error.
_WORKSHEET_DIGITS = 4  # AIAG's average and range form carries four digits.


@dataclass(frozen=True, slots=True)
class AnovaRow(JsonRecord):
    source: str
    degrees_of_freedom: int
    sum_of_squares: float
    f_ratio: float | None = None
    p_value: float | None = None

    json_keys = ("source", "degrees_of_freedom", "sum_of_squares", "mean_square", "f_ratio", "p_value")

    @property
    def mean_square(self) -> float:
        return self.sum_of_squares / self.degrees_of_freedom


@dataclass(frozen=True, slots=True, eq=False)
class CrossedStudy(JsonRecord):
    """A gauge R&R study. The variations are standard deviations, in the unit of the values."""

    method: CrossedMethod
    parts: tuple[str, ...]
    operators: tuple[str, ...]
    values: Floats = field(repr=False)  # (parts, operators, trials)
    repeatability: float
    reproducibility: float  # Includes `interaction`.
    part_variation: float
    interaction: float = 0.0
    tolerance: float | None = None  # The upper limit minus the lower.
    anova: tuple[AnovaRow, ...] = ()  # Before pooling.
    notes: tuple[str, ...] = ()

    json_keys = (
        *("method", "parts", "operators", "trial_count", "repeatability", "reproducibility", "interaction"),
        *("grr", "part_variation", "total_variation", "grr_percent", "tolerance", "grr_tolerance_percent"),
        *("distinct_categories", "acceptance", "anova", "notes"),
    )

    @property
    def trial_count(self) -> int:
        return int(self.values.shape[2])

    @property
    def grr(self) -> float:
        return math.hypot(self.repeatability, self.reproducibility)

    @property
    def total_variation(self) -> float:
        return math.hypot(self.grr, self.part_variation)

    @property
    def grr_percent(self) -> float:
        """The gauge's standard deviation as a percentage of the total."""
        return 100 * self.grr / self.total_variation

    @property
    def grr_tolerance_percent(self) -> float | None:
        """Six of the gauge's standard deviations as a percentage of the tolerance."""
        return 600 * self.grr / self.tolerance if self.tolerance else None

    @property
    def distinct_categories(self) -> int:
        return max(int(1.41 * self.part_variation / self.grr), 1)

    @property
    def acceptance(self) -> Acceptance:
        """AIAG's bands, at 10% and 30%: of the tolerance if there is one, else of the total variation."""
        percent = self.grr_tolerance_percent or self.grr_percent
        return "acceptable" if percent < 10 else "marginal" if percent <= 30 else "unacceptable"


@dataclass(frozen=True, slots=True, eq=False)
class Type1Study(JsonRecord):
    """Repeated measurements of one part. Without a `reference` value there is no bias or Cgk."""

    values: Floats = field(repr=False)
    tolerance: float
    reference: float | None = None
    notes: tuple[str, ...] = ()

    json_keys = (
        *("method", "count", "mean", JsonKey("repeatability"), "tolerance", "reference"),
        *("bias", "bias_p_value", "cg", "cgk", "acceptance", "notes"),
    )

    @property
    def method(self) -> str:
        return "type-1"

    @property
    def count(self) -> int:
        return len(self.values)

    @property
    def mean(self) -> float:
        return float(self.values.mean())

    @property
    def repeatability(self) -> float:
        return float(self.values.std(ddof=1))

    @property
    def bias(self) -> float | None:
        return None if self.reference is None else self.mean - self.reference

    @property
    def bias_p_value(self) -> float | None:
        """Of a two-sided t-test that the bias is zero."""
        if self.bias is None:
            return None
        return float(
            2 * scipy.special.stdtr(self.count - 1, -abs(self.bias) * self.count**0.5 / self.repeatability)
        )

    @property
    def cg(self) -> float:
        return _TYPE_1_TOLERANCE_FRACTION * self.tolerance / (6 * self.repeatability)

    @property
    def cgk(self) -> float | None:
        return None if self.bias is None else self.cg - abs(self.bias) / (3 * self.repeatability)

    @property
    def acceptance(self) -> Acceptance:
        """At best `marginal` without a reference, since the bias is then unknown."""
        if (self.cg if self.cgk is None else self.cgk) < _MIN_GAUGE_INDEX:
            return "unacceptable"
        return "marginal" if self.cgk is None else "acceptable"


def run_type_1_study(values: Sequence[float], tolerance: float | None, reference: float | None) -> Type1Study:
    """Analyse repeated `values` of one part, whose true value is `reference`, against `tolerance`."""
    if tolerance is None:
        raise InputError("A type 1 study needs tolerance, the upper limit minus the lower.")
    _check_tolerance(tolerance)
    if reference is not None and not math.isfinite(reference):
        raise InputError(f"reference={reference} must be a finite number.")
    if len(set(values)) < 2:
        raise InputError(f"The {len(values)} values do not vary; measure more often, or record more digits.")
    notes = []
    if len(values) < RECOMMENDED_TYPE_1_COUNT:
        notes.append(f"Too few measurements: {len(values)}, and {RECOMMENDED_TYPE_1_COUNT} are recommended.")
    if reference is None:
        notes.append("There is no reference value, so the bias and Cgk are unknown.")
    return Type1Study(np.array(values, dtype=float), tolerance, reference, tuple(notes))


def run_crossed_study(
    readings: Sequence[GaugeReading], method: CrossedMethod = "anova", tolerance: float | None = None
) -> CrossedStudy:
    """Analyse `readings`, in which every operator measured every part in every trial."""
    _check_tolerance(tolerance)
    parts, operators, values = arrange_readings(readings)
    if np.ptp(values, axis=2).max() == 0:
        raise InputError("No trial differs from another, so repeatability is unknown; record more digits.")
    notes = ["With one operator there is no reproducibility."] if len(operators) == 1 else []
    if method == "average-range":
        return CrossedStudy(
            method,
            parts,
            operators,
            values,
            *_estimate_by_ranges(values),
            tolerance=tolerance,
            notes=tuple(notes),
        )
    table = _build_anova_table(values)
    return CrossedStudy(
        method,
        parts,
        operators,
        values,
        *_estimate_by_anova(table, values.shape),
        tolerance,
        table,
        tuple(notes),
    )


def arrange_readings(readings: Sequence[GaugeReading]) -> tuple[tuple[str, ...], tuple[str, ...], Floats]:
    """Return the parts, the operators and the (parts, operators, trials) values of a balanced study."""
    counts = Counter((reading.part, reading.operator, reading.trial) for reading in readings)
    parts, operators, trials = (tuple(dict.fromkeys(cell[axis] for cell in counts)) for axis in range(3))
    if repeated := [cell for cell, count in counts.items() if count > 1]:
        cells = _list_cells(repeated, len(repeated))
        raise InputError(f"The gauge study has more than one value for {cells}; keep one of each.")
    values = {reading[:3]: reading.value for reading in readings if math.isfinite(reading.value)}
    if missing_count := len(parts) * len(operators) * len(trials) - len(values):
        missing = (cell for cell in product(parts, operators, trials) if cell not in values)
        cells = _list_cells(list(islice(missing, _MAX_LISTED_CELLS)), missing_count)
        raise InputError(
            f"The gauge study is unbalanced: it has no value for {cells}; measure what is missing."
        )
    if len(parts) < 2 or len(trials) < 2:
        raise InputError(
            f"A crossed gauge study needs at least 2 parts and 2 trials, not {len(parts)} and {len(trials)}; "
            "for one part, use method type-1."
        )
    flat_values = np.array([values[cell] for cell in product(parts, operators, trials)])
    return parts, operators, flat_values.reshape(len(parts), len(operators), len(trials))


def _list_cells(cells: Sequence[tuple[str, ...]], total_count: int) -> str:
    listed = [
        f"part {part}, operator {operator}, trial {trial}"
        for part, operator, trial in cells[:_MAX_LISTED_CELLS]
    ]
    return "; ".join(listed) + (f" and {total_count - len(listed)} more" if total_count > len(listed) else "")


def _check_tolerance(tolerance: float | None) -> None:
    if tolerance is not None and not 0 < tolerance < math.inf:
        raise InputError(f"tolerance={tolerance} must be a positive number: the upper limit minus the lower.")


def _build_anova_table(values: Floats) -> tuple[AnovaRow, ...]:
    """Return the random-effects table: part, operator and interaction if there are several, repeatability."""
    part_count, operator_count, trial_count = values.shape
    cells = values.mean(axis=2, keepdims=True) - values.mean()
    parts, operators = cells.mean(axis=1, keepdims=True), cells.mean(axis=0, keepdims=True)

    def build_row(source: str, degrees: int, effects: Floats, error: AnovaRow | None) -> AnovaRow:
        squares = float((effects**2).mean() * values.size)
        if squares < _NEGLIGIBLE_FRACTION * values.var() * values.size:
            squares = 0.0
        if error is None or error.sum_of_squares == 0:
            return AnovaRow(source, degrees, squares)
        ratio = squares / degrees / error.mean_square
        return AnovaRow(
            source,
            degrees,
            squares,
            ratio,
            float(scipy.special.fdtrc(degrees, error.degrees_of_freedom, ratio)),
        )

    residual = build_row(
        "repeatability", cells.size * (trial_count - 1), values - values.mean() - cells, None
    )
    if operator_count == 1:
        return build_row("part", part_count - 1, parts, residual), residual
    interaction_degrees = (part_count - 1) * (operator_count - 1)
    interaction = build_row("interaction", interaction_degrees, cells - parts - operators, residual)
    return (
        build_row("part", part_count - 1, parts, interaction),
        build_row("operator", operator_count - 1, operators, interaction),
        interaction,
        residual,
    )


def _estimate_by_anova(
    table: Sequence[AnovaRow], shape: tuple[int, ...]
) -> tuple[float, float, float, float]:
    """Return repeatability, reproducibility, part variation and interaction, from expected mean squares."""
    part_count, operator_count, trial_count = shape
    rows = {row.source: row for row in table}
    error = interaction = operator = rows["repeatability"].mean_square
    if operator_count > 1:
        operator, interaction = rows["operator"].mean_square, rows["interaction"].mean_square
        if (rows["interaction"].p_value or 0.0) > POOLING_SIGNIFICANCE:
            pooled = rows["interaction"], rows["repeatability"]
            degrees = sum(row.degrees_of_freedom for row in pooled)
            error = interaction = sum(row.sum_of_squares for row in pooled) / degrees
    interaction_variance = max(interaction - error, 0) / trial_count
    operator_variance = max(operator - interaction, 0) / (part_count * trial_count)
    part_variance = max(rows["part"].mean_square - interaction, 0) / (operator_count * trial_count)
    return (
        math.sqrt(error),
        math.sqrt(operator_variance + interaction_variance),
        math.sqrt(part_variance),
        math.sqrt(interaction_variance),
    )


def _estimate_by_ranges(values: Floats) -> tuple[float, float, float]:
    """Return repeatability, reproducibility and part variation, rounding as AIAG's form does."""
    part_count, operator_count, trial_count = values.shape
    mean_range = _round_range(np.array([0, np.ptp(values, axis=2).mean()]))
    repeatability = mean_range * round(1 / _compute_range_moments(trial_count)[0], _WORKSHEET_DIGITS)

    def estimate_deviation(means: Floats) -> float:
        if np.ptp(means) == 0:
            return 0.0
        return _round_range(means) * round(1 / _compute_range_moments(len(means))[1], _WORKSHEET_DIGITS)

    operator_variance = estimate_deviation(values.mean(axis=(0, 2))) ** 2
    reproducibility = math.sqrt(max(operator_variance - repeatability**2 / (part_count * trial_count), 0))
    return (
        repeatability,
        reproducibility if operator_count > 1 else 0.0,
        estimate_deviation(values.mean(axis=(1, 2))),
    )


def _round_range(means: Floats) -> float:
    """Return the range of `means`, after rounding them to the fourth significant digit of that range."""
    decimals = _WORKSHEET_DIGITS - 1 - math.floor(math.log10(np.ptp(means)))
    return float(np.ptp(means.round(decimals)))


def _compute_range_moments(sample_size: int) -> tuple[float, float]:
    """Return d2 and d2*: the mean and RMS of the range of `sample_size` standard normal values."""
    step = 0.02
    points, widths = np.arange(-8, 8, step)[:, None], np.arange(0, 16, step)
    density = np.exp(-(points**2) / 2) / np.sqrt(2 * np.pi)
    spanned = scipy.special.ndtr(points + widths) - scipy.special.ndtr(points)
    survival = 1 - sample_size * step * (density * spanned ** (sample_size - 1)).sum(axis=0)
    mean, mean_square = np.trapezoid([survival, 2 * widths * survival], widths, axis=1)
    # The Euler-Maclaurin terms at zero width; the first is zero for more than two values.
    mean -= step**2 / 12 / np.sqrt(np.pi) * (sample_size == 2)
    return float(mean), math.sqrt(mean_square + step**2 / 6)
