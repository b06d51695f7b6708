"""The transactional outbox: result messages, stored until their destination acknowledges them."""

from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sql

from partsight.catalogue.database import Database
from partsight.catalogue.schema import metadata

outbox = sql.Table(
    "outbox",
    metadata,
    sql.Column("id", sql.Integer, primary_key=True),
    sql.Column("receiver", sql.Text, nullable=False, index=True),  # The URL, without credentials.
    sql.Column("uid", sql.Text, nullable=False),
    sql.Column("body", sql.Text, nullable=False),
    sqlite_autoincrement=True,  # A late acknowledgement of a reused id would delete the wrong message.
)


@dataclass(frozen=True, slots=True)
class OutboxMessage:
    """A pending message for one destination."""

    row_id: int  # The row id, which increases with insertion order.
    id: str  # Of the result; the same for all destinations.
    body: str  # JSON.


class Outbox:
    """The `outbox` table: a durable queue for each destination."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def enqueue_message(self, destinations: Sequence[str], result_id: str, body: str) -> None:
        """Enqueue `body` for each of `destinations`, joining the caller's write transaction if any."""
        rows = [{"receiver": receiver, "uid": result_id, "body": body} for receiver in destinations]
        with self._database.begin_write() as connection:
            connection.execute(outbox.insert(), rows)

    def list_messages(self, destination: str, after_row_id: int, limit: int) -> list[OutboxMessage]:
        """Return up to `limit` messages for `destination` with a row id above `after`, oldest first."""
        query = sql.select(outbox.c.id, outbox.c.uid, outbox.c.body).order_by(outbox.c.id).limit(limit)
        with self._database.connect() as connection:
            rows = connection.execute(
                query.where(outbox.c.receiver == destination, outbox.c.id > after_row_id)
            )
            return [OutboxMessage(*row) for row in rows]

    def remove_messages(self, messages: Sequence[OutboxMessage]) -> None:
        """Delete the acknowledged `messages`."""
        if messages:
            with self._database.begin_write() as connection:
                connection.execute(
                    outbox.delete().where(outbox.c.id.in_([message.row_id for message in messages]))
                )

    def count_messages(self) -> dict[str, int]:
        """Return the number of pending messages for each destination."""
        query = sql.select(outbox.c.receiver, sql.func.count()).group_by(outbox.c.receiver)
        with self._database.connect() as connection:
            return {row[0]: row[1] for row in connection.execute(query)}
