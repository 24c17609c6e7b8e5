"""SQL, tags, deleting, backups and upgrades, on each kind of database."""

import re
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from orch_db import backups, database
from orch_db.passwords import hide_passwords
from orchestrator import list_runs, to_records
from orchestrator.errors import InputError
from orchestrator.store import Filter, Store, sql
from orchestrator.store.archive import Selection
from orchestrator.values import is_missing
from tests.postgres import PASSWORD, contents, execute
from tests.store.sample_history import fill
from tests.store.sample_values import cell, outcome, start, submit
from tests.store.test_faults import without_privilege

VIEWS = ("v_runs", "v_jobs", "v_tags", "v_rounds")


@pytest.fixture
def store(db):
    fill()
    with Store.open() as opened:
        yield opened


@pytest.fixture
def shared_folder():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        yield Path(folder)


def select(store, text):
    with store.archive.query(text) as (names, rows):
        return [dict(zip(names, map(sql.value, row), strict=True)) for row in rows]


def make_older(db):
    views = (f"DROP VIEW {view}" for view in VIEWS)
    indexes = (
        f"DROP INDEX ix_{name}" for name in ("jobs_time", "runs_workload", "runs_artifact", "runs_worker")
    )
    tables = (f"DROP TABLE {name}" for name in ("tuning_records", "tuning_trials", "profiles"))
    columns = (f"ALTER TABLE runs DROP COLUMN {name}" for name in ("top5", "pairing"))
    execute(db, *views, *indexes, *tables, *columns, "UPDATE orch_version SET version_num = '0001'")


def test_views_are_documented_and_agree_with_the_flat_records(store):
    docs = (Path(__file__).parents[2] / "docs/reference/formats.md").read_text(encoding="utf-8")
    for view in VIEWS:
        assert [name for name in select(store, f"SELECT * FROM {view}")[0] if f"`{name}`" not in docs] == []
    rows = select(store, "SELECT * FROM v_runs WHERE created_at > '2020-01-01' ORDER BY id DESC")
    for row, record in zip(rows, to_records(list_runs()), strict=True):
        for name in ("created_at", "ended_at"):
            record[name] = sql.value(record[name].replace(tzinfo=None))
        assert len(shared := row.keys() & record.keys()) == 49
        assert {name: row[name] for name in shared} == {name: record[name] for name in shared}
    query = "SELECT sum(sample_count) AS n FROM v_rounds JOIN v_tags USING (run) WHERE value LIKE '1.%' -- :x"
    assert select(store, query) == [{"n": 105}]


def test_a_run_under_load_shows_what_was_served_and_a_requests_time(store, db):
    execute(db, """UPDATE runs SET telemetry = '{"load": {"served_per_s": 12.5}}'""")
    execute(db, "UPDATE workloads SET batch = 4")
    rows = select(store, "SELECT * FROM v_runs WHERE status = 'ok'")
    assert {row["batch"] for row in rows} == {4}
    assert all((row["throughput_per_s"], row["per_item_ms"]) == (12.5, row["median_ms"]) for row in rows)


def test_the_database_refuses_every_statement_that_does_more_than_read(store, db, tmp_path):
    before = contents(db)
    for text in (
        "DELETE FROM tags",
        "WITH gone AS (DELETE FROM tags RETURNING 1) SELECT * FROM gone",
        "WITH x AS (SELECT 1) DELETE FROM tags",
        "SELECT 1; DELETE FROM tags",
        "SELECT 1; COMMIT; DELETE FROM tags",
        "SELECT * INTO copied FROM tags",
        "DROP VIEW v_tags",
        "CREATE TEMP TABLE t (a int)",
        "COMMIT",
        f"ATTACH '{tmp_path}/made.db' AS other",
        f"VACUUM INTO '{tmp_path}/made.db'",
        "PRAGMA query_only = OFF",
        "PRAGMA journal_mode = DELETE",
        "UPDATE sqlite_master SET sql = ''",
        "COPY tags TO STDOUT",
        "SET TRANSACTION READ WRITE",
        "SELECT setval('runs_id_seq', 1)",
        "SELECT set_config('transaction_read_only', 'off', true)",
    ):
        with pytest.raises(InputError, match="give one SELECT") as error:
            select(store, text)
        assert "\n" not in str(error.value)
    assert contents(db) == before and not (tmp_path / "made.db").exists()
    assert submit(store, (cell(), outcome()))[0].id == 8


def test_tags_are_set_replaced_and_removed(store):
    assert store.archive.tag(
        Selection(Filter(tags={"release": "1.4"})), {"release": "1.5", "x": "'; --"}
    ) == [
        1,
        2,
        3,
    ]
    store.archive.tag(Selection(ids=(1,)), {}, ["x"])
    assert [run.tags for run in list_runs(tags={"release": "1.5"}, since="1h")[1:]] == [
        {"release": "1.5", "x": "'; --"},
        {"release": "1.5"},
    ]


def test_deleting_takes_all_that_only_those_runs_used(store, db):
    kept = store.run(1)
    store.archive.delete(store.archive.deletable(Selection(ids=tuple(range(2, 8)))))
    counts = {name: len(rows) for name, rows in contents(db).items() if rows}
    one_each = dict.fromkeys(("jobs", "runs", "tags", "workloads", "artifacts", "workers"), 1)
    assert counts == one_each | {"rounds": 5} and store.run(1) == kept


def test_runs_of_a_running_job_are_never_deleted(store):
    agreed = store.archive.deletable(Selection(ids=(1, 6)))
    store.reopen(3, is_missing)
    for attempt in (lambda: store.archive.delete(agreed), lambda: store.archive.deletable(Selection())):
        with pytest.raises(InputError, match="orch cancel 3"):
            attempt()
    assert len(list_runs()) == 7


def test_backup_is_a_whole_database_of_what_was_committed(store, db, tmp_path):
    with store.write() as connection:
        connection.exec_driver_sql("DELETE FROM tags")
        path = store.archive.backup(tmp_path / "copy.db")
        connection.rollback()
    assert contents(path) == contents(db) and contents(db)["tags"]
    with pytest.raises(InputError, match="exists"):
        store.archive.backup(path)
    with pytest.raises(InputError, match="cannot be backed up"):
        store.archive.backup(tmp_path / "absent/copy.db")
    assert store.archive.backup() != store.archive.backup()


def test_older_database_is_backed_up_once_and_then_upgraded(db, tmp_path, caplog):
    fill()
    before = contents(db)
    make_older(db)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: len(list_runs()), range(3))) == [7] * 3
    [saved] = tmp_path.rglob("*.bak")
    assert str(saved) in caplog.text and PASSWORD not in caplog.text
    assert execute(saved, "SELECT * FROM orch_version") == [("0001",)]
    assert execute(db, "SELECT count(*) FROM v_runs") == [(7,)]
    assert contents(db) == contents(saved) == before


def test_without_a_backup_there_is_no_upgrade(db, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    fill()
    make_older(db)
    monkeypatch.setattr(backups.os, "fsync", full_disk)
    with pytest.raises(InputError, match=r"cannot be backed up.*No space left"):
        Store.open()
    assert execute(db, "SELECT * FROM orch_version") == [("0001",)]
    assert not [*tmp_path.rglob("*.bak"), *tmp_path.rglob(".orch-*")]


def test_older_database_that_is_read_only_is_read_as_it_is(shared_folder):
    fill(path := shared_folder / "x.db")
    make_older(path)
    path.chmod(0o444)
    with without_privilege(), Store.open(path, create=False) as store:
        assert len(select(store, "SELECT id FROM v_runs")) == 7
        with pytest.raises(InputError, match="read-only"):
            store.archive.tag(Selection(), {"a": "b"})
    assert list(shared_folder.iterdir()) == [path]


@pytest.mark.parametrize(
    ("change", "words"),
    [("UPDATE orch_version SET version_num = '9999'", "newer"), ("DROP TABLE orch_version", "not an orch")],
)
def test_newer_or_foreign_database_is_refused_untouched(db, tmp_path, change, words):
    fill()
    execute(db, change)
    with pytest.raises(InputError, match=words):
        Store.open()
    assert execute(db, "SELECT count(*) FROM v_runs") == [(7,)] and not list(tmp_path.rglob("*.bak"))


def test_writer_that_waits_too_long_is_told_and_a_reader_does_not_wait(db, monkeypatch):
    monkeypatch.setattr(database, "LOCK_WAIT_S", 0.05)
    with Store.open() as store, store.write():
        with pytest.raises(InputError, match="locked by another program"):
            start(store, cell())
        assert list_runs() == []


def test_faults_of_a_server_name_their_cause_and_no_password(new_postgres_database, monkeypatch):
    url = new_postgres_database()
    bare = url.replace(f":{PASSWORD}", "")

    def fault(db):
        with pytest.raises(InputError) as error:
            Store.open(db)
        assert not re.search("s3cr3t|w0rd|\n", f"{error.value} {hide_passwords(db)}")
        return str(error.value)

    assert "password authentication failed" in fault(url.replace(PASSWORD, "w0rd/s3cr3t"))
    assert "password authentication failed" in fault(f"{bare}?password=s3cr3t")
    assert "does not exist" in fault(f"{url}_absent")
    assert "%40" in fault(url.replace(PASSWORD, "s3cr3t@w0rd")) and "%40" in fault(
        f"{bare}?password=s3cr3t@w0rd"
    )
    assert "malformed" in fault(url.replace("://", ":/")) and "malformed" in fault("dbname=x password=s3cr3t")
    execute(url, "CREATE TABLE mine (id int)")
    assert "not an orch database" in fault(url)
    assert "no schema has been selected" in fault(f"{url}?options=-csearch_path%3Dabsent")
    execute(url, "DROP TABLE mine")
    for spelling in ("postgres", "PostgreSQL", "postgresql+psycopg2"):
        Store.open(url.replace("postgresql", spelling)).close()
    monkeypatch.setitem(sys.modules, "psycopg", None)
    assert "pip install '.[postgres]'" in fault(url)
