"""Alembic's migrations, one file each under versions/."""

import threading
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config

_one_at_a_time = threading.Lock()  # Alembic keeps its context in a global


def config(connection: sa.Connection | None = None) -> Config:
    settings = Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    return settings


def upgrade(connection: sa.Connection, revision: str = "head") -> None:
    """Bring the schema up to date, inside the caller's transaction."""
    with _one_at_a_time:
        command.upgrade(config(connection), revision)
