"""Which of a model's kernels the records cover."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from orchestrator.compiler.records import PLAN, Hardware, TuningRecord
from orchestrator.compiler.search.values import DesignSpace
from orchestrator.values import Kernel, Workload

# default: it was searched, and nothing won. stale: its record no longer applies. fixed: there is no choice.
State = Literal["tuned", "logged", "default", "fixed", "stale", "missing"]


@dataclass(frozen=True)
class Covered:
    kernel: Kernel
    state: State
    record: TuningRecord | None
    space: DesignSpace | None  # None if there is nothing to search

    @property
    def is_missing(self) -> bool:
        return self.state in ("stale", "missing")


@dataclass(frozen=True)
class Coverage:
    workload: Workload
    device: str
    hardware: Hardware | None
    kernels: list[Covered]
    log: str | None  # what a user's log covers


def of(
    kernels: Sequence[Kernel], spaces: Sequence[DesignSpace], records: Sequence[TuningRecord]
) -> list[Covered]:
    """Each kernel's coverage. `kernels` were built with the records, so their origins say which applied."""
    space_of = {space.subject.key: space for space in spaces}
    record_of = {record.kernel: record for record in records}
    found: dict[str, Covered] = {}
    for kernel in kernels:
        space, record = space_of.get(kernel.key), record_of.get(kernel.key)
        searchable = None if space is None or space.is_empty else space
        state: State
        if kernel.origin == "tuned":
            state = "tuned" if space or kernel.name == PLAN else "logged"
        elif not searchable:
            state = "fixed"
        elif record:
            state = "stale" if record.choice else "default"
        else:
            state = "missing"
        found.setdefault(kernel.key or kernel.name, Covered(kernel, state, record, searchable))
    return list(found.values())
