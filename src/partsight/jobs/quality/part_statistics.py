"""Statistics of a part's stored inspections. Only the database is opened, so that the command starts fast."""

from typing import Literal

from partsight.catalogue.database import Database
from partsight.catalogue.measurement_store import PartMeasurements, list_inspected_parts, load_measurements
from partsight.errors import InputError
from partsight.statistics.part_statistics import PartStatistics, compute_part_statistics


def load_part_inspections(database: Database, name: str) -> tuple[str, PartMeasurements]:
    """Return the inspected part that the user-typed `name` matches, which may be removed, and its values."""
    names = list_inspected_parts(database)
    part = name if name in names else _resolve_name(name, names)
    return part, load_measurements(database, part)


def load_part_statistics(
    database: Database, name: str, *, revision: int | None = None, last: int | None = None
) -> PartStatistics:
    """Analyse one `revision` of the part `name`, by default the highest inspected, or its `last` parts."""
    part, measurements = load_part_inspections(database, name)
    return compute_part_statistics(measurements, part, revision=revision, last=last)


def render_statistics_report(statistics: PartStatistics, report_format: Literal["pdf", "csv"]) -> bytes:
    if report_format == "csv":
        from partsight.reports.quality.statistics_tables import format_capability_csv

        return format_capability_csv(statistics).encode(errors="replace")
    from partsight.reports.quality.statistics_pdf import render_capability_pdf  # Slow to import.

    return render_capability_pdf(statistics)


def _resolve_name(name: str, names: list[str]) -> str:
    from partsight.jobs.parts.name_resolver import PartNameResolver  # It imports the CAD loaders and numba.

    resolver = PartNameResolver(names)
    if not resolver.find_matches(name):
        remedy = f"it has inspections of {', '.join(names[:10])}" if names else "inspect a scan first"
        raise InputError(f"The history has no inspection of {name!r}; {remedy}.")
    return resolver.resolve_unique_name(name)
