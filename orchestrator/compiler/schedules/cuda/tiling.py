"""How a product is cut into blocks and threads, and which cut suits a shape. No TVM, no source."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.compiler.schedules.cuda.machine import PORTABLE_SHARED, Machine, ceil_div

_MAX_THREADS = 512  # more would leave a thread too few registers for its sums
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
    direct: bool  # both sides are whole vectors of halves, which can be copied as they are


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
    def threads(self) -> int:
        parts = (self.rows // self.part_rows) * (self.columns // self.part_columns)
        return parts * self.slices * (32 if self.tensor_cores else 1)

    @property
    def shared(self) -> int:
        """Bytes. The stages, with padded rows, and later the sums, lie in the same memory."""
        pad, size = (8, 2) if self.tensor_cores else (4, 4)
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
    tensor = machine.tensor_cores
    stages = (3, 4) if tensor and problem.direct and machine.capability >= 80 else (1, 2)
    shares = (16, 32, 64) if tensor else (4, 8, 16, 32)
    slices = (1, 2, 4, 8) if tensor else (1, 2, 4, 8, 16, 32)
    room = machine.shared if tensor else PORTABLE_SHARED
    for (rows, columns, *part), share, cut, stage in itertools.product(
        _WARP_TILES if tensor else _THREAD_TILES, shares, slices, stages
    ):
        depth = share * cut
        if depth < 8 or depth >= 2 * max(problem.depth, 16):
            continue
        for splits in (1, 2, 3, 4, 6, 8, 12, 16):
            tiling = Tiling(rows, columns, depth, part[0], part[1], cut, splits, stage, tensor, machine.half)
            left, right = tiling.loads(problem)
            held = left * max(min(problem.left_lanes, 4), 2) + right * min(problem.right_lanes, 4)
            if not 64 <= tiling.threads <= _MAX_THREADS or tiling.shared > room or held > _MAX_HELD:
                break
            if splits > 1 and tiling.tiles(problem) * splits > 8 * machine.processors:
                break
            if (splits - 1) * tiling.steps(problem) * depth < problem.depth:  # else a block has no work
                yield tiling


@functools.cache
def choose(problem: Problem, machine: Machine) -> Tiling:
    return min(candidates(problem, machine), key=lambda tiling: cycles(problem, tiling, machine))


def cycles(problem: Problem, tiling: Tiling, machine: Machine) -> float:
    """An estimate of the kernel's time."""
    t, steps = tiling, tiling.steps(problem)
    blocks = ceil_div(t.tiles(problem) * t.splits, machine.processors)
    sums = t.part_rows * t.part_columns // (32 if t.tensor_cores else 1)
    resident = max(1, min(blocks, 65536 // (t.threads * (2 * sums + 40)), machine.shared // t.shared))
    volume = t.rows * t.columns * t.depth
    reads = 1 / t.part_rows + 1 / t.part_columns
    work = volume * (1 / 2500 + reads / 64) if t.tensor_cores else volume / 128 * (1 + 1.5 * reads)
    work += sum(t.loads(problem)) * t.threads / 128 * 10
    work /= min(1, resident * t.threads / 256) ** 0.7
    traffic = (t.rows + t.columns) * t.depth * (2 if t.half else 4) / 40
    busy = blocks * (steps * max(work, traffic) + t.rows * t.columns * (t.slices + 3) / 32)
    waits = ceil_div(blocks, resident) * (steps * (600 if t.stages < 3 else 600 / t.stages) + 1500)
    return (busy**2 + waits**2) ** 0.5 + (t.splits > 1) * (2500 + t.splits * t.rows * t.columns / 12)
