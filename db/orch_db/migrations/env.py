"""Alembic runs this file, with the connection that `upgrade` was given."""

from alembic import context

from orch_db import schema

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=schema.metadata,
    version_table=schema.VERSION_TABLE,
    transactional_ddl=True,
)
context.run_migrations()
