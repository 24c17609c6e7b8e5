"""The packages of each runtime on a host."""

import importlib.metadata
import importlib.util
from collections.abc import Callable, Iterable

from orch_worker.hardware import nvrtc
from orch_worker.scenarios import loadgen_has_wheel
from orchestrator.errors import InputError, suggestion
from orchestrator.fleet.provision import nvidia
from orchestrator.fleet.provision.facts import HostFacts, UnusableHostError, dotted
from orchestrator.fleet.provision.needs import Needs, Package

_ONNX = Needs(
    (Package("onnx", ">=1.17", ("onnx/backend/test/*", "onnx/test/*")), Package("protobuf")), ("onnx",), 25
)
_PACKAGING = Needs((Package("packaging"),), ("packaging",), 1)
_PURE_FOR_TORCH = ("filelock", "fsspec", "jinja2", "markupsafe", "networkx")


def _same_as_here(name: str, leave_out: tuple[str, ...]) -> Package:
    return Package(name, f"=={importlib.metadata.version(name)}", leave_out)


def _loadgen(facts: HostFacts) -> list[Needs]:
    """LoadGen, if the extra `load` is installed here and the host can run one of its wheels."""
    python = facts.python.version[:2] if facts.python else ()
    wanted = importlib.util.find_spec("mlperf_loadgen") is not None
    if not (wanted and loadgen_has_wheel(facts.arch, facts.libc == "macos", python)):
        return []
    return [Needs((Package("mlcommons-loadgen", ">=6"),), ("mlperf_loadgen",), 2)]


def _tvm(facts: HostFacts) -> Needs:
    for_cards = [nvidia.NVML, nvidia.RUNTIME] if facts.cards else []
    if facts.cards and nvrtc.version() is None:  # then the worker compiles the kernels
        for_cards += [nvidia.NVRTC, nvidia.HEADERS]
    sources = ("3rdparty", "src", "include")
    compiler = (*sources, "web", "cmake", "relax", "topi")
    return Needs(
        (
            _same_as_here("apache-tvm", ("*/libtvm_compiler.*", *(f"tvm/{name}/*" for name in compiler))),
            _same_as_here("apache-tvm-ffi", tuple(f"tvm_ffi/{name}/*" for name in sources)),
            Package("numpy", ">=1.26", ("numpy/*/tests/*", "numpy/tests/*", "*.pyi", "*.a")),
            Package("ml-dtypes"),
            Package("psutil", ">=5.9", ("psutil/tests/*",)),
            Package("typing-extensions", ">=4.13"),
        ),
        modules=("psutil", "tvm.runtime.vm", "tvm.rpc.server"),
        megabytes=130,
        shared=(*for_cards, *_loadgen(facts)),
    )


def _onnxruntime(facts: HostFacts) -> Needs:
    def without(*folders: str) -> tuple[str, ...]:
        return tuple(f"onnxruntime/{pattern}" for pattern in ("capi/libonnxruntime.*", *folders))

    if not nvidia.baseline_cards(facts):
        unused = without("transformers/*", "quantization/*", "tools/*")
        return Needs((Package("onnxruntime", ">=1.16", unused),), modules=("onnxruntime",), megabytes=50)
    # 1.27 moved to CUDA 13. This package has the CPU provider too, and takes the plain one's place.
    package = Package("onnxruntime-gpu", ">=1.21,<1.27", without("quantization/*", "tools/*"))
    return Needs(
        (package,),
        modules=("onnxruntime", "onnxruntime.transformers.float16"),
        megabytes=450,
        shared=(_ONNX, _PACKAGING, nvidia.NVRTC, nvidia.toolkit(facts).common),
    )


def _onnxruntime_trt(facts: HostFacts) -> Needs:
    cards = nvidia.baseline_cards(facts)
    if not any(nvidia.capability(card) >= nvidia.TURING for card in cards):
        has = f"has a {cards[0].name}" if cards else "has no card that the baselines can use"
        raise UnusableHostError(
            f"{facts.hostname} {has}, and onnxruntime-trt needs TensorRT 10, which needs compute capability "
            f"{dotted(nvidia.TURING)} or more; use --runtimes onnxruntime"
        )
    plain = _onnxruntime(facts)
    package = Package("tensorrt-cu12-libs", ">=10.9,<11", ("*builder_resource_win*",))
    return Needs((package,), modules=("tensorrt_libs",), megabytes=3500, shared=plain.parts)


def _torch(facts: HostFacts) -> Needs:
    toolkit = nvidia.toolkit(facts)
    if facts.python and facts.python.version[:2] > toolkit.newest_python:
        raise UnusableHostError(
            f"{facts.hostname} has Python {dotted(facts.python.version[:2])}, and torch {toolkit.torch}, "
            f"the build for it, needs {dotted(toolkit.newest_python)} or older; name one with --python"
        )
    packages = (
        Package("torch", f"=={toolkit.torch}", ("torch/test/*", "torch/share/*")),
        Package("sympy", ">=1.13.3,<1.15", ("*/tests/*",)),
        Package("mpmath", "<1.4"),
        *map(Package, _PURE_FOR_TORCH),
    )
    if facts.arch != "x86_64":
        return Needs(packages, ("torch",), 500, (_ONNX,))
    # PyPI's one build for x86-64 loads NVIDIA's libraries, card or no card.
    libraries = (nvidia.RUNTIME, nvidia.NVRTC, toolkit.common, toolkit.for_torch)
    return Needs(packages, ("torch",), 1800, (_ONNX, *libraries))


def _torch_compile(facts: HostFacts) -> Needs:
    cards, packages = nvidia.baseline_cards(facts), [Package("setuptools")]
    if any(nvidia.capability(card) >= nvidia.VOLTA for card in cards):
        packages.append(Package("triton", f"=={nvidia.toolkit(facts).triton}"))
    return Needs(tuple(packages), ("setuptools",), 10 + 600 * len(packages[1:]), _torch(facts).parts)


def _openvino(facts: HostFacts) -> Needs:
    unused = ("openvino/tools/*", "openvino/include/*", "*_gpu_plugin*", "*_npu_*")
    return Needs((Package("openvino", ">=2025.1", unused),), ("openvino",), 200, (_PACKAGING,))


def _litert(facts: HostFacts) -> Needs:
    packages = (Package("ai-edge-litert", ">=2.1"), Package("backports.strenum"))
    return Needs(packages, ("ai_edge_litert.interpreter",), 100)


RUNTIMES: dict[str, Callable[[HostFacts], Needs]] = {
    "tvm": _tvm,
    "onnxruntime": _onnxruntime,
    "onnxruntime-trt": _onnxruntime_trt,
    "torch": _torch,
    "torch-eager": _torch,
    "torch-compile": _torch_compile,
    "openvino": _openvino,
    "litert": _litert,
}


def needs(facts: HostFacts, runtimes: Iterable[str]) -> dict[str, Needs]:
    """What each runtime needs. `tvm` is always among them, as its RPC carries the baselines too."""
    names = dict.fromkeys(["tvm", *sorted(runtime.lower() for runtime in runtimes)])
    for name in names:
        if name not in RUNTIMES:
            raise InputError(
                f"no runtime {name!r} to install{suggestion(name, RUNTIMES)}; use {', '.join(RUNTIMES)}"
            )
    return {name: RUNTIMES[name](facts) for name in names}


def distinct_parts(runtimes: Iterable[Needs]) -> list[Needs]:
    return list(dict.fromkeys(part for runtime in runtimes for part in runtime.parts))
