"""Sizes that only a run knows, and a writer of the static nodes that compute with them."""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper

from orchestrator.compiler.graph.expansions.writer import OPSET
from orchestrator.compiler.graph.ir import OWN, Array, Foreign, Graph, Node, Op, attributes, require
from orchestrator.text import node_text

_MAX_ELEMENTS = 2**28


@dataclass(frozen=True)
class Size:
    name: str  # of an int64 scalar
    low: float = -math.inf
    high: float = math.inf


Dim = int | Size
Nodes = Iterable[tuple[onnx.NodeProto, int]]


@dataclass(frozen=True)
class Padded:
    """A static tensor with room for the largest `dims`. Beyond the actual ones it may hold anything."""

    name: str
    dims: tuple[Dim, ...]

    @property
    def varying(self) -> list[int]:
        return [axis for axis, dim in enumerate(self.dims) if isinstance(dim, Size)]

    def along(self, axis: int, dim: Dim, name: str = "") -> "Padded":
        return Padded(name or self.name, (*self.dims[:axis], dim, *self.dims[axis + 1 :]))


Rules = Mapping[str, Callable[..., Padded | Sequence[Padded]]]  # each takes a Sizer and the node's inputs
ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": lambda a, b: a and b and a * b,
    "Div": lambda a, b: math.copysign(1, b) * a if math.isinf(a) else int(a / b),
    "Min": min,
    "Max": max,
}


def bounds(dim: Dim) -> tuple[float, float]:
    return (dim.low, dim.high) if isinstance(dim, Size) else (dim, dim)


def sized(name: str, low: float, high: float) -> Dim:
    return int(low) if low == high else Size(name, low, high)


def room(*dims: Dim) -> list[int]:
    highs = [bounds(dim)[1] for dim in dims]
    require(math.prod(highs) <= _MAX_ELEMENTS, "a size of it depends on the data, and has no useful bound")
    return [*map(int, highs)]


class Sizer:
    """Each node is added at once, so its shape is known. Equal nodes are added once."""

    proto: onnx.NodeProto  # the node that is being replaced
    opset: int

    def __init__(self, graph: Graph, add: Callable[[Nodes], None], load: Callable[[Nodes], None]) -> None:
        """`add` takes nodes of static tensors, and `load` any."""
        self.graph, self.add, self.load = graph, add, load
        self.padded: dict[str, Padded] = {}  # by the model's names, which have no entry in `graph.shapes`
        self.values: dict[str, Array] = {}  # the elements, as Dim, of tensors that are made of sizes
        self.idle = ""  # inside a branch: names a truth value that says it is not taken
        self._ordered: set[tuple[Dim, Dim]] = set()  # the first of each is never the greater
        self._made: dict[object, Any] = {}

    @property
    def attributes(self) -> dict[str, Any]:
        return attributes(self.proto)

    def get(self, name: str) -> Padded:
        require(name in self.padded or name in self.graph.shapes, "the shape of an input is unknown")
        return self.padded.get(name) or Padded(name, self.graph.shapes[name])

    def dtype(self, x: Padded) -> np.dtype[Any]:
        return np.dtype(self.graph.dtypes[x.name])

    def known(self, x: Padded | None, what: str, default: Any = None) -> Any:
        require(not x or x.name in self.graph.constants, f"its {what} depends on the data")
        return self.graph.constants[x.name].ravel().tolist() if x else default

    def numbers(self, x: Padded) -> list[Dim]:
        """The elements of an operand that holds sizes."""
        require(not x.varying, "its rank depends on the data")
        if (value := self.values.get(x.name, self.graph.constants.get(x.name))) is not None:
            require(all(isinstance(n, Size) or n == int(n) for n in value.flat), "it counts in fractions")
            return [n if isinstance(n, Size) else int(n) for n in value.flat]
        require(self.dtype(x).kind in "iu", "a size of it is a fraction that depends on the data")
        flat = self.op("Reshape", self.op("Cast", x, to=onnx.TensorProto.INT64), [-1])
        return [Size(self.op("Gather", flat, place)) for place in range(math.prod(room(*x.dims)))]

    def op(self, kind: str, *inputs: Any, **given: Any) -> str:
        """An input is a name, something that has one, or a constant, which is int64 unless it is an array."""
        return self.ops(kind, inputs, given)[0]

    def same(self, *inputs: Any) -> list[str]:
        """The node that is being replaced, with other inputs."""
        return self.ops(self.proto.op_type, inputs, self.attributes, len(self.proto.output), self.opset)

    def ops(self, kind: str, inputs: Any, given: Any, count: int = 1, opset: int = OPSET) -> list[str]:
        names = [*map(self._tensor, inputs)]
        if kind == "Cast" and self.graph.dtypes[names[0]] == helper.tensor_dtype_to_np_dtype(given["to"]):
            return names
        if (key := (kind, *names, repr(given), count, opset)) not in self._made:
            self._made[key] = outputs = [self.fresh() for _ in range(count)]
            self.add([(helper.make_node(kind, names, outputs, self.proto.name, **given), opset)])
            require(outputs[0] in self.graph.shapes, "its inputs do not fit each other")
        return list(self._made[key])

    def kernel(self, op: Op, inputs: Sequence[str], shape: Sequence[int]) -> str:
        """One of our own primitives, which gives indices."""
        if (op, *inputs) not in self._made:
            self._made[op, *inputs] = self._append(op, inputs, self.graph.declare(shape, "int64"))
        return str(self._made[op, *inputs])

    def on_host(self, kind: str, *inputs: str, **given: Any) -> str:
        """A step that `lower.host` emits."""
        proto = helper.make_node(kind, inputs, [self.fresh()], self.proto.name, domain=OWN, **given)
        return self._append(Foreign(proto, OPSET), inputs, proto.output[0])

    def guard(self, holds: str, otherwise: str) -> None:
        """Make a run fail with this message, unless all these truth values hold."""
        holds = self.op("Or", holds, self.idle) if self.idle else holds
        flags = self.op("Reshape", self.op("Cast", holds, to=onnx.TensorProto.INT64), [-1])
        if self.graph.number(flag := self.op("ReduceMin", flags)) != 1:
            self.graph.guards.append(self.on_host("Guard", flag, message=otherwise))

    def demand(self, holds: str) -> None:
        """Refuse the inputs for which the node is not valid, as any runtime must."""
        self.guard(
            holds, f"{node_text(self.proto)} cannot take the sizes that these inputs give; give others"
        )

    def agree(self, dims: Sequence[Dim], others: Sequence[Dim]) -> None:
        for a, b in zip(dims, others, strict=True):
            if a != b:
                self.demand(self.op("Equal", a, b))

    def calc(self, kind: str, first: Dim, *rest: Dim) -> Dim:
        return functools.reduce(functools.partial(self._calc, kind), rest, first)

    def vector(self, dims: Sequence[Dim]) -> str:
        return self.op("Concat", *(self.op("Reshape", dim, [1]) for dim in dims), axis=0)

    def fresh(self) -> str:
        return f"{next(filter(None, self.proto.output))}\0{next(self.graph.serials)}"

    def _calc(self, kind: str, a: Dim, b: Dim) -> Dim:
        if kind in ("Min", "Max"):
            for small, large in ((a, b), (b, a)):
                if small == large or (small, large) in self._ordered or bounds(small)[1] <= bounds(large)[0]:
                    return small if kind == "Min" else large
        elif b == (neutral := int(kind in ("Mul", "Div"))):
            return a
        elif a == neutral and kind in ("Add", "Mul"):
            return b
        elif kind == "Div":  # a divisor of 0 would end the process
            require(bounds(b)[0] >= 0 or bounds(b)[1] < 0, "it divides by a size of unknown sign")
            b = b if bounds(b)[1] < 0 else self._calc("Max", b, 1)
        ends = [ARITHMETIC[kind](x, y) for x in bounds(a) for y in bounds(b)]
        ends = [-math.inf, math.inf] if any(map(math.isnan, ends)) else ends
        result = int(ends[0]) if min(ends) == max(ends) else Size(self.op(kind, a, b), min(ends), max(ends))
        if kind == "Min":
            self._ordered |= {(result, a), (result, b)}
        return result

    def _tensor(self, value: Any) -> str:
        if value is None or isinstance(value, str | Size | Padded):
            return str(getattr(value, "name", value or ""))
        array = np.asarray(value, getattr(value, "dtype", np.int64))
        if (key := (array.dtype, array.shape, array.tobytes())) not in self._made:
            self._made[key] = self.graph.constant(array)
        return str(self._made[key])

    def _append(self, op: Op, inputs: Sequence[str], out: str) -> str:
        source = len(self.graph.nodes), self.proto.op_type
        self.graph.nodes.append(Node(op, tuple(inputs), (out,), (source,)))
        return out
