"""A real submit, in which each round is followed at once by a rival timing of the same work.

A shared machine changes speed between jobs by far more than a few percent, so a small bias shows only
between neighbouring rounds. This runs inside the lease, and so holds its locks.
"""

import contextlib
import functools
import json
import os
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import orchestrator
from orch_worker.hardware import gpu
from orch_worker.host import locks
from orchestrator import stats
from orchestrator.jobs import device_runner
from orchestrator.values import Run

Rival = Callable[[Any, Any], float]  # milliseconds, given the lease's Remote and a RunState


def compared(model: str, rival: Rival, rounds: int, **options: Any) -> list[tuple[Run, stats.Ratio]]:
    """Submit a model, and print each run's latency over its rival's. `rival` must be importable."""
    with tempfile.NamedTemporaryFile("r") as log:
        with mock.patch.object(
            device_runner, "BENCHMARK", functools.partial(_measure, rival, rounds, log.name)
        ):
            runs = orchestrator.submit(model, max_time=3000, **options)
        times, found = json.loads(log.read() or "{}"), []
    for run in runs:
        if run.outcome.check.status != "passed" or run.outcome.status != "ok":
            sys.exit(f"{model} on {run.cell.runtime}: {run.outcome.error or run.outcome.check.reason}")
        ratio = stats.paired_ratio([ours / theirs for ours, theirs in times[str(run.id)]])
        ours, theirs = map(statistics.median, zip(*times[str(run.id)], strict=True))
        name = f"{run.cell.workload.model.name} on {run.cell.device} {run.cell.runtime}"
        shown = f"{ratio.ratio:.3f} ({ratio.ci_low:.3f}-{ratio.ci_high:.3f})"
        print(f"{name}: {ours:.4g} ms against {theirs:.4g} ms, {shown}", flush=True)
        found.append((run, ratio))
    return found


@contextlib.contextmanager
def holding_the_card() -> Iterator[None]:
    """Keep every job off the card, for a peer that is timed outside any lease."""
    with contextlib.ExitStack() as stack:
        for held in locks.acquire(f"gpu-{card.uuid}" for card in gpu.given()[:1]):
            stack.callback(os.close, held)
        yield


def alone_ms(remote: Any, state: Any) -> float:
    """A rival: the run's own round, with no partner."""
    reply, _ = remote.round(state.ready, state.request(sustain=False))
    return statistics.median(reply.samples_ms)


def _measure(rival: Rival, rounds: int, log: str, *arguments: Any) -> list[Any]:
    from orchestrator.measure import benchmark

    times: dict[int, list[tuple[float, float]]] = {}
    real_round = benchmark._round

    def both(link: Any, remote: Any, group: Any) -> None:
        real_round(link, remote, group)
        for state in benchmark._shuffled([each for each in group.states if each.is_sound()]):
            link.tell(benchmark.Step(state.ready.run, "rounds", "its rival", benchmark.SPARE_S))
            ours = statistics.median(state.rounds[-1].samples_ms)
            times.setdefault(state.ready.run, []).append((ours, rival(remote, state)))
        Path(log).write_text(json.dumps(times))

    benchmark._round = both
    benchmark.Group.can_stop = lambda group: max(len(each.rounds) for each in group.states) >= rounds
    return benchmark.measure(*arguments)
