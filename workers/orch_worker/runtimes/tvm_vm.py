"""An exported artifact in TVM's Relax VM, in this process or across an RPC session."""

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import tvm
import tvm_ffi
from tvm.runtime.vm import VirtualMachine

from orch_worker import archives, weights
from orch_worker.hardware import gpu_apis
from orch_worker.protocol import FaultError
from orch_worker.sampling import FLUSH_BYTES, Array, Setting, flusher

_ANY_CORES = 0  # no affinity mode of TVM's, so it takes the count as given
_BEFORE_SAMPLE = "orch.before_sample"
_flusher = functools.cache(flusher)


class LoadedArtifact:
    untimed_calls = 1  # `time_evaluator` always warms up
    before_sample: Callable[[], object] | None = None

    def __init__(self, module: Any, device: Any, inputs: Sequence[Array], folder: Path | None = None) -> None:
        """`folder` holds the library and any weights apart from it. There is none across an RPC session."""
        self._device, self._inputs, self._remote = device, inputs, folder is None
        self._on_this_cpu = bool(folder) and device == tvm.cpu()
        self.facts: dict[str, str | bool] = {}
        self._vm = VirtualMachine(module, device)  # this copies the library's own weights to the device
        self._tensors = [tvm.runtime.tensor(array, device) for array in inputs]
        # `vm["main"](x)` does not work over RPC; the stateful calls work everywhere.
        self._vm.set_input("main", *self._tensors, *(self._weights(folder) if folder else ()))

    def _weights(self, folder: Path) -> Iterator[Any]:
        """The parameters after the inputs. A CPU reads them where they are mapped."""
        arity, name_of = (self._vm.module[name] for name in ("get_function_arity", "get_function_param_name"))
        for place in range(len(self._inputs), arity("main")):
            array = weights.of_parameter(name_of("main", place), folder)
            yield (
                tvm.runtime.from_dlpack(array)
                if self._on_this_cpu
                else tvm.runtime.tensor(array, self._device)
            )

    def watch(self, instrument: Callable[..., None]) -> None:
        """From now on the VM calls `instrument` before and after each of its calls."""
        self._vm.set_instrument(instrument)

    def copy_in(self) -> None:
        for tensor, array in zip(self._tensors, self._inputs, strict=True):
            tensor.copyfrom(array)
        if self._remote:  # there, the VM has made copies of its own
            self._vm.set_input("main", *self._tensors)
        self._device.sync()

    def run(self) -> None:
        self._vm.invoke_stateful("main")
        self._device.sync()

    def copy_out(self) -> list[Array]:
        return [tensor.numpy() for tensor in _flatten(self._vm.get_outputs("main"))]

    def time(self, number: int, repeat: int, cold: bool = False) -> Sequence[float]:
        before: dict[str, Any] = {}
        if cold and not self._on_this_cpu:
            before = {"cache_flush_bytes": FLUSH_BYTES}
        elif call := _flusher() if cold else self.before_sample:
            tvm_ffi.register_global_func(_BEFORE_SAMPLE, lambda *_: call(), override=True)
            before = {"f_preproc": _BEFORE_SAMPLE}
        timer = self._vm.module.time_evaluator("invoke_stateful", self._device, number, repeat, **before)
        seconds: Sequence[float] = timer("main").results
        return seconds


def load(model: Path, inputs: Sequence[Array], setting: Setting) -> LoadedArtifact:
    use_threads(setting.threads)
    # The device comes first, as an OpenCL or Vulkan library cannot be loaded without its part of the runtime.
    device = gpu_apis.device(api) if (api := setting.gpu_api) else tvm.cuda() if setting.gpu else tvm.cpu()
    loaded = LoadedArtifact(load_library(model, setting), device, inputs, model.parent)
    if api:
        loaded.facts["gpu_device"] = device.device_name
    return loaded


def use_threads(count: int) -> None:
    """Start TVM's pool with exactly this many threads.

    Left alone, TVM takes half the cores, pins its threads from core 0 whatever affinity it inherited, and
    where cores differ in top frequency uses only as many threads as there are of the fastest.
    """
    os.environ.update(TVM_NUM_THREADS=str(count), TVM_BIND_THREADS="0")
    tvm_ffi.get_global_func("runtime.config_threadpool")(_ANY_CORES, count)
    if (started := tvm_ffi.get_global_func("runtime.NumThreads")()) != count:
        raise FaultError(
            "runtime", f"TVM runs {started} threads, not {count}; set the worker's threads to that"
        )


def load_library(artifact: Path, setting: Setting) -> Any:
    return tvm.runtime.load_module(str(archives.library(artifact, setting.cache)))


def _flatten(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple):
        for item in value:
            yield from _flatten(item)
    else:
        yield value
