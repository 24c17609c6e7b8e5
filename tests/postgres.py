"""A real PostgreSQL server on loopback, and fixtures that run a test on each kind of database."""

import contextlib
import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
import sqlalchemy as sa

from orch_db import schema
from orch_db.database import Database
from tests.support import eventually, free_port

PASSWORD = "s3cr3t-w0rd"


def _programs():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    initdb = debian[-1] if debian else shutil.which("initdb")
    return initdb and Path(initdb).resolve().parent


@pytest.fixture(scope="session")
def new_postgres_database():
    """A function that gives the URL of another empty database: an ordinary role's own schema."""
    psycopg = pytest.importorskip("psycopg", reason="needs the extra postgres")
    if not (programs := _programs()):
        pytest.skip("needs PostgreSQL's server programs (Debian: apt-get install postgresql)")
    with tempfile.TemporaryDirectory() as folder:  # not under tmp_path, which only its owner may enter
        options = {"cwd": folder, "stdout": subprocess.DEVNULL}
        Path(folder, "password").write_text(PASSWORD)
        if os.getuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (folder, Path(folder, "password")):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        setup = "-D data -U orch --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync"
        subprocess.run([programs / "initdb", *setup.split()], check=True, **options)
        port = free_port()
        settings = f"-D data -h 127.0.0.1 -p {port} -F -c unix_socket_directories= -c timezone=Asia/Tokyo"

        def connect():
            with contextlib.suppress(psycopg.OperationalError):
                return psycopg.connect(
                    f"postgresql://orch:{PASSWORD}@127.0.0.1:{port}/postgres", autocommit=True
                )

        command = [programs / "postgres", *settings.split()]
        # It stays in the tests' process group, so that what ends them ends it too.
        server = subprocess.Popen(command, stderr=subprocess.DEVNULL, **options)
        try:
            numbers = itertools.count()
            with eventually(connect) as admin:

                def create():
                    name = f"test{next(numbers)}"
                    admin.execute(
                        f"CREATE USER {name} PASSWORD '{PASSWORD}'; CREATE SCHEMA AUTHORIZATION {name}"
                    )
                    return f"postgresql://{name}:{PASSWORD}@127.0.0.1:{port}/postgres"

                yield create
        finally:
            server.send_signal(signal.SIGQUIT)
            server.wait()


@pytest.fixture(params=["sqlite", "postgresql"])
def new_db(request, tmp_path):
    """A function that names another empty database of this kind."""
    if request.param == "postgresql":
        return request.getfixturevalue("new_postgres_database")
    numbers = itertools.count()
    return lambda: str(tmp_path / f"{next(numbers)}.db")


@pytest.fixture
def db(new_db, private_home, monkeypatch):
    """An empty database of each kind in turn, which is also the default one."""
    monkeypatch.setenv("ORCH_DB", location := new_db())
    return location


def execute(db, *statements):
    """Run SQL behind orch's back, and return the last statement's rows."""
    url = db.replace("postgresql:", "postgresql+psycopg:") if "://" in str(db) else f"sqlite:///{db}"
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        results = [connection.execute(sa.text(statement)) for statement in statements]
        return results[-1].all() if results[-1].returns_rows else None


def contents(db, without=()):
    """Every row of every table."""
    with contextlib.closing(Database.open(db)) as database, database.read() as connection:
        return {
            name: connection.execute(
                sa.select(*(each for each in table.c if each.name not in without)).order_by(
                    *table.primary_key
                )
            ).all()
            for name, table in schema.metadata.tables.items()
        }
