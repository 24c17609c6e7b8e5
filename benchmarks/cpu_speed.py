"""orch against the faster of ONNX Runtime and OpenVINO on this CPU, in paired rounds on one worker.

    ./run python benchmarks/cpu_speed.py [MODEL...] [--threads 1,2] [--tune 2m]

orch is untuned, unless --tune gives each case a budget.
Needs torch, transformers and a C compiler. MiniLM is downloaded from Hugging Face. Around each job on two
threads, `core_distance.c` times a cache line between the cores, and jobs on far cores get a summary too.
Exits 1 if a goal is missed.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import orchestrator
from orch_worker.host import cores

HERE = Path(__file__).resolve().parent
EXPORTED = ("efficientnet_b0", "convnext_tiny", "vit_small", "distilbert")  # from torch_models.py
MODELS = ("resnet18", "resnet50", "mobilenet_v2", *EXPORTED, "minilm")
PEERS = ("onnxruntime", "openvino")
GOAL, MEAN_GOAL = 1.0, 0.8
FAR_GOAL = 1.1  # of two threads on far cores, over one thread
FAR_NS = 60  # cores that share a cache take about half as long, and others at least as long


def workload(model: str) -> dict[str, object]:
    if model == "minilm":
        return {"models": "hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx", "shapes": {"input_ids": (1, 128)}}
    return {"models": f"{HERE / 'torch_models.py'}:{model}" if model in EXPORTED else model}


def fleet(threads: int, scratch: str) -> tuple[Path, Path]:
    """A config with one device, and a database whose only tuning records are this script's."""
    (config := Path(scratch, "orch.toml")).write_text(
        f"[devices.t{threads}]\nworkers = [{{ threads = {threads} }}]\n"
    )
    return config, Path(scratch, "orch.db")


def tune(options: dict, threads: int, budget: str, scratch: str) -> None:
    config, db = fleet(threads, scratch)
    words = ["tune", options["models"], "--budget", budget, "--config", config, "--db", db]
    words += [
        f"--shape={name}={'x'.join(map(str, shape))}" for name, shape in options.get("shapes", {}).items()
    ]
    subprocess.run([sys.executable, "-m", "orchestrator", *words], check=True, stdout=sys.stderr)


def against(
    peers: Sequence[str], name: str, options: dict, threads: int, max_time: float, scratch: str
) -> tuple[float, float]:
    """Print a line, and return orch's milliseconds, and their ratio to the fastest peer's."""
    config, db = fleet(threads, scratch)
    ours, *others = runs = orchestrator.submit(
        **options,
        devices=f"t{threads}",
        runtimes=["tvm", *peers],
        max_time=max_time,
        config=config,
        db=db,
    )
    for run in runs:
        if run.outcome.check.status != "passed" or not run.outcome.measurement:
            sys.exit(f"{name} on {run.cell.runtime}: {run.outcome.error or 'not checked'}")
    worst = max((orchestrator.compare(peer.id, ours.id, db=db) for peer in others), key=lambda c: c.ratio)
    ms = {run.cell.runtime: run.outcome.measurement.latency_ms.median for run in runs}
    times = ", ".join(f"{runtime} {median:.4g} ms" for runtime, median in ms.items())
    interval = f"{worst.ratio:.3f} ({worst.ci_low:.2f}-{worst.ci_high:.2f})"
    warned = sorted({warning.code for run in runs for warning in run.outcome.warnings})
    print(f"{name:16} threads {threads}: {interval}  {times}", *warned, flush=True)
    return ms["tvm"], worst.ratio


def core_distance(scratch: str) -> float:
    """The nanoseconds of a cache line between the two cores that a worker takes first."""
    if not (program := Path(scratch, "core_distance")).exists():
        subprocess.run(["cc", "-O2", "-pthread", HERE / "core_distance.c", "-o", program], check=True)
    return float(subprocess.check_output([program, *map(str, cores.physical()[:2])]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--threads", type=lambda text: sorted(map(int, text.split(","))), default="1,2")
    parser.add_argument("--max-time", type=float, default=10)
    parser.add_argument("--tune", metavar="BUDGET")
    given = parser.parse_args()
    ratios: dict[str, list[float]] = {}
    alone, missed = {}, False
    with tempfile.TemporaryDirectory() as scratch:
        for model, threads in ((model, threads) for model in given.models for threads in given.threads):
            if given.tune:
                tune(workload(model), threads, given.tune, scratch)
            before = core_distance(scratch) if threads == 2 else 0
            ms, ratio = against(PEERS, model, workload(model), threads, given.max_time, scratch)
            ratios.setdefault(f"threads {threads}", []).append(ratio)
            if threads == 1:
                alone[model] = ms
            elif threads == 2:
                after = core_distance(scratch)
                print(f"{'':16} the cores were {before:.0f} ns apart before, and {after:.0f} ns after")
                if max(before, after) >= FAR_NS:
                    ratios.setdefault("threads 2 on far cores", []).append(ratio)
                    missed |= ms > FAR_GOAL * alone.get(model, ms)
    for group, found in ratios.items():
        mean, worst = statistics.geometric_mean(found), max(found)
        print(f"{group}, {len(found)} models: geometric mean {mean:.3f}, worst {worst:.3f}")
        missed |= (mean > MEAN_GOAL and len(found) == len(given.models)) or worst > GOAL
    print(
        f"The goals of {MEAN_GOAL}, {GOAL} and {FAR_GOAL} on far cores are {'missed' if missed else 'met'}."
    )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
