"""`orch submit` through a real tracker and real workers."""

import os
import platform
import resource
import signal
from pathlib import Path

import numpy as np
import psutil
import pytest
from onnx import helper

import orchestrator
from orch_worker.host import cores, locks
from orch_worker.host.cache import Cache
from tests.support import (
    ORCH,
    QUICK,
    alive,
    background,
    dense_model,
    error_line,
    eventually,
    listening_addresses,
    orch,
    orch_json,
    save_model,
    submit,
)

TWO_DEVICES = Path(__file__).parents[2] / "configs" / "cores.toml"


@pytest.mark.skipif(len(cores.physical()) < 2, reason="needs two cores")
def test_two_devices_and_two_runtimes_give_four_checked_runs(tmp_path):
    model = dense_model(tmp_path / "dense.onnx")
    done = orch(
        "submit", model, *QUICK, "--config", TWO_DEVICES, "--runtimes", "tvm,onnxruntime", "--tag", "a=b c"
    )
    runs = orch_json("history", "--tag", "a=b c")["runs"]
    assert sorted((run["device"], run["runtime"], run["worker"]["threads"]) for run in runs) == [
        ("one-core", "onnxruntime", 1),
        ("one-core", "tvm", 1),
        ("two-core", "onnxruntime", 2),
        ("two-core", "tvm", 2),
    ]
    for run in runs:
        latency = run["latency_ms"]
        assert (run["status"], run["check"]["status"]) == ("ok", "passed")
        assert 0 < latency["ci_low"] <= latency["median"] <= latency["ci_high"]
        assert run["command"].startswith("orch submit") and run["command"].endswith("--tag 'a=b c'")
    assert done.stderr.count("build ") == 1
    assert max(map(len, done.stdout.splitlines())) <= 80 and "\x1b" not in done.stdout + done.stderr


def test_a_repeat_neither_builds_nor_uploads_and_new_weights_do_both(tmp_path):
    def run(seed):
        (only,) = orchestrator.submit(dense_model(tmp_path / "dense.onnx", seed), max_time=0.2)
        return only

    first, repeat, retrained = run(0), run(0), run(1)
    assert [each.outcome.artifact.cached for each in (first, repeat, retrained)] == [False, True, False]
    assert [each.outcome.uploaded_bytes > 0 for each in (first, repeat, retrained)] == [True, False, True]
    assert [run.id for run in orchestrator.list_runs(model="dense")] == [retrained.id, repeat.id, first.id]
    stored = orchestrator.get_run(first.id).outcome
    assert len(stored.rounds) >= 5 and all(each.samples_ms for each in stored.rounds)
    assert all(time > 0 for time in vars(stored.measurement.phases_ms).values())


def test_damaged_caches_are_rebuilt_and_never_timed(tmp_path, private_home):
    model = dense_model(tmp_path / "dense.onnx")
    submit(model)
    for pattern in ("cache/entries/*.so", "cache/entries/*.reference.npz", "worker-cache/entries/*"):
        for path in private_home.glob(pattern):
            path.write_bytes(path.read_bytes()[:-100])
    (run,) = submit(model)
    assert run["check"]["status"] == "passed"
    assert not run["artifact"]["cached"] and run["artifact"]["uploaded_bytes"] > 0


def test_baseline_rounds_interleave_with_ours(model):
    said = []
    runs = orchestrator.submit(model, runtimes=["tvm", "onnxruntime"], max_time=0.2, on_progress=said.append)
    order = [progress.subject for progress in said if progress.stage == "rounds"]
    assert all(order[turn] != order[turn + 1] for turn in range(0, 10, 2))
    assert runs[0].outcome.worker == runs[1].outcome.worker


def test_mismatched_outputs_make_the_run_wrong_and_unranked(model, private_home, tmp_path):
    other = dense_model(tmp_path / "other.onnx", seed=7)
    before = set(private_home.glob("cache/entries/*.reference.npz"))
    submit(other, "--runtimes", "onnxruntime")
    (reference,) = set(private_home.glob("cache/entries/*.reference.npz")) - before
    with Cache(private_home / "cache") as cache, cache.write(reference.name) as draft:
        np.savez(draft, np.load(reference)["arr_0"] * 1.05)
    wrong, fine = submit(other, model, status=1)
    assert (wrong["status"], wrong["check"]["status"], fine["status"]) == ("wrong", "failed", "ok")
    assert orch("compare", wrong["id"], fine["id"], status=None).returncode != 0


def test_an_unsupported_operator_fails_its_run_and_the_baseline_still_runs(tmp_path):
    nodes = [helper.make_node("Multinomial", ["x"], ["n"]), helper.make_node("Cast", ["n"], ["y"], to=1)]
    drawn = save_model(tmp_path / "drawn.onnx", nodes, {"x": [1, 3]}, {"y": [1, 1]})
    ours, baseline = submit(drawn, "--runtimes", "tvm,onnxruntime", status=1)
    assert ours["status"] == "failed" and "Multinomial" in ours["error"]
    assert baseline["status"] == "ok"


def test_the_stock_schedule_is_flagged_as_unscheduled(model):
    ruled, stock = submit(model, "--schedule", "default,stock")
    assert "unscheduled" not in {warning["code"] for warning in ruled["warnings"]}
    (message,) = (warning["message"] for warning in stock["warnings"] if warning["code"] == "unscheduled")
    assert message in " ".join(orch("build", model, "--schedule", "stock").stderr.split())


def test_a_batch_sweep_gives_a_run_for_each_size(model):
    runs = submit(model, "--batch", "1,3", "--runtimes", "onnxruntime")
    assert [(run["batch"], run["status"]) for run in runs] == [(1, "ok"), (3, "ok")]


def test_a_time_out_names_its_limit_and_flag(model):
    (run,) = submit(model, "--run-timeout", "0.01", status=1)
    assert "0.01 s" in run["error"] and "--run-timeout" in run["error"]


def test_waiting_for_the_cores_is_queue_time(model):
    submit(model)
    (held,) = locks.acquire(locks.core_names(cores.physical()[:1]))
    (run,) = submit(model, "--queue-timeout", "1", "--run-timeout", "0.5", status=4)
    assert "--queue-timeout" in run["error"]
    os.close(held)


def test_a_build_waits_for_a_core_no_longer_than_the_queue_allows(tmp_path):
    held = locks.acquire(locks.core_names(cores.physical()))
    done = orch("submit", dense_model(tmp_path / "dense.onnx"), "--queue-timeout", "1", status=4)
    assert "every core here is in use" in done.stderr and "--queue-timeout" in done.stderr
    for handle in held:
        os.close(handle)


def test_a_worker_that_was_taken_down_stays_down_without_a_hub(model):
    Path("orch.toml").write_text("[devices.a]\nworkers = [{}]")
    orch("workers", "down", "a")
    assert "orch workers up a" in submit(model, status=4)[0]["error"]


def test_a_target_for_another_architecture_is_refused_before_upload(model):
    other = "x86_64" if platform.machine() != "x86_64" else "aarch64"
    Path("orch.toml").write_text(f'[devices.a]\ntarget = "llvm -mtriple={other}-linux-gnu"\nworkers = [{{}}]')
    (run,) = submit(model, status=1)
    assert f"the target is {other}" in run["error"] and run["artifact"]["uploaded_bytes"] == 0


@pytest.mark.parametrize(
    ("how", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)]
)
def test_nothing_outlives_the_command_and_nothing_listens_beyond_loopback(model, how, status):
    with background(ORCH, "submit", model, "--sustain", "5m", "--runtimes", "tvm,onnxruntime") as command:
        next(line for line in command.stderr if line.startswith("rounds"))
        family = psutil.Process(command.pid).children(recursive=True)
        listening = listening_addresses(family)
        command.send_signal(how)
        assert command.wait(20) == status
        eventually(lambda: not alive(family), 10)
    assert len(listening) == 2 and {each.ip for each in listening} == {"127.0.0.1"}
    assert {run["status"] for run in orch_json("history")["runs"]} == {"cancelled"}


def test_no_room_on_the_disk_gets_one_line_and_harms_nothing(model):
    submit(model)

    def small_files_only():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))

    (line,) = orch("submit", "resnet18", status=2, preexec_fn=small_files_only).stderr.splitlines()
    assert "no room" in line and "ORCH_HOME" in line
    assert [run["status"] for run in orch_json("history")["runs"]] == ["ok"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("resnet50 --devices p4,1080ti", 'no device "p4" or "1080ti"'),
        ("resnet5", "resnet50"),
        ("resnet50 --batch 0", "1 or more"),
        ("resnet50 --batch two", "--batch 1,8,16"),
        ("resnet50 --runtimes onnxrutime", 'did you mean "onnxruntime"'),
        ("resnet50 --tag release", "release=1.4"),
        ("resnet50 --max-time nan", "--max-time"),
        ("resnet50 resnet18 --name x", "one model"),
        ("resnet50 --wat", "orch submit --help"),
    ],
)
def test_bad_input_gets_one_line_and_stores_nothing(arguments, message, private_home):
    assert message in error_line("submit", *arguments.split())
    assert not (private_home / "orch.db").exists()


def test_a_dry_run_lists_the_matrix_and_stores_nothing(model, private_home):
    runs = orch_json("submit", model, "--dry-run", "--batch", "1,2", "--runtimes", "tvm,onnxruntime")["runs"]
    assert [(run["batch"], run["runtime"]) for run in runs] == [
        (b, r) for b in (1, 2) for r in ("tvm", "onnxruntime")
    ]
    assert not (private_home / "orch.db").exists()
