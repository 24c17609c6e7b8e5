"""ONNX operators in terms of our primitives. To cover another, write a function and list it in REWRITES."""

import functools
import math
from collections.abc import Callable, Mapping, Set
from dataclasses import replace

import numpy as np

from orchestrator.compiler.graph import resize, windows
from orchestrator.compiler.graph.ir import (
    STANDARD_DOMAINS,
    Broadcast,
    Foreign,
    Graph,
    Node,
    NoRule,
    Reshape,
    Slice,
    require,
)
from orchestrator.compiler.graph.rewriter import Rewriter
from orchestrator.compiler.graph.specs import Concat, Gather, MatMul, Normalize, Reduce, Softmax

_RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity")


Rules = Mapping[str, Callable[[Rewriter], str | list[str]]]


def rewrite(graph: Graph, rules: Rules | None = None, dtypes: Set[str] = frozenset({"float32"})) -> None:
    """Replace each foreign node that has one of `dtypes`, and a rule: by default, in REWRITES."""
    read = {name for name, readers in graph.readers().items() if readers}
    graph.nodes = [
        new for node in graph.nodes for new in _rewritten(graph, node, read, rules or REWRITES, dtypes)
    ]
    graph.prune()


def _rewritten(graph: Graph, node: Node, read: set[str], rules: Rules, dtypes: Set[str]) -> list[Node]:
    if not isinstance(node.op, Foreign):
        return [node]
    proto = node.op.proto
    if proto.domain not in STANDARD_DOMAINS or proto.op_type not in rules:
        return [node]
    try:
        require(all(name in graph.shapes for name in node.inputs + node.outputs))
        empty = any(0 in graph.shapes[name] for name in (node.inputs[0], *node.outputs))
        require(not empty or proto.op_type in ("Concat", "Split"))  # they only skip an empty part
        require(proto.op_type == "Split" or read.isdisjoint(node.outputs[1:]))
        require(
            proto.op_type in _RESHAPES or dtypes >= {graph.dtypes[node.inputs[0]], graph.dtypes[node.output]}
        )
        r = Rewriter(graph, node, proto)
        results = rules[proto.op_type](r)
    except NoRule:
        return [node]
    for result, name in zip([results] if isinstance(results, str) else results, node.outputs, strict=False):
        if 0 in graph.shapes[name]:
            graph.constant(np.zeros(graph.shapes[name], graph.dtypes[name]), name)
        elif r.nodes and r.nodes[-1].output == result:
            r.nodes[-1] = replace(r.nodes[-1], outputs=(name,))
        else:
            r.nodes.append(Node(Reshape(), (result,), (name,), node.sources))
    return r.nodes


def _unary(r: Rewriter) -> str:
    return r.apply(r.op_type.lower(), r.x)


def _variadic(r: Rewriter) -> str:
    function = "add" if r.op_type == "Sum" else r.op_type.lower()
    return functools.reduce(lambda left, right: r.apply(function, left, right), r.inputs)


def _div(r: Rewriter) -> str:
    divisor = r.graph.number(r.inputs[1])
    if divisor is not None and 1e-30 < abs(divisor) < 1e30:  # a product is several times quicker
        return r.apply("mul", r.x, r.graph.constant(1 / r.known(1)))
    return r.apply("div", *r.inputs)


def _pow(r: Rewriter) -> str:
    exponent = r.graph.number(r.inputs[1])
    require(exponent in (0.5, 2, 3) and r.out_shape == r.shape(r.x))
    if exponent == 0.5:
        return r.apply("sqrt", r.x)
    square = r.apply("mul", r.x, r.x)
    return square if exponent == 2 else r.apply("mul", square, r.x)


def _clip(r: Rewriter) -> str:
    low, high = r.optional(1), r.optional(2)
    result = r.apply("max", r.x, low) if low else r.x
    return r.apply("min", result, high) if high else result


def _hard_sigmoid(r: Rewriter, slope: float, shift: float) -> str:
    return r.apply("min", r.apply("max", r.apply("add", r.apply("mul", r.x, slope), shift), 0.0), 1.0)


def _leaky(r: Rewriter, slope: str | float) -> str:
    return r.apply("if_negative", r.x, r.apply("mul", r.x, slope), r.x)


def _gelu(r: Rewriter) -> str:
    if r.attrs.get("approximate") == "tanh":
        factor = r.apply("add", r.apply("mul", r.apply("mul", r.x, r.x), 0.044715), 1.0)
        curve = r.apply("tanh", r.apply("mul", r.apply("mul", factor, r.x), math.sqrt(2 / math.pi)))
    else:
        curve = r.apply("erf", r.apply("mul", r.x, math.sqrt(0.5)))
    return r.apply("mul", r.x, r.apply("add", r.apply("mul", curve, 0.5), 0.5))


def _matmul(r: Rewriter) -> str:
    a, b = r.inputs
    a = r.reshape(a, (1, *r.shape(a))) if len(r.shape(a)) == 1 else a
    b = r.reshape(b, (*r.shape(b), 1)) if len(r.shape(b)) == 1 else b
    batch = np.broadcast_shapes(r.shape(a)[:-2], r.shape(b)[:-2])
    return r.reshape(r.emit(MatMul(), [a, b], (*batch, r.shape(a)[-2], r.shape(b)[-1])), r.out_shape)


def _gemm(r: Rewriter) -> str:
    require((rank := len(r.shape(r.x))) >= len(r.shape(r.inputs[1])) == 2)
    a = r.transpose(r.x, (*range(rank - 2), rank - 1, rank - 2)) if r.attrs.get("transA") else r.x
    b = r.transpose(r.inputs[1], (1, 0)) if r.attrs.get("transB") else r.inputs[1]
    alpha, beta = r.attrs.get("alpha", 1.0), r.attrs.get("beta", 1.0)
    result = r.emit(MatMul(), [a, b], r.out_shape)
    if alpha != 1:
        result = r.apply("mul", result, alpha)
    if (bias := r.optional(2)) and beta:
        result = r.apply("add", result, bias if beta == 1 else r.apply("mul", bias, beta))
    return result


def _batch_norm(r: Rewriter) -> str:
    require(not r.attrs.get("training_mode"))
    gain, bias, mean, variance = (r.known(i).astype(np.float64) for i in range(1, 5))
    gain = gain / np.sqrt(variance + r.attrs.get("epsilon", 1e-5))
    scale, shift = (
        r.per_channel(r.graph.constant(values.astype(np.float32)), len(r.out_shape))
        for values in (gain, bias - mean * gain)
    )
    return r.apply("add", r.apply("mul", r.x, scale), shift)


def _normalize(r: Rewriter, x: str, first_axis: int) -> str:
    axes = tuple(range(first_axis, len(r.shape(x))))
    return r.emit(Normalize(axes, r.attrs.get("epsilon", 1e-5)), [x], r.shape(x))


def _layer_norm(r: Rewriter) -> str:
    result = r.apply("mul", _normalize(r, r.x, r.axis(-1)), r.inputs[1])
    return r.apply("add", result, bias) if (bias := r.optional(2)) else result


def _rms_norm(r: Rewriter) -> str:
    first, rank = r.axis(-1), len(r.out_shape)
    kept = (*r.out_shape[:first], *(1,) * (rank - first))
    mean = r.emit(Reduce("mean", tuple(range(first, rank))), [r.apply("mul", r.x, r.x)], kept)
    root = r.apply("sqrt", r.apply("add", mean, r.attrs.get("epsilon", 1e-5)))
    return r.apply("mul", r.apply("div", r.x, root), r.inputs[1])


def _group_norm(r: Rewriter) -> str:
    """Instance normalization too, where each channel is a group."""
    batch, channels, *sizes = r.out_shape
    require(r.shape(r.inputs[1]) == (channels,))
    groups = r.attrs.get("num_groups", channels)
    x = r.x if groups == channels else r.reshape(r.x, (batch, groups, channels // groups, *sizes))
    scale, bias = (r.per_channel(name, len(r.out_shape)) for name in r.inputs[1:])
    return r.apply("add", r.apply("mul", r.reshape(_normalize(r, x, 2), r.out_shape), scale), bias)


def _reduce(r: Rewriter, kind: str) -> str:
    shape = r.shape(r.x)
    if r.op_type.startswith("Global"):
        listed = list(range(2, len(shape)))
    else:
        listed = r.attrs.get("axes") or r.known(1, default=[]).tolist()
    if not listed and r.attrs.get("noop_with_empty_axes"):
        return r.x
    axes = tuple(sorted({axis % len(shape) for axis in listed or range(len(shape))}))
    kept = (1 if axis in axes else extent for axis, extent in enumerate(shape))
    return r.reshape(r.emit(Reduce(kind, axes), [r.x], kept), r.out_shape)


def _slice(r: Rewriter) -> str:
    shape, count = r.shape(r.x), len(r.known(1))
    starts, steps = [0] * len(shape), [1] * len(shape)
    for start, axis, step in zip(r.known(1), r.known(3, range(count)), r.known(4, [1] * count), strict=True):
        start = int(start) + (shape[axis] if start < 0 else 0)
        starts[axis], steps[axis] = min(max(start, 0), shape[axis] - 1), int(step)
    return r.emit(Slice(tuple(starts), tuple(steps)), [r.x], r.out_shape)


def _part(r: Rewriter, axis: int, start: int, extent: int) -> str:
    shape = r.shape(r.x)
    starts = tuple(start if i == axis else 0 for i in range(len(shape)))
    return r.emit(Slice(starts, (1,) * len(shape)), [r.x], (*shape[:axis], extent, *shape[axis + 1 :]))


def _split(r: Rewriter) -> list[str]:
    axis = r.axis(0)
    extents = [r.shape(name)[axis] for name in r.node.outputs]
    return [_part(r, axis, sum(extents[:i]), extent) for i, extent in enumerate(extents)]


def _concat(r: Rewriter) -> str:
    parts = [name for name in r.inputs if 0 not in r.shape(name)]
    return r.emit(Concat(r.axis(0)), parts, r.out_shape) if parts[1:] else parts[0]


def _gather(r: Rewriter) -> str:
    axis, index = r.axis(0), r.graph.number(r.inputs[1])
    if index is None:
        require(r.shape(r.inputs[1]))
        return r.emit(Gather(axis), r.inputs, r.out_shape)
    return r.reshape(_part(r, axis, int(index) % r.shape(r.x)[axis], 1), r.out_shape)


def _depth_to_space(r: Rewriter) -> str:
    (batch, _, height, width), block, channels = r.shape(r.x), r.attrs["blocksize"], r.out_shape[1]
    if r.attrs.get("mode", "DCR") == "DCR":
        split, axes = (block, block, channels), (0, 3, 4, 1, 5, 2)
    else:
        split, axes = (channels, block, block), (0, 1, 4, 2, 5, 3)
    return r.reshape(r.transpose(r.reshape(r.x, (batch, *split, height, width)), axes), r.out_shape)


def _dropout(r: Rewriter) -> str:
    require(not r.known(2, default=False))
    return r.x


REWRITES: Rules = {
    **dict.fromkeys(_RESHAPES, lambda r: r.reshape(r.x, r.out_shape)),
    **dict.fromkeys(("Abs", "Erf", "Exp", "Log", "Neg", "Sigmoid", "Sqrt", "Tanh"), _unary),
    **dict.fromkeys(("Add", "Sub", "Mul", "Max", "Min", "Sum"), _variadic),
    "AveragePool": windows.pool,
    "BatchNormalization": _batch_norm,
    "Cast": lambda r: r.x,  # from float32 to float32
    "Clip": _clip,
    "Concat": _concat,
    "Conv": windows.conv,
    "ConvTranspose": windows.conv_transpose,
    "DepthToSpace": _depth_to_space,
    "Div": _div,
    "Dropout": _dropout,
    "Expand": lambda r: r.emit(Broadcast(), [r.x], r.out_shape),
    "Gather": _gather,
    "Gelu": _gelu,
    "Gemm": _gemm,
    "GlobalAveragePool": lambda r: _reduce(r, "mean"),
    "GlobalMaxPool": lambda r: _reduce(r, "max"),
    "GroupNormalization": _group_norm,
    "HardSigmoid": lambda r: _hard_sigmoid(r, r.attrs.get("alpha", 0.2), r.attrs.get("beta", 0.5)),
    "HardSwish": lambda r: r.apply("mul", r.x, _hard_sigmoid(r, 1 / 6, 0.5)),
    "InstanceNormalization": _group_norm,
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda r: _leaky(r, r.attrs.get("alpha", 0.01)),
    "LogSoftmax": lambda r: r.emit(Softmax((r.axis(-1),), log=True), [r.x], r.out_shape),
    "MatMul": _matmul,
    "MaxPool": windows.pool,
    "Pow": _pow,
    "PRelu": lambda r: _leaky(r, r.inputs[1]),
    "Reciprocal": lambda r: r.apply("div", 1.0, r.x),
    "ReduceMax": lambda r: _reduce(r, "max"),
    "ReduceMean": lambda r: _reduce(r, "mean"),
    "ReduceMin": lambda r: _reduce(r, "min"),
    "ReduceSum": lambda r: _reduce(r, "sum"),
    "Relu": lambda r: r.apply("max", r.x, 0.0),
    "Resize": resize.resize,
    "RMSNormalization": _rms_norm,
    "Slice": _slice,
    "Softmax": lambda r: r.emit(Softmax((r.axis(-1),), log=False), [r.x], r.out_shape),
    "Split": _split,
    "Transpose": lambda r: r.transpose(r.x, tuple(r.attrs.get("perm", range(len(r.out_shape))[::-1]))),
}
