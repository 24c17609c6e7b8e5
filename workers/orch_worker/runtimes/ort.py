"""ONNX Runtime as a baseline, at its best: all graph optimizations, and inputs and outputs bound in place."""

from collections.abc import Sequence
from pathlib import Path

import onnxruntime

from orch_worker.sampling import Array, time_calls


class LoadedSession:
    def __init__(self, model: Path, inputs: Sequence[Array], threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.inter_op_num_threads = 1
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])
        self._inputs = inputs
        self._values = [onnxruntime.OrtValue.ortvalue_from_numpy(array.copy()) for array in inputs]
        self._binding = self._session.io_binding()
        for declared, value in zip(self._session.get_inputs(), self._values, strict=True):
            self._binding.bind_ortvalue_input(declared.name, value)
        for declared in self._session.get_outputs():
            self._binding.bind_output(declared.name)

    def copy_in(self) -> None:
        for value, array in zip(self._values, self._inputs, strict=True):
            value.update_inplace(array)

    def run(self) -> None:
        self._session.run_with_iobinding(self._binding)

    def copy_out(self) -> list[Array]:
        return [array.copy() for array in self._binding.copy_outputs_to_cpu()]

    def time(self, number: int, repeat: int) -> Sequence[float]:
        return time_calls(self.run, number, repeat)


load = LoadedSession
