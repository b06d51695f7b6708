"""Fuses the evidence about one object: its marks with each other, and a mark with its shape."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from partsight.identification.identity import Identity, PartCandidate
from partsight.marks.mark import LocatedSymbol

# A shape contradicts a mark if it gives other parts at least the first probability in total, and the marked
# part less than the second.
MIN_CONTRADICTING_PROBABILITY = 0.95
MAX_CONTRADICTED_PROBABILITY = 0.01
MAX_REFUTED_PROBABILITY = 0.001  # Below this, an unknown object in clear view is not the marked part.
MAX_LABEL_AREA_RATIO = 6.0  # Box area over the mark's. A smaller object may be only the label or tag.
MIN_JOINT_PROBABILITY = 0.98  # Stricter than for one source, as a product of two rankings is overconfident.
MIN_SUPPORT_PROBABILITY = 0.2  # Required of both the mark and the shape for a joint identification.
MODEL_ERROR_PROBABILITY = 0.002  # Keeps either source from excluding a part entirely.
MAX_FUSED_CANDIDATE_COUNT = 10  # Five from each source.

type BoundingBox = tuple[int, int, int, int]  # x0, y0, x1, y1 in pixels.


def compute_bounding_box(symbols: Iterable[LocatedSymbol]) -> BoundingBox:
    """Return the integer pixel box that encloses the corners of all `symbols`."""
    xs, ys = zip(*(corner for symbol in symbols for corner in symbol.corners), strict=True)
    return max(0, math.floor(min(xs))), max(0, math.floor(min(ys))), math.ceil(max(xs)), math.ceil(max(ys))


def select_distinct_boxes(boxes: Sequence[BoundingBox], fixed_count: int) -> list[int]:
    """Return the indices of the first `fixed_count` `boxes`, and of later ones that duplicate none before.

    Two boxes are duplicates, that is detections of one symbol, if either contains the other's centre.
    """
    selected = list(range(fixed_count))
    for index in range(fixed_count, len(boxes)):
        if not any(
            _contains_centre(boxes[index], boxes[other]) or _contains_centre(boxes[other], boxes[index])
            for other in selected
        ):
            selected.append(index)
    return selected


def merge_marks(marks: Sequence[Identity]) -> Identity:
    """Return the most informative of one object's `marks`, without any part or serial that they dispute."""
    best = max(
        marks,
        key=lambda mark: (
            mark.is_outside_batch,
            mark.part is not None,
            mark.status == "ambiguous",
            mark.serial is not None,
            max(_get_probabilities(mark).values(), default=0),
        ),
    )
    peers = [mark for mark in marks if (mark.part is None) == (best.part is None)]
    parts = list(dict.fromkeys(mark.part for mark in peers if mark.part))
    if len(parts) > 1:
        note = f"Its marks name different parts: {', '.join(parts)}."
        ranking = _rank_candidates(dict.fromkeys(parts, 1 / len(parts)), best)
        return Identity("ambiguous", None, best.by, ranking, box=best.box, notes=(note,))
    if len({mark.serial for mark in peers} - {None}) > 1:
        return replace(
            best, payload=None, serial=None, notes=(*best.notes, "Its marks give different serials.")
        )
    return best


def combine_with_shape(mark: Identity, shape: Identity, cad_parts: Collection[str]) -> Identity:
    """Return the identity from `mark` and `shape`. The shape can contradict the mark or disambiguate it.

    The shape is evidence only about `cad_parts`, the parts that have a CAD model.
    """
    if mark.is_outside_batch:
        return replace(mark, box=shape.box)
    combined = replace(shape, payload=mark.payload, serial=mark.serial, notes=(*mark.notes, *shape.notes))
    if mislabelled := _detect_mislabel(replace(combined, by=mark.by), mark, shape, cad_parts):
        return mislabelled
    if mark.part is not None:
        ranking = _rank_candidates({mark.part: mark.candidates[0].probability}, shape, mark)
        notes = (*mark.notes, *_describe_shape_disagreement(mark.part, shape, cad_parts))
        identified = replace(
            combined, status="identified", part=mark.part, by=mark.by, candidates=ranking, notes=notes
        )
        return _drop_stale_geometry(identified, shape)
    if mark.status == "unknown":
        if shape.status != "unknown" or not (mark.payload or mark.candidates):
            return combined
        return replace(combined, by=mark.by, candidates=mark.candidates or shape.candidates)
    joint = _compute_joint_probabilities(mark, shape, cad_parts)
    ranking = _rank_candidates(joint, shape)
    part = ranking[0].part if ranking[0].probability >= MIN_JOINT_PROBABILITY else None
    if not _supports_part(mark, part) or not _supports_part(shape, part):
        part = None
    return _drop_stale_geometry(
        replace(
            combined, status="identified" if part else "ambiguous", part=part, by=mark.by, candidates=ranking
        ),
        shape,
    )


def _detect_mislabel(
    combined: Identity, mark: Identity, shape: Identity, cad_parts: Collection[str]
) -> Identity | None:
    """Return `both` as an ambiguous result if `shape` rules out every part that `mark` names, else None."""
    if mark.part is None and not (mark.status == "ambiguous" and mark.payload):
        return None
    parts = (
        [mark.part]
        if mark.part
        else [
            candidate.part
            for candidate in mark.candidates
            if candidate.probability >= MAX_CONTRADICTED_PROBABILITY
        ]
    )
    if not all(part in cad_parts for part in parts):
        return None
    shape_probabilities = _get_probabilities(shape)
    others = {name: probability for name, probability in shape_probabilities.items() if name not in parts}
    support = sum(shape_probabilities.get(part, 0) for part in parts)
    if support < MAX_CONTRADICTED_PROBABILITY and (
        shape.status == "identified" or sum(others.values()) >= MIN_CONTRADICTING_PROBABILITY
    ):
        contradiction = f"the shape is that of {shape.candidates[0].part}"
    elif (
        support < MAX_REFUTED_PROBABILITY
        and shape.in_clear_view
        and _compute_box_area(shape) > MAX_LABEL_AREA_RATIO * _compute_box_area(mark)
    ):
        contradiction = "the object does not have that shape or size"
    else:
        return None
    note = f"Mislabelled: the mark names {' or '.join(parts)}, but {contradiction}."
    details = shape.notes if shape.status == "unknown" else ()
    split = dict.fromkeys(parts, 0.5 / len(parts)) | {
        name: probability / 2 for name, probability in others.items()
    }
    return replace(
        combined,
        status="ambiguous",
        part=None,
        candidates=_rank_candidates(split, mark),
        notes=(note, *details),
    )


def _describe_shape_disagreement(part: str, shape: Identity, cad_parts: Collection[str]) -> tuple[str, ...]:
    """Return notes on whatever keeps `shape` from confirming the marked `part`."""
    best_part = shape.candidates[0].part if shape.candidates else None
    if part not in cad_parts:
        resemblance = f", which is that of {shape.part}" if shape.part else ""
        return (f"{part} has no CAD, so its mark was not compared with the shape{resemblance}.",)
    if best_part == part and shape.missing_features:
        return (shape.missing_features,)
    if _supports_part(shape, part):
        return ()
    return (
        f"Only the mark names {part}: the shape does not confirm it.",
        *(shape.notes if best_part == part else ()),
    )


def _compute_box_area(identity: Identity) -> int:
    x0, y0, x1, y1 = identity.box or (0, 0, 0, 0)
    return (x1 - x0) * (y1 - y0)


def _compute_joint_probabilities(
    mark: Identity, shape: Identity, cad_parts: Collection[str]
) -> dict[str, float]:
    """Return the normalised product of the two rankings, each with its remainder spread over all parts."""
    mark_probabilities, shape_probabilities = _get_probabilities(mark), _get_probabilities(shape)
    parts = mark_probabilities | shape_probabilities
    mark_remainder = max(0, 1 - sum(mark_probabilities.values())) + MODEL_ERROR_PROBABILITY
    shape_remainder = max(0, 1 - sum(shape_probabilities.values())) + MODEL_ERROR_PROBABILITY
    joint = {
        part: (mark_probabilities.get(part, 0) + mark_remainder / len(parts))
        * (shape_probabilities.get(part, 0) + shape_remainder / (len(parts) if part in cad_parts else 1))
        for part in parts
    }
    total = sum(joint.values()) + mark_remainder * shape_remainder / len(parts)
    return {part: probability / total for part, probability in joint.items()}


def _supports_part(identity: Identity, part: str | None) -> bool:
    """Return whether `identity` alone gives `part` at least `MIN_SUPPORT_PROBABILITY`."""
    return part is not None and _get_probabilities(identity).get(part, 0) >= MIN_SUPPORT_PROBABILITY


def _get_probabilities(identity: Identity) -> dict[str, float]:
    return {candidate.part: candidate.probability for candidate in identity.candidates}


def _rank_candidates(
    probabilities: Mapping[str, float], *padding_sources: Identity
) -> tuple[PartCandidate, ...]:
    """Sort `probabilities` into candidates, then append those of `padding_sources` at zero probability."""
    ranking = dict(sorted(probabilities.items(), key=lambda item: -item[1]))
    for source in padding_sources:
        ranking |= {part: 0.0 for part in _get_probabilities(source) if part not in ranking}
    return tuple(PartCandidate(*item) for item in ranking.items())[:MAX_FUSED_CANDIDATE_COUNT]


def _drop_stale_geometry(identity: Identity, shape: Identity) -> Identity:
    """Clear the outline, pose and siblings of `identity` if its best candidate is not that of `shape`."""
    if shape.candidates and shape.candidates[0].part == identity.candidates[0].part:
        return identity
    return replace(identity, outline=None, pose=None, siblings=(), missing_features=None)


def _contains_centre(outer: BoundingBox, inner: BoundingBox) -> bool:
    """Return whether the box `outer` contains the centre of the box `inner`."""
    return all(2 * outer[axis] <= inner[axis] + inner[axis + 2] <= 2 * outer[axis + 2] for axis in (0, 1))
