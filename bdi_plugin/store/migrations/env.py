"""Alembic's entry point. It runs inside the transaction and the lock that `Database` holds."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table="bdi_version")
context.run_migrations()
