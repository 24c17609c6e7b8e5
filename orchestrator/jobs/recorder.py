"""Stores each run as it ends, and reports its progress."""

import dataclasses
import threading
from collections.abc import Callable, Sequence

from orchestrator.store import JobClaim, Store
from orchestrator.text import cell_labels
from orchestrator.values import Outcome, Progress, Reporter, Run


class Recorder:
    def __init__(
        self,
        store: Store,
        runs: Sequence[Run],
        report: Reporter,
        claim: JobClaim | None = None,
        stopping: threading.Event | None = None,
        damage: Callable[[], str | None] = lambda: None,
    ) -> None:
        """`damage` says if a file that the job uses has been damaged. Nothing that ends after that counts."""
        self._damage = damage
        self._store, self._report, self._sitting = store, report, claim
        self._stopping = stopping or threading.Event()
        self._labels = dict(
            zip((run.id for run in runs), cell_labels([run.cell for run in runs]), strict=True)
        )
        self._earlier_attempts = {run.id: run.outcome.attempts for run in runs}

    def stage(self, runs: Sequence[int], stage: str, detail: str) -> None:
        for run in runs:
            self._report(Progress(self._labels[run], stage, detail))

    def started(self, runs: Sequence[int]) -> None:
        self._store.mark_running(runs, self._sitting)

    def finish(self, run: int, outcome: Outcome) -> None:
        if self._stopping.is_set() and outcome.status == "failed":
            return  # stopping killed its build or its round, which is not the model's fault
        if damage := self._damage():
            outcome = Outcome("failed", damage, "controller", attempts=outcome.attempts)
        attempts = self._earlier_attempts[run] + outcome.attempts
        stored = self._store.finish_run(run, dataclasses.replace(outcome, attempts=attempts), self._sitting)
        self.stage([run], "done", stored.outcome.status)

    def fail(self, runs: Sequence[int], code: str, message: str) -> None:
        for run in runs:
            self.finish(run, Outcome("failed", message, code))
