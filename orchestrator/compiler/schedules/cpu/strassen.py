"""Products by weights in one step of Strassen's method: seven products of quarters in place of eight.

The left side's quarters are its even and odd rows by the halves of its depth. Only tuning chooses this. It
stores 7/4 of the weights, which many cores may wait for, and a row takes on its neighbour's rounding.
"""

import numpy as np

from orchestrator.compiler.graph.ir import Array
from orchestrator.compiler.graph.specs import Spec
from orchestrator.compiler.schedules.backend import PrimFunc
from orchestrator.compiler.schedules.cpu import tiles
from orchestrator.compiler.schedules.cpu.code import ceil_div, combine, least, load, spread_pitch, start_of
from orchestrator.compiler.schedules.cpu.kernel import KernelCode
from orchestrator.compiler.schedules.cpu.machine import Machine
from orchestrator.compiler.schedules.cpu.tiles import Tiling

# Each product's factors, as sums of the quarters in row-major order; and the result's quarters from those.
_LEFT = ((1, 0, 0, 1), (0, 0, 1, 1), (1, 0, 0, 0), (0, 0, 0, 1), (1, 1, 0, 0), (-1, 0, 1, 0), (0, 1, 0, -1))
_RIGHT = ((1, 0, 0, 1), (1, 0, 0, 0), (0, 1, 0, -1), (-1, 0, 1, 0), (0, 0, 0, 1), (1, 1, 0, 0), (0, 0, 1, 1))
_RESULT = ((1, 0, 0, 1, -1, 0, 1), (0, 0, 1, 0, 1, 0, 0), (0, 1, 0, 1, 0, 0, 0), (1, -1, 1, 0, 0, 1, 0))
_PRODUCTS = len(_LEFT)
_FEWEST_ROWS, _SHORTEST_SIDE = 48, 192  # below these, the sums or the weights cost more than an eighth


def choose(spec: Spec, machine: Machine) -> None:
    return None


def space(spec: Spec, machine: Machine) -> list[Tiling]:
    if not spec.is_float_matrix_product:
        return []
    (rows, columns), depth = spec.out.shape, spec.inputs[0].shape[1]
    if rows < _FEWEST_ROWS or min(columns, depth) < _SHORTEST_SIDE or columns % 2 or depth % 2:
        return []
    pairs = ceil_div(rows, 2)
    return [
        Tiling(tile, block, prefetch=True)
        for tile in tiles.promising_tiles(pairs, columns // 2, machine)[:4]
        for block in reversed(tiles.block_sizes(ceil_div(pairs, tile.rows)))
        if 2 * block * tile.rows >= _FEWEST_ROWS
        and block * tile.rows * tile.width * _PRODUCTS <= machine.cache
    ]


def pack(spec: Spec, tiling: Tiling, weights: Array) -> Array:
    """(panel, product, depth, column)."""
    quarters = [quarter for half in np.vsplit(weights, 2) for quarter in np.hsplit(half, 2)]
    return tiles.pack_panels(np.tensordot(np.array(_RIGHT, np.float32), quarters, 1), tiling.tile).swapaxes(
        0, 1
    )


def emit(spec: Spec, tiling: Tiling) -> PrimFunc:
    tile, rows = tiling.tile, spec.out.shape[0]
    pairs, columns, depth = ceil_div(rows, 2), spec.out.shape[1] // 2, spec.inputs[0].shape[1] // 2
    count, panels = min(tiling.block * tile.rows, pairs), tile.panels(columns)
    pitch = spread_pitch(depth)
    code = KernelCode(spec, panels * _PRODUCTS * depth * tile.width)

    with code.loop(ceil_div(pairs, count)) as block:
        first = code.let(start_of(block, count, pairs))
        left = code.scratch(_PRODUCTS * count * pitch)
        with code.loop(count, parallel=True) as pair:
            both = [code.let(least(2 * (first + pair) + odd, rows - 1)) for odd in (0, 1)]
            for k, lanes in code.strips(depth, tile.lanes):
                places = ([row, k + half] for row in both for half in (0, depth))
                quarters = [code.let(code.read(at, -1, lanes)) for at in places]
                for product, factors in enumerate(_LEFT):
                    code.store(left, (product * count + pair) * pitch + k, combine(factors, quarters))

        with code.loop(panels, parallel=True) as panel:
            products, span = code.scratch(count * _PRODUCTS * tile.width), _PRODUCTS * tile.width
            with code.grid(_PRODUCTS, tiling.block) as (product, turn):
                pair = code.let(start_of(turn, tile.rows, count))
                number = code.let(panel * _PRODUCTS + product)
                sums = tiles.Sums(code, tile)
                with code.loop(depth) as k:
                    sums.prefetch(code.weights, number, depth, k, turn, tiling.block)
                    at = (product * count + pair) * pitch + k
                    sums.step_packed(left, at, tile.spaced(pitch), code.weights, number * depth + k)
                sums.store(products, lambda r, v: (pair + r) * span + product * tile.width + v * tile.lanes)
            with code.loop(count) as pair:
                found = [load(products, pair * span + at, tile.width) for at in range(0, span, tile.width)]
                result = code.local(4 * tile.width)
                for quarter, signs in enumerate(_RESULT):
                    code.store(result, quarter * tile.width, combine(signs, found))
                with code.grid(2, 2) as (odd, half), code.when((row := 2 * (first + pair) + odd) < rows):
                    value = load(result, (2 * odd + half) * tile.width, tile.width)
                    code.finish(value, [row, half * columns + tile.column(panel, 0, columns)])
    return code.done()
