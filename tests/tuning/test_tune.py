"""The whole path: tune, store, and use."""

import json
import signal
from pathlib import Path

import numpy as np
import psutil
import pytest
from onnx import helper

import orchestrator
from orchestrator.compiler.records import META, Choice, TuningRecord
from orchestrator.engine.session import Session
from orchestrator.store import Store
from orchestrator.tuning.tuner import ab_test_seconds
from tests.postgres import execute
from tests.support import ORCH, background, error_line, eventually, orch, orch_json, save_model

AMPLE = ("--budget", "4m")  # --trials ends these tunes


def two_layers(path="two.onnx"):
    rng = np.random.default_rng(0)
    weights = {
        "a": rng.standard_normal((128, 256), "float32"),
        "b": rng.standard_normal((256, 96), "float32"),
    }
    nodes = [helper.make_node("MatMul", ["x", "a"], ["h"]), helper.make_node("MatMul", ["h", "b"], ["y"])]
    return save_model(path, nodes, {"x": [48, 128]}, {"y": [48, 96]}, weights)


def tune(*arguments):
    result = orch_json("tune", *arguments, *AMPLE)
    assert [(run["schedule"], run["check"]["status"]) for run in result["runs"]] == [
        ("default", "passed"),
        ("auto", "passed"),
    ]
    return result["tuned"][0]


def missing(model):
    (found,) = orch_json("tuning", "coverage", model)["coverage"]
    return {each["key"]: each["shapes"] for each in found["kernels"] if each["key"] in found["missing"]}


def put_record(key, choice):
    with Session(None, None, ["local"], offline=True) as session:
        hardware = session.resolve("local").hardware
    with Store.open() as store:
        now = store.jobs()[0].created_at
        store.tuning.put_records(
            [TuningRecord(hardware, key, "other", (), "", choice, 1.0, 0.5, 1, "someone", now)]
        )


def artifact(model):
    (run,) = orchestrator.submit(model, devices="local", max_time=0.05)
    assert run.outcome.check.status == "passed"
    return run.outcome.artifact


def stored_trials(home):
    try:
        return set(execute(home / "orch.db", "SELECT kernel, params, created_at FROM tuning_trials"))
    except Exception:  # the tables are not there yet
        return set()


def test_a_tune_covers_the_kernels_and_ends_with_a_stored_comparison():
    tuned = orch_json("tune", two_layers(), "--budget", "2m", "--trials", "12")
    assert (tuned["tuned"][0]["trials"], len(tuned["tuned"][0]["searched"])) == (12, 2)
    assert [(run["schedule"], run["status"]) for run in tuned["runs"]] == [("default", "ok"), ("auto", "ok")]
    with Store.open() as store:
        records, (_, auto) = store.tuning.records(), store.runs_of(tuned["job"])
    assert sorted(record.kernel for record in records) == tuned["tuned"][0]["searched"]
    in_use = {kernel.key for kernel in auto.outcome.artifact.kernels if kernel.origin == "tuned"}
    assert in_use == {record.kernel for record in records if record.choice}
    (profile,) = orch_json("profile", "--run", auto.id, "--max-time", "0.05")["profiles"]
    assert (profile["run"], profile["artifact"]["sha256"]) == (auto.id, auto.outcome.artifact.sha256)
    assert sorted(kernel["key"] for kernel in profile["kernels"]) == tuned["tuned"][0]["searched"]


@pytest.mark.parametrize("budget", ["soon", "999h"])
def test_a_bad_budget_is_one_line(budget):
    assert budget in error_line("tune", "resnet18", "--budget", budget)


def test_the_budget_sets_aside_what_a_slow_model_needs_for_an_ab_test():
    assert [ab_test_seconds(600, each) for each in (0.001, 0.05, 2.0)] == [6.0, 6.0, 72.0]
    assert ab_test_seconds(10, 0.001) == 1.0


@pytest.mark.slow
def test_an_opencl_device_is_refused_by_tune_and_has_nothing_missing():
    Path("orch.toml").write_text('[devices.cl]\ntarget = "opencl"\nworkers = [{ threads = 1 }]\n')
    assert "only CPU and CUDA kernels can be tuned, not opencl" in error_line("tune", two_layers(), status=1)
    assert missing(two_layers()) == {}


@pytest.mark.slow
def test_only_valid_records_of_its_own_kernels_change_an_artifact():
    model = two_layers()
    untuned = artifact(model)
    first, second = (kernel.key for kernel in untuned.kernels)
    put_record("f" * 24, Choice.of("matmul", {}))
    assert (artifact(model).key, artifact(model).cached) == (untuned.key, True)

    overruns = {"tile": {"rows": 999, "vectors": 1, "lanes": 4}, "block": 1, "prefetch": False}
    put_record(first, Choice.of("matmul", overruns))
    put_record(second, Choice.of(META, {"version": 1, "trace": "nonsense"}))
    assert [kernel.origin for kernel in artifact(model).kernels] == ["ruled", "ruled"]
    (found,) = orch_json("tuning", "coverage", model)["coverage"]
    assert [each["state"] for each in found["kernels"]] == ["stale", "stale"]


@pytest.mark.slow
def test_a_slow_record_is_used_until_a_tune_beats_it():
    from tvm import s_tir

    from orchestrator.compiler.graph.access import Access
    from orchestrator.compiler.graph.specs import MatMul, Spec
    from orchestrator.compiler.schedules import loop_nests, traces

    model = two_layers()
    untuned = artifact(model)
    loops = loop_nests.function(Spec(MatMul(), (Access.dense((48, 128)),), Access.dense((48, 256))))
    put_record(key := untuned.kernels[0].key, traces.choice_of(s_tir.Schedule(traces.module_of(loops))))
    slow = artifact(model)
    assert [kernel.origin for kernel in slow.kernels] == ["tuned", "ruled"]
    assert slow.key != untuned.key

    (change,) = (each for each in tune(model, "--trials", "12")["changes"] if each["key"] == key)
    assert change["rule"] != META
    assert change["after_ms"] < change["before_ms"]
    assert artifact(model).key != slow.key


@pytest.mark.slow
def test_with_one_record_removed_coverage_names_it_and_only_it_is_tuned():
    model = two_layers()
    kernels = missing(model)
    assert len(kernels) == 2
    tune(model, "--trials", "12")
    assert missing(model) == {}
    (key,) = (key for key, shapes in kernels.items() if "256x96" in shapes)
    orch("tuning", "delete", "--kernel", key[:8])
    assert missing(model) == {key: kernels[key]}
    assert tune(model, "--only-missing", "--trials", "6")["searched"] == [key]
    assert missing(model) == {}


@pytest.mark.slow
def test_metaschedule_searches_a_kernel_that_no_rule_covers():
    nodes = [helper.make_node("Conv", ["x", "z"], ["y"])]  # the rules need constant weights
    model = save_model(
        "conv.onnx", nodes, {"x": [1, 16, 34, 34], "z": [16, 16, 3, 3]}, {"y": [1, 16, 32, 32]}
    )
    assert [change["rule"] for change in tune(model, "--trials", "18")["changes"]] == [META]
    assert [kernel.origin for kernel in artifact(model).kernels] == ["tuned"]


@pytest.mark.slow
def test_an_interrupted_tune_keeps_its_trials_and_goes_on(private_home):
    model = two_layers()
    with background(ORCH, "tune", model, *AMPLE) as process:
        eventually(lambda: stored_trials(private_home), 200)
        process.send_signal(signal.SIGTERM)  # as Ctrl-C, which a background shell would ignore
        assert process.wait(60) == 130
    before = stored_trials(private_home)
    tuned = tune(model, "--trials", "6")
    assert (tuned["earlier_trials"], tuned["trials"]) == (len(before), 6)
    assert len(stored_trials(private_home)) == len(before) + 6


@pytest.mark.slow
def test_a_worker_killed_in_a_lease_costs_no_stored_trial_and_the_tune_ends(private_home):
    Path("orch.toml").write_text("[devices.pair]\nworkers = [{ threads = 1 }, { threads = 1 }]\n")
    with background(ORCH, "tune", two_layers(), *AMPLE, "--trials", "120", "--json") as process:
        before = eventually(lambda: stored_trials(private_home), 200)

        def leased_worker():
            """A worker listens, and has a forker, a session, another forker and a task below it."""
            for each in psutil.Process(process.pid).children(recursive=True):
                listens = any(c.status == psutil.CONN_LISTEN for c in each.net_connections())
                if listens and len(each.children(recursive=True)) == 4:
                    return each

        eventually(leased_worker, 200).kill()
        output, errors = process.communicate(timeout=280)
    assert process.returncode == 0, errors
    assert json.loads(output)["tuned"][0]["trials"] == 120
    assert {row[:2] for row in before} < {row[:2] for row in stored_trials(private_home)}
    log = (private_home / "logs" / "jobs.log").read_text()
    assert log.count("serving") == 3
    assert len({line.split()[2] for line in log.splitlines() if "tuning two" in line}) == 2


@pytest.mark.slow
def test_a_benchmark_goes_ahead_of_a_waiting_tune(model, private_home):
    from orch_worker.server.handshake import dial
    from orch_worker.tracker_client import TrackerClient
    from orchestrator.fleet import directory
    from tests.support import free_port

    address = ("127.0.0.1", free_port())
    Path("orch.toml").write_text(
        f"[tracker]\nport = {address[1]}\n[devices.one]\nworkers = [{{ threads = 1 }}]\n"
    )
    orch("workers", "up")
    try:
        eventually(lambda: directory.read(address)["one"].free)
        with TrackerClient(address) as tracker:
            tracker.request("one", "test", 0)
            host, port, match_key = eventually(lambda: tracker.grant(1))
        with dial((host, port), match_key), background(ORCH, "tune", model, *AMPLE):
            eventually(lambda: directory.read(address)["one"].queue, 200)
            with background(ORCH, "submit", model):
                queue = eventually(lambda: (q := directory.read(address)["one"].queue)[1:] and q, 200)
        assert ["tuning" in holder for holder in queue] == [False, True]
    finally:
        orch("tracker", "stop")


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_tune_on_a_card_times_its_candidates_and_passes_the_check(precision):
    tuned = tune(two_layers(), "--devices", "gpu", "--precision", precision, "--trials", "48")
    assert (tuned["trials"], tuned["failed_trials"]) == (48, 0)
