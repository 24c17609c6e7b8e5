"""Choosing the latest comparable runs of a model."""

from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.errors import NoAnswerError
from orchestrator.history.facts import place, work
from orchestrator.history.pairing import Ranking, Repeats, rank
from orchestrator.values import Run, RunWarning


@dataclass(frozen=True)
class Standings:
    """A model's latest runs, ranked within each workload."""

    rankings: tuple[Ranking, ...]
    warnings: tuple[RunWarning, ...]


def standings(model: str, latest: Sequence[Run], devices: Sequence[str], repeats: Repeats) -> Standings:
    """Rank the newest `ok` run of each cell. A failure is listed when it is the last word on its cell.

    With `devices`, each of them must take part in some comparison.
    """
    newest_first = sorted(latest, key=lambda run: (run.created_at, run.id), reverse=True)
    chosen, seen = [], set()
    for run in newest_first:
        cell = (work(run), place(run))
        if (not devices or run.cell.device in devices) and (run.outcome.status == "ok" or cell not in seen):
            chosen.append(run)
        seen.add(cell)
    chosen.sort(key=lambda run: (run.cell.workload.precision, run.cell.workload.batch))
    rankings = rank(chosen, repeats)
    compared = [each for each in rankings if each.pairs]
    spans = [{run.cell.device for run in each.ranked} for each in compared]
    met = set().union(*(span for span in spans if len(span) >= min(2, len(devices))))
    if missing := [device for device in devices if device not in met]:
        raise NoAnswerError(
            f"{model} has no comparable ok runs on {', '.join(missing)} (the batch, shapes and precision "
            f"must match); make some with: orch submit {model} --devices {','.join(devices)}"
        )
    if not compared:
        raise NoAnswerError(
            f"{model} has no workload that ran ok on two devices, runtimes or schedules; to compare two runs "
            f"of one, take their ids from: orch history --model {model}"
        )
    warnings = [warning for each in compared for pair in each.pairs for warning in pair.warnings]
    for each in compared:
        if len({run.cell.workload.model.weights_hash for run in each.ranked}) > 1:
            ids = ", ".join(str(run.id) for run in each.ranked)
            message = f"runs {ids} do not all have the same weights; submit them together to rule that out"
            warnings.append(RunWarning("different_weights", message))
    return Standings(tuple(rankings), tuple(dict.fromkeys(warnings)))
