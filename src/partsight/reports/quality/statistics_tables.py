"""Capability and gauge studies as tables of text, for the terminal and for PDF, and capability as CSV."""

from collections.abc import Sequence
from typing import NamedTuple

from partsight.files.tables.csv_io import format_csv
from partsight.statistics.gauge_study import CrossedStudy, Type1Study
from partsight.statistics.part_statistics import INDEX_NAMES, CharacteristicStatistics, PartStatistics

_SCALAR_KEYS = (
    *("number", "feature", "name", "unit", "nominal", "lower", "upper", "count", "failure_count"),
    *("mean", "standard_deviation", "basis", "distribution", *INDEX_NAMES),
)
CAPABILITY_CSV_COLUMNS = (
    *("part", "revision", *_SCALAR_KEYS),
    *(f"{name}_{bound}" for name in INDEX_NAMES for bound in ("lower", "upper")),
    *("stability", "notes"),
)


class TextTable(NamedTuple):
    columns: Sequence[tuple[str, float, str]]  # Title, relative width, and alignment: "L" or "R".
    rows: Sequence[Sequence[str]]


def build_capability_table(
    statistics: PartStatistics, *, with_intervals: Sequence[str] = INDEX_NAMES
) -> TextTable:
    """Return a row for each characteristic. The indices in `with_intervals` show their 95% intervals."""

    def format_index(characteristic: CharacteristicStatistics, name: str) -> str:
        if (estimate := getattr(characteristic.capability, name)) is None:
            return "-"
        interval = f" ({estimate.lower:.2f} to {estimate.upper:.2f})" if name in with_intervals else ""
        return f"{estimate.value:.2f}{interval}"

    columns = [
        *(
            ("Characteristic", 42, "L"),
            ("Count", 11, "R"),
            ("Failed", 11, "R"),
            ("Mean", 16, "R"),
            ("Std dev", 14, "R"),
        ),
        *((name.capitalize(), 32, "R") for name in INDEX_NAMES),
        ("Stability", 50, "L"),
    ]
    rows = [
        [
            *(each.title + " (deg)" * (each.unit == "deg"), str(each.count), str(each.failure_count)),
            *(_format_number(each.mean, ".4f"), _format_number(each.standard_deviation, ".4f")),
            *(format_index(each, name) for name in INDEX_NAMES),
            each.describe_stability(),
        ]
        for each in statistics.characteristics
    ]
    return TextTable(columns, rows)


def format_capability_csv(statistics: PartStatistics) -> str:
    rows = []
    for characteristic in statistics.characteristics:
        record = characteristic.as_dict()
        bounds = (bound for name in INDEX_NAMES for bound in record["intervals"].get(name, (None, None)))
        remarks = characteristic.describe_stability(), " ".join(characteristic.notes)
        rows.append((statistics.part, statistics.revision, *map(record.get, _SCALAR_KEYS), *bounds, *remarks))
    return format_csv(CAPABILITY_CSV_COLUMNS, rows)


def summarise_study(study: CrossedStudy | Type1Study) -> str:
    """Return the design and the result of `study` in one line."""
    if isinstance(study, Type1Study):
        cgk = "" if study.cgk is None else f", Cgk {study.cgk:.2f}"
        return f"{study.acceptance.upper()}: Cg {study.cg:.2f}{cgk} (type 1, {study.count} measurements)"
    of_tolerance = f", {study.grr_tolerance_percent:.2f}% of tolerance" if study.tolerance else ""
    design = f"{len(study.parts)} parts x {len(study.operators)} operators x {study.trial_count} trials"
    return (
        f"{study.acceptance.upper()}: GRR {study.grr_percent:.2f}% of total variation{of_tolerance}, "
        f"{study.distinct_categories} distinct categories ({study.method}, {design})"
    )


def build_study_tables(study: CrossedStudy | Type1Study) -> list[TextTable]:
    """Return the results of `study`, and its ANOVA table if it has one."""
    if isinstance(study, Type1Study):
        titles = "Mean", "Reference", "Bias", "p of bias", "Std dev", "Tolerance"
        values = (
            study.mean,
            study.reference,
            study.bias,
            study.bias_p_value,
            study.repeatability,
            study.tolerance,
        )
        return [
            TextTable(
                [(title, 1, "R") for title in titles], [[_format_number(value, ".7g") for value in values]]
            )
        ]
    deviations = {
        "Repeatability (EV)": study.repeatability,
        "Reproducibility (AV)": study.reproducibility,
        "Gauge R&R (GRR)": study.grr,
        "Part variation (PV)": study.part_variation,
        "Total variation (TV)": study.total_variation,
    }
    components = [
        [
            source,
            f"{deviation:.5f}" if study.grr >= 0.01 else f"{deviation:.7f}",
            f"{100 * deviation / study.total_variation:.2f}",
            _format_number(study.tolerance and 600 * deviation / study.tolerance, ".2f"),
        ]
        for source, deviation in deviations.items()
    ]
    anova = [
        [
            *(row.source.capitalize(), str(row.degrees_of_freedom), f"{row.sum_of_squares:.6g}"),
            *(
                f"{row.mean_square:.6g}",
                _format_number(row.f_ratio, ".3f"),
                _format_number(row.p_value, ".3f"),
            ),
        ]
        for row in study.anova
    ]
    return [
        TextTable([("Source", 1, "L"), *((title, 1, "R") for title in titles)], rows)
        for titles, rows in (
            (("Std dev", "% of total variation", "% of tolerance"), components),
            (("DF", "Sum of squares", "Mean square", "F", "p"), anova),
        )
        if rows
    ]


def _format_number(value: float | None, specification: str) -> str:
    return "-" if value is None else format(value, specification)
