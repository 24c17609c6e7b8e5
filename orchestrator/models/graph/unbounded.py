"""Finds the values that the data decide and that must be fixed to compile a model: sizes with no bound,
numbers of steps, and branches between which there is much work to choose."""

import math

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from orchestrator.models.graph import graphs, pinned
from orchestrator.text import node_text
from orchestrator.values import SELECTIONS, STEPS

_BOUNDED = {"Slice": (1, 2), "TopK": (1,)}  # the operands that cannot ask for more than there is
_HEAVY = ("Attention", "Conv", "ConvTranspose", "Einsum", "Gemm", "GRU", "Loop", "LSTM", "MatMul", "RNN")


def expose(model: ModelProto, inputs: list[str]) -> dict[str, str]:
    """Make such values the model's only outputs, and return what each of them is."""
    graph, opset = model.graph, graphs.opset(model)
    makers = {
        name: graph.node[at] for at in graphs.computing(graph, inputs) for name in graph.node[at].output
    }
    found, selected = {}, graphs.following(graph, SELECTIONS)
    for node in list(graph.node):
        if node.op_type == "Loop":
            if any(name in makers or name in selected for name in node.input[:2]) or _may_stop(node):
                found[_count_steps(graph, node)] = f"the steps of {node_text(node)}"
        elif node.op_type != "If" or not graphs.operators(node).isdisjoint(_HEAVY):
            places = set(pinned.deciding(node, opset)).difference(_BOUNDED.get(node.op_type, ()))
            names = (node.input[place] for place in sorted(places))
            found |= {name: f"the value of {node_text(makers[name])}" for name in names if name in makers}
    if not found:
        return {}
    shapes = graphs.known_shapes(model)
    found = {
        n: what
        for n, what in found.items()
        if math.prod(filter(None, shapes.get(n, ()))) <= pinned.MAX_VALUES
    }
    del graph.output[:]
    graph.output.extend(map(helper.make_empty_tensor_value_info, found))
    return found


def _may_stop(loop: NodeProto) -> bool:
    """Whether its body computes its condition."""
    (body,) = graphs.subgraphs(loop)
    copies = {node.output[0]: node.input[0] for node in body.node if node.op_type == "Identity"}
    name = body.output[0].name
    while name in copies:
        name = copies[name]
    return bool(loop.input[1]) and name != body.input[1].name


def _count_steps(graph: GraphProto, loop: NodeProto) -> str:
    """Give the loop an output with an element for each step, and return the name of its size."""
    (body,), name = graphs.subgraphs(loop), loop.output[0] + STEPS
    body.node.append(helper.make_node("Constant", [], [f"{name}.one"], value_int=1))
    body.output.append(helper.make_tensor_value_info(f"{name}.one", TensorProto.INT64, []))
    loop.output.append(f"{name}.all")
    graph.node.append(helper.make_node("Size", [f"{name}.all"], [name]))
    return name
