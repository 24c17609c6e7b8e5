"""One lease, in a process of its own: an RPC session ends for certain only when its process does."""

import random
import time
from collections.abc import Sequence

from orch_worker.child import Link
from orch_worker.protocol import FaultError, RoundRequest, WorkerInfo
from orchestrator.measure.fitness import require_fit
from orchestrator.measure.remote import Remote, connect
from orchestrator.measure.tally import Tally
from orchestrator.measure.values import Ended, Grant, Leased, Limits, Step, Task
from orchestrator.values import Blob

_SLOWEST_UPLOAD_BYTES_PER_S = 200_000
_REPORT_EVERY_S = 0.25
_SPARE_S = 600
_WORKER_FAULTS = ("worker", "worker_disk", "upload")  # another lease may do better


def describe(link: Link, grant: Grant, holder: str) -> WorkerInfo:
    """Ask a worker what it is. A stock server does not say so on the tracker."""
    remote = connect(grant, holder, _SPARE_S)
    link.tell(Leased())
    return remote.info


def measure(link: Link, grant: Grant, holder: str, tasks: Sequence[Task], limits: Limits) -> None:
    """Interleave the rounds of `tasks`, telling each outcome as it is reached."""
    remote = connect(grant, holder, len(tasks) * (limits.run_timeout_s + _SPARE_S))
    link.tell(Leased())
    active = [Tally(task, remote.info, remote.fresh_processes, limits) for task in tasks]
    while active:
        # In a new order each time, so that no run always follows the same neighbour.
        for tally in random.sample(active, len(active)):
            if tally.wants_round():
                _advance(link, remote, tally)
        # A workload's runs are there to be compared, so they go on together until all can stop.
        unsettled = {tally.task.cell.workload for tally in active if not tally.can_stop()}
        for tally in list(active):
            if not tally.wants_round() or tally.task.cell.workload not in unsettled:
                link.tell(Ended(tally.task.run, tally.outcome()))
                active.remove(tally)


def _advance(link: Link, remote: Remote, tally: Tally) -> None:
    task = tally.task
    try:
        if not tally.rounds:
            target = task.artifact.target if task.artifact else None
            require_fit(remote.info, task.cell.runtime, target, stock=not remote.fresh_processes)
            for blob in (task.model, task.feed) if remote.fresh_processes else (task.model,):
                tally.uploaded_bytes += _upload(link, remote, task.run, blob)
        request = RoundRequest(
            task.cell.runtime,
            task.model.sha256,
            task.feed.sha256,
            tally.sample_seconds(),
            tally.seconds_left(),
            tally.checked_digest,
        )
        link.tell(Step(task.run, "rounds", tally.describe(), request.timeout_s))
        started = time.monotonic()
        reply, outputs = remote.round(task, request)
        tally.add(reply, outputs, started, time.monotonic())
    except FaultError as fault:
        if fault.code in _WORKER_FAULTS:
            raise
        tally.fault = fault


def _upload(link: Link, remote: Remote, run: int, blob: Blob) -> int:
    reported = 0.0

    def report(sent: int) -> None:
        nonlocal reported
        if time.monotonic() - reported >= _REPORT_EVERY_S:
            reported = time.monotonic()
            detail = f"{sent / 1e6:.0f} of {blob.size / 1e6:.1f} MB"
            link.tell(Step(run, "upload", detail, (blob.size - sent) / _SLOWEST_UPLOAD_BYTES_PER_S))

    return remote.upload(blob, report)
