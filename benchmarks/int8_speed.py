"""orch's int8 kernels against ONNX Runtime's and OpenVINO's on a CPU, or against orch's own floats on a GPU.

    ./run python benchmarks/int8_speed.py [MODEL...]
    ./run python benchmarks/int8_speed.py --gpu

Exits 1 if a case misses its goal. MiniLM is downloaded from Hugging Face.
"""

import argparse
import os
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import orchestrator
from orchestrator.values import Run

CPU_GOAL = 0.9
MINILM = {"models": "hf:Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx", "shapes": {"input_ids": (1, 128)}}
GPU_GOALS = {"card": ("fp16", 0.7), "pascal": ("fp32", 0.45)}  # by device: the peer's precision, and the goal
GPU_TARGETS = {"card": "cuda", "pascal": "cuda -arch=compute_61"}


def shown(ours: Run, peer: Run) -> float:
    """Print the ratio of two runs, and return it. A peer that is wrong has no time."""
    name = f"{ours.cell.workload.model.name} on {ours.cell.device}"
    other = f"{peer.cell.runtime} {peer.cell.workload.precision}"
    if not (ours.outcome.measurement and peer.outcome.measurement and ours.outcome.check.status == "passed"):
        print(f"{name}, against {other}: {ours.outcome.error or peer.outcome.error or 'not checked'}")
        return float("inf")
    with warnings.catch_warnings(action="ignore"):  # that the precisions differ
        ratio = orchestrator.compare(peer.id, ours.id)
    times = ours.outcome.measurement.latency_ms.median, peer.outcome.measurement.latency_ms.median
    interval = f"{ratio.ratio:.2f} ({ratio.ci_low:.2f}-{ratio.ci_high:.2f})"
    print(f"{name}: {times[0]:.3g} ms, {other} {times[1]:.3g} ms, {interval}", flush=True)
    return float(ratio.ratio)


def on_cpu(model: str, threads: int, **common: Any) -> bool:
    workload = MINILM if model == "minilm" else {"models": model, "precision": "int8"}
    runtimes = ["tvm", "onnxruntime", "openvino"]
    ours, *peers = orchestrator.submit(**workload, runtimes=runtimes, threads=threads, **common)
    ratios = [shown(ours, peer) for peer in peers]
    return ratios[0] <= CPU_GOAL


def on_gpu(device: str, **common: Any) -> bool:
    peer, goal = GPU_GOALS[device]
    fleet = f'[devices.{device}]\nworkers = [{{ gpu = 0 }}]\ntarget = "{GPU_TARGETS[device]}"\n'
    Path(os.environ["ORCH_CONFIG"]).write_text(fleet)
    runs = orchestrator.submit("resnet50", batch=64, devices=device, precision=["int8", peer], **common)
    return shown(*sorted(runs, key=lambda run: run.cell.workload.precision != "int8")) <= goal


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["resnet50", "mobilenet_v2", "minilm"])
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--max-time", type=float, default=5)
    options = parser.parse_args()
    common = {"schedule": "default", "max_time": options.max_time}
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(ORCH_CONFIG=f"{folder}/orch.toml", ORCH_DB=f"{folder}/orch.db")
        Path(folder, "orch.toml").touch()
        if options.gpu:
            met = [on_gpu(device, **common) for device in GPU_GOALS]
        else:
            met = [on_cpu(model, n, devices="local", **common) for model in options.models for n in (1, 2)]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
