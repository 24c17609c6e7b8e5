"""Checks latency under load against a queue simulation, and the rate that `orch recommend` promises.

python benchmarks/under_load.py queue [--seconds 25]
python benchmarks/under_load.py promise MODEL --max-latency 30ms [--devices local,gpu] [--tries 10]
"""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np

from orch_worker.protocol import RoundRequest
from orch_worker.sampling import Setting
from orch_worker.scenarios import arrivals, under_load


def served(service_s, rate, seconds, seed, stall_s=0.0):
    """The latencies, service times and gaps between requests, in ms, of a model that sleeps and may stall."""
    calls, middle = [], time.perf_counter() + seconds / 2

    def run():
        nonlocal stall_s
        start, extra = time.perf_counter(), 0.0
        if start > middle:
            extra, stall_s = stall_s, 0.0
        time.sleep(service_s + extra)
        calls.append(1000 * (time.perf_counter() - start))

    runtime = SimpleNamespace(load=lambda *_: SimpleNamespace(facts={}, copy_in=list, run=run, copy_out=list))
    request = RoundRequest("tvm", "", "", seconds, 600, rate_per_s=rate, seed=seed)
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(arrivals, "Answers", wraps=arrivals.Answers) as answers,
    ):
        setting = Setting("tvm", 1, False, "fp32", Path(folder))
        reply, _ = under_load.measure(runtime, Path(), [], setting, request, contextlib.nullcontext, None)
    return (
        np.array(reply.samples_ms),
        np.array(calls[-len(reply.samples_ms) :]),
        np.diff(answers.call_args.args[0]),
    )


def simulated_p99(services_ms, gaps_ms):
    """Of one server, by Lindley's recursion."""
    walk = np.concatenate([[0], np.cumsum(services_ms[:-1] - gaps_ms)])
    return np.percentile(walk - np.minimum.accumulate(walk) + services_ms, 99)


def queue(options):
    service_s, draw = options.service_ms / 1000, np.random.default_rng(0)
    actual_s = served(service_s, 0.5 / service_s, 1, 0)[1].mean() / 1000
    for load, stall_s in ((0.5, 0), (0.8, 0), (0.5, options.seconds / 50)):
        rate = load / actual_s
        latencies, services, gaps = served(service_s, rate, options.seconds, options.seed, stall_s)
        p99, same = np.percentile(latencies, 99), simulated_p99(services, gaps)
        fresh = [simulated_p99(services, draw.exponential(1000 / rate, len(gaps))) for _ in range(200)]
        low, middle, high = np.percentile(fresh, [2.5, 50, 97.5])
        print(
            f"load {load:.0%}, stall {1000 * stall_s:.0f} ms, {len(latencies)} requests: p99 {p99:.2f} ms; "
            f"simulated with the same arrivals {same:.2f} ({p99 / same - 1:+.1%}), "
            f"with others {middle:.2f} ({low:.2f}-{high:.2f})"
        )


def orch(*words):
    done = subprocess.run([sys.executable, "-m", "orchestrator", *map(str, words)], stdout=subprocess.PIPE)
    return done.stdout.decode() or sys.exit(done.returncode)


def promise(options):
    asked = options.model, "--max-latency", options.max_latency
    advise = "recommend", *asked, "--rate", options.rate, "--runtimes", options.runtimes
    advise += "--batch", options.batch, "--streams", options.streams
    # Measured together, a device that could not cost less would not be searched.
    alone = [orch(*advise, "--devices", each, "--measure", "--json") for each in options.devices.split(",")]
    print(orch(*advise, "--devices", options.devices), flush=True)
    for option in (best for each in alone for best in json.loads(each)["options"][:1]):
        rate, held = option["load"]["rate_per_s"], 0
        flags = "--devices", option["device"], "--runtimes", option["runtime"], "--streams", option["streams"]
        flags += "--precision", option["precision"], "--batch", option["batch"], "--rate", rate
        for _ in range(options.tries):
            (run,) = json.loads(orch("submit", *asked, *flags, "--max-time", options.seconds, "--json"))[
                "runs"
            ]
            p99, requests = (run["load"] and run["load"][name] for name in ("p99_ms", "requests"))
            held += p99 is not None and p99 <= run["traffic"]["max_latency_ms"]
            print(f"  p99 {p99} ms of {requests}", *(each["code"] for each in run["warnings"]), flush=True)
        print(
            f"{option['device']} with {option['runtime']} held {rate:g}/s in {held} of {options.tries} tries"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    first, second = commands.add_parser("queue"), commands.add_parser("promise")
    first.set_defaults(run=queue)
    first.add_argument("--seconds", type=float, default=25)
    first.add_argument("--service-ms", type=float, default=1)
    first.add_argument("--seed", type=int, default=1)
    second.set_defaults(run=promise)
    second.add_argument("model")
    second.add_argument("--max-latency", default="30ms")
    second.add_argument("--rate", type=float, default=100_000, help="of the demand; a high one prunes least")
    second.add_argument("--devices", default="local")
    second.add_argument("--runtimes", default="tvm")
    second.add_argument("--batch", default="1")
    second.add_argument("--streams", default="1")
    second.add_argument("--tries", type=int, default=10)
    second.add_argument("--seconds", type=float, default=60)
    arguments = parser.parse_args()
    arguments.run(arguments)
