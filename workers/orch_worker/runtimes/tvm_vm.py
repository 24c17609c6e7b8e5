"""An exported artifact in TVM's Relax VM, in this process or across an RPC session."""

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm.runtime.vm import VirtualMachine

from orch_worker import archives, decoders, weights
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
        names = _parameters(self._vm, "main")[len(inputs) :] if folder else []
        # `vm["main"](x)` does not work over RPC; the stateful calls work everywhere.
        self._vm.set_input("main", *self._tensors, *(_held(name, folder, device) for name in names if folder))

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


class LoadedDecoder:
    """A library with a function for each phase. They share the cache, and weights that they pack alike."""

    def __init__(self, module: Any, device: Any, prompt: Array, folder: Path) -> None:
        self.facts: dict[str, str | bool] = {"cache_in_place": True}
        self._vm, self._position = VirtualMachine(module, device), tvm.runtime.empty((1,), "int64", device)
        held, self._phases = functools.cache(lambda name: _held(name, folder, device)), []
        for phase, count in zip(decoders.PHASES, (prompt.shape[1], 1), strict=True):
            tokens = tvm.runtime.empty((len(prompt), count), "int64", device)
            self._vm.set_input(phase, tokens, self._position, *map(held, _parameters(self._vm, phase)[2:]))
            self._phases.append((phase, tokens))

    def forward(self, tokens: Array, position: int) -> Array:
        phase, given = self._phases[position > 0]
        given.copyfrom(tokens)
        self._position.copyfrom(np.array([position], np.int64))
        self._vm.invoke_stateful(phase)
        logits: Array = self._vm.module["get_output"](phase).numpy()[:, -1]
        return logits


def load_decoder(model: Path, inputs: Sequence[Array], setting: Setting) -> LoadedDecoder:
    use_threads(setting.threads)
    device = tvm.cuda() if setting.gpu else tvm.cpu()
    return LoadedDecoder(load_library(model, setting), device, inputs[0], model.parent)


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


def _parameters(vm: Any, function: str) -> list[str]:
    arity, name_of = (vm.module[name] for name in ("get_function_arity", "get_function_param_name"))
    return [name_of(function, place) for place in range(arity(function))]


def _held(name: str, folder: Path, device: Any) -> Any:
    """A parameter that stays on the device: a cache, or weights, which a CPU reads where they are mapped."""
    if name.startswith(decoders.CACHE):
        return tvm.runtime.tensor(np.zeros(decoders.cache_shape(name), np.float32), device)
    array = weights.of_parameter(name, folder)
    return tvm.runtime.from_dlpack(array) if device == tvm.cpu() else tvm.runtime.tensor(array, device)


def _flatten(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple):
        for item in value:
            yield from _flatten(item)
    else:
        yield value
