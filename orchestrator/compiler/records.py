"""Schedules that tuning chose, as they are stored and as a build takes them."""

import dataclasses
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from datetime import datetime
from typing import Any, Literal

from orch_worker.protocol import WorkerInfo
from orchestrator.compiler.target import targets
from orchestrator.values import Target, fingerprint

META = "metaschedule"  # the rule of a choice whose parameters are a MetaSchedule trace
PLAN = "plan"  # the rule of a choice for a whole model, whose parameters are its Options
WHOLE_MODEL = "the whole model"  # in place of the shapes of a kernel
STOCK_KEY = "stock-"  # begins the key of every kernel from TVM's own pipeline
# timed: outputs not yet checked. checked: right, and timed again. kept, dropped: measured inside the model.
TrialStatus = Literal["timed", "checked", "kept", "dropped", "wrong", "failed"]


@dataclass(frozen=True, order=True)
class Choice:
    """One way to compute one kernel."""

    rule: str  # the name of one of a backend's rules, or META
    params: str  # canonical JSON

    @classmethod
    def of(cls, rule: str, params: Any) -> "Choice":
        """The choice of a rule with `params`, which are JSON values or dataclasses of them."""
        return cls(rule, json.dumps(params, sort_keys=True, separators=(",", ":"), default=_fields))


Choices = Mapping[str, Choice]  # by `Kernel.key`. A build ignores any that does not fit its kernel.
Options = Mapping[str, bool]  # graph passes that are switched on or off, by name


@dataclass(frozen=True)
class Tuning:
    """What a build takes besides its rules."""

    choices: Choices = dataclasses.field(default_factory=dict)
    log: Any = None  # the records of a user's MetaSchedule database that fit the target
    options: Options = dataclasses.field(default_factory=dict)

    def of_model(self, plan_key: Callable[[], str]) -> "Tuning":
        """With the options that are recorded for a model. Its key is asked for only if any model has some."""
        plans = {key: choice for key, choice in self.choices.items() if choice.rule == PLAN}
        stored = json.loads(found.params) if plans and (found := plans.get(plan_key())) else None
        kept = self.of_kernels(self.choices.keys() - plans.keys())
        return replace(kept, options=stored) if isinstance(stored, dict) else kept

    def of_kernels(self, keys: Iterable[str]) -> "Tuning":
        return replace(self, choices={key: self.choices[key] for key in keys if key in self.choices})


UNTUNED = Tuning()


def _fields(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value.item()  # a numpy number


@dataclass(frozen=True, order=True)
class LoggedTrial:
    """One trial that ran. Fields that hold JSON are canonical."""

    seconds: float
    workload: str  # TVM's structural hash of the unscheduled kernel
    arguments: str  # JSON: [["TENSOR", dtype, shape], ...]
    trace: str  # JSON: [instructions, decisions]
    target: str  # JSON
    # Another version of TVM hashes differently, so its workloads are known by the names that they hold.
    foreign_names: tuple[str, ...] = ()


@dataclass(frozen=True)
class Log:
    name: str  # for messages
    records: tuple[LoggedTrial, ...]  # the best few for each workload and target, in the order to try them
    trials: Mapping[str, int] = field(default_factory=dict)  # how many ran on each target
    failed_trials: int = 0
    bad_lines: int = 0
    unused_files: tuple[str, ...] = ()  # each with the reason

    def __bool__(self) -> bool:
        return bool(self.records)

    @property
    def sha256(self) -> str:
        """A hash of everything in the log that can change a build."""
        return fingerprint([astuple(record) for record in self.records])


@dataclass(frozen=True)
class Hardware:
    """A model of card, or a model of CPU with a number of threads, and what is compiled for it."""

    facts: Mapping[str, Any]

    @classmethod
    def of(cls, target: Target, workers: Sequence[WorkerInfo]) -> "Hardware | None":
        """The hardware of these workers. None unless they say what they are, and agree."""
        kinds = {each.id: each for each in (cls(_facts(target, worker)) for worker in workers)}
        return next(iter(kinds.values())) if len(kinds) == 1 else None

    @property
    def id(self) -> str:
        return fingerprint(self.facts)[:16]

    def __str__(self) -> str:
        if "gpu" in self.facts:
            return str(self.facts["gpu"])
        threads = self.facts.get("threads")
        return f"{self.facts.get('cpu')}, {threads} thread{'s' * (threads != 1)}"


def _facts(target: Target, worker: WorkerInfo) -> dict[str, Any]:
    table, hardware = json.loads(target.spec), worker.hardware
    if targets.is_cuda(target):
        table.pop("host", None)  # which has no part in a kernel's speed
        table.pop("multiprocessors", None)  # which the card's name implies
        return {"gpu": hardware.get("gpu"), "target": table}
    return {"cpu": hardware.get("cpu", hardware.get("arch")), "threads": worker.threads, "target": table}


@dataclass(frozen=True)
class TuningRecord:
    """The end of the search for one kernel on one kind of hardware, so far."""

    hardware: Hardware
    kernel: str  # its key
    model: str  # the one that it was tuned in; it serves any model with this kernel
    operators: tuple[str, ...]
    shapes: str
    choice: Choice | None  # None: nothing beat the default
    default_ms: float | None  # of one call, inside the model
    tuned_ms: float | None
    trials: int
    user: str
    created_at: datetime

    @property
    def ratio(self) -> float:
        return self.tuned_ms / self.default_ms if self.tuned_ms and self.default_ms else 1.0


@dataclass(frozen=True)
class Trial:
    """What is known of one candidate."""

    kernel: str
    choice: Choice
    status: TrialStatus
    ratio: float | None = None  # its time over the default's, measured side by side
    ms: float | None = None
