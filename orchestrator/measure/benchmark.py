"""Measures runs in one lease.

Each lease has a process of its own: an RPC session ends for certain only when its process does."""

import contextlib
import dataclasses
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

from orch_worker.hardware import gpu_apis
from orch_worker.host.child import Link
from orch_worker.protocol import SLOWEST_LINK_BYTES_PER_S, FaultError, RoundRequest, WorkerInfo
from orchestrator.compiler.target import targets
from orchestrator.measure import headroom
from orchestrator.measure.compatibility import require_fit, require_threads
from orchestrator.measure.group import Group
from orchestrator.measure.kernels import peak_rates
from orchestrator.measure.remote import OurWorker, Remote, connect
from orchestrator.measure.run_state import RunState
from orchestrator.measure.under_load import LoadState
from orchestrator.measure.values import WORKER_FAULTS, Ended, Grant, Leased, Limits, ReadyRun, Step
from orchestrator.values import Batches, Blob, threads_of

_REPORT_EVERY_S = 0.25
SPARE_S = 600
_OWN_FAULTS = ("crash", "timeout", "wrong_target")  # no partner causes these

T = TypeVar("T")


def describe(link: Link, grant: Grant, holder: str) -> WorkerInfo:
    """Ask a worker what it is. A stock server does not say so on the tracker."""
    remote = connect(grant, holder, SPARE_S)
    link.tell(Leased())
    return remote.info


def measure(
    link: Link, grant: Grant, holder: str, runs: Mapping[int, ReadyRun], limits: Limits
) -> list[ReadyRun]:
    """Measure `runs` in rounds that they share or take in turn, telling each outcome as it is reached.

    If runs fail their check and deserve another try, this returns those tries at once, and no more runs end.
    """
    remote = connect(grant, holder, len(runs) * (limits.run_timeout_s + limits.sustain_s + SPARE_S))
    loaded = any(ready.cell.workload.traffic for ready in runs.values())  # a job's runs all are, or none
    kind = LoadState if loaded else RunState
    states = [kind(ready, remote.info, remote.fresh_processes, limits) for ready in runs.values()]
    try:
        while limits.require_idle and (busy := remote.disturbance()):
            link.tell(busy)
    except FaultError as fault:
        for state in states:
            state.fault = fault
    link.tell(Leased())
    _find_peaks(remote, states)
    active = [
        Group(
            [each for each in states if each.ready.group == number],
            remote.info.revision > 0 and not loaded,
            limits.threshold,
        )
        for number in dict.fromkeys(each.ready.group for each in states)
    ]
    unended, hot = set(states), []
    while active:
        for group in _shuffled(active):
            _round(link, remote, group)
            for state in group.states:
                state.fall_back()
        if doubtful := [again for each in states if (again := each.another_try())]:
            return doubtful
        for group in list(active):
            over = group.can_stop() or not any(each.wants_round() for each in group.states)
            if over:
                active.remove(group)
            for state in (
                each for each in group.states if each in unended and (over or not each.wants_round())
            ):
                unended.remove(state)
                if (limits.sustain_s or state.ready.yardstick.samples) and state.is_sound():
                    hot.append((group, state))
                else:
                    link.tell(Ended(state.ready.run, group.outcome(state)))
    for group, state in hot:  # last, so that a device that warms up slows no run's samples
        if samples := state.ready.yardstick.samples:
            _evaluate(link, remote, state, samples)
        if limits.sustain_s and state.is_sound():
            _alone(link, remote, state, sustain=True)
        if again := state.another_try():
            return [again]
        link.tell(Ended(state.ready.run, group.outcome(state)))
    return []


def _find_peaks(remote: Remote, states: Sequence[RunState]) -> None:
    """Give each run that wants it the peak of its own cores."""
    peaks: dict[int | None, float | None] = {}
    for state in states:
        probe, threads = state.ready.peak, threads_of(state.ready.cell)
        if probe and (threads or 0) <= (remote.info.threads or 0):
            if threads not in peaks:
                peaks[threads] = headroom.of_cpu(peak_rates(remote, probe, threads), threads).gflops
            state.cpu_gflops = peaks[threads]


def _shuffled(items: Sequence[T]) -> list[T]:
    """The items in a new order, so that no run always follows the same neighbour."""
    return random.sample(items, len(items))


def _round(link: Link, remote: Remote, group: Group) -> None:
    """Give one more round to each of the group's runs that wants it."""
    for state in (each for each in group.states if each.wants_round() and not each.rounds):
        with _faults_of(state):
            _hand_over(link, remote, state)
    sides = [each for each in group.states if each.wants_round()]
    if group.pairs and len(sides) > 1 and isinstance(remote, OurWorker):
        with _faults_of(*sides):
            _paired(link, remote, group, sides)
    else:
        for state in _shuffled(sides):
            _alone(link, remote, state)


def _paired(link: Link, remote: OurWorker, group: Group, sides: Sequence[RunState]) -> None:
    requests = [_request(state) for state in sides]
    for state in sides:
        link.tell(Step(state.ready.run, "rounds", state.describe(), sum(each.timeout_s for each in requests)))
    started, measured = time.monotonic(), []
    for state, request, result in zip(sides, requests, remote.paired_round(requests), strict=True):
        if not isinstance(result, FaultError):
            state.add(*result, started, started + (result[0].seconds or 0.0) - request.steady_s)
            measured.append(state)
        elif result.code in _OWN_FAULTS:
            state.fault = result
        else:  # its partners may be to blame, as when memory is short or a card takes one process at a time
            _alone(link, remote, state)
            if not state.fault:
                group.part(result.message.partition("; ")[0])
    if group.pairs:
        group.add(measured)


def _alone(link: Link, remote: Remote, state: RunState, sustain: bool = False) -> None:
    with _faults_of(state):
        request = _request(state, sustain)
        stage, detail = ("load", f"{request.steady_s:g} s") if sustain else ("rounds", state.describe())
        link.tell(Step(state.ready.run, stage, detail, request.timeout_s, remote.fresh_processes))
        started = time.monotonic()
        reply, outputs = remote.round(state.ready, request)
        if sustain:
            state.add_sustained(reply, outputs)
        else:
            seconds = reply.seconds or time.monotonic() - started
            state.add(reply, outputs, started, started + seconds - request.steady_s)


def _evaluate(link: Link, remote: Remote, state: RunState, samples: Batches) -> None:
    """Run the model once on each sample, untimed."""
    ready, file = dataclasses.replace(state.ready, feed=samples.file), samples.file
    with _faults_of(state):
        if remote.fresh_processes:
            if not remote.info.revision:
                raise FaultError("version", f"{remote.info.id} is too old for samples; run: orch workers up")
            state.uploaded_bytes += upload(link, remote, ready.run, file)
        request = dataclasses.replace(_request(state), feed=file.sha256, evaluate=True)
        detail = f"{samples.samples} samples"
        link.tell(Step(ready.run, "score", detail, request.timeout_s, remote.fresh_processes))
        state.sampled = remote.round(ready, request)[1] or ()


def _hand_over(link: Link, remote: Remote, state: RunState) -> None:
    ready, ours = state.ready, remote.fresh_processes
    target = ready.artifact.target if ready.artifact else None
    require_fit(state.worker, ready.cell.runtime, target, not ours, ready.cell.workload.precision)
    if threads := threads_of(ready.cell):
        require_threads(remote.info, threads, not ours)
    for blob in (state.model, ready.feed) if ours else (state.model,):
        state.uploaded_bytes += upload(link, remote, ready.run, blob)


@contextlib.contextmanager
def _faults_of(*states: RunState) -> Iterator[None]:
    """Fail these runs with a fault, unless it is the worker's."""
    try:
        yield
    except FaultError as fault:
        if fault.code in WORKER_FAULTS:
            raise
        for state in states:
            state.fault = fault


def _request(state: RunState, sustain: bool = False) -> RoundRequest:
    return dataclasses.replace(state.request(sustain), gpu_api=_gpu_api(state.ready))


def _gpu_api(ready: ReadyRun) -> str | None:
    kind = targets.kind_of(ready.artifact.target) if ready.artifact else None
    return kind if kind in gpu_apis.NAMES else None


def upload(link: Link, remote: Remote, run: int, blob: Blob) -> int:
    reported = 0.0

    def report(sent: int) -> None:
        nonlocal reported
        if time.monotonic() - reported >= _REPORT_EVERY_S:
            reported = time.monotonic()
            detail = f"{sent / 1e6:.0f} of {blob.total_size / 1e6:.1f} MB"
            link.tell(Step(run, "upload", detail, (blob.total_size - sent) / SLOWEST_LINK_BYTES_PER_S))

    return remote.upload(blob, report)
