"""`partsight demo`."""

from pathlib import Path

from partsight.cli.identify import format_identities
from partsight.cli.inspect import format_inspection
from partsight.cli.options import DEFAULT_CATALOGUE, IgnoredCatalogueOption
from partsight.cli.output import EXIT_SUCCESS, format_extent, print_lines
from partsight.demo.demo_batch import BATCH_PART, BATCH_SERIALS, get_batch_file_name
from partsight.demo.demo_files import CATALOGUE_FILE_NAME, REPORT_FILE_NAME, write_demo_files
from partsight.files.output_file import write_output
from partsight.files.output_formats import HTML_REPORT
from partsight.jobs.catalogue import Catalogue
from partsight.jobs.mark_reading import read
from partsight.jobs.quality.batch_summary import summarise_batch
from partsight.jobs.result_json import build_identification_json
from partsight.reports.html_report import render_html_report

_TOLERANCE_MM = 0.2  # The undamaged sample passes at this tolerance, and the dented one fails.


def run_demo(
    directory: Path = Path("partsight-demo"), /, *, catalogue: IgnoredCatalogueOption = DEFAULT_CATALOGUE
) -> int:
    """Run the whole job on sample parts, in a catalogue of their own.

    Parameters
    ----------
    directory
        Where to write the samples, their catalogue and the report.
    """
    write_demo_files(directory)
    photo, tray_photo, good_scan, dented_scan = (
        str(directory / name) for name in ("photo.png", "tray.png", "sound.ply", "dented.ply")
    )
    with Catalogue(directory / CATALOGUE_FILE_NAME) as opened_catalogue:
        print_lines("1. Adding CAD files and the issued serials")
        for result in opened_catalogue.add(directory / "cad"):
            print_lines(*(f"{part.name}: {format_extent(part.extent_mm)}" for part in result.revisions))
        opened_catalogue.register(directory / "register.csv")

        print_lines("", "2. Reading a dot-peened mark", *(f"{photo}: {mark.text}" for mark in read(photo)))

        print_lines("", "3. Identifying parts by mark and by shape")
        for file in (photo, tray_photo, good_scan):
            identities = opened_catalogue.identify(file)
            print_lines(*format_identities(build_identification_json(file, identities), identities))

        print_lines("", f"4. Inspecting two scans to {_TOLERANCE_MM} mm")
        print_lines(*format_inspection(opened_catalogue.inspect(good_scan, tolerance_mm=_TOLERANCE_MM)))
        failed_inspection = opened_catalogue.inspect(dented_scan, photo=photo, tolerance_mm=_TOLERANCE_MM)
        print_lines(*format_inspection(failed_inspection))

        print_lines("", f"5. Inspecting a batch of {len(BATCH_SERIALS)} {BATCH_PART}s for drift")
        _inspect_batch(opened_catalogue, directory)
    write_output(directory / REPORT_FILE_NAME, render_html_report(failed_inspection), HTML_REPORT)
    print_lines("", f"Open the report in a browser: {(directory / REPORT_FILE_NAME).resolve()}")
    return EXIT_SUCCESS


def _inspect_batch(catalogue: Catalogue, directory: Path) -> None:
    """Inspect the batch in production order, and print its summary and the characteristics that drift."""
    inspections = [
        catalogue.inspect(
            directory / get_batch_file_name(serial),
            part=BATCH_PART,
            serial=serial,
            tolerance_mm=_TOLERANCE_MM,
        )
        for serial in BATCH_SERIALS
    ]
    print_lines(*summarise_batch(inspections))
    for characteristic in catalogue.compute_statistics(BATCH_PART).characteristics:
        if characteristic.drift:
            print_lines(f"  {characteristic.title} {characteristic.describe_stability()}")
