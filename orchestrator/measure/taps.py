"""Reads the results of an artifact's kernels on a leased worker. This runs in the lease's own process."""

import base64
from collections.abc import Sequence
from pathlib import Path

from orch_worker.host.child import Link
from orch_worker.protocol import Task
from orchestrator.measure.benchmark import SPARE_S, upload
from orchestrator.measure.kernels import require_ours
from orchestrator.measure.remote import connect
from orchestrator.measure.values import Grant, Leased, ReadyRun, Step


def read(
    link: Link,
    grant: Grant,
    holder: str,
    ready: ReadyRun,
    calls: Sequence[tuple[str, int]],
    timeout_s: float,
    out: Path,
) -> None:
    """Write to `out` the result of each call, and then the outputs, all of one inference."""
    worker = require_ours(connect(grant, holder, timeout_s + SPARE_S))
    link.tell(Leased())
    for blob in (ready.model, ready.feed):
        upload(link, worker, ready.run, blob)
    link.tell(Step(ready.run, "check", "layer by layer", timeout_s))
    files, precision = [ready.model.sha256, ready.feed.sha256], ready.cell.workload.precision
    found = worker.run_task(Task("taps", files, {"calls": calls}, timeout_s, precision))
    out.write_bytes(base64.b64decode(found["arrays"]))
