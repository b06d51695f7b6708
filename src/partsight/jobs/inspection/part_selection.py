"""Selects the part that a scan is inspected against, from the identified objects."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from partsight.identification.identity import Identity

_MIN_LIKELY_PROBABILITY = 0.05  # Less probable candidates are neither named nor accepted as a match.


@dataclass(frozen=True, slots=True)
class PartSelection:
    """The selected part, if any, and the identified object that supports it."""

    part: str | None
    identity: Identity | None = None
    reason: str = ""  # Why `part` is None.


def select_part_from_scan(objects: Sequence[Identity], file_name: str) -> PartSelection:
    """Select the first, largest of `objects`. Unknown objects beside it are assumed to be fixtures."""
    if not objects:
        return PartSelection(None, reason=f"{file_name} shows no object.")
    if any(other.status != "unknown" for other in objects[1:]):
        return PartSelection(
            None, reason=f"{file_name} shows several parts; scan one at a time, or specify `part`."
        )
    return _create_selection(objects[0], file_name)


def combine_selections(selections: Sequence[PartSelection]) -> PartSelection:
    """Select the one part that the set-ups' `selections` name. A featureless side may name none."""
    named = {selection.part: selection for selection in reversed(selections) if selection.part is not None}
    if len(named) > 1:
        return PartSelection(None, reason=f"The scans show different parts: {' and '.join(sorted(named))}.")
    return next(iter(named.values()), selections[0])


def select_part_from_photo(objects: Sequence[Identity], file_name: str) -> PartSelection:
    """Select the only one of `objects` that is marked or resembles a part."""
    marked_objects = [
        identity for identity in objects if identity.by != "shape" or identity.payload is not None
    ]
    recognised_objects = [identity for identity in objects if identity.status != "unknown"]
    candidates = list(dict.fromkeys(marked_objects + recognised_objects)) or list(objects[:1])
    if len(candidates) != 1:
        description = "several parts or marks" if candidates else "no part"
        return PartSelection(
            None, reason=f"{file_name} shows {description}; photograph the scanned part by itself."
        )
    return _create_selection(candidates[0], file_name)


def reconcile_selection(
    selection: PartSelection, requested_part: str, aliases: Collection[str], file_name: str
) -> PartSelection:
    """Select `requested_part`, unless the photo's `selection` contradicts it or has an ambiguous mark.

    `aliases` are the catalogue names that count as `requested_part`.
    """
    identity = selection.identity
    if selection.part is not None and selection.part not in aliases:
        return PartSelection(None, identity, f"{file_name} shows {selection.part}, not {requested_part}.")
    if identity is None or (
        identity.status == "ambiguous"
        and (identity.by != "shape" or not set(_list_likely_parts(identity)) & set(aliases))
    ):
        return selection
    return PartSelection(requested_part, identity)


def _list_likely_parts(identity: Identity) -> list[str]:
    """Return the candidate parts of `identity` that have at least `_MIN_LIKELY_PROBABILITY`."""
    return [
        candidate.part
        for candidate in identity.candidates
        if candidate.probability >= _MIN_LIKELY_PROBABILITY
    ]


def _create_selection(identity: Identity, file_name: str) -> PartSelection:
    """Return the part of `identity`, or the reason why it has none."""
    if identity.part is not None:
        return PartSelection(identity.part, identity)
    if identity.may_be_variant:  # The inspection judges the deviations.
        return PartSelection(identity.candidates[0].part, identity)
    if identity.status == "ambiguous":
        alternatives = " or ".join(_list_likely_parts(identity)) or "one of many"
        reason = f"The part in {file_name} is not certain; it could be {alternatives}."
    else:
        reason = f"The part in {file_name} is none of the catalogue's, or too little of it was seen."
    return PartSelection(None, identity, " ".join([reason, *identity.notes]))
