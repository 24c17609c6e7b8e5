"""A float ONNX model in int8, by ONNX Runtime's own quantizer and in the forms that it advises."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

from .common import Loaded, Settings, refusing

# Weights have 7 bits. With 8, the fast kernels of ONNX Runtime and OpenVINO overflow on x86 without VNNI.
_WEIGHTS = {"weight_type": quantization.QuantType.QInt8, "per_channel": True, "reduce_range": True}
_PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Gemm")


class _Batches(quantization.CalibrationDataReader):
    def __init__(self, file: str, names: list[str]) -> None:
        with np.load(file) as archive:
            self._names, self._left = names, zip(*(archive[each] for each in archive.files), strict=True)

    def get_next(self) -> dict[str, Any] | None:
        batch = next(self._left, None)
        return dict(zip(self._names, map(np.asarray, batch), strict=True)) if batch else None


def load(settings: Settings) -> Loaded:
    def export(out: Path) -> None:
        with refusing("cannot be quantized by ONNX Runtime", "quantize it yourself, and give that file"):
            names, tail = _folded(settings["file"], folded := out.with_name("folded.onnx"))
            if "calibration" in settings:
                batches, unsigned = _Batches(settings["calibration"], names), quantization.QuantType.QUInt8
                quantization.quantize_static(
                    folded, out, batches, activation_type=unsigned, nodes_to_exclude=tail, **_WEIGHTS
                )
            else:
                quantization.quantize_dynamic(folded, out, ["MatMul"], **_WEIGHTS)
        folded.unlink()

    return Loaded(f"onnxruntime {onnxruntime.__version__}", export, run=lambda feed: [])


def _folded(graph: str, out: Path) -> tuple[list[str], list[str]]:
    """Write the graph with its constants and batch norms folded. Return the names of its inputs and tail."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.optimized_model_filepath = 1, str(out)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    session = onnxruntime.InferenceSession(
        graph, options, providers=["CPUExecutionProvider"], disabled_optimizers=["MatMulAddFusion"]
    )
    model = onnx.load(out)
    domains = {"", *(node.domain for node in model.graph.node)}
    for unused in [each for each in model.opset_import if each.domain not in domains]:
        model.opset_import.remove(unused)
    tail = _name_tail(model.graph)
    onnx.save(model, out)
    return [each.name for each in session.get_inputs()], tail


def _name_tail(graph: onnx.GraphProto) -> list[str]:
    """Name the nodes that lead to no product, which stay in float.

    They gain little from bytes, and a detector joins scores to pixels there: on one scale, each score is 0.
    """
    feeding, names = set[str](), list[str]()
    for place, node in reversed(list(enumerate(graph.node))):
        if node.op_type in _PRODUCTS or not feeding.isdisjoint(node.output):
            feeding.update(filter(None, node.input))
        else:
            node.name = node.name or f"orch.tail.{place}"
            names.append(node.name)
    return names
