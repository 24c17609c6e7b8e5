"""A paired round: a fresh process for each of several runs, all loaded, taking turns in short bursts.

A shared machine changes speed within tenths of a second, so only turns of a few milliseconds meet the same
machine. A side that waits is stopped with SIGSTOP, since its thread pool would otherwise spin on the cores.
"""

import contextlib
import dataclasses
import math
import os
import random
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import psutil

from orch_worker.hardware import gpu
from orch_worker.hardware.neighbours import Neighbours
from orch_worker.host.child import Child, Link
from orch_worker.protocol import FaultError, RoundReply, RoundRequest
from orch_worker.spec import WorkerSpec
from orch_worker.tasks.rounds import Rounds, faults_of, run_round

_FEWEST_BURSTS = 3
_MEMORY_PER_FILE_BYTE = 3  # while a model loads


@dataclasses.dataclass(frozen=True)
class _Waiting:
    """A side has warmed up, or ended a burst."""

    pid: int
    cpu_s: float
    most_bursts: int


def run_side(
    link: Link, spec: WorkerSpec, request: RoundRequest, model: Path, feed: Path, scratch: Path
) -> tuple[RoundReply, bytes]:
    """Run a round whose bursts each wait for their turn."""

    waits: list[float] = []

    def turns(most_bursts: int) -> Iterator[None]:
        while True:
            since = time.perf_counter()
            link.tell(_Waiting(os.getpid(), time.process_time(), most_bursts))
            another = link.listen()
            waits.append(time.perf_counter() - since)
            if not another:
                return
            yield

    reply, outputs = run_round(link, spec, request, model, feed, scratch, turns)
    telemetry = {**reply.telemetry, "inference_seconds": reply.telemetry["inference_seconds"] - sum(waits)}
    return dataclasses.replace(reply, telemetry=telemetry), outputs


@dataclasses.dataclass
class _Side:
    """The worker's end of one side. After a fault it does nothing more."""

    request: RoundRequest
    files: tuple[Path, Path]
    child: Child | None = None
    waiting: _Waiting = dataclasses.field(default=_Waiting(0, 0.0, 0))
    seconds: float = 0.0  # in which it had the device
    gpu_bytes: int | None = None
    other_cpu_share: float = 0.0
    fault: FaultError | None = None

    def start(self, rounds: Rounds, stack: contextlib.ExitStack) -> None:
        with self._faults():
            self.child = stack.enter_context(rounds.start(run_side, self.request, *self.files))
            self._follow(self.child)

    def turn(self, another_burst: bool) -> None:
        """Let it take a burst, or else finish its round."""
        if self.child and not self.fault:
            with self._faults():
                with contextlib.suppress(ConnectionError):  # its death is told below
                    self.child.send(another_burst)
                self._signal(signal.SIGCONT)
                self._follow(self.child)

    def _follow(self, child: Child) -> None:
        started = time.monotonic()
        said = child.events(max(0.0, self.request.timeout_s - self.seconds))
        self.seconds += time.monotonic() - started
        if said:
            (self.waiting,) = said
            self._signal(signal.SIGSTOP)
        elif child.done:
            child.close()  # before the next side times its copies
        else:
            raise TimeoutError

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.waiting.pid, number)

    @contextlib.contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            with faults_of(self.request.runtime):
                yield
        except FaultError as fault:
            if fault.code == "worker":
                raise
            self.fault = fault
            if self.child:
                self.child.close()


def run(
    rounds: Rounds,
    requests: Sequence[RoundRequest],
    path_of: Callable[[str], Path],
    no_cuda: FaultError | None,
) -> tuple[dict[str, Any], bytes]:
    """Measure the sides together, and return the reply to a PairedRound with its outputs.

    `no_cuda` is why TVM cannot use the card, if it cannot.
    """
    sides = [_Side(each, (path_of(each.model), path_of(each.feed))) for each in requests]
    card = None if rounds.spec.gpu is None else gpu.Card(rounds.spec.gpu)
    before = card.read() if card else None
    with contextlib.ExitStack() as stack:
        for side in random.sample(sides, len(sides)):  # one at a time, so that each one's phases are its own
            if no_cuda and side.request.runtime == "tvm":
                side.fault = no_cuda
            else:
                _load(side, sides, rounds, card, stack)
        loaded = [side for side in sides if not side.fault]
        with _watching_cores(loaded, rounds.spec.cores):
            _take_turns(loaded)
        shared: dict[str, Any] = {}
        if card and before and (now := card.read().processes) is not None:
            shared["other_gpu_processes"] = max(before.processes or 0, now - len(loaded))
        for side in loaded:
            side.turn(another_burst=False)
    results = [_result(side, shared) for side in sides]
    return {"sides": [fields for fields, _ in results]}, b"".join(outputs for _, outputs in results)


def _load(
    side: _Side, sides: Sequence[_Side], rounds: Rounds, card: gpu.Card | None, stack: contextlib.ExitStack
) -> None:
    # The system counts mapped weights as available, though the sides before this one need theirs.
    mapped = sum(each.request.weights_bytes for each in sides if each is side or each.child)
    if psutil.virtual_memory().available < mapped + _MEMORY_PER_FILE_BYTE * side.files[0].stat().st_size:
        side.fault = FaultError("out_of_memory", "the host has too little memory for all of them at once")
        return
    used = card.read().used_bytes if card else None
    side.start(rounds, stack)
    if card and used is not None:
        side.gpu_bytes = max(0, (card.read().used_bytes or 0) - used)


@contextlib.contextmanager
def _watching_cores(sides: Sequence[_Side], cpus: Sequence[int]) -> Iterator[None]:
    """Give each side the share of its own cores that went to strangers. --threads gives it fewer."""
    watchers = {each: Neighbours(cpus[:each]) for each in {side.request.threads for side in sides}}
    before = [(side.waiting.cpu_s, side.seconds) for side in sides]
    yield
    for threads, watcher in watchers.items():
        width, ours_s = len(watcher.cpus), 0.0
        for side, (cpu_s, seconds) in zip(sides, before, strict=True):
            is_wider = len(cpus[: side.request.threads]) > width  # so it spent some of its time elsewhere
            most = (side.seconds - seconds) * width if is_wider else math.inf
            ours_s += min(side.waiting.cpu_s - cpu_s, most)
        share = watcher.share(ours_s)
        for side in (each for each in sides if each.request.threads == threads):
            side.other_cpu_share = share


def _take_turns(sides: Sequence[_Side]) -> None:
    """Give every side as many bursts, in a new order each time, so that none always follows another."""
    end = time.monotonic() + sum(side.request.sample_s for side in sides)
    for done in range(min((side.waiting.most_bursts for side in sides), default=0)):
        if done >= _FEWEST_BURSTS and time.monotonic() > end:
            return
        for side in random.sample(sides, len(sides)):
            side.turn(another_burst=True)


def _result(side: _Side, shared: dict[str, Any]) -> tuple[dict[str, Any], bytes]:
    """A side's reply. Its own readings of the device would count its partners as strangers."""
    if side.fault:
        return {"code": side.fault.code, "message": side.fault.message}, b""
    assert side.child
    reply, outputs = side.child.value
    telemetry = {**reply.telemetry, **shared, "other_cpu_share": side.other_cpu_share}
    if side.gpu_bytes is not None:
        telemetry["gpu_peak_memory_bytes"] = side.gpu_bytes
    reply = dataclasses.replace(reply, seconds=side.seconds, telemetry=telemetry)
    return {**dataclasses.asdict(reply), "size": len(outputs)}, outputs
