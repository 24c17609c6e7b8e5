"""Depthwise convolution and pooling: a window slides over each channel alone.

A step takes one vector of channels for a run of pixels, so that neighbours share their loads. Padding is
never written: rows outside the image are skipped, and only the columns that can be outside are checked.
"""

import itertools
import math
from dataclasses import dataclass

from tvm import tirx

from orchestrator.compiler.graph.ir import Array
from orchestrator.compiler.graph.specs import Conv, Pool, Spec, Window
from orchestrator.compiler.schedules.backend import PrimFunc
from orchestrator.compiler.schedules.cpu import functions
from orchestrator.compiler.schedules.cpu.code import (
    Expr,
    Variable,
    ceil_div,
    fma,
    greatest,
    index,
    least,
    load,
    splat,
    start_of,
)
from orchestrator.compiler.schedules.cpu.kernel import KernelCode
from orchestrator.compiler.schedules.cpu.machine import MIN_TASKS, SERIAL_BELOW, Machine

_MAX_PIXELS = 8
_MAX_UNROLLED = 11  # columns of a window; a wider one is a loop


@dataclass(frozen=True)
class Params:
    pixels: int
    lanes: int
    parts: int  # pieces of work that the channels are cut into


def choose_depthwise(spec: Spec, machine: Machine) -> Params | None:
    conv = spec.core
    if not isinstance(conv, Conv) or conv.transposed:
        return None
    return _choose(spec, machine) if 1 < conv.groups == spec.inputs[0].shape[1] == spec.out.shape[1] else None


def choose_pool(spec: Spec, machine: Machine) -> Params | None:
    return _choose(spec, machine) if isinstance(spec.core, Pool) else None


def _choose(spec: Spec, machine: Machine) -> Params:
    batch, channels, height, width = spec.out.shape
    pixels = min(range(1, min(width, _MAX_PIXELS) + 1), key=lambda n: ceil_div(width, n) * (n + 2))
    lanes = min(machine.lanes, 1 << (channels.bit_length() - 1))
    parts = ceil_div(2 * MIN_TASKS, batch * height * ceil_div(width, pixels))
    return Params(pixels, lanes, min(parts, ceil_div(channels, lanes)))


def space_depthwise(spec: Spec, machine: Machine) -> list[Params]:
    return _around(spec, choose_depthwise(spec, machine))


def space_pool(spec: Spec, machine: Machine) -> list[Params]:
    return _around(spec, choose_pool(spec, machine))


def _around(spec: Spec, chosen: Params | None) -> list[Params]:
    if chosen is None:
        return []
    vectors, runs = ceil_div(spec.out.shape[1], chosen.lanes), range(1, min(spec.out.shape[3], 14) + 1)
    return [
        Params(pixels, chosen.lanes, parts)
        for parts in dict.fromkeys(min(parts, vectors) for parts in (chosen.parts, 1, 4))
        for pixels in sorted(runs, key=lambda n: ceil_div(spec.out.shape[3], n) * (n + 2))[:7]
    ]


def pack(spec: Spec, params: Params, weights: Array) -> Array:
    return weights.transpose(2, 3, 1, 0).copy()


def emit(spec: Spec, params: Params) -> PrimFunc:
    core, lanes = spec.core, params.lanes
    assert isinstance(core, Conv | Pool)
    window, kind = core.window, core.kind if isinstance(core, Pool) else "conv"
    (batch, channels, height, width), taps = spec.out.shape, math.prod(window.size)
    code = KernelCode(spec, taps * channels if kind == "conv" else 0)
    neutral = splat(-math.inf if kind == "max" else 0.0, lanes)
    runs, parallel = ceil_div(width, params.pixels), spec.out.size * taps >= 4 * SERIAL_BELOW
    vectors = ceil_div(channels, lanes)
    share = ceil_div(vectors, params.parts)

    with code.grid(batch, height, runs, ceil_div(vectors, share), parallel=parallel) as (n, y, run, part):
        x = code.let(start_of(run, params.pixels, width))
        first, rows = map(code.let, _taps_within(window, 0, y, 0, spec.inputs[0].shape[2]))
        with code.loop(least(share, vectors - part * share) if vectors % share else share) as vector:
            channel = code.let(start_of(part * share + vector, lanes, channels))
            _expect_next_row(code, window, [n, channel, y + 1, x], params.pixels)
            sums = [code.variable(neutral) for _ in range(params.pixels)]
            with code.loop(rows) as i:
                _add_row(code, window, kind, sums, neutral, [n, channel, y, x], code.let(first + i), lanes)
            results = code.local(params.pixels * lanes)
            for pixel, total in enumerate(sums):
                code.store(results, pixel * lanes, total.get())
            for pixel, count in code.strips(params.pixels, code.together(lanes) if kind == "conv" else 1):
                value = load(results, pixel * lanes, count * lanes)
                if kind.endswith("mean"):
                    value = value / splat(_count(spec, window, kind, y, x + pixel), lanes)
                code.finish_each(value, [[n, channel, y, x + pixel + i] for i in range(count)], axis=1)
    return code.done()


def _expect_next_row(code: KernelCode, window: Window, out: list[Expr], pixels: int) -> None:
    """Fetch what the run at `out` will write, and the rows that it is the first to read."""
    (n, channel, y, x), (down, across) = out, window.stride
    for pixel in range(pixels):
        code.expect([n, channel, y, x + pixel], axis=1)
    if code.is_far(image := code.spec.inputs[0], axis=1) and max(window.stride) <= 2:
        last = y * down - window.before[0] + (window.size[0] - 1) * window.dilation[0]
        for i, j in itertools.product(range(down), range(pixels * across)):
            code.prefetch(code.inputs[0], image.at([n, channel, last - i, x * across + j]))


def _taps_within(window: Window, axis: int, out: Expr, low: int, high: int) -> tuple[Expr, Expr]:
    """The first, and the number, of the taps for the output `out` that fall in [low, high)."""
    origin, dilation = out * window.stride[axis] - window.before[axis], window.dilation[axis]
    first = ceil_div(greatest(low - origin, 0), dilation)
    return first, greatest(
        least(ceil_div(greatest(high - origin, 0), dilation), window.size[axis]) - first, 0
    )


def _count(spec: Spec, window: Window, kind: str, y: Expr, x: Expr) -> Expr:
    count = 1
    for axis, out in enumerate((y, x)):
        before, after = (window.before[axis], window.after[axis]) if kind == "padded_mean" else (0, 0)
        count = count * _taps_within(window, axis, out, -before, spec.inputs[0].shape[2 + axis] + after)[1]
    return tirx.Cast("float32", index(greatest(count, 1)))


def _add_row(
    code: KernelCode,
    window: Window,
    kind: str,
    sums: list[Variable],
    neutral: Expr,
    out: list[Expr],
    i: Expr,
    lanes: int,
) -> None:
    """Take row `i` of the window into the `sums` of the run of pixels that starts at `out`."""
    n, channel, y, x = out
    (_, channels, _, width), size = code.spec.inputs[0].shape, window.size[1]
    stride, dilation, pad = window.stride[1], window.dilation[1], window.before[1]
    row = code.let(y * window.stride[0] - window.before[0] + i * window.dilation[0])
    last_start = (code.spec.out.shape[3] - len(sums)) * stride
    unrolled = size if size <= _MAX_UNROLLED else 1

    def pixel_at(origin: Expr, offset: int) -> Expr:
        column = code.let(index(origin + offset))
        if unrolled == size and offset >= 0 and last_start + offset < width:
            return code.let(code.read([n, channel, row, column], 1, lanes))
        bounded = code.let(least(greatest(column, 0), width - 1))
        value = code.let(code.read([n, channel, row, bounded], 1, lanes))
        return code.let(tirx.Select(tirx.EQ(column, bounded), value, neutral))

    with code.loop(size // unrolled) as outer:
        origin = code.let(x * stride + outer * dilation)
        weights = [
            code.let(load(code.weights, (i * size + outer + j) * channels + channel, lanes))
            for j in range(unrolled if kind == "conv" else 0)
        ]
        pixels: dict[int, Expr] = {}
        for position, total in enumerate(sums):
            for j in range(unrolled):
                offset = position * stride + j * dilation - pad
                if offset not in pixels:
                    pixels[offset] = pixel_at(origin, offset)
                if kind == "conv":
                    total.set(fma(pixels[offset], weights[j], total.get()))
                elif kind == "max":
                    total.set(functions.maximum(pixels[offset], total.get()))
                else:
                    total.set(total.get() + pixels[offset])
