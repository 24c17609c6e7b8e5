"""What an expansion works with: one ONNX node, and a way to write others in its place."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from orchestrator.compiler.graph.access import Shape
from orchestrator.compiler.graph.ir import Array, Graph, attributes, require, subgraphs

OPSET = 23  # in which expansions are written
MICROSOFT = "com.microsoft"
Value = str | float | Sequence[int] | Array  # a tensor, a number of the first input's type, or a constant
Forms = Mapping[
    tuple[str, str], Callable[..., object]
]  # by domain and operator; each takes a Writer and inputs


class Writer:
    """Shapes are known only for the node's own inputs."""

    def __init__(self, graph: Graph, proto: onnx.NodeProto, opset: int) -> None:
        self.graph, self.proto, self.opset, self.attributes = graph, proto, opset, attributes(proto)
        self.out = next(filter(None, proto.output))
        first = graph.dtypes.get(proto.input[0], "") if proto.input else ""
        self.dtype = first if "float" in first else "float32"
        self.nodes: list[tuple[onnx.NodeProto, int]] = []
        self._names = (f"{self.out}\0{number}" for number in graph.serials)

    def shape(self, name: str) -> Shape:
        return self.graph.shapes[name]

    def known(self, name: str, what: str) -> Array:
        require(name in self.graph.constants, f"its {what} depends on the data")
        return self.graph.constants[name]

    def op(self, kind: str, *inputs: Value, out: str = "", **given: Any) -> str:
        node = helper.make_node(
            kind, [*map(self.tensor, inputs)], [out or next(self._names)], self.proto.name, **given
        )
        self.nodes.append((node, OPSET))
        return str(node.output[0])

    def tensor(self, value: Value) -> str:
        if isinstance(value, str):
            return value
        dtype = (
            self.dtype if isinstance(value, float) else None if isinstance(value, np.ndarray) else np.int64
        )
        return self.graph.constant(np.asarray(value, dtype))

    def part(self, x: str, axis: int, start: int, end: int) -> str:
        return self.op("Slice", x, [start], [end], [axis])

    def stack(self, parts: Iterable[str], axis: int) -> str:
        return self.op("Concat", *(self.op("Unsqueeze", each, [axis]) for each in parts), axis=axis)

    def give(self, *results: str | None) -> None:
        """Make these the node's outputs. None stands for one that the expansion cannot give."""
        for name, result in itertools.zip_longest(self.proto.output, results):
            require(result or not name, "one of its optional outputs is asked for")
            if not name or not result:
                continue
            if (last := self.nodes[-1][0].output) == [result] and len(results) == 1:
                last[0] = name
            else:
                self.op("Identity", result, out=name)

    def inline(self, body: onnx.GraphProto, inputs: Sequence[str], opset: int) -> list[str]:
        """Write a copy of a subgraph under new names, and return those of its outputs."""
        names = {value.name: name for value, name in zip(body.input, inputs, strict=True)}
        for tensor in body.initializer:
            names.setdefault(tensor.name, self.graph.constant(onnx.numpy_helper.to_array(tensor)))
        for original in body.node:
            node = onnx.NodeProto.FromString(original.SerializeToString())
            _rename_reads(node, names)
            names.update((name, next(self._names)) for name in node.output if name)
            node.output[:] = [names.get(name, name) for name in node.output]
            node.name = node.name or self.proto.name
            self.nodes.append((node, opset))
        return [names.get(value.name, value.name) for value in body.output]


def _rename_reads(node: onnx.NodeProto, names: Mapping[str, str]) -> None:
    node.input[:] = [names.get(name, name) for name in node.input]
    for body in subgraphs(node):
        for inner in body.node:
            _rename_reads(inner, names)
        for value in body.output:
            value.name = names.get(value.name, value.name)
