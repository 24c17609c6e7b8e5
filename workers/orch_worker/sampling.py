"""The measuring function: the same steps for every runtime and every kind of worker."""

import contextlib
import functools
import hashlib
import io
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import numpy.typing as npt

from orch_worker.protocol import RoundReply, RoundRequest

Array = npt.NDArray[Any]
Watcher = Callable[[str], contextlib.AbstractContextManager[Any]]
Turns = Callable[[int], Iterator[None]]  # given the most bursts that are of use, it yields at each turn

SHORTEST_SAMPLE_S = 10e-6  # below this, reading the clock is a visible part of the time
MAX_SAMPLES = 2000
_SLOW_CALL_S = 1.0  # a call this long is its own warm-up, and one sample of it is worth a round
_PHASE_REPEATS = 5
FLUSH_BYTES = 128 << 20  # more than the last-level cache of the devices that we know
_MAX_COLD_SAMPLES = 20
_STEADY_WINDOWS = 20
BURST_S = 0.005  # shorter than the spells in which a shared machine keeps one speed
_LEAD_IN_S = 0.002  # untimed, to win back the caches and wake the threads
_MAX_BURST_SAMPLES = 40
_INTERRUPTED_S = 0.02  # what a call of under BURST_S may seem to take on a busy core
_SHORTEST_NETTED_S = 0.0005  # most shorter calls escape the scheduler, and reading clocks would slow them


@dataclass(frozen=True)
class Setting:
    runtime: str
    threads: int
    gpu: bool  # the leased card is then device 0, and the only one
    precision: str
    cache: Path  # a folder that lasts for the lease
    gpu_api: str | None = None  # opencl or vulkan, for an artifact that runs on one
    program: bool = False  # the model is in the runtime's own format
    exact: bool = False  # take slower 8-bit kernels that cannot overflow


class Loaded(Protocol):
    """A model on its device, with its weights and inputs. Each call returns once the device is idle."""

    facts: dict[str, str | bool]  # stored with the run
    untimed_calls: int  # that `time` makes of its own accord, before the first sample
    before_sample: Callable[[], object] | None  # for `time` to call, untimed, on a CPU with warm caches

    def copy_in(self) -> None: ...
    def run(self) -> None: ...
    def copy_out(self) -> list[Array]: ...
    def time(self, number: int, repeat: int, cold: bool = False) -> Sequence[float]:
        """`repeat` samples, each the mean seconds of `number` calls. `cold` flushes caches before each."""


def plan(call_s: float, sample_s: float) -> tuple[int, int]:
    """The calls in each sample, and the samples, that fill `sample_s`."""
    call_s = max(call_s, 1e-8)
    number = math.ceil(SHORTEST_SAMPLE_S / call_s)
    fewest = 1 if call_s >= _SLOW_CALL_S else 3
    return number, min(MAX_SAMPLES, max(fewest, round(sample_s / (call_s * number))))


def measure(
    load: Callable[[], Loaded],
    request: RoundRequest,
    watching: Watcher = contextlib.nullcontext,
    turns: Turns | None = None,
    one_thread: bool = False,
) -> tuple[RoundReply, list[Array]]:
    """Load, run once, warm up for half of the sampling time, sample, and then time the copies.

    With `turns`, the samples are taken in bursts, each when its turn comes. If `one_thread` of a CPU does the
    work, the reply also has them net of the time for which other processes had its core.
    """
    sample_s, start = request.sample_s, time.perf_counter()
    model = load()
    load_s = time.perf_counter() - start
    call_s = first_s = time_calls(model.run, 1, 1)[0]
    if first_s >= _SLOW_CALL_S:  # which may be the first run alone, as when cuDNN searches
        call_s = time_calls(model.run, 1, 1)[0]
    if call_s < _SLOW_CALL_S:
        call_s = _warm_up(model, call_s, sample_s / 2)
    number, repeat = plan(call_s, sample_s)
    if request.cold_cache:
        number, repeat = 1, min(repeat, _MAX_COLD_SAMPLES)
    nets = one_thread and call_s >= _SHORTEST_NETTED_S and not request.cold_cache
    with watching("samples"):
        if turns:
            bursts = _bursts(model, call_s, number, repeat, request.cold_cache, turns, nets)
        else:
            bursts = [(model.time(number, repeat, request.cold_cache), [])]
    samples = [seconds for burst, _ in bursts for seconds in burst]
    outputs = model.copy_out()  # of the last timed call, so that the check vouches for what was timed
    phases = {"load": load_s, "first_run": first_s, **_copies(model, call_s, sample_s / 4)}
    telemetry: dict[str, Any] = {**model.facts, **({"cold_cache": True} if request.cold_cache else {})}
    if request.steady_s:
        with watching("steady"):
            telemetry |= steady(model, statistics.median(samples), request.steady_s)
    reply = RoundReply(
        samples_ms=[seconds * 1000 for seconds in samples],
        calls_per_sample=number,
        phases_ms={name: seconds * 1000 for name, seconds in phases.items()},
        outputs_digest=digest(outputs),
        telemetry={**telemetry, "inference_seconds": time.perf_counter() - start - load_s},
        bursts=len(bursts) if turns else 0,
        net_ms=[seconds * 1000 for _, net in bursts for seconds in net],
    )
    return reply, outputs


def evaluate(
    load: Callable[[Sequence[Array]], Loaded], batches: Sequence[Array]
) -> tuple[RoundReply, list[Array]]:
    """The outputs of one batch after another, given each input with its batches along the first axis."""
    inputs = [np.array(each[0]) for each in batches]
    model, outputs = load(inputs), []
    for batch in zip(*batches, strict=True):
        for array, values in zip(inputs, batch, strict=True):
            array[...] = values
        model.copy_in()
        model.run()
        outputs += model.copy_out()
    return RoundReply([], 0, {}, digest(outputs)), outputs


def time_calls(
    call: Callable[[], object], number: int, repeat: int, before: Callable[[], object] | None = None
) -> list[float]:
    samples = []
    for _ in range(repeat):
        if before:
            before()
        start = time.perf_counter()
        for _ in range(number):
            call()
        samples.append((time.perf_counter() - start) / number)
    return samples


def flusher() -> Callable[[], object]:
    """A function that empties a CPU's caches, alike for every runtime. A fill or a copy may bypass them."""
    memory = np.ones(FLUSH_BYTES, np.uint8)
    return lambda: np.add(memory, 1, out=memory).size


class HostTimed:
    """The base of a `Loaded` that the host's clock times."""

    untimed_calls = 0
    before_sample: Callable[[], object] | None = None

    def run(self) -> None:
        raise NotImplementedError

    def time(self, number: int, repeat: int, cold: bool = False) -> Sequence[float]:
        return time_calls(self.run, number, repeat, self._flush if cold else self.before_sample)

    @functools.cached_property
    def _flush(self) -> Callable[[], object]:
        return flusher()


def pack(arrays: Sequence[Array]) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, *arrays)
    return buffer.getvalue()


def unpack(source: Path | bytes) -> list[Array]:
    with np.load(io.BytesIO(source) if isinstance(source, bytes) else source) as archive:
        return [archive[f"arr_{index}"] for index in range(len(archive.files))]


def _warm_up(model: Loaded, call_s: float, seconds: float) -> float:
    """Run for `seconds`, and return what a call takes by then."""
    end = time.perf_counter() + seconds
    while True:
        call_s = statistics.median(
            model.time(1, max(1, min(MAX_SAMPLES, int(seconds / 4 / max(call_s, 1e-8)))))
        )
        if time.perf_counter() >= end:
            return call_s


def _bursts(
    model: Loaded, call_s: float, number: int, repeat: int, cold: bool, turns: Turns, nets: bool
) -> list[tuple[Sequence[float], Sequence[float]]]:
    """Sample in turns with other processes, and give each burst's samples and any net ones.

    A burst leads in with as many untimed calls on any runtime.
    """
    if call_s < _INTERRUPTED_S:  # or a busy core would give equal sides unequal bursts
        call_s = min(model.time(number, 3))
    sample_s = max(call_s, 1e-8) * number
    timed = 1 if cold else min(_MAX_BURST_SAMPLES, max(1, round(BURST_S / sample_s)))
    lead_in = 1 if cold else math.ceil(_LEAD_IN_S / sample_s)
    lead_in = max(0, lead_in - model.untimed_calls)
    most = repeat if call_s >= BURST_S or cold else max(3, MAX_SAMPLES // _MAX_BURST_SAMPLES)
    count, bursts = lead_in + timed, []
    for _ in turns(most):
        samples, net = _with_net(model, count) if nets else (model.time(number, count, cold), [])
        bursts.append((samples[lead_in:], net[lead_in:]))
    return bursts


def _with_net(model: Loaded, count: int) -> tuple[Sequence[float], Sequence[float]]:
    """Time single calls, and give each also as the CPU time that it took, where that is less."""
    clock: list[float] = []
    model.before_sample = lambda: clock.append(time.process_time())
    samples = model.time(1, count)
    clock.append(time.process_time())
    model.before_sample = None
    return samples, [min(each, clock[n + 1] - clock[n]) for n, each in enumerate(samples)]


def steady(model: "Loaded | HostTimed", call_s: float, seconds: float) -> dict[str, Any]:
    """The latency in each of several windows of unbroken load, and the calls a second in the later ones."""
    latencies, rates, end = [], [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        number = max(1, round(seconds / _STEADY_WINDOWS / max(call_s, 1e-8)))
        (call_s,) = model.time(number, 1)
        latencies.append(call_s * 1000)
        rates.append(1 / max(call_s, (time.perf_counter() - start) / (number + 1)))  # a timer may add a call
    return {"steady_ms": latencies, "steady_calls_per_s": statistics.mean(rates[len(rates) * 3 // 5 :])}


def _copies(model: Loaded, call_s: float, seconds: float) -> dict[str, float]:
    laps = []
    for _ in range(max(1, min(_PHASE_REPEATS, int(seconds / max(call_s, 1e-8))))):
        copy_in, run, copy_out = (
            time_calls(step, 1, 1)[0] for step in (model.copy_in, model.run, model.copy_out)
        )
        laps.append({"copy_in": copy_in, "copy_out": copy_out, "end_to_end": copy_in + run + copy_out})
    return {name: statistics.median(lap[name] for lap in laps) for name in laps[0]}


def digest(arrays: Sequence[Array]) -> str:
    found = hashlib.sha256()
    for array in arrays:
        found.update(array.tobytes())
    return found.hexdigest()
