"""`orch build`: artifacts alone, with no worker where the target is known."""

import contextlib
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from orch_worker import probe
from orch_worker.cache import Cache
from orch_worker.protocol import FaultError
from orchestrator.compiler import targets
from orchestrator.errors import InputError, OrchError
from orchestrator.fleet import private
from orchestrator.fleet.fleet import Fleet
from orchestrator.home import home
from orchestrator.jobs import plan
from orchestrator.jobs.processes import Processes
from orchestrator.jobs.products import Products
from orchestrator.jobs.progress import Reporter
from orchestrator.jobs.request import Request
from orchestrator.measure.fitness import target_of
from orchestrator.values import Artifact, Target, Workload


@dataclass(frozen=True)
class Built:
    workload: Workload
    schedule: str
    devices: tuple[str, ...]
    artifact: Artifact | None
    file: Path | None = None
    error: str | None = None


def build_artifacts(request: Request, out: Path | None, config: Path | None, report: Reporter) -> list[Built]:
    """They go to the cache, where a later submit finds them, and are copied to `out` if it is given."""
    with contextlib.ExitStack() as stack:
        fleet = stack.enter_context(contextlib.closing(Fleet(config)))
        devices_of: dict[Target, list[str]] = {}
        for name in fleet.expand(request.devices):
            devices_of.setdefault(_target(fleet, name), []).append(name)
        if out:
            out.mkdir(parents=True, exist_ok=True)
        cache = stack.enter_context(Cache(home() / "cache", fleet.config.cache.limit_bytes))
        workloads = plan.prepare_workloads(request, len(devices_of), cache)
        processes = Processes()
        products = stack.enter_context(
            contextlib.closing(Products(cache, processes, report, request.queue_timeout))
        )
        stack.callback(processes.close)
        ordered = [
            (prepared.workload, schedule, names, products.artifact(prepared, target, schedule))
            for prepared in workloads
            for target, names in devices_of.items()
            for schedule in request.schedules
        ]
        results = []
        for workload, schedule, names, future in ordered:
            try:
                artifact, library = future.result()
            except (OrchError, FaultError) as error:
                results.append(Built(workload, schedule, tuple(names), None, error=str(error)))
                continue
            file = out and _copy(library.path, out / _file_name(workload, names, artifact))
            results.append(Built(workload, schedule, tuple(names), artifact, file))
        return results


def _target(fleet: Fleet, name: str) -> Target:
    workers = [listed.info for listed in fleet.listed[name].workers if listed.info]
    stated = fleet.stated_target(name)
    try:
        if fleet.is_private(name) and not (stated and not targets.is_cuda(stated)):
            with contextlib.suppress(FaultError):  # no such card here: its name or target may still tell
                workers = [
                    probe.worker_info(spec)
                    for spec in private.local_specs(fleet.configured)
                    if spec.device == name
                ]
        if not (workers or stated):
            stated = targets.known(name)
        if not (workers or stated) and name not in fleet.names():
            raise InputError(
                f'no device "{name}"; there is {", ".join(fleet.names())}, '
                "and p4, 1080ti, t4, v100, a100 and h100 need no hardware"
            )
        return target_of(name, stated, workers)
    except FaultError as fault:
        raise InputError(fault.message) from fault


def _file_name(workload: Workload, devices: Sequence[str], artifact: Artifact) -> str:
    words = [workload.model.name[:60], f"b{workload.batch}", workload.precision, devices[0], artifact.key[:8]]
    return re.sub(r"[^\w.+-]+", "_", "-".join(words)).lstrip(".-") + ".so"


def _copy(source: Path, destination: Path) -> Path:
    draft = destination.with_suffix(".part")
    try:
        shutil.copyfile(source, draft)
        return draft.replace(destination)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise InputError(f"cannot write {destination} ({error.strerror}); choose another --out") from error
