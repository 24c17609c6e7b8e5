"""An ONNX file as plain values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx
import torch
from onnx import helper

from orch_worker import weights

# Before opset 13, these treat all axes from `axis` on as one.
_ONCE_FLATTENED = ("Softmax", "LogSoftmax")


@dataclass(frozen=True, eq=False)
class Node:
    op: str
    inputs: tuple[str, ...]  # "" for one that is left out
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Graph:
    nodes: tuple[Node, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    constants: Mapping[str, torch.Tensor]  # on the CPU, in the model's own types
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)


def read(path: Path) -> Graph:
    return of_model(weights.read_graph(path), {})


def constants_of(model: onnx.ModelProto) -> dict[str, torch.Tensor]:
    return {weight.name: _value(weight) for weight in model.graph.initializer}


def of_model(model: onnx.ModelProto, known: Mapping[str, torch.Tensor]) -> Graph:
    """`known` are weights that have been read already."""
    opset = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=1)
    constants = {w.name: known[w.name] if w.name in known else _value(w) for w in model.graph.initializer}
    return Graph(
        tuple(_node(node, opset) for node in model.graph.node),
        tuple(value.name for value in model.graph.input if value.name not in constants),
        tuple(value.name for value in model.graph.output),
        constants,
    )


def last_uses(graph: Graph) -> list[list[str]]:
    """For each node, the values that nothing needs after it."""
    last = {name: at for at, node in enumerate(graph.nodes) for name in (*node.inputs, *node.outputs)}
    spent: list[list[str]] = [[] for _ in graph.nodes]
    for name in last.keys() - {"", *graph.outputs}:
        spent[last[name]].append(name)
    return spent


def _node(node: onnx.NodeProto, opset: int) -> Node:
    attributes = {entry.name: _value(helper.get_attribute_value(entry)) for entry in node.attribute}
    if onnx.defs.has(node.op_type, opset, node.domain):  # a default that is written out is the same as none
        for name, known in onnx.defs.get_schema(node.op_type, opset, node.domain).attributes.items():
            if known.default_value.type and attributes.get(name) == _value(
                helper.get_attribute_value(known.default_value)
            ):
                del attributes[name]
    if node.op_type in _ONCE_FLATTENED and opset < 13:
        attributes = {"axis": 1, "flattened": True, **attributes}
    op = node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
    outputs = list(node.output)
    while len(outputs) > 1 and not outputs[-1]:
        outputs.pop()
    return Node(op, tuple(node.input), tuple(outputs), attributes)


def _value(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return torch.from_numpy(weights.of_tensor(value).copy())
    return value.decode(errors="replace") if isinstance(value, bytes) else value
