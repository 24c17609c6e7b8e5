"""Graph → the steps of an inference: layouts chosen, views resolved, and a spec for each kernel."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from orchestrator.compiler.graph import ir
from orchestrator.compiler.graph.access import Access, Shape
from orchestrator.compiler.graph.fuse import fuse
from orchestrator.compiler.graph.specs import (
    Append,
    Attend,
    Attention,
    Concat,
    Conv,
    Core,
    Gather,
    Map,
    MatMul,
    PackedMatMul,
    Pad,
    Pool,
    Spec,
    Term,
)

_FEW_CHANNELS = 8  # a convolution reads an image with fewer in whatever layout it has
# Other scales and zero points are operands, so that equal layers share a kernel.
_SHARED_NUMBERS = (0, 1, -128, 127, 255)


@dataclass(frozen=True)
class View:
    buffer: str
    access: Access


@dataclass(frozen=True)
class Launch:
    """A call of one of our kernels."""

    spec: Spec
    buffers: tuple[str, ...]  # of the spec's inputs, then of its operands
    weights: str | None  # a constant, for the rule to pack
    out: str
    operators: tuple[str, ...]
    shapes: str


@dataclass(frozen=True)
class Convert:
    """A node for TVM's converter."""

    op: ir.Foreign
    buffers: Mapping[str, str]  # for each tensor that it reads, a buffer that holds it in row-major order
    shapes: str


@dataclass(frozen=True)
class Plan:
    steps: tuple[Launch | Convert, ...]
    outputs: tuple[str, ...]  # row-major buffers
    views: Mapping[str, View]  # where each tensor lies that one of our kernels makes


def plan(graph: ir.Graph, image_order: Shape) -> Plan:
    """`image_order` is the backend's layout for (batch, channel, y, x), outermost axis first."""
    planner = _Planner(graph, image_order)
    for group in fuse(graph):
        planner.add(group)
    outputs = tuple(planner.row_major(name) for name in graph.outputs)
    return Plan(tuple(planner.steps), outputs, planner.views)


class _Planner:
    def __init__(self, graph: ir.Graph, image_order: Shape) -> None:
        self.graph, self.image_order = graph, image_order
        self.readers = graph.readers()
        self.steps: list[Launch | Convert] = []
        self.views: dict[str, View] = {}
        self.copies: dict[tuple[View, Access], View] = {}

    def add(self, group: Sequence[ir.Node]) -> None:
        node = group[0]
        if isinstance(node.op, ir.Foreign):
            buffers = {name: self.row_major(name) for name in node.inputs}
            self.steps.append(Convert(node.op, buffers, self._describe(node.inputs, node.output)))
        elif isinstance(node.op, Core | ir.Elementwise):
            self._launch(group)
        else:
            self.views[node.output] = self._look(node)

    def row_major(self, name: str) -> str:
        if name not in self.views:
            return name
        view = self.views[name]
        return self._arrange(view, range(len(view.access.shape))).buffer

    def _view(self, name: str) -> View:
        dense = Access.dense(self.graph.shapes[name], dtype=self.graph.dtypes[name])
        return self.views.get(name, View(name, dense))

    def _look(self, node: ir.Node) -> View:
        view, shape = self._view(node.inputs[0]), self.graph.shapes[node.output]
        match node.op:
            case ir.Transpose(axes):
                return View(view.buffer, view.access.transpose(axes))
            case ir.Slice(starts, steps):
                return View(view.buffer, view.access.slice(starts, steps, shape))
            case ir.Broadcast():
                return View(view.buffer, view.access.broadcast(shape))
        if access := view.access.reshape(shape):
            return View(view.buffer, access)
        return View(self.row_major(node.inputs[0]), Access.dense(shape, dtype=view.access.dtype))

    def _arrange(self, view: View, order: Sequence[int]) -> View:
        """`view` as a whole buffer in `order`, copied if it is not so already."""
        wanted = Access.dense(view.access.shape, order, view.access.dtype)
        if view.access == wanted:
            return view
        if (view, wanted) not in self.copies:
            out = self.graph.declare(wanted.shape)
            spec = Spec(Map(), (view.access,), wanted)
            self.steps.append(Launch(spec, (view.buffer,), None, out, (), self._describe([out], out)))
            self.copies[view, wanted] = View(out, wanted)
        return self.copies[view, wanted]

    def _launch(self, group: Sequence[ir.Node]) -> None:
        first, out = group[0], group[-1].output
        shape, weights = self.graph.shapes[out], None
        core: Core
        if isinstance(first.op, Core):
            core, names, result, rest = first.op, list(first.inputs), first.output, group[1:]
        else:  # an elementwise chain takes the layout of its largest input
            result = max(first.inputs, key=lambda name: math.prod(self.graph.shapes[name]))
            core, names, rest = Map(), [result], group
        if isinstance(core, Conv | MatMul | PackedMatMul) and names[1] in self.graph.constants:
            weights = names.pop() if isinstance(core, Conv) or len(self.graph.shapes[names[1]]) == 2 else None
        inputs = [self._input(core, self._view(name), shape) for name in names]
        formula, operands = self._formula(result, rest)
        spec = Spec(
            core,
            tuple(view.access for view in inputs),
            Access.dense(shape, self._order(core, inputs, out), self.graph.dtypes[out]),
            formula,
            tuple(view.access.broadcast(shape) for view in operands),
        )
        self.views[out] = View(out, spec.out)
        if weights and (matrix := _as_matrix_product(spec)):
            if isinstance(core, Conv):
                weights = self.graph.constant(self.graph.constants[weights][:, :, 0, 0].T)
            spec = matrix
        buffers = tuple(view.buffer for view in inputs + operands)
        operators = tuple(op for _, op in sorted({source for node in group for source in node.sources}))
        self.steps.append(Launch(spec, buffers, weights, out, operators, self._describe(first.inputs, out)))

    def _input(self, core: Core, view: View, out: Shape) -> View:
        shape = view.access.shape
        if isinstance(core, Map):
            return View(view.buffer, view.access.broadcast(out))
        if isinstance(core, Conv | MatMul) and "int" in view.access.dtype:  # it is read in words
            return self._arrange(view, self.image_order if isinstance(core, Conv) else range(len(shape)))
        if isinstance(core, MatMul):
            return View(view.buffer, view.access.broadcast(out[:-2] + shape[-2:]))
        slides = isinstance(core, Pool) or (isinstance(core, Conv) and shape[1] >= _FEW_CHANNELS)
        if slides and view.access.strides[self.image_order[-1]] != 1:
            return self._arrange(view, self.image_order)
        return view

    def _order(self, core: Core, inputs: Sequence[View], out: str) -> Shape:
        """The layout of a kernel's result."""
        rank = len(self.graph.shapes[out])
        if isinstance(core, Conv | Pool | Pad):
            return self.image_order
        if isinstance(core, MatMul | PackedMatMul | Attention):
            # Write as a following transpose will read, as when attention joins its heads.
            after = [self.graph.nodes[position].op for position in self.readers[out] if position >= 0]
            if len(after) == 1 and isinstance(after[0], ir.Transpose) and after[0].axes[-1] == rank - 1:
                return after[0].axes
        elif not isinstance(core, Gather | Append | Attend):
            lead = max((view.access for view in inputs), key=lambda access: math.prod(access.shape))
            # Axes that the input does not walk keep their place, and the others take its order.
            walked = iter(axis for axis in lead.order if lead.strides[axis])
            if isinstance(core, Concat) or -1 not in self.readers[out]:
                return tuple(next(walked) if lead.strides[axis] else axis for axis in range(rank))
        return tuple(range(rank))

    def _formula(self, result: str, nodes: Sequence[ir.Node]) -> tuple[tuple[Term, ...], list[View]]:
        values = {result: 0}
        terms: list[Term] = []
        operands: list[View] = []
        for node in nodes:
            assert isinstance(node.op, ir.Elementwise)
            for name in node.inputs:
                if name in values:
                    continue
                number, requantizes = self.graph.number(name), node.op.function.endswith("quantize")
                if number is not None and (number in _SHARED_NUMBERS or not requantizes):
                    terms.append(Term("number", number=number))
                else:
                    terms.append(Term("operand", (len(operands),)))
                    operands.append(self._view(name))
                values[name] = len(terms)
            terms.append(Term(node.op.function, tuple(values[name] for name in node.inputs)))
            values[node.output] = len(terms)
        return tuple(terms), operands

    def _describe(self, inputs: Sequence[str], out: str) -> str:
        def text(name: str) -> str:
            return "x".join(map(str, self.graph.shapes.get(name, "?"))) or "scalar"

        return f"{', '.join(map(text, inputs))} -> {text(out)}"


def _as_matrix_product(spec: Spec) -> Spec | None:
    """A 1×1 convolution, or a batch of products with the same weights, as one product of matrices."""
    accesses = spec.accesses
    if isinstance(spec.core, Conv):
        window = spec.core.window
        plain = window.size == window.stride == (1, 1) and window.before == window.after == (0, 0)
        if not plain or spec.core.groups > 1 or spec.inputs[0].shape[2:] != spec.out.shape[2:]:
            return None
        accesses = tuple(access.transpose((0, 2, 3, 1)) for access in accesses)
    rows = [a.reshape((math.prod(a.shape[:-1]), a.shape[-1])) for a in accesses]
    matrices = [access for access in rows if access]
    core = MatMul() if isinstance(spec.core, Conv) else spec.core
    return replace(spec.with_accesses(matrices), core=core) if len(matrices) == len(rows) else None
