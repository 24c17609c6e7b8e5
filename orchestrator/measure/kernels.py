"""The time of each kernel of an artifact, on a leased worker."""

import contextlib
from collections.abc import Sequence

from orch_worker.protocol import FaultError, Task, build
from orchestrator.measure.remote import OurWorker, Remote
from orchestrator.measure.values import STOCK_SERVER, KernelTimes, PeakProbe
from orchestrator.values import Blob

CPU_METHODS = ("clock",)
GPU_METHODS = ("graph", "stream", "loop")  # best first
_METHOD_FAULTS = ("runtime", "crash")  # another method may not meet them


def require_ours(remote: Remote) -> OurWorker:
    if not isinstance(remote, OurWorker):
        raise FaultError("no_runtime", STOCK_SERVER)
    return remote


def time_kernels(
    remote: Remote,
    library: Blob,
    feed: Blob,
    precision: str = "fp32",
    seconds: float = 1.0,
    timeout_s: float = 300.0,
    methods: Sequence[str] = (),
) -> KernelTimes:
    """Upload what the worker lacks, and sample for about `seconds`. Raises FaultError.

    Each of `methods`, by default all that suit the device, gets a fresh process and `timeout_s`, until one
    works.
    """
    worker = require_ours(remote)
    for blob in (library, feed):
        worker.upload(blob, lambda _: None)
    faults: list[FaultError] = []
    for method in methods or (GPU_METHODS if "gpu" in worker.info.hardware else CPU_METHODS):
        options = {"method": method, "seconds": seconds}
        try:
            found = worker.run_task(
                Task("profile", [library.sha256, feed.sha256], options, timeout_s, precision)
            )
        except FaultError as fault:
            if fault.code not in _METHOD_FAULTS:
                raise
            faults.append(fault)
            continue
        series = {"names": tuple(found["names"]), "calls_ms": tuple(found["calls_ms"])}
        return build(KernelTimes, {**found, **series, "method": method, "failures": tuple(map(str, faults))})
    raise faults[0]


def peak_gflops(remote: Remote, probe: PeakProbe, seconds: float = 0.1) -> float | None:
    """The best rate of all the worker's threads. A result is still of use without it."""
    with contextlib.suppress(FaultError):
        return probe.flops / time_kernels(remote, probe.library, probe.feed, seconds=seconds).fastest_ms / 1e6
    return None
