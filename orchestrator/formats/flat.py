"""Runs as flat records, for pandas and CSV. Scripts rely on these names: see docs/reference/formats.md."""

from collections.abc import Iterable
from dataclasses import fields
from typing import Any

from orchestrator.values import Latency, Phases, Run, generation, per_item_ms, throughput

COLUMNS = (
    *("id", "job", "model", "device", "runtime", "schedule", "batch", "precision", "status"),
    *(f"{each.name}_ms" for each in fields(Latency)),
    *("per_item_ms", "throughput_per_s"),
    *(f"{each.name}_ms" for each in fields(Phases)),
    *("rounds", "sample_count", "outliers", "stopped", "check_status", "check_max_abs_error"),
    *("error_code", "error", "source", "parameters", "graph_hash", "weights_hash", "artifact_key", "target"),
    *("worker", "host", "threads", "queue_seconds", "attempts", "username", "command"),
    *("created_at", "ended_at", "input_shapes", "warning_codes"),
)


def to_records(runs: Iterable[Run]) -> list[dict[str, Any]]:
    """A flat dict for each run, all with the same keys, as `pandas.DataFrame` takes them."""
    records = [flat_record(run) for run in runs]
    names = [*COLUMNS, *sorted({name for record in records for name in record}.difference(COLUMNS))]
    return [{name: record.get(name) for name in names} for record in records]


def flat_record(run: Run) -> dict[str, Any]:
    """A run as a flat dict. What the run does not have is left out."""
    workload, outcome = run.cell.workload, run.outcome
    shapes = (f"{spec.name}={'x'.join(map(str, spec.shape)) or 'scalar'}" for spec in workload.inputs)
    record = {
        "id": run.id,
        "job": run.job,
        "model": workload.model.name,
        "device": run.cell.device,
        "runtime": run.cell.runtime,
        "schedule": run.cell.schedule,
        "batch": workload.batch,
        "precision": workload.precision,
        "status": outcome.status,
        "check_status": outcome.check.status,
        "check_max_abs_error": outcome.check.max_abs_error,
        "error_code": outcome.error_code,
        "error": outcome.error,
        "source": workload.model.source,
        "parameters": workload.model.parameters,
        "graph_hash": workload.model.graph_hash,
        "weights_hash": workload.model.weights_hash,
        "queue_seconds": outcome.queue_seconds,
        "attempts": outcome.attempts,
        "username": run.user,
        "command": run.command,
        "created_at": run.created_at,
        "ended_at": run.ended_at,
        "input_shapes": " ".join(shapes),
        "warning_codes": " ".join(warning.code for warning in outcome.warnings),
    }
    if measured := outcome.measurement:
        times = vars(measured.latency_ms) | vars(measured.phases_ms)
        record |= {f"{name}_ms": value for name, value in times.items()} | {
            "per_item_ms": per_item_ms(measured, workload.batch),
            "throughput_per_s": throughput(measured, workload.batch),
            "rounds": len(measured.round_medians_ms),
            "sample_count": measured.samples,
            "outliers": measured.outliers,
            "stopped": measured.stopped,
        }
    if artifact := outcome.artifact:
        record |= {"artifact_key": artifact.key, "target": artifact.target.spec}
    if worker := outcome.worker:
        record |= {"worker": worker.id, "host": worker.host, "threads": worker.threads}
    return record | varying_fields(run)


def varying_fields(run: Run) -> dict[str, Any]:
    """The fields whose names differ from run to run, such as `tag.release` and `hardware.cpu`."""
    worker, measured = run.outcome.worker, run.outcome.measurement
    groups = {
        "tag": run.tags,
        "hardware": worker.hardware if worker else {},
        "software": worker.software if worker else {},
        "telemetry": measured.telemetry if measured else {},
        "fidelity": vars(measured.fidelity) if measured and measured.fidelity else {},
        "accuracy": vars(measured.accuracy) if measured and measured.accuracy else {},
        "load": vars(measured.load) if measured and measured.load else {},
        "generation": vars(found) if (found := generation(run)) else {},
    }
    return {f"{group}.{name}": value for group, facts in groups.items() for name, value in facts.items()}
