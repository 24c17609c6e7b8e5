"""Whether paired rounds give a definite answer beside a bursty load, and the same times as rounds alone.

./run python benchmarks/paired_rounds.py verdicts
./run python benchmarks/paired_rounds.py alone --threads 1,2
./run python benchmarks/paired_rounds.py alone --device gpu --model resnet50 --peer torch
"""

import argparse
import contextlib
import multiprocessing
import os
import random
import shutil
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1]))

import orchestrator
from benchmarks import in_turns
from benchmarks.self_comparison import chain
from orch_worker.host import cores
from orchestrator.history.pairing import across_workloads, measured
from tests.support import free_port, orch

LAYERS = 20
MEAN_SPELL_S = 0.1
LOADS = 3
SECONDS_A_SIDE = 4.5  # so that a pair's last round ends within 10 s


def load(cpu: int, seed: int) -> None:
    """Spin and sleep by turns, for random spells of equal mean."""
    os.setsid()  # Linux shares a core among sessions first, so loads in one would together get half at most
    cores.pin([cpu])
    spells = random.Random(seed)
    while True:
        end = time.monotonic() + spells.expovariate(1 / MEAN_SPELL_S)
        while time.monotonic() < end:
            pass
        time.sleep(spells.expovariate(1 / MEAN_SPELL_S))


@contextlib.contextmanager
def busy_workers() -> Iterator[list[str]]:
    """Two devices of one core each, and on each core as many loads as take half of it from the worker."""
    cpus, spawn = cores.physical()[-2:], multiprocessing.get_context("spawn")
    fleet = [f"[devices.core{cpu}]\nworkers = [{{ cores = [{cpu}] }}]\n" for cpu in cpus]
    Path("orch.toml").write_text(f"[tracker]\nport = {free_port()}\n" + "".join(fleet))
    loads = [
        spawn.Process(target=load, args=(cpu, seed), daemon=True) for seed, cpu in enumerate(cpus * LOADS)
    ]
    orch("workers", "up")
    for each in loads:
        each.start()
    started = time.monotonic()
    try:
        yield [f"core{cpu}" for cpu in cpus]
        spun = sum(sum(psutil.Process(each.pid).cpu_times()[:2]) for each in loads)
        print(f"the load took {spun / len(cpus) / (time.monotonic() - started):.0%} of the cores")
    finally:
        for each in loads:
            each.kill()
        orch("tracker", "stop")


def verdicts(count: int) -> bool:
    old, found = chain(LAYERS), {}
    with busy_workers() as devices:
        common = {"against": old, "max_time": SECONDS_A_SIDE}
        for label, new in {"its copy": shutil.copy(old, "copy.onnx"), "5% more": chain(LAYERS + 1)}.items():
            jobs = [orchestrator.submit(new, devices=devices, **common) for _ in range(count // len(devices))]
            pairs = [each for runs in jobs for each in across_workloads(runs)]
            ratios = [each.comparison for each in pairs]
            found[label] = Counter(each.verdict for each in ratios)
            ratio = statistics.median(each.ratio for each in ratios)
            width = statistics.median((each.ci_high - each.ci_low) / 2 for each in ratios)
            others = statistics.mean(measured(each.b).telemetry["other_cpu_share"] for each in pairs)
            print(
                f"{label}: {dict(found[label])}; {ratio:.3f} ±{width:.1%}; others took {others:.0%}",
                flush=True,
            )
        caught, slower = 0, chain(LAYERS + 2)
        for number in range(gates := max(1, count // 5)):
            db = f"fresh{number}.db"
            orchestrator.submit(slower, devices=devices[-1], threshold="5%", db=db, **common)
            caught += orchestrator.gate("latest", db=db).status == "regression"
    print(f"the 5% gate caught 10% more work {caught} times in {gates}")
    copy, more = found.values()
    sure = min(copy["same"], more["slower"]) >= 0.9 * count
    return sure and copy["faster"] + copy["slower"] <= 0.01 * count and caught >= 0.95 * gates


def alone(options: argparse.Namespace) -> bool:
    """Hold each paired round to a round alone that follows it."""
    found, common = [], {"devices": options.device, "runtimes": ["tvm", options.peer]}
    for threads in options.threads or [()]:
        found += in_turns.compared(
            options.model, in_turns.alone_ms, options.rounds, threads=threads, **common
        )
    return all(measured(run).pairing and abs(ratio.ratio - 1) <= 0.02 for run, ratio in found)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["verdicts", "alone"])
    parser.add_argument("--comparisons", type=int, default=100)
    parser.add_argument("--model", default="mobilenet_v2")
    parser.add_argument("--device", default="local")
    parser.add_argument("--peer", default="onnxruntime")
    parser.add_argument("--threads", type=lambda text: [int(each) for each in text.split(",")])
    parser.add_argument("--rounds", type=int, default=80)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["ORCH_HOME"] = f"{folder}/home"
        for name in ("ORCH_CONFIG", "ORCH_DB"):
            os.environ.pop(name, None)
        return int(not (verdicts(options.comparisons) if options.what == "verdicts" else alone(options)))


if __name__ == "__main__":
    sys.exit(main())
