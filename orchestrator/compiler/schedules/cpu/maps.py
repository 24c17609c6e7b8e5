"""Kernels in which each output comes from one input element: elementwise chains, copies, concat, gather."""

import functools
import math
from dataclasses import dataclass, replace

from tvm import tirx

from orchestrator.compiler.graph.access import from_loops, merge_axes
from orchestrator.compiler.graph.specs import Concat, Gather, Map, Spec
from orchestrator.compiler.schedules.backend import PrimFunc
from orchestrator.compiler.schedules.cpu.code import ceil_div, greatest, least, load, start_of
from orchestrator.compiler.schedules.cpu.kernel import KernelCode
from orchestrator.compiler.schedules.cpu.machine import SERIAL_BELOW, Machine


@dataclass(frozen=True)
class Params:
    lanes: int
    run: int  # elements in a piece of work


def _choose(kind: type, spec: Spec, machine: Machine) -> Params | None:
    return Params(machine.lanes, 512) if isinstance(spec.core, kind) else None


choose_map = functools.partial(_choose, Map)
choose_concat = functools.partial(_choose, Concat)
choose_gather = functools.partial(_choose, Gather)


def emit_map(spec: Spec, params: Params) -> PrimFunc:
    code = KernelCode(spec)
    _sweep(code, spec, params, which=0)
    return code.done()


def emit_concat(spec: Spec, params: Params) -> PrimFunc:
    assert isinstance(spec.core, Concat)
    code, starts = KernelCode(spec), [0] * len(spec.out.shape)
    for which, part in enumerate(spec.inputs):
        *operands, out = (a.slice(starts, [1] * len(starts), part.shape) for a in (*spec.operands, spec.out))
        _sweep(
            code,
            replace(spec, inputs=(part,) * len(spec.inputs), operands=tuple(operands), out=out),
            params,
            which,
        )
        starts[spec.core.axis] += part.shape[spec.core.axis]
    return code.done()


def _sweep(code: KernelCode, spec: Spec, params: Params, which: int) -> None:
    """Write `spec.out` in the order of memory, from the input numbered `which`."""
    loops = merge_axes(spec.accesses, spec.out.order)
    if loops[-1][0] < 4:  # too short for a vector, so take the longest axis
        loops.append(loops.pop(loops.index(max(loops))))
    # In a transpose, the input is contiguous along another loop than the output.
    across = next((loop for loop in loops[:-1] if loop[1][0] == 1 and abs(loops[-1][1][0]) > 1), None)
    if across:
        loops.remove(across)
        loops.insert(-1, across)
    code.spec = spec.with_accesses(from_loops(spec.accesses, loops))
    shape = code.spec.out.shape
    parallel = math.prod(shape) >= SERIAL_BELOW
    if across and min(shape[-2:]) >= 4:
        _transpose(code, min(params.lanes, 1 << (min(shape[-2:]).bit_length() - 1)), which, parallel)
        return
    for (*outer, first), length in code.pieces(shape, params.run, parallel):
        for start, lanes in code.strips(length, params.lanes):
            at = [*outer, first + start]
            code.finish(code.read(at, lanes=lanes, which=which), at)


def _transpose(code: KernelCode, side: int, which: int, parallel: bool) -> None:
    """Turn squares of the last two axes in registers, so that both loads and stores are whole vectors."""
    *outer, height, width = code.spec.out.shape
    halves = [
        [lane + shift for lane in range(i, i + side // 2) for shift in (0, side)] for i in (0, side // 2)
    ]
    with code.grid(*outer, ceil_div(height, side), ceil_div(width, side), parallel=parallel) as (*at, i, j):
        y, x = code.let(start_of(i, side, height)), code.let(start_of(j, side, width))
        vectors = [code.let(code.read([*at, y, x + column], -2, side, which)) for column in range(side)]
        for _ in range(side.bit_length() - 1):  # as many perfect shuffles as there are bits in an index
            pairs = zip(vectors[: side // 2], vectors[side // 2 :], strict=True)
            vectors = [code.let(tirx.Shuffle(list(pair), half)) for pair in pairs for half in halves]
        square = code.local(side * side)
        for row, vector in enumerate(vectors):
            code.store(square, row * side, vector)
        with code.loop(side) as row:
            code.finish(load(square, row * side, side), [*at, y + row, x])


def emit_gather(spec: Spec, params: Params) -> PrimFunc:
    assert isinstance(spec.core, Gather)
    code, (table, indices), axis = KernelCode(spec), spec.inputs, spec.core.axis
    extent, end = table.shape[axis], axis + len(indices.shape)
    run = params.run if end < len(spec.out.shape) else 1  # vectors need an axis after the indexed one
    for at, length in code.pieces(spec.out.shape, run, spec.out.size >= SERIAL_BELOW):
        chosen = code.let(tirx.Cast("int64", code.stored(at[axis:end], which=1)))
        # An index out of range is an error in ONNX. Here it must at least not read other memory.
        chosen = code.let(least(greatest(tirx.Select(chosen < 0, chosen + extent, chosen), 0), extent - 1))
        for start, lanes in code.strips(length, params.lanes):
            here = [*at[:-1], at[-1] + start]
            code.finish(code.read([*here[:axis], chosen, *here[end:]], lanes=lanes), here)
    return code.done()
