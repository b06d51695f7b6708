"""Lists and restores the revisions of parts, including parts that were removed or replaced."""

from dataclasses import dataclass
from typing import Any

from partsight.catalogue.part_store import PartRevision, PartStore
from partsight.errors import InputError
from partsight.jobs.parts.name_resolver import PartNameResolver


@dataclass(frozen=True, slots=True)
class ListedRevision:
    """One revision of a part, and whether it is the current one."""

    part: PartRevision
    is_current: bool

    def as_dict(self) -> dict[str, Any]:
        return {
            **self.part.as_dict(),
            "current": self.is_current,
            "file": self.part.source_paths[-1] if self.part.source_paths else None,
            "limits_toml": self.part.limits_toml,
        }


def list_revisions(store: PartStore, name: str | None) -> list[ListedRevision]:
    """Return the revisions of the part or assembly `name`, or of all parts, by name and number."""
    parts, current_keys = store.list_revisions(), {part.key for part in store.list_parts()}
    if name is not None:
        known_names = {known for part in parts for known in (part.name, part.origin)}
        exact_name = PartNameResolver(known_names).resolve_unique_name(name)
        parts = [part for part in parts if exact_name in (part.name, part.origin)]
    return [ListedRevision(part, part.key in current_keys) for part in parts]


def restore_revision(store: PartStore, name: str, number: int | None) -> PartRevision:
    """Make revision `number` current: by default the one before the current, or a removed part's last."""
    revisions = list_revisions(store, name)
    own_revisions = [revision for revision in revisions if revision.part.name == name] or revisions
    names = sorted({revision.part.name for revision in own_revisions})
    if len(names) > 1:
        raise InputError(f"{name} is an assembly; restore its parts by name, such as {names[0]}.")
    parts = {revision.part.revision: revision.part for revision in own_revisions}
    if number is None:
        current = next((revision.part.revision for revision in own_revisions if revision.is_current), None)
        number = max(parts) if current is None else current - 1
        if number not in parts:
            raise InputError(f"{names[0]} is at its first revision, so there is no earlier one to restore.")
    if number not in parts:
        raise InputError(f"{names[0]} has no revision {number}; give one from 1 to {max(parts)}.")
    store.set_current(parts[number])
    return parts[number]
