"""What the page calls workloads, places and workers."""

from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator import text
from orchestrator.history.facts import is_cold
from orchestrator.values import Run, Worker, Workload, fingerprint

MAX_TEXT = 400


def clip(value: str) -> str:
    """One line of bounded length. Texts that differ only past the cut still differ."""
    shown = text.visible(value)
    return shown if len(shown) <= MAX_TEXT else f"{shown[:MAX_TEXT]}… ({fingerprint(value)[:8]})"


def workload_labels(examples: Sequence[Run]) -> list[dict[str, Any]]:
    """For one run of each workload: its name, its place in the page's order, and its family.

    A family's workloads differ in batch size alone, so only they may share a line against batch size.
    """
    graphs: dict[str, set[str]] = {}
    for run in examples:
        graphs.setdefault(run.cell.workload.model.name, set()).add(run.cell.workload.model.graph_hash)
    families: dict[object, list[dict[int, Workload]]] = {}
    labels: dict[int, dict[str, Any]] = {}
    for order, index in enumerate(sorted(range(len(examples)), key=lambda index: _order(examples[index]))):
        run = examples[index]
        workload, model = run.cell.workload, run.cell.workload.model
        kind = model.name, model.graph_hash, workload.precision, is_cold(run), workload.traffic
        kin = families.setdefault(kind, [])
        fitting = (each for each in kin if all(_rebatched(workload, other) for other in each.values()))
        if (family := next(fitting, None)) is None:
            kin.append(family := {})
        family[index] = workload
        marks = ["cold cache"] if is_cold(run) else []
        marks += [f"graph {text.fact('graph', model.graph_hash)}"] if len(graphs[model.name]) > 1 else []
        shapes, traffic = text.inputs(workload), text.traffic(workload)
        labels[index] = {
            "model": clip(model.name),
            "batch": workload.batch,
            "precision": clip(workload.precision),
            "cold": is_cold(run),
            "traffic": traffic,
            "search": bool(workload.traffic and not workload.traffic.rate_per_s),
            "detail": clip(", ".join(filter(None, [workload.precision, *marks, shapes, traffic]))),
            "sizes": clip(", ".join([*marks, shapes])),
            "order": order,
            "family": next(iter(family)),
        }
    return [labels[index] for index in range(len(examples))]


def place_labels(places: Sequence[tuple[str, str, str | None]]) -> list[dict[str, str]]:
    """Labels for each device, runtime and schedule. Schedules are named only if one is not the default."""
    scheduled = any(schedule not in (None, "auto") for _, _, schedule in places)
    labels = []
    for device, runtime, schedule in places:
        way = clip(text.runtime_label(runtime, schedule, scheduled))
        label = f"{clip(device)} · {way}"
        labels.append({"device": clip(device), "runtime": clip(runtime), "way": way, "label": label})
    return labels


def worker_label(worker: Worker) -> dict[str, Any]:
    hardware = worker.hardware
    if hardware.get("gpu"):
        summary = [str(hardware["gpu"])]
        if memory := hardware.get("gpu_memory_bytes"):
            summary.append(text.fact("memory_bytes", memory))
    else:
        summary = [str(hardware.get("cpu") or "unknown hardware")]
        if worker.threads:
            summary.append(f"{worker.threads} thread{'s' if worker.threads > 1 else ''}")
    return {
        "summary": clip(", ".join(summary)),
        "facts": [
            ("worker", clip(worker.id)),
            ("hardware", _facts({name: value for name, value in hardware.items() if name != "cpu_flags"})),
            ("software", _facts(worker.software)),
        ],
    }


def _facts(facts: Mapping[str, Any]) -> str:
    known = ((name.removesuffix("_bytes"), text.fact(name, facts[name])) for name in facts if facts[name])
    return clip("; ".join(f"{name.replace('_', ' ')} {value}" for name, value in known))


def _order(run: Run) -> tuple[object, ...]:
    workload = run.cell.workload
    shapes = [spec.shape for spec in workload.inputs]
    return (
        workload.model.name,
        workload.precision != "fp32",
        workload.precision,
        is_cold(run),
        workload.batch,
        shapes,
    )


def _rebatched(a: Workload, b: Workload) -> bool:
    """Whether each input is the same but for one dimension at most, which is the batch size in both."""
    if a.batch == b.batch or len(a.inputs) != len(b.inputs):
        return False
    return all(
        (of_a.dtype, len(of_a.shape)) == (of_b.dtype, len(of_b.shape))
        and [(x, y) for x, y in zip(of_a.shape, of_b.shape, strict=True) if x != y]
        in ([], [(a.batch, b.batch)])
        for of_a, of_b in zip(a.inputs, b.inputs, strict=True)
    )
