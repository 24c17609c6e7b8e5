"""A run's rounds as one measurement."""

import dataclasses
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from orch_worker import protocol
from orchestrator import stats
from orchestrator.values import Latency, Measurement, Phases, Round

_WORST_COUNTS = {"other_gpu_processes", "gpu_temperature_c", "gpu_peak_memory_bytes", "peak_memory_bytes"}
_ROUNDS_OWN = {"inference_seconds"}


def summarize(rounds: Sequence[Round], stopped: Literal["precise", "budget"]) -> Measurement:
    samples = [each.samples_ms for each in rounds]
    summary = stats.describe(samples)
    return Measurement(
        latency_ms=protocol.build(Latency, dataclasses.asdict(summary)),
        phases_ms=Phases(**merged([dataclasses.asdict(each.phases_ms) for each in rounds])),
        round_medians_ms=stats.round_medians(samples),
        samples=summary.samples,
        outliers=summary.outliers,
        stopped=stopped,
        telemetry=merged([each.telemetry for each in rounds]),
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
