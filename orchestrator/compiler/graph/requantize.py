"""Passes that move or drop a quantization, so that fewer kernels and fewer floats are needed."""

from dataclasses import replace

import numpy as np

from orchestrator.compiler.graph.editor import Editor, at_each
from orchestrator.compiler.graph.ir import BYTES, Elementwise, Graph, Node, Reshape
from orchestrator.compiler.graph.specs import Pad, Pool


def move_quantizations(graph: Graph) -> None:
    at_each(Pad, _quantize_after_padding)(graph)
    at_each("quantize", _quantize_before_pool)(graph)
    at_each("quantize", _drop_round_trip)(graph)


def quantize_as_stored(e: Editor, add: Node) -> None:
    """Move the shift of a byte stored as the other kind into the quantization before it."""
    source, shift = e.maker(add.inputs[0], "quantize"), e.graph.number(add.inputs[1])
    if not source or shift is None or not e.only_reader(source.output):
        return
    numbers = [each for each in map(e.graph.number, source.inputs[2:]) if each is not None]
    if len(numbers) == 3:
        # Compilers drop an addition of -0.0, and not one of 0.0.
        moved = [e.graph.constant(np.array(each + shift or -0.0, np.float32)) for each in numbers]
        shape, dtype = e.shapes[add.output], e.graph.dtypes[add.output]
        e.emit(Elementwise("quantize"), [*source.inputs[:2], *moved], shape, dtype)
        e.replace(add, [source])


def _quantize_after_padding(e: Editor, pad: Node) -> None:
    """Pad the floats instead, with zeros, so that one kernel does both."""
    source, shape = e.maker(pad.inputs[0], "quantize"), e.shapes[pad.output]
    assert isinstance(pad.op, Pad)
    if not source or not e.only_reader(source.output) or any(e.shapes[name] for name in source.inputs[1:]):
        return
    if e.graph.number(source.inputs[2]) == pad.op.value:
        floats = e.emit(replace(pad.op, value=0.0), source.inputs[:1], shape)
        e.emit(source.op, [floats, *source.inputs[1:]], shape, e.graph.dtypes[pad.output])
        e.replace(pad, [source])


def _quantize_before_pool(e: Editor, node: Node) -> None:
    """Quantization keeps values in order, so a max pool may as well read bytes."""
    pool, dtype = e.maker(node.inputs[0], Pool), e.graph.dtypes[node.output]
    if not (pool and isinstance(pool.op, Pool) and pool.op.kind == "max" and e.only_reader(pool.output)):
        return
    factor, *others = map(e.graph.number, node.inputs[1:])
    if dtype in BYTES and factor and factor > 0 and None not in others:
        steps = e.emit(node.op, [pool.inputs[0], *node.inputs[1:]], e.shapes[pool.inputs[0]], dtype)
        e.emit(pool.op, [steps], e.shapes[node.output], dtype)
        e.replace(node, [pool])


def _drop_round_trip(e: Editor, node: Node) -> None:
    """Values that are dequantized, and then quantized on the same grid, stay as they were."""
    source, dtype = e.maker(node.inputs[0], "dequantize"), e.graph.dtypes[node.output]
    if not source or dtype != e.graph.dtypes[source.inputs[0]] or dtype not in BYTES:
        return
    (zero, scale), (factor, *rest) = (map(e.graph.number, each.inputs[1:]) for each in (source, node))
    same = zero is not None and rest == [zero, np.iinfo(dtype).min, np.iinfo(dtype).max]
    if same and scale and factor and abs(scale * factor - 1) < 1e-6:
        e.emit(Reshape(), source.inputs[:1], e.shapes[node.output], dtype)
        e.replace(node)
