"""Kernels that pick indices: of what is not zero, of the largest values, and of the boxes to keep."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tvm import tirx

from orchestrator.compiler.graph.specs import Rank, Selection, Spec, Suppress
from orchestrator.compiler.schedules.backend import PrimFunc
from orchestrator.compiler.schedules.cpu.code import Buffer, Expr, cast, index, least, load, splat
from orchestrator.compiler.schedules.cpu.kernel import KernelCode
from orchestrator.compiler.schedules.cpu.machine import SERIAL_BELOW, Machine

_WORD = 2**32


@dataclass(frozen=True)
class Params:
    lanes: int


def choose(spec: Spec, machine: Machine) -> Params | None:
    return Params(machine.lanes) if isinstance(spec.core, Selection) else None


def emit(spec: Spec, params: Params) -> PrimFunc:
    code = KernelCode(spec)
    if isinstance(spec.core, Suppress):
        shape = spec.inputs[1].shape
        with code.grid(*shape[:2], parallel=math.prod(shape) >= SERIAL_BELOW) as group:
            _suppress(code, spec.core, group, params.lanes)
        return code.done()
    if isinstance(spec.core, Rank):
        shape, axis = spec.inputs[0].shape, spec.core.axis
        with code.grid(*shape[:axis], *shape[axis + 1 :], parallel=math.prod(shape) >= SERIAL_BELOW) as row:
            _rank(code, spec.core, row)
        return code.done()
    (most,), count = spec.inputs[0].shape, code.variable(index(0))
    with code.loop(most) as i:  # without a branch, which would often be mispredicted
        code.store(code.out, i, index(0))
        code.store(code.out, count.get(), index(i))
        count.set(count.get() + tirx.Select(code.read([i]) == 0, index(0), index(1)))
    code.store(code.out, most, count.get())
    return code.done()


def _key(code: KernelCode, value: Expr, place: Expr, sign: int = 1) -> Expr:
    """An integer that is greater for a greater `sign * value`, and else for an earlier place."""
    bits = code.let(cast(tirx.reinterpret("int32", value), "int64"))
    ordered = tirx.Select(bits < 0, index(-_WORD // 2) - bits, bits)
    return code.let(ordered * index(sign * _WORD) + (index(_WORD - 1) - place))


def _place(key: Expr) -> Expr:
    return index(_WORD - 1) - (key & index(_WORD - 1))


def _rank(code: KernelCode, core: Rank, row: Sequence[Expr]) -> None:
    """Keep the best so far in a heap, negated so that the worst of them is on top, and then empty it."""
    axis, limit = core.axis, code.spec.out.shape[core.axis]
    heap = code.scratch(limit, "int64")
    with code.loop(limit) as i:
        code.store(heap, i, index(2**63 - 1))
    with code.loop(code.spec.inputs[0].shape[axis]) as i:
        key = -_key(code, code.read([*row[:axis], i, *row[axis:]]), i, 1 if core.largest else -1)
        with code.when(key < load(heap, 0)):
            code.store(heap, 0, key)
            _sift(code, heap, 0, limit)
    with code.loop(limit) as i:
        last = limit - 1 - i
        code.store(code.out, code.spec.out.at([*row[:axis], last, *row[axis:]]), _place(-load(heap, 0)))
        code.store(heap, 0, load(heap, last))
        _sift(code, heap, 0, last)


def _suppress(code: KernelCode, core: Suppress, group: Sequence[Expr], lanes: int) -> None:
    """Take boxes off a heap, best first, and hold each against vectors of those that were kept."""
    count, limit, out = code.spec.inputs[1].shape[2], code.spec.out.shape[2], code.spec.out
    heap, left, kept = code.scratch(count + 1, "int64"), code.variable(index(0)), code.variable(index(0))
    sides = [code.scratch(limit + lanes) for _ in range(5)]
    with code.loop(count) as i, code.when((score := code.let(code.read([*group, i], which=1))) > core.least):
        code.store(heap, left.get(), _key(code, score, i))
        left.set(left.get() + 1)
    with code.loop(half := code.let(left.get() >> 1)) as i:
        _sift(code, heap, half - 1 - i, left.get())
    with code.repeat(tirx.all(left.get() > 0, kept.get() < limit)):
        pick = code.let(_place(load(heap, 0)))
        left.set(left.get() - 1)
        code.store(heap, 0, load(heap, left.get()))
        _sift(code, heap, 0, left.get())
        box = _box(code, core, [code.let(code.read([group[0], pick, i])) for i in range(4)])
        for side in sides:  # so that what lies beyond the kept ones has no area
            code.store(side, kept.get(), splat(0.0, lanes))
        hits = code.variable(splat(0.0, lanes))
        with code.loop((kept.get() + lanes - 1) // lanes) as step:
            a, b = (
                [splat(each, lanes) for each in box],
                [code.let(load(s, step * lanes, lanes)) for s in sides],
            )
            none = splat(0.0, lanes)
            height, width = (
                tirx.max(tirx.min(a[i + 2], b[i + 2]) - tirx.max(a[i], b[i]), none) for i in (0, 1)
            )
            common = code.let(height * width)
            over = common / (a[4] + b[4] - common) > splat(core.overlap, lanes)
            hits.set(tirx.Select(over, splat(1.0, lanes), hits.get()))
        with code.when(tirx.call_llvm_pure_intrin("float32", "llvm.vector.reduce.fmax", hits.get()) == 0):
            for side, value in zip(sides, box, strict=True):
                code.store(side, kept.get(), value)
            code.store(code.out, out.at([*group, kept.get()]), pick)
            kept.set(kept.get() + 1)
    with code.loop(limit - kept.get()) as i:
        code.store(code.out, out.at([*group, kept.get() + i]), index(-1))


def _box(code: KernelCode, core: Suppress, given: Sequence[Expr]) -> list[Expr]:
    """The two low edges, the two high ones, and the area."""
    pairs = [(given[i], given[i + 2]) for i in (0, 1)]
    if core.centered:
        edges = [middle + size * half for half in (-0.5, 0.5) for middle, size in pairs]
    else:
        edges = [end(*pair) for end in (tirx.min, tirx.max) for pair in pairs]
    edges = [*map(code.let, edges)]
    return [*edges, code.let((edges[2] - edges[0]) * (edges[3] - edges[1]))]


def _sift(code: KernelCode, heap: Buffer, start: Expr, size: Expr) -> None:
    """Move a key down, until none below it is greater."""
    at, key = code.variable(index(start)), code.let(load(heap, start))
    one, other = (least(2 * at.get() + i, size - 1) for i in (1, 2))
    greater = tirx.max(load(heap, one), load(heap, other)) > key
    with code.repeat(tirx.if_then_else(2 * at.get() + 1 < size, greater, False)):
        child = code.let(tirx.Select(load(heap, one) < load(heap, other), other, one))
        code.store(heap, at.get(), load(heap, child))
        at.set(child)
    code.store(heap, at.get(), key)
