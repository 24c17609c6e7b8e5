"""3×3 convolution at stride 1 in plain fp32, by Winograd's F(4×4, 3×3) or F(2×2, 3×3).

Three launches transform the image's patches, multiply them by the transformed filters in one product for each
point, and transform back. That takes 4 or 2.25 times fewer multiplications, but 4 or 1.8 times the weights,
and both transformed sides pass through memory. So it pays only with many channels and many patches.
"""

import itertools
import math
from dataclasses import dataclass

from orchestrator.compiler.graph.ir import Array
from orchestrator.compiler.graph.specs import Conv, Spec
from orchestrator.compiler.schedules.backend import PrimFunc
from orchestrator.compiler.schedules.cuda import conv, product, tiling
from orchestrator.compiler.schedules.cuda.kernel import at, digits, finish, in_turn, kernel, number
from orchestrator.compiler.schedules.cuda.machine import Machine, ceil_div
from orchestrator.compiler.schedules.cuda.product import inside
from orchestrator.compiler.schedules.cuda.tiling import Problem, Tiling
from orchestrator.compiler.schedules.winograd import interpolation, transformed_filters
from orchestrator.compiler.target import cards

# Of interpolation, by the size of a patch. These round less than the usual 0, ±1 and ±2.
_POINTS = {4: (0, 0.625, -0.625, 1.5, -1.5), 2: (0, 1, -1)}
_FEWEST_CHANNELS = 16
_MOST_SCRATCH = 2**27  # floats
_THREADS = 128  # of a transform's block
_TRANSFORM_WAIT = 4000  # cycles for a transform's launch, and for its loads and stores to arrive
_EARLY_TRANSFORM_WAIT = 2000  # from sm_90 on, where a launch begins before the last kernel has ended
_CLEAR_WIN = 0.8  # of the direct kernel's time, since both are estimates


@dataclass(frozen=True)
class Params:
    size: int  # of a patch of outputs
    tiling: Tiling


def problem(spec: Spec, size: int) -> Problem:
    channels, filters = spec.inputs[0].shape[1], spec.out.shape[1]
    rows, lanes = math.prod(_patches(spec, size)), math.gcd(channels, 4)
    return Problem((size + 2) ** 2, rows, filters, channels, lanes, 4, lanes == 4)


def choose(spec: Spec, machine: Machine) -> Params | None:
    best = [Params(size, tiling.choose(problem(spec, size), machine)) for size in _sizes(spec, machine)]
    wins = [each for each in best if cycles(spec, each, machine) < _CLEAR_WIN * direct_cycles(spec, machine)]
    return min(wins, key=lambda params: cycles(spec, params, machine), default=None)


def space(spec: Spec, machine: Machine) -> list[Params]:
    """The sizes take turns, so that a short search tries both."""
    each = ([Params(n, t) for t in tiling.ranked(problem(spec, n), machine)] for n in _sizes(spec, machine))
    return [params for turn in itertools.zip_longest(*each) for params in turn if params]


def cycles(spec: Spec, params: Params, machine: Machine) -> float:
    """An estimate of all three launches, as if no cache held what one leaves for the next."""
    p = problem(spec, params.size)
    moved = _moving(_scratch(p) + p.count * p.depth * p.columns, machine)
    transforms = _moving(_scratch(p) + math.prod(spec.inputs[0].shape) + math.prod(spec.out.shape), machine)
    wait = _EARLY_TRANSFORM_WAIT if machine.capability >= 90 else _TRANSFORM_WAIT
    return math.hypot(tiling.cycles(p, params.tiling, machine), moved) + transforms + 2 * wait


def direct_cycles(spec: Spec, machine: Machine) -> float:
    p = conv.problem(spec, half=False)
    return max(tiling.cycles(p, tiling.choose(p, machine), machine), _moving(p.depth * p.columns, machine))


def pack(spec: Spec, params: Params, weights: Array) -> Array:
    matrix = interpolation(_POINTS[params.size])[1]
    return product.pack(spec, transformed_filters(matrix, weights), params.tiling)


def emit(spec: Spec, params: Params) -> PrimFunc:
    """The scratch memory holds (point, patch, channel), and then (point, patch, filter)."""
    assert isinstance(spec.core, Conv)
    size, t, p, image = params.size, params.tiling, problem(spec, params.size), spec.inputs[0]
    forward, _, back, _ = interpolation(_POINTS[size])
    batch, down, across = digits("m", _patches(spec, size))
    point, (top, left) = f"(i * {size + 2} + j)", spec.core.window.before

    def data(z: str, k: str) -> str:
        return f"int({z} * {p.rows * p.depth} + m * {p.depth} + {k})"

    def sums(z: str, n: str) -> str:
        return f"{p.count * p.rows * p.depth} + int({z} * {p.rows * p.columns} + m * {p.columns} + {n})"

    def transform(matrix: Array, channels: int, get: str, put: str) -> PrimFunc:
        rows = ", ".join(f"{{{', '.join(map(number, row))}}}" for row in matrix)
        body = f"""
  const unsigned thread = blockIdx.x * {_THREADS} + threadIdx.x;
  const unsigned m = thread / {channels}, c = thread % {channels};
  if (m >= {p.rows}) return;
  const int y0 = {down} * {size}, x0 = {across} * {size};
  const float matrix[{len(matrix)}][{size + 2}] = {{{rows}}};
  transform(matrix, [=](int i, int j) {{ {get} }},
    [=](Floats<1> value, int i, int j) {{ {put} }});"""
        blocks, weights = ceil_div(p.rows * channels, _THREADS), product.packed(spec, p, t, p.count)
        return kernel(
            spec, body, blocks, _THREADS, weights=weights, headers=["winograd.cuh"], scratch=_scratch(p)
        )

    y, x = f"y0 + i - {top}", f"x0 + j - {left}"
    present = f"within({y}, {image.shape[2]}) & within({x}, {image.shape[3]})"
    pixel = f"return load_if<1>({present}, input0 + ({at(image, [batch, 'c', y, x])}))[0];"
    wanted = f"{inside('m', p.rows, t.rows)} && {inside('k', p.depth, t.depth)}"
    place, keep = f"return Place{{{data('z', 'k')}, {wanted}}};", f"store(value, scratch + {sums('z', 'n')});"
    sides = product.Sides(place, None, keep, math.gcd(p.columns, 4), scratch=_scratch(p))
    # An output past the edge lands on the edge, and the right one overwrites it. With a branch around each
    # output, the loads of its operands would wait for each other.
    edged = [f"min({i}, {n - 1})" for i, n in zip(("y0 + i", "x0 + j"), spec.out.shape[2:], strict=True)]
    output = finish(spec, "value", [batch, "c", *edged], 1, 1)
    stages = [
        transform(forward, p.depth, pixel, f"store(value, scratch + {data(point, 'c')});"),
        product.emit(spec, p, t, sides, matrices=p.count),
        transform(back, p.columns, f"return scratch[{sums(point, 'c')}];", output),
    ]
    return in_turn(stages)


def _sizes(spec: Spec, machine: Machine) -> list[int]:
    """Of the patches that suit."""
    core, image = spec.core, spec.inputs[0]
    if not isinstance(core, Conv) or core.transposed or core.groups > 1:
        return []
    plain = (core.window.size, core.window.stride, core.window.dilation) == ((3, 3), (1, 1), (1, 1))
    in_fp32 = image.dtype == "float32" and not (machine.half or machine.tf32)
    if not (plain and in_fp32) or min(image.shape[1], spec.out.shape[1]) < _FEWEST_CHANNELS:
        return []
    return [size for size in _POINTS if _scratch(problem(spec, size)) <= _MOST_SCRATCH]


def _patches(spec: Spec, size: int) -> tuple[int, int, int]:
    batch, _, height, width = spec.out.shape
    return batch, ceil_div(height, size), ceil_div(width, size)


def _scratch(p: Problem) -> int:
    return p.count * p.rows * (p.depth + p.columns)


def _moving(floats: int, machine: Machine) -> float:
    """Cycles to move them from or to the card's memory."""
    return 4 * floats / (machine.processors * cards.bandwidth(machine.capability))
