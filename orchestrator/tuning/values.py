"""The values that pass between the parts of tuning."""

from dataclasses import dataclass

from orchestrator.compiler.records import Choice, Hardware
from orchestrator.values import Kernel, Workload

WORTHWHILE = 0.02  # a gain, as a part of the time of the kernels that are searched


@dataclass(frozen=True)
class TuneOptions:
    budget_s: float
    trials: int | None = None  # the most for one workload on one device
    only_missing: bool = False


@dataclass(frozen=True)
class KernelGain:
    """A kernel that got faster. The times are of one call, inside the model."""

    kernel: Kernel
    choice: Choice | None
    before_ms: float
    after_ms: float


@dataclass(frozen=True)
class Switch:
    """An option that was tried the other way, on the whole model."""

    option: str
    on: bool
    ratio: float | None = None  # of the model's time to its time before
    kept: bool = False
    error: str | None = None  # why it has no ratio


@dataclass(frozen=True)
class Tuned:
    """What became of one workload on one device."""

    workload: Workload
    device: str
    hardware: Hardware | None
    before_ms: float | None = None  # the model's time; None if there was nothing to tune
    after_ms: float | None = None  # the same, less what the changes saved
    changes: tuple[KernelGain, ...] = ()
    switches: tuple[Switch, ...] = ()
    searched: tuple[str, ...] = ()  # the keys of the kernels that had trials
    trials: int = 0
    failed: int = 0
    resumed: int = 0  # trials of earlier tunes
    unconfirmed: int = 0  # kernels
    gave_up: bool = False  # before the budget's end, since there was little to gain
    revoked: tuple[Kernel, ...] = ()  # whose records proved wrong
    trouble: str | None = None
    error: str | None = None
    error_code: str | None = None


class OutOfTimeError(Exception):
    """The budget ended first."""
