"""The packages of each runtime on a host."""

import importlib.metadata
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from orchestrator.errors import InputError, suggestion
from orchestrator.fleet.provision.facts import HostFacts


@dataclass(frozen=True)
class Package:
    name: str
    versions: str = ""
    leave_out: tuple[str, ...] = ()
    """Patterns of files that a worker never loads."""


@dataclass(frozen=True)
class Needs:
    """`packages` is complete. Dependencies are not followed, as pip would pick them for this machine."""

    packages: tuple[Package, ...]
    modules: tuple[str, ...]
    """Imported on the host before a new environment is used."""
    megabytes: int


def _same_as_here(name: str, leave_out: tuple[str, ...]) -> Package:
    return Package(name, f"=={importlib.metadata.version(name)}", leave_out)


def _tvm(_: HostFacts) -> Needs:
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
    )


def _onnxruntime(_: HostFacts) -> Needs:
    unused = ("capi/libonnxruntime.*", "transformers/*", "quantization/*", "tools/*")
    package = Package("onnxruntime", ">=1.16", tuple(f"onnxruntime/{pattern}" for pattern in unused))
    return Needs((package,), modules=("onnxruntime",), megabytes=50)


RUNTIMES: dict[str, Callable[[HostFacts], Needs]] = {"tvm": _tvm, "onnxruntime": _onnxruntime}


def needs(facts: HostFacts, runtimes: Iterable[str]) -> dict[str, Needs]:
    """Every worker needs `tvm`, whose RPC carries the baselines too."""
    names = dict.fromkeys(["tvm", *sorted(runtime.lower() for runtime in runtimes)])
    for name in names:
        if name not in RUNTIMES:
            raise InputError(
                f"no runtime {name!r} to install{suggestion(name, RUNTIMES)}; use {', '.join(RUNTIMES)}"
            )
    return {name: RUNTIMES[name](facts) for name in names}
