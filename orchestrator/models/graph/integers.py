"""What a graph computes in 8-bit integers."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from orchestrator.models.graph import graphs

PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Gemm")
_BYTES = (TensorProto.INT8, TensorProto.UINT8)
# The places of the activations' zero point, the weights, and their zero point.
_INTEGER_PRODUCTS = {
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QGemm"), (2, 3, 5)),
    **dict.fromkeys(("ConvInteger", "MatMulInteger"), (2, 1, 3)),
    "MatMulIntegerToFloat": (4, 1, 5),
    "DynamicQuantizeMatMul": (0, 1, 3),
    "QAttention": (6, 1, 7),
}
_SEVEN_BITS = 64  # two products of such weights and bytes fit in 16 bits


def is_quantized(model: ModelProto) -> bool:
    """Whether any product takes 8-bit activations. Weights that are only stored in 8 bits do not count."""
    constants, nodes = graphs.constants(model.graph), list(graphs.all_nodes(model.graph))
    dequantized = {
        node.output[0]
        for node in nodes
        if node.op_type == "DequantizeLinear"
        and node.input[0] not in constants
        and _type(node, 2, constants) in (*_BYTES, None)
    }
    return any(
        node.op_type in _INTEGER_PRODUCTS or (node.op_type in PRODUCTS and node.input[0] in dequantized)
        for node in nodes
    )


def has_wide_weights(model: ModelProto) -> bool:
    """Whether its weights can overflow the 16-bit sums that x86 kernels use without VNNI."""
    tensors = graphs.all_constants(model.graph).values()
    weights = (each for each in tensors if each.data_type == TensorProto.INT8 and len(each.dims) > 1)
    return any(
        np.abs(numpy_helper.to_array(each), dtype=np.int16).max(initial=0) > _SEVEN_BITS for each in weights
    )


def with_unsigned_weights(model: ModelProto) -> None:
    """Shift a skeleton's signed weights by 128, where they meet unsigned bytes.

    The graph means the same, and ONNX Runtime then takes kernels that cannot overflow on any CPU.
    """
    constants, nodes = graphs.all_constants(model.graph), list[NodeProto]()
    signed = {name for name, each in constants.items() if each.data_type == TensorProto.INT8}
    signed |= {each.name for each in model.graph.input if each.type.tensor_type.elem_type == TensorProto.INT8}

    def op(kind: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(kind, inputs, [name := f"orch.unsigned.{len(nodes)}"], **attributes))
        return name

    def shifted(name: str) -> str:
        value = op("Constant", value=numpy_helper.from_array(np.array(128, np.int32)))
        value = op("Add", op("Cast", name, to=TensorProto.INT32), value) if name else value
        return op("Cast", value, to=TensorProto.UINT8)

    for graph in reversed(list(graphs.all_graphs(model.graph))):  # an outer graph copies its inner ones
        start = len(nodes)
        for node in graph.node:
            if places := _INTEGER_PRODUCTS.get(node.op_type):
                own_zero, weights, zero = places
                if node.input[weights] in signed and _type(node, own_zero, constants) != TensorProto.INT8:
                    node.input.extend([""] * (zero + 1 - len(node.input)))
                    for place in (weights, zero):
                        node.input[place] = shifted(node.input[place])
            nodes.append(node)
        graphs.set_nodes(graph, nodes[start:])


def output_steps(model: ModelProto) -> list[float]:
    """For each output, the gap between its values if it is quantized, and else 0."""
    constants = graphs.constants(model.graph)
    makers = {name: node for node in model.graph.node for name in node.output}

    def step(name: str) -> float:
        if not (node := makers.get(name)):
            return 0.0
        if node.op_type in ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"):
            return step(node.input[0])
        if node.op_type == "DequantizeLinear":
            return float(max(graphs.numbers(constants.get(node.input[1])) or [0]))
        return float(node.op_type.startswith(("QuantizeLinear", "QLinear", "QGemm")))

    return [step(each.name) for each in model.graph.output]


def _type(node: NodeProto, place: int, constants: Mapping[str, TensorProto]) -> int | None:
    """The type of a node's input, if that is a constant."""
    return next(
        (constants[name].data_type for name in node.input[place : place + 1] if name in constants), None
    )
