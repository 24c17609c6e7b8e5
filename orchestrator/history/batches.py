"""The batch size that gives the most throughput within a limit on latency."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from orchestrator import stats
from orchestrator.history.facts import is_cold, place
from orchestrator.history.pairing import measured, median_ms
from orchestrator.values import Run, RunWarning, Workload

PERCENTILES = {50: "median", 90: "p90", 95: "p95", 99: "p99", 100: "max"}  # those that a run stores


@dataclass(frozen=True)
class Limit:
    max_latency_ms: float | None = None
    percentile: int = 99

    def latency_ms(self, run: Run) -> float:
        return float(getattr(measured(run).latency_ms, PERCENTILES[self.percentile]))

    def is_known(self, run: Run) -> bool:
        """Whether the run has the samples to tell this percentile. The greatest counts as a p99."""
        return measured(run).samples >= stats.fewest_samples(min(self.percentile, 99) / 100)

    def allows(self, run: Run) -> bool:
        return self.max_latency_ms is None or self.latency_ms(run) <= self.max_latency_ms


@dataclass(frozen=True)
class BestBatch:
    """The best of one model's batch sizes in one place."""

    run: Run  # if none fits, the one that comes closest
    fits: bool
    latency_ms: float  # at the percentile
    batches: tuple[int, ...]  # all that were measured
    per_s: float  # items, at the median
    per_watt: float | None
    per_price: float | None


def best_batches(runs: Iterable[Run], limit: Limit, prices: Mapping[str, float]) -> list[list[BestBatch]]:
    """For each model, precision and size of item: each place's best batch, most throughput first."""
    groups: dict[object, dict[object, list[Run]]] = {}
    for run in (run for run in runs if not run.cell.workload.traffic):
        item = item_of(run.cell.workload), run.cell.workload.precision, is_cold(run)
        groups.setdefault(item, {}).setdefault(place(run), []).append(run)
    chosen = ([_choose(sweep, limit, prices) for sweep in group.values()] for group in groups.values())
    return [sorted(choices, key=lambda each: (not each.fits, -each.per_s)) for choices in chosen]


def thin_tails(choices: Iterable[BestBatch], limit: Limit) -> list[RunWarning]:
    """A limit is only as sure as the percentile that met it."""
    return [
        RunWarning(
            "few_samples",
            f"run {each.run.id} has {measured(each.run).samples} samples, too few to know its "
            f"{PERCENTILES[limit.percentile]}; raise --max-time, or lower --percentile",
        )
        for each in choices
        if limit.max_latency_ms and each.fits and not limit.is_known(each.run)
    ]


def item_of(workload: Workload) -> tuple[object, ...]:
    """A key that is equal for workloads that differ only in their batch and precision."""
    shapes = tuple((spec.shape[1:], spec.dtype) for spec in workload.inputs)
    return workload.model.name, workload.model.graph_hash, shapes


def _per_s(run: Run) -> float:
    return 1000 * run.cell.workload.batch / median_ms(run)


def _choose(sweep: list[Run], limit: Limit, prices: Mapping[str, float]) -> BestBatch:
    fitting = [run for run in sweep if limit.allows(run)]
    run = max(fitting, key=_per_s) if fitting else min(sweep, key=limit.latency_ms)
    price = prices.get(run.cell.device)
    return BestBatch(
        run,
        fits=bool(fitting),
        latency_ms=limit.latency_ms(run),
        batches=tuple(sorted({each.cell.workload.batch for each in sweep})),
        per_s=_per_s(run),
        per_watt=measured(run).telemetry.get("inferences_per_second_per_watt"),
        per_price=_per_s(run) / price if price else None,
    )
