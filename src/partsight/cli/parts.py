"""`partsight list`, `show`, `remove`, `revisions`, `restore` and `similar`."""

from functools import partial
from typing import Annotated, Any

from cyclopts import Parameter, validators

from partsight._json import convert_to_json
from partsight.catalogue.database import catalogue_exists
from partsight.cli.options import (
    DEFAULT_CATALOGUE,
    CatalogueOption,
    JsonOption,
    UnitsOption,
    open_existing_catalogue,
)
from partsight.cli.output import ResultPrinter, format_extent, print_message
from partsight.cli.plan import format_callouts
from partsight.errors import InputError
from partsight.geons.formatting import format_decomposition
from partsight.jobs.catalogue import Catalogue
from partsight.jobs.executors import FileFailure, call_catching_errors
from partsight.jobs.parts.similarity_search import SimilarPart


def list_parts(*, catalogue: CatalogueOption = DEFAULT_CATALOGUE, json: JsonOption = False) -> int:
    """List the catalogue's parts."""
    printer = ResultPrinter(json)
    if not catalogue_exists(catalogue):
        print_message(f"There is no catalogue at {catalogue} yet; `partsight add` creates one.")
        return printer.exit_status
    with Catalogue(catalogue) as opened_catalogue:
        for part in opened_catalogue.parts():
            printer.print_result(
                part.as_dict(), [f"{part.name}: {format_extent(part.extent_mm)}, revision {part.revision}"]
            )
    return printer.exit_status


def show_part(
    part: str, /, *, catalogue: CatalogueOption = DEFAULT_CATALOGUE, json: JsonOption = False
) -> int:
    """Describe one part: its size, revision, geons, tolerances and limits.

    Parameters
    ----------
    part
        Its name, as `partsight list` prints it.
    """
    printer = ResultPrinter(json)
    with open_existing_catalogue(catalogue) as opened_catalogue:
        stored_part, decomposition = opened_catalogue.part(part), opened_catalogue.geons(part)
        callouts, callout_lines = _describe_callouts(opened_catalogue, part)
    lines = [
        f"{stored_part.name}: {format_extent(stored_part.extent_mm)}, {stored_part.triangles:,} triangles",
        f"Revision {stored_part.revision}, added {stored_part.added_at:%Y-%m-%d %H:%M} UTC",
        *format_decomposition(decomposition),
        *callout_lines,
        *(["Limits:", *stored_part.limits_toml.splitlines()] if stored_part.limits_toml else []),
    ]
    result = {**decomposition.as_dict(), **stored_part.as_dict(), "limits_toml": stored_part.limits_toml}
    printer.print_result({**result, **callouts}, lines)
    return printer.exit_status


def _describe_callouts(catalogue: Catalogue, part: str) -> tuple[dict[str, Any], list[str]]:
    """Return the JSON and text of the callouts of `part`. Invalid limits give null values and a message."""
    keys = ("datums", "tolerances", "dimensions")
    try:
        plan = catalogue.plan_inspection(part)
        return convert_to_json({key: getattr(plan, key) for key in keys}), list(format_callouts(plan))
    except InputError as error:
        print_message(str(error))
        return dict.fromkeys(keys), []


def remove_parts(
    names: list[str], /, *, catalogue: CatalogueOption = DEFAULT_CATALOGUE, json: JsonOption = False
) -> int:
    """Remove parts from the catalogue. Their history and registered marks stay.

    Parameters
    ----------
    names
        The exact names of the parts.
    """
    printer = ResultPrinter(json)
    with open_existing_catalogue(catalogue) as opened_catalogue:
        for name in names:
            if isinstance(failure := call_catching_errors(opened_catalogue.remove, name, name), FileFailure):
                printer.print_failure(name, failure.error)
            else:
                printer.print_result({"part": name, "removed": True}, [f"{name}: removed"])
    return printer.exit_status


def list_revisions(
    part: str | None = None, /, *, catalogue: CatalogueOption = DEFAULT_CATALOGUE, json: JsonOption = False
) -> int:
    """List current and past revisions, removed parts included.

    Parameters
    ----------
    part
        Only this part or assembly.
    """
    printer = ResultPrinter(json)
    with open_existing_catalogue(catalogue) as opened_catalogue:
        revisions = opened_catalogue.list_revisions(part)
    for revision in revisions:
        stored_part, result = revision.part, revision.as_dict()
        details = [
            format_extent(stored_part.extent_mm),
            f"added {stored_part.added_at:%Y-%m-%d %H:%M} UTC"
            + (f" from {result['file']}" if result["file"] else ""),
            "with limits" if stored_part.limits_toml is not None else "",
            "current" if revision.is_current else "",
        ]
        printer.print_result(
            result,
            [f"{stored_part.name}, revision {stored_part.revision}: {', '.join(filter(None, details))}"],
        )
    return printer.exit_status


def restore_revisions(
    names: list[str],
    /,
    *,
    revision: int | None = None,
    catalogue: CatalogueOption = DEFAULT_CATALOGUE,
    json: JsonOption = False,
) -> int:
    """Restore an earlier revision or a removed part, with its limits.

    Parameters
    ----------
    names
        The names of the parts.
    revision
        Its number; by default the one before the current, or a removed part's last.
    """
    printer = ResultPrinter(json)
    with open_existing_catalogue(catalogue) as opened_catalogue:
        for name in names:
            part = call_catching_errors(
                partial(opened_catalogue.restore_revision, revision=revision), name, name
            )
            if isinstance(part, FileFailure):
                printer.print_failure(name, part.error)
            else:
                printer.print_result(part.as_dict(), [f"{part.name}: revision {part.revision} restored"])
    return printer.exit_status


def list_similar_parts(
    files: list[str],
    /,
    *,
    catalogue: CatalogueOption = DEFAULT_CATALOGUE,
    count: Annotated[int, Parameter(validator=validators.Number(gte=1))] = 5,
    units: UnitsOption = None,
    json: JsonOption = False,
) -> int:
    """List the parts nearest in shape and size to each CAD file.

    Parameters
    ----------
    files
        CAD files, which need not be in the catalogue.
    count
        The number of parts to list.
    """
    printer = ResultPrinter(json)
    with open_existing_catalogue(catalogue) as opened_catalogue:
        for file in files:
            similar_parts = call_catching_errors(
                lambda cad: opened_catalogue.similar(cad, count=count, units=units), file, file
            )
            if isinstance(similar_parts, FileFailure):
                printer.print_failure(file, similar_parts.error)
            else:
                result = {"file": file, "similar": [similar_part.as_dict() for similar_part in similar_parts]}
                printer.print_result(
                    result,
                    [f"{file}:", *map(_format_similar_part, similar_parts)],
                    success=bool(similar_parts),
                )
    return printer.exit_status


def _format_similar_part(similar_part: SimilarPart) -> str:
    """Return an indented line with the name of `similar_part` and how it differs."""
    return f"  {similar_part.part}: {similar_part.relation or f'differs by {similar_part.difference:.1%}'}"
