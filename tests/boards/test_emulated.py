"""Artifacts built here, on aarch64 workers under qemu-user. `ORCH_TEST_AARCH64=DIR` keeps the downloads."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from orchestrator.compiler.build import build
from orchestrator.compiler.target.targets import from_config
from orchestrator.fleet import directory
from tests.boards import aarch64, networks
from tests.boards.bare_server import compile_server, serving
from tests.compiler.cases import Cases
from tests.compiler.schedules.test_integers import every_family
from tests.support import background, eventually, free_port, orch, submit

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(1200),
    pytest.mark.skipif(
        not all([aarch64.QEMU, shutil.which(aarch64.COMPILER), shutil.which("apt-get")]),
        reason="needs Debian, with qemu-user-static and g++-aarch64-linux-gnu",
    ),
]
LOGGED = {"stdout": None, "stderr": subprocess.STDOUT}
WORKER = """
import sys, orch_worker.tvm_runtime, orch_worker.server.worker
from orch_worker import spec
from orch_worker.host import cores, forker
wanted = spec.WorkerSpec("board", ("127.0.0.1", int(sys.argv[1])), tuple(cores.usable()[:1]), 1, "cache")
parent = forker.Forker.inherit()
parent.start(orch_worker.server.worker.run, wanted).result()
"""
RUN_ONCE = """
import orch_worker.tvm_runtime, numpy, tvm.runtime.vm
main = tvm.runtime.vm.VirtualMachine(tvm.runtime.load_module("./model.so"), tvm.cpu())["main"]
outputs = main(*map(tvm.runtime.tensor, numpy.load("inputs.npz").values()))
numpy.savez("outputs.npz", *(each.numpy() for each in outputs))
"""


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    return aarch64.set_up(Path(os.environ.get("ORCH_TEST_AARCH64") or tmp_path_factory.mktemp("aarch64")))


@pytest.fixture(scope="module")
def server(system, tmp_path_factory):
    return compile_server(aarch64.COMPILER, system.site, tmp_path_factory.mktemp("server") / "bare_server")


@pytest.fixture
def models(tmp_path):
    return networks.convnet(tmp_path / "convnet.onnx"), networks.transformer(tmp_path / "transformer.onnx")


def passed_and_marked(run):
    assert (run["status"], run["check"]["status"]) == ("ok", "passed"), run["error"]
    assert run["warnings"][0]["code"] == "emulated"
    hardware = run["worker"]["hardware"]
    return hardware["arch"] == "aarch64" and hardware["cpu"].startswith("emulated aarch64")


def test_our_worker_is_probed_and_neon_gives_the_right_answers(system, tracker, state_target, models):
    with background(*system.python("-c", WORKER, tracker[1]), env=system.environment(), **LOGGED):
        eventually(lambda: directory.read(tracker)["board"].workers, 300)
        runs = submit(*models, "--devices", "board", "--batch", "1")
        shown = orch("submit", models[1], "--devices", "board,local", "--max-time", "0.2")
        state_target("board", "llvm -device=arm_cpu -mcpu=cortex-a53 -mattr=+neon -format=tar")
        runs += submit(models[0], "--devices", "board")
        state_target("board", "llvm -mtriple=aarch64-linux-android")
        (android,) = submit(models[1], "--devices", "board", status=None)
    assert len(runs) == 3 and all(map(passed_and_marked, runs))
    assert "board (emulated)" in shown.stdout and "UNFAIR" in shown.stdout and "[emulated]" in shown.stderr
    assert "is for Android" in android["error"]


def test_a_stock_server_with_only_the_runtime_needs_no_target(system, tracker, state_target, models):
    port = free_port()
    where = (
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--port-end",
        port + 1,
        "--tracker",
        f"127.0.0.1:{tracker[1]}",
    )
    command = system.python("-m", "tvm.exec.rpc_server", *where, "--key", "board")
    with background(*command, env=system.environment(), **LOGGED):
        eventually(lambda: directory.read(tracker)["board"].workers, 300)
        runs = submit(*models, "--devices", "board")
        state_target("board", "llvm -target=aarch64-linux-gnu -mattr=+neon -format=tar")
        runs += submit(models[1], "--devices", "board")
    assert len(runs) == 3 and all(map(passed_and_marked, runs))


def test_a_server_with_no_python_is_probed_and_marked(system, server, tracker, models, tmp_path):
    with serving(tracker, "board", system.command(server, tmp_path, "tvm_rpc")):
        runs = submit(*models, "--devices", "board")
    assert len(runs) == 2 and all(map(passed_and_marked, runs))


def test_android_code_is_right_with_glibc_for_bionic(system, server, tracker, state_target, models, tmp_path):
    for name in ("libm.so", "libc.so"):
        (tmp_path / name).symlink_to(next(system.root.glob(f"lib/aarch64-linux-gnu/{name}.6")))
    state_target("phone", "llvm -mtriple=arm64-linux-android")
    command = system.command("-E", f"LD_LIBRARY_PATH={tmp_path}", server, tmp_path, "app")
    with serving(tracker, "phone", command):
        runs = submit(*models, "--devices", "phone")
    assert [run["check"]["status"] for run in runs] == ["passed"] * 2


@pytest.mark.parametrize("features", ["+neon", "+neon,+dotprod"])
def test_integer_kernels_are_exact(system, features, tmp_path):
    c, target = every_family(Cases()), from_config(f"llvm -mtriple=aarch64-linux-gnu -mattr={features}")
    build(c.save(tmp_path / "model.onnx"), target, "default", tmp_path / "model.so")
    np.savez(tmp_path / "inputs.npz", *c.feed.values())
    subprocess.run(system.python("-c", RUN_ONCE), env=system.environment(), cwd=tmp_path, check=True)
    c.compare(tmp_path, np.load(tmp_path / "outputs.npz").values(), tolerance=0)
    code = subprocess.check_output(["aarch64-linux-gnu-objdump", "-d", tmp_path / "model.so"], text=True)
    assert ("sdot" in code) == ("dotprod" in features)
