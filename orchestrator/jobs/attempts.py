"""The bookkeeping of one batch of runs, across the leases that it takes."""

import dataclasses
import time
from collections.abc import Sequence

from orch_worker.protocol import FaultError
from orchestrator.jobs.recorder import Recorder
from orchestrator.measure.values import Ended, Leased, Queued, ReadyRun, Step
from orchestrator.values import Outcome


class Attempts:
    """The runs of a batch that have not ended, and what their leases have cost so far."""

    def __init__(self, left: dict[int, ReadyRun], recorder: Recorder) -> None:
        self.left, self._recorder = left, recorder
        self.count = 0
        self._queue_s = 0.0
        self._queued_at: float | None = None

    def on_event(self, event: str | Queued | Leased | Step | Ended) -> None:
        match event:
            case Queued():
                self._leave_queue()
                self.count += 1
                self._queued_at = time.monotonic()
            case str():
                self._recorder.stage(list(self.left), "queue", event)
            case Leased():
                self._leave_queue()
                self._recorder.started(list(self.left))
            case Step():
                self._recorder.stage([event.run], event.stage, event.detail)
            case Ended():
                self._end(event.run, event.outcome)

    def on_side_event(self, event: str | Queued | Leased | Step) -> None:
        """Of a lease that times nothing, and so is no attempt."""
        if isinstance(event, str | Step):
            self.on_event(event)

    def fail(self, runs: Sequence[int], fault: FaultError) -> None:
        self._leave_queue()
        for run in runs:
            self._end(run, Outcome("failed", fault.message, fault.code, artifact=self.left[run].artifact))

    def _end(self, run: int, outcome: Outcome) -> None:
        del self.left[run]
        self._recorder.finish(
            run, dataclasses.replace(outcome, queue_seconds=self._queue_s, attempts=self.count)
        )

    def _leave_queue(self) -> None:
        if self._queued_at is not None:
            self._queue_s += time.monotonic() - self._queued_at
            self._queued_at = None
