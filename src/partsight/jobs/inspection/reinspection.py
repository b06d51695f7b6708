"""Inspects an entry's stored scans again, against the present revision of its part."""

from dataclasses import fields, replace
from typing import Any

from partsight.catalogue.history_entry import HistoryEntry
from partsight.errors import InputError
from partsight.files.input_file import InputFile
from partsight.files.scans.depth_image import attach_intrinsics, has_depth_format
from partsight.inspection.result import Inspection
from partsight.jobs.inspection.cad_inspection import PartSpecification
from partsight.jobs.inspection.pipeline import InspectionOptions
from partsight.jobs.services import CatalogueServices
from partsight.jobs.stored_result import StoredResult


def reinspect_entry(
    services: CatalogueServices, entry_id: str, part: str | None = None, tolerance_mm: float | None = None
) -> Inspection:
    """Return an unrecorded inspection of the scans of `entry_id`, with the entry's options and serial.

    The part is `part`, else the one that an operator picked, else the entry's. If there is none, it is
    identified again. `tolerance_mm` replaces the entry's general limits.
    """
    stored = StoredResult(services, entry_id)
    entry = stored.entry
    _check_repeatable(entry, part)
    values = {
        key: entry.options[key] for item in fields(InspectionOptions) if (key := item.name) in entry.options
    }
    if tolerance_mm is not None:
        values |= {"tolerance_mm": tolerance_mm, "tolerance_class": None}
    chosen_part = part or entry.operator_part
    cad = None if chosen_part else _load_specification(stored)
    is_resolved = bool(chosen_part or entry.part)
    if not is_resolved:
        values["photo"] = next(iter(stored.load_files("photo")), None)
    elif cad is None:
        values["part"] = chosen_part or entry.part
    serial = _get_trusted_serial(stored)
    if "serial" in values:
        values["serial"] = serial
    scans = _load_scans(stored)
    scan_input: Any = scans[0] if len(scans) == 1 else tuple(scans)
    inspection = services.inspect_scan(scan_input, InspectionOptions(cad=cad, **values))
    assert inspection.provenance is not None
    files = list(inspection.provenance.files)
    if is_resolved:  # The photo was not read again, but it is still the evidence for the serial.
        files[len(scans) : len(scans)] = [file for file in entry.files if file.role == "photo"]
    provenance = replace(
        inspection.provenance,
        files=tuple(replace(file, index=index) for index, file in enumerate(files)),
        repeat_of=entry.id,
    )
    if is_resolved and not chosen_part:
        record = stored.record
        inspection = replace(inspection, identity=record["identity"], siblings=tuple(record["siblings"]))
    return replace(inspection, serial=serial or inspection.serial, provenance=provenance)


def _load_scans(stored: StoredResult) -> list[InputFile]:
    """Return the entry's scans. Its depth images have one intrinsics file each, in the same order."""
    intrinsics_files = iter(stored.load_files("intrinsics"))
    return [
        attach_intrinsics(scan, next(intrinsics_files, None)) if has_depth_format(scan) else scan
        for scan in stored.load_files("scan")
    ]


def _check_repeatable(entry: HistoryEntry, part: str | None) -> None:
    """Raise `InputError` unless `entry` is an inspection with files, and is not rejected or has a `part`."""
    if entry.job != "inspect":
        raise InputError(f"The entry {entry.id} is not an inspection; give one whose job is `inspect`.")
    if entry.evidence.get("instance"):
        raise InputError(
            f"The entry {entry.id} is one object of several; inspect its scan again with `each`."
        )
    if entry.files_note is not None:
        raise InputError(f"{entry.files_note} Scan the part again.")
    if entry.operator_decision == "rejected" and not part:
        raise InputError(f"The entry {entry.id} was rejected; specify `part`, or withdraw the rejection.")


def _get_trusted_serial(stored: StoredResult) -> str | None:
    """Return the entry's serial, unless it is that of a result which an operator rejected."""
    if stored.entry.operator_decision == "rejected" and stored.entry.find_decision("serial") is None:
        return None
    serial: str | None = stored.record["serial"]
    return serial


def _load_specification(stored: StoredResult) -> PartSpecification | None:
    """Return the specification from the entry's own CAD and limits files, or None if it has none."""
    for cad in stored.load_files("cad"):
        limits_toml = next((file.decode_text() for file in stored.load_files("limits")), None)
        specification = PartSpecification.from_cad(cad, stored.entry.options.get("cad_units"))
        return replace(specification, limits_toml=limits_toml)
    return None
