"""Which runs may be compared, and what comparing them shows. Nothing here reads the database."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator import stats
from orchestrator.errors import NoAnswerError
from orchestrator.values import Comparison, Measurement, Run, RunWarning, Workload

# The medians of the same code on the same worker in other jobs, for the runs being compared.
Repeats = Callable[[Run, Run], Iterable[Sequence[float]]]


@dataclass(frozen=True)
class Difference:
    what: str
    a: Any
    b: Any


@dataclass(frozen=True)
class Pair:
    """Two runs compared, with all that a reader needs to judge the result."""

    a: Run
    b: Run
    comparison: Comparison
    interleaved: bool
    differences: tuple[Difference, ...]
    warnings: tuple[RunWarning, ...]


@dataclass(frozen=True)
class Ranking:
    """The runs of one workload."""

    ranked: tuple[Run, ...]  # the `ok` ones, fastest first
    pairs: tuple[Pair, ...]  # each of the slower against the fastest
    unranked: tuple[Run, ...]

    @property
    def runs(self) -> tuple[Run, ...]:
        return self.ranked + self.unranked


def no_repeats(a: Run, b: Run) -> Iterable[Sequence[float]]:
    return ()


def pair(a: Run, b: Run, repeats: Repeats = no_repeats) -> Pair:
    """B against A. It is a NoAnswerError unless both are `ok`."""
    medians_a, medians_b = measured(a).round_medians_ms, measured(b).round_medians_ms
    interleaved = _interleaved(a, b)
    ratio = stats.ratio(medians_a, medians_b, None if interleaved else stats.job_allowance(repeats(a, b)))
    comparison = Comparison(ratio.ratio, ratio.ci_low, ratio.ci_high, ratio.verdict)
    return Pair(a, b, comparison, interleaved, _differences(a, b), _warnings(a, b))


def rank(runs: Iterable[Run], repeats: Repeats = no_repeats) -> list[Ranking]:
    """One ranking for each model and workload, in the order in which they first appear."""
    groups: dict[object, list[Run]] = {}
    for run in runs:
        groups.setdefault((run.cell.workload.model.name, work(run.cell.workload)), []).append(run)
    rankings = []
    for group in groups.values():
        ranked = sorted(filter(rankable, group), key=lambda run: measured(run).latency_ms.median)
        pairs = tuple(pair(ranked[0], run, repeats) for run in ranked[1:])
        rankings.append(Ranking(tuple(ranked), pairs, tuple(run for run in group if not rankable(run))))
    return rankings


def work(workload: Workload) -> tuple[object, ...]:
    """Equal for workloads that do the same computation. Retraining does not change it."""
    inputs = tuple((spec.shape, spec.dtype) for spec in workload.inputs)
    return workload.model.graph_hash, workload.batch, workload.precision, inputs


def rankable(run: Run) -> bool:
    measurement = run.outcome.measurement
    return run.outcome.status == "ok" and measurement is not None and len(measurement.round_medians_ms) > 1


def measured(run: Run) -> Measurement:
    if run.outcome.measurement and rankable(run):
        return run.outcome.measurement
    state = {"ok": "has too few rounds", "wrong": "gave wrong outputs", "failed": "failed"}
    why = state.get(run.outcome.status, f"is {run.outcome.status}")
    raise NoAnswerError(f"run {run.id} {why}, so it has no time to compare; see: orch show {run.id}")


def _interleaved(a: Run, b: Run) -> bool:
    """Only rounds that took turns on one worker met the same conditions; sharing a job is not enough."""
    if a.job != b.job or not a.outcome.worker or not b.outcome.worker:
        return False
    same_lease = a.outcome.worker.id == b.outcome.worker.id and a.outcome.attempts == b.outcome.attempts
    return same_lease and a.cell.workload == b.cell.workload


def _facts(run: Run) -> dict[str, Any]:
    workload, artifact, worker = run.cell.workload, run.outcome.artifact, run.outcome.worker
    facts: dict[str, Any] = {
        "model": workload.model.name,
        "graph": workload.model.graph_hash,
        "weights": workload.model.weights_hash,
        "batch": workload.batch,
        "precision": workload.precision,
        "inputs": [f"{'x'.join(map(str, spec.shape)) or 'scalar'} {spec.dtype}" for spec in workload.inputs],
        "input values": workload.inputs_hash,
        "device": run.cell.device,
        "runtime": run.cell.runtime,
        "schedule": run.cell.schedule,
    }
    if artifact:
        facts |= {"artifact": artifact.key, "target": artifact.target.spec}
        for origin in ("tuned", "ruled", "unscheduled"):
            facts[f"{origin} kernels"] = sum(kernel.origin == origin for kernel in artifact.kernels)
    if worker:
        facts |= {"worker": worker.id, "threads": worker.threads}
        facts |= {f"hardware.{name}": value for name, value in worker.hardware.items()}
        facts |= {f"software.{name}": value for name, value in worker.software.items()}
    return facts | {f"tag.{key}": value for key, value in run.tags.items()}


def _differences(a: Run, b: Run) -> tuple[Difference, ...]:
    of_a, of_b = _facts(a), _facts(b)
    names = [name for name in of_a | of_b if of_a.get(name) != of_b.get(name)]
    if a.cell.runtime != b.cell.runtime:  # of course a baseline has no schedule, artifact or kernels
        names = [name for name in names if "." in name or None not in (of_a.get(name), of_b.get(name))]
    return tuple(Difference(name, of_a.get(name), of_b.get(name)) for name in names)


def _warnings(a: Run, b: Run) -> tuple[RunWarning, ...]:
    found = []
    parts = zip(
        ("graph", "batch", "precision", "inputs"), work(a.cell.workload), work(b.cell.workload), strict=True
    )
    if unequal := [name for name, of_a, of_b in parts if of_a != of_b]:
        message = (
            f"runs {a.id} and {b.id} are DIFFERENT WORKLOADS (they differ in {', '.join(unequal)}), so the "
            "ratio does not compare like with like; for runs that do, use: orch compare MODEL"
        )
        found.append(RunWarning("different_workloads", message))
    for run in (a,) if a.id == b.id else (a, b):
        if run.outcome.check.status == "skipped":
            message = f"run {run.id}: its outputs were not checked ({run.outcome.check.reason})"
            found.append(RunWarning("unchecked", message))
        found += [RunWarning(each.code, f"run {run.id}: {each.message}") for each in run.outcome.warnings]
    return tuple(found)
