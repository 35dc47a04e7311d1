"""Alembic's entry point. It runs the migrations in the transaction that `database/migrate.py` has opened."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
