"""`partsight register`."""

from functools import partial

from partsight.cli.options import (
    DEFAULT_CATALOGUE,
    CatalogueOption,
    EncodingOption,
    JsonOption,
    open_existing_catalogue,
)
from partsight.cli.output import ResultPrinter, print_message
from partsight.errors import InputError
from partsight.jobs.catalogue import Catalogue
from partsight.jobs.executors import FileFailure, call_catching_errors
from partsight.jobs.parts.register_summary import RegisteredPart


def register_marks(
    *files: str,
    counts: bool = False,
    lookup: str | None = None,
    forget: str | None = None,
    encoding: EncodingOption = None,
    catalogue: CatalogueOption = DEFAULT_CATALOGUE,
    json: JsonOption = False,
) -> int:
    """Record the marks that were issued.

    Parameters
    ----------
    files
        CSV with the columns `payload` and `part`. The part need not have CAD.
    counts
        Instead, count the registered marks by part.
    lookup
        Instead, print the part that this payload is registered to.
    forget
        Instead, delete all the marks that were registered to this part.
    """
    printer = ResultPrinter(json)
    if sum([bool(files), counts, lookup is not None, forget is not None]) != 1:
        raise InputError(
            "Give either CSV files to register, --counts, a payload to --lookup or a part to --forget."
        )
    if not files:
        with open_existing_catalogue(catalogue) as opened_catalogue:
            if forget is not None:
                count = opened_catalogue.forget_marks(forget)
                printer.print_result(
                    {"part": forget, "forgotten": count}, [f"{forget}: {count:,} marks forgotten"]
                )
            elif lookup is not None:
                match = opened_catalogue.look_up_payload(lookup)
                line = f"{lookup}: {match.part or 'not registered'}"
                printer.print_result(match.as_dict(), [line], success=match.part is not None)
            else:
                for part in opened_catalogue.list_registered_parts():
                    printer.print_result(part.as_dict(), [_format_part(part)])
        return printer.exit_status
    with Catalogue(catalogue) as opened_catalogue:
        for file in files:
            added_count = call_catching_errors(
                partial(opened_catalogue.register, encoding=encoding), file, file
            )
            if isinstance(added_count, FileFailure):
                printer.print_failure(file, added_count.error)
            else:
                printer.print_result(
                    {"file": file, "added": added_count}, [f"{file}: {added_count:,} marks added"]
                )
        for part in opened_catalogue.list_registered_parts():
            if part.similar_names:
                print_message(_format_part(part))
    return printer.exit_status


def _format_part(part: RegisteredPart) -> str:
    """Return the count of `part` as one line, with a warning if it has no CAD."""
    suggestion = f"; did you mean {' or '.join(part.similar_names)}?" if part.similar_names else ""
    return f"{part.part}: {part.count:,} marks{'' if part.has_cad else ', no CAD'}{suggestion}"
