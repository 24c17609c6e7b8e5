"""OpenVINO on a CPU as a baseline, set for latency."""

import re
from collections.abc import Sequence
from pathlib import Path

from orch_worker import sampling
from orch_worker.host.imports import hidden
from orch_worker.protocol import FaultError
from orch_worker.sampling import Array, Setting

with hidden("openvino.tools.ovc"):  # its converter, which reports to Intel when it is imported
    import openvino


class Compiled(sampling.HostTimed):
    def __init__(self, model: Path, inputs: Sequence[Array], threads: int) -> None:
        core = openvino.Core()
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "NUM_STREAMS": 1,
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": "f32",  # left alone, it takes 16 bits where a CPU has them
        }
        reader = openvino.frontend.FrontEndManager().load_by_framework("onnx")  # the file has another suffix
        try:
            converted = reader.convert(reader.load(str(model)))
        except openvino.frontend.OpConversionFailure as error:
            operators = ", ".join(re.findall(r"(?:found for operations|is failed for): (.*)", str(error)))
            message = f"openvino cannot read {operators or 'this model'}; drop it from --runtimes"
            raise FaultError("unsupported", message) from None
        compiled = core.compile_model(converted, "CPU", settings)
        self._request, self._inputs = compiled.create_infer_request(), inputs
        self.facts: dict[str, str | bool] = {}
        self.copy_in()

    def copy_in(self) -> None:
        for tensor, array in zip(self._request.input_tensors, self._inputs, strict=True):
            tensor.data[...] = array

    def run(self) -> None:
        self._request.infer(share_outputs=True)

    def copy_out(self) -> list[Array]:
        return [tensor.data.copy() for tensor in self._request.output_tensors]


def load(model: Path, inputs: Sequence[Array], setting: Setting) -> Compiled:
    return Compiled(model, inputs, setting.threads)
