"""The runtimes that a worker can time. Each module has `load(model, inputs, setting) -> Loaded`.

A module is imported in a parent that forks each round, so importing it must not touch CUDA or start threads.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Runtime:
    module: str
    library: str  # the module that shows it is installed
    distributions: tuple[str, ...]  # the packages that may provide it; the first is the one to suggest


RUNTIMES = {
    "tvm": Runtime("orch_worker.runtimes.tvm_vm", "tvm", ("apache-tvm",)),
    "onnxruntime": Runtime("orch_worker.runtimes.ort", "onnxruntime", ("onnxruntime", "onnxruntime-gpu")),
    "onnxruntime-trt": Runtime("orch_worker.runtimes.ort", "tensorrt_libs", ("onnxruntime-gpu",)),
    "torch": Runtime("orch_worker.runtimes.pytorch", "torch", ("torch",)),
    "torch-eager": Runtime("orch_worker.runtimes.pytorch", "torch", ("torch",)),
}
