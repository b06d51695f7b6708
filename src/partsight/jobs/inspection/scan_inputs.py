"""The scans of one inspection, and the tags that the user records with it."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import cast

import numpy as np

from partsight.errors import InputError
from partsight.files.scans.depth_image import attach_intrinsics
from partsight.files.scans.loader import ScanInput, load_scan
from partsight.geometry.scan import Scan
from partsight.inspection.result import Inspection
from partsight.jobs.executors import FileFailure, FilePreparer, call_catching_errors, map_files

type ScanInputs = ScanInput | Sequence[ScanInput]

MAX_SETUP_COUNT = 12  # Twice the sides of a box. Every pair is registered, so time grows with the square.
MAX_TAG_LENGTH = 200  # Characters; a GS1 serial has at most 20.


def load_setup_scans(scans: ScanInputs, units: str | None, merge: bool) -> list[Scan]:
    """Load one scan or, with `merge`, a list of the scans of one part. `units` is as in `load_scan`."""
    inputs = list_scan_inputs(scans)
    check_scan_count(len(inputs), merge)
    loaded = [load_scan(scan, units) for scan in inputs]
    return [
        replace(scan, name=f"scan {number}") if scan.name == "the scan" and len(loaded) > 1 else scan
        for number, scan in enumerate(loaded, 1)
    ]


def list_scan_inputs(scans: ScanInputs) -> list[ScanInput]:
    """Return `scans`, which is one scan or a list of them, as a list."""
    return list(cast(Sequence[ScanInput], scans)) if _is_scan_list(scans) else [cast(ScanInput, scans)]


def check_scan_count(scan_count: int, merge: bool) -> None:
    """Raise `InputError` if `scan_count` scans cannot give one result."""
    if scan_count > 1 and not merge:
        raise InputError(
            f"{scan_count} scans were given; set `merge` if they show one part, or give one at a time."
        )
    if scan_count > MAX_SETUP_COUNT:
        raise InputError(f"{scan_count} scans were given with `merge`; the limit is {MAX_SETUP_COUNT}.")


def map_scan_files(
    executor: Executor,
    inspect: Callable[[ScanInputs], Inspection],
    files: Sequence[str],
    merge: bool,
    prepare: FilePreparer = attach_intrinsics,
) -> Iterator[Inspection | FileFailure]:
    """Yield `inspect(file)` or a failure for each of `files`; with `merge`, one, from this process."""
    if merge and len(files) > 1:
        yield call_catching_errors(lambda paths: inspect(list(map(prepare, paths))), " + ".join(files), files)
    else:
        yield from map_files(executor, inspect, files, prepare)


def validate_tags(**tags: str | None) -> None:
    """Raise `InputError` unless each of `tags` is None or one line of at most `MAX_TAG_LENGTH` characters."""
    for name, text in tags.items():
        if text is not None and not (isinstance(text, str) and text.strip().isprintable()):
            raise InputError(f"`{name}` is {text!r:.60}; give one line of text.")
        if text is not None and len(text) > MAX_TAG_LENGTH:
            raise InputError(f"`{name}` has {len(text)} characters; the limit is {MAX_TAG_LENGTH}.")


def add_tags(
    inspection: Inspection, serial: str | None, operator: str | None, trial: str | None
) -> Inspection:
    """Return `inspection` with its non-blank tags. Raise `InputError` if a mark has another serial."""
    serial, operator, trial = ((text or "").strip() or None for text in (serial, operator, trial))
    if serial and inspection.serial not in (None, serial):
        raise InputError(
            f"`serial` is {serial!r}, but the mark in the photo has {inspection.serial!r}; give one."
        )
    return replace(inspection, serial=serial or inspection.serial, operator=operator, trial=trial)


def _is_scan_list(scans: ScanInputs) -> bool:
    """Return whether `scans` is a list of scans, and not one scan as a list of points."""
    if not isinstance(scans, list | tuple) or not scans:
        return False
    first = scans[0]
    if isinstance(first, list | tuple):
        return not first or not np.isscalar(first[0])
    return (
        first.ndim > 1 or bool(first.dtype.names)
        if isinstance(first, np.ndarray)
        else not isinstance(first, int | float)
    )
