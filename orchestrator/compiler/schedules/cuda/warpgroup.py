"""Products by weights, and convolutions, in fp16, TF32 or int8 on Hopper: the call into warpgroup.cuh.

The copy engine fetches the left side. For a convolution it fetches a box of pixels once for each tap, and
supplies the padding, so a matrix is only an image of one row with one tap.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from orchestrator.compiler.graph.access import Access
from orchestrator.compiler.graph.ir import BYTES, Array
from orchestrator.compiler.graph.specs import Conv, MatMul, Spec, Window
from orchestrator.compiler.schedules.backend import PrimFunc
from orchestrator.compiler.schedules.cuda import hopper, warpgroup_tiling
from orchestrator.compiler.schedules.cuda.kernel import (
    SELF,
    TYPES,
    TensorMap,
    aligned,
    at,
    digits,
    finish,
    kernel,
)
from orchestrator.compiler.schedules.cuda.machine import Machine, ceil_div
from orchestrator.compiler.schedules.cuda.product import inside
from orchestrator.compiler.schedules.cuda.warpgroup_tiling import Problem, Tiling

_POINT = Window((1, 1), (1, 1), (1, 1), (0, 0), (0, 0))
_MAX_SHELVED = 3  # operands of each kind
_WORK = {"operand": 0, "number": 0, "dequantize": 2, "quantize": 4, "erf": 8, "sigmoid": 8, "tanh": 8}


@dataclass(frozen=True)
class _Left:
    """The left side as the copy engine sees it: an image whose channels are the runs."""

    image: Access
    window: Window


def _left(spec: Spec) -> _Left | None:
    """None unless the spec is a product by weights whose left side the copy engine can fetch."""
    core, a, unit = spec.core, spec.inputs[0], 16 // _size(spec.inputs[0])
    if isinstance(core, MatMul) and len(spec.inputs) == 1 and len(a.shape) == 2 and a.shape[1] % unit == 0:
        left = _Left(a.transpose((1, 0)).broadcast((1, 1, *a.shape[::-1])).transpose((0, 2, 1, 3)), _POINT)
    elif isinstance(core, Conv) and core.groups == 1 and not core.transposed:
        left = _rows_of_taps(spec, core.window) or _Left(a, core.window)
    else:
        return None
    image = left.image
    outer = [image.strides[axis] for axis in (0, 2, 3) if image.shape[axis] > 1]
    whole = image.strides[1] == 1 and image.offset % unit == 0 and all(n > 0 and n % unit == 0 for n in outer)
    return left if whole and spec.out.shape[1] % 4 == 0 else None


def _size(a: Access) -> int:
    """Bytes in an element. Depths count pairs of bytes, called halves, so that all types are cut alike."""
    return np.dtype(a.dtype).itemsize


def _rows_of_taps(spec: Spec, w: Window) -> _Left | None:
    """In a thin image with no padding, all the taps of a window's row are one run."""
    a, n = spec.inputs[0], spec.inputs[0].shape[1]
    if n not in (4, 8) or (*a.strides[1::2], w.dilation[1], w.before[1], w.after[1]) != (1, n, 1, 0, 0):
        return None
    shape = (a.shape[0], n * w.size[1], a.shape[2], spec.out.shape[3])
    image = Access(a.size, shape, (*a.strides[:3], n * w.stride[1]), a.offset, a.dtype)
    return _Left(image, Window((w.size[0], 1), (w.stride[0], 1), w.dilation, w.before, w.after))


def problem(spec: Spec) -> Problem:
    left, out = _left(spec), spec.out
    assert left
    pixels = (out.shape[3], out.shape[2], out.shape[0]) if len(out.shape) == 4 else (out.shape[0], 1, 1)
    own = [a for a in (*spec.operands, out) if a.size >= out.size]
    lines, runs = _shelved(spec)
    return Problem(
        pixels,
        (*left.window.stride[::-1], 1),
        out.shape[1],
        math.prod(left.window.size),
        left.image.shape[1] * _size(left.image) // 2,
        sum(map(_size, own)),
        sum(_WORK.get(term.op, 1) for term in spec.formula),
        len(lines),
        sum(_size(spec.operands[i]) for i in runs),
    )


def space(spec: Spec, machine: Machine) -> tuple[Tiling, ...]:
    floats = machine.warpgroups and spec.inputs[0].dtype == ("float16" if machine.half else "float32")
    suits = floats or (machine.hopper and spec.integer)
    return warpgroup_tiling.ranked(problem(spec), machine) if suits and _left(spec) else ()


def choose(spec: Spec, machine: Machine) -> Tiling | None:
    return next(iter(space(spec, machine)), None)


def pack(spec: Spec, t: Tiling, weights: Array) -> Array:
    """Each step of each column of tiles, byte for byte as it lies in shared memory."""
    p, lanes = problem(spec), _lanes(spec)
    lines = weights.transpose(0, 2, 3, 1) if weights.ndim == 4 else weights.T
    across, steps, chunks = ceil_div(p.columns, t.columns), t.steps(p), t.depth // 8
    padded = np.zeros((across * t.columns, p.taps, steps // p.taps * t.depth), np.uint16)
    padded[: p.columns, :, : p.run] = _bits(spec, lines).reshape(p.columns, p.taps, p.run)
    # A thread gets two of every eight columns. Reordered, those are neighbours in the result.
    ordered = padded.reshape(-1, 4, lanes // 2, 2, steps * t.depth).swapaxes(1, 2)
    tiles = ordered.reshape(across, t.columns, steps, chunks, 8).swapaxes(1, 2)
    line = np.arange(t.columns)[:, None]
    swizzled = tiles[:, :, line, np.arange(chunks) ^ (line * chunks // 8 % chunks)]
    return np.ascontiguousarray(swizzled).view(spec.inputs[0].dtype)


def _bits(spec: Spec, weights: Array) -> Array:
    """Weights in pieces of 16 bits. Tensor cores cut a float short, so it is rounded to TF32 here."""
    stored = np.ascontiguousarray(weights, np.int8 if spec.integer else spec.inputs[0].dtype)
    if stored.dtype == np.float32:
        rounded = ((stored.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)
        stored = np.where(np.isfinite(stored) & np.isfinite(rounded), rounded, stored)
    return stored.view(np.uint16)


def emit(spec: Spec, t: Tiling) -> PrimFunc:
    p, left = problem(spec), _left(spec)
    assert left
    image, window, box = left.image, left.window, warpgroup_tiling.box(p, t.rows)
    across, runs = ceil_div(p.columns, t.columns), ceil_div(p.run, t.depth)
    depth = 2 * t.depth // _size(image)
    constants = {
        **{"SLABS": t.slabs, "GROUPS": t.groups, "TEAMS": t.teams, "ROWS": t.rows, "COLUMNS": t.columns},
        **{"DEPTH": t.depth, "STAGES": t.stages, "SPLITS": t.splits, "REGISTERS": t.registers},
        **{"STEPS": t.steps(p), "ACROSS": across, "TILES": t.tiles(p), "STRIDE": t.blocks // t.splits},
        **{"BOX": math.prod(box), "LANES": _lanes(spec), "SHELVED": t.shelved},
    }
    listed = ", ".join(f"{name} = {value}" for name, value in constants.items())
    method = hopper.product("add", t.columns, image.dtype)
    sums = f"using Sum = {'int' if spec.integer else 'float'};"
    before = f"struct {SELF}_tiling {{\n  {sums}\n  static constexpr int {listed};{method}\n}};"

    bands = digits("band", list(map(ceil_div, p.pixels, box))[::-1])
    corner = [f"{band} * {extent}" for band, extent in zip(bands, box[::-1], strict=True)]  # n, y, x
    *tap, run = digits("step", (*window.size, runs))
    y, x = (
        f"int({corner[1 + i]} * {window.stride[i]} + {tap[i]} * {window.dilation[i]}) - {window.before[i]}"
        for i in range(2)
    )
    pixel = ", ".join(f"{a} + {b}" for a, b in zip(corner, digits("row", box[::-1]), strict=True))
    checks = [inside(name, size, extent) for name, size, extent in zip("xyn", p.pixels, box, strict=True)]
    checks.append(inside("row", math.prod(box), t.rows))
    index = ["at.n", "column", "at.y", "at.x"] if len(spec.out.shape) == 4 else ["at.x", "column"]
    wanted = inside("column", p.columns, t.columns)
    for_lines, for_runs, held = _shelving(spec, t, index)
    body = f"""
  using T = {SELF}_tiling;
  struct Pixel {{ unsigned n, y, x; bool inside; }};
  make_tiles<T>((const half*)weights, map0,
    [&](unsigned to, Gate gate, unsigned band, unsigned step) {{
      copy_box(to, gate, map0, {run} * {depth}, {x}, {y}, {corner[0]}); }},
    [](unsigned band, unsigned row) {{
      const auto [n, y, x, _] = Pixel{{{pixel}}};
      return Pixel{{n, y, x, {" && ".join(checks)}}}; }},
    [=](Shelf<T> shelf, int start) {{ {for_lines}}},
    [=](Shelf<T> shelf, int item, Pixel at, unsigned column) {{ if ({wanted}) {{ {for_runs}}} }},
    [=](Floats<T::LANES> value, Shelf<T> shelf, int item, Pixel at, unsigned start, unsigned x) {{
      const unsigned column = start + x;
      if ({wanted}) {finish(spec, "value", index, 1, _lanes(spec), held)} }});"""
    axes, steps = (1, 3, 2, 0), [step if extent > 1 else 1 for extent, step in zip(box, p.steps, strict=True)]
    copied = TensorMap(
        [image.shape[axis] for axis in axes],
        [_size(image) * image.strides[axis] or 16 for axis in axes[1:]],
        [depth, *(extent * step for extent, step in zip(box, steps, strict=True))],
        [1, *steps],
    )
    weights = Access.dense((across * t.columns * t.steps(p) * depth,), dtype=image.dtype)
    return kernel(
        spec,
        body,
        t.blocks,
        t.threads,
        shared=t.shared,
        resident=t.resident,
        weights=weights,
        before=before,
        headers=["hopper.cuh", "warpgroup.cuh"],
        cluster=t.splits,
        maps=[copied],
    )


def _lanes(spec: Spec) -> int:
    return math.gcd(spec.out.shape[1], 8 if _size(spec.out) <= 2 else 4)


def _shelved(spec: Spec) -> tuple[list[int], list[int]]:
    """The operands that can be fetched ahead: those with a value for each column, and for each result."""
    lines, runs = list[int](), list[int]()
    for i, a in enumerate(spec.operands):
        if a.dtype in ("float16", "float32", *BYTES) and aligned(a, 1, _lanes(spec)):
            (lines if a.dtype == "float32" and sum(map(abs, a.strides)) == 1 else runs).append(i)
    return lines[:_MAX_SHELVED], runs[:_MAX_SHELVED]


def _shelving(spec: Spec, t: Tiling, index: Sequence[str]) -> tuple[str, str, dict[int, str]]:
    """Statements that put lines and runs on the shelf, and an expression that takes each operand off it."""
    (lines, runs), used, held, for_lines, for_runs = _shelved(spec), 0, {}, "", ""
    for i in lines:
        start = f"operand{i} + {spec.operands[i].offset} + start"
        for_lines += f"(shelf + {used}).put_line({start}, {spec.out.shape[1]} - start); "
        held[i] = f"(shelf + {used}).of_line(x)"
        used += t.line_bytes
    for i in runs:
        a = spec.operands[i]
        for_runs += f"(shelf + {used}).put_run(item, operand{i} + ({at(a, index)})); "
        held[i] = f"(shelf + {used}).run<{TYPES[a.dtype]}>(item)"
        used += t.finished * _size(a)
    return for_lines, for_runs, held
