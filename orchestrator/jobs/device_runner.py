"""Takes one device's runs from their builds, through leases, to their outcomes."""

import functools
import math
import threading
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace
from typing import Any

from orch_worker.protocol import FaultError
from orchestrator.compiler.records import UNTUNED, Tuning
from orchestrator.compiler.target import targets
from orchestrator.engine.entries import BENCHMARK
from orchestrator.engine.layers import with_layers_checked
from orchestrator.engine.lease import MAX_RUNS_PER_LEASE, LeaseLostError, OverdueError, Ticket
from orchestrator.engine.processes import together
from orchestrator.engine.session import ResolvedDevice, Session
from orchestrator.errors import OrchError
from orchestrator.jobs.attempts import Attempts
from orchestrator.jobs.claim import QueuedJob
from orchestrator.jobs.recorder import Recorder
from orchestrator.measure import headroom
from orchestrator.measure.compatibility import lack_of
from orchestrator.measure.fidelity import Yardstick
from orchestrator.measure.values import Limits, PeakProbe, ReadyRun, Reference, timeout_message
from orchestrator.values import (
    Artifact,
    Blob,
    Progress,
    Run,
    RunWarning,
    Workload,
    counterpart,
    is_old,
    size_of,
)

_UNCHECKED = Reference(None, "--no-check was given", "drop it for a checked run")


@dataclass(frozen=True, eq=False)
class _Group:
    """Runs on one device that are to be compared. They share a lease, and their rounds."""

    runs: list[Run]
    references: dict[Workload, Future[Reference]]
    yardsticks: dict[Workload, Future[Yardstick]]
    builds: dict[int, Future[tuple[Artifact, Blob]]]  # by run; a baseline has none
    programs: dict[int, Future[Blob | str]]  # by run, for a baseline of the model's own framework

    def pending(self) -> list[Future[Any]]:
        futures: list[Future[Any]] = [
            *self.references.values(),
            *self.yardsticks.values(),
            *self.builds.values(),
            *self.programs.values(),
        ]
        return [future for future in futures if not future.done()]

    def reference_of(self, run: Run) -> Reference:
        """Raises FaultError if the model refuses its inputs. What TVM has built may still run on them."""
        try:
            return self.references[run.cell.workload].result()
        except FaultError as fault:
            if fault.code != "inputs" or run.id not in self.builds or run.cell.workload.tokens:
                raise
            raise FaultError("inputs", f"{fault.message}, or time them anyway with --no-check") from None


def comparable(runs: Sequence[Run]) -> list[list[Run]]:
    """Group a device's runs: each new one with its old one, or else all whose inputs have the same shapes.

    Those are the runtimes, schedules, precisions and models that a reader will compare. A group that outgrows
    a lease is split between workloads.
    """
    against = any(map(is_old, runs))
    alike: dict[object, dict[Workload, list[Run]]] = {}
    for run in runs:
        workload = run.cell.workload
        inputs = ((against and counterpart(run, runs)) or run).cell.workload.inputs
        key = against and size_of(workload), tuple(each.shape for each in inputs)
        alike.setdefault(key, {}).setdefault(workload, []).append(run)
    groups: list[list[Run]] = []
    for workloads in alike.values():
        groups.append([])
        for of_workload in workloads.values():
            if groups[-1] and not against and len(groups[-1] + of_workload) > MAX_RUNS_PER_LEASE:
                groups.append([])
            groups[-1] += of_workload
    return groups


class DeviceRunner:
    def __init__(self, session: Session, job: QueuedJob, recorder: Recorder, runs: Sequence[Run]) -> None:
        self._session, self._recorder, self._runs = session, recorder, runs
        self._prepared = {each.workload: each for each in job.workloads}
        request = job.request
        self._ticket = Ticket(f"job {job.claim.job}", request.priority, request.queue_timeout)
        self._limits = Limits(
            request.max_time,
            request.run_timeout_s,
            request.sustain or 0.0,
            request.cold_cache,
            request.require_idle,
            request.threshold,
            request.tolerance,
        )
        self._checks = not request.no_check
        self._waiting: list[_Group] = []
        self._turn = threading.Lock()

    def run(self, name: str) -> None:
        """Build and measure the runs, on all of the device's workers at once."""
        ids, needs_target = [run.id for run in self._runs], any(run.cell.schedule for run in self._runs)

        def on_event(event: object) -> None:
            if isinstance(event, str):
                self._recorder.stage(ids, "queue", event)

        try:
            device = self._session.resolve(name, self._ticket if needs_target else None, on_event)
            self._drop_lacking(device)
            self._start_builds(device, self._session.tuning(device) if needs_target else UNTUNED)
        except FaultError as fault:
            return self._recorder.fail([run.id for run in self._runs], fault.code, fault.message)
        threads = max(1, min(device.capacity, len(self._waiting)))
        serve = functools.partial(self._serve, device, math.ceil(len(self._waiting) / threads))
        together([serve] * threads, self._session.processes)

    def _drop_lacking(self, device: ResolvedDevice) -> None:
        """Fail the runs of a baseline that no worker has, and say so before the others' builds."""
        infos = [each.info for each in device.listed]
        for runtime in sorted({run.cell.runtime for run in self._runs} - {"tvm"}):
            if infos and all(info and runtime not in info.runtimes for info in infos):
                ids = [run.id for run in self._runs if run.cell.runtime == runtime]
                self._session.report(
                    Progress(device.name, "note", f"it has no {runtime}, so those runs fail")
                )
                self._recorder.fail(ids, "no_runtime", lack_of(runtime, f'"{device.name}"'))
                self._runs = [run for run in self._runs if run.id not in ids]

    def _start_builds(self, device: ResolvedDevice, tuning: Tuning) -> None:
        builder = self._session.builder
        for runs in comparable(self._runs):
            # A library that holds its weights meets another that does, as mapped memory may differ in speed.
            others = [self._prepared[run.cell.workload] for run in runs]
            apart = device.maps_weights and all(each.files.graph.parts for each in others if each.prebuilt)
            builds = {
                run.id: builder.artifact(
                    self._prepared[run.cell.workload],
                    device.target_at(run.cell.workload.precision),
                    run.cell.schedule,
                    tuning,
                    apart=apart,
                )
                for run in runs
                if run.cell.schedule
            }
            references = {each.workload: builder.reference(each) for each in others if self._checks}
            yardsticks = {
                each.workload: builder.yardstick(each if self._checks else replace(each, original=None))
                for each in others
            }
            programs = {
                run.id: builder.program(prepared)
                for run in runs
                if (prepared := self._prepared[run.cell.workload]).is_native_to(run.cell.runtime)
            }
            self._waiting.append(_Group(runs, references, yardsticks, builds, programs))

    def _serve(self, device: ResolvedDevice, share: int) -> None:
        """Measure until nothing is left, with up to `share` groups in a lease."""
        while groups := self._take_built(share):
            if ready := {each.run: each for group in groups for each in self._ready(group)}:
                self._measure(device, Attempts(ready, self._recorder))

    def _take_built(self, share: int) -> list[_Group]:
        with self._turn:
            while self._waiting:
                taken: list[_Group] = []
                for group in self._waiting:
                    runs = sum(len(each.runs) for each in [*taken, group])
                    if taken and (runs > MAX_RUNS_PER_LEASE or len(taken) == share):
                        break
                    if not group.pending():
                        taken.append(group)
                if taken:
                    self._waiting = [group for group in self._waiting if group not in taken]
                    return taken
                unfinished = {future for group in self._waiting for future in group.pending()}
                wait(unfinished, timeout=0.5, return_when=FIRST_COMPLETED)
            return []

    def _ready(self, group: _Group) -> list[ReadyRun]:
        """The group's runs that were built. The others are failed."""
        ready = []
        for run in group.runs:
            prepared, old = self._prepared[run.cell.workload], counterpart(run, group.runs)
            files = prepared.files
            try:
                graph = prepared.graph_for(run.cell.runtime)
                artifact, model = group.builds[run.id].result() if run.cell.schedule else (None, graph)
                warnings = prepared.warnings
                prebuilt = prepared.prebuilt is not None
                if artifact and run.cell.schedule == "auto" and not prebuilt:
                    warnings += self._about_log(run, artifact)
                reference = group.reference_of(run) if self._checks else _UNCHECKED
                about = reference, artifact, prepared.labels, warnings
                program = group.programs[run.id].result() if run.id in group.programs else None
                peers = group.runs[0].id, old.id if old else None
                ready.append(
                    ReadyRun(
                        *(run.id, run.cell, model, files.feed, *about, *peers, program, prebuilt),
                        provisional=not prebuilt and self._limits.tolerance is None,
                        wide_weights=bool(prepared.source and prepared.source.wide_weights),
                        yardstick=group.yardsticks[prepared.workload].result(),
                        peak=self._peak_probe(run, artifact) if artifact else None,
                    )
                )
            except OrchError as error:
                self._recorder.fail([run.id], "build", str(error))
            except FaultError as fault:
                self._recorder.fail([run.id], fault.code, fault.message)
        return ready

    def _peak_probe(self, run: Run, artifact: Artifact) -> PeakProbe | None:
        workload, on_cpu = run.cell.workload, targets.kind_of(artifact.target) == "llvm"
        plain = on_cpu and workload.precision == "fp32" and headroom.has_shares(workload)
        if not (plain and headroom.flops_of(artifact) >= headroom.FEWEST_FLOPS):
            return None
        return self._session.builder.peak_probe(artifact.target).result()

    def _about_log(self, run: Run, artifact: Artifact) -> tuple[RunWarning, ...]:
        """Say what a user's tuning log covered: as a warning, if it missed anything."""
        sources = self._session.schedules
        warnings = sources.warnings(artifact.target, artifact.kernels)
        if not warnings and (summary := sources.summary(artifact.target, artifact.kernels)):
            self._recorder.stage([run.id], "note", summary)
        return warnings

    def _with_rounding(self, device: ResolvedDevice, attempts: Attempts, ready: ReadyRun) -> ReadyRun:
        if not ready.provisional:
            return ready
        session, prepared = self._session, self._prepared[ready.cell.workload]
        fitted = session.builder.reference_with_rounding(prepared)
        lease = device, self._ticket, attempts.on_side_event
        ready = with_layers_checked(session, *lease, prepared, ready, self._limits.run_timeout_s)
        return replace(ready, reference=fitted.result(), provisional=False)

    def _measure(self, device: ResolvedDevice, attempts: Attempts) -> None:
        """Take the runs to their ends. After a lost lease, those left start again from their first round.

        They do so too after a mismatch that rounding or a baseline's overflowing kernels may explain.
        """
        left, lease = attempts.left, self._session.lease
        while left:
            try:
                doubtful = lease(
                    device, self._ticket, attempts.on_event, BENCHMARK, left, self._limits, retry_if=left.keys
                )
                left |= {each.run: self._with_rounding(device, attempts, each) for each in doubtful}
            except OverdueError as overdue:
                message = f"a stock server died or hung, and {timeout_message(self._limits)}"
                attempts.fail([overdue.step.run], FaultError("unreachable", message))
            except FaultError as fault:
                attempts.fail(list(left), fault)
            except LeaseLostError:  # after the last run had ended
                return
