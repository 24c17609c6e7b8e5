"""Kernels in which each output comes from one input element: formulas, copies, concat, gather and pad."""

import functools
import math
from dataclasses import dataclass, replace

from orchestrator.compiler.graph.access import from_loops, merge_axes
from orchestrator.compiler.graph.specs import Concat, Gather, Map, Pad, Spec
from orchestrator.compiler.schedules.backend import PrimFunc
from orchestrator.compiler.schedules.cuda.kernel import at, digits, finish, kernel, number, read
from orchestrator.compiler.schedules.cuda.machine import Machine, ceil_div

_PATCH = (8, 4)  # a warp's threads in a transpose, so that both its loads and its stores fill whole sectors


@dataclass(frozen=True)
class Params:
    lanes: int  # at most
    threads: int


def _choose(kind: type, spec: Spec, machine: Machine) -> Params | None:
    return Params(8 if spec.out.dtype == "float16" else 4, 256) if isinstance(spec.core, kind) else None


choose_map = functools.partial(_choose, Map)
choose_concat = functools.partial(_choose, Concat)
choose_gather = functools.partial(_choose, Gather)
choose_pad = functools.partial(_choose, Pad)


def emit_map(spec: Spec, params: Params) -> PrimFunc:
    return _launch(spec, params, [_sweep(spec, params, "input0")])


def emit_concat(spec: Spec, params: Params) -> PrimFunc:
    assert isinstance(spec.core, Concat)
    starts, parts = [0] * len(spec.out.shape), []
    for which, part in enumerate(spec.inputs):
        *operands, out = (a.slice(starts, [1] * len(starts), part.shape) for a in (*spec.operands, spec.out))
        piece = replace(spec, inputs=(part,), operands=tuple(operands), out=out)
        parts.append(_sweep(piece, params, f"input{which}"))
        starts[spec.core.axis] += part.shape[spec.core.axis]
    return _launch(spec, params, parts)


def emit_gather(spec: Spec, params: Params) -> PrimFunc:
    assert isinstance(spec.core, Gather)
    (table, indices), axis, shape = spec.inputs, spec.core.axis, spec.out.shape
    extent, end = table.shape[axis], axis + len(indices.shape)
    lanes = math.gcd(shape[-1], params.lanes) if end < len(shape) else 1
    index = digits(f"thread * {lanes}", shape)
    value = read("input0", table, [*index[:axis], "chosen", *index[end:]], -1, lanes)
    # An index out of range is an error in ONNX. Here it must at least not read other memory.
    body = f"""long long chosen = input1[{at(indices, index[axis:end])}];
    chosen = min(max(chosen < 0 ? chosen + {extent} : chosen, 0LL), {extent - 1}LL);
    {finish(spec, value, index, -1, lanes)}"""
    return _launch(spec, params, [(math.prod(shape) // lanes, body)])


def emit_pad(spec: Spec, params: Params) -> PrimFunc:
    assert isinstance(spec.core, Pad)
    image, (batch, channels, height, width) = spec.inputs[0], spec.out.shape
    n, y, x = digits("thread", (batch, height, width))
    own = channels // spec.core.rows
    padded = (n, f"c % {own}", f"{y} * {spec.core.rows} + c / {own}", x)
    index = [f"int({i}) - {before}" for i, before in zip(padded, spec.core.before, strict=True)]
    inside = " && ".join(f"within({i}, {extent})" for i, extent in zip(index, image.shape, strict=True))
    body = f"""Floats<{channels}> pixel;
    UNROLL for (int c = 0; c < {channels}; c++)
      pixel[c] = {inside} ? widen(input0[{at(image, index)}]) : {number(spec.core.value)};
    {finish(spec, "pixel", [n, "0", y, x], 1, channels)}"""
    return _launch(spec, params, [(batch * height * width, body)])


def _launch(spec: Spec, params: Params, parts: list[tuple[int, str]]) -> PrimFunc:
    """Each part is a number of threads, and what they do."""
    body = f"\n  unsigned thread = blockIdx.x * {params.threads} + threadIdx.x;"
    for count, statements in parts:
        body += f"\n  if (thread < {count}u) {{\n    {statements}\n    return;\n  }}\n  thread -= {count}u;"
    return kernel(spec, body, ceil_div(sum(count for count, _ in parts), params.threads), params.threads)


def _sweep(spec: Spec, params: Params, source: str) -> tuple[int, str]:
    """Write `spec.out` in the order of memory."""
    loops = merge_axes(spec.accesses, spec.out.order)
    # In a transpose, the input is contiguous along another loop than the output.
    across = next((loop for loop in loops[:-1] if loop[1][0] == 1 and abs(loops[-1][1][0]) > 1), None)
    if across:
        loops.remove(across)
        loops.insert(-1, across)
    spec = spec.with_accesses(from_loops(spec.accesses, loops))
    shape, lanes = spec.out.shape, math.gcd(spec.out.shape[-1], params.lanes)
    grid, index, check = [*shape[:-1], shape[-1] // lanes], digits(f"thread * {lanes}", shape), "true"
    if across:
        grid = [*grid[:-2], *map(ceil_div, grid[-2:], _PATCH), *_PATCH]
        *outer, down, along, y, x = digits("thread", grid)
        index = [*outer, f"{down} * {_PATCH[0]} + {y}", f"({along} * {_PATCH[1]} + {x}) * {lanes}"]
        check = f"{index[-2]} < {shape[-2]} && {index[-1]} < {shape[-1]}"
    value = read(source, spec.inputs[0], index, -1, lanes)
    return math.prod(grid), f"if ({check}) {finish(spec, value, index, -1, lanes)}"
