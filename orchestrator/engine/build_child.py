"""One build, or a look at its plan, in a child process on a core of its own."""

import tempfile
import time
from pathlib import Path

from orch_worker.host import locks
from orch_worker.host.child import Link
from orchestrator.compiler.build import backend_of, build, planned, read
from orchestrator.compiler.lower.weights import Weights
from orchestrator.compiler.records import Tuning
from orchestrator.compiler.taps import Tap, taps_of
from orchestrator.compiler.target.resolve import resolve
from orchestrator.values import Artifact, Blob, Kernel, Target


def run(
    link: Link,
    graph: Path,
    target: Target,
    schedule: str,
    out: Path,
    precision: str,
    tuning: Tuning,
    apart: bool,
) -> tuple[tuple[Kernel, ...], tuple[Blob, ...], float]:
    """Return the kernels, the files of weights that were written beside `out`, and the seconds taken."""
    locks.occupy_one_core()
    link.tell("started")
    tempfile.tempdir = str(out.parent)  # which is cleared even if this process is killed
    start, weights = time.monotonic(), Weights(out.parent) if apart else None
    kernels = build(graph, target, schedule, out, precision, tuning, weights)
    return kernels, tuple(weights.parameters if weights else ()), time.monotonic() - start


def taps(link: Link, graph: Path, artifact: Artifact, precision: str) -> list[Tap]:
    """Where an artifact of our rules, built from `graph`, keeps its quantized tensors."""
    locks.occupy_one_core()
    link.tell("started")
    backend = backend_of(target := resolve(artifact.target), precision)
    steps = planned(read(graph), backend, backend.machine(target, precision))
    return taps_of(*steps, artifact.kernels, precision)
