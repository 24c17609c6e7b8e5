"""Products by weights with Winograd's inner product, for cores whose adders work beside their multipliers.

a₀b₀ + a₁b₁ is (a₀ + b₁)(a₁ + b₀), less a₀a₁ and b₀b₁, which are summed once for a row and for a column. Two
thirds of the depth are paired so, and the last is multiplied as usual. Three steps then take the time of two.

Adding an input to a weight keeps the digits of both only if they are of a size. So every row, column and
channel is first scaled by a power of two. A result then takes on rounding from its row's largest term, even
where its own weight for that term is zero. Sparse weights are therefore not paired.
"""

import numpy as np
from tvm import tirx

from orchestrator.compiler.graph.ir import Array
from orchestrator.compiler.graph.specs import Spec
from orchestrator.compiler.schedules.backend import PrimFunc
from orchestrator.compiler.schedules.cpu import tiles
from orchestrator.compiler.schedules.cpu.code import (
    LINE,
    Buffer,
    Expr,
    ceil_div,
    fma,
    index,
    load,
    splat,
    start_of,
)
from orchestrator.compiler.schedules.cpu.kernel import KernelCode
from orchestrator.compiler.schedules.cpu.machine import Machine
from orchestrator.compiler.schedules.cpu.tiles import Tiling

_FEWEST_ROWS, _FEWEST_COLUMNS, _LEAST_DEPTH = 16, 64, 48  # below these, scaling costs what pairs save
_TEMPORARIES = 5  # registers for the three inputs of a step, and its two sums
_WEIGHT_SIZE = 0.25  # of a column's root mean square, beside a row whose largest input is 1
_NEGLIGIBLE, _MOST_NEGLIGIBLE = 1e-3, 1 / 8  # of a column's root mean square; the share of such weights
_SPARSE = 1.0  # the last of the packed weights, if they are not to be paired
_EXPONENT, _EXTREME = 0x7F800000, 2.0**126
# On Zen 4 the broadcast of a float takes an adder's turn, and that of an integer does not. LLVM makes the
# one into the other wherever floats are computed from it.
_BROADCAST = """
define <16 x float> @orch_broadcast(ptr %at) #0 {
  %lanes = call <16 x float> asm "vpbroadcastd $1, $0", "=v,*m"(ptr elementtype(float) %at) #1
  ret <16 x float> %lanes
}
attributes #0 = { "min-legal-vector-width"="512" }
attributes #1 = { nounwind memory(argmem: read) }
"""


def choose(spec: Spec, machine: Machine) -> Tiling | None:
    return next((tiling for tiling, _ in _tilings(spec, machine)), None)


def space(spec: Spec, machine: Machine) -> list[Tiling]:
    return tiles.variations(_tilings(spec, machine)[:5])


def _tilings(spec: Spec, machine: Machine) -> list[tuple[Tiling, int]]:
    """Each with its row tiles, the best first. A language model's prompt keeps to its steps' weights."""
    if not machine.spare_adders or machine.step_rows or not spec.is_float_matrix_product:
        return []
    (rows, columns), depth = spec.out.shape, spec.inputs[0].shape[1]
    if rows < _FEWEST_ROWS or columns < _FEWEST_COLUMNS or depth < _LEAST_DEPTH:
        return []
    sizes = rows * depth, depth * columns, rows * columns
    return [
        (tiles.choose_tiling(tile, count := ceil_div(rows, tile.rows), *sizes, machine), count)
        for tile in tiles.fitting_tiles(rows, columns, machine)
        if (tile.rows + 3) * tile.vectors + _TEMPORARIES <= machine.registers and tile.vectors > 1
    ]


def pack(spec: Spec, tiling: Tiling, weights: Array) -> Array:
    """Panels that end in each column's -Σb₀b₁ and its scale; the channels' scales; and whether sparse."""
    (depth, columns), third = weights.shape, len(weights) // 3
    with np.errstate(all="ignore"):
        channels = _size(weights / _size(weights, 0).clip(1 / _EXTREME), 1)
        channels[third : 2 * third : 2] *= -1  # so that Σa₀a₁ stays small after a ReLU
        scaled = np.where(channels[:, None] == 0, 0, weights / channels[:, None])
        scales = _size(scaled, 0) / np.float32(_WEIGHT_SIZE)
        scaled = np.where(scales == 0, 0, scaled / scales)
        negligible = np.abs(scaled[channels != 0][:, scales != 0]) < _NEGLIGIBLE * _WEIGHT_SIZE
        sparse = (negligible.sum(0) > _MOST_NEGLIGIBLE * len(negligible)).any()
    if sparse := sparse or not all(np.isfinite(each).all() for each in (scaled, scales, channels)):
        scaled, channels, scales, third = weights, np.ones(depth), np.ones(columns), 0
    own = np.einsum("kn,kn->n", scaled[:third], scaled[third : 2 * third], dtype=np.float64)
    panels = tiles.pack_panels(np.vstack([scaled, -own, scales], dtype=np.float32), tiling.tile)
    return np.concatenate([panels.ravel(), channels, [_SPARSE * sparse]], dtype=np.float32)


def _size(matrix: Array, axis: int) -> Array:
    """The power of two nearest to the root mean square along `axis`, or zero."""
    squares = np.einsum("kn,kn->" + "nk"[axis], matrix, matrix, dtype=np.float64) / matrix.shape[axis]
    return np.asarray(np.exp2(np.rint(np.log2(squares) / 2)), np.float32)


def emit(spec: Spec, tiling: Tiling) -> PrimFunc:
    tile, (rows, columns), depth = tiling.tile, spec.out.shape, spec.inputs[0].shape[1]
    panels, row_tiles = tile.panels(columns), ceil_div(rows, tile.rows)
    channels = panels * (depth + 2) * tile.width
    code = KernelCode(spec, channels + depth + 1)
    paired = code.let(tirx.NE(load(code.weights, channels + depth), splat(_SPARSE, 1)))
    with code.importing(_BROADCAST):
        if tiling.block == 1:  # a tile's rows meet every panel while they are in the nearest cache
            with code.loop(row_tiles, parallel=True) as row_tile:
                first = code.let(start_of(row_tile, tile.rows, rows))
                left = code.scratch(tile.rows * _pitch(depth))
                with code.loop(tile.rows) as row:
                    _scale_row(code, first + row, channels, paired, left, row * _pitch(depth))
                with code.loop(panels) as panel:
                    _multiply(code, tiling, paired, left, 0, first, panel, 0)
        else:
            left = code.scratch(rows * _pitch(depth))
            with code.loop(rows, parallel=True) as row:
                _scale_row(code, row, channels, paired, left, row * _pitch(depth))
            with tiles.each_tile(code, [], row_tiles, panels, tiling.block, True) as (
                _,
                row_tile,
                panel,
                turn,
            ):
                first = code.let(start_of(row_tile, tile.rows, rows))
                _multiply(code, tiling, paired, left, code.let(first * _pitch(depth)), first, panel, turn)
    return code.done()


def _pitch(depth: int) -> int:
    """Of the scaled rows. An odd number of lines spreads them over the cache's sets."""
    return int(ceil_div(depth + 2, LINE) | 1) * LINE


def _scale_row(code: KernelCode, row: Expr, channels: int, paired: Expr, left: Buffer, at: Expr) -> None:
    """Store a row of the input with its largest term near 1, and then its -Σa₀a₁ and its scale."""
    depth, at = code.spec.inputs[0].shape[1], code.let(at)
    third, width = depth // 3, LINE

    def term(k: Expr, lanes: int) -> Expr:
        return code.read([row, k], -1, lanes) * load(code.weights, channels + k, lanes)

    top = code.variable(splat(0, width, "int32"))
    with code.loop(ceil_div(depth, width)) as piece:
        bits = tirx.reinterpret(f"int32x{width}", term(code.let(start_of(piece, width, depth)), width))
        top.set(tirx.max(top.get(), bits & splat(_EXPONENT, width, "int32")))
    scale = tirx.reinterpret("float32", code.across_lanes(top.get(), tirx.max))
    scale = code.let(tirx.min(scale, splat(_EXTREME, 1)))
    inverse = code.let(splat(1.0, 1) / tirx.max(scale, splat(1 / _EXTREME, 1)))

    def stored(k: Expr, lanes: int) -> Expr:
        code.store(left, at + k, value := code.let(term(k, lanes) * splat(inverse, lanes)))
        return value

    own = code.variable(splat(0.0, width))
    with code.loop(ceil_div(third, width)) as piece:
        k = code.let(index(start_of(piece, width, third)))
        first, second, _ = (stored(k + part * third, width) for part in range(3))
        if third % width:  # the last piece overlaps its neighbour
            new = tirx.GE(
                tirx.Ramp(tirx.Cast("int32", k - piece * width), 1, width), splat(0, width, "int32")
            )
            first = tirx.Select(new, first, splat(0.0, width))
        own.set(fma(first, second, own.get()))
    if depth % 3:
        stored(depth - width, width)
    total = code.across_lanes(own.get(), tirx.Add)
    code.store(left, at + depth, tirx.Select(paired, -total, splat(0.0, 1)))
    code.store(left, at + depth + 1, scale)


def _multiply(
    code: KernelCode,
    tiling: Tiling,
    paired: Expr,
    left: Buffer,
    at: Expr,
    first: Expr,
    panel: Expr,
    turn: Expr,
) -> None:
    """Compute one tile, from the scaled rows at `at`."""
    tile, columns, depth = tiling.tile, code.spec.out.shape[1], code.spec.inputs[0].shape[1]
    third, rows, sums = depth // 3, tile.spaced(_pitch(depth)), tiles.Sums(code, tile)
    start = code.let(tile.start(panel, depth + 2, 0))

    def line(k: Expr) -> list[Expr]:
        places = (start + k * tile.width + vector * tile.lanes for vector in range(tile.vectors))
        return [code.let(load(code.weights, place, tile.lanes)) for place in places]

    def spread(place: Expr) -> Expr:
        address = tirx.address_of(load(left, at + place))
        return code.let(tirx.call_extern(f"float32x{tile.lanes}", "orch_broadcast", address))

    for row in range(tile.rows):
        for column in tile.lines(panel, columns):
            code.expect([first + row, column])
    with code.when(paired), code.loop(third) as k:
        if tiling.prefetch:
            share = ceil_div((depth + 2) * tile.width, tiling.block * third)
            ahead = code.let(start + (depth + 2) * tile.width + (turn * third + k) * share)
            for offset in range(0, share, LINE):
                code.prefetch(code.weights, ahead + offset)
        lines = [line(k + part * third) for part in range(3)]
        for row, totals in zip(rows, sums.sums, strict=True):
            a0, a1, a2 = (spread(k + (row + part * third)) for part in range(3))
            for b0, b1, b2, total in zip(*lines, totals, strict=True):
                total.set(fma(a0 + b1, a1 + b0, fma(a2, b2, total.get())))
    done = code.let(tirx.Select(paired, index(3 * third), index(0)))
    with code.loop(depth - done) as k:
        sums.add(left, at + done + k, rows, line(done + k))
    of_columns = list(zip(line(depth), line(depth + 1), strict=True))
    for row, totals in zip(rows, sums.sums, strict=True):
        own, scale = (code.let(load(left, at + (row + depth + i), tile.lanes, stride=0)) for i in (0, 1))
        for (other, other_scale), total in zip(of_columns, totals, strict=True):
            total.set((total.get() + own + other) * other_scale * scale)
    sums.finish(panel, columns, lambda row, column: [first + row, column])
