"""Nodes that give nothing, and sums of no products. For those, kernels read or leave undefined memory."""

import numpy as np
import onnx

from orchestrator.compiler.graph.expansions.writer import Writer
from orchestrator.compiler.graph.ir import Graph

# How many of a product's first inputs are multiplied, or None for all. An input after them is its bias.
_FACTORS = {"Conv": 2, "ConvTranspose": 2, "Einsum": None, "Gemm": 2, "MatMul": 2}


def expand(graph: Graph, proto: onnx.NodeProto, opset: int) -> list[tuple[onnx.NodeProto, int]] | None:
    """The nodes that stand for such a node, once its outputs' shapes are inferred. None for any other."""
    outputs = list(filter(None, proto.output))
    if not outputs or not all(name in graph.shapes for name in outputs):
        return None
    if all(0 in graph.shapes[name] for name in outputs):
        return _zeros(graph, outputs)
    factors = proto.input[: _FACTORS.get(proto.op_type, 0)]
    if not any(0 in graph.shapes[name] for name in factors):
        return None
    if not (bias := next(iter(proto.input[len(factors) :]), "")):
        return _zeros(graph, outputs)
    w = Writer(graph, proto, opset)
    if proto.op_type == "Gemm":
        bias = w.op("Mul", bias, np.array(w.attributes.get("beta", 1), graph.dtypes[bias]))
    else:
        bias = w.op("Reshape", bias, [-1] + [1] * (len(w.shape(w.out)) - 2))
    w.give(w.op("Expand", bias, w.shape(w.out)))
    return w.nodes


def _zeros(graph: Graph, outputs: list[str]) -> list[tuple[onnx.NodeProto, int]]:
    """Make the outputs constants, for which no node is needed."""
    for name in outputs:
        graph.constant(np.zeros(graph.shapes[name], graph.dtypes[name]), name)
    return []
