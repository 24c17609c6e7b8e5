"""Reductions, softmax and normalization: a few passes over each row, while it is in cache.

A row is what the reduced axes span. Where its elements are neighbours in memory, vectors run along it.
Otherwise each lane has a row of its own.
"""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tvm import tirx

from orchestrator.compiler.graph.access import Shape, from_loops, merge_axes
from orchestrator.compiler.graph.specs import Normalize, Reduce, Softmax, Spec
from orchestrator.compiler.schedules.backend import PrimFunc
from orchestrator.compiler.schedules.cpu.code import Expr, lanes_of, load, splat
from orchestrator.compiler.schedules.cpu.functions import FUNCTIONS, exp
from orchestrator.compiler.schedules.cpu.kernel import KernelCode
from orchestrator.compiler.schedules.cpu.machine import SERIAL_BELOW, Machine

_NEUTRAL = {"add": 0.0, "max": -math.inf, "min": math.inf}
_SUM_RUN = 256  # vectors; longer sums go through partial sums, which keep their digits


@dataclass(frozen=True)
class Params:
    lanes: int


def _choose(kind: type, spec: Spec, machine: Machine) -> Params | None:
    # Two registers at a time, so that one sum need not wait for the last.
    return Params(2 * machine.lanes) if isinstance(spec.core, kind) else None


choose_reduce = functools.partial(_choose, Reduce)
choose_softmax = functools.partial(_choose, Softmax)
choose_normalize = functools.partial(_choose, Normalize)


def emit(spec: Spec, params: Params) -> PrimFunc:
    core, source = spec.core, spec.inputs[0]
    assert isinstance(core, Reduce | Softmax | Normalize)
    accesses = [access.broadcast(source.shape) for access in spec.accesses]
    kept = merge_axes(accesses, [axis for axis in source.order if axis not in core.axes])
    reduced = merge_axes(accesses, [axis for axis in source.order if axis in core.axes])
    code = KernelCode(spec.with_accesses(from_loops(accesses, kept + reduced)))
    along = kept[-1][1][0] != 1
    shape, parallel = code.spec.inputs[0].shape, math.prod(source.shape) >= SERIAL_BELOW
    for at, lanes in code.pieces(shape[: len(kept)], 1 if along else params.lanes, parallel):
        row = _Row(code, at, shape[len(kept) :], params.lanes if along else lanes, along)
        if isinstance(core, Reduce):
            _reduce(row, core)
        elif isinstance(core, Softmax):
            _softmax(row, core)
        else:
            _normalize(row, core)
    return code.done()


@dataclass(frozen=True)
class _Row:
    code: KernelCode
    at: list[Expr]
    shape: Shape
    lanes: int
    along: bool

    @property
    def axis(self) -> int:
        return -1 if self.along else len(self.at) - 1

    def elements(self) -> Iterator[tuple[Expr, list[Expr]]]:
        """Visit (vector, index)."""
        with self.code.grid(*self.shape[:-1]) as outer:
            yield from self._run(outer, 0, self.shape[-1])

    def _run(self, outer: list[Expr], first: Expr, length: int) -> Iterator[tuple[Expr, list[Expr]]]:
        for start, lanes in self.code.strips(length, self.lanes if self.along else 1):
            at = [*self.at, *outer, first + start]
            yield self.code.let(self.code.read(at, self.axis, lanes if self.along else self.lanes)), at

    def fold(self, function: str, term: Callable[[Expr, list[Expr]], Expr] = lambda value, _: value) -> Expr:
        """Combine `term` of every element: a scalar along a row, a vector across rows."""
        code, neutral = self.code, _NEUTRAL[function]
        combine = functools.partial(FUNCTIONS[function], code)
        total = code.variable(splat(neutral, 1 if self.along else self.lanes))
        with code.grid(*self.shape[:-1]) as outer:
            for first, length in code.strips(self.shape[-1], _SUM_RUN * (self.lanes if self.along else 1)):
                widths = {self.lanes}
                if self.along:
                    widths = {min(self.lanes, length), length % self.lanes} - {0}
                partial = {width: code.variable(splat(neutral, width)) for width in sorted(widths)}
                for value, at in self._run(outer, first, length):
                    variable = partial[lanes_of(value)]
                    variable.set(combine(term(value, at), variable.get()))
                for variable in partial.values():
                    value = code.across_lanes(variable.get(), combine) if self.along else variable.get()
                    total.set(combine(value, total.get()))
        return code.let(total.get())

    def mean(self, term: Callable[[Expr, list[Expr]], Expr] = lambda value, _: value) -> Expr:
        total = self.fold("add", term)
        return self.code.let(total / _like(total, float(math.prod(self.shape))))


def _like(vector: Expr, value: Expr) -> Expr:
    return splat(value, lanes_of(vector))


def _reduce(row: _Row, core: Reduce) -> None:
    value = row.mean() if core.kind == "mean" else row.fold("add" if core.kind == "sum" else core.kind)
    row.code.finish(value, [*row.at, *[0] * len(row.shape)], row.axis)


def _softmax(row: _Row, core: Softmax) -> None:
    code, out = row.code, row.code.spec.out
    top, holds = row.fold("max"), not core.log and out.dtype == "float32"

    def weight(value: Expr, at: list[Expr]) -> Expr:
        result = code.let(exp(code, value - _like(value, top)))
        if holds:  # the output holds it until the sum is known
            code.store(code.out, out.at(at), result, out.strides[row.axis])
        return result

    total = row.fold("add", weight)
    factor = code.let(tirx.log(total) if core.log else _like(total, 1.0) / total)
    for value, at in row.elements():
        if core.log:
            result = value - _like(value, top) - _like(value, factor)
        else:
            held = load(code.out, out.at(at), lanes_of(value), out.strides[row.axis])
            result = (held if holds else weight(value, at)) * _like(value, factor)
        code.finish(result, at, row.axis)


def _normalize(row: _Row, core: Normalize) -> None:
    mean = row.mean()

    def square(value: Expr, _: list[Expr]) -> Expr:
        centred = row.code.let(value - _like(value, mean))
        return centred * centred

    factor = row.code.let(_like(mean, 1.0) / tirx.sqrt(row.mean(square) + _like(mean, core.epsilon)))
    for value, at in row.elements():
        row.code.finish((value - _like(value, mean)) * _like(value, factor), at, row.axis)
