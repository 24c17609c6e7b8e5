"""Untuned orch against the faster of PyTorch and torch.compile, on this machine's GPU.

    ./run python benchmarks/gpu_cases.py [--baselines] [MODEL...]

Needs torch with CUDA, timm and transformers. orch's side is `orch submit`, with its check. PyTorch's side is
`gpu_peer.py`, which compiles all the cases at once. With --baselines it is orch's own `torch` and
`torch-compile` runtimes instead, which share a lease with orch but compile one after another.
Exits 1 if a run fails or a goal is missed.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from in_turns import holding_the_card

HERE = Path(__file__).resolve().parent
PEERS = ("torch", "torch-compile")
MEAN_GOAL = 0.9  # of the fp16 cases
GOALS = {"fp16": 1.15, "tf32": 1.0, "fp32": 1.0}  # of each case

Job = tuple[str, str, tuple[int, ...]]  # a function of gpu_models.py, a precision, and batch sizes
Times = dict[tuple[str, str, int], dict[str, float]]  # milliseconds, by case and runtime
JOBS: list[Job] = [
    ("resnet50", "fp16", (1, 64)),
    ("efficientnet_b0", "fp16", (1, 32)),
    ("convnext_tiny", "fp16", (1, 32)),
    ("swin_tiny", "fp16", (32,)),
    ("vit_base", "fp16", (1, 32)),
    ("bert_base", "fp16", (1, 64)),
    ("whisper_encoder", "fp16", (1,)),
    ("llama", "fp16", (1,)),
    ("resnet50", "tf32", (16,)),
    ("r3d_18", "fp32", (1,)),
]


def orch(command: str, jobs: Sequence[Job], *flags: str) -> list[dict[str, Any]]:
    """Run a command for each job, side by side. They build at once, and measure in turn."""

    def run(job: Job) -> dict[str, Any]:
        model, precision, batches = job
        words = [command, f"{HERE / 'gpu_models.py'}:{model}", "--batch", ",".join(map(str, batches))]
        words += ["--devices", "gpu", "--precision", precision, "--schedule", "default", "--json", *flags]
        done = subprocess.run([sys.executable, "-m", "orchestrator", *words], stdout=subprocess.PIPE)
        return json.loads(done.stdout or "{}")

    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(run, jobs))


def time_peers(times: Times, jobs: Sequence[Job]) -> None:
    """orch builds while the peers compile. They are timed once all of that is over."""
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    peers = [
        subprocess.Popen([sys.executable, HERE / "gpu_peer.py", *map(str, case)], **pipes) for case in times
    ]
    orch("build", jobs)
    for peer in peers:
        peer.stdout.readline()
    with holding_the_card():
        for case, peer in zip(times, peers, strict=True):
            peer.stdin.close()
            times[case].update(zip(PEERS, map(float, peer.stdout.readline().split()), strict=False))
            print(*case, times[case], file=sys.stderr, flush=True)
        for peer in peers:
            peer.wait()


def time_orch(times: Times, jobs: Sequence[Job], runtimes: Sequence[str], max_time: str) -> None:
    flags = ("--runtimes", ",".join(runtimes), "--max-time", max_time, "--tag", "benchmark=gpu_cases")
    for (model, precision, _), result in zip(jobs, orch("submit", jobs, *flags), strict=True):
        for run in result.get("runs", ()):
            if run["status"] == "ok" and run["check"]["status"] == "passed":
                times[model, precision, run["batch"]][run["runtime"]] = run["latency_ms"]["median"]
            else:
                print(model, run["batch"], run["runtime"], run["error"] or run["check"], file=sys.stderr)


def report(times: Times) -> bool:
    print(f"{'model':21}{'batch':>6}{'orch ms':>10}{'torch':>10}{'compiled':>10}{'ratio':>7}{'goal':>7}")
    met, halves = True, []
    for (model, precision, batch), ms in times.items():
        cells = "".join(f"{ms[name]:10.3f}" if name in ms else f"{'failed':>10}" for name in ("tvm", *PEERS))
        ratio = ms["tvm"] / min(ms[name] for name in PEERS) if len(ms) > len(PEERS) else math.inf
        print(f"{model:17}{precision}{batch:6}{cells}{ratio:7.2f}{GOALS[precision]:7.2f}")
        met &= ratio <= GOALS[precision]
        halves += [ratio] * (precision == "fp16")
    mean = statistics.geometric_mean(halves) if halves else 0
    print(f"geometric mean of {len(halves)} fp16 cases: {mean:.2f}, goal {MEAN_GOAL}")
    return met and mean <= MEAN_GOAL


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--baselines", action="store_true")
    parser.add_argument("--max-time", default="1")
    given = parser.parse_args()
    jobs = [job for job in JOBS if job[0] in given.models or not given.models]
    if not jobs:
        parser.error(f"the models are {', '.join(dict.fromkeys(job[0] for job in JOBS))}")
    times: Times = {(model, precision, batch): {} for model, precision, batches in jobs for batch in batches}
    if not given.baselines:
        time_peers(times, jobs)
    time_orch(times, jobs, ("tvm", *PEERS) if given.baselines else ("tvm",), given.max_time)
    return int(not report(times))


if __name__ == "__main__":
    sys.exit(main())
