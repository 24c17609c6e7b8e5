"""Direct convolution, of any geometry. A tile is a run of pixels, by a panel of filters.

A run goes on into the next row, so narrow images waste nothing. In a transposed convolution it keeps to its
row, since the next one uses other weights.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from orchestrator.compiler.graph.access import Access
from orchestrator.compiler.graph.ir import Array
from orchestrator.compiler.graph.specs import Conv, Spec
from orchestrator.compiler.schedules.backend import PrimFunc
from orchestrator.compiler.schedules.cpu import tiles
from orchestrator.compiler.schedules.cpu.code import Buffer, Expr, ceil_div, index, splat, start_of
from orchestrator.compiler.schedules.cpu.kernel import KernelCode
from orchestrator.compiler.schedules.cpu.machine import SERIAL_BELOW, Machine
from orchestrator.compiler.schedules.cpu.tiles import Tile, Tiling

_COPY_LANES = 16
_WRAP_COST = 8  # of finding a pixel in a run that may go on into the next row, in vector multiplications
# A tile's row → the (image, y, x) of its output; and how far each row's input lies from the first one's.
_Run = tuple[Callable[[Expr], list[Expr]], list[Expr]]


@dataclass(frozen=True)
class _Taps:
    """The products that make one output, along one axis: where inputs and weights start, and step."""

    count: Expr
    source: Expr
    source_step: int
    weight: Expr
    weight_step: int


def _taps(conv: Conv, axis: int, out: Expr) -> _Taps:
    window = conv.window
    size, stride, pad = window.size[axis], window.stride[axis], window.before[axis]
    if not conv.transposed:
        return _Taps(size, out * stride - pad, window.dilation[axis], 0, 1)
    # Only every stride-th weight reaches a given output, so no multiplication by zero is done.
    phase = (out + pad) % stride
    return _Taps(ceil_div(size - phase, stride), (out + pad) // stride, -1, phase, stride)


def _phases(conv: Conv) -> int:
    """Pixels this far apart in a row use the same weights."""
    return conv.window.stride[1] if conv.transposed else 1


def choose(spec: Spec, machine: Machine) -> Tiling | None:
    if not (isinstance(conv := spec.core, Conv) and spec.is_tileable_conv):
        return None
    machine = machine.multiplying(spec.inputs[0].dtype)
    (pixels, filters), channels = _extents(spec, conv), spec.inputs[0].shape[1] // conv.groups
    depth = math.prod(conv.window.size) * channels // spec.per_word

    def cost(tile: Tile) -> float:
        wraps = not conv.transposed and spec.out.shape[3] % tile.rows != 0
        return tile.cost(pixels, filters) * depth + wraps * _WRAP_COST * pixels * tile.panels(filters)

    return _tiling(spec, conv, min(tiles.fitting_tiles(pixels, filters, machine), key=cost), machine)[0]


def space(spec: Spec, machine: Machine) -> list[Tiling]:
    if not (isinstance(conv := spec.core, Conv) and spec.is_tileable_conv):
        return []
    machine = machine.searching().multiplying(spec.inputs[0].dtype)
    promising = tiles.promising_tiles(*_extents(spec, conv), machine)
    return tiles.variations([_tiling(spec, conv, tile, machine) for tile in promising])


def _extents(spec: Spec, conv: Conv) -> tuple[int, int]:
    """The pixels and filters that tiles are cut from."""
    batch, filters, height, width = spec.out.shape
    return width // _phases(conv) if conv.transposed else batch * height * width, filters // conv.groups


def _row_tiles(spec: Spec, conv: Conv, tile: Tile) -> int:
    (batch, _, height, width), phases = spec.out.shape, _phases(conv)
    if conv.transposed:
        return int(batch * height * phases * ceil_div(ceil_div(width, phases), tile.rows))
    return int(ceil_div(batch * height * width, tile.rows))


def _tiling(spec: Spec, conv: Conv, tile: Tile, machine: Machine) -> tuple[Tiling, int]:
    image, row_tiles = spec.inputs[0].shape, _row_tiles(spec, conv, tile)
    weights = spec.out.shape[1] // conv.groups * math.prod(conv.window.size) * image[1] // conv.groups
    left, weights = math.prod(image) // conv.groups // spec.per_word, weights // spec.per_word
    out = spec.out.size // conv.groups // spec.per_word
    tiling = tiles.choose_tiling(tile, row_tiles, left, weights, out, machine)
    # A transposed convolution's tile visits only some taps, so it would fetch the next panel in scraps.
    return replace(tiling, prefetch=tiling.prefetch and not conv.transposed), row_tiles


def pack(spec: Spec, tiling: Tiling, weights: Array) -> Array:
    assert isinstance(spec.core, Conv)
    groups = spec.core.groups
    by_tap = weights.transpose(0, 2, 3, 1).reshape(groups, len(weights) // groups, -1)
    return tiles.pack_panels(by_tap.swapaxes(1, 2), tiling.tile, spec.per_word)


def emit(spec: Spec, tiling: Tiling) -> PrimFunc:
    conv, tile = spec.core, tiling.tile
    assert isinstance(conv, Conv)
    filters, channels = spec.out.shape[1] // conv.groups, spec.inputs[0].shape[1] // conv.groups
    words = channels // spec.per_word
    depth, panels = math.prod(conv.window.size) * words, tile.panels(filters)
    code = KernelCode(spec, conv.groups * panels * depth * tile.width, spec.integer)
    source, image = _padded(code, conv)

    row_tiles, parallel = _row_tiles(spec, conv, tile), spec.out.size * depth >= 16 * SERIAL_BELOW
    with tiles.each_tile(code, [conv.groups], row_tiles, panels, tiling.block, parallel) as place:
        (group,), row_tile, panel, turn = place
        pixel, offsets = (_run_in_row if conv.transposed else _run)(code, conv, image, tile, row_tile)
        first, y, x = pixel(0)
        down, across = _taps(conv, 0, y), _taps(conv, 1, x)
        number = code.let(group * panels + panel)

        def place_of(row: Expr, column: Expr) -> list[Expr]:
            n, y, x = pixel(row)
            return [n, group * filters + column, y, x]

        for row, column in itertools.product(range(tile.rows), tile.lines(panel, filters)):
            code.expect(place_of(row, column), axis=1)
        sums = tiles.Sums(code, tile)
        with code.loop(down.count) as i, code.loop(across.count) as j, code.loop(words) as c:
            tap = (
                (down.weight + i * down.weight_step) * conv.window.size[1]
                + across.weight
                + j * across.weight_step
            )
            k = code.let(tap * words + c)
            if tiling.prefetch:
                sums.prefetch(code.weights, number, depth, k, turn, tiling.block)
            corner = down.source + i * down.source_step, across.source + j * across.source_step
            at = image.at([first, group * channels + c * spec.per_word, *corner])
            sums.step_packed(source, at, offsets, code.weights, number * depth + k)
        sums.finish(panel, filters, place_of, axis=1)
    return code.done()


def _run(code: KernelCode, conv: Conv, image: Access, tile: Tile, row_tile: Expr) -> _Run:
    (batch, _, height, width), (down, across) = code.spec.out.shape, conv.window.stride
    first = code.let(start_of(row_tile, tile.rows, batch * height * width))

    def pixel(row: Expr) -> list[Expr]:
        at = first + row
        return [code.let(each) for each in (at // (height * width), at // width % height, at % width)]

    if width % tile.rows == 0:
        n, y, x = pixel(0)
        return lambda row: [n, y, x + row], tile.spaced(image.strides[3] * across)
    starts = [image.at([n, 0, y * down, x * across]) for n, y, x in map(pixel, range(tile.rows))]
    return pixel, [code.let(start - starts[0]) for start in starts]


def _run_in_row(code: KernelCode, conv: Conv, image: Access, tile: Tile, row_tile: Expr) -> _Run:
    (height, width), phases = code.spec.out.shape[2:], _phases(conv)
    runs = ceil_div(ceil_div(width, phases), tile.rows)
    line, phase = code.let(row_tile // (runs * phases)), code.let(row_tile // runs % phases)
    n, y = code.let(line // height), code.let(line % height)
    pixels = width // phases if width % phases == 0 else ceil_div(width - phase, phases)
    x = code.let(start_of(row_tile % runs, tile.rows, pixels) * phases + phase)
    return lambda row: [n, y, x + row * phases], tile.spaced(image.strides[3])


def _margins(spec: Spec, conv: Conv, axis: int) -> tuple[int, int]:
    """How far the taps reach before and after the image."""
    reached = [0, spec.inputs[0].shape[2 + axis] - 1]
    outs, period = range(spec.out.shape[2 + axis]), conv.window.stride[axis]
    for out in (*outs[:period], *outs[-period:]):
        taps = _taps(conv, axis, out)
        if taps.count:
            reached += [taps.source, taps.source + (taps.count - 1) * taps.source_step]
    return -min(reached), max(reached) - reached[1]


def _padded(code: KernelCode, conv: Conv) -> tuple[Buffer, Access]:
    """The input with zeros around it, indexed as the input is.

    Every element is then used by each tap of each filter, so the copy costs far less than checking bounds.
    """
    source = code.spec.inputs[0]
    (top, bottom), (left, right) = (_margins(code.spec, conv, axis) for axis in (0, 1))
    if not (top or bottom or left or right):
        return code.inputs[0], source
    batch, channels, height, width = source.shape
    order = (0, 2, 3, 1) if source.strides[1] == 1 else (0, 2, 1, 3)  # copy along the input's own runs
    whole = Access.dense((batch, channels, top + height + bottom, left + width + right), order)
    image = Access(whole.size, whole.shape, whole.strides, whole.at([0, 0, top, left]))
    padded = code.scratch(whole.size, source.dtype)
    with code.grid(batch, whole.shape[2], parallel=whole.size >= SERIAL_BELOW) as (n, row):
        for start, lanes in code.strips(channels * whole.shape[3], _COPY_LANES):
            code.store(padded, whole.at([n, 0, row, 0]) + start, splat(0, lanes, source.dtype))
        y = index(row - top)
        with code.when((y >= 0) & (y < height)), code.loop(source.shape[order[2]]) as outer:
            for start, lanes in code.strips(source.shape[order[3]], _COPY_LANES):
                at = [n, start, y, outer] if order[3] == 1 else [n, outer, y, start]
                code.store(padded, image.at(at), code.stored(at, order[3], lanes))
    return padded, image
