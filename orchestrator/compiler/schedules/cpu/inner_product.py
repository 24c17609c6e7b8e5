"""Products by weights with Winograd's inner product, for cores whose adders work beside their multipliers.

a₀b₀ + a₁b₁ is (a₀ + b₁)(a₁ + b₀), less a₀a₁ and b₀b₁, which are summed once for a row and for a column. Two
thirds of the depth are paired so, and the last is multiplied as usual. Three steps then take the time of two.

Adding an input to a weight keeps the digits of both only if they are of a size. So every row, column and
channel is first scaled by a power of two. A result still takes on rounding from its row's largest term, even
where its own weight for that term is zero. So a tile pairs only if each of its rows is even: it has more
terms of about that size than any column can ignore. Other tiles multiply all of the depth as usual.
"""

import functools
import math

import numpy as np
from tvm import tirx

from orchestrator.compiler.graph.ir import Array
from orchestrator.compiler.graph.specs import Spec
from orchestrator.compiler.schedules.backend import PrimFunc
from orchestrator.compiler.schedules.cpu import matmul, tiles
from orchestrator.compiler.schedules.cpu.code import (
    LINE,
    Buffer,
    Expr,
    cast,
    ceil_div,
    fma,
    index,
    least,
    load,
    splat,
    spread_pitch,
    start_of,
)
from orchestrator.compiler.schedules.cpu.functions import FUNCTIONS
from orchestrator.compiler.schedules.cpu.kernel import KernelCode
from orchestrator.compiler.schedules.cpu.machine import Machine
from orchestrator.compiler.schedules.cpu.tiles import Tiling

_FEWEST_ROWS, _FEWEST_COLUMNS, _LEAST_DEPTH = 16, 64, 48  # below these, scaling costs what pairs save
_TEMPORARIES = 5  # registers for the three inputs of a step, and its two sums
_WEIGHT_SIZE = 0.25  # of a column's root mean square, beside a row whose largest input is 1
_SMALL = 2.0 ** np.arange(-10, -4)  # of a column's root mean square; a weight under the first is negligible
_BY_CHANCE = 8  # times such a bound, the share of a trained column's weights that may lie under it
_LEAST_DENSITY = 1 / 128  # of an even row, since the rounding of Σb₀b₁ grows with the depth
_MOST_SCALE = 2.0**32  # of a row, either way, so that its small terms do not underflow
_MAGNITUDE, _EXPONENT, _EXTREME = 0x7FFFFFFF, 0x7F800000, 2.0**126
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
    return [
        matmul.tiling_of(spec, tile, machine)
        for tile in tiles.fitting_tiles(rows, columns, machine)
        if (tile.rows + 3) * tile.vectors + _TEMPORARIES <= machine.registers and tile.vectors > 1
    ]


def pack(spec: Spec, tiling: Tiling, weights: Array) -> Array:
    """Panels that end in each column's -Σb₀b₁ and scale; the channels' scales; and an even row's terms."""
    (depth, columns), third = weights.shape, len(weights) // 3
    if (balanced := _balanced(weights)) is None:
        balanced, third = (weights, np.ones(depth), np.ones(columns), math.inf), 0
    scaled, channels, scales, terms = balanced
    own = np.einsum("kn,kn->n", scaled[:third], scaled[third : 2 * third], dtype=np.float64)
    panels = tiles.pack_panels(np.vstack([scaled, -own, scales], dtype=np.float32), tiling.tile)
    return np.concatenate([panels.ravel(), channels, [terms]], dtype=np.float32)


def _balanced(weights: Array) -> tuple[Array, Array, Array, float] | None:
    """The scaled weights, the scales of channels and columns, and an even row's terms. None not to pair."""
    if np.array_equal(weights, np.rint(weights)):  # sums of whole numbers must stay exact
        return None
    depth, third = len(weights), len(weights) // 3
    with np.errstate(all="ignore"):
        channels = _size(weights / _size(weights, 0).clip(1 / _EXTREME), 1)
        channels /= channels.max()  # so that no input overflows
        channels[third : 2 * third : 2] *= -1  # so that Σa₀a₁ stays small after a ReLU
        scaled = np.where(channels[:, None] == 0, 0, weights / channels[:, None])
        scales = _size(scaled, 0) / np.float32(_WEIGHT_SIZE)
        scaled = np.where(scales == 0, 0, scaled / scales)
    if not all(np.isfinite(each).all() for each in (scaled, scales, channels)):
        return None
    ignored = _ignored(np.abs(scaled[channels != 0])[:, scales != 0] / _WEIGHT_SIZE)
    return scaled, channels, scales, ignored + 1 + _LEAST_DENSITY * depth


def _ignored(sizes: Array) -> int:
    """The most terms that a column ignores: by negligible weights, or by more small ones than is usual."""
    negligible, *counts = (int((sizes < float(bound)).sum(0).max(initial=0)) for bound in _SMALL)
    usual = _BY_CHANCE * (_SMALL[1:] * len(sizes) + 1)
    return max([negligible, *(count for count, most in zip(counts, usual, strict=True) if count > most)])


def _size(matrix: Array, axis: int) -> Array:
    """The power of two nearest to the root mean square along `axis`, or zero."""
    squares = np.einsum("kn,kn->" + "nk"[axis], matrix, matrix, dtype=np.float64) / matrix.shape[axis]
    return np.asarray(np.exp2(np.rint(np.log2(squares) / 2)), np.float32)


def emit(spec: Spec, tiling: Tiling) -> PrimFunc:
    tile, (rows, columns), depth = tiling.tile, spec.out.shape, spec.inputs[0].shape[1]
    panels, row_tiles, pitch = tile.panels(columns), ceil_div(rows, tile.rows), _pitch(depth)
    channels = panels * (depth + 2) * tile.width
    code = KernelCode(spec, channels + depth + 1)
    with code.importing(_BROADCAST):
        if tiling.block == 1:  # a tile's rows meet every panel while they are in the nearest cache
            with code.loop(row_tiles, parallel=True) as row_tile:
                first, left = code.let(row_tile * tile.rows), code.scratch(tile.rows * pitch)
                with code.loop(tile.rows) as row:
                    _scale_row(code, _row(code, first + row), channels, left, row * pitch)
                with code.loop(panels) as panel:
                    _multiply(code, tiling, left, 0, first, panel, 0)
        else:
            left = code.scratch(row_tiles * tile.rows * pitch)
            with code.loop(row_tiles * tile.rows, parallel=True) as row:
                _scale_row(code, _row(code, row), channels, left, row * pitch)
            with tiles.each_tile(code, [], row_tiles, panels, tiling.block, True) as (_, row_tile, *place):
                first = code.let(row_tile * tile.rows)
                _multiply(code, tiling, left, code.let(first * pitch), first, *place)
    return code.done()


def _row(code: KernelCode, row: Expr) -> Expr:
    """The last tile repeats the last row. Had it moved back, two tiles might round one row in two ways."""
    return code.let(least(row, code.spec.out.shape[0] - 1))


def _pitch(depth: int) -> int:
    """Of the scaled rows, each of which is followed by three numbers."""
    return spread_pitch(depth + 3)


def _scale_row(code: KernelCode, row: Expr, channels: int, left: Buffer, at: Expr) -> None:
    """Store a row with its largest term near 1, and then its -Σa₀a₁, its scale, and 1 if it is even."""
    depth, at = code.spec.inputs[0].shape[1], code.let(at)
    third, zero = depth // 3, splat(0.0, LINE)

    def term(k: Expr) -> Expr:
        return code.read([row, k], -1, LINE) * load(code.weights, channels + k, LINE)

    top = code.variable(splat(0, LINE, "int32"))  # as bits, among which a NaN is the largest
    with code.loop(ceil_div(depth, LINE)) as piece:
        bits = tirx.reinterpret(f"int32x{LINE}", term(code.let(start_of(piece, LINE, depth))))
        top.set(tirx.max(top.get(), bits & splat(_MAGNITUDE, LINE, "int32")))
    largest = code.across_lanes(top.get(), tirx.max)
    power = code.let(tirx.reinterpret("float32", largest & _EXPONENT))
    terms = code.let(load(code.weights, channels + depth))  # infinite for weights that are not scaled
    most = code.let(tirx.Select(terms < math.inf, splat(_MOST_SCALE, 1), splat(1.0, 1)))
    scale = code.let(tirx.max(tirx.min(power, most), splat(1.0, 1) / most))
    inverse = code.let(splat(1.0, 1) / scale)

    def stored(k: Expr) -> Expr:
        code.store(left, at + k, value := code.let(term(k) * splat(inverse, LINE)))
        return value

    own, size = code.variable(zero), code.variable(zero)
    with code.loop(ceil_div(third, LINE)) as piece:
        k = code.let(index(start_of(piece, LINE, third)))
        parts = [stored(k + part * third) for part in range(3)]
        if third % LINE:  # the last piece overlaps its neighbour
            new = tirx.GE(tirx.Ramp(tirx.Cast("int32", k - piece * LINE), 1, LINE), splat(0, LINE, "int32"))
            parts = [code.let(tirx.Select(new, each, zero)) for each in parts]
        own.set(fma(parts[0], parts[1], own.get()))
        size.set(size.get() + functools.reduce(tirx.Add, (FUNCTIONS["abs"](code, each) for each in parts)))
    if depth % 3:
        stored(depth - LINE)
    least_size = tirx.reinterpret("float32", largest) * inverse * terms
    is_even = tirx.And(tirx.GT(code.across_lanes(size.get(), tirx.Add), least_size), tirx.EQ(scale, power))
    is_zero = tirx.EQ(largest, 0)  # its scale of zero then takes away the rounding of the pairs
    after = tirx.Select(is_zero, power, scale), cast(tirx.Or(is_even, is_zero), "float32")
    for place, value in enumerate([-code.across_lanes(own.get(), tirx.Add), *after]):
        code.store(left, at + depth + place, value)


def _multiply(
    code: KernelCode, tiling: Tiling, left: Buffer, at: Expr, first: Expr, panel: Expr, turn: Expr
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

    def after(row: int, place: int, lanes: int = tile.lanes) -> Expr:
        return code.let(load(left, at + (row + depth + place), lanes, stride=0))

    def prefetch(k: Expr, steps: int) -> None:
        if tiling.prefetch:
            sums.prefetch(code.weights, panel, steps, k, turn, tiling.block, depth + 2)

    for row in range(tile.rows):
        for column in tile.lines(panel, columns):
            code.expect([first + row, column])
    paired = code.let(functools.reduce(tirx.And, (after(row, 2, 1) > 0 for row in rows)))
    with code.when(paired):
        with code.loop(third) as k:
            prefetch(k, third)
            lines = [line(k + part * third) for part in range(3)]
            for row, totals in zip(rows, sums.sums, strict=True):
                a0, a1, a2 = (spread(k + (row + part * third)) for part in range(3))
                for b0, b1, b2, total in zip(*lines, totals, strict=True):
                    total.set(fma(a0 + b1, a1 + b0, fma(a2, b2, total.get())))
        for row, totals in zip(rows, sums.sums, strict=True):
            for of_column, total in zip(line(depth), totals, strict=True):
                total.set(total.get() + after(row, 0) + of_column)
    done = code.let(tirx.Select(paired, index(3 * third), index(0)))
    with code.loop(depth - done) as k:
        prefetch(k, depth)
        sums.add(left, at + done + k, rows, line(done + k))
    for row, totals in zip(rows, sums.sums, strict=True):
        for scale, total in zip(line(depth + 1), totals, strict=True):
            total.set(total.get() * (scale * after(row, 1)))
    sums.finish(panel, columns, lambda row, column: [_row(code, first + row), column])
