"""Kernels that write into a language model's cache, which is among their inputs."""

import functools
import math

from tvm import tirx

from orchestrator.compiler.graph.specs import Append, Attend, Spec
from orchestrator.compiler.schedules.backend import PrimFunc
from orchestrator.compiler.schedules.cpu.code import Buffer, Expr, fma, greatest, lanes_of, least, load, splat
from orchestrator.compiler.schedules.cpu.functions import exp, maximum
from orchestrator.compiler.schedules.cpu.kernel import KernelCode
from orchestrator.compiler.schedules.cpu.machine import SERIAL_BELOW, Machine
from orchestrator.compiler.schedules.cpu.rows import Params

_AHEAD = 8  # keys; a cache comes from memory, as the weights have passed through since the last token


def _choose(kind: type, spec: Spec, machine: Machine) -> Params | None:
    return Params(math.gcd(machine.lanes, spec.inputs[0].shape[-1])) if isinstance(spec.core, kind) else None


choose_append = functools.partial(_choose, Append)
choose_attend = functools.partial(_choose, Attend)


def emit_append(spec: Spec, params: Params) -> PrimFunc:
    code, (new, _, cache) = KernelCode(spec), spec.inputs
    position = _position(code, 1, cache.shape[2] - new.shape[2])
    with code.grid(*new.shape[:3], parallel=math.prod(new.shape) >= SERIAL_BELOW) as (b, head, token):
        for at, lanes in code.strips(new.shape[3], params.lanes):
            value = code.read([b, head, token, at], lanes=lanes)
            code.store(code.inputs[2], cache.at([b, head, position + token, at]), value)
    return code.done()


def emit_attend(spec: Spec, params: Params) -> PrimFunc:
    """A task is one head. Those that share keys all write the same new one, so none waits for another."""
    assert isinstance(spec.core, Attend)
    code, lanes, cache = KernelCode(spec), params.lanes, spec.inputs[4]
    (batch, heads, size), (_, shared, room, _) = spec.out.shape, cache.shape
    (keys, values), starts = code.inputs[4:6], range(0, size, lanes)
    position = _position(code, 3, room - 1)
    with code.grid(batch, heads, parallel=True) as (b, head):
        own, query = code.let(head // (heads // shared)), code.local(size)
        first = code.let(cache.at([b, own, 0, 0]))
        _rotate(code, 0, [b, head], position, query, 0)
        _rotate(code, 1, [b, own], position, keys, first + position * size)
        for at in starts:
            code.store(values, first + position * size + at, code.read([b, own, at], lanes=lanes, which=2))
        scores, top = code.scratch(room + lanes), code.variable(splat(-math.inf, 1))
        with code.loop(position + 1) as key:
            for at in starts[:: max(1, 16 // lanes)]:
                code.prefetch(keys, first + (key + _AHEAD) * size + at)
                code.prefetch(values, first + key * size + at)
            products = (load(query, at, lanes) * load(keys, first + key * size + at, lanes) for at in starts)
            score = code.let(_sum(code, functools.reduce(tirx.Add, products)) * spec.core.scale)
            code.store(scores, key, score)
            top.set(maximum(score, top.get()))
        code.store(scores, position + 1, splat(-math.inf, lanes))
        total = code.variable(splat(0, lanes))
        with code.loop(position // lanes + 1) as i:
            weights = code.let(exp(code, load(scores, i * lanes, lanes) - splat(top.get(), lanes)))
            code.store(scores, i * lanes, weights)
            total.set(total.get() + weights)
        sums = [code.variable(splat(0, lanes)) for _ in starts]
        with code.loop(position + 1) as key:
            weight = code.let(load(scores, key, lanes, stride=0))
            for at, each in zip(starts, sums, strict=True):
                each.set(fma(weight, load(values, first + key * size + at, lanes), each.get()))
        whole = code.let(splat(_sum(code, total.get()), lanes))
        for at, each in zip(starts, sums, strict=True):
            code.finish(each.get() / whole, [b, head, at])
    return code.done()


def _position(code: KernelCode, which: int, last: int) -> Expr:
    """One that is out of range must at least not touch other memory."""
    return code.let(least(greatest(code.stored([0], which=which), 0), last))


def _rotate(code: KernelCode, which: int, head: list[Expr], position: Expr, to: Buffer, start: Expr) -> None:
    """Copy a head, with its first pairs turned by the tables, if there are any."""
    spec = code.spec
    assert isinstance(spec.core, Attend)
    pairs = spec.inputs[6].shape[1] if spec.inputs[6:] else 0
    with code.loop(spec.out.shape[-1] - 2 * pairs) as i:
        code.store(to, start + 2 * pairs + i, code.read([*head, 2 * pairs + i], which=which))
    if pairs:
        with code.loop(pairs) as i:
            places = (2 * i, 2 * i + 1) if spec.core.interleaved else (i, i + pairs)
            x, y = (code.let(code.read([*head, at], which=which)) for at in places)
            cos, sin = (code.let(code.read([position, i], which=table)) for table in (6, 7))
            for at, value in zip(places, (x * cos - y * sin, y * cos + x * sin), strict=True):
                code.store(to, start + at, value)


def _sum(code: KernelCode, vector: Expr) -> Expr:
    while (lanes := lanes_of(vector := code.let(vector))) > 1:
        low, high = (tirx.Shuffle([vector], list(range(i, i + lanes // 2))) for i in (0, lanes // 2))
        vector = low + high
    return vector
