"""The history's search index, which needs no database extension.

`search_rows` has one narrow row for each entry, with its case-folded text. `search_blocks` has the distinct
tokens of each complete block of entries, compressed, so that a substring search skips most rows.
"""

import hashlib
import re
import unicodedata
from collections.abc import Iterator
from compression import zstd
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from itertools import chain, islice
from typing import Any

import sqlalchemy as sql

from partsight.catalogue.schema import convert_to_utc, history, history_details, search_blocks, search_rows
from partsight.errors import InputError
from partsight.files.tables.csv_io import escape_controls

type TimeBound = str | date | datetime

JOBS = ("identify", "inspect", "read")
_DECISIONS = ("picked", "rejected")
OUTCOMES = ("pass", "fail", "incomplete", "identified", "ambiguous", "unknown", "read", "unread", *_DECISIONS)
_BLOCK_ENTRY_COUNT = 1000  # Part of the stored format. A block's rows are searched in under a millisecond.
_MAX_BLOCKS_PER_RANGE = 64  # Bounds the blocks that are tested before the first rows are returned.
_PROBED_BLOCK_COUNT = 4  # If a range's newest blocks all match, testing the rest would skip few rows.
_TOKEN_SEPARATOR = re.compile(r"[\n/\\]")  # Splitting at these stores a directory's name once in a block.
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SOURCE_QUERY = sql.select(
    *history.c["id", "at", "job", "file", "outcome", "part", "serial", "operator_decision", "operator_part"],
    history_details.c.payload,
).join_from(history, history_details)


@dataclass(frozen=True, slots=True, kw_only=True)
class HistoryFilter:
    """The conditions that an entry must all satisfy. None or an empty string imposes none."""

    search: str | None = None  # A substring of a serial, payload, part or file name, in any letter case.
    part: str | None = None  # Exactly the result's part, or the one that an operator picked.
    serial: str | None = None
    job: str | None = None  # One of `JOBS`.
    outcome: str | None = None  # One of `OUTCOMES`.
    since: TimeBound | None = None  # A date or a time, by default in the local time zone.
    until: TimeBound | None = None  # Inclusive: a date includes that whole day.

    def build_conditions(self) -> list[sql.ColumnElement[bool]]:
        """Return the SQL conditions on `search_rows`, cheapest first. Raise `InputError` for a bad value."""
        columns, conditions = search_rows.c, []
        if self.serial:
            conditions.append(columns.serial_digest == _hash_serial(escape_controls(self.serial)))
        if self.since:
            conditions.append(columns.epoch_us >= _parse_time_bound("since", self.since, time.min))
        if self.until:
            conditions.append(columns.epoch_us <= _parse_time_bound("until", self.until, time.max))
        if self.outcome:
            outcome = _parse_choice("outcome", self.outcome, OUTCOMES)
            conditions.append(columns["operator_decision" if outcome in _DECISIONS else "outcome"] == outcome)
        if self.job:
            conditions.append(columns.job == _parse_choice("job", self.job, JOBS))
        if self.part:
            names = [unicodedata.normalize(form, escape_controls(self.part)) for form in ("NFC", "NFD")]
            names = sorted({*names, escape_controls(self.part)})
            conditions.append(columns.part.in_(names) | columns.operator_part.in_(names))
        if self.search_term:
            conditions.append(columns.text.contains(self.search_term, autoescape=True))
        return conditions

    @property
    def search_term(self) -> str:
        """`search` in the form of the indexed text."""
        return _fold_text((self.search or "").strip())


def find_row_ids(
    connection: sql.Connection, criteria: HistoryFilter, before_id: int | None, limit: int
) -> list[int]:
    """Return up to `limit` row ids of `history` below `before_id` that satisfy `criteria`, descending."""
    query = sql.select(search_rows.c.entry).where(*criteria.build_conditions())
    end_id = _read_last_id(connection) + 1 if before_id is None else before_id
    term = "" if criteria.serial else criteria.search_term  # The index on the serial is more selective.
    row_ids: list[int] = []
    for start, stop in _iterate_candidate_ranges(connection, term, end_id):
        range_query = query.where(search_rows.c.entry >= start, search_rows.c.entry < stop)
        row_ids += connection.scalars(
            range_query.order_by(search_rows.c.entry.desc()).limit(limit - len(row_ids))
        )
        if len(row_ids) == limit:
            break
    return row_ids


def index_new_entries(connection: sql.Connection) -> None:
    """Index the entries after the last indexed one. The caller holds the write lock."""
    last_id = _read_last_id(connection)
    first_open_block = last_id // _BLOCK_ENTRY_COUNT
    query = _SOURCE_QUERY.order_by(history.c.id).limit(_BLOCK_ENTRY_COUNT)
    while rows := connection.execute(
        query.where(history.c.id > last_id, history_details.c.entry > last_id)
    ).all():
        connection.execute(search_rows.insert(), [_build_search_row(row) for row in rows])
        last_id = rows[-1].id
    for block in range(first_open_block, last_id // _BLOCK_ENTRY_COUNT):
        connection.execute(search_blocks.insert(), {"block": block, "tokens": _pack_block(connection, block)})


def reindex_entry(connection: sql.Connection, row_id: int) -> None:
    """Update the index after a change to the `history` row `row_id`. The caller holds the write lock."""
    row = _build_search_row(connection.execute(_SOURCE_QUERY.where(history.c.id == row_id)).one())
    connection.execute(search_rows.update().where(search_rows.c.entry == row_id).values(row))
    block = row_id // _BLOCK_ENTRY_COUNT
    connection.execute(
        search_blocks.update()
        .where(search_blocks.c.block == block)
        .values(tokens=_pack_block(connection, block))
    )


def convert_to_epoch_us(timestamp: datetime) -> int:
    """Return the aware `timestamp` as `search_rows.epoch_us` holds it."""
    return (timestamp - _EPOCH) // timedelta(microseconds=1)


def _iterate_candidate_ranges(
    connection: sql.Connection, term: str, end_id: int
) -> Iterator[tuple[int, int]]:
    """Yield descending half-open ranges of row ids below `end_id`, outside which no text contains `term`."""
    tokens = [token.encode() for token in _TOKEN_SEPARATOR.split(term) if token]
    if not tokens:
        yield 0, end_id
        return
    for stop in range((end_id - 1) // _BLOCK_ENTRY_COUNT + 1, 0, -_MAX_BLOCKS_PER_RANGE):
        start = max(stop - _MAX_BLOCKS_PER_RANGE, 0)
        query = search_blocks.select().where(search_blocks.c.block >= start, search_blocks.c.block < stop)
        packed_blocks = {row.block: row.tokens for row in connection.execute(query)}
        candidates = (
            block
            for block in reversed(range(start, stop))
            if block not in packed_blocks or _contains_tokens(packed_blocks[block], tokens)
        )
        probed_blocks = list(islice(candidates, _PROBED_BLOCK_COUNT))
        if probed_blocks[_PROBED_BLOCK_COUNT - 1 :] == [stop - _PROBED_BLOCK_COUNT]:
            yield start * _BLOCK_ENTRY_COUNT, min(stop * _BLOCK_ENTRY_COUNT, end_id)
            continue
        runs: list[list[int]] = []
        for block in chain(probed_blocks, candidates):
            if runs and runs[-1][0] == block + 1:
                runs[-1][0] = block
            else:
                runs.append([block, block + 1])
        for first_block, stop_block in runs:
            yield first_block * _BLOCK_ENTRY_COUNT, min(stop_block * _BLOCK_ENTRY_COUNT, end_id)


def _contains_tokens(packed_block: bytes, tokens: list[bytes]) -> bool:
    text = zstd.decompress(packed_block)
    return all(token in text for token in tokens)


def _read_last_id(connection: sql.Connection) -> int:
    return int(connection.scalar(sql.select(sql.func.max(search_rows.c.entry))) or 0)


def _build_search_row(row: sql.Row[*tuple[Any, ...]]) -> dict[str, Any]:
    """Return the `search_rows` values for a `row` of `_SOURCE_QUERY`."""
    serial = None if row.payload and (row.serial or "") in row.payload else row.serial
    texts = row.payload, serial, row.part, row.operator_part, row.file
    return {
        "entry": row.id,
        "epoch_us": convert_to_epoch_us(convert_to_utc(row.at)),
        "job": row.job,
        "outcome": row.outcome,
        "operator_decision": row.operator_decision,
        "part": row.part,
        "operator_part": row.operator_part,
        "serial_digest": _hash_serial(row.serial) if row.serial else None,
        "text": "\n".join(_fold_text(text) for text in texts if text),
    }


def _pack_block(connection: sql.Connection, block: int) -> bytes:
    """Return the compressed distinct tokens of the entries in `block`."""
    first_id = block * _BLOCK_ENTRY_COUNT
    is_in_block = search_rows.c.entry.between(first_id, first_id + _BLOCK_ENTRY_COUNT - 1)
    text = "\n".join(connection.scalars(sql.select(search_rows.c.text).where(is_in_block)))
    return zstd.compress("\n".join(sorted(set(_TOKEN_SEPARATOR.split(text)))).encode())


def _fold_text(text: str) -> str:
    """Return `text` without control characters, and without differences of letter case or composition."""
    return unicodedata.normalize("NFC", escape_controls(text).casefold())


def _hash_serial(serial: str) -> bytes:
    return hashlib.blake2b(serial.encode(), digest_size=16).digest()


def _parse_choice(name: str, value: str, choices: tuple[str, ...]) -> str:
    """Return `value` of the parameter `name` in lower case, or raise unless it is in `choices`."""
    if (choice := value.strip().lower()) not in choices:
        raise InputError(f"{name}={value!r} is invalid; give one of {', '.join(choices)}.")
    return choice


def _parse_time_bound(name: str, value: TimeBound, time_of_day: time) -> int:
    """Return `value` of the parameter `name` in microseconds since 1970. A date takes `time_of_day`."""
    try:
        bound: date = _parse_iso_text(value.strip()) if isinstance(value, str) else value
        timestamp = bound if isinstance(bound, datetime) else datetime.combine(bound, time_of_day)
        return convert_to_epoch_us(timestamp.astimezone())
    except ValueError, OverflowError, OSError, TypeError:
        raise InputError(
            f"{name}={value!r} is invalid; give a date or time such as 2027-01-31 or 2027-01-31T14:00."
        ) from None


def _parse_iso_text(text: str) -> date:
    return (date if len(text) <= len("2027-01-31") else datetime).fromisoformat(text.upper())
