"""Several runs side by side."""

from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType

from orchestrator import text
from orchestrator.history.comparing import Db, rank_job
from orchestrator.history.facts import allowances, device_label, is_cold, unasked_differences
from orchestrator.history.pairing import Pair, Ranking, across_workloads, measured, median_ms
from orchestrator.report import labels
from orchestrator.report.labels import device_remarks
from orchestrator.report.terminal.layout import Fields, Grid, Line, bar
from orchestrator.report.terminal.predictions import top5_summary
from orchestrator.values import Run, generation, is_old, kernel_counts, load_of, throughput

BAR_WIDTH = 8

_UNNOTICED = 1.02  # a gap between a paired ratio's interval and the ratio of the medians beside it
_NUMBERS = (
    "run",
    "job",
    "batch",
    "median ms",
    "95% interval",
    "items/s",
    "rate/s",
    "p50 ms",
    "p99 ms",
    "peak MB",
    "first ms",
    "prompt/s",
    "tokens/s",
)
_VERDICTS = {
    "faster": "is faster than",
    "slower": "is slower than",
    "same": "is the same, within 5%, as",
    "inconclusive": "is inconclusive against",
}


def job_summary(runs: Sequence[Run], db: Db = None) -> RenderableType:
    """For each workload, its runs from the fastest down, and each one's ratio to the fastest."""
    summary, pairs = rankings_summary(rank_job(runs, db)), across_workloads(runs)
    if not pairs:
        return summary
    names = dict(zip(map(id, runs), labels.workload_labels(runs), strict=True))
    rows = [
        {
            "what": f"{names[id(pair.b)]} over {names[id(pair.a)]}",
            "place": f"on {labels.place_label(pair.b)}",
            "ratio": text.ratio(pair.comparison),
            "verdict": pair.comparison.verdict,
            **_trade(pair),
            "parts": labels.parts_text(pair),
        }
        for pair in pairs
    ]
    against = any(map(is_old, runs))
    heading = Line("Latency of the new over the old:" if against else "Latency across workloads:", bold=True)
    return Group(summary, Line(), heading, Grid(rows, headings=False, indent="  "), *cautions(pairs, against))


def _trade(pair: Pair) -> dict[str, str]:
    """For two precisions of a model, the speed-up and what it costs."""
    a, b = pair.a.cell.workload, pair.b.cell.workload
    if a.precision == b.precision or not (a.model == b.model or is_old(pair.a)):
        return {"speed-up": "", "cost": ""}
    fidelity = measured(pair.b).fidelity
    return {
        "speed-up": f"speed-up {text.times(1 / pair.comparison.ratio)}",
        "cost": f"SNR {fidelity.snr_db:.1f} dB" if fidelity else "",
    }


def rankings_summary(rankings: Sequence[Ranking], *, dated: bool = False) -> RenderableType:
    parts: list[RenderableType] = []
    titles = [_title(ranking.runs[0]) for ranking in rankings]
    for ranking, title in zip(rankings, titles, strict=True):
        if titles.count(title) > 1:  # one name has been given to several graphs
            title += f", graph {text.fact('graph', ranking.runs[0].cell.workload.model.graph_hash)}"
        parts += [Line(title, bold=True), *_downloads(ranking.runs), *_ranking(ranking, dated)]
        parts += [*top5_summary(ranking.runs), Line()]
    runs, notes = [run for each in rankings for run in each.runs], []
    if any(run.outcome.artifact for run in runs if not run.cell.workload.traffic):
        notes.append(Line("Times are per batch. Kernels are tuned/ruled/unscheduled."))
    if any(map(load_of, runs)):
        notes.append(Line("Under load, times are per request, with their 95% intervals."))
    return Group(*parts, *notes) if notes else Group(*parts[:-1])


def history_table(runs: Sequence[Run]) -> RenderableType:
    precisions = {run.cell.workload.precision for run in runs}
    scheduled = _unusual_schedule(runs)
    workloads, rows = [run.cell.workload for run in runs], []
    shapes = text.telling_shapes(workloads, [(each.model.name, each.batch) for each in workloads])
    for run, its_shapes in zip(runs, shapes, strict=True):
        latency = labels.known_latency(run)
        rows.append(
            {
                "run": str(run.id),
                "job": str(run.job),
                "when": text.short_time(run.created_at),
                "model": run.cell.workload.model.name,
                "batch": str(run.cell.workload.batch),
                "input": its_shapes,
                "precision": run.cell.workload.precision if precisions != {"fp32"} else "",
                "cache": "cold" if is_cold(run) else "",
                "load": text.traffic(run.cell.workload),
                "device": device_label(run),
                "runtime": _runtime(run, scheduled),
                "status": run.outcome.status,
                "median ms": text.number(latency.median) if latency else "-",
                "95% interval": text.interval(latency) if latency else "",
                "tags": " ".join(f"{key}={value}" for key, value in run.tags.items()),
            }
        )
    return Grid(rows, right=_NUMBERS, optional=("job", "95% interval", "tags"))


def pair_summary(pair: Pair) -> RenderableType:
    a, b = pair.a, pair.b
    scheduled = _unusual_schedule((a, b))
    rows = [
        {"": side, "run": str(run.id), "model": run.cell.workload.model.name, **_result(run, scheduled)}
        for side, run in (("A", a), ("B", b))
    ]
    parts: list[RenderableType] = [
        Grid(rows, right=_NUMBERS, optional=("peak MB", "items/s", "prompt/s", "check", "kernels")),
        Line(),
    ]
    parts += [
        Line(f"Run {run.id}: {', '.join(its.values())}.") for run in (a, b) if (its := labels.quality(run))
    ]
    parts += [*map(Line, labels.allowed((a, b))), *cautions([pair])]
    verdict = f"Run {b.id} {_VERDICTS[pair.comparison.verdict]} run {a.id}"
    parts.append(Line(f"{verdict}: {text.ratio(pair.comparison)} its latency.", bold=True))
    if pair.parts:
        parts.append(Line(f"By part: {labels.parts_text(pair)}."))
    if pair.paired:
        parts.append(Line("They took turns in paired rounds, and the ratio is that of the pairs."))
    elif not pair.interleaved:
        parts.append(Line("They were measured apart, so the interval allows for variation between jobs."))
    changes = labels.changed(pair.differences)
    heading = "What differs, from A to B" if changes else "Nothing that orch records differs between them."
    return Group(*parts, Line(), Line(heading), Fields(changes))


def cautions(pairs: Sequence[Pair], of_work: bool = True) -> list[RenderableType]:
    """What must be read with the ratios, even when standard error is not."""
    warnings = dict.fromkeys(warning for pair in pairs for warning in pair.warnings)
    lines = [f"UNFAIR: {each.message.partition('; ')[0]}." for each in warnings if each.code == "unfair"]
    lines += [
        f"DIFFERENT WORKLOADS: runs {pair.a.id} and {pair.b.id} differ in {', '.join(unequal)}."
        for pair in pairs
        if of_work and (unequal := unasked_differences(pair.a, pair.b))
    ]
    notes = [
        f"The medians of runs {pair.a.id} and {pair.b.id} differ by {text.times(medians)}, but they count "
        "samples that were interrupted or had no partner. The ratio does not."
        for pair in pairs
        if pair.paired
        and (medians := median_ms(pair.b) / median_ms(pair.a))
        and not pair.comparison.ci_low / _UNNOTICED <= medians <= pair.comparison.ci_high * _UNNOTICED
    ]
    return [*(Line(line, bold=True) for line in lines), *map(Line, notes)]


def _title(run: Run) -> str:
    workload = run.cell.workload
    cache = ", cold cache" if is_cold(run) else f", {text.traffic(workload)}" if workload.traffic else ""
    return (
        f"{workload.model.name}, batch {workload.batch}, {workload.precision}, {text.inputs(workload)}{cache}"
    )


def _downloads(runs: Sequence[Run]) -> list[Line]:
    """A line for the source of each downloaded model, since its name does not tell the revision."""
    sources = dict.fromkeys(run.cell.workload.model.source for run in runs)
    return [Line(source) for source in sources if source.startswith("hf:")]


def _ranking(ranking: Ranking, dated: bool) -> Iterator[RenderableType]:
    runs, scheduled = ranking.runs, _unusual_schedule(ranking.runs)
    rows = [_result(run, scheduled) | {"": ""} for run in runs]
    for row, run in zip(rows, ranking.ranked if ranking.pairs else (), strict=False):
        row[""] = bar(median_ms(run), median_ms(ranking.ranked[-1]), BAR_WIDTH)
    yield Grid(rows, right=_NUMBERS, picture="")
    unranked = [run for run in ranking.unranked if not load_of(run)]
    for run in (run for run in runs if run not in unranked):
        quality = (words for name, words in labels.quality(run).items() if name not in ("generation", "load"))
        if remarks := [*allowances(run), *device_remarks(run), *quality]:
            yield Line(f"Run {run.id}: {', '.join(remarks)}.")
    if ranking.pairs:
        fastest = ranking.ranked[0]
        when = f", {text.short_time(fastest.created_at)}" if dated else ""
        yield Line()
        yield Line(f"Latency relative to {_place(fastest, scheduled)} (run {fastest.id}{when}):")
        ratios = [
            {
                "place": _place(pair.b, scheduled),
                "ratio": text.ratio(pair.comparison),
                "verdict": pair.comparison.verdict,
                "when": text.short_time(pair.b.created_at) if dated else "",
            }
            for pair in ranking.pairs
        ]
        yield Grid(ratios, headings=False, indent="  ")
        for pair in (each for each in ranking.pairs if each.parts):
            yield Line(f"Run {pair.b.id}: {labels.parts_text(pair)}.")
        yield from cautions(ranking.pairs)
    if unranked:
        yield Line()
    for run in unranked:
        reason = run.outcome.error or run.outcome.check.reason or "its outputs disagree with the reference"
        said = run.outcome.error and not dated  # a job's own errors follow on standard error
        cause = f": {reason}" if run.outcome.status in ("wrong", "failed", "cancelled") and not said else ""
        yield Line(f"Run {run.id} is not ranked ({run.outcome.status}){cause}")


def _result(run: Run, scheduled: bool) -> dict[str, str]:
    """A run's row. Only an `ok` run shows a time."""
    outcome = run.outcome
    measurement = outcome.measurement if outcome.status == "ok" else None
    counts = kernel_counts(outcome.artifact.kernels).values() if outcome.artifact else ()
    rates = generation(run) if measurement else None
    row = {"run": str(run.id), "device": device_label(run), "runtime": _runtime(run, scheduled)}
    memory = f"{peak / 1e6:.0f}" if (peak := labels.peak_memory(run)) else ""
    check = outcome.check.status if outcome.status in ("ok", "wrong") else ""
    if run.cell.workload.traffic:
        load = load_of(run)
        times = {f"{name} ms": text.percentile(load, name) if load else "" for name in ("p50", "p99")}
        rate = f"{load.rate_per_s:g}" if load else outcome.status
        return row | {"rate/s": rate, **times, "peak MB": memory, "check": check}
    return row | {
        "median ms": text.number(measurement.latency_ms.median) if measurement else outcome.status,
        "95% interval": text.interval(measurement.latency_ms) if measurement else "",
        "items/s": text.number(throughput(measurement, run.cell.workload.batch))
        if measurement and not rates
        else "",
        "first ms": text.number(rates.first_token_ms) if rates else "",
        "prompt/s": text.number(rates.prompt_tokens_per_s) if rates else "",
        "tokens/s": text.number(rates.tokens_per_s) if rates else "",
        "peak MB": memory,
        "check": check,
        "kernels": "/".join(map(str, counts)),
    }


def _unusual_schedule(runs: Sequence[Run]) -> bool:
    """Whether schedules are worth naming."""
    return any(run.cell.schedule not in (None, "auto") for run in runs)


def _runtime(run: Run, scheduled: bool) -> str:
    return text.runtime_label(run.cell.runtime, run.cell.schedule, scheduled)


def _place(run: Run, scheduled: bool) -> str:
    return f"{_runtime(run, scheduled)} on {device_label(run)}"
