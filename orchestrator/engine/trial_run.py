"""Builds, runs and checks one cell, as briefly as can be and outside any job. Nothing is stored."""

from orchestrator.compiler.records import UNTUNED, Tuning
from orchestrator.engine.entries import BENCHMARK
from orchestrator.engine.layers import with_layers_checked
from orchestrator.engine.lease import Ticket
from orchestrator.engine.prepared import Prepared
from orchestrator.engine.session import ResolvedDevice, Session
from orchestrator.measure.values import Ended, Limits, ReadyRun
from orchestrator.request import RUN_TIMEOUT_S
from orchestrator.values import Cell, Outcome, ignore


def trial_run(
    session: Session,
    device: ResolvedDevice,
    ticket: Ticket,
    prepared: Prepared,
    cell: Cell,
    *,
    tuning: Tuning = UNTUNED,
    timeout_s: float = RUN_TIMEOUT_S,
    tolerance: float | None = None,
) -> Outcome:
    """Raises BuildError, and what `Session.lease` does."""
    reference = session.builder.reference_with_rounding(prepared)
    artifact, model = None, prepared.files.graph
    if cell.schedule:
        target = device.target_at(cell.workload.precision)
        artifact, model = session.builder.artifact(prepared, target, cell.schedule, tuning).result()
    ready = ReadyRun(0, cell, model, prepared.files.feed, reference.result(), artifact)
    if tolerance is None:
        ready = with_layers_checked(session, device, ticket, ignore, prepared, ready, timeout_s)
    events: list[object] = []
    limits = Limits(0.1, timeout_s, tolerance=tolerance)
    session.lease(device, ticket, events.append, BENCHMARK, {0: ready}, limits)
    return next(event.outcome for event in events if isinstance(event, Ended))
