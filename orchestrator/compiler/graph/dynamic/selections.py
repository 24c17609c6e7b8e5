"""Operators that pick as many elements as the data say."""

import math

import numpy as np
from onnx import TensorProto

from orchestrator.compiler.graph.dynamic import padding
from orchestrator.compiler.graph.dynamic.padding import compacted, fitted, masked, places, take
from orchestrator.compiler.graph.dynamic.sizes import Padded, Rules, Sizer, room
from orchestrator.compiler.graph.ir import require
from orchestrator.compiler.graph.specs import Rank, Suppress

_MAX_COLUMNS = 64  # Unique sorts once for each
_MAX_PAIRS = 2**30


def _non_zero(s: Sizer, x: Padded) -> Padded:
    require(x.dims, "its input is a scalar")
    found = compacted(s, masked(s, x, 0).name)
    zeros = s.op("Identity", np.zeros(room(*found.dims), np.int64))
    digits = iter(padding.digits(s, found, [n for n in room(*x.dims) if n != 1]))
    rows = [s.op("Unsqueeze", zeros if n == 1 else next(digits), [0]) for n in room(*x.dims)]
    return Padded(s.op("Concat", *rows, axis=0) if rows[1:] else rows[0], (len(rows), *found.dims))


def _axis_of(s: Sizer, x: Padded) -> tuple[Padded, int]:
    axis = s.attributes.get("axis")
    return (padding.packed(s, x), 0) if axis is None else (x, axis % len(x.dims))


def _compress(s: Sizer, x: Padded, condition: Padded) -> Padded:
    x, axis = _axis_of(s, x)
    kept = compacted(
        s, masked(s, fitted(s, condition, [s.calc("Min", x.dims[axis], *condition.dims)]), 0).name
    )
    return x.along(axis, kept.dims[0], take(s, x, axis, kept))


def _top(s: Sizer, x: Padded, k: Padded) -> list[Padded]:
    """The padding comes last, as it loses every tie by its index."""
    axis, largest = s.attributes.get("axis", -1) % len(x.dims), s.attributes.get("largest", 1)
    count = s.calc("Min", s.calc("Max", *s.numbers(k), 0), x.dims[axis])
    s.agree([count], s.numbers(k))
    filled = masked(s, x, -math.inf if largest else math.inf, [axis])
    return [x.along(axis, count, name) for name in _ranked(s, filled.name, room(count)[0], axis, largest)]


def _ranked(s: Sizer, x: str, count: int, axis: int, largest: int) -> list[str]:
    """TopK: ours, unless that would make too many comparisons on a GPU, where it holds each against all."""
    shape = s.graph.shapes[x]
    if (
        s.graph.dtypes[x] != "float32"
        or not 0 < math.prod(shape) * max(shape[axis], 64) <= _MAX_PAIRS
        or not count
    ):
        return s.ops("TopK", [x, [count]], {"axis": axis, "largest": largest}, 2)
    order = s.kernel(Rank(axis, bool(largest)), [x], (*shape[:axis], count, *shape[axis + 1 :]))
    return [s.op("GatherElements", x, order, axis=axis), order]


def _suppress(
    s: Sizer,
    boxes: Padded,
    scores: Padded,
    limit: Padded | None = None,
    overlap: Padded | None = None,
    least: Padded | None = None,
) -> Padded:
    boxes = padding.equated(s, boxes, (scores.dims[0], scores.dims[2], 4))
    *groups, count = room(*scores.dims)
    shape = (*groups, max(min(*s.known(limit, "limit", [0]), count), 0))
    if not math.prod(shape):
        return s.get(s.op("Identity", np.zeros((0, 3), np.int64)))
    (most,), (lowest,) = s.known(overlap, "threshold", [0.0]), s.known(least, "threshold", [-math.inf])
    core = Suppress(most, lowest, bool(s.attributes.get("center_point_box")))
    picks = s.op("Reshape", s.kernel(core, [boxes.name, masked(s, scores, -math.inf).name], shape), [-1])
    kept = compacted(s, s.op("GreaterOrEqual", picks, 0))
    columns = [*padding.digits(s, kept, shape)[:2], take(s, picks, 0, kept)]
    return Padded(
        s.op("Concat", *(s.op("Unsqueeze", each, [1]) for each in columns), axis=1), (*kept.dims, 3)
    )


def _unique(s: Sizer, x: Padded) -> list[Padded]:
    """Sort the slices, stably and by their last column first, and keep the first of each run."""

    def order_of(keys: str) -> str:
        return _ranked(s, keys, room(size)[0], 0, 0)[1]

    x, axis = _axis_of(s, x)
    require(x.varying in ([], [axis]), "the size of its slices depends on the data")
    size, order = x.dims[axis], s.op("Identity", places(x.dims[axis]))
    rows = s.op(
        "Transpose", masked(s, x, math.inf), perm=[axis, *(i for i in range(len(x.dims)) if i != axis)]
    )
    rows = s.op("Reshape", rows, [*room(size), -1])
    rows = rows if s.dtype(x) in (np.float32, np.int64) else s.op("Cast", rows, to=TensorProto.DOUBLE)
    require(s.graph.shapes[rows][1] <= _MAX_COLUMNS, f"its slices have over {_MAX_COLUMNS} values")
    for column in reversed(range(s.graph.shapes[rows][1])):
        order = take(s, order, 0, order_of(take(s, s.op("Gather", rows, column, axis=1), 0, order)))
    rows = take(s, rows, 0, order)
    same = s.op("Cast", s.op("Equal", rows, take(s, rows, 0, places(size) - 1)), to=TensorProto.INT64)
    repeats = s.op("Mul", s.op("ReduceMin", same, [1], keepdims=0), np.minimum(places(size), 1))
    starts = compacted(s, (new := masked(s, Padded(s.op("Sub", 1, repeats), (size,)), 0)).name)
    (count,), firsts = starts.dims, take(s, order, 0, starts)
    ends = s.op("Where", s.op("Less", places(size) + 1, count), take(s, starts, 0, places(size) + 1), size)
    counts, inverse = (
        s.op("Sub", ends, starts),
        take(s, s.op("Sub", s.op("CumSum", new, 0), 1), 0, order_of(order)),
    )
    if not s.attributes.get("sorted", 1):
        seen = order_of(masked(s, Padded(firsts, (count,)), math.inf).name)
        firsts, counts, inverse = (
            take(s, firsts, 0, seen),
            take(s, counts, 0, seen),
            take(s, order_of(seen), 0, inverse),
        )
    values = x.along(axis, count, take(s, x, axis, firsts))
    return [values, Padded(firsts, (count,)), Padded(inverse, (size,)), Padded(counts, (count,))]


RULES: Rules = {
    "Compress": _compress,
    "NonMaxSuppression": _suppress,
    "NonZero": _non_zero,
    "Unique": _unique,
    "TopK": _top,
}
