"""Matrix products: by packed weights, which includes 1×1 convolution, or of two computed tensors."""

import itertools
import math
from dataclasses import replace

from orchestrator.compiler.graph.access import Access
from orchestrator.compiler.graph.ir import Array
from orchestrator.compiler.graph.specs import MatMul, Spec
from orchestrator.compiler.schedules.backend import PrimFunc
from orchestrator.compiler.schedules.cpu import tiles
from orchestrator.compiler.schedules.cpu.code import Buffer, ceil_div, splat, start_of
from orchestrator.compiler.schedules.cpu.kernel import KernelCode
from orchestrator.compiler.schedules.cpu.machine import SERIAL_BELOW, Machine
from orchestrator.compiler.schedules.cpu.tiles import Tile, Tiling

_DIRECT_SPAN = 64 * 1024  # floats; a right side that is spread wider is worth packing


def choose(spec: Spec, machine: Machine) -> Tiling | None:
    if not isinstance(spec.core, MatMul):
        return None
    (rows, columns), machine = spec.out.shape[-2:], machine.multiplying(spec.inputs[0].dtype)
    tile = tiles.choose_tile(rows, columns, machine)
    if len(spec.inputs) == 1:
        tile = tiles.sharing(tile, rows, columns, machine, tiles.choose_tile)
    return tiling_of(spec, tile, machine)[0]


def space(spec: Spec, machine: Machine) -> list[Tiling]:
    if not isinstance(spec.core, MatMul):
        return []
    (rows, columns), machine = spec.out.shape[-2:], machine.searching().multiplying(spec.inputs[0].dtype)
    promising = tiles.promising_tiles(rows, columns, machine)
    if machine.lanes == 16 < columns and columns % 16 and not machine.dot:
        # Half vectors waste less here, and on Zen 4 they take half the time. A target does not tell.
        promising.insert(1, tiles.choose_tile(rows, columns, replace(machine, lanes=8)))
    return tiles.variations([tiling_of(spec, tile, machine) for tile in promising])


def tiling_of(spec: Spec, tile: Tile, machine: Machine) -> tuple[Tiling, int]:
    """The tiling with this tile, and its number of row tiles."""
    (rows, columns), depth = spec.out.shape[-2:], spec.inputs[0].shape[-1] // spec.per_word
    row_tiles = ceil_div(rows, tile.rows)
    sizes = rows * depth, depth * columns, rows * columns // spec.per_word
    return tiles.choose_tiling(tile, row_tiles, *sizes, machine), row_tiles


def pack(spec: Spec, tiling: Tiling, weights: Array) -> Array:
    return tiles.pack_panels(weights, tiling.tile, spec.per_word)


def emit(spec: Spec, tiling: Tiling) -> PrimFunc:
    tile, left = tiling.tile, spec.inputs[0]
    (*batch, rows, columns), depth = spec.out.shape, left.shape[-1] // spec.per_word
    panels, constant = tile.panels(columns), len(spec.inputs) == 1
    code = KernelCode(spec, panels * depth * tile.width if constant else 0, spec.integer)
    parallel = spec.out.size * depth >= 16 * SERIAL_BELOW

    packed, matrices = code.weights, Access.dense(()).broadcast(tuple(batch))
    if not constant and not _reads_well(spec.inputs[1], tile, rows):
        packed, matrices = _pack_right(code, tile, parallel)

    row_tiles, offsets = ceil_div(rows, tile.rows), tile.spaced(left.strides[-2])
    with tiles.each_tile(code, batch, row_tiles, panels, tiling.block, parallel) as (
        b,
        row_tile,
        panel,
        turn,
    ):
        first = code.let(start_of(row_tile, tile.rows, rows))
        number = code.let(matrices.at(b) * panels + panel)
        for row, column in itertools.product(range(tile.rows), tile.lines(panel, columns)):
            code.expect([*b, first + row, column])
        sums = tiles.Sums(code, tile)
        with code.loop(depth) as k:
            at = left.at([*b, first, k * spec.per_word])
            if packed is None:
                starts = [
                    spec.inputs[1].at([*b, k, tile.column(panel, v, columns)]) for v in range(tile.vectors)
                ]
                sums.step(code.inputs[0], at, offsets, code.inputs[1], starts)
            else:
                if tiling.prefetch:
                    sums.prefetch(packed, number, depth, k, turn, tiling.block)
                if code.is_far(left, axis=-1) and left.strides[-2] == left.shape[-1] and rows > tile.rows:
                    # The next tile's rows, which are too short for the CPU to see them coming.
                    ahead = left.at([*b, first + tile.rows, 0]) + k * (tile.rows * spec.per_word)
                    code.prefetch(code.inputs[0], ahead)
                sums.step_from(code.inputs[0], at, offsets, packed, tile.start(number, depth, k))
        sums.finish(panel, columns, lambda row, column: [*b, first + row, column])
    return code.done()


def _reads_well(right: Access, tile: Tile, rows: int) -> bool:
    """Whether tiles can take their vectors straight from the right side."""
    compact = right.shape[-2] * abs(right.strides[-2]) <= _DIRECT_SPAN
    return right.strides[-1] == 1 and right.shape[-1] >= tile.lanes and (compact or rows <= 2 * tile.rows)


def _pack_right(code: KernelCode, tile: Tile, parallel: bool) -> tuple[Buffer, Access]:
    """Copy the right side into panels. Returns them, and the number of the matrix at each batch index."""
    right = code.spec.inputs[1]
    *batch, depth, columns = right.shape
    distinct = tuple(extent if stride else 1 for extent, stride in zip(batch, right.strides, strict=False))
    matrices, panels = Access.dense(distinct), tile.panels(columns)
    packed = code.scratch(math.prod(distinct) * panels * depth * tile.width)
    with (
        code.grid(*distinct, panels, parallel=parallel) as (*b, panel),
        code.grid(tile.vectors, depth) as (vector, k),
    ):
        at = code.let(((matrices.at(b) * panels + panel) * depth + k) * tile.width + vector * tile.lanes)
        if columns < tile.lanes:
            code.store(packed, at, splat(0.0, tile.lanes))
        source = [*b, k, tile.column(panel, vector, columns)]
        code.store(packed, at, code.read(source, lanes=min(tile.lanes, columns), which=1))
    return packed, matrices.broadcast(tuple(batch))
