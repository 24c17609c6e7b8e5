"""Kernels that pick indices: of what is not zero, of the largest values, and of the boxes to keep."""

import math
from dataclasses import dataclass

from orchestrator.compiler.graph.specs import Compact, Rank, Selection, Spec, Suppress
from orchestrator.compiler.schedules.backend import PrimFunc
from orchestrator.compiler.schedules.cuda.kernel import SELF, at, digits, kernel, number
from orchestrator.compiler.schedules.cuda.machine import Machine, ceil_div


@dataclass(frozen=True)
class Params:
    threads: int


def choose(spec: Spec, machine: Machine) -> Params | None:
    if not isinstance(spec.core, Selection):
        return None
    return Params(1024 if spec.inputs[-1].shape[-1] > 2048 and not isinstance(spec.core, Rank) else 128)


def emit(spec: Spec, params: Params) -> PrimFunc:
    return {Compact: _compact, Rank: _rank, Suppress: _suppress}[type(spec.core)](spec, params.threads)


def _compact(spec: Spec, threads: int) -> PrimFunc:
    """One block. Each thread counts a run of the input, and a prefix sum tells it where to write."""
    (most,), is_set = spec.inputs[0].shape, f"widen(input0[{at(spec.inputs[0], 'i')}]) != 0"
    run = ceil_div(most, threads)
    body = f"""
  int* sums = (int*)shared;
  const int me = threadIdx.x, first = me * {run}, end = min(first + {run}, {most});
  int own = 0;
  for (int i = first; i < end; i++) own += {is_set};
  int sum = sums[me] = own;
  for (int step = 1; step < {threads}; step *= 2) {{
    __syncthreads();
    if (me >= step) sum += sums[me - step];
    __syncthreads();
    sums[me] = sum;
  }}
  __syncthreads();
  for (int i = first, place = sum - own; i < end; i++)
    if ({is_set}) out[place++] = i;
  const int count = sums[{threads - 1}];
  for (int i = count + me; i <= {most}; i += {threads}) out[i] = i < {most} ? 0 : count;"""
    return kernel(spec, body, 1, threads, shared=4 * threads)


def _rank(spec: Spec, threads: int) -> PrimFunc:
    """Eight threads for each element count those that come before it."""
    core = spec.core
    assert isinstance(core, Rank)
    shape, axis = spec.inputs[0].shape, core.axis
    index, total = digits("element", shape), math.prod(shape)
    body = f"""
  const int thread = blockIdx.x * {threads} + threadIdx.x, element = min(thread / 8, {total - 1});
  auto key = [&](int i) {{
    const float value = widen(input0[{at(spec.inputs[0], [*index[:axis], "i", *index[axis + 1 :]])}]);
    return {"" if core.largest else "-"}ordered(value);
  }};
  const int place = {index[axis]}, own = key(place);
  int before = 0;
  _Pragma("unroll 8") for (int i = thread % 8; i < {shape[axis]}; i += 8) {{
    const int other = key(i);
    before += other > own || (other == own && i < place);
  }}
  before = across_lanes<8, 1>(before, [](float a, float b) {{ return a + b; }});
  if (before < {spec.out.shape[axis]} && thread == element * 8)
    out[{at(spec.out, [*index[:axis], "before", *index[axis + 1 :]])}] = place;"""
    return kernel(spec, body, ceil_div(8 * total, threads), threads)


def _suppress(spec: Spec, threads: int) -> PrimFunc:
    """A block for each class, by suppress.cuh."""
    core = spec.core
    assert isinstance(core, Suppress)
    (boxes, scores), (samples, classes, limit) = spec.inputs, spec.out.shape
    group, count = digits("blockIdx.x", (samples, classes)), scores.shape[2]
    low, high = ("p - q / 2", "p + q / 2") if core.centered else ("fminf(p, q)", "fmaxf(p, q)")
    scratch = f"""__device__ long long {SELF}_keys[{samples * classes}][{count}];
__device__ Floats<4> {SELF}_kept[{samples * classes}][{limit}];"""
    body = f"""
  auto score_at = [=](int i) {{ return widen(input1[{at(scores, [*group, "i"])}]); }};
  auto box_at = [=](int i) {{
    Floats<4> box;
    UNROLL for (int k = 0; k < 2; k++) {{
      const float p = widen(input0[{at(boxes, [group[0], "i", "k"])}]);
      const float q = widen(input0[{at(boxes, [group[0], "i", "k + 2"])}]);
      box[k] = {low}, box[k + 2] = {high};
    }}
    return box;
  }};
  auto give = [=](int i, int pick) {{ out[{at(spec.out, [*group, "i"])}] = pick; }};
  long long* keys = {SELF}_keys[blockIdx.x];
  const int found = sort_boxes<{threads}>(keys, {count}, {number(core.least)}, score_at);
  suppress<{threads}>(keys, found, {SELF}_kept[blockIdx.x], {limit}, {number(core.overlap)}, box_at, give);"""
    return kernel(
        spec, body, samples * classes, threads, shared=256, before=scratch, headers=["suppress.cuh"]
    )
