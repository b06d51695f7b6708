"""Gauge studies from a table, or from stored inspections that are tagged with operator and trial."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from partsight.catalogue.characteristic_rows import Requirement
from partsight.catalogue.database import Database
from partsight.catalogue.measurement_store import StoredValues
from partsight.errors import InputError
from partsight.files.input_file import InputFile, PathLike, get_input_name
from partsight.files.tables.gauge_csv import GaugeReading, read_gauge_readings, read_gauge_values
from partsight.jobs.quality.part_statistics import load_part_inspections
from partsight.statistics.distributions import Floats
from partsight.statistics.gauge_study import (
    CrossedStudy,
    Type1Study,
    arrange_readings,
    run_crossed_study,
    run_type_1_study,
)
from partsight.statistics.series import build_series_table, select_revision

GaugeMethod = Literal["anova", "average-range", "type-1"]


@dataclass(frozen=True, slots=True)
class CharacteristicStudy:
    """The study of one characteristic, or the `error` that prevents it."""

    requirement: Requirement
    study: CrossedStudy | Type1Study | None = None
    error: str = ""

    @property
    def title(self) -> str:
        number = self.requirement.number
        return f"#{number} {self.requirement.title}" if number else self.requirement.title

    def as_dict(self) -> dict[str, Any]:
        labels = {key: getattr(self.requirement, key) for key in ("number", "name", "feature", "unit")}
        return labels | (self.study.as_dict() if self.study else {"error": self.error})


@dataclass(frozen=True, slots=True)
class PartGaugeStudy:
    part: str
    revision: int | None
    notes: tuple[str, ...]
    characteristics: tuple[CharacteristicStudy, ...]

    def as_dict(self) -> dict[str, Any]:
        characteristics = [characteristic.as_dict() for characteristic in self.characteristics]
        return {
            "part": self.part,
            "revision": self.revision,
            "notes": list(self.notes),
            "characteristics": characteristics,
        }


def study_gauge(
    file: PathLike | InputFile,
    *,
    method: GaugeMethod = "anova",
    tolerance: float | None = None,
    reference: float | None = None,
    encoding: str | None = None,
) -> CrossedStudy | Type1Study:
    """Analyse the CSV `file`, with the columns `part`, `operator`, `trial` and `value`.

    `tolerance` is the upper limit minus the lower. The `method` "type-1" reads only `value`, and takes the
    part's true value as `reference`.
    """
    _check_method(method, reference)
    if method == "type-1":
        return run_type_1_study(read_gauge_values(file, encoding), tolerance, reference)
    readings = read_gauge_readings(file, encoding)
    try:
        return run_crossed_study(readings, method, tolerance)
    except InputError as error:
        raise InputError(f"{get_input_name(file)}: {error}") from None


def study_tagged_inspections(
    database: Database,
    name: str,
    *,
    method: GaugeMethod = "anova",
    serials: Sequence[str] = (),
    number: int | None = None,
    revision: int | None = None,
    tolerance: float | None = None,
    reference: float | None = None,
) -> PartGaugeStudy:
    """Analyse each characteristic, or balloon `number`, over the part's inspections that have a trial.

    The study's parts are their serials, or only `serials`. `tolerance` defaults to each one's own.
    """
    _check_method(method, reference)
    part, measurements = load_part_inspections(database, name)
    inspections, notes = select_revision(measurements, part, revision)
    tagged = [row for row in inspections if row.trial is not None and (not serials or row.serial in serials)]
    latest = _select_cells(tagged, part, method)
    if len(latest) < len(tagged):
        notes.append(
            f"Repeats of a part, operator and trial: {len(tagged) - len(latest)}. The latest counts."
        )
    table = build_series_table(measurements, latest)
    series = [
        (requirement, values)
        for requirement, values in zip(table.requirements, table.values, strict=True)
        if not requirement.is_defect and number in (None, requirement.number)
    ]
    if not series:
        raise InputError(f"{part!r} has no characteristic with number={number}; check the balloon number.")
    if reference is not None and len(series) > 1:
        raise InputError(
            f"reference={reference} is one value, but {len(series)} characteristics match; give `number`."
        )
    studies = tuple(_study_series(*each, latest, method, tolerance, reference) for each in series)
    return PartGaugeStudy(part, latest[0].revision, tuple(notes), studies)


def render_gauge_report(study: CrossedStudy | Type1Study | PartGaugeStudy, file_name: str = "") -> bytes:
    """Return the PDF report of `study`. `file_name` names the table that it came from, if any."""
    from partsight.reports.quality.statistics_pdf import render_gauge_pdf  # Slow to import.

    if isinstance(study, PartGaugeStudy):
        return render_gauge_pdf(
            study.part, [(each.title, each.study or each.error) for each in study.characteristics]
        )
    return render_gauge_pdf(file_name, [("Results", study)])


def _check_method(method: str, reference: float | None) -> None:
    if method not in get_args(GaugeMethod):
        raise InputError(f"method={method!r} is unknown; give {', '.join(get_args(GaugeMethod))}.")
    if reference is not None and method != "type-1":
        raise InputError(f"reference={reference} applies only to a type 1 study; give method type-1.")


def _select_cells(tagged: Sequence[StoredValues], part: str, method: GaugeMethod) -> list[StoredValues]:
    """Return the latest inspection of each serial, operator and trial. Raise if the design is unusable."""
    if not tagged:
        raise InputError(
            f"No inspection of {part!r} is tagged; inspect with a serial, an operator and a trial."
        )
    if method != "type-1" and (untagged := [row for row in tagged if None in (row.serial, row.operator)]):
        raise InputError(
            f"The entry {untagged[0].entry_id} has a trial, but no serial or no operator; "
            "select the study's parts by their serials."
        )
    latest = list({(row.serial, row.operator, row.trial): row for row in tagged}.values())
    if method != "type-1":
        arrange_readings(_make_readings(latest, np.zeros(len(latest))))
    elif len(serials := {str(row.serial) for row in latest}) > 1:
        raise InputError(
            f"A type 1 study measures one part, not {', '.join(sorted(serials))}; give its serial."
        )
    return latest


def _make_readings(inspections: Sequence[StoredValues], values: Floats) -> list[GaugeReading]:
    return [
        GaugeReading(str(row.serial), str(row.operator), str(row.trial), value)
        for row, value in zip(inspections, values.tolist(), strict=True)
    ]


def _study_series(
    requirement: Requirement,
    values: Floats,
    inspections: Sequence[StoredValues],
    method: GaugeMethod,
    tolerance: float | None,
    reference: float | None,
) -> CharacteristicStudy:
    if tolerance is None and requirement.upper is not None:
        tolerance = requirement.upper - (requirement.lower or 0.0) or None
    try:
        if method == "type-1":
            return CharacteristicStudy(
                requirement, run_type_1_study(values[np.isfinite(values)].tolist(), tolerance, reference)
            )
        return CharacteristicStudy(
            requirement, run_crossed_study(_make_readings(inspections, values), method, tolerance)
        )
    except InputError as error:
        return CharacteristicStudy(requirement, error=str(error))
