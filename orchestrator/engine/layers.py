"""The check of an int8 artifact layer by layer, where a fault cannot hide in the rounding of later layers."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from orch_worker.host.child import ChildError
from orch_worker.protocol import FaultError
from orchestrator.compiler.taps import calls_of
from orchestrator.engine.entries import READ_TAPS
from orchestrator.engine.lease import Ticket
from orchestrator.engine.prepared import Prepared
from orchestrator.engine.session import ResolvedDevice, Session
from orchestrator.measure.values import KERNEL_FAULTS, ReadyRun
from orchestrator.values import RunWarning

_MOST_VALUES = 100_000_000  # the controller holds each five times
_CANNOT = (*KERNEL_FAULTS, "version", "no_runtime")


def with_layers_checked(
    session: Session,
    device: ResolvedDevice,
    ticket: Ticket,
    on_event: Callable[[Any], None],
    prepared: Prepared,
    ready: ReadyRun,
    timeout_s: float,
) -> ReadyRun:
    """The run with its first wrong layer, if it has one. Raises what `Session.lease` does."""
    workload, builder = prepared.workload, session.builder
    if workload.precision != "int8" or workload.tokens or not (ready.artifact and device.maps_weights):
        return ready
    try:
        taps = builder.taps(prepared, ready.artifact).result()
        if not 0 < sum(tap.access.size for tap in taps) <= _MOST_VALUES:
            return ready
        with tempfile.TemporaryDirectory(dir=session.cache.scratch) as folder:
            results = Path(folder, "results.npz")
            session.lease(device, ticket, on_event, READ_TAPS, ready, calls_of(taps), timeout_s, results)
            return replace(ready, bad_layer=builder.layer_mismatch(prepared, taps, results).result())
    except (ChildError, FaultError) as error:
        if isinstance(error, FaultError) and error.code not in _CANNOT:
            raise
        message = f"only the outputs were checked, and not each layer, so a small fault could hide: {error}"
        return replace(ready, warnings=(*ready.warnings, RunWarning("unchecked", message)))
