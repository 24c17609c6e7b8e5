"""Weights that stay in fewer than 32 bits, so that a product of few rows reads less memory.

Nothing is rounded: a matrix is packed only if its quantized form, or a 16-bit float, holds it exactly.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from orchestrator.compiler.graph.editor import Editor
from orchestrator.compiler.graph.ir import Array, Codes, Graph
from orchestrator.compiler.graph.specs import MatMul, PackedMatMul

FEW_ROWS = 8  # with more, a product waits for its arithmetic and not for its weights
_SMALLEST_HALVED = 32 * 1024  # values; smaller matrices tend to stay in a cache
_SHORTEST_BLOCK, _LONGEST_BLOCK = 16, 128

Packed = tuple[PackedMatMul, Array]


def pack_weights(halves: Sequence[str], most_rows: float, step_rows: int = 0) -> Callable[[Graph], None]:
    """A pass that packs quantized weights for up to `most_rows`, and for few rows those that fit `halves`.

    A language model's prompt goes by `step_rows`, so that both of its phases have the same weights.
    """

    def run(graph: Graph) -> None:
        @functools.cache  # the steps of a loop share their weights
        def packed(name: str, few: bool) -> tuple[PackedMatMul, str] | None:
            weights = graph.constants[name]
            found = _quantized(weights, graph.codes.get(weights.ctypes.data))
            found = found or _halved(weights, halves if few else ())
            if not found:
                return None
            words = graph.constant(found[1])
            graph.shapes[words] = weights.shape  # for people, as a profile shows it
            return found[0], words

        e = Editor(graph)
        for node in graph.nodes:
            if node.op != MatMul() or graph.dtypes[x := node.inputs[0]] != "float32":
                continue
            name, rows, shape = node.inputs[1], math.prod(e.shapes[x][:-1]), e.shapes[node.output]
            is_matrix = name in graph.constants and len(e.shapes[name]) == 2
            if is_matrix and rows <= most_rows and (found := packed(name, (step_rows or rows) <= FEW_ROWS)):
                e.emit(found[0], [x, found[1]], shape)
                e.replace(node)
        graph.codes.clear()
        e.commit()

    return run


def _quantized(weights: Array, codes: Codes | None) -> Packed | None:
    if codes is None:
        return None
    values, zero, scale, (down, across) = codes.values, codes.zero, codes.scale, codes.spans
    if (weights.shape, weights.strides) == (codes.real.shape[::-1], codes.real.strides[::-1]):
        values, zero, scale, down, across = values.T, zero.T, scale.T, across, down
    elif (weights.shape, weights.strides) != (codes.real.shape, codes.real.strides):
        return None
    depth, columns = weights.shape
    if (block := math.gcd(depth, down, _LONGEST_BLOCK)) < _SHORTEST_BLOCK:
        return None
    at = np.ix_(np.arange(0, depth, block) // down, np.arange(columns) // across)
    low, zero = int(values.min()), zero[at]
    fields, zero = (values.astype(np.int16) - low).astype(np.uint8), zero.astype(np.int32) - low
    bits, shared = 4 if fields.max() < 16 else 8, int(zero[0, 0]) if np.ptp(zero) == 0 else None
    header = [scale[at], *([zero] if shared is None else [])]
    return _in_words(PackedMatMul(f"uint{bits}", block, shared), fields, header)


def _halved(weights: Array, kinds: Sequence[str]) -> Packed | None:
    if weights.size < _SMALLEST_HALVED or len(weights) % _SHORTEST_BLOCK:
        return None
    if "bfloat16" in kinds and not (weights.view(np.uint32) & 0xFFFF).any():
        fields = (weights.view(np.uint32) >> 16).astype(np.uint16)
        return _in_words(PackedMatMul("bfloat16", _SHORTEST_BLOCK), fields, [])
    with np.errstate(all="ignore"):
        if "float16" in kinds and all(np.array_equal(a.astype(np.float16), a) for a in (weights[0], weights)):
            return _in_words(PackedMatMul("float16", _SHORTEST_BLOCK), weights.astype(np.float16), [])
    return None


def _in_words(core: PackedMatMul, fields: Array, header: Sequence[Array]) -> Packed:
    columns = np.ascontiguousarray(fields.T)
    columns = columns[:, ::2] | columns[:, 1::2] << 4 if core.bits == 4 else columns
    words = np.ascontiguousarray(columns).view("<i4").reshape(len(columns), len(fields) // core.block, -1)
    floats = (each.T.astype(np.float32).view(np.int32)[..., None] for each in header)
    return core, np.concatenate([*floats, words], -1).reshape(len(columns), -1).T
