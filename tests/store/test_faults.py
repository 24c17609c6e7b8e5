"""A database that cannot be used gets one line, and stays as it was."""

import contextlib
import os
import sqlite3
import tempfile
from pathlib import Path

import pytest

from orch_db import database
from orchestrator.errors import InputError
from orchestrator.history import history
from orchestrator.store import Store
from orchestrator.values import Phases, Round
from tests.store.sample_values import cell, outcome, start, submit


def filled(path):
    with Store.open(path) as store:
        submit(store, (cell(), outcome()))
    return path


def execute(path, sql):
    with contextlib.closing(sqlite3.connect(path)) as raw:
        raw.executescript(sql)


def write_to(path):
    with Store.open(path) as store:
        start(store, cell())


def refused(use, path, words):
    before = path.read_bytes()
    with pytest.raises(InputError, match=words) as error:
        use(path)
    assert "\n" not in str(error.value) and str(path) in str(error.value)
    assert path.read_bytes() == before


SPOILED = {
    "text": (lambda path: path.write_text("model,ms\n" * 50), "not an orch database"),
    "one byte": (lambda path: path.write_text("\n"), "not an orch database"),
    "foreign": (lambda path: execute(path, "CREATE TABLE runs (id)"), "not an orch database"),
    "newer": (lambda path: execute(filled(path), "UPDATE orch_version SET version_num = '9999'"), "newer"),
    "cut short": (lambda path: os.truncate(filled(path), 20_000), "damaged"),
}


@pytest.mark.parametrize("use", [write_to, lambda path: history(db=path)])
@pytest.mark.parametrize("kind", SPOILED)
def test_unusable_file_is_refused_untouched(tmp_path, kind, use):
    spoil, words = SPOILED[kind]
    spoil(tmp_path / "x.db")
    refused(use, tmp_path / "x.db", words)
    assert [path.name for path in tmp_path.iterdir()] == ["x.db"]


def test_damaged_value_is_reported(tmp_path):
    execute(filled(tmp_path / "x.db"), "UPDATE runs SET warnings = '[{'")
    refused(lambda path: history(db=path), tmp_path / "x.db", "damaged")


def test_locked_database_refuses_a_writer_and_serves_a_reader(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "LOCK_WAIT_S", 0.05)
    path = filled(tmp_path / "x.db")
    with contextlib.closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        refused(write_to, path, "locked by another program")
        assert len(history(db=path)) == 1


@contextlib.contextmanager
def without_privilege():
    """Root may write to anything."""
    if os.getuid() != 0:
        yield
        return
    os.setreuid(65534, 0)
    try:
        yield
    finally:
        os.setreuid(0, 0)


def test_read_only_database_refuses_a_writer_and_serves_a_reader():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        path = filled(Path(folder, "x.db"))
        path.chmod(0o444)
        with without_privilege():
            refused(write_to, path, "read-only")
            assert len(history(db=path)) == 1
        assert list(Path(folder).iterdir()) == [path]


def test_full_disk_loses_nothing_that_was_stored(tmp_path, monkeypatch):
    path, connect = filled(tmp_path / "x.db"), database._connect
    write_to(path)

    def cramped(uri):
        connection = connect(uri)
        connection.execute("PRAGMA max_page_count = 1")  # SQLite then reports a full disk instead of growing
        return connection

    def finish(path):
        with Store.open(path) as store:
            store.finish_run(2, outcome(rounds=(Round((1.0,) * 50_000, 1, Phases(), 0.0),)))

    monkeypatch.setattr(database, "_connect", cramped)
    refused(finish, path, "disk is full")
    assert [run.outcome.status for run in history(db=path)] == ["queued", "ok"]


@pytest.mark.parametrize(
    ("db", "words"),
    [
        (".", "not a file"),
        ("file/x.db", "cannot be opened"),
        ("://", "malformed"),
        ("sqlite://", "must name a file"),
        ("nosuch://user:secret@/x?password=secret", "of a kind that orch cannot use"),
    ],
)
def test_bad_location_names_its_fault_and_no_password(db, words):
    Path("file").touch()
    with pytest.raises(InputError, match=words) as error:
        Store.open(db)
    assert "secret" not in str(error.value)


def test_reading_creates_nothing(tmp_path):
    (tmp_path / "empty.db").touch()
    assert history(db=tmp_path / "a/b.db") == history(db=tmp_path / "empty.db") == []
    assert [(path.name, path.stat().st_size) for path in tmp_path.iterdir()] == [("empty.db", 0)]
