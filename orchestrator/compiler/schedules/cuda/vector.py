"""One row by a matrix of weights, as for each token of a language model. Reading the weights is all the work.

A team of threads shares each column. From sm_90 on, they fetch their weights while the kernel before ends.
"""

from dataclasses import dataclass

import numpy as np

from orchestrator.compiler.graph.access import Access
from orchestrator.compiler.graph.ir import Array
from orchestrator.compiler.graph.specs import MatMul, Spec
from orchestrator.compiler.schedules.backend import PrimFunc
from orchestrator.compiler.schedules.cuda.kernel import finish, kernel, read
from orchestrator.compiler.schedules.cuda.machine import MAX_THREADS, Machine, ceil_div, power_of_two

_MAX_TURNS = 9  # vectors of 16 bytes that a thread holds
_FEWEST_THREADS = 128


@dataclass(frozen=True)
class Params:
    team: int
    half: bool  # the weights are stored in half precision

    @property
    def lanes(self) -> int:
        return 8 if self.half else 4


def space(spec: Spec, machine: Machine) -> list[Params]:
    if (
        not isinstance(spec.core, MatMul)
        or spec.integer
        or len(spec.inputs) > 1
        or spec.out.shape[:-1] != (1,)
    ):
        return []
    depth, columns, lanes = spec.inputs[0].shape[-1], spec.out.shape[-1], Params(0, machine.half).lanes
    fewest = max(8, power_of_two(ceil_div(depth, lanes * _MAX_TURNS)))
    teams = [] if depth % lanes else [fewest << i for i in range(3) if fewest << i <= MAX_THREADS]
    # With few columns, a whole warp for each spreads them over more of the card.
    wanted = 32 if columns * fewest < machine.resident else fewest
    return [Params(team, machine.half) for team in sorted(teams, key=lambda team: abs(team - wanted))]


def choose(spec: Spec, machine: Machine) -> Params | None:
    return next(iter(space(spec, machine)), None)


def pack(spec: Spec, p: Params, weights: Array) -> Array:
    return np.ascontiguousarray(weights.T, np.float16 if p.half else np.float32)


def emit(spec: Spec, p: Params) -> PrimFunc:
    depth, columns, threads = spec.inputs[0].shape[-1], spec.out.shape[-1], max(p.team, _FEWEST_THREADS)
    turns = ceil_div(depth, p.team * p.lanes)
    each = f"""UNROLL for (int turn = 0; turn < {turns}; turn++) {{
    const unsigned wanted = (turn * {p.team} + member) * {p.lanes}, k = min(wanted, {depth - p.lanes}u);"""
    # Threads past the last column repeat it, since all must reach the barriers.
    body = f"""
  const unsigned member = threadIdx.x % {p.team}, own = (blockIdx.x * {threads} + threadIdx.x) / {p.team};
  const unsigned n = min(own, {columns - 1}u);
  Vector<{"half" if p.half else "float"}, {p.lanes}> held[{turns}];
  {each}
    held[turn] = fetch_now<{p.lanes}>(weights + n * {depth} + k);
  }}
  AWAIT_INPUTS;
  float total = 0;
  {each}
    const Floats<{p.lanes}> x = {read("input0", spec.inputs[0], ["0", "k"], -1, p.lanes)};
    float part = 0;
    UNROLL for (int lane = 0; lane < {p.lanes}; lane++) part += x[lane] * widen(held[turn][lane]);
    total += wanted < {depth} ? part : 0;
  }}
  total = across_lanes<{p.team}, 1>(total, [](float a, float b) {{ return a + b; }});
  if (member == 0 && own < {columns}) {finish(spec, "splat<1>(total)", ["0", "n"], -1, 1)}"""
    return kernel(
        spec,
        body,
        ceil_div(columns * p.team, threads),
        threads,
        shared=4 * threads,
        weights=Access.dense((columns, depth), dtype="float16" if p.half else "float32"),
        headers=["vector.cuh"],
        awaits=False,
    )
