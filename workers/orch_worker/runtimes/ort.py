"""ONNX Runtime as a baseline, at its best: all graph optimizations, and inputs and outputs bound in place."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from orch_worker import sampling
from orch_worker.protocol import FaultError
from orch_worker.runtimes import ort_cuda
from orch_worker.runtimes.ort_decoder import BoundDecoder
from orch_worker.sampling import Array, Setting


class OnCpu(sampling.HostTimed):
    device = "cpu"

    def __init__(self, session: Any, inputs: Sequence[Array], facts: dict[str, str | bool]) -> None:
        self._session, self._inputs, self.facts = session, inputs, facts
        self._values = [self._placed(array.copy()) for array in inputs]
        self._binding = session.io_binding()
        for declared, value in zip(session.get_inputs(), self._values, strict=True):
            self._binding.bind_ortvalue_input(declared.name, value)
        for declared in session.get_outputs():  # allocated by the first run, and kept for the others
            self._binding.bind_output(declared.name, self.device)

    def copy_in(self) -> None:
        for value, array in zip(self._values, self._inputs, strict=True):
            value.update_inplace(array)

    def run(self) -> None:
        self._session.run_with_iobinding(self._binding)

    def copy_out(self) -> list[Array]:
        return [array.copy() for array in self._binding.copy_outputs_to_cpu()]

    def _placed(self, array: Array) -> Any:
        return onnxruntime.OrtValue.ortvalue_from_numpy(array, self.device)


class OnCard(OnCpu):
    device = "cuda"

    def copy_in(self) -> None:
        super().copy_in()
        ort_cuda.synchronize()

    def run(self) -> None:
        try:
            super().run()
        except Exception as error:
            raise ort_cuda.explained(error) from None
        ort_cuda.synchronize()

    @functools.cached_property
    def _flush(self) -> Callable[[], object]:
        memory = self._placed(np.zeros(sampling.FLUSH_BYTES, np.uint8))
        return lambda: ort_cuda.overwrite(memory.data_ptr(), sampling.FLUSH_BYTES)


def load(model: Path, inputs: Sequence[Array], setting: Setting) -> OnCpu:
    options = functools.partial(_options, setting)
    if setting.gpu:
        try:
            session, facts = ort_cuda.open_session(model, inputs, setting, options)
            return OnCard(session, inputs, facts)
        except Exception as error:
            raise ort_cuda.explained(error) from None
    if setting.runtime == "onnxruntime-trt":
        raise FaultError("unsupported", "onnxruntime-trt needs a GPU; on a CPU use --runtimes onnxruntime")
    if setting.precision not in ("fp32", "int8"):
        raise FaultError("unsupported", "on a CPU, onnxruntime computes in float32; use --precision fp32")
    session = onnxruntime.InferenceSession(str(model), options(), providers=[ort_cuda.CPU])
    return OnCpu(session, inputs, {"provider": ort_cuda.CPU})


def load_decoder(model: Path, inputs: Sequence[Array], setting: Setting) -> BoundDecoder:
    if not setting.gpu:
        session = onnxruntime.InferenceSession(str(model), _options(setting), providers=[ort_cuda.CPU])
        return BoundDecoder(session, inputs, "cpu", {"provider": ort_cuda.CPU})
    try:
        session, facts = ort_cuda.open_decoder(model, setting, _options(setting))
        decoder = BoundDecoder(session, inputs, "cuda", facts)
        decoder.forward(inputs[0], 0)
    except Exception as error:
        raise ort_cuda.explained(error) from None
    ort_cuda.require_card(ort_cuda.profiled_nodes(session), ort_cuda.CUDA)
    return decoder


def _options(setting: Setting) -> Any:
    fresh = onnxruntime.SessionOptions()
    fresh.intra_op_num_threads, fresh.inter_op_num_threads = setting.threads, 1
    fresh.log_severity_level = 3
    if setting.exact:
        fresh.add_session_config_entry("session.x64quantprecision", "1")
    return fresh
