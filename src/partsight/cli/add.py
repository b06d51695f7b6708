"""`partsight add`."""

import sys
from collections.abc import Iterator
from contextlib import nullcontext

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from partsight.cli.options import DEFAULT_CATALOGUE, CatalogueOption, JsonOption, SchedulerOption, UnitsOption
from partsight.cli.output import ResultPrinter, format_extent, format_notes, print_message
from partsight.jobs.catalogue import Catalogue, get_services
from partsight.jobs.executors import open_executor
from partsight.jobs.parts.cad_import import ImportResult


def add_parts(
    paths: list[str],
    /,
    *,
    catalogue: CatalogueOption = DEFAULT_CATALOGUE,
    units: UnitsOption = None,
    replace: bool = False,
    json: JsonOption = False,
    scheduler: SchedulerOption = None,
) -> int:
    """Add CAD files or directories to the catalogue.

    Parameters
    ----------
    paths
        STEP, IGES, STL, OBJ, PLY, 3MF or glTF files, or directories of them.
    replace
        Replace a part of the same name even if it came from another file and has another shape.
    """
    printer, console = ResultPrinter(json), Console(stderr=True, soft_wrap=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with (
        Catalogue(catalogue) as opened_catalogue,
        open_executor(scheduler) if scheduler else nullcontext() as executor,
        # Standard output is redirected above the progress bar only if it is a terminal too.
        Progress(
            *columns,
            console=console,
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
            disable=not console.is_terminal,
        ) as progress,
    ):
        cad_import = get_services(opened_catalogue).create_import(
            *paths, units=units, executor=executor, replace=replace
        )
        without_limits_count = 0
        for result in progress.track(cad_import, len(cad_import), description="Adding"):
            if result.error:
                printer.print_failure(result.file, result.error)
            else:
                printer.print_result(result.as_dict(), format_import_result(result))
                without_limits_count += sum(part.limits_toml is None for part in result.revisions)
    if without_limits_count and not json:
        subject = "1 part has" if without_limits_count == 1 else f"{without_limits_count:,} parts have"
        print_message(
            f"{subject} no limits file (NAME.toml beside the CAD file). "
            "A STEP file's own tolerances apply, and otherwise ISO 2768-m."
        )
    return printer.exit_status


def format_import_result(result: ImportResult) -> Iterator[str]:
    """Yield a line for each part in `result`, then its limits and notes."""
    for part in result.revisions:
        change = (
            "unchanged"
            if not result.changed
            else "added"
            if part.revision == 1
            else f"revision {part.revision}"
        )
        yield f"{part.name}: {format_extent(part.extent_mm)}, {change}"
    if result.revisions[0].limits_toml is not None:
        yield f"  Limits: {result.limits}"
    yield from format_notes(result.notes)
