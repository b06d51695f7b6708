"""`partsight stats` and `partsight gauge-study`."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from partsight.catalogue.database import Database
from partsight.cli.options import (
    DEFAULT_CATALOGUE,
    CatalogueOption,
    EncodingOption,
    JsonOption,
    OutputPaths,
    check_catalogue_exists,
)
from partsight.cli.output import ResultPrinter, format_notes, print_message
from partsight.errors import InputError
from partsight.files.input_file import get_suffix
from partsight.files.output_file import check_output, write_output
from partsight.files.output_formats import PDF_DOCUMENT, make_csv_format
from partsight.jobs.quality.gauge_studies import (
    GaugeMethod,
    PartGaugeStudy,
    render_gauge_report,
    study_gauge,
    study_tagged_inspections,
)
from partsight.jobs.quality.part_statistics import load_part_statistics, render_statistics_report
from partsight.reports.quality.statistics_tables import (
    CAPABILITY_CSV_COLUMNS,
    TextTable,
    build_capability_table,
    build_study_tables,
    summarise_study,
)
from partsight.statistics.gauge_study import CrossedStudy, Type1Study
from partsight.statistics.part_statistics import PartStatistics

_CAPABILITY_CSV = make_csv_format("a CSV table of capability", CAPABILITY_CSV_COLUMNS)
_MAX_PARETO_LINES = 10


def show_statistics(
    part: str,
    /,
    *,
    revision: int | None = None,
    last: int | None = None,
    report: Path | None = None,
    catalogue: CatalogueOption = DEFAULT_CATALOGUE,
    json: JsonOption = False,
) -> int:
    """Give the capability, stability and failures of each characteristic of a part.

    Parameters
    ----------
    part
        A part that has been inspected.
    revision
        Count this revision; by default the highest that was inspected.
    last
        Count only this many of the latest parts.
    report
        Write the table and the charts here as .pdf, or the table as .csv.
    """
    printer = ResultPrinter(json)
    output_format = _CAPABILITY_CSV if report and get_suffix(report) == ".csv" else PDF_DOCUMENT
    if report:
        check_output(OutputPaths([catalogue]).reserve_path(report), output_format)
    with _open_database(catalogue) as database:
        statistics = load_part_statistics(database, part, revision=revision, last=last)
    if report:
        with printer.catch_write_errors():
            content = render_statistics_report(statistics, "pdf" if output_format is PDF_DOCUMENT else "csv")
            write_output(report, content, output_format)
            print_message(f"Wrote {report}")
    printer.print_result(statistics.as_dict() if json else {}, format_statistics(statistics))
    return printer.exit_status


def run_gauge_study(
    file: str | None = None,
    /,
    *,
    method: GaugeMethod = "anova",
    tolerance: float | None = None,
    reference: float | None = None,
    part: str | None = None,
    serial: list[str] | None = None,
    number: int | None = None,
    revision: int | None = None,
    report: Path | None = None,
    encoding: EncodingOption = None,
    catalogue: CatalogueOption = DEFAULT_CATALOGUE,
    json: JsonOption = False,
) -> int:
    """Find how much of the variation comes from measuring.

    Parameters
    ----------
    file
        A CSV table with the columns part, operator, trial and value. Type 1 needs only value.
    method
        A crossed R&R study by ANOVA or by average and range, or a type 1 study of one part.
    tolerance
        The upper limit minus the lower.
    reference
        The true value of the part, in a type 1 study.
    part
        Instead of a file, use this part's inspections that were tagged with --operator and --trial.
    serial
        With --part, only this serial. Repeat it for several.
    number
        With --part, only the characteristic with this balloon number.
    revision
        With --part, this revision; by default the highest that was inspected.
    report
        Write the tables and charts here as .pdf.
    """
    printer = ResultPrinter(json)
    if report:
        check_output(report, PDF_DOCUMENT)
    study: CrossedStudy | Type1Study | PartGaugeStudy
    if part is not None and file is None:
        with _open_database(catalogue) as database:
            study = study_tagged_inspections(
                database,
                part,
                method=method,
                serials=serial or (),
                number=number,
                revision=revision,
                tolerance=tolerance,
                reference=reference,
            )
        printer.print_result(study.as_dict(), _format_part_study(study))
    elif file is not None and (part, serial, number, revision) == (None,) * 4:
        try:
            study = study_gauge(
                file, method=method, tolerance=tolerance, reference=reference, encoding=encoding
            )
        except InputError as error:
            printer.print_failure(file, str(error))
            return printer.exit_status
        printer.print_result({"file": file, **study.as_dict()}, _format_study(file, study))
    else:
        raise InputError("Give either a CSV file, or --part with any of --serial, --number and --revision.")
    if report:
        with printer.catch_write_errors():
            write_output(report, render_gauge_report(study, Path(file or "").name), PDF_DOCUMENT)
            print_message(f"Wrote {report}")
    return printer.exit_status


def format_statistics(statistics: PartStatistics) -> Iterator[str]:
    """Yield the heading, notes, table of indices and most frequent failures of `statistics`."""
    revision = "" if statistics.revision is None else f", revision {statistics.revision}"
    yield f"{statistics.part}{revision}: {statistics.part_count} parts, {statistics.failed_part_count} failed"
    yield from format_notes(statistics.notes)
    yield from _format_table(build_capability_table(statistics, with_intervals=("ppk",)))
    for characteristic in statistics.characteristics:
        # A note on the count is repeated only where parts lack this characteristic.
        is_complete = characteristic.count == statistics.part_count
        notes = (note for note in characteristic.notes if not (is_complete and note.startswith("Too few")))
        yield from (f"  {characteristic.title}: {note}" for note in notes)
    if statistics.pareto:
        yield "Failures:"
    for row in statistics.pareto[:_MAX_PARETO_LINES]:
        yield f"  {row.failure_count} {row.title} ({row.cumulative_percent:.0f}% cumulative)"


def _open_database(location: str) -> closing[Database]:
    check_catalogue_exists(location)
    return closing(Database(location))


def _format_study(file: str, study: CrossedStudy | Type1Study) -> Iterator[str]:
    yield f"{file}: {summarise_study(study)}"
    yield from format_notes(study.notes)
    for table in build_study_tables(study):
        yield ""
        yield from _format_table(table)


def _format_part_study(study: PartGaugeStudy) -> Iterator[str]:
    yield study.part
    shared_notes = (note for each in study.characteristics if each.study for note in each.study.notes)
    yield from format_notes(dict.fromkeys((*study.notes, *shared_notes)))
    for each in study.characteristics:
        yield f"{each.title}: {summarise_study(each.study) if each.study else each.error}"


def _format_table(table: TextTable) -> Iterator[str]:
    rows = [[title for title, _, _ in table.columns], *table.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row, widths, table.columns, strict=True)
        yield "  ".join(
            text.ljust(width) if column[2] == "L" else text.rjust(width) for text, width, column in cells
        ).rstrip()
