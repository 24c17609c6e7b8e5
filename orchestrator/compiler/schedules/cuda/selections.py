"""Kernels that pick indices: of what is not zero, of the largest values, and of the boxes to keep."""

import math
from dataclasses import dataclass

from orchestrator.compiler.graph.specs import Compact, Rank, Selection, Spec, Suppress
from orchestrator.compiler.schedules.backend import PrimFunc
from orchestrator.compiler.schedules.cuda.kernel import at, digits, kernel, number
from orchestrator.compiler.schedules.cuda.machine import Machine, ceil_div
from orchestrator.errors import BuildError

_MAX_BOXES = 2**18  # a bit of shared memory for each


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
  auto key = [&](int i) {{  // ordered as the floats are, and also where they are NaN
    const float value = widen(input0[{at(spec.inputs[0], [*index[:axis], "i", *index[axis + 1 :]])}]);
    int bits;
    memcpy(&bits, &value, 4);
    return {"" if core.largest else "-"}(bits < 0 ? -(bits & 0x7fffffff) : bits);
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
    """A block for each class. In each turn, its threads drop what the last pick covers and find the next."""
    core = spec.core
    assert isinstance(core, Suppress)
    (boxes, scores), (samples, classes, limit) = spec.inputs, spec.out.shape
    if (count := scores.shape[2]) > _MAX_BOXES:
        raise BuildError(f"NonMaxSuppression takes {_MAX_BOXES:,} boxes on a GPU; keep the best with a TopK")
    group, words = digits("blockIdx.x", (samples, classes)), ceil_div(count, 32 * threads)
    low, high = ("p - q / 2", "p + q / 2") if core.centered else ("fminf(p, q)", "fmaxf(p, q)")
    body = f"""
  unsigned* alive = (unsigned*)shared + {threads} + threadIdx.x;  // a bit for each of this thread's boxes
  auto box_at = [&](int i) {{
    Floats<4> box;
    UNROLL for (int k = 0; k < 2; k++) {{
      const float p = widen(input0[{at(boxes, [group[0], "i", "k"])}]);
      const float q = widen(input0[{at(boxes, [group[0], "i", "k + 2"])}]);
      box[k] = {low}, box[k + 2] = {high};
    }}
    return box;
  }};
  auto area = [](Floats<4> box) {{ return (box[2] - box[0]) * (box[3] - box[1]); }};
  int kept = 0;
  for (int pick = -1; kept < {limit}; kept++) {{
    const Floats<4> last = box_at(max(pick, 0));
    float best = -INFINITE, place = {count};
    for (int word = 0; word < {words}; word++) {{
      unsigned bits = kept ? alive[word * {threads}] : ~0u;
      for (int bit = 0; bit < 32 && bits >> bit; bit++) {{
        if (!(bits >> bit & 1)) continue;
        const int i = (word * 32 + bit) * {threads} + threadIdx.x;
        const float score = i < {count} ? widen(input1[{at(scores, [*group, "i"])}]) : -INFINITE;
        bool stays = score > {number(core.least)} && i != pick;
        if (stays && kept) {{
          const Floats<4> box = box_at(i);
          const float common = fmaxf(fminf(box[2], last[2]) - fmaxf(box[0], last[0]), 0) *
                               fmaxf(fminf(box[3], last[3]) - fmaxf(box[1], last[1]), 0);
          stays = !(common / (area(box) + area(last) - common) > {number(core.overlap)});
        }}
        if (!stays) bits ^= 1u << bit;
        else if (score > best) best = score, place = i;
      }}
      alive[word * {threads}] = bits;
    }}
    const float top = across_lanes<{threads}, 1>(best, [](float a, float b) {{ return fmaxf(a, b); }});
    if (best != top) place = {count};
    pick = across_lanes<{threads}, 1>(place, [](float a, float b) {{ return fminf(a, b); }});
    if (pick == {count}) break;
    if (!threadIdx.x) out[{at(spec.out, [*group, "kept"])}] = pick;
  }}
  for (int i = kept + threadIdx.x; i < {limit}; i += {threads}) out[{at(spec.out, [*group, "i"])}] = -1;"""
    return kernel(spec, body, samples * classes, threads, shared=4 * threads * (1 + words))
