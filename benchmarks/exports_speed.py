"""Ordinary exports of detectors and speech models against ONNX Runtime on this CPU, paired and untuned.

    ./run python benchmarks/exports_speed.py FOLDER SILERO_VAD.onnx [MODEL...] [--threads N]

FOLDER keeps the exports. Those that it lacks are made by exports.py, in an environment of its own.
Exits 1 if a model takes over 1.1 times ONNX Runtime's time, or their geometric mean over 0.9 times.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from cpu_speed import against

GOAL, MEAN_GOAL = 1.1, 0.9
EXPORTED = ("yolov8n", "ssdlite", "detr", "whisper_encoder", "whisper_decoder")
PACKAGES = "torchvision,ultralytics,transformers,timm,onnx"
PIPER = "hf:rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def workload(model: str, folder: Path, silero: str) -> dict[str, object]:
    if model in EXPORTED:
        if not (path := folder / f"{model}.onnx").exists():
            script = Path(__file__).with_name("exports.py")
            subprocess.run(
                ["uv", "run", "--isolated", "--no-project", "--with", PACKAGES, script, folder], check=True
            )
        return {"models": str(path)}
    rng, inputs = np.random.default_rng(0), folder / f"{model}.npz"
    if model == "piper":  # 32 phonemes with a pause after each, and the voice's usual scales
        ids = rng.integers(14, 120, (1, 64)) * (np.arange(1, 65) % 2)
        np.savez(inputs, input=ids, input_lengths=[64], scales=[0.667, 1, 0.8])
    else:
        np.savez(inputs, input=rng.normal(0, 0.1, (1, 576)), state=np.zeros((2, 1, 128)), sr=16000)
    return {"models": PIPER if model == "piper" else silero, "inputs": str(inputs)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("silero")
    parser.add_argument("models", nargs="*", default=[*EXPORTED, "piper", "silero"])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--max-time", type=float, default=10)
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        ratios = [
            against(
                ["onnxruntime"],
                model,
                workload(model, given.folder, given.silero),
                given.threads,
                given.max_time,
                scratch,
            )[1]
            for model in given.models
        ]
    print(f"geometric mean {(mean := statistics.geometric_mean(ratios)):.2f}, goal {MEAN_GOAL}")
    return int(max(ratios) > GOAL or mean > MEAN_GOAL)


if __name__ == "__main__":
    sys.exit(main())
