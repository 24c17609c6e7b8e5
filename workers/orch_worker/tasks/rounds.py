"""One round: a fresh process on the worker's cores that measures one model."""

import contextlib
import dataclasses
import importlib
import re
import resource
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from orch_worker import sampling
from orch_worker.hardware import gpu
from orch_worker.hardware.neighbours import Neighbours
from orch_worker.host import cores
from orch_worker.host.cache import tells_of_full_disk
from orch_worker.host.child import Child, ChildDiedError, ChildError, Link
from orch_worker.host.forker import Forker
from orch_worker.protocol import IN_PYTHON, REFUSAL, FaultError, RoundReply, RoundRequest, Task
from orch_worker.runtimes import RUNTIMES
from orch_worker.scenarios import SCENARIOS
from orch_worker.spec import WorkerSpec
from orch_worker.tasks import table

Entry = Callable[[Link, WorkerSpec, RoundRequest, Path, Path, Path], tuple[RoundReply, bytes]]

_SIGNAL_FAULTS = {
    "SIGKILL": (
        "out_of_memory",
        "the round was killed, most likely for lack of memory; try a smaller --batch",
    ),
    "SIGILL": (
        "wrong_target",
        "the artifact uses an instruction this CPU lacks; correct the device's target",
    ),
}


class Rounds:
    """Starts the rounds of one lease, from one parent for each runtime."""

    def __init__(self, spec: WorkerSpec, lock_fds: Sequence[int], scratch: Path) -> None:
        self.spec, self._scratch = spec, scratch
        # This process has imported TVM and never used it. The host locks stay held while any round lives.
        self._parents = {"tvm": Forker.inherit(lock_fds)}

    def run(self, request: RoundRequest, model: Path, feed: Path) -> tuple[RoundReply, bytes]:
        with faults_of(request.runtime), self.start(run_round, request, model, feed) as child:
            started = time.monotonic()
            reply, outputs = child.result(request.timeout_s)
            return dataclasses.replace(reply, seconds=time.monotonic() - started), outputs

    def run_task(self, task: Task, files: list[Path]) -> dict[str, Any]:
        with (
            faults_of("tvm"),
            self._parents["tvm"].start(table.run, self.spec, task, files, self._scratch) as child,
        ):
            result: dict[str, Any] = child.result(task.timeout_s)
        return result

    def start(self, entry: Entry, request: RoundRequest, model: Path, feed: Path) -> Child:
        if request.runtime not in self._parents:
            self._parents[request.runtime] = Forker.launch([RUNTIMES[request.runtime].module, __name__], {})
        return self._parents[request.runtime].start(entry, self.spec, request, model, feed, self._scratch)


@contextlib.contextmanager
def faults_of(runtime: str) -> Iterator[None]:
    """Turn whatever befalls a round's process into a FaultError."""
    try:
        yield
    except TimeoutError:
        raise FaultError("timeout", "the round did not end in time") from None
    except ChildDiedError as death:
        if not death.has_ended:  # its parent is what died
            raise FaultError("worker", f"the worker could not run a round: {death}") from None
        crash = ("crash", f"{runtime} crashed: {death}; the worker's log may say why")
        raise FaultError(*_SIGNAL_FAULTS.get(death.signal_name or "", crash)) from None
    except ChildError as error:
        raise explained(runtime, str(error)) from None


def run_round(
    _: Link,
    spec: WorkerSpec,
    request: RoundRequest,
    model: Path,
    feed: Path,
    scratch: Path,
    turns: sampling.Turns | None = None,
) -> tuple[RoundReply, bytes]:
    threads, cpus = request.threads or spec.threads, spec.cores[: request.threads]
    cores.pin(cpus)
    runtime = importlib.import_module(RUNTIMES[request.runtime].module)
    inputs = sampling.unpack(feed)
    setting = sampling.Setting(
        request.runtime,
        threads,
        spec.gpu is not None,
        request.precision,
        scratch,
        request.gpu_api,
        request.program,
        request.exact,
    )
    if request.evaluate:
        reply, outputs = sampling.evaluate(lambda batch: runtime.load(model, batch, setting), inputs)
        return reply, sampling.pack(outputs)
    monitor = None if spec.gpu is None else gpu.Monitor(gpu.Card(spec.gpu))
    watching = monitor.watching if monitor else contextlib.nullcontext
    neighbours = Neighbours(cpus)
    scenario = importlib.import_module(SCENARIOS[request.scenario])
    reply, outputs = scenario.measure(runtime, model, inputs, setting, request, watching, turns)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    telemetry = {**reply.telemetry, "peak_memory_bytes": peak, "other_cpu_share": neighbours.share()}
    calls_per_s = telemetry.pop("steady_calls_per_s", None)
    if monitor:
        steady, rate = monitor.readings.get("steady", []), calls_per_s and calls_per_s * request.batch
        telemetry |= gpu.telemetry(monitor.before, monitor.readings["samples"], steady, rate)
        telemetry["gpu_graphics_share"] = monitor.graphics_share()
        telemetry["gpu_memory_bus_bits"] = monitor.bus_bits
    payload = b"" if reply.outputs_digest == request.checked_outputs else sampling.pack(outputs)
    return dataclasses.replace(reply, telemetry=telemetry), payload


def explained(runtime: str, error: str) -> FaultError:
    if refusal := re.search(f"{REFUSAL}(.*)", error):
        return FaultError("inputs", refusal[1])
    if re.search("out of memory|OUT_OF_MEMORY|bad_alloc|MemoryError|Failed to allocate", error):
        return FaultError("out_of_memory", "the device ran out of memory; try a smaller --batch")
    if tells_of_full_disk(error):
        return FaultError("worker_disk", "the worker's disk is full; free some space there")
    if missing := re.search(r"Cannot find (?:[\w:]+ )*?(?:ffi::)?function ([\w.]+)", error, re.IGNORECASE):
        cause = f"an operator needs {missing[1]}, which TVM's runtime lacks"
        if operator := IN_PYTHON.get(missing[1]):
            cause = f"TVM runs {operator} only in Python, with its compiler loaded"
        return FaultError(
            "runtime", f"{cause}; export the model without it, or time it with --runtimes onnxruntime"
        )
    if "UNSUPPORTED_PTX_VERSION" in error:
        message = "the driver is too old for this PTX; upgrade it, or give the target an arch such as sm_61"
        return FaultError("no_gpu", message)
    # Of a library for another architecture, glibc says only that there is no such file.
    if re.search(r"Failed to load dynamic shared library|dlopen failed", error):
        cause = error.rpartition(".so")[2].strip(' :"')
        message = f"the worker cannot load the library ({cause}); make the target's mtriple the device's own"
        return FaultError("wrong_target", message)
    return FaultError("runtime", f"{runtime} could not run the model: {error}")
