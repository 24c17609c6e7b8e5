"""`orch tuning coverage`: a model's kernels against the records, with no lease."""

import math

from orch_worker.protocol import FaultError
from orchestrator.engine.session import Session
from orchestrator.errors import NoAnswerError
from orchestrator.home import Place
from orchestrator.request import Request
from orchestrator.tuning import coverage
from orchestrator.tuning.builder import extract_tasks
from orchestrator.tuning.coverage import Coverage
from orchestrator.tuning.tune import tunable
from orchestrator.values import Reporter


def inspect(request: Request, config: Place, db: Place, report: Reporter) -> list[Coverage]:
    """Build each model as a submit would, since only that shows which records apply."""
    with Session.open(request, config, db, report, offline=True) as session:
        devices, found = [session.resolve(name) for name in session.names], []
        for prepared in tunable(session.prepare(request)):
            for device in devices:
                target = device.target_at(prepared.workload.precision)
                hardware, tuning = device.hardware, session.tuning(device).of_model(prepared.plan_key)
                building = session.builder.artifact(
                    prepared, target, "auto", tuning, apart=device.maps_weights
                )
                spaces = extract_tasks(session.processes, prepared, target, tuning, lambda: math.inf)
                try:
                    kernels = building.result()[0].kernels
                except FaultError as fault:
                    raise NoAnswerError(fault.message) from fault
                covered = coverage.of(
                    kernels, spaces, session.store.tuning.records(hardware) if hardware else []
                )
                summary = session.schedules.summary(target, kernels)
                found.append(Coverage(prepared.workload, device.name, hardware, covered, summary))
        return found
