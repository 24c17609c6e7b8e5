"""Kernels in which each output comes from one input element: elementwise chains, copies, concat, gather."""

import functools
import math
from dataclasses import dataclass, replace

from tvm import tirx

from orchestrator.compiler.access import from_loops, merge_axes
from orchestrator.compiler.backend import PrimFunc
from orchestrator.compiler.schedules.cpu.code import greatest, least
from orchestrator.compiler.schedules.cpu.kernel import KernelCode
from orchestrator.compiler.schedules.cpu.machine import SERIAL_BELOW, Machine
from orchestrator.compiler.specs import Concat, Gather, Map, Spec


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
    if len(loops) > 2 and abs(loops[-1][1][0]) > 1:  # a transpose: use the rest of each line that was read
        nearest = min(loops[:-1], key=lambda loop: abs(loop[1][0]) or math.inf)
        loops.remove(nearest)
        loops.insert(-1, nearest)
    code.spec = spec.with_accesses(from_loops(spec.accesses, loops))
    shape = code.spec.out.shape
    for (*outer, first), length in code.pieces(shape, params.run, math.prod(shape) >= SERIAL_BELOW):
        for start, lanes in code.strips(length, params.lanes):
            at = [*outer, first + start]
            code.finish(code.read(at, lanes=lanes, which=which), at)


def emit_gather(spec: Spec, params: Params) -> PrimFunc:
    assert isinstance(spec.core, Gather)
    code, (table, indices), axis = KernelCode(spec), spec.inputs, spec.core.axis
    extent, end = table.shape[axis], axis + len(indices.shape)
    run = params.run if end < len(spec.out.shape) else 1  # vectors need an axis after the indexed one
    for at, length in code.pieces(spec.out.shape, run, spec.out.size >= SERIAL_BELOW):
        chosen = code.let(tirx.Cast("int64", code.read(at[axis:end], which=1)))
        # An index out of range is an error in ONNX. Here it must at least not read other memory.
        chosen = code.let(least(greatest(tirx.Select(chosen < 0, chosen + extent, chosen), 0), extent - 1))
        for start, lanes in code.strips(length, params.lanes):
            here = [*at[:-1], at[-1] + start]
            code.finish(code.read([*here[:axis], chosen, *here[end:]], lanes=lanes), here)
    return code.done()
