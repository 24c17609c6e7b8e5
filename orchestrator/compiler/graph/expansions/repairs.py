"""Forms of an operator that TVM's converter refuses or computes wrongly. It keeps the usual ones."""

import functools

import numpy as np
from onnx import TensorProto, helper

from orchestrator.compiler.graph.expansions.writer import Forms, Writer
from orchestrator.compiler.graph.ir import require
from orchestrator.errors import BuildError
from orchestrator.text import node_text

_REPAIRED = "repaired"  # as the doc string of a node that stands for one of its own operator


def _pow(w: Writer, x: str, exponent: str) -> None:
    base = w.graph.dtypes[x]
    require(base != w.graph.dtypes[exponent] or "int" in base)
    if "int" not in base:
        return w.give(w.op("Pow", x, w.op("CastLike", exponent, x)))
    power = w.op("Pow", *(w.op("Cast", each, to=TensorProto.DOUBLE) for each in (x, exponent)))
    return w.give(w.op("CastLike", power, x))


def _gather_nd(w: Writer, x: str, indices: str) -> None:
    require(w.graph.dtypes[indices] != "int64")
    w.give(w.op("GatherND", x, w.op("Cast", indices, to=TensorProto.INT64), **w.attributes))


def _eye(w: Writer, x: str) -> None:
    dtype = (
        helper.tensor_dtype_to_np_dtype(w.attributes["dtype"])
        if "dtype" in w.attributes
        else w.graph.dtypes[x]
    )
    w.give(w.op("Identity", np.eye(w.shape(x)[0], w.shape(x)[1], w.attributes.get("k", 0), dtype)))


def _one_hot(w: Writer, indices: str, depth: str, values: str) -> None:
    count, rank = int(w.known(depth, "depth").item()), len(w.shape(indices)) + 1
    axis = w.attributes.get("axis", -1) % rank
    places = np.arange(count).reshape(-1, *(1,) * (rank - 1 - axis))
    given = w.op("Unsqueeze", w.op("Cast", indices, to=TensorProto.INT64), [axis])
    hot = w.op("Or", w.op("Equal", given, places), w.op("Equal", given, places - count))
    w.give(w.op("Where", hot, w.op("Gather", values, 1), w.op("Gather", values, 0)))


def _pad(w: Writer, x: str, pads: str = "", value: str = "", axes: str = "") -> None:
    """With a value that is computed, or with negative amounts, which crop first."""
    require(pads in w.graph.constants)
    amounts, mode = w.graph.constants[pads].reshape(2, -1), w.attributes.get("mode", "constant")
    require(amounts.min(initial=0) < 0 or (value and value not in w.graph.constants))
    shape, places = list(w.shape(x)), w.known(axes, "axes").tolist() if axes else range(amounts.shape[1])
    value = value or w.tensor(np.zeros((), w.graph.dtypes[x]))
    for axis, (before, after) in zip(places, amounts.T.tolist(), strict=True):
        kept = np.arange(shape[axis])[max(-before, 0) : shape[axis] + min(after, 0)]
        if mode == "constant":
            require(shape[axis] + min(before, 0) + min(after, 0) >= 0, "it crops more than there is")
            ends = ([*shape[:axis], max(n, 0), *shape[axis:][1:]] for n in (before, after))
            first, last = (w.op("Expand", value, each) for each in ends)
            x = w.op(
                "Concat",
                first,
                w.part(x, axis, max(-before, 0), shape[axis] + min(after, 0)),
                last,
                axis=axis,
            )
        else:
            x = w.op("Gather", x, np.pad(kept, (max(before, 0), max(after, 0)), mode), axis=axis)
        shape[axis] += before + after
    w.give(x)


def _extreme(kind: str, w: Writer, x: str, axes: str = "") -> None:
    """Of truth values, or of nothing."""
    if w.graph.dtypes[x] == "bool":
        numbers = w.op("Cast", x, to=TensorProto.UINT8)
        listed = w.attributes.pop("axes", axes)
        return w.give(w.op("CastLike", w.op(kind, numbers, listed, **w.attributes), x))
    if not (0 in w.shape(x) and "float" in w.graph.dtypes[x]):
        return _reduce(w, x, axes)
    nothing = w.op("ReduceSum", x, w.attributes.pop("axes", axes), **w.attributes)
    return w.give(w.op("Add", nothing, -np.inf if kind == "ReduceMax" else np.inf))


def _reduce(w: Writer, x: str, axes: str = "") -> None:
    """With a list of axes that is empty."""
    require(axes and 0 in w.shape(axes))
    w.give(w.op(w.proto.op_type, x, **w.attributes))


def _average(w: Writer, x: str) -> None:
    """Refuse the one form on which ONNX's tests and ONNX Runtime disagree, and which PyTorch lacks."""
    given = w.attributes
    require(len(given["kernel_shape"]) == 3)
    require(
        given.get("ceil_mode") and given.get("count_include_pad") and max(given.get("dilations", [1])) > 1
    )
    raise BuildError(
        f"cannot compile {node_text(w.proto)}: in 3-D with dilations and "
        "ceil_mode, runtimes disagree on what count_include_pad counts; export it without one of the three"
    )


def _scatter(w: Writer, x: str, indices: str, updates: str) -> None:
    """By the mean, which counts the value that was there."""
    require(w.attributes.pop("reduction", "") == "mean" and "float" in w.graph.dtypes[x])
    ones = (w.op("Expand", 1.0, w.shape(each)) for each in (x, updates))
    total, count = (
        w.op(w.proto.op_type, a, indices, b, reduction="add", **w.attributes) for a, b in ((x, updates), ones)
    )
    w.give(w.op("Div", total, count))


def _is_inf(w: Writer, x: str) -> None:
    signs = [
        sign for sign, name in ((1, "positive"), (-1, "negative")) if w.attributes.get(f"detect_{name}", 1)
    ]
    require(len(signs) < 2)
    w.give(w.op("Equal", x, signs[0] * np.inf if signs else np.nan))


def _mod(w: Writer, x: str, y: str) -> None:
    require("float" in w.graph.dtypes[x] and not w.attributes.get("fmod"))
    rest = w.op("Mod", x, y, fmod=1)
    opposed = w.op("Less", w.op("Mul", w.op("Sign", rest), w.op("Sign", y)), 0.0)
    w.give(w.op("Where", opposed, w.op("Add", rest, y), rest))


def _bit_shift(w: Writer, x: str, by: str) -> None:
    """Of signed integers, by an amount that may be out of range."""
    dtype, direction = np.dtype(w.graph.dtypes[x]), w.attributes["direction"]
    require(dtype.kind == "i" and w.proto.doc_string != _REPAIRED)
    zero, most = np.array(0, dtype), np.array(8 * dtype.itemsize - 1, dtype)
    fits = w.op("Equal", by, w.op("Min", w.op("Max", by, zero), most))
    shifted = w.op("BitShift", x, w.op("Where", fits, by, most), direction=direction, doc_string=_REPAIRED)
    w.give(shifted if direction == "RIGHT" else w.op("Where", fits, shifted, zero))


FORMS: Forms = {
    ("", "AveragePool"): _average,
    ("", "BitShift"): _bit_shift,
    ("", "EyeLike"): _eye,
    ("", "GatherND"): _gather_nd,
    ("", "IsInf"): _is_inf,
    ("", "Mod"): _mod,
    ("", "OneHot"): _one_hot,
    ("", "Pad"): _pad,
    ("", "Pow"): _pow,
    ("", "ReduceSum"): _reduce,
    ("", "ScatterElements"): _scatter,
    ("", "ScatterND"): _scatter,
    **{("", kind): functools.partial(_extreme, kind) for kind in ("ReduceMax", "ReduceMin")},
}
