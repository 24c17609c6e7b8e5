"""Finds attention as exporters spell it out: a product, elementwise steps, a softmax and a product."""

import math
from collections.abc import Sequence

import numpy as np

from orchestrator.compiler.graph.access import Shape
from orchestrator.compiler.graph.editor import Editor, at_each
from orchestrator.compiler.graph.ir import Array, Broadcast, Elementwise, Node, Reshape, Slice, Transpose
from orchestrator.compiler.graph.specs import Attention, MatMul, Softmax, Term

_FEWEST_QUERIES = (
    16  # with fewer, as when one token is generated, separate kernels spread over more of a card
)
_MAX_SIZE = 256  # of a key or a value
_HIDING, _ABSORBING = -1e9, -1e30  # added to a score: it has no weight; nothing is left of it
_MODERATE = 1e6  # a bias that cannot outweigh a mask


def _attend(e: Editor, first: Node) -> None:
    steps = _chain(e, first.output)
    scores, shape = (steps[-1] if steps else first).output, e.shapes[first.output]
    softmax = e.only_reader(scores, Softmax)
    if not softmax or softmax.op != Softmax((len(e.shapes[scores]) - 1,), log=False):
        return
    guard, last = _second_product(e, softmax.output)
    if not last or math.prod(e.shapes[last.output][:-1]) != math.prod(shape[:-1]):
        return
    if (
        shape[-2] < _FEWEST_QUERIES
        or max(e.shapes[first.inputs[0]][-1], e.shapes[last.output][-1]) > _MAX_SIZE
    ):
        return
    query, scale = _source(e, first.inputs[0], shape, turned=False, scaled=True)
    key, factor = _source(e, first.inputs[1], shape, turned=True, scaled=True)
    value, _ = _source(e, last.inputs[1], e.shapes[last.output], turned=False, scaled=False)
    formula = _Formula(e, scale * factor)
    for before, node in zip([first, *steps], steps, strict=False):
        if isinstance(node.op, Elementwise):
            final = not any(isinstance(each.op, Elementwise) for each in steps[steps.index(node) + 1 :])
            formula.add(node, node.op.function, before.output, final)
    causal, guarded = formula.ahead is not None, any(isinstance(node.op, Elementwise) for node in guard)
    core = Attention(formula.scale, tuple(formula.terms), causal, formula.ahead or 0, guarded)
    e.emit(core, [query, key, value, *formula.operands], e.shapes[last.output])
    e.replace(last, [first, *(n for n in (*steps, softmax, *guard) if not isinstance(n.op, Reshape))])


def _unflatten(e: Editor, softmax: Node) -> None:
    """Before opset 13 a softmax took a matrix, so an upgraded model has a reshape on each side of it."""
    before, after = e.maker(softmax.inputs[0], Reshape), e.only_reader(softmax.output, Reshape)
    if before and after and softmax.op == Softmax((1,), log=False):
        shape, flat = e.shapes[after.output], e.shapes[softmax.output]
        if e.shapes[before.inputs[0]] == shape and shape[-1:] == flat[1:]:
            e.emit(Softmax((len(shape) - 1,), log=False), before.inputs[:1], shape)
            e.replace(after, [before, softmax])


find_attention = at_each(MatMul, _attend)
unflatten_softmaxes = at_each(Softmax, _unflatten)


def _chain(e: Editor, name: str) -> list[Node]:
    """The nodes that follow one another from a stack of matrices, and keep each element in its place."""
    node, shape = e.only_reader(name), e.shapes[name]
    if not node or not isinstance(node.op, Elementwise | Reshape) or e.graph.dtypes[node.output] != "float32":
        return []
    made = e.shapes[node.output]
    return (
        [node, *_chain(e, node.output)]
        if (made[-2:], math.prod(made)) == (shape[-2:], math.prod(shape))
        else []
    )


def _second_product(e: Editor, name: str) -> tuple[list[Node], Node | None]:
    """The product whose left side is the weights `name`, after any reshapes and the guard against NaN."""
    match e.readers(name):
        case [Node(MatMul(), (left, right)) as product] if left == name != right:
            return [], product
        case [Node(Reshape()) as node] if e.shapes[node.output][-2:] == e.shapes[name][-2:]:
            between = [node]
        case [Node(Elementwise("unequal")) as test, Node(Elementwise("where"), (flag, fill, _)) as node] if (
            test.inputs == (name, name)
            and (flag, e.graph.number(fill)) == (test.output, 0)
            and e.only_reader(flag)
        ):
            between = [test, node]
        case _:
            return [], None
    rest, last = _second_product(e, node.output)
    return between + rest, last


def _source(e: Editor, name: str, result: Shape, turned: bool, scaled: bool) -> tuple[str, float]:
    """A side of the product that gives `result`, from before any reshape of its batch, and its factor."""
    factor = 1.0
    if math.prod(e.shapes[name][:-2]) != math.prod(result[:-2]):
        name = e.emit(Broadcast(), [name], result[:-2] + e.shapes[name][-2:])
    while node := e.maker(name):
        before = min(node.inputs, key=lambda each: each in e.graph.constants)
        if isinstance(node.op, Reshape) and e.shapes[before][-2:] == e.shapes[name][-2:]:
            name = before
        elif node.op == Transpose(_swapping(e.shapes[name])):
            name, turned = before, not turned
        elif scaled and (number := _factor(e, node, before)) and e.shapes[before] == e.shapes[name]:
            name, factor = before, factor * number
        else:
            break
    if turned:
        axes = _swapping(e.shapes[name])
        name = e.emit(Transpose(axes), [name], (e.shapes[name][axis] for axis in axes))
    return name, factor


def _swapping(shape: Shape) -> Shape:
    return (*range(len(shape) - 2), len(shape) - 1, len(shape) - 2)


def _factor(e: Editor, node: Node, name: str) -> float | None:
    scales = node.op == Elementwise("mul") and e.graph.dtypes[name] == "float32"
    return e.graph.number(e.other(node, name)) if scales else None


class _Formula:
    """What happens to the scores. A leading factor is the scale, and a constant mask may need no operand."""

    def __init__(self, e: Editor, scale: float) -> None:
        self.e, self.scale = e, scale
        self.terms: list[Term] = []
        self.operands: list[str] = []
        self.ahead: int | None = None
        self.bounded = True  # no step so far could hide a key

    def add(self, node: Node, function: str, scores: str, final: bool) -> None:
        e, inputs, shape = self.e, list(node.inputs), self.e.shapes[node.output]
        if not self.terms and (factor := _factor(e, node, scores)):
            self.scale *= factor
            return
        if (bias := self._bias(function, inputs, scores)) is not None:
            if final and self.bounded and (found := _causal(bias, shape)):
                self.ahead, bias = found
            if not bias.any():
                return
            function, inputs = "add", [scores, e.graph.constant(bias)]
        values, current = [], len(self.terms)
        for name in inputs:
            if name != scores:
                self._given(name, shape)
            values.append(current if name == scores else len(self.terms))
        self.terms.append(Term(function, tuple(values)))

    def _bias(self, function: str, inputs: Sequence[str], scores: str) -> Array | None:
        """The constant that the step adds, with no axis along which it only repeats."""
        graph, others = self.e.graph, [name for name in inputs if name != scores]
        if len(others) != len(inputs) - 1 or not all(name in graph.constants for name in others):
            return None
        if function == "add":
            bias = graph.constants[others[0]]
        elif function == "where" and (fill := graph.number(others[1]) or 0) <= _ABSORBING:
            bias = np.where(
                graph.constants[others[0]] == (inputs[1] == scores), np.float32(0), np.float32(fill)
            )
        else:
            return None
        for axis in range(bias.ndim):
            if bias.shape[axis] > 1 and (bias == (first := bias.take([0], axis))).all():
                bias = first
        return bias

    def _given(self, name: str, shape: Shape) -> None:
        e, constant = self.e, self.e.graph.constants.get(name)
        self.bounded &= constant is not None and bool(np.abs(constant).max() < _MODERATE)
        if (number := e.graph.number(name)) is not None:
            self.terms.append(Term("number", number=number))
            return
        dtype = e.graph.dtypes[name]
        if constant is not None and constant.shape[-1] > 1 and constant.shape[-1] % 2:  # to be read in pairs
            even = e.graph.constant(np.concatenate([constant, constant[..., :1]], -1))
            name = e.emit(Slice((0,) * constant.ndim, (1,) * constant.ndim), [even], constant.shape, dtype)
        self.terms.append(Term("operand", (len(self.operands),)))
        self.operands.append(e.emit(Broadcast(), [name], shape, dtype))


def _causal(mask: Array, shape: Shape) -> tuple[int, Array] | None:
    """How far past its own position a query sees, and what is left of the mask. None if it can see all."""
    queries, keys = shape[-2:]
    if mask.shape[-2:] != (queries, keys) or not (mask > -_MODERATE).any(-1).all():
        return None
    seen = np.logical_not((mask <= _HIDING).reshape(-1, queries, keys).all(0))
    ahead = int((keys - 1 - seen[:, ::-1].argmax(1) - np.arange(queries)).max())
    return (ahead, np.tril(mask, ahead)) if ahead < keys - 1 else None
