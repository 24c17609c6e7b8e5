"""Whether a worker can run a task, decided before anything is uploaded."""

import json
from collections.abc import Mapping
from typing import Any

from orch_worker import protocol
from orch_worker.probe import version
from orch_worker.protocol import FaultError, WorkerInfo
from orchestrator.compiler import targets
from orchestrator.values import Target

_SAME_ARCH = {"arm64": "aarch64", "amd64": "x86_64"}


def probed_target(hardware: Mapping[str, Any]) -> Target | None:
    if "triple" in hardware:  # LLVM's own word, from a stock server
        return targets.from_config({"kind": "llvm", "mtriple": hardware["triple"], "mcpu": hardware["cpu"]})
    return targets.from_hardware(hardware) if hardware else None


def require_fit(worker: WorkerInfo, runtime: str, target: Target | None, stock: bool) -> None:
    if worker.protocol != protocol.VERSION:
        raise FaultError(
            "version",
            f"{worker.id} speaks protocol {worker.protocol} and this orch speaks {protocol.VERSION}; "
            "install the same orch on both",
        )
    if runtime not in worker.runtimes:
        why = "a stock RPC server runs no baselines; use an orch worker" if stock else "install it there"
        raise FaultError("no_runtime", f"{worker.id} has no {runtime}: {why}")
    if target is None:
        return
    ours, theirs = version("apache-tvm"), worker.software.get("tvm")
    if ours and theirs and ours.split(".")[:2] != theirs.split(".")[:2]:
        raise FaultError(
            "version",
            f"{worker.id} has TVM {theirs} and the controller has {ours}; install {ours} on the worker",
        )
    spec = json.loads(target.spec)
    built, actual = spec.get("host", spec).get("mtriple", "").split("-")[0], worker.hardware.get("arch")
    if built and actual and _SAME_ARCH.get(built, built) != _SAME_ARCH.get(actual, actual):
        raise FaultError(
            "wrong_target",
            f"the target is {built} and {worker.id} is {actual}; correct the device's target, or remove it",
        )
