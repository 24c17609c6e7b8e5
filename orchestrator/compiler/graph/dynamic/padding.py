"""What the rules do with padded tensors: mask, index, compact, broadcast and reshape them."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from orchestrator.compiler.graph.dynamic.sizes import Dim, Padded, Size, Sizer, bounds, room, sized
from orchestrator.compiler.graph.ir import Array
from orchestrator.compiler.graph.specs import Compact


def places(dim: Dim, later_axes: int = 0) -> Array:
    return np.arange(*room(dim)).reshape(-1, *(1,) * later_axes)


def inside(s: Sizer, dim: Dim, later_axes: int = 0) -> str:
    return s.op("Less", places(dim, later_axes), dim)


def masked(s: Sizer, x: Padded, fill: Any, axes: Iterable[int] | None = None) -> Padded:
    """With `fill` in the padding of these axes, or of all. An infinity stands for the end of its type."""
    name, rank = x.name, len(x.dims)
    if (dtype := s.dtype(x)).kind != "f" and math.isinf(fill):
        fill = fill > 0 if dtype.kind == "b" else np.iinfo(dtype).max if fill > 0 else np.iinfo(dtype).min
    for axis in x.varying:
        if axes is None or axis in {each % rank for each in axes}:
            name = s.op("Where", inside(s, x.dims[axis], rank - 1 - axis), name, np.array(fill, dtype))
    return Padded(name, x.dims)


def take(s: Sizer, x: Padded | str, axis: int, indices: Any) -> str:
    """Gather, by indices that may be out of range where the result is padding. No kernel minds those."""
    return s.op("Gather", x, indices, axis=axis)


def fitted(s: Sizer, x: Padded, dims: Sequence[Dim]) -> Padded:
    """The same elements at the same indices, in the room that `dims` take."""
    name = x.name
    for axis, (has, wanted) in enumerate(zip(s.graph.shapes[name], room(*dims), strict=True)):
        if not has:
            return Padded(s.op("Identity", np.zeros(room(*dims), s.dtype(x))), tuple(dims))
        if has != wanted:
            cut = has > wanted
            name = (
                s.op("Slice", name, [0], [wanted], [axis])
                if cut
                else take(s, name, axis, places(wanted) % has)
            )
    return Padded(name, tuple(dims))


def equated(s: Sizer, x: Padded, dims: Sequence[Dim]) -> Padded:
    """The same, for `dims` that must turn out to be its own."""
    s.agree(x.dims, dims)
    return fitted(s, x, dims)


def compacted(s: Sizer, mask: str) -> Padded:
    """The flat places of the elements that are not zero."""
    if s.graph.dtypes[mask] != "float32":
        mask = s.op("Cast", s.op("Cast", mask, to=TensorProto.BOOL), to=TensorProto.FLOAT)
    if not (most := math.prod(s.graph.shapes[mask])):
        return Padded(s.op("Identity", places(0)), (0,))
    found = s.kernel(Compact(), [s.op("Reshape", mask, [-1])], [most + 1])
    count = s.op("Reshape", s.op("Slice", found, [most], [most + 1]), [])
    return Padded(s.op("Slice", found, [0], [most]), (Size(count, 0, most),))


def joint(s: Sizer, *shapes: Sequence[Dim]) -> tuple[Dim, ...]:
    """The shape to which these broadcast. Two sizes that are not the same one may each turn out to be 1."""

    def both(a: Dim, b: Dim) -> Dim:
        if a == b or 1 in (a, b):
            return b if a == 1 else a
        s.demand(s.op("Or", s.op("Equal", a, b), s.op("Or", s.op("Equal", a, 1), s.op("Equal", b, 1))))
        if isinstance(a, int) or isinstance(b, int):
            return a if isinstance(a, int) else b
        return sized(s.op("Where", s.op("Equal", a, 1), b, a), min(a.low, b.low), max(a.high, b.high))

    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes), strict=True)
    return tuple(functools.reduce(both, column) for column in columns)


def stretched(s: Sizer, x: Padded, dims: Sequence[Dim]) -> str:
    """A tensor whose static shape broadcasts to the room of `dims` as `x` does to `dims`."""
    name = x.name
    for axis in x.varying:
        if (wanted := dims[axis - len(x.dims)]) != x.dims[axis]:
            name = take(s, name, axis, s.op("Min", places(wanted), s.calc("Sub", x.dims[axis], 1)))
    return name


def digits(s: Sizer, flat: Any, dims: Sequence[Dim]) -> list[str]:
    """The index in `dims` of each flat place. The first digit does not wrap."""
    found = []
    for dim in reversed(dims[1:]):
        base = s.calc("Max", dim, 1)
        found.append(s.op("Mod", flat, base))
        flat = s.op("Div", flat, base)
    return [s.op("Identity", flat), *reversed(found)]


def linear(s: Sizer, index: Sequence[Any], dims: Sequence[Dim]) -> Any:
    """The flat place of an index in `dims`."""
    flat = index[0]
    for digit, dim in zip(index[1:], dims[1:], strict=True):
        flat = s.op("Add", s.op("Mul", flat, dim), digit)
    return flat


def packed(s: Sizer, x: Padded) -> Padded:
    """As a vector, in row-major order and with all the padding at its end."""
    name, most = s.op("Reshape", x, [-1]), room(*x.dims)
    if not _is_packed(x.dims):
        name = take(s, name, 0, linear(s, digits(s, places(math.prod(most)), x.dims), most))
    return Padded(name, (s.calc("Mul", 1, *x.dims),))


def reshaped(s: Sizer, x: Padded, dims: Sequence[Dim]) -> Padded:
    if [dim for dim in dims if dim != 1] == [dim for dim in x.dims if dim != 1]:
        return Padded(s.op("Reshape", x, room(*dims), allowzero=1), tuple(dims))
    s.agree([s.calc("Mul", 1, *x.dims)], [s.calc("Mul", 1, *dims)])
    if _is_packed(dims):
        flat = fitted(s, packed(s, x), [math.prod(room(*dims))]).name
    else:
        index = [places(dim, len(dims) - 1 - axis) for axis, dim in enumerate(dims)]
        flat = take(s, packed(s, x), 0, linear(s, index, dims))
    return Padded(s.op("Reshape", flat, room(*dims), allowzero=1), tuple(dims))


def _is_packed(dims: Sequence[Dim]) -> bool:
    inner = [dim for dim in dims if dim != 1][1:]
    return all(isinstance(dim, int) for dim in inner) or any(bounds(dim)[1] == 0 for dim in dims)
