"""Values to rows, and back."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from orch_db.plain import plain
from orch_db.queries import Row, RunRows
from orch_db.schema import LATENCY, PHASES
from orch_worker.protocol import build
from orchestrator.values import (
    Accuracy,
    Artifact,
    Cell,
    Check,
    Fidelity,
    Job,
    Kernel,
    Latency,
    Load,
    Measurement,
    Model,
    Outcome,
    Pairing,
    Phases,
    Prediction,
    Round,
    Run,
    RunWarning,
    Target,
    TensorSpec,
    Traffic,
    Worker,
    Workload,
    fingerprint,
)

_CHECK = ("status", "max_abs_error", "tolerance", "reference", "reason")
# These share the column of the telemetry.
_IN_TELEMETRY: dict[str, Any] = {"fidelity": Fidelity, "accuracy": Accuracy, "load": Load}


def workload_row(workload: Workload) -> dict[str, Any]:
    row = asdict(workload)
    model = row.pop("model")
    if traffic := row.pop("traffic"):  # it shares the column of the inputs
        row["inputs"] = [*row["inputs"], {"traffic": traffic}]
    return {"model": model.pop("name"), **model, **row}


def cell_row(cell: Cell, outcome: Outcome | None = None) -> dict[str, Any]:
    place = {"device": cell.device, "runtime": cell.runtime, "schedule": cell.schedule}
    key = _key(_work(cell.workload, outcome), place)
    return {"model": cell.workload.model.name, "cell_key": key, **place}


def repeat_key(cell: Cell, outcome: Outcome) -> str | None:
    """A key that is equal for runs whose times should differ only by what the machine did in between."""
    worker = outcome.worker
    if outcome.status != "ok" or not outcome.measurement or not worker:
        return None
    code = outcome.artifact.key if outcome.artifact else cell.workload.model.weights_hash
    where = (worker.id, worker.threads, worker.software)
    return _key(_work(cell.workload, outcome), cell.runtime, code, *where)


def artifact_row(artifact: Artifact) -> dict[str, Any]:
    return {
        "key": artifact.key,
        "sha256": artifact.sha256,
        "size": artifact.size,
        "target": artifact.target.spec,
        "kernels": [_kernel_row(kernel) for kernel in artifact.kernels],
    }


def _kernel_row(kernel: Kernel) -> dict[str, Any]:
    """A kernel as stored. An empty key is left out, so artifacts from before keys keep their digests."""
    return {name: value for name, value in vars(kernel).items() if (name, value) != ("key", "")}


def worker_row(worker: Worker) -> dict[str, Any]:
    return dict(vars(worker))


def outcome_row(outcome: Outcome) -> dict[str, Any]:
    row = {
        "status": outcome.status,
        "error": outcome.error,
        "error_code": outcome.error_code,
        **{f"check_{name}": getattr(outcome.check, name) for name in _CHECK},
        "uploaded_bytes": int(outcome.uploaded_bytes),
        "warnings": [asdict(warning) for warning in outcome.warnings],
        "queue_seconds": outcome.queue_seconds,
        "attempts": outcome.attempts,
        "top5": outcome.top5 and [asdict(each) for each in outcome.top5],
    }
    if artifact := outcome.artifact:
        row |= {"build_seconds": artifact.build_seconds, "cached": artifact.cached}
    if measurement := outcome.measurement:
        row |= {
            **_in_ms(measurement.latency_ms),
            **_in_ms(measurement.phases_ms),
            "round_medians_ms": measurement.round_medians_ms,
            "samples": int(measurement.samples),
            "outliers": int(measurement.outliers),
            "stopped": measurement.stopped,
            "telemetry": {**measurement.telemetry, **_quality(measurement)},
            "pairing": measurement.pairing and asdict(measurement.pairing),
        }
    return row


def _quality(measurement: Measurement) -> dict[str, Any]:
    return {name: asdict(found) for name in _IN_TELEMETRY if (found := getattr(measurement, name))}


def round_rows(run_id: int, outcome: Outcome) -> list[dict[str, Any]]:
    numbered = enumerate(outcome.rounds, 1)
    return [{**_round_row(round_), "run_id": run_id, "number": number} for number, round_ in numbered]


def _round_row(round_: Round) -> dict[str, Any]:
    return {
        "samples_ms": round_.samples_ms,
        "calls_per_sample": int(round_.calls_per_sample),
        **_in_ms(round_.phases_ms),
        "started_s": round_.started_s,
        "telemetry": round_.telemetry,
    }


def job_from(row: Row) -> Job:
    names = ("id", "status", "host", "command", "request", "created_at", "ended_at")
    return Job(user=row["username"], **{name: row[name] for name in names})


def run_from(rows: RunRows, rounds: Sequence[Row] = ()) -> Run:
    run = rows.run
    outcome = Outcome(
        status=run["status"],
        error=run["error"],
        error_code=run["error_code"],
        measurement=_measurement(run) if run["stopped"] else None,
        rounds=tuple(map(_round, rounds)),
        check=Check(**{name: run[f"check_{name}"] for name in _CHECK}),
        artifact=artifact_from(rows.artifact, run) if rows.artifact else None,
        uploaded_bytes=run["uploaded_bytes"],
        worker=worker_from(rows.worker) if rows.worker else None,
        warnings=tuple(RunWarning(**warning) for warning in run["warnings"]),
        queue_seconds=run["queue_seconds"],
        attempts=run["attempts"],
        top5=run["top5"] and tuple(Prediction(**each) for each in run["top5"]),
    )
    return Run(
        id=run["id"],
        job=run["job_id"],
        cell=Cell(workload_from(rows.workload), run["device"], run["runtime"], run["schedule"]),
        outcome=outcome,
        tags=rows.tags,
        user=rows.job["username"],
        command=rows.job["command"],
        created_at=run["created_at"],
        ended_at=run["ended_at"],
    )


def _key(*parts: object) -> str:
    return fingerprint(plain(parts))[:32]


def _work(workload: Workload, outcome: Outcome | None) -> list[object]:
    """What a workload computes, whatever its weights. An outcome tells of a cold cache or an emulator."""
    cold = outcome and outcome.measurement and outcome.measurement.telemetry.get("cold_cache")
    inputs = [(spec.shape, spec.dtype) for spec in workload.inputs]
    return [
        workload.model.graph_hash,
        workload.batch,
        workload.precision,
        inputs,
        *(["cold"] if cold else []),
        *([vars(workload.traffic)] if workload.traffic else []),
        *(["emulated"] if outcome and outcome.worker and outcome.worker.hardware.get("emulated") else []),
    ]


def _in_ms(times: Latency | Phases) -> dict[str, float | None]:
    return {f"{name}_ms": value for name, value in vars(times).items()}


def _phases(row: Row) -> Phases:
    return Phases(**{name: row[f"{name}_ms"] for name in PHASES})


def workload_from(row: Row) -> Workload:
    model = Model(row["model"], row["source"], row["graph_hash"], row["weights_hash"], row["parameters"])
    specs = list(row["inputs"])
    traffic = Traffic(**specs.pop()["traffic"]) if specs and "traffic" in specs[-1] else None
    inputs = tuple(TensorSpec(spec["name"], tuple(spec["shape"]), spec["dtype"]) for spec in specs)
    return Workload(model, row["batch"], row["precision"], inputs, row["inputs_hash"], traffic)


def _measurement(row: Row) -> Measurement:
    return Measurement(
        latency_ms=Latency(**{name: row[f"{name}_ms"] for name in LATENCY}),
        phases_ms=_phases(row),
        round_medians_ms=row["round_medians_ms"],
        samples=row["samples"],
        outliers=row["outliers"],
        stopped=row["stopped"],
        telemetry={name: value for name, value in row["telemetry"].items() if name not in _IN_TELEMETRY},
        **{
            name: build(kind, row["telemetry"][name])
            for name, kind in _IN_TELEMETRY.items()
            if name in row["telemetry"]
        },
        pairing=row["pairing"] and _pairing(**row["pairing"]),
    )


def _pairing(group: str, side: int, ratios: list[list[float]], bursts: list[int]) -> Pairing:
    return Pairing(group, side, tuple(map(tuple, ratios)), tuple(bursts))


def _round(row: Row) -> Round:
    return Round(row["samples_ms"], row["calls_per_sample"], _phases(row), row["started_s"], row["telemetry"])


def artifact_from(row: Row, run: Row) -> Artifact:
    return Artifact(
        key=row["key"],
        sha256=row["sha256"],
        size=row["size"],
        target=Target(row["target"]),
        kernels=tuple(Kernel(**{**each, "operators": tuple(each["operators"])}) for each in row["kernels"]),
        build_seconds=run["build_seconds"],
        cached=run["cached"],
    )


def worker_from(row: Row) -> Worker:
    return Worker(row["id"], row["host"], row["threads"], row["hardware"], row["software"])
