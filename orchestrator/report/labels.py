"""Short names for cells, that say only what tells them apart."""

from collections.abc import Iterable, Sequence

from orchestrator import stats, text
from orchestrator.history.facts import Difference, allowances, device_label, is_cold
from orchestrator.history.pairing import Pair
from orchestrator.values import TOKEN_TIMES, Latency, Run, generation, is_time, load_of

_PER_JOB = ("artifact", "input values")  # they follow from other differences, or say little


def workload_labels(runs: Sequence[Run], *, batch: bool = True) -> list[str]:
    """Labels such as `resnet50 b8 fp16`. Shapes, then graphs, are added where two would read the same."""
    labels = []
    for run in runs:
        workload = run.cell.workload
        words = [workload.model.name, f"b{workload.batch}" if batch else ""]
        words += [workload.precision if workload.precision != "fp32" else "", "cold" if is_cold(run) else ""]
        labels.append(" ".join(filter(None, [*words, text.traffic(workload)])))
    shapes = text.telling_shapes([run.cell.workload for run in runs], labels)
    graphs = [f"graph {run.cell.workload.model.graph_hash[:8]}" for run in runs]
    for details in (shapes, graphs):
        seen: dict[str, set[str]] = {}
        for label, detail in zip(labels, details, strict=True):
            seen.setdefault(label, set()).add(detail)
        labels = [f"{a} {b}" if len(seen[a]) > 1 else a for a, b in zip(labels, details, strict=True)]
    return labels


def place_label(run: Run) -> str:
    """A label for a run's device, runtime and schedule, such as `p4`, `p4 torch` or `p4 tvm:stock`."""
    device, runtime = device_label(run), text.runtime_label(run.cell.runtime, run.cell.schedule)
    return device if runtime == "tvm" else f"{device} {runtime}"


def cell_labels(runs: Sequence[Run]) -> list[str]:
    return [f"{name} on {place_label(run)}" for name, run in zip(workload_labels(runs), runs, strict=True)]


def changed(differences: Iterable[Difference]) -> dict[str, str]:
    return {
        each.what: f"{text.fact(each.what, each.a)} -> {text.fact(each.what, each.b)}" for each in differences
    }


def changed_in(cells: Sequence[tuple[str, Sequence[Difference]]]) -> dict[str, str]:
    """What differs across labelled pairs: its values if all agree, or else where."""
    found: dict[str, dict[str, list[str]]] = {}
    for label, differences in cells:
        for what, change in changed(differences).items():
            found.setdefault(what, {}).setdefault(change, []).append(label)

    def where(labels: Sequence[str]) -> str:
        if len(labels) == len(cells):
            return ""
        return f" (in {labels[0]})" if len(labels) == 1 else f" (in {len(labels)} of {len(cells)} cells)"

    shown = {}
    for what, changes in found.items():
        if len(changes) > 3 or (what in _PER_JOB and len(changes) > 1):
            shown[what] = "differs" + where([label for labels in changes.values() for label in labels])
        else:
            shown[what] = "; ".join(change + where(labels) for change, labels in changes.items())
    return shown


def peak_memory(run: Run) -> int | None:
    """The most memory that a run held: on its card, or else its whole process's."""
    seen = run.outcome.measurement.telemetry if run.outcome.measurement and run.outcome.status == "ok" else {}
    found: int | None = seen.get("gpu_peak_memory_bytes", seen.get("peak_memory_bytes"))
    return found


def known_p99(run: Run) -> float | None:
    """An `ok` run's p99 in ms, if it has the samples to tell."""
    if run.outcome.status != "ok" or not (measured := run.outcome.measurement):
        return None
    if measured.load:
        return measured.load.p99_ms
    return measured.latency_ms.p99 if measured.samples >= stats.fewest_samples(0.99) else None


def known_latency(run: Run) -> Latency | None:
    """An `ok` run's latency. Under overload it has none, as its samples tell only how long it ran."""
    measured = run.outcome.measurement if run.outcome.status == "ok" else None
    return measured.latency_ms if measured and (not measured.load or measured.load.p50_ms) else None


def allowed(runs: Iterable[Run]) -> list[str]:
    """A sentence for each way in which the baselines among these runs were set up."""
    ids: dict[tuple[str, ...], dict[int, None]] = {}
    for run in filter(allowances, runs):
        ids.setdefault((run.cell.runtime, *allowances(run)), {})[run.id] = None
    return [
        f"{runtime} in run{'s' * (len(its) > 1)} {', '.join(map(str, its))}: {', '.join(words)}."
        for (runtime, *words), its in ids.items()
    ]


def quality(run: Run) -> dict[str, str]:
    """A run's fidelity, accuracy, rates of tokens and latency under load, where it has them."""
    if not (measured := run.outcome.measurement):
        return {}
    found = {"fidelity": text.fidelity(measured.fidelity)} if measured.fidelity else {}
    if run.outcome.status == "ok" and (rates := generation(run)):
        found["generation"] = text.generation(rates)
    if load := load_of(run):
        found["load"] = text.load(load)
    return found | ({"accuracy": text.accuracy(measured.accuracy)} if measured.accuracy else {})


def parts(pair: Pair | None) -> dict[str, str]:
    """For two generations, the ratios of their times to the first token and to each next one."""
    found = pair.parts if pair else {}
    return {part.replace("_", " "): text.ratio(found[part]) if part in found else "" for part in TOKEN_TIMES}


def parts_text(pair: Pair) -> str:
    return ", ".join(f"{part} {ratio}" for part, ratio in parts(pair).items() if ratio)


def device_remarks(run: Run) -> list[str]:
    """For a GPU, the evidence that it did the work; for any device, a cold cache or a long load."""
    worker, measurement = run.outcome.worker, run.outcome.measurement
    if worker is None or measurement is None:
        return []
    seen, phases = measurement.telemetry, measurement.phases_ms
    remarks = [worker.hardware["gpu"]] if "gpu" in worker.hardware else []
    if "gpu_device" in seen:
        remarks.append(seen["gpu_device"])
    if "gpu_utilization" in seen:
        remarks.append(f"card {seen['gpu_utilization']:.0%} busy")
    if {"inferences_per_second_per_watt", "power_w"} <= seen.keys():
        remarks.append(
            f"{seen['power_w']:.0f} W, {seen['inferences_per_second_per_watt']:.3g} items/s per watt"
        )
    if "gpu" in worker.hardware and phases.copy_in is not None and phases.copy_out is not None:
        remarks.append(f"copies {phases.copy_in:.2g} ms in and {phases.copy_out:.2g} ms out")
    limits = [(seen.get(f"of_{name}_limit"), name) for name in ("compute", "bandwidth")]
    if known := [each for each in limits if is_time(each[0])]:
        remarks.append("{:.0%} of the {} limit".format(*max(known)))
    if seen.get("cold_cache"):
        remarks.append("cold cache")
    if "sustain_slowdown" in seen:
        remarks.append(f"latency {seen['sustain_slowdown']:+.1%} after {seen['sustain_seconds']:g} s of load")
    return remarks
