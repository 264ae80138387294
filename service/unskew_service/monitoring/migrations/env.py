"""Alembic's entry point. It runs inside the transaction that `Database` has opened and locked."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table="unskew_schema_version")
context.run_migrations()
