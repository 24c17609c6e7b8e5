"""The runtimes that a worker can time. Each module has `load(model, inputs, setting) -> Loaded`.

One that can run a language model also has `load_decoder`, which takes the same and returns a `Decoder`.

A module is imported in a parent that forks each round, so importing it must not touch CUDA or start threads.
"""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Runtime:
    module: str
    library: str  # the module that shows it is installed
    distributions: tuple[str, ...]  # the packages that may provide it; the first is the one to suggest
    cpu_only: bool = False
    for_cards: bool = False  # on a CPU it fails, or repeats another
    oldest_card: tuple[int, int] = (0, 0)
    format: str = "onnx"  # what it would rather run than ONNX, if the model came in that form
    reads_onnx: bool = True
    int8_on: tuple[str, ...] = ()  # of cpu and gpu: where it computes a quantized model in integers
    decoders: str | None = None  # the shapes that it takes a language model in: static or dynamic


_TORCH = Runtime("orch_worker.runtimes.pytorch", "torch", ("torch",), format="pt2", decoders="static")
RUNTIMES = {
    "tvm": Runtime(
        "orch_worker.runtimes.tvm_vm", "tvm", ("apache-tvm",), int8_on=("cpu", "gpu"), decoders="static"
    ),
    "onnxruntime": Runtime(
        "orch_worker.runtimes.ort",
        "onnxruntime",
        ("onnxruntime", "onnxruntime-gpu"),
        int8_on=("cpu",),
        decoders="dynamic",
    ),
    "onnxruntime-trt": Runtime(
        "orch_worker.runtimes.ort", "tensorrt_libs", ("onnxruntime-gpu",), for_cards=True, oldest_card=(7, 5)
    ),
    "torch": _TORCH,
    "torch-eager": replace(_TORCH, for_cards=True),
    "torch-compile": replace(_TORCH, oldest_card=(7, 0)),
    "openvino": Runtime(
        "orch_worker.runtimes.openvino_cpu", "openvino", ("openvino",), cpu_only=True, int8_on=("cpu",)
    ),
    "litert": Runtime(
        "orch_worker.runtimes.litert",
        "ai_edge_litert",
        ("ai-edge-litert",),
        cpu_only=True,
        format="tflite",
        reads_onnx=False,
        int8_on=("cpu",),
    ),
}
