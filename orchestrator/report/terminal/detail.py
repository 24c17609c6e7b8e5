"""One run in full."""

from collections.abc import Mapping
from typing import Any

from rich.console import Group, RenderableType

from orchestrator import stats, text
from orchestrator.history.facts import device_label
from orchestrator.report.labels import quality
from orchestrator.report.terminal.layout import Fields, Line
from orchestrator.report.terminal.predictions import top5_fields
from orchestrator.values import Run, kernel_counts, throughput

Section = dict[str, str | None]

_STOPPED = {
    "decided": "the threshold was settled",
    "precise": "the interval was within 2%",
    "budget": "the time budget ended",
}


def run_detail(run: Run) -> RenderableType:
    cell, outcome = run.cell, run.outcome
    worker = outcome.worker
    latency = (
        "Latency" if outcome.status == "ok" else f"Latency (does not count: the run is {outcome.status})"
    )
    sections: dict[str, Section] = {
        f"Run {run.id}: {cell.workload.model.name} on {device_label(run)} with {cell.runtime}": _state(run),
        latency: _latency(run),
        "Apart from compute": _phases(run),
        "Warnings": {warning.code: _messages(run, warning.code) for warning in outcome.warnings},
        "Outputs": {name: words for name, words in quality(run).items() if name != "load"},
        "Top 5": top5_fields(run),
        "Workload": _workload(run),
        "Artifact": _artifact(run),
        "Worker": _facts({"id": worker.id, "host": worker.host, "threads": worker.threads}) if worker else {},
        "Hardware": _facts(worker.hardware) if worker else {},
        "Software": _facts(worker.software) if worker else {},
        "While measuring": _facts(outcome.measurement.telemetry) if outcome.measurement else {},
        f"Job {run.job}": _job(run),
    }
    parts: list[RenderableType] = []
    for title, fields in sections.items():
        if any(value is not None for value in fields.values()):
            parts += [Line(title, bold=True), Fields(fields), Line()]
    return Group(*parts[:-1])


def _state(run: Run) -> Section:
    outcome, check = run.outcome, run.outcome.check
    verdict = check.status + (f" against {check.reference}" if check.reference else "")
    error = None if check.max_abs_error is None else f"{check.max_abs_error:.3g}"
    return {
        "status": outcome.status + (f" ({outcome.error_code})" if outcome.error_code else ""),
        "error": outcome.error,
        "check": verdict + (f": {check.reason}" if check.reason else ""),
        "max error": error and error + (f" (tolerance {check.tolerance:.3g})" if check.tolerance else ""),
    }


def _latency(run: Run) -> Section:
    measurement, batch = run.outcome.measurement, run.cell.workload.batch
    if not measurement:
        return {}
    if load := measurement.load:
        return {
            "load": text.traffic(run.cell.workload),
            "requests": f"{load.requests}, sent at {load.rate_per_s:g}/s",
            "served": f"{text.number(load.served_per_s)}/s",
            "utilization": f"{load.utilization:.0%}",
            **{f"{name} ms": text.percentile(load, name) for name in ("p50", "p99")},
        }
    latency, medians = measurement.latency_ms, measurement.round_medians_ms
    ms = {name: text.number(value, latency.median) for name, value in vars(latency).items()}
    calls = max((each.calls_per_sample for each in run.outcome.rounds), default=1)
    tails = [f"p{n}" for n in (90, 95, 99) if measurement.samples >= stats.fewest_samples(n / 100)]
    return {
        "median": f"{ms['median']} ms per batch (95% interval {text.interval(latency)})",
        "per item": f"{text.number(latency.median / batch)} ms",
        "throughput": f"{text.number(throughput(measurement, batch))} items/s",
        "mean": f"{ms['mean']} ms, deviation {ms['std']} ms",
        "spread": ", ".join(f"{name} {ms[name]}" for name in ("min", *tails, "max")) + " ms",
        "samples": f"{measurement.samples}, with {measurement.outliers} flagged as outliers and kept"
        + (f"; each is the mean of up to {calls} calls" if calls > 1 else ""),
        "rounds": f"{len(medians)}, until {_STOPPED[measurement.stopped]}",
        "by round": " ".join(text.number(median, latency.median) for median in medians) + " ms",
    }


def _phases(run: Run) -> Section:
    if not run.outcome.measurement:
        return {}
    return {
        name.replace("_", " "): "not measured" if value is None else f"{text.number(value)} ms"
        for name, value in vars(run.outcome.measurement.phases_ms).items()
    }


def _workload(run: Run) -> Section:
    workload, model = run.cell.workload, run.cell.workload.model
    return {
        "source": model.source,
        "parameters": f"{model.parameters:,}",
        "batch": str(workload.batch),
        "precision": workload.precision,
        "inputs": ", ".join(f"{spec.name} {text.shape(spec)} {spec.dtype}" for spec in workload.inputs),
        **_facts(
            {"graph": model.graph_hash, "weights": model.weights_hash, "input values": workload.inputs_hash}
        ),
    }


def _artifact(run: Run) -> Section:
    artifact = run.outcome.artifact
    if not artifact:
        return {"schedule": run.cell.schedule}
    unscheduled = [kernel.name for kernel in artifact.kernels if kernel.origin == "unscheduled"]
    return {
        "schedule": run.cell.schedule,
        "kernels": ", ".join(
            f"{count} {origin}" for origin, count in kernel_counts(artifact.kernels).items()
        ),
        "unscheduled": ", ".join(unscheduled) or None,
        "target": artifact.target.spec.replace('","', '", "'),  # so that it can wrap
        "key": text.fact("key", artifact.key),
        "size": text.size(artifact.size),
        "build": f"{artifact.build_seconds:.1f} s" + (", by an earlier job" if artifact.cached else ""),
    }


def _job(run: Run) -> Section:
    return {
        "command": run.command,
        "user": run.user,
        "tags": " ".join(f"{key}={value}" for key, value in run.tags.items()) or None,
        "submitted": text.full_time(run.created_at),
        "ended": text.full_time(run.ended_at) if run.ended_at else None,
        "queued": f"{run.outcome.queue_seconds:.1f} s",
        "leases": str(run.outcome.attempts),
        "uploaded": text.size(run.outcome.uploaded_bytes),
    }


def _messages(run: Run, code: str) -> str:
    return "; ".join(warning.message for warning in run.outcome.warnings if warning.code == code)


def _facts(facts: Mapping[str, Any]) -> Section:
    def label(name: str) -> str:
        return "core ids" if name == "cores" else name.removesuffix("_bytes").replace("_", " ")

    return {
        label(name): "unknown" if value is None else text.fact(name, value) for name, value in facts.items()
    }
