"""How a product is cut into blocks and threads, and which cut suits a shape. No TVM, no source."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.compiler.schedules.cuda.machine import MAX_THREADS, PORTABLE_SHARED, Machine, ceil_div

_REGISTERS = 65536  # of a multiprocessor
_MAX_HELD = 64  # registers in which a thread holds the next step


@dataclass(frozen=True)
class Problem:
    """`count` products of (rows, depth) by (depth, columns)."""

    count: int
    rows: int
    columns: int
    depth: int
    left_lanes: int  # elements that one load can take
    right_lanes: int
    direct: bool  # both sides are whole vectors of halves or words, which can be copied as they are
    words: bool = False  # each element is four quantized values along the depth


@dataclass(frozen=True)
class Tiling:
    rows: int  # of a block's tile
    columns: int
    depth: int  # of a step
    part_rows: int  # of a thread's sums; on tensor cores, of a warp's
    part_columns: int
    slices: int  # groups of threads that share a step
    splits: int  # blocks that share a tile's steps
    stages: int  # steps in shared memory at once; above 2, they are copied asynchronously
    tensor_cores: bool
    half: bool  # the weights are stored in half precision

    @property
    def wide(self) -> bool:
        """Whether tensor cores take words: quantized values, or TF32."""
        return self.tensor_cores and not self.half

    @property
    def threads(self) -> int:
        parts = (self.rows // self.part_rows) * (self.columns // self.part_columns)
        return parts * self.slices * (32 if self.tensor_cores else 1)

    @property
    def shared(self) -> int:
        """Bytes. The stages, with padded rows, and later the sums, lie in the same memory."""
        pad, size = (8, 2) if self.tensor_cores and self.half else (4, 4)
        stage = self.rows * (self.depth + pad) + self.depth * (self.columns + pad)
        return max(self.stages * stage * size, self.slices * self.rows * (self.columns + 4) * 4)

    def tiles(self, problem: Problem) -> int:
        return problem.count * ceil_div(problem.rows, self.rows) * ceil_div(problem.columns, self.columns)

    def steps(self, problem: Problem) -> int:
        """Of one block."""
        return ceil_div(ceil_div(problem.depth, self.depth), self.splits)

    def loads(self, problem: Problem) -> tuple[int, int]:
        """Of one thread in one step, for each side."""
        left, right = self.rows * self.depth // problem.left_lanes, self.columns * self.depth
        return ceil_div(left, self.threads), ceil_div(right // problem.right_lanes, self.threads)

    def held(self, problem: Problem) -> int:
        """Registers for the next step, and for where it lies."""
        left, right = self.loads(problem)
        return left * (min(problem.left_lanes, 4) + 1) + right * min(problem.right_lanes, 4)

    def resident(self, problem: Problem) -> int:
        """The blocks that a multiprocessor has registers for. The compiler is held to it."""
        sums, edges = self.part_rows * self.part_columns, self.part_rows + self.part_columns
        need = sums // 32 + edges // 2 if self.tensor_cores else sums + 3 * edges
        need += 36 + self.held(problem) // (2 if self.stages > 2 else 1)
        warps = _REGISTERS // 4 // (32 * 8 * ceil_div(need, 8))  # in each quarter of the multiprocessor
        return min(warps * 4 * 32, MAX_THREADS) // self.threads


@dataclass(frozen=True)
class Costs:
    """Cycles of a multiprocessor."""

    product: float  # for each multiplication
    fragment: float  # for each element read from shared memory
    load: float  # for each load from global memory
    idle: float  # warps that it takes to reach half the peak rate
    byte: float  # for each byte loaded
    result: float  # for each element of a tile
    slice: float  # the same, for each slice
    step: float  # the wait for a step's loads
    barrier: float  # more, with a single stage
    own_load: float  # more, for each of a thread's loads
    start: float  # the wait at a block's start and end
    own_result: float  # more, for each of a thread's results
    join: float  # for splitting at all
    partial: float  # for each element that the last block adds
    spilled: float  # for each element that a block leaves for it
    overlap: float  # work and waits add up at 1, and hide each other more as it grows


_THREAD_COSTS = Costs(0.008, 0.012, 0.08, 2, 0.02, 0.09, 0.03, 600, 60, 20, 1500, 10, 2500, 0.08, 0.1, 2)
_WARP_COSTS = Costs(0.0004, 0.012, 0.08, 2, 0.025, 0.09, 0.03, 600, 60, 20, 1500, 10, 2500, 0.08, 0.1, 2)

# (rows, columns, part_rows, part_columns)
_THREAD_TILES = (
    *((128, 64, 8, 8), (112, 64, 7, 8), (64, 128, 8, 8), (56, 128, 7, 8), (64, 64, 8, 8), (56, 64, 7, 8)),
    *((128, 64, 8, 4), (64, 64, 8, 4), (56, 64, 7, 4), (128, 32, 8, 4), (64, 32, 8, 4), (56, 32, 7, 4)),
    *((64, 64, 4, 4), (32, 64, 4, 4), (64, 32, 4, 4), (32, 32, 4, 4), (64, 16, 4, 4), (16, 32, 4, 4)),
    *((32, 16, 4, 4), (16, 32, 2, 4), (16, 16, 2, 4), (128, 4, 1, 4), (4, 32, 1, 4), (1, 32, 1, 4)),
)
_WARP_TILES = (
    *((128, 128, 64, 64), (128, 128, 64, 32), (128, 64, 64, 32), (128, 64, 32, 32), (64, 128, 32, 64)),
    *((64, 64, 32, 32), (128, 32, 32, 32), (64, 32, 32, 32), (32, 64, 32, 32), (32, 32, 32, 32)),
    *((64, 32, 16, 32), (32, 64, 16, 32), (32, 32, 16, 16), (16, 32, 16, 16), (64, 16, 16, 16)),
    *((32, 16, 16, 16), (16, 16, 16, 16)),
)


def candidates(problem: Problem, machine: Machine) -> Iterator[Tiling]:
    """Every tiling that is valid on the machine and not plainly wasteful: the space for a search."""
    tensor = machine.capability >= 75 if problem.words else machine.tensor_cores or machine.tf32
    half = machine.half and not problem.words
    stages = (3, 4) if tensor and problem.direct and machine.capability >= 80 else (1, 2)
    shares = (4, 8, 16, 32) if not tensor else (16, 32, 64) if half else (8, 16, 32)
    slices = (1, 2, 4, 8) if tensor else (1, 2, 4, 8, 16, 32)
    room = machine.shared if tensor else PORTABLE_SHARED
    for (rows, columns, *part), share, cut, stage in itertools.product(
        _WARP_TILES if tensor else _THREAD_TILES, shares, slices, stages
    ):
        depth = share * cut
        if depth < 8 or depth >= 2 * max(problem.depth, 16):
            continue
        for splits in (1, 2, 3, 4, 6, 8, 12, 16):
            tiling = Tiling(rows, columns, depth, part[0], part[1], cut, splits, stage, tensor, half)
            if tiling.threads < 64 or tiling.shared > room:
                break
            if tiling.held(problem) > _MAX_HELD or not tiling.resident(problem):
                break
            if splits > 1 and tiling.tiles(problem) * splits > 8 * machine.processors:
                break
            if (splits - 1) * tiling.steps(problem) * depth < problem.depth:  # else a block has no work
                yield tiling


@functools.cache
def choose(problem: Problem, machine: Machine) -> Tiling:
    return min(candidates(problem, machine), key=lambda tiling: cycles(problem, tiling, machine))


@functools.lru_cache(256)
def ranked(problem: Problem, machine: Machine) -> tuple[Tiling, ...]:
    return tuple(sorted(candidates(problem, machine), key=lambda tiling: cycles(problem, tiling, machine)))


def cycles(problem: Problem, t: Tiling, machine: Machine, costs: Costs | None = None) -> float:
    """An estimate of the kernel's time: the work of the busiest multiprocessor, against its waits.

    Its blocks run in waves, and a last wave of few blocks has little to hide its waits behind.
    """
    c, steps = costs or (_WARP_COSTS if t.tensor_cores else _THREAD_COSTS), t.steps(problem)
    blocks = ceil_div(t.tiles(problem) * t.splits, machine.processors)
    resident = min(blocks, t.resident(problem), max(machine.pool // (t.shared + 1024), 1))
    area, loads = t.rows * t.columns, sum(t.loads(problem))
    issue = area * t.depth * (c.product + c.fragment * (1 / t.part_rows + 1 / t.part_columns))
    issue *= 2 if t.wide else 1  # a word is as much work as two halves
    issue += c.load * loads * t.threads
    traffic = c.byte * (t.rows + t.columns) * t.depth * (2 if t.half else 4)
    step = c.step / max(t.stages - 1, 1) + c.barrier * (t.stages == 1) + c.own_load * loads
    waits = steps * step + c.start + c.own_result * area / t.threads

    def wave(count: int) -> float:
        work = math.hypot(issue * (1 + c.idle * 32 / (count * t.threads)), traffic)
        busy = count * (steps * work + area * (c.result + c.slice * t.slices))
        return float((busy**c.overlap + waits**c.overlap) ** (1 / c.overlap))

    full, rest = divmod(blocks, resident)
    joining = (t.splits > 1) * (c.join + area * (c.partial * t.splits + c.spilled * blocks))
    return full * wave(resident) + (wave(rest) if rest else 0) + joining
