"""`partsight geons`."""

from collections.abc import Iterator
from pathlib import Path

from partsight.cli.options import (
    DEFAULT_CATALOGUE,
    CatalogueOption,
    EncodingOption,
    JsonOption,
    OutputPaths,
    ScaleOption,
    UnitsOption,
    expand_directories,
    open_existing_catalogue,
)
from partsight.cli.output import ResultPrinter, format_extent
from partsight.errors import InputError
from partsight.files.cad.suffixes import CAD_SUFFIXES
from partsight.files.images.loader import IMAGE_SUFFIXES
from partsight.files.images.png_writer import write_png
from partsight.files.output_file import check_output_suffix
from partsight.files.output_formats import PNG_IMAGE
from partsight.files.scans.loader import SCAN_SUFFIXES
from partsight.geons.formatting import format_decomposition
from partsight.geons.geon import Decomposition
from partsight.geons.memory.interface import DEFAULT_MEMORY, GeonMemory, MemoryName
from partsight.jobs.decomposition import decompose_file
from partsight.jobs.executors import FileFailure, call_catching_errors
from partsight.jobs.geon_recall import GeonRecall, recall_parts


def describe_geons(
    paths: list[str],
    /,
    *,
    picture: Path | None = None,
    recall: bool = False,
    catalogue: CatalogueOption = DEFAULT_CATALOGUE,
    among: str | None = None,
    encoding: EncodingOption = None,
    memory: MemoryName = DEFAULT_MEMORY,
    units: UnitsOption = None,
    mm_per_pixel: ScaleOption = None,
    json: JsonOption = False,
) -> int:
    """Describe CAD files, scans or photos by their geons and connections.

    Parameters
    ----------
    paths
        CAD files, scans or photos.
    picture
        Write the part, scan or photo with its geons in colour to this PNG file.
    recall
        Rank the catalogue's parts from the geons alone, and show how each geon narrows the candidates.
    among
        With --recall: a file of part names, one per line; rank only those.
    memory
        With --recall: the associative memory that ranks the parts.
    """
    if among is not None and not recall:
        raise InputError("--among limits the parts that --recall ranks; give --recall too.")
    printer = ResultPrinter(json)
    files = expand_directories(
        paths, CAD_SUFFIXES | SCAN_SUFFIXES | IMAGE_SUFFIXES, "CAD files, scans or photos", printer
    )
    output_paths = OutputPaths(files)
    if picture is not None:
        check_output_suffix(picture, PNG_IMAGE)
    geon_memory, batch = _load_memory(catalogue, memory, among, encoding) if recall else (None, None)

    def describe_file(file: str) -> tuple[Decomposition, GeonRecall | None]:
        """Return the geons of `file` and the parts that they recall, and draw them if `picture` is given."""
        decomposed = decompose_file(file, units, mm_per_pixel)
        if picture is not None:
            with printer.catch_write_errors():
                path = output_paths.reserve_per_input_path(picture, file, len(files))
                write_png(path, decomposed.render_picture())
        recalled = None if geon_memory is None else recall_parts(geon_memory, decomposed, batch)
        return decomposed.decomposition, recalled

    for file in files:
        if isinstance(result := call_catching_errors(describe_file, file, file), FileFailure):
            printer.print_failure(file, result.error)
            continue
        decomposition, recalled = result
        title = f"{file}: {format_extent(decomposition.extent_mm)}" if decomposition.extent_mm else f"{file}:"
        printer.print_result(
            {"file": file, **(recalled or decomposition).as_dict()},
            [title, *format_decomposition(decomposition), *(_format_recall(recalled) if recalled else ())],
            success=bool(decomposition.geons),
        )
    return printer.exit_status


def _load_memory(
    catalogue: str, memory: str, among: str | None, encoding: str | None
) -> tuple[GeonMemory, list[str] | None]:
    """Return the geon memory called `memory` of `catalogue`, and the part names in the file `among`."""
    from partsight.jobs.catalogue import get_services  # SQLAlchemy is slow to import.

    with open_existing_catalogue(catalogue) as opened_catalogue:
        services = get_services(opened_catalogue)
        batch = None if among is None else services.resolve_batch(among, encoding=encoding)
        return services.get_snapshot().get_memory(memory), batch


def _format_recall(recalled: GeonRecall) -> Iterator[str]:
    """Yield a line for each step of `recalled`, and then for each candidate."""
    for step in recalled.steps:
        geons = f"{step.geon_count} geon{'s' * (step.geon_count != 1)}"
        parts = f"{step.remaining_count:,} candidate{'s' * (step.remaining_count != 1)}"
        yield f"After {geons}: {parts}, best {step.best.part} {step.best.probability:.0%}"
    for rank, candidate in enumerate(recalled.candidates, 1):
        yield f"{rank:2}. {candidate.part} {candidate.probability:.1%}"
