"""The outbox of pending messages, and the processed files of watched directories."""

from alembic import op
from sqlalchemy import Column, Integer, Text

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "outbox",
        Column("id", Integer, primary_key=True),
        Column("receiver", Text, nullable=False, index=True),
        Column("uid", Text, nullable=False),
        Column("body", Text, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "watched",
        Column("folder", Text, primary_key=True),
        Column("file", Text, primary_key=True),
        Column("stamp", Text, nullable=False),
        Column("digest", Text, nullable=False),
    )
