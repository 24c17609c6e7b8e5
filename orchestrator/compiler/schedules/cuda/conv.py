"""Convolution of any geometry, as a product of pixels by filters whose left side is never written out.

A transposed convolution is one product for each phase: the outputs, a stride apart, that use the same taps.
So it multiplies no inserted zeros.
"""

import itertools
import math

import numpy as np

from orchestrator.compiler.graph.ir import Array
from orchestrator.compiler.graph.specs import Conv, Pair, Spec
from orchestrator.compiler.schedules.backend import PrimFunc
from orchestrator.compiler.schedules.cuda import product, tiling
from orchestrator.compiler.schedules.cuda.kernel import at, digits, finish, widest
from orchestrator.compiler.schedules.cuda.machine import Machine, ceil_div
from orchestrator.compiler.schedules.cuda.product import inside
from orchestrator.compiler.schedules.cuda.tiling import Problem, Tiling


def problem(spec: Spec, half: bool) -> Problem:
    conv, image = _conv(spec), product.left_side(spec, 1)
    channels, filters = image.shape[1] // conv.groups, spec.out.shape[1] // conv.groups
    count, depth = conv.groups * math.prod(_phases(conv)), channels * math.prod(_taps(conv))
    lanes, weight_lanes = widest(image, 1, channels), product.weight_lanes(half and not spec.integer)
    direct = lanes == weight_lanes
    return Problem(count, math.prod(_pixels(spec)), filters, depth, lanes, weight_lanes, direct, spec.integer)


def choose(spec: Spec, machine: Machine) -> Tiling | None:
    return tiling.choose(problem(spec, machine.half), machine) if spec.is_tileable_conv else None


def space(spec: Spec, machine: Machine) -> tuple[Tiling, ...]:
    return tiling.ranked(problem(spec, machine.half), machine) if spec.is_tileable_conv else ()


def pack(spec: Spec, t: Tiling, weights: Array) -> Array:
    conv, p = _conv(spec), problem(spec, t.half)
    (down, across), (top, left) = _phases(conv), conv.window.before
    grouped = weights.reshape(conv.groups, p.columns, *weights.shape[1:])
    matrices = np.zeros((conv.groups, down * across, p.depth * spec.per_word, p.columns), weights.dtype)
    for phase, (y, x) in enumerate(itertools.product(range(down), range(across))):
        used = grouped[..., (y + top) % down :: down, (x + left) % across :: across]
        used = used.transpose((0, 2, 3, 4, 1) if _planar(spec) else (0, 3, 4, 2, 1))
        depth = math.prod(used.shape[1:4])
        matrices[:, phase, :depth] = used.reshape(conv.groups, depth, p.columns)
    return product.pack(spec, matrices.reshape(p.count, -1, p.columns), t)


def emit(spec: Spec, t: Tiling) -> PrimFunc:
    conv, image, p = _conv(spec), product.left_side(spec, 1), problem(spec, t.half)
    window, channels, phases = conv.window, image.shape[1] // conv.groups, _phases(conv)
    group, *phase = digits("z", (conv.groups, *phases))
    batch, *pixel = digits("m", _pixels(spec))
    setup, checks, origin, reach, out, made = "", [inside("m", p.rows, t.rows)], [], [], [], ["true"]
    for axis, tap in enumerate(("tap / taps1", "tap % taps1")):
        size, stride, pad = window.size[axis], window.stride[axis], window.before[axis]
        if conv.transposed:
            taps = f"({size + stride - 1} - ({phase[axis]} + {pad}) % {stride}) / {stride}"
            origin.append(f"int({pixel[axis]} + ({phase[axis]} + {pad}) / {stride})")
            reach.append(f"-int({tap})")
            out.append(f"{pixel[axis]} * {stride} + {phase[axis]}")
            made.append(inside(out[-1], spec.out.shape[2 + axis], stride))
        else:
            taps = str(size)
            origin.append(f"int({pixel[axis]}) * {stride} - {pad}")
            reach.append(f"int({tap}) * {window.dilation[axis]}")
            out.append(pixel[axis])
        if conv.transposed or pad or window.after[axis]:
            checks.append(f"within({origin[-1]} + {reach[-1]}, {image.shape[2 + axis]})")
        setup += f"const unsigned taps{axis} = {taps}; "
    setup += f"depth = taps0 * taps1 * {channels};"
    checks.append("k < depth" if conv.transposed else inside("k", p.depth, t.depth))
    split = f"c = k % {channels}, tap = k / {channels}"
    if _planar(spec):
        split = "c = k / (taps0 * taps1), tap = k % (taps0 * taps1)"
    # One term depends on the row alone and the other on k alone, so the compiler computes few of each.
    position = f"({at(image, [batch, f'{group} * {channels}', *origin])})"
    position += f" + ({at(image, ['0', 'c', *reach])} - {image.offset})"
    valid = " & ".join(f"({check})" for check in checks)
    left = f"unsigned {split};\n      return Place{{{position},\n        bool({valid})}};"
    lanes = math.gcd(p.columns, 4)
    store = finish(spec, "value", [batch, f"{group} * {p.columns} + n", *out], 1, lanes)
    sides = product.Sides(left, None, f"if ({' && '.join(made)}) {store}", lanes, setup=setup)
    return product.emit(spec, p, t, sides, matrices=p.count)


def _conv(spec: Spec) -> Conv:
    assert isinstance(spec.core, Conv)
    return spec.core


def _phases(conv: Conv) -> Pair:
    return conv.window.stride if conv.transposed else (1, 1)


def _taps(conv: Conv) -> list[int]:
    """The most that any phase has, along each axis."""
    return list(map(ceil_div, conv.window.size, _phases(conv)))


def _pixels(spec: Spec) -> list[int]:
    """The outputs of a phase, as (batch, y, x)."""
    return [spec.out.shape[0], *map(ceil_div, spec.out.shape[2:], _phases(_conv(spec)))]


def _planar(spec: Spec) -> bool:
    """Whether taps lie closer than channels do, as in a model's input. Then the depth walks them first."""
    return spec.inputs[0].strides[1] != 1
