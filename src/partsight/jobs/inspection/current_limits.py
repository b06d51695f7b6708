"""Finds the limits of a catalogue part, following edits to its limits file since it was added."""

import os
from dataclasses import dataclass
from pathlib import Path

from partsight.catalogue.part_store import PartRevision, PartStore, has_same_content
from partsight.catalogue.saved_limits import SavedLimits, compute_limits_digest
from partsight.errors import InputError
from partsight.files.cad.loader import read_cad_file
from partsight.inspection.characteristics.limits_file import RADIUS_LINE, parse_limits
from partsight.jobs.inspection.cad_inspection import read_limits_text
from partsight.jobs.inspection.limits_files import find_limits_file


@dataclass(frozen=True, slots=True)
class CurrentLimits:
    """The TOML text of the limits that apply to a part."""

    toml: str | None
    notes: tuple[str, ...] = ()  # For the inspection result, if the file and the stored copy may differ.


def load_current_limits(store: PartStore, part: PartRevision) -> CurrentLimits:
    """Return the text of the limits file of `part` if it can be reached, else the catalogue's copy.

    Raise `InputError` if the file has changed and cannot be applied to the stored model.
    """
    cad_path = find_source_path(store, part)
    if saved := SavedLimits.from_stored_text(part.limits_toml):
        return _load_saved_limits(store, part, saved, cad_path)
    if cad_path is None:
        if part.limits_toml is None:
            return CurrentLimits(None)
        note = (
            f"The limits file of {part.name} cannot be reached from here, so the catalogue's copy was used; "
            "if it was edited, add the part again."
        )
        return CurrentLimits(part.limits_toml, (note,))
    toml = read_limits_text(cad_path)
    if toml == part.limits_toml:
        return CurrentLimits(toml)
    if toml is not None and RADIUS_LINE + toml == part.limits_toml:
        note = (
            f"Each position in the limits of {part.name} was stored as a radius, and is applied as one; "
            "double each in its limits file, where it is now a diameter, and add the part again."
        )
        return CurrentLimits(part.limits_toml, (note,))
    name = str(find_limits_file(cad_path) or cad_path.with_suffix(".toml"))
    if toml is None:
        note = f"{name} no longer exists, so the catalogue's copy was used; add the part again to drop it."
        return CurrentLimits(part.limits_toml, (note,))
    if _is_known_to_later_revision(store, part, toml):
        note = f"Revision {part.revision} was restored, so its stored limits were used, not {name}."
        return CurrentLimits(part.limits_toml, (note,))
    check_limits(toml, name, part.components)
    # Feature names and positions in the limits may refer to the new geometry.
    if cad_path.is_file() and not has_same_content(part, read_cad_file(cad_path)):
        raise InputError(
            f"Both {name} and its CAD file have changed since it was added; add {cad_path} again."
        )
    note = (
        f"The limits are from {name}, which has changed since revision {part.revision} was added; "
        "add the part again to store them for other stations."
    )
    return CurrentLimits(toml, (note,))


def _load_saved_limits(
    store: PartStore, part: PartRevision, saved: SavedLimits, cad_path: Path | None
) -> CurrentLimits:
    """Return the `saved` limits of `part`; raise `InputError` if its limits file has changed since."""
    if cad_path is None or (toml := read_limits_text(cad_path)) is None or toml == saved.toml:
        return CurrentLimits(saved.toml)
    path = find_limits_file(cad_path)
    if saved.conflicts_with(toml) and not _is_known_to_later_revision(store, part, toml):
        raise InputError(describe_limits_conflict(part, str(path)))
    return CurrentLimits(saved.toml, (f"The limits saved with revision {part.revision} apply, not {path}.",))


def describe_limits_conflict(part: PartRevision, limits_file: str) -> str:
    """Return the error message for a `limits_file` that changed after the limits of `part` were saved."""
    return (
        f"{limits_file} has changed since the limits of {part.name} were saved in the catalogue; "
        "to keep the saved limits, save them again or delete the file; to use the file, upload it or add "
        "the part with the option `replace`."
    )


def _is_known_to_later_revision(store: PartStore, part: PartRevision, toml: str) -> bool:
    """Return whether a revision after `part` stored or superseded the limits file text `toml`."""
    later_texts = [
        other.limits_toml
        for other in store.list_revisions(part.name)
        if other.name == part.name and other.revision > part.revision
    ]
    digests = {saved.superseded_digest for saved in map(SavedLimits.from_stored_text, later_texts) if saved}
    return toml in later_texts or RADIUS_LINE + toml in later_texts or compute_limits_digest(toml) in digests


def check_limits(toml: str | None, name: str, component_count: int) -> None:
    """Raise `InputError` unless `toml` is valid for a CAD file with `component_count` parts."""
    limits = parse_limits(toml=toml, source=name)
    if component_count > 1 and (limits.features or limits.datums or limits.ignored_numbers):
        raise InputError(f"{name} names features, but its CAD file has several parts; split that file.")


def find_source_path(store: PartStore, part: PartRevision) -> Path | None:
    """Return the first recorded path that has the CAD file, or else its limits file."""
    paths = [path for path in store.resolve_source_paths(part) if os.access(path.parent, os.R_OK)]
    with_cad = (path for path in paths if path.is_file())
    with_limits = (path for path in paths if find_limits_file(path) is not None)
    return next(with_cad, None) or next(with_limits, None)
