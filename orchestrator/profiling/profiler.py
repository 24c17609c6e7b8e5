"""Takes profiles: from their builds, through leases, to the database."""

import contextlib
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from orch_worker.protocol import FaultError
from orchestrator.compiler.target import targets
from orchestrator.engine.entries import PROFILE
from orchestrator.engine.lease import MAX_RUNS_PER_LEASE, Ticket
from orchestrator.engine.session import ResolvedDevice, Session
from orchestrator.errors import OrchError
from orchestrator.home import user
from orchestrator.measure import headroom
from orchestrator.measure.compatibility import on_threads
from orchestrator.measure.values import STOCK_SERVER, ProfileSamples, ReadyProfile, Step
from orchestrator.profiling.breakdown import Failure
from orchestrator.profiling.warnings import Evidence, warnings_of
from orchestrator.request import Request
from orchestrator.text import cell_label
from orchestrator.values import Cell, Profile, ProfileRound, Progress, Worker, fleet_name, threads_of

Result = Profile | Failure
Supply = Callable[
    [ResolvedDevice, int], Callable[[], ReadyProfile]
]  # starts the build of the cell at a place


class Profiler:
    def __init__(self, session: Session, request: Request, command: str) -> None:
        self._session, self._request, self._command = session, request, command
        self._ticket = Ticket("profile", request.priority, request.queue_timeout)
        self._results: dict[int, Result] = {}
        session.processes.parent("rpc")  # it does its imports while the models load

    def take(self, cells: Sequence[Cell], supply: Supply) -> list[Result]:
        """Profile the cells, on all devices at once, and store the profiles."""

        def on_device(name: str) -> None:
            places = [place for place, cell in enumerate(cells) if fleet_name(cell) == name]
            try:
                device = self._resolve(name)
                awaited = {place: supply(device, place) for place in places}
                for start in range(0, len(places), MAX_RUNS_PER_LEASE):
                    subjects = {}
                    for place in places[start : start + MAX_RUNS_PER_LEASE]:
                        try:
                            subjects[place] = awaited[place]()
                        except OrchError as error:
                            self._results[place] = Failure(cells[place], "build", str(error))
                        except FaultError as fault:
                            self._results[place] = Failure(cells[place], fault.code, fault.message)
                    if subjects:
                        self._measure(device, subjects)
            except FaultError as fault:
                for place in places:
                    self._results.setdefault(place, Failure(cells[place], fault.code, fault.message))

        self._session.on_each(self._session.names, on_device)
        return [self._results[place] for place in range(len(cells))]

    def _resolve(self, name: str) -> ResolvedDevice:
        """Look up a device. A stock server is turned down here, before anything is built for it."""
        device = self._session.resolve(name)
        if device.listed and not device.workers:
            raise FaultError("no_runtime", STOCK_SERVER)
        if device.workers:
            return device
        with self._showing([name]) as on_event:  # the tracker did not answer
            return self._session.resolve(name, self._ticket, on_event)

    def _measure(self, device: ResolvedDevice, subjects: dict[int, ReadyProfile]) -> None:
        session, request, listed = self._session, self._request, list(subjects.values())
        target, probe = listed[0].artifact.target, None
        if not targets.is_cuda(target):
            probe = session.builder.peak_probe(target).result()
        labels = [cell_label(each.cell) + (f", run {each.run.id}" if each.run else "") for each in listed]
        with self._showing(labels) as on_event:
            limits = request.max_time, request.run_timeout_s
            taken = session.lease(device, self._ticket, on_event, PROFILE, listed, probe, *limits)
        lease = str(uuid.uuid4())
        for number, (place, subject) in enumerate(subjects.items()):
            if fault := taken.faults.get(number):
                self._results[place] = Failure(subject.cell, fault.code, fault.message)
            else:
                profile = _profile(subject, taken, number, lease, self._command)
                self._results[place] = session.store.profiles.add(profile)

    @contextlib.contextmanager
    def _showing(self, labels: Sequence[str]) -> Iterator[Callable[[object], None]]:
        """Report a lease's events as the progress of these subjects."""
        report = self._session.report

        def on_event(event: object) -> None:
            if isinstance(event, Step):
                report(Progress(labels[event.run], event.stage, event.detail))
            elif isinstance(event, str):
                for label in labels:
                    report(Progress(label, "queue", event))

        try:
            yield on_event
        finally:
            for label in labels:
                report(Progress(label, "done"))


def _profile(subject: ReadyProfile, taken: ProfileSamples, number: int, lease: str, command: str) -> Profile:
    threads = threads_of(subject.cell)
    rounds, info = taken.rounds[number], on_threads(taken.worker, threads)
    profile = Profile(
        id=0,
        run=subject.run.id if subject.run else None,
        cell=subject.cell,
        artifact=subject.artifact,
        worker=Worker(info.id, info.host, info.threads, info.hardware, info.software),
        lease=lease,
        method=rounds[0].method,
        calls=rounds[0].names,
        rounds=tuple(ProfileRound(each.whole_ms, each.calls_ms, each.passes) for each in rounds),
        peak=headroom.of_card(info.hardware, subject.cell.workload.precision)
        if "gpu" in info.hardware
        else headroom.of_cpu(taken.peaks.get(threads, ()), info.threads),
        warnings=(),
        user=user(),
        command=command,
        created_at=datetime.now(UTC),
    )
    found = warnings_of(Evidence(profile, rounds, taken.disturbance, subject.run))
    return replace(profile, warnings=(*subject.warnings, *found))
