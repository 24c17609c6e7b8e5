"""Other jobs' times for the same code on the same worker, which show how much a machine varies."""

from collections.abc import Mapping
from datetime import datetime
from typing import TYPE_CHECKING

from orchestrator.history.facts import DISTURBANCES, disturbances
from orchestrator.history.pairing import Repeats, median_ms, rankable
from orchestrator.history.refs import Selection
from orchestrator.values import Run

if TYPE_CHECKING:
    from orchestrator.store import Store

_RECENT_REPEATS = 50


def repeats_in(store: "Store", *selections: Selection) -> Repeats:
    """Finds the undisturbed repeats of runs in the database, and in those selections that are files.

    A job is known by its time, which is the same in every file and database that holds it.
    """
    from orchestrator.store.rows import repeat_key

    exported: dict[str | None, dict[datetime, float]] = {}
    for run in (run for each in selections if each.kind == "file" for run in each.runs if rankable(run)):
        series = exported.setdefault(repeat_key(run.cell, run.outcome), {})
        if len(series) < _RECENT_REPEATS and not disturbances(run):
            series[run.created_at] = median_ms(run)
    found: dict[str, dict[datetime, float]] = {}

    def repeats(a: Run, b: Run) -> list[list[float]]:
        keyed = {key: run for run in (a, b) if (key := repeat_key(run.cell, run.outcome))}
        for key in keyed.keys() - found.keys():
            found[key] = exported.get(key, {}) | store.repeats(keyed[key], _RECENT_REPEATS, DISTURBANCES)
        return [_noise(found[key], a, b, one_series=len(keyed) == 1) for key in keyed]

    return repeats


def _noise(medians: Mapping[datetime, float], a: Run, b: Run, one_series: bool) -> list[float]:
    """A series in time order, less what a real change from one run to the other would put there.

    That is their own jobs, and an unbroken streak that leads up to the later run at its level. Otherwise a
    slowdown would widen its own interval, and pass the gate on a second try.
    """
    first, last = sorted((a, b), key=lambda run: run.created_at)
    left_out = {first.created_at, last.created_at}
    between = [time for time in medians if one_series and first.created_at < time < last.created_at]
    for time in sorted(between, reverse=True):
        if abs(medians[time] - median_ms(last)) >= abs(medians[time] - median_ms(first)):
            break
        left_out.add(time)
    return [median for time, median in sorted(medians.items()) if time not in left_out]
