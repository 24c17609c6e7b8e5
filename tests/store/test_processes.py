"""Real processes and threads on one database."""

import contextlib
import os
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from orchestrator.store import Filter, Store, controller
from tests.store.sample_values import cell, outcome, start, submit

PRELUDE = """
import sys
import orch_db.migrations
from orchestrator.store import Store
from tests.store.sample_values import cell, outcome, start, submit
result = outcome()
"""


def python(code):
    return subprocess.Popen(
        [sys.executable, "-c", PRELUDE + code],
        cwd=Path(__file__).parents[2],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def test_processes_that_create_the_database_together_all_store_their_runs(tmp_path):
    code = """
for path in iter(lambda: input("ready\\n"), ""):
    with Store.open(path) as store:
        submit(store, (cell(), result), (cell(), result))
"""
    paths = [tmp_path / f"{number}.db" for number in range(6)]
    with contextlib.ExitStack() as stack:
        writers = [stack.enter_context(python(code)) for _ in range(4)]
        for line in [*paths, ""]:
            assert [writer.stdout.readline() for writer in writers] == ["ready\n"] * 4
            for writer in writers:
                print(line, file=writer.stdin, flush=True)
    for path in paths:
        with Store.open(path) as store:
            assert [store.run(id).outcome for id in range(1, 9)] == [outcome()] * 8


def test_threads_that_end_the_same_run_agree_on_one_outcome():
    with Store.open() as store, ThreadPoolExecutor(8) as pool:
        start(store, cell())
        runs = list(pool.map(lambda ms: store.finish_run(1, outcome(ms)), range(1, 17)))
        assert runs == [store.run(1)] * 16
        jobs = pool.map(lambda _: submit(store, (cell(), outcome()))[0].job, range(16))
        assert sorted(jobs) == list(range(2, 18))


def test_killed_controllers_job_shows_as_interrupted():
    code = """
store = Store.open()
start(store, cell(), cell(), cell())
store.finish_run(1, result)
store.mark_running([2])
input("ready\\n")
"""
    with python(code) as process:
        process.stdout.readline()
        with Store.open() as store:
            assert store.job(1).status == "running"
            process.kill()
            process.wait()
            start(store, cell())
            assert [store.job(id).status for id in (1, 2)] == ["interrupted", "running"]
            shown = [(run.outcome.status, run.outcome.error_code) for run in store.runs_of(1)]
            assert shown == [("ok", None), ("cancelled", "interrupted"), ("cancelled", "interrupted")]
            for status, ids in {"cancelled": [3, 2], "running": [], "queued": [4]}.items():
                assert [run.id for run in store.runs(Filter(status=status))] == ids


def test_reused_pid_is_another_process_but_a_changed_clock_is_not():
    me = controller.this_process()
    assert me["pid"] == os.getpid() and not controller.is_gone(me)
    assert controller.is_gone(me | {"started": me["started"] - 60})
    assert not controller.is_gone(me | {"started": me["started"] - 60, "booted": me["booted"] - 60})
    assert not controller.is_gone(me | {"started": 0, "namespace": "another container's"})


def test_kill_during_writes_leaves_whole_runs():
    code = """
with Store.open() as store:
    while True:
        submit(store, (cell(), result), (cell(), result))
        print(flush=True)
"""
    for delay in (0.003, 0.011, 0.029):
        with python(code) as process:
            process.stdout.readline()
            time.sleep(delay)
            process.kill()
    with Store.open() as store, contextlib.closing(sqlite3.connect(store.name)) as raw:
        assert raw.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        runs = [store.run(run.id).outcome for run in store.runs(Filter())]
    assert len(runs) >= 6 and len(runs) % 2 == 0
    assert all(run == outcome() or (run.error_code, run.rounds) == ("interrupted", ()) for run in runs)
