"""The runtimes that a worker can time. Each module has `load(model, inputs, threads) -> Loaded`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Runtime:
    module: str
    distributions: tuple[str, ...]  # the packages that may provide it; the first is the one to suggest


# A runtime's name is also the name of its Python module.
RUNTIMES = {
    "tvm": Runtime("orch_worker.runtimes.tvm_vm", ("apache-tvm",)),
    "onnxruntime": Runtime("orch_worker.runtimes.ort", ("onnxruntime", "onnxruntime-gpu")),
}
