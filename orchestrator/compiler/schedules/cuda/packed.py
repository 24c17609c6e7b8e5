"""Products of a few rows by weights of 4 or 8 bits. Threads share out the blocks of a panel of columns."""

import math
from dataclasses import dataclass

import numpy as np

from orchestrator.compiler.graph.access import Access
from orchestrator.compiler.graph.ir import Array
from orchestrator.compiler.graph.specs import PackedMatMul, Spec
from orchestrator.compiler.schedules.backend import PrimFunc
from orchestrator.compiler.schedules.cuda.kernel import digits, finish, kernel, read
from orchestrator.compiler.schedules.cuda.machine import Machine, ceil_div, power_of_two

_OWN = 4  # columns of a thread, whose words are one load


@dataclass(frozen=True)
class Params:
    across: int  # threads side by side in a panel
    down: int  # threads that share a column


def choose(spec: Spec, machine: Machine) -> Params | None:
    """The widest panels that still give each multiprocessor a few, and a block of weights for each thread."""
    if not isinstance(spec.core, PackedMatMul):
        return None
    columns, blocks = spec.out.shape[-1], spec.inputs[0].shape[-1] // spec.core.block
    across = next((n for n in (8, 4) if columns >= 4 * machine.processors * _OWN * n), 2)
    return Params(across, min(max(power_of_two(blocks), 32 // across), 256 // across))


def space(spec: Spec, machine: Machine) -> list[Params]:
    every = (Params(across, threads // across) for threads in (128, 64, 256, 32, 512) for across in (2, 4, 8))
    return list(every) if isinstance(spec.core, PackedMatMul) else []


def pack(spec: Spec, params: Params, words: Array) -> Array:
    width = _OWN * params.across
    padded = np.pad(words, ((0, 0), (0, -words.shape[1] % width)))
    return np.ascontiguousarray(padded.reshape(len(words), -1, width).swapaxes(0, 1))


def emit(spec: Spec, params: Params) -> PrimFunc:
    core, left, (*outer, columns) = spec.core, spec.inputs[0], spec.out.shape
    assert isinstance(core, PackedMatMul)
    rows, blocks, lines = math.prod(outer), left.shape[-1] // core.block, core.lines(core.block)
    across, per_word, lanes = params.across, 32 // core.bits, math.gcd(columns, _OWN)
    panels, threads, row = ceil_div(columns, _OWN * across), across * params.down, digits("m", outer)
    zero = f"__uint_as_float(lines[{across}][c])" if core.zero is None else core.zero
    # Under the exponent of 2^23, a field is its own value plus that power, with no slow conversion.
    body = f"""
  using Line = Vector<unsigned, {_OWN}>;
  const unsigned member = threadIdx.x / {across}, side = threadIdx.x % {across};
  Floats<{_OWN}> totals[{rows}] = {{}};
  for (unsigned block = member; block < {blocks}; block += {params.down}) {{
    const Line* lines = (const Line*)weights + (blockIdx.x * {blocks} + block) * {lines * across} + side;
    const Line scales = lines[0];
    Floats<{_OWN}> sums[{rows}] = {{}}, zeros;
    UNROLL for (int c = 0; c < {_OWN}; c++) zeros[c] = 8388608.f + {zero};
    _Pragma("unroll {8 if rows == 1 else 2}") for (int word = 0; word < {lines - core.header}; word++) {{
      const Line line = lines[({core.header} + word) * {across}];
      UNROLL for (int m = 0; m < {rows}; m++) UNROLL for (int first = 0; first < {per_word}; first += 4) {{
        const unsigned k = block * {core.block} + word * {per_word} + first;
        const Floats<4> x = {read("input0", left, [*row, "k"], -1, 4)};
        UNROLL for (int i = 0; i < 4; i++) UNROLL for (int c = 0; c < {_OWN}; c++) {{
          const unsigned field = line[c] >> (first + i) * {core.bits} & {(1 << core.bits) - 1};
          sums[m][c] += x[i] * (__uint_as_float(field | 0x4b000000) - zeros[c]);
        }}
      }}
    }}
    UNROLL for (int m = 0; m < {rows}; m++) UNROLL for (int c = 0; c < {_OWN}; c++)
      totals[m][c] += sums[m][c] * __uint_as_float(scales[c]);
  }}
  auto add = [](float a, float b) {{ return a + b; }};
  UNROLL for (int m = 0; m < {rows}; m++) UNROLL for (int first = 0; first < {_OWN}; first += {lanes}) {{
    const unsigned n = (blockIdx.x * {across} + side) * {_OWN} + first;
    Floats<{lanes}> value;
    UNROLL for (int c = 0; c < {lanes}; c++)
      value[c] = across_lanes<{params.down}, {across}>(totals[m][first + c], add);
    if (member == 0 && n < {columns}) {finish(spec, "value", [*row, "n"], -1, lanes)}
  }}"""
    weights = Access.dense((panels * blocks * lines * across * _OWN,), dtype="int32")
    return kernel(spec, body, panels, threads, shared=4 * threads, weights=weights)
