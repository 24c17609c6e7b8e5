"""Operators that make or rearrange a tensor, where a size depends on the data."""

import math

import numpy as np
from onnx import TensorProto, numpy_helper

from orchestrator.compiler.graph.dynamic import padding
from orchestrator.compiler.graph.dynamic.padding import equated, fitted, places, reshaped, take
from orchestrator.compiler.graph.dynamic.sizes import Dim, Padded, Rules, Size, Sizer, bounds, room, sized
from orchestrator.compiler.graph.ir import require
from orchestrator.text import node_text


def _reshape(s: Sizer, x: Padded, shape: Padded) -> Padded:
    copies = not s.attributes.get("allowzero")
    dims = [x.dims[axis] if dim == 0 and copies else dim for axis, dim in enumerate(s.numbers(shape))]
    require(all(dim == -1 or bounds(dim)[0] >= 0 for dim in dims), "its shape depends on the data")
    unknown = sum(dim == -1 or isinstance(dim, Size) for dim in dims)
    for axis, (dim, old) in enumerate(zip(dims, x.dims if copies else (), strict=False)):
        # A size that turns out to be 0 copies too. If all the others are fixed, only a varying one can fit.
        if isinstance(dim, Size) and dim != old and not dim.low and (unknown > 1 or isinstance(old, Size)):
            either = s.op("Where", s.op("Equal", dim, 0), old, dim)
            dims[axis] = Size(either, 0, max(dim.high, bounds(old)[1]))
    if -1 in dims:
        left, by = list(x.dims), list[Dim]()
        for dim in filter(lambda dim: dim != -1, dims):
            left.remove(dim) if dim in left else by.append(dim)
        dims[dims.index(-1)] = s.calc("Div", s.calc("Mul", 1, *left), s.calc("Mul", 1, *by))
    return reshaped(s, x, dims)


def _flatten(s: Sizer, x: Padded) -> Padded:
    axis = s.attributes.get("axis", 1)
    return reshaped(s, x, [s.calc("Mul", 1, *part) for part in (x.dims[:axis], x.dims[axis:])])


def _squeeze(s: Sizer, x: Padded, axes: Padded | None = None) -> Padded:
    if not (listed := s.known(axes, "axes", s.attributes.get("axes"))):
        listed = [axis for axis, dim in enumerate(x.dims) if dim == 1]
        for axis in x.varying:
            changes = f"{node_text(s.proto)} would drop an axis that is 1 for these inputs; give it axes"
            s.guard(s.op("Not", s.op("Equal", x.dims[axis], 1)), changes)
    gone = {axis % len(x.dims) for axis in listed}
    x = equated(s, x, [1 if axis in gone else dim for axis, dim in enumerate(x.dims)])
    return reshaped(s, x, [dim for axis, dim in enumerate(x.dims) if axis not in gone])


def _unsqueeze(s: Sizer, x: Padded, axes: Padded | None = None) -> Padded:
    listed, dims = s.known(axes, "axes", s.attributes.get("axes")), list(x.dims)
    for axis in sorted(axis % (len(dims) + len(listed)) for axis in listed):
        dims.insert(axis, 1)
    return reshaped(s, x, dims)


def _transpose(s: Sizer, x: Padded) -> Padded:
    order = s.attributes.get("perm", range(len(x.dims))[::-1])
    dims = tuple(x.dims[axis] for axis in order)
    return reshaped(s, x, dims) if sum(dim != 1 for dim in dims) < 2 else Padded(s.same(x)[0], dims)


def _expand(s: Sizer, x: Padded, shape: Padded) -> Padded:
    dims = padding.joint(s, x.dims, [s.calc("Max", dim, 0) for dim in s.numbers(shape)])
    name = padding.stretched(s, x, dims)
    return Padded(name if dims == x.dims else s.op("Expand", name, room(*dims)), dims)


def _constant(s: Sizer, shape: Padded) -> Padded:
    value = s.attributes.get("value")
    value = numpy_helper.to_array(value).reshape(()) if value else np.zeros((), np.float32)
    return _expand(s, s.get(s.op("Identity", value)), shape)


def _steps(s: Sizer, start: Dim, end: Dim, step: int) -> Dim:
    span = s.calc("Sub", end, start) if step > 0 else s.calc("Sub", start, end)
    return s.calc("Div", s.calc("Add", s.calc("Max", span, 0), abs(step) - 1), abs(step))


def _range(s: Sizer, start: Padded, limit: Padded, delta: Padded) -> Padded:
    (first,), (end,), (step,) = map(s.numbers, (start, limit, delta))
    require(isinstance(step, int), "its step depends on the data")
    count = _steps(s, first, end, int(bounds(step)[0]))
    values = s.op("Add", s.op("Mul", places(count), step), first)
    return Padded(s.op("CastLike", values, start), (count,))


def _part(s: Sizer, x: Padded, axis: int, start: Dim, count: Dim, step: int = 1) -> Padded:
    if (start, step) == (0, 1):
        return fitted(s, x, x.along(axis, count).dims)
    if isinstance(start, int) and step > 0:
        name = s.op("Slice", x, [start], [start + room(count)[0] * step], [axis], [step])
    else:
        name = take(s, x, axis, s.op("Add", places(count) * step, start))
    return x.along(axis, count, name)


def _slice(
    s: Sizer, x: Padded, starts: Padded, ends: Padded, axes: Padded | None = None, steps: Padded | None = None
) -> Padded:
    def within(at: Dim, size: Dim, low: int, high: Dim) -> Dim:
        if bounds(at)[1] < 0:
            at = s.calc("Add", s.calc("Max", at, -room(size)[0] - 1), size)
        elif bounds(at)[0] < 0:
            at = Size(s.op("Where", s.op("Less", at, 0), s.op("Add", at, size), at))
        return s.calc("Min", s.calc("Max", at, low), high)

    pairs = list(zip(s.numbers(starts), s.numbers(ends), strict=True))
    walks = zip(s.known(axes, "axes", range(len(pairs))), s.known(steps, "step", [1] * len(pairs)), pairs)  # noqa: B905
    for axis, step, (start, end) in walks:
        size = x.dims[axis := axis % len(x.dims)]
        last = size if step > 0 else s.calc("Sub", size, 1)
        if not (step > 0 and isinstance(start, int) and 0 <= start <= room(size)[0]):
            start = within(start, size, 0, last)
        count = s.calc("Min", _steps(s, start, within(end, size, -(step < 0), last), step), *room(size))
        x = _part(s, x, axis, start, count, step)
    return x


def _split(s: Sizer, x: Padded, split: Padded | None = None) -> list[Padded]:
    size, count = x.dims[axis := s.attributes.get("axis", 0) % len(x.dims)], len(s.proto.output)
    wanted = s.numbers(split) if split else [_steps(s, 0, size, count)] * count
    if split:
        s.agree([s.calc("Add", *wanted)], [size])
    parts, start = [], sized("", 0, 0)
    for each in wanted:
        each = s.calc("Max", s.calc("Min", each, s.calc("Sub", size, start)), 0)
        parts.append(_part(s, x, axis, start, each))
        start = s.calc("Add", start, each)
    return parts


def _concat(s: Sizer, *parts: Padded) -> Padded:
    first = min(parts, key=lambda part: len(part.varying))
    axis = s.attributes["axis"] % len(first.dims)
    parts = tuple(equated(s, x, first.along(axis, x.dims[axis]).dims) for x in parts if x.dims[axis] != 0)
    sizes = [x.dims[axis] for x in parts]
    if len(parts) < 2:
        return parts[0] if parts else first
    name = s.op("Concat", *parts, axis=axis)
    if all(isinstance(size, int) for size in sizes[:-1]):
        return first.along(axis, s.calc("Add", *sizes), name)
    counts = s.op("Gather", s.vector(sizes), np.repeat(np.arange(len(sizes)), [room(n)[0] for n in sizes]))
    kept = padding.compacted(s, s.op("Less", np.concatenate([*map(places, sizes)]), counts))
    return first.along(axis, kept.dims[0], take(s, name, axis, kept))


def _tile(s: Sizer, x: Padded, repeats: Padded) -> Padded:
    for axis, (size, times) in enumerate(zip(x.dims, s.numbers(repeats), strict=True)):
        if times != 1:
            total = s.calc("Mul", size, s.calc("Max", times, 0))
            x = x.along(axis, total, take(s, x, axis, s.op("Mod", places(total), s.calc("Max", size, 1))))
    return x


def _pad(
    s: Sizer, x: Padded, pads: Padded, value: Padded | None = None, axes: Padded | None = None
) -> Padded:
    amounts, rank = s.numbers(pads), len(x.dims)
    mode, listed = s.attributes.get("mode", "constant"), s.known(axes, "axes", range(rank))
    for axis, before, after in zip(listed, amounts, amounts[len(listed) :], strict=False):
        if before != 0 or after != 0:
            require(mode in ("constant", "edge"), f"it pads by {mode} where a size depends on the data")
            size = x.dims[axis := axis % rank]
            total = s.calc("Max", s.calc("Add", size, before, after), 0)
            source = s.op("Sub", places(total), before)
            nearest = s.op("Max", s.op("Min", source, s.calc("Sub", size, 1)), 0)
            name = take(s, x, axis, nearest)
            if mode == "constant":
                own = s.op("And", s.op("GreaterOrEqual", source, 0), s.op("Less", source, size))
                own = s.op("Reshape", own, [-1, *[1] * (rank - 1 - axis)])
                name = s.op("Where", own, name, value or np.zeros((), s.dtype(x)))
            x = x.along(axis, total, name)
    return x


def _from_start(s: Sizer, indices: Padded | str, size: Dim) -> str:
    """Indices that do not count from the end."""
    return s.op("Mod", s.op("Cast", indices, to=TensorProto.INT64), s.calc("Max", size, 1))


def _index(s: Sizer, indices: Padded, size: Dim) -> Padded | str:
    """The same, unless the end is where a kernel takes it to be."""
    if isinstance(size, int):
        return indices
    if not indices.varying:  # others come from selections
        wide = s.op("Cast", indices, to=TensorProto.INT64)
        s.demand(s.op("Less", s.op("Max", wide, s.op("Sub", -1, wide)), size))
    return _from_start(s, indices, size)


def _gather(s: Sizer, x: Padded, indices: Padded) -> Padded:
    axis = s.attributes.get("axis", 0) % len(x.dims)
    name = take(s, x, axis, _index(s, indices, x.dims[axis]))
    return Padded(name, (*x.dims[:axis], *indices.dims, *x.dims[axis + 1 :]))


def _gather_elements(s: Sizer, x: Padded, indices: Padded) -> Padded:
    size = x.dims[axis := s.attributes.get("axis", 0) % len(x.dims)]
    table = fitted(s, x, indices.along(axis, size).dims)
    return Padded(s.same(table, _index(s, indices, size))[0], indices.dims)


def _scatter_elements(s: Sizer, x: Padded, indices: Padded, updates: Padded) -> Padded:
    """The padding of the updates goes to a spare slice."""
    size = x.dims[axis := s.attributes.get("axis", 0) % len(x.dims)]
    dims = [dim if i == axis else s.calc("Min", dim, x.dims[i]) for i, dim in enumerate(indices.dims)]
    (spare,), indices = room(size), fitted(s, indices, dims)
    targets = padding.masked(s, Padded(_from_start(s, indices, size), indices.dims), spare)
    (name,) = s.same(fitted(s, x, x.along(axis, spare + 1).dims), targets, fitted(s, updates, dims))
    return fitted(s, Padded(name, x.dims), x.dims)


def _rows(s: Sizer, x: Padded, indices: Padded) -> tuple[str, str, tuple[Dim, ...]]:
    """`x` with the axes that `indices` address merged, the indices into that, and the shape of a row."""
    require(not s.attributes.get("batch_dims"), "it has batch_dims where a size depends on the data")
    require(isinstance(indices.dims[-1], int), "its rank depends on the data")
    outer, inner = x.dims[: (depth := room(indices.dims[-1])[0])], x.dims[depth:]
    index: list[Padded | str]
    if depth == 1:
        index = [_index(s, reshaped(s, indices, indices.dims[:-1]), outer[0])]
    else:
        index = [_from_start(s, s.op("Gather", indices, i, axis=-1), size) for i, size in enumerate(outer)]
    table = s.op("Reshape", x, [math.prod(room(*outer)), *room(*inner)], allowzero=1)
    return table, padding.linear(s, index, room(*outer)), inner


def _gather_nd(s: Sizer, x: Padded, indices: Padded) -> Padded:
    table, rows, inner = _rows(s, x, indices)
    return Padded(take(s, table, 0, rows), (*indices.dims[:-1], *inner))


def _scatter_nd(s: Sizer, x: Padded, indices: Padded, updates: Padded) -> Padded:
    """The padding of the updates goes to a spare row."""
    table, rows, inner = _rows(s, x, indices)
    spare = s.graph.shapes[table][0]
    rows = padding.masked(s, Padded(_from_start(s, rows, spare), indices.dims[:-1]), spare).name
    table = s.op("Concat", table, np.zeros([1, *room(*inner)], s.dtype(x)), axis=0)
    (name,) = s.same(table, s.op("Unsqueeze", rows, [-1]), equated(s, updates, (*indices.dims[:-1], *inner)))
    return Padded(s.op("Reshape", s.op("Slice", name, [0], [spare]), room(*x.dims)), x.dims)


RULES: Rules = {
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
    "Concat": _concat,
    "ConstantOfShape": _constant,
    "Expand": _expand,
    "Flatten": _flatten,
    "Identity": lambda s, x: x,
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "Slice": _slice,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}
