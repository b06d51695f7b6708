"""`partsight watch`."""

from pathlib import Path

from partsight.cli.identify import print_identities
from partsight.cli.inspect import format_inspection
from partsight.cli.options import (
    DEFAULT_CATALOGUE,
    CatalogueOption,
    JsonOption,
    MqttOption,
    ScaleOption,
    UnitsOption,
    WebhookOption,
)
from partsight.cli.output import ResultPrinter, print_message
from partsight.cli.read import format_reading
from partsight.cli.read_flags import DEFAULT_READ_FLAGS, ReadFlags
from partsight.inspection.result import Inspection
from partsight.jobs.catalogue import Catalogue, get_services
from partsight.jobs.executors import FileFailure
from partsight.jobs.inspection.pipeline import InspectionOptions
from partsight.jobs.mark_reading import FileReading
from partsight.jobs.read_options import check_positive
from partsight.line.outbox_dispatcher import OutboxDispatcher
from partsight.line.publishers import create_publishers
from partsight.line.watcher import DEFAULT_SETTLE_S, DirectoryWatcher, ProcessedFile, WatchJob, WatchOptions


def watch_directory(
    directory: Path,
    /,
    *,
    job: WatchJob | None = None,
    once: bool = False,
    settle: float = DEFAULT_SETTLE_S,
    part: str | None = None,
    tolerance: float | None = None,
    tolerance_class: str | None = None,
    reports: Path | None = None,
    read_flags: ReadFlags = DEFAULT_READ_FLAGS,
    units: UnitsOption = None,
    mm_per_pixel: ScaleOption = None,
    webhook: WebhookOption = None,
    mqtt: MqttOption = None,
    catalogue: CatalogueOption = DEFAULT_CATALOGUE,
    json: JsonOption = False,
) -> int:
    """Process each new photo or scan in a directory once, when it has been written in full.

    Parameters
    ----------
    directory
        Subdirectories are included. No file is modified.
    job
        The job for every file. Without it, photos are identified and scans inspected. Options of a
        read other than --symbologies need the job read.
    once
        Process the existing files, then exit.
    settle
        Seconds for which a file must stay unchanged.
    part
        Measure scans against this part of the catalogue.
    tolerance
        The symmetric tolerance of surfaces, sizes and positions, in millimetres.
    tolerance_class
        Instead, this class of ISO 2768: f, m (the default), c or v.
    reports
        Write each inspection's HTML report in this directory.
    """
    check_positive(settle, "--settle", "a number of seconds")
    check_positive(mm_per_pixel, "--mm-per-pixel", "a number")
    inspection_options = InspectionOptions(
        part=part,
        tolerance_mm=tolerance,
        tolerance_class=tolerance_class,
        units=units,
        mm_per_pixel=mm_per_pixel,
    )
    options = WatchOptions(job, inspection_options, settle, reports, read_flags.build_options())
    printer, publishers = ResultPrinter(json), create_publishers(webhook, mqtt)
    with (
        Catalogue(catalogue) as opened_catalogue,
        OutboxDispatcher(get_services(opened_catalogue).database, publishers) as dispatcher,
    ):
        if part is not None:
            opened_catalogue.part(part)  # Fails on a mistyped name before any scan is marked as processed.
        watcher = DirectoryWatcher(directory, opened_catalogue, dispatcher, options)
        if not once:
            print_message(f"Watching {directory}; stop with Ctrl+C.")
        for processed_file in watcher.process_existing_files() if once else watcher.watch_files():
            _print_processed_file(processed_file, options.reading.count, printer)
    return printer.exit_status


def _print_processed_file(
    processed_file: ProcessedFile, mark_count: int | None, printer: ResultPrinter
) -> None:
    """Print the result of `processed_file` as its job's command would, which expects `mark_count` marks."""
    result, result_json = processed_file.result, processed_file.recorded.body
    if isinstance(result, FileFailure):
        printer.print_failure(result.file, result.error)
    elif isinstance(result, FileReading):
        printer.print_result(result_json, format_reading(result), success=result.is_acceptable(mark_count))
    elif isinstance(result, Inspection):
        printer.print_result(result_json, format_inspection(result), success=result.verdict == "pass")
    else:
        print_identities(result_json, [identity for identity, _ in result], printer)
