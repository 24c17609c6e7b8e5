"""Products by weights of 4, 8 or 16 bits, which become floats only in registers."""

from collections.abc import Iterator, Sequence

import numpy as np
from tvm import tirx

from orchestrator.compiler.graph.ir import Array
from orchestrator.compiler.graph.specs import PackedMatMul, Spec
from orchestrator.compiler.schedules.backend import PrimFunc
from orchestrator.compiler.schedules.cpu import tiles
from orchestrator.compiler.schedules.cpu.code import (
    LINE,
    Code,
    Expr,
    cast,
    ceil_div,
    fma,
    lanes_of,
    least,
    load,
    splat,
    start_of,
)
from orchestrator.compiler.schedules.cpu.kernel import KernelCode
from orchestrator.compiler.schedules.cpu.machine import SERIAL_BELOW, Machine
from orchestrator.compiler.schedules.cpu.tiles import Tile, Tiling

_AHEAD = 1024  # words by which prefetches lead
_TALL = 128  # rows that make the unpacking of a panel a small share of its work


def choose(spec: Spec, machine: Machine) -> Tiling | None:
    if not isinstance(spec.core, PackedMatMul):
        return None
    rows, columns = spec.out.shape[-2:]
    return _tiling(spec, tiles.sharing(_best(rows, columns, machine), rows, columns, machine, _best), machine)


def space(spec: Spec, machine: Machine) -> list[Tiling]:
    if not isinstance(spec.core, PackedMatMul):
        return []
    rows, columns = spec.out.shape[-2:]
    return [_tiling(spec, tile, machine) for tile in tiles.promising_tiles(rows, columns, machine)]


def _best(rows: int, columns: int, machine: Machine) -> Tile:
    return tiles.promising_tiles(rows, columns, machine)[0]


def _tiling(spec: Spec, tile: Tile, machine: Machine) -> Tiling:
    """Each block of row tiles unpacks every panel anew, so blocks are as tall as the cache allows."""
    rows, depth = spec.out.shape[-2], spec.inputs[0].shape[-1]
    blocks = ceil_div(rows, max(machine.cache // depth, _TALL))
    return Tiling(tile, ceil_div(ceil_div(rows, tile.rows), blocks), prefetch=True)


def pack(spec: Spec, tiling: Tiling, words: Array) -> Array:
    return tiles.pack_panels(words, tiling.tile)


def emit(spec: Spec, tiling: Tiling) -> PrimFunc:
    """A lone row tile multiplies the weights as they are unpacked. Several share a panel of floats."""
    core, tile, left = spec.core, tiling.tile, spec.inputs[0]
    assert isinstance(core, PackedMatMul)
    (*batch, rows, columns), depth = spec.out.shape, left.shape[-1]
    panels, row_tiles, offsets = (
        tile.panels(columns),
        ceil_div(rows, tile.rows),
        tile.spaced(left.strides[-2]),
    )
    code = KernelCode(spec, panels * core.lines(depth) * tile.width, words=True)
    parallel, groups = spec.out.size * depth >= 16 * SERIAL_BELOW, ceil_div(row_tiles, tiling.block)

    with code.grid(*batch, groups, panels, parallel=parallel) as (*b, group, panel):
        if row_tiles > 1:
            floats = code.scratch(depth * tile.width)
            for scales, steps in _blocks(code, core, tile, panel):
                for k, vectors in steps:
                    for v, vector in enumerate(vectors):
                        real = vector * scales[v] if core.header else vector
                        code.store(floats, k * tile.width + v * tile.lanes, real)
        with code.loop(least(tiling.block, row_tiles - group * tiling.block)) as turn:
            first = code.let(start_of(group * tiling.block + turn, tile.rows, rows))
            totals = tiles.Sums(code, tile)
            if row_tiles > 1:
                with code.loop(depth) as k:
                    if isinstance(tile, tiles.Part):
                        totals.prefetch(code.weights, panel, depth, k, turn, tiling.block, core.lines(depth))
                    totals.step_packed(code.inputs[0], left.at([*b, first, k]), offsets, floats, k)
            for scales, steps in _blocks(code, core, tile, panel) if row_tiles == 1 else ():
                sums = tiles.Sums(code, tile) if core.header else totals
                for k, vectors in steps:
                    sums.add(code.inputs[0], left.at([*b, first, k]), offsets, vectors)
                for parts, wholes in zip(sums.sums, totals.sums, strict=True):
                    for part, whole, scale in zip(parts, wholes, scales, strict=False):
                        whole.set(fma(part.get(), scale, whole.get()))
            totals.finish(panel, columns, lambda row, column: [*b, first + row, column])
    return code.done()


def _blocks(
    code: KernelCode, core: PackedMatMul, tile: Tile, panel: Expr
) -> Iterator[tuple[list[Expr], Iterator[tuple[Expr, Sequence[Expr]]]]]:
    """Visit each block of a panel: its scales, and a visit of each k with its vectors before scaling."""
    count, lines = code.spec.inputs[0].shape[-1] // core.block, core.lines(core.block)
    ahead = _AHEAD - _AHEAD % tile.layout.width if isinstance(tile, tiles.Part) else _AHEAD

    def line(number: Expr, dtype: str) -> list[Expr]:
        start = code.let(tile.start(panel, count * lines, block * lines + number))
        for offset in range(0, tile.width, LINE):
            code.prefetch(code.weights, start + (ahead + offset))
        words = (load(code.weights, start + v * tile.lanes, tile.lanes) for v in range(tile.vectors))
        return [_as(dtype, each) for each in words]

    def steps() -> Iterator[tuple[Expr, Sequence[Expr]]]:
        zeros = line(1, "float32") if core.header == 2 else [core.zero or 0] * tile.vectors
        with code.loop(lines - core.header) as word:
            words = map(code.let, line(core.header + word, "int32"))
            fields = [_fields(code, core, *each) for each in zip(words, zeros, strict=True)]
            for field, vectors in enumerate(zip(*fields, strict=True)):
                yield block * core.block + word * (32 // core.bits) + field, vectors

    with code.loop(count) as block:
        yield line(0, "float32") if core.header else [], steps()


def _as(dtype: str, value: Expr) -> Expr:
    """The same bits."""
    wanted = cast(value, dtype).ty
    return value if wanted == value.ty else tirx.reinterpret(wanted, value)


def _fields(code: Code, core: PackedMatMul, word: Expr, zero: Expr) -> Iterator[Expr]:
    """The floats in a vector of words.

    A field that is masked in place, under the exponent at which its lowest bit is worth 1, is its own value
    plus a power of two. So an integer takes no shift or conversion, only an `and` and an exact subtraction.
    """
    lanes = lanes_of(word)
    halves = word, word >> splat(16, lanes, "int32")
    if core.kind == "bfloat16":
        yield from (_as("float32", each << splat(16, lanes, "int32")) for each in halves)
    elif core.kind == "float16":
        yield from (cast(_as("float16", cast(each, "int16")), "float32") for each in halves)
    else:
        for half in halves:
            marked = code.let(half | splat(0x7F800000, lanes, "int32"))
            for shift in range(0, 16, core.bits):
                power = 2.0 ** (23 - shift)
                mask = int(np.float32(power).view(np.int32)) | (1 << core.bits) - 1 << shift
                field = _as("float32", marked & splat(mask, lanes, "int32"))
                yield field - (splat(zero, lanes) + splat(power, lanes))
