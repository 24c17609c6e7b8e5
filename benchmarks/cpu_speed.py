"""orch's kernels against ONNX Runtime on this CPU: same worker, same threads, interleaved rounds, no tuning.

    ./run python benchmarks/cpu_speed.py [MODEL...]

Exits 1 if a model misses its goal. MiniLM is downloaded from Hugging Face.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import orchestrator
from orch_worker.host import cores

GOALS = {"resnet50": 1.2, "resnet18": 1.5, "mobilenet_v2": 1.5, "minilm": 1.5}
HEADING = f"{'model':16}{'threads':>8}{'orch ms':>10}{'ORT ms':>10}  ratio (95% interval)  goal"


def workload(model: str) -> dict[str, object]:
    if model != "minilm":
        return {"models": model}
    return {"models": "hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx", "shapes": {"input_ids": (1, 128)}}


def against_onnxruntime(
    name: str, options: dict, threads: int, max_time: float, goal: float, scratch: str
) -> float:
    """Print a row of the table, and return its ratio."""
    config, db = Path(scratch, "orch.toml"), Path(scratch, "orch.db")
    config.write_text(f"[devices.t{threads}]\nworkers = [{{ threads = {threads} }}]\n")
    ours, peer = orchestrator.submit(
        **options,
        devices=f"t{threads}",
        runtimes=["tvm", "onnxruntime"],
        schedule="default",
        max_time=max_time,
        config=config,
        db=db,
    )
    if {ours.outcome.check.status, peer.outcome.check.status} != {"passed"}:
        sys.exit(f"{name}: {ours.outcome.error or peer.outcome.error or 'not checked'}")
    ratio = orchestrator.compare(peer.id, ours.id, db=db)
    times = "".join(f"{run.outcome.measurement.latency_ms.median:10.4g}" for run in (ours, peer))
    interval = f"{ratio.ratio:.2f} ({ratio.ci_low:.2f}-{ratio.ci_high:.2f})"
    print(f"{name:16}{threads:8}{times}  {interval:22}{goal}", flush=True)
    return ratio.ratio


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(GOALS))
    parser.add_argument("--max-time", type=float, default=10)
    arguments = parser.parse_args()
    missed = False
    print(HEADING)
    with tempfile.TemporaryDirectory() as scratch:
        for model in arguments.models:
            goal = GOALS.get(model, float("inf"))
            for threads in sorted(
                {1, len(cores.physical())}
            ):  # one job each, so that neither disturbs the other
                missed |= (
                    against_onnxruntime(model, workload(model), threads, arguments.max_time, goal, scratch)
                    > goal
                )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
