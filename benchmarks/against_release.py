"""Today's untuned fp32 kernels against those of another checkout of orch, in paired rounds.

    git worktree add ../release COMMIT
    ./run python benchmarks/against_release.py ../release [MODEL...] [--device gpu] [--batch 1,16]

The checkout builds a folder of each model, which is the old side of `orch submit --against`.
Exits 1 if a run fails, or if the whole 95% interval of a ratio is above 1.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from gpu_speed import transposed_convolution

import orchestrator


def built_by(checkout: Path, model: str, device: str, batches: str, out: Path) -> Any:
    """It gets a home of its own, since it may not be able to open today's database."""
    paths = os.pathsep.join(str(checkout / part) for part in ("", "workers", "db"))
    env = {**os.environ, "PYTHONPATH": paths, "ORCH_HOME": str(out / "home"), "ORCH_DB": str(out / "old.db")}
    command = [sys.executable, "-m", "orchestrator", "build", model, "--devices", device, "--batch", batches]
    command += ["--schedule", "default", "--out", str(out), "--json"]
    done = subprocess.run(command, cwd=checkout, env=env, stdout=subprocess.PIPE)
    if done.returncode:
        sys.exit(f"{checkout} could not build {model}")
    return json.loads(done.stdout)["artifacts"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=lambda text: Path(text).resolve())
    parser.add_argument("models", nargs="*", default=["resnet50", "mobilenet_v2", "bert", "transposed"])
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--batch", default="1,16")
    parser.add_argument("--max-time", type=float, default=2)
    given, slower = parser.parse_args(), False
    if not (given.checkout / "orchestrator").is_dir():  # or today's installed orch would build both sides
        parser.error(f"{given.checkout} is not a checkout of orch; make one with git worktree add")
    print(f"{'model':14}{'batch':>6}{'old ms':>10}{'new ms':>10}  ratio")
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch)
        flags = {"devices": given.device, "schedule": "default", "max_time": given.max_time}
        for name in given.models:
            path = transposed_convolution(out / "transposed.onnx") if name == "transposed" else Path(name)
            model = str(path.resolve()) if path.exists() else name
            for built in built_by(given.checkout, model, given.device, given.batch, out):
                runs = orchestrator.submit(model, against=built["folder"], batch=built["batch"], **flags)
                if run := next((each for each in runs if each.outcome.check.status != "passed"), None):
                    sys.exit(f"run {run.id} of {name} did not pass: {run.outcome.error or run.outcome.check}")
                found = orchestrator.compare(*(run.id for run in runs))
                times = "".join(f"{run.outcome.measurement.latency_ms.median:10.4g}" for run in runs)
                ratio = f"{found.ratio:.3f} ({found.ci_low:.3f}-{found.ci_high:.3f})"
                print(f"{built['model']:14}{built['batch']:6}{times}  {ratio}", flush=True)
                slower |= found.ci_low > 1
    return int(slower)


if __name__ == "__main__":
    sys.exit(main())
