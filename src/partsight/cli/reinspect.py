"""`partsight reinspect`."""

from partsight.cli.inspect import format_inspection
from partsight.cli.options import DEFAULT_CATALOGUE, CatalogueOption, JsonOption, open_existing_catalogue
from partsight.cli.output import ResultPrinter
from partsight.errors import InputError
from partsight.jobs.result_json import build_inspection_json


def reinspect_entries(
    *entry_ids: str,
    part: str | None = None,
    tolerance: float | None = None,
    catalogue: CatalogueOption = DEFAULT_CATALOGUE,
    json: JsonOption = False,
) -> int:
    """Inspect stored scans again, against the present revision. Each result is a new entry.

    Parameters
    ----------
    entry_ids
        As `partsight history` prints them.
    part
        Measure against this part instead of the entry's.
    tolerance
        A symmetric tolerance in millimetres, instead of the entry's.
    """
    if not entry_ids:
        raise InputError("Give the id of at least one entry; `partsight history` lists them.")
    printer = ResultPrinter(json)
    with open_existing_catalogue(catalogue) as opened_catalogue:
        for entry_id in entry_ids:
            try:
                inspection = opened_catalogue.reinspect(entry_id, part=part, tolerance_mm=tolerance)
            except InputError as error:
                printer.print_failure(entry_id, str(error))
                continue
            printer.print_result(
                build_inspection_json(inspection.scan_name, inspection),
                format_inspection(inspection),
                success=inspection.verdict == "pass",
            )
    return printer.exit_status
