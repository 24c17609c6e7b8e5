"""Matrix products: by packed weights, which includes 1×1 convolution, or of two computed tensors."""

import math

from orchestrator.compiler.graph.ir import Array
from orchestrator.compiler.graph.specs import MatMul, Spec
from orchestrator.compiler.schedules.backend import PrimFunc
from orchestrator.compiler.schedules.cuda import product, tiling
from orchestrator.compiler.schedules.cuda.kernel import at, digits, finish, widest
from orchestrator.compiler.schedules.cuda.machine import Machine
from orchestrator.compiler.schedules.cuda.product import inside
from orchestrator.compiler.schedules.cuda.tiling import Problem, Tiling


def problem(spec: Spec, half: bool) -> Problem:
    (*batch, rows, columns), left = spec.out.shape, product.left_side(spec, -1)
    depth, lanes = left.shape[-1], product.weight_lanes(half and not spec.integer)
    if len(spec.inputs) == 2:
        axis = -2 if _turned(spec) else -1
        lanes = widest(spec.inputs[1], axis, spec.inputs[1].shape[axis])
    left_lanes = widest(left, -1, depth)
    direct = left_lanes == lanes == product.weight_lanes(half and not spec.integer) and not _turned(spec)
    return Problem(math.prod(batch), rows, columns, depth, left_lanes, lanes, direct, spec.integer)


def choose(spec: Spec, machine: Machine) -> Tiling | None:
    return tiling.choose(problem(spec, machine.half), machine) if isinstance(spec.core, MatMul) else None


def space(spec: Spec, machine: Machine) -> tuple[Tiling, ...]:
    return tiling.ranked(problem(spec, machine.half), machine) if isinstance(spec.core, MatMul) else ()


def pack(spec: Spec, t: Tiling, weights: Array) -> Array:
    return product.pack(spec, weights[None], t)


def emit(spec: Spec, t: Tiling) -> PrimFunc:
    p, batch = problem(spec, t.half), digits("z", spec.out.shape[:-2])
    deep = inside("k", p.depth, t.depth)
    place = at(product.left_side(spec, -1), [*batch, "m", "k"])
    left = f"return Place{{{place}, {inside('m', p.rows, t.rows)} && {deep}}};"
    right = None
    if len(spec.inputs) == 2:
        wide = inside("n", p.columns, t.columns)
        right = f"return Place{{{at(spec.inputs[1], [*batch, 'k', 'n'])}, {wide} && {deep}}};"
    lanes = math.gcd(p.columns, 4)
    store = finish(spec, "value", [*batch, "m", "n"], -1, lanes)
    return product.emit(spec, p, t, product.Sides(left, right, store, lanes, _turned(spec)), matrices=1)


def _turned(spec: Spec) -> bool:
    """Whether the right side is contiguous along the depth, as the keys are in attention."""
    return len(spec.inputs) == 2 and spec.inputs[1].strides[-2] == 1 and spec.out.shape[-1] > 1
