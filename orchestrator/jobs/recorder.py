"""Stores each run as it ends, and reports its progress."""

from collections.abc import Sequence

from orchestrator.jobs.plan import label
from orchestrator.jobs.progress import Progress, Reporter
from orchestrator.store import Store
from orchestrator.values import Outcome, Run


class Recorder:
    def __init__(self, store: Store, runs: Sequence[Run], report: Reporter) -> None:
        self._store, self._report = store, report
        self._labels = {run.id: label(run.cell) for run in runs}

    def stage(self, runs: Sequence[int], stage: str, detail: str) -> None:
        for run in runs:
            self._report(Progress(self._labels[run], stage, detail))

    def started(self, runs: Sequence[int]) -> None:
        self._store.mark_running(runs)

    def finish(self, run: int, outcome: Outcome) -> None:
        self._store.finish_run(run, outcome)
        self.stage([run], "done", outcome.status)

    def fail(self, runs: Sequence[int], code: str, message: str) -> None:
        for run in runs:
            self.finish(run, Outcome("failed", message, code))
