"""Runs as the plain data that the page's scripts read. It is no public format."""

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator import text
from orchestrator.history.facts import allowances, place
from orchestrator.history.pairing import Repeats, measured, no_repeats, pair, rankable
from orchestrator.profiling.breakdown import kernel_times
from orchestrator.report.labels import device_remarks, known_p99, peak_memory, quality
from orchestrator.report.page import findings
from orchestrator.report.page.labels import clip, place_labels, worker_label, workload_labels
from orchestrator.values import (
    Kernel,
    Profile,
    Round,
    Run,
    generation,
    kernel_counts,
    load_of,
    sum_ms,
    throughput,
    whole_ms,
)

# With the number of runs, these bound the page's size and the time to make it.
MOST_PAIRS = 20_000
MOST_SAMPLED = 300
MOST_KERNELS = 10_000
MOST_TAGS = 20  # of one run


@dataclass(frozen=True)
class Source:
    """The runs of a page, newest first, with the means to learn more about them."""

    runs: Sequence[Run]
    rounds: Callable[[Run], Sequence[Round]] = lambda run: run.outcome.rounds
    repeats: Repeats = no_repeats
    left_out: Sequence[str] = ()
    profile: Callable[[Run], Profile | None] = lambda run: None


@dataclass(frozen=True)
class _Part:
    """Fields to add to runs, by their index; a list that those refer to; and what did not fit."""

    fields: dict[int, dict[str, Any]]
    shared: Sequence[Any] = ()
    left_out: str | None = None


def page_data(source: Source, asked: str = "", prices: Mapping[str, float] | None = None) -> dict[str, Any]:
    runs = source.runs
    rankings = findings.standings(runs)
    # The runs that charts show get room before the others.
    charted = list(dict.fromkeys(itertools.chain.from_iterable(rankings)))
    order = list(dict.fromkeys([*charted, *range(len(runs))]))
    parts = {
        "workloads": _numbered(runs, "workload", findings.workload_key, workload_labels),
        "places": _numbered(runs, "place", place, lambda found: place_labels(list(map(place, found)))),
        "workers": _numbered(runs, "worker", lambda run: repr(run.outcome.worker), _worker_labels),
        "kernels": _kernels(runs, order),
        "profiles": _profiles(source, order),
        "cautions": _pairs(source, rankings),
    }
    additions = [*parts.values(), _spreads(source, charted), _tags(runs), _Part(findings.histories(runs))]
    additions += [
        _numbered(runs, "twins", findings.twin_key),
        _numbered(runs, "served", findings.served_key),
        _numbered(runs, "lineage", findings.lineage_key),
    ]
    records = [_record(run, (prices or {}).get(run.cell.device)) for run in runs]
    for part in additions:
        for index, fields in part.fields.items():
            records[index] |= fields
    return {
        "asked": clip(asked),
        "leftOut": [*source.left_out, *(part.left_out for part in additions if part.left_out)],
        "runs": records,
        **{name: part.shared for name, part in parts.items()},
    }


def _record(run: Run, price: float | None) -> dict[str, Any]:
    """A run as the page's data. Only a run that may be ranked has times, so no chart can draw another."""
    outcome, check = run.outcome, run.outcome.check
    record: dict[str, Any] = {
        "id": run.id,
        "job": run.job,
        "time": round(run.created_at.timestamp() * 1000),
        "status": outcome.status,
        "check": clip(check.status + (f" against {check.reference}" if check.reference else "")),
        "warnings": [(clip(warning.code), clip(warning.message)) for warning in outcome.warnings],
    }
    if outcome.status in ("wrong", "failed", "cancelled"):
        kind = outcome.status + (f" ({outcome.error_code})" if outcome.error_code else "")
        record["problem"] = clip(kind), clip(outcome.error or check.reason or "no reason was stored")
    if outcome.artifact:
        counts = kernel_counts(outcome.artifact.kernels).items()
        record["kernelCounts"] = ", ".join(f"{count} {origin}" for origin, count in counts)
    if outcome.status == "ok":
        record["quality"] = quality(run)
    if load := load_of(run):
        record["load"] = vars(load) | {
            name: text.percentile(load, name).replace("-", "–") for name in ("p50", "p99")
        }
    if rankable(run):
        measurement, batch = measured(run), run.cell.workload.batch
        ms, rate = measurement.latency_ms, throughput(measurement, batch)
        low, high = (rate * ms.median / bound if bound > 0 else rate for bound in (ms.ci_high, ms.ci_low))
        counted = f"{measurement.samples} samples in {len(measurement.round_medians_ms)} rounds"
        in_use = [f"{text.size(memory)} in use"] if (memory := peak_memory(run)) else []
        figures = {
            "fidelity": measurement.fidelity,
            "accuracy": measurement.accuracy,
            "tokens": generation(run),
        }
        record |= {
            "ms": {"median": ms.median, "low": ms.ci_low, "high": ms.ci_high, "p99": known_p99(run)},
            "rate": None if load else {"median": rate, "low": low, "high": high},
            "perWatt": measurement.telemetry.get("inferences_per_second_per_watt"),
            "perPrice": rate / price if price and not load else None,
            "allowed": ", ".join(allowances(run)),
            "remarks": clip(", ".join([counted, *allowances(run), *device_remarks(run), *in_use])),
            **{name: vars(its) for name, its in figures.items() if its},
        }
    return record


def _numbered(
    runs: Sequence[Run],
    field: str,
    key: Callable[[Run], Hashable],
    labels: Callable[[list[Run]], list[Any]] = list,
) -> _Part:
    """Store once what many runs share. `labels` gets one run for each key."""
    numbers: dict[Hashable, int] = {}
    examples: list[Run] = []
    fields = {}
    for index, run in reversed(list(enumerate(runs))):  # oldest first, so a new run changes no colour
        if (own := key(run)) not in numbers:
            numbers[own] = len(examples)
            examples.append(run)
        fields[index] = {field: numbers[own]}
    return _Part(fields, labels(examples))


def _worker_labels(runs: Sequence[Run]) -> list[dict[str, Any] | None]:
    return [worker_label(run.outcome.worker) if run.outcome.worker else None for run in runs]


def _kernels(runs: Sequence[Run], order: Sequence[int]) -> _Part:
    numbers: dict[tuple[Kernel, ...], int] = {}
    fields, room, missing = {}, MOST_KERNELS, 0
    for index in order:
        if not (artifact := runs[index].outcome.artifact):
            continue
        if artifact.kernels not in numbers and len(artifact.kernels) <= room:
            numbers[artifact.kernels] = len(numbers)
            room -= len(artifact.kernels)
        if artifact.kernels in numbers:
            fields[index] = {"kernels": numbers[artifact.kernels]}
        else:
            missing += 1
    tables = [
        [
            (clip(k.name), clip(", ".join(k.operators)), clip(k.shapes), k.origin, k.calls, k.flops)
            for k in each
        ]
        for each in numbers
    ]
    line = f"The kernels of {missing:,} of these runs are left out; see one's with: orch show RUN --json"
    return _Part(fields, tables, line if missing else None)


def _profiles(source: Source, order: Sequence[int]) -> _Part:
    """The id of each run's profile, and the profiles themselves as far as they fit."""
    found: dict[tuple[str, str], dict[str, int]] = {}
    fields, tables, room = {}, list[dict[str, Any]](), MOST_KERNELS
    for index, run in ((index, source.runs[index]) for index in order):
        if not run.outcome.artifact:
            continue
        if (own := (run.outcome.artifact.key, run.cell.device)) not in found:
            profile = source.profile(run)
            found[own] = {"profiled": profile.id} if profile else {}
            if profile and (room := room - len(set(profile.calls))) >= 0:
                found[own]["profile"] = len(tables)
                tables.append(profile_table(profile))
        fields[index] = found[own]
    line = "Some profiles are left out; each of their runs names its own, for: orch profiles show"
    return _Part(fields, tables, line if room < 0 else None)


def _pairs(source: Source, rankings: Sequence[Sequence[int]]) -> _Part:
    wanted = findings.wanted_pairs(source.runs, rankings)
    cautions: dict[str, int] = {}
    fields: dict[int, dict[str, Any]] = {}
    for faster, slower in itertools.islice(wanted, MOST_PAIRS):
        a, b = source.runs[faster], source.runs[slower]
        compared = pair(a, b, source.repeats)
        reasons = [f"Unfair: {each.message}." for each in compared.warnings if each.code == "unfair"]
        if a.cell.workload.model.weights_hash != b.cell.workload.model.weights_hash:
            reasons.append("These runs do not all have the same weights.")
        fields.setdefault(slower, {"against": {}})["against"][faster] = {
            "ratio": text.ratio(compared.comparison).replace("x", "×").replace("-", "–"),
            "verdict": compared.comparison.verdict,
            "cautions": [cautions.setdefault(clip(reason), len(cautions)) for reason in reasons],
        }
    line = f"Past {MOST_PAIRS:,} pairs, a ratio has no interval or verdict; get them with: orch compare A B"
    return _Part(fields, list(cautions), line if next(wanted, None) else None)


def _spreads(source: Source, charted: Sequence[int]) -> _Part:
    fields = {
        index: {"spread": findings.spread(source.rounds(source.runs[index]))}
        for index in charted[:MOST_SAMPLED]
    }
    line = f"Samples are drawn for {MOST_SAMPLED} of these runs: first the newest on each device."
    return _Part(fields, left_out=line if len(charted) > MOST_SAMPLED else None)


def _tags(runs: Sequence[Run]) -> _Part:
    fields = {
        index: {"tags": [clip(f"{key}={value}") for key, value in list(run.tags.items())[:MOST_TAGS]]}
        for index, run in enumerate(runs)
    }
    line = f"A run's tags after its first {MOST_TAGS} are left out; choose by one with: orch report --tag"
    return _Part(fields, left_out=line if any(len(run.tags) > MOST_TAGS for run in runs) else None)


def profile_table(profile: Profile) -> dict[str, Any]:
    peak = profile.peak
    rate = f"{text.number(peak.gflops)} GFLOP/s, " if peak.gflops else ""
    return {
        "summary": f"Profile {profile.id} of this artifact, from {text.short_time(profile.created_at)}: the "
        f"kernels add up to {text.number(sum_ms(profile))} ms, and the whole took "
        f"{text.number(whole_ms(profile))} ms. Peak: {rate}{peak.source}.",
        "warnings": [clip(f"{each.code}: {each.message}") for each in profile.warnings],
        "kernels": [
            {
                "name": clip(each.name),
                "operators": clip(", ".join(each.operators)),
                "shapes": clip(each.shapes),
                **{name: getattr(each, name) for name in ("origin", "calls", "ms", "share", "gflops")},
                "ofPeak": each.of_peak,
            }
            for each in kernel_times(profile)
        ],
    }
