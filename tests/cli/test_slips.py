"""What orch says to a command or a call that is nearly right."""

from dataclasses import replace
from pathlib import Path

import pytest

import orchestrator
from orchestrator import api
from orchestrator.engine.session import Session
from orchestrator.errors import InputError
from tests import support
from tests.history.made import orch, orch_json, submit
from tests.store.sample_values import cell, outcome


def test_stopping_a_hub_that_is_elsewhere_says_where():
    Path("orch.toml").write_text('[tracker]\nssh = "ci@hub.invalid"\n')
    assert "hub is ci@hub.invalid; run that command there" in support.orch("tracker", "stop").stderr
    assert "run that command there" in support.error_line("tracker", "restart")


def test_a_gate_of_two_numbers_says_how_it_read_them():
    for _ in range(3):
        submit((cell(), outcome()), (cell("bert"), outcome()))
    assert "job 3 to run 2. For job 2, write: --baseline job:2" in orch("gate 3 --baseline 2").stderr
    assert orch("gate 3 --baseline job:2").stderr == ""


def test_a_missing_baseline_is_said_under_the_devices_name_before_any_lease(monkeypatch):
    def listed(session, name, real=Session.listed):
        return [replace(each, info=replace(each.info, runtimes=["tvm"])) for each in real(session, name)]

    monkeypatch.setattr(Session, "listed", listed)
    said = []
    (run,) = orchestrator.submit(
        support.dense_model("m.onnx"), runtimes="onnxruntime", on_progress=said.append
    )
    assert run.outcome.error.startswith('"local" has no onnxruntime: install it')
    assert run.outcome.error_code == "no_runtime" and [each.stage for each in said] == ["note", "done"]


def test_history_takes_a_batch():
    submit((cell(), outcome()), (cell(batch=8), outcome()), v="1")
    assert [run["id"] for run in orch_json("history --batch 8 --tag v=1")["runs"]] == [2]
    assert orch("history --batch 2").stderr == "No runs match.\n"


def test_python_takes_the_command_lines_text(monkeypatch):
    monkeypatch.setattr(api, "submit_request", lambda request, *_: request)
    made = orchestrator.submit("m", batch="1, 2", threads="2", devices="a,b", sustain="5m", max_time="3")
    assert (made.batches, made.threads, made.devices) == ((1, 2), (2,), ("a", "b"))
    assert (made.sustain, made.max_time) == (300, 3)


@pytest.mark.parametrize(
    "option",
    [
        {"batch": "x"},
        {"batch": 1.5},
        {"devices": None},
        {"shapes": "x=1"},
        {"priority": "1"},
        {"tags": ["a"]},
    ],
)
def test_python_names_the_keyword_that_it_cannot_read(option):
    with pytest.raises(InputError, match=f"cannot read {next(iter(option))}=.*; give "):
        orchestrator.submit("resnet18", **option)
