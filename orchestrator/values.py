"""The values that pass between stages.

spec → Model → Workload → Artifact → lease → rounds → Run → database → table, JSON
"""

import hashlib
import json
import re
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, TypeGuard, get_args

Status = Literal["queued", "running", "ok", "wrong", "failed", "cancelled"]
JobStatus = Literal["running", "done", "cancelled", "interrupted"]
Origin = Literal["tuned", "ruled", "unscheduled"]
Verdict = Literal["faster", "slower", "same", "inconclusive"]
Stop = Literal["precise", "budget", "decided"]

PINNED = ".orch.pinned"  # after an input's name, names the initializer with the value that it is compiled for
SELECTIONS = ("Compress", "NonMaxSuppression", "NonZero", "Unique")  # their results vary in size
STEPS = ".orch.steps"  # after the name of a Loop's first output, names the number of steps that it takes
NEW_TOKENS = "orch.new_tokens"  # the second input of a workload that generates tokens, after its prompt
# A generation's telemetry has each as NAME_ms, and for every round as round_NAME_ms.
TOKEN_TIMES = ("first_token", "next_token")
INTEGER = "int8_"  # begins the name of each kernel that multiplies quantized values
PRECISIONS = ("fp32", "fp16", "bf16", "tf32", "int8")
HALVES = ("fp16", "bf16")
SCHEDULES = ("auto", "default", "stock")
NO_DEVICE_CODES = frozenset({"unreachable", "queue_timeout", "controller", "upload", "worker", "worker_disk"})
_FLEET_CODES = frozenset(  # mending the worker or the fleet file cures these
    {"version", "no_runtime", "no_gpu", "wrong_target", "no_target", "mixed_hardware", "cpu_fallback"}
)
PREBUILT = "prebuilt"  # stands for the schedule in the runs of a library that was not built for the job
OLD = {"orch.against": "old"}  # the only tags of the runs that a job was submitted --against
_WITH_THREADS = re.compile(r"@(\d+)t$")
_CUT_SHORT = ("queued", "running", "cancelled")


def fingerprint(*parts: object) -> str:
    """A SHA-256 of JSON-like values that does not depend on the order of their keys."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class Blob:
    """A file known by its content."""

    path: Path
    sha256: str
    size: int
    parts: tuple["Blob", ...] = ()  # weights that it names by their content, and looks for beside itself

    @property
    def total_size(self) -> int:
        return self.size + sum(part.size for part in self.parts)

    @classmethod
    def of(cls, path: Path) -> "Blob":
        with path.open("rb") as file:
            return cls(path, hashlib.file_digest(file, "sha256").hexdigest(), file.tell())


@dataclass(frozen=True)
class TensorSpec:
    name: str
    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class Model:
    """A graph with weights. Retraining changes `weights_hash` and leaves `graph_hash`."""

    name: str
    source: str  # a built-in's name, an absolute path, or a scheme's spec with its revision
    graph_hash: str
    weights_hash: str
    parameters: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "source", as_stored(self.source))  # so that it equals its stored self


def as_stored(path: str) -> str:
    """A path as a database holds it, with escapes for bytes that are not UTF-8."""
    return path.encode(errors="surrogateescape").decode(errors="backslashreplace")


@dataclass(frozen=True)
class Traffic:
    """The load that a run is put under. With no rate, it searches for the highest that holds the latency."""

    streams: int
    rate_per_s: float | None
    max_latency_ms: float | None  # at p99


@dataclass(frozen=True)
class Workload:
    """A model with fixed input shapes and a precision."""

    model: Model
    batch: int
    precision: str
    inputs: tuple[TensorSpec, ...]  # in the graph's order, under the user's names
    inputs_hash: str  # of the input values
    traffic: Traffic | None = None  # None: its inferences run back to back

    @property
    def tokens(self) -> tuple[int, int] | None:
        """If it is a generation, the tokens of each prompt and the new ones."""
        generates = [each.name for each in self.inputs[1:]] == [NEW_TOKENS]
        return (self.inputs[0].shape[-1], self.inputs[1].shape[-1]) if generates else None


@dataclass(frozen=True)
class WorkloadFiles:
    """What it takes to build and run a workload."""

    graph: Blob  # self-contained ONNX with static input shapes, and no weights among its inputs
    feed: Blob  # .npz of input values, as arr_0, arr_1, ... in the order of `Workload.inputs`


@dataclass(frozen=True)
class Batches:
    """Samples in a workload's batches. The last batch is filled up with the first samples."""

    file: Blob  # like a feed, with one more axis in front
    samples: int
    classes: tuple[int, ...] = ()  # of each sample, in a dataset


@dataclass(frozen=True)
class Target:
    """What TVM compiles for. Equal targets share an artifact, whatever their thread counts."""

    spec: str  # canonical JSON, as `tvm.target.Target` takes it


@dataclass(frozen=True)
class Kernel:
    """One compiled function of an artifact."""

    name: str  # its symbol in the library
    origin: Origin
    operators: tuple[str, ...]  # the ONNX operators fused into it
    shapes: str  # for people
    calls: int  # per inference
    flops: int  # per call
    key: str = ""  # equal for kernels that compute the same, whatever their schedules; empty if unknown


@dataclass(frozen=True)
class Artifact:
    """The exported library for one workload and target."""

    key: str  # covers weights, shapes, precision, target, schedule, TVM's version and our compiler code
    sha256: str
    size: int
    target: Target
    kernels: tuple[Kernel, ...]
    build_seconds: float
    cached: bool  # this job did not have to build it


@dataclass(frozen=True)
class Worker:
    """Where a run was measured. A fact that the worker cannot report is absent."""

    id: str  # the physical device: its host, and its cores or its GPU
    host: str | None = None
    threads: int | None = None
    hardware: Mapping[str, Any] = field(default_factory=dict)  # cpu, arch, cores, memory_bytes, ...
    software: Mapping[str, Any] = field(default_factory=dict)  # os, python, tvm, onnxruntime, ...


@dataclass(frozen=True)
class Phases:
    """Times that are kept apart from compute, in milliseconds. None: it could not be measured."""

    load: float | None = None
    first_run: float | None = None
    copy_in: float | None = None
    copy_out: float | None = None
    end_to_end: float | None = None


@dataclass(frozen=True)
class Round:
    """One fresh process that loaded the model, warmed up and took samples."""

    samples_ms: tuple[float, ...]  # each the time of one inference on a whole batch
    calls_per_sample: int  # above 1 only when one call is too short for the clock; a sample is then a mean
    phases_ms: Phases
    started_s: float  # since the run's first round began
    telemetry: Mapping[str, Any] = field(default_factory=dict)  # peak_memory_bytes, other_cpu_share, ...


@dataclass(frozen=True)
class Latency:
    """Milliseconds per batch. The 95% interval belongs to the median."""

    median: float
    ci_low: float
    ci_high: float
    mean: float
    std: float
    min: float
    max: float
    p90: float
    p95: float
    p99: float


@dataclass(frozen=True)
class Pairing:
    """A run's part in the paired rounds that it shared with others of its job."""

    group: str  # equal for those runs, in any database
    side: int  # its place among them
    # For each earlier side, this run's latency over that one's in every round that they shared.
    ratios: tuple[tuple[float, ...], ...]
    # In each of its rounds, whose samples divide equally among them; 0 if it ran alone.
    bursts: tuple[int, ...]


@dataclass(frozen=True)
class Fidelity:
    """How near a run's outputs are to the float model's, or under --against to the old one's."""

    snr_db: float  # of the worst output, as is the cosine
    cosine: float
    top1_agreement: float | None  # None unless the first output has one score for each class
    samples: int


@dataclass(frozen=True)
class Accuracy:
    """The share of a dataset's samples whose class a run ranked first."""

    top1: float
    samples: int


@dataclass(frozen=True)
class Generation:
    """How quickly a language model answers. The rates count every sequence of the batch."""

    first_token_ms: float
    prompt_tokens_per_s: float
    tokens_per_s: float  # after the first


@dataclass(frozen=True)
class Load:
    """The latency of requests under load, with 95% intervals. A percentile that is not known is None."""

    rate_per_s: float  # that was sent: as asked, or as found by a search
    streams: int
    requests: int
    served_per_s: float
    utilization: float  # the rate over what full batches could serve; from 1, the queue only grows
    p50_ms: float | None
    p50_ci_low_ms: float | None
    p50_ci_high_ms: float | None
    p99_ms: float | None
    p99_ci_low_ms: float | None
    p99_ci_high_ms: float | None

    def holds(self, max_latency_ms: float) -> bool:
        """Whether the whole interval of the p99 is within this."""
        return self.p99_ci_high_ms is not None and self.p99_ci_high_ms <= max_latency_ms


@dataclass(frozen=True)
class Measurement:
    """The summary of a run's rounds."""

    latency_ms: Latency
    phases_ms: Phases  # medians across rounds
    round_medians_ms: tuple[float, ...]
    samples: int
    outliers: int  # flagged, never dropped
    stopped: Stop
    telemetry: Mapping[str, Any] = field(default_factory=dict)
    pairing: Pairing | None = None
    fidelity: Fidelity | None = None
    accuracy: Accuracy | None = None
    load: Load | None = None  # with one, each sample is the latency of a request


@dataclass(frozen=True)
class Check:
    """A run's outputs against the reference."""

    status: Literal["passed", "failed", "skipped"]
    max_abs_error: float | None = None
    tolerance: float | None = None
    reference: str | None = None  # such as "onnxruntime 1.32.0"
    reason: str | None = None  # why it failed or was skipped


@dataclass(frozen=True)
class Prediction:
    """A class that a run ranked highly, for the first sample of its batch."""

    index: int  # in the model's output
    label: str
    score: float  # the output's own value
    probability: float | None  # None for integer outputs


@dataclass(frozen=True)
class RunWarning:
    code: str  # stable
    message: str  # names the fix


@dataclass(frozen=True)
class Cell:
    """One place in a job's matrix."""

    workload: Workload
    device: str  # such as `cpu`, or under --threads `cpu@2t`, which has a history of its own
    runtime: str
    schedule: str | None  # None for a baseline


@dataclass(frozen=True)
class Outcome:
    """What became of a cell."""

    status: Status
    error: str | None = None
    error_code: str | None = None  # stable: build, crash, timeout, unreachable, queue_timeout, ...
    measurement: Measurement | None = None
    rounds: tuple[Round, ...] = ()  # the raw samples; listings leave them out
    check: Check = Check("skipped", reason="the run gave no outputs")
    artifact: Artifact | None = None  # None for a baseline
    uploaded_bytes: int = 0
    worker: Worker | None = None
    warnings: tuple[RunWarning, ...] = ()
    queue_seconds: float = 0.0
    attempts: int = 0  # leases that it took
    top5: tuple[Prediction, ...] | None = None  # with --labels; the best first


@dataclass(frozen=True)
class Job:
    """One `orch submit`."""

    id: int
    status: JobStatus
    user: str
    host: str
    command: str
    request: Mapping[str, Any]  # every option, as JSON
    created_at: datetime  # UTC, as all times here
    ended_at: datetime | None


@dataclass(frozen=True)
class Run:
    """A cell of a job, with its outcome, as stored."""

    id: int
    job: int
    cell: Cell
    outcome: Outcome
    tags: Mapping[str, str]
    user: str
    command: str
    created_at: datetime
    ended_at: datetime | None


@dataclass(frozen=True)
class Peak:
    """The most arithmetic that a device can do."""

    gflops: float | None
    source: Literal["measured", "derived", "unknown"]
    basis: str  # for people: what it comes from, or why it is unknown


@dataclass(frozen=True)
class ProfileRound:
    """What one fresh process measured. Each time is a median over `passes` inferences."""

    whole_ms: float
    calls_ms: tuple[float, ...]  # in the order of `Profile.calls`
    passes: int


@dataclass(frozen=True)
class Profile:
    """The time of each kernel of an artifact, on one worker."""

    id: int
    run: int | None  # whose artifact it is, if a run was named
    cell: Cell
    artifact: Artifact
    worker: Worker
    lease: str  # equal for profiles whose rounds were interleaved
    method: str
    calls: tuple[str, ...]  # the kernel's name in each call of an inference, in order
    rounds: tuple[ProfileRound, ...]
    peak: Peak
    warnings: tuple[RunWarning, ...]
    user: str
    command: str
    created_at: datetime

    @property
    def kernels_ms(self) -> dict[str, float]:
        """Each kernel's time in one inference, over all its calls, from the longest down."""
        totals = dict.fromkeys(self.calls, 0.0)
        for name, ms in zip(self.calls, calls_ms(self), strict=True):
            totals[name] += ms
        return dict(sorted(totals.items(), key=lambda item: -item[1]))


@dataclass(frozen=True)
class Comparison:
    """B's latency over A's, with its 95% interval. The verdict speaks of B."""

    ratio: float
    ci_low: float
    ci_high: float
    verdict: Verdict


def is_missing(status: str, error_code: str | None) -> bool:
    """Whether a resume does this run: it says nothing yet about its model."""
    return status in _CUT_SHORT or (status == "failed" and error_code in NO_DEVICE_CODES | _FLEET_CODES)


def exit_status(runs: Sequence[Run]) -> int:
    if any(run.outcome.status in _CUT_SHORT for run in runs):
        return 130
    codes = {run.outcome.error_code for run in runs if run.outcome.status != "ok"}
    return 0 if not codes else 4 if codes <= NO_DEVICE_CODES else 1


def with_threads(device: str, threads: int | None) -> str:
    return f"{device}@{threads}t" if threads else device


def threads_of(cell: Cell) -> int | None:
    found = _WITH_THREADS.search(cell.device)
    return int(found[1]) if found else None


def fleet_name(cell: Cell) -> str:
    """The name under which a cell's device is leased."""
    return _WITH_THREADS.sub("", cell.device)


def is_old(run: Run) -> bool:
    return OLD.items() <= run.tags.items()


def size_of(workload: Workload) -> tuple[int, str]:
    """What an old and a new workload must share. A quantized model may be held against a float one."""
    return workload.batch, "fp32" if workload.precision == "int8" else workload.precision


def counterpart(run: Run, of_job: Iterable[Run]) -> Run | None:
    """The old run that a new one is held against, in a job that was submitted --against something."""

    def key(cell: Cell) -> object:
        return cell.device, cell.runtime, size_of(cell.workload)

    olds = filter(is_old, () if is_old(run) else of_job)
    alike = (old for old in olds if (old.created_at, key(old.cell)) == (run.created_at, key(run.cell)))
    return max(alike, key=lambda old: (*likeness(old.cell, run.cell), -old.id), default=None)


def likeness(old: Cell, new: Cell) -> tuple[bool, ...]:
    """Orders the old cells that a new one might be held against: by shapes, precision and then schedule."""
    shapes = [[each.shape for each in cell.workload.inputs] for cell in (old, new)]
    return (
        shapes[0] == shapes[1],
        old.workload.precision == new.workload.precision,
        old.schedule == new.schedule,
    )


def whole_ms(profile: Profile) -> float:
    return statistics.median(each.whole_ms for each in profile.rounds)


def calls_ms(profile: Profile) -> list[float]:
    """The median of each call across the rounds. Every other figure is a sum of these."""
    rounds = (each.calls_ms for each in profile.rounds)
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def sum_ms(profile: Profile) -> float:
    return sum(calls_ms(profile))


def most_saving(kernel: Kernel) -> float:
    """How many times fewer multiplications than its `flops` a kernel may do."""
    savings = {"winograd": 4, "inner_product": 3 / 2, "strassen": 8 / 7}
    return next((saving for rule, saving in savings.items() if rule in kernel.name), 1)


def kernel_counts(kernels: Iterable[Kernel]) -> dict[str, int]:
    origins = [kernel.origin for kernel in kernels]
    return {origin: origins.count(origin) for origin in get_args(Origin)}


def throughput(measurement: Measurement, batch: int) -> float:
    """Items per second, at the median; or under load, the requests that were served."""
    return measurement.load.served_per_s if measurement.load else 1000 * batch / measurement.latency_ms.median


def servable_per_s(load: Load) -> float:
    """The rate that was asked for, or under overload the most that could be served."""
    return load.rate_per_s / max(1, load.utilization)


def per_item_ms(measurement: Measurement, batch: int) -> float:
    return measurement.latency_ms.median / (1 if measurement.load else batch)


def load_of(run: Run) -> Load | None:
    """The figures of an `ok` run under load."""
    measured = run.outcome.measurement
    return measured.load if measured and run.outcome.status == "ok" else None


def generation(run: Run) -> Generation | None:
    workload, measured = run.cell.workload, run.outcome.measurement
    first, later = (measured.telemetry.get(f"{part}_ms") if measured else None for part in TOKEN_TIMES)
    if not (workload.tokens and is_time(first) and is_time(later)):
        return None
    return Generation(
        first, 1000 * workload.batch * workload.tokens[0] / first, 1000 * workload.batch / later
    )


def is_time(value: object) -> TypeGuard[float]:
    """Telemetry may hold anything, when it comes from an exported file."""
    return isinstance(value, int | float) and 1e-9 < value < 1e12


@dataclass(frozen=True)
class Progress:
    subject: str  # a build or a run
    stage: str  # build, queue, upload, rounds, done, or a note; in a tune, profile, tune, check or best
    detail: str = ""


Reporter = Callable[[Progress], None]


def ignore(_: object) -> None:
    """A Reporter, or any other listener, that does nothing."""
