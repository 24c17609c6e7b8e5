"""3×3 convolution by Winograd's F(4×4, 3×3) or F(2×2, 3×3).

The image is cut into patches. Each is transformed, multiplied point by point with the transformed filters,
which is one matrix product per point, and transformed back. That takes 4 or 2.25 times fewer
multiplications than the definition, for 4 or 1.8 times the weights.

At stride 2, the outer taps read every other pixel, and are a filter of two taps for F(4, 2) or F(2, 2). The
middle tap reads the pixels between, as they are. That takes 1.8 or 1.4 times fewer multiplications.

With int16 it is exact. The transforms are scaled to whole numbers, and the sums may wrap around, since the
scale is divided out modulo 2**32.
"""

from dataclasses import dataclass

import numpy as np
from tvm import tirx

from orchestrator.compiler.graph.ir import BYTES, Array
from orchestrator.compiler.graph.specs import Conv, Spec
from orchestrator.compiler.schedules.backend import PrimFunc
from orchestrator.compiler.schedules.cpu import tiles
from orchestrator.compiler.schedules.cpu.code import (
    LINE,
    Buffer,
    Expr,
    ceil_div,
    combine,
    greatest,
    index,
    lanes_of,
    least,
    load,
    splat,
    spread_pitch,
    start_of,
    type_of,
)
from orchestrator.compiler.schedules.cpu.kernel import KernelCode
from orchestrator.compiler.schedules.cpu.machine import Machine
from orchestrator.compiler.schedules.cpu.tiles import Tile
from orchestrator.compiler.schedules.winograd import interpolation, transformed_filters

_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 2, -2)}  # of interpolation, besides infinity
_DENOMINATORS = {2: 2, 4: 24}
_MOST_CHANNELS = 2**29 // (9 * 255 * 255)  # with which four times any integer sum fits an int32
_FETCH_COST = 9.6  # of a weight from memory, in multiplications of one lane
# Row tiles. Threads that share the stages of a block hand each other all that they transform, twice.
_FEWEST_PRIVATE = 8
_TRANSFORM_COST = 12  # of a vector into or out of the transformed domain, in vector multiplications


@dataclass(frozen=True)
class Params:
    size: int  # of a patch of outputs
    tile: Tile  # its rows are patches
    block: int  # row tiles that go through all three stages together
    private: bool  # each thread takes whole blocks; otherwise the threads share each stage of a block


def transforms(size: int, integer: bool = False, stride: int = 1) -> tuple[Array, Array, Array]:
    """The matrices for (input, filter, output).

    For integers all are whole, and the result is too large by the square of `_DENOMINATORS[size]`.
    At stride 2, the last `size` points are the middle tap's, and share the filter's last row.
    """
    if stride == 2:
        (data, filters, results, _), pixels = interpolation(_POINTS[size][:size], 2), np.eye(2 * size + 1)
        taps = np.vstack([filters @ np.eye(3)[::2], [0, 1, 0]])
        return np.vstack([data @ pixels[::2], pixels[1::2]]), taps, np.hstack([results, np.eye(size)])
    data, filters, results, scales = interpolation(_POINTS[size])
    if integer:
        filters, results = np.rint(filters * scales[:, None]), results * _DENOMINATORS[size] / scales
    return data, filters, results


def _stride(spec: Spec) -> int:
    assert isinstance(spec.core, Conv)
    return spec.core.window.stride[0]


def _side(spec: Spec, size: int) -> int:
    """Of the inputs of a patch, and of its points."""
    return (size - 1) * _stride(spec) + 3


def _patches(spec: Spec, size: int) -> tuple[int, int, int]:
    batch, _, height, width = spec.out.shape
    return batch, ceil_div(height, size), ceil_div(width, size)


def _sizes(spec: Spec, machine: Machine) -> list[int]:
    """Of the patches that suit."""
    conv, image = spec.core, spec.inputs[0]
    if not isinstance(conv, Conv) or conv.transposed or conv.groups > 1 or image.dtype in BYTES:
        return []
    plain = (conv.window.size, conv.window.dilation) == ((3, 3), (1, 1))
    plain &= conv.window.stride == (1, 1) or (conv.window.stride == (2, 2) and not spec.integer)
    if not plain or min(image.shape[1] // spec.per_word, spec.out.shape[1]) < max(machine.lanes, 16):
        return []
    return list(_POINTS) if conv.narrow or not spec.integer else [2] * (image.shape[1] <= _MOST_CHANNELS)


def space(spec: Spec, machine: Machine) -> list[Params]:
    ranked, machine = [], machine.multiplying(spec.inputs[0].dtype)
    for size in _sizes(spec, machine):
        count = int(np.prod(_patches(spec, size)))
        for rank, tile in enumerate(tiles.promising_tiles(count, spec.out.shape[1], machine)[:5]):
            row_tiles = ceil_div(count, tile.rows)
            for place, block in enumerate(reversed(tiles.block_sizes(row_tiles))):
                ranked.append((rank + place, Params(size, tile, block, False)))
            for block in (block for block in (1, 2, 4, 8) if 2 * block <= row_tiles):
                ranked.append((rank + block.bit_length(), Params(size, tile, block, True)))
    return [params for _, params in sorted(ranked, key=lambda pair: pair[0])]


def choose(spec: Spec, machine: Machine) -> Params | None:
    machine = machine.multiplying(spec.inputs[0].dtype)
    if not (sizes := _sizes(spec, machine)):
        return None
    channels, (batch, filters, height, width) = spec.inputs[0].shape[1] // spec.per_word, spec.out.shape

    def cost(points: int, products: float, transformed: int) -> float:
        compute, fetch = products * channels, _FETCH_COST * channels * filters / machine.lanes
        moves = _TRANSFORM_COST * transformed * (channels + filters) / machine.lanes
        return points * (max(compute, fetch) + 0.25 * min(compute, fetch) + moves)

    pixels = batch * height * width
    direct = tiles.choose_tile(pixels, filters, machine).cost(pixels, filters)
    best, lowest = None, cost(9, direct, 0)
    for size in sizes:
        count, points = int(np.prod(_patches(spec, size))), _side(spec, size) ** 2
        tile = tiles.choose_tile(count, filters, machine)
        if (estimate := cost(points, tile.cost(count, filters), count)) < lowest:
            row_tiles = ceil_div(count, tile.rows)
            private = points * channels * filters <= machine.cache and row_tiles >= _FEWEST_PRIVATE
            blocks = ceil_div(points * count * (channels + filters), 4 * machine.cache)
            best, lowest = (
                Params(size, tile, 1 if private else ceil_div(row_tiles, blocks), private),
                estimate,
            )
    return best


def pack(spec: Spec, params: Params, weights: Array) -> Array:
    matrix = transforms(params.size, spec.integer, _stride(spec))[1]
    return tiles.pack_panels(transformed_filters(matrix, weights), params.tile, spec.per_word)


@dataclass(frozen=True)
class _Stage:
    """Transformed values of a block, as (point, patch, channel)."""

    buffer: Buffer
    channels: int
    point_stride: int

    @classmethod
    def allocate(cls, code: KernelCode, points: int, patches: int, channels: int, dtype: str) -> "_Stage":
        stride = spread_pitch(patches * channels, 4 * LINE // np.dtype(dtype).itemsize)
        return cls(code.scratch(points * stride, dtype), channels, stride)

    def at(self, point: Expr, patch: Expr, channel: Expr) -> Expr:
        return point * self.point_stride + patch * self.channels + channel


def emit(spec: Spec, params: Params) -> PrimFunc:
    tile, side, shared = params.tile, _side(spec, params.size), not params.private
    points, taps = side**2, params.size + 2
    channels, filters = spec.inputs[0].shape[1], spec.out.shape[1]
    batch, down, across = _patches(spec, params.size)
    total, panels = batch * down * across, tile.panels(filters)
    count = min(params.block * tile.rows, total)
    depth, lanes = channels // spec.per_word, tile.lanes * spec.per_word
    code = KernelCode(spec, taps**2 * panels * depth * tile.width, spec.integer)

    def corner(patch: Expr) -> list[Expr]:
        place = patch // (down * across), patch // across % down * params.size, patch % across * params.size
        return [code.let(index(value)) for value in place]

    with code.loop(ceil_div(total, count), parallel=params.private) as block:
        first = code.let(start_of(block, count, total))
        data = _Stage.allocate(code, points, count, channels, spec.inputs[0].dtype)
        products = _Stage.allocate(code, points, count, filters, "int32" if spec.integer else "float32")
        with code.grid(count, ceil_div(channels, lanes), parallel=shared) as (patch, vector):
            channel = code.let(start_of(vector, lanes, channels))
            _transform_input(code, params, corner(first + patch), channel, data, patch)
        with code.grid(points, panels, params.block, parallel=shared) as (point, panel, turn):
            matrix = least(point // side, taps - 1) * taps + least(point % side, taps - 1)
            row, number = code.let(start_of(turn, tile.rows, count)), code.let(matrix * panels + panel)
            sums = tiles.Sums(code, tile)
            with code.loop(depth) as k:
                if shared:
                    sums.prefetch(code.weights, number, depth, k, turn, params.block)
                sums.step_packed(
                    data.buffer,
                    data.at(point, row, k * spec.per_word),
                    tile.spaced(channels),
                    code.weights,
                    number * depth + k,
                )
            sums.store(
                products.buffer, lambda r, v: products.at(point, row + r, tile.column(panel, v, filters))
            )
        with code.grid(count, ceil_div(filters, tile.lanes), parallel=shared) as (patch, vector):
            channel = code.let(start_of(vector, tile.lanes, filters))
            _transform_output(code, params, corner(first + patch), channel, products, patch)
    return code.done()


def _divided(total: Expr, divisor: int) -> Expr:
    """A multiple of `divisor`, known modulo 2**32, over it. The odd part of the divisor has an inverse."""
    shift, lanes = (divisor & -divisor).bit_length() - 1, lanes_of(total)
    inverse = np.uint32(pow(divisor >> shift, -1, 2**32)).view(np.int32)
    return (total * splat(int(inverse), lanes, "int32")) >> splat(shift, lanes, "int32")


def _transform_input(
    code: KernelCode, params: Params, corner: list[Expr], channel: Expr, data: _Stage, patch: Expr
) -> None:
    assert isinstance(code.spec.core, Conv)
    stride, dtype = _stride(code.spec), code.spec.inputs[0].dtype
    matrix, lanes = transforms(params.size, stride=stride)[0], params.tile.lanes * code.spec.per_word
    (height, width), (pad_y, pad_x) = code.spec.inputs[0].shape[2:], code.spec.core.window.before
    (n, top, left), side = corner, len(matrix)
    half = code.local(side * side * lanes, dtype)
    with code.loop(side) as i:
        y = code.let(top * stride + i - pad_y)
        row = code.let(least(greatest(y, 0), height - 1))
        pixels = []
        for j in range(side):
            x = code.let(left * stride + (j - pad_x))
            column = code.let(least(greatest(x, 0), width - 1))
            value = code.let(code.stored([n, channel, row, column], 1, lanes))
            inside = tirx.And(tirx.EQ(y, row), tirx.EQ(x, column))
            pixels.append(code.let(tirx.Select(inside, value, splat(0, lanes, dtype))))
        for j in range(side):
            code.store(half, (i * side + j) * lanes, combine(matrix[j], pixels))
    with code.loop(side) as j:
        values = [code.let(load(half, (i * side + j) * lanes, lanes)) for i in range(side)]
        for i in range(side):
            code.store(data.buffer, data.at(i * side + j, patch, channel), combine(matrix[i], values))


def _transform_output(
    code: KernelCode, params: Params, corner: list[Expr], channel: Expr, products: _Stage, patch: Expr
) -> None:
    size, side, lanes = params.size, _side(code.spec, params.size), params.tile.lanes
    integer, (height, width), (n, top, left) = code.spec.integer, code.spec.out.shape[2:], corner
    matrix = transforms(size, integer, _stride(code.spec))[2]
    half = code.local(size * side * lanes, type_of(products.buffer))
    with code.loop(side) as j:
        values = [
            code.let(load(products.buffer, products.at(i * side + j, patch, channel), lanes))
            for i in range(side)
        ]
        for i in range(size):
            code.store(half, (i * side + j) * lanes, combine(matrix[i], values))
    with code.loop(least(size, height - top) if height % size else size) as i:
        values = [code.let(load(half, (i * side + j) * lanes, lanes)) for j in range(side)]
        for j in range(size):
            with code.when(left + j < width if 0 < width % size <= j else True):
                total = combine(matrix[j], values)
                total = _divided(total, _DENOMINATORS[size] ** 2) if integer else total
                code.finish(total, [n, channel, top + i, left + j], axis=1)
