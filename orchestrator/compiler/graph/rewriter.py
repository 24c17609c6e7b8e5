"""What a rewrite works with: one ONNX node, and a way to state it in primitives."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx

from orchestrator.compiler.graph.access import Shape
from orchestrator.compiler.graph.ir import (
    Array,
    Elementwise,
    Graph,
    Node,
    Op,
    Reshape,
    Transpose,
    attributes,
    require,
)


class Rewriter:
    def __init__(self, graph: Graph, node: Node, proto: onnx.NodeProto) -> None:
        self.graph, self.node = graph, node
        self.op_type = proto.op_type
        self.attrs: dict[str, Any] = attributes(proto)
        self.inputs = list(proto.input)
        self.x = self.inputs[0]
        self.out_shape = graph.shapes[node.output]
        self.nodes: list[Node] = []

    def shape(self, name: str) -> Shape:
        return self.graph.shapes[name]

    def optional(self, position: int) -> str | None:
        return (self.inputs[position] or None) if position < len(self.inputs) else None

    def known(self, position: int, default: Any = None) -> Array:
        """The value of an input that must be constant."""
        name = self.optional(position)
        require(default is not None if name is None else name in self.graph.constants)
        return np.asarray(default) if name is None else self.graph.constants[name]

    def axis(self, default: int) -> int:
        return int(self.attrs.get("axis", default)) % len(self.shape(self.x))

    def emit(self, op: Op, inputs: Iterable[str], shape: Iterable[int], dtype: str | None = None) -> str:
        name = self.graph.declare(shape, dtype or self.graph.dtypes[self.node.output])
        self.nodes.append(Node(op, tuple(inputs), (name,), self.node.sources))
        return name

    def apply(self, function: str, *args: str | float, dtype: str | None = None) -> str:
        names = [a if isinstance(a, str) else self.graph.constant(np.array(a, np.float32)) for a in args]
        return self.emit(Elementwise(function), names, np.broadcast_shapes(*map(self.shape, names)), dtype)

    def reshape(self, name: str, shape: Iterable[int]) -> str:
        shape = tuple(shape)
        if shape == self.shape(name):
            return name
        if name in self.graph.constants:
            return self.graph.constant(self.graph.constants[name].reshape(shape))
        return self.emit(Reshape(), [name], shape, self.graph.dtypes[name])

    def transpose(self, name: str, axes: Shape) -> str:
        if name in self.graph.constants:
            return self.graph.constant(self.graph.constants[name].transpose(axes))
        return self.emit(Transpose(axes), [name], (self.shape(name)[axis] for axis in axes))

    def per_channel(self, name: str, rank: int) -> str:
        """A vector, shaped to broadcast along axis 1."""
        return self.reshape(name, (*self.shape(name), *(1,) * (rank - 2)))
