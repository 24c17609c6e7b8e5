"""The layers around attention, each as one kernel: RMS norm, rotary embedding, products of one input."""

import numpy as np

from orchestrator.compiler.graph.editor import Editor, at_each
from orchestrator.compiler.graph.ir import Array, Elementwise, Graph, Node, Reshape, Slice
from orchestrator.compiler.graph.specs import Concat, MatMul, Reduce, RmsNormalize


def _rms_norm(e: Editor, mean: Node) -> None:
    """Recognize x / sqrt(mean(x * x) + epsilon), and the same as a product with the reciprocal."""
    assert isinstance(mean.op, Reduce)
    square, add = e.maker(mean.inputs[0], "mul"), e.only_reader(mean.output, "add")
    root = add and e.only_reader(add.output, "sqrt")
    last = root and e.only_reader(root.output, "div")
    if not (square and add and root and last and mean.op.kind == "mean"):
        return
    x, epsilon, covered = (
        square.inputs[0],
        e.graph.number(e.other(add, mean.output)),
        [square, mean, add, root],
    )
    if e.graph.number(last.inputs[0]) == 1 and (product := e.only_reader(last.output, "mul")):
        covered.append(last)
        scaled, last = e.other(product, last.output), product
    else:
        scaled = last.inputs[0]
    if (
        square.inputs == (x, x)
        and scaled == x
        and epsilon is not None
        and e.shapes[last.output] == e.shapes[x]
    ):
        e.emit(RmsNormalize(mean.op.axes, epsilon), [x], e.shapes[x])
        e.replace(last, covered)


def _rotary(e: Editor, joined: Node) -> None:
    """Recognize x * cos + concat(-high half, low half) * sin. A negative step swaps the halves."""
    *outer, size = shape = e.shapes[joined.output]
    negated, low = e.maker(joined.inputs[0], "neg"), e.maker(joined.inputs[-1], Slice)
    high, turned = negated and e.maker(negated.inputs[0], Slice), e.only_reader(joined.output, "mul")
    add = turned and e.only_reader(turned.output, "add")
    kept = add and turned and e.maker(e.other(add, turned.output), "mul")
    if not (negated and low and high and turned and add and kept and len(joined.inputs) == 2):
        return
    x, zeros, ones = low.inputs[0], (0,) * len(outer), (1,) * len(outer)
    halves = [(each.op, each.inputs, e.shapes[each.output]) for each in (low, high)]
    if halves != [(Slice((*zeros, at), (*ones, 1)), (x,), (*outer, size // 2)) for at in (0, size // 2)]:
        return
    tables = e.other(kept, x), e.other(turned, joined.output)
    if x not in kept.inputs or not shape == e.shapes[x] == e.shapes[add.output]:
        return
    if any(e.shapes[name][-1:] != (size,) or e.graph.dtypes[name] != "float32" for name in tables):
        return
    pairs, cos, sin = (e.reshape(name, (*e.shapes[name][:-1], 2, size // 2)) for name in (x, *tables))
    signs, shape = np.array([[-1], [1]], np.float32), e.shapes[pairs]
    if sin in e.graph.constants:
        sin = e.graph.constant(e.graph.constants[sin] * signs)
    else:
        sin = e.emit(Elementwise("mul"), [sin, e.graph.constant(signs)], e.shapes[sin])
    swapped = e.emit(Slice((*zeros, 1, 0), (*ones, -1, 1)), [pairs], shape)
    result = e.emit(
        Elementwise("mul_add"), [swapped, sin, e.emit(Elementwise("mul"), [pairs, cos], shape)], shape
    )
    e.reshape(result, e.shapes[x])
    e.replace(add, [kept, negated, joined, turned])


find_rms_norms = at_each(Reduce, _rms_norm)
find_rotary_embeddings = at_each(Concat, _rotary)


def merge_products(graph: Graph) -> None:
    """Make one product of those that share an input and are then cut into heads, as queries and keys are."""
    e, families = Editor(graph), dict[str, list[tuple[list[Node], Array, Array]]]()
    for node in graph.nodes:
        if (
            isinstance(node.op, MatMul)
            and graph.dtypes[node.inputs[0]] == "float32"
            and node.inputs[1] in graph.constants
            and len(e.shapes[node.inputs[1]]) == 2
        ):
            nodes, weights, bias = _dense_layer(e, node)
            if e.only_reader(nodes[-1].output, Reshape):
                families.setdefault(node.inputs[0], []).append((nodes, weights, bias))
    for x, family in families.items():
        if len(family) < 2:
            continue
        family.sort(key=lambda layer: graph.nodes.index(layer[0][-1]))
        weights, bias = (np.concatenate([layer[i] for layer in family], -1) for i in (1, 2))
        outer, start = e.shapes[x][:-1], 0
        whole = e.emit(MatMul(), [x, graph.constant(weights)], (*outer, len(bias)))
        if bias.any():
            whole = e.emit(Elementwise("add"), [whole, graph.constant(bias)], e.shapes[whole])
        for nodes, _, part in family:
            e.emit(Slice((*(0 for _ in outer), start), (1,) * (len(outer) + 1)), [whole], (*outer, len(part)))
            e.replace(nodes[-1], [node for layer in family for node in layer[0]])
            start += len(part)
    e.commit()


def _dense_layer(e: Editor, product: Node) -> tuple[list[Node], Array, Array]:
    """A product with the constant terms and factors that follow it, and the weights and bias of the whole."""
    nodes, weights, shape = [product], e.graph.constants[product.inputs[1]], e.shapes[product.output]
    bias = np.zeros(shape[-1], np.float32)
    while node := e.only_reader(nodes[-1].output, "add") or e.only_reader(nodes[-1].output, "mul"):
        value = e.graph.constants.get(e.other(node, nodes[-1].output))
        if value is None or value.ndim > 1 or e.shapes[node.output] != shape:
            break
        weights, bias = (
            (weights, bias + value) if node.op == Elementwise("add") else (weights * value, bias * value)
        )
        nodes.append(node)
    return nodes, weights, bias
