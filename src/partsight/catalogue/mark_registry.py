"""The registry of issued marks, which maps each payload to a part. The part need not have CAD."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from operator import itemgetter

import numpy as np
import sqlalchemy as sql
from numpy.typing import NDArray
from sqlalchemy import Column, Integer, LargeBinary, Table, Text

from partsight.catalogue.database import Database
from partsight.catalogue.schema import metadata
from partsight.errors import InputError
from partsight.files.input_file import InputFile, PathLike, read_input_file
from partsight.files.tables.csv_io import MAX_TABLE_BYTES, escape_controls
from partsight.files.tables.register_csv import format_payload, normalise_part_name, read_register_csv
from partsight.marks.fields.payload_normalisation import normalise_payload

type _RegistryRow = tuple[bytes, str]  # A payload and its part.

# Payloads are UTF-8 bytes, because PostgreSQL's text cannot hold every character.
issued = Table(
    "issued",
    metadata,
    Column("payload", LargeBinary, primary_key=True),
    Column("part", Text, nullable=False),
    sqlite_with_rowid=False,
)

# The same payloads concatenated, by part and length: a million then load in milliseconds, not seconds.
batches = Table(
    "issued_batches",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("part", Text, nullable=False, index=True),
    Column("length", Integer, nullable=False),
    Column("payloads", LargeBinary, nullable=False),
)

# A one-row change counter, so that other stations detect changes with one small query.
state = Table("register_state", metadata, Column("generation", Integer, nullable=False))

_staged = Table(
    "staged", sql.MetaData(), Column("payload", LargeBinary), Column("part", Text), prefixes=["TEMPORARY"]
)


@dataclass(frozen=True, slots=True, eq=False)
class PayloadSeries:
    """All the registered payloads of one part that have the same length."""

    part: str
    payloads: NDArray[np.uint8]  # (count, length), UTF-8.


class MarkRegistry:
    """The registry's tables. Nothing is cached, so each call sees the changes of other stations."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def import_csv(self, file: PathLike | InputFile, encoding: str | None = None) -> int:
        """Add the rows of the CSV `file` (columns `payload`, `part`) atomically; return how many were new."""
        source = read_input_file(file, MAX_TABLE_BYTES)
        rows = sorted(read_register_csv(source, normalise_payload, encoding).items(), key=itemgetter(0))
        # Optimistic concurrency: prepare without the lock, which blocks results, and retry on a conflict.
        while True:
            generation = self.read_generation()
            if not (rows := self._select_new_rows(rows, source.name)):
                return 0
            batch_rows = _build_batch_rows(rows)
            with self._database.begin_unlocked_write() as connection, _stage_rows(connection, rows):
                if _acquire_registry_lock(connection) == generation:
                    connection.execute(issued.insert().from_select(["payload", "part"], _staged.select()))
                    _bulk_insert(connection, "issued_batches (part, length, payloads)", batch_rows)
                    _increment_generation(connection)
                    return len(rows)

    def remove_part(self, part: str) -> int:
        """Delete all the payloads of `part` and return their number. Raise `InputError` if there are none."""
        part = escape_controls(part)
        with self._database.begin_unlocked_write() as connection:
            _acquire_registry_lock(connection)
            count = connection.execute(issued.delete().where(_match_part(issued, part))).rowcount
            if count == 0:
                raise InputError(f"{self._database.name} has no marks registered to {part}; check the name.")
            connection.execute(batches.delete().where(_match_part(batches, part)))
            _increment_generation(connection)
        return count

    def find_part(self, payload: str) -> str | None:
        """Return the name of the part that `payload` is registered to, or None."""
        key = normalise_payload(payload).encode(errors="replace")
        with self._database.connect() as connection:
            part: str | None = connection.scalar(sql.select(issued.c.part).where(issued.c.payload == key))
        return part and normalise_part_name(part)

    def has_part(self, name: str) -> bool:
        """Return whether any payload is registered to the part `name`."""
        if not name.isprintable():
            return False
        with self._database.connect() as connection:
            return bool(connection.scalar(sql.select(sql.exists().where(_match_part(batches, name)))))

    def list_part_names(self, limit: int) -> list[str]:
        """Return the first `limit` part names in the database's sort order."""
        query = sql.select(batches.c.part).distinct().order_by(batches.c.part).limit(limit)
        with self._database.connect() as connection:
            return list(dict.fromkeys(map(normalise_part_name, connection.scalars(query))))

    def count_payloads(self) -> int:
        """Return the number of registered payloads."""
        query = sql.select(sql.func.sum(sql.func.length(batches.c.payloads) // batches.c.length))
        with self._database.connect() as connection:
            return int(connection.scalar(query) or 0)

    def count_payloads_by_part(self) -> dict[str, int]:
        """Return the number of registered payloads of each part, sorted by name."""
        query = sql.select(batches.c.part, sql.func.length(batches.c.payloads) // batches.c.length)
        counts: dict[str, int] = defaultdict(int)
        with self._database.connect() as connection:
            for part, count in connection.execute(query):
                counts[normalise_part_name(part)] += int(count)
        return dict(sorted(counts.items()))

    def read_generation(self) -> int:
        """Return the change counter, which increases with each change to the registry."""
        with self._database.connect() as connection:
            return int(connection.execute(sql.select(state.c.generation)).scalar_one())

    def load_series(self) -> list[PayloadSeries]:
        """Return all the payloads, grouped and sorted by length and then by part."""
        query = sql.select(batches.c.length, batches.c.part, batches.c.payloads).order_by(batches.c.id)
        payload_bytes: dict[tuple[int, str], bytearray] = defaultdict(bytearray)
        with self._database.connect() as connection:
            for length, part, payloads in connection.execute(query):
                payload_bytes[length, normalise_part_name(part)] += payloads
        return [
            PayloadSeries(part, np.frombuffer(payload_bytes[length, part], np.uint8).reshape(-1, length))
            for length, part in sorted(payload_bytes)
        ]

    def _select_new_rows(self, rows: list[_RegistryRow], file_name: str) -> list[_RegistryRow]:
        """Return the `rows` not yet registered. Raise `InputError` if one belongs to another part."""
        if not rows or not self.list_part_names(1):
            return rows
        with self._database.begin_unlocked_write() as connection, _stage_rows(connection, rows):
            is_staged = issued.c.payload.in_(sql.select(_staged.c.payload))
            registered_parts = {
                row.payload: row.part for row in connection.execute(issued.select().where(is_staged))
            }
        for payload, part in rows:
            registered_part = registered_parts.get(payload, part)
            if registered_part != part and normalise_part_name(registered_part) != part:
                raise InputError(
                    f"{file_name} gives {format_payload(payload)} to {part}, "
                    f"but it is registered to {registered_part}; "
                    f"correct the file, or forget the marks of {registered_part} first."
                )
        return [row for row in rows if row[0] not in registered_parts]


def _match_part(table: Table, name: str) -> sql.ColumnElement[bool]:
    """Return a condition for the rows of the part `name`. Version 0.1.0 stored names unnormalised."""
    return table.c.part.in_(sorted({name, normalise_part_name(name), unicodedata.normalize("NFD", name)}))


@contextmanager
def _stage_rows(connection: sql.Connection, rows: list[_RegistryRow]) -> Iterator[None]:
    """Hold `rows` in the temporary table `staged` for the block. After an error, the rollback drops it."""
    _staged.create(connection)
    _bulk_insert(connection, "staged (payload, part)", rows)
    yield
    _staged.drop(connection)


def _acquire_registry_lock(connection: sql.Connection) -> int:
    """Lock the `register_state` row with a no-op UPDATE and return its `generation`."""
    no_op_update = state.update().values(generation=state.c.generation)
    return int(connection.execute(no_op_update.returning(state.c.generation)).scalar_one())


def _build_batch_rows(rows: list[_RegistryRow]) -> list[tuple[str, int, bytes]]:
    """Group `rows` into rows of `issued_batches`: part, payload length and concatenated payloads."""
    grouped: dict[tuple[str, int], list[bytes]] = defaultdict(list)
    for payload, part in rows:
        grouped[part, len(payload)].append(payload)
    return [(part, length, b"".join(payloads)) for (part, length), payloads in grouped.items()]


def _bulk_insert(connection: sql.Connection, target: str, rows: Sequence[tuple[object, ...]]) -> None:
    """Insert `rows` into `target`, "table (columns)", with the driver: SQLAlchemy is several times slower."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql(f"INSERT INTO {target} VALUES ({', '.join('?' * len(rows[0]))})", rows)
        return
    with connection.connection.cursor().copy(f"COPY {target} FROM STDIN") as copy:
        for row in rows:
            copy.write_row(row)


def _increment_generation(connection: sql.Connection) -> None:
    connection.execute(state.update().values(generation=state.c.generation + 1))
