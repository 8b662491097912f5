"""Alembic's entry point. `formats.migrate` supplies the connection and its transaction."""

from alembic import context

from fanfold.store.migrate import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
