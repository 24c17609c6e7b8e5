"""Whether a job is slower than its baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from orchestrator import stats, text
from orchestrator.history.facts import (
    disturbances,
    place,
    series_of,
    unasked_differences,
    unequal_clocks,
    unequal_work,
)
from orchestrator.history.matching import SAME_CELL, match, newest, without
from orchestrator.history.pairing import Pair, Repeats, pair, pair_warnings, rankable, round_ratios, untimed
from orchestrator.history.refs import Selection
from orchestrator.values import Comparison, Run, RunWarning, counterpart, is_old, load_of, servable_per_s

Result = Literal["regression", "inconclusive", "passed", "missing", "skipped"]
Status = Literal["regression", "incomplete", "passed"]

_EXIT_STATUS = {"passed": 0, "regression": 3, "incomplete": 4}


@dataclass(frozen=True)
class GateCell:
    result: Result
    baseline: Run | None
    run: Run | None
    pair: Pair | None = None
    reason: str | None = None  # why there is no pair, or what rates under load showed in its place
    undecided: bool = False  # it is no regression, and its interval reaches past the threshold

    @property
    def comparison(self) -> Comparison | None:
        return self.pair.comparison if self.pair else None

    @property
    def compared(self) -> bool:
        return self.result not in ("missing", "skipped")

    @property
    def subject(self) -> Run:
        subject = self.run or self.baseline
        assert subject
        return subject


@dataclass(frozen=True)
class Gate:
    job: str
    baseline: str
    threshold: float
    cells: tuple[GateCell, ...]
    warnings: tuple[RunWarning, ...]
    strict: bool = False  # an undecided cell makes it incomplete

    def count(self, result: Result) -> int:
        return sum(cell.result == result for cell in self.cells)

    @property
    def undecided(self) -> int:
        return sum(cell.undecided for cell in self.cells)

    @property
    def status(self) -> Status:
        if self.count("regression"):
            return "regression"
        compared = any(cell.compared for cell in self.cells)
        lacking = self.count("missing") or (self.strict and self.undecided)
        return "passed" if compared and not lacking else "incomplete"

    @property
    def exit_status(self) -> int:
        return _EXIT_STATUS[self.status]


def judge(
    job: Selection, baseline: Selection, threshold: float, repeats: Repeats, allow_missing: bool = False
) -> Gate:
    """Each cell of `job` against the newest sound run of that cell in `baseline`."""
    ours = newest(run for run in job.runs if not is_old(run))
    theirs = newest(_candidates(job, baseline), _sound, _usable)
    matched = match(theirs, ours, SAME_CELL[:2])
    # Of several graphs that have had this name, the newest is the one that the job's replaces.
    older = {series_of(run): run for run in without(theirs, (a for a, _ in matched)) if _usable(run)}
    matched += match(list(older.values()), without(ours, (b for _, b in matched)), SAME_CELL[2:])
    counterparts = {id(b): a for a, b in matched}
    pairs = {
        id(b): pair(a, b, repeats)
        for a, b in matched
        if _sound(a) and rankable(a) and rankable(b) and not unequal_clocks(a, b)
    }
    judged = _judged(pairs, threshold)
    absent: Result = "skipped" if allow_missing else "missing"
    cells = []
    for run in ours:
        base = counterparts.get(id(run))
        if id(run) in judged:
            cells.append(judged[id(run)])
        elif base and _sound(base) and (by_rate := _by_rate(base, run, threshold)):
            cells.append(by_rate)
        elif not _usable(run):
            cells.append(GateCell("missing", base, run, reason=_why_no_time(run)))
        else:
            cells.append(GateCell(absent, base, run, reason=_why_no_baseline(run, base, theirs)))
    kept = {series_of(run) for run in ours}
    cells += [
        GateCell(absent, base, None, reason="the baseline has this cell, and the job does not")
        for key, base in older.items()
        if key not in kept
    ]
    warnings = [*job.warnings, *baseline.warnings, *(w for each in pairs.values() for w in each.warnings)]
    for cell in (cell for cell in cells if cell.compared and not cell.pair):
        warnings += pair_warnings(cell.baseline or cell.subject, cell.subject)
    return Gate(job.label, baseline.label, threshold, tuple(cells), tuple(dict.fromkeys(warnings)))


def judge_against_old(job: Selection, threshold: float, allow_missing: bool = False) -> Gate:
    """Hold each new run of a job that was submitted --against something to its old one."""
    olds = {id(run): counterpart(run, job.runs) for run in job.runs}
    ours = newest(run for run in job.runs if not is_old(run))
    pairs = {id(run): pair(old, run) for run in ours if (old := olds[id(run)]) and _comparable(old, run)}
    judged, cells = _judged(pairs, threshold), []
    for run in ours:
        old = olds[id(run)]
        if id(run) in judged:
            cells.append(judged[id(run)])
        elif not rankable(run):
            cells.append(GateCell("missing", old, run, reason=_why_no_time(run)))
        elif old and (unlike := unasked_differences(old, run)):
            reason = f"old run {old.id} differs in {', '.join(unlike)}; give both the same --shape"
            cells.append(GateCell("skipped" if allow_missing else "missing", old, run, reason=reason))
        elif not old and run.cell.runtime != "tvm":
            cells.append(GateCell("skipped", None, run, reason="the old side cannot run on this baseline"))
        else:
            reason = _why_no_baseline(run, old, ()) if old else "the old model has no run of this cell"
            cells.append(GateCell("skipped" if allow_missing else "missing", old, run, reason=reason))
    warnings = (*job.warnings, *(warning for each in pairs.values() for warning in each.warnings))
    return Gate(job.label, "its old runs", threshold, tuple(cells), tuple(dict.fromkeys(warnings)))


def _comparable(old: Run, new: Run) -> bool:
    return (
        rankable(old)
        and rankable(new)
        and not unasked_differences(old, new)
        and bool(round_ratios(old, new) or (_sound(old) and not unequal_clocks(old, new)))
    )


def _judged(pairs: Mapping[int, Pair], threshold: float) -> dict[int, GateCell]:
    """A generation is judged by the worse of its first token and its later ones: neither hides the other."""
    held = {key: list(found.parts.values()) or [found.comparison] for key, found in pairs.items()}
    slower = iter(stats.slowdowns([(each.ci_low, each.ci_high) for its in held.values() for each in its]))
    cells = {}
    for key, found in pairs.items():
        results = [_result(each, found.paired, next(slower), threshold) for each in held[key]]
        result = min(results, key=get_args(Result).index)
        undecided = result != "regression" and any(each.ci_high > 1 + threshold for each in held[key])
        cells[key] = GateCell(result, found.a, found.b, found, undecided=undecided)
    return cells


def _candidates(job: Selection, baseline: Selection) -> Sequence[Run]:
    """The baseline's runs without the job's own, which would always pass against themselves."""
    # A run or a job that was named outright may be an earlier part of a `job` that is a tag or a file.
    named = baseline.kind in ("run", "job")
    own = {run.created_at for run in (newest(job.runs) if named else job.runs)}
    return [
        run
        for run in baseline.runs
        if run.created_at not in own and (baseline.kind == "run" or not is_old(run))
    ]


def _by_rate(base: Run, run: Run, threshold: float) -> GateCell | None:
    """Judge a search by the rate that it held, and a run that was overloaded by what it could serve.

    One disturbed trial can halve a rate, so a lower one is a regression only if a batch alone is slower too.
    """
    old, new = load_of(base), load_of(run)
    if not (old and new) or rankable(run) or unequal_clocks(base, run):
        return None
    rate = servable_per_s(new)
    verb = "held" if _usable(run) else "could serve only"
    found = f"run {run.id} {verb} {text.number(rate)}/s, and run {base.id} held {old.rate_per_s:g}/s"
    if _usable(run) and old.rate_per_s <= (1 + threshold) * rate:
        return GateCell("passed", base, run, reason=found)
    a, b = (
        each.outcome.measurement and each.outcome.measurement.phases_ms.end_to_end for each in (base, run)
    )
    slower = a and b and stats.ratio([a, a], [b, b], stats.job_allowance()).verdict == "slower"
    if a and b and slower and b > (1 + threshold) * a:
        return GateCell("regression", base, run, reason=f"{found}; a batch takes {text.times(b / a)} as long")
    if not _usable(run):
        return None
    reason = f"{found}, which may be noise; see whether it holds that, with --rate {old.rate_per_s:g}"
    return GateCell("inconclusive", base, run, reason=reason, undecided=True)


def _usable(run: Run) -> bool:
    """Whether it has a time to compare, or a rate that a search found."""
    traffic = run.cell.workload.traffic
    return rankable(run) or bool(load_of(run) and traffic and not traffic.rate_per_s)


def _sound(run: Run) -> bool:
    return _usable(run) and not disturbances(run)


def _result(found: Comparison, paired: bool, slower: bool, threshold: float) -> Result:
    if found.ratio <= 1 + threshold:
        return "passed"
    # Paired rounds can narrow an interval until it clears the threshold, so nothing less counts for them.
    settled = not paired or found.ci_low > 1 + threshold
    return "regression" if slower and settled else "inconclusive"


def _why_no_time(run: Run) -> str:
    if run.outcome.status in ("queued", "running"):
        return f"run {run.id} {untimed(run)}; first: orch wait {run.job}"
    return f"run {run.id} {untimed(run)}" + (f": {run.outcome.error}" if run.outcome.error else "")


def _why_no_baseline(run: Run, base: Run | None, theirs: Sequence[Run]) -> str:
    if base and (clocks := unequal_clocks(base, run)):
        return clocks
    if base and _usable(base):
        codes = ", ".join(disturbances(base))
        return f"baseline run {base.id} was disturbed ({codes}); measure it again on a cool, idle device"
    if base:
        return f"baseline run {base.id} {untimed(base)}"
    name = run.cell.workload.model.name
    near = [each for each in theirs if (each.cell.workload.model.name, place(each)) == (name, place(run))]
    if unequal := min((unequal_work(each, run) for each in near), key=len, default=[]):
        return f"the baseline has only other workloads, which differ in {', '.join(unequal)}"
    return "the baseline has no run of this cell" if theirs else "the baseline has no runs of any other job"
