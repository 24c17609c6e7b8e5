"""Runs a job."""

import contextlib
import functools
import getpass
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path

from orch_worker.cache import Cache
from orchestrator.fleet.fleet import Device, Fleet
from orchestrator.home import home
from orchestrator.jobs import plan
from orchestrator.jobs.device_runner import DeviceRunner, Group
from orchestrator.jobs.leasing import Leasing
from orchestrator.jobs.processes import Processes
from orchestrator.jobs.products import Products
from orchestrator.jobs.progress import Reporter
from orchestrator.jobs.recorder import Recorder
from orchestrator.jobs.request import Request
from orchestrator.store import Store
from orchestrator.values import Cell, Run

Place = Path | str | None


def run_job(request: Request, command: str, config: Place, db: Place, report: Reporter) -> list[Run]:
    with contextlib.ExitStack() as stack:
        fleet = stack.enter_context(contextlib.closing(Fleet(config)))
        devices = fleet.select(request.devices)
        processes = stack.enter_context(contextlib.closing(Processes()))
        processes.parent("rpc")  # it imports TVM while the models load
        cache = stack.enter_context(Cache(home() / "cache", fleet.config.cache.limit_bytes))
        workloads = plan.prepare_workloads(request, len(devices), cache)
        cells = plan.matrix(request, workloads, [device.name for device in devices])
        store = stack.enter_context(Store.open(db))
        job = store.create_job(
            cells, tags=request.tags, user=user(), command=command, request=request.as_json()
        )
        with _ending(store, job.id):
            runs = store.runs_of(job.id)
            recorder = Recorder(store, runs, report)
            products = stack.enter_context(contextlib.closing(Products(cache, processes, report)))
            fleet.start(processes.parent("rpc"), devices)
            holder = f"{job.user}@{socket.gethostname()} job {job.id}"

            def measure_on(device: Device) -> None:
                mine = [run for run in runs if run.cell.device == device.name]
                if absence := fleet.absence(device):
                    return recorder.fail([run.id for run in mine], "unreachable", absence)
                runner = DeviceRunner(
                    device, request, Leasing(device, request, holder, processes), products, recorder
                )
                runner.order(_groups(mine, workloads))
                _together([runner.serve] * min(device.workers, len(workloads)), processes)

            _together([functools.partial(measure_on, device) for device in devices], processes)
        return store.runs_of(job.id)


def list_cells(request: Request, config: Place) -> list[Cell]:
    """What `run_job` would measure."""
    with (
        contextlib.closing(Fleet(config)) as fleet,
        Cache(home() / "cache", fleet.config.cache.limit_bytes) as cache,
    ):
        names = [device.name for device in fleet.select(request.devices)]
        return plan.matrix(request, plan.prepare_workloads(request, len(names), cache), names)


def user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid{os.getuid()}"


def _groups(runs: Sequence[Run], workloads: Sequence[plan.Prepared]) -> list[Group]:
    by_workload = {prepared.workload: Group(prepared, []) for prepared in workloads}
    for run in runs:
        by_workload[run.cell.workload].runs.append(run)
    return [group for group in by_workload.values() if group.runs]


@contextlib.contextmanager
def _ending(store: Store, job: int) -> Iterator[None]:
    try:
        yield
    except BaseException:
        with contextlib.suppress(Exception):  # the first error is the one to show
            store.finish_job(job, "cancelled")
        raise
    store.finish_job(job, "done")


def _together(calls: Sequence[Callable[[], None]], processes: Processes) -> None:
    """Make the calls in threads. An error or Ctrl-C ends the job's processes, and so the other threads."""
    with ThreadPoolExecutor(max(1, len(calls))) as pool:
        futures = [pool.submit(call) for call in calls]
        try:
            for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                future.result()
        except BaseException:
            processes.close()
            raise
