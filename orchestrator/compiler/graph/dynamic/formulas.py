"""Operators that compute on padded tensors. Each runs as it is, once the padding can do no harm."""

import math
from collections.abc import Sequence

import numpy as np

from orchestrator.compiler.graph.dynamic.padding import equated, fitted, joint, masked, stretched
from orchestrator.compiler.graph.dynamic.sizes import Dim, Padded, Rules, Sizer
from orchestrator.compiler.graph.ir import require

_ELEMENTWISE = """
    Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast Ceil
    Celu Clip Cos Cosh Div Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish IsInf
    IsNaN LeakyRelu Less LessOrEqual Log Max Mean Min Mish Mod Mul Neg Not Or Pow PRelu Reciprocal Relu Round
    Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Swish Tan Tanh ThresholdedRelu Where Xor
"""
_BY_SAMPLE = """
    AveragePool BatchNormalization ConvTranspose DepthToSpace GlobalAveragePool GlobalMaxPool
    GroupNormalization InstanceNormalization LpPool LRN MaxPool SpaceToDepth
"""
_NEUTRAL = {  # what changes nothing when an operator meets it along its axes
    **dict.fromkeys(
        ("ReduceSum", "ReduceMean", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum"), 0
    ),
    **dict.fromkeys(
        ("ReduceMax", "ArgMax", "ReduceLogSumExp", "Softmax", "LogSoftmax", "Hardmax"), -math.inf
    ),
    **{"ReduceMin": math.inf, "ArgMin": math.inf, "ReduceProd": 1, "LpNormalization": 0},
}
_ACROSS = "it works along an axis whose size depends on the data"


def _elementwise(s: Sizer, *inputs: Padded | None) -> Padded:
    dims = joint(s, *(x.dims for x in inputs if x))
    names = [x and stretched(s, x, dims) for x in inputs]
    if s.proto.op_type in ("Div", "Mod") and inputs[1] and (dtype := s.dtype(inputs[1])).kind in "iu":
        zero, one = np.arange(2, dtype=dtype)  # a zero in the padding would end the process
        names[1] = s.op("Where", s.op("Equal", names[1], zero), one, names[1])
    return Padded(s.same(*names)[0], dims)


def _in_place(s: Sizer, x: Padded, *settings: Padded | None) -> Padded:
    return Padded(s.same(x, *settings)[0], x.dims)


def _reduce(s: Sizer, x: Padded, axes: Padded | None = None) -> Padded:
    kind, given = s.proto.op_type, s.attributes
    listed = [given.get("axis", 0)] if "Arg" in kind else s.known(axes, "axes", given.get("axes", []))
    if not listed and given.get("noop_with_empty_axes"):
        return Padded(s.same(x, axes)[0], x.dims)
    gone = {axis % len(x.dims) for axis in listed or range(len(x.dims))}
    varies, filled = not gone.isdisjoint(x.varying), masked(s, x, _NEUTRAL[kind], gone)
    require(not (varies and given.get("select_last_index")), _ACROSS)
    if varies and "Arg" in kind:
        s.demand(s.op("Less", 0, x.dims[listed[0]]))
    if varies and kind == "ReduceMean":
        require(s.dtype(x).kind == "f", _ACROSS)
        count = s.op("CastLike", s.calc("Mul", *(x.dims[axis] for axis in gone), 1), x)
        total = s.op("ReduceSum", filled, sorted(gone), keepdims=given.get("keepdims", 1))
        name = s.op("Div", total, s.op("Max", count, np.ones((), s.dtype(x))))
    else:
        name = s.same(filled, *filter(None, [axes]))[0]
    dims = [1 if axis in gone else dim for axis, dim in enumerate(x.dims)]
    return Padded(name, tuple(d for i, d in enumerate(dims) if given.get("keepdims", 1) or i not in gone))


def _rowwise(s: Sizer, x: Padded) -> Padded:
    return Padded(s.same(masked(s, x, _NEUTRAL[s.proto.op_type], [s.attributes.get("axis", -1)]))[0], x.dims)


def _matmul(s: Sizer, a: Padded, b: Padded) -> Padded:
    deep, size = max(len(b.dims) - 2, 0), a.dims[-1]
    a, b = masked(s, a, 0, [-1]), masked(s, equated(s, b, b.along(deep, size).dims), 0, [deep])
    batch, rows, columns = joint(s, a.dims[:-2], b.dims[:-2]), a.dims[-2:-1], b.dims[deep + 1 :]
    names = (stretched(s, x, (*batch, *x.dims[-2:])) for x in (a, b))
    return Padded(s.same(*names)[0], (*batch, *rows, *columns))


def _by_row(s: Sizer, x: Padded, rest: Sequence[Padded | None], free: int) -> list[Padded]:
    """For an operator that keeps apart, and in place, the first `free` axes of its first input."""
    require(max(x.varying, default=0) < free and not any(each and each.varying for each in rest), _ACROSS)
    require(not any(s.proto.output[1:]), "one of its optional outputs is asked for")
    name = s.same(x, *rest)[0]
    return [Padded(name, (*x.dims[:free], *s.graph.shapes[name][free:]))]


def _conv(s: Sizer, x: Padded, weights: Padded, *rest: Padded | None) -> Padded:
    given, rank = s.attributes, len(x.dims) - 2
    require(1 not in x.varying and not weights.varying, _ACROSS)
    require(x.varying == [0] or not given.get("auto_pad", "").startswith("SAME"), _ACROSS)
    result = s.get(s.same(masked(s, x, 0, range(2, rank + 2)), weights, *rest)[0]).along(0, x.dims[0])
    for i in (axis - 2 for axis in x.varying if axis):
        stride, gap = (given.get(name, [1] * rank)[i] for name in ("strides", "dilations"))
        more = (
            sum(given.get("pads", [])[i::rank]) - (s.graph.shapes[weights.name][2 + i] - 1) * gap - 1 + stride
        )
        size: Dim = s.calc("Div", s.calc("Max", s.calc("Add", x.dims[2 + i], more), 0), stride)
        result = result.along(2 + i, size)
    return result


def _roi_align(s: Sizer, x: Padded, boxes: Padded, samples: Padded) -> Padded:
    require(not x.varying, _ACROSS)
    samples = masked(s, fitted(s, samples, boxes.dims[:1]), 0)
    return s.get(s.same(x, masked(s, boxes, 0), samples)[0]).along(0, boxes.dims[0])


def _normalize(s: Sizer, x: Padded, *rest: Padded | None) -> list[Padded]:
    return _by_row(s, x, rest, s.attributes.get("axis", -1) % len(x.dims))


RULES: Rules = {
    **dict.fromkeys(_ELEMENTWISE.split(), _elementwise),
    **dict.fromkeys(_BY_SAMPLE.split(), lambda s, x, *rest: _by_row(s, x, rest, 1)),
    **{kind: _reduce if kind.startswith(("Reduce", "Arg")) else _rowwise for kind in _NEUTRAL},
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), _normalize),
    **dict.fromkeys(("CastLike", "DequantizeLinear", "QuantizeLinear", "Trilu"), _in_place),
    "Conv": _conv,
    "CumSum": lambda s, x, axis: Padded(s.same(masked(s, x, 0, s.known(axis, "axis")), axis)[0], x.dims),
    "Gemm": lambda s, x, *rest: _by_row(s, x, rest, 1 - s.attributes.get("transA", 0)),
    "MatMul": _matmul,
    "RoiAlign": _roi_align,
}
