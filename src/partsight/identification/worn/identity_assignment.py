"""Assigns identities to the undecoded symbols of an image."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from partsight.identification.evidence_fusion import compute_bounding_box, select_distinct_boxes
from partsight.identification.identity import Identity
from partsight.identification.part_names import PartNameIndex
from partsight.identification.worn.index import WornIndex, WornMatch
from partsight.marks.fields.parse import extract_serial
from partsight.marks.mark import ReadResult, UnreadSymbol

MIN_FRAGMENT_LOG_ODDS = 7.0  # A fragment may be mere texture, and a photo may hold many.
CONCLUSIVE_LOG_ODDS = 16.0  # Only the correct grid fits this well, so overlapping fragments are skipped.
MAX_UNMATCHED_TRACE_COUNT = 6  # The reader lists the likeliest first.
MIN_REGISTERED_PROBABILITY = 0.5  # Below this, "none of these" is more likely.


def identify_worn_marks(
    reading: ReadResult, index: WornIndex, name_index: PartNameIndex, among: Collection[str] | None
) -> list[Identity]:
    """Return an identity for each unread symbol of `reading`, and each fragment that matches `index`.

    Only parts in `among` are named.
    """
    matches = sorted(_match_symbols(reading, index), key=lambda pair: _get_rank_key(pair[1]), reverse=True)
    boxes = [
        compute_bounding_box([symbol]) for symbol in (*reading.marks, *(symbol for symbol, _ in matches))
    ]
    decoded_count = len(reading.marks)
    return [
        _build_identity(*matches[box_index - decoded_count], name_index, among)
        for box_index in select_distinct_boxes(boxes, decoded_count)[decoded_count:]
    ]


def _match_symbols(reading: ReadResult, index: WornIndex) -> Iterator[tuple[UnreadSymbol, WornMatch | None]]:
    """Yield each unread symbol with its match or None, then each fragment that has a match."""
    yield from ((symbol, index.match(symbol.padded_soft_modules)) for symbol in reading.unread)
    resolved_boxes, unmatched_count = [compute_bounding_box([mark]) for mark in reading.marks], 0
    for fragment in reading.fragments:
        box = compute_bounding_box([fragment])
        if len(select_distinct_boxes([*resolved_boxes, box], len(resolved_boxes))) == len(resolved_boxes):
            continue
        if match := index.match(fragment.padded_soft_modules, MIN_FRAGMENT_LOG_ODDS):
            yield fragment, match
            resolved_boxes += [box] if match.message or match.log_odds >= CONCLUSIVE_LOG_ODDS else []
        elif (unmatched_count := unmatched_count + 1) == MAX_UNMATCHED_TRACE_COUNT:
            return


def _get_rank_key(match: WornMatch | None) -> tuple[bool, float]:
    """Return a sort key that ranks a certain payload first, then higher log odds."""
    return (match.message is not None, match.log_odds) if match else (False, 0)


def _build_identity(
    symbol: UnreadSymbol, match: WornMatch | None, name_index: PartNameIndex, among: Collection[str] | None
) -> Identity:
    """Return the identity of `symbol` from its `match`, restricted to the parts in `among`."""
    cause = f"A mark could not be decoded ({symbol.reason.value})"
    unidentified = Identity("unknown", None, "worn-mark", box=compute_bounding_box([symbol]))
    if match is None:
        return replace(unidentified, notes=(f"{cause}, and matches nothing in the register.",))
    resolved = name_index.resolve_candidates(match.candidates)
    candidates = tuple(candidate for candidate in resolved if among is None or candidate.part in among)
    is_likely = sum(candidate.probability for candidate in candidates) >= MIN_REGISTERED_PROBABILITY
    if match.message:
        with_payload = replace(unidentified, payload=match.message.text, serial=extract_serial(match.message))
        parts = [
            part
            for part in name_index.resolve_name(match.candidates[0].part)
            if among is None or part in among
        ]
        if len(parts) > 1:
            note = f"The worn mark fits {' and '.join(parts)}; register it under one part's full name."
            return replace(with_payload, status="ambiguous", candidates=candidates, notes=(note,))
        if not parts:
            note = f"The worn mark names {resolved[0].part}, which is not among the requested parts."
            return replace(with_payload, is_outside_batch=True, notes=(note,))
        note = f"{cause}, but its remaining modules match exactly one registered payload."
        return replace(with_payload, status="identified", part=parts[0], candidates=candidates, notes=(note,))
    if not is_likely:
        return replace(
            unidentified, candidates=candidates, notes=(f"{cause}, and fits none of the parts well.",)
        )
    note = f"{cause}. It resembles the marks of {candidates[0].part}, but is unregistered or too worn."
    return replace(unidentified, status="ambiguous", candidates=candidates, notes=(note,))
