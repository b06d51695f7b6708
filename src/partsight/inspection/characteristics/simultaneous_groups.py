"""Selection of the tolerances that must hold in one pose of the part (ASME's simultaneous requirement)."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from partsight.inspection.characteristics.characteristic import Characteristic, DatumReference
from partsight.inspection.characteristics.limits_entries import ZONE_KEY_TYPES
from partsight.inspection.characteristics.tolerance_assignment import Assignment
from partsight.inspection.features.nominal import NominalModel
from partsight.inspection.result import Measurement

UNKNOWN_STANDARD_REASON = (
    "it holds alone, as ISO asks, but not with the others on its datums, as ASME asks; the file cites neither"
)


def group_simultaneous(nominal: NominalModel, assignments: Iterable[Assignment]) -> list[list[Assignment]]:
    """Return the groups of stated positions and profiles that may have to be gauged together."""
    groups = defaultdict[tuple[DatumReference, ...], list[Assignment]](list)
    for assignment in assignments:
        item = assignment.characteristic
        is_locating = (
            item.type in ZONE_KEY_TYPES["simultaneous"] and item.datums and not item.is_lower_segment
        )
        if is_locating and is_simultaneous(nominal, item) is not False:
            groups[item.datums].append(assignment)
    return [group for group in groups.values() if len(group) > 1]


def is_simultaneous(nominal: NominalModel, item: Characteristic) -> bool | None:
    """Return whether `item` is gauged with others, as stated or by the file's standard; None if unknown."""
    if item.is_simultaneous is not None or nominal.model.pmi is None:
        return bool(item.is_simultaneous)
    annotations = nominal.model.pmi.annotations
    return annotations.is_asme or (None if item.source == "step" and not annotations.is_iso else False)


def withhold_failure(measurement: Measurement) -> Measurement:
    """Return `measurement`, undecided if it fails only under a standard that the file may not follow."""
    is_failed = measurement.status == "fail"
    return (
        replace(measurement, reason=UNKNOWN_STANDARD_REASON, is_evaluated=False) if is_failed else measurement
    )
