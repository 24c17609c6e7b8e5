"""Adds seeded noise to a graph wherever two right implementations may round differently.

Each run of such a graph gives other outputs, and their spread is how far rounding alone moves the model.
"""

import itertools
import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, helper, numpy_helper

from orchestrator.models.graph import graphs

_RELATIVE = 2.0**-18  # the error of a float32 sum of thousands of terms, as if it were each term's
_ABSOLUTE = 2.0**-22  # of the polynomials that stand for functions with values up to 1
_STEPS = 0.05  # which rounds one quantized value in forty the other way
_LAST_WITH_RANDOM, _DIGITS = 21, 6  # at later opsets, ONNX Runtime has no RandomUniformLike
_PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum")
_BOUNDED = ("Sigmoid", "Tanh", "Erf")
_ZERO_POINTS = {"QLinearConv": 7, "QLinearMatMul": 7, "QLinearSoftmax": 4, "QGemm": 8}  # of the result
_TYING = {  # many of their results may lie halfway between two steps; here too, the place of the zero point
    **{f"QLinear{kind}": 7 for kind in ("Add", "Mul")},
    **{f"QLinear{kind}": 4 for kind in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid")},
    "QLinearConcat": 1,
}
_IN_BYTES = 4  # the accuracy level at which a file lets a runtime round activations to 8 bits


def nudge(model: ModelProto, inputs: int, forced: Collection[str] = ()) -> None:
    """Change a skeleton that has this many real inputs. Constants, shapes and loops get no noise.

    A dynamic quantizer whose zero point will be `forced` finds its range without noise, which would widen
    its scale, and so magnify a device's values. A QuantizeLinear then makes its result, with that zero point.
    """
    given = {each.name for each in model.graph.input[:inputs]}
    _nudge(model.graph, given, graphs.float_tensors(model), _Noise(graphs.opset(model), forced))


def _nudge(graph: GraphProto, given: set[str], floats: set[str], noise: "_Noise") -> None:
    varying, start = set(graphs.computing(graph, given)), len(noise.nodes)
    given = given.union(*(graph.node[place].output for place in varying))
    for place, node in enumerate(graph.node):
        if place not in varying:
            noise.nodes.append(node)
            continue
        first, kind, inputs = node.input[0], node.op_type, dict(enumerate(node.input))
        if kind in _TYING and inputs.get(_TYING[kind]) and not graphs.attribute(node, "channels_last"):
            noise.in_floats(node, _TYING[kind])
            continue
        if kind == "If":  # a merged decoder is all in its branches
            for branch in graphs.subgraphs(node):
                _nudge(branch, given, floats, noise)
        elif kind in _PRODUCTS and first in floats:
            node.input[0] = noise.op("Mul", first, noise.uniform(first, _RELATIVE, around=1))
        elif kind == "QuantizeLinear":
            node.input[0] = noise.in_steps(first, noise.op("ReduceMin", node.input[1], keepdims=0))
        elif kind == "DynamicQuantizeLinear" and node.output[2] not in noise.forced:
            largest = noise.op("ReduceMax", noise.op("Abs", first), keepdims=0)
            node.input[0] = noise.in_steps(first, noise.op("Div", largest, noise.constant(128)))
        elif kind == "MatMulNBits" and graphs.attribute(node, "accuracy_level") == _IN_BYTES:
            block = math.gcd(*(graphs.attribute(node, name, 1) for name in ("K", "block_size")))
            node.input[0] = noise.in_bytes(first, block)
        noise.nodes.append(node)
        if kind in _BOUNDED and first in floats:
            noise.after(node, noise.absolute)
        elif kind == "DynamicQuantizeLinear" and node.output[2] in noise.forced:
            noise.after(node, lambda _, *given: noise.quantized(*given), first, *node.output[1:])
        elif kind in _ZERO_POINTS and (zero := inputs.get(_ZERO_POINTS[kind])):
            noise.after(node, noise.rounded_again, zero)
    graphs.set_nodes(graph, noise.nodes[start:])
    del noise.nodes[start:]


class _Noise:
    def __init__(self, opset: int, forced: Collection[str]) -> None:
        self._opset, self.forced = opset, forced
        self.nodes: list[NodeProto] = []
        self._names = (f"orch.noise.{number}" for number in itertools.count())

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(kind, inputs, [name := next(self._names)], **attributes))
        return name

    def constant(self, value: float) -> str:
        return self.op("Constant", value=numpy_helper.from_array(np.array(value, np.float32)))

    def uniform(self, like: str, reach: float, around: float = 0.0) -> str:
        if self._opset > _LAST_WITH_RANDOM:  # each binary digit is then a Dropout's toss, of 0 or 2
            ones = self.op("Expand", self.constant(1), self.op("Shape", like))
            given = (
                ones,
                self.constant(0.5),
                self.op("Constant", value=numpy_helper.from_array(np.array(True))),
            )
            tosses = (self.op("Dropout", *given, seed=len(self.nodes) * 7919) for _ in range(_DIGITS))
            digits = [self.op("Mul", each, self.constant(reach / 2**i)) for i, each in enumerate(tosses, 1)]
            return self.op("Sum", self.constant(around - reach * (1 - 2**-_DIGITS)), *digits)
        low, high = float(around - reach), float(around + reach)
        return self.op("RandomUniformLike", like, low=low, high=high, seed=float(len(self.nodes) * 7919 + 1))

    def absolute(self, value: str) -> str:
        return self.op("Add", value, self.uniform(value, _ABSOLUTE))

    def in_steps(self, value: str, step: str) -> str:
        return self.op("Add", value, self.op("Mul", self.uniform(value, _STEPS), step))

    def in_bytes(self, value: str, block: int) -> str:
        """Add as much error as 8 bits do, with a scale for each block of the last axis."""
        blocks = self.op("Reshape", value, self.op("Constant", value_ints=[-1, 1, block]))
        errors = self.op(
            "Mul", self.uniform(blocks, 0.5 / 127), self.op("GlobalMaxPool", self.op("Abs", blocks))
        )
        return self.op("Add", value, self.op("Reshape", errors, self.op("Shape", value)))

    def in_floats(self, node: NodeProto, place: int) -> None:
        """Spell out an integer operator, and round it with noise. Its own zero point is at `place`."""
        scale, zero = node.input[place - 1 : place + 1]
        parts = [*node.input[: place - 1], *node.input[place + 1 :]]
        reals = [self.op("DequantizeLinear", *parts[i : i + 3]) for i in range(0, len(parts), 3)]
        value = self.op(node.op_type.removeprefix("QLinear"), *reals)
        self.nodes[-1].attribute.extend(each for each in node.attribute if each.name != "channels_last")
        self.quantized(value, scale, zero)
        self.nodes[-1].output[0] = node.output[0]

    def quantized(self, value: str, scale: str, zero_point: str) -> str:
        return self.op(
            "QuantizeLinear", self.in_steps(value, self.op("ReduceMin", scale, keepdims=0)), scale, zero_point
        )

    def rounded_again(self, integers: str, zero_point: str) -> str:
        """Move as many integers by one step as `in_steps` would. Zeros stay, as a ReLU makes them exact."""
        one = self.constant(1)
        value = self.op("DequantizeLinear", integers, one, zero_point)
        moves = self.op("Mul", self.uniform(value, 0.5 / (1 - _STEPS / 2)), self.op("Sign", value))
        return self.op("QuantizeLinear", self.op("Add", value, moves), one, zero_point)

    def after(self, node: NodeProto, change: Callable[..., str], *more: str) -> None:
        """Pass a node's output through `change`, under its old name."""
        name, node.output[0] = node.output[0], next(self._names)
        change(node.output[0], *more)
        self.nodes[-1].output[0] = name
