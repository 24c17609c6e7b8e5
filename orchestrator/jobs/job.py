"""`orch submit`: from a request to stored runs."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from orch_worker.protocol import FaultError
from orchestrator.engine import plan
from orchestrator.engine.prepared import Prepared
from orchestrator.engine.pretrained import pinned
from orchestrator.engine.session import Session
from orchestrator.errors import InputError
from orchestrator.home import Place, user
from orchestrator.jobs.background import Background
from orchestrator.jobs.claim import QueuedJob, holding
from orchestrator.jobs.device_runner import DeviceRunner
from orchestrator.jobs.recorder import Recorder
from orchestrator.measure.compatibility import require_precision, require_threads
from orchestrator.request import Request
from orchestrator.store import JobClaim
from orchestrator.text import quoted
from orchestrator.values import Cell, Reporter, Run, fleet_name, ignore, threads_of


def run_job(
    request: Request, command: str, config: Place, db: Place, report: Reporter, *, detach: bool = False
) -> list[Run]:
    """Run a job and return its runs: ended or, with `detach`, as they were queued."""
    with Session.open(request, config, db, report) as session:
        carry_out = controller(session, detach)
        workloads = session.prepare(request)
        job = enqueue(session, request, workloads, session.names, command)
        return carry_out(job)


def measure(session: Session, job: QueuedJob) -> list[Run]:
    """Take a job's queued runs to their ends, in this process."""
    store = session.store
    with holding(store, job.claim, session.processes.close):
        runs = [run for run in store.runs_of(job.claim.job) if run.outcome.status == "queued"]
        recorder = Recorder(
            store, runs, session.report, job.claim, session.processes.stopping, session.cache.damage
        )

        def on_device(name: str) -> None:
            DeviceRunner(session, job, recorder, [run for run in runs if fleet_name(run.cell) == name]).run(
                name
            )

        session.on_each(dict.fromkeys(fleet_name(run.cell) for run in runs), on_device)
    return store.runs_of(job.claim.job)


def enqueue(
    session: Session, request: Request, workloads: list[Prepared], devices: list[str], command: str
) -> QueuedJob:
    """Store a job, with its runs queued."""
    cells, file = session.matrix(request, workloads, devices), session.fleet.config_file
    stored = plan.anchored(pinned(request, (each.entry for each in workloads)), Path.cwd()).as_json()
    stored["config"] = plan.path_from(Path.cwd(), str(file)) if file.exists() else None
    if hashes := {each for prepared in workloads for each in prepared.sample_hashes.values()}:
        stored["sample_hashes"] = sorted(hashes)
    old = {each.workload for each in workloads if each.old}
    job = session.store.create_job(
        cells, tags=request.tags, user=user(), command=command, request=stored, old=old
    )
    return QueuedJob(JobClaim(job.id), replace(request, devices=tuple(devices)), workloads)


def controller(session: Session, detach: bool) -> Callable[[QueuedJob], list[Run]]:
    """Choose who measures a job. Its process starts now, and does its imports while the models load."""
    if detach:
        background = session.enter_context(contextlib.closing(Background(session.config, session.db)))
        return lambda job: background.hand_over(session.store, job)
    session.processes.parent("rpc")
    return functools.partial(measure, session)


def list_cells(
    request: Request, config: Place, db: Place = None, *, skip_unfit: bool = False, report: Reporter = ignore
) -> list[Cell]:
    """What `run_job` would measure.

    A precision that a device is known not to run is an InputError; with `skip_unfit`, only if none runs it.
    So are more threads than a device is known to have.
    """
    with Session.open(request, config, db, report) as session:
        cells = session.matrix(request, session.prepare(request), session.names)
        cards = {name: session.card_of(name) for name in session.names}
        workers = {name: session.fleet.describe(name)[1] for name in session.names}
    try:
        for cell in cells:
            for worker in workers[fleet_name(cell)]:
                if threads := threads_of(cell):
                    require_threads(worker, threads, stock=False)
    except FaultError as fault:
        raise InputError(fault.message) from fault
    unfit: dict[Cell, str] = {}
    for cell in cells:
        if (card := cards[name := fleet_name(cell)]) is not None:
            try:
                require_precision(quoted(name), card, cell.runtime, cell.workload.precision)
            except FaultError as fault:
                unfit[cell] = fault.message
    fit = [cell for cell in cells if cell not in unfit]
    for cell, message in unfit.items():
        if not (skip_unfit and any(each.workload.precision == cell.workload.precision for each in fit)):
            raise InputError(message)
    return fit
