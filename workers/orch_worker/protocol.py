"""The messages between controller and worker. Standard library only.

They travel through one function of a TVM RPC session, `orch.call`. A frame is a 4-byte length, that much
JSON, and then raw bytes. A reader ignores fields that it does not know, so adding one with a default needs no
new version. One that changes what is measured needs a new revision, and is never sent to an earlier worker.
"""

import dataclasses
import json
import re
import struct
from dataclasses import dataclass, field
from typing import Any, TypeVar

from orch_worker.scenarios import BACK_TO_BACK

VERSION = 1
# Of additions to this version. 1: paired rounds, weights apart, `threads`, `program`, `evaluate`, and all
# precisions but fp32 and fp16. 2: `scenario`. 3: the scenario `under_load`. 4: a task's `threads`.
REVISION = 4
FUNCTION = "orch.call"
# What TVM's libraries call back into Python for, and a runtime alone therefore cannot run.
IN_PYTHON = {
    "relax.run.nonzero": "NonZero or Compress",
    "relax.run.unique": "Unique",
    "relax.run.shape_to_tensor": "Shape of a tensor whose size depends on data",
}
REFUSAL = "refused: "  # starts the line with which a library turns down its inputs
OUR_WORKER = ":orch-"  # in the match keys that our workers offer
OUR_CLIENT = "-orch"  # a handshake option, for our workers alone
UPLOADS = "-orch-uploads"  # marks a lease's second connection
CHUNK_BYTES = 1 << 20
SLOWEST_LINK_BYTES_PER_S = 200_000
# The tracker splits keys at colons, and the handshake splits at spaces.
DEVICE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._+-]{0,63}")

T = TypeVar("T")


class FaultError(Exception):
    """A request failed and the lease lives on. `code` is stable, and is stored with the run."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code, self.message = code, message

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class WorkerInfo:
    """What a worker says of itself, on the tracker and at the start of a lease."""

    id: str
    host: str | None = None
    threads: int | None = None
    hardware: dict[str, Any] = field(default_factory=dict)
    software: dict[str, Any] = field(default_factory=dict)
    runtimes: list[str] = field(default_factory=lambda: ["tvm"])
    protocol: int = VERSION
    name: str = ""
    revision: int = 0


@dataclass(frozen=True)
class Hello:
    holder: str


@dataclass(frozen=True)
class Idle:
    """A request that asks what, if anything, is using the device."""


@dataclass(frozen=True)
class Have:
    sha256: str


@dataclass(frozen=True)
class Put:
    """Announces a file that is coming over the lease's second connection."""

    sha256: str
    size: int


@dataclass(frozen=True)
class RoundRequest:
    runtime: str
    model: str  # the SHA-256 of an artifact or of an ONNX file
    feed: str
    sample_s: float
    timeout_s: float
    checked_outputs: str | None = None  # outputs with this digest need not be sent again
    precision: str = "fp32"
    batch: int = 1
    cold_cache: bool = False
    steady_s: float = 0.0  # of back-to-back calls after the samples, to show power and temperature
    gpu_api: str | None = None  # opencl or vulkan, for an artifact that runs on one
    threads: int | None = None  # fewer than the worker's own
    program: bool = False  # `model` is in the runtime's own format
    weights_bytes: int = 0  # in the files that `model` maps from beside itself
    exact: bool = False  # take slower 8-bit kernels that cannot overflow
    evaluate: bool = (
        False  # time nothing: `feed` has many batches along a first axis, and each gets its outputs
    )
    scenario: str = BACK_TO_BACK
    rate_per_s: float | None = None  # this and the rest are for `under_load`
    streams: int = 1
    max_latency_ms: float | None = None
    fewest_requests: int = 1
    seed: int = 0


@dataclass(frozen=True)
class RoundReply:
    """What a round measured. The outputs follow it as .npz, unless they were checked before."""

    samples_ms: list[float]
    calls_per_sample: int
    phases_ms: dict[str, float]
    outputs_digest: str
    telemetry: dict[str, Any] = field(default_factory=dict)
    seconds: float | None = None  # of the whole round, by the worker's clock, so no stalled link counts
    bursts: int = 0  # in a paired round, the samples are this many turns of equal length
    net_ms: list[float] = field(default_factory=list)  # those samples less the time off the core, if known


@dataclass(frozen=True)
class PairedRound:
    """A round that several runs share. See `tasks.paired`.

    The reply has `sides`: for each, a fault's `code` and `message`, or a RoundReply's fields and the `size`
    of its outputs. Those follow end to end.
    """

    sides: list[dict[str, Any]]  # the fields of a RoundRequest each
    timeout_s: float


@dataclass(frozen=True)
class Task:
    """Work other than a round, which also gets a fresh process on the leased device. See `tasks.table`."""

    kind: str
    files: list[str]  # the SHA-256 of each
    options: dict[str, Any]
    timeout_s: float
    precision: str = "fp32"
    keep_files: bool = True  # in the worker's cache, once the task has succeeded
    threads: int | None = None  # fewer than the worker's own


@dataclass(frozen=True)
class Wanted:
    """A worker that the hub wants of a host."""

    name: str
    device: str
    threads: int | None = None
    cores: list[int] | None = None
    gpu: int | str | None = None
    mode: str = "up"  # up, drained or down
    generation: int = 0  # a new one restarts the worker
    advertised_port: int | None = None


@dataclass(frozen=True)
class Order:
    """All that the hub wants of a host. It is sent every second, as one line of JSON."""

    tracker: tuple[str, int]
    workers: list[Wanted]
    cache_limit_bytes: int
    listen: str = "127.0.0.1"
    allow_file: str | None = None  # of the other accounts that may connect, on the hub's own machine
    tracker_secret: str = ""  # keeps a host's other accounts out of the tunnel to the tracker


@dataclass(frozen=True)
class Report:
    """What became of a wanted worker. The agent sends a line with all of them whenever one changes."""

    state: str = "starting"  # starting, up, draining, drained, stopped or failed
    generation: int = 0
    port: int | None = None
    pid: int | None = None
    restarts: int = 0
    error: str | None = None


_WIRE_NAMES: dict[type, str] = {Task: "Errand"}  # as in version 1; the others go by their classes' names
REQUESTS = {
    _WIRE_NAMES.get(kind, kind.__name__): kind
    for kind in (Hello, Idle, Have, Put, RoundRequest, PairedRound, Task)
}


def encode(message: Any, payload: bytes = b"") -> bytes:
    if isinstance(message, FaultError):
        fields = {"code": message.code, "message": message.message}
    else:
        fields = message if isinstance(message, dict) else dataclasses.asdict(message)
    header = json.dumps([_WIRE_NAMES.get(type(message), type(message).__name__), fields]).encode()
    return struct.pack("<I", len(header)) + header + payload


def decode(frame: bytes) -> tuple[str, dict[str, Any], bytes]:
    """A frame's kind, fields and payload. A fault is raised."""
    (size,) = struct.unpack_from("<I", frame)
    kind, fields = json.loads(frame[4 : 4 + size])
    if kind == FaultError.__name__:
        raise FaultError(fields["code"], fields["message"])
    return kind, fields, frame[4 + size :]


def file_name(sha256: str) -> str:
    """A file's name in a cache. TVM picks its loader by the suffix, and nothing else minds it."""
    return f"{sha256}.so"


def build(kind: type[T], fields: dict[str, Any]) -> T:
    known = {each.name for each in dataclasses.fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: value for name, value in fields.items() if name in known})
