"""Selects a part's stored inspections, and arranges their values as one series per characteristic."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from partsight.catalogue.characteristic_rows import FAILURES, OUTCOMES, Requirement, SeriesKey
from partsight.catalogue.measurement_store import PartMeasurements, StoredValues
from partsight.errors import InputError
from partsight.statistics.distributions import Floats

_IS_FAILURE = np.isin(OUTCOMES, FAILURES)


@dataclass(frozen=True, slots=True, eq=False)
class SeriesTable:
    """(requirements, inspections) arrays. Each requirement is the latest that applied to its series."""

    requirements: tuple[Requirement, ...]
    values: Floats  # NaN where not measured.
    bonuses: Floats
    outcomes: NDArray[np.uint8]  # Indices into `OUTCOMES`.
    changed_limit_count: int  # Of the series whose limits differ between inspections.

    @property
    def failures(self) -> NDArray[np.bool_]:
        return np.asarray(_IS_FAILURE[self.outcomes])


def select_revision(
    measurements: PartMeasurements, part: str, revision: int | None
) -> tuple[list[StoredValues], list[str]]:
    """Return the inspections of `revision`, by default the highest, and notes on those that are left out.

    They are in the order in which their scans were first inspected, in any revision.
    """
    inspections = measurements.inspections
    counts = Counter(inspection.revision for inspection in inspections)
    if not counts:
        raise InputError(f"The history has no measured inspection of {part!r}; inspect a scan of it first.")
    revisions = sorted(counts, key=lambda number: number or 0)
    revision = revisions[-1] if revision is None else revision
    others = ", ".join(f"{counts[other]} of revision {other}" for other in revisions if other != revision)
    if revision not in counts:
        raise InputError(f"{part!r} has no inspection of revision={revision}; it has {others}.")
    notes = [f"Only revision {revision} is counted. Inspections left out: {others}."] if others else []
    if measurements.overruled_count:
        notes.append(
            f"Inspections left out because an operator overruled them: {measurements.overruled_count}."
        )
    ordered = sort_by_first_occurrence(inspections, attrgetter("scan_digest", "serial"))
    return [inspection for inspection in ordered if inspection.revision == revision], notes


def sort_by_first_occurrence[Item](items: Iterable[Item], get_key: Callable[[Item], Hashable]) -> list[Item]:
    """Return `items` with each one moved up behind the earlier ones that have its key."""
    groups = defaultdict[Hashable, list[Item]](list)
    for item in items:
        groups[get_key(item)].append(item)
    return list(chain.from_iterable(groups.values()))


def drop_rescans(inspections: Sequence[StoredValues]) -> list[StoredValues]:
    """Return the latest inspection of each physical part, in the order in which the parts were first seen.

    A part is known by its serial. Without one, only a repeated inspection of the same scan is detected.
    """
    scan_serials = {row.scan_digest: row.serial for row in inspections if row.serial is not None}
    latest: dict[tuple[bool, str], StoredValues] = {}
    for inspection in inspections:
        serial = inspection.serial or scan_serials.get(inspection.scan_digest)
        latest[serial is None, serial or inspection.scan_digest] = inspection
    return list(latest.values())


def build_series_table(measurements: PartMeasurements, inspections: Sequence[StoredValues]) -> SeriesTable:
    """Arrange `inspections`, some of those in `measurements`, by characteristic in balloon order."""
    columns_by_layout = defaultdict[str, list[int]](list)
    for column, inspection in enumerate(inspections):
        columns_by_layout[inspection.layout].append(column)
    last_uses = {inspection.layout: index for index, inspection in enumerate(measurements.inspections)}
    latest: dict[SeriesKey, Requirement] = {}
    for digest in sorted(columns_by_layout, key=last_uses.__getitem__, reverse=True):
        for requirement in measurements.layouts[digest]:
            latest.setdefault(requirement.series_key, requirement)
    requirements = tuple(sorted(latest.values(), key=lambda requirement: requirement.number or np.inf))
    row_indices = {requirement.series_key: index for index, requirement in enumerate(requirements)}

    shape = len(requirements), len(inspections)
    values, bonuses = np.full(shape, np.nan), np.zeros(shape)
    outcomes = np.full(shape, OUTCOMES.index("not-required"), np.uint8)
    changed_keys = set()
    for digest, columns in columns_by_layout.items():
        rows, scales = [], []
        for requirement in measurements.layouts[digest]:
            current = latest[requirement.series_key]
            scale = 2.0 ** (requirement.is_radial - current.is_radial)
            if (requirement.lower, requirement.upper and requirement.upper * scale) != (
                current.lower,
                current.upper,
            ):
                changed_keys.add(requirement.series_key)
            rows.append(row_indices[requirement.series_key])
            scales.append(scale)
        packed, cells = (
            measurements.unpack([inspections[column] for column in columns]),
            np.ix_(rows, columns),
        )
        values[cells] = (packed["value"] * scales).T
        bonuses[cells] = packed["bonus"].T
        outcomes[cells] = packed["outcome"].T
    return SeriesTable(requirements, values, bonuses, outcomes, len(changed_keys))
