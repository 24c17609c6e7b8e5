"""The time of each kernel of an artifact, on a leased worker."""

import contextlib
from collections.abc import Sequence

from orch_worker.protocol import FaultError, Task, build
from orchestrator.measure import headroom
from orchestrator.measure.remote import OurWorker, Remote
from orchestrator.measure.values import STOCK_SERVER, KernelTimes, PeakProbe, PeakRate
from orchestrator.values import Blob

CPU_METHODS = ("clock",)
GPU_METHODS = ("graph", "stream", "loop")  # best first
_METHOD_FAULTS = ("runtime", "crash")  # another method may not meet them
_PEAK_TRIES = 2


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
    threads: int | None = None,
) -> KernelTimes:
    """Upload what the worker lacks, and sample for about `seconds`. Raises FaultError.

    Each of `methods`, by default all that suit the device, gets a fresh process and `timeout_s`, until one
    works. `threads` is as for a round.
    """
    worker = require_ours(remote)
    if threads not in (None, worker.info.threads) and worker.info.revision < 4:
        message = f"{worker.info.id} is too old to profile with fewer threads; run: orch workers up"
        raise FaultError("version", message)
    for blob in (library, feed):
        worker.upload(blob, lambda _: None)
    faults: list[FaultError] = []
    for method in methods or (GPU_METHODS if "gpu" in worker.info.hardware else CPU_METHODS):
        options = {"method": method, "seconds": seconds}
        try:
            found = worker.run_task(
                Task("profile", [library.sha256, feed.sha256], options, timeout_s, precision, threads=threads)
            )
        except FaultError as fault:
            if fault.code not in _METHOD_FAULTS:
                raise
            faults.append(fault)
            continue
        series = {"names": tuple(found["names"]), "calls_ms": tuple(found["calls_ms"])}
        return build(KernelTimes, {**found, **series, "method": method, "failures": tuple(map(str, faults))})
    raise faults[0]


def peak_rates(remote: Remote, probe: PeakProbe, threads: int | None, seconds: float = 0.1) -> list[PeakRate]:
    """Probe the cores that a run with these `threads` has, and once more if that was disturbed.

    Empty if the probe cannot run: a result is still of use without it.
    """
    rates: list[PeakRate] = []
    with contextlib.suppress(FaultError):
        while len(rates) < _PEAK_TRIES and not headroom.undisturbed(rates):
            times = time_kernels(remote, probe.library, probe.feed, seconds=seconds, threads=threads)
            rates.append(PeakRate(probe.flops / times.fastest_ms / 1e6, times.other_cpu_share))
    return rates
