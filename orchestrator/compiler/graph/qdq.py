"""ONNX's quantized operators in QDQ form: a float operator between DequantizeLinear and QuantizeLinear."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from orchestrator.compiler.graph.access import Shape
from orchestrator.compiler.graph.ir import BYTES, Array, Graph, QuantizedWeights

SUMS = "\0sums"  # after the name of an int32 product, names the same values as floats


def along(parameter: Shape, axis: int, rank: int) -> Shape:
    """The shape with which a scale or a zero point broadcasts."""
    if all(extent == 1 for extent in parameter):
        return ()
    return parameter if len(parameter) > 1 else (*parameter, *(1,) * (rank - 1 - axis % rank))


def evaluate(graph: Graph, proto: onnx.NodeProto, attributes: dict[str, Any]) -> Array | None:
    """The DequantizeLinear of constants, whose integers the graph keeps too. None for rarer types."""
    values, scale, *zero = (graph.constants[name] for name in proto.input if name)
    if values.dtype.kind not in "iu" or scale.dtype != np.float32 or attributes.get("block_size"):
        return None
    scale, *zero = (a.reshape(along(a.shape, attributes.get("axis", 1), values.ndim)) for a in (scale, *zero))
    steps = values.astype(np.int16 if values.dtype.name in BYTES else np.int64) - sum(zero)
    if values.dtype.name in BYTES:
        graph.quantized[proto.output[0]] = QuantizedWeights(steps, scale)
    return np.asarray(steps.astype(np.float32) * scale)


def expand(graph: Graph, proto: onnx.NodeProto, attributes: dict[str, Any]) -> list[onnx.NodeProto]:
    """The nodes that stand for a quantized operator. There are none for any other."""
    form = FORMS.get((proto.domain.replace("ai.onnx", ""), proto.op_type))
    if form is None or attributes.pop("channels_last", 0) or proto.input[0] not in graph.shapes:
        return []
    form(writer := _Writer(graph, proto, attributes), *proto.input)
    return writer.nodes


class _Writer:
    def __init__(self, graph: Graph, proto: onnx.NodeProto, attributes: dict[str, Any]) -> None:
        self.graph, self.proto, self.attributes = graph, proto, attributes
        self.out = proto.output[0]
        self.nodes: list[onnx.NodeProto] = []

    def op(self, kind: str, *inputs: str | float, out: str = "", **attributes: Any) -> str:
        names = [a if isinstance(a, str) else self.graph.constant(np.array(a, np.float32)) for a in inputs]
        out = out or f"{self.out}\0{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [out], **attributes))
        return out

    def real(self, x: str, scale: str | float, zero: str, axis: int = 1) -> str:
        return self.op("DequantizeLinear", x, scale, zero, axis=axis)

    def bias(self, integers: str, *scales: str) -> str:
        return integers and self.op(
            "Mul", self.op("Cast", integers, to=TensorProto.FLOAT), self.op("Mul", *scales)
        )

    def result(self, value: str, scale: str, zero: str, like: str) -> None:
        zero = zero or self.graph.constant(np.zeros((), self.graph.dtypes[like]))
        self.op("QuantizeLinear", value, scale, zero, out=self.out)


def _conv(w: _Writer, x: str, x_scale: str, x_zero: str, *rest: str) -> None:
    weights, scale, zero, y_scale, y_zero, bias = (*rest, "")[:6]
    inputs = w.real(x, x_scale, x_zero), w.real(weights, scale, zero, 0), w.bias(bias, x_scale, scale)
    w.result(w.op("Conv", *inputs, **w.attributes), y_scale, y_zero, x)


def _matmul(w: _Writer, a: str, a_scale: str, a_zero: str, *rest: str) -> None:
    b, b_scale, b_zero, y_scale, y_zero = rest
    product = w.op("MatMul", w.real(a, a_scale, a_zero, -2), w.real(b, b_scale, b_zero, -1))
    w.result(product, y_scale, y_zero, a)


def _gemm(w: _Writer, a: str, a_scale: str, a_zero: str, b: str, b_scale: str, *rest: str) -> None:
    b_zero, bias, y_scale, y_zero = (*rest, "", "", "")[:4]
    sides = w.real(a, a_scale, a_zero), w.real(b, b_scale, b_zero, 0 if w.attributes.get("transB") else 1)
    bias, beta = w.bias(bias, a_scale, b_scale), w.attributes.get("alpha", 1.0)
    product = w.op("Gemm", *sides, bias, out="" if y_scale else w.out, beta=beta, **w.attributes)
    if y_scale:
        w.result(product, y_scale, y_zero, a)


def _integer(kind: str, axis: int, w: _Writer, a: str, b: str, a_zero: str = "", b_zero: str = "") -> None:
    sides = w.real(a, 1.0, a_zero, -2), w.real(b, 1.0, b_zero, axis)
    sums = w.op(kind, *sides, out=w.out + SUMS, **w.attributes)
    w.op("Cast", w.op("Round", sums), out=w.out, to=TensorProto.INT32)


def _dynamic(w: _Writer, x: str) -> None:
    out, scale, zero = w.proto.output
    low = w.op("Min", w.op("ReduceMin", x, keepdims=0), 0.0)
    high = w.op("Max", w.op("ReduceMax", x, keepdims=0), 0.0)
    scale = w.op("Max", w.op("Div", w.op("Sub", high, low), 255.0), 1e-30, out=scale)  # for a tensor of zeros
    w.op("QuantizeLinear", x, scale, w.op("QuantizeLinear", w.op("Neg", low), scale, out=zero), out=out)


def _between(kind: str, count: int, w: _Writer, *inputs: str) -> None:
    """An operator of `count` tensors, each with its scale and zero point, and then those of the result."""
    *given, scale, zero = (*inputs, "")[: 3 * count + 2]
    reals = [w.real(given[i], given[i + 1], given[i + 2]) for i in range(0, len(given), 3)]
    w.result(w.op(kind, *reals, **w.attributes), scale, zero, given[0])


def _softmax(w: _Writer, *inputs: str) -> None:
    shape = w.graph.shapes[inputs[0]]
    flattens, axis = w.attributes.pop("opset") < 13, w.attributes.get("axis", -1) % len(shape)
    if not flattens or all(extent == 1 for extent in shape[axis + 1 :]):
        _between("Softmax", 1, w, *inputs)


def _concat(w: _Writer, scale: str, zero: str, *parts: str) -> None:
    _between("Concat", len(parts) // 3, w, *parts, scale, zero)


def _standard(w: _Writer, *inputs: str) -> None:
    w.op(w.proto.op_type, *inputs, out=w.out, **w.attributes)


_MICROSOFT = "com.microsoft"  # ONNX Runtime's quantizer writes these in the QOperator form
FORMS: dict[tuple[str, str], Callable[..., None]] = {
    ("", "ConvInteger"): functools.partial(_integer, "Conv", 0),
    ("", "DynamicQuantizeLinear"): _dynamic,
    ("", "MatMulInteger"): functools.partial(_integer, "MatMul", -1),
    ("", "QLinearConv"): _conv,
    ("", "QLinearMatMul"): _matmul,
    (_MICROSOFT, "DequantizeLinear"): _standard,
    (_MICROSOFT, "QGemm"): _gemm,
    (_MICROSOFT, "QLinearConcat"): _concat,
    (_MICROSOFT, "QLinearSoftmax"): _softmax,
    (_MICROSOFT, "QuantizeLinear"): _standard,
    **{(_MICROSOFT, f"QLinear{kind}"): functools.partial(_between, kind, 2) for kind in ("Add", "Mul")},
    **{
        (_MICROSOFT, f"QLinear{kind}"): functools.partial(_between, kind, 1)
        for kind in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid")
    },
}
OPERATORS = {kind for _, kind in FORMS}
