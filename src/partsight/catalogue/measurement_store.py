"""Each inspection's values as a packed array, so that statistics need not parse every result's JSON.

The arrays are derived from the history. An entry that has none, such as one of format 0003, is packed when
it is first read.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from itertools import batched
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sql
from numpy.typing import NDArray

from partsight.catalogue.characteristic_rows import OUTCOMES, Requirement, extract_rows
from partsight.catalogue.database import Database
from partsight.catalogue.history_entry import HistoryEntry
from partsight.catalogue.schema import history, measurement_layouts, measurement_values
from partsight.errors import CatalogueError
from partsight.files.tables.csv_io import escape_controls

# A value is NaN if it was not measured, and `outcome` is an index into `OUTCOMES`.
VALUE_DTYPE = np.dtype([("value", "<f8"), ("bonus", "<f4"), ("outcome", "u1")])
_BATCH_ROW_COUNT = 500  # Bounds the memory for results' JSON, and the parameters of one query.
# Defects are numbered anew in each scan, so they are stored as one characteristic.
_DEFECTS = Requirement(None, "surface", "defect", 0.0, None, None, kind="patch")
_get_requirement_fields = attrgetter(*(field.name for field in fields(Requirement)))


class StoredValues(NamedTuple):
    """One inspection's tags and values."""

    entry_id: str
    revision: int | None
    serial: str | None
    layout: str  # The digest of the requirements that `data` follows.
    scan_digest: str  # Equal for two inspections of one scan.
    operator: str | None
    trial: str | None
    data: bytes  # Of `VALUE_DTYPE`.


@dataclass(frozen=True, slots=True)
class PartMeasurements:
    """The inspections of one part, oldest first, with the requirements of each layout digest."""

    inspections: list[StoredValues]
    layouts: dict[str, tuple[Requirement, ...]]
    overruled_count: (
        int  # Of the inspections left out because an operator rejected them or picked another part.
    )

    def unpack(self, inspections: Sequence[StoredValues]) -> NDArray[np.void]:
        """Return the (inspections, requirements) array of `inspections`, which share a layout."""
        data = b"".join(inspection.data for inspection in inspections)
        return np.frombuffer(data, VALUE_DTYPE).reshape(len(inspections), -1)


def store_measurements(connection: sql.Connection, entries: Mapping[int, HistoryEntry]) -> None:
    """Pack the inspections among `entries`, which are keyed by row id, in the caller's transaction."""
    layouts: dict[str, str] = {}
    rows = []
    for row_id, entry in entries.items():
        if entry.job == "inspect":
            scan_digests = sorted(file.digest for file in entry.provenance.files if file.role == "scan")
            if instance := entry.evidence.get("instance"):  # The parts of one scan are not repeats.
                scan_digests.append(str(instance))
            rows.append(_pack_result(row_id, entry.evidence, layouts, scan_digests))
    _insert_rows(connection, rows, layouts)


def list_inspected_parts(database: Database) -> list[str]:
    """Return the sorted names of the parts that have an inspection."""
    # Both queries use the index on `part`, so the history's large rows are not all read.
    names = sql.select(history.c.part).where(history.c.part.is_not(None)).distinct().subquery()
    is_inspected = sql.exists().where(history.c.part == names.c.part, history.c.job == "inspect")
    with database.connect() as connection:
        return sorted(connection.scalars(sql.select(names.c.part).where(is_inspected)))


def load_measurements(database: Database, part: str) -> PartMeasurements:
    """Return the values of every inspection of `part` that measured anything, in all its revisions."""
    packed = measurement_values.c
    is_overruled = history.c.operator_decision.is_not(None) & history.c.operator_part.is_distinct_from(
        history.c.part
    )
    query = (
        sql.select(
            *(history.c.id, history.c.uid, history.c.revision, history.c.serial),
            *(packed.layout, packed.scan_digest, packed.operator, packed.trial, packed.data),
        )
        .join_from(history, measurement_values, packed.entry == history.c.id, isouter=True)
        .where(history.c.part == escape_controls(part), history.c.job == "inspect")
        .order_by(history.c.id)
    )
    with database.connect() as connection:
        rows = connection.execute(query.where(~is_overruled)).all()
        overruled_count = len(connection.execute(query.where(is_overruled)).all())
    layouts: dict[str, str] = {}
    backfilled = _backfill_entries(database, [row[0] for row in rows if row[-1] is None], layouts)
    inspections = [
        StoredValues(*row[1:]) if row[-1] is not None else StoredValues(*row[1:4], *backfilled[row[0]])
        for row in rows
    ]
    with database.connect() as connection:
        for digests in batched(
            {row.layout for row in inspections} - layouts.keys(), _BATCH_ROW_COUNT, strict=False
        ):
            layout_query = measurement_layouts.select().where(measurement_layouts.c.digest.in_(digests))
            layouts |= {row.digest: row.layout for row in connection.execute(layout_query)}
    return PartMeasurements(
        [inspection for inspection in inspections if inspection.data],
        {digest: _parse_layout(layout) for digest, layout in layouts.items()},
        overruled_count,
    )


def _backfill_entries(
    database: Database, row_ids: Sequence[int], layouts: dict[str, str]
) -> dict[int, tuple[Any, ...]]:
    """Pack the history rows `row_ids`, and return the last five fields of each one's `StoredValues`."""
    packed_rows: list[dict[str, Any]] = []
    for batch in batched(row_ids, _BATCH_ROW_COUNT, strict=False):
        with database.connect() as connection:
            query = sql.select(history.c.id, history.c.evidence).where(history.c.id.in_(batch))
            rows = connection.execute(query).all()
        packed_batch = [_pack_result(row.id, json.loads(row.evidence), layouts) for row in rows]
        # The catalogue may be read-only, or another station may have packed the same rows.
        with suppress(CatalogueError, sql.exc.IntegrityError), database.begin_write() as connection:
            _insert_rows(connection, packed_batch, layouts)
        packed_rows += packed_batch
    return {row["entry"]: tuple(row[name] for name in StoredValues._fields[3:]) for row in packed_rows}


def _pack_result(
    row_id: int, result: Mapping[str, Any], layouts: dict[str, str], scan_digests: Sequence[str] = ()
) -> dict[str, Any]:
    """Return the `measurement_values` row for `result`, and add its layout to `layouts`."""
    rows = extract_rows(result)
    defects = [row for row in rows if row.requirement.is_defect]
    rows = [row for row in rows if not row.requirement.is_defect]
    if defects:
        worst = max(defects, key=lambda row: row.outcome == "fail")
        rows.append(replace(worst, requirement=_DEFECTS, value=None))
    layout = json.dumps([_get_requirement_fields(row.requirement) for row in rows])
    layout_digest = _compute_digest(layout)
    layouts[layout_digest] = layout
    values = [
        (np.nan if row.value is None else row.value, row.bonus, OUTCOMES.index(row.outcome)) for row in rows
    ]
    # Without its file, a scan is known by its numbers, which are the same each time it is inspected.
    signature = [result.get(key) for key in ("pose", "deviation_mm", "noise_mm")], [row.value for row in rows]
    return {
        "entry": row_id,
        "layout": layout_digest,
        "scan_digest": _compute_digest(json.dumps(scan_digests or signature)),
        **{
            key: None if result.get(key) is None else escape_controls(str(result[key]))
            for key in ("operator", "trial")
        },
        "data": np.array(values, VALUE_DTYPE).tobytes(),
    }


def _insert_rows(
    connection: sql.Connection, rows: Sequence[dict[str, Any]], layouts: Mapping[str, str]
) -> None:
    for digest in {row["layout"] for row in rows}:
        if not connection.scalar(sql.select(sql.exists().where(measurement_layouts.c.digest == digest))):
            connection.execute(measurement_layouts.insert().values(digest=digest, layout=layouts[digest]))
    if rows:
        connection.execute(measurement_values.insert(), rows)


def _parse_layout(layout: str) -> tuple[Requirement, ...]:
    requirements = (Requirement(*values) for values in json.loads(layout))
    return tuple(replace(requirement, datums=tuple(requirement.datums)) for requirement in requirements)


def _compute_digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()
