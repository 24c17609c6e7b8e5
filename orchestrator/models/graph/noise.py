"""Random operators, which give other values in each run and each runtime unless they are fixed."""

import math

from numpy.typing import ArrayLike
from onnx import ModelProto, NodeProto, TensorProto, helper

from orchestrator.models import seeded
from orchestrator.models.graph import graphs

_FIXABLE = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli")
_RANDOM = (*_FIXABLE, "Multinomial")
_MAX_VALUES = 2**24
_PERIOD = 65521  # a prime, so that the rows of a tensor differ


def random_operator(model: ModelProto) -> str | None:
    return next((node.op_type for node in graphs.all_nodes(model.graph) if node.op_type in _RANDOM), None)


def fix(model: ModelProto, shapes: graphs.Shapes) -> None:
    """Make float32 noise a seeded constant, with the same mean and deviation."""
    nodes = [node for node in model.graph.node if node.op_type in _FIXABLE]
    floats = graphs.float_tensors(model) if nodes else set()
    replaced = {}
    for place, node in enumerate(nodes):
        shape = shapes.get(name := node.output[0], (None,))
        sizes = tuple(filter(None, shape))
        other = node.op_type == "Bernoulli" and node.input[0] not in floats
        if other or name not in floats or math.prod(sizes) > _MAX_VALUES:
            continue
        if "Normal" in node.op_type:
            mean, deviation = graphs.attribute(node, "mean", 0.0), graphs.attribute(node, "scale", 1.0)
        else:
            low, high = graphs.attribute(node, "low", 0.0), graphs.attribute(node, "high", 1.0)
            mean, deviation = (low + high) / 2, (high - low) / math.sqrt(12) * (1 - 2**-12)  # never an end
        values = seeded.uniform(f"noise {place}", sizes if sizes == shape else (_PERIOD,), deviation, mean)
        drawn = f"{name}.orch.drawn" if node.op_type == "Bernoulli" else name
        if sizes == shape:
            replaced[name] = [graphs.constant_node(drawn, values)]
        elif node.input:
            replaced[name] = _repeated(drawn, values, node.input[0])
        if drawn != name:
            replaced[name] += [
                helper.make_node("Less", [drawn, node.input[0]], [f"{drawn}.under"]),
                helper.make_node("Cast", [f"{drawn}.under"], [name], to=TensorProto.FLOAT),
            ]
    if replaced:
        graphs.set_nodes(
            model.graph, (n for old in model.graph.node for n in replaced.get(old.output[0], [old]))
        )


def _repeated(name: str, values: ArrayLike, like: str) -> list[NodeProto]:
    """Nodes that fill the shape of `like`, which only a run knows, with these values over and over."""
    constants = {"values": values, "zero": 0, "one": 1, "period": _PERIOD}
    steps = {
        "places": ("Range", "zero", "size", "one"),
        "wrapped": ("Mod", "places", "period"),
        "flat": ("Gather", "values", "wrapped"),
        "": ("Reshape", "flat", "shape"),
    }
    own = {part: f"{name}.orch.{part}" for part in (*constants, *steps, "size", "shape")} | {"": name}
    return [
        *(graphs.constant_node(own[part], value) for part, value in constants.items()),
        *(helper.make_node(kind, [like], [own[kind.lower()]]) for kind in graphs.OF_SHAPES),
        *(helper.make_node(kind, [own[i] for i in reads], [own[p]]) for p, (kind, *reads) in steps.items()),
    ]
