"""A stock RPC server as a worker: the measuring function runs here and drives it over RPC.

It may be TVM's Python server, its C++ one or its Android app. So only what the C++ runtime has is relied on.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from orch_worker import archives, sampling
from orch_worker.hardware import gpu_apis, machine
from orch_worker.host.child import one_line
from orch_worker.protocol import FaultError, RoundReply, RoundRequest, WorkerInfo
from orch_worker.runtimes.tvm_vm import LoadedArtifact
from orch_worker.sampling import Array
from orch_worker.tasks.rounds import explained
from orchestrator.compiler.target import targets, triples
from orchestrator.measure.values import ReadyRun, over_link
from orchestrator.values import Blob


class StockWorker:
    fresh_processes = False

    def __init__(self, session: Any, address: str) -> None:
        self._session = session
        self._uploaded: dict[str, str] = {}  # the name of each file there, by its SHA-256
        self._linked: dict[str, Any] = {}
        hardware = self._cpu()
        with contextlib.suppress(RuntimeError):
            if (card := session.cuda()).exist:
                hardware |= {"gpu": card.device_name, "compute_capability": card.compute_version}
        apis = [api for api in gpu_apis.NAMES if self._ask("runtime.RuntimeEnabled", api)]
        for api in apis:
            with contextlib.suppress(RuntimeError):
                if (device := session.device(api)).exist:
                    hardware[f"{api}_device"] = device.device_name
        self.info = WorkerInfo(
            f"stock@{address}",
            threads=self._ask("runtime.NumThreads"),
            hardware=hardware,
            software={"gpu_apis": " ".join(apis)} if apis else {},
        )

    @over_link()
    def upload(self, blob: Blob, on_progress: Callable[[int], None]) -> int:
        if blob.parts:
            raise FaultError("version", "a stock RPC server joined the device after the build; submit again")
        if blob.sha256 in self._uploaded:
            return 0
        on_progress(0)
        name = blob.sha256 + (".tar" if archives.is_archive(blob.path) else ".so")
        self._session.upload(str(blob.path), name)
        self._uploaded[blob.sha256] = name
        return blob.size

    def disturbance(self) -> str | None:
        raise FaultError("no_runtime", "a stock RPC server cannot tell if it is idle; drop --require-idle")

    @over_link()
    def round(self, ready: ReadyRun, request: RoundRequest) -> tuple[RoundReply, Sequence[Array] | None]:
        inputs = sampling.unpack(ready.feed.path)

        on_gpu = ready.artifact is not None and targets.is_cuda(ready.artifact.target)

        def load(batch: Sequence[Array] = inputs) -> LoadedArtifact:
            device = self._session.device(request.gpu_api or ("cuda" if on_gpu else "cpu"))
            return LoadedArtifact(self._module(self._uploaded[request.model]), device, batch)

        try:
            reply, outputs = (
                sampling.evaluate(load, inputs) if request.evaluate else sampling.measure(load, request)
            )
        except Exception as error:
            self._session.get_function("runtime.NumThreads")  # raises in turn if the session is what broke
            raise explained("tvm", one_line(error)) from error
        # Only `time_evaluator` ran on the server. The other times include the network, so they stay unknown.
        kept = {name: value for name, value in reply.telemetry.items() if name in ("cold_cache", "steady_ms")}
        if request.gpu_api:
            kept["gpu_device"] = self.info.hardware[f"{request.gpu_api}_device"]
        return dataclasses.replace(reply, phases_ms={}, telemetry=kept), outputs

    def _module(self, name: str) -> Any:
        """Load a module; an archive only once, as the server would relink it over the open library."""
        module = self._linked.get(name) or self._session.load_module(name)
        if name.endswith(".tar"):
            self._linked[name] = module
        return module

    def _cpu(self) -> dict[str, Any]:
        """The server's CPU facts. Naming the CPU takes TVM's compiler half; the Android app tells nothing."""
        triple, cpu = self._ask("target.llvm_get_system_triple"), self._ask("target.llvm_get_system_cpu")
        if triple and cpu:
            facts = {
                "arch": triple.split("-")[0],
                "os": triples.system_of(triple),
                "triple": triple,
                "cpu": cpu,
            }
        else:
            facts = machine.of_process(self._read)
        return machine.marked(facts, machine.emulator(facts["arch"], self._read)) if facts else {}

    def _read(self, path: str) -> bytes:
        return bytes(self._ask("tvm.rpc.server.download", path) or b"")

    def _ask(self, function: str, *arguments: object) -> Any:
        try:
            return self._session.get_function(function)(*arguments)
        except (AttributeError, RuntimeError):
            return None
