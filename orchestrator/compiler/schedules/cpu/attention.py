"""Attention for a panel of queries at a time, whose scores stay in cache.

Each lane has a query of its own. So the softmax needs no sum across lanes, and keys and values, which are
the scalars of both products, are read in whatever layout they have.
"""

import math
from collections.abc import Sequence

import numpy as np
from tvm import tirx

from orchestrator.compiler.graph.access import Access
from orchestrator.compiler.graph.specs import Attention, Spec
from orchestrator.compiler.schedules.backend import PrimFunc
from orchestrator.compiler.schedules.cpu import tiles
from orchestrator.compiler.schedules.cpu.code import (
    LINE,
    Expr,
    cast,
    ceil_div,
    index,
    least,
    load,
    splat,
    start_of,
)
from orchestrator.compiler.schedules.cpu.functions import exp, maximum
from orchestrator.compiler.schedules.cpu.kernel import KernelCode
from orchestrator.compiler.schedules.cpu.machine import Machine
from orchestrator.compiler.schedules.cpu.tiles import Tile

_RUN = 64  # keys whose weights and values are in the first-level cache together
_AHEAD = 16  # keys by which prefetches lead


def choose(spec: Spec, machine: Machine) -> Tile | None:
    return next(iter(space(spec, machine)), None)


def space(spec: Spec, machine: Machine) -> list[Tile]:
    if not isinstance(spec.core, Attention):
        return []
    return tiles.promising_tiles(min(spec.inputs[2].shape[-2:]), spec.out.shape[-2], machine)


def emit(spec: Spec, tile: Tile) -> PrimFunc:
    core, code, lanes = spec.core, KernelCode(spec), tile.lanes
    assert isinstance(core, Attention)
    (*batch, queries, value_size), (keys, size) = spec.out.shape, spec.inputs[1].shape[-2:]
    count, panels, parts = math.prod(batch), tile.panels(queries), ceil_div(value_size, tile.rows)

    def at(which: int, row: Expr, column: Expr) -> list[Expr]:
        return [*_digits(number, spec.accesses[which]), row, column]

    def expect(which: int, key: Expr) -> None:
        access = spec.inputs[which]
        for column in range(0, access.shape[-1], LINE) if access.strides[-1] == 1 else ():
            code.prefetch(code.inputs[which], access.at(at(which, key, column)))

    with code.grid(count, panels, parallel=count * panels > 1) as (number, panel):
        firsts = [code.let(tile.column(panel, v, queries)) for v in range(tile.vectors)]
        seen = code.let(least(firsts[-1] + lanes + core.ahead, keys)) if core.causal else keys
        turned, scores = code.scratch(size * tile.width), code.scratch(keys * tile.width)
        mixed = code.scratch(parts * tile.rows * tile.width)
        with code.loop(size) as k:
            for v, first in enumerate(firsts):
                scaled = code.read(at(0, first, k), -2, lanes) * splat(core.scale, lanes)
                code.store(turned, k * tile.width + v * lanes, scaled)

        with code.loop(ceil_div(seen, tile.rows)) as step:
            key, sums, access = (
                code.let(start_of(step, tile.rows, keys)),
                tiles.Sums(code, tile),
                spec.inputs[1],
            )
            for row in range(tile.rows):
                expect(1, key + row + _AHEAD)
            with code.loop(size) as k:
                sums.step_packed(
                    code.inputs[1], access.at(at(1, key, k)), tile.spaced(access.strides[-2]), turned, k
                )
            sums.store(scores, lambda row, v: (key + row) * tile.width + v * lanes)

        tops = [code.variable(splat(-math.inf, lanes)) for _ in firsts]
        with code.loop(seen) as key:
            for v, (first, top) in enumerate(zip(firsts, tops, strict=True)):
                given = [code.read(at(i, first, key), -2, lanes, i) for i in range(3, len(spec.inputs))]
                score = code.evaluate(core.formula, load(scores, key * tile.width + v * lanes, lanes), given)
                if core.causal:
                    ahead = splat(cast(index(key - first - core.ahead), "int32"), lanes)
                    score = tirx.Select(tirx.Ramp(0, 1, lanes) < ahead, splat(-math.inf, lanes), score)
                top.set(maximum(score := code.let(score), top.get()))
                if core.formula or core.causal:
                    code.store(scores, key * tile.width + v * lanes, score)

        totals = [code.variable(splat(0, lanes)) for _ in firsts]
        with code.loop(parts * tile.rows * tile.vectors) as i:
            code.store(mixed, i * lanes, splat(0, lanes))
        with code.loop(ceil_div(seen, _RUN)) as run:
            length, access = code.let(least(seen - run * _RUN, _RUN)), spec.inputs[2]
            with code.loop(length) as i:
                expect(2, run * _RUN + i)
                for v, (top, total) in enumerate(zip(tops, totals, strict=True)):
                    place = (run * _RUN + i) * tile.width + v * lanes
                    code.store(
                        scores, place, weight := code.let(exp(code, load(scores, place, lanes) - top.get()))
                    )
                    total.set(total.get() + weight)
            with code.loop(parts) as part:
                column, sums = code.let(start_of(part, tile.rows, value_size)), tiles.Sums(code, tile)
                with code.loop(length) as i:
                    start = access.at(at(2, run * _RUN + i, column))
                    sums.step_packed(
                        code.inputs[2], start, tile.spaced(access.strides[-1]), scores, run * _RUN + i
                    )
                for row, v in np.ndindex(tile.rows, tile.vectors):
                    place = (part * tile.rows + row) * tile.width + v * lanes
                    code.store(mixed, place, load(mixed, place, lanes) + sums.sums[row][v].get())

        with code.grid(parts, tile.rows) as (part, row):
            for v, (first, total) in enumerate(zip(firsts, totals, strict=True)):
                value = load(mixed, (part * tile.rows + row) * tile.width + v * lanes, lanes) / total.get()
                value = (
                    tirx.Select(total.get() > splat(0, lanes), value, splat(0, lanes))
                    if core.guarded
                    else value
                )
                code.finish(value, at(-1, first, start_of(part, tile.rows, value_size) + row), -2)
    return code.done()


def _digits(number: Expr, access: Access) -> Sequence[Expr]:
    """The index of a matrix in a stack."""
    shape = access.shape[:-2]
    return [number // math.prod(shape[axis + 1 :]) % extent for axis, extent in enumerate(shape)]
