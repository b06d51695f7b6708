"""Identifies or inspects many files on an executor, and records the results in the calling process."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import TYPE_CHECKING, Any

from partsight.files.scans.depth_image import attach_intrinsics
from partsight.identification.identity import Identity
from partsight.jobs.executors import FileFailure, FilePreparer, map_files
from partsight.jobs.result_recorder import ResultRecorder
from partsight.jobs.services import CatalogueServices

if TYPE_CHECKING:
    from partsight.inspection.result import Inspection
    from partsight.jobs.inspection.pipeline import InspectionOptions


def identify_files(
    services: CatalogueServices,
    files: Sequence[str],
    executor: Executor,
    prepare: FilePreparer = attach_intrinsics,
    **options: Any,
) -> Iterator[list[Identity] | FileFailure]:
    """Yield the recorded objects of each of `files`, in order. `options` are those of `identify_objects`."""
    recorder = ResultRecorder(services)
    results = map_files(
        executor, partial(CatalogueServices.identify_objects, services, **options), files, prepare
    )
    for file, result in zip(files, results, strict=True):
        yield result if isinstance(result, FileFailure) else recorder.record_identities(file, result).result


def inspect_files(
    services: CatalogueServices,
    files: Sequence[str],
    executor: Executor,
    options: InspectionOptions,
    prepare: FilePreparer = attach_intrinsics,
) -> Iterator[Inspection | FileFailure]:
    """Yield the recorded inspection of each scan in `files`, in order, or one if they are merged."""
    from partsight.jobs.inspection.scan_inputs import map_scan_files

    recorder = ResultRecorder(services)
    inspect_scan = partial(CatalogueServices.inspect_scan, services, options=options)
    for result in map_scan_files(executor, inspect_scan, files, options.merge, prepare):
        yield result if isinstance(result, FileFailure) else recorder.record_inspection(result).result


def inspect_file_instances(
    services: CatalogueServices,
    files: Sequence[str],
    executor: Executor,
    options: InspectionOptions,
    prepare: FilePreparer,
) -> Iterator[Inspection | FileFailure]:
    """Yield the recorded inspection of each object in each scan of `files`, in order."""
    recorder = ResultRecorder(services)
    inspect_instances = partial(CatalogueServices.inspect_instances, services, options=options)
    for results in map_files(executor, inspect_instances, files, prepare):
        if isinstance(results, FileFailure):
            yield results
        else:
            yield from (recorder.record_inspection(result).result for result in results)
