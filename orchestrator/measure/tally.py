"""The rounds of one run so far, and what they amount to."""

import dataclasses
import statistics
from collections.abc import Sequence
from typing import Any

from orch_worker import protocol, sampling
from orch_worker.protocol import FaultError, RoundReply, WorkerInfo
from orch_worker.sampling import Array
from orchestrator import stats
from orchestrator.measure.check import check_outputs
from orchestrator.measure.values import Limits, Task, timeout_message
from orchestrator.measure.warnings import Evidence, warnings_for
from orchestrator.values import Check, Latency, Measurement, Outcome, Phases, Round, Worker

_SAMPLE_SECONDS = (0.02, 0.25)  # the range of a round's sampling time
_ROUNDS_PER_BUDGET = 40  # more rounds narrow the interval; longer ones hardly do


class Tally:
    def __init__(self, task: Task, worker: WorkerInfo, fresh_processes: bool, limits: Limits) -> None:
        self.task, self._worker, self._fresh, self._limits = task, worker, fresh_processes, limits
        self.rounds: list[Round] = []
        self.uploaded_bytes = 0
        self.fault: FaultError | None = None
        self.checked_digest: str | None = None
        self._check = Outcome("failed").check
        self._spent_s = 0.0
        self._began = 0.0

    def sample_seconds(self) -> float:
        shortest, longest = _SAMPLE_SECONDS
        return min(longest, max(shortest, self._limits.max_time_s / _ROUNDS_PER_BUDGET))

    def seconds_left(self) -> float:
        return max(0.001, self._limits.run_timeout_s - self._spent_s)

    def add(self, reply: RoundReply, outputs: Sequence[Array] | None, started: float, ended: float) -> None:
        self._began = self._began or started
        self._spent_s += ended - started
        phases = protocol.build(Phases, reply.phases_ms)
        samples = tuple(reply.samples_ms)
        self.rounds.append(
            Round(samples, reply.calls_per_sample, phases, started - self._began, reply.telemetry)
        )
        if outputs is not None and reply.outputs_digest != self.checked_digest:
            self._check, self.checked_digest = self._checked(outputs), reply.outputs_digest

    def wants_round(self) -> bool:
        out_of_time = len(self.rounds) >= stats.MIN_ROUNDS and self._spent_s >= self._budget_s()
        return not (self.fault or self._check.status == "failed" or out_of_time)

    def can_stop(self) -> bool:
        return not self.wants_round() or self._stop_reason() is not None

    def describe(self) -> str:
        so_far = f", {statistics.median(self._medians()):.4g} ms" if self.rounds else ""
        return f"round {len(self.rounds) + 1}{so_far}"

    def outcome(self) -> Outcome:
        outcome = Outcome(
            "failed",
            rounds=tuple(self.rounds),
            check=self._check,
            artifact=self.task.artifact,
            uploaded_bytes=self.uploaded_bytes,
            worker=protocol.build(Worker, dataclasses.asdict(self._worker)),
        )
        if self.fault:
            message = timeout_message(self._limits) if self.fault.code == "timeout" else self.fault.message
            return dataclasses.replace(outcome, error=message, error_code=self.fault.code)
        if self._check.status == "failed":
            ours = self.task.cell.schedule not in (None, "stock")
            advice = (
                "compare with --schedule stock"
                if ours
                else "look for random or unstable operators in the model"
            )
            error = f"the outputs differ from {self._check.reference}: {self._check.reason}; {advice}"
            return dataclasses.replace(outcome, status="wrong", error=error, error_code="mismatch")
        measurement = summarize(self.rounds, self._stop_reason() or "budget")
        evidence = Evidence(self.task, measurement, self.rounds, self._check, self._fresh, self._limits)
        return dataclasses.replace(
            outcome, status="ok", measurement=measurement, warnings=warnings_for(evidence)
        )

    def _budget_s(self) -> float:
        """Measuring stops well short of the run's limit, so that the last round cannot fail a good run."""
        return min(self._limits.max_time_s, self._limits.run_timeout_s / 2)

    def _medians(self) -> list[float]:
        return [statistics.median(each.samples_ms) for each in self.rounds]

    def _stop_reason(self) -> Any:
        return stats.stop_reason(self._medians(), self._spent_s, self._budget_s())

    def _checked(self, outputs: Sequence[Array]) -> Check:
        reference = self.task.reference
        if reference.outputs is None:
            return Check("skipped", reason=reference.description)
        expected = sampling.unpack(reference.outputs)
        return check_outputs(outputs, expected, self.task.cell.workload.precision, reference.description)


def summarize(rounds: Sequence[Round], stopped: Any) -> Measurement:
    summary = stats.describe([each.samples_ms for each in rounds])
    return Measurement(
        latency_ms=protocol.build(Latency, dataclasses.asdict(summary)),
        phases_ms=Phases(**_medians([dataclasses.asdict(each.phases_ms) for each in rounds])),
        round_medians_ms=tuple(statistics.median(each.samples_ms) for each in rounds),
        samples=summary.samples,
        outliers=summary.outliers,
        stopped=stopped,
        telemetry=_medians([each.telemetry for each in rounds]),
    )


def _medians(records: Sequence[Any]) -> dict[str, float]:
    names = dict.fromkeys(name for record in records for name, value in record.items() if value is not None)
    return {name: statistics.median(r[name] for r in records if r.get(name) is not None) for name in names}
