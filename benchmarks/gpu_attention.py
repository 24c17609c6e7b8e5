"""The time and the card's memory of one attention layer as its tokens grow, on this machine's GPU.

    ./run python benchmarks/gpu_attention.py [--target "cuda -arch=compute_61"] [--precision fp16]

Run it alone: a peak is the whole card's growth, so it counts whatever else starts there meanwhile.
Exits 1 if a check fails, or if memory grows by as much as a quarter of the score matrix would take.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import orchestrator

HEADS, SIZE, TOKENS = 12, 64, (512, 2048, 8192)


def attention(folder: Path, tokens: int) -> Path:
    nodes = [
        helper.make_node("Transpose", ["key"], ["turned"], perm=[0, 1, 3, 2]),
        helper.make_node("MatMul", ["query", "turned"], ["products"]),
        helper.make_node("Mul", ["products", "scale"], ["scores"]),
        helper.make_node("Softmax", ["scores"], ["weights"]),
        helper.make_node("MatMul", ["weights", "value"], ["result"]),
    ]
    *inputs, result = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, HEADS, tokens, SIZE])
        for name in ("query", "key", "value", "result")
    )
    scale = numpy_helper.from_array(np.float32(SIZE**-0.5), "scale")
    graph = helper.make_graph(nodes, "attention", inputs, [result], [scale])
    path = folder / f"attention-{tokens}.onnx"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="cuda")
    parser.add_argument("--precision", default="fp32")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "orch.toml")
        config.write_text(f'[devices.card]\ntarget = "{given.target}"\nworkers = [{{ gpu = 0 }}]\n')
        models = [attention(Path(folder), tokens) for tokens in TOKENS]
        runs = orchestrator.submit(
            models, config=config, devices="card", precision=given.precision, max_time=0.3
        )
    print(f"{'tokens':>7}{'ms':>9}{'peak MiB':>10}{'scores MiB':>12}")
    peaks = []
    for tokens, run in zip(TOKENS, runs, strict=True):
        measured = run.outcome.measurement
        if run.outcome.check.status != "passed" or measured is None:
            print(f"{tokens:7} {run.outcome.error or run.outcome.check}")
            return 1
        peaks.append(measured.telemetry["gpu_peak_memory_bytes"] / 2**20)
        scores = 4 * HEADS * tokens**2 / 2**20
        warned = (warning.code for warning in run.outcome.warnings)
        print(f"{tokens:7}{measured.latency_ms.median:9.3f}{peaks[-1]:10.0f}{scores:12.0f}", *warned)
    return int(peaks[-1] - peaks[0] >= scores / 4)


if __name__ == "__main__":
    sys.exit(main())
