"""Which runs may be compared, and what comparing them shows. Nothing here reads the database."""

import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from orchestrator import stats
from orchestrator.errors import NoAnswerError
from orchestrator.history.facts import Difference, differences, place, unasked_differences, unfairness, work
from orchestrator.values import (
    TOKEN_TIMES,
    Comparison,
    Measurement,
    Run,
    RunWarning,
    counterpart,
    is_old,
    is_time,
    load_of,
)

# The medians of the same code on the same worker in other jobs, for the runs being compared.
Repeats = Callable[[Run, Run], Iterable[Sequence[float]]]


@dataclass(frozen=True)
class Pair:
    """Two runs compared, with all that a reader needs to judge the result."""

    a: Run
    b: Run
    comparison: Comparison
    interleaved: bool
    differences: tuple[Difference, ...]
    warnings: tuple[RunWarning, ...]
    paired: bool = False  # they took turns in bursts
    parts: Mapping[str, Comparison] = field(default_factory=dict)  # of two generations: by TOKEN_TIMES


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
    """B against A. It is a NoAnswerError unless both are `ok`, and both or neither were under load."""
    if bool(measured(a).load) != bool(measured(b).load):
        raise NoAnswerError(
            f"of runs {a.id} and {b.id}, one ran under load and the other back to back, "
            "so they have no ratio; submit both with the same --rate, or neither"
        )
    medians_a, medians_b = measured(a).round_medians_ms, measured(b).round_medians_ms
    ratios = round_ratios(a, b)
    interleaved = bool(ratios) or _interleaved(a, b)
    allowance = None if interleaved else stats.job_allowance(repeats(a, b), (medians_a, medians_b))

    def compared(of_a: Sequence[float], of_b: Sequence[float], paired: Sequence[float]) -> Comparison:
        ratio = stats.paired_ratio(paired) if paired else stats.ratio(of_a, of_b, allowance)
        return Comparison(ratio.ratio, ratio.ci_low, ratio.ci_high, ratio.verdict)

    parts = {  # runs that are paired share their first rounds
        part: compared(of_a, of_b, [y / x for x, y in zip(of_a, of_b, strict=False)][: len(ratios)])
        for part in TOKEN_TIMES
        if (of_a := _by_round(a, part)) and (of_b := _by_round(b, part))
    }
    about = differences(a, b), pair_warnings(a, b, bool(ratios))
    return Pair(a, b, compared(medians_a, medians_b, ratios), interleaved, *about, bool(ratios), parts)


def _by_round(run: Run, part: str) -> Sequence[float]:
    times = measured(run).telemetry.get(f"round_{part}_ms")
    whole = isinstance(times, list) and len(times) == len(measured(run).round_medians_ms)
    return times if whole and times and all(map(is_time, times)) else ()


def round_ratios(a: Run, b: Run) -> list[float]:
    """B over A in each paired round that they shared. Empty if there were too few."""
    of_a, of_b = (run.outcome.measurement and run.outcome.measurement.pairing for run in (a, b))
    if not (of_a and of_b) or of_a.group != of_b.group or of_a.side == of_b.side:
        return []
    ratios = (
        of_b.ratios[of_a.side] if of_a.side < of_b.side else [1 / each for each in of_a.ratios[of_b.side]]
    )
    return list(ratios) if len(ratios) >= stats.MIN_ROUNDS else []


def across_workloads(runs: Sequence[Run]) -> list[Pair]:
    """Compare a job's new runs with the old; or else each with the first workload that it was paired with.

    Another precision of its own model comes before other models.
    """
    timed = list(filter(rankable, runs))
    if any(map(is_old, runs)):
        return [pair(old, run) for run in timed if (old := counterpart(run, runs)) and rankable(old)]
    pairs = []
    for place_in_job, run in enumerate(timed):
        earlier = [
            each for each in timed[:place_in_job] if place(each) == place(run) and round_ratios(each, run)
        ]
        own = [each for each in earlier if each.cell.workload.model == run.cell.workload.model]
        pairs += [pair(first, run) for first in (own or earlier)[:1]]
    return pairs


def rank(runs: Iterable[Run], repeats: Repeats = no_repeats) -> list[Ranking]:
    """One ranking for each model and workload, in the order in which they first appear."""
    groups: dict[object, list[Run]] = {}
    for run in runs:
        groups.setdefault((run.cell.workload.model.name, work(run)), []).append(run)
    rankings = []
    for group in groups.values():
        ranked = sorted(filter(rankable, group), key=median_ms)
        pairs = tuple(pair(ranked[0], run, repeats) for run in ranked[1:])
        rankings.append(Ranking(tuple(ranked), pairs, tuple(run for run in group if not rankable(run))))
    return rankings


def overall(comparisons: Sequence[Comparison]) -> Comparison:
    """The geometric mean. Its interval is no narrower than theirs, since a job's runs may all err alike."""
    ratio, low, high = (
        statistics.geometric_mean(column) if len(column) > 1 else column[0]
        for column in zip(*((each.ratio, each.ci_low, each.ci_high) for each in comparisons), strict=True)
    )
    return Comparison(ratio, low, high, stats.verdict(low, high))


def rankable(run: Run) -> bool:
    measurement = run.outcome.measurement
    timed = run.outcome.status == "ok" and measurement is not None and len(measurement.round_medians_ms) > 1
    return timed and not _unlike_any(run)


def _unlike_any(run: Run) -> str | None:
    """Why the median of a run under load cannot be held against another's."""
    if not (load := load_of(run)) or not (traffic := run.cell.workload.traffic):
        return None
    if not traffic.rate_per_s:
        return "searched for a rate of its own, which orch recommend ranks"
    return "was overloaded" if load.utilization >= 1 else None


def measured(run: Run) -> Measurement:
    if run.outcome.measurement and rankable(run):
        return run.outcome.measurement
    raise NoAnswerError(f"run {run.id} {untimed(run)}, so it has no time to compare; see: orch show {run.id}")


def untimed(run: Run) -> str:
    """Why a run cannot be ranked."""
    state = {"ok": "has too few rounds", "wrong": "gave wrong outputs", "failed": "failed"}
    return _unlike_any(run) or state.get(run.outcome.status, f"is {run.outcome.status}")


def own_warnings(run: Run) -> list[RunWarning]:
    found = [RunWarning(each.code, f"run {run.id}: {each.message}") for each in run.outcome.warnings]
    if run.outcome.check.status == "skipped" and all(each.code != "unchecked" for each in found):
        message = f"run {run.id}: its outputs were not checked ({run.outcome.check.reason})"
        found.append(RunWarning("unchecked", message))
    return found


def median_ms(run: Run) -> float:
    return measured(run).latency_ms.median


def _interleaved(a: Run, b: Run) -> bool:
    """Whether two runs took turns on one worker, so met the same conditions. Sharing a job is not enough."""
    # A job's id alone could be that of another job, in an exported file.
    if (a.job, a.created_at) != (b.job, b.created_at) or not a.outcome.worker or not b.outcome.worker:
        return False
    same_lease = a.outcome.worker.id == b.outcome.worker.id and a.outcome.attempts == b.outcome.attempts
    grouped = a.cell.workload == b.cell.workload or bool(counterpart(a, [b]) or counterpart(b, [a]))
    return same_lease and a.cell.device == b.cell.device and grouped


def pair_warnings(a: Run, b: Run, paired: bool = False) -> tuple[RunWarning, ...]:
    found = []
    if unequal := unasked_differences(a, b):
        message = (
            f"runs {a.id} and {b.id} are DIFFERENT WORKLOADS (they differ in {', '.join(unequal)}), so the "
            "ratio does not compare like with like; for runs that do, use: orch compare MODEL"
        )
        found.append(RunWarning("different_workloads", message))
    if (a.ended_at, a.cell, a.outcome.measurement) == (b.ended_at, b.cell, b.outcome.measurement):
        found.append(RunWarning("same_run", f"run {b.id} is compared with itself; name another run or job"))
    return tuple(dict.fromkeys([*found, *unfairness(a, b, paired), *own_warnings(a), *own_warnings(b)]))
