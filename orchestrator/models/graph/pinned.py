"""Fixes the inputs that only set a shape or pick a branch, since kernels are compiled for known shapes."""

import math
from collections.abc import Mapping
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, NodeProto, numpy_helper

from orchestrator.models.graph import graphs
from orchestrator.values import PINNED

MAX_VALUES = 64  # so that no real work is done ahead of the run
# The names that ONNX's schemas give to the operands that decide a shape, a branch or a count of steps.
_STRUCTURAL = {
    *("M", "K", "axes", "axis", "block_shape", "cond", "depth", "dft_length", "ends", "frame_length"),
    *(
        "frame_step",
        "image_shape",
        "iou_threshold",
        "k",
        "max_output_boxes_per_class",
        "output_shape",
        "pads",
    ),
    *("position", "ratio", "repeats", "roi", "scales", "score_threshold", "shape", "size", "sizes", "split"),
    *("starts", "steps", "training_mode", "count"),
}
_ALL_STRUCTURAL = ("ConstantOfShape", "MelWeightMatrix", "Range")
_NONE_STRUCTURAL = ("Attention",)  # its K is the keys


def structural_inputs(model: ModelProto, shapes: Mapping[str, tuple[int, ...]]) -> list[str]:
    """Those of `shapes` whose values reach no output but through a shape or a branch."""
    if not (small := [name for name, shape in shapes.items() if math.prod(shape) <= MAX_VALUES]):
        return []
    data, structure = {each.name for each in model.graph.output}, set[str]()
    _trace(model.graph, graphs.opset(model), data, structure)
    return [name for name in small if name in structure - data]


def pin(model: ModelProto, values: Mapping[str, NDArray[Any]]) -> None:
    """Give the graph the values for the compiler. No node reads them, so baselines still take inputs.

    A branch that they rule out need not fit the inputs' shapes, which ONNX Runtime would refuse. So it
    becomes a copy of the other.
    """
    for node in model.graph.node if values else ():
        if node.op_type == "If" and (taken := _truth(model, node.input[0], values)) is not None:
            dead, live = sorted(node.attribute, key=lambda each: (each.name == "then_branch") == taken)
            dead.g.CopyFrom(live.g)
    model.graph.initializer.extend(numpy_helper.from_array(values[name], name + PINNED) for name in values)


def _truth(model: ModelProto, name: str, values: Mapping[str, NDArray[Any]]) -> bool | None:
    """A condition, if it follows from these values and small constants."""
    from onnx.reference import ReferenceEvaluator  # slow to import

    needed, cone = {name}, list[onnx.NodeProto]()
    for node in reversed(model.graph.node):
        if needed.intersection(node.output):
            needed.update(node.input)
            cone.insert(0, node)
    if any(each.name in needed and each.name not in values for each in model.graph.input):
        return None
    stored = [each for each in model.graph.initializer if each.name in needed]
    try:
        evaluator = ReferenceEvaluator(
            onnx.helper.make_graph(cone, "", [], [], stored), {"": graphs.opset(model)}
        )
        return bool(*evaluator.run([name], dict(values)))
    except Exception:  # the reference lacks some operators
        return None


def deciding(node: NodeProto, opset: int) -> list[int]:
    """The places of its inputs that decide a shape, a branch or a count of steps."""
    if node.domain or not onnx.defs.has(node.op_type, opset) or node.op_type in _NONE_STRUCTURAL:
        return []
    formal = onnx.defs.get_schema(node.op_type, opset).inputs[: len(node.input)]
    return [
        at for at, each in enumerate(formal) if node.op_type in _ALL_STRUCTURAL or each.name in _STRUCTURAL
    ]


def _trace(graph: GraphProto, opset: int, data: set[str], structure: set[str]) -> None:
    for node in reversed(graph.node):
        uses = [each for each in (data, structure) if not each.isdisjoint(node.output)]
        if node.op_type in graphs.OF_SHAPES or not uses:
            continue
        for inner in graphs.subgraphs(node):
            data.update(each.name for each in inner.output)
            _trace(inner, opset, data, structure)
        places = deciding(node, opset)
        for place, name in enumerate(node.input):
            for each in [structure] if place in places else uses:
                each.add(name)
