"""What matrix products and convolutions share: packed weights, and the call into product.cuh."""

from dataclasses import dataclass

import numpy as np

from orchestrator.compiler.graph.access import Access
from orchestrator.compiler.graph.ir import Array
from orchestrator.compiler.graph.specs import Spec
from orchestrator.compiler.schedules.backend import PrimFunc, in_words
from orchestrator.compiler.schedules.cuda.kernel import SELF, TYPES, digits, kernel
from orchestrator.compiler.schedules.cuda.machine import ceil_div
from orchestrator.compiler.schedules.cuda.tiling import Problem, Tiling


@dataclass(frozen=True)
class Sides:
    """Source that ties a product to memory. It sees the product's number z, and the indices m, k and n."""

    left: str  # statements that return the Place of (m, k)
    right: str | None  # the same for (k, n); None for packed weights
    finish: str  # statements that store `value`, which runs from (m, n) along n
    out_lanes: int
    turned: bool = False  # the right side's vectors run along k
    setup: str = ""  # may lower `depth`
    scratch: int = 0  # floats. If there are any, the left side lies in them, and not in the first input


def weight_lanes(half: bool) -> int:
    return 8 if half else 4


def left_side(spec: Spec, axis: int) -> Access:
    """The first input. Integers, which are dense, count in words along the `axis` of the sum."""
    left = spec.inputs[0]
    if not spec.integer:
        return left
    axis %= len(left.shape)
    shape = tuple(extent // spec.per_word if i == axis else extent for i, extent in enumerate(left.shape))
    return Access.dense(shape, [*(i for i in left.order if i != axis), axis], "int32")


def pack(spec: Spec, matrices: Array, tiling: Tiling) -> Array:
    """(count, depth, columns) → a panel for each column of tiles, padded so that no load needs a check."""
    matrices = in_words(matrices, spec.per_word) if spec.integer else matrices
    count, depth, columns = matrices.shape
    shape = (count, _whole(depth, tiling.depth), _whole(columns, tiling.columns))
    padded = np.zeros(shape, _weight_type(spec, tiling))
    padded[:, :depth, :columns] = matrices
    return np.ascontiguousarray(padded.reshape(count, shape[1], -1, tiling.columns).swapaxes(1, 2))


def packed(spec: Spec, problem: Problem, t: Tiling, matrices: int) -> Access:
    """The buffer that `pack` fills."""
    size = matrices * _whole(problem.depth, t.depth) * _whole(problem.columns, t.columns)
    return Access.dense((size,), dtype=_weight_type(spec, t))


def emit(spec: Spec, problem: Problem, t: Tiling, sides: Sides, matrices: int) -> PrimFunc:
    """`matrices` is the number of packed ones: one for each product, or one for all."""
    down, across = ceil_div(problem.rows, t.rows), ceil_div(problem.columns, t.columns)
    tiles, panel = t.tiles(problem), _whole(problem.depth, t.depth) * t.columns
    z, tile_row, tile_column = digits("tile", (problem.count, down, across))
    constants = {
        **{"ROWS": t.rows, "COLUMNS": t.columns, "DEPTH": t.depth, "THREADS": t.threads},
        **{"PART_ROWS": t.part_rows, "PART_COLUMNS": t.part_columns, "SLICES": t.slices, "SPLITS": t.splits},
        **{"STAGES": t.stages, "DIRECT": int(t.stages > 2), "TURNED": int(sides.turned)},
        "LEFT_LANES": problem.left_lanes,
        "RIGHT_LANES": min(problem.right_lanes, t.depth if sides.turned else t.columns),
        "OUT_LANES": sides.out_lanes,
    }
    listed = ", ".join(f"{name} = {value}" for name, value in constants.items())
    before, scratch = f"struct {SELF}_tiling {{ static constexpr int {listed}; }};", "nullptr, nullptr"
    if t.splits > 1:
        size = t.splits * t.rows * t.columns
        before += f"\n__device__ Floats<4> {SELF}_partial[{tiles}][{size // 4}];"
        before += f"\n__device__ unsigned {SELF}_arrivals[{tiles}];"
        scratch = f"{SELF}_partial[tile][0].lane, {SELF}_arrivals + tile"
    weights, right = None, f"unsigned n = n0 + x; {sides.right}"
    if sides.right is None:
        weights = packed(spec, problem, t, matrices)
        number = f"({'z' if matrices > 1 else 0} * {across} + {tile_column})"
        right = f"return Place{{int({number} * {panel} + k * {t.columns} + x), true}};"
    wanted = f"{inside('m0 + y', problem.rows, t.rows)} && {inside('n0 + x', problem.columns, t.columns)}"
    owner, words = "Warp" if t.tensor_cores else "Thread", spec.integer or t.wide
    sums = f"{owner}WordSums<T, {TYPES[spec.inputs[0].dtype]}>" if words else f"{owner}Sums<T>"
    left = "scratch" if sides.scratch else "(const int*)input0" if spec.integer else "input0"
    body = f"""
  using T = {SELF}_tiling;
  const unsigned tile = blockIdx.x / T::SPLITS, split = blockIdx.x % T::SPLITS;
  const unsigned z = {z if problem.count > 1 else 0};
  const unsigned m0 = {tile_row} * T::ROWS, n0 = {tile_column} * T::COLUMNS;
  unsigned depth = {problem.depth};
  {sides.setup}
  const int steps = (depth + T::DEPTH - 1) / T::DEPTH, share = (steps + T::SPLITS - 1) / T::SPLITS;
  {sums} sums;
  multiply<T>(sums, split * share, min(int(split + 1) * share, steps),
    {left}, [=](unsigned y, unsigned k) {{ unsigned m = m0 + y; {sides.left} }},
    {"weights" if weights else "input1"}, [=](unsigned k, unsigned x) {{ {right} }});
  deliver<T>(sums, split, {scratch},
    [=](unsigned y, unsigned x) {{ return {wanted}; }},
    [=](Floats<T::OUT_LANES> value, unsigned y, unsigned x) {{
      unsigned m = m0 + y, n = n0 + x; {sides.finish} }});"""
    blocks, resident = tiles * t.splits, t.resident(problem)
    return kernel(
        spec,
        body,
        blocks,
        t.threads,
        shared=t.shared,
        resident=resident,
        weights=weights,
        before=before,
        headers=["product.cuh", *["words.cuh"] * words],
        scratch=sides.scratch,
    )


def inside(index: str, extent: int, tile: int) -> str:
    """A bounds check, where the last tile needs one."""
    return f"{index} < {extent}" if extent % tile else "true"


def _whole(extent: int, tile: int) -> int:
    return ceil_div(extent, tile) * tile


def _weight_type(spec: Spec, tiling: Tiling) -> str:
    return "int32" if spec.integer else "float16" if tiling.half else "float32"
