"""The rounds of one run so far, and what they amount to."""

import dataclasses
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from orch_worker import protocol, sampling
from orch_worker.protocol import FaultError, RoundReply, RoundRequest, WorkerInfo
from orch_worker.runtimes import RUNTIMES
from orch_worker.sampling import Array
from orch_worker.scenarios import BACK_TO_BACK, GENERATE
from orchestrator import stats
from orchestrator.errors import InputError
from orchestrator.measure import headroom
from orchestrator.measure.check import TOLERANCE, check_outputs, plain_bounds
from orchestrator.measure.compatibility import as_used, may_overflow, on_threads
from orchestrator.measure.fidelity import judged
from orchestrator.measure.top5 import top5
from orchestrator.measure.values import Limits, ReadyRun, timeout_message
from orchestrator.measure.warnings import Evidence, warnings_for
from orchestrator.values import (
    TOKEN_TIMES,
    Blob,
    Check,
    Latency,
    Measurement,
    Outcome,
    Pairing,
    Phases,
    Prediction,
    Round,
    RunWarning,
    Stop,
    Worker,
    threads_of,
)

_SAMPLE_SECONDS = (0.02, 0.25)  # the range of a round's sampling time
_ROUNDS_PER_BUDGET = 40  # more rounds narrow the interval; longer ones hardly do
_POWER_SECONDS = 2.5  # of steady load in a card's first round, for NVML's averages to settle
_UNDER_LOAD = (
    *("power_w", "gpu_utilization", "gpu_temperature_c", "steady_gpu_clock_mhz", "steady_throttle_reasons"),
    *("energy_per_inference_j", "inferences_per_second_per_watt"),
)
_MISMATCH_ADVICE = {
    None: "if that is close enough for you, allow it with --tolerance",
    "stock": "TVM may import an operator wrongly, so time it with --runtimes onnxruntime",
    "prebuilt": "submit the model that the library was built from, to compare",
}
_OVERFLOW_ADVICE = (
    "its 8-bit kernels can overflow on a CPU without VNNI, so quantize the weights to 7 bits, "
    "as --precision int8 does with the float model"
)
_WORST_COUNTS = {"other_gpu_processes", "gpu_temperature_c", "gpu_peak_memory_bytes", "peak_memory_bytes"}
_ROUNDS_OWN = {"inference_seconds"}


class RunState:
    def __init__(self, ready: ReadyRun, worker: WorkerInfo, fresh_processes: bool, limits: Limits) -> None:
        self.ready, self._fresh, self._limits = ready, fresh_processes, limits
        self.worker = as_used(worker, ready.artifact.target if ready.artifact else None, not fresh_processes)
        self._threads = threads_of(ready.cell)
        self.rounds: list[Round] = []
        self.uploaded_bytes = 0
        self.cpu_gflops: float | None = None  # the peak of its threads
        self.fault: FaultError | None = None
        self._checked_digest: str | None = None
        self._sustained: dict[str, Any] = {}
        self._check = Outcome("failed").check
        self._top5: tuple[Prediction, ...] | None = None
        self._outputs: Sequence[Array] = ()  # that were checked last
        self.sampled: Sequence[Array] = ()  # its outputs on the yardstick's samples
        self._warnings = ready.warnings
        self._medians: list[float] = []
        self._spent_s = 0.0
        self._began = 0.0
        self.bursts: list[int] = []  # of each round
        self.net_ms: Sequence[float] = ()  # of the last round
        self.model = ready.program if isinstance(ready.program, Blob) else ready.model
        self.worker = on_threads(self.worker, self._threads)
        if isinstance(ready.program, str):
            self.fault = FaultError("runtime", ready.program)
        elif ready.program and not worker.revision:
            self.fault = FaultError("runtime", f"{worker.id} is too old to load it; run: orch workers up")
        elif ready.cell.workload.tokens and worker.revision < 2:
            message = f"{worker.id} is a stock server, or too old to generate tokens; run: orch workers up"
            self.fault = FaultError("version", message)
        self.fall_back()

    def fall_back(self) -> None:
        """If a baseline's own program has failed to start, go on with the ONNX, and say so."""
        ready, fault = self.ready, self.fault
        if not (ready.program and fault and fault.code == "runtime") or self.rounds:
            return
        if RUNTIMES[ready.cell.runtime].reads_onnx:
            message = (
                f"this is our reading of the model's ONNX, which may be slower than its own code: {fault}"
            )
            self._warnings = (*ready.warnings, RunWarning("from_onnx", message))
            self.ready = dataclasses.replace(ready, program=None, warnings=self._warnings)
            self.model, self.fault = ready.model, None

    def request(self, sustain: bool) -> RoundRequest:
        ready, (shortest, longest) = self.ready, _SAMPLE_SECONDS
        on_card = self._fresh and "gpu" in self.worker.hardware
        steady_s = (
            self._limits.sustain_s if sustain else _POWER_SECONDS if on_card and not self.rounds else 0.0
        )
        return RoundRequest(
            ready.cell.runtime,
            self.model.sha256,
            ready.feed.sha256,
            sample_s=min(longest, max(shortest, self._limits.max_time_s / _ROUNDS_PER_BUDGET)),
            timeout_s=max(0.001, self._limits.run_timeout_s - self._spent_s) + steady_s * 1.5,
            checked_outputs=self._checked_digest,
            precision=ready.cell.workload.precision,
            batch=ready.cell.workload.batch,
            cold_cache=self._limits.cold_cache,
            steady_s=steady_s,
            threads=self._threads,
            program=bool(ready.program),
            weights_bytes=self.model.total_size - self.model.size,
            exact=bool(ready.overflowed),
            scenario=GENERATE if ready.cell.workload.tokens else BACK_TO_BACK,
        )

    def add(self, reply: RoundReply, outputs: Sequence[Array] | None, started: float, ended: float) -> None:
        self._began = self._began or started
        self._spent_s += ended - started
        phases = protocol.build(Phases, reply.phases_ms)
        samples = tuple(reply.samples_ms)
        telemetry = {name: value for name, value in reply.telemetry.items() if name != "steady_ms"}
        self.rounds.append(Round(samples, reply.calls_per_sample, phases, started - self._began, telemetry))
        self.bursts.append(reply.bursts)
        self.net_ms = reply.net_ms
        self._medians += stats.round_medians([samples])
        self._verify(reply, outputs)

    def add_sustained(self, reply: RoundReply, outputs: Sequence[Array] | None) -> None:
        """Record how the device holds up under a long steady load. It has no part in the latency."""
        windows = reply.telemetry["steady_ms"]
        end = statistics.median(windows[-max(1, len(windows) // 5) :])
        self._sustained = {
            **{name: value for name, value in reply.telemetry.items() if name in _UNDER_LOAD},
            "sustain_seconds": self._limits.sustain_s,
            "sustain_ms": windows,
            "sustain_slowdown": end / statistics.median(windows[: max(1, len(windows) // 10)]) - 1,
        }
        self._verify(reply, outputs)

    def is_sound(self) -> bool:
        return not (self.fault or self._check.status == "failed")

    def another_try(self) -> ReadyRun | None:
        """What to measure next, after a mismatch that rounding or overflowing kernels may explain."""
        if self._check.status != "failed":
            return None
        if self.ready.provisional:
            return self.ready
        if self._may_overflow() and self.ready.cell.runtime == "onnxruntime":
            took = f"they took {self._medians[0]:.3g} ms, but {self._check.reason}"
            return dataclasses.replace(self.ready, overflowed=took)
        return None

    def _may_overflow(self) -> bool:
        ready = self.ready
        fast = ready.cell.runtime in ("onnxruntime", "openvino") and not ready.overflowed
        return fast and ready.wide_weights and may_overflow(self.worker)

    def wants_round(self) -> bool:
        out_of_time = len(self.rounds) >= stats.MIN_ROUNDS and self._spent_s >= self._budget_s()
        return self.is_sound() and not out_of_time

    def can_stop(self) -> bool:
        return not self.wants_round() or self._stop_reason() is not None

    def describe(self) -> str:
        so_far = f", {statistics.median(self._medians):.4g} ms" if self.rounds else ""
        return f"round {len(self.rounds) + 1}{so_far}"

    def outcome(self, pairing: Pairing | None = None, more: Sequence[RunWarning] = ()) -> Outcome:
        outcome = Outcome(
            "failed",
            rounds=tuple(self.rounds),
            check=self._check,
            artifact=self.ready.artifact,
            uploaded_bytes=self.uploaded_bytes,
            worker=protocol.build(Worker, dataclasses.asdict(self.worker)),
            warnings=self._warnings,
            top5=self._top5,
        )
        if self.fault:
            message = timeout_message(self._limits) if self.fault.code == "timeout" else self.fault.message
            return dataclasses.replace(outcome, error=message, error_code=self.fault.code)
        if self._check.status == "failed":
            schedule = None if self.ready.cell.workload.tokens else self.ready.cell.schedule
            advice = _MISMATCH_ADVICE.get(schedule, f"find the node with: orch diagnose {self.ready.run}")
            advice = _OVERFLOW_ADVICE if self._may_overflow() else advice
            error = f"the outputs differ from {self._check.reference}: {self._check.reason}; {advice}"
            return dataclasses.replace(outcome, status="wrong", error=error, error_code="mismatch")
        measurement = self._measurement()
        telemetry = {**measurement.telemetry, **self._sustained}
        median = measurement.latency_ms.median
        telemetry |= headroom.shares(self.ready, self.worker.hardware, self.cpu_gflops, telemetry, median)
        batch = self.ready.cell.workload.batch
        fidelity, accuracy = judged(self.ready.yardstick, self._outputs, self.sampled, batch)
        measurement = dataclasses.replace(
            measurement, telemetry=telemetry, pairing=pairing, fidelity=fidelity, accuracy=accuracy
        )
        evidence = Evidence(
            self.ready, self.worker, measurement, self.rounds, self._check, self._fresh, self._limits
        )
        return dataclasses.replace(
            outcome,
            status="ok",
            measurement=measurement,
            warnings=(*self._warnings, *more, *warnings_for(evidence)),
        )

    def _measurement(self) -> Measurement:
        return summarize(self.rounds, self._stop_reason() or ("decided" if self.wants_round() else "budget"))

    def _budget_s(self) -> float:
        """The time to measure for: well short of the run's limit, so a last round cannot fail a good run."""
        return min(self._limits.max_time_s, self._limits.run_timeout_s / 2)

    def _stop_reason(self) -> Any:
        return stats.stop_reason(self._medians, self._spent_s, self._budget_s())

    def _verify(self, reply: RoundReply, outputs: Sequence[Array] | None) -> None:
        if outputs is None or reply.outputs_digest == self._checked_digest:
            return
        reference, self._checked_digest = self.ready.reference, reply.outputs_digest
        if reference.outputs is None:
            self._check = Check("skipped", reason=reference.description)
        else:
            expected, precision = sampling.unpack(reference.outputs), self.ready.cell.workload.precision
            bounds, given = reference.bounds, self._limits.tolerance
            if given is not None or not bounds:
                ranked = reference.ranked or [each.ranked for each in bounds]
                bounds = plain_bounds(expected, TOLERANCE[precision] if given is None else given, ranked)
            self._check = check_outputs(outputs, expected, precision, reference.description, bounds)
            if self._check.status != "failed":
                self._check = self.ready.bad_layer or self._check
            if given is not None and self._check.status == "passed":
                self._check = dataclasses.replace(self._check, reason=f"under --tolerance {given:g}")
        self._outputs = outputs if self.ready.yardstick.on_feed else ()
        self._rank(outputs)

    def _rank(self, outputs: Sequence[Array]) -> None:
        """Keep the top 5 of the outputs that were checked last, so that a wrong run's show its mistake."""
        if self.ready.labels:
            self._top5, self._warnings = None, self.ready.warnings
            try:
                self._top5 = top5(outputs, self.ready.labels, self.ready.cell.workload.batch)
            except InputError as error:
                self._warnings += (RunWarning("no_top5", str(error)),)


def summarize(rounds: Sequence[Round], stopped: Stop) -> Measurement:
    samples = [each.samples_ms for each in rounds]
    summary = stats.describe(samples)
    names = [name for part in TOKEN_TIMES if (name := f"{part}_ms") in rounds[0].telemetry]
    by_round = {f"round_{name}": [each.telemetry[name] for each in rounds] for name in names}
    return Measurement(
        latency_ms=protocol.build(Latency, dataclasses.asdict(summary)),
        phases_ms=Phases(**merged([dataclasses.asdict(each.phases_ms) for each in rounds])),
        round_medians_ms=stats.round_medians(samples),
        samples=summary.samples,
        outliers=summary.outliers,
        stopped=stopped,
        telemetry=merged([each.telemetry for each in rounds]) | by_round,
    )


def merged(records: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The median of each number, the worst of each peak, and every reason that any round gave."""
    columns: dict[str, list[Any]] = {}
    for record in records:
        for name, value in record.items():
            if value is not None and name not in _ROUNDS_OWN:
                columns.setdefault(name, []).append(value)
    return {name: _merge(name, values) for name, values in columns.items()}


def _merge(name: str, values: list[Any]) -> Any:
    if name.endswith("_reasons"):
        return sorted({reason for reasons in values for reason in reasons})
    if isinstance(values[0], str | bool | list):
        return values[-1]
    return max(values) if name in _WORST_COUNTS else statistics.median(values)
