"""The graph that the passes work on."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from orchestrator.compiler.graph.access import Shape
from orchestrator.compiler.graph.specs import Core

Array = NDArray[Any]
BYTES = ("int8", "uint8")
STANDARD_DOMAINS = ("", "ai.onnx")
OWN = "orch"  # the domain of the foreign nodes that the host runs


class NoRule(Exception):
    """This form of the operator is left to TVM's converter. The text, if any, says what is unusual."""


def require(condition: object, otherwise: str = "") -> None:
    if not condition:
        raise NoRule(otherwise)


def attributes(proto: onnx.NodeProto) -> dict[str, Any]:
    values = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in proto.attribute}
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}


def subgraphs(proto: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in proto.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


@dataclass(frozen=True)
class Elementwise:
    function: str


@dataclass(frozen=True)
class Reshape:
    """To the shape of the node's output."""


@dataclass(frozen=True)
class Broadcast:
    """To the shape of the node's output."""


@dataclass(frozen=True)
class Transpose:
    axes: Shape


@dataclass(frozen=True)
class Slice:
    starts: Shape
    steps: Shape


@dataclass(frozen=True)
class Foreign:
    """An ONNX node as it came. Those that no rewrite replaces go to TVM's converter."""

    proto: onnx.NodeProto
    opset: int
    unusual: str = ""  # why it has no expansion, where others of its operator do


Op = Core | Elementwise | Reshape | Broadcast | Transpose | Slice | Foreign


@dataclass(frozen=True)
class Node:
    op: Op
    inputs: tuple[str, ...]  # of a foreign node: those of its subgraphs too
    outputs: tuple[str, ...]
    sources: tuple[tuple[int, str], ...]  # the ONNX nodes that it stands for: (position, operator)

    @property
    def output(self) -> str:
        return self.outputs[0]


@dataclass(frozen=True)
class QuantizedWeights:
    """The constant `steps * scale`. The zero point has been taken off."""

    steps: Array
    scale: Array


@dataclass(frozen=True)
class Codes:
    """The matrix `real`, as (values - zero) * scale. A scale or zero point covers `spans` along the axes."""

    real: Array
    values: Array
    zero: Array
    scale: Array
    spans: Shape


@dataclass
class Graph:
    """Nodes in an order that can run. A tensor whose shape depends on data has no entry in `shapes`."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: list[Node] = field(default_factory=list)
    constants: dict[str, Array] = field(default_factory=dict)
    shapes: dict[str, Shape] = field(default_factory=dict)
    dtypes: dict[str, str] = field(default_factory=dict)
    quantized: dict[str, QuantizedWeights] = field(default_factory=dict)  # of the constants made so
    codes: dict[int, Codes] = field(default_factory=dict)  # by the address of `real`, which a transpose keeps
    # For an integer tensor that is stored in another type: the original, and the shift if that is constant.
    shifted: dict[str, tuple[str, int | None]] = field(default_factory=dict)
    serials: Iterator[int] = field(default_factory=itertools.count)  # for the names that expansions make
    guards: list[str] = field(default_factory=list)  # outputs of nodes that must run, though none reads them

    def copy(self) -> "Graph":
        """One that a pass can change by itself. The arrays are shared."""
        tables: dict[str, Any] = {
            name: held.copy() for name, held in vars(self).items() if isinstance(held, list | dict)
        }
        return Graph(**vars(self) | tables)

    def declare(self, shape: Iterable[int], dtype: str = "float32", name: str | None = None) -> str:
        name = name or f"\0{len(self.shapes)}"  # no exporter writes such a name
        self.shapes[name], self.dtypes[name] = tuple(map(int, shape)), dtype
        return name

    def constant(self, value: Array, name: str | None = None) -> str:
        value = np.asarray(value)
        name = self.declare(value.shape, value.dtype.name, name)
        self.constants[name] = value
        return name

    def number(self, name: str) -> float | None:
        """The value of a constant with one element."""
        value = self.constants.get(name)
        return float(value.item()) if value is not None and value.size == 1 else None

    def readers(self) -> dict[str, list[int]]:
        """For each tensor, the positions of the nodes that read it. The caller counts as -1."""
        readers = defaultdict(list, {name: [-1] for name in self.outputs})
        for position, node in enumerate(self.nodes):
            for name in dict.fromkeys(node.inputs):
                readers[name].append(position)
        return readers

    def prune(self) -> None:
        """Drop the nodes and constants that no output needs."""
        needed, kept = {*self.outputs, *self.guards}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                needed.update(node.inputs)
                kept.append(node)
        self.nodes = kept[::-1]
        self.constants = {name: value for name, value in self.constants.items() if name in needed}
