import io

import pytest
from rich.console import Console

from orchestrator import text
from orchestrator.report.terminal.tables import history_table, job_summary
from orchestrator.store import Store
from tests.store.sample_values import FAILED, cell, outcome, submit, wrong


def lines(view, *results, terminal=False):
    with Store.open() as store:
        runs = submit(store, *results)
    console = Console(file=io.StringIO(), width=80, force_terminal=terminal, color_system=None)
    console.print(view(runs), crop=False)
    return console.file.getvalue().splitlines()


def words(shown):
    return [" ".join(line.split()) for line in shown]


def test_summary_ranks_ok_runs_within_each_workload():
    shown = words(
        lines(
            job_summary,
            (cell(), outcome(20)),
            (cell(runtime="onnxruntime"), outcome(10, baseline=True)),
            (cell(device="t4"), wrong(1.234)),
            (cell(device="v100"), FAILED),
            (cell(batch=8), outcome(5)),
        )
    )
    assert shown[2:6] == [
        "2 p4 onnxruntime 10.00 9.98-10.02 100.0 268 passed",
        "1 p4 tvm 20.00 19.95-20.05 50.00 268 passed 1/1/1",
        "3 t4 tvm wrong failed 1/1/1",
        "4 v100 tvm failed",
    ]
    assert [line for line in shown if "x (" in line] == ["tvm on p4 2.00x (2.00-2.00) slower"]
    assert "Run 4 is not ranked (failed)" in shown
    assert "1.234" not in "".join(shown)


def test_schedules_are_named_when_they_differ():
    shown = lines(job_summary, (cell(), outcome()), (cell(schedule="stock"), outcome(900)))
    assert "tvm:auto" in shown[2] and "tvm:stock" in shown[3]


@pytest.mark.parametrize("view", [job_summary, history_table])
def test_long_names_stay_whole(view, monkeypatch):
    monkeypatch.delenv("COLUMNS", raising=False)
    device = "rack-7-" + "x" * 40
    result = (cell("sentence-transformers-all-MiniLM-L6-v2", device), outcome(12345))
    assert any(device in line and "12345" in line for line in lines(view, result))
    folded = lines(view, result, terminal=True)
    assert max(map(len, folded)) <= 80
    assert {device, "12345"} <= set(" ".join(folded).split())


def test_numbers_keep_four_digits_at_any_size():
    assert [text.number(x) for x in (0.00001234, 7.1, 123456.7, 0)] == ["0.00001234", "7.100", "123457", "0"]
