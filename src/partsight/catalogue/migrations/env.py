"""Alembic's entry point. `Database` passes in a connection that holds the write lock."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
