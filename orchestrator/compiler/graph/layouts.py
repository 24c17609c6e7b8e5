"""Passes that change how data moves: fusion past views, shuffled rows in one copy, padded images."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from orchestrator.compiler.graph.editor import Editor, at_each
from orchestrator.compiler.graph.ir import Array, Elementwise, Graph, Node, Reshape, Slice, Transpose
from orchestrator.compiler.graph.rewriter import Rewriter
from orchestrator.compiler.graph.specs import Concat, Conv, Core, Gather, MatMul, Normalize, Pad, Window

_CHANNELS = 4  # of a padded image, so that two pixels of halves are 16 bytes


@dataclass(frozen=True)
class _Shuffle:
    source: str
    rows: Array  # for each row of the tensor, its number in the source
    nodes: tuple[Node, ...] = ()
    copies: bool = False  # no view can state it


def fuse_past_views(graph: Graph) -> None:
    """Move elementwise nodes before a reshape or a transpose that parts them from their input's kernel."""
    e, views = Editor(graph), dict[str, tuple[Node, str]]()  # tensor → the view, and what it is a view of
    positions = {node.output: position for position, node in enumerate(graph.nodes)}
    for node in graph.nodes:
        if isinstance(node.op, Reshape | Transpose):
            source = e.maker(node.inputs[0])
            if source and isinstance(source.op, Core | Elementwise) and e.only_reader(source.output):
                views[node.output] = node, source.output
        elif isinstance(node.op, Elementwise):
            shape = e.shapes[node.output]
            # The latest, since only the kernel that runs last can take the other inputs as operands.
            seen = [name for name in node.inputs if name in views and e.shapes[name] == shape]
            view = views[max(seen, key=positions.__getitem__)][0] if seen else None
            others = (e.maker(name) for name in node.inputs if name not in views and e.only_reader(name))
            if view is None or any(each and isinstance(each.op, Core | Elementwise) for each in others):
                continue  # in the second case, it joins that kernel where it is
            before = e.shapes[view.inputs[0]]
            ready = {name: name for name in node.inputs if not e.shapes[name]}
            ready |= {
                name: views[name][1] for name in node.inputs if name in views and views[name][0] is view
            }
            if isinstance(view.op, Transpose):
                ready |= {name: _untransposed(e, name, view.op) for name in node.inputs if name not in ready}
            if all(name in ready for name in node.inputs):
                moved = e.emit(
                    node.op, map(ready.__getitem__, node.inputs), before, graph.dtypes[node.output]
                )
                e.emit(view.op, [moved], shape, graph.dtypes[node.output])
                e.replace(node)
                views[node.output] = view, moved
    e.commit()


def _untransposed(e: Editor, name: str, view: Transpose) -> str:
    axes, dtype = tuple(np.argsort(view.axes).tolist()), e.graph.dtypes[name]
    shape = (1,) * (len(axes) - len(e.shapes[name])) + e.shapes[name]
    if name in e.graph.constants:
        return e.graph.constant(e.graph.constants[name].reshape(shape).transpose(axes))
    return e.emit(Transpose(axes), [e.emit(Reshape(), [name], shape, dtype)], (shape[i] for i in axes), dtype)


def gather_shuffled_rows(graph: Graph) -> None:
    """Make one gather of the reshapes, transposes and rolls that only reorder tokens, as into windows."""
    e, shuffles = Editor(graph), dict[str, _Shuffle]()
    for node in graph.nodes:
        shape = graph.shapes.get(node.output, ())
        if _makes_rows(e, node, shuffles):
            shuffles[node.output] = _Shuffle(
                node.output, np.arange(math.prod(shape[:-1])).reshape(shape[:-1])
            )
        elif node.inputs and all(name in shuffles for name in node.inputs):
            whole_rows = all(e.shapes[name][-1:] == shape[-1:] for name in node.inputs)
            if whole_rows and (found := _moved(node, [shuffles[name] for name in node.inputs], shape[:-1])):
                shuffles[node.output] = found
    for name, found in shuffles.items():
        if found.copies:  # those that only lead to others are pruned
            table = e.reshape(found.source, (math.prod(e.shapes[found.source][:-1]), e.shapes[name][-1]))
            e.emit(Gather(0), [table, graph.constant(found.rows.astype(np.int32))], e.shapes[name])
            e.replace(found.nodes[-1], found.nodes)
    e.commit()


def _makes_rows(e: Editor, node: Node, known: dict[str, _Shuffle]) -> bool:
    """Whether the node's result will lie in memory row after row."""
    shape = e.shapes.get(node.output, ())
    match node.op:
        case MatMul():
            return node.inputs[1] in e.graph.constants
        case Normalize(axes):
            return axes == (len(shape) - 1,) and len(shape) > 1
        case Elementwise() if e.graph.dtypes[node.output] == "float32":
            return any(name in known and e.shapes[name] == shape for name in node.inputs)
    return False


def _moved(node: Node, parts: list[_Shuffle], shape: tuple[int, ...]) -> _Shuffle | None:
    first, last = parts[0], len(shape)
    match node.op:
        case Reshape() if shape:
            rows = first.rows.reshape(shape)
        case Transpose(axes) if axes[-1] == last:
            rows = first.rows.transpose(axes[:-1])
        case Slice(starts, steps) if steps[-1] == 1:
            rows = first.rows[tuple(map(slice, starts[:-1], [None] * last, steps))][tuple(map(slice, shape))]
        case Concat(axis) if axis < last and all(part.source == first.source for part in parts):
            rows = np.concatenate([part.rows for part in parts], axis)
        case _:
            return None
    copies = any(part.copies for part in parts) or not np.may_share_memory(rows, first.rows)
    return _Shuffle(first.source, rows, (*first.nodes, node), copies)


def is_thin(conv: Conv, weights: Array) -> bool:
    """Whether it is a strided convolution of few channels, as a network's first one is."""
    plain = not conv.transposed and conv.groups == conv.window.dilation[1] == 1
    return plain and weights.shape[1] <= _CHANNELS and not (len(weights) % 4 or conv.window.stride[1] % 2)


def padded(
    e: Editor | Rewriter, conv: Conv, image: str, weights: Array, rows: int, value: float = 0.0
) -> tuple[Conv, str, Array]:
    """The same convolution, of a copy of the image with four channels and with its padding written out.

    Where the stride allows, `rows` rows of the image become one, which takes fewer and longer fetches.
    """
    w, (batch, own, *sizes) = conv.window, e.graph.shapes[image]
    rows = 1 if w.stride[0] % rows or w.dilation[0] > 1 else rows
    height, width = map(sum, zip(w.before, sizes, w.after, strict=True))
    extra = -w.size[0] % rows
    shape = batch, rows * _CHANNELS, (height + extra) // rows, width + width % 2
    copy = e.emit(Pad((0, 0, *w.before), value, rows), [image], shape, e.graph.dtypes[image])
    wider = np.pad(weights, ((0, 0), (0, _CHANNELS - own), (0, extra), (0, 0)))
    folded = wider.reshape(len(wider), _CHANNELS, -1, rows, w.size[1]).transpose(0, 3, 1, 2, 4)
    folded = folded.reshape(len(wider), shape[1], -1, w.size[1])
    window = Window(folded.shape[2:], (w.stride[0] // rows, w.stride[1]), w.dilation, (0, 0), (0, 0))
    return replace(conv, window=window), copy, folded


def pad_thin_images(rows: int) -> Callable[[Graph], None]:
    def pad(e: Editor, node: Node) -> None:
        conv, image, weights = node.op, node.inputs[0], e.graph.constants[node.inputs[1]]
        assert isinstance(conv, Conv)
        if is_thin(conv, weights) and e.graph.dtypes[image] == "float32":
            conv, image, weights = padded(e, conv, image, weights, rows)
            e.emit(conv, [image, e.graph.constant(weights)], e.shapes[node.output])
            e.replace(node)

    return at_each(Conv, pad)
