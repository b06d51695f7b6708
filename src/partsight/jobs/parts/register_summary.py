"""The register of issued marks, compared with the parts that have CAD."""

import difflib
from dataclasses import dataclass
from itertools import islice

from partsight._json import JsonRecord
from partsight.jobs.parts.name_resolver import PartNameResolver
from partsight.jobs.services import CatalogueServices

_MAX_SUGGESTED_PART_COUNT = 50  # Each is compared with every name, and more are not misspellings.


@dataclass(frozen=True, slots=True)
class RegisteredPart(JsonRecord):
    """A part name in the register, with its number of marks."""

    part: str
    count: int
    has_cad: bool
    similar_names: tuple[str, ...]  # Without CAD: the catalogue's names that it may be a misspelling of.

    json_keys = ("part", "count", "has_cad", "similar_names")


@dataclass(frozen=True, slots=True)
class PayloadLookup(JsonRecord):
    """The part that a payload is registered to, if any."""

    payload: str
    part: str | None
    has_cad: bool

    json_keys = ("payload", "part", "has_cad")


def list_registered_parts(services: CatalogueServices) -> list[RegisteredPart]:
    """Return each part name in the register, sorted."""
    cad_names, counts = _list_cad_names(services), services.registry.count_payloads_by_part()
    resolver = PartNameResolver(cad_names)
    has_cad = {name: len(resolver.find_matches(name)) == 1 for name in counts}
    suggestions = {
        name: tuple(resolver.find_matches(name)[:3] or difflib.get_close_matches(name, cad_names, n=3))
        for name in islice((name for name in counts if not has_cad[name]), _MAX_SUGGESTED_PART_COUNT)
    }
    return [RegisteredPart(name, counts[name], has_cad[name], suggestions.get(name, ())) for name in counts]


def look_up_payload(services: CatalogueServices, payload: str) -> PayloadLookup:
    """Return the registration of `payload`, as it is or else without surrounding white space."""
    part = services.registry.find_part(payload) or services.registry.find_part(payload.strip())
    has_cad = part is not None and len(PartNameResolver(_list_cad_names(services)).find_matches(part)) == 1
    return PayloadLookup(payload, part, has_cad)


def _list_cad_names(services: CatalogueServices) -> list[str]:
    """Return the names of the current parts, without a snapshot, which could start a reindexing."""
    return [part.name for part in services.store.list_parts()]
