"""A stock `tvm.exec.rpc_server` as a worker: the measuring function runs here and drives it over RPC."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from orch_worker import sampling
from orch_worker.child import one_line
from orch_worker.protocol import FaultError, RoundReply, RoundRequest, WorkerInfo
from orch_worker.rounds import explained
from orch_worker.runtimes.tvm_vm import LoadedArtifact
from orch_worker.sampling import Array
from orchestrator.compiler import targets
from orchestrator.measure.values import Task
from orchestrator.values import Blob


class StockWorker:
    fresh_processes = False

    def __init__(self, session: Any, address: str) -> None:
        self._session = session
        self._uploaded: set[str] = set()
        # Only a server with TVM's compiler half can name its CPU.
        triple, cpu = self._ask("target.llvm_get_system_triple"), self._ask("target.llvm_get_system_cpu")
        hardware = {"arch": triple.split("-")[0], "triple": triple, "cpu": cpu} if triple and cpu else {}
        with contextlib.suppress(RuntimeError):
            if (card := session.cuda()).exist:
                hardware |= {"gpu": card.device_name, "compute_capability": card.compute_version}
        self.info = WorkerInfo(f"stock@{address}", threads=self._ask("runtime.NumThreads"), hardware=hardware)

    def upload(self, blob: Blob, on_progress: Callable[[int], None]) -> int:
        if blob.sha256 in self._uploaded:
            return 0
        on_progress(0)
        self._session.upload(str(blob.path), f"{blob.sha256}.so")
        self._uploaded.add(blob.sha256)
        return blob.size

    def disturbance(self) -> str | None:
        raise FaultError("no_runtime", "a stock RPC server cannot tell if it is idle; drop --require-idle")

    def round(self, task: Task, request: RoundRequest) -> tuple[RoundReply, Sequence[Array] | None]:
        inputs = sampling.unpack(task.feed.path)

        on_gpu = task.artifact is not None and targets.is_cuda(task.artifact.target)

        def load() -> LoadedArtifact:
            device = self._session.cuda() if on_gpu else self._session.cpu()
            return LoadedArtifact(self._session.load_module(f"{request.model}.so"), device, inputs)

        try:
            reply, outputs = sampling.measure(load, request)
        except Exception as error:
            self._session.get_function("runtime.NumThreads")  # raises in turn if the session is what broke
            raise explained("tvm", one_line(error)) from error
        # Only `time_evaluator` ran on the server. The other times include the network, so they stay unknown.
        kept = {name: value for name, value in reply.telemetry.items() if name in ("cold_cache", "steady_ms")}
        return dataclasses.replace(reply, phases_ms={}, telemetry=kept), outputs

    def _ask(self, function: str) -> Any:
        try:
            return self._session.get_function(function)()
        except (AttributeError, RuntimeError):
            return None
