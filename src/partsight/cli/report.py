"""`partsight report`."""

from pathlib import Path

from partsight.cli.options import (
    DEFAULT_CATALOGUE,
    CatalogueOption,
    JsonOption,
    OutputPaths,
    open_existing_catalogue,
)
from partsight.cli.output import ResultPrinter
from partsight.errors import InputError
from partsight.jobs.catalogue import get_services
from partsight.jobs.quality.stored_reports import select_results, write_input_files, write_reports
from partsight.reports.quality.inspection_record import ReportOptions, ReportUnits


def write_report(
    *entry_ids: str,
    output: Path | None = None,
    inputs: Path | None = None,
    part: str | None = None,
    serial: str | None = None,
    revision: int | None = None,
    units: ReportUnits = "mm",
    drawing: str = "",
    drawing_revision: str = "",
    inspector: str = "",
    instrument: str = "",
    report_number: str = "",
    catalogue: CatalogueOption = DEFAULT_CATALOGUE,
    json: JsonOption = False,
) -> int:
    """Write stored results as a report, or get their original files back.

    Parameters
    ----------
    entry_ids
        Entries of the history.
    output
        The report: .html, .pdf or .xlsx (first article), .csv, .qif or .dfq.
    inputs
        Write the original photos and scans into this directory.
    part
        Instead of ids, the inspections of this part that `stats` counts.
    serial
        Instead of ids, the latest inspection of this serial.
    revision
        With --part, this revision; by default the highest that was inspected.
    units
        The unit of lengths, except in HTML.
    drawing
        The drawing's number.
    drawing_revision
        The drawing's revision.
    inspector
        Who inspected; by default the inspection's operator.
    instrument
        The scanner.
    report_number
        The report's identifier; by default the entry's id.
    """
    if output is None and inputs is None:
        raise InputError("There is nothing to write; give --output FILE or --inputs DIRECTORY.")
    printer = ResultPrinter(json)
    options = ReportOptions(units, drawing, drawing_revision, inspector, instrument, report_number)
    with open_existing_catalogue(catalogue) as opened_catalogue:
        results = select_results(
            get_services(opened_catalogue), entry_ids, part=part, serial=serial, revision=revision
        )
        paths = (
            write_reports(results, OutputPaths([catalogue]).reserve_path(output), options) if output else []
        )
        if inputs:
            for result in results:
                with printer.catch_write_errors():
                    paths += write_input_files(result, inputs)
    for path in dict.fromkeys(paths):
        printer.print_result({"file": str(path)}, [f"Wrote {path}"])
    return printer.exit_status
