"""`partsight identify`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from partsight.cli.options import (
    DEFAULT_CATALOGUE,
    CatalogueOption,
    DepthScaleOption,
    EncodingOption,
    IntrinsicsOption,
    JsonOption,
    OutputPaths,
    ScaleOption,
    SchedulerOption,
    SymbologiesOption,
    UnitsOption,
    check_catalogue_exists,
    expand_directories,
)
from partsight.cli.output import ResultPrinter, format_notes
from partsight.files.images.loader import IMAGE_SUFFIXES, load_rgb_image
from partsight.files.images.png_writer import write_png
from partsight.files.input_file import read_input_file
from partsight.files.scans.depth_image import attach_intrinsics
from partsight.files.scans.loader import MAX_SCAN_BYTES, SCAN_SUFFIXES
from partsight.geons.memory.interface import DEFAULT_MEMORY, MemoryName
from partsight.identification.identity import Identity
from partsight.jobs.bulk_jobs import identify_files
from partsight.jobs.executors import FileFailure, open_executor
from partsight.jobs.input_kind import is_scan
from partsight.jobs.photo_region import parse_region
from partsight.jobs.read_options import check_positive
from partsight.jobs.result_json import build_identification_json
from partsight.jobs.services import CatalogueServices
from partsight.marks.symbologies import parse_symbologies

_MAX_PRINTED_CANDIDATES = 3  # Keeps a result on one line; the JSON lists them all.


def identify_objects(
    paths: list[str],
    /,
    *,
    catalogue: CatalogueOption = DEFAULT_CATALOGUE,
    among: str | None = None,
    encoding: EncodingOption = None,
    mm_per_pixel: ScaleOption = None,
    symbologies: SymbologiesOption = None,
    units: UnitsOption = None,
    intrinsics: IntrinsicsOption = None,
    depth_scale: DepthScaleOption = None,
    empty_bench: str | None = None,
    region: str | None = None,
    annotate: Path | None = None,
    memory: MemoryName = DEFAULT_MEMORY,
    families: Path | None = None,
    json: JsonOption = False,
    scheduler: SchedulerOption = None,
) -> int:
    """Identify each object in photos or scans, by its mark or else its shape.

    Parameters
    ----------
    paths
        Photos, scans, or directories of them.
    among
        A file of part names, one per line: search only those, and list the missing ones.
    empty_bench
        A photo of the same view without parts: what it shows is background.
    region
        Search only x0,y0,x1,y1 of each photo, in pixels from its top left.
    annotate
        Draw the names and outlines on copies of the photos, in this directory.
    memory
        The associative memory that retrieves candidates from geons.
    families
        A file from `families fit`, labelled by part, for worn marks that the register does not match.
    """
    check_positive(mm_per_pixel, "--mm-per-pixel", "a number")
    parse_symbologies(symbologies)  # Fails once, not for each file.
    photo_options = {
        "empty_bench": None if empty_bench is None else read_input_file(empty_bench, MAX_SCAN_BYTES),
        "region": parse_region(region),
    }
    prepare = partial(attach_intrinsics, intrinsics=intrinsics, depth_scale=depth_scale)
    printer = ResultPrinter(json)
    check_catalogue_exists(catalogue)
    services = CatalogueServices(catalogue)  # `Catalogue` would import every other job.
    with closing(services.database), open_executor(scheduler) as executor:
        batch = None if among is None else services.resolve_batch(among, encoding=encoding)
        files = expand_directories(paths, IMAGE_SUFFIXES | SCAN_SUFFIXES, "photos or scans", printer)
        options = {
            "units": units,
            "mm_per_pixel": mm_per_pixel,
            "among": batch,
            "memory": memory,
            "symbologies": symbologies,
            "families": None if families is None else _load_families(families),
            **photo_options,
        }
        output_paths = OutputPaths(files)
        for file, identities in zip(
            files, identify_files(services, files, executor, prepare, **options), strict=True
        ):
            if isinstance(identities, FileFailure):
                printer.print_failure(file, identities.error)
                continue
            if annotate is not None and not is_scan(prepare(file)):
                with printer.catch_write_errors():
                    _write_annotated_photo(
                        file, identities, output_paths.reserve_annotation_path(annotate, file)
                    )
            print_identities(build_identification_json(file, identities, batch), identities, printer)
    return printer.exit_status


def print_identities(
    result: Mapping[str, Any], identities: Sequence[Identity], printer: ResultPrinter
) -> None:
    """Print `identities` or their JSON `result`. Success needs at least one, and all identified."""
    all_identified = bool(identities) and all(identity.status == "identified" for identity in identities)
    printer.print_result(result, format_identities(result, identities), success=all_identified)


def format_identities(result: Mapping[str, Any], identities: Sequence[Identity]) -> Iterator[str]:
    """Yield the lines for `identities`, then the counts and missing parts in their JSON `result`."""
    if not identities:
        yield f"{result['file']}: no part was found"
    for identity in identities:
        position = f" at {identity.box[0]},{identity.box[1]}" if identity.box and len(identities) > 1 else ""
        yield f"{result['file']}{position}: {_format_identity(identity)}"
        yield from format_notes(identity.notes)
    if len(identities) > 1 and result["counts"]:
        yield "  Counted: " + ", ".join(f"{count} x {part}" for part, count in result["counts"].items())
    if result.get("missing"):
        yield "  Missing from the batch: " + ", ".join(result["missing"])


def _load_families(path: Path) -> object:
    """Return the families of marks in the file `path`."""
    from partsight.identification.families.family import load_mark_families

    return load_mark_families(path)


def _write_annotated_photo(file: str, identities: Sequence[Identity], path: Path) -> None:
    """Write to `path` a copy of the photo `file` with the outlines and names of `identities`."""
    from partsight.identification.photos.annotation import annotate_identities

    write_png(path, annotate_identities(load_rgb_image(file), identities))


def _format_identity(identity: Identity) -> str:
    """Return the part, serial and evidence of `identity`, or its status and best candidates."""
    serial = f", serial {identity.serial}" if identity.serial else ""
    if identity.part is not None:
        return f"{identity.part}{serial}, by {identity.by} ({identity.candidates[0].probability:.0%})"
    best_candidates = ", ".join(
        f"{candidate.part} {candidate.probability:.0%}"
        for candidate in identity.candidates[:_MAX_PRINTED_CANDIDATES]
    )
    return f"{identity.status}{serial}" + (f" (nearest: {best_candidates})" if best_candidates else "")
