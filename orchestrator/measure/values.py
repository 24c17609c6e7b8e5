"""What goes into a lease's process, and what comes out."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from orch_worker.host.child import one_line
from orch_worker.protocol import FaultError, WorkerInfo
from orch_worker.sampling import Array
from orchestrator.compiler.records import Choice
from orchestrator.compiler.search.values import Compiled
from orchestrator.measure.check import Bounds
from orchestrator.measure.fidelity import Yardstick
from orchestrator.models.inputs.labels import Labels
from orchestrator.values import Artifact, Blob, Cell, Check, Outcome, Run, RunWarning

STOCK_SERVER = (
    "a stock RPC server cannot time kernels inside a model; serve the device with: orch workers add"
)
WORKER_FAULTS = ("worker", "worker_disk", "upload")  # another lease may do better
KERNEL_FAULTS = ("runtime", "crash", "timeout", "out_of_memory", "wrong_target")  # the lease is still good


class LinkError(Exception):
    """The connection to a worker broke."""


@contextlib.contextmanager
def over_link() -> Iterator[None]:
    """Mark calls that cross the network. TVM reports a broken connection with many types of error."""
    try:
        yield
    except FaultError:
        raise
    except Exception as error:
        raise LinkError(one_line(error)) from error


@dataclass(frozen=True)
class Reference:
    outputs: Path | None
    description: str  # what made the outputs, or why there are none
    fix: str = "try real data with --inputs"  # for a run that it cannot check
    bounds: tuple[Bounds, ...] = ()  # for each output; with none, the precision's own
    ranked: tuple[bool, ...] = ()  # for each output, as in `Bounds`


@dataclass(frozen=True)
class PeakProbe:
    """A library of known flops that runs at a CPU's peak."""

    library: Blob
    feed: Blob
    flops: int


@dataclass(frozen=True)
class ReadyRun:
    """A run that is ready to be measured."""

    run: int
    cell: Cell
    model: Blob  # the artifact's library, or the ONNX file for a baseline
    feed: Blob
    reference: Reference
    artifact: Artifact | None
    labels: Labels | None = None
    warnings: tuple[RunWarning, ...] = ()  # known before it is measured
    group: int = 0  # runs with the same are to be compared, so they share their rounds
    against: int | None = None  # the old run that it is held against
    program: Blob | str | None = None  # what a baseline runs in place of `model`, or why it cannot
    prebuilt: bool = False  # the library was given, and not built for this job
    provisional: bool = False  # a mismatch is no verdict until the model's rounding has been measured
    bad_layer: Check | None = None  # what the check of its layers found, if that failed
    wide_weights: bool = False  # they have a full 8 bits, on which some baselines' kernels overflow
    overflowed: str | None = None  # what the baseline's fast kernels gave, if it is now to take exact ones
    yardstick: Yardstick = field(default_factory=Yardstick)
    peak: PeakProbe | None = None  # for its share of a CPU's limit


@dataclass(frozen=True)
class Limits:
    max_time_s: float  # the measuring budget of a run
    run_timeout_s: float  # all of a run's rounds together
    sustain_s: float = 0.0
    cold_cache: bool = False
    require_idle: bool = False
    threshold: float | None = None  # the slowdown against old runs that is to be settled
    tolerance: float | None = None  # the user's, in place of every other bound


def timeout_message(limits: Limits) -> str:
    return f"the run went past its limit of {limits.run_timeout_s:g} s; raise it with --run-timeout"


@dataclass(frozen=True)
class Grant:
    host: str
    port: int
    match_key: str
    address: str  # as the tracker has it, which is not `host` and `port` through a tunnel


@dataclass(frozen=True)
class Queued:
    """A try at a lease begins: the first, or the next after a lease was lost."""


@dataclass(frozen=True)
class Leased:
    """The worker holds its host locks: the wait is over."""


@dataclass(frozen=True)
class Step:
    """The lease is about to do something for a run, which may take up to `limit_s`."""

    run: int
    stage: str
    detail: str
    limit_s: float
    worker_enforces: bool = True  # so silence past the limit is the worker's failure, not the run's


@dataclass(frozen=True)
class Ended:
    run: int
    outcome: Outcome


@dataclass(frozen=True)
class ReadyProfile:
    """An artifact that is ready to be profiled."""

    cell: Cell
    artifact: Artifact
    library: Blob
    feed: Blob
    run: Run | None = None
    warnings: tuple[RunWarning, ...] = ()


@dataclass(frozen=True)
class KernelTimes:
    """What one fresh process measured. Times are medians over `passes` inferences."""

    names: tuple[str, ...]  # `Kernel.name` of each call, in the order of an inference
    calls_ms: tuple[float, ...]
    whole_ms: float  # of the model as a run times it
    passes: int
    method: str
    failures: tuple[str, ...] = ()  # of the better methods
    other_cpu_share: float = 0.0
    fastest_ms: float = 0.0  # the sum of the calls in the best pass

    def by_name(self) -> dict[str, float]:
        """Each kernel's milliseconds in one inference, over all its calls."""
        totals = dict.fromkeys(self.names, 0.0)
        for name, ms in zip(self.names, self.calls_ms, strict=True):
            totals[name] += ms
        return totals


@dataclass(frozen=True)
class PeakRate:
    """What one run of a PeakProbe reached."""

    gflops: float
    other_cpu_share: float


@dataclass
class ProfileSamples:
    """What a lease measured."""

    worker: WorkerInfo
    rounds: list[list[KernelTimes]]  # of each subject
    faults: dict[int, FaultError] = field(default_factory=dict)
    peaks: dict[int | None, list[PeakRate]] = field(default_factory=dict)  # by the subjects' --threads
    disturbance: str | None = None


@dataclass(frozen=True)
class CandidateBatch:
    """Candidates for one kernel that are timed together, beside its default."""

    kernel: str
    default: Compiled
    candidates: dict[Choice, Compiled]


@dataclass(frozen=True)
class Side:
    """One of two artifacts that took turns. Each list has the milliseconds of every turn."""

    whole_ms: list[float]
    kernels_ms: dict[str, list[float]]  # by name or by key, over all of a kernel's calls
    outputs: list[Array]


@dataclass(frozen=True)
class Sweep:
    """How batches are timed."""

    precision: str
    method: str  # as in a profile
    footprint: int  # bytes that an inference draws through the caches
    ballast: Compiled  # a copy, to pad a sweep with
    passes: int
    seconds: float  # for each batch, after which fewer passes will do
    tolerance: float = 0.0  # for checking outputs; with none they are not checked


@dataclass(frozen=True)
class TrialFailure:
    """Why candidates have no time."""

    reason: str
    kernel: str | None = None  # whose default is to blame
