"""Depthwise convolution and pooling: a window slides over each channel alone.

A thread takes a vector of channels for a run of pixels, so that neighbours share their loads.
"""

import math
from dataclasses import dataclass

import numpy as np

from orchestrator.compiler.graph.access import Access
from orchestrator.compiler.graph.ir import Array
from orchestrator.compiler.graph.specs import Conv, Pool, Spec, Window
from orchestrator.compiler.schedules.backend import PrimFunc
from orchestrator.compiler.schedules.cuda.kernel import digits, finish, kernel, read_if
from orchestrator.compiler.schedules.cuda.machine import Machine, ceil_div

_MAX_UNROLLED = 49  # taps; a larger window is a loop
_FEW_TAPS = 9


@dataclass(frozen=True)
class Params:
    pixels: int
    lanes: int  # divides the channels
    threads: int


def choose_depthwise(spec: Spec, machine: Machine) -> Params | None:
    conv = spec.core
    if not isinstance(conv, Conv) or conv.transposed:
        return None
    suits = 1 < conv.groups == spec.inputs[0].shape[1] == spec.out.shape[1]
    if not suits:
        return None
    (high, wide), channels, width = conv.window.size, spec.out.shape[1], spec.out.shape[3]
    if high * wide > _MAX_UNROLLED or wide <= conv.window.stride[1]:
        return _choose(spec, conv.window, machine)
    if spec.out.size < 4 * machine.resident:
        return Params(min(2, width), math.gcd(channels, 2), 128)
    short = wide < 2 * conv.window.stride[1] or (high * wide <= _FEW_TAPS and _reads_floats(spec))
    runs = (4, 2, 1) if short else (8, 7, 4, 2, 1)
    return Params(min(runs, key=lambda n: ceil_div(width, n) * (n + wide)), math.gcd(channels, 4), 128)


def choose_pool(spec: Spec, machine: Machine) -> Params | None:
    return _choose(spec, spec.core.window, machine) if isinstance(spec.core, Pool) else None


def _choose(spec: Spec, window: Window, machine: Machine) -> Params:
    lanes = math.gcd(spec.out.shape[1], 4)
    spare = spec.out.size // lanes // machine.resident
    shares = window.size[1] > window.stride[1] and math.prod(window.size) <= _MAX_UNROLLED
    pixels = next(n for n in (4, 2, 1) if n == 1 or (shares and n <= min(spare, spec.out.shape[3])))
    return Params(pixels, lanes, 128)


def space_depthwise(spec: Spec, machine: Machine) -> list[Params]:
    return _around(spec, choose_depthwise(spec, machine))


def space_pool(spec: Spec, machine: Machine) -> list[Params]:
    return _around(spec, choose_pool(spec, machine))


def _around(spec: Spec, chosen: Params | None) -> list[Params]:
    if chosen is None:
        return []
    assert isinstance(spec.core, Conv | Pool)
    longest = spec.out.shape[3] if math.prod(spec.core.window.size) <= _MAX_UNROLLED else 1
    return [
        Params(pixels, lanes, threads)
        for threads in (128, 64, 256)
        for lanes in (4, 2, 1)
        for pixels in (1, 2, 4, 7, 8)
        if spec.out.shape[1] % lanes == 0 and pixels <= longest
    ]


def pack(spec: Spec, params: Params, weights: Array) -> Array:
    return np.ascontiguousarray(weights.transpose(2, 3, 1, 0))


def emit(spec: Spec, params: Params) -> PrimFunc:
    core, image, lanes, pixels = spec.core, spec.inputs[0], params.lanes, params.pixels
    assert isinstance(core, Conv | Pool)
    window, kind = core.window, core.kind if isinstance(core, Pool) else "conv"
    (batch, channels, height, width), (high, wide) = spec.out.shape, window.size
    shape = (batch, height, ceil_div(width, pixels), channels // lanes)
    n, y, run, vector = digits("thread", shape)
    stride, dilation = window.stride[1], window.dilation[1]
    unroll = "UNROLL" if high * wide <= _MAX_UNROLLED else '_Pragma("unroll 4")'
    neutral = f"splat<{lanes}>({'-INFINITE' if kind == 'max' else 0})"
    weight = f"load<{lanes}>(weights + (i * {wide} + tap / {dilation}) * {channels} + c)"
    value = read_if("inside", "input0", image, ["n", "c", "row", "column"], 1, lanes)
    update = {
        "conv": f"sums[p][lane] += value[lane] * {weight}[lane]",
        "max": "sums[p][lane] = greatest(sums[p][lane], inside ? value[lane] : -INFINITE)",
    }.get(kind, "sums[p][lane] += value[lane]")
    body = f"""
  const unsigned thread = blockIdx.x * {params.threads} + threadIdx.x;
  if (thread >= {math.prod(shape)}) return;
  const int n = {n}, y = {y}, x = {run} * {pixels}, c = {vector} * {lanes};
  Floats<{lanes}> sums[{pixels}];
  UNROLL for (int p = 0; p < {pixels}; p++) sums[p] = {neutral};
  {unroll} for (int i = 0; i < {high}; i++) {{
    const int row = y * {window.stride[0]} - {window.before[0]} + i * {window.dilation[0]};
    {unroll} for (int j = 0; j <= {(pixels - 1) * stride + (wide - 1) * dilation};
                  j += {dilation if pixels == 1 else math.gcd(stride, dilation)}) {{
      const int column = x * {stride} - {window.before[1]} + j;
      const bool inside = within(row, {image.shape[2]}) && within(column, {image.shape[3]});
      const Floats<{lanes}> value = {value};
      UNROLL for (int p = 0; p < {pixels}; p++) {{
        const int tap = j - p * {stride};
        if (tap >= 0 && tap % {dilation} == 0 && tap / {dilation} < {wide})
          UNROLL for (int lane = 0; lane < {lanes}; lane++) {update};
      }}
    }}
  }}
  UNROLL for (int p = 0; p < {pixels}; p++) {{
    if (x + p >= {width}) break;
    {_average(image, window, kind, lanes) if kind.endswith("mean") else ""}
    {finish(spec, "sums[p]", ["n", "c", "y", "x + p"], 1, lanes)}
  }}"""
    weights = Access.dense((high * wide * channels,)) if kind == "conv" else None
    blocks = ceil_div(math.prod(shape), params.threads)
    resident = _resident(spec, window, params) if kind == "conv" else 0
    return kernel(spec, body, blocks, params.threads, resident=resident, weights=weights)


def _reads_floats(spec: Spec) -> bool:
    return spec.inputs[0].dtype == "float32"


def _resident(spec: Spec, window: Window, params: Params) -> int:
    """Left alone, the compiler saves registers by loading tap after tap.

    Only long runs of short windows gain by that. Floats gain later, once a bound would make them spill.
    """
    taps = math.prod(window.size)
    long = params.pixels * params.lanes >= 16 and (params.pixels > 4 or not _reads_floats(spec))
    if taps > _MAX_UNROLLED or (taps <= _FEW_TAPS and long):
        return 0
    return (384 if params.lanes > 2 else 512) // params.threads


def _average(image: Access, window: Window, kind: str, lanes: int) -> str:
    lines = ["int counts[2] = {};"]
    for axis, out in enumerate(("y", "(x + p)")):
        before, after = (window.before[axis], window.after[axis]) if kind == "padded_mean" else (0, 0)
        place = (
            f"{out} * {window.stride[axis]} + i * {window.dilation[axis]} + {before - window.before[axis]}"
        )
        counted = f"within({place}, {before + image.shape[2 + axis] + after})"
        lines.append(f"for (int i = 0; i < {window.size[axis]}; i++) counts[{axis}] += {counted};")
    divide = "sums[p][lane] /= max(counts[0] * counts[1], 1);"
    return "\n    ".join([*lines, f"UNROLL for (int lane = 0; lane < {lanes}; lane++) {divide}"])
