"""One round: a fresh process on the worker's cores that measures one model."""

import dataclasses
import importlib
import resource
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

from orch_worker import cores, sampling
from orch_worker.child import ChildDiedError, ChildError, Link
from orch_worker.forker import Forker
from orch_worker.protocol import FaultError, RoundReply, RoundRequest
from orch_worker.runtimes import RUNTIMES
from orch_worker.spec import WorkerSpec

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

    def __init__(self, spec: WorkerSpec, lock_fds: Sequence[int]) -> None:
        self._spec = spec
        # This process has imported TVM and never used it. The host locks stay held while any round lives.
        self._parents = {"tvm": Forker.inherit(lock_fds)}

    def run(self, request: RoundRequest, model: Path, feed: Path) -> tuple[RoundReply, bytes]:
        if request.runtime not in self._parents:
            self._parents[request.runtime] = Forker.launch([RUNTIMES[request.runtime].module, __name__], {})
        try:
            parent = self._parents[request.runtime]
            with parent.start(f"{__name__}:run_round", self._spec, request, model, feed) as child:
                result: tuple[RoundReply, bytes] = child.result(request.timeout_s)
                return result
        except TimeoutError:
            raise FaultError("timeout", "the round did not end in time") from None
        except ChildDiedError as death:
            if not death.has_ended:  # its parent is what died
                raise FaultError("worker", f"the worker could not run a round: {death}") from None
            crash = ("crash", f"{request.runtime} crashed: {death}; the worker's log may say why")
            raise FaultError(*_SIGNAL_FAULTS.get(death.signal_name or "", crash)) from None
        except ChildError as error:
            raise FaultError("runtime", f"{request.runtime} could not run the model: {error}") from None


def run_round(
    _: Link, spec: WorkerSpec, request: RoundRequest, model: Path, feed: Path
) -> tuple[RoundReply, bytes]:
    cores.pin(spec.cores)
    runtime = importlib.import_module(RUNTIMES[request.runtime].module)
    inputs = sampling.unpack(feed)
    neighbours = _Neighbours(spec.cores)
    reply, outputs = sampling.measure(lambda: runtime.load(model, inputs, spec.threads), request.sample_s)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    telemetry = {**reply.telemetry, "peak_memory_bytes": peak, "other_cpu_share": neighbours.share()}
    payload = b"" if reply.outputs_digest == request.checked_outputs else sampling.pack(outputs)
    return dataclasses.replace(reply, telemetry=telemetry), payload


class _Neighbours:
    """How much of our cores' time went to other processes, or to other guests of the hypervisor."""

    def __init__(self, cpus: Sequence[int]) -> None:
        self._cpus = cpus if cores.CAN_PIN else cores.usable()
        self._start, self._before = time.monotonic(), self._others_seconds()

    def share(self) -> float:
        available = (time.monotonic() - self._start) * len(self._cpus)
        return round(min(1.0, max(0.0, (self._others_seconds() - self._before) / available)), 3)

    def _others_seconds(self) -> float:
        times = psutil.cpu_times(percpu=True)
        kinds = ("user", "nice", "system", "irq", "softirq", "steal")
        busy = sum(getattr(times[cpu], kind, 0) for cpu in self._cpus if cpu < len(times) for kind in kinds)
        return float(busy - time.process_time())
