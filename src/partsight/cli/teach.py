"""`partsight teach`."""

from partsight.cli.add import format_import_result
from partsight.cli.options import (
    DEFAULT_CATALOGUE,
    CatalogueOption,
    DepthScaleOption,
    IntrinsicsOption,
    JsonOption,
    ScaleOption,
    UnitsOption,
    expand_directories,
)
from partsight.cli.output import ResultPrinter
from partsight.files.images.loader import IMAGE_SUFFIXES
from partsight.files.scans.depth_image import attach_intrinsics
from partsight.jobs.catalogue import Catalogue
from partsight.jobs.executors import FileFailure, call_catching_errors
from partsight.jobs.parts.cad_import import ImportResult


def teach_part(
    name: str,
    paths: list[str],
    /,
    *,
    catalogue: CatalogueOption = DEFAULT_CATALOGUE,
    units: UnitsOption = None,
    mm_per_pixel: ScaleOption = None,
    intrinsics: IntrinsicsOption = None,
    depth_scale: DepthScaleOption = None,
    replace: bool = False,
    json: JsonOption = False,
) -> int:
    """Add a part that has no CAD, from a scan or a few photos of it.

    Parameters
    ----------
    name
        The new part's name.
    paths
        One scan of the part alone, on a table or all round. Or photos of it alone, one for each side
        that it can rest on, or a directory of them.
    replace
        Replace a part of the same name.
    """
    printer = ResultPrinter(json)
    files = expand_directories(paths, IMAGE_SUFFIXES, "photos", printer)
    if not files:
        return printer.exit_status
    with Catalogue(catalogue) as opened_catalogue:

        def teach_from_files(files: list[str]) -> ImportResult:
            first, *others = (attach_intrinsics(file, intrinsics, depth_scale) for file in files)
            return opened_catalogue.teach(
                name, first, *others, units=units, mm_per_pixel=mm_per_pixel, replace=replace
            )

        result = call_catching_errors(teach_from_files, files[0], files)
    if isinstance(result, FileFailure):
        printer.print_failure(files[0], result.error)
    else:
        printer.print_result(result.as_dict(), format_import_result(result))
    return printer.exit_status
