"""TFLite's operators in terms of ONNX's. To cover another, write a rule and list it in OPERATORS."""

import functools
from collections.abc import Callable
from typing import Any

from onnx import TensorProto, helper

from . import litert_moves as moves
from . import litert_windows as windows
from .litert_graph import Call, Rule, Value


def _elementwise(formula: Callable[..., str]) -> Rule:
    def rule(c: Call) -> Value:
        places = range(len(c.inputs))
        first = c.first(*places)
        return c.activated(formula(c, *(c.get(place, first) for place in places)), first)

    return rule


def _as(operator: str) -> Rule:
    return _elementwise(lambda c, *inputs: c.emit(operator, *inputs))


def _square(c: Call, x: str) -> str:
    return c.emit("Mul", x, x)


def _dequantize(c: Call, x: str) -> str:
    how = c.graph.tensors[c.inputs[0]].quantization
    real = c.emit("Cast", x, to=TensorProto.FLOAT)
    if not how or how.scale is None:  # from float16
        return real
    zero = 0 if how.zeroPoint is None else how.zeroPoint[0]
    return c.emit("Mul", c.emit("Sub", real, c.number(zero)), c.number(how.scale[0]))


def _select(c: Call) -> Value | list[Value]:
    if c.name == "SELECT" and c.shape(0) not in ((), c.out_shape):
        raise c.refusal("that chooses whole rows")
    return _as("Where")(c)


def _dense(c: Call) -> Value:
    if c.option("weightsFormat"):
        raise c.refusal("with shuffled weights")
    width, x = c.shape(1)[1], c.get()
    if c.shape() != (*c.out_shape[:-1], width):
        x = c.graph.rounded(c.reshaped(x, (*c.out_shape[:-1], width)), c.inputs[0])
    product = c.emit("MatMul", x, c.graph.permuted(c.inputs[1], (1, 0)))
    return c.activated(c.emit("Add", product, c.get(2)) if c.has(2) else product)


def _matmul(c: Call) -> Value:
    def operand(place: int, flag: str) -> str:
        rank = len(c.shape(place))
        swapped = [*range(rank - 2), rank - 1, rank - 2]
        return c.emit("Transpose", c.get(place), perm=swapped) if c.option(flag) else c.get(place)

    return Value(c.emit("MatMul", operand(0, "adjX"), operand(1, "adjY")))


def _softmax(c: Call) -> Value:
    first, beta = c.first(), c.option("beta", 1)
    x = c.get(0, first) if beta == 1 else c.emit("Mul", c.get(0, first), c.number(beta))
    return Value(c.emit("Softmax" if c.name == "SOFTMAX" else "LogSoftmax", x, axis=c.axis(-1, first)), first)


def _unit_length(c: Call) -> Value:
    first = c.first()
    x = c.get(0, first)
    length = c.emit("Sqrt", c.emit("ReduceSum", _square(c, x), c.integers([c.axis(-1, first)])))
    return c.activated(c.emit("Div", x, c.emit("Max", length, c.number(1e-6))), first)


def _reduce(operator: str) -> Rule:
    def rule(c: Call) -> Value:
        keeps, listed = bool(c.option("keepDims")), {c.axis(axis, False) for axis in c.known(1).ravel()}
        if not listed:
            return c.graph.values[c.inputs[0]]
        # Without the channels or the pixels, both layouts are the same.
        first = c.first() and (keeps or 3 in listed or {1, 2} <= listed)
        axes = c.integers(sorted(c.axis(axis, first) for axis in listed))
        return Value(c.emit(operator, c.get(0, first), axes, keepdims=int(keeps)), first and keeps)

    return rule


def _position(c: Call) -> Value:
    operator = "ArgMax" if c.name == "ARG_MAX" else "ArgMin"
    return Value(_cast(c, c.emit(operator, c.get(), axis=c.axis(c.known(1).item(), False), keepdims=0)))


def _cast(c: Call, x: str) -> str:
    return c.emit("Cast", x, to=helper.np_dtype_to_tensor_dtype(c.dtype))


_SAME = """Abs Add Ceil Cos Div Elu Equal Exp Floor Greater Less Log Mul Neg Pow PRelu Relu Round Sign Sin
    Sqrt Sub Tanh"""
_RENAMED = {
    "GREATER_EQUAL": "GreaterOrEqual",
    "HARD_SWISH": "HardSwish",
    "LESS_EQUAL": "LessOrEqual",
    "LOGICAL_AND": "And",
    "LOGICAL_NOT": "Not",
    "LOGICAL_OR": "Or",
    "LOGISTIC": "Sigmoid",
    "MAXIMUM": "Max",
    "MINIMUM": "Min",
}
_FORMULAS: dict[str, Any] = {
    "ADD_N": lambda c, *inputs: functools.reduce(lambda left, right: c.emit("Add", left, right), inputs),
    "CAST": _cast,
    "DEQUANTIZE": _dequantize,
    "GELU": lambda c, x: c.emit("Gelu", x, approximate="tanh" if c.option("approximate") else "none"),
    "LEAKY_RELU": lambda c, x: c.emit("LeakyRelu", x, alpha=float(c.option("alpha"))),
    "NOT_EQUAL": lambda c, x, y: c.emit("Not", c.emit("Equal", x, y)),
    "RELU6": lambda c, x: c.clip(x, 0, 6),
    "RELU_0_TO_1": lambda c, x: c.clip(x, 0, 1),
    "RELU_N1_TO_1": lambda c, x: c.clip(x, -1, 1),
    "RSQRT": lambda c, x: c.emit("Reciprocal", c.emit("Sqrt", x)),
    "SQUARE": _square,
    "SQUARED_DIFFERENCE": lambda c, x, y: _square(c, c.emit("Sub", x, y)),
}

OPERATORS: dict[str, Rule] = {
    **{name.upper(): _as(name) for name in _SAME.split()},
    **{name: _as(operator) for name, operator in _RENAMED.items()},
    **{name: _elementwise(formula) for name, formula in _FORMULAS.items()},
    **dict.fromkeys(("ARG_MAX", "ARG_MIN"), _position),
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D"), windows.pool),
    **dict.fromkeys(("BROADCAST_TO", "TILE"), moves.repeat),
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D"), windows.conv),
    **dict.fromkeys(("DEPTH_TO_SPACE", "SPACE_TO_DEPTH"), windows.blocks),
    **dict.fromkeys(("EMBEDDING_LOOKUP", "GATHER"), moves.gather),
    **dict.fromkeys(("EXPAND_DIMS", "RESHAPE", "SQUEEZE"), moves.reshape),
    **dict.fromkeys(("LOG_SOFTMAX", "SOFTMAX"), _softmax),
    **dict.fromkeys(("MIRROR_PAD", "PAD", "PADV2"), moves.pad),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), windows.resize),
    **dict.fromkeys(("SELECT", "SELECT_V2"), _select),
    **dict.fromkeys(("SPLIT", "SPLIT_V"), moves.split),
    "BATCH_MATMUL": _matmul,
    "BATCH_TO_SPACE_ND": moves.batch_to_space,
    "CONCATENATION": moves.concatenate,
    "FULLY_CONNECTED": _dense,
    "L2_NORMALIZATION": _unit_length,
    "MEAN": _reduce("ReduceMean"),
    "PACK": moves.pack,
    "REDUCE_MAX": _reduce("ReduceMax"),
    "REDUCE_MIN": _reduce("ReduceMin"),
    "REDUCE_PROD": _reduce("ReduceProd"),
    "SLICE": moves.plain_slice,
    "SPACE_TO_BATCH_ND": moves.space_to_batch,
    "STRIDED_SLICE": moves.strided_slice,
    "SUM": _reduce("ReduceSum"),
    "TRANSPOSE": moves.transpose,
    "TRANSPOSE_CONV": windows.conv_transpose,
    "UNPACK": moves.unpack,
}
