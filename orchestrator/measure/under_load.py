"""The rounds of a run under load, and the search for the highest rate that holds a latency."""

import dataclasses
import statistics
from collections.abc import Sequence

from orch_worker.protocol import FaultError, RoundReply, RoundRequest, WorkerInfo
from orch_worker.sampling import Array
from orch_worker.scenarios import UNDER_LOAD
from orchestrator import stats
from orchestrator.measure.run_state import RunState
from orchestrator.measure.values import Limits, ReadyRun
from orchestrator.values import Load, Measurement, Round, Traffic

_TRIALS = 5  # from the first that holds
_LEAST_SHARE = 0.1  # of what one stream could serve; at lower rates a verdict takes too long
# A short trial may be lucky, and a device that slows by a few percent tips over a queue near its limit.
_MARGIN = 0.9
_STEP_DOWN = 0.85


@dataclasses.dataclass(frozen=True)
class Search:
    """Bisects the rates up to all that could be served, and then steps down until one is confirmed.

    That bound may be many times too high: streams may take turns on a card, or the sender may not keep up.
    """

    lowest: float
    passed: float
    failed: float
    trials: int = 0

    @classmethod
    def up_to(cls, capacity: float, streams: int, trial_s: float) -> "Search":
        in_time = stats.fewest_samples(0.99) / trial_s  # down to this rate, a trial takes no longer
        return cls(min(_LEAST_SHARE * capacity / streams, in_time), 0, capacity)

    @property
    def confirming(self) -> bool:
        return self.trials >= _TRIALS

    @property
    def rate(self) -> float | None:
        """The rate to try next. None if there is none left."""
        rate = float(f"{_MARGIN * self.passed if self.confirming else (self.passed + self.failed) / 2:.3g}")
        return rate if rate >= self.lowest else None

    def after(self, rate: float, held: bool) -> "Search":
        if self.confirming:
            return self if held else dataclasses.replace(self, passed=self.passed * _STEP_DOWN)
        passed, failed = (rate, self.failed) if held else (self.passed, rate)
        return Search(self.lowest, passed, failed, self.trials + (passed > 0))


def load_figures(rounds: Sequence[Round], traffic: Traffic, batch: int) -> Load:
    """What rounds at one rate amount to. A queue that only grows has no percentiles."""
    samples, rate = [each.samples_ms for each in rounds], rounds[0].telemetry["rate_per_s"]
    requests = sum(map(len, samples))
    service_ms = statistics.fmean(each.telemetry["service_ms"] for each in rounds)
    utilization = rate * service_ms / (1000 * traffic.streams * batch)
    p50, p99 = (
        dataclasses.astuple(found)
        if utilization < 1 and (found := stats.quantile_interval(samples, share))
        else (None, None, None)
        for share in (0.5, 0.99)
    )
    served = requests / sum(each.telemetry["load_seconds"] for each in rounds)
    return Load(rate, traffic.streams, requests, served, utilization, *p50, *p99)


class LoadState(RunState):
    """A run under load. Of a search, only the rounds that confirm its rate are kept."""

    def __init__(self, ready: ReadyRun, worker: WorkerInfo, fresh_processes: bool, limits: Limits) -> None:
        super().__init__(ready, worker, fresh_processes, limits)
        assert ready.cell.workload.traffic
        self._traffic, self._taken = ready.cell.workload.traffic, 0
        self._search: Search | None = None
        if worker.revision < 3:
            message = f"{worker.id} is a stock server, or too old to serve a load; run: orch workers up"
            self.fault = FaultError("version", message)

    def request(self, sustain: bool) -> RoundRequest:
        traffic, search = self._traffic, self._search
        fewest = stats.fewest_samples(0.99) // (2 if search and search.confirming else 1)
        return dataclasses.replace(
            super().request(sustain),
            scenario=UNDER_LOAD,
            sample_s=self._round_s(),
            steady_s=0.0,
            rate_per_s=search.rate if search else traffic.rate_per_s,
            streams=traffic.streams,
            max_latency_ms=traffic.max_latency_ms,
            fewest_requests=1 if traffic.rate_per_s else fewest,
            seed=1000 * self.ready.group + self._taken,  # so the runs of a group meet the same arrivals
        )

    def add(self, reply: RoundReply, outputs: Sequence[Array] | None, started: float, ended: float) -> None:
        super().add(reply, outputs, started, ended)
        self._taken += 1
        limit, rate = self._traffic.max_latency_ms, reply.telemetry["rate_per_s"]
        if self._traffic.rate_per_s or not (limit and self.is_sound()):
            return
        search = self._search or Search.up_to(2 * rate, self._traffic.streams, self._round_s())
        if not search.confirming:
            held = reply.telemetry["load_valid"]
        elif len(self.rounds) < stats.MIN_ROUNDS or (held := self._figures().holds(limit)):
            return
        self._search = search.after(rate, held)
        self.rounds.clear()
        if self._search.rate is None:
            cause = f"no rate holds {limit:g} ms at p99, down to {rate:g} a second"
            self.fault = FaultError("too_slow", f"{cause}; raise --max-latency, or test a lower --rate")

    def wants_round(self) -> bool:
        return self.is_sound() and len(self.rounds) < stats.MIN_ROUNDS

    def can_stop(self) -> bool:
        return not self.wants_round()

    def describe(self) -> str:
        if not (search := self._search):
            return super().describe()
        return f"{'confirming' if search.confirming else 'trying'} {search.rate:g}/s"

    def _measurement(self) -> Measurement:
        found, load = super()._measurement(), self._figures()
        telemetry = {name: value for name, value in found.telemetry.items() if name != "load_valid"}
        return dataclasses.replace(found, stopped="budget", telemetry=telemetry, load=load)

    def _round_s(self) -> float:
        return self._budget_s() / stats.MIN_ROUNDS

    def _figures(self) -> Load:
        return load_figures(self.rounds, self._traffic, self.ready.cell.workload.batch)
