"""Runs and jobs as JSON. Scripts rely on these keys: docs/reference/json.md lists them."""

import functools
import json
import math
from collections.abc import Callable
from dataclasses import replace
from types import GenericAlias
from typing import Annotated, Any

from pydantic import AfterValidator, Field, TypeAdapter

from orchestrator.formats.portable import PortableJob, PortableRun
from orchestrator.formats.schema import Count, Facts, Id, Large, Name, Schema, Time, limited, within, write
from orchestrator.request import Request
from orchestrator.values import (
    Load,
    Measurement,
    Pairing,
    Prediction,
    Round,
    Run,
    Traffic,
    Worker,
    generation,
    kernel_counts,
    per_item_ms,
    throughput,
)

_requests = functools.cache(lambda: TypeAdapter(Request))
WORKER = limited(Worker, threads=Count, hardware=Facts, software=Facts)
_Ratios = tuple[Annotated[float, Field(ge=1e-12, le=1e12)], ...]
_Rate = Annotated[float, Field(ge=1e-6, le=1e12)]
_PAIRING = limited(Pairing, group=Name, side=Count, ratios=tuple[_Ratios, ...], bursts=tuple[Count, ...])
CELL = {
    "model": ("workload.model.name", Name),
    "device": ("device", Name),
    "runtime": ("runtime", Name),
    "schedule": "schedule",
    "batch": ("workload.batch", Annotated[Count, Field(ge=1)]),
    "precision": "workload.precision",
}
WORKLOAD = {
    "source": "model.source",
    "parameters": ("model.parameters", Large),
    "inputs": "inputs",
    "hashes": {"graph": "model.graph_hash", "weights": "model.weights_hash", "inputs": "inputs_hash"},
}
ARTIFACT = {
    "cached": "cached",
    "key": "key",
    "sha256": "sha256",
    "size_bytes": ("size", Large),
    "target": "target.spec",
    "build_seconds": "build_seconds",
}


def _measured(figure: Callable[[Measurement, int], Any]) -> Callable[[Run], Any]:
    return lambda run: run.outcome.measurement and figure(run.outcome.measurement, run.cell.workload.batch)


_RUN = {
    "id": ("id", Id),
    "job": ("job", Id),
    **within("cell", CELL),
    "tags": ("tags", Annotated[dict[Name, Name], AfterValidator(lambda tags: dict(sorted(tags.items())))]),
    "status": "outcome.status",
    "error": "outcome.error",
    "error_code": "outcome.error_code",
    "latency_ms": "outcome.measurement.latency_ms",
    "throughput_per_s": _measured(throughput),
    "per_item_ms": _measured(per_item_ms),
    "phases_ms": "outcome.measurement.phases_ms",
    "rounds": _measured(lambda measured, _: len(measured.round_medians_ms)),
    "round_medians_ms": ("outcome.measurement.round_medians_ms", tuple[Annotated[float, Field(gt=0)], ...]),
    "sample_count": ("outcome.measurement.samples", Count),
    "outliers": ("outcome.measurement.outliers", Count),
    "stopped": "outcome.measurement.stopped",
    "telemetry": ("outcome.measurement.telemetry", Facts),
    "pairing": ("outcome.measurement.pairing", _PAIRING),
    "check": "outcome.check",
    "fidelity": "outcome.measurement.fidelity",
    "accuracy": "outcome.measurement.accuracy",
    "generation": lambda run: (found := generation(run)) and vars(found),
    "traffic": ("cell.workload.traffic", limited(Traffic, streams=Id, rate_per_s=_Rate)),
    "load": ("outcome.measurement.load", limited(Load, streams=Id, requests=Count, rate_per_s=_Rate)),
    "top5": ("outcome.top5", Annotated[tuple[Prediction, ...], Field(min_length=1, max_length=5)]),
    # An object even for a baseline, which has no artifact but may upload its model.
    "artifact": {**within("outcome.artifact", ARTIFACT), "uploaded_bytes": ("outcome.uploaded_bytes", Large)},
    "kernels": lambda run: run.outcome.artifact and kernel_counts(run.outcome.artifact.kernels),
    "warnings": "outcome.warnings",
    "worker": ("outcome.worker", WORKER),
    **within("cell.workload", WORKLOAD),
    "queue_seconds": "outcome.queue_seconds",
    "attempts": ("outcome.attempts", Count),
    "user": "user",
    "command": "command",
    "created_at": ("created_at", Time),
    "ended_at": ("ended_at", Time),
}
_ROUND = Schema(
    Round,
    {
        "started_s": "started_s",
        "calls_per_sample": ("calls_per_sample", Count),
        "phases_ms": "phases_ms",
        "telemetry": ("telemetry", Facts),
    },
    lambda _: {"samples_ms": ()},
)
_WITH_SAMPLES = _RUN | {
    "samples_ms": (lambda run: [each.samples_ms for each in run.outcome.rounds], list[list[float | None]]),
    "round_details": (
        lambda run: [*map(_ROUND.write, run.outcome.rounds)],
        GenericAlias(list, _ROUND.annotation),
    ),
    "kernel_details": "outcome.artifact.kernels",
}


def run_record(run: Run, *, samples: bool = False) -> dict[str, Any]:
    """A run's JSON form, RUN. `samples` adds the bulky parts: raw samples, and the artifact's kernels."""
    return write(_WITH_SAMPLES if samples else _RUN, run)


def _rounds(run: Any) -> dict[str, Any]:
    if run.status == "ok" and not run.latency_ms:
        raise ValueError("latency_ms cannot be null")
    if run.latency_ms and (run.latency_ms.median <= 0 or run.round_medians_ms == ()):
        raise ValueError("latency_ms needs a median above 0, and round_medians_ms")
    if run.pairing and len(run.pairing.ratios) != run.pairing.side:
        raise ValueError("pairing needs ratios for each earlier side")
    if len(run.samples_ms) != len(run.round_details):
        raise ValueError("samples_ms and round_details have different numbers of rounds")
    rounds = (
        replace(each, samples_ms=tuple(math.nan if ms is None else ms for ms in samples))
        for samples, each in zip(run.samples_ms, run.round_details, strict=True)
    )
    return {"run.outcome.rounds": tuple(rounds)}


def _readable(request: dict[str, Any]) -> dict[str, Any]:
    """Check that it is a Request, since `orch jobs` reads every job's."""
    _requests().validate_python(request)
    json.dumps(request, allow_nan=False)  # 1e999 is valid JSON, but the database cannot store it
    return request


EXPORTED_RUN = Schema(
    PortableRun,
    {**within("run", _WITH_SAMPLES), "uuid": "uuid", "started_at": ("started_at", Time)},
    _rounds,
    may_lack=["top5", "pairing", "fidelity", "accuracy", "traffic", "load"],
)
JOB = {
    "id": ("id", Id),
    "status": "status",
    "user": "user",
    "host": ("host", Name),
    "command": "command",
    "created_at": ("created_at", Time),
    "ended_at": ("ended_at", Time),
}
EXPORTED_JOB = Schema(
    PortableJob,
    {
        **within("job", JOB),
        "uuid": "uuid",
        "request": ("job.request", Annotated[Facts, AfterValidator(_readable)]),
    },
)
