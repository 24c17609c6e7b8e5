"""The load scenario, around a model that sleeps."""

import contextlib
import sys
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

from orch_worker.protocol import FaultError, RoundRequest
from orch_worker.sampling import Setting
from orch_worker.scenarios import arrivals, under_load


@pytest.fixture(params=["loadgen", "orch"])
def driver(request, monkeypatch):
    if request.param == "orch":
        monkeypatch.setitem(sys.modules, "mlperf_loadgen", None)
        monkeypatch.setattr("platform.machine", lambda: "aarch64")
    interval = sys.getswitchinterval()
    yield request.param
    sys.setswitchinterval(interval)


def serve(folder, copy_out, **load):
    """A round of a model that does all its work in `copy_out`, which is told the number of its call."""

    def loaded(*_):
        calls = iter(range(10**9))
        steps = {"copy_in": list, "run": list, "copy_out": lambda: [np.array(copy_out(next(calls)) or 0)]}
        return SimpleNamespace(facts={}, **steps)

    request = RoundRequest("tvm", "", "", 1e-6, 60, **load)
    setting, runtime = Setting("tvm", 1, False, "fp32", folder), SimpleNamespace(load=loaded)
    return under_load.measure(runtime, folder, [], setting, request, contextlib.nullcontext, None)


def test_stall_delays_every_request_that_was_due_meanwhile(tmp_path, driver):
    def copy_out(call):
        if call == 10:
            time.sleep(0.3)

    reply, _ = serve(tmp_path, copy_out, rate_per_s=1000, fewest_requests=500, max_latency_ms=100)
    assert len(reply.samples_ms) >= 500 and max(reply.samples_ms) >= 300
    assert sum(ms > 150 for ms in reply.samples_ms) > 100
    assert (reply.telemetry["load_driver"], reply.telemetry["load_valid"]) == (driver, False)


def test_waiting_requests_share_a_batch(tmp_path, driver):
    calls = []

    def copy_out(call):
        calls.append(time.sleep(0.02))

    reply, _ = serve(tmp_path, copy_out, rate_per_s=2000, fewest_requests=64, batch=8)
    assert len(reply.samples_ms) / 8 <= len(calls) - 3 < len(reply.samples_ms)
    assert min(reply.samples_ms) >= 20


def test_stream_whose_outputs_differ_is_the_one_checked(tmp_path, driver):
    def copy_out(_):
        return next(number for number, each in enumerate(seen) if each is threading.current_thread())

    def noting(call):
        seen.extend([threading.current_thread()] * (not call))
        return copy_out(call)

    seen, load = [], {"rate_per_s": 1000, "streams": 2}
    reply, first = serve(tmp_path, noting, **load)
    seen.clear()
    assert (first, serve(tmp_path, noting, **load, checked_outputs=reply.outputs_digest)[1]) == ([0], [1])


def test_error_under_load_ends_the_round(tmp_path, driver):
    with pytest.raises(ZeroDivisionError):
        serve(tmp_path, lambda call: 1 / (call - 5), rate_per_s=1000, fewest_requests=20)


def test_missing_loadgen_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlperf_loadgen", None)
    monkeypatch.setattr(arrivals, "loadgen_has_wheel", lambda *_: True)
    with pytest.raises(FaultError, match="extra `load`"):
        arrivals.driver(tmp_path)
