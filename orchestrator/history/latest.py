"""Choosing the latest comparable runs of some models, and all that they say of their devices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from orchestrator.errors import NoAnswerError
from orchestrator.history.batches import Choice, Limit, best_batches, thin_tails
from orchestrator.history.facts import cell_of
from orchestrator.history.matrix import Matrix, matrix
from orchestrator.history.pairing import Ranking, Repeats, own_warnings, rank
from orchestrator.values import Run, RunWarning


@dataclass(frozen=True)
class Standings:
    rankings: tuple[Ranking, ...]  # one for each workload
    matrix: Matrix
    limit: Limit
    choices: tuple[tuple[Choice, ...], ...]  # one group for each model, precision and size of item
    warnings: tuple[RunWarning, ...]


def standings(
    subject: str,
    runs: Sequence[Run],
    devices: Sequence[str],
    repeats: Repeats,
    limit: Limit,
    prices: Mapping[str, float],
) -> Standings:
    """Rank the newest `ok` run of each cell. A failure is listed when it is the last word on its cell."""
    rankings = rank(_latest(runs, devices), repeats)
    ranked = [run for each in rankings for run in each.ranked]
    choices = best_batches(ranked, limit, prices)
    _require_an_answer(subject, rankings, choices, devices, limit)
    grid = matrix(rankings, devices, repeats)
    pairs = [pair for each in rankings for pair in each.pairs]
    pairs += [pair for column in grid.columns for pair in column.pairs if pair]
    warnings = [warning for pair in pairs for warning in pair.warnings]
    warnings += [warning for run in ranked for warning in own_warnings(run)]
    warnings += thin_tails((choice for group in choices for choice in group), limit)
    for each in rankings:
        if len({run.cell.workload.model.weights_hash for run in each.ranked}) > 1:
            ids = ", ".join(str(run.id) for run in each.ranked)
            message = f"runs {ids} do not all have the same weights; submit them together to rule that out"
            warnings.append(RunWarning("different_weights", message))
    return Standings(tuple(rankings), grid, limit, tuple(map(tuple, choices)), tuple(dict.fromkeys(warnings)))


def _latest(runs: Sequence[Run], devices: Sequence[str]) -> list[Run]:
    chosen = []
    seen: set[object] = set()
    timed: set[object] = set()
    for run in sorted(runs, key=lambda run: (run.created_at, run.id), reverse=True):
        cell, ok = cell_of(run), run.outcome.status == "ok"
        if (not devices or run.cell.device in devices) and cell not in (timed if ok else seen):
            chosen.append(run)
        seen.add(cell)
        if ok:
            timed.add(cell)
    return sorted(chosen, key=_by_workload)


def _by_workload(run: Run) -> tuple[str, str, int]:
    workload = run.cell.workload
    return workload.model.name, workload.precision, workload.batch


def _require_an_answer(
    subject: str,
    rankings: Sequence[Ranking],
    choices: Sequence[Sequence[Choice]],
    devices: Sequence[str],
    limit: Limit,
) -> None:
    """Each of `devices` must meet another on one workload; or, for a choice of batch, on one model."""
    if limit.max_latency_ms:
        met = {each.run.cell.device for group in choices for each in group}
    else:
        spans = [{run.cell.device for run in each.ranked} for each in rankings if each.pairs]
        spans += [{each.run.cell.device} for group in choices for each in group if len(each.batches) > 1]
        met = set().union(*(span for span in spans if len(span) >= min(2, len(devices))))
    if missing := [device for device in devices if device not in met]:
        raise NoAnswerError(
            f"{subject} has no comparable ok runs on {', '.join(missing)} (the batch, shapes, precision and "
            f"--cold-cache must match); make some with: orch submit MODEL --devices {','.join(devices)}"
        )
    if not met:
        raise NoAnswerError(
            f"{subject} has no workload that ran ok on two devices, runtimes or schedules; to compare two "
            "runs, take their ids from: orch history"
        )
