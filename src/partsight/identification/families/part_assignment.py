"""Names the likely part of a worn mark from learnt families, where the register has no match."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from partsight.identification.evidence_fusion import select_distinct_boxes
from partsight.identification.families.family import Families
from partsight.identification.families.symbols import classify_reading
from partsight.identification.identity import Identity, PartCandidate
from partsight.identification.worn.identity_assignment import MIN_REGISTERED_PROBABILITY
from partsight.marks.mark import ReadResult

# Maps family names to the candidates that are known and allowed parts, best first.
type CandidateResolver = Callable[[Iterable[PartCandidate]], tuple[PartCandidate, ...]]


def merge_family_identities(
    worn: Sequence[Identity], reading: ReadResult, families: Families, resolve: CandidateResolver
) -> list[Identity]:
    """Return the register's `worn` identities, with `families` applied to the other symbols of `reading`."""
    unmatched = [identity for identity in worn if identity.status == "unknown" and not identity.payload]
    matched = [identity for identity in worn if identity.status != "unknown" or identity.payload]
    identities = [*matched, *_identify_by_family(reading, families, resolve), *unmatched]
    boxes = [identity.box or (0, 0, 0, 0) for identity in identities]
    return [identities[index] for index in select_distinct_boxes(boxes, len(matched))]


def _identify_by_family(
    reading: ReadResult, families: Families, resolve: CandidateResolver
) -> Iterator[Identity]:
    """Yield an `ambiguous` identity for each undecoded symbol that probably belongs to a part's family."""
    for box, text, classification in classify_reading(reading, families):
        candidates = resolve(
            PartCandidate(item.family, item.probability) for item in classification.candidates
        )
        if text is None and sum(item.probability for item in candidates) >= MIN_REGISTERED_PROBABILITY:
            note = f"A mark could not be decoded. It fits the learnt family of {candidates[0].part}."
            yield Identity("ambiguous", None, "worn-mark", candidates, box=box, notes=(note,))
