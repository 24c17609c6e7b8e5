"""`orch build`: artifacts alone, with no worker where the target is known."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from orch_worker.protocol import FaultError
from orchestrator.compiler.records import Tuning
from orchestrator.compiler.target import targets
from orchestrator.deploy import recognize
from orchestrator.engine.session import Session
from orchestrator.errors import InputError, OrchError
from orchestrator.measure.warnings import about_unscheduled
from orchestrator.request import Request
from orchestrator.text import quoted
from orchestrator.values import PRECISIONS, Artifact, Reporter, Target, Workload


@dataclass(frozen=True)
class Built:
    workload: Workload
    schedule: str
    devices: tuple[str, ...]
    artifact: Artifact | None
    file: Path | None = None  # the library, in its folder under --out
    error: str | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Kind:
    """Devices that take the same artifacts, and run them alike."""

    targets: dict[str, Target]  # by precision
    tuning: Tuning
    threads: int | None
    maps_weights: bool
    devices: list[str] = field(default_factory=list, compare=False)


def build_artifacts(
    request: Request, out: Path | None, config: Path | None, db: str | None, report: Reporter
) -> list[Built]:
    """Build into the cache, where a later submit looks. With `out`, each is one library, in a folder."""
    for spec in request.models:
        if recognize.find(spec):
            raise InputError(f"{quoted(spec)} is already built; measure it with orch submit, or name a model")
    with Session.open(request, config, db, report, offline=True) as session:
        kinds, builder, sources = _kinds(session, whole=bool(out)), session.builder, session.schedules
        workloads = session.prepare(request, len(kinds))
        out = out and _made(out)
        ordered = [
            (
                prepared,
                kind,
                schedule,
                builder.artifact(
                    prepared,
                    kind.targets[prepared.workload.precision],
                    schedule,
                    kind.tuning,
                    apart=kind.maps_weights,
                ),
            )
            for prepared in workloads
            for kind in kinds
            for schedule in request.schedules
        ]
        results: list[Built] = []
        for prepared, kind, schedule, future in ordered:
            workload, devices = prepared.workload, tuple(kind.devices)
            file, notes = None, [warning.message for warning in prepared.warnings]
            try:
                artifact, library = future.result()
                if schedule == "auto" and (summary := sources.summary(artifact.target, artifact.kernels)):
                    notes.append(summary)
                if slow := about_unscheduled(artifact.kernels, schedule):
                    notes.append(f"{workload.model.name}: {slow}")
                if out:
                    from orchestrator.deploy.folder import Contents, write_folder

                    feed, reference = prepared.files.feed, builder.reference_with_rounding(prepared).result()
                    fixed = prepared.source.pinned if prepared.source and schedule != "stock" else ()
                    contents = Contents(
                        workload, schedule, artifact, library, feed, reference, kind.threads, fixed
                    )
                    folder = out / _folder_name(workload, devices[0], schedule, results)
                    file, lacks = write_folder(contents, folder, session.cache.check)
                    notes += lacks
            except (OrchError, FaultError) as error:
                results.append(Built(workload, schedule, devices, None, error=str(error)))
            else:
                results.append(Built(workload, schedule, devices, artifact, file, notes=tuple(notes)))
        return results


def _kinds(session: Session, whole: bool) -> list[_Kind]:
    kinds: list[_Kind] = []
    for device in map(session.resolve, session.names):
        on_cpu = targets.kind_of(device.target) == "llvm"
        threads = device.workers[0].threads if device.workers else None if on_cpu else 1
        by_precision = {precision: device.target_at(precision) for precision in PRECISIONS}
        kind = _Kind(by_precision, session.tuning(device), threads, device.maps_weights and not whole)
        if kind not in kinds:
            kinds.append(kind)
        kinds[kinds.index(kind)].devices.append(device.name)
    return kinds


def _made(out: Path) -> Path:
    out = Path(os.path.expanduser(out))  # noqa: PTH111 (Path's own raises for an unknown user)
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"cannot use the folder {quoted(out)} ({cause}); choose another --out") from error
    return out


def _folder_name(workload: Workload, device: str, schedule: str, earlier: Sequence[Built]) -> str:
    """The name of an artifact's folder: the same from one build to the next, so scripts can rely on it."""
    words = [workload.model.name[:60], f"b{workload.batch}", workload.precision, device]
    name = re.sub(r"[^\w.+-]+", "_", "-".join(words + [schedule] * (schedule != "auto"))).lstrip(".-")
    taken = {built.file.parent.name.lower() for built in earlier if built.file}  # some disks ignore case
    numbered = (name, *(f"{name}-{number}" for number in range(2, len(taken) + 2)))
    return next(each for each in numbered if each.lower() not in taken)
