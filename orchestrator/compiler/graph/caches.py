"""The operators that keep a language model's cache in place. `models.decoders.phases` defines them."""

import math

import onnx

from orchestrator.compiler.graph.ir import Graph, Node, Reshape, Slice
from orchestrator.compiler.graph.rewriter import Rewriter
from orchestrator.compiler.graph.specs import Append, Attend
from orchestrator.errors import BuildError
from orchestrator.text import quoted


def add(graph: Graph, proto: onnx.NodeProto) -> None:
    """Add one such node, as primitives. Kernels run in the order of their nodes, so readers see the write."""
    if unknown := [name for name in proto.input if name and name not in graph.shapes]:
        raise BuildError(
            f"the shape of {quoted(unknown[0])} depends on the data, so the cache cannot be kept in place; "
            "time the model with --runtimes onnxruntime"
        )
    first, out = graph.shapes[proto.input[0]], proto.output[0]
    graph.declare(graph.shapes[proto.input[2]] if proto.op_type == "Append" else first, name=out)
    r = Rewriter(graph, node := Node(Reshape(), (), (out,), ((len(graph.nodes), proto.op_type),)), proto)
    inputs = (r.inputs[2], r.emit(Append(), r.inputs, (1,))) if proto.op_type == "Append" else (_attend(r),)
    graph.nodes += [*r.nodes, Node(Reshape(), inputs, node.outputs, node.sources)]


def _attend(r: Rewriter) -> str:
    batch, shared, _, size = r.shape(r.inputs[4])
    sides = [r.reshape(x, (batch, math.prod(r.shape(x)[1:]) // size, size)) for x in r.inputs[:3] if x]
    if len(sides) == 1:
        heads = r.shape(sides[0])[1] - 2 * shared
        cuts = (0, heads), (heads, shared), (heads + shared, shared)
        sides = [r.emit(Slice((0, at, 0), (1, 1, 1)), sides, (batch, count, size)) for at, count in cuts]
        r.graph.declare((batch, 1, heads * size), name=r.node.output)
    core = Attend(r.attrs["scale"], bool(r.attrs["interleaved"]))
    return r.emit(core, [*sides, *r.inputs[3:]], r.shape(sides[0]))
