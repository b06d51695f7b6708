"""`partsight evidence`."""

from cyclopts import App

from partsight.catalogue.evidence.maintenance import GIGABYTE
from partsight.cli.options import DEFAULT_CATALOGUE, CatalogueOption, JsonOption, open_existing_catalogue
from partsight.cli.output import ResultPrinter

app = App(name="evidence", help="Show, move, verify or prune the stored files of past results.")


@app.command(name="show")
def show_usage(*, catalogue: CatalogueOption = DEFAULT_CATALOGUE, json: JsonOption = False) -> int:
    """Print where the files are stored, and their size."""
    printer = ResultPrinter(json)
    with open_existing_catalogue(catalogue) as opened_catalogue:
        usage = opened_catalogue.evidence.measure_usage()
    line = f"{usage.location}: {usage.file_count:,} files, {usage.size_bytes / GIGABYTE:,.3f} GB"
    printer.print_result(usage.as_dict(), [line])
    return printer.exit_status


@app.command(name="move")
def move_store(
    url: str, /, *, catalogue: CatalogueOption = DEFAULT_CATALOGUE, json: JsonOption = False
) -> int:
    """Copy this machine's files to another store, which every station uses from then on.

    Parameters
    ----------
    url
        A directory, or an fsspec URL such as s3://BUCKET/PATH.
    """
    printer = ResultPrinter(json)
    with open_existing_catalogue(catalogue) as opened_catalogue:
        copied_count = opened_catalogue.evidence.move_to(url)
        location = opened_catalogue.evidence.measure_usage().location
    printer.print_result(
        {"location": location, "copied": copied_count}, [f"{location}: {copied_count:,} files copied"]
    )
    return printer.exit_status


@app.command(name="verify")
def verify_files(*, catalogue: CatalogueOption = DEFAULT_CATALOGUE, json: JsonOption = False) -> int:
    """Read every stored file, and list those that are missing or corrupted."""
    printer, damaged_count = ResultPrinter(json), 0
    with open_existing_catalogue(catalogue) as opened_catalogue:
        for file in opened_catalogue.evidence.find_damaged_files():
            printer.print_result(file.as_dict(), [file.error], success=False)
            damaged_count += 1
    printer.print_summary(f"Missing or corrupted files: {damaged_count:,}")
    return printer.exit_status


@app.command(name="prune")
def prune_files(
    *,
    older_than_days: float | None = None,
    max_size_gb: float | None = None,
    dry_run: bool = False,
    catalogue: CatalogueOption = DEFAULT_CATALOGUE,
    json: JsonOption = False,
) -> int:
    """Delete the files of old entries. The entries stay, and state that they were pruned.

    Parameters
    ----------
    older_than_days
        Prune the entries that are older than this.
    max_size_gb
        Prune the oldest entries, until the files of the rest fit in this size.
    dry_run
        Only print what would be pruned.
    """
    printer = ResultPrinter(json)
    with open_existing_catalogue(catalogue) as opened_catalogue:
        result = opened_catalogue.evidence.prune(
            older_than_days=older_than_days, max_size_gb=max_size_gb, dry_run=dry_run
        )
    action = "would be pruned" if dry_run else "pruned"
    line = f"{result.entry_count:,} entries {action}, {result.freed_bytes / GIGABYTE:,.3f} GB"
    printer.print_result(result.as_dict(), [line])
    return printer.exit_status
