"""The library that measures a CPU's peak, from the cache or a build."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from orch_worker import sampling
from orch_worker.host.cache import Cache
from orch_worker.host.child import ChildError
from orchestrator.compiler.key import artifact_key
from orchestrator.engine import entries
from orchestrator.engine.processes import Processes
from orchestrator.measure.values import PeakProbe
from orchestrator.values import Blob, Target

_STEADY = 0.5  # as a factor and a term, it keeps every sum a normal number, which is no slower than any


@dataclass(frozen=True)
class _Built:
    sha256: str
    flops: int
    floats: int


def probe_for(target: Target, cache: Cache, processes: Processes, timeout_s: float) -> PeakProbe | None:
    """What measures the peak of CPUs of this target. None if it cannot be built."""
    name = artifact_key(Blob(Path(), "peak", 0), "fp32", target, "default")
    try:
        built = _Built(**json.loads(cache.path(f"{name}.json").read_text()))
        library = Blob.of(cache.path(f"{name}.so"))
    except (FileNotFoundError, ValueError, TypeError):
        library = None
    if library is None or library.sha256 != built.sha256:
        try:
            with (
                cache.write(f"{name}.so") as draft,
                processes.parent("build").start(entries.BUILD_PEAK_PROBE, target, draft) as child,
            ):
                flops, floats = child.result(timeout_s)
        except (ChildError, TimeoutError):
            return None
        library = Blob.of(cache.path(f"{name}.so"))
        built = _Built(library.sha256, flops, floats)
        with cache.write(f"{name}.json") as draft:
            draft.write_text(json.dumps(vars(built)))
    feed = Path(tempfile.mkdtemp(dir=cache.scratch), "feed.npz")
    feed.write_bytes(sampling.pack([np.full(built.floats, _STEADY, "float32")]))
    return PeakProbe(library, Blob.of(feed), built.flops)
