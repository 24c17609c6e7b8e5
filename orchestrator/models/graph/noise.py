"""Random operators, which give other values in each run and each runtime unless they are fixed."""

import math

from onnx import ModelProto, helper, numpy_helper

from orchestrator.models import seeded
from orchestrator.models.graph import graphs

_FIXABLE = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
_RANDOM = (*_FIXABLE, "Multinomial", "Bernoulli")
_MAX_VALUES = 2**24


def random_operator(model: ModelProto) -> str | None:
    return next((node.op_type for node in graphs.all_nodes(model.graph) if node.op_type in _RANDOM), None)


def fix(model: ModelProto, shapes: graphs.Shapes) -> None:
    """Make float32 noise of a known shape a seeded constant, with the same mean and deviation."""
    nodes = [node for node in model.graph.node if node.op_type in _FIXABLE]
    floats = graphs.float_tensors(model) if nodes else set()
    for place, node in enumerate(nodes):
        shape = shapes.get(name := node.output[0], (None,))
        sizes = tuple(filter(None, shape))
        if name not in floats or sizes != shape or math.prod(sizes) > _MAX_VALUES:
            continue
        if "Normal" in node.op_type:
            mean, deviation = graphs.attribute(node, "mean", 0.0), graphs.attribute(node, "scale", 1.0)
        else:
            low, high = graphs.attribute(node, "low", 0.0), graphs.attribute(node, "high", 1.0)
            mean, deviation = (low + high) / 2, (high - low) / math.sqrt(12) * (1 - 2**-12)  # never an end
        values = numpy_helper.from_array(seeded.uniform(f"noise {place}", sizes, deviation, mean))
        node.CopyFrom(helper.make_node("Constant", [], [name], node.name, value=values))
