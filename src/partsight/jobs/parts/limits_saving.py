"""Saves limits in the catalogue, as a new revision of a part."""

from partsight.catalogue.part_store import PartRevision
from partsight.catalogue.saved_limits import SavedLimits, compute_limits_digest, remove_trailer
from partsight.errors import InputError
from partsight.inspection.characteristics.limits_file import RADIUS_LINE, parse_limits
from partsight.inspection.characteristics.tolerance_assignment import FeatureTolerances
from partsight.inspection.features.nominal import get_nominal_model
from partsight.jobs.inspection.cad_inspection import read_limits_text
from partsight.jobs.inspection.current_limits import find_source_path
from partsight.jobs.services import CatalogueServices


def describe_shared_limits(part: PartRevision) -> str:
    """Return why limits cannot be saved for `part`, a component of an assembly."""
    return (
        f"{part.name} shares its limits with the other parts of {part.origin}; "
        "add it from a CAD file of its own to save limits for it."
    )


def save_limits(
    services: CatalogueServices, name: str, toml: str, source: str, expected_revision: int | None = None
) -> PartRevision:
    """Store `toml` as the limits of the part `name`, and return its current revision.

    Raise `InputError`, naming `source`, if `toml` does not apply to the part's model; and if the part is
    not at `expected_revision`. Unchanged limits create no revision.
    """
    part, toml = services.get_part(name), remove_trailer(toml)
    if part.components > 1:
        raise InputError(describe_shared_limits(part))
    if expected_revision not in (None, part.revision):
        raise InputError(
            f"{part.name} is now at revision {part.revision}, not {expected_revision}; "
            "load its limits again and repeat the change."
        )
    FeatureTolerances(
        get_nominal_model(services.load_model(part.name)), parse_limits(toml=toml, source=source)
    )
    if cad_path := find_source_path(services.store, part):
        file_toml = read_limits_text(cad_path)
        if toml == file_toml:  # Stored without a trailer, so edits to the file are followed again.
            return services.store.store_limits(part, toml)
        digest = compute_limits_digest(file_toml)
    elif previous := SavedLimits.from_stored_text(part.limits_toml):
        digest = previous.superseded_digest
    else:  # This station cannot reach the file, whose last known text is the catalogue's copy.
        digest = compute_limits_digest(part.limits_toml and part.limits_toml.removeprefix(RADIUS_LINE))
    return services.store.store_limits(part, SavedLimits(toml, digest).format_stored_text())
