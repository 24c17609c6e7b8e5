"""A graph in QDQ form as integer products, with requantization in their formulas.

Formulas compute in float32, which holds every quantized value. Only storage and products are integer.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from orchestrator.compiler.graph import layouts, requantize, windows
from orchestrator.compiler.graph.access import Shape
from orchestrator.compiler.graph.editor import at_each
from orchestrator.compiler.graph.expansions import qdq
from orchestrator.compiler.graph.ir import (
    BYTES,
    Array,
    Broadcast,
    Foreign,
    Graph,
    Transpose,
    attributes,
    require,
)
from orchestrator.compiler.graph.rewriter import Rewriter
from orchestrator.compiler.graph.rewrites import REWRITES, rewrite
from orchestrator.compiler.graph.specs import NARROW_SUM, WORD, Concat, Conv, MatMul

_QUANTIZED = {*BYTES, "int16", "uint16"}
_MOVES = ("Concat", "DepthToSpace", "Expand", "Gather", "MaxPool", "Slice", "Split", "Transpose")


@dataclass(frozen=True)
class _Activation:
    """The tensor (values - zero) * scale. The last two are scalars, and perhaps not constant."""

    values: str
    zero: str
    scale: str


def rewrite_quantized(graph: Graph, types: Callable[[Array, int], Sequence[str]], thin: int = 0) -> None:
    """`types` gives those in which a product takes its activations, from its weights and its stride.

    As int16, they have their zero point taken off. As bytes they keep it, and the sums are corrected.
    With `thin`, a thin image is copied with its padding, and that many of its rows are joined.
    """
    kinds = {node.op.proto.op_type for node in graph.nodes if isinstance(node.op, Foreign)}
    if kinds.isdisjoint({"QuantizeLinear", "DequantizeLinear"}):
        return
    state = _Rules(graph, types, thin)
    rules = {"Cast": _cast, "Conv": state.conv, "Gemm": state.gemm, "MatMul": state.gemm}
    rules |= {"QuantizeLinear": _quantize, "DequantizeLinear": state.dequantize}
    rewrite(graph, rules, {*_QUANTIZED, "float32", "int32"})
    rewrite(graph, {name: REWRITES[name] for name in _MOVES} | {"Resize": windows.repeat_pixels}, _QUANTIZED)
    at_each("add", requantize.quantize_as_stored)(graph)
    graph.quantized.clear()


def _parameters(r: Rewriter) -> tuple[str, str]:
    """The scale and the zero point of a QuantizeLinear or a DequantizeLinear."""
    require(not r.attrs.get("block_size") and r.graph.dtypes[r.inputs[1]] == "float32")
    names = r.inputs[1], r.optional(2) or r.graph.constant(np.zeros((), np.float32))
    axis, rank = r.attrs.get("axis", 1), len(r.out_shape)
    scale, zero = (r.reshape(name, qdq.along(r.shape(name), axis, rank)) for name in names)
    return scale, zero


def _quantize(r: Rewriter) -> str:
    require(r.graph.dtypes[r.x] == "float32" and r.graph.dtypes[r.node.output] in _QUANTIZED)
    (scale, zero), limits = _parameters(r), np.iinfo(r.graph.dtypes[r.node.output])
    if scale not in r.graph.constants:  # a computed scale divides some values exactly, which makes ties
        return r.apply(
            "quantize", r.apply("div", r.x, scale, dtype="float32"), 1.0, zero, limits.min, limits.max
        )
    return r.apply("quantize", r.x, _folded(r, "div", 1.0, scale), zero, limits.min, limits.max)


def _cast(r: Rewriter) -> str:
    """Of an integer product to floats, or of a quantized tensor to its own type, as PyTorch exports it."""
    source, to = r.graph.dtypes[r.x], r.graph.dtypes[r.node.output]
    if to == "float32" and r.x + qdq.SUMS in r.graph.shapes:
        return r.apply("mul", r.x + qdq.SUMS, 1.0)
    require(source in _QUANTIZED and to in (source, "float32"))
    return r.apply("mul", r.x, 1.0)


class _Rules:
    def __init__(self, graph: Graph, types: Callable[[Array, int], Sequence[str]], thin: int) -> None:
        self._thin = thin
        self._types: dict[str, Sequence[str]] = {}  # for each product, by its output
        self._wanted: dict[str, Sequence[str]] = {}  # for each tensor, by the first product that reads it
        self._centred: set[str] = set()  # products whose weights fit a byte only less their `_excess`
        for node in graph.nodes:
            if not isinstance(node.op, Foreign) or node.op.proto.op_type not in ("Conv", "Gemm", "MatMul"):
                continue
            if weights := graph.quantized.get(node.inputs[1]):
                given = attributes(node.op.proto)
                groups, stride = given.get("group", 1), max(given.get("strides", [1]))
                taken = BYTES if _is_depthwise(weights.steps, groups) else types(weights.steps, stride)
                axis = int(node.op.proto.op_type != "Conv" and not given.get("transB"))
                if not taken and groups == 1:
                    taken = types(weights.steps - _excess(weights.steps, axis), stride)
                    self._centred.add(node.output)
                self._types[node.output] = taken
                self._wanted.setdefault(node.inputs[0], taken)
        self._activations: dict[str, _Activation] = {}
        self._copies: dict[tuple[str, str | float, str], tuple[str, str]] = {}

    def dequantize(self, r: Rewriter) -> str:
        require(r.graph.dtypes[r.node.output] == "float32")
        scale, zero = _parameters(r)
        x = _Activation(r.x, zero, scale)
        if r.graph.dtypes[r.x] in BYTES and r.shape(x.zero) == r.shape(x.scale) == ():
            self._activations[r.node.output] = x
            x = self._stored(
                r, x, self._wanted.get(r.node.output) or [r.graph.dtypes[r.x]]
            )  # one buffer for all
        return r.apply("dequantize", x.values, x.zero, x.scale)

    def conv(self, r: Rewriter) -> str:
        steps, scale = self._weights(r, 0)
        narrow = bool(255 * np.abs(steps).reshape(len(steps), -1).sum(1).max() < NARROW_SUM)
        core = Conv(windows.window_of(r, steps.shape[2:]), r.attrs.get("group", 1), narrow=narrow)
        steps, shape = steps.reshape(windows.image_of(steps.shape)), windows.image_of(r.out_shape)
        depthwise = _is_depthwise(steps, core.groups)
        require(depthwise or core.groups == 1 or steps.shape[1] % WORD == 0)
        x = self._stored(r, self._activations[r.x], self._types[r.node.output])
        image = r.reshape(x.values, windows.image_of(r.shape(r.x)))
        if self._thin and layouts.is_thin(core, steps) and (zero := r.graph.number(x.zero)) is not None:
            core, image, steps = layouts.padded(r, core, image, steps, self._thin, zero)
        if depthwise:
            sums = r.emit(core, [image, r.graph.constant(steps.astype(np.float32))], shape)
        else:
            sums = self._sums(r, core, image, steps, shape)
        if r.graph.number(x.zero) != 0:
            share = _folded(r, "mul", x.zero, r.graph.constant(_reached(core, steps, r.shape(image), shape)))
            sums = r.apply("sub", sums, r.emit(Transpose((2, 0, 1)), [share], np.roll(r.shape(share), 1)))
        result = r.apply("mul", sums, _folded(r, "mul", x.scale, r.graph.constant(scale.reshape(-1, 1, 1))))
        if bias := r.optional(2):
            result = r.apply("add", result, r.per_channel(bias, 4))
        return r.reshape(result, r.out_shape)

    def gemm(self, r: Rewriter) -> str:
        steps, scale = self._weights(r, 0 if r.attrs.get("transB") else 1)
        require(steps.ndim == 2 <= len(r.shape(r.x)) and not r.attrs.get("transA"))
        steps = steps.T if r.attrs.get("transB") else steps
        x = self._stored(r, self._activations[r.x], self._types[r.node.output])
        sums = self._sums(r, MatMul(), x.values, steps, r.out_shape)
        if r.graph.number(x.zero) != 0:
            totals = r.graph.constant(steps.sum(0).astype(np.float32))
            sums = r.apply("sub", sums, _folded(r, "mul", x.zero, totals))
        scales = r.graph.constant(scale.reshape(-1) * np.float32(r.attrs.get("alpha", 1)))
        result = r.apply("mul", sums, _folded(r, "mul", x.scale, scales))
        if bias := r.optional(2):
            result = r.apply("add", result, _folded(r, "mul", bias, r.attrs.get("beta", 1.0)))
        return result

    def _sums(self, r: Rewriter, core: Conv | MatMul, x: str, steps: Array, shape: Shape) -> str:
        """A product. What centring takes off the weights comes back as a multiple of the inputs' sum."""
        axis, outputs = (1, 0) if isinstance(core, Conv) else (len(shape) - 1, 1)

        def by(weights: Array) -> str:
            result = (*shape[:axis], weights.shape[outputs], *shape[axis + 1 :])
            return r.emit(core, _in_words(r, x, weights, axis, 1 - outputs), result)

        if r.node.output not in self._centred:
            return by(steps)
        excess, total = _excess(steps, outputs), by(np.ones_like(steps.take([0], outputs)))
        factors = r.graph.constant(excess.reshape(-1, *[1] * (len(shape) - 1 - axis)).astype(np.float32))
        return r.apply("add", by(steps - excess), r.apply("mul", total, factors))

    def _weights(self, r: Rewriter, axis: int) -> tuple[Array, Array]:
        """The steps and scales of a product's weights, whose outputs lie along `axis`."""
        require(r.x in self._activations and self._types.get(r.node.output))
        weights = r.graph.quantized[r.inputs[1]]
        extents = np.broadcast_shapes(weights.scale.shape, (1,) * weights.steps.ndim)
        require(all(extent == 1 for place, extent in enumerate(extents) if place != axis))
        return weights.steps, weights.scale

    def _stored(self, r: Rewriter, x: _Activation, types: Sequence[str]) -> _Activation:
        """The same tensor in one of `types`. Of two kinds of byte, it takes that with the zero nearer 0."""
        known, own = r.graph.number(x.zero), np.iinfo(r.graph.dtypes[x.values]).min
        shifts = {each: np.iinfo(each).min - own for each in types if each in BYTES}
        dtype = min(shifts, key=lambda each: abs((known or 0) + shifts[each])) if shifts else types[0]
        key = x.values, x.zero if known is None else known, dtype
        if shifts.get(dtype) == 0:
            return x
        if key not in self._copies:
            shift = shifts.get(dtype) or _folded(r, "sub", 0.0, x.zero)
            zero = _folded(r, "add", x.zero, shift) if shifts else r.graph.constant(np.zeros((), np.float32))
            self._copies[key] = r.apply("add", x.values, shift, dtype=dtype), zero
            number = r.graph.number(shift) if isinstance(shift, str) else shift
            r.graph.shifted[self._copies[key][0]] = x.values, None if number is None else int(number)
        return _Activation(*self._copies[key], x.scale)


def _is_depthwise(steps: Array, groups: int) -> bool:
    """Then the sums are short enough to be exact in float32, so the float rule serves."""
    return 1 < groups == len(steps) and steps.shape[1] == 1


def _excess(steps: Array, axis: int) -> Array:
    """How far the weights of each output reach past a signed byte, as those with a zero point may."""
    others = tuple(each for each in range(steps.ndim) if each != axis)
    low, high = steps.min(others, keepdims=True), steps.max(others, keepdims=True)
    return np.maximum(high - 127, 0) + np.minimum(low + 128, 0)


def _folded(r: Rewriter, function: str, *args: str | float) -> str:
    """A function of two floats, computed now if both are constant."""
    known = [r.graph.constants.get(each) if isinstance(each, str) else each for each in args]
    if any(each is None for each in known):
        return r.apply(function, *args, dtype="float32")
    ufunc = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}[function]
    return r.graph.constant(ufunc(*(np.asarray(each, np.float32) for each in known)))


def _in_words(r: Rewriter, x: str, steps: Array, axis: int, weights_axis: int) -> list[str]:
    """A product's two sides, with zeros added so that the axis of the sum is a number of whole words."""
    shape, dtype = r.shape(x), r.graph.dtypes[x]
    if extra := -shape[axis] % (WORD // np.dtype(dtype).itemsize):
        added, whole = ((*shape[:axis], n, *shape[axis + 1 :]) for n in (extra, shape[axis] + extra))
        zeros = r.emit(Broadcast(), [r.graph.constant(np.zeros((), dtype))], added, dtype)
        x = r.emit(Concat(axis), [x, zeros], whole, dtype)
        steps = np.pad(steps, [(0, extra * (place == weights_axis)) for place in range(steps.ndim)])
    return [x, r.graph.constant(steps)]


def _reached(conv: Conv, steps: Array, image: Shape, out: Shape) -> Array:
    """The sum of the weights that fall inside the image, as (y, x, filter). Equal rows or columns are one."""
    w, inside = conv.window, []
    for axis in (0, 1):
        starts = np.arange(out[2 + axis]) * w.stride[axis] - w.before[axis]
        places = starts[:, None] + np.arange(w.size[axis]) * w.dilation[axis]
        taps = (places >= 0) & (places < image[2 + axis])
        inside.append(taps[:1] if taps.all() else taps)
    return np.ascontiguousarray(np.einsum("yi,xj,fij->yxf", *inside, steps.sum(1)), np.float32)
