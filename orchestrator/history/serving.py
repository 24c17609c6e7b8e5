"""Which way of serving a model meets a demand at the least cost, by the runs that there are."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from orchestrator import text
from orchestrator.history.facts import disturbances, place
from orchestrator.history.pairing import measured, median_ms, rankable, untimed
from orchestrator.values import Accuracy, Fidelity, Load, Run, fleet_name, is_missing, load_of, servable_per_s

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
    devices: int | None = None  # that the demand needs at that rate
    reason: str | None = None  # why it is not the choice
    fewest: int | None = None  # the devices that it might need, while a search under load is still to be made

    @property
    def cost(self) -> float:
        return self.price * (self.devices or math.inf)

    @property
    def least_cost(self) -> float:
        return self.price * (self.fewest or math.inf)

    def cost_per_million(self, demand: Demand) -> float | None:
        return 1e6 * self.cost / (3600 * demand.rate_per_s) if self.held and self.basis == HOURLY else None

    @property
    def wh_per_million(self) -> float | None:
        """At the rate that it held."""
        found = self.run.outcome.measurement
        joules = found.telemetry.get("energy_per_inference_j") if found and self.held else None
        return joules * 1e6 / 3600 if joules else None


@dataclass(frozen=True)
class Advice:
    demand: Demand
    options: tuple[Option, ...]  # that meet the demand, best first
    ruled_out: tuple[Option, ...]

    @property
    def unsearched(self) -> list[Option]:
        """Those that a search might show to cost less, from the most promising."""
        found = (each for each in (*self.options, *self.ruled_out) if each.fewest)
        return sorted(found, key=lambda each: (BASES.index(each.basis), each.least_cost, _order(each)))


def advise(
    newest_first: Iterable[Run], demand: Demand, prices: Prices, streams: Sequence[int] = ()
) -> Advice:
    """Judge the runs of one model, on these numbers of streams or else on those that have been measured."""
    cells: dict[object, list[Run]] = {}
    for run in newest_first:
        cells.setdefault((place(run), run.cell.workload.precision, run.cell.workload.batch), []).append(run)
    found = [
        _option(_on_present_hardware(runs), count, demand, prices)
        for runs in cells.values()
        for count in dict.fromkeys(streams) or sorted(set(filter(None, map(_streams, runs)))) or [1]
    ]
    cheapest = {each.basis: each.cost for each in sorted(found, key=lambda each: -each.cost)}
    found = [
        replace(each, fewest=None, reason=None if each.held else "not searched, as it could not cost less")
        if each.fewest and each.least_cost >= cheapest[each.basis]
        else each
        for each in found
    ]
    fit = sorted((each for each in found if each.held), key=_order)
    fit[1:] = [replace(each, reason=_lost(each, fit[0])) for each in fit[1:]]
    return Advice(demand, tuple(fit), tuple(sorted((each for each in found if not each.held), key=_order)))


def _on_present_hardware(newest_first: Sequence[Run]) -> list[Run]:
    """Leave out the runs from when the device's name stood for another card, CPU or number of threads."""

    def kind(run: Run) -> object:
        worker = run.outcome.worker
        return worker and (worker.hardware.get("gpu") or (worker.hardware.get("cpu"), worker.threads))

    present = next(filter(None, map(kind, newest_first)), None)
    return [run for run in newest_first if kind(run) in (None, present)]


def _streams(run: Run) -> int | None:
    return run.cell.workload.traffic.streams if run.cell.workload.traffic else None


def _order(option: Option) -> tuple[float, ...]:
    """Cheapest first, and among equals the one with the most room, or that answers soonest when idle."""
    found = option.run.outcome.measurement
    room = -option.held.rate_per_s if option.held else found.latency_ms.median if found else 0
    tail = (option.held and option.held.p99_ms) or 0
    return BASES.index(option.basis), option.cost, option.devices or math.inf, room, tail, option.streams


def _option(runs: Sequence[Run], streams: int, demand: Demand, prices: Prices) -> Option:
    newest, limit = runs[0], demand.max_latency_ms
    basis = next((each for each in BASES if fleet_name(newest.cell) in prices.get(each, ())), UNPRICED)
    alike = [  # retraining keeps a model's speed, and not its quality
        (run, run.outcome.measurement)
        for run in runs
        if run.outcome.status == "ok"
        and run.outcome.measurement
        and run.cell.workload.model.weights_hash == newest.cell.workload.model.weights_hash
    ]
    scored, fidelity = next(((run, each.fidelity) for run, each in alike if each.fidelity), (newest, None))
    accuracy = next((each.accuracy for _, each in alike if each.accuracy), None)
    price = prices.get(basis, {}).get(fleet_name(newest.cell), 1)
    option = Option(newest, streams, basis, price, fidelity, accuracy)
    telling = [run for run in runs if not _was_cut_short(run)]
    own = (run for run in telling if _streams(run) in (None, streams) or run.outcome.status == "wrong")
    if _is_broken(last := next(own, (telling or runs)[0])):
        return replace(option, run=last, reason=_failure(last))
    if lossy := _too_lossy(option, scored, demand):
        return replace(option, reason=lossy)
    loaded = [run for run in telling if _streams(run) == streams]
    alone, fewest = _bound(runs, streams, demand)
    if sound := _sound(loaded, limit):
        run, held = max(sound, key=lambda each: each[1].rate_per_s)
        fewest = None if any(_searched(its, limit) and not disturbances(its) for its, _ in sound) else fewest
        devices = math.ceil(demand.rate_per_s / held.rate_per_s)
        return replace(option, run=run, held=held, devices=devices, fewest=fewest)
    if alone and not fewest:
        return replace(option, run=alone, reason=f"a batch alone takes {median_ms(alone):.3g} ms")
    run = next((run for run in runs if _streams(run) == streams), alone or newest)
    if _streams(run) != streams:
        why = "not measured under load; search with --measure"
    elif load := load_of(run):
        why = (
            f"at {load.rate_per_s:g}/s its p99 in ms is {text.percentile(load, 'p99')}; search with --measure"
        )
    elif run.outcome.error_code == "too_slow" and _searched(run, limit):
        why, fewest = (run.outcome.error or "").partition("; ")[0], None
    else:
        why = _failure(run)
    return replace(option, run=run, reason=why, fewest=fewest)


def _was_cut_short(run: Run) -> bool:
    return is_missing(run.outcome.status, run.outcome.error_code) or run.outcome.error_code == "timeout"


def _is_broken(run: Run) -> bool:
    return run.outcome.status != "ok" and run.outcome.error_code != "too_slow"


def _failure(run: Run) -> str:
    error = run.outcome.error or "no reason was stored"
    return f"{untimed(run)}: {error if _was_cut_short(run) else error.partition('; ')[0]}"


def _searched(run: Run, limit: float) -> bool:
    """Whether it looked for the highest rate within this limit or a looser one."""
    asked = run.cell.workload.traffic
    return bool(asked and not asked.rate_per_s and (asked.max_latency_ms or 0) >= limit)


def _too_lossy(option: Option, scored: Run, demand: Demand) -> str | None:
    if demand.min_snr_db is not None and option.run.cell.workload.precision != "fp32":
        if not option.fidelity:
            return "has no SNR to hold against --min-snr"
        if any(each.code == "uncalibrated" for each in scored.outcome.warnings):
            return "its SNR is of random inputs; add --measure and --calibration"
        if option.fidelity.snr_db < demand.min_snr_db:
            return f"its SNR of {option.fidelity.snr_db:.1f} dB is under {demand.min_snr_db:g}"
    if demand.min_accuracy is not None:
        if not option.accuracy:
            return "has no accuracy; add --measure and --dataset"
        if option.accuracy.top1 < demand.min_accuracy:
            return f"its accuracy of {option.accuracy.top1:.1%} is under {demand.min_accuracy:.1%}"
    return None


def _sound(newest_first: Sequence[Run], limit: float) -> list[tuple[Run, Load]]:
    """The rates that held, unless a later run has shown that they no longer do."""
    broken_at, sound = math.inf, []
    for run in newest_first:
        if not (load := load_of(run)):
            broken_at = 0 if _is_broken(run) or _searched(run, limit) else broken_at
            continue
        if load.holds(limit) and load.rate_per_s < broken_at:
            sound.append((run, load))
        if _searched(run, limit) or load.utilization >= 1 or (load.p99_ms or 0) > limit:
            broken_at = min(broken_at, servable_per_s(load))
    return sound


def _bound(runs: Sequence[Run], streams: int, demand: Demand) -> tuple[Run | None, int | None]:
    """The newest run back to back, and the fewest devices that its time allows: None if it is too slow."""
    if not (run := next((run for run in runs if not _streams(run) and rankable(run)), None)):
        return None, 1
    ms, worker = measured(run).latency_ms.ci_low, run.outcome.worker
    cores = worker.threads if worker and "gpu" not in worker.hardware else None
    most = 1000 * min(streams, cores or math.inf) * run.cell.workload.batch / max(ms, 1e-6)
    return run, math.ceil(demand.rate_per_s / most) if ms <= demand.max_latency_ms else None


def _lost(option: Option, best: Option) -> str:
    if option.basis != best.basis:
        return f"has no {best.basis}, so its cost is not ranked"
    if option.basis != UNPRICED and not math.isclose(option.cost, best.cost):
        return f"costs {text.times(option.cost / best.cost)} as much"
    if option.devices != best.devices:
        return f"needs {option.devices} devices, not {best.devices}"
    return "needs as many devices, and has no more room to spare"
