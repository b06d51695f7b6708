"""`partsight features` and `limits`: the plan of an inspection, without a scan."""

from collections.abc import Iterator
from pathlib import Path

from partsight.cli.options import (
    DEFAULT_CATALOGUE,
    CatalogueOption,
    JsonOption,
    UnitsOption,
    open_existing_catalogue,
)
from partsight.cli.output import ResultPrinter
from partsight.files.cad.suffixes import CAD_SUFFIXES
from partsight.files.input_file import get_suffix
from partsight.jobs.parts.inspection_plan import InspectionPlan, plan_inspection


def list_features(
    part: str,
    /,
    *,
    catalogue: CatalogueOption = DEFAULT_CATALOGUE,
    units: UnitsOption = None,
    json: JsonOption = False,
) -> int:
    """List a part's features, datums and tolerances, under the names that reports use.

    Parameters
    ----------
    part
        A CAD file, or the name of a part in the catalogue.
    """
    printer, plan = ResultPrinter(json), _load_plan(part, catalogue, units)
    features = [f"  {feature.format_description()}" for feature in plan.features]
    printer.print_result(plan.as_dict(), [f"Features of {plan.part}:", *features, *format_callouts(plan)])
    return printer.exit_status


def write_starter_limits(
    part: str,
    /,
    *,
    output: Path | None = None,
    catalogue: CatalogueOption = DEFAULT_CATALOGUE,
    units: UnitsOption = None,
    json: JsonOption = False,
) -> int:
    """Print a starter limits file, with a disabled entry for each feature.

    Parameters
    ----------
    part
        A CAD file, or the name of a part in the catalogue.
    output
        Write it to this .toml file, which must not exist.
    """
    printer, plan = ResultPrinter(json), _load_plan(part, catalogue, units)
    text = plan.format_starter_limits()
    if output is not None:
        plan.write_starter_limits(output)
    result = {"part": plan.part, "output": output and str(output), "limits_toml": text}
    printer.print_result(result, [f"Wrote {output}"] if output else text.splitlines())
    return printer.exit_status


def format_callouts(plan: InspectionPlan) -> Iterator[str]:
    """Yield the lines that list the datums, tolerances, dimensions and notes of `plan`."""
    for title, records in (
        ("Datums", plan.datums),
        ("Tolerances", plan.tolerances),
        ("Dimensions", plan.dimensions),
    ):
        if records:
            yield f"{title}:"
            yield from (f"  {record.format_description()}" for record in records)
    yield from plan.notes


def _load_plan(part: str, catalogue: str, units: str | None) -> InspectionPlan:
    """Return the plan of `part`, which is a file if it has the suffix of one, and else a catalogue name."""
    if get_suffix(part) in CAD_SUFFIXES:
        return plan_inspection(part, units=units)
    with open_existing_catalogue(catalogue) as opened_catalogue:
        return opened_catalogue.plan_inspection(part)
