"""Shapes that depend on the data, as static ones.

A tensor gets room for the largest shape that it can have, and its actual sizes are scalars that the run
computes. So every kernel keeps a static shape, and only the outputs are cut to size.
"""

from collections import deque
from collections.abc import Callable

import onnx

from orchestrator.compiler.graph.dynamic import control, formulas, moves, padding, selections, shapes
from orchestrator.compiler.graph.dynamic.sizes import Nodes, Padded, Size, Sizer
from orchestrator.compiler.graph.ir import STANDARD_DOMAINS, Array, Graph, NoRule, require
from orchestrator.errors import BuildError
from orchestrator.text import node_text
from orchestrator.values import PINNED, STEPS

Add = Callable[[onnx.NodeProto, int], list[tuple[onnx.NodeProto, int]]]

_RULES = {**formulas.RULES, **moves.RULES, **selections.RULES, "If": control.branch}
_SIZE_OPERANDS = {  # which inputs of an operator set its output's shape, or pick its branch
    **dict.fromkeys(("Expand", "Pad", "Reshape", "Split", "Tile"), slice(1, 2)),
    **{"ConstantOfShape": slice(1), "If": slice(1), "Range": slice(3), "Slice": slice(1, 3)},
}
_UNSAFE = ("Div", "GatherND", "Mod")  # in a branch that is not taken, these could end the process


def load(graph: Graph, nodes: Nodes, add: Add) -> None:
    """Add these nodes. `add` takes one of static tensors, and may return others that stand for it."""

    def drain(step: Add, nodes: Nodes) -> None:
        pending = deque(nodes)
        while pending:
            pending.extendleft(reversed(step(*pending.popleft())))

    def any_node(proto: onnx.NodeProto, opset: int) -> list[tuple[onnx.NodeProto, int]]:
        s.proto, s.opset = proto, opset
        try:
            return [] if _replaced(s) else add(proto, opset)
        except NoRule as refusal:
            raise BuildError(
                f"cannot compile {node_text(proto)}, as {refusal}; time the model with --runtimes onnxruntime"
            ) from None

    s = Sizer(graph, lambda nodes: drain(add, nodes), lambda nodes: drain(any_node, nodes))
    s.load(nodes)
    graph.outputs = tuple(_trimmed(s, s.padded[name]) if name in s.padded else name for name in graph.outputs)


def _replaced(s: Sizer) -> bool:
    """Whether the node has to do with such shapes. If so, it is now in the graph."""
    proto, graph = s.proto, s.graph
    kind = proto.op_type if proto.domain in STANDARD_DOMAINS else ""
    reads_padded = any(name in s.padded for name in proto.input)
    reads_sizes = bool(kind) and any(name in s.values for name in proto.input)
    if fixed := [name for name in proto.output if name + PINNED in graph.constants]:
        control.fix(s, fixed)
    elif kind == "Loop" and (reads_padded or proto.output[0] + STEPS + PINNED in graph.constants):
        control.loop(s)
    elif kind in ("Shape", "Size") and reads_padded:
        value = shapes.of_tensor(s, s.padded[proto.input[0]].dims)
        name = s.op("Reshape", s.vector([*value.flat]), value.shape) if value.size else s.op("Identity", [])
        _give(s, proto.output[0], s.get(name))
        _note(s, proto.output[0], value)
    elif reads_padded or _makes_padded(s, kind):
        require(kind in _RULES, "the shape of an input depends on the data")
        results = _RULES[kind](s, *(s.get(name) if name else None for name in proto.input))
        for name, x in zip(proto.output, [results] if isinstance(results, Padded) else results, strict=False):
            _give(s, name, x)
    elif reads_sizes and kind not in ("If", "Loop", "Scan"):
        s.add([(proto, s.opset)])
    else:
        return False
    for name, value in zip(proto.output, shapes.follow(s) if reads_sizes and not fixed else (), strict=False):
        _note(s, name, value)
    return True


def _makes_padded(s: Sizer, kind: str) -> bool:
    varying = [bool(name) and name not in s.graph.constants for name in s.proto.input]
    if any(name and name not in s.graph.shapes for name in s.proto.input) and kind not in selections.RULES:
        return False  # TVM's converter has the last word
    if kind in selections.RULES or (s.idle and kind in _UNSAFE):
        return any(varying)
    return any(varying[_SIZE_OPERANDS.get(kind, slice(0))])


def _give(s: Sizer, name: str, x: Padded) -> None:
    if name and x.varying:
        s.padded[name] = x
    elif name:
        s.add([(onnx.helper.make_node("Identity", [x.name], [name]), s.opset)])


def _note(s: Sizer, name: str, value: Array) -> None:
    """Remember the sizes in a tensor that has been added. If none varies, it is a constant after all."""
    if any(isinstance(each, Size) for each in value.flat):
        s.values[name] = value
    elif name not in s.graph.constants:
        s.graph.constant(value.astype(s.graph.dtypes[name]), name)


def _trimmed(s: Sizer, x: Padded) -> str:
    return s.on_host("Trim", padding.packed(s, x).name, s.vector(x.dims))
