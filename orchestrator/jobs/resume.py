"""Doing what a job still lacks."""

import os
from collections.abc import Sequence
from dataclasses import replace

from orchestrator.engine.prepared import Prepared
from orchestrator.engine.session import Session
from orchestrator.errors import InputError
from orchestrator.home import Place, home
from orchestrator.jobs.claim import QueuedJob
from orchestrator.jobs.job import controller
from orchestrator.request import Request
from orchestrator.store import JobClaim, Store
from orchestrator.values import Job, Reporter, Run, fleet_name, is_missing


def resume_job(
    job: Job, config: Place, db: Place, report: Reporter, *, detach: bool, queue_timeout: float | None = None
) -> list[Run] | None:
    """All of the job's runs, as `run_job` returns them. None if nothing was missing."""
    if job.status == "running":
        raise _still_running(job)
    with Store.open(db) as store:
        runs = store.runs_of(job.id)
        missing = [run for run in runs if is_missing(run.outcome.status, run.outcome.error_code)]
        if not missing:
            if job.status != "done":  # it was stopped just after its last run
                store.finish_job(job.id, "done", claim=_take(store, job))
            return None
        request = Request.from_json(job.request)
        if queue_timeout is not None:
            request = replace(request, queue_timeout=queue_timeout).checked()
        config = config or job.request.get("config") or no_config()
        request = replace(request, devices=tuple(dict.fromkeys(fleet_name(run.cell) for run in missing)))
        if all(run.cell.workload.precision != "int8" for run in runs):
            request = replace(request, own_precision=False)  # a device that is done may have ruled int8 out
        with Session.open(request, config, db, report) as session:
            carry_out = controller(session, detach)
            try:
                workloads = session.prepare(request)
            except InputError as error:
                raise InputError(f"cannot resume job {job.id}: {error}") from error
            _check_unchanged(job, runs, workloads)
            return carry_out(QueuedJob(_take(store, job), request, workloads))


def _take(store: Store, job: Job) -> JobClaim:
    if claim := store.reopen(job.id, is_missing):
        return claim
    raise _still_running(job)


def no_config() -> Place:
    """The config for a job that had no fleet file: the home's or none, never the present folder's."""
    file = home() / "orch.toml"
    return file if file.exists() else os.devnull


def changed_samples(job: Job, prepared: Sequence[Prepared]) -> str | None:
    """Which flag now gives other samples than it gave to the job, if one does."""
    now = (pair for each in prepared for pair in each.sample_hashes.items())
    then = job.request.get("sample_hashes")
    flag = next((flag for flag, its in now if isinstance(then, list) and its not in then), None)
    return flag and f"the samples of {flag} have changed"


def _check_unchanged(job: Job, runs: Sequence[Run], prepared: Sequence[Prepared]) -> None:
    workloads = {each.workload for each in prepared}
    models = {workload.model for workload in workloads}
    for workload in (run.cell.workload for run in runs):
        if workload not in workloads:
            model = workload.model
            what = f"the inputs of {model.name} have" if model in models else f"{model.source} has"
            raise _changed(job, f"{what} changed")
    if change := changed_samples(job, prepared):
        raise _changed(job, change)


def _changed(job: Job, change: str) -> InputError:
    return InputError(
        f"cannot resume job {job.id}: {change} since it was submitted; undo the change, or submit a new job"
    )


def _still_running(job: Job) -> InputError:
    return InputError(
        f"job {job.id} is still running; follow it with: orch wait {job.id}, "
        f"or stop it with: orch cancel {job.id}"
    )
