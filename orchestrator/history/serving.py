"""Which way of serving a model meets a demand at the least cost, by the runs that there are."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from orchestrator import text
from orchestrator.history.facts import place
from orchestrator.history.pairing import untimed
from orchestrator.values import Accuracy, Fidelity, Load, Run, fleet_name, load_of

HOURLY, PURCHASE, UNPRICED = BASES = ("price_per_hour", "price", "devices")  # only alike ones are ranked
Prices = Mapping[str, Mapping[str, float]]  # by basis, and then by device


@dataclass(frozen=True)
class Demand:
    rate_per_s: float
    max_latency_ms: float  # at p99
    min_snr_db: float | None = None
    min_accuracy: float | None = None


@dataclass(frozen=True)
class Option:
    """A device, runtime, precision and batch, on some streams."""

    run: Run  # that decides it
    streams: int
    basis: str
    price: float  # of one device; 1 if it is unpriced
    fidelity: Fidelity | None
    accuracy: Accuracy | None
    held: Load | None = None  # at the highest rate that is known to hold the latency
    devices: int | None = None  # that the demand needs; with no `held`, the fewest that it might
    reason: str | None = None  # why it is not the choice
    open: bool = False  # a search under load is still to be made

    @property
    def cost(self) -> float:
        return self.price * (self.devices or math.inf)

    def cost_per_million(self, demand: Demand) -> float | None:
        return 1e6 * self.cost / (3600 * demand.rate_per_s) if self.held and self.basis == HOURLY else None

    @property
    def wh_per_million(self) -> float | None:
        """At the rate that it held."""
        measured = self.run.outcome.measurement
        joules = measured.telemetry.get("energy_per_inference_j") if measured and self.held else None
        return joules * 1e6 / 3600 if joules else None


@dataclass(frozen=True)
class Advice:
    demand: Demand
    options: tuple[Option, ...]  # that meet the demand, best first
    ruled_out: tuple[Option, ...]  # those that are still open come first, from the most promising


def advise(
    newest_first: Iterable[Run], demand: Demand, prices: Prices, streams: Sequence[int] = ()
) -> Advice:
    """Judge the runs of one model, on these numbers of streams or else on those that have been measured."""
    cells: dict[object, list[Run]] = {}
    for run in newest_first:
        cells.setdefault((place(run), run.cell.workload.precision, run.cell.workload.batch), []).append(run)
    found = [
        _option(runs, count, demand, prices)
        for runs in cells.values()
        for count in dict.fromkeys(streams) or sorted(set(filter(None, map(_streams, runs)))) or [1]
    ]
    fit = sorted((each for each in found if each.held), key=_order)
    cheapest = {each.basis: each.cost for each in reversed(fit)}
    unfit = [
        replace(each, open=False, reason="not tried under load, as it could not cost less")
        if each.open and each.cost >= cheapest.get(each.basis, math.inf) < math.inf
        else each
        for each in found
        if not each.held
    ]
    fit[1:] = [replace(each, reason=_lost(each, fit[0])) for each in fit[1:]]
    return Advice(demand, tuple(fit), tuple(sorted(unfit, key=lambda each: (not each.open, _order(each)))))


def _streams(run: Run) -> int | None:
    return run.cell.workload.traffic.streams if run.cell.workload.traffic else None


def _order(option: Option) -> tuple[float, ...]:
    """Cheapest first, and among equals the one with the most room, or that answers soonest when idle."""
    measured = option.run.outcome.measurement
    room = -option.held.rate_per_s if option.held else measured.latency_ms.median if measured else 0
    tail = (option.held and option.held.p99_ms) or 0
    return BASES.index(option.basis), option.cost, option.devices or math.inf, room, tail, option.streams


def _option(runs: Sequence[Run], streams: int, demand: Demand, prices: Prices) -> Option:
    newest, limit = runs[0], demand.max_latency_ms
    basis = next((each for each in BASES if fleet_name(newest.cell) in prices.get(each, ())), UNPRICED)
    measured = [  # retraining keeps a model's speed, and not its quality
        run.outcome.measurement
        for run in runs
        if run.outcome.status == "ok"
        and run.outcome.measurement
        and run.cell.workload.model.weights_hash == newest.cell.workload.model.weights_hash
    ]
    fidelity = next((each.fidelity for each in measured if each.fidelity), None)
    accuracy = next((each.accuracy for each in measured if each.accuracy), None)
    price = prices.get(basis, {}).get(fleet_name(newest.cell), 1)
    option = Option(newest, streams, basis, price, fidelity, accuracy)
    if newest.outcome.status == "wrong" or all(_is_broken(run) for run in runs):
        return replace(option, reason=f"{untimed(newest)}: {(newest.outcome.error or '').partition('; ')[0]}")
    if lossy := _too_lossy(option, demand):
        return replace(option, reason=lossy)
    loaded = [run for run in runs if _streams(run) == streams and not _is_broken(run)]
    if best := _highest(loaded, limit):
        run, held = best
        return replace(option, run=run, held=held, devices=math.ceil(demand.rate_per_s / held.rate_per_s))
    for run in loaded:
        asked = run.cell.workload.traffic
        if asked and run.outcome.error and not asked.rate_per_s and (asked.max_latency_ms or 0) >= limit:
            return replace(option, run=run, reason=run.outcome.error.partition("; ")[0])
    return _untried(option, runs, loaded, demand)


def _is_broken(run: Run) -> bool:
    return run.outcome.status != "ok" and run.outcome.error_code != "too_slow"


def _too_lossy(option: Option, demand: Demand) -> str | None:
    if demand.min_snr_db is not None and option.run.cell.workload.precision != "fp32":
        if not option.fidelity:
            return "has no SNR to hold against --min-snr"
        if option.fidelity.snr_db < demand.min_snr_db:
            return f"its SNR of {option.fidelity.snr_db:.1f} dB is under {demand.min_snr_db:g}"
    if demand.min_accuracy is not None:
        if not option.accuracy:
            return "has no accuracy; add --measure and --dataset"
        if option.accuracy.top1 < demand.min_accuracy:
            return f"its accuracy of {option.accuracy.top1:.1%} is under {demand.min_accuracy:.1%}"
    return None


def _highest(newest_first: Sequence[Run], limit: float) -> tuple[Run, Load] | None:
    """The highest rate that held, unless a later run has broken the limit at that rate or a lower one."""
    broken_at, sound = math.inf, []
    for run in newest_first:
        load, asked = load_of(run), run.cell.workload.traffic
        if not load:  # a search that found no rate
            broken_at = 0 if asked and (asked.max_latency_ms or 0) >= limit else broken_at
        elif load.holds(limit) and load.rate_per_s < broken_at:
            sound.append((run, load))
        elif load.utilization >= 1 or (load.p99_ms or 0) > limit:
            broken_at = min(broken_at, load.rate_per_s)
    return max(sound, key=lambda each: each[1].rate_per_s, default=None)


def _untried(option: Option, runs: Sequence[Run], loaded: Sequence[Run], demand: Demand) -> Option:
    """An option with no rate that is known to hold. Its time back to back bounds what it could serve."""
    why = "not measured under load"
    if loaded and (load := load_of(loaded[0])):
        why = f"at {load.rate_per_s:g}/s its p99 in ms is {text.percentile(load, 'p99')}"
    option = replace(option, open=True, devices=1, reason=f"{why}; search with --measure")
    for run in runs:
        if not _streams(run) and run.outcome.status == "ok" and (measured := run.outcome.measurement):
            if (ms := measured.latency_ms.ci_low) > demand.max_latency_ms:
                why = f"a batch alone takes {measured.latency_ms.median:.3g} ms"
                return replace(option, run=run, open=False, devices=None, reason=why)
            worker = run.outcome.worker
            cores = worker.threads if worker and "gpu" not in worker.hardware else None
            most = 1000 * min(option.streams, cores or math.inf) * run.cell.workload.batch / max(ms, 1e-6)
            return replace(
                option, run=loaded[0] if loaded else run, devices=math.ceil(demand.rate_per_s / most)
            )
    return option


def _lost(option: Option, best: Option) -> str:
    if option.basis != best.basis:
        return f"has no {best.basis}, so its cost is not ranked"
    if option.basis != UNPRICED and option.cost > best.cost:
        return f"costs {text.times(option.cost / best.cost)} as much"
    if option.devices != best.devices:
        return f"needs {option.devices} devices, not {best.devices}"
    return "needs as many devices, and has no more room to spare"
