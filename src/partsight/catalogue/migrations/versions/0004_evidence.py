"""Stored files, appended decisions, the search index, compact measurements, and the paths of CAD files."""

import json
import uuid

import sqlalchemy as sql
from alembic import op
from sqlalchemy import BigInteger, Column, DateTime, ForeignKey, Integer, LargeBinary, Text

revision = "0004"
down_revision = "0003"

_BATCH_ROW_COUNT = 2000  # An inspection's JSON takes tens of kilobytes.
_RADIUS_LINE = "position_is_radius = true\n"


def upgrade() -> None:
    op.add_column("revisions", Column("source_paths", Text))
    settings = op.create_table(
        "settings", Column("name", Text, primary_key=True), Column("value", Text, nullable=False)
    )
    op.bulk_insert(settings, [{"name": "catalogue_id", "value": uuid.uuid4().hex}])
    op.drop_index("ix_history_serial")
    _create_details()
    _create_decisions()
    op.create_table(
        "history_files",
        Column("entry", Integer, ForeignKey("history.id"), primary_key=True),
        Column("position", Integer, primary_key=True),
        Column("role", Text, nullable=False),
        Column("name", Text, nullable=False),
        Column("size", BigInteger, nullable=False),
        Column("digest", Text, nullable=False, index=True),
        Column("pruned_at", DateTime(timezone=True)),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "search_rows",
        Column("entry", Integer, primary_key=True, autoincrement=False),
        Column("epoch_us", BigInteger, nullable=False),
        Column("job", Text, nullable=False),
        Column("outcome", Text, nullable=False),
        Column("operator_decision", Text),
        Column("part", Text),
        Column("operator_part", Text),
        Column("serial_digest", LargeBinary, index=True),
        Column("text", Text, nullable=False),
    )
    op.create_table(
        "search_blocks",
        Column("block", Integer, primary_key=True, autoincrement=False),
        Column("tokens", LargeBinary, nullable=False),
    )
    op.create_table(
        "measurement_layouts",
        Column("digest", Text, primary_key=True),
        Column("layout", Text, nullable=False),
    )
    op.create_table(
        "measurement_values",
        Column("entry", Integer, ForeignKey("history.id"), primary_key=True),
        Column("layout", Text, ForeignKey("measurement_layouts.digest"), nullable=False),
        Column("scan_digest", Text, nullable=False),
        Column("operator", Text),
        Column("trial", Text),
        Column("data", LargeBinary, nullable=False),
    )
    # Up to format 0003 a limits file's `position` was a radius; it is now the zone's diameter.
    op.execute(
        sql.text(
            "UPDATE revisions SET limits_toml = :line || limits_toml "
            "WHERE lower(limits_toml) LIKE '%position%'"
        ).bindparams(line=_RADIUS_LINE)
    )


def _create_details() -> None:
    """Create `history_details`, with the payload and the reason from each entry's JSON."""
    from partsight.catalogue.history_entry import extract_payload, extract_reason

    details = op.create_table(
        "history_details",
        Column("entry", Integer, ForeignKey("history.id"), primary_key=True),
        Column("payload", Text),
        Column("reason", Text),
        Column("options", Text),
        Column("version", Text),
        Column("repeat_of", Text),
    )
    connection, last_id = op.get_bind(), 0
    query = sql.text("SELECT id, outcome, evidence FROM history WHERE id > :id ORDER BY id LIMIT :count")
    while rows := connection.execute(query, {"id": last_id, "count": _BATCH_ROW_COUNT}).all():
        records = [(row_id, outcome, json.loads(evidence)) for row_id, outcome, evidence in rows]
        connection.execute(
            details.insert(),
            [
                {
                    "entry": row_id,
                    "payload": extract_payload(record),
                    "reason": extract_reason(outcome, record),
                }
                for row_id, outcome, record in records
            ],
        )
        last_id = rows[-1].id


def _create_decisions() -> None:
    """Create `history_decisions`, with the one decision that an entry could hold."""
    op.create_table(
        "history_decisions",
        Column("id", Integer, primary_key=True),
        Column("entry", Integer, ForeignKey("history.id"), nullable=False, index=True),
        Column("at", DateTime(timezone=True), nullable=False),
        Column("kind", Text, nullable=False),
        Column("operator", Text),
        Column("part", Text),
        Column("serial", Text),
        Column("withdraws", Integer, ForeignKey("history_decisions.id")),
    )
    op.execute(
        "INSERT INTO history_decisions (entry, at, kind, part) "
        "SELECT id, coalesce(decided_at, at), operator_decision, operator_part FROM history "
        "WHERE operator_decision IS NOT NULL ORDER BY id"
    )
