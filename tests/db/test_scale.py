"""Reads cost the same on a long history as on a short one, counted in SQLite's own instructions."""

import contextlib
import sqlite3

import pytest

from orch_db import database
from orchestrator.history import compare_model, compare_runs, get_run, history
from orchestrator.store import Store
from tests.store.sample_values import FAILED, cell, outcome, submit


def fill(path, copies):
    """Runs 1 to 3 are rare in every way. Runs 4 and 5 are repeated, each time in a new job."""
    with Store.open(path) as store:
        rare = cell("rare", "pixel", "torch")
        submit(
            store, (rare, outcome()), (rare, FAILED), (cell(device="pixel"), outcome()), tags={"rare": "1"}
        )
        submit(store, (cell(), outcome()), (cell(device="t4"), outcome(worker="t4")), tags={"all": "1"})
    with contextlib.closing(sqlite3.connect(path)) as raw, raw:

        def copy(table, where, **changes):
            changes["uuid"] = "hex(randomblob(16))"
            columns = [changes.get(row[1], row[1]) for row in raw.execute(f"PRAGMA table_info({table})")]
            raw.execute(
                f"WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < {copies})"
                f" INSERT INTO {table} SELECT {', '.join(columns)} FROM c, {table} WHERE {where}"
            )

        copy("jobs", "id = 2", id="id + n")
        copy("runs", "job_id = 2", id="id + 2 * n", job_id="job_id + n")
        copy("tags", "run_id > 3", run_id="run_id + 2 * n")
    return path


@pytest.fixture(scope="module")
def short_and_long(tmp_path_factory):
    return [fill(tmp_path_factory.mktemp("scale") / "orch.db", copies) for copies in (60, 3000)]


FILTERS = [
    {},
    {"model": "resnet50"},
    {"model": "rare", "status": "ok"},
    {"model": "/models/rare.onnx"},
    {"model": "resnet50", "device": "pixel"},
    {"model": "resnet50", "status": "failed"},
    {"device": "pixel", "runtime": "tvm"},
    {"runtime": "torch"},
    {"status": "ok"},
    {"tags": {"all": "1"}},
    {"tags": {"rare": "1"}, "model": "resnet50"},
    {"since": "7d"},
    {"until": "yesterday", "model": "resnet50"},
    {"job": 1, "tags": {"rare": "1"}},
]
READS = {str(given): lambda db, given=given: history(**given, limit=20, db=db) for given in FILTERS} | {
    "show": lambda db: get_run("latest", db=db),
    "compare runs": lambda db: compare_runs(4, 6, db=db),
    "compare model": lambda db: compare_model("resnet50", db=db),
}


@pytest.mark.parametrize("name", READS)
def test_read_does_no_more_work_on_a_long_history(name, short_and_long, monkeypatch):
    connect, steps = database._connect, []

    def counting(uri):
        connection = connect(uri)
        connection.set_progress_handler(lambda: steps.append(1), 1)
        return connection

    monkeypatch.setattr(database, "_connect", counting)
    work = []
    for path in short_and_long:
        steps.clear()
        READS[name](path)
        work.append(len(steps))
    assert 0 < work[1] <= 1.2 * work[0]
