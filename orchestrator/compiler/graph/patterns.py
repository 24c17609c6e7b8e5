"""Runs of primitives that have a cheaper form."""

from dataclasses import replace

import numpy as np

from orchestrator.compiler.graph.ir import Elementwise, Foreign, Graph, Node, attributes
from orchestrator.compiler.graph.specs import Conv, Normalize, Reduce


def fold_conv_pads(graph: Graph) -> None:
    """Make zero padding before a convolution part of it. Exports from TensorFlow keep the two apart."""
    producers = {node.output: node for node in graph.nodes}
    for position, conv in enumerate(graph.nodes):
        if not isinstance(conv.op, Conv) or conv.op.transposed or conv.inputs[0] not in producers:
            continue
        pad = producers[conv.inputs[0]]
        if not isinstance(pad.op, Foreign) or pad.op.proto.op_type != "Pad":
            continue
        image, amounts, fill, axes = [*pad.op.proto.input, "", ""][:4]
        if axes or attributes(pad.op.proto).get("mode", "constant") != "constant":
            continue
        if amounts not in graph.constants or (fill and graph.number(fill) != 0):
            continue
        sides, window = graph.constants[amounts].reshape(2, 4), conv.op.window
        if sides.min() >= 0 and not sides[:, :2].any():
            before, after = map(tuple, (sides[:, 2:] + [window.before, window.after]).tolist())
            op = replace(conv.op, window=replace(window, before=before, after=after))
            graph.nodes[position] = Node(
                op, (image, conv.inputs[1]), conv.outputs, pad.sources + conv.sources
            )
    graph.prune()


def fold_conv_scales(graph: Graph) -> None:
    """Move per-channel factors after a convolution, as from batch normalization, into its weights."""
    readers = graph.readers()
    for position, conv in enumerate(graph.nodes):
        if not isinstance(conv.op, Conv) or graph.dtypes[conv.inputs[0]] != "float32":
            continue
        filters = graph.shapes[conv.output][1]
        scale, shift = np.ones((filters, 1, 1), np.float32), np.zeros((filters, 1, 1), np.float32)
        last, sources, end = conv, conv.sources, position
        while len(after := readers[last.output]) == 1 and after[0] >= 0:
            node = graph.nodes[after[0]]
            values = [graph.constants[name] for name in node.inputs if name in graph.constants]
            if node.op not in (Elementwise("add"), Elementwise("mul")) or len(values) != 1:
                break
            if np.broadcast_shapes(values[0].shape, (1, filters, 1, 1)) != (1, filters, 1, 1):
                break
            value = values[0].reshape(-1, 1, 1)
            scale, shift = (
                (scale, shift + value) if node.op == Elementwise("add") else (scale * value, shift * value)
            )
            last, sources, end = node, sources + node.sources, after[0]
        if (scale != 1).any():
            weights = graph.constant(graph.constants[conv.inputs[1]] * scale[..., None])
            scaled = graph.declare(graph.shapes[conv.output])
            graph.nodes[position] = replace(conv, inputs=(conv.inputs[0], weights), outputs=(scaled,))
            graph.nodes[end] = Node(
                Elementwise("add"), (scaled, graph.constant(shift)), last.outputs, sources
            )
    graph.prune()


def find_layer_norms(graph: Graph) -> None:
    """Recognize d / sqrt(mean(d * d) + epsilon), where d = x - mean(x), as exporters spell it out."""
    producers = {node.output: node for node in graph.nodes}

    def made_by(name: str, function: str) -> Node | None:
        node = producers.get(name)
        return node if node and node.op == Elementwise(function) else None

    for position, divide in enumerate(graph.nodes):
        if divide.op != Elementwise("div"):
            continue
        centre, root = made_by(divide.inputs[0], "sub"), made_by(divide.inputs[1], "sqrt")
        add = made_by(root.inputs[0], "add") if root else None
        if not (centre and root and add):
            continue
        spread, small = sorted(add.inputs, key=lambda name: name in graph.constants)
        mean, variance, epsilon = producers.get(centre.inputs[1]), producers.get(spread), graph.number(small)
        if not (mean and variance and isinstance(mean.op, Reduce)) or epsilon is None:
            continue
        square = made_by(variance.inputs[0], "mul") if variance.op == mean.op else None
        if (
            square
            and square.inputs == (centre.output, centre.output)
            and (mean.op.kind, mean.inputs) == ("mean", centre.inputs[:1])
            and graph.shapes[divide.output] == graph.shapes[centre.output]
        ):
            sources = tuple(s for n in (mean, centre, square, variance, add, root, divide) for s in n.sources)
            graph.nodes[position] = Node(
                Normalize(mean.op.axes, epsilon), mean.inputs, divide.outputs, sources
            )
    graph.prune()
