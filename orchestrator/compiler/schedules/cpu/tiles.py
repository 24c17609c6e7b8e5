"""The register tile at the heart of matrix products and convolutions.

A tile is a few rows by a few vectors of columns. Each step of the reduction loads one row of a panel of
weights, and multiplies it by one scalar from each row of the left side.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass

import numpy as np
from tvm import tirx

from orchestrator.compiler.graph.ir import Array
from orchestrator.compiler.graph.specs import WORD
from orchestrator.compiler.schedules.backend import in_words
from orchestrator.compiler.schedules.cpu.code import (
    LINE,
    Buffer,
    Code,
    Expr,
    ceil_div,
    fma,
    load,
    splat,
    start_of,
)
from orchestrator.compiler.schedules.cpu.dots import DOTS
from orchestrator.compiler.schedules.cpu.kernel import KernelCode
from orchestrator.compiler.schedules.cpu.machine import Machine

_MAX_ROWS = 8  # more rows at a power-of-two stride evict each other from an 8-way cache
_MAX_VECTORS = 6
_LATENCY = 8  # independent sums that keep the multipliers busy
_PREFETCH_FROM = 32 * 1024  # floats; smaller weights arrive before it would matter
_SHARING_COST = 1.15  # at most, beside the best tile, for one that reads the weights in a step's layout


@dataclass(frozen=True)
class Tile:
    rows: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def layout(self) -> "Tile":
        """The tile by whose panels the weights are packed."""
        return self

    def start(self, panel: Expr, lines: int, line: Expr) -> Expr:
        """Where a line of a panel is in the packed weights."""
        return (panel * lines + line) * self.width

    def spaced(self, stride: int) -> list[int]:
        """Where each row starts, if they are evenly spaced."""
        return [row * stride for row in range(self.rows)]

    def lines(self, panel: Expr, columns: int) -> list[Expr]:
        """A column in each cache line of a panel's row."""
        return [
            self.column(panel, vector, columns)
            for vector in range(0, self.vectors, ceil_div(LINE, self.lanes))
        ]

    def panels(self, columns: int) -> int:
        return int(ceil_div(columns, self.width))

    def column(self, panel: Expr, vector: Expr, columns: int) -> Expr:
        """The first column of one of a panel's vectors."""
        if columns < self.lanes:
            return 0
        if columns < self.width:
            return start_of(vector, self.lanes, columns)
        return start_of(panel, self.width, columns) + vector * self.lanes

    def cost(self, rows: int, columns: int) -> float:
        """Roughly the time of one step of the reduction over a whole product, in vector multiplications."""
        loads = self.rows + self.vectors
        step = max(self.rows * self.vectors, loads, _LATENCY) + 0.15 * self.rows + 0.4 * self.vectors
        return float(ceil_div(rows, self.rows) * self.panels(columns) * step)


@dataclass(frozen=True)
class IntegerTile(Tile):
    dot: str  # a name in DOTS


@dataclass(frozen=True)
class Part(Tile):
    """A tile whose panels lie side by side, `parts` of them in each panel of another tile's weights."""

    parts: int

    @property
    def layout(self) -> Tile:
        return Tile(self.rows, self.vectors * self.parts, self.lanes)

    def start(self, panel: Expr, lines: int, line: Expr) -> Expr:
        return self.layout.start(panel // self.parts, lines, line) + panel % self.parts * self.width

    def panels(self, columns: int) -> int:
        return self.layout.panels(columns) * self.parts

    def column(self, panel: Expr, vector: Expr, columns: int) -> Expr:
        return self.layout.column(panel // self.parts, panel % self.parts * self.vectors + vector, columns)


@dataclass(frozen=True)
class IntegerPart(Part, IntegerTile):
    pass


@dataclass(frozen=True)
class Tiling:
    tile: Tile
    block: int  # row tiles that meet a panel before the next panel is taken
    prefetch: bool  # fetch the next panel meanwhile


def fitting_tiles(rows: int, columns: int, machine: Machine, max_rows: int = _MAX_ROWS) -> list[Tile]:
    """The tiles that fit the registers, by their estimated cost."""
    lanes = min(machine.lanes, 1 << (max(columns, 4 if machine.dot else 1) - 1).bit_length())
    tiles = [
        IntegerTile(height, vectors, lanes, machine.dot) if machine.dot else Tile(height, vectors, lanes)
        for height in range(1, min(rows, max_rows) + 1)
        for vectors in range(1, min(ceil_div(columns, lanes), _MAX_VECTORS) + 1)
        if (height + 1) * vectors + 1 <= machine.registers
    ]
    return sorted(tiles, key=lambda tile: tile.cost(rows, columns))


def choose_tile(rows: int, columns: int, machine: Machine) -> Tile:
    return fitting_tiles(rows, columns, machine)[0]


def sharing(best: Tile, rows: int, columns: int, machine: Machine, choose: Callable[..., Tile]) -> Tile:
    """For a language model's prompt, a tile that reads the weights as `choose` lays them out for a step.

    So they are in memory once, and a step loses nothing. It is `best` if no such tile comes near that.
    """
    if not 0 < machine.step_rows < rows:
        return best
    step = choose(machine.step_rows, columns, machine)
    found = [
        (IntegerPart if machine.dot else Part)(*astuple(tile), step.vectors // tile.vectors)  # type: ignore[call-arg]
        for tile in fitting_tiles(rows, columns, machine)
        if step.vectors % tile.vectors == 0 and step.width <= columns
    ]
    # A part that ends within a cache line fetches some of its neighbour too.
    part = min(found, key=lambda t: t.cost(rows, columns) * (1.05 if t.width % LINE else 1), default=best)
    near = part.cost(rows, columns) <= _SHARING_COST * best.cost(rows, columns)
    return part if near and best.vectors != step.vectors else best


def promising_tiles(rows: int, columns: int, machine: Machine) -> list[Tile]:
    tiles = fitting_tiles(rows, columns, machine, 2 * _MAX_ROWS)
    return [tile for tile in tiles if tile.cost(rows, columns) <= 1.5 * tiles[0].cost(rows, columns)][:10]


def block_sizes(row_tiles: int) -> list[int]:
    """Even cuts of the row tiles, from one block to one tile each."""
    return sorted({ceil_div(row_tiles, 1 << power) for power in range(row_tiles.bit_length() + 1)})


def variations(chosen: Sequence[tuple[Tiling, int]]) -> list[Tiling]:
    """Each tiling, given with its row tiles, under every block size, with and without prefetching."""
    ranked = [
        (
            rank + 2 * abs(math.log2(block / tiling.block)) + 2 * (prefetch != tiling.prefetch),
            Tiling(tiling.tile, block, prefetch),
        )
        for rank, (tiling, row_tiles) in enumerate(chosen)
        for block in sorted({tiling.block, *block_sizes(row_tiles)})
        for prefetch in (False, True)
    ]
    return [tiling for _, tiling in sorted(ranked, key=lambda pair: pair[0])]


def choose_tiling(tile: Tile, row_tiles: int, left: int, weights: int, out: int, machine: Machine) -> Tiling:
    """Keep one side in cache while the other streams by. `left`, `weights` and `out` are sizes.

    Threads divide the blocks first, and then the panels. Unless the weights outweigh the activations, the
    blocks come in pairs, so that a thread keeps to the rows that it wrote in the layer before.
    """
    if weights <= machine.cache // 3 and weights < left:
        return Tiling(tile, 1, prefetch=False)
    blocks = ceil_div(left, machine.cache * 2 // 3 if weights > left else machine.cache // 3)
    if machine.pass_rows and weights > 2 * machine.cache:  # each block fetches them from afar
        blocks = min(blocks, ceil_div(row_tiles, ceil_div(machine.pass_rows, tile.rows)))
    blocks += blocks % 2 if weights < left + out else 0
    return Tiling(tile, ceil_div(row_tiles, blocks), prefetch=weights >= _PREFETCH_FROM)


def pack_panels(matrices: Array, tile: Tile, per_word: int = 1) -> Array:
    """(..., depth, columns) → (..., panel, depth, tile.width). For integers, the depth is then in words."""
    matrices, tile = in_words(matrices, per_word) if per_word > 1 else matrices, tile.layout
    *outer, depth, columns = matrices.shape
    packed = np.zeros((*outer, tile.panels(columns), depth, tile.width), matrices.dtype)
    lanes = min(tile.lanes, columns)
    for panel, vector in np.ndindex(tile.panels(columns), tile.vectors):
        first, lane = tile.column(panel, vector, columns), vector * tile.lanes
        packed[..., panel, :, lane : lane + lanes] = matrices[..., first : first + lanes]
    return packed


@contextmanager
def each_tile(
    code: Code, outer: Sequence[int], row_tiles: int, panels: int, block: int, parallel: bool
) -> Iterator[tuple[list[Expr], Expr, Expr, Expr]]:
    """Visit (outer index, row tile, panel, turn within the block), a block of row tiles at a time."""
    with code.grid(*outer, ceil_div(row_tiles, block), panels, block, parallel=parallel) as index:
        *batch, group, panel, turn = index
        row_tile = code.let(group * block + turn)
        with code.when(row_tile < row_tiles if row_tiles % block else True):
            yield batch, row_tile, panel, turn


class Sums:
    """The accumulators of a tile."""

    def __init__(self, code: KernelCode, tile: Tile) -> None:
        self.code, self.tile = code, tile
        self.dtype = "int32" if isinstance(tile, IntegerTile) else "float32"
        zero = splat(0, tile.lanes, self.dtype)
        self.sums = [[code.variable(zero) for _ in range(tile.vectors)] for _ in range(tile.rows)]

    def step(
        self, left: Buffer, at: Expr, rows: Sequence[Expr], right: Buffer, starts: Sequence[Expr]
    ) -> None:
        """Add the outer product of `left`, at `at` plus each of `rows`, and `right`'s vectors at `starts`."""
        self.add(left, at, rows, [load(right, start, self.tile.lanes) for start in starts])

    def add(self, left: Buffer, at: Expr, rows: Sequence[Expr], vectors: Sequence[Expr]) -> None:
        """The same, with the vectors given."""
        code = self.code
        at, vectors = code.let(at), [code.let(each) for each in vectors]
        for row, sums in zip(rows, self.sums, strict=True):
            scalar = code.let(self._spread(left, at + row))
            for vector, total in zip(vectors, sums, strict=True):
                total.set(self._added(total.get(), scalar, vector))

    def _spread(self, left: Buffer, at: Expr) -> Expr:
        """A float, or a word of integers, in every lane."""
        if self.dtype == "float32":
            return load(left, at, self.tile.lanes, stride=0)
        dtype = str(left.ty.dtype)
        count = WORD // np.dtype(dtype).itemsize
        word = splat(tirx.reinterpret("int32", load(left, at, count)), self.tile.lanes)
        return tirx.reinterpret(f"{dtype}x{count * self.tile.lanes}", word)

    def _added(self, total: Expr, left: Expr, right: Expr) -> Expr:
        if not isinstance(self.tile, IntegerTile):
            return fma(left, right, total)
        return DOTS[self.tile.dot](total, left, tirx.reinterpret(str(left.ty.dtype).removeprefix("u"), right))

    def step_packed(self, left: Buffer, at: Expr, rows: Sequence[Expr], packed: Buffer, line: Expr) -> None:
        """The same, with the row numbered `line` of packed panels."""
        self.step_from(left, at, rows, packed, line * self.tile.width)

    def step_from(self, left: Buffer, at: Expr, rows: Sequence[Expr], right: Buffer, start: Expr) -> None:
        """The same, with vectors that follow each other from `start`."""
        start = self.code.let(start)
        self.step(left, at, rows, right, [start + v * self.tile.lanes for v in range(self.tile.vectors)])

    def prefetch(
        self, packed: Buffer, panel: Expr, steps: int, k: Expr, turn: Expr, turns: int, lines: int = 0
    ) -> None:
        """At step `k` of one of the `turns` over a panel, fetch a share of the panel after it.

        Spread so evenly, weights come from memory while the multipliers work, not while they wait.
        A panel has `lines`, if those are not as many as the `steps`.
        """
        tile, lines = self.tile, lines or steps
        if lines < steps or isinstance(tile, Part):  # a line at a time, since they need not be adjacent
            each = ceil_div(lines, turns)
            line = turn * each + (k >> (steps // each).bit_length() - 1)
            share, at = tile.width, self.code.let(tile.start(panel + 1, lines, line))
        else:
            share = ceil_div(lines * tile.width, turns * steps)
            at = self.code.let((panel + 1) * (lines * tile.width) + (turn * steps + k) * share)
        for offset in range(0, share, LINE):
            self.code.prefetch(packed, at + offset)

    def store(self, buffer: Buffer, at: Callable[[int, int], Expr]) -> None:
        for row, sums in enumerate(self.sums):
            for vector, total in enumerate(sums):
                self.code.store(buffer, at(row, vector), total.get())

    def finish(
        self, panel: Expr, columns: int, at: Callable[[Expr, Expr], list[Expr]], axis: int = -1
    ) -> None:
        """Store each result at its (row, column). It is a loop, so that a long formula is compiled seldom."""
        code, tile = self.code, self.tile
        spilled = code.local(tile.rows * tile.width, self.dtype)
        self.store(spilled, lambda row, vector: row * tile.width + vector * tile.lanes)
        together, joined, height = code.together(tile.lanes), 1, 1
        if columns >= tile.width and together > 1:
            joined, height = tile.vectors, max(together // tile.vectors, 1)
        elif columns >= tile.width and tile.vectors % 2 == 0:
            joined = 2  # they share the instructions that narrow them
        with code.loop(tile.vectors // joined) as part:
            column, lanes = code.let(tile.column(panel, part * joined, columns)), joined * tile.lanes
            for row, count in code.strips(tile.rows, height):
                value = load(spilled, row * tile.width + part * lanes, count * min(lanes, columns))
                code.finish_each(value, [at(row + i, column) for i in range(count)], axis)
