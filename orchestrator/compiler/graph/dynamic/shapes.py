"""Follows sizes through the operators with which exporters compute shapes, to learn their bounds."""

import functools
from typing import Any

import numpy as np
from onnx import helper

from orchestrator.compiler.graph.dynamic.sizes import ARITHMETIC, Dim, Sizer, bounds
from orchestrator.compiler.graph.ir import Array

_REDUCTIONS = {"ReduceMax": "Max", "ReduceMin": "Min", "ReduceProd": "Mul", "ReduceSum": "Add"}
_RESHAPES = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_MOVES = ("Expand", "Gather", "Slice", "Split", "Tile", "Transpose", *_RESHAPES)


def of_tensor(s: Sizer, dims: tuple[Dim, ...]) -> Array:
    """What Shape or Size gives."""
    if s.proto.op_type == "Size":
        return np.array(s.calc("Mul", 1, *dims), object)
    return np.array(dims[s.attributes.get("start") : s.attributes.get("end")], object)


def follow(s: Sizer) -> list[Array]:
    """The elements of each output of a node that has been added. Nothing, if only a run can tell."""
    kind, graph, names, out = s.proto.op_type, s.graph, s.proto.input, s.proto.output[0]
    if out not in graph.shapes or not all(not n or n in s.values or n in graph.constants for n in names):
        return []
    first, *rest = (
        s.values.get(name, graph.constants.get(name, np.empty(0))).astype(object) for name in names
    )
    whole = "int" in graph.dtypes[names[0]]
    if kind in _MOVES and s.values.keys().isdisjoint(names[1:]):  # it moves their places as it would them
        moved = s.same(np.arange(first.size).reshape(first.shape), *names[1:])
        return [np.array(first.ravel()[graph.constants[name]], object) for name in moved]
    if kind == "Concat":
        return [np.concatenate([first, *rest], s.attributes["axis"])]
    if kind == "Cast" and helper.tensor_dtype_to_np_dtype(s.attributes["to"]).itemsize >= 4:
        return [first]
    if kind == "Where" and names[0] in graph.constants:
        return [np.where(first.astype(bool), *rest)]
    if kind in ARITHMETIC and whole:
        return [_each(functools.partial(s.calc, kind), first, *rest)]
    if kind in _REDUCTIONS and whole and first.ndim == 1 and not s.attributes.get("noop_with_empty_axes"):
        return [np.array(s.calc(_REDUCTIONS[kind], *first), object).reshape(graph.shapes[out])]
    if kind == "Equal" and None not in (verdicts := _each(_equal, first, *rest)).flat:
        return [verdicts]
    return []


def _each(function: Any, *arrays: Array) -> Array:
    return np.array(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _equal(a: Dim, b: Dim) -> bool | None:
    apart = bounds(a)[1] < bounds(b)[0] or bounds(b)[1] < bounds(a)[0]
    return True if a == b else False if apart else None
