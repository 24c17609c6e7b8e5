"""ONNX Runtime on a card. Left alone, it silently hands to the CPU what the card cannot do."""

import ctypes
import functools
import hashlib
import importlib
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnxruntime

from orch_worker import weights
from orch_worker.protocol import FaultError
from orch_worker.sampling import Array, Setting

CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
_LONGEST_SHAPE = 8
_MAX_BYTES = 2 * 10**9  # of the weights in one file


def open_session(
    model: Path, inputs: Sequence[Array], setting: Setting, options: Callable[[], Any]
) -> tuple[Any, dict[str, str | bool]]:
    """A session that does all its computing on the card, and the facts to store with its run."""
    wanted = TENSORRT if setting.runtime == "onnxruntime-trt" else CUDA
    stem, half, tf32 = (
        _prepared(model, setting, wanted),
        setting.precision == "fp16",
        setting.precision == "tf32",
    )
    cuda = {"use_tf32": str(int(tf32)), "prefer_nhwc": str(int(half or tf32))}
    cuda["cudnn_conv_algo_search"] = "EXHAUSTIVE"  # its best, though it means cuDNN's slower heuristic
    providers: list[tuple[str, dict[str, Any]]] = [(CUDA, cuda)]
    facts: dict[str, str | bool] = {"provider": wanted, "tf32": tf32, "cuda_graph": False}
    if wanted == TENSORRT:
        importlib.import_module("tensorrt_libs")  # which loads them
        engines = {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(stem)}
        providers.insert(0, (TENSORRT, {"trt_fp16_enable": half, **engines}))
    else:
        model = halved(model, stem.with_suffix(".onnx")) if half else model
        facts["channels_last"] = half or tf32
        if session := _as_cuda_graph(model, options(), cuda):
            return session, {**facts, "cuda_graph": True, **_cudnn()}

    profiled = options()
    profiled.enable_profiling, profiled.profile_file_prefix = True, str(stem)
    session = _session(model, profiled, providers)
    require_card(nodes := nodes_run(session, inputs), wanted)
    if wanted == TENSORRT:
        facts["outside_tensorrt"] = ", ".join(
            sorted({n["op_name"] for n in nodes if n["provider"] != wanted})
        )
    return session, {**facts, **_cudnn()}


def open_decoder(model: Path, setting: Setting, options: Any) -> tuple[Any, dict[str, str | bool]]:
    """The same for a language model, with the profiler on. Its shapes change, so it has no CUDA graph."""
    stem, tf32 = _prepared(model, setting, CUDA), setting.precision == "tf32"
    if setting.precision == "fp16":
        model = halved(model, stem.with_suffix(".onnx"), with_ends=True)
    options.enable_profiling, options.profile_file_prefix = True, str(stem)
    session = _session(model, options, [(CUDA, {"use_tf32": str(int(tf32))})])
    return session, {"provider": CUDA, "tf32": tf32, "cuda_graph": False}


def require_card(nodes: Sequence[Mapping[str, Any]], wanted: str) -> None:
    if on_cpu := computed_on_cpu(nodes):
        raise FaultError(
            "cpu_fallback",
            f"onnxruntime would run {', '.join(on_cpu)} on the CPU; "
            "export the model at another opset, or use --runtimes torch",
        )
    if all(node["provider"] != wanted for node in nodes):
        raise FaultError("cpu_fallback", f"{wanted} took no part of the model; use another of --runtimes")


def _prepared(model: Path, setting: Setting, provider: str) -> Path:
    """Load the provider's libraries, and return the stem of the model's files in the lease's folder."""
    if provider not in onnxruntime.get_available_providers():
        raise _not_started(provider)
    os.environ.pop("NVIDIA_TF32_OVERRIDE", None)
    if setting.precision != "tf32":
        os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # the TensorRT provider has no option for it
    if hasattr(onnxruntime, "preload_dlls"):
        onnxruntime.preload_dlls()  # from NVIDIA's wheels
    return setting.cache / f"ort-{hashlib.sha256(bytes(model)).hexdigest()[:16]}-{setting.precision}"


def halved(model: Path, copy: Path, with_ends: bool = False) -> Path:
    """The model with float16 inside, or in its inputs and outputs too, by ONNX Runtime's own converter."""
    if not copy.exists():
        from onnx import numpy_helper
        from onnxruntime.transformers.float16 import convert_float_to_float16

        graph = weights.read_graph(model)
        if (
            sum(weights.of_tensor(each).nbytes for each in graph.graph.initializer if each.external_data)
            >= _MAX_BYTES
        ):
            raise FaultError(
                "unsupported", "ONNX Runtime converts at most 2 GB to fp16; use --precision fp32"
            )
        for tensor in (each for each in graph.graph.initializer if each.external_data):
            tensor.CopyFrom(numpy_helper.from_array(weights.of_tensor(tensor), tensor.name))
        converted = convert_float_to_float16(graph, keep_io_types=not with_ends)
        draft = copy.with_suffix(".draft")
        draft.write_bytes(converted.SerializeToString())
        draft.replace(copy)
    return copy


def nodes_run(session: Any, inputs: Sequence[Array]) -> list[dict[str, Any]]:
    """What the profiler says of each node in one run. The profiler is off afterwards."""
    session.run(None, {value.name: array for value, array in zip(session.get_inputs(), inputs, strict=True)})
    return profiled_nodes(session)


def profiled_nodes(session: Any) -> list[dict[str, Any]]:
    profile = Path(session.end_profiling())
    events = json.loads(profile.read_text(encoding="utf-8", errors="replace"), strict=False)
    profile.unlink()
    return [event["args"] for event in events if "provider" in event.get("args", {})]


def computed_on_cpu(nodes: Iterable[Mapping[str, Any]]) -> list[str]:
    """The operators that computed on the CPU, but for shape arithmetic, which every runtime does there."""

    def is_shape(tensor: Mapping[str, list[int]]) -> bool:
        return all(
            kind in ("int64", "int32", "bool") and len(sizes) <= 1 and sum(sizes) <= _LONGEST_SHAPE
            for kind, sizes in tensor.items()
        )

    def computes(node: Mapping[str, Any]) -> bool:
        read = [] if node["op_name"] in ("Shape", "Size") else node["input_type_shape"]
        return not all(map(is_shape, [*read, *node["output_type_shape"]]))

    return sorted({node["op_name"] for node in nodes if node["provider"] == CPU and computes(node)})


def explained(error: Exception) -> Exception:
    if re.search("out of memory|Failed to allocate|ALLOC_FAILED|Available memory of", str(error)):
        return FaultError("out_of_memory", "onnxruntime ran out of the card's memory; try a smaller --batch")
    if failure := re.search(r"CU\w+ failure (\d+): [^;\n]*[^;\s]", str(error)):  # amid C++ signatures
        unreachable = failure[0].startswith("CUDA") and failure[1] in ("35", "100")  # no driver, no device
        return FaultError(
            "cpu_fallback" if unreachable else "runtime",
            f"onnxruntime failed on the card ({failure[0]}); check the driver, and install a build "
            "for this card, as `orch workers add --runtimes onnxruntime` does, or for a Pascal card here: "
            "pip install 'onnxruntime-gpu[cuda,cudnn]<1.27'",
        )
    return error


def synchronize() -> None:
    _check(_driver().cuCtxSynchronize())


def overwrite(address: int, size: int) -> None:
    _check(_driver().cuMemsetD8_v2(ctypes.c_uint64(address), 0, ctypes.c_size_t(size)))
    synchronize()


def _as_cuda_graph(model: Path, options: Any, cuda: Mapping[str, str]) -> Any:
    """A session that replays a CUDA graph. None if a node is left for the CPU, or there is control flow."""
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    try:
        return _session(model, options, [(CUDA, {**cuda, "enable_cuda_graph": "1"})])
    except Exception:  # any other cause comes up again without the graph
        return None


def _session(model: Path, options: Any, providers: Sequence[tuple[str, Mapping[str, Any]]]) -> Any:
    session = onnxruntime.InferenceSession(str(model), options, providers=providers, enable_fallback=0)
    session.disable_fallback()
    for name, _ in providers:
        if name not in session.get_providers():
            raise _not_started(name)
    return session


def _not_started(provider: str) -> FaultError:
    runtime = "onnxruntime-trt" if provider == TENSORRT else "onnxruntime"
    return FaultError(
        "cpu_fallback",
        f"onnxruntime {onnxruntime.__version__} cannot start its {provider} on the worker; "
        f"install onnxruntime-gpu and its libraries, as `orch workers add --runtimes {runtime}` does",
    )


def _cudnn() -> dict[str, str]:
    try:
        number = ctypes.CDLL("libcudnn.so.9").cudnnGetVersion()
    except OSError:
        return {}
    return {"cudnn": f"{number // 10000}.{number // 100 % 100}.{number % 100}"}


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _check(status: int) -> None:
    if status:
        raise RuntimeError(f"the CUDA driver gave error {status}")
