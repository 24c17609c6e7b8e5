"""What to profile: the models of a request, or the artifacts of stored runs."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from orch_worker.protocol import FaultError
from orchestrator.compiler.target import targets
from orchestrator.engine.session import ResolvedDevice, Session
from orchestrator.home import Place
from orchestrator.measure.values import ReadyProfile
from orchestrator.profiling import past
from orchestrator.profiling.profiler import Profiler, Result
from orchestrator.request import Request
from orchestrator.values import Reporter, Run, Target, fleet_name


def profile_models(
    request: Request, command: str, config: Place, db: Place, report: Reporter
) -> list[Result]:
    """Profile each cell of the request's matrix. The results are in its order."""
    with Session.open(request, config, db, report) as session:
        profiler, workloads = Profiler(session, request, command), session.prepare(request)
        prepared_of = {each.workload: each for each in workloads}

        def supply(device: ResolvedDevice, place: int) -> Callable[[], ReadyProfile]:
            cell, target = cells[place], device.target_at(cells[place].workload.precision)
            _require_timer(target)
            prepared, sources = prepared_of[cell.workload], session.schedules
            built = session.builder.artifact(
                prepared, target, str(cell.schedule), session.tuning(device), apart=device.maps_weights
            )

            def subject() -> ReadyProfile:
                artifact, library = built.result()
                missed = sources.warnings(target, artifact.kernels) if cell.schedule == "auto" else ()
                return ReadyProfile(cell, artifact, library, prepared.files.feed, warnings=missed)

            return subject

        cells = session.matrix(request, workloads, session.names)
        return profiler.take(cells, supply)


def profile_runs(
    runs: Sequence[Run], request: Request, command: str, config: Place, db: Place, report: Reporter
) -> list[Result]:
    """Profile each run's artifact on its own device, with its threads, or on each of the request's."""
    devices = request.devices or tuple(dict.fromkeys(fleet_name(run.cell) for run in runs))
    with Session.open(replace(request, devices=devices), config, db, report) as session:
        profiler = Profiler(session, request, command)
        own = [past.subject_of(run, session.store.job(run.job), session.cache, config) for run in runs]
        subjects = [
            subject if name == fleet_name(subject.cell) else _moved(subject, name)
            for subject in own
            for name in (
                session.names if request.devices else session.fleet.expand([fleet_name(subject.cell)])
            )
        ]

        def supply(_device: ResolvedDevice, place: int) -> Callable[[], ReadyProfile]:
            _require_timer(subjects[place].artifact.target)
            return lambda: subjects[place]

        return profiler.take([each.cell for each in subjects], supply)


def _moved(subject: ReadyProfile, device: str) -> ReadyProfile:
    return replace(subject, cell=replace(subject.cell, device=device))


def _require_timer(target: Target) -> None:
    if (kind := targets.kind_of(target)) not in ("llvm", "cuda"):
        message = f"only CPU and CUDA kernels can be timed, not {kind}; time the whole with: orch submit"
        raise FaultError("no_runtime", message)
