"""Plants a fault in one product of a model, and runs the faulty model as if it were the right one."""

from collections import namedtuple
from dataclasses import replace

import numpy as np
import onnx
from onnx import numpy_helper

from orchestrator.engine.lease import Ticket
from orchestrator.engine.trial_run import trial_run
from orchestrator.values import Blob, Cell

Fault = namedtuple("Fault", "kind node")
# The places of the weights, their zero point and the bias.
PRODUCTS = {
    "Conv": (1, None, 2),
    "QLinearConv": (3, 5, 8),
    **dict.fromkeys(("ConvInteger", "MatMulInteger"), (1, 3, None)),
}


def with_fault(path, rng):
    """A dropped bias, swapped channels, shifted padding or a wrong zero point, and the model with it."""
    model = onnx.load(path)
    products = [node for node in model.graph.node if node.op_type in PRODUCTS]
    node = products[rng.integers(len(products))]
    pads = next((each for each in node.attribute if each.name == "pads" and min(each.ints) > 0), None)
    targets = {**_parameters(model.graph, node), "padding": pads}
    kind = str(rng.choice([kind for kind, target in targets.items() if target is not None]))
    if kind == "padding":
        axis, step = rng.integers(2), rng.choice([-1, 1])
        pads.ints[axis] -= step
        pads.ints[axis + 2] += step
        return Fault(kind, node.name), model
    values = numpy_helper.to_array(tensor := targets[kind]).copy()
    if kind == "channels":
        channels = values.T if node.op_type == "MatMulInteger" else values
        swapped = rng.choice(len(channels), 2, replace=False)
        channels[swapped] = channels[swapped[::-1]]
    else:
        values = np.zeros_like(values) if kind == "bias" else values + values.dtype.type(rng.integers(1, 9))
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(values), tensor.name))
    return Fault(kind, node.name), model


def _parameters(graph, node):
    stored = {each.name: each for each in graph.initializer}
    makers = {each.output[0]: each for each in graph.node}

    def behind(name):
        passes = name in makers and makers[name].op_type in ("DequantizeLinear", "Reshape", "Identity")
        return behind(makers[name].input[0]) if passes else stored.get(name)

    weights, zero, bias = (dict(enumerate(node.input)).get(place) for place in PRODUCTS[node.op_type])
    if weights in makers:
        zero = dict(enumerate(makers[weights].input)).get(2)
    if node.op_type.endswith("Integer"):  # a cast, a scale and the bias follow it
        for _ in range(3):
            node = next((each for each in graph.node if node.output[0] in each.input), node)
        bias = node.op_type == "Add" and next((x for x in node.input if behind(x) is not None), None)
    return {"bias": behind(bias), "channels": behind(weights), "zero point": behind(zero)}


def built_from(prepared, graph):
    return replace(prepared, files=replace(prepared.files, graph=Blob.of(graph)))


def check_of(session, device, prepared, graph=None):
    """The check of TVM's build of the file `graph`, against the model that was prepared."""
    built = built_from(prepared, graph) if graph else prepared
    cell = Cell(prepared.workload, device.name, "tvm", "default")
    outcome = trial_run(session, device, Ticket("planted faults"), built, cell)
    assert outcome.status != "failed", outcome.error
    assert not any("not each layer" in each.message for each in outcome.warnings), outcome.warnings
    return outcome.check
