"""Requests of one item arrive at random, and wait in one queue. A sample is the latency of one request.

Each stream is a thread with its own instance of the model. When it is free it takes all that waits, up to a
batch, and copies in, runs and copies out. Shapes are static, so part of a batch takes as long as all of it.
"""

import contextlib
import dataclasses
import functools
import operator
import os
import queue
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType
from typing import Any

from orch_worker import sampling
from orch_worker.host import cores
from orch_worker.protocol import FaultError, RoundReply, RoundRequest
from orch_worker.sampling import Array, Loaded, Setting, Turns, Watcher
from orch_worker.scenarios import arrivals

_MOST_REQUESTS = 50_000  # in a round
_WARM_UP_CALLS = 3
_SETTLED_POWER_S = 2.0
_STOP = -1


class Stream:
    """An instance of the model, and the one thread that ever touches it."""

    def __init__(self, load: Callable[[], Loaded], cpus: Sequence[int], warm_up_s: float) -> None:
        self.thread, self.services_s = ThreadPoolExecutor(1), list[float]()
        self.thread.submit(self._start, load, cpus, warm_up_s).result()

    def _start(self, load: Callable[[], Loaded], cpus: Sequence[int], warm_up_s: float) -> None:
        if cpus:
            os.sched_setaffinity(0, cpus)  # of this thread, and of the pool that it starts
        start = time.perf_counter()
        self.model = load()
        self.phases_ms = {"load": 1000 * (time.perf_counter() - start)}
        self.phases_ms["first_run"] = 1000 * sampling.time_calls(self.model.run, 1, 1)[0]
        times, end = list[float](), time.perf_counter() + warm_up_s
        while len(times) < _WARM_UP_CALLS or time.perf_counter() < end:
            times += sampling.time_calls(self._infer, 1, 1)
        self.phases_ms["end_to_end"] = 1000 * statistics.median(times)

    def _infer(self) -> None:
        self.model.copy_in()
        self.model.run()
        self.outputs = self.model.copy_out()

    def serve(self, waiting: "queue.SimpleQueue[int]", batch: int, complete: arrivals.Issue) -> None:
        failure = None
        while (first := waiting.get()) != _STOP:
            ids, start = [first], time.perf_counter()
            with contextlib.suppress(queue.Empty):
                while len(ids) < batch:
                    ids.append(waiting.get_nowait())
            try:
                if not failure:
                    self._infer()
            except Exception as error:  # raised once the test is over, which waits for every answer
                failure = error
            complete(ids)
            self.services_s.append(time.perf_counter() - start)
        if failure:
            raise failure


def measure(
    runtime: ModuleType,
    model: Path,
    inputs: Sequence[Array],
    setting: Setting,
    request: RoundRequest,
    watching: Watcher,
    turns: Turns | None,
) -> tuple[RoundReply, list[Array]]:
    driver, count = arrivals.driver(setting.cache), request.streams
    threads = max(1, setting.threads // count)
    cpus = cores.usable() if cores.CAN_PIN and not setting.gpu and 1 < count <= setting.threads else []
    load = functools.partial(runtime.load, model, inputs, dataclasses.replace(setting, threads=threads))
    warm_up_s = min(0.125, request.sample_s / 16)
    streams = [Stream(load, cpus[n * threads : (n + 1) * threads], warm_up_s) for n in range(count)]
    test = _test(request, min(each.phases_ms["end_to_end"] for each in streams))
    waiting, start = queue.SimpleQueue[int](), time.perf_counter()
    sys.setswitchinterval(1e-4)  # or a stream that runs Python would keep the sender waiting for 5 ms
    serving = [each.thread.submit(each.serve, waiting, request.batch, driver.complete) for each in streams]

    def issue(ids: Sequence[int]) -> None:
        for each in ids:
            waiting.put(each)

    settles = max(test.seconds, test.fewest / test.rate_per_s) >= _SETTLED_POWER_S
    try:
        with watching("samples"), contextlib.ExitStack() as sending:
            if settles:
                sending.enter_context(watching("steady"))
            answers = driver.drive(test, issue, sending.close)
    finally:
        for _ in streams:
            waiting.put(_STOP)
    for each in serving:
        each.result()
    services = [seconds for each in streams for seconds in each.services_s]
    span_s = max(map(operator.add, answers.dues_ms, answers.latencies_ms)) / 1000
    telemetry: dict[str, Any] = {
        **streams[0].model.facts,
        "load_driver": driver.name,
        "rate_per_s": test.rate_per_s,
        "load_seconds": span_s,
        "service_ms": 1000 * statistics.fmean(services),
        "send_lag_ms": statistics.median(answers.lags_ms),
        "load_valid": answers.valid,
        "inference_seconds": time.perf_counter() - start,
        "steady_calls_per_s": len(answers.dues_ms) / span_s / request.batch,
    }
    # Any stream whose outputs are not those that were checked has its own checked now.
    digests = {sampling.digest(each.outputs): each.outputs for each in streams}
    unchecked = [each for each in digests if each != request.checked_outputs] or list(digests)
    digest = unchecked[request.seed % len(unchecked)]
    return RoundReply(answers.latencies_ms, 1, streams[0].phases_ms, digest, telemetry), digests[digest]


def _test(request: RoundRequest, service_ms: float) -> arrivals.Test:
    """The round's test. With no rate given, it is the first of a search, at half of what could be served."""
    capacity, limit = 1000 * request.streams * request.batch / service_ms, request.max_latency_ms
    if not request.rate_per_s and limit and service_ms > limit:
        cause = f"a batch alone takes {service_ms:.3g} ms, so no rate holds {limit:g} ms"
        raise FaultError("too_slow", f"{cause}; raise --max-latency, or lower --batch or --streams")
    rate = request.rate_per_s or float(f"{capacity / 2:.3g}")
    seconds = min(request.sample_s, _MOST_REQUESTS / rate)
    backlog = round(
        max(capacity * max(seconds, 2 * (limit or 0) / 1000), 10 * request.streams * request.batch)
    )
    return arrivals.Test(rate, seconds, request.fewest_requests, backlog, limit, request.seed)
