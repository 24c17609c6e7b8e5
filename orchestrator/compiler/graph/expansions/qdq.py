"""ONNX's quantized operators in QDQ form: a float operator between DequantizeLinear and QuantizeLinear."""

import functools
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from orchestrator.compiler.graph.access import Shape
from orchestrator.compiler.graph.expansions.writer import MICROSOFT, Forms, Value, Writer
from orchestrator.compiler.graph.ir import BYTES, Array, Codes, Graph, QuantizedWeights, require

SUMS = "\0sums"  # after the name of an int32 product, names the same values as floats


def along(parameter: Shape, axis: int, rank: int) -> Shape:
    """The shape with which a scale or a zero point broadcasts."""
    if all(extent == 1 for extent in parameter):
        return ()
    return parameter if len(parameter) > 1 else (*parameter, *(1,) * (rank - 1 - axis % rank))


def evaluate(graph: Graph, proto: onnx.NodeProto, attributes: dict[str, Any]) -> Array | None:
    """The DequantizeLinear of constants, whose integers the graph keeps too. None for rarer types."""
    values, scale, *rest = (graph.constants[name] for name in proto.input if name)
    if "int" not in values.dtype.name or scale.dtype != np.float32 or attributes.get("output_dtype", 1) > 1:
        return None
    axis, block, small = attributes.get("axis", 1), attributes.get("block_size"), values.itemsize == 1
    zero = (rest[0] if rest else np.zeros_like(scale)).astype(np.int16 if small else np.int64)
    scale, zero = (
        np.array(a.reshape(along(a.shape, axis, values.ndim)), ndmin=values.ndim) for a in (scale, zero)
    )
    spans = [size if count == 1 else 1 for size, count in zip(values.shape, scale.shape, strict=True)]
    shift, factor = zero, scale
    if block and scale.size > 1:
        spans[axis] = block
        shift, factor = (each.take(np.arange(values.shape[axis]) // block, axis) for each in (zero, scale))
    steps = values.astype(zero.dtype) - shift
    real = np.asarray(steps.astype(np.float32) * factor)
    if values.dtype.name in BYTES and not block:
        graph.quantized[proto.output[0]] = QuantizedWeights(steps, scale)
    if small and values.ndim == 2 and zero.shape == scale.shape:
        graph.codes[real.ctypes.data] = Codes(real, values, zero, scale, tuple(spans))
    return real


def _real(w: Writer, x: str, scale: Value, zero: str, axis: int = 1) -> str:
    return w.op("DequantizeLinear", x, scale, zero, axis=axis)


def _bias(w: Writer, integers: str, *scales: str) -> str:
    return integers and w.op("Mul", w.op("Cast", integers, to=TensorProto.FLOAT), w.op("Mul", *scales))


def _result(w: Writer, value: str, scale: str, zero: str, like: str) -> None:
    w.give(w.op("QuantizeLinear", value, scale, zero or np.zeros((), w.graph.dtypes[like])))


def _conv(w: Writer, x: str, x_scale: str, x_zero: str, *rest: str) -> None:
    weights, scale, zero, y_scale, y_zero, bias = (*rest, "")[:6]
    inputs = _real(w, x, x_scale, x_zero), _real(w, weights, scale, zero, 0), _bias(w, bias, x_scale, scale)
    _result(w, w.op("Conv", *inputs, **w.attributes), y_scale, y_zero, x)


def _matmul(w: Writer, a: str, a_scale: str, a_zero: str, *rest: str) -> None:
    b, b_scale, b_zero, y_scale, y_zero = rest
    product = w.op("MatMul", _real(w, a, a_scale, a_zero, -2), _real(w, b, b_scale, b_zero, -1))
    _result(w, product, y_scale, y_zero, a)


def _gemm(w: Writer, a: str, a_scale: str, a_zero: str, b: str, b_scale: str, *rest: str) -> None:
    b_zero, bias, y_scale, y_zero = (*rest, "", "", "")[:4]
    sides = _real(w, a, a_scale, a_zero), _real(w, b, b_scale, b_zero, 0 if w.attributes.get("transB") else 1)
    bias, beta = _bias(w, bias, a_scale, b_scale), w.attributes.get("alpha", 1.0)
    product = w.op("Gemm", *sides, bias, out="" if y_scale else w.out, beta=beta, **w.attributes)
    if y_scale:
        _result(w, product, y_scale, y_zero, a)


def _integer(kind: str, axis: int, w: Writer, a: str, b: str, a_zero: str = "", b_zero: str = "") -> None:
    sides = _real(w, a, 1.0, a_zero, -2), _real(w, b, 1.0, b_zero, axis)
    sums = w.op(kind, *sides, out=w.out + SUMS, **w.attributes)
    w.op("Cast", w.op("Round", sums), out=w.out, to=TensorProto.INT32)


def _dynamic(w: Writer, x: str) -> None:
    out, scale, zero = w.proto.output
    low = w.op("Min", w.op("ReduceMin", x, keepdims=0), 0.0)
    high = w.op("Max", w.op("ReduceMax", x, keepdims=0), 0.0)
    span = w.op("Sub", high, low)
    scale = w.op(
        "Add",
        w.op("Div", span, 255.0),
        w.op("Sub", 1.0, w.op("Min", w.op("Mul", span, 3e38), 1.0)),
        out=scale,
    )  # 1 for zeros
    w.op("QuantizeLinear", x, scale, w.op("QuantizeLinear", w.op("Neg", low), scale, out=zero), out=out)


def _between(kind: str, count: int, w: Writer, *inputs: str) -> None:
    """An operator of `count` tensors, each with its scale and zero point, and then those of the result."""
    require(not w.attributes.pop("channels_last", 0), "its channels are last")
    *given, scale, zero = (*inputs, "")[: 3 * count + 2]
    reals = [_real(w, given[i], given[i + 1], given[i + 2]) for i in range(0, len(given), 3)]
    _result(w, w.op(kind, *reals, **w.attributes), scale, zero, given[0])


def _softmax(w: Writer, *inputs: str) -> None:
    shape = w.graph.shapes[inputs[0]]
    flattens, axis = w.attributes.pop("opset") < 13, w.attributes.get("axis", -1) % len(shape)
    require(not flattens or all(extent == 1 for extent in shape[axis + 1 :]), "it spans several axes")
    _between("Softmax", 1, w, *inputs)


def _concat(w: Writer, scale: str, zero: str, *parts: str) -> None:
    _between("Concat", len(parts) // 3, w, *parts, scale, zero)


def _standard(w: Writer, *inputs: str) -> None:
    w.op(w.proto.op_type, *inputs, out=w.out, **w.attributes)


FORMS: Forms = {
    ("", "ConvInteger"): functools.partial(_integer, "Conv", 0),
    ("", "DynamicQuantizeLinear"): _dynamic,
    ("", "MatMulInteger"): functools.partial(_integer, "MatMul", -1),
    ("", "QLinearConv"): _conv,
    ("", "QLinearMatMul"): _matmul,
    (MICROSOFT, "DequantizeLinear"): _standard,
    (MICROSOFT, "QGemm"): _gemm,
    (MICROSOFT, "QLinearConcat"): _concat,
    (MICROSOFT, "QLinearSoftmax"): _softmax,
    (MICROSOFT, "QuantizeLinear"): _standard,
    **{(MICROSOFT, f"QLinear{kind}"): functools.partial(_between, kind, 2) for kind in ("Add", "Mul")},
    **{
        (MICROSOFT, f"QLinear{kind}"): functools.partial(_between, kind, 1)
        for kind in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid")
    },
}
