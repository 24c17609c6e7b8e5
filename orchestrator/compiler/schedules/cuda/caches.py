"""Kernels that write into a language model's cache, which is among their inputs."""

import math
from dataclasses import dataclass

from orchestrator.compiler.graph.specs import Append, Attend, Spec
from orchestrator.compiler.schedules.backend import PrimFunc
from orchestrator.compiler.schedules.cuda.kernel import SELF, at, digits, finish, kernel, number
from orchestrator.compiler.schedules.cuda.machine import Machine, ceil_div, power_of_two

_THREADS = 256
_HELD = 4  # keys whose loads a thread has under way at once
_MAX_SPLITS = 16


@dataclass(frozen=True)
class Params:
    splits: int  # blocks that share a head's keys


def choose_append(spec: Spec, machine: Machine) -> Params | None:
    return Params(1) if isinstance(spec.core, Append) else None


def emit_append(spec: Spec, _: Params) -> PrimFunc:
    new, _position, cache = spec.inputs
    b, head, token, i = index = digits("thread", new.shape)
    body = f"""
  const unsigned thread = blockIdx.x * {_THREADS} + threadIdx.x;
  if (thread >= {math.prod(new.shape)}u) return;
  const int position = {_clamped("input1", cache.shape[2] - new.shape[2])};
  narrow(input2[{at(cache, [b, head, f"position + {token}", i])}], widen(input0[{at(new, index)}]));"""
    return kernel(spec, body, ceil_div(math.prod(new.shape), _THREADS), _THREADS, written=(2,))


def choose_attend(spec: Spec, machine: Machine) -> Params | None:
    if not isinstance(spec.core, Attend):
        return None
    turns = ceil_div(spec.inputs[4].shape[2], _HELD * _THREADS // _team(spec)[1])
    return Params(min(turns, _MAX_SPLITS, ceil_div(2 * machine.processors, math.prod(spec.out.shape[:2]))))


def emit_attend(spec: Spec, p: Params) -> PrimFunc:
    core = spec.core
    assert isinstance(core, Attend)
    (batch, heads, size), cache, (lanes, team) = spec.out.shape, spec.inputs[4], _team(spec)
    group, pairs = heads // cache.shape[1], spec.inputs[6].shape[1] if spec.inputs[6:] else 0

    def side(which: int, head: str, turned: bool) -> str:
        def x(i: str) -> str:
            return f"widen(input{which}[{at(spec.inputs[which], ['b', head, i])}])"

        if not (turned and pairs):
            return f"[=](int i) {{ return {x('i')}; }}"
        pair, second = ("i / 2", "i % 2") if core.interleaved else (f"i % {pairs}", f"i / {pairs}")
        cos, sin = (f"widen(input{n}[{at(spec.inputs[n], ['position', pair])}])" for n in (6, 7))
        other = x("i ^ 1" if core.interleaved else f"(i + {pairs}) % {2 * pairs}")
        rotated = f"{x('i')} * {cos} + ({second} ? 1 : -1) * {other} * {sin}"
        kept = f"i >= {2 * pairs} ? {x('i')} : " if 2 * pairs < size else ""
        return f"[=](int i) {{ return {kept}{rotated}; }}"

    before = f"""__device__ Floats<{lanes}> {SELF}_sums[{batch * heads}][{p.splits * team}];
__device__ Floats<2> {SELF}_scales[{batch * heads}][{p.splits}];
__device__ unsigned {SELF}_arrivals[{batch * heads}];"""
    body = f"""
  const unsigned z = blockIdx.x / {p.splits}, b = z / {heads}, head = z % {heads}, own = head / {group};
  const int position = {_clamped("input3", cache.shape[2] - 1)}, first = {at(cache, ["b", "own", "0", "0"])};
  attend_to_cache<{size}, {lanes}, {team}, {_THREADS}, {_HELD}, {p.splits}>(
    position, {number(core.scale)}, head % {group} == 0, input4 + first, input5 + first,
    {SELF}_sums[z], {SELF}_scales[z], {SELF}_arrivals + z,
    {side(0, "head", True)},
    {side(1, "own", True)},
    {side(2, "own", False)},
    [=](Floats<{lanes}> value, int i) {finish(spec, "value", ["b", "head", "i"], -1, lanes)});"""
    return kernel(
        spec,
        body,
        batch * heads * p.splits,
        _THREADS,
        shared=4 * _THREADS * (lanes + 2),
        before=before,
        headers=["caches.cuh"],
        written=(4, 5),
    )


def _team(spec: Spec) -> tuple[int, int]:
    """The lanes of a thread's vector, and the threads that share a key."""
    size = spec.out.shape[-1]
    lanes = math.gcd(size, 4 if size <= 128 else 8)
    return lanes, power_of_two(size // lanes)


def _clamped(position: str, last: int) -> str:
    """One that is out of range must at least not touch other memory."""
    return f"min(max({position}[0], 0LL), {last}LL)"
