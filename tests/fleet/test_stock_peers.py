"""TVM's own tracker, server and client beside ours."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from orch_worker.host import cores
from orch_worker.host.child import Unimported
from orch_worker.host.forker import RUNTIME_ONLY, Forker
from orch_worker.spec import WorkerSpec
from orchestrator.fleet import directory
from tests.support import ORCH, background, error_line, eventually, free_port, orch, orch_json, submit

QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
STOCK_CLIENT = """
import sys, numpy, tvm, tvm.rpc
remote = tvm.rpc.connect_tracker("127.0.0.1", int(sys.argv[1])).request("ours", session_timeout=30)
remote.upload(bytearray(b"hello"), "file")
assert bytes(remote.download("file")) == b"hello"
print(tvm.runtime.tensor(numpy.arange(3.0), remote.cpu()).numpy().sum(), flush=True)
sys.stdin.read()
"""


def stock(module, *arguments):
    port = free_port()
    where = ("--host", "127.0.0.1", "--port", port, "--port-end", port + 1)
    return port, background(sys.executable, "-m", f"tvm.exec.{module}", *where, *arguments, **QUIET)


@pytest.fixture(scope="module")
def stock_tracker():
    port, process = stock("rpc_tracker")
    with process:
        eventually(lambda: directory.read(("127.0.0.1", port)).devices == {})
        yield "127.0.0.1", port


@pytest.fixture
def tracker(stock_tracker):
    Path("orch.toml").write_text(f"[tracker]\nport = {stock_tracker[1]}\n")
    return stock_tracker


@pytest.fixture
def our_worker(tracker, tmp_path):
    spec = WorkerSpec("ours", tracker, tuple(cores.physical()[:1]), 1, str(tmp_path / "cache"))
    with (
        contextlib.closing(
            Forker.launch(["orch_worker.tvm_runtime", "orch_worker.server.worker"], RUNTIME_ONLY)
        ) as forker,
        forker.start(Unimported("orch_worker.server.worker").run, spec),
    ):
        yield eventually(lambda: directory.read(tracker)["ours"].workers)[0]


@pytest.mark.gpu
def test_a_stock_server_runs_on_its_card(model, tracker):
    with Path("orch.toml").open("a") as config:
        config.write('[devices.card]\ntarget = "cuda -arch=compute_75"\n')
    with stock("rpc_server", "--tracker", f"127.0.0.1:{tracker[1]}", "--key", "card")[1]:
        eventually(lambda: directory.read(tracker)["card"].workers)
        (run,) = submit(model, "--devices", "card")
    assert run["check"]["status"] == "passed" and "cuda" in run["artifact"]["target"]


def test_a_stock_server_serves_a_submit_with_its_unknowns_marked(model, tracker):
    with stock("rpc_server", "--tracker", f"127.0.0.1:{tracker[1]}", "--key", "board")[1]:
        eventually(lambda: directory.read(tracker)["board"].workers)
        device = next(each for each in orch_json("devices")["devices"] if each["name"] == "board")
        np.save("samples.npy", np.random.default_rng(0).standard_normal((8, 16, 256)))
        flags = "--runtimes", "tvm,onnxruntime", "--precision", "fp32,int8", "--calibration", "samples.npy"
        ours, baseline, in_int8, _ = submit(model, "--devices", "board", *flags, status=1)
        said = orch("profile", model, "--devices", "board", status=1).stderr
    assert "a stock RPC server cannot time kernels" in said.splitlines()[-1]
    assert "other work" not in said  # however slowly it opens a session
    assert (device["total"], device["free"], device["queued"]) == (1, 1, 0)
    assert (ours["status"], ours["check"]["status"]) == ("ok", "passed")
    assert "shared_process" in {warning["code"] for warning in ours["warnings"]}
    assert set(ours["phases_ms"].values()) == {None}
    assert "no baselines" in baseline["error"]
    assert in_int8["fidelity"]["samples"] == 2 and in_int8["fidelity"]["snr_db"] > 25


def test_our_worker_serves_a_key_on_a_stock_tracker_past_an_idle_connection(model, our_worker):
    host, port = our_worker.address.split(":")
    with socket.create_connection((host, int(port))):
        (run,) = submit(model, "--devices", "ours")
    assert (run["status"], run["worker"]["threads"]) == ("ok", 1)


def test_a_stock_client_leases_our_worker_and_its_death_frees_it(tracker, our_worker):
    with background(sys.executable, "-c", STOCK_CLIENT, tracker[1], stdin=subprocess.PIPE) as client:
        assert client.stdout.readline() == "3.0\n", client.stderr.read()
        assert directory.read(tracker)["ours"].free == 0
        psutil.Process(client.pid).kill()
        eventually(lambda: directory.read(tracker)["ours"].free == 1, 10)


def test_a_stock_server_that_goes_silent_leaves_a_run_to_resume(model, tracker):
    with stock("rpc_server", "--tracker", f"127.0.0.1:{tracker[1]}", "--key", "mute")[1] as server:
        eventually(lambda: directory.read(tracker)["mute"].workers)
        with background(ORCH, "submit", model, "--devices", "mute", "--run-timeout", "3") as command:
            next(line for line in command.stderr if line.startswith("rounds"))
            os.killpg(server.pid, signal.SIGSTOP)
            assert command.wait(60) == 4
    assert orch_json("show", "latest")["error_code"] == "unreachable"


def test_a_mistyped_key_does_not_wait(tracker, our_worker):
    assert 'did you mean "ours"' in error_line("submit", "resnet50", "--devices", "our")


def test_a_tracker_that_is_down_is_no_answer():
    Path("orch.toml").write_text(f"[tracker]\nport = {free_port()}\n")
    assert "no tracker answers" in error_line("submit", "resnet50", "--devices", "p4", status=4)
