"""Sends requests at Poisson times, and times and judges them: by MLPerf's LoadGen, where it has a wheel."""

import math
import platform
import random
import re
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from orch_worker.protocol import FaultError
from orch_worker.scenarios import loadgen_has_wheel

Issue = Callable[[Sequence[int]], None]  # takes the ids of requests

_IN_TRACE = re.compile(r'"ts":([\d.]+),.*"issue_start_ns":(-?\d+),"complete_ns":(-?\d+)')


@dataclass(frozen=True)
class Test:
    rate_per_s: float
    seconds: float
    fewest: int  # requests, even if they take longer than that
    backlog: int  # with more requests unanswered, it ends early
    max_latency_ms: float | None
    seed: int


@dataclass(frozen=True)
class Answers:
    dues_ms: list[float]  # of each request in order, since the test began
    latencies_ms: list[float]  # from then
    lags_ms: list[float]  # the part of each that passed before it was sent
    valid: bool  # the p99 is within the test's limit, at 99% confidence


class LoadGen:
    name = "loadgen"

    def __init__(self, scratch: Path) -> None:
        import mlperf_loadgen

        self._lib, self._scratch = mlperf_loadgen, scratch

    def complete(self, ids: Sequence[int]) -> None:
        self._lib.QuerySamplesComplete([self._lib.QuerySampleResponse(each, 0, 0) for each in ids])

    def drive(self, test: Test, issue: Issue, all_sent: Callable[[], None]) -> Answers:
        lib = self._lib
        settings, logging = lib.TestSettings(), lib.LogSettings()
        settings.scenario, settings.mode = lib.TestScenario.Server, lib.TestMode.PerformanceOnly
        settings.server_target_qps, settings.schedule_rng_seed = test.rate_per_s, test.seed
        settings.server_target_latency_ns = round(1e6 * (test.max_latency_ms or 1e9))
        settings.server_target_latency_percentile = 0.99
        settings.server_max_async_queries = test.backlog
        settings.min_duration_ms, settings.min_query_count = round(1000 * test.seconds), test.fewest
        # Only the trace has each request's time. It is written afterwards, so that it slows none.
        logging.enable_trace, logging.log_mode = True, lib.LoggingMode.EndOfTestOnly
        system = lib.ConstructFastSUT(lambda ids, _: issue(ids), all_sent)
        samples = lib.ConstructQSL(1, 1, lambda _: None, lambda _: None)
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            logging.log_output.outdir = folder
            lib.StartTestWithLogSettings(system, samples, settings, logging, "")
            with Path(folder, "mlperf_log_trace.json").open() as trace:
                times = sorted(
                    tuple(map(float, found.groups())) for found in map(_IN_TRACE.search, trace) if found
                )
            detail = Path(folder, "mlperf_log_detail.txt").read_text()
        lib.DestroyQSL(samples)
        lib.DestroyFastSUT(system)
        if not times or f'"result_query_count", "value": {len(times)},' not in detail:
            raise FaultError("runtime", "LoadGen's log lacks some requests; free some disk on the worker")
        valid = '"result_validity", "value": "VALID"' in detail
        dues, lags, latencies = np.array(times).T / [[1e3], [1e6], [1e6]]
        return Answers(dues.tolist(), latencies.tolist(), lags.tolist(), valid)


class OwnClock:
    """The same test without LoadGen."""

    name = "orch"

    def __init__(self) -> None:
        self._answered: dict[int, float] = {}

    def complete(self, ids: Sequence[int]) -> None:
        self._answered.update(dict.fromkeys(ids, time.perf_counter()))

    def drive(self, test: Test, issue: Issue, all_sent: Callable[[], None]) -> Answers:
        draw, dues, lags = random.Random(test.seed), list[float](), []
        due = start = time.perf_counter()
        while due < start + test.seconds or len(dues) < test.fewest:
            if cut_short := len(dues) - len(self._answered) > test.backlog:
                break
            due += draw.expovariate(test.rate_per_s)
            time.sleep(max(0, due - time.perf_counter()))
            lags.append(1000 * (time.perf_counter() - due))
            issue([len(dues)])
            dues.append(due)
        all_sent()
        while len(self._answered) < len(dues):
            time.sleep(0.01)
        times = [1000 * (self._answered[number] - due) for number, due in enumerate(dues)]
        late = sum(each > (test.max_latency_ms or math.inf) for each in times)
        valid = not cut_short and is_surely_rare(late, len(times))
        return Answers([1000 * (due - start) for due in dues], times, lags, valid)


def is_surely_rare(late: int, count: int) -> bool:
    """Whether so few would be late in under 1% of tests, if each request had a chance of 1%."""
    chance, log_term = 0.0, count * math.log(0.99)
    for seen in range(min(late + 1, count)):
        chance += math.exp(log_term)
        log_term += math.log((count - seen) / (seen + 1) / 99)
    return late < count and chance < 0.01


def driver(scratch: Path) -> LoadGen | OwnClock:
    try:
        return LoadGen(scratch)
    except ImportError:
        if not loadgen_has_wheel(platform.machine(), sys.platform == "darwin", sys.version_info[:2]):
            return OwnClock()
    fix = "install orch's extra `load`, and for a host over SSH then run: orch workers up"
    raise FaultError("no_runtime", f"the worker lacks MLPerf's LoadGen (mlcommons-loadgen); {fix}")
